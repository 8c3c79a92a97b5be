//! Handlers that list, create and revoke tokens.

use std::time::Duration;

use axum::Json;
use axum::http::StatusCode;
use axum::response::NoContent;
use stagger_api::{CreateTokenBody, CreateTokenResponse, TokenState, TokenSummary};
use stagger_bus::generate_random_u64;
use stagger_model::{Grant, TeamRole, TokenId};
use stagger_operations::list_grant_warnings;
use stagger_state::{ChangeOutcome, ChangeRequest};
use stagger_system::get_current_time;
use tokio::task::spawn_blocking;

use crate::auth::AdminCaller;
use crate::error::ApiError;
use crate::extract::{JsonBody, PathParam};
use crate::operation::IdempotentOperation;
use crate::operation_identity::OperationIdentity;
use crate::token_monitor::list_token_summaries;

/// Ten years. A token that must last longer needs no expiry.
const MAX_LIFETIME_DAYS: u64 = 3_653;

pub(super) async fn list_tokens(caller: AdminCaller) -> Json<Vec<TokenSummary>> {
    let mut tokens = list_token_summaries(&caller.node);
    tokens.sort_by(|left, right| left.grant.name.cmp(&right.grant.name));
    Json(tokens)
}

pub(super) async fn create_token(
    caller: AdminCaller,
    JsonBody(body): JsonBody<CreateTokenBody>,
) -> Result<Json<CreateTokenResponse>, ApiError> {
    let (lifetime_seconds, root) = (body.expires_in_seconds, caller.node.get_secret());
    let grant = Grant { issuer: Some(root.compute_fingerprint()), ..build_grant(body)? };
    let (state, new_grant) = (caller.node.read_state(Clone::clone), grant.clone());
    let warnings = spawn_blocking(move || list_grant_warnings(&state, &new_grant)).await?;
    let operation =
        caller.create_operation(OperationIdentity::CreateToken(&grant, lifetime_seconds));
    let outcome = match operation.find_recorded_outcome() {
        Some(outcome) => outcome,
        None => {
            let id = prepare_token_id(&caller, &grant).await?;
            // A reissued token retains its expiry unless the request sets one.
            let previous_grant = caller.node.read_state(|state| state.get_grant(id));
            let expires_at = grant.expires_at.or(previous_grant.and_then(|grant| grant.expires_at));
            let grant = Grant { expires_at, ..grant };
            operation.commit_request(ChangeRequest::CreateToken(id, grant)).await?
        }
    };
    match outcome {
        ChangeOutcome::Token(id) => {
            let token = root.derive_token(id).expose_secret().into();
            Ok(Json(CreateTokenResponse { token, warnings }))
        }
        outcome => Err(ApiError::from_internal_error(format!(
            "unexpected outcome of a token creation request: {outcome:?}"
        ))),
    }
}

fn build_grant(body: CreateTokenBody) -> Result<Grant, ApiError> {
    let CreateTokenBody { name, role, team, grants, expires_in_seconds } = body;
    let team_roles = match (role, team, grants.is_empty()) {
        (Some(role), team, true) => vec![TeamRole { role, team }],
        (None, None, false) => grants,
        _ => {
            return Err(ApiError::from_invalid_input(
                "set either `grants`, or `role` with an optional `team`",
            ));
        }
    };
    let expires_at = match expires_in_seconds {
        Some(seconds) if !(1..=MAX_LIFETIME_DAYS * 86_400).contains(&seconds) => {
            return Err(ApiError::from_invalid_input(format!(
                "a token must expire in 1s to {MAX_LIFETIME_DAYS}d, but the lifetime is {seconds}s"
            )));
        }
        seconds => seconds.map(|seconds| get_current_time() + Duration::from_secs(seconds)),
    };
    let grant = Grant::from_team_roles(name.as_str(), team_roles);
    Ok(Grant { expires_at, ..grant.map_err(ApiError::from_invalid_input)? })
}

/// Returns the ID under which to create `grant`, after revoking an unusable token that has its name.
async fn prepare_token_id(caller: &AdminCaller, grant: &Grant) -> Result<TokenId, ApiError> {
    let (node, new_id) = (&caller.node, TokenId(generate_random_u64().max(1)));
    let mut tokens = list_token_summaries(node).into_iter();
    let Some(existing) = tokens.find(|token| token.grant.name == grant.name) else {
        return Ok(new_id);
    };
    match existing.state {
        // The state rejects the duplicate name.
        TokenState::Valid => Ok(new_id),
        // With the same ID, the token that is derived from the previous root token remains valid too.
        TokenState::Rotating if existing.grant.iter_team_roles().eq(grant.iter_team_roles()) => {
            Ok(node.read_state(|state| state.find_token_by_name(&grant.name)).unwrap_or(new_id))
        }
        TokenState::Rotating => Err(ApiError::new(
            StatusCode::CONFLICT,
            format!(
                "token {} already exists with the grants {}: repeat those grants to reissue it, or revoke it first",
                grant.name,
                existing.grant.format_team_roles()
            ),
        )),
        TokenState::Expired | TokenState::Invalid => {
            let operation = IdempotentOperation::new(node, caller.grant.name.clone(), None);
            operation.commit_request(ChangeRequest::RevokeToken(grant.name.clone())).await?;
            Ok(new_id)
        }
    }
}

pub(super) async fn revoke_token(
    caller: AdminCaller,
    PathParam(name): PathParam<String>,
) -> Result<NoContent, ApiError> {
    caller.commit_request(ChangeRequest::RevokeToken(name.into())).await?;
    Ok(NoContent)
}
