//! Adapts `reqwest` to the `openidconnect` crate, and bounds the requests to the identity provider.

use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use http_body_util::{BodyExt, Limited};
use openidconnect::url::{Host, Url};
use openidconnect::{AsyncHttpClient, HttpRequest, HttpResponse};

/// A sign-in sends few enough requests that its error page precedes the 60 s timeout of common proxies.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// Allows the claims of a user in 10,000 groups.
const MAX_RESPONSE_BYTES: usize = 1024 * 1024;

/// The client must not follow redirects, which could lead to a URL that [`validate_provider_url`] rejects.
pub(super) struct ProviderHttpClient(pub reqwest::Client);

#[derive(Debug, thiserror::Error)]
pub(super) enum ProviderRequestError {
    #[error("{0}")]
    InsecureUrl(String),
    #[error(transparent)]
    Transport(#[from] reqwest::Error),
    #[error("cannot read a response of at most {MAX_RESPONSE_BYTES} bytes")]
    Body(#[source] axum::BoxError),
}

/// Requires TLS except on loopback, because whoever can alter the provider's responses can sign in as any user.
pub fn validate_provider_url(url: &Url) -> Result<(), String> {
    let is_loopback = url.host().is_some_and(|host| match host {
        Host::Domain(name) => name == "localhost",
        Host::Ipv4(address) => address.is_loopback(),
        Host::Ipv6(address) => address.is_loopback(),
    });
    if url.scheme() == "https" || (url.scheme() == "http" && is_loopback) {
        Ok(())
    } else {
        Err(format!("the provider's URL {url} must use https, or http with a loopback address"))
    }
}

impl ProviderHttpClient {
    async fn send_request(
        &self,
        request: HttpRequest,
    ) -> Result<HttpResponse, ProviderRequestError> {
        let mut request = reqwest::Request::try_from(request)?;
        validate_provider_url(request.url()).map_err(ProviderRequestError::InsecureUrl)?;
        *request.timeout_mut() = Some(REQUEST_TIMEOUT);
        let response = self.0.execute(request).await?;
        let (parts, body) = axum::http::Response::<reqwest::Body>::from(response).into_parts();
        let body = Limited::new(body, MAX_RESPONSE_BYTES).collect().await;
        let bytes = body.map_err(ProviderRequestError::Body)?.to_bytes();
        Ok(HttpResponse::from_parts(parts, bytes.into()))
    }
}

impl<'c> AsyncHttpClient<'c> for ProviderHttpClient {
    type Error = ProviderRequestError;
    type Future = BoxFuture<'c, Result<HttpResponse, ProviderRequestError>>;

    fn call(&'c self, request: HttpRequest) -> Self::Future {
        self.send_request(request).boxed()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requires_tls_except_on_loopback() {
        let is_valid = |url: &str| validate_provider_url(&url.parse().unwrap()).is_ok();
        for url in ["https://id.example", "http://localhost:1", "http://127.0.0.2", "http://[::1]"]
        {
            assert!(is_valid(url), "{url}");
        }
        for url in ["http://id.example", "http://localhost.id.example", "ftp://localhost"] {
            assert!(!is_valid(url), "{url}");
        }
    }
}
