//! Handles one client connection: TLS negotiation, authentication and the message loop.

use std::fmt::Debug;
use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use bytes::BufMut;
use futures::{Sink, SinkExt};
use parking_lot::Mutex;
use pgwire::api::auth::{self, DefaultServerParameterProvider, StartupHandler};
use pgwire::api::cancel::DefaultCancelHandler;
use pgwire::api::{
    ClientInfo, ConnectionHandle, NoopHandler, PgWireConnectionState, PidSecretKeyGenerator,
    RandomPidSecretKeyGenerator,
};
use pgwire::error::{ErrorInfo, PgWireError, PgWireResult};
use pgwire::messages::startup::Authentication;
use pgwire::messages::{PgWireBackendMessage, PgWireFrontendMessage};
use pgwire::tokio::server::{negotiate_tls, process_error, process_message};
use stagger_admission::{ConnectionSlot, EvictionGuard};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout_at};
use tokio_util::codec::Decoder;

use super::handlers::QueryHandlers;
use super::session::Session;
use super::settings::{parse_assignment, parse_startup_options};
use super::{AuthorizationError, PostgresService, SERVER_VERSION};

const LOGIN_TIMEOUT: Duration = Duration::from_secs(10);
/// A transaction's snapshot retains memory and prevents the deletion of expired files.
const SNAPSHOT_IDLE_TIMEOUT: Duration = Duration::from_secs(3_600);
/// Longer than a working day and than the connection lifetime of common pools, so that only abandoned sessions reach it.
const SESSION_IDLE_TIMEOUT: Duration = Duration::from_hours(12);
/// The protocol allows messages of up to 1 GB, which would be buffered in the server process.
const MAX_MESSAGE_BYTES: usize = 1024 * 1024;
const STARTUP_WARNING_KEY: &str = "startup_warning";

pub(super) struct ClientConnection {
    pub service: Arc<PostgresService>,
    /// The client's token, which is set after successful authentication.
    pub token: OnceLock<String>,
    pub session: Mutex<Session>,
    /// The handle that receives cancel requests, which is set after successful authentication.
    cancellation: OnceLock<Arc<ConnectionHandle>>,
    slot: Arc<ConnectionSlot>,
    /// Set after successful authentication. Until then, a new connection can evict this one.
    eviction_guard: OnceLock<EvictionGuard>,
}

impl ClientConnection {
    /// Awaits `operation`, and drops it if the client sends a cancel request.
    pub async fn run_until_cancelled<T>(
        &self,
        operation: impl Future<Output = PgWireResult<T>>,
    ) -> PgWireResult<T> {
        let handle = self.cancellation.get().ok_or_else(|| {
            create_fatal_error(
                "28000",
                "the connection is not authenticated: reconnect with a token as the password",
            )
        })?;
        let cancelled = handle.start_query().await;
        tokio::select! {
            result = operation => result,
            Ok(()) = cancelled => Err(PgWireError::QueryCanceled),
        }
    }
}

/// Creates an error with severity `FATAL`, which terminates the connection.
pub(super) fn create_fatal_error(code: &str, message: impl Into<String>) -> PgWireError {
    PgWireError::UserError(ErrorInfo::new("FATAL".into(), code.into(), message.into()).into())
}

pub(super) async fn serve_connection(
    socket: TcpStream,
    slot: Arc<ConnectionSlot>,
    service: Arc<PostgresService>,
) -> io::Result<()> {
    let deadline = Instant::now() + LOGIN_TIMEOUT;
    let Some(mut socket) =
        timeout_at(deadline, negotiate_tls(socket, service.tls.clone())).await??
    else {
        return Ok(());
    };
    let cancel_handler = Arc::new(DefaultCancelHandler::new(service.connection_manager.clone()));
    let (token, session, cancellation, eviction_guard) = Default::default();
    let connection =
        Arc::new(ClientConnection { service, token, session, cancellation, slot, eviction_guard });
    let handlers = Arc::new(QueryHandlers(connection.clone()));
    let mut read_buffer = std::mem::take(socket.read_buffer_mut());
    loop {
        let Some(message) = socket.codec_mut().decode(&mut read_buffer)? else {
            if read_buffer.len() > MAX_MESSAGE_BYTES {
                let error = create_fatal_error(
                    "54000",
                    format!(
                        "the message is too long: the maximum length is {MAX_MESSAGE_BYTES} bytes"
                    ),
                );
                return process_error(&mut socket, error, false).await;
            }
            read_buffer.reserve(8 * 1024);
            // A longer read could complete a message that exceeds the limit. The type byte does not count towards it.
            let max_read_bytes = MAX_MESSAGE_BYTES + 1 - read_buffer.len();
            let mut free_space = (&mut read_buffer).limit(max_read_bytes);
            let read = socket.get_mut().read_buf(&mut free_space);
            let (idle_timeout, code, timeout_name) =
                match connection.session.lock().retains_snapshot() {
                    true => (SNAPSHOT_IDLE_TIMEOUT, "25P03", "idle-in-transaction"),
                    false => (SESSION_IDLE_TIMEOUT, "57P05", "idle-session"),
                };
            let bytes = if connection.token.get().is_none() {
                timeout_at(deadline, read).await?
            } else if let Ok(bytes) = timeout_at(Instant::now() + idle_timeout, read).await {
                bytes
            } else {
                let error = create_fatal_error(
                    code,
                    format!("terminating connection due to {timeout_name} timeout"),
                );
                return process_error(&mut socket, error, false).await;
            };
            if bytes? == 0 {
                return Ok(());
            }
            continue;
        };
        if matches!(message, PgWireFrontendMessage::Terminate(_)) {
            return Ok(());
        }
        let (is_extended, copy_handler) = (message.is_extended_query(), Arc::new(NoopHandler));
        let processing = process_message(
            message,
            &mut socket,
            connection.clone(),
            handlers.clone(),
            handlers.clone(),
            copy_handler,
            cancel_handler.clone(),
        );
        if let Err(error) = processing.await {
            process_error(&mut socket, error, is_extended).await?;
            if connection.token.get().is_none() {
                return Ok(());
            }
        }
    }
}

#[async_trait]
impl StartupHandler for ClientConnection {
    async fn on_startup<C>(
        &self,
        client: &mut C,
        message: PgWireFrontendMessage,
    ) -> PgWireResult<()>
    where
        C: ClientInfo + Sink<PgWireBackendMessage> + Unpin + Send + Sync,
        C::Error: Debug,
        PgWireError: From<C::Error>,
    {
        match message {
            PgWireFrontendMessage::Startup(startup) => {
                if self.service.tls.is_some() && !client.is_secure() {
                    return Err(create_fatal_error(
                        "28000",
                        "this server requires TLS, but the connection is unencrypted: use sslmode=verify-full",
                    ));
                }
                auth::protocol_negotiation(client, &startup).await?;
                let options = startup.parameters.get("options").map_or("", String::as_str);
                for command in parse_startup_options(options)
                    .map_err(|message| create_fatal_error("22023", message))?
                {
                    self.session
                        .lock()
                        .apply_command(command)
                        .map_err(|message| create_fatal_error("22023", message))?;
                }
                // JDBC always sends the client's time zone, so a zone other than UTC causes a warning instead of an error.
                let zone = startup
                    .parameters
                    .iter()
                    .find(|(name, _)| name.eq_ignore_ascii_case("timezone"));
                if let Some(Err(message)) =
                    zone.map(|(name, zone)| parse_assignment(name, &zone.to_lowercase(), false))
                {
                    client.metadata_mut().insert(STARTUP_WARNING_KEY.into(), message);
                }
                client.set_state(PgWireConnectionState::AuthenticationInProgress);
                Ok(client
                    .send(PgWireBackendMessage::Authentication(Authentication::CleartextPassword))
                    .await?)
            }
            PgWireFrontendMessage::PasswordMessageFamily(password) => {
                let token = password.into_password()?.password;
                let authorization =
                    self.service.authorizer.authorize_token(&token).await.map_err(|error| {
                        match error {
                            AuthorizationError::Denied(message) => {
                                create_fatal_error("28P01", message)
                            }
                            AuthorizationError::Unavailable(message) => {
                                create_fatal_error("57P03", message)
                            }
                        }
                    })?;
                let guard = self.slot.try_admit_tenant(&authorization.tenant).ok_or_else(|| {
                    create_fatal_error(
                        "53300",
                        "too many connections: the token's team has used its share of this server's SQL connections: close idle connections",
                    )
                })?;
                self.eviction_guard.set(guard).ok();
                self.token.set(token).ok();

                let (pid, key) = RandomPidSecretKeyGenerator::default().generate(client);
                client.set_pid_and_secret_key(pid, key.clone());
                let (handle, guard) = self.service.connection_manager.register(pid, key);
                self.cancellation.set(handle).ok();
                client.session_extensions().insert(guard);

                let mut settings = DefaultServerParameterProvider::default();
                settings.server_version = SERVER_VERSION.into();
                (settings.is_superuser, settings.default_transaction_read_only) = (false, true);
                auth::finish_authentication(client, &settings).await?;
                if let Some(message) = client.metadata_mut().remove(STARTUP_WARNING_KEY) {
                    let warning = ErrorInfo::new("WARNING".into(), "01000".into(), message);
                    client.send(PgWireBackendMessage::NoticeResponse(warning.into())).await?;
                }
                Ok(())
            }
            _ => Ok(()),
        }
    }
}
