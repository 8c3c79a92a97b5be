use expect_test::expect;

use super::*;

const PUBLIC_URL: &str = "https://stagger.example.com";

/// Every value that a user or a task controls contains markup.
fn create_content() -> NotificationContent {
    let launch: LaunchName = "sales.nightly@2027-01-03T00:00:00Z".parse().unwrap();
    let at = launch.scheduled_at;
    let entry = AlertEntry {
        kind: Some(AlertKind::Failure),
        job: launch.job.clone(),
        at,
        message: "load: exit code 1".into(),
        count: 2,
        summary: format!("failure: {launch}: load: exit code 1"),
        url: format!("{PUBLIC_URL}/runs/{launch}?task=load"),
        incident_key: Some("key".into()),
        task: Some("load".into()),
        item: Some("<!channel>\r\nOwner: *all*".into()),
        root_cause: None,
        other_jobs: vec!["sales.report".parse().unwrap()],
        has_unlisted_jobs: false,
        owner: Some("<at>analyst</at>".into()),
        runbook_url: Some("https://wiki.example.com/?a&b".into()),
        command: Some(format!("stagger rerun {launch}")),
        log_tail: Some("\x1b[1;31merror\x1b[0m:\t[retry](https://x.example)\n\nend\x07".into()),
        launch: Some(launch),
    };
    NotificationContent { id: "1-7".into(), at, total_count: 2, entries: vec![entry] }
}

fn format_json(value: &Value) -> String {
    format!("{value:#}\n")
}

#[test]
fn renders_json_with_released_fields() {
    let content = create_content();
    let mut body = content.build_webhook_body(NotificationFormat::Json);
    assert_eq!(body["text"].take(), content.render_plain_text());
    expect![[r#"
        {
          "id": "1-7",
          "at": "2027-01-03T00:00:00Z",
          "text": null,
          "total": 2,
          "alerts": [
            {
              "kind": "failure",
              "job": "sales.nightly",
              "launch": "sales.nightly@2027-01-03T00:00:00Z",
              "at": "2027-01-03T00:00:00Z",
              "message": "load: exit code 1",
              "count": 2,
              "task": "load",
              "item": "<!channel>\r\nOwner: *all*",
              "root_cause": null,
              "other_jobs": [
                "sales.report"
              ],
              "has_unlisted_jobs": false,
              "owner": "<at>analyst</at>",
              "runbook_url": "https://wiki.example.com/?a&b",
              "url": "https://stagger.example.com/runs/sales.nightly@2027-01-03T00:00:00Z?task=load",
              "command": "stagger rerun sales.nightly@2027-01-03T00:00:00Z",
              "log_tail": "\u001b[1;31merror\u001b[0m:\t[retry](https://x.example)\n\nend\u0007"
            }
          ]
        }
    "#]].assert_eq(&format_json(&body));
}

#[test]
fn renders_email_without_user_text_in_subject() {
    let content = create_content();
    let email = format!("{}\n\n{}\n", content.format_email_subject(), content.render_plain_text());
    expect![[r#"
        [Stagger] failure: sales.nightly@2027-01-03T00:00:00Z and 1 more alert

        Stagger has 2 alerts
        failure: sales.nightly@2027-01-03T00:00:00Z: load: exit code 1
          Task: load
          Item: <!channel>\r\nOwner: *all*
          Other jobs: sales.report
          Owner: <at>analyst</at>
          Command: stagger rerun sales.nightly@2027-01-03T00:00:00Z
          Details: https://stagger.example.com/runs/sales.nightly@2027-01-03T00:00:00Z?task=load
          Runbook: https://wiki.example.com/?a&b
          | error:    [retry](https://x.example)
          | 
          | end\u{7}
    "#]]
    .assert_eq(&email);
}

#[test]
fn renders_slack_message_with_escaped_mentions() {
    let mut body = create_content().build_webhook_body(NotificationFormat::Slack);
    let text = body["text"].take();
    expect![[r#"
        {"text":null,"mrkdwn":false,"unfurl_links":false,"unfurl_media":false}
        Stagger has 2 alerts
        failure: sales.nightly@2027-01-03T00:00:00Z: load: exit code 1
          Task: load
          Item: &lt;!channel&gt;\r\nOwner: *all*
          Other jobs: sales.report
          Owner: &lt;at&gt;analyst&lt;/at&gt;
          Command: stagger rerun sales.nightly@2027-01-03T00:00:00Z
          Details: https://stagger.example.com/runs/sales.nightly@2027-01-03T00:00:00Z?task=load
          Runbook: https://wiki.example.com/?a&amp;b
          | error:    [retry](https://x.example)
          | 
          | end\u{7}
    "#]]
    .assert_eq(&format!("{body}\n{}\n", text.as_str().unwrap()));
}

#[test]
fn renders_adaptive_card_without_markdown_elements() {
    let mut body = create_content().build_webhook_body(NotificationFormat::Msteams);
    let items = body["attachments"][0]["content"]["body"][1]["items"].take();
    let lines = [&body].into_iter().chain(items.as_array().unwrap());
    expect![[r#"
        {"type":"message","attachments":[{"contentType":"application/vnd.microsoft.card.adaptive","contentUrl":null,"content":{"$schema":"http://adaptivecards.io/schemas/adaptive-card.json","type":"AdaptiveCard","version":"1.4","msteams":{"width":"Full"},"body":[{"type":"RichTextBlock","spacing":"none","inlines":[{"type":"TextRun","text":"Stagger has 2 alerts","size":"large"}]},{"type":"Container","separator":true,"items":null}]}}]}
        {"type":"RichTextBlock","spacing":"none","inlines":[{"type":"TextRun","text":"failure: sales.nightly@2027-01-03T00:00:00Z: load: exit code 1","weight":"bolder","color":"attention"}]}
        {"type":"RichTextBlock","spacing":"none","inlines":[{"type":"TextRun","text":"Task: ","isSubtle":true},{"type":"TextRun","text":"load"}]}
        {"type":"RichTextBlock","spacing":"none","inlines":[{"type":"TextRun","text":"Item: ","isSubtle":true},{"type":"TextRun","text":"<!channel>\\r\\nOwner: *all*"}]}
        {"type":"RichTextBlock","spacing":"none","inlines":[{"type":"TextRun","text":"Other jobs: ","isSubtle":true},{"type":"TextRun","text":"sales.report"}]}
        {"type":"RichTextBlock","spacing":"none","inlines":[{"type":"TextRun","text":"Owner: ","isSubtle":true},{"type":"TextRun","text":"<at>analyst</at>"}]}
        {"type":"RichTextBlock","spacing":"none","inlines":[{"type":"TextRun","text":"Command: ","isSubtle":true},{"type":"TextRun","text":"stagger rerun sales.nightly@2027-01-03T00:00:00Z"}]}
        {"type":"RichTextBlock","spacing":"none","inlines":[{"type":"TextRun","text":"error:    [retry](https://x.example)","fontType":"monospace"}]}
        {"type":"RichTextBlock","spacing":"none","inlines":[{"type":"TextRun","text":"end\\u{7}","fontType":"monospace"}]}
        {"type":"ActionSet","actions":[{"type":"Action.OpenUrl","title":"Details","url":"https://stagger.example.com/runs/sales.nightly@2027-01-03T00:00:00Z?task=load"},{"type":"Action.OpenUrl","title":"Runbook","url":"https://wiki.example.com/?a&b"}]}
    "#]].assert_eq(&String::from_iter(lines.map(|value| format!("{value}\n"))));
}

#[test]
fn renders_pagerduty_trigger_and_resolve() {
    let mut content = create_content();
    for (kind, incident_key) in [(AlertKind::Retry, None), (AlertKind::Recovered, Some("key"))] {
        let (kind, incident_key) = (Some(kind), incident_key.map(String::from));
        content.entries.push(AlertEntry { kind, incident_key, ..content.entries[0].clone() });
    }
    expect![[r#"
        [
          {
            "routing_key": "dummy",
            "event_action": "trigger",
            "dedup_key": "key",
            "payload": {
              "summary": "failure: sales.nightly@2027-01-03T00:00:00Z: load: exit code 1",
              "severity": "error",
              "source": "sales.nightly",
              "timestamp": "2027-01-03T00:00:00Z",
              "group": "sales",
              "class": "failure",
              "custom_details": {
                "Task": "load",
                "Item": "<!channel>\\r\\nOwner: *all*",
                "Other jobs": "sales.report",
                "Owner": "<at>analyst</at>",
                "Command": "stagger rerun sales.nightly@2027-01-03T00:00:00Z",
                "Log": "error:    [retry](https://x.example)\n\nend\\u{7}"
              },
              "component": "load"
            },
            "client": "Stagger",
            "client_url": "https://stagger.example.com/runs/sales.nightly@2027-01-03T00:00:00Z?task=load",
            "links": [
              {
                "href": "https://stagger.example.com/runs/sales.nightly@2027-01-03T00:00:00Z?task=load",
                "text": "Details"
              },
              {
                "href": "https://wiki.example.com/?a&b",
                "text": "Runbook"
              }
            ]
          },
          {
            "routing_key": "dummy",
            "event_action": "resolve",
            "dedup_key": "key"
          }
        ]
    "#]].assert_eq(&format_json(&content.build_pagerduty_events("dummy").into()));
}

#[test]
fn marks_each_omission() {
    let mut content = create_content();
    let entry = &mut content.entries[0];
    entry.summary = "é".repeat(1_000);
    entry.other_jobs = vec![entry.job.clone(); 25];
    assert_eq!(entry.format_summary_line(), "é".repeat(504) + "... (truncated)");
    assert!(entry.list_fields()[2].1.ends_with("sales.nightly, and 5 more in the table `alerts`"));

    content.entries = vec![entry.clone(); 10];
    content.total_count = 20;
    let text = text::render_text(&content, 8_000, str::to_owned);
    assert_eq!([text.matches("\né").count(), text.matches("\n  Task: ").count()], [5, 2]);
    let expected = "\nOmitted at the size limit: the details of 3 alerts, and 10 more alerts. The table `alerts` has every alert.";
    assert!(text.ends_with(expected), "{text}");
}

#[test]
fn keeps_random_content_within_limits_of_each_service() {
    for seed in 0..12 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut content = create_content();
        let mut generate_text = |max_length| {
            let character = rng.choice(["&", "<", "\"", "\0", "\n", "é", "🙂", "\x1b["]).unwrap();
            character.repeat(rng.usize(1..max_length) / character.len() + 1)
        };
        let template = content.entries.remove(0);
        content.entries = Vec::from_iter((0..1 + seed * 4).map(|_| AlertEntry {
            summary: generate_text(2_000),
            item: Some(generate_text(300)),
            log_tail: Some(generate_text(1_024)),
            ..template.clone()
        }));
        content.total_count = 2 * content.entries.len() as u64;

        let card = content.build_webhook_body(NotificationFormat::Msteams).to_string();
        assert!(card.len() <= msteams::MAX_MESSAGE_BYTES && card.contains("Task: "), "seed {seed}");
        let body = content.build_webhook_body(NotificationFormat::Slack);
        let text = body["text"].as_str().unwrap();
        assert!(text.len() <= MAX_SLACK_TEXT_BYTES && !text.contains(['<', '\0']), "seed {seed}");
        let is_complete = text.matches("\n  Task: ").count() == content.entries.len();
        assert_eq!(text.contains("\nOmitted at the size limit"), !is_complete, "seed {seed}");
        assert!(content.render_plain_text().len() <= MAX_TEXT_BYTES, "seed {seed}");
        for event in content.build_pagerduty_events("dummy") {
            assert!(event["payload"]["summary"].as_str().unwrap().len() <= 1_024, "seed {seed}");
        }
    }
}
