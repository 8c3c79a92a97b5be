//! Tests production schedules from the directory in `STAGGER_CORPUS`. The tests are skipped if that variable is unset.

use std::path::Path;

use serde_json::Value;

use crate::{build_plan, list_next_scheduled_times};

fn read_corpus_file(file: &str) -> Option<String> {
    Some(
        std::fs::read_to_string(Path::new(&std::env::var_os("STAGGER_CORPUS")?).join(file))
            .unwrap(),
    )
}

#[test]
fn matches_all_test_vectors() {
    let Some(vectors) = read_corpus_file("next-times.jsonl") else { return };
    assert!(vectors.lines().count() >= 400);
    for line in vectors.lines() {
        let vector: Value = serde_json::from_str(line).unwrap();
        let [schedule, zone, after] =
            ["schedule", "timezone", "after"].map(|key| vector[key].as_str().unwrap());
        assert_eq!(
            Value::from(list_next_scheduled_times(schedule, zone, after, 5)),
            vector["next"],
            "{line}"
        );
    }
}

#[test]
fn rejects_invalid_schedules_with_cause() {
    let Some(table) = read_corpus_file("invalid-schedules.tsv") else { return };
    let keywords = [
        "minute",
        "hour",
        "day of month",
        "day of week",
        "step",
        "range",
        "empty",
        "fields",
        "macro",
        "never",
    ];
    for (schedule, cause) in table.lines().skip(1).map(|line| line.split_once('\t').unwrap()) {
        let message = build_plan("a", schedule, "UTC").expect_err(schedule).to_string();
        let keyword = keywords.iter().find(|keyword| {
            cause.starts_with("never") == (**keyword == "never") && cause.contains(**keyword)
        });
        let keyword =
            keyword.copied().unwrap_or(if cause.contains("month") { "month" } else { "day" });
        assert!(
            message.contains(keyword),
            "the error for `{schedule}` does not mention the expected cause ({cause}): {message}"
        );
    }
}
