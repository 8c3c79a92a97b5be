use stagger_simulator::{EventCoverage, run_simulation};

/// Events that must occur in each range of seeds. A missing event means that its code path was not tested.
const EXPECTED_EVENTS: &[&str] = &[
    "election",
    "restore",
    "disks reverted",
    "worker ahead of log",
    "duplicate worker renamed",
    "takeover",
    "blocked by ClockSkew",
    "blocked by ClockStepped",
    "server rolled back",
    "cluster version raised",
    "fenced message",
    "message loss detected",
    "launch displaced",
    "launch unconfirmed",
    "skip late",
    "skip backlog",
    "skip overlap",
    "skip paused",
    "skip removed",
    "skip restored",
    "attempt released",
    "attempt lost",
    "check_done started",
    "later attempt started",
    "run cancelled",
    "run failed",
    "rerun accepted",
    "rerun succeeded",
    "backfill accepted",
    "backfill succeeded",
    "backfill paused",
    "backfill windows edited",
    "stranding edit rejected",
    "after previous checked",
    "after b.checked.allow checked",
    "backfill after b.checked.allow checked",
    "plan conflict",
    "token revoked",
    "attempt superseded",
    "alert deadline",
    "waited for pool",
    "waited for rate",
    "waited for breaker",
    "waited for retry_budget",
    "waited for max_parallel",
    "waited for upstream",
    "waited for poll",
    "when success satisfied",
    "when failure satisfied",
    "when always satisfied",
    "when none_failed satisfied",
    "when none_failed_min_one_success satisfied",
    "when none_skipped satisfied",
    "when any_success satisfied",
    "when all_failed satisfied",
    "when all_skipped satisfied",
    "when teardown satisfied",
    "if satisfied",
    "if not satisfied",
    "attempt skipped",
    "failure allowed",
    "failed item allowed",
    "after timed out",
    "after previous_task checked",
    "max_active_runs reached",
    "waited for max_active_runs",
    "same_worker checked",
    "teardown in run with reason cancelled",
    "teardown in run with reason replaced",
    "teardown in run with reason run_timeout",
    "teardown after failover",
    "teardown after worker loss",
    "teardown retried",
    "teardown repeated after loss",
    "teardown repeated in open run",
    "teardown in later try",
    "forced cancel accepted",
    "rerun in open run accepted",
    "mark in open run accepted",
    "mark in closed run accepted",
    "item marked",
    "attempt stopped by mark",
];

fn run_seeds(seeds: std::ops::Range<u64>) {
    let mut coverage = EventCoverage::default();
    for seed in seeds {
        println!("seed {seed}");
        coverage.merge_counts(run_simulation(seed, false));
    }
    let missing_events: Vec<_> =
        EXPECTED_EVENTS.iter().filter(|event_name| !coverage.has_event(event_name)).collect();
    assert!(
        missing_events.is_empty(),
        "expected events {missing_events:?} are missing from the coverage:\n{coverage}"
    );
}

#[test]
fn upholds_guarantees_for_seeds_0_to_186() {
    run_seeds(0..187);
}

#[test]
fn upholds_guarantees_for_seeds_187_to_374() {
    run_seeds(187..375);
}

#[test]
fn replays_seed_deterministically() {
    // One seed for each workload.
    for seed in [7, 8] {
        assert_eq!(run_simulation(seed, false), run_simulation(seed, false));
    }
}
