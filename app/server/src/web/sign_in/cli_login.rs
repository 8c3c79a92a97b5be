//! The server side of `stagger login`.
//!
//! The CLI sends the browser here with a PKCE challenge. After the sign-in, a code reaches the CLI through its loopback port or
//! the user's clipboard, and the CLI redeems it with the verifier. Unlike in a device flow, the code is delivered to the machine
//! of the person who signs in, so someone who merely sends them a link obtains nothing.

use std::time::Duration;

use axum::extract::{Query, State};
use axum::http::request::Parts;
use axum::response::{IntoResponse, Redirect, Response};
use axum::{Form, Json};
use openidconnect::{PkceCodeChallenge, PkceCodeVerifier};
use serde::{Deserialize, Serialize};
use stagger_api::{LoginCodeBody, LoginResponse};
use stagger_bus::TokenSecret;
use stagger_model::TokenId;
use stagger_system::get_current_time;

use super::page::{render_cli_code, render_cli_form, render_sign_in_form};
use super::sso_flow::{SignInTarget, require_sso, start_flow};
use crate::auth::{Principal, derive_login_token};
use crate::error::ApiError;
use crate::extract::JsonBody;
use crate::state::AppState;

/// Allows time to paste the code.
const CODE_LIFETIME: Duration = Duration::from_mins(5);
/// The length of a SHA-256 digest in base64url.
const CHALLENGE_LENGTH: usize = 43;
/// The lengths that RFC 7636 allows. Hashing a verifier of another length panics.
const VERIFIER_LENGTHS: std::ops::RangeInclusive<usize> = 43..=128;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct CliLoginRequest {
    #[serde(default)]
    pub challenge: String,
    /// The CLI's port on 127.0.0.1, or `None` if the user pastes the code.
    pub port: Option<u16>,
    #[serde(default)]
    switch_account: bool,
}

/// The signature of a code covers the challenge, so that only the holder of the verifier can redeem it.
fn format_code_purpose(challenge: &str) -> String {
    format!("login {challenge}")
}

impl CliLoginRequest {
    fn validate_request(&self, app: &AppState) -> Result<(), ApiError> {
        require_sso(app)?;
        if self.challenge.len() != CHALLENGE_LENGTH {
            return Err(ApiError::from_invalid_input(
                "The link is incomplete. Copy the whole link from the terminal.",
            ));
        }
        Ok(())
    }

    pub fn deliver_code(&self, root: &TokenSecret, session: TokenId, user: &str) -> Response {
        let expires_at = get_current_time() + CODE_LIFETIME;
        let code = root.create_ticket(&format_code_purpose(&self.challenge), session, expires_at);
        match self.port {
            Some(port) => {
                Redirect::to(&format!("http://127.0.0.1:{port}/?code={code}")).into_response()
            }
            None => render_cli_code(user, &code),
        }
    }
}

pub(super) async fn serve_confirmation(
    State(app): State<AppState>,
    Query(request): Query<CliLoginRequest>,
) -> Response {
    match request.validate_request(&app) {
        Ok(()) => render_cli_form(&request, None),
        Err(error) => render_sign_in_form(&app, "/", Some(error)),
    }
}

/// Authenticates at the provider even if the browser has a session, which could otherwise renew itself indefinitely.
pub(super) async fn start_cli_flow(
    parts: Parts,
    State(app): State<AppState>,
    Form(request): Form<CliLoginRequest>,
) -> Result<Response, ApiError> {
    request.validate_request(&app)?;
    let switches_account = request.switch_account;
    Ok(start_flow(&parts, &app, SignInTarget::Cli(request), switches_account).await)
}

pub(super) async fn redeem_code(
    State(app): State<AppState>,
    JsonBody(LoginCodeBody { code, verifier }): JsonBody<LoginCodeBody>,
) -> Result<Json<LoginResponse>, ApiError> {
    let token = verify_code(app.node.get_secret(), &code, verifier).ok_or_else(|| {
        ApiError::from_unauthenticated(
            "the code is incomplete, has expired, or belongs to another login: run `stagger login` again",
        )
    })?;
    let principal = Principal::from_token(&app.node, app.sso.as_deref(), &token).await?;
    Ok(Json(LoginResponse { token, grant: principal.grant }))
}

/// Returns the bearer token of the session that `code` identifies.
fn verify_code(secret: &TokenSecret, code: &str, verifier: String) -> Option<String> {
    let verifier = VERIFIER_LENGTHS.contains(&verifier.len()).then_some(verifier)?;
    let challenge = PkceCodeChallenge::from_code_verifier_sha256(&PkceCodeVerifier::new(verifier));
    let purpose = format_code_purpose(challenge.as_str());
    secret.iter_generations().find_map(|root| {
        Some(derive_login_token(&root, root.verify_ticket(&purpose, code, get_current_time())?))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn redeems_only_unexpired_code_with_its_verifier() {
        let (root, session) = (TokenSecret::generate_random_secret(), TokenId(7));
        let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
        let redeem_code = |lifetime, verifier: &str| {
            let purpose = format_code_purpose(challenge.as_str());
            let code = root.create_ticket(&purpose, session, get_current_time() + lifetime);
            verify_code(&root, &code, verifier.into())
        };
        let expected = derive_login_token(&root, session);
        assert_eq!(redeem_code(CODE_LIFETIME, verifier.secret()), Some(expected));
        assert_eq!(redeem_code(Duration::ZERO, verifier.secret()), None);
        for other_verifier in ["", challenge.as_str(), &"a".repeat(129)] {
            assert_eq!(redeem_code(CODE_LIFETIME, other_verifier), None);
        }
    }
}
