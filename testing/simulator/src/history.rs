//! The history rows and the past job timings. A restore from backup reverts them together with the Raft log.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use stagger_model::{
    AttemptRow, AttemptState, HistoryEvent, JobName, LaunchName, LaunchRow, PublishStatus, RunRow,
    RunState, ScheduleSpec, SkippedLaunchRange, TaskRow, TaskState, Timestamp, WaitReason,
};
use stagger_operations::InMemoryHistory;
use stagger_state::{
    ApplyResult, ChangeOutcome, ChangeRequest, CommandError, DefinitionEdit, OutboxCommand,
    Proposal, PublishOutcome, StateCommand, UserChange,
};
use stagger_timetable::TimetableEdit as JobEdit;

use crate::jobs::find_pipeline;
use crate::simulation::EventCoverage;

#[derive(Clone, Default)]
pub struct RecordedHistory {
    /// The same rows, as the planners read them.
    pub lookup: InMemoryHistory,
    pub launches: Vec<(LaunchName, PublishStatus)>,
    pub skips: Vec<SkippedLaunchRange>,
    pub runs: Vec<RunRow>,
    pub tasks: Vec<TaskRow>,
    pub attempts: Vec<AttemptRow>,
    /// The recent start times of pooled attempts, on the monotonic clock.
    pub pool_start_times: Vec<Duration>,
    pub last_failed_retry_at: Duration,
    pub lost_launches: BTreeSet<LaunchName>,
    pub timing_intervals: BTreeMap<JobName, Vec<ScheduleValidityInterval>>,
    /// For each job that has `previous` or `previous_task`, the time since which it has had that key.
    pub ordered_since: BTreeMap<JobName, Timestamp>,
    /// The outcome of each change, by idempotency key.
    pub outcomes: BTreeMap<u128, ChangeOutcome>,
    latest_time: Timestamp,
}

/// A time range in which a job is known to have had one timing. A backward clock step leaves a gap between ranges.
#[derive(Clone)]
pub struct ScheduleValidityInterval {
    pub timing: ScheduleSpec,
    pub after: Timestamp,
    pub until: Timestamp,
}

impl RecordedHistory {
    pub fn record_entry(
        &mut self,
        proposal: &Proposal,
        applied: &ApplyResult,
        coverage: &mut EventCoverage,
    ) {
        self.latest_time = self.latest_time.max(proposal.at.wall);
        let mut outcomes = applied.outcomes.iter();
        for command in &proposal.commands {
            match command {
                StateCommand::Change(change) => match outcomes.next() {
                    Some(Ok(outcome)) => {
                        self.record_change(proposal.at.wall, change, outcome, coverage)
                    }
                    Some(Err(CommandError::JobIsAwaited(..))) => {
                        coverage.record_event("stranding edit rejected")
                    }
                    _ => {}
                },
                StateCommand::Engine(stagger_engine::EngineCommand::Release { .. }) => {
                    coverage.record_event("attempt released")
                }
                StateCommand::UpdateOutbox(OutboxCommand::Acknowledge {
                    publish_outcomes, ..
                }) if publish_outcomes.contains(&PublishOutcome::Displaced) => {
                    coverage.record_event("launch displaced");
                }
                _ => {}
            }
        }
        let is_failed_retry = |event: &HistoryEvent| matches!(event, HistoryEvent::Attempt(row) if row.is_retry && row.pool.is_some() && row.state == AttemptState::Failed);
        if applied.events.iter().any(is_failed_retry) {
            self.last_failed_retry_at = proposal.at.monotonic;
        }
        self.record_events(&applied.events, coverage);
    }

    fn record_change(
        &mut self,
        entry_time: Timestamp,
        change: &UserChange,
        outcome: &ChangeOutcome,
        coverage: &mut EventCoverage,
    ) {
        if let Some(previous_outcome) =
            self.outcomes.insert(change.idempotency_key, outcome.clone())
        {
            return assert_eq!(
                &previous_outcome, outcome,
                "never twice: the retried change with idempotency key {} was applied twice",
                change.idempotency_key
            );
        }
        match &change.request {
            ChangeRequest::ActivateEdits(activation) => activation
                .last_batch
                .edits
                .iter()
                .for_each(|edit| self.record_edit(entry_time, edit)),
            ChangeRequest::Planned(planned) => match &planned.request {
                Some(ChangeRequest::Rerun(batch)) => {
                    let is_mark = batch.amendments.iter().any(|amendment| amendment.mark.is_some());
                    coverage.record_event(match (is_mark, batch.reruns.is_empty()) {
                        (false, false) => "rerun accepted",
                        (false, true) => "rerun in open run accepted",
                        (true, false) => "mark in closed run accepted",
                        (true, true) => "mark in open run accepted",
                    })
                }
                Some(ChangeRequest::Backfill(_)) => coverage.record_event("backfill accepted"),
                _ => {}
            },
            ChangeRequest::ForceCancel(_) => coverage.record_event("forced cancel accepted"),
            ChangeRequest::RevokeToken(_) => coverage.record_event("token revoked"),
            _ => {}
        }
    }

    fn record_edit(&mut self, entry_time: Timestamp, edit: &DefinitionEdit) {
        let (job, timing) = match edit {
            DefinitionEdit::Job(JobEdit::Put { name, spec, .. }) => (name, spec.timing.clone()),
            DefinitionEdit::Job(JobEdit::Remove(name)) => (name, ScheduleSpec::default()),
            DefinitionEdit::Job(JobEdit::SetOffset { .. })
            | DefinitionEdit::PutPool(..)
            | DefinitionEdit::RemovePool(_)
            | DefinitionEdit::SetBackfillWindow(..) => return,
        };
        if let DefinitionEdit::Job(JobEdit::Put { spec, .. }) = edit
            && let Some(pipeline) = &spec.pipeline
            && (pipeline.depends_on_previous_run() || pipeline.depends_on_previous_task())
        {
            self.ordered_since.entry(job.clone()).or_insert(self.latest_time);
        } else {
            self.ordered_since.remove(job);
        }
        let timing_intervals = self.timing_intervals.entry(job.clone()).or_default();
        match timing_intervals.last_mut() {
            Some(interval) if interval.timing == timing => return,
            Some(interval) => interval.until = entry_time,
            None => {}
        }
        timing_intervals.push(ScheduleValidityInterval {
            timing,
            after: self.latest_time,
            until: Timestamp::MAX,
        });
    }

    pub fn record_events(&mut self, events: &[HistoryEvent], coverage: &mut EventCoverage) {
        self.lookup.record_events(self.latest_time, events);
        for event in events.iter().cloned() {
            match event {
                HistoryEvent::Launch(LaunchRow::Launched(launch, publication)) => {
                    coverage.record_event(if publication == PublishStatus::Unconfirmed {
                        "launch unconfirmed"
                    } else {
                        "launch stored"
                    });
                    self.launches.push((launch.name, publication));
                }
                HistoryEvent::Launch(LaunchRow::Skipped(skip)) => {
                    coverage.record_event(format!("skip {}", skip.reason));
                    self.skips.push(skip);
                }
                HistoryEvent::Run(run) => {
                    coverage.record_event(format!("run {}", run.state));
                    if run.state == RunState::Succeeded && run.try_number > 1 {
                        coverage.record_event("rerun succeeded");
                    } else if run.state == RunState::Succeeded
                        && run.launch.get_backfill_number().is_some()
                    {
                        coverage.record_event("backfill succeeded");
                    }
                    self.runs.push(*run);
                }
                HistoryEvent::Task(task) => {
                    record_task_coverage(&task, coverage);
                    self.tasks.push(*task);
                }
                HistoryEvent::Alert(alert) => {
                    coverage.record_event(format!("alert {}", alert.kind))
                }
                HistoryEvent::Lost(launch) => {
                    coverage.record_event("attempt lost");
                    self.lost_launches.insert(launch);
                }
                HistoryEvent::Attempt(attempt) => {
                    record_attempt_coverage(&attempt, coverage);
                    self.attempts.push(*attempt);
                }
                HistoryEvent::Backfill(_) | HistoryEvent::Audit(_) | HistoryEvent::Pool(_) => {}
            }
        }
    }
}

fn record_task_coverage(task: &TaskRow, coverage: &mut EventCoverage) {
    let reason = task.reason.as_deref().unwrap_or_default();
    coverage.record_event(match task.state {
        TaskState::Failed if task.allow_failure => "failure allowed",
        TaskState::Failed if reason.starts_with("timeout after") => "after timed out",
        TaskState::Succeeded if task.items_failed > Some(0) => "failed item allowed",
        _ => return,
    });
}

fn record_attempt_coverage(attempt: &AttemptRow, coverage: &mut EventCoverage) {
    coverage.record_event(format!("waited for {}", attempt.wait_reason));
    let max_active_runs = find_pipeline(&attempt.launch.job).unwrap().get_max_active_runs();
    if attempt.wait_reason == WaitReason::Overlap && max_active_runs.is_some() {
        coverage.record_event("waited for max_active_runs");
    }
    let reason = attempt.reason.as_deref().unwrap_or_default();
    coverage.record_event(match attempt.state {
        _ if reason.contains("succeeded first") => "attempt superseded",
        _ if attempt.marked_by.is_some() => "item marked",
        AttemptState::Cancelled if attempt.started_at.is_some() && reason.starts_with("marked") => {
            "attempt stopped by mark"
        }
        AttemptState::Skipped => "attempt skipped",
        _ => return,
    });
}
