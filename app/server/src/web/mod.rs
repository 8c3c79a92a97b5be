//! The web UI: one HTML shell for all page routes, and the scripts in `web/` that render pages from API responses.

mod assets;
mod headers;
mod pages;
mod sign_in;

use axum::Router;
use axum::extract::{OriginalUri, State};
use axum::http::header::{ACCEPT, REFRESH};
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;

pub(crate) use headers::add_security_headers;

use crate::auth::{Principal, handle_unknown_route};
use crate::error::ApiError;
use crate::state::AppState;

/// The interval at which a browser requests a page again after a transient error. It equals the poll interval of the web UI.
const ERROR_REFRESH_SECONDS: u16 = 2;

pub(crate) fn build_routes() -> Router<AppState> {
    let add_page = |router: Router<_>, (path, module)| {
        let serve_page =
            move |principal, app, uri| serve_app_shell(principal, app, uri, Some(module));
        router.route(path, get(serve_page))
    };
    pages::list_page_routes()
        .fold(Router::new(), add_page)
        .route("/assets/{*name}", get(assets::serve_asset))
        .merge(sign_in::build_routes())
        .method_not_allowed_fallback(handle_unknown_route)
}

async fn serve_app_shell(
    principal: Result<Principal, ApiError>,
    State(app): State<AppState>,
    uri: OriginalUri,
    page_module: Option<&'static str>,
) -> Response {
    match principal {
        Ok(_) => Html(assets::render_app_shell(page_module)).into_response(),
        Err(error) if error.status == StatusCode::UNAUTHORIZED => {
            let error = (error.is_suspended_session)
                .then(|| ApiError::from_unauthenticated(sign_in::SUSPENDED_SESSION_MESSAGE));
            sign_in::render_sign_in_form(&app, &uri.to_string(), error)
        }
        // The root token needs no leader, so the form is the only way to diagnose the outage. A refresh would clear its field.
        Err(error) if error.is_retryable() && !app.node.is_connected_to_cluster() => {
            let message = "The cluster has no leader, so this session cannot be verified. Reload the page later, or sign in with the root token.";
            let error = ApiError::new(error.status, message);
            sign_in::render_sign_in_form(&app, &uri.to_string(), Some(error))
        }
        Err(error) => {
            let refresh = error.is_retryable().then_some([(REFRESH, ERROR_REFRESH_SECONDS)]);
            (error.status, refresh, error.to_string()).into_response()
        }
    }
}

/// Sends a browser the app shell, which renders the 404 page. The API and other clients get a JSON error.
pub(crate) async fn handle_unknown_path(
    principal: Result<Principal, ApiError>,
    app: State<AppState>,
    method: Method,
    uri: OriginalUri,
    headers: HeaderMap,
) -> Result<Response, ApiError> {
    let accept = headers.get(ACCEPT).and_then(|value| value.to_str().ok()).unwrap_or_default();
    if method != Method::GET || uri.path().starts_with("/api/") || !accept.contains("text/html") {
        return Err(handle_unknown_route(principal?, method, uri).await);
    }
    let mut response = serve_app_shell(principal, app, uri, None).await;
    if response.status().is_success() {
        *response.status_mut() = StatusCode::NOT_FOUND;
    }
    Ok(response)
}
