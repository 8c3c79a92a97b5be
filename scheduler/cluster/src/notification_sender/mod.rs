//! Sends one notification to one destination. No error contains a URL, a key or the value of a secret.

mod http;
mod redaction;
mod secrets;
mod smtp;

use std::path::PathBuf;
use std::time::Duration;

use reqwest::Url;
use stagger_model::{DeliveryEndpoint, Destination, DestinationAddress, NotificationFormat, Team};
use stagger_state::{DeliveryFailure, NotificationContent, RetryPolicy};
use xxhash_rust::xxh3::xxh3_64;

pub use smtp::{SmtpConfig, SmtpRelay, SmtpSecurity};

/// Far longer than a service takes to accept a message. A request that hangs occupies one of its team's slots for this long.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

pub struct NotificationSender {
    /// The address of the web UI, without a trailing slash.
    pub public_url: String,
    /// Contains one directory for each team, with one file for each secret.
    pub secrets_directory: Option<PathBuf>,
    /// The endpoint for a PagerDuty key that has no URL of its own.
    pub pagerduty_url: Url,
    pub smtp_relay: Option<SmtpRelay>,
}

/// The cause may contain parts of the address, because a response can repeat them.
struct SendError {
    cause: String,
    retry_policy: RetryPolicy,
}

impl SendError {
    fn from_transient_cause(cause: impl ToString) -> Self {
        Self { cause: cause.to_string(), retry_policy: RetryPolicy::Backoff }
    }
}

impl NotificationSender {
    pub async fn send_content(
        &self,
        team: &Team,
        destination: &Destination,
        content: &NotificationContent,
    ) -> Result<(), DeliveryFailure> {
        let address = self.read_address(team, destination).await;
        let secret_hash = address.as_ref().ok().map(|address| xxh3_64(address.as_bytes()));
        let error = match address.and_then(|address| self.parse_address(&address, destination)) {
            Ok(endpoint) => match self.send_to_endpoint(&endpoint, destination, content).await {
                Ok(()) => return Ok(()),
                Err(error) => {
                    let is_secret = destination.get_secret_name().is_some();
                    SendError {
                        cause: redaction::format_cause(&error.cause, &endpoint, is_secret),
                        ..error
                    }
                }
            },
            Err(cause) => SendError::from_transient_cause(cause),
        };
        let medium =
            if destination.format == NotificationFormat::Email { "e-mail" } else { "webhook" };
        let (label, cause) = (destination.format_label(), error.cause);
        Err(DeliveryFailure {
            description: format!("{medium} delivery to {label} failed: {cause}"),
            retry_policy: error.retry_policy,
            secret_hash: destination.get_secret_name().and(secret_hash),
        })
    }

    /// Returns the reason why this server could send nothing to `destination`, without contacting it.
    pub async fn validate_destination(
        &self,
        team: &Team,
        destination: &Destination,
    ) -> Result<(), String> {
        self.parse_address(&self.read_address(team, destination).await?, destination).map(drop)
    }

    /// Returns the value that [`DeliveryFailure::secret_hash`] would have now.
    pub(crate) async fn read_secret_hash(
        &self,
        team: &Team,
        destination: &Destination,
    ) -> Option<u64> {
        Some(xxh3_64(self.read_address(team, destination).await.ok()?.as_bytes()))
    }

    async fn read_address(&self, team: &Team, destination: &Destination) -> Result<String, String> {
        match &destination.address {
            DestinationAddress::Literal(address) => Ok(address.to_string()),
            DestinationAddress::Secret(name) => {
                secrets::read_secret(self.secrets_directory.as_deref(), team, name).await
            }
        }
    }

    fn parse_address(
        &self,
        address: &str,
        destination: &Destination,
    ) -> Result<DeliveryEndpoint, String> {
        let endpoint = DeliveryEndpoint::parse_address(address, destination.format)
            .map_err(|error| format!("the address is invalid: {error}"))?;
        if destination.format == NotificationFormat::Email {
            self.get_smtp_relay()?;
        }
        Ok(endpoint)
    }

    fn get_smtp_relay(&self) -> Result<&SmtpRelay, &'static str> {
        self.smtp_relay.as_ref().ok_or("no SMTP server is set: start the servers with --smtp-url")
    }

    async fn send_to_endpoint(
        &self,
        endpoint: &DeliveryEndpoint,
        destination: &Destination,
        content: &NotificationContent,
    ) -> Result<(), SendError> {
        match endpoint {
            DeliveryEndpoint::Webhook(url) => {
                http::post_json(url, &content.build_webhook_body(destination.format)).await
            }
            DeliveryEndpoint::Pagerduty { url, routing_key } => {
                for event in content.build_pagerduty_events(routing_key) {
                    http::post_json(url.as_ref().unwrap_or(&self.pagerduty_url), &event).await?;
                }
                Ok(())
            }
            DeliveryEndpoint::Email(recipient) => {
                let relay = self.get_smtp_relay().map_err(SendError::from_transient_cause)?;
                relay.send_email(recipient, content).await
            }
        }
    }
}
