//! Determines from history which scheduled times of a job have succeeded. Every `times` parameter is sorted.

use std::collections::BTreeSet;
use std::time::Duration;

use stagger_model::lookup::{HistoryLookup, LaunchFilter, RunRecord};
use stagger_model::{JobName, RunState, SkipReason, Timestamp};
use stagger_timetable::{SchedulePlan, ScheduledInterval};

use crate::error::{OperationError, Result};
use crate::history_gap::find_history_gap;
use crate::latest_runs::collect_latest_runs;

/// How far beyond a range to search for a run that covers its end.
const MAX_COVERING_DISTANCE: Duration = Duration::from_hours(24);

pub struct JobHistoryReader<'a> {
    pub history: &'a dyn HistoryLookup,
    pub job: &'a JobName,
    /// A job without tasks has no runs, so each of its launches counts as a success.
    pub has_tasks: bool,
}

impl JobHistoryReader<'_> {
    /// Returns the scheduled times of the sorted `intervals` that have succeeded or can still succeed. An interval of less than
    /// a day also counts if it is within the interval of such a run, which had a less frequent schedule.
    pub fn read_succeeded_scheduled_times(
        &self,
        intervals: &[ScheduledInterval],
    ) -> Result<BTreeSet<Timestamp>> {
        let Some((first, last)) = intervals.first().zip(intervals.last()) else {
            return Ok(BTreeSet::new());
        };
        let filter = LaunchFilter::Job {
            job: self.job,
            first: first.end,
            last: last.end + MAX_COVERING_DISTANCE,
        };
        let mut times = BTreeSet::new();
        if !self.has_tasks {
            for launch in self.history.scan_launches(filter) {
                let launch = launch?;
                times.extend(launch.is_scheduled_or_backfill().then_some(launch.scheduled_at));
            }
            return Ok(times);
        }
        let runs = collect_latest_runs(self.history.scan_runs(filter.into()))?;
        let runs =
            runs.iter().map(|run| &run.record).filter(|run| run.launch.is_scheduled_or_backfill());
        let run_times = BTreeSet::from_iter(runs.clone().map(|run| run.launch.scheduled_at));
        for run in runs.filter(|run| !matches!(run.state, RunState::Failed | RunState::Cancelled)) {
            let index = intervals.partition_point(|interval| interval.start < run.interval_start);
            let covered_intervals = intervals[index..]
                .iter()
                .take_while(|interval| interval.end < run.launch.scheduled_at);
            let covered_intervals = covered_intervals
                .filter(|interval| !interval.has_own_date() && !run_times.contains(&interval.end));
            times.extend(
                covered_intervals.map(|interval| interval.end).chain([run.launch.scheduled_at]),
            );
        }
        Ok(times)
    }

    /// Returns the interval of each scheduled time from `first` to `last` that has launched. A launch without a run has no
    /// recorded interval, so it gets the one that `schedule` has nearest to it.
    pub fn read_intervals(
        &self,
        schedule: &SchedulePlan,
        first: Timestamp,
        last: Timestamp,
    ) -> Result<Vec<ScheduledInterval>> {
        let filter = LaunchFilter::Job { job: self.job, first, last };
        let mut intervals = Vec::new();
        if self.has_tasks {
            for run in self.history.scan_runs(filter.into()) {
                let RunRecord { launch, interval_start: start, date, .. } = run?;
                let interval = ScheduledInterval { start, end: launch.scheduled_at, date };
                intervals.extend(launch.is_scheduled_or_backfill().then_some(interval));
            }
        } else {
            for launch in self.history.scan_launches(filter) {
                let launch = launch?;
                let interval = launch
                    .is_scheduled_or_backfill()
                    .then(|| estimate_interval(schedule, launch.scheduled_at));
                intervals.extend(interval);
            }
        }
        Ok(intervals)
    }

    /// Fails if any of `times` may have a row that has expired or is lost.
    pub fn reject_scheduled_times_in_history_gap(&self, times: &[Timestamp]) -> Result<()> {
        let table = if self.has_tasks { "runs" } else { "launches" };
        if let Some(&time) = times.first()
            && let Some(gap) = find_history_gap(self.history.get_manifest(), &[table], time)
        {
            return Err(OperationError::TimeInHistoryGap { job: self.job.clone(), time, gap });
        }
        Ok(())
    }

    /// Fails if a restore skipped any of `times`. The original cluster may have run a skipped time after the backup was taken.
    pub fn reject_scheduled_times_after_backup(&self, times: &[Timestamp]) -> Result<()> {
        if times.is_empty() {
            return Ok(());
        }
        for skipped_range in self.history.scan_skips(self.job, SkipReason::Restored) {
            let skipped_range = skipped_range?;
            let index = times.partition_point(|time| time < skipped_range.start());
            if let Some(&time) = times.get(index).filter(|time| skipped_range.contains(time)) {
                return Err(OperationError::TimeAfterBackup { job: self.job.clone(), time });
            }
        }
        Ok(())
    }
}

/// Returns an interval that ends at `end`, and has the length of the interval of the nearest time of `schedule`.
fn estimate_interval(schedule: &SchedulePlan, end: Timestamp) -> ScheduledInterval {
    let next_time = schedule.find_next_occurrence(end).map(|next| next.scheduled_at);
    let times = schedule.find_latest_scheduled_time(end).into_iter().chain(next_time);
    let nearest_time = times.min_by_key(|time| time.as_seconds().abs_diff(end.as_seconds()));
    let length = schedule.build_scheduled_interval(None, nearest_time.unwrap_or(end)).get_length();
    schedule.build_scheduled_interval(Some(end - length), end)
}
