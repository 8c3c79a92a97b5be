//! Checks that the cluster makes progress without intervention after fault injection stops.

use std::time::Duration;

use crate::simulation::Simulation;

const MAX_LAUNCH_DELAY: Duration = Duration::from_secs(1);

pub fn assert_no_overdue_launch(simulation: &Simulation) {
    let delay = simulation
        .log
        .reference
        .due_index
        .get_next_due_time()
        .map(|due_time| simulation.get_simulation_time().get_duration_since(due_time));
    assert!(
        delay.is_none_or(|delay| delay < MAX_LAUNCH_DELAY),
        "liveness: launch delay {delay:?} exceeds {MAX_LAUNCH_DELAY:?}"
    );
}

pub fn find_unfinished_work(simulation: &Simulation) -> Option<String> {
    let state = &simulation.log.reference.state;
    if simulation.operator.has_pending_changes() || simulation.operator.idle_until.is_some() {
        Some("an operator request has no response".into())
    } else if state.backfills.values().any(|backfill| !backfill.is_finished()) {
        Some("a backfill is unfinished".into())
    } else if !state.outbox.is_empty() {
        Some("the outbox contains an unpublished launch".into())
    } else {
        state
            .engine
            .list_run_rows(None)
            .next()
            .map(|run| format!("run {} is in state {}", run.launch, run.state))
    }
}
