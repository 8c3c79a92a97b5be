//! Browser sessions. A sign-in link and a session cookie each contain a ticket: a signed, expiring credential that identifies a
//! token or a user's session without revealing its secret. A ticket is valid on every server, until its session or its token is revoked.

use std::time::Duration;

use axum::http::header::COOKIE;
use axum::http::request::Parts;
use axum_extra::extract::cookie::{Cookie, SameSite};
use stagger_bus::TokenSecret;
use stagger_model::{Timestamp, TokenId};
use stagger_state::BrowserSession;
use stagger_system::get_current_time;

use crate::error::ApiError;
use crate::origin::{WebConfig, get_browser_authority};

struct AuthTicketPolicy {
    /// The signature covers the purpose, so that a ticket of one kind is not valid as another.
    purpose: &'static str,
    lifetime: Duration,
}

const LINK_TICKET: AuthTicketPolicy =
    AuthTicketPolicy { purpose: "link", lifetime: Duration::from_hours(1) };
const SESSION_TICKET: AuthTicketPolicy =
    AuthTicketPolicy { purpose: "session", lifetime: Duration::from_hours(7 * 24) };

pub(crate) struct VerifiedTicket {
    pub session: BrowserSession,
    /// The current or previous root token, whichever signed the ticket.
    pub root: TokenSecret,
}

impl AuthTicketPolicy {
    fn issue_ticket(&self, root: &TokenSecret, session: BrowserSession) -> String {
        let (created_at, expires_at) = (session.created_at, get_current_time() + self.lifetime);
        let ticket =
            root.create_ticket(&self.format_purpose(created_at), session.token, expires_at);
        format!("{ticket}.{}", created_at.as_micros())
    }

    fn verify_ticket(&self, secret: &TokenSecret, ticket: &str) -> Option<VerifiedTicket> {
        let (ticket, micros) = ticket.rsplit_once('.')?;
        let created_at = Timestamp::from_micros(micros.parse().ok()?);
        let purpose = self.format_purpose(created_at);
        secret.iter_generations().find_map(|root| {
            let token = root.verify_ticket(&purpose, ticket, get_current_time())?;
            Some(VerifiedTicket { session: BrowserSession { token, created_at }, root })
        })
    }

    fn format_purpose(&self, session_created_at: Timestamp) -> String {
        format!("{} {}", self.purpose, session_created_at.as_micros())
    }
}

pub(crate) fn create_session(token: TokenId) -> BrowserSession {
    BrowserSession { token, created_at: get_current_time() }
}

pub fn build_sign_in_path(root: &TokenSecret, id: TokenId) -> String {
    format!("/sign-in?pass={}", LINK_TICKET.issue_ticket(root, create_session(id)))
}

pub(crate) fn verify_link_ticket(secret: &TokenSecret, ticket: &str) -> Option<VerifiedTicket> {
    LINK_TICKET.verify_ticket(secret, ticket)
}

/// Returns the ticket in the request's session cookie, or `None` if the request has no authentic session cookie.
pub(crate) fn authenticate_cookie(
    parts: &Parts,
    web: &WebConfig,
    secret: &TokenSecret,
) -> Result<Option<VerifiedTicket>, ApiError> {
    let name = get_cookie_name(parts);
    let headers = parts.headers.get_all(COOKIE).iter().filter_map(|header| header.to_str().ok());
    // A `CookieJar` retains one cookie per name, so a cookie of a parent domain could hide the session cookie.
    let ticket = headers
        .flat_map(Cookie::split_parse)
        .flatten()
        .filter(|cookie| cookie.name() == name)
        .find_map(|cookie| SESSION_TICKET.verify_ticket(secret, cookie.value()));
    ticket.map(|ticket| web.check_host_and_origin(parts).map(|()| ticket)).transpose()
}

/// The cookie ends no later than `expires_at`, so that a server needs no leader to reject an expired session.
pub(crate) fn create_session_cookie(
    parts: &Parts,
    web: &WebConfig,
    root: &TokenSecret,
    session: BrowserSession,
    expires_at: Option<Timestamp>,
) -> Cookie<'static> {
    let remaining_time =
        expires_at.map_or(Duration::MAX, |at| at.get_duration_since(get_current_time()));
    let lifetime = remaining_time.min(SESSION_TICKET.lifetime);
    let ticket = AuthTicketPolicy { lifetime, ..SESSION_TICKET }.issue_ticket(root, session);
    build_cookie(parts, web, ticket, lifetime)
}

/// Returns a cookie that makes the browser delete the session cookie.
pub(crate) fn create_removal_cookie(parts: &Parts, web: &WebConfig) -> Cookie<'static> {
    build_cookie(parts, web, String::new(), Duration::ZERO)
}

fn build_cookie(
    parts: &Parts,
    web: &WebConfig,
    value: String,
    max_age: Duration,
) -> Cookie<'static> {
    Cookie::build((get_cookie_name(parts), value))
        .path("/")
        .max_age(max_age.try_into().expect("`max_age` is at most the lifetime of a ticket"))
        .http_only(true)
        .same_site(SameSite::Lax)
        .secure(web.is_encrypted(parts))
        .build()
}

/// Browsers share cookies between the ports of a host, so the cookie name includes the port.
fn get_cookie_name(parts: &Parts) -> String {
    let port = get_browser_authority(parts)
        .rsplit_once(':')
        .and_then(|(_, port)| port.parse::<u16>().ok());
    format!("stagger{}", port.map_or_default(|port| format!("-{port}")))
}

#[cfg(test)]
mod tests {
    use axum::http::{Method, StatusCode};

    use super::*;
    use crate::origin::tests::{PLAIN_HTTP, build_request};

    const TOKEN_ID: TokenId = TokenId(7);

    fn authenticate_cookie_header(
        secret: &TokenSecret,
        host: &str,
        cookie: &str,
    ) -> Option<TokenId> {
        let request = build_request(Method::GET, "/", &[("host", host), ("cookie", cookie)]);
        authenticate_cookie(&request, &PLAIN_HTTP, secret)
            .unwrap()
            .map(|ticket| ticket.session.token)
    }

    fn issue_cookie(secret: &TokenSecret, headers: &[(&str, &str)]) -> Cookie<'static> {
        let request = build_request(Method::GET, "/sign-in", headers);
        create_session_cookie(&request, &PLAIN_HTTP, secret, create_session(TOKEN_ID), None)
    }

    #[test]
    fn sets_cookie_attributes() {
        let secret = TokenSecret::generate_random_secret();
        let mut cookie = issue_cookie(&secret, &[("host", "localhost:7400")]);
        cookie.set_value("ticket");
        assert_eq!(
            cookie.to_string(),
            "stagger-7400=ticket; HttpOnly; SameSite=Lax; Path=/; Max-Age=604800"
        );
        let proxied_request =
            build_request(Method::POST, "/", &[("host", "a"), ("x-forwarded-proto", "https")]);
        assert_eq!(
            create_removal_cookie(&proxied_request, &PLAIN_HTTP).to_string(),
            "stagger=; HttpOnly; SameSite=Lax; Secure; Path=/; Max-Age=0"
        );
    }

    #[test]
    fn expires_cookie_and_ticket_with_user_session() {
        let secret = TokenSecret::generate_random_secret();
        let request = build_request(Method::GET, "/sign-in", &[]);
        for (lifetime, expected) in [(Duration::from_hours(12), true), (Duration::ZERO, false)] {
            let (session, expires_at) = (create_session(TOKEN_ID), get_current_time() + lifetime);
            let cookie =
                create_session_cookie(&request, &PLAIN_HTTP, &secret, session, Some(expires_at));
            assert!(cookie.max_age().unwrap() <= lifetime, "{cookie}");
            assert_eq!(SESSION_TICKET.verify_ticket(&secret, cookie.value()).is_some(), expected);
        }
    }

    #[test]
    fn accepts_cookie_only_for_its_port_and_cluster() {
        let secret = TokenSecret::generate_random_secret();
        let cookie = issue_cookie(&secret, &[("host", "localhost:7400")]).stripped().to_string();
        assert_eq!(authenticate_cookie_header(&secret, "localhost:7400", &cookie), Some(TOKEN_ID));
        assert_eq!(authenticate_cookie_header(&secret, "localhost:7401", &cookie), None);
        assert_eq!(
            authenticate_cookie_header(
                &TokenSecret::generate_random_secret(),
                "localhost:7400",
                &cookie
            ),
            None
        );
    }

    #[test]
    fn finds_valid_cookie_among_duplicate_names() {
        let secret = TokenSecret::generate_random_secret();
        let cookie = issue_cookie(&secret, &[("host", "localhost")]).stripped().to_string();
        let header = format!("stagger=stale; malformed; {cookie}; stagger=stale");
        assert_eq!(authenticate_cookie_header(&secret, "localhost", &header), Some(TOKEN_ID));
    }

    #[test]
    fn distinguishes_link_tickets_from_session_tickets() {
        let secret = TokenSecret::generate_random_secret();
        let path = build_sign_in_path(&secret, TOKEN_ID);
        let link_ticket = path.strip_prefix("/sign-in?pass=").unwrap();
        assert_eq!(
            verify_link_ticket(&secret, link_ticket).map(|ticket| ticket.session.token),
            Some(TOKEN_ID)
        );
        assert_eq!(
            authenticate_cookie_header(&secret, "localhost", &format!("stagger={link_ticket}")),
            None
        );
        assert!(verify_link_ticket(&secret, issue_cookie(&secret, &[]).value()).is_none());
    }

    #[test]
    fn signs_creation_time_of_session() {
        let secret = TokenSecret::generate_random_secret();
        let ticket = LINK_TICKET.issue_ticket(&secret, create_session(TOKEN_ID));
        let (prefix, micros) = ticket.rsplit_once('.').unwrap();
        let later_ticket = format!("{prefix}.{}", micros.parse::<i64>().unwrap() + 1);
        assert!(verify_link_ticket(&secret, &ticket).is_some());
        assert!(verify_link_ticket(&secret, &later_ticket).is_none());
    }

    #[test]
    fn checks_origin_of_request_with_valid_cookie() {
        let secret = TokenSecret::generate_random_secret();
        let cookie = issue_cookie(&secret, &[("host", "localhost")]).stripped().to_string();
        let headers =
            [("host", "localhost"), ("origin", "http://other.example"), ("cookie", &cookie)];
        let request = build_request(Method::POST, "/api/v1/pause", &headers);
        let error = authenticate_cookie(&request, &PLAIN_HTTP, &secret).err().unwrap();
        assert_eq!(error.status, StatusCode::FORBIDDEN);
    }
}
