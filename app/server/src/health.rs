//! The routes of the health checks, which require no authentication, and of the metrics.

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;

use crate::metrics::serve_metrics;
use crate::state::AppState;

pub(crate) fn build_routes() -> Router<AppState> {
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(check_readiness))
        .route("/metrics", get(serve_metrics))
}

async fn check_readiness(State(app): State<AppState>) -> (StatusCode, &'static str) {
    if app.node.get_health().is_ready {
        (StatusCode::OK, "ready\n")
    } else {
        (
            StatusCode::SERVICE_UNAVAILABLE,
            "not ready: no connection to a leader, or still applying the Raft log\n",
        )
    }
}
