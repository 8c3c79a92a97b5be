//! Serves HTTP connections, with optional TLS, within timeouts and the limits of a [`ConnectionLimiter`].

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::Router;
use axum::body::{Body, HttpBody};
use axum::extract::ConnectInfo;
use axum::http::{Request, Response, StatusCode};
use futures::{StreamExt, stream};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use socket2::SockRef;
use stagger_admission::{ConnectionLimiter, ConnectionSlot, EvictionGuard, Tenant};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use crate::error::ApiError;

#[derive(Clone, Copy)]
struct HttpTimeouts {
    /// Covers the TLS handshake and the headers of a connection's first request.
    first_request: Duration,
    /// Covers the wait for each later request, and its headers.
    idle: Duration,
    /// The time for which a request body or a response may make no progress.
    stall: Duration,
}

/// `idle` exceeds the 60 s after which common load balancers close an idle connection, so that they close it first.
const TIMEOUTS: HttpTimeouts = HttpTimeouts {
    first_request: Duration::from_secs(10),
    idle: Duration::from_secs(75),
    stall: Duration::from_secs(120),
};
/// Limits the headers of a request, and so the memory of an unauthenticated connection. It equals the default limit of nginx.
const MAX_BUFFER_BYTES: usize = 32 * 1024;

/// An extension of each request, through which authentication charges the request to a tenant until its response is sent.
#[derive(Clone)]
pub(crate) struct RequestAdmission {
    slot: Arc<ConnectionSlot>,
    admitted: Arc<OnceLock<(Tenant, EvictionGuard)>>,
}

impl RequestAdmission {
    pub fn admit_tenant(&self, tenant: Tenant) -> Result<(), ApiError> {
        let guard = self.slot.try_admit_tenant(&tenant).ok_or_else(|| {
            ApiError::new(
                StatusCode::SERVICE_UNAVAILABLE,
                "too many concurrent requests: the token's team has used its share of this server's connections: retry after some have finished",
            )
        })?;
        self.admitted.set((tenant, guard)).ok();
        Ok(())
    }

    pub fn get_tenant(&self) -> Option<&Tenant> {
        self.admitted.get().map(|(tenant, _)| tenant)
    }
}

pub async fn serve_http(
    listener: TcpListener,
    limiter: Arc<ConnectionLimiter>,
    tls: Option<TlsAcceptor>,
    router: Router,
) -> Infallible {
    // This builds each route once, instead of for each request.
    let router = router.with_state(());
    let serve = |socket, slot| serve_socket(socket, slot, tls.clone(), router.clone(), TIMEOUTS);
    limiter.run_accept_loop(listener, serve).await
}

async fn serve_socket(
    socket: TcpStream,
    slot: Arc<ConnectionSlot>,
    tls: Option<TlsAcceptor>,
    router: Router,
    timeouts: HttpTimeouts,
) {
    let Ok(peer_address) = socket.peer_addr() else { return };
    // Nagle's algorithm would delay small Raft messages.
    socket.set_nodelay(true).ok();
    // The kernel closes the connection if the client stops reading.
    SockRef::from(&socket).set_tcp_user_timeout(Some(timeouts.stall)).ok();
    let first_request = CancellationToken::new();
    let connection = HttpConnection {
        peer_address,
        slot,
        router,
        timeouts,
        first_request: first_request.clone(),
    };
    let serving = async {
        match tls {
            None => connection.serve_stream(socket).await,
            Some(acceptor) => {
                if let Ok(stream) = acceptor.accept(socket).await {
                    connection.serve_stream(stream).await;
                }
            }
        }
    };
    tokio::select! {
        () = serving => {}
        Err(_) = timeout(timeouts.first_request, first_request.cancelled()) => {}
    }
}

struct HttpConnection {
    peer_address: SocketAddr,
    slot: Arc<ConnectionSlot>,
    router: Router,
    timeouts: HttpTimeouts,
    /// Cancelled when the headers of the first request have arrived.
    first_request: CancellationToken,
}

impl HttpConnection {
    async fn serve_stream(self, stream: impl AsyncRead + AsyncWrite + Unpin) {
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(self.timeouts.idle);
        builder.max_buf_size(MAX_BUFFER_BYTES).max_header_size(MAX_BUFFER_BYTES);
        let service = service_fn(move |request| self.handle_request(request));
        builder.serve_connection(TokioIo::new(stream), service).await.ok();
    }

    fn handle_request(
        &self,
        request: Request<Incoming>,
    ) -> impl Future<Output = Result<Response<Body>, Infallible>> + use<> {
        self.first_request.cancel();
        self.slot.record_activity();
        // The peer routes reject an unauthenticated request before they read its body, so it cannot retain this guard.
        let is_from_peer = request.uri().path().starts_with("/peer");
        let peer_guard = is_from_peer.then(|| self.slot.prevent_eviction());
        let admission = RequestAdmission { slot: self.slot.clone(), admitted: Arc::default() };
        let mut request = request.map(|body| add_stall_timeout(body, self.timeouts.stall));
        request.extensions_mut().insert(admission.clone());
        request.extensions_mut().insert(ConnectInfo(self.peer_address));
        let response = TowerToHyperService::new(self.router.clone()).call(request);
        async move {
            let response = response.await?;
            drop(peer_guard);
            Ok(response.map(|body| {
                // The closure owns `admission` until the body has been sent.
                Body::new(body.map_err(move |error| {
                    let _admission = &admission;
                    error
                }))
            }))
        }
    }
}

fn add_stall_timeout(body: Incoming, stall_timeout: Duration) -> Body {
    if body.is_end_stream() {
        return Body::empty();
    }
    Body::from_stream(stream::try_unfold(body.into_data_stream(), move |mut chunks| async move {
        let chunk = timeout(stall_timeout, chunks.next()).await?;
        io::Result::Ok(chunk.transpose().map_err(io::Error::other)?.map(|chunk| (chunk, chunks)))
    }))
}

#[cfg(test)]
mod tests {
    use axum::routing::any;
    use bytes::Bytes;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    const SHORT: Duration = Duration::from_millis(200);
    const LONG: Duration = Duration::from_hours(1);
    const LONG_TIMEOUTS: HttpTimeouts =
        HttpTimeouts { first_request: LONG, idle: LONG, stall: LONG };

    /// Sends `request`, and returns the status line that has arrived when the server closes the connection.
    async fn read_until_closed(timeouts: HttpTimeouts, request: &str) -> String {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        client.write_all(request.as_bytes()).await.unwrap();
        let router =
            Router::new().route("/", any(async |_: Bytes| tokio::time::sleep(SHORT * 2).await));
        let serve = move |socket, slot| serve_socket(socket, slot, None, router.clone(), timeouts);
        tokio::spawn(ConnectionLimiter::new(10, || {}).run_accept_loop(listener, serve));
        let mut response = Vec::new();
        timeout(Duration::from_secs(90), client.read_to_end(&mut response)).await.unwrap().ok();
        String::from_utf8_lossy(&response).lines().next().unwrap_or_default().into()
    }

    #[tokio::test]
    async fn closes_connection_without_complete_first_request() {
        let timeouts = HttpTimeouts { first_request: SHORT, ..LONG_TIMEOUTS };
        assert_eq!(read_until_closed(timeouts, "").await, "");
        assert_eq!(read_until_closed(timeouts, "GET / HTTP/1.1\r\nHost").await, "");
    }

    #[tokio::test]
    async fn closes_idle_connection_only_after_slow_response() {
        let timeouts = HttpTimeouts { idle: SHORT, ..LONG_TIMEOUTS };
        assert_eq!(read_until_closed(timeouts, "GET / HTTP/1.1\r\n\r\n").await, "HTTP/1.1 200 OK");
    }

    #[tokio::test]
    async fn rejects_stalled_request_body() {
        let timeouts = HttpTimeouts { stall: SHORT, ..LONG_TIMEOUTS };
        let request = "POST / HTTP/1.1\r\nContent-Length: 2\r\n\r\n{";
        assert_eq!(read_until_closed(timeouts, request).await, "HTTP/1.1 400 Bad Request");
    }

    #[tokio::test]
    async fn limits_header_size() {
        for (size, expected) in [(MAX_BUFFER_BYTES - 100, " 200 "), (MAX_BUFFER_BYTES, " 431 ")] {
            let padding = "x".repeat(size);
            let request = format!("GET / HTTP/1.1\r\nConnection: close\r\nA: {padding}\r\n\r\n");
            let status_line = read_until_closed(LONG_TIMEOUTS, &request).await;
            assert!(status_line.contains(expected), "{status_line}");
        }
    }
}
