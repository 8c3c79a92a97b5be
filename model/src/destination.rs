//! The recipients of notifications.

use std::net::IpAddr;

use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};
use url::{Host, Url};

use crate::{JobSpec, keywords};

/// The query parameter of a PagerDuty URL whose value moves to the request body.
const ROUTING_KEY_PARAMETER: &str = "routing_key";
/// The limit of RFC 5321, section 4.5.3.1.3, without the angle brackets.
const MAX_EMAIL_ADDRESS_BYTES: usize = 254;

keywords! {
    #[derive(Encode, Decode)]
    pub enum NotificationFormat {
        #[n(0)]
        Json,
        #[n(1)]
        Slack,
        #[n(2)]
        Pagerduty,
        #[n(3)]
        Msteams,
        #[n(4)]
        Email,
    }
}

#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, Encode, Decode,
)]
pub struct Destination {
    #[n(0)]
    pub address: DestinationAddress,
    #[n(1)]
    pub format: NotificationFormat,
}

/// A URL, a PagerDuty key or an e-mail address.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, Encode, Decode,
)]
pub enum DestinationAddress {
    /// Never displayed, because a webhook URL often contains a token.
    #[n(0)]
    Literal(#[n(0)] Box<str>),
    /// The name of a secret of the job's team. The leader reads its value for each request.
    #[n(1)]
    Secret(#[n(0)] Box<str>),
}

impl From<&str> for DestinationAddress {
    fn from(text: &str) -> Self {
        Self::Literal(text.into())
    }
}

impl Destination {
    pub fn get_secret_name(&self) -> Option<&str> {
        match &self.address {
            DestinationAddress::Literal(_) => None,
            DestinationAddress::Secret(name) => Some(name),
        }
    }

    /// Names the destination without disclosing a token or a key.
    pub fn format_label(&self) -> String {
        let text = match &self.address {
            DestinationAddress::Literal(text) => text,
            DestinationAddress::Secret(name) => return format!("secret {name}"),
        };
        match DeliveryEndpoint::parse_address(text, self.format) {
            Ok(DeliveryEndpoint::Email(address)) => address,
            Ok(DeliveryEndpoint::Pagerduty { url: None, .. }) => "PagerDuty".into(),
            _ => Url::parse(text)
                .ok()
                .and_then(|url| Some(url.host_str()?.into()))
                .unwrap_or_default(),
        }
    }

    /// Returns false for link-local addresses, where cloud metadata services expose instance credentials.
    pub fn is_allowed_address(address: IpAddr) -> bool {
        match address.to_canonical() {
            IpAddr::V4(address) => !address.is_link_local(),
            IpAddr::V6(address) => !address.is_unicast_link_local(),
        }
    }
}

impl JobSpec {
    /// Returns the destinations in the job's `notify`, and then in those of its tasks. A destination may repeat.
    pub fn iter_destinations(&self) -> impl Iterator<Item = &Destination> {
        let tasks = self.pipeline.iter().flat_map(|pipeline| pipeline.tasks.iter());
        let task_rules = tasks.flat_map(|task| task.get_notify_rules());
        self.notify.iter().chain(task_rules).map(|rule| &rule.destination)
    }
}

/// A parsed address: the text in a job file, or the value of a secret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DeliveryEndpoint {
    Webhook(Url),
    /// Without `url`, the server's `--pagerduty-url` applies.
    Pagerduty {
        url: Option<Url>,
        routing_key: String,
    },
    Email(String),
}

/// No message includes the address, because it may contain a token.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AddressError {
    #[error("expected an http or https URL")]
    NotUrl,
    #[error(
        "the webhook host is a link-local address, which may serve instance credentials; use another host"
    )]
    LinkLocalHost,
    #[error(
        "expected a PagerDuty integration key, or an http or https URL that ends in `?routing_key=KEY`"
    )]
    NoRoutingKey,
    #[error(
        "expected one e-mail address, such as mailto:oncall@example.com; list each recipient separately"
    )]
    NotEmailAddress,
}

impl DeliveryEndpoint {
    pub fn parse_address(text: &str, format: NotificationFormat) -> Result<Self, AddressError> {
        match format {
            NotificationFormat::Email => parse_email_address(text).map(Self::Email),
            NotificationFormat::Pagerduty => parse_pagerduty_address(text),
            _ => Self::parse_url(text).map(Self::Webhook),
        }
    }

    pub fn parse_url(text: &str) -> Result<Url, AddressError> {
        let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or(AddressError::NotUrl)?;
        let is_allowed = match url.host() {
            Some(Host::Ipv4(address)) => Destination::is_allowed_address(address.into()),
            Some(Host::Ipv6(address)) => Destination::is_allowed_address(address.into()),
            _ => true,
        };
        if is_allowed { Ok(url) } else { Err(AddressError::LinkLocalHost) }
    }
}

fn parse_pagerduty_address(text: &str) -> Result<DeliveryEndpoint, AddressError> {
    let is_key = |text: &str| is_token(text, "-_");
    if is_key(text) {
        return Ok(DeliveryEndpoint::Pagerduty { url: None, routing_key: text.into() });
    }
    let mut url = DeliveryEndpoint::parse_url(text).map_err(|error| match error {
        AddressError::NotUrl => AddressError::NoRoutingKey,
        error => error,
    })?;
    let (keys, other_pairs): (Vec<_>, Vec<_>) =
        url.query_pairs().into_owned().partition(|(name, _)| name == ROUTING_KEY_PARAMETER);
    let routing_key = match <[_; 1]>::try_from(keys) {
        Ok([(_, key)]) if is_key(&key) => key,
        _ => return Err(AddressError::NoRoutingKey),
    };
    url.set_query(None);
    if !other_pairs.is_empty() {
        url.query_pairs_mut().extend_pairs(other_pairs);
    }
    Ok(DeliveryEndpoint::Pagerduty { url: Some(url), routing_key })
}

/// Accepts unquoted ASCII addresses only, so that an address cannot add a header or an SMTP command.
fn parse_email_address(text: &str) -> Result<String, AddressError> {
    let address = text.strip_prefix("mailto:").unwrap_or(text);
    let is_valid = address.split_once('@').is_some_and(|(local_part, domain)| {
        local_part.split('.').all(|atom| is_token(atom, "-_+'=#&"))
            && domain.split('.').all(|label| is_token(label, "-"))
    });
    if is_valid && address.len() <= MAX_EMAIL_ADDRESS_BYTES {
        Ok(address.into())
    } else {
        Err(AddressError::NotEmailAddress)
    }
}

fn is_token(text: &str, punctuation: &str) -> bool {
    let is_allowed =
        |character: char| character.is_ascii_alphanumeric() || punctuation.contains(character);
    !text.is_empty() && text.chars().all(is_allowed)
}
