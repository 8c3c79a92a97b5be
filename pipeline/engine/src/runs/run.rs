//! An open run and its admission state.

use std::sync::Arc;

use minicbor::{Decode, Encode};
use stagger_model::work::{AttemptKey, RunId};
use stagger_model::{
    JobName, LaunchName, NotifyRule, Pipeline, Reason, RunParameters, RunState, RunWindow,
    TaskSpec, Timestamp, format,
};

use super::task_progress::TaskProgress;
use super::teardown::TeardownState;
use super::timeouts::RunTimeouts;
use crate::attempts::AttemptStore;
use crate::pools::PriorityClass;

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
#[cbor(context_bound = "format::SharingContext")]
pub(crate) struct OpenRun {
    #[n(0)]
    pub id: RunId,
    #[n(1)]
    pub launch: LaunchName,
    #[n(2)]
    pub try_number: u32,
    #[n(3)]
    pub priority_class: PriorityClass,
    #[n(4)]
    pub window: RunWindow,
    #[n(5)]
    pub arguments: RunArguments,
    /// The definition at launch time. Editing the job does not affect an open run.
    #[cbor(n(6), with = "format::shared")]
    pub pipeline: Arc<Pipeline>,
    /// The progress of each task, in the order of `pipeline.tasks`.
    #[n(7)]
    pub tasks: Vec<TaskProgress>,
    #[n(8)]
    pub remaining_task_count: u32,
    /// For each task that waits for an upstream job: the job, and its first scheduled time that has not succeeded.
    #[n(9)]
    pub awaited_upstreams: Vec<(JobName, Timestamp)>,
    #[n(10)]
    pub awaits_previous: bool,
    /// Whether the run waits while other runs of its job are active, under `overlap` or `max_active_runs`.
    #[n(11)]
    pub is_exclusive: bool,
    #[n(12)]
    pub admission: RunAdmissionState,
    #[n(13)]
    pub queued_at: Timestamp,
    #[n(14)]
    pub started_at: Option<Timestamp>,
    /// The reason for which the run is stopping. It stays open until its attempts have stopped and its teardowns have ended.
    #[n(15)]
    pub cancel_reason: Option<Reason>,
    /// Whether the run was open in a restored backup, so that any of its tasks may have run after the backup.
    #[n(16)]
    pub is_restored: bool,
    /// The job's `notify` at launch time, unless it was empty.
    #[cbor(n(17), default, with = "format::shared")]
    pub notify_rules: Option<Arc<[NotifyRule]>>,
    #[n(18)]
    pub timeouts: Option<Box<RunTimeouts>>,
    #[n(19)]
    pub teardown: Option<Box<TeardownState>>,
    #[cbor(n(30), default)]
    pub failure_alert: super::FailureAlertState,
}

/// The parameters and the message that a run was launched with.
#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub struct RunArguments {
    #[n(0)]
    pub params: RunParameters,
    #[cbor(n(1), with = "format::foreign")]
    pub message: Option<Arc<str>>,
}

/// Whether a run may start attempts, and whether it blocks other runs of its job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub(crate) enum RunAdmissionState {
    /// The run's attempts may start.
    #[n(0)]
    Active,
    /// The run has attempts, and waits for another run of its job to finish.
    #[n(1)]
    Blocked,
    /// The run waits only for upstream jobs. It blocks no other run, because that run may be the rerun it depends on.
    #[n(2)]
    AwaitingUpstream,
    /// The run waits for a late report or an operator's verdict, and blocks no other run.
    #[n(3)]
    Unknown,
}

impl OpenRun {
    pub fn get_task(&self, task_index: u32) -> &TaskSpec {
        &self.pipeline.tasks[task_index as usize]
    }

    pub fn get_progress(&self, task_index: u32) -> &TaskProgress {
        &self.tasks[task_index as usize]
    }

    pub fn get_progress_mut(&mut self, task_index: u32) -> &mut TaskProgress {
        &mut self.tasks[task_index as usize]
    }

    pub fn get_item_name(&self, key: AttemptKey) -> Option<String> {
        self.get_progress(key.task).items.as_ref()?.get_item(key.item)
    }

    /// Returns the `item_index` under which history and logs record the item of `key`.
    pub fn get_item_index(&self, key: AttemptKey) -> u32 {
        self.get_progress(key.task).get_item_numbers(key.item).index
    }

    /// Returns the run's parameters, including the defaults of its definition.
    pub fn resolve_params(&self) -> RunParameters {
        let mut params = self.pipeline.params.clone();
        params.extend(self.arguments.params.clone());
        params
    }

    /// Returns whether this is a scheduled run that opened when a later launch, planned for `due_at`, was already due.
    pub fn is_late_too(&self, due_at: Option<Timestamp>) -> bool {
        self.launch.suffix.is_none()
            && self.try_number == 1
            && due_at.is_some_and(|due_at| due_at <= self.queued_at)
    }

    /// Returns whether `overlap` applies between this run and a launch. Late launches run in turn instead.
    pub fn conflicts_with_launch(&self, due_at: Option<Timestamp>) -> bool {
        self.priority_class != PriorityClass::Backfill && !self.is_late_too(due_at)
    }

    pub fn get_state(&self) -> RunState {
        match self.admission {
            RunAdmissionState::Unknown => RunState::Unknown,
            _ if self.started_at.is_some() => RunState::Running,
            _ => RunState::Queued,
        }
    }

    /// Returns whether the run has not started, or waits only for upstream jobs.
    pub fn is_waiting(&self) -> bool {
        self.get_state() == RunState::Queued
            || self.admission == RunAdmissionState::AwaitingUpstream
    }

    /// Returns how many more attempts of the run may be leased under its `max_parallel`.
    pub fn get_remaining_parallelism(&self, attempts: &AttemptStore) -> u32 {
        self.pipeline.max_parallel.map_or(u32::MAX, |max_parallel| {
            max_parallel.saturating_sub(attempts.count_leased_attempts(self.id))
        })
    }

    /// Returns the admission state that the run's `attempts` imply, or `None` if the run has finished.
    pub fn compute_admission(&self, attempts: &AttemptStore) -> Option<RunAdmissionState> {
        if attempts.has_live_attempts(self.id) || self.is_loading_inputs() {
            let is_blocked = self.is_exclusive && self.admission != RunAdmissionState::Active;
            Some(if is_blocked { RunAdmissionState::Blocked } else { RunAdmissionState::Active })
        } else if self.is_restored || attempts.list_attempts_by_run(self.id).next().is_some() {
            Some(RunAdmissionState::Unknown)
        } else {
            (self.remaining_task_count > 0 && self.cancel_reason.is_none())
                .then_some(RunAdmissionState::AwaitingUpstream)
        }
    }

    /// Returns whether the run counts towards `max_backlog`. Backfills and reruns do not count, and are never dropped.
    /// Neither does a stopped run, which only waits for its teardown.
    pub fn is_in_backlog(&self) -> bool {
        self.is_waiting()
            && self.priority_class != PriorityClass::Backfill
            && self.try_number == 1
            && !self.teardown.as_ref().is_some_and(|state| state.is_run_stopped)
    }

    /// Returns the state and the reason with which the run closes. An expired `run_timeout` fails it, and so does a failed
    /// teardown after a cancel, because the resource that it should have released needs an operator.
    pub fn compute_final_outcome(&self) -> (RunState, Option<Reason>) {
        let (state, reason) = self.compute_outcome();
        let failure_reason = match self.timeouts.as_ref().map(|timeouts| &timeouts.failure_reason) {
            _ if state == RunState::Unknown => None,
            Some(Some(timeout_reason)) => Some(timeout_reason.clone()),
            _ if state == RunState::Cancelled => (self.list_teardowns())
                .find(|&task| self.has_fatal_failure(task))
                .map(|task| self.get_failure_reason(task)),
            _ => None,
        };
        failure_reason.map_or((state, reason), |reason| (RunState::Failed, Some(reason)))
    }

    /// Prefixes `reason` with `task` and `item`. A single-task run without items has no prefix.
    pub fn qualify_reason(&self, task: u32, item: Option<String>, reason: Reason) -> Reason {
        let name = self.get_task(task).name.clone();
        match item {
            Some(item) => Reason::InTaskItem {
                task_and_item: (name, stagger_model::format_item_name(&item).into()).into(),
                reason: reason.into(),
            },
            None if self.tasks.len() > 1 => Reason::InTask(name, reason.into()),
            None => reason,
        }
    }
}
