//! Tests the web UI in Chromium. Tests start in alphabetical order, and this module's name makes the longest one start early.

use stagger_benchmarks::pages::{build_page_test_command, start_large_cluster};

use crate::{BINARY, run_python, start_standalone_server};

/// `PAGE_TEST_FILTERS` selects the Python tests whose names contain one of its words.
#[test]
#[ignore = "requires Chromium and the Python packages"]
fn python_navigates_large_cluster_in_chromium() {
    let cluster = start_large_cluster(BINARY.as_ref());
    let filters = std::env::var("PAGE_TEST_FILTERS").unwrap_or_default();
    let mut python = build_page_test_command(&cluster);
    python.args(["-m", "unittest", "discover", "-s", "pages"]);
    python.args(filters.split_whitespace().flat_map(|filter| ["-k", filter]));
    let output = python.output().unwrap();
    let report = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && !report.contains("Ran 0 tests"), "{report}");
}

#[test]
#[ignore = "requires Chromium and the Python packages"]
fn python_navigates_empty_server_in_chromium() {
    let (environment, _server) = start_standalone_server("jobs: {}");
    run_python(&environment, "test_empty_pages.py", []);
}
