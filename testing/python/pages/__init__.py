"""Tests the web UI in Chromium. The Rust tests in `pages.rs` start the clusters, and set the environment variables."""
