//! Serves the HTTP API, the web UI, the health checks and `/metrics` on the same address as Raft.

mod api;
mod apply;
mod auth;
mod error;
mod extract;
mod forecast_cache;
mod health;
mod http10;
mod listen;
mod lookup;
mod metrics;
mod openapi;
mod operation;
mod operation_identity;
mod origin;
mod response;
mod router;
mod session;
mod sql_executor;
mod state;
mod web;

pub use apply::apply_definitions;
pub use auth::authorize_query_token;
pub use error::ApiError;
pub use listen::{TlsConfig, install_crypto_provider, serve_http};
pub use lookup::SnapshotSource;
pub use operation::IdempotentOperation;
pub use origin::WebConfig;
pub use router::build_router;
pub use session::build_sign_in_path;
pub use sql_executor::{SqlExecutor, SqlResult};
pub use state::AppState;
