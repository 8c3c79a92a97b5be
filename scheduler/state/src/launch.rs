//! Commits launches: adds each launch to the outbox and opens its run.

use std::sync::Arc;

use minicbor::{Decode, Encode};
use stagger_engine::{PriorityClass, RunArguments, RunLaunchSpec};
use stagger_model::{
    HistoryEvent, JobName, JobSpec, Launch, LaunchCause, LaunchName, LaunchRow, LaunchSuffix,
    Placement, Reason, RunParameters, RunWindow, SkipReason, SkippedLaunchRange, Team, Timestamp,
};
use stagger_timetable::{
    ScheduleAction, ScheduleDecision, SchedulePlanner, Timetable, UpstreamScope,
};

use super::alert_routing::create_skip_alert;
use super::{ChangeOutcome, CommandError, ReplicatedState};

/// A launch that a user or a NATS message requests.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct TriggerRequest {
    #[n(0)]
    pub job: JobName,
    #[n(1)]
    pub arguments: RunArguments,
    /// The run's time window, which the leader sets when it proposes the entry.
    #[n(2)]
    pub window: RunWindow,
}

impl TriggerRequest {
    pub fn new(job: JobName, arguments: RunArguments) -> Self {
        Self { job, arguments, window: RunWindow::default() }
    }

    /// Sets `window` for a launch at `at`.
    pub fn set_window(
        &mut self,
        timetable: &Timetable,
        planner: &mut SchedulePlanner,
        at: Timestamp,
    ) {
        if let Some(job) = timetable.get_job(&self.job)
            && let Some(pipeline) = &job.spec.pipeline
            && let Ok(plan) = planner.build_plan(&job.name, &job.spec.timing)
        {
            let (interval, scope) = (plan.compute_interval(None, at), UpstreamScope::SinceApplied);
            self.window =
                timetable.compute_run_window(planner, &job.name, pipeline, interval, at, scope);
        }
    }
}

impl ReplicatedState {
    pub(super) fn apply_decision(
        &mut self,
        decision: ScheduleDecision,
        events: &mut Vec<HistoryEvent>,
    ) {
        let previous_time = self.timetable.get_previous_time(&decision);
        let Some((job, spec)) = self
            .timetable
            .advance_cursor(&decision)
            .map(|job| (job.name.clone(), job.spec.clone()))
        else {
            return;
        };
        let get_due_time = |planned_at| (!self.engine.is_format_1_replay).then_some(planned_at);
        let find_skip_reason = |planned_at| {
            // Such a job has no schedule, so the time is a pending one of the schedule that an edit removed.
            if spec.pipeline.as_ref().is_some_and(|each| each.find_required_param().is_some()) {
                Some(SkipReason::Removed)
            } else if self.engine.should_skip_for_overlap(&job, &spec, get_due_time(planned_at)) {
                Some(SkipReason::Overlap)
            } else {
                let has_memory = self.has_launch_memory(&job, &spec, &RunArguments::default());
                (!has_memory).then_some(SkipReason::MemoryLimit)
            }
        };
        let skip = match decision.action {
            ScheduleAction::DeleteJob => return,
            ScheduleAction::Skip { first, last, times, planned_at, placement, reason } => {
                SkippedLaunchRange {
                    job,
                    cause: LaunchCause::Schedule,
                    reason,
                    placement,
                    first,
                    last,
                    skipped_count: times,
                    planned_at,
                }
            }
            ScheduleAction::Launch { scheduled_at, planned_at, placement, .. }
                if let Some(reason) = find_skip_reason(planned_at) =>
            {
                let (cause, first, last) = (LaunchCause::Schedule, scheduled_at, scheduled_at);
                SkippedLaunchRange {
                    job,
                    cause,
                    reason,
                    placement,
                    first,
                    last,
                    skipped_count: 1,
                    planned_at,
                }
            }
            ScheduleAction::Launch { scheduled_at, planned_at, placement, is_late, window } => {
                let (name, launched_at) = (
                    LaunchName::from_schedule(job, scheduled_at),
                    self.engine.get_entry_time().wall,
                );
                let (cause, priority_class) = if is_late {
                    (LaunchCause::Catchup, PriorityClass::Catchup)
                } else {
                    (LaunchCause::Schedule, PriorityClass::Current)
                };
                let window = window.map_or_default(|window| *window);
                let new_run = RunLaunchSpec {
                    due_at: get_due_time(planned_at),
                    ..RunLaunchSpec::new(name.clone(), priority_class, window)
                };
                return self.commit_launch(
                    new_run,
                    Launch { name, cause, placement, planned_at, launched_at },
                    &spec,
                );
            }
        };
        if !matches!(skip.reason, SkipReason::Excepted | SkipReason::Removed) {
            for time in
                [skip.first].into_iter().chain((skip.skipped_count > 1).then_some(skip.last))
            {
                let failure_reason = Some(Reason::LaunchSkipped(skip.reason));
                self.deadlines.track_launch(
                    &LaunchName::from_schedule(skip.job.clone(), time),
                    &spec,
                    failure_reason,
                );
            }
        }
        self.record_missed_times(&skip, previous_time);
        if skip.reason == SkipReason::MemoryLimit {
            let at = self.engine.get_entry_time().wall;
            events.push(create_skip_alert(at, &skip, Reason::LaunchSkipped(skip.reason)));
        }
        events.push(HistoryEvent::Launch(LaunchRow::Skipped(skip)));
    }

    fn commit_launch(&mut self, new_run: RunLaunchSpec, launch: Launch, spec: &JobSpec) {
        // For a job without tasks, a launch before the deadline counts as a success.
        let meets_deadline = |deadline| launch.launched_at <= launch.name.scheduled_at + deadline;
        if spec.pipeline.is_none() && spec.deadline.is_some_and(meets_deadline) {
            self.record_success_without_run(&launch);
        } else if launch.cause != LaunchCause::Backfill {
            self.deadlines.track_launch(&launch.name, spec, None);
        }
        if spec.pipeline.is_none() && launch.cause == LaunchCause::Backfill {
            self.resolve_failure(&launch.name, new_run.window.interval.start);
        }
        self.engine.open_run(new_run, spec);
        self.outbox.push_launch(launch);
    }

    pub(super) fn commit_immediate_launch(
        &mut self,
        new_run: RunLaunchSpec,
        cause: LaunchCause,
        spec: &JobSpec,
    ) {
        let (name, at) = (new_run.launch.clone(), self.engine.get_entry_time().wall);
        self.commit_launch(
            new_run,
            Launch { name, cause, placement: Placement::Fixed, planned_at: at, launched_at: at },
            spec,
        );
    }

    /// Normalizes `params` and returns the spec of `job`. Fails if the job does not exist, or if its declarations reject `params`.
    pub(super) fn get_spec_with_params(
        &self,
        job: &JobName,
        params: &mut RunParameters,
    ) -> Result<Arc<JobSpec>, CommandError> {
        let spec =
            &self.timetable.get_job(job).ok_or_else(|| CommandError::NoSuchJob(job.clone()))?.spec;
        let is_declared = |name: &String| {
            spec.pipeline.as_ref().is_some_and(|pipeline| pipeline.params.contains_key(name))
        };
        if let Some(name) = params.keys().find(|name| !is_declared(name)) {
            return Err(CommandError::NoSuchParam(job.clone(), name.clone()));
        }
        (spec.pipeline.iter().try_for_each(|pipeline| pipeline.normalize_params(params)))
            .map_err(|error| CommandError::InvalidParam(job.clone(), error))?;
        Ok(spec.clone())
    }

    /// A manual trigger that cannot launch returns an error. A message has no caller, so it is recorded as a skip.
    pub(super) fn apply_trigger(
        &mut self,
        TriggerRequest { job, mut arguments, window }: TriggerRequest,
        events: &mut Vec<HistoryEvent>,
    ) -> Result<ChangeOutcome, CommandError> {
        let (spec, at) = (
            self.get_spec_with_params(&job, &mut arguments.params)?,
            self.engine.get_entry_time().wall,
        );
        let cause =
            if arguments.message.is_some() { LaunchCause::Message } else { LaunchCause::Trigger };
        let skip_reason = if cause == LaunchCause::Message
            && self.timetable.get_job(&job).is_some_and(|job| job.is_paused())
        {
            Some(SkipReason::Paused)
        } else if self.engine.should_skip_for_overlap(&job, &spec, None) {
            Some(SkipReason::Overlap)
        } else if self.engine.is_backlog_full(&job, &spec) {
            Some(SkipReason::Backlog)
        } else {
            (!self.has_launch_memory(&job, &spec, &arguments)).then_some(SkipReason::MemoryLimit)
        };
        let scheduled_at = at.truncate_to_second();
        match skip_reason {
            Some(reason) if cause == LaunchCause::Message => {
                let (first, last, placement) = (scheduled_at, scheduled_at, Placement::Fixed);
                events.push(HistoryEvent::Launch(LaunchRow::Skipped(SkippedLaunchRange {
                    job,
                    cause,
                    reason,
                    placement,
                    first,
                    last,
                    skipped_count: 1,
                    planned_at: at,
                })));
                Ok(ChangeOutcome::Skipped(reason))
            }
            Some(SkipReason::Overlap) => Err(CommandError::StillRunning(job)),
            Some(SkipReason::MemoryLimit) => {
                Err(CommandError::RunMemoryLimit(Team::from_job(&job)))
            }
            Some(_) => Err(CommandError::BacklogFull(job, spec.max_backlog)),
            None if self.outbox.is_full() => Err(CommandError::OutboxFull),
            None => {
                self.last_suffix_number += 1;
                let launch = LaunchName {
                    job,
                    scheduled_at,
                    suffix: Some(LaunchSuffix { number: self.last_suffix_number, cause }),
                };
                self.commit_immediate_launch(
                    RunLaunchSpec {
                        arguments,
                        ..RunLaunchSpec::new(launch.clone(), PriorityClass::Current, window)
                    },
                    cause,
                    &spec,
                );
                Ok(ChangeOutcome::Launched(launch))
            }
        }
    }
}
