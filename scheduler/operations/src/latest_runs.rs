//! Finds the latest try of each scheduled time.

use std::collections::{BTreeMap, BTreeSet};

use stagger_model::lookup::{
    HistoryLookup, LaunchFilter, LookupError, RunRecord, ScheduledTimesByJob,
};
use stagger_model::{LaunchName, RunRow, RunState, Timestamp, TryRecord};

#[derive(Clone, Debug)]
pub struct LatestRun {
    pub record: RunRecord,
    /// The `queued_at` of the launch's first try, or `None` if that row has expired.
    pub first_queued_at: Option<Timestamp>,
}

/// Returns the latest try of each scheduled time in `records`, ordered by job and scheduled time.
///
/// The tries of one launch are ordered by `try_number`, because `queued_at` can decrease after `stagger cluster confirm-clock`.
/// If a scheduled launch and backfill launches share a scheduled time, the launch whose last try has the greatest `queued_at` is returned.
/// A triggered launch is never superseded.
pub fn collect_latest_runs(
    records: impl Iterator<Item = Result<RunRecord, LookupError>>,
) -> Result<Vec<LatestRun>, LookupError> {
    let mut last_tries = BTreeMap::<LaunchName, RunRecord>::new();
    let mut first_queue_times = BTreeMap::new();
    for record in records {
        let record = record?;
        if record.try_number == 1 {
            first_queue_times.insert(record.launch.clone(), record.queued_at);
        }
        if last_tries.get(&record.launch).is_none_or(|last| last.try_number < record.try_number) {
            last_tries.insert(record.launch.clone(), record);
        }
    }

    let mut latest_runs = BTreeMap::<LaunchName, LatestRun>::new();
    for (launch, record) in last_tries {
        let first_queued_at = first_queue_times.get(&launch).copied();
        let key = get_work_name(&launch);
        if latest_runs
            .get(&key)
            .is_none_or(|run| get_recency_key(&run.record) < get_recency_key(&record))
        {
            latest_runs.insert(key, LatestRun { record, first_queued_at });
        }
    }
    Ok(latest_runs.into_values().collect())
}

/// Like [`collect_latest_runs`], but returns only the runs in `state`, if it is set. A run also counts as failed if all tries after a
/// failed one were cancelled, because the failure remains unrepaired.
pub fn select_latest_runs(
    records: Vec<RunRecord>,
    state: Option<RunState>,
) -> Result<Vec<LatestRun>, LookupError> {
    let mut failed_work = BTreeSet::new();
    if state == Some(RunState::Failed) {
        let uncancelled_records =
            records.iter().filter(|record| record.state != RunState::Cancelled);
        let mut failed_runs = collect_latest_runs(uncancelled_records.cloned().map(Ok))?;
        failed_runs.retain(|run| run.record.state == RunState::Failed);
        failed_work.extend(failed_runs.iter().map(|run| get_work_name(&run.record.launch)));
    }
    let mut runs = collect_latest_runs(records.into_iter().map(Ok))?;
    runs.retain(|LatestRun { record, .. }| {
        state.is_none_or(|state| record.state == state)
            || failed_work.contains(&get_work_name(&record.launch))
    });
    Ok(runs)
}

/// Returns one name for a scheduled launch and all backfills of its time.
pub(crate) fn get_work_name(launch: &LaunchName) -> LaunchName {
    let suffix = launch.suffix.filter(|_| !launch.is_scheduled_or_backfill());
    LaunchName { suffix, ..launch.clone() }
}

/// Removes from `runs` each try for which [`TryRecord::is_replaced`] is true.
pub fn remove_replaced_tries(
    history: &dyn HistoryLookup,
    runs: &mut Vec<RunRow>,
) -> Result<(), LookupError> {
    let mut times = ScheduledTimesByJob::new();
    for RunRow { launch, .. } in runs.iter().filter(|run| run.finished_at.is_some()) {
        times.entry(launch.job.clone()).or_default().insert(launch.scheduled_at);
    }
    if times.is_empty() {
        return Ok(());
    }
    let get_key = |launch: &LaunchName| (launch.scheduled_at, launch.job.clone());
    let mut tries_by_time = BTreeMap::<_, Vec<_>>::new();
    for record in history.scan_runs(LaunchFilter::Times(&times).into()) {
        let record = TryRecord::from(&record?);
        tries_by_time.entry(get_key(&record.launch)).or_default().push(record);
    }
    runs.retain(|run| {
        let tries = tries_by_time.get(&get_key(&run.launch));
        tries.is_none_or(|tries| !TryRecord::from(run).is_replaced(tries.iter()))
    });
    Ok(())
}

fn get_recency_key(record: &RunRecord) -> impl Ord + use<> {
    TryRecord::from(record).get_recency_key()
}
