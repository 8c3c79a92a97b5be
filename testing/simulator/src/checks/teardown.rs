//! Checks the guarantee "A teardown runs once": in each try, after the last process of its ancestors, however the run ends.

use stagger_model::work::{AttemptAssignment, AttemptStep};
use stagger_model::{AttemptRow, AttemptState, LaunchName, RunRow, TaskSpec};

use super::ExternalEffects;
use super::ground_truth::{get_assignment_item_key, get_row_item_key};
use super::limits::{get_assigned_task, is_attempt_exempt, iter_running_processes};
use crate::jobs::{find_pipeline, has_ancestor};
use crate::simulation::Simulation;
use crate::worker::FAILURE_EXIT;

/// What the workers have started for one teardown, in the open try and in one epoch.
#[derive(Default)]
pub struct TeardownEffects {
    epoch: u32,
    /// The Raft term in which an ancestor last started, unless the teardown has started since.
    due_since_term: Option<u64>,
    /// The number of the teardown's last attempt, and the launch's rerun count when that attempt started.
    last_start: Option<(u32, u32)>,
}

fn list_teardowns(launch: &LaunchName) -> impl Iterator<Item = &'static TaskSpec> + use<> {
    find_pipeline(&launch.job).unwrap().tasks.iter().filter(|task| task.is_teardown())
}

/// Discards the effects of earlier epochs, because the operator's verdict decides what a restored run executes.
fn get_effects_mut<'a>(
    ground_truth: &'a mut ExternalEffects,
    launch: &LaunchName,
    teardown: &TaskSpec,
) -> &'a mut TeardownEffects {
    let epoch = ground_truth.epoch;
    let effects =
        ground_truth.teardowns.entry((launch.clone(), teardown.name.clone())).or_default();
    if effects.epoch != epoch {
        *effects = TeardownEffects { epoch, ..TeardownEffects::default() };
    }
    effects
}

pub fn check_process_start(
    simulation: &mut Simulation,
    assignment: &AttemptAssignment,
    epoch: u32,
) {
    let launch = &assignment.launch;
    if epoch < simulation.ground_truth.epoch || assignment.id.step != AttemptStep::Run {
        return;
    }
    if get_assigned_task(assignment).is_teardown() {
        assert_ancestors_have_exited(simulation, assignment);
        assert_teardown_is_not_repeated(simulation, assignment);
    }
    if !is_attempt_exempt(simulation, assignment, epoch) {
        for teardown in
            list_teardowns(launch).filter(|task| has_ancestor(&launch.job, task, &assignment.task))
        {
            get_effects_mut(&mut simulation.ground_truth, launch, teardown).due_since_term =
                Some(simulation.log.term);
        }
    }
}

fn assert_ancestors_have_exited(simulation: &Simulation, assignment: &AttemptAssignment) {
    let (launch, teardown) = (&assignment.launch, get_assigned_task(assignment));
    for other in iter_running_processes(simulation).map(|process| &process.assignment) {
        assert!(
            other.launch != *launch || !has_ancestor(&launch.job, teardown, &other.task),
            "a teardown runs once: {} of {launch} started while its ancestor {} is running",
            teardown.name,
            other.task
        );
    }
}

/// Another attempt in the same try requires a failure, a lost outcome, or an operator's request.
fn assert_teardown_is_not_repeated(
    Simulation { ground_truth, log, coverage, .. }: &mut Simulation,
    assignment: &AttemptAssignment,
) {
    let (launch, number) = (&assignment.launch, assignment.id.key.number);
    let rerun_count = ground_truth.get_rerun_count(launch);
    let effects = get_effects_mut(ground_truth, launch, get_assigned_task(assignment));
    if effects.due_since_term.take().is_some_and(|term| term < log.term) {
        coverage.record_event("teardown after failover");
    }
    let Some((previous_number, previous_rerun_count)) =
        effects.last_start.replace((number, rerun_count))
    else {
        return;
    };
    let item = get_assignment_item_key(assignment);
    let is_lost_attempt = |row: &AttemptRow| {
        row.state == AttemptState::Unknown
            && !row.is_work_done
            && row.attempt == previous_number
            && get_row_item_key(row) == item
    };
    coverage.record_event(match &ground_truth.items[&item].attempts[&previous_number] {
        (_, Some(exit)) if *exit == FAILURE_EXIT => "teardown retried",
        _ if log.history.attempts.iter().any(is_lost_attempt) => "teardown repeated after loss",
        _ if rerun_count > previous_rerun_count => "teardown repeated in open run",
        (_, exit) => panic!(
            "a teardown runs once: attempt {number} of {item:?} follows attempt {previous_number}, whose exit status is {exit:?}"
        ),
    });
}

/// Asserts that each teardown of `run`, which has just closed, started after the last start of one of its ancestors.
pub fn assert_teardowns_have_run(
    Simulation { ground_truth, log, coverage, .. }: &mut Simulation,
    run: &RunRow,
) {
    let launch = &run.launch;
    for teardown in list_teardowns(launch) {
        let TeardownEffects { due_since_term, last_start, .. } =
            std::mem::take(get_effects_mut(ground_truth, launch, teardown));
        let item = (launch.clone(), teardown.name.clone(), 0);
        if due_since_term.is_some() {
            // The lease expired before the worker received it, and the verdict was not `rerun`.
            let is_lost_attempt = |row: &AttemptRow| {
                row.state == AttemptState::Unknown
                    && row.try_number == run.try_number
                    && get_row_item_key(row) == item
            };
            assert!(
                ground_truth.force_cancelled_launches.contains(launch)
                    || ground_truth.items.get(&item).is_some_and(|item| !item.marks.is_empty())
                    || log.history.attempts.iter().any(is_lost_attempt),
                "a teardown runs once: try {} of {launch} closed without starting {} after its ancestors",
                run.try_number,
                teardown.name
            );
        } else if last_start.is_some() {
            let reason = run.reason.as_ref().map_or_default(ToString::to_string);
            for cause in ["cancelled", "replaced", "run_timeout"] {
                if reason.starts_with(cause) {
                    coverage.record_event(format!("teardown in run with reason {cause}"));
                }
            }
            if run.try_number > 1 {
                coverage.record_event("teardown in later try");
            }
        }
    }
}
