//! Starts and ends browser sessions.

mod cli_login;
mod page;
mod sso_flow;

use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use axum::{Form, Router};
use axum_extra::extract::CookieJar;
use serde::Deserialize;
use stagger_api::CLI_LOGIN_PATH;
use stagger_model::Role;

pub(super) use page::render_sign_in_form;

use super::pages::extract_page_path;
use crate::auth::{Principal, PrincipalKind};
use crate::error::ApiError;
use crate::session::{
    authenticate_cookie, create_removal_cookie, create_session, create_session_cookie,
    verify_link_ticket,
};
use crate::state::AppState;

pub(super) const SUSPENDED_SESSION_MESSAGE: &str = "Your session is suspended, because the groups file gives your groups no valid grant. Ask an administrator to correct the file, and then reload this page. If your groups have changed, sign in again.";

pub(super) fn build_routes() -> Router<AppState> {
    Router::new()
        .route("/sign-in", get(sign_in_with_link).post(sign_in_with_token))
        .route("/sign-in/sso", post(sso_flow::start_page_flow))
        .route(sso_flow::CALLBACK_PATH, get(sso_flow::finish_flow))
        .route(CLI_LOGIN_PATH, get(cli_login::serve_confirmation).post(cli_login::start_cli_flow))
        .route(&format!("{CLI_LOGIN_PATH}/token"), post(cli_login::redeem_code))
        .route("/sign-out", post(end_session))
}

fn start_session(
    parts: &Parts,
    app: &AppState,
    principal: Result<Principal, ApiError>,
    destination: &str,
) -> Response {
    if let Err(error) = app.web.check_host_and_origin(parts) {
        return render_sign_in_form(app, destination, Some(error));
    }
    let principal =
        principal.and_then(|principal| principal.require_role(Role::Read).map(|()| principal));
    match principal {
        Ok(principal) => {
            // The cookie shares the session of its link, so signing out revokes both.
            let session = principal.session.unwrap_or_else(|| create_session(principal.id));
            // Unlike a user's session, a token can be reissued with a later expiry.
            let expires_at =
                principal.grant.expires_at.filter(|_| principal.kind == PrincipalKind::User);
            let cookie =
                create_session_cookie(parts, &app.web, &principal.root, session, expires_at);
            (CookieJar::new().add(cookie), Redirect::to(destination)).into_response()
        }
        Err(error) => {
            let message = match error.status {
                _ if error.is_suspended_session => SUSPENDED_SESSION_MESSAGE,
                StatusCode::UNAUTHORIZED if parts.method.is_safe() => {
                    "The sign-in link has expired, was signed out, or is invalid for this cluster."
                }
                StatusCode::UNAUTHORIZED => {
                    "The token is invalid for this cluster, has expired, or has been revoked."
                }
                StatusCode::FORBIDDEN => "A token with the worker role cannot access the web UI.",
                _ => "The cluster has no leader, so only the root token can be verified.",
            };
            render_sign_in_form(app, destination, Some(ApiError::from_unauthenticated(message)))
        }
    }
}

#[derive(Deserialize)]
struct SignInParams {
    #[serde(default, rename = "pass")]
    ticket: String,
    #[serde(default)]
    token: String,
    #[serde(default)]
    destination: String,
}

async fn sign_in_with_link(
    parts: Parts,
    State(app): State<AppState>,
    Query(params): Query<SignInParams>,
) -> Response {
    if params.ticket.is_empty() {
        return render_sign_in_form(&app, "/", None);
    }
    let principal = match verify_link_ticket(app.node.get_secret(), &params.ticket) {
        Some(ticket) => Principal::from_ticket(&app, ticket).await,
        None => Err(ApiError::from_unauthenticated(
            "the sign-in link has expired: create a new link with `stagger link`",
        )),
    };
    start_session(&parts, &app, principal, "/")
}

async fn sign_in_with_token(
    parts: Parts,
    State(app): State<AppState>,
    Form(params): Form<SignInParams>,
) -> Response {
    let principal = Principal::from_token(&app.node, app.sso.as_deref(), &params.token).await;
    start_session(&parts, &app, principal, &extract_page_path(&params.destination))
}

/// Takes no [`Principal`], whose extraction requires a quorum.
async fn end_session(
    parts: Parts,
    State(app): State<AppState>,
) -> Result<(CookieJar, Redirect), ApiError> {
    app.web.check_host_and_origin(&parts)?;
    if let Some(ticket) = authenticate_cookie(&parts, &app.web, app.node.get_secret())? {
        app.pending_sign_outs.revoke_session(app.node, ticket.session).await;
    }
    Ok((CookieJar::new().add(create_removal_cookie(&parts, &app.web)), Redirect::to("/")))
}
