//! Estimates the pool slots that one run of a job uses over time.

use std::collections::BTreeMap;

use foldhash::HashMap;
use serde::Deserialize;
use stagger_model::{
    ItemSource, JobName, Pipeline, PoolName, PoolSpec, TaskName, TaskSpec, TaskState,
};

use super::{DAY, MINUTE};

/// The assumed duration of a task with no history and no `expected`.
const DEFAULT_DURATION_SECONDS: i64 = MINUTE;
const MAX_RUN_DURATION_SECONDS: i64 = 30 * DAY;

/// One task's mean duration and item count, computed from history.
#[derive(Clone, Debug, Deserialize)]
pub struct DurationEstimate {
    pub job: JobName,
    pub task: TaskName,
    /// The mean duration of one attempt.
    pub seconds: f64,
    pub items: u32,
}

#[derive(Debug, Default)]
pub struct DurationEstimates(HashMap<JobName, Vec<DurationEstimate>>);

impl FromIterator<DurationEstimate> for DurationEstimates {
    fn from_iter<I: IntoIterator<Item = DurationEstimate>>(task_estimates: I) -> Self {
        let mut estimates = Self::default();
        for estimate in task_estimates {
            estimates.0.entry(estimate.job.clone()).or_default().push(estimate);
        }
        estimates
            .0
            .values_mut()
            .for_each(|task_estimates| task_estimates.sort_by(|a, b| a.task.cmp(&b.task)));
        estimates
    }
}

/// The duration and slot usage of one run, assuming no queue or upstream waits.
#[derive(Debug, Default)]
pub(super) struct RunProfile<'a> {
    pub duration: i64,
    pub tasks: Vec<TaskSlotUsage<'a>>,
    pub uses_default_duration: bool,
}

/// One task's slot usage. `start` is in seconds from the start of the run.
#[derive(Clone, Copy, Debug)]
pub(super) struct TaskSlotUsage<'a> {
    /// The task's pool, or `None` if the task uses only worker slots.
    pub pool: Option<&'a PoolName>,
    pub start: i64,
    pub duration: i64,
    pub slots: i64,
    pub attempts: i64,
}

/// Returns whether `task` is skipped in a run with default parameters, after the preceding tasks have ended in `states`.
/// Outputs are unknown, so every branch that depends on one is assumed to run.
fn is_skip_expected(pipeline: &Pipeline, task: &TaskSpec, states: &[TaskState]) -> bool {
    task.evaluate_when(task.needs.iter().map(|&need| states[need as usize])).is_some()
        || task.get_branching().conditions.iter().any(|condition| {
            let default = pipeline.params.get(&*condition.key);
            condition.task.is_none() && condition.find_mismatch(pipeline, default).is_some()
        })
}

impl<'a> RunProfile<'a> {
    pub fn from_pipeline(
        job: &JobName,
        pipeline: &'a Pipeline,
        pools: &BTreeMap<PoolName, PoolSpec>,
        estimates: &DurationEstimates,
    ) -> Self {
        let task_estimates = estimates.0.get(job).map_or(&[][..], Vec::as_slice);
        let (mut profile, mut end_offsets) =
            (Self::default(), Vec::with_capacity(pipeline.tasks.len()));
        let mut states = Vec::with_capacity(pipeline.tasks.len());
        for task in &pipeline.tasks {
            let is_skipped = is_skip_expected(pipeline, task, &states);
            states.push(if is_skipped { TaskState::Skipped } else { TaskState::Succeeded });
            let start = task
                .needs
                .iter()
                .map(|&dependency| end_offsets[dependency as usize])
                .max()
                .unwrap_or(0);
            let estimate = task_estimates
                .binary_search_by(|estimate| estimate.task.cmp(&task.name))
                .ok()
                .map(|index| &task_estimates[index]);
            let items = match &task.for_each {
                _ if is_skipped || task.is_join() => 0,
                None => 1,
                Some(ItemSource::Fixed(items)) => items.get_count(),
                Some(ItemSource::Output { .. }) => estimate.map_or(1, |estimate| estimate.items),
            };
            if items == 0 {
                end_offsets.push(start);
                continue;
            }
            let attempt_seconds = estimate
                .map(|estimate| estimate.seconds)
                .or(task.expected_duration.map(|expected| expected.as_secs_f64()));
            profile.uses_default_duration |= attempt_seconds.is_none();
            let pool_capacity = task
                .pool
                .as_ref()
                .and_then(|pool| pools.get(pool))
                .map(|pool| pool.slots / task.slots.max(1));
            let concurrency = [pool_capacity, pipeline.max_parallel]
                .into_iter()
                .flatten()
                .fold(items, u32::min)
                .max(1);
            let seconds = attempt_seconds.unwrap_or(DEFAULT_DURATION_SECONDS as f64)
                * f64::from(items.div_ceil(concurrency));
            let duration =
                (seconds.ceil() as i64).clamp(1, (MAX_RUN_DURATION_SECONDS - start).max(1));
            let slots = i64::from(concurrency) * i64::from(task.slots);
            profile.tasks.push(TaskSlotUsage {
                pool: task.pool.as_ref(),
                start,
                duration,
                slots,
                attempts: items.into(),
            });
            profile.duration = profile.duration.max(start + duration);
            end_offsets.push(start + duration);
        }
        profile
    }
}

#[cfg(test)]
mod tests {
    use stagger_model::{ProcessSpec, RunCondition, TaskCommand, ValueCondition};

    use super::*;

    #[test]
    fn omits_joins_and_tasks_that_are_skipped_by_default() {
        let create_task = |needs: &[u32], when, condition: Option<ValueCondition>| {
            let process = ProcessSpec::new(TaskCommand::Script("work".into()));
            let mut task =
                TaskSpec { needs: needs.into(), when, ..TaskSpec::from_main_process(process) };
            task.update_branching(|branching| branching.conditions.extend(condition));
            task
        };
        let join = TaskSpec {
            process: ProcessSpec::new(TaskCommand::Argv([].into())).into(),
            ..create_task(&[1, 3], RunCondition::NoneFailed, None)
        };
        let create_condition = |task| Some(ValueCondition::new(task, "mode", ["full"]));
        let mut pipeline = Pipeline::new(vec![
            create_task(&[], RunCondition::Success, None),
            create_task(&[0], RunCondition::Success, create_condition(Some(0))),
            create_task(&[0], RunCondition::Success, create_condition(None)),
            create_task(&[2], RunCondition::Success, None),
            join,
            create_task(&[4], RunCondition::AllFailed, None),
            create_task(&[4], RunCondition::Success, None),
        ]);
        for (default, expected_minutes) in [("delta", &[0, 1, 2][..]), ("full", &[0, 1, 1, 2, 3])] {
            pipeline.params.insert("mode".into(), default.into());
            let (job, estimates) = ("a".parse().unwrap(), DurationEstimates::default());
            let profile = RunProfile::from_pipeline(&job, &pipeline, &BTreeMap::new(), &estimates);
            let start_minutes = profile.tasks.iter().map(|task| task.start / MINUTE);
            assert_eq!(Vec::from_iter(start_minutes), expected_minutes);
        }
    }
}
