//! Authorizes requests for `/metrics`. It reads only the local state, because metrics matter most when there is no quorum.

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use stagger_bus::TokenSecret;
use stagger_model::{Role, TeamScope};

use crate::auth::{find_valid_grant, get_bearer_token, verify_token};
use crate::error::ApiError;
use crate::state::AppState;

#[derive(Clone)]
pub enum MetricsAccess {
    Public,
    /// Requires a token that can read all teams, or this token, which has no other permission.
    Restricted(Option<TokenSecret>),
}

/// A client that may read the metrics.
pub(crate) struct MetricsScraper;

impl FromRequestParts<AppState> for MetricsScraper {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, app: &AppState) -> Result<Self, ApiError> {
        let MetricsAccess::Restricted(metrics_token) = &app.metrics_access else { return Ok(Self) };
        let token = get_bearer_token(parts).ok_or_else(|| {
            ApiError::from_unauthenticated(
                "/metrics requires a token: send `Authorization: Bearer` with the servers' STAGGER_METRICS_TOKEN, or with a token that has the grant read:*",
            )
        })?;
        if let (Some(metrics_token), Ok(token)) = (metrics_token, token.parse())
            && metrics_token.matches_secret(&token)
        {
            return Ok(Self);
        }
        let (id, _) = verify_token(&app.node, token)?;
        let (grant, kind) = find_valid_grant(&app.node, app.sso.as_deref(), id)?;
        (grant.get_scope(Role::Read) == TeamScope::All).then_some(Self).ok_or_else(|| {
            ApiError::from_forbidden(format!(
                "permission denied: /metrics describes all teams, so it requires the grant read:*, but {kind} {} has {}",
                grant.name,
                grant.format_team_roles()
            ))
        })
    }
}
