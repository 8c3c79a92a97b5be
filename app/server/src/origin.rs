//! Protects browser sessions against cross-site requests and DNS rebinding.

use std::net::IpAddr;

use axum::http::header::{HOST, ORIGIN};
use axum::http::request::Parts;
use axum::http::uri::Authority;

use crate::error::ApiError;

/// The host names and TLS setting with which browsers connect to this server.
pub struct WebConfig {
    /// The host names that are accepted in addition to `localhost` and IP addresses.
    pub allowed_hosts: Vec<String>,
    pub has_tls: bool,
}

pub(crate) fn get_header<'a>(parts: &'a Parts, name: &str) -> Option<&'a str> {
    parts.headers.get(name)?.to_str().ok()
}

/// Returns the host and port that the browser requested, unless a proxy has replaced them without `X-Forwarded-Host`.
/// A page of another origin cannot set that header, because the server allows no CORS request.
pub(crate) fn get_browser_authority(parts: &Parts) -> &str {
    let forwarded = get_header(parts, "x-forwarded-host").and_then(|list| list.split(',').next());
    forwarded.or(get_header(parts, HOST.as_str())).unwrap_or_default().trim()
}

impl WebConfig {
    /// Validates the `Host` and `Origin` headers of a request that presents or requests a session cookie.
    pub(crate) fn check_host_and_origin(&self, parts: &Parts) -> Result<(), ApiError> {
        let authority = get_header(parts, HOST.as_str()).unwrap_or_default();
        let host = authority
            .parse::<Authority>()
            .map(|parsed| parsed.host().to_ascii_lowercase())
            .unwrap_or_default();
        // No script can set this header, and a browser sends it only to an HTTPS or loopback URL, whatever a proxy then rewrites.
        let fetch_site = get_header(parts, "sec-fetch-site");
        // With TLS, any host is accepted: an attacker can point a DNS name at this server, but the certificate will not match it.
        let is_allowed_host = self.has_tls
            || fetch_site.is_some()
            || host == "localhost"
            || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || self
                .allowed_hosts
                .iter()
                .any(|allowed_host| allowed_host.eq_ignore_ascii_case(&host));
        if !is_allowed_host {
            return Err(ApiError::from_forbidden(format!(
                "host `{host}` is not allowed for the web UI: start the server with --web-host {host}"
            )));
        }

        let origin = get_header(parts, ORIGIN.as_str());
        let is_same_origin = match (fetch_site, origin) {
            (Some("same-origin"), _) => true,
            // Cross-site navigation is allowed to a page, but not to the API.
            (Some(site), _) => {
                parts.method.is_safe() && (site == "none" || is_page_navigation(parts))
            }
            (None, Some(origin)) => {
                origin.split_once("://").is_some_and(|(_, origin_authority)| {
                    origin_authority.eq_ignore_ascii_case(authority)
                        || origin_authority.eq_ignore_ascii_case(get_browser_authority(parts))
                })
            }
            (None, None) => parts.method.is_safe(),
        };
        is_same_origin.then_some(()).ok_or_else(|| {
            ApiError::from_forbidden(format!(
                "cross-origin request rejected: the origin does not match the Host header `{authority:.200}` (Origin: {:.200}, Sec-Fetch-Site: {:.20}); a proxy without TLS must preserve Host or set X-Forwarded-Host",
                origin.unwrap_or("absent"),
                fetch_site.unwrap_or("absent")
            ))
        })
    }

    pub(crate) fn is_encrypted(&self, parts: &Parts) -> bool {
        self.has_tls
            || get_header(parts, "x-forwarded-proto") == Some("https")
            || get_header(parts, ORIGIN.as_str()).is_some_and(|origin| origin.starts_with("https:"))
    }
}

fn is_page_navigation(parts: &Parts) -> bool {
    let original_uri =
        parts.extensions.get::<axum::extract::OriginalUri>().map_or(&parts.uri, |uri| &uri.0);
    get_header(parts, "sec-fetch-dest") == Some("document")
        && !original_uri.path().starts_with("/api/")
}

#[cfg(test)]
pub(crate) mod tests {
    use axum::http::{Method, Request};

    use super::*;

    pub const PLAIN_HTTP: WebConfig = WebConfig { allowed_hosts: Vec::new(), has_tls: false };

    pub fn build_request(method: Method, path: &str, headers: &[(&str, &str)]) -> Parts {
        let request = Request::builder().method(method).uri(path);
        let request =
            headers.iter().fold(request, |request, &(name, value)| request.header(name, value));
        request.body(()).unwrap().into_parts().0
    }

    fn is_accepted(method: Method, path: &str, headers: &[(&str, &str)]) -> bool {
        let request =
            build_request(method, path, &[&[("host", "localhost:7400")], headers].concat());
        PLAIN_HTTP.check_host_and_origin(&request).is_ok()
    }

    #[test]
    fn requires_known_host_unless_tls_is_enabled() {
        let accepts_host = |web: &WebConfig, host| {
            web.check_host_and_origin(&build_request(Method::GET, "/", &[("host", host)])).is_ok()
        };
        let web = WebConfig { allowed_hosts: vec!["Stagger.example".into()], has_tls: false };
        for host in ["localhost:7400", "127.0.0.1", "[::1]:7400", "stagger.EXAMPLE:7400"] {
            assert!(accepts_host(&web, host), "{host}");
        }
        for host in ["other.example", "localhost.other.example", ""] {
            assert!(!accepts_host(&web, host), "{host}");
        }
        assert!(accepts_host(&WebConfig { has_tls: true, ..web }, "other.example"));
    }

    #[test]
    fn requires_matching_origin_for_write_request() {
        let accepts_origin = |origin| is_accepted(Method::POST, "/", &[("origin", origin)]);
        assert!(accepts_origin("http://localhost:7400"));
        for origin in ["http://localhost:7401", "http://other.example", "null"] {
            assert!(!accepts_origin(origin), "{origin}");
        }
        assert!(!is_accepted(Method::POST, "/", &[]));
    }

    #[test]
    fn accepts_only_same_origin_request_through_proxy_that_rewrites_host() {
        let is_accepted = |host, origin, header| {
            let request =
                build_request(Method::POST, "/", &[("host", host), ("origin", origin), header]);
            PLAIN_HTTP.check_host_and_origin(&request).is_ok()
        };
        for (site, expected) in [("same-origin", true), ("same-site", false), ("none", false)] {
            let header = ("sec-fetch-site", site);
            assert_eq!(is_accepted("upstream", "https://a.example", header), expected, "{site}");
        }
        let header = ("x-forwarded-host", "a.example:8080, inner.example");
        assert!(is_accepted("127.0.0.1:7400", "http://a.example:8080", header));
        assert!(!is_accepted("127.0.0.1:7400", "http://a.example:8081", header));
        assert!(!is_accepted("rebound.example", "http://a.example:8080", header));
    }

    #[test]
    fn allows_cross_site_navigation_only_to_pages() {
        let navigation = [("sec-fetch-site", "cross-site"), ("sec-fetch-dest", "document")];
        let script_load = [("sec-fetch-site", "cross-site"), ("sec-fetch-dest", "script")];
        assert!(is_accepted(Method::GET, "/jobs", &navigation));
        assert!(!is_accepted(Method::GET, "/api/v1/jobs", &navigation));
        assert!(!is_accepted(Method::GET, "/assets/main.js", &script_load));
        assert!(is_accepted(Method::GET, "/api/v1/jobs", &[("sec-fetch-site", "same-origin")]));
    }
}
