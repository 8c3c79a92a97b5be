//! Removes an address from the error of a delivery to it. A response often repeats the request's path or key.

use std::cmp::Reverse;

use reqwest::Url;
use stagger_model::DeliveryEndpoint;
use stagger_model::text::escape_text_for_terminal;

/// Enough for a service's error code and sentence, and short enough for a line of `stagger status`.
const MAX_CAUSE_BYTES: usize = 300;
/// A shorter part of a URL, such as `v2`, is no token, and also occurs in ordinary text.
const MIN_TOKEN_BYTES: usize = 6;

/// Returns the start of `cause` as one line. If `is_secret`, it also masks the host and the e-mail address.
pub(super) fn format_cause(cause: &str, endpoint: &DeliveryEndpoint, is_secret: bool) -> String {
    let mut parts = match endpoint {
        DeliveryEndpoint::Webhook(url) => list_url_parts(url, is_secret),
        DeliveryEndpoint::Pagerduty { url, routing_key } => {
            let url_parts = url.iter().flat_map(|url| list_url_parts(url, is_secret));
            url_parts.chain([routing_key.clone()]).collect()
        }
        DeliveryEndpoint::Email(address) => Vec::from_iter(is_secret.then(|| address.clone())),
    };
    parts.sort_by_key(|part| Reverse(part.len()));
    let cause = parts.iter().fold(cause.to_owned(), |cause, part| cause.replace(part, "***"));
    let cause = Vec::from_iter(cause.split_whitespace()).join(" ");
    let line = escape_text_for_terminal(&cause);
    match line.split_at(line.floor_char_boundary(MAX_CAUSE_BYTES)) {
        (start, "") => start.into(),
        (start, _) => format!("{start}... (truncated)"),
    }
}

fn list_url_parts(url: &Url, includes_host: bool) -> Vec<String> {
    let path_segments = url.path().split('/');
    let query_values = url.query().into_iter().flat_map(|query| query.split(['&', '=']));
    let tokens = path_segments.chain(query_values).chain([url.username()]).map(String::from);
    let tokens = tokens.chain(url.query_pairs().map(|(_, value)| value.into_owned()));
    let host = url.host_str().filter(|_| includes_host);
    let path = Some(url.path()).filter(|&path| path != "/");
    let whole_parts = [host, path, url.query(), url.password()].into_iter().flatten();
    (tokens.filter(|token| token.len() >= MIN_TOKEN_BYTES))
        .chain(whole_parts.filter(|part| !part.is_empty()).map(String::from))
        .collect()
}

#[cfg(test)]
mod tests {
    use stagger_model::NotificationFormat::{Email, Json, Pagerduty};

    use super::*;

    #[test]
    fn masks_parts_of_address_and_shortens_cause() {
        let url = "https://host.example/v2/token1?sig=token%2B2";
        let cause = "HTTP 404 host.example:\r\n no /v2/token1 or \\/v2\\/token1 for token+2\x1b";
        for (address, format, is_secret, cause, expected) in [
            (url, Json, false, cause, r"HTTP 404 host.example: no *** or \/v2\/*** for ***\u{1b}"),
            (url, Json, true, "invalid for host.example", "invalid for ***"),
            ("key", Pagerduty, false, "invalid: key", "invalid: ***"),
            ("a@example.com", Email, true, "<a@example.com> unknown", "<***> unknown"),
            (url, Json, false, &"é".repeat(200), &("é".repeat(150) + "... (truncated)")),
        ] {
            let endpoint = DeliveryEndpoint::parse_address(address, format).unwrap();
            assert_eq!(format_cause(cause, &endpoint, is_secret), expected);
        }
    }
}
