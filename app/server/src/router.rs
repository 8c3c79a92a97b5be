//! Combines the routes of the API, the web UI, the health checks and Raft.

use axum::Router;
use axum::middleware::{from_fn, map_response};

use crate::auth::handle_unknown_route;
use crate::state::AppState;
use crate::{api, health, http10, lost_history, response_memory, web};

pub fn build_router(app: AppState) -> Router {
    let api_routes = api::build_routes()
        .into_router(&app.sql.list_tables())
        .method_not_allowed_fallback(handle_unknown_route)
        .layer(from_fn(lost_history::add_lost_file_header))
        .layer(from_fn(response_memory::charge_buffered_response))
        .layer(from_fn(http10::buffer_streamed_response));
    let http_routes = web::build_routes()
        .nest("/api/v1", api_routes)
        .fallback(web::handle_unknown_path)
        .merge(health::build_routes())
        .layer(map_response(web::add_security_headers));
    app.node.build_peer_router().merge(http_routes.with_state(app))
}
