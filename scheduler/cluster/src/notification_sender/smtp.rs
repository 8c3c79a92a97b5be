//! Sends a notification as a plain-text e-mail.

use std::time::{Duration, UNIX_EPOCH};

use lettre::message::Mailbox;
use lettre::message::header::{ContentType, HeaderName, HeaderValue};
use lettre::transport::smtp::client::{Certificate, CertificateStore, Tls, TlsParameters};
use lettre::transport::smtp::extension::ClientId;
use lettre::{AsyncSmtpTransport, AsyncTransport, Message, Tokio1Executor};
use stagger_model::format_duration;
use stagger_state::{NotificationContent, RetryPolicy};

use super::{REQUEST_TIMEOUT, SendError};
use crate::peer::format_root_cause;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SmtpSecurity {
    /// TLS from the first byte.
    ImplicitTls,
    /// A server that does not offer STARTTLS receives nothing.
    StartTls,
    Plain,
}

pub struct SmtpConfig {
    pub host: String,
    pub port: u16,
    pub security: SmtpSecurity,
    /// PEM certificates that replace the system's trust store.
    pub ca_bundle: Option<Vec<u8>>,
    /// The user name and the password.
    pub credentials: Option<(String, String)>,
    /// An address, or `NAME <ADDRESS>`.
    pub from: String,
}

/// The SMTP server through which all e-mail is sent. Each message uses a new connection.
pub struct SmtpRelay {
    transport: AsyncSmtpTransport<Tokio1Executor>,
    from: Mailbox,
}

impl SmtpRelay {
    pub fn from_config(config: SmtpConfig) -> Result<Self, String> {
        let from: Mailbox = config.from.parse().map_err(|error| {
            format!("invalid --smtp-from `{}`: {error}; expected an e-mail address", config.from)
        })?;
        let tls = build_tls(&config).map_err(|error| {
            format!("cannot load the CA certificates for SMTP: {error}; check --smtp-ca")
        })?;
        // Some relays reject the default name, which is a loopback address.
        let hello_name = ClientId::Domain(from.email.domain().into());
        let mut builder = AsyncSmtpTransport::<Tokio1Executor>::builder_dangerous(config.host)
            .port(config.port)
            .tls(tls)
            .hello_name(hello_name);
        if let Some(credentials) = config.credentials {
            builder = builder.credentials(credentials.into());
        }
        Ok(Self { transport: builder.build(), from })
    }

    pub(super) async fn send_email(
        &self,
        recipient: &str,
        content: &NotificationContent,
    ) -> Result<(), SendError> {
        let message = self.build_message(recipient, content).map_err(|error| SendError {
            cause: error.to_string(),
            retry_policy: RetryPolicy::Never,
        })?;
        let result = tokio::time::timeout(REQUEST_TIMEOUT, self.transport.send(message)).await;
        let result = result.map_err(|_| {
            let timeout = format_duration(REQUEST_TIMEOUT);
            SendError::from_transient_cause(format!("the SMTP server timed out after {timeout}"))
        })?;
        result.map(drop).map_err(|error| SendError {
            cause: match error.status() {
                Some(code) => format!("SMTP {code} {}", format_root_cause(&error)),
                None => format!("SMTP: {}", format_root_cause(&error)),
            },
            retry_policy: if error.is_permanent() {
                RetryPolicy::Never
            } else {
                RetryPolicy::Backoff
            },
        })
    }

    /// A retry has the same `Message-ID`, by which mail systems discard duplicates.
    fn build_message(
        &self,
        recipient: &str,
        content: &NotificationContent,
    ) -> Result<Message, Box<dyn std::error::Error + Send + Sync>> {
        // RFC 3834: suppresses automatic replies.
        let header_name = HeaderName::new_from_ascii_str("Auto-Submitted");
        let builder = Message::builder()
            .from(self.from.clone())
            .to(Mailbox::new(None, recipient.parse()?))
            .subject(content.format_email_subject())
            .date(UNIX_EPOCH + Duration::from_secs(content.at.as_seconds().try_into()?))
            .message_id(Some(format!("<stagger-{}@{}>", content.id, self.from.email.domain())))
            .raw_header(HeaderValue::new(header_name, "auto-generated".into()))
            .header(ContentType::TEXT_PLAIN);
        Ok(builder.body(content.render_plain_text())?)
    }
}

fn build_tls(config: &SmtpConfig) -> Result<Tls, lettre::transport::smtp::Error> {
    let create_tls = match config.security {
        SmtpSecurity::ImplicitTls => Tls::Wrapper,
        SmtpSecurity::StartTls => Tls::Required,
        SmtpSecurity::Plain => return Ok(Tls::None),
    };
    let mut parameters = TlsParameters::builder(config.host.clone());
    if let Some(pem) = &config.ca_bundle {
        parameters = parameters
            .certificate_store(CertificateStore::None)
            .add_root_certificate(Certificate::from_pem(pem)?);
    }
    parameters.build().map(create_tls)
}
