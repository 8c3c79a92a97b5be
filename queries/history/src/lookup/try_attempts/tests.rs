use fastrand::Rng;

use super::*;
use crate::lookup::fixture::{HistoryFixture, choose_item, choose_option};

/// Builds try `try_number`. A task is `NAME STATE FIRST_TRY`, with `unstarted` appended if the try has not started it.
/// The task `a` has failed in try 1 unless that is `try_number`. A task with `invalid` has another reason than the others.
/// An attempt is `TASK ITEM_INDEX ATTEMPT TRY STATE`, with `done` appended if its work was confirmed. They end in the order given.
fn build_try(try_number: u32, tasks: &[&str], attempts: &[&str]) -> TryAttempts {
    let parse_task = |(position, text): (u32, &&str)| {
        let fields = Vec::from_iter(text.split(' '));
        TaskRow {
            launch: LaunchName::from_schedule("a".parse().unwrap(), Timestamp::from_seconds(0)),
            try_number,
            task: fields[0].parse().unwrap(),
            position,
            first_try: fields[2].parse().unwrap(),
            needs: Vec::new(),
            state: fields[1].parse().unwrap(),
            pool: None,
            items: None,
            items_succeeded: None,
            items_failed: None,
            items_skipped: None,
            allow_failure: text.ends_with("allowed"),
            first_generation: 0,
            marked_by: None,
            expected: None,
            ready_at: None,
            started_at: (!text.ends_with("unstarted")).then_some(Timestamp::from_seconds(0)),
            finished_at: None,
            reason: Some(if text.contains("invalid") { "no items" } else { "exit code 1" }.into()),
        }
    };
    let parse_attempt = |(second, text): (i64, &&str)| {
        let fields = Vec::from_iter(text.split(' '));
        let (state, time) = (fields[4].parse().unwrap(), Timestamp::from_seconds(second));
        let started_at = (state != AttemptState::Queued).then_some(time);
        AttemptSummary {
            task: fields[0].parse().unwrap(),
            item_index: fields[1].parse().ok(),
            attempt: fields[2].parse().unwrap(),
            try_number: fields[3].parse().unwrap(),
            state,
            generation: 0,
            is_work_done: state == AttemptState::Succeeded || text.ends_with("done"),
            started_at,
            finished_at: started_at.filter(|_| state != AttemptState::Running),
            role: AttemptRole::Current,
        }
    };
    let mut tasks = Vec::from_iter((0..).zip(tasks).map(parse_task));
    if try_number > 1 {
        tasks.push(TaskRow { try_number: 1, ..parse_task((0, &"a failed 1")) });
    }
    TryAttempts::new(try_number, &tasks, (0..).zip(attempts).map(parse_attempt).collect())
}

fn format_attempt(attempt: &AttemptSummary) -> String {
    format!("{}{}#{}", attempt.task, attempt.item_index.unwrap(), attempt.attempt)
}

/// Lists the try's attempts, with the replaced ones in parentheses, and then the relevant attempt or task.
fn describe_try(attempts: &TryAttempts) -> String {
    let labels = Vec::from_iter(attempts.iter_attempts().map(|attempt| match attempt.role {
        AttemptRole::Current => format_attempt(attempt),
        _ => format!("({})", format_attempt(attempt)),
    }));
    let task = attempts.find_relevant_task().unwrap();
    let attempt = attempts.find_relevant_attempt(|attempt| attempt.task == *task);
    format!("{} -> {}", labels.join(" "), attempt.map_or(task.to_string(), format_attempt))
}

#[test]
fn prefers_failed_then_unknown_then_running_then_last_finished_attempt() {
    let mut attempts = vec!["a 0 1 1 succeeded", "a 1 1 1 succeeded", "a 2 1 1 queued"];
    let mut relevant_attempts = Vec::new();
    for attempt in ["a 3 1 1 unknown done", "a 4 1 1 running", "a 5 1 1 unknown", "a 6 1 1 failed"]
        .into_iter()
        .chain(["a 7 1 1 failed"])
    {
        attempts.push(attempt);
        let attempts = build_try(1, &["a running 1"], &attempts);
        relevant_attempts.extend(attempts.find_relevant_attempt(|_| true).map(format_attempt));
    }
    assert_eq!(relevant_attempts, ["a3#1", "a4#1", "a5#1", "a6#1", "a6#1"]);
}

#[test]
fn does_not_treat_replaced_attempt_as_failure() {
    for (attempts, expected) in [
        (["a 0 1 1 failed", "a 0 2 1 succeeded"], "(a0#1) a0#2 -> a0#2"),
        (["a 0 1 1 failed", "a 0 2 1 running"], "(a0#1) a0#2 -> a0#2"),
        // During the backoff, only the failed attempt has a log.
        (["a 0 1 1 failed", "a 0 2 1 queued"], "(a0#1) a0#2 -> a0#1"),
        // The second attempt is speculative.
        (["a 0 1 1 succeeded", "a 0 2 1 cancelled"], "(a0#2) a0#1 -> a0#1"),
        (["a 0 1 1 running", "a 0 2 1 failed"], "(a0#2) a0#1 -> a0#1"),
    ] {
        assert_eq!(describe_try(&build_try(1, &["a running 1"], &attempts)), expected);
    }
}

#[test]
fn includes_only_results_that_rerun_retained() {
    let first_try = ["a 0 1 1 succeeded", "a 1 1 1 failed", "a 2 1 1 failed"];
    for (task, attempts, expected) in [
        ("a queued 1 unstarted", &["a 1 2 2 queued"][..], "a0#1 a1#2 -> a1#2"),
        ("a succeeded 1", &["a 1 2 2 succeeded", "a 2 2 2 succeeded"], "a0#1 a1#2 a2#2 -> a2#2"),
        ("a running 2", &["a 0 2 2 running"], "a0#2 -> a0#2"),
        ("a failed 1 unstarted", &[], "a0#1 a1#1 a2#1 -> a1#1"),
        ("a failed 1 invalid unstarted", &[], "a0#1 -> a0#1"),
        ("a succeeded 1 unstarted", &[], "a0#1 -> a0#1"),
        ("b succeeded 2", &["b 0 1 2 succeeded"], "b0#1 -> b0#1"),
    ] {
        let attempts = build_try(2, &[task], &[&first_try, attempts].concat());
        assert_eq!(describe_try(&attempts), expected, "{task}");
    }
}

#[test]
fn prefers_task_that_failed_without_failed_attempt() {
    let tasks = ["a failed 1", "b succeeded 1"];
    let sensor_try = build_try(1, &tasks, &["a 0 1 1 not_ready", "b 0 1 1 succeeded"]);
    assert_eq!(describe_try(&sensor_try), "a0#1 b0#1 -> a0#1");
    assert_eq!(describe_try(&build_try(1, &tasks, &["b 0 1 1 succeeded"])), "b0#1 -> a");
}

#[test]
fn reads_attempts_from_files_and_unflushed_and_open_rows() {
    let rng = &mut Rng::with_seed(1);
    let fixture = HistoryFixture::generate_history(rng, &[30, 30]);
    let snapshot = fixture.create_snapshot();
    let reader = HistoryReader::new(&snapshot, stagger_model::TeamScope::All);
    for _ in 0..100 {
        let (run, search) = (choose_item(rng, &fixture.rows.runs), choose_option(rng, "ITEM1"));
        let tries = fixture.rows.runs.iter().filter(|other| other.launch == run.launch).cloned();
        assert_eq!(reader.list_tries(&run.launch).unwrap(), Vec::from_iter(tries));

        let tasks = fixture.rows.tasks.iter().filter(|task| task.launch == run.launch);
        let expected_count = tasks.map(|task| u64::from(task.items.unwrap_or(1))).sum();
        assert_eq!(reader.estimate_attempt_count(&run.launch), Ok(expected_count));

        let attempts = reader.read_try_attempts(&run.launch, Some(run.try_number), search);
        let attempts = attempts.unwrap().unwrap().attempts;
        let details = reader.read_attempt_details(&run.launch, &Vec::from_iter(&attempts)).unwrap();
        assert!(details.iter().map(|row| &row.summary).eq(&attempts));
        let mut actual = Vec::from_iter(details.into_iter().map(|row| {
            (row.summary.task, row.summary.attempt, row.summary.state, row.item, row.reason)
        }));
        let rows = fixture.rows.attempts.iter().filter(|row| {
            let matches_search = search.is_none() || matches!(row.item, Some((1, _)));
            row.launch == run.launch && row.try_number <= run.try_number && matches_search
        });
        let mut expected = Vec::from_iter(rows.cloned().map(|row| {
            (row.task, row.attempt, row.state, row.item.map(|(_, item)| item), row.reason)
        }));
        actual.sort();
        expected.sort();
        assert_eq!(actual, expected);
        assert!(reader.read_try_attempts(&run.launch, Some(3), None).unwrap().is_none());
    }
}

#[test]
fn prefers_failure_that_fails_run_to_allowed_failure() {
    for (state, expected_task) in [("failed", "b"), ("running", "b"), ("succeeded", "a")] {
        let tasks = ["a failed 1 allowed", &format!("b {state} 1")];
        let attempts = build_try(1, &tasks, &["a 0 1 1 failed", &format!("b 0 1 1 {state}")]);
        assert_eq!(attempts.find_relevant_task().unwrap().as_str(), expected_task);
    }
}
