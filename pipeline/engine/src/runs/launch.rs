//! Creates an open run from a launch or a rerun.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use minicbor::{Decode, Encode};
use stagger_model::work::RunId;
use stagger_model::{
    JobSpec, LaunchName, OverlapPolicy, Pipeline, Reason, RunWindow, TaskOutput, TaskSpec,
    TaskState, Timestamp,
};

use super::amendment::create_failed_item_reason;
use super::graph::TaskOutcome;
use super::item_numbering::ItemNumbering;
use super::run::{OpenRun, RunAdmissionState, RunArguments};
use super::task_progress::TaskProgress;
use super::teardown::TeardownState;
use crate::entry_time::LogEntryTime;
use crate::pools::PriorityClass;

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct RunLaunchSpec {
    #[n(0)]
    pub launch: LaunchName,
    #[n(1)]
    pub priority_class: PriorityClass,
    #[n(2)]
    pub window: RunWindow,
    #[n(3)]
    pub arguments: RunArguments,
    /// Whether the run may execute concurrently with other runs, regardless of the job's `overlap`.
    #[n(4)]
    pub is_parallel: bool,
    /// The planned time of a scheduled launch.
    #[n(5)]
    pub due_at: Option<Timestamp>,
}

impl RunLaunchSpec {
    pub fn new(launch: LaunchName, priority_class: PriorityClass, window: RunWindow) -> Self {
        Self {
            launch,
            priority_class,
            window,
            arguments: RunArguments::default(),
            is_parallel: false,
            due_at: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct RerunSpec {
    #[n(0)]
    pub new_run: RunLaunchSpec,
    #[n(1)]
    pub try_number: u32,
    /// The retained state of each task in the job's current definition.
    #[n(2)]
    pub tasks: Vec<RetainedTaskState>,
}

/// The state of a task that a rerun retains from earlier tries.
#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub struct RetainedTaskState {
    /// If set, the task is not executed, and finishes with this state and reason.
    #[n(0)]
    pub outcome: Option<(TaskState, String)>,
    /// The index ranges of the items that do not run again, in ascending order. All but `unsuccessful_items` have succeeded.
    #[n(1)]
    pub succeeded_items: Vec<Range<u32>>,
    #[n(2)]
    pub outputs: BTreeMap<u32, TaskOutput>,
    /// The last attempt number of each remaining item that `item_numbering` omits.
    #[n(3)]
    pub last_attempt_number: u32,
    /// The number of the earliest try whose item results still apply.
    #[n(4)]
    pub first_try: u32,
    #[n(5)]
    pub item_numbering: Option<ItemNumbering>,
    #[n(6)]
    pub unsuccessful_items: Option<Box<UnsuccessfulItems>>,
    /// The operator whose mark set `outcome`.
    #[n(7)]
    pub marked_by: Option<String>,
}

/// The items that a rerun retains although they have not succeeded.
#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub struct UnsuccessfulItems {
    #[n(0)]
    pub failed_count: u32,
    #[n(1)]
    pub skipped_count: u32,
    #[n(2)]
    pub first_failed_item: Option<String>,
}

impl OpenRun {
    pub fn new(
        id: RunId,
        new_run: RunLaunchSpec,
        spec: &JobSpec,
        pipeline: &Arc<Pipeline>,
        now: LogEntryTime,
    ) -> Self {
        let RunLaunchSpec { launch, priority_class, window, arguments, is_parallel, .. } = new_run;
        let create_progress = |task: &TaskSpec| TaskProgress {
            pending_need_count: task.needs.len() as u32,
            first_try: 1,
            ..TaskProgress::default()
        };

        let mut run = Self {
            id,
            launch,
            try_number: 1,
            priority_class,
            window,
            arguments,
            pipeline: pipeline.clone(),
            tasks: pipeline.tasks.iter().map(create_progress).collect(),
            remaining_task_count: pipeline.tasks.len() as u32,
            awaited_upstreams: Vec::new(),
            awaits_previous: false,
            is_exclusive: (spec.overlap != OverlapPolicy::Allow && !is_parallel)
                || pipeline.get_max_active_runs().is_some(),
            admission: RunAdmissionState::AwaitingUpstream,
            queued_at: now.wall,
            timeouts: None,
            teardown: TeardownState::from_pipeline(pipeline),
            started_at: None,
            cancel_reason: None,
            is_restored: false,
            failure_alert: super::FailureAlertState::NotRaised,
            notify_rules: spec.copy_notify_rules(),
        };
        run.restart_timeout(now);
        run
    }
}

impl TaskProgress {
    /// Restores the item results of earlier tries, and returns the outcome of the task if it is not executed again.
    pub fn restore_retained_state(&mut self, retained: RetainedTaskState) -> Option<TaskOutcome> {
        self.succeeded_count =
            retained.succeeded_items.iter().map(|items| items.len() as u32).sum();
        if let Some(items) = retained.unsuccessful_items {
            (self.failed_count, self.skipped_count) = (items.failed_count, items.skipped_count);
            self.succeeded_count =
                self.succeeded_count.saturating_sub(items.failed_count + items.skipped_count);
            self.reason = items.first_failed_item.as_deref().map(create_failed_item_reason);
        }
        if retained.marked_by.is_some() {
            self.get_amendment_mut().marked_by = retained.marked_by;
        }
        self.previously_succeeded_items = retained.succeeded_items;
        self.previously_succeeded_items.reverse();
        self.previous_attempt_number = retained.last_attempt_number;
        self.item_numbering = retained.item_numbering.map(Arc::new);
        self.first_try = retained.first_try;
        for (item, output) in retained.outputs {
            self.store_output(item, output, |_| true);
        }
        retained.outcome.map(|(state, reason)| (state, Some(Reason::Text(reason))))
    }
}
