//! The client side of the authorization code flow with PKCE, and the cache of the provider's metadata and keys.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use openidconnect::core::{
    CoreAuthPrompt, CoreAuthenticationFlow, CoreClient, CoreClientAuthMethod,
    CoreErrorResponseType, CoreGenderClaim, CoreJweContentEncryptionAlgorithm,
    CoreJwsSigningAlgorithm, CoreProviderMetadata,
};
use openidconnect::url::Url;
use openidconnect::{
    AdditionalClaims, AuthType, AuthorizationCode, ClaimsVerificationError, ClientId, ClientSecret,
    CsrfToken, DiscoveryError, EndpointMaybeSet, EndpointNotSet, EndpointSet, IdToken, IssuerUrl,
    Nonce, OAuth2TokenResponse, PkceCodeChallenge, PkceCodeVerifier, RedirectUrl,
    RequestTokenError, Scope, TokenResponse, UserInfoClaims,
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until};

use super::http_client::{ProviderHttpClient, validate_provider_url};
use super::redemption_limit::{ClientAddress, RedemptionLimiter};
use crate::error::ApiError;

/// A sign-in starts only with metadata this recent. Otherwise an outage would send the browser to an unreachable host.
const START_METADATA_MAX_AGE: Duration = Duration::from_secs(5);
/// The longest time for which a key remains trusted after the provider has withdrawn it.
const KEY_MAX_AGE: Duration = Duration::from_mins(5);
/// Limits the requests to the provider that unauthenticated clients and unknown keys can cause.
const MIN_FETCH_INTERVAL: Duration = Duration::from_secs(1);

type DiscoveredClient = CoreClient<
    EndpointSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointMaybeSet,
    EndpointMaybeSet,
>;
type ExtendedIdToken = IdToken<
    ExtraClaims,
    CoreGenderClaim,
    CoreJweContentEncryptionAlgorithm,
    CoreJwsSigningAlgorithm,
>;

/// The claims that the standard does not define, such as the groups.
#[derive(Debug, Serialize, Deserialize)]
struct ExtraClaims {
    #[serde(flatten)]
    values: Map<String, Value>,
}

impl AdditionalClaims for ExtraClaims {}

pub struct ProviderConfig {
    pub issuer: IssuerUrl,
    pub client_id: ClientId,
    /// `None` for a public client.
    pub client_secret: Option<ClientSecret>,
    /// The scopes to request in addition to `openid`, or `None` for the defaults.
    pub scopes: Option<Vec<String>>,
    pub http: reqwest::Client,
}

/// The values that bind the provider's response to one sign-in.
#[derive(Serialize, Deserialize)]
pub(crate) struct AuthorizationSecrets {
    pub redirect_url: RedirectUrl,
    pub state: CsrfToken,
    nonce: Nonce,
    pkce_verifier: PkceCodeVerifier,
}

impl AuthorizationSecrets {
    pub fn generate_secrets(redirect_url: RedirectUrl) -> Self {
        let (state, nonce) = (CsrfToken::new_random(), Nonce::new_random());
        Self { redirect_url, state, nonce, pkce_verifier: PkceCodeChallenge::new_random_sha256().1 }
    }
}

/// The cause of a failed fetch of the metadata.
#[derive(Clone, thiserror::Error, Debug)]
enum MetadataError {
    #[error("{0}")]
    Outage(String),
    /// A retry cannot succeed. The text includes the remedy.
    #[error("{0}")]
    Configuration(String),
}

impl From<MetadataError> for ApiError {
    fn from(error: MetadataError) -> Self {
        match error {
            MetadataError::Outage(cause) => create_outage_error(&cause),
            MetadataError::Configuration(cause) => create_configuration_error(&cause),
        }
    }
}

/// The causes that the provider's latest responses revealed.
#[derive(Default)]
struct ConfigurationErrors {
    metadata: Option<String>,
    client: Option<String>,
}

#[derive(Default)]
struct MetadataCache {
    /// The latest metadata, and the time at which its fetch started.
    metadata: Option<(Arc<CoreProviderMetadata>, Instant)>,
    /// The cause of the latest failure, and its time.
    failure: Option<(MetadataError, Instant)>,
    next_fetch_at: Option<Instant>,
}

pub(super) struct IdentityProvider {
    config: ProviderConfig,
    http: ProviderHttpClient,
    cache: Mutex<MetadataCache>,
    limiter: RedemptionLimiter,
    configuration_errors: parking_lot::Mutex<ConfigurationErrors>,
}

impl IdentityProvider {
    pub fn new(config: ProviderConfig) -> Self {
        Self {
            http: ProviderHttpClient(config.http.clone()),
            config,
            cache: Mutex::default(),
            limiter: RedemptionLimiter::default(),
            configuration_errors: parking_lot::Mutex::default(),
        }
    }

    pub fn get_issuer(&self) -> &str {
        self.config.issuer.as_str()
    }

    pub fn list_configuration_errors(&self) -> Vec<String> {
        let errors = self.configuration_errors.lock();
        let causes = errors.metadata.iter().chain(&errors.client);
        causes.map(|cause| format!("single sign-on is misconfigured: {cause}")).collect()
    }

    /// Returns the discovery document and the keys. Concurrent callers share one fetch, and its failure.
    pub async fn get_metadata(
        &self,
        max_age: Duration,
    ) -> Result<Arc<CoreProviderMetadata>, ApiError> {
        let requested_at = Instant::now();
        let mut cache = self.cache.lock().await;
        match (&cache.metadata, &cache.failure) {
            (Some((metadata, fetched_at)), _) if *fetched_at + max_age >= requested_at => {
                return Ok(metadata.clone());
            }
            (_, Some((cause, failed_at))) if *failed_at >= requested_at => {
                return Err(cause.clone().into());
            }
            _ => {}
        }
        sleep_until(cache.next_fetch_at.unwrap_or(requested_at)).await;
        let started_at = Instant::now();
        cache.next_fetch_at = Some(started_at + MIN_FETCH_INTERVAL);
        let result = self.fetch_metadata().await;
        self.configuration_errors.lock().metadata = match &result {
            Err(MetadataError::Configuration(cause)) => Some(cause.clone()),
            _ => None,
        };
        match result {
            Ok(metadata) => Ok(cache.metadata.insert((metadata.into(), started_at)).0.clone()),
            Err(cause) => {
                let issuer = self.get_issuer();
                tracing::warn!("cannot fetch the metadata of --oidc-issuer {issuer}: {cause}");
                Err(cache.failure.insert((cause, Instant::now())).0.clone().into())
            }
        }
    }

    async fn fetch_metadata(&self) -> Result<CoreProviderMetadata, MetadataError> {
        let discovery =
            CoreProviderMetadata::discover_async(self.config.issuer.clone(), &self.http);
        let metadata = discovery.await.map_err(|error| match error {
            // The message is the only source of the provider's value: unexpected issuer URI `ACTUAL` (expected `CONFIGURED`).
            DiscoveryError::Validation(message) => MetadataError::Configuration(format!(
                "--oidc-issuer is `{}`, but the provider's issuer is `{:.500}`: restart the servers with exactly that value",
                self.get_issuer(),
                message.split('`').nth(1).unwrap_or(&message)
            )),
            DiscoveryError::Response(StatusCode::NOT_FOUND, ..) => MetadataError::Configuration(format!(
                "--oidc-issuer `{}` has no discovery document (HTTP 404): restart the servers with the provider's issuer",
                self.get_issuer()
            )),
            error => MetadataError::Outage(format_error_chain(&error)),
        })?;
        // The browser requests this endpoint, so the HTTP client never validates it.
        validate_provider_url(metadata.authorization_endpoint().url())
            .map_err(MetadataError::Configuration)?;
        Ok(metadata)
    }

    pub async fn build_authorization_url(
        &self,
        secrets: &AuthorizationSecrets,
        switches_account: bool,
    ) -> Result<Url, ApiError> {
        let metadata = self.get_metadata(START_METADATA_MAX_AGE).await?;
        let client = self.create_client(&metadata, secrets);
        let (state, nonce) = (secrets.state.clone(), secrets.nonce.clone());
        let mut request = client
            .authorize_url(CoreAuthenticationFlow::AuthorizationCode, || state, || nonce)
            .set_pkce_challenge(PkceCodeChallenge::from_code_verifier_sha256(
                &secrets.pkce_verifier,
            ))
            .add_scopes(self.list_scopes(&metadata));
        if switches_account {
            request = request.add_prompt(CoreAuthPrompt::Login);
        }
        Ok(request.url().0)
    }

    /// Returns the claims of the verified ID token and, unless `is_complete` accepts those, the claims of the UserInfo endpoint.
    pub async fn redeem_code(
        &self,
        secrets: &AuthorizationSecrets,
        code: AuthorizationCode,
        client_address: ClientAddress,
        is_complete: impl FnOnce(&Value) -> bool,
    ) -> Result<Vec<Value>, ApiError> {
        let permit = self.limiter.acquire_permit(client_address).await;
        let client = self.create_client(&*self.get_metadata(KEY_MAX_AGE).await?, secrets);
        let request = client.exchange_code(code).map_err(|error| create_request_error(&error))?;
        let verifier = PkceCodeVerifier::new(secrets.pkce_verifier.secret().clone());
        let response = request.set_pkce_verifier(verifier).request_async(&self.http).await;
        let response = response.map_err(|error| match error {
            RequestTokenError::ServerResponse(error)
                if matches!(error.error(), CoreErrorResponseType::InvalidClient | CoreErrorResponseType::UnauthorizedClient) =>
            {
                let cause = format!(
                    "the identity provider rejected the client ({:.500}): correct --oidc-client-id, or the client secret in --oidc-client-secret-file or STAGGER_OIDC_CLIENT_SECRET, and restart the servers",
                    error.to_string()
                );
                self.configuration_errors.lock().client = Some(cause.clone());
                create_configuration_error(&cause)
            }
            RequestTokenError::ServerResponse(error) => ApiError::from_unauthenticated(format!(
                "The identity provider rejected the authorization code ({error}). Sign in again."
            )),
            error => create_request_error(&error),
        })?;
        permit.record_success();
        self.configuration_errors.lock().client = None;
        let id_token = response.id_token().ok_or_else(|| create_token_error("it is missing"))?;
        let id_token: ExtendedIdToken = id_token.to_string().parse().map_err(create_token_error)?;

        let mut result = id_token.claims(&client.id_token_verifier(), &secrets.nonce);
        if matches!(result, Err(ClaimsVerificationError::SignatureVerification(_))) {
            // The provider may have rotated its keys.
            let client = self.create_client(&*self.get_metadata(Duration::ZERO).await?, secrets);
            result = id_token.claims(&client.id_token_verifier(), &secrets.nonce);
        }
        let claims = result.map_err(|error| create_token_error(format_error_chain(&error)))?;

        let mut claim_sets = vec![serde_json::to_value(claims).map_err(create_token_error)?];
        if !is_complete(&claim_sets[0])
            && let Ok(request) =
                client.user_info(response.access_token().clone(), Some(claims.subject().clone()))
        {
            let result = request.request_async(&self.http).await;
            let claims: UserInfoClaims<ExtraClaims, CoreGenderClaim> =
                result.map_err(|error| create_request_error(&error))?;
            claim_sets.push(serde_json::to_value(claims).map_err(create_token_error)?);
        }
        Ok(claim_sets)
    }

    fn create_client(
        &self,
        metadata: &CoreProviderMetadata,
        secrets: &AuthorizationSecrets,
    ) -> DiscoveredClient {
        let supports_basic_auth = metadata
            .token_endpoint_auth_methods_supported()
            .is_none_or(|methods| methods.contains(&CoreClientAuthMethod::ClientSecretBasic));
        let auth_type =
            if supports_basic_auth { AuthType::BasicAuth } else { AuthType::RequestBody };
        let (id, secret) = (self.config.client_id.clone(), self.config.client_secret.clone());
        CoreClient::from_provider_metadata(metadata.clone(), id, secret)
            .set_auth_type(auth_type)
            .set_redirect_uri(secrets.redirect_url.clone())
    }

    /// Some providers send the groups only for the scope `groups`, and others reject that scope.
    fn list_scopes(&self, metadata: &CoreProviderMetadata) -> Vec<Scope> {
        let Some(scopes) = &self.config.scopes else {
            let supported_scopes = metadata.scopes_supported().into_iter().flatten();
            let groups_scope = supported_scopes.filter(|scope| scope.as_str() == "groups").cloned();
            let standard_scopes = ["email", "profile"].map(|name| Scope::new(name.into()));
            return standard_scopes.into_iter().chain(groups_scope).collect();
        };
        scopes.iter().filter(|&scope| scope != "openid").cloned().map(Scope::new).collect()
    }
}

fn format_error_chain(error: &(dyn Error + 'static)) -> String {
    let errors = std::iter::successors(Some(error), |&error| error.source());
    Vec::from_iter(errors.map(ToString::to_string)).join(": ")
}

fn create_outage_error(cause: &str) -> ApiError {
    ApiError::new(
        StatusCode::SERVICE_UNAVAILABLE,
        format!(
            "The identity provider is unavailable. Try again later, or use a token. Cause: {cause}"
        ),
    )
}

fn create_configuration_error(cause: &str) -> ApiError {
    ApiError::from_internal_error(format!(
        "Single sign-on is misconfigured, so another sign-in cannot succeed. Use a token, or report this cause to an administrator: {cause}"
    ))
}

fn create_request_error(error: &(dyn Error + 'static)) -> ApiError {
    create_outage_error(&format_error_chain(error))
}

fn create_token_error(cause: impl std::fmt::Display) -> ApiError {
    ApiError::from_unauthenticated(format!(
        "The identity provider's ID token is invalid. Sign in again, or report this cause to an administrator: {cause}"
    ))
}
