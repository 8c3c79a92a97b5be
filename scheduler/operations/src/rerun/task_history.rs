//! Reads the results of the tasks of runs from history.

use std::collections::BTreeMap;

use stagger_model::lookup::{
    AttemptRecord, HistoryLookup, LaunchFilter, LookupError, ScheduledTimesByJob, TaskRecord,
};
use stagger_model::{AttemptState, LaunchName, MarkState, TaskName, TaskRow, TaskState};

pub struct TaskHistory {
    /// The record of the latest try that included the task.
    pub latest: TaskRecord,
    /// The attempts of all tries, oldest first.
    pub attempts: Vec<AttemptRecord>,
    /// The `first_generation` of each try in which the task restarted.
    first_generations: BTreeMap<u32, u32>,
    /// The completed attempts in another launch, if a backfill of other tasks retained this task's success from it.
    inherited_attempts: Vec<AttemptRecord>,
}

pub type TaskHistoryMap = BTreeMap<TaskName, TaskHistory>;

impl TaskHistory {
    /// Maps the value of each item to the attempt that determines its result. Omits the attempts that a restart discarded.
    pub fn collect_item_results(&self) -> BTreeMap<Option<&str>, &AttemptRecord> {
        let is_current = |attempt: &&AttemptRecord| {
            let first_generation = self.first_generations.get(&attempt.try_number);
            attempt.try_number >= self.latest.first_try
                && first_generation.is_none_or(|&first| attempt.generation >= first)
        };
        // With speculative execution, the attempt that succeeded is not always the last.
        let get_precedence = |attempt: &AttemptRecord| {
            (attempt.try_number, attempt.generation, attempt.is_work_done)
        };
        let mut results = BTreeMap::new();
        for attempt in self.attempts.iter().filter(is_current) {
            let result = results.entry(get_item_value(attempt)).or_insert(attempt);
            if get_precedence(attempt) >= get_precedence(result) {
                *result = attempt;
            }
        }
        results
    }

    /// Maps the value of each item to its highest attempt number.
    pub fn collect_last_attempt_numbers(&self) -> BTreeMap<Option<&str>, u32> {
        let mut numbers = BTreeMap::new();
        for attempt in &self.attempts {
            let number = numbers.entry(get_item_value(attempt)).or_default();
            *number = attempt.attempt.max(*number);
        }
        numbers
    }

    /// Lists the attempt of each item whose work is done.
    pub fn list_completed_attempts(&self) -> impl Iterator<Item = &AttemptRecord> {
        let results = self.collect_item_results().into_values();
        results.filter(|attempt| attempt.is_work_done).chain(&self.inherited_attempts)
    }

    fn has_inherited_success(&self) -> bool {
        self.latest.first_try == TaskRow::OTHER_LAUNCH && self.latest.state == TaskState::Succeeded
    }
}

pub fn get_item_value(attempt: &AttemptRecord) -> Option<&str> {
    attempt.item.as_ref().map(|(_, value)| value.as_str())
}

/// Returns the result of a finished item that `attempt` determines.
pub fn get_item_result(attempt: &AttemptRecord) -> MarkState {
    match attempt.state {
        _ if attempt.is_work_done => MarkState::Succeeded,
        AttemptState::Skipped => MarkState::Skipped,
        _ => MarkState::Failed,
    }
}

/// Reads the task and attempt records of `launches`. The result has an entry for each launch, even if it has no records.
pub fn read_run_tasks<'a>(
    history: &dyn HistoryLookup,
    launches: impl Iterator<Item = &'a LaunchName>,
) -> Result<BTreeMap<LaunchName, TaskHistoryMap>, LookupError> {
    let mut runs: BTreeMap<_, _> =
        launches.map(|launch| (launch.clone(), TaskHistoryMap::new())).collect();
    let times = collect_scheduled_times(runs.keys());
    read_records(history, &times, &mut runs, false)?;

    let partial_runs =
        runs.iter().filter(|(_, tasks)| tasks.values().any(TaskHistory::has_inherited_success));
    let times = collect_scheduled_times(partial_runs.map(|(launch, _)| launch));
    let mut sources = BTreeMap::new();
    read_records(history, &times, &mut sources, true)?;
    for (launch, tasks) in &mut runs {
        for (name, task) in tasks.iter_mut().filter(|(_, task)| task.has_inherited_success()) {
            let scheduled = LaunchName::from_schedule(launch.job.clone(), launch.scheduled_at);
            let source = (sources.range(scheduled..launch.clone()).rev())
                .filter(|(other, _)| other.is_scheduled_or_backfill())
                .filter_map(|(_, other_tasks)| other_tasks.get(name))
                .find(|other| !other.has_inherited_success());
            task.inherited_attempts = source
                .into_iter()
                .flat_map(TaskHistory::list_completed_attempts)
                .cloned()
                .collect();
        }
    }
    Ok(runs)
}

fn collect_scheduled_times<'a>(
    launches: impl Iterator<Item = &'a LaunchName>,
) -> ScheduledTimesByJob {
    let mut times = ScheduledTimesByJob::new();
    for launch in launches {
        times.entry(launch.job.clone()).or_default().insert(launch.scheduled_at);
    }
    times
}

/// Adds the records at `times` to the launches in `runs`. If `adds_launches` is true, also adds the other launches at `times`.
fn read_records(
    history: &dyn HistoryLookup,
    times: &ScheduledTimesByJob,
    runs: &mut BTreeMap<LaunchName, TaskHistoryMap>,
    adds_launches: bool,
) -> Result<(), LookupError> {
    if times.is_empty() {
        return Ok(());
    }
    let filter = LaunchFilter::Times(times);
    for record in history.scan_tasks(filter.into()) {
        let record = record?;
        if adds_launches {
            runs.entry(record.launch.clone()).or_default();
        }
        let Some(tasks) = runs.get_mut(&record.launch) else { continue };
        let task = tasks.entry(record.task.clone()).or_insert_with(|| {
            let (attempts, first_generations, inherited_attempts) = Default::default();
            TaskHistory { latest: record.clone(), attempts, first_generations, inherited_attempts }
        });
        if record.first_generation > 0 {
            task.first_generations.insert(record.try_number, record.first_generation);
        }
        if task.latest.try_number < record.try_number {
            task.latest = record;
        }
    }
    for attempt in history.scan_attempts(filter) {
        let attempt = attempt?;
        if let Some(tasks) = runs.get_mut(&attempt.launch)
            && let Some(task) = tasks.get_mut(&attempt.task)
        {
            task.attempts.push(attempt);
        }
    }
    for task in runs.values_mut().flat_map(TaskHistoryMap::values_mut) {
        task.attempts.sort_by_key(|attempt| (attempt.try_number, attempt.attempt));
    }
    Ok(())
}
