//! Tests the destinations in `notify`.

use expect_test::expect;
use stagger_model::{DeliveryEndpoint, DestinationAddress, NotificationFormat};

use crate::load_jobs;

#[test]
fn parses_or_rejects_each_kind_of_destination() {
    let describe_destination = |rule: &str| {
        let description = match load_jobs(&format!("jobs: {{ a: {{ notify: {rule} }} }}")) {
            Ok(jobs) => {
                let destination = &jobs[0].1.notify[0].destination;
                format!("{} to {}", destination.format, destination.format_label())
            }
            Err(error) => error.to_string(),
        };
        assert!(!description.contains("hunter2"), "{description}");
        description + "\n"
    };
    let rules = [
        "https://hooks.slack.com/services/hunter2",
        "mailto:on.call+data@example.com",
        "oncall@example.com",
        "{ url: https://example.com/hunter2, format: msteams }",
        "{ url: hunter2, format: pagerduty }",
        "{ url: 'https://events.eu.pagerduty.com/v2/enqueue?routing_key=hunter2', format: pagerduty }",
        "{ url: { secret: PAGER }, format: pagerduty, on: [failure, recovered] }",
        "{ url: { secret: PAGER } }",
        "{ url: { secret: ../hunter2 }, format: json }",
        "{ url: {}, format: json }",
        "{ url: https://example.com/hunter2, format: pagerduty }",
        "{ url: hunter2, format: pagerduty, on: success }",
        "'mailto:a@example.com,b@example.com'",
        r#""mailto:a@example.com\r\nBcc: b@example.com""#,
        "{ url: https://example.com/hunter2, format: email }",
    ];
    expect![[r#"
        slack to hooks.slack.com
        email to on.call+data@example.com
        email to oncall@example.com
        msteams to example.com
        pagerduty to PagerDuty
        pagerduty to events.eu.pagerduty.com
        pagerduty to secret PAGER
        1 problem:
        jobs.yaml:1:29: `url` is invalid: a secret requires `format`, which is one of json, slack, pagerduty, msteams, email

        1 problem:
        jobs.yaml:1:39: `secret` is invalid: expected the name of a secret, such as PAGER, with up to 255 letters, digits, `-` and `_`

        1 problem:
        jobs.yaml:1:29: `url` is invalid: expected a URL or { secret: NAME }

        1 problem:
        jobs.yaml:1:29: `url` is invalid: expected a PagerDuty integration key, or an http or https URL that ends in `?routing_key=KEY`

        1 problem:
        jobs.yaml:1:61: `on` is invalid: `success` neither opens nor resolves a PagerDuty incident; use `failure` and `recovered`

        1 problem:
        jobs.yaml:1:22: `notify` is invalid: expected one e-mail address, such as mailto:oncall@example.com; list each recipient separately

        1 problem:
        jobs.yaml:1:22: `notify` is invalid: expected one e-mail address, such as mailto:oncall@example.com; list each recipient separately

        1 problem:
        jobs.yaml:1:29: `url` is invalid: expected one e-mail address, such as mailto:oncall@example.com; list each recipient separately

    "#]].assert_eq(&rules.map(describe_destination).concat());
}

#[test]
fn moves_routing_key_out_of_pagerduty_url() {
    let rule = "{ url: 'http://127.0.0.1/v2?a=1&routing_key=dummy', format: pagerduty }";
    let jobs = load_jobs(&format!("jobs: {{ a: {{ notify: {rule} }} }}")).unwrap();
    let DestinationAddress::Literal(address) = &jobs[0].1.notify[0].destination.address else {
        panic!("expected a literal address")
    };
    let url = Some("http://127.0.0.1/v2?a=1".parse().unwrap());
    assert_eq!(
        DeliveryEndpoint::parse_address(address, NotificationFormat::Pagerduty),
        Ok(DeliveryEndpoint::Pagerduty { url, routing_key: "dummy".into() })
    );
}
