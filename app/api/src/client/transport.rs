//! Sends a request with failover between servers, health probes and retries.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use backon::Retryable;
use bytes::Bytes;
use reqwest::header::CONTENT_TYPE;
use reqwest::{Method, RequestBuilder, Response, StatusCode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use url::Url;

use super::error::{ClientError, ServerRequestError};
use crate::{IDEMPOTENCY_KEY, LOST_HISTORY_FILE_HEADER};

/// A hung server accepts connections but never responds, so `/healthz` is polled at this interval while a request is pending.
const PROBE_INTERVAL: Duration = Duration::from_millis(500);
const FAILOVER_PROBE_TIMEOUT: Duration = Duration::from_secs(2);
const PROBE_TIMEOUT: Duration = Duration::from_secs(30);

/// Allows time for a server restart. It excludes election time, because a server waits for an election before it returns 503.
const RETRY_TIMEOUT: Duration = Duration::from_secs(3);
const RETRY_DELAY: Duration = Duration::from_millis(200);

pub(super) struct ApiRequest<Query> {
    method: Method,
    /// The route path, relative to `/api/v1`.
    path: String,
    query: Query,
    body: Option<Bytes>,
    is_read_only: bool,
    /// Whether the request could exhaust a server's memory. If a server fails to respond to it, no other server receives it.
    is_expensive: bool,
    /// All retries of the request send this key, so that the server applies a write at most once.
    idempotency_key: u64,
}

impl ApiRequest<()> {
    pub fn new(method: Method, path: impl Into<String>) -> Self {
        let is_read_only = method == Method::GET;
        Self {
            method,
            path: path.into(),
            query: (),
            // Some proxies reject a POST without `Content-Length`, so the default body is an empty object.
            body: (!is_read_only).then_some(Bytes::from_static(b"{}")),
            is_read_only,
            is_expensive: false,
            // `RandomState` is seeded by the operating system, so keys differ between processes.
            idempotency_key: RandomState::new().hash_one(()),
        }
    }

    pub fn with_query<Query>(self, query: Query) -> ApiRequest<Query> {
        let Self { method, path, query: (), body, is_read_only, is_expensive, idempotency_key } =
            self;
        ApiRequest { method, path, query, body, is_read_only, is_expensive, idempotency_key }
    }

    pub fn with_body(self, body: &impl Serialize) -> Self {
        let json = serde_json::to_vec(body).expect("request bodies have only string keys");
        Self { body: Some(json.into()), ..self }
    }

    pub fn mark_expensive(self) -> Self {
        Self { is_expensive: true, ..self }
    }

    pub fn mark_read_only(self) -> Self {
        Self { is_read_only: true, ..self }
    }
}

pub(super) struct HttpTransport {
    pub http: reqwest::Client,
    pub servers: Vec<Url>,
    pub token: Option<String>,
    pub report_lost_file: fn(&str),
}

impl HttpTransport {
    pub async fn fetch_json<T: DeserializeOwned>(
        &self,
        request: ApiRequest<impl Serialize>,
    ) -> Result<T, ClientError> {
        Ok(self.send_request(request).await?.json().await?)
    }

    pub async fn fetch_bytes(
        &self,
        request: ApiRequest<impl Serialize>,
    ) -> Result<Bytes, ClientError> {
        Ok(self.send_request(request).await?.bytes().await?)
    }

    /// Returns the first successful response. Retries transient failures until `RETRY_TIMEOUT` has elapsed.
    pub async fn send_request(
        &self,
        request: ApiRequest<impl Serialize>,
    ) -> Result<Response, ClientError> {
        let (started_at, may_have_executed) = (Instant::now(), AtomicBool::new(false));
        let delays =
            std::iter::repeat(RETRY_DELAY).take_while(|_| started_at.elapsed() <= RETRY_TIMEOUT);
        let response = (|| self.try_each_server(&request, &may_have_executed))
            .retry(delays)
            .when(|error| matches!(error, ClientError::Unavailable { .. }))
            .await?;
        if let Some(path) = response.headers().get(LOST_HISTORY_FILE_HEADER) {
            (self.report_lost_file)(&String::from_utf8_lossy(path.as_bytes()));
        }
        Ok(response)
    }

    /// Sets `may_have_executed` if `request` is a write and a server that may have received it did not respond.
    async fn try_each_server(
        &self,
        request: &ApiRequest<impl Serialize>,
        may_have_executed: &AtomicBool,
    ) -> Result<Response, ClientError> {
        let mut failures = Vec::new();
        let can_fail_over = self.servers.len() > 1;
        for server in &self.servers {
            // The probe distinguishes a server that had already failed from one that the request makes fail.
            if request.is_expensive
                && can_fail_over
                && let Err(error) = self.probe_health(server, FAILOVER_PROBE_TIMEOUT).await
            {
                failures.push(ServerRequestError::from_probe_error(server, &error));
                continue;
            }
            let probe_timeout = match can_fail_over && !request.is_expensive {
                true => FAILOVER_PROBE_TIMEOUT,
                false => PROBE_TIMEOUT,
            };
            let result = tokio::select! {
                result = self.build_request(server, request).send() => result,
                probe_error = self.wait_for_probe_failure(server, probe_timeout) => Err(probe_error),
            };
            let failure = match result {
                Ok(response) if response.status().is_success() => return Ok(response),
                Ok(response) if response.status() == StatusCode::SERVICE_UNAVAILABLE => {
                    ServerRequestError::from_response(response).await
                }
                Ok(response) => {
                    return Err(ClientError::Rejected(
                        ServerRequestError::from_response(response).await,
                    ));
                }
                Err(error) if error.is_builder() => return Err(ClientError::InvalidToken(error)),
                Err(error) => ServerRequestError::from_transport_error(server, &error),
            };
            if matches!(failure, ServerRequestError::NoResponse { .. }) {
                let is_write = !request.is_read_only;
                if request.is_expensive {
                    return Err(ClientError::NotResent { failure, may_have_executed: is_write });
                }
                may_have_executed.store(is_write, Ordering::Relaxed);
            }
            failures.push(failure);
        }
        let may_have_executed = may_have_executed.load(Ordering::Relaxed);
        let is_unreachable =
            failures.iter().all(|failure| matches!(failure, ServerRequestError::Connect { .. }));
        Err(if is_unreachable && !may_have_executed {
            ClientError::Unreachable(failures)
        } else {
            ClientError::Unavailable { failures, may_have_executed }
        })
    }

    fn build_request(&self, server: &Url, request: &ApiRequest<impl Serialize>) -> RequestBuilder {
        let url = format!("{}/api/v1{}", get_base_url(server), request.path);
        let mut builder = self
            .http
            .request(request.method.clone(), url)
            .query(&request.query)
            .header(IDEMPOTENCY_KEY, request.idempotency_key);
        if let Some(token) = &self.token {
            builder = builder.bearer_auth(token);
        }
        if let Some(body) = &request.body {
            builder = builder.header(CONTENT_TYPE, "application/json").body(body.clone());
        }
        builder
    }

    async fn wait_for_probe_failure(&self, server: &Url, timeout: Duration) -> reqwest::Error {
        loop {
            tokio::time::sleep(PROBE_INTERVAL).await;
            if let Err(error) = self.probe_health(server, timeout).await {
                return error;
            }
        }
    }

    async fn probe_health(&self, server: &Url, timeout: Duration) -> reqwest::Result<Response> {
        self.http.get(format!("{}/healthz", get_base_url(server))).timeout(timeout).send().await
    }
}

pub(super) fn get_base_url(server: &Url) -> &str {
    server.as_str().trim_end_matches('/')
}
