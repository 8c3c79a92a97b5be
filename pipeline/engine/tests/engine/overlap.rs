use expect_test::expect;
use stagger_model::OverlapPolicy;

use crate::scenario::{EngineFixture, create_scenario, create_task};

fn create_overlap_scenario(overlap: OverlapPolicy) -> EngineFixture {
    create_scenario(overlap, [create_task("main")]).with_max_backlog(2)
}

#[test]
fn executes_queued_runs_sequentially() {
    create_overlap_scenario(OverlapPolicy::Queue).assert_transcript(
        "launch a a a; lease; exit 1; lease",
        expect![[r#"
        start a#1
        a#1 failed: exit code 1
        start a#2
        a#2 running
        a#3 queued: waiting for a@1970-01-01T00:00:02Z to end
    "#]],
    );
}

#[test]
fn drops_oldest_run_from_full_backlog() {
    create_overlap_scenario(OverlapPolicy::Queue).assert_transcript(
        "launch a; lease; launch a a a",
        expect![[r#"
        start a#1
        a#2 cancelled: dropped: the queue exceeded max_backlog (2)
        a#1 running
        a#3 queued: waiting for a@1970-01-01T00:00:01Z to end
        a#4 queued: waiting for a@1970-01-01T00:00:01Z to end
    "#]],
    );
}

#[test]
fn starts_replacement_after_previous_run_stops() {
    create_overlap_scenario(OverlapPolicy::Replace).assert_transcript(
        "launch a; lease; launch a a; lease; stopped; lease",
        expect![[r#"
            start a#1
            a#2 cancelled: replaced by a@1970-01-01T00:00:03Z
            start nothing
            a#1 cancelled: replaced by a@1970-01-01T00:00:02Z
            start a#3
            a#3 running
        "#]],
    );
}

#[test]
fn cancels_only_queued_runs_of_removed_job() {
    create_overlap_scenario(OverlapPolicy::Queue).assert_transcript(
        "launch a; lease; launch a; remove a; exit 0",
        expect![[r#"
        start a#1
        a#2 cancelled: the job was removed
        a#1 succeeded
    "#]],
    );
}

#[test]
fn admits_scheduled_run_before_backfill_run() {
    create_overlap_scenario(OverlapPolicy::Queue).assert_transcript(
        "backfill a; backfill a; lease; launch a; exit 0; lease",
        expect![[r#"
            start a#1
            a#1 succeeded
            start a#3
            a#2 queued: waiting for a@1970-01-01T00:00:03Z to end
            a#3 running
        "#]],
    );
}
