//! Finds the past times of upstream jobs that `after` requires, and that nothing will launch.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::civil::Date;
use stagger_engine::{AwaitedTimes, Engine};
use stagger_model::{
    AwaitedRunStatus, JobName, LaunchName, ScheduledTimeRange, Team, Timestamp, UpstreamDependency,
};
use stagger_state::{Backfill, BackfillSpec, ReplicatedState};
use stagger_timetable::{SchedulePlan, SchedulePlanner};

use crate::responses::MissingUpstream;

const SECOND: Duration = Duration::from_secs(1);

/// Returns the first scheduled time at or after `time`, whose run covers `time`.
fn find_covering_time(plan: &SchedulePlan, time: Timestamp) -> Option<Timestamp> {
    Some(plan.find_next_occurrence(time - SECOND)?.scheduled_at)
}

fn compute_date(plan: &SchedulePlan, scheduled_at: Timestamp) -> Date {
    plan.build_scheduled_interval(None, scheduled_at).date
}

/// Checks the spans of one upstream job, which must be in ascending order for each dependency.
struct UpstreamChecker<'a> {
    plan: SchedulePlan,
    /// The job's schedule launches only the times after this one.
    cursor: Timestamp,
    active_times: BTreeSet<Timestamp>,
    /// The time at which each dependency's previous search stopped. The spans of `after: previous` all have the same start.
    resume_times: BTreeMap<&'a UpstreamDependency, Timestamp>,
    /// The index of the backfill, and the scheduled time, of each run that would wait.
    waiting_run_times: BTreeSet<(usize, Timestamp)>,
    required_times: Option<ScheduledTimeRange>,
}

impl<'a> UpstreamChecker<'a> {
    fn new(state: &ReplicatedState, job: &JobName, backfills: &[&BackfillSpec]) -> Option<Self> {
        let definition = state.timetable.get_job(job)?;
        let mut active_times = state.list_active_scheduled_times(job);
        for backfill in backfills.iter().filter(|backfill| backfill.job == *job) {
            active_times.extend(backfill.times.iter().map(|(time, _)| *time));
        }
        Some(Self {
            plan: definition.build_plan(&mut SchedulePlanner::default()),
            cursor: definition.get_cursor(),
            active_times,
            resume_times: BTreeMap::new(),
            waiting_run_times: BTreeSet::new(),
            required_times: None,
        })
    }

    fn find_missing_time(
        &mut self,
        engine: &Engine,
        upstream: &'a UpstreamDependency,
        ScheduledTimeRange { first, last }: ScheduledTimeRange,
    ) -> Option<Timestamp> {
        let start = self.resume_times.entry(upstream).or_insert(first);
        *start = first.max(*start);
        loop {
            let span = ScheduledTimeRange { first: *start, last };
            let unmet_time = engine.find_unmet_upstream_time(upstream, span)?;
            let time = find_covering_time(&self.plan, unmet_time)?;
            match self.active_times.range(unmet_time..=time).next() {
                Some(&active_time) => *start = active_time + SECOND,
                None => return (time <= self.cursor).then_some(time),
            }
        }
    }

    fn record_waiting_run(
        &mut self,
        run_time: (usize, Timestamp),
        first: Timestamp,
        last: Timestamp,
    ) {
        self.waiting_run_times.insert(run_time);
        let times = self.required_times.get_or_insert(ScheduledTimeRange { first, last: first });
        (times.first, times.last) = (times.first.min(first), times.last.max(first).max(last));
    }
}

pub(super) fn list_missing_upstreams(
    state: &ReplicatedState,
    backfills: &[&BackfillSpec],
) -> Vec<MissingUpstream> {
    let mut checkers = BTreeMap::<_, Option<UpstreamChecker>>::new();
    for (backfill_index, backfill) in backfills.iter().enumerate() {
        checkers.values_mut().flatten().for_each(|checker| checker.resume_times.clear());
        for (run_time, window) in &backfill.times {
            for (upstream, span) in &window.upstream {
                let create_checker = || UpstreamChecker::new(state, &upstream.job, backfills);
                if let Some(checker) = checkers.entry(&upstream.job).or_insert_with(create_checker)
                    && let Some(time) = checker.find_missing_time(&state.engine, upstream, *span)
                {
                    checker.record_waiting_run((backfill_index, *run_time), time, span.last);
                }
            }
        }
    }
    let build_response = |(job, checker): (&JobName, Option<UpstreamChecker>)| {
        let UpstreamChecker { plan, waiting_run_times, required_times, .. } = checker?;
        let ScheduledTimeRange { first, last } = required_times?;
        Some(MissingUpstream {
            job: job.clone(),
            team: Team::from_job(job),
            waiting_runs: waiting_run_times.len(),
            first_date: compute_date(&plan, first),
            last_date: compute_date(&plan, last),
        })
    };
    checkers.into_iter().filter_map(build_response).collect()
}

/// Returns the launch of `job` that covers `time`, if it is past and neither the schedule nor a backfill will make it.
/// The caller checks that no open or finished run covers `time`.
pub fn find_missing_launch(
    state: &ReplicatedState,
    planner: &mut SchedulePlanner,
    job: &JobName,
    time: Timestamp,
    now: Timestamp,
) -> Option<LaunchName> {
    let definition = state.timetable.get_job(job)?;
    // The cursor has not reached a time that is not due, or that a spread or a catch-up delays. It stops during a pause.
    let (cursor, is_paused) = (definition.get_cursor(), definition.is_paused());
    if time > cursor && !is_paused {
        return None;
    }
    let occurrence = definition.build_plan(planner).find_next_occurrence(time - SECOND)?;
    let is_past = occurrence.scheduled_at <= cursor || (is_paused && occurrence.planned_at <= now);
    let mut backfills = state.list_pending_backfills().filter(|(_, backfill)| backfill.job == *job);
    let is_pending = backfills.any(|(_, Backfill { pending_times, .. })| {
        let (Ok(index) | Err(index)) = pending_times.binary_search_by_key(&time, |&(time, _)| time);
        (pending_times.get(index))
            .is_some_and(|(end, window)| window.interval.start < time || *end == time)
    });
    (is_past && !is_pending)
        .then(|| LaunchName::from_schedule(job.clone(), occurrence.scheduled_at))
}

/// Returns a suffix for the reason of a run that waits for `times`. It is empty unless the reason omits the time that has not launched.
pub fn describe_missing_run(state: &ReplicatedState, times: &AwaitedTimes) -> String {
    let job = state.timetable.get_job(&times.job);
    let job = job.filter(|_| times.status == AwaitedRunStatus::IntervalNotLaunched);
    let plan = job.map(|job| job.build_plan(&mut SchedulePlanner::default()));
    let suffix = plan.and_then(|plan| {
        let time = find_covering_time(&plan, times.first)?;
        let date = compute_date(&plan, time);
        Some(format!(
            " (the first missing run has the data date {date}, and is scheduled at {time})"
        ))
    });
    suffix.unwrap_or_default()
}
