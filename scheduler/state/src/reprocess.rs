//! Starts a backfill of selected tasks, or together with the backfills of its downstream jobs.

use std::sync::Arc;

use minicbor::{Decode, Encode};
use stagger_engine::{RerunSpec, RetainedTaskState, RunLaunchSpec};
use stagger_model::{
    HistoryEvent, JobName, JobSpec, Launch, LaunchCause, LaunchName, Placement, TaskName, TaskSpec,
    TaskState, Team, Timestamp, format,
};

use super::audit::create_detailed_audit_event;
use super::{BackfillSpec, CommandError, ReplicatedState};

pub(super) const UNSELECTED_TASK_REASON: &str = "not selected for the backfill";

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct ReprocessSpec {
    #[n(0)]
    pub backfill: BackfillSpec,
    #[n(1)]
    pub selection: Option<TaskSelection>,
    /// The backfills that get the following numbers. If it is set, no `after` accepts an earlier success of any pending time.
    #[n(2)]
    pub downstream: Option<Vec<BackfillSpec>>,
    /// The open downstream runs, each with the tasks that must still be waiting for their `after`.
    #[n(3)]
    pub awaiting_tasks: Vec<(LaunchName, Vec<TaskName>)>,
}

/// Determines which tasks the runs of a backfill execute.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct TaskSelection {
    /// The tasks that the request named.
    #[n(0)]
    pub tasks: Vec<TaskName>,
    /// The initial states from each scheduled time on, in ascending order.
    #[n(1)]
    pub initial_states: Vec<(Timestamp, InitialTaskStates)>,
}

/// Sorted by name. An absent task is skipped.
pub type InitialTaskStates = Vec<(TaskName, RetainedTaskState)>;

/// How a backfill differs from one that runs all tasks of one job.
#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub(super) struct BackfillScope {
    #[cbor(n(0), with = "format::foreign")]
    pub selection: Option<Arc<TaskSelection>>,
    /// The encoded size of `selection`, which counts towards the memory of pending times.
    #[n(1)]
    pub selection_bytes: usize,
    /// Whether the engine ignores the earlier successes of the pending times.
    #[n(2)]
    pub withholds_successes: bool,
    /// The backfill whose `downstream` started this one.
    #[n(3)]
    pub upstream_backfill: Option<u64>,
}

impl ReprocessSpec {
    pub fn list_jobs(&self) -> impl Iterator<Item = &JobName> {
        let downstream_jobs = self.downstream.iter().flatten().map(|backfill| &backfill.job);
        std::iter::once(&self.backfill.job).chain(downstream_jobs)
    }
}

impl BackfillScope {
    pub fn format_tasks(&self) -> Option<String> {
        let names = self.selection.as_ref()?.tasks.iter().map(TaskName::as_str);
        Some(Vec::from_iter(names).join(", "))
    }

    /// Frees the initial states, once no time is pending.
    pub fn release_initial_states(&mut self) {
        self.selection_bytes = 0;
        if let Some(selection) = &mut self.selection {
            let tasks = selection.tasks.clone();
            *selection = TaskSelection { tasks, initial_states: Vec::new() }.into();
        }
    }
}

impl ReplicatedState {
    /// Starts all backfills of `spec`, or none. Returns the number of the first.
    pub(super) fn start_reprocessing(
        &mut self,
        at: Timestamp,
        actor: &Arc<str>,
        spec: ReprocessSpec,
        events: &mut Vec<HistoryEvent>,
    ) -> Result<u64, CommandError> {
        self.validate_awaiting_tasks(&spec.awaiting_tasks)?;
        let (mut state, mut new_events) = (self.clone(), Vec::new());
        let mut start_backfill = |backfill: BackfillSpec, scope: BackfillScope| {
            let note = match scope.upstream_backfill {
                Some(number) => Some(format!("downstream of backfill {number}")),
                None => scope.format_tasks(),
            };
            let (target, team) = (backfill.job.to_string(), Some(Team::from_job(&backfill.job)));
            let number = state.start_backfill(at, actor, backfill, scope, &mut new_events)?;
            let (detail, note) = (format!("backfill {number}"), note.as_deref());
            let action = "backfill";
            new_events
                .push(create_detailed_audit_event(at, actor, action, target, detail, note, team));
            Ok::<_, CommandError>(number)
        };
        let withholds_successes = spec.downstream.is_some();
        let scope = BackfillScope {
            selection_bytes: spec.selection.as_ref().map_or(0, format::get_encoded_size),
            selection: spec.selection.map(Arc::new),
            withholds_successes,
            upstream_backfill: None,
        };
        let number = start_backfill(spec.backfill, scope)?;
        for backfill in spec.downstream.into_iter().flatten() {
            let upstream_backfill = Some(number);
            let scope =
                BackfillScope { withholds_successes, upstream_backfill, ..Default::default() };
            start_backfill(backfill, scope)?;
        }
        *self = state;
        events.extend(new_events);
        Ok(number)
    }

    /// Launches a backfill's run that executes only some tasks.
    pub(super) fn commit_partial_launch(
        &mut self,
        new_run: RunLaunchSpec,
        spec: &JobSpec,
        TaskSelection { initial_states, .. }: &TaskSelection,
    ) {
        let name = new_run.launch.clone();
        let end_index = initial_states.partition_point(|&(time, _)| time <= name.scheduled_at);
        let states = initial_states[..end_index].last().map_or(&[][..], |(_, states)| states);
        let get_initial_state =
            |task: &TaskSpec| match states.binary_search_by_key(&&task.name, |(name, _)| name) {
                Ok(index) => states[index].1.clone(),
                Err(_) => RetainedTaskState {
                    outcome: Some((TaskState::Skipped, UNSELECTED_TASK_REASON.into())),
                    first_try: 1,
                    ..RetainedTaskState::default()
                },
            };
        let tasks = spec.pipeline.iter().flat_map(|pipeline| &pipeline.tasks);
        let first_try =
            RerunSpec { new_run, try_number: 1, tasks: tasks.map(get_initial_state).collect() };
        let result = self.engine.apply_reruns(vec![(first_try, spec)], Vec::new(), "");
        debug_assert!(result.is_ok(), "a backfill launches each time once, but got {result:?}");
        let retained_tasks = states.iter().map(|(_, state)| state);
        self.blobs.retain_inherited_blobs(&self.engine, &name, retained_tasks);
        let (cause, at) = (LaunchCause::Backfill, self.engine.get_entry_time().wall);
        let placement = Placement::Fixed;
        self.outbox.push_launch(Launch { name, cause, placement, planned_at: at, launched_at: at });
    }
}
