//! Snapshot tests of the API's JSON, whose field names, field order and nulls are a released interface.

use std::time::Duration;

use expect_test::{Expect, expect};
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use stagger_api::{
    AttemptResponse, ErrorBody, PoolResponse, RowTimestamp, RunResponse, SelectionBody,
    TaskResponse, TokenSummary,
};
use stagger_model::work::ResourceUsage;
use stagger_model::{
    AttemptRow, AttemptState, Grant, LaunchName, PoolRow, PoolSpec, PoolState, RateLimit, RunRow,
    RunState, TaskRow, TaskState, Timestamp, WaitReason,
};

/// Asserts that `value` serializes to `expected`, and that a deserialization round trip yields the same JSON.
#[track_caller]
fn assert_json<T: Serialize + DeserializeOwned>(value: T, expected: Expect) {
    let json = serde_json::to_string(&value).unwrap();
    expected.assert_eq(&json);
    assert_eq!(serde_json::to_string(&serde_json::from_str::<T>(&json).unwrap()).unwrap(), json);
}

fn create_launch_name() -> LaunchName {
    "sales.load@2027-01-02T23:00:00Z".parse().unwrap()
}

fn create_timestamp(seconds: &str) -> Timestamp {
    format!("2027-01-02T23:00:{seconds}Z").parse().unwrap()
}

#[test]
fn formats_row_timestamp_with_0_3_or_6_fractional_digits() {
    for seconds in ["01", "01.100", "01.123", "01.000010", "01.123400"] {
        let text = RowTimestamp(create_timestamp(seconds)).to_string();
        assert_eq!(text, format!("2027-01-02T23:00:{seconds}Z"));
    }
}

#[test]
fn serializes_run_row() {
    let row = RunRow {
        launch: create_launch_name(),
        try_number: 2,
        state: RunState::Running,
        interval_start: create_timestamp("00") - Duration::from_secs(3600),
        date: "2027-01-02".parse().unwrap(),
        params: [("region".into(), "eu".into())].into(),
        message: None,
        queued_at: create_timestamp("00.5"),
        started_at: Some(create_timestamp("01.00025")),
        finished_at: None,
        reason: None,
    };
    assert_json(
        RunResponse::from(row),
        expect![[
            r#"{"launch":"sales.load@2027-01-02T23:00:00Z","job":"sales.load","team":"sales","try":2,"state":"running","scheduled_at":"2027-01-02T23:00:00Z","interval_start":"2027-01-02T22:00:00Z","date":"2027-01-02","params":"{\"region\":\"eu\"}","message":null,"queued_at":"2027-01-02T23:00:00.500Z","started_at":"2027-01-02T23:00:01.000250Z","finished_at":null,"reason":null}"#
        ]],
    );
}

#[test]
fn serializes_task_row() {
    let row = TaskRow {
        launch: create_launch_name(),
        try_number: 2,
        task: "load".parse().unwrap(),
        position: 3,
        first_try: 1,
        needs: ["extract", "list"].map(|name| name.parse().unwrap()).into(),
        state: TaskState::UpstreamFailed,
        pool: None,
        items: Some(5),
        items_succeeded: Some(4),
        items_failed: Some(1),
        items_skipped: Some(0),
        allow_failure: false,
        first_generation: 0,
        marked_by: None,
        expected: Some(Duration::from_secs(60)),
        ready_at: None,
        started_at: None,
        finished_at: Some(create_timestamp("09")),
        reason: Some("list failed".into()),
    };
    assert_json(
        TaskResponse::from(row),
        expect![[
            r#"{"launch":"sales.load@2027-01-02T23:00:00Z","job":"sales.load","team":"sales","try":2,"task":"load","position":3,"needs":"extract, list","state":"upstream_failed","pool":null,"items":5,"items_succeeded":4,"items_failed":1,"items_skipped":0,"allow_failure":false,"first_try":1,"first_generation":0,"marked_by":null,"expected_seconds":60.0,"scheduled_at":"2027-01-02T23:00:00Z","ready_at":null,"started_at":null,"finished_at":"2027-01-02T23:00:09Z","reason":"list failed"}"#
        ]],
    );
}

#[test]
fn serializes_attempt_row() {
    let row = AttemptRow {
        launch: create_launch_name(),
        try_number: 1,
        task: "load".parse().unwrap(),
        item: Some((4, "eu".into())),
        attempt: 2,
        is_retry: false,
        is_work_done: true,
        pool: "warehouse".parse().ok(),
        slots: 3,
        pool_slots: Some(8),
        worker: Some("w1".into()),
        state: AttemptState::Succeeded,
        deferred_at: None,
        ready_at: Some(create_timestamp("01")),
        started_at: Some(create_timestamp("02")),
        finished_at: Some(create_timestamp("03")),
        wait_reason: WaitReason::PoolPaused,
        exit_code: Some(0),
        usage: Some(ResourceUsage { cpu: Duration::from_millis(250), peak_memory_bytes: 4096 }),
        reason: None,
        output: "rows=2\n".parse().ok(),
        output_tail: None,
        log_bytes: Some(5),
        log_role: Some(stagger_model::Role::Read),
        generation: 0,
        marked_by: None,
    };
    assert_json(
        AttemptResponse::from(row),
        expect![[
            r#"{"launch":"sales.load@2027-01-02T23:00:00Z","job":"sales.load","team":"sales","try":1,"task":"load","item":"eu","item_index":4,"attempt":2,"generation":0,"marked_by":null,"is_retry":false,"pool":"warehouse","slots":3,"pool_slots":8,"worker":"w1","state":"succeeded","work_done":true,"scheduled_at":"2027-01-02T23:00:00Z","deferred_at":null,"ready_at":"2027-01-02T23:00:01Z","started_at":"2027-01-02T23:00:02Z","finished_at":"2027-01-02T23:00:03Z","wait_reason":"pool_paused","exit_code":0,"cpu_seconds":0.25,"peak_memory_bytes":4096,"reason":null,"output":"rows=2\n","output_tail":null,"log_bytes":5,"log_role":"read","item_name":null}"#
        ]],
    );
}

#[test]
fn serializes_pool_row() {
    let rate = Some(RateLimit { start_count: 5, period: Duration::from_secs(60) });
    let team_weights = [("finance".parse().unwrap(), 3), ("sales".parse().unwrap(), 2)].into();
    let row = PoolRow {
        pool: "warehouse".parse().unwrap(),
        spec: PoolSpec { rate, team_weights, ..PoolSpec::new("sales".parse().unwrap(), 8) },
        state: PoolState::Held,
        slots_in_use: 3,
        waiting_count: 7,
        deferred_count: 2,
        remaining_retries: Some(1),
        pause: None,
    };
    assert_json(
        PoolResponse::from(row),
        expect![[
            r#"{"pool":"warehouse","team":"sales","state":"held","slots":8,"per_team":null,"team_weights":"finance=3, sales=2","in_use":3,"waiting":7,"rate":"5/m","retry_budget":10,"retries_left":1,"retries_deferred":2,"source":null,"paused_at":null,"pause_note":null}"#
        ]],
    );
}

#[test]
fn names_row_schemas_after_their_tables() {
    let names = [
        RunResponse::schema_name(),
        TaskResponse::schema_name(),
        AttemptResponse::schema_name(),
        PoolResponse::schema_name(),
    ];
    assert_eq!(names, ["runs", "tasks", "attempts", "pools"]);
}

#[test]
fn flattens_grant_into_token_summary() {
    assert_json(
        TokenSummary {
            grant: Grant::create_root_grant(),
            created_at: create_timestamp("00.5"),
            state: stagger_api::TokenState::Valid,
        },
        expect![[
            r#"{"name":"root","role":"admin","team":null,"created_at":"2027-01-02T23:00:00.5Z","state":"valid"}"#
        ]],
    );
}

#[test]
fn omits_empty_problems_from_error_body() {
    assert_json(
        ErrorBody { error: "job not found".into(), problems: Vec::new(), reasons: Vec::new() },
        expect![[r#"{"error":"job not found"}"#]],
    );
}

#[test]
fn defaults_missing_request_fields_and_rejects_unknown_fields() {
    assert_json(
        serde_json::from_str::<SelectionBody>(r#"{"all":true}"#).unwrap(),
        expect![[r#"{"jobs":[],"team":null,"all":true,"restored":false}"#]],
    );
    let error = serde_json::from_str::<SelectionBody>(r#"{"job":"sales.load"}"#).unwrap_err();
    assert!(error.to_string().starts_with("unknown field `job`"), "{error}");
}
