//! Classifies one job's due times as launches or skips.

use std::collections::VecDeque;
use std::time::Duration;

use stagger_model::{CatchupPolicy, SkipReason, Timestamp};

use crate::decision::ScheduleAction;
use crate::job::ScheduledJob;
use crate::plan::{OccurrenceRange, ScheduleOccurrence, SchedulePlan, SchedulePlanner};
use crate::{Timetable, UpstreamScope};

/// The shortest outage for which counting occurrences by whole minutes is faster than searching for each occurrence.
const MIN_FAST_PATH_OUTAGE: Duration = Duration::from_secs(120);

/// One team's remaining share of a log entry. Times that do not fit remain due for the next entry.
pub(crate) struct DecisionBudget {
    pub remaining_actions: usize,
    pub remaining_searches: usize,
    /// Can exceed the initial `remaining_actions` by the weight of one launch.
    pub consumed_weight: usize,
}

impl DecisionBudget {
    pub fn is_exhausted(&self) -> bool {
        self.remaining_actions == 0 || self.remaining_searches == 0
    }
}

/// Returns at least one action if a time of `job` is due, and subtracts the actions from `budget`.
pub(crate) fn decide_actions(
    job: &ScheduledJob,
    plan: &SchedulePlan,
    planner: &mut SchedulePlanner,
    now: Timestamp,
    timetable: &Timetable,
    budget: &mut DecisionBudget,
) -> Vec<ScheduleAction> {
    let actions = list_actions(job, plan, planner, now, timetable, budget);
    let weight: usize = actions.iter().map(|action| action.compute_weight(count_tasks(job))).sum();
    budget.consumed_weight += weight;
    budget.remaining_actions = budget.remaining_actions.saturating_sub(weight);
    actions
}

fn count_tasks(job: &ScheduledJob) -> usize {
    job.spec.pipeline.as_ref().map_or(0, |pipeline| pipeline.tasks.len())
}

fn list_actions(
    job: &ScheduledJob,
    plan: &SchedulePlan,
    planner: &mut SchedulePlanner,
    now: Timestamp,
    timetable: &Timetable,
    budget: &mut DecisionBudget,
) -> Vec<ScheduleAction> {
    let spec = &job.spec;
    let (max_late_launches, late_reason) = match spec.catchup {
        CatchupPolicy::All => (spec.max_backlog as usize, SkipReason::Backlog),
        CatchupPolicy::Latest => (1, SkipReason::Late),
        CatchupPolicy::None => (0, SkipReason::Late),
    };
    let mut builder = ActionListBuilder {
        job,
        plan,
        timetable,
        previous_scheduled_at: job.previous_scheduled_at,
        actions: Vec::new(),
    };
    // Each element is `(occurrence, is_late)`. A late occurrence is skipped once `max_late_launches` late occurrences follow it.
    let mut pending: VecDeque<(ScheduleOccurrence, bool)> = VecDeque::new();
    let (mut late_count, mut on_time_count) = (0, 0);

    let skipped_until = builder.skip_whole_minutes(now, max_late_launches, late_reason, budget);
    if budget.remaining_searches == 0 && !builder.actions.is_empty() {
        return builder.actions;
    }
    let is_due = |occurrence: &ScheduleOccurrence| job.is_removed() || occurrence.planned_at <= now;
    for occurrence in job
        .iter_occurrences(plan, planner)
        .skip_occurrences_through(skipped_until)
        .take_while(is_due)
    {
        if occurrence.scheduled_at <= timetable.get_restored_at() {
            builder.push_skip(occurrence, SkipReason::Restored);
        } else if let Some(pause) =
            job.pause.as_ref().filter(|pause| occurrence.planned_at <= pause.until)
        {
            builder.push_skip(occurrence, pause.reason);
        } else {
            let is_late =
                on_time_count == 0 && now.get_duration_since(occurrence.planned_at) > spec.grace;
            *if is_late { &mut late_count } else { &mut on_time_count } +=
                usize::from(!occurrence.is_excepted);
            pending.push_back((occurrence, is_late));
            while let Some((first, _)) = pending
                .pop_front_if(|(first, _)| first.is_excepted || late_count > max_late_launches)
            {
                late_count -= usize::from(!first.is_excepted);
                builder.push_skip(first, late_reason);
            }
            if on_time_count >= budget.remaining_actions {
                break;
            }
        }
        budget.remaining_searches = budget.remaining_searches.saturating_sub(1);
        if budget.remaining_searches == 0 && on_time_count == 0 && !builder.actions.is_empty() {
            // Return only the skips, since the pending occurrences may still become skips.
            return builder.actions;
        }
    }

    let mut launch_weight = 0;
    for (occurrence, is_late) in pending {
        if launch_weight >= budget.remaining_actions {
            return builder.actions;
        } else if occurrence.is_excepted {
            builder.push_skip(occurrence, SkipReason::Excepted)
        } else {
            builder.push_launch(occurrence, is_late, planner);
            let launch = builder.actions.last();
            launch_weight += launch.map_or(0, |launch| launch.compute_weight(count_tasks(job)));
        }
    }
    if job.is_removed() {
        builder.actions.push(ScheduleAction::DeleteJob);
    }
    builder.actions
}

struct ActionListBuilder<'a> {
    job: &'a ScheduledJob,
    plan: &'a SchedulePlan,
    timetable: &'a Timetable,
    previous_scheduled_at: Option<Timestamp>,
    actions: Vec<ScheduleAction>,
}

impl ActionListBuilder<'_> {
    fn push_launch(
        &mut self,
        occurrence: ScheduleOccurrence,
        is_late: bool,
        planner: &mut SchedulePlanner,
    ) {
        let ScheduleOccurrence { scheduled_at, planned_at, placement, .. } = occurrence;
        let start = self.previous_scheduled_at.replace(scheduled_at);
        let window = self.job.spec.pipeline.as_ref().map(|pipeline| {
            let interval =
                self.job.compute_launch_interval(planner, self.plan, start, scheduled_at);
            self.timetable
                .compute_run_window(
                    planner,
                    &self.job.name,
                    pipeline,
                    interval,
                    scheduled_at,
                    UpstreamScope::SinceApplied,
                )
                .into()
        });
        self.actions.push(ScheduleAction::Launch {
            scheduled_at,
            planned_at,
            placement,
            is_late,
            window,
        });
    }

    /// Skips late occurrences one minute at a time, which avoids a search for each time of a per-second schedule after a
    /// long outage. Returns the last skipped time, or the job's cursor if none was skipped.
    fn skip_whole_minutes(
        &mut self,
        now: Timestamp,
        max_late_launches: usize,
        reason: SkipReason,
        budget: &mut DecisionBudget,
    ) -> Timestamp {
        let (job, plan) = (self.job, self.plan);
        let (late_threshold, mut until) = (now - job.spec.grace - plan.get_offset(), job.cursor);
        let can_use_fast_path = job.retired_timings.is_empty()
            && job.pause.as_ref().is_none_or(|pause| pause.until < job.cursor)
            && self.timetable.get_restored_at() <= job.cursor;
        if !can_use_fast_path
            || late_threshold.get_duration_since(job.cursor) < MIN_FAST_PATH_OUTAGE
        {
            return until;
        }
        let (mut pending, mut late_count) = (VecDeque::new(), 0);
        for minute in
            plan.iter_minute_ranges(job.cursor).take_while(|minute| minute.last < late_threshold)
        {
            late_count += minute.count as usize;
            pending.push_back(minute);
            while let Some(oldest) = pending
                .pop_front_if(|oldest| late_count - oldest.count as usize >= max_late_launches)
            {
                (late_count, until) = (late_count - oldest.count as usize, oldest.last);
                self.push_skipped_range(oldest, reason);
            }
            budget.remaining_searches = budget.remaining_searches.saturating_sub(1);
            if budget.remaining_searches == 0 && until > job.cursor {
                break;
            }
        }
        until
    }

    fn push_skip(&mut self, first: ScheduleOccurrence, reason: SkipReason) {
        self.push_skipped_range(
            OccurrenceRange { first, last: first.scheduled_at, count: 1 },
            reason,
        );
    }

    fn push_skipped_range(
        &mut self,
        OccurrenceRange { first, last, count: times }: OccurrenceRange,
        reason: SkipReason,
    ) {
        let ScheduleOccurrence { scheduled_at: first, planned_at, placement, is_excepted } = first;
        let (times, reason) =
            (times.into(), if is_excepted { SkipReason::Excepted } else { reason });
        self.previous_scheduled_at =
            if is_excepted { self.previous_scheduled_at } else { Some(last) };
        match self.actions.last_mut() {
            Some(ScheduleAction::Skip {
                last: end,
                times: total_count,
                reason: previous_reason,
                ..
            }) if *previous_reason == reason => (*end, *total_count) = (last, *total_count + times),
            _ => self.actions.push(ScheduleAction::Skip {
                first,
                last,
                times,
                planned_at,
                placement,
                reason,
            }),
        }
    }
}
