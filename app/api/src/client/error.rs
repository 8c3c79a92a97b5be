//! The errors of [`ApiClient`](super::ApiClient).

use std::error::Error;

use reqwest::{Response, StatusCode};
use url::Url;

use crate::ErrorBody;

const VERIFY_RESULT_WARNING: &str =
    "; the request may have been executed, so verify its result before retrying";

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    /// A server responded with an error that a retry would not resolve.
    #[error(transparent)]
    Rejected(ServerRequestError),
    /// No server accepted a connection, so the request was not executed.
    #[error("{}; start `stagger up`, or set STAGGER_URL", join_failures(.0))]
    Unreachable(Vec<ServerRequestError>),
    /// No server handled the request within `RETRY_TIMEOUT`. `failures` holds each server's failure in the final retry.
    #[error("{}{}", join_failures(failures), if *may_have_executed { VERIFY_RESULT_WARNING } else { "" })]
    Unavailable { failures: Vec<ServerRequestError>, may_have_executed: bool },
    /// A server stopped responding while it handled a request that can use much memory.
    #[error(
        "{failure}; the request was not resent, because it may have made that server fail: check `stagger status` and the server's log{}",
        if *may_have_executed { VERIFY_RESULT_WARNING } else { "" }
    )]
    NotResent { failure: ServerRequestError, may_have_executed: bool },
    #[error(
        "STAGGER_TOKEN contains characters that are invalid in the HTTP Authorization header: remove the control characters"
    )]
    InvalidToken(#[source] reqwest::Error),
    #[error(
        "{0} has no single sign-on: set STAGGER_TOKEN, or start the servers with --oidc-issuer"
    )]
    NoSingleSignOn(String),
    /// The body of a successful response could not be read or decoded.
    #[error(transparent)]
    InvalidBody(#[from] reqwest::Error),
    #[error(transparent)]
    InvalidLink(#[from] url::ParseError),
    #[error(
        "the result is incomplete: the query failed during streaming, or exceeded the server's query timeout: see the server log for the cause"
    )]
    IncompleteResult(#[source] reqwest::Error),
}

impl ClientError {
    /// Returns whether a server responded with status 410, as it does for a log that cannot be read.
    pub fn is_gone(&self) -> bool {
        matches!(
            self,
            Self::Rejected(ServerRequestError::ErrorResponse { status: StatusCode::GONE, .. })
        )
    }
}

/// The failure of a request to one server.
#[derive(Debug, thiserror::Error)]
pub enum ServerRequestError {
    /// The connection could not be established, so the server did not receive the request.
    #[error("cannot reach {server}: {cause}")]
    Connect { server: String, cause: String },
    /// The connection or the health probe failed before the response arrived.
    #[error("cannot reach {server}: {cause}")]
    NoResponse { server: String, cause: String },
    #[error("{}", body.error)]
    ErrorResponse { status: StatusCode, body: ErrorBody },
    #[error(
        "{server} returned HTTP {status} without a Stagger error body, and may not be a Stagger server"
    )]
    UnrecognizedResponse { server: String, status: StatusCode },
}

impl ServerRequestError {
    pub(super) fn from_transport_error(server: &Url, error: &reqwest::Error) -> Self {
        let mut root_cause: &dyn Error = error;
        while let Some(source) = root_cause.source() {
            root_cause = source;
        }
        let (server, cause) = (server.authority().into(), root_cause.to_string());
        if error.is_connect() {
            Self::Connect { server, cause }
        } else {
            Self::NoResponse { server, cause }
        }
    }

    /// Converts the failure of a health probe that preceded the request, which was therefore not sent.
    pub(super) fn from_probe_error(server: &Url, error: &reqwest::Error) -> Self {
        match Self::from_transport_error(server, error) {
            Self::NoResponse { server, cause } => Self::Connect { server, cause },
            failure => failure,
        }
    }

    pub(super) async fn from_response(response: Response) -> Self {
        let (status, server) = (response.status(), response.url().authority().into());
        match response.json().await {
            Ok(body) => Self::ErrorResponse { status, body },
            Err(_) => Self::UnrecognizedResponse { server, status },
        }
    }
}

fn join_failures(failures: &[ServerRequestError]) -> String {
    let mut messages: Vec<_> = failures.iter().map(ToString::to_string).collect();
    messages.dedup();
    messages.join("; ")
}
