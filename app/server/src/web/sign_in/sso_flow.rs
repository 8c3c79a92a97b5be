//! Sends the browser to the identity provider, and handles its return. The flow's state is in an encrypted cookie, so it can end
//! on another server, but only in the browser that started it.

use std::cmp::Reverse;
use std::net::SocketAddr;
use std::time::Duration;

use axum::Form;
use axum::extract::{ConnectInfo, Query, State};
use axum::http::StatusCode;
use axum::http::header::ORIGIN;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Redirect, Response};
use axum_extra::extract::CookieJar;
use axum_extra::extract::cookie::{Cookie, SameSite};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use openidconnect::{AuthorizationCode, RedirectUrl};
use serde::{Deserialize, Serialize};
use stagger_bus::{TokenSecret, generate_random_u64};
use stagger_model::{Timestamp, TokenId};
use stagger_state::{ChangeRequest, CredentialChange, UserSession};
use stagger_system::get_current_time;

use super::cli_login::CliLoginRequest;
use super::page::{render_cli_form, render_sign_in_form};
use crate::error::ApiError;
use crate::operation::IdempotentOperation;
use crate::origin::get_header;
use crate::session::{create_session, create_session_cookie};
use crate::sso::{AuthorizationSecrets, ClientAddress, SingleSignOn};
use crate::state::AppState;
use crate::web::pages::extract_page_path;

pub(super) const CALLBACK_PATH: &str = "/sign-in/callback";
/// Allows time to reset a password or to enrol a second factor.
const FLOW_LIFETIME: Duration = Duration::from_mins(15);
/// Keeps the flow's cookie within the 4 KiB that browsers store, and its response within the 4 KiB header buffer of nginx.
const MAX_DESTINATION_BYTES: usize = 1_600;
/// Limits the cookies of a browser's unfinished flows to half of the 8 KiB that nginx allows for the `Cookie` header.
const MAX_TOTAL_COOKIE_BYTES: usize = 4 * 1024;
/// Includes the routes that start a flow, so that they can delete the cookies of abandoned flows.
const COOKIE_PATH: &str = "/sign-in";
const COOKIE_NAME_PREFIX: &str = "stagger-sign-in-";

/// The recipient of the new session.
#[derive(Clone, Serialize, Deserialize)]
pub(super) enum SignInTarget {
    /// The browser, which then opens this path.
    Page(String),
    Cli(CliLoginRequest),
}

impl SignInTarget {
    fn render_error(&self, app: &AppState, error: ApiError) -> Response {
        match self {
            Self::Page(destination) => render_sign_in_form(app, destination, Some(error)),
            Self::Cli(request) => render_cli_form(request, Some(error)),
        }
    }
}

#[derive(Serialize, Deserialize)]
struct SignInFlow {
    secrets: AuthorizationSecrets,
    target: SignInTarget,
    expires_at: Timestamp,
}

/// Each flow has its own cookie, so that several tabs can sign in concurrently. The name also authenticates the cookie's value.
fn format_cookie_name(state: &str) -> String {
    format!("{COOKIE_NAME_PREFIX}{state}")
}

/// Omits `Expires`, so that several removals and a new cookie fit in the header buffer of nginx.
fn create_removal_cookie(name: String) -> Cookie<'static> {
    Cookie::build((name, "")).path(COOKIE_PATH).max_age(Default::default()).build()
}

/// Returns `new_cookie`, and the removals of the oldest flow cookies of the request that exceed [`MAX_TOTAL_COOKIE_BYTES`].
fn add_flow_cookie(parts: &Parts, root: &TokenSecret, new_cookie: Cookie<'static>) -> CookieJar {
    let count_bytes = |cookie: &Cookie| cookie.name().len() + cookie.value().len() + "=; ".len();
    let request_cookies = CookieJar::from_headers(&parts.headers);
    let mut flow_cookies = Vec::from_iter(
        request_cookies.iter().filter(|cookie| cookie.name().starts_with(COOKIE_NAME_PREFIX)),
    );
    flow_cookies.sort_by_cached_key(|cookie| {
        Reverse(SignInFlow::from_cookie(cookie, root).map(|flow| flow.expires_at))
    });
    let mut total_bytes = count_bytes(&new_cookie);
    let excess_cookies = flow_cookies.into_iter().skip_while(|cookie| {
        total_bytes += count_bytes(cookie);
        total_bytes <= MAX_TOTAL_COOKIE_BYTES
    });
    let removals = excess_cookies.map(|cookie| create_removal_cookie(cookie.name().into()));
    removals.fold(CookieJar::new().add(new_cookie), CookieJar::add)
}

impl SignInFlow {
    fn from_cookie(cookie: &Cookie, root: &TokenSecret) -> Option<Self> {
        let ciphertext = BASE64_URL_SAFE_NO_PAD.decode(cookie.value()).ok()?;
        let json: String = root.derive_cipher().decrypt_message(cookie.name(), &ciphertext)?;
        serde_json::from_str(&json).ok().filter(|flow: &Self| get_current_time() < flow.expires_at)
    }

    fn create_cookie(&self, root: &TokenSecret) -> Cookie<'static> {
        let name = format_cookie_name(self.secrets.state.secret());
        let json = serde_json::to_string(self).expect("a flow has only string keys");
        let ciphertext = root.derive_cipher().encrypt_message(&name, &json);
        Cookie::build((name, BASE64_URL_SAFE_NO_PAD.encode(ciphertext)))
            .path(COOKIE_PATH)
            .max_age(FLOW_LIFETIME.try_into().expect("the lifetime is a few minutes"))
            .http_only(true)
            .same_site(SameSite::Lax)
            .secure(self.uses_tls())
            .build()
    }

    fn uses_tls(&self) -> bool {
        self.secrets.redirect_url.url().scheme() == "https"
    }
}

pub(super) fn require_sso(app: &AppState) -> Result<&SingleSignOn, ApiError> {
    app.sso.as_deref().ok_or_else(|| {
        ApiError::new(StatusCode::NOT_FOUND, "This server has no single sign-on. Use a token.")
    })
}

#[derive(Deserialize)]
pub(super) struct PageSignInForm {
    #[serde(default)]
    destination: String,
    #[serde(default)]
    switch_account: bool,
}

pub(super) async fn start_page_flow(
    parts: Parts,
    State(app): State<AppState>,
    Form(form): Form<PageSignInForm>,
) -> Response {
    let target = SignInTarget::Page(shorten_destination(&extract_page_path(&form.destination)));
    start_flow(&parts, &app, target, form.switch_account).await
}

/// Omits the query of a destination that does not fit in the flow's cookie.
fn shorten_destination(destination: &str) -> String {
    let candidates = [destination, destination.split('?').next().unwrap_or_default()];
    candidates.into_iter().find(|path| path.len() <= MAX_DESTINATION_BYTES).unwrap_or("/").into()
}

pub(super) async fn start_flow(
    parts: &Parts,
    app: &AppState,
    target: SignInTarget,
    switches_account: bool,
) -> Response {
    let redirect = async {
        app.web.check_host_and_origin(parts)?;
        // Unlike `Host`, `Origin` is the browser's address behind any proxy. The provider rejects an unregistered address.
        let origin = get_header(parts, ORIGIN.as_str()).unwrap_or_default();
        let redirect_url = RedirectUrl::new(format!("{origin}{CALLBACK_PATH}")).map_err(|_| {
            ApiError::from_invalid_input("The request has no valid Origin header. Reload the page.")
        })?;
        let secrets = AuthorizationSecrets::generate_secrets(redirect_url);
        let provider_url = require_sso(app)?.start_sign_in(&secrets, switches_account).await?;
        let expires_at = get_current_time() + FLOW_LIFETIME;
        let flow = SignInFlow { secrets, target: target.clone(), expires_at };
        let root = app.node.get_secret();
        let cookies = add_flow_cookie(parts, root, flow.create_cookie(root));
        Ok((cookies, Redirect::to(provider_url.as_str())).into_response())
    };
    redirect.await.unwrap_or_else(|error| target.render_error(app, error))
}

#[derive(Deserialize)]
pub(super) struct CallbackParams {
    #[serde(default)]
    state: String,
    code: Option<AuthorizationCode>,
    error: Option<String>,
    error_description: Option<String>,
}

pub(super) async fn finish_flow(
    parts: Parts,
    State(app): State<AppState>,
    ConnectInfo(peer_address): ConnectInfo<SocketAddr>,
    Query(params): Query<CallbackParams>,
) -> Response {
    let (root, cookies) = (app.node.get_secret(), CookieJar::from_headers(&parts.headers));
    let cookie_name = format_cookie_name(&params.state);
    let Some(flow) =
        cookies.get(&cookie_name).and_then(|cookie| SignInFlow::from_cookie(cookie, root))
    else {
        let message = "This sign-in has expired, was completed, or was started in another browser. Sign in again.";
        return render_sign_in_form(&app, "/", Some(ApiError::from_unauthenticated(message)));
    };
    let cookies = cookies.add(create_removal_cookie(cookie_name));
    let client_address = ClientAddress::from_request(peer_address.ip(), &parts.headers);
    match (create_user_session(&app, &flow.secrets, params, client_address).await, &flow.target) {
        (Ok((id, UserSession { expires_at, .. })), SignInTarget::Page(destination)) => {
            let mut cookie =
                create_session_cookie(&parts, &app.web, root, create_session(id), Some(expires_at));
            cookie.set_secure(flow.uses_tls());
            (cookies.add(cookie), Redirect::to(destination)).into_response()
        }
        (Ok((id, UserSession { user, .. })), SignInTarget::Cli(request)) => {
            (cookies, request.deliver_code(root, id, &user)).into_response()
        }
        (Err(error), target) => {
            tracing::warn!("single sign-on failed: {:?}", error.to_string());
            (cookies, target.render_error(&app, error)).into_response()
        }
    }
}

async fn create_user_session(
    app: &AppState,
    secrets: &AuthorizationSecrets,
    params: CallbackParams,
    client_address: ClientAddress,
) -> Result<(TokenId, UserSession), ApiError> {
    let Some(code) = params.code else {
        let cause = Vec::from_iter(params.error.into_iter().chain(params.error_description));
        return Err(ApiError::from_forbidden(format!(
            "The identity provider denied the sign-in ({:.500}).",
            cause.join(": ")
        )));
    };
    let session = require_sso(app)?.finish_sign_in(secrets, code, client_address).await?;
    let id = TokenId(generate_random_u64().max(1));
    let request =
        ChangeRequest::UpdateCredentials(CredentialChange::CreateUserSession(id, session.clone()));
    let operation = IdempotentOperation::new(&app.node, session.user.as_str().into(), None);
    operation.commit_request(request).await.map_err(|error| {
        ApiError::new(
            StatusCode::SERVICE_UNAVAILABLE,
            format!("The cluster cannot store the session. Try again later. Cause: {error}"),
        )
    })?;
    Ok((id, session))
}
