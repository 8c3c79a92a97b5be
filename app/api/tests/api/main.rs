//! Tests of the JSON representation of the API's types, and of the client.

mod client;
mod json;
mod mock_server;
