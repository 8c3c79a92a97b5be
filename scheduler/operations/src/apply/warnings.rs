//! Warnings about possibly unintended effects of edits on the running cluster.

use std::cell::LazyCell;
use std::collections::BTreeMap;

use stagger_model::{JobName, TaskSpec, Team, WorkerLabels};
use stagger_state::{DefinitionEdit, ReplicatedState, WorkerSummary};
use stagger_timetable::TimetableEdit;

use crate::teams::list_existing_teams;

pub(super) const MAX_WARNINGS_PER_KIND: usize = 10;

/// Returns warnings for the tasks in `edits` whose `worker` labels match none of `workers`.
pub fn list_worker_warnings(
    edits: &[DefinitionEdit],
    workers: &[WorkerSummary],
) -> impl Iterator<Item = String> {
    // Matching every task with every worker would be slow, so one task is checked for each pair of labels and team.
    let mut sample_tasks = BTreeMap::<(&WorkerLabels, &str), (&JobName, &TaskSpec)>::new();
    for edit in edits {
        let DefinitionEdit::Job(TimetableEdit::Put { name, spec, .. }) = edit else { continue };
        let tasks = spec.pipeline.iter().flat_map(|pipeline| &pipeline.tasks);
        for task in tasks.filter(|task| !task.process.worker.is_empty()) {
            sample_tasks.insert((&task.process.worker, name.get_team()), (name, task));
        }
    }
    let unmatched_tasks = sample_tasks.into_values().filter(move |(job, task)| {
        let team = Team::from_job(job);
        !workers.iter().any(|worker| worker.capacity.can_run_task(task, &team))
    });
    unmatched_tasks.take(MAX_WARNINGS_PER_KIND).map(|(job, task)| {
        let labels = task.process.worker.iter().map(|(key, value)| format!("{key}={value}"));
        format!(
            "no connected worker has the labels {} and can run tasks of {job}, so the tasks will remain queued: start a worker with these labels, or change the `worker` key",
            Vec::from_iter(labels).join(", ")
        )
    })
}

/// Returns warnings for the `team_weights` in `edits` whose team does not exist.
pub fn list_team_weight_warnings(state: &ReplicatedState, edits: &[DefinitionEdit]) -> Vec<String> {
    let existing_teams = LazyCell::new(|| list_existing_teams(state, edits));
    let pools = edits.iter().filter_map(|edit| match edit {
        DefinitionEdit::PutPool(pool, spec, _) => Some((pool, spec)),
        _ => None,
    });
    pools
        .flat_map(|(pool, spec)| spec.team_weights.keys().map(move |team| (pool, team)))
        .filter(|(_, team)| !existing_teams.contains(team.as_str()))
        .take(MAX_WARNINGS_PER_KIND)
        .map(|(pool, team)| format!(
            "`team_weights` of pool {pool} names team {team}, which has no job, pool or token, so the weight has no effect: check the spelling"
        ))
        .collect()
}
