//! Posts a JSON body, and classifies the response.

use std::net::IpAddr;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use jiff::fmt::rfc2822::DateTimeParser;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::header::RETRY_AFTER;
use reqwest::{Response, StatusCode, Url};
use serde_json::Value;
use stagger_model::{Destination, Timestamp};
use stagger_state::RetryPolicy;
use stagger_system::get_current_time;

use super::{REQUEST_TIMEOUT, SendError};
use crate::peer::format_root_cause;

/// Exceeds the displayed part of a body plus the longest secret, so that redaction never sees a partial secret in that part.
const MAX_ERROR_BODY_BYTES: usize = 32 * 1024;
/// Fits an error code. A longer response of an internal service could disclose data to the team that chose the URL.
const MAX_INTERNAL_BODY_BYTES: usize = 80;

/// HTTP and HTTPS use separate clients, so that an `http` webhook works on a machine without CA certificates.
static HTTP_CLIENT: LazyLock<reqwest::Result<reqwest::Client>> =
    LazyLock::new(|| create_client_builder().tls_certs_only([]).build());
static HTTPS_CLIENT: LazyLock<reqwest::Result<reqwest::Client>> =
    LazyLock::new(|| create_client_builder().build());

fn create_client_builder() -> reqwest::ClientBuilder {
    let builder = reqwest::Client::builder()
        .timeout(REQUEST_TIMEOUT)
        // Idle connections to many hosts would use file descriptors beyond the limit on concurrent requests.
        .pool_max_idle_per_host(0)
        .redirect(reqwest::redirect::Policy::none());
    builder.dns_resolver(Arc::new(LinkLocalFilterResolver))
}

/// Removes link-local addresses from DNS results. A literal IP address in a URL is validated when the URL is parsed.
struct LinkLocalFilterResolver;

impl Resolve for LinkLocalFilterResolver {
    fn resolve(&self, name: Name) -> Resolving {
        Box::pin(async move {
            let addresses: Vec<_> = tokio::net::lookup_host((name.as_str(), 0)).await?.collect();
            let addresses = addresses.into_iter();
            Ok(Box::new(addresses.filter(|address| Destination::is_allowed_address(address.ip())))
                as Addrs)
        })
    }
}

pub(super) async fn post_json(url: &Url, body: &Value) -> Result<(), SendError> {
    let client = if url.scheme() == "http" { &HTTP_CLIENT } else { &HTTPS_CLIENT };
    // Building the client reads the system's certificates.
    let client = tokio::task::spawn_blocking(|| client.as_ref())
        .await
        .map_err(SendError::from_transient_cause)?
        .map_err(|error| SendError::from_transient_cause(format_root_cause(error)))?;
    let response = (client.post(url.clone()).json(body).send().await).map_err(|error| {
        SendError::from_transient_cause(format_root_cause(&error.without_url()))
    })?;
    let status = response.status();
    if status.is_success() {
        return Ok(());
    }
    let header = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok());
    let retry_after = header.and_then(|value| parse_retry_after(value, get_current_time()));
    let peer = response.remote_addr().map(|address| address.ip());
    let cause = describe_response(status, read_start_of_body(response).await.trim(), peer);
    Err(SendError { cause, retry_policy: select_retry_policy(status, retry_after) })
}

fn describe_response(status: StatusCode, body: &str, peer: Option<IpAddr>) -> String {
    let is_internal = peer.is_none_or(|address| match address.to_canonical() {
        // 100.64.0.0/10 is the shared address space of RFC 6598, which clusters and VPNs use.
        IpAddr::V4(address) => {
            address.is_loopback()
                || address.is_private()
                || matches!(address.octets(), [0, ..] | [100, 64..=127, ..])
        }
        IpAddr::V6(address) => {
            address.is_loopback() || address.is_unspecified() || address.is_unique_local()
        }
    });
    if body.is_empty() || (is_internal && body.len() > MAX_INTERNAL_BODY_BYTES) {
        format!("HTTP {status}")
    } else {
        format!("HTTP {} {body}", status.as_u16())
    }
}

async fn read_start_of_body(mut response: Response) -> String {
    let mut bytes = Vec::new();
    while bytes.len() < MAX_ERROR_BODY_BYTES
        && let Ok(Some(chunk)) = response.chunk().await
    {
        bytes.extend_from_slice(&chunk);
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

fn select_retry_policy(status: StatusCode, retry_after: Option<Duration>) -> RetryPolicy {
    let transient_statuses =
        [StatusCode::REQUEST_TIMEOUT, StatusCode::TOO_EARLY, StatusCode::TOO_MANY_REQUESTS];
    match retry_after {
        Some(delay) => RetryPolicy::After(delay),
        None if status.is_client_error() && !transient_statuses.contains(&status) => {
            RetryPolicy::Never
        }
        None => RetryPolicy::Backoff,
    }
}

/// `value` is a number of seconds or an HTTP date (RFC 9110, section 10.2.3).
fn parse_retry_after(value: &str, now: Timestamp) -> Option<Duration> {
    value.parse().map(Duration::from_secs).ok().or_else(|| {
        let date = DateTimeParser::new().parse_timestamp(value).ok()?;
        Some(Timestamp::from_micros(date.as_microsecond()).get_duration_since(now))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn omits_long_response_of_internal_address() {
        let body = "x".repeat(MAX_INTERNAL_BODY_BYTES + 1);
        let describe_body =
            |address: &str| describe_response(StatusCode::GONE, &body, address.parse().ok());
        for address in ["127.0.0.1", "10.0.0.1", "100.64.0.1", "::ffff:192.168.0.1", "fd00::1"] {
            assert_eq!(describe_body(address), "HTTP 410 Gone", "{address}");
        }
        assert_eq!(describe_body("203.0.113.1"), format!("HTTP 410 {body}"));
    }

    #[test]
    fn parses_retry_after_as_seconds_or_date() {
        let now = "2027-01-08T12:00:00Z".parse().unwrap();
        for (value, expected_seconds) in [
            ("30", Some(30)),
            ("Fri, 08 Jan 2027 12:02:00 GMT", Some(120)),
            ("Fri, 08 Jan 2027 11:00:00 GMT", Some(0)),
            ("-1", None),
            ("later", None),
        ] {
            let expected = expected_seconds.map(Duration::from_secs);
            assert_eq!(parse_retry_after(value, now), expected, "{value}");
        }
    }

    #[test]
    fn retries_every_status_except_permanent_client_errors() {
        let select_policy =
            |status, delay| select_retry_policy(StatusCode::from_u16(status).unwrap(), delay);
        for status in [400, 401, 403, 404, 410] {
            assert_eq!(select_policy(status, None), RetryPolicy::Never, "{status}");
        }
        for status in [302, 408, 425, 429, 500, 503] {
            assert_eq!(select_policy(status, None), RetryPolicy::Backoff, "{status}");
        }
        let delay = Duration::from_secs(5);
        assert_eq!(select_policy(403, Some(delay)), RetryPolicy::After(delay));
    }
}
