//! Finds the command that releases a run that waits for `after`.

use std::time::Duration;

use stagger_engine::AwaitedTimes;
use stagger_model::lookup::{HistoryLookup, LaunchFilter, LookupError, RunRecord};
use stagger_model::{AwaitedRunStatus, LaunchName, Remedy, RunState, Timestamp};
use stagger_state::ReplicatedState;
use stagger_timetable::SchedulePlanner;

use crate::latest_runs::collect_latest_runs;

/// Lists the latest try of each scheduled time from `times.first`. Triggered launches satisfy no `after`, so they are omitted.
fn list_upstream_runs(
    history: &dyn HistoryLookup,
    times: &AwaitedTimes,
) -> Result<impl Iterator<Item = RunRecord> + use<>, LookupError> {
    let filter = LaunchFilter::Job { job: &times.job, first: times.first, last: Timestamp::MAX };
    let runs = collect_latest_runs(history.scan_runs(filter.into()))?.into_iter();
    Ok(runs.map(|run| run.record).filter(|run| run.launch.is_scheduled_or_backfill()))
}

/// Returns the open or failed run that `times` waits for. Returns `None` if that run has not launched, or its history has expired.
pub fn find_awaited_run(
    history: &dyn HistoryLookup,
    times: &AwaitedTimes,
) -> Result<Option<LaunchName>, LookupError> {
    if times.status != AwaitedRunStatus::Failed {
        return Ok(times.open_run.clone());
    }
    let failed_run = list_upstream_runs(history, times)?
        .find(|run| matches!(run.state, RunState::Failed | RunState::Cancelled));
    Ok(failed_run.map(|run| run.launch))
}

/// Returns `None` if the engine's own remedy applies.
pub fn find_upstream_remedy(
    state: &ReplicatedState,
    history: &dyn HistoryLookup,
    times @ AwaitedTimes { job, first, last, status, .. }: &AwaitedTimes,
) -> Result<Option<Remedy>, LookupError> {
    let Some(definition) = state.timetable.get_job(job) else { return Ok(None) };
    if matches!(status, AwaitedRunStatus::Open(_)) {
        return Ok(None);
    }
    let mut backfills = state.list_pending_backfills().filter(|(_, backfill)| backfill.job == *job);
    if let Some((number, backfill)) = backfills.find(|(_, backfill)| {
        backfill
            .pending_times
            .iter()
            .any(|(time, window)| window.interval.start < *first && first <= time)
    }) {
        return Ok(Some(match state.is_backfill_paused(backfill) {
            true => Remedy::ResumeBackfill { job: job.clone(), number },
            false => Remedy::WaitForBackfill { job: job.clone(), number },
        }));
    }

    if *status == AwaitedRunStatus::Failed {
        return Ok(find_awaited_run(history, times)?.map(|launch| Remedy::RerunUpstream { launch }));
    }
    if let Some(RunRecord { launch, .. }) = list_upstream_runs(history, times)?
        .next()
        .filter(|run| run.state == RunState::Succeeded && run.interval_start < *first)
    {
        return Ok(Some(Remedy::MarkSucceeded { launch }));
    }

    // After an edit of the schedule, the run that covers a time may be scheduled later.
    let plan = definition.build_plan(&mut SchedulePlanner::default());
    let find_covering_time = |&time: &Timestamp| {
        Some(plan.find_next_occurrence(time - Duration::from_secs(1))?.scheduled_at)
    };
    Ok(find_covering_time(first).map(|time| match time <= definition.get_cursor() {
        true => {
            let last = find_covering_time(last).unwrap_or(*last);
            Remedy::BackfillTimes { job: job.clone(), from: time, to: last }
        }
        false => Remedy::WaitForLaunch { job: job.clone(), time },
    }))
}
