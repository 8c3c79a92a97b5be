//! Checks that reruns and backfills neither repeat succeeded work nor run one scheduled time concurrently with another run.

use std::collections::{BTreeMap, BTreeSet};

use stagger_model::{AttemptRow, HistoryEvent, LaunchName, RunCondition, RunState, TaskState};
use stagger_state::ReplicatedState;

use super::ground_truth::get_row_item_key;
use crate::history::RecordedHistory;
use crate::jobs::{find_pipeline, get_task, has_ancestor};
use crate::simulation::Simulation;

/// Returns one name for a scheduled launch and all backfills of its time.
pub fn get_canonical_launch_name(launch: &LaunchName) -> LaunchName {
    LaunchName {
        suffix: launch.suffix.filter(|_| !launch.is_scheduled_or_backfill()),
        ..launch.clone()
    }
}

/// Of two concurrent runs, one ends while the other is open. It is therefore sufficient to check each run as it ends.
pub fn assert_no_concurrent_runs(previous_state: &ReplicatedState, events: &[HistoryEvent]) {
    for event in events {
        let HistoryEvent::Run(run) = event else { continue };
        let work_name = get_canonical_launch_name(&run.launch);
        let open_launches = previous_state.engine.list_open_launches(&run.launch.job);
        let launches: Vec<_> =
            open_launches.filter(|launch| get_canonical_launch_name(launch) == work_name).collect();
        assert!(
            launches.len() <= 1,
            "never twice: scheduled time {work_name} has concurrent runs {launches:?}, expected at most one"
        );
    }
}

pub fn assert_succeeded_work_is_not_repeated(simulation: &Simulation) {
    let (history, overridden_launches) =
        (&simulation.log.history, &simulation.ground_truth.overridden_launches);
    let mut succeeded_work = BTreeSet::new();
    for run in &history.runs {
        let work_name = get_canonical_launch_name(&run.launch);
        if run.try_number > 1 && overridden_launches.contains(&run.launch) {
            succeeded_work.remove(&work_name);
        }
        assert!(
            !succeeded_work.contains(&work_name),
            "never twice: try {} of {} ran after {work_name} had succeeded",
            run.try_number,
            run.launch
        );
        succeeded_work.extend((run.state == RunState::Succeeded).then_some(work_name));
    }

    // For a job without tasks, the launch is the work.
    for (launch, _) in
        history.launches.iter().filter(|(launch, _)| find_pipeline(&launch.job).is_none())
    {
        assert!(
            succeeded_work.insert(get_canonical_launch_name(launch)),
            "never twice: {launch} repeats the scheduled time of an earlier launch"
        );
    }

    let mut successes: BTreeMap<_, &AttemptRow> = BTreeMap::new();
    for attempt in history.attempts.iter().filter(|row| !overridden_launches.contains(&row.launch))
    {
        let item = get_row_item_key(attempt);
        if let Some(success) = successes.get(&item)
            && success.try_number < attempt.try_number
        {
            assert!(
                is_repetition_implied(history, success, attempt.try_number),
                "never twice: try {} repeated the succeeded item {item:?}",
                attempt.try_number
            );
        } else if attempt.is_work_done {
            successes.insert(item, attempt);
        }
    }
}

/// Returns whether a rerun of other tasks explains that try `try_number` repeats the item of `success`.
fn is_repetition_implied(history: &RecordedHistory, success: &AttemptRow, try_number: u32) -> bool {
    let job = &success.launch.job;
    let (tasks, task) = (&find_pipeline(job).unwrap().tasks, get_task(job, &success.task));
    // A teardown destroys the resource of its setup, and with it the results of the tasks between the two.
    let is_destroyed = tasks.iter().any(|teardown| {
        teardown.setup.map(|index| &tasks[index as usize].name).is_some_and(|setup| {
            *setup == task.name
                || (task.process.idempotent
                    && has_ancestor(job, task, setup)
                    && has_ancestor(job, teardown, &task.name))
        })
    });
    let mut rows = history.tasks.iter().filter(|row| {
        row.launch == success.launch && (success.try_number..try_number).contains(&row.try_number)
    });
    matches!(task.when, RunCondition::Always | RunCondition::Teardown)
        || is_destroyed
        || rows.any(|row| {
            let is_restarted = row.task == task.name && row.first_generation > success.generation;
            let is_retained = matches!(row.state, TaskState::Succeeded | TaskState::Skipped)
                || (row.state == TaskState::Failed && row.allow_failure);
            is_restarted || (!is_retained && has_ancestor(job, task, &row.task))
        })
}
