//! Handlers that describe the caller, create sign-in links, and end the sessions of users.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::NoContent;
use stagger_api::{ChangeCountResponse, SignInLinkResponse, UserParams};
use stagger_model::text::quote_value;
use stagger_model::{Grant, Role};
use stagger_state::{ChangeOutcome, ChangeRequest, CredentialChange};

use crate::auth::{AdminCaller, Principal, PrincipalKind, ReadCaller};
use crate::error::ApiError;
use crate::extract::QueryParams;
use crate::response::EncodedJson;
use crate::session::{build_sign_in_path, create_session};
use crate::state::AppState;

/// The response header that says whether the server is connected to a leader.
const HAS_LEADER_HEADER: &str = "x-has-leader";

/// Requires no leader, so that the web UI can load and report that the cluster has no leader.
pub(super) async fn get_grant(
    principal: Principal,
    State(app): State<AppState>,
) -> Result<EncodedJson<Grant>, ApiError> {
    principal.require_role(Role::Read)?;
    let has_leader = app.node.is_connected_to_cluster().to_string();
    Ok(EncodedJson::new(([(HAS_LEADER_HEADER, has_leader)], Json(principal.grant))))
}

pub(super) async fn create_sign_in_link(
    caller: ReadCaller,
) -> Result<Json<SignInLinkResponse>, ApiError> {
    // Reject session cookies, because a session could otherwise renew itself indefinitely.
    if caller.session.is_some() {
        return Err(ApiError::from_forbidden(
            "creating a sign-in link requires a bearer token, not a session cookie: send `Authorization: Bearer`, or run `stagger link`",
        ));
    }
    Ok(Json(SignInLinkResponse { path: build_sign_in_path(&caller.root, caller.id) }))
}

pub(super) async fn end_own_session(caller: ReadCaller) -> Result<NoContent, ApiError> {
    if caller.kind != PrincipalKind::User {
        return Err(ApiError::from_invalid_input(
            "a token has no single sign-on session: revoke it with `stagger token revoke`",
        ));
    }
    let change = CredentialChange::RevokeSession(create_session(caller.id));
    caller.commit_request(ChangeRequest::UpdateCredentials(change)).await?;
    Ok(NoContent)
}

pub(super) async fn end_user_sessions(
    caller: AdminCaller,
    QueryParams(UserParams { user, all_users }): QueryParams<UserParams>,
) -> Result<Json<ChangeCountResponse>, ApiError> {
    if all_users == user.is_some() {
        return Err(ApiError::from_invalid_input("pass either `user` or `all_users=true`"));
    }
    let change = CredentialChange::RevokeUserSessions(user.clone());
    match (caller.commit_request(ChangeRequest::UpdateCredentials(change)).await?, user) {
        (ChangeOutcome::Changed(changed @ 1..), _) => Ok(Json(ChangeCountResponse { changed })),
        (_, None) => Ok(Json(ChangeCountResponse { changed: 0 })),
        (_, Some(user)) => Err(ApiError::new(
            StatusCode::NOT_FOUND,
            format!(
                "user {} has no session: use the name in the column `actor` of the table `audit`",
                quote_value(&user)
            ),
        )),
    }
}
