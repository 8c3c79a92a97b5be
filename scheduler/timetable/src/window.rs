//! Computes the scheduled times of upstream jobs that a run depends on.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::ToSpan;
use stagger_model::{
    DataInterval, JobName, Pipeline, RunWindow, ScheduledTimeRange, ShiftDirection, Timestamp,
    UpstreamDependency,
};

use crate::{SchedulePlan, SchedulePlanner, ScheduledJob, Timetable};

const SECOND: Duration = Duration::from_secs(1);
/// Five days of the preceding week and of the following week. A schedule for alternate days has at most eight.
const MIN_USUAL_DAYS: usize = 10;

/// Whether a run also depends on scheduled times from before its upstream job was first applied.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum UpstreamScope {
    /// Excludes the times before the upstream job's `applied_at`. They never launched, so the run would wait indefinitely.
    SinceApplied,
    /// Includes the times before the upstream job's `applied_at`, since they are also being backfilled.
    AllHistory,
}

impl Timetable {
    pub fn compute_run_window(
        &self,
        planner: &mut SchedulePlanner,
        job_name: &JobName,
        pipeline: &Pipeline,
        interval: DataInterval,
        end: Timestamp,
        scope: UpstreamScope,
    ) -> RunWindow {
        let compute_span = |upstream: &UpstreamDependency| {
            let job = self.get_job(&upstream.job)?;
            let plan = planner.build_validated_plan(&job.name, &job.spec.timing);
            // A job without a schedule has an empty interval, so it depends on the latest upstream time.
            let start = if upstream.latest { end } else { interval.start };
            let mut span = plan.find_awaited_times(start, end)?;
            if scope == UpstreamScope::SinceApplied && span.first <= job.applied_at {
                span.first = plan.find_next_occurrence(job.applied_at)?.scheduled_at;
            }
            Some((upstream.clone(), job.build_span(planner, &plan, span)?))
        };
        let dependencies: BTreeSet<_> = pipeline.iter_upstreams().collect();
        let mut upstream: Vec<_> = dependencies.into_iter().filter_map(compute_span).collect();
        if pipeline.depends_on_previous_run()
            && let Some(span) =
                self.compute_span_since_start(planner, job_name, interval.start.min(end - SECOND))
        {
            upstream.push((UpstreamDependency::from_job(job_name.clone()), span));
            upstream.sort_by(|(left, _), (right, _)| left.cmp(right));
        }
        RunWindow { interval, upstream }
    }

    /// Returns the span of `job`'s scheduled times from its `start` through `until`.
    fn compute_span_since_start(
        &self,
        planner: &mut SchedulePlanner,
        job: &JobName,
        until: Timestamp,
    ) -> Option<ScheduledTimeRange> {
        let job = self.get_job(job)?;
        let start = job.spec.timing.calendar.as_ref()?.start?;
        let plan = planner.build_validated_plan(&job.name, &job.spec.timing);
        let (first, last) = (
            plan.find_next_occurrence(start - SECOND)?.scheduled_at,
            plan.find_latest_scheduled_time(until)?,
        );
        job.build_span(planner, &plan, ScheduledTimeRange { first, last })
    }
}

impl ScheduledJob {
    /// Replaces a last time that was never scheduled with its former time. Returns `None` if `span` is empty.
    fn build_span(
        &self,
        planner: &mut SchedulePlanner,
        plan: &SchedulePlan,
        span: ScheduledTimeRange,
    ) -> Option<ScheduledTimeRange> {
        (span.first <= span.last).then(|| {
            let last = self.find_former_time(planner, plan, span.last);
            ScheduledTimeRange { first: span.first.min(last), last }
        })
    }
}

impl SchedulePlan {
    /// Returns the scheduled times that a downstream run with the interval `(start, end]` waits for.
    fn find_awaited_times(&self, start: Timestamp, end: Timestamp) -> Option<ScheduledTimeRange> {
        let find_next_time = |after| self.find_next_occurrence(after).map(|next| next.scheduled_at);
        let latest = self.find_latest_scheduled_time(end);
        let latest_in_interval = latest.filter(|&latest| start < latest);
        let omits_time = match self.find_next_cron_time(latest_in_interval.unwrap_or(start)) {
            // The cron expression has a time that is not scheduled, so the calendar has excepted it.
            Some(time) if time <= end => self.get_shift() != Some(ShiftDirection::Earlier),
            _ => latest_in_interval.is_none() && self.usually_has_time_between(start, end),
        };
        let last = if omits_time {
            find_next_time(end).or(latest)
        } else {
            latest.or_else(|| find_next_time(end))
        }?;
        let first = latest_in_interval.and_then(|_| find_next_time(start)).unwrap_or(last);
        Some(ScheduledTimeRange { first, last })
    }

    /// Distinguishes a weekend from a schedule that is less frequent: tests the same times of day on the surrounding days.
    fn usually_has_time_between(&self, start: Timestamp, end: Timestamp) -> bool {
        let add_days = |time: Timestamp, day_count: i64| {
            let zone = self.get_time_zone();
            let wall_time = zone.to_datetime(time.to_jiff()).checked_add(day_count.days()).ok()?;
            Some(Timestamp::from_seconds(zone.to_timestamp(wall_time).ok()?.as_second()))
        };
        let has_time = |&day_count: &i64| {
            let next_time =
                add_days(start, day_count).and_then(|start| self.find_next_cron_time(start));
            next_time.zip(add_days(end, day_count)).is_some_and(|(time, end)| time <= end)
        };
        start < end && (-7..=7).filter(has_time).count() >= MIN_USUAL_DAYS
    }
}
