//! The value of the key `notify`.

use stagger_model::{
    AlertKind, DeliveryEndpoint, Destination, DestinationAddress, NotificationFormat, NotifyRule,
    is_valid_key,
};

use crate::declaration::DefaultValue::*;
use crate::declaration::ValueType::{self, *};
use crate::declaration::{FieldDescriptor, FieldWriter, read_fields};
use crate::diagnostics::Diagnostic;
use crate::yaml::{MapEntry, YamlNode, YamlValue};

/// Each destination multiplies the notifications that one alert adds to the replicated state.
const MAX_DESTINATIONS: usize = 10;
/// A secret's name is a file name, which most file systems limit to this length.
const MAX_SECRET_NAME_BYTES: usize = 255;

pub(super) const NOTIFY_VALUE_TYPE: ValueType =
    OneOrMany(&AnyOf(&[Scalar("URL"), Object(&RULE_FIELDS)]));

const RULE_FIELDS: [FieldDescriptor; 3] = [
    FieldDescriptor {
        name: "url",
        value_type: AnyOf(&[Scalar("URL"), Object(&SECRET_FIELDS)]),
        default: Required,
        example: "{ secret: PAGER }",
        meaning: "The [address](notifications.md#destinations): an HTTP or HTTPS URL, a `mailto:` \
            address or a PagerDuty key. `{ secret: NAME }` reads it on the servers.",
    },
    FieldDescriptor {
        name: "format",
        value_type: Keyword(NotificationFormat::KEYWORDS),
        default: Described(
            "`slack` for `hooks.slack.com`, `email` for an e-mail address, otherwise `json`",
        ),
        example: "slack",
        meaning: "The format of the notification. A secret requires it.",
    },
    FieldDescriptor {
        name: "on",
        value_type: OneOrMany(&Keyword(AlertKind::KEYWORDS)),
        default: Literal("[failure, unknown, deadline, backlog]"),
        example: "[failure, deadline]",
        meaning: "The kinds of alert to send.",
    },
];

const SECRET_FIELDS: [FieldDescriptor; 1] = [FieldDescriptor {
    name: "secret",
    value_type: Scalar("secret name"),
    default: Required,
    example: "ONCALL_WEBHOOK",
    meaning: "The [secret](notifications.md#secrets) of the job's team that contains the address.",
}];

pub(super) fn read_notify_rules(entry: &MapEntry) -> Result<Box<[NotifyRule]>, Diagnostic> {
    entry.read_items(MAX_DESTINATIONS, read_notify_rule)
}

pub(super) fn write_notify_rules(rules: &[NotifyRule], field: &mut FieldWriter) {
    field.redact_value().write_list(rules.iter().map(|rule| format!("{rule:?}")))
}

fn read_notify_rule(entry: &MapEntry) -> Result<NotifyRule, Diagnostic> {
    let [url, format, on] = read_fields(entry, &RULE_FIELDS)?;
    let url = url.ok_or_else(|| {
        entry.node.position.to_diagnostic(
            "the `notify` webhook is missing the required key `url`: add an http or https URL",
        )
    })?;
    let format = format.map(MapEntry::parse_value).transpose()?;
    let destination = match url.node.value {
        YamlValue::Map(_) => read_secret_destination(url, format)?,
        _ => read_literal_destination(url, format)?,
    };
    let read_alert_kinds = |on: &MapEntry| {
        on.node.as_items().iter().map(|node: &YamlNode| on.with_node(node).parse_value()).collect()
    };
    let kinds: Box<[AlertKind]> =
        on.map_or_else(|| Ok(AlertKind::DEFAULT.into()), read_alert_kinds)?;
    let has_no_incident =
        |kind: &&AlertKind| !kind.opens_incident() && **kind != AlertKind::Recovered;
    if let (Some(on), Some(kind)) = (on, kinds.iter().find(has_no_incident))
        && destination.format == NotificationFormat::Pagerduty
    {
        return on.reject_value(format!(
            "`{kind}` neither opens nor resolves a PagerDuty incident; use `failure` and `recovered`"
        ));
    }
    Ok(NotifyRule { destination, on: kinds })
}

fn read_secret_destination(
    url: &MapEntry,
    format: Option<NotificationFormat>,
) -> Result<Destination, Diagnostic> {
    let [Some(secret)] = read_fields(url, &SECRET_FIELDS)? else {
        return url.reject_value("expected a URL or { secret: NAME }");
    };
    let name = secret.read_text()?;
    if !is_valid_key(name) || name.len() > MAX_SECRET_NAME_BYTES {
        // The message omits the name, which may be the secret itself.
        return secret.reject_value(format!(
            "expected the name of a secret, such as PAGER, with up to {MAX_SECRET_NAME_BYTES} letters, digits, `-` and `_`"
        ));
    }
    let Some(format) = format else {
        return url.reject_value(format!(
            "a secret requires `format`, which is one of {}",
            NotificationFormat::KEYWORDS.join(", ")
        ));
    };
    Ok(Destination { address: DestinationAddress::Secret(name.into()), format })
}

fn read_literal_destination(
    url: &MapEntry,
    format: Option<NotificationFormat>,
) -> Result<Destination, Diagnostic> {
    let text = url.read_text()?;
    let format = format.unwrap_or_else(|| infer_format(text));
    let address = match DeliveryEndpoint::parse_address(text, format) {
        Ok(DeliveryEndpoint::Webhook(parsed_url)) => parsed_url.as_str().into(),
        Ok(DeliveryEndpoint::Email(address)) => address.as_str().into(),
        Ok(DeliveryEndpoint::Pagerduty { .. }) => text.into(),
        Err(error) => return url.reject_value(error),
    };
    Ok(Destination { address, format })
}

fn infer_format(text: &str) -> NotificationFormat {
    match DeliveryEndpoint::parse_url(text) {
        Ok(url) if url.host_str() == Some("hooks.slack.com") => NotificationFormat::Slack,
        _ if text.starts_with("mailto:") || (text.contains('@') && !text.contains('/')) => {
            NotificationFormat::Email
        }
        _ => NotificationFormat::Json,
    }
}
