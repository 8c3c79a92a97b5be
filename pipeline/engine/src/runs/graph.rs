//! Advances a run's task graph: starts each task when its dependencies are met, and ends it when all its items have ended.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use stagger_model::work::AttemptKey;
use stagger_model::{BranchReason, Reason, RunState, TaskState, Team, Timestamp, WaitReason};

use super::run::OpenRun;
use super::task_inputs::{InputContext, explain_empty_items};
use super::task_progress::{TaskPhase, TaskProgress};
use super::upstream::{UnmetDependency, UpstreamOutcomes};
use crate::attempts::OpenAttempt;
use crate::entry_time::LogEntryTime;
use crate::pools::QueueKey;
use crate::worker_matching::WorkerRequirements;

/// The final state of a task, and its reason.
pub(crate) type TaskOutcome = (TaskState, Option<Reason>);

/// The final result of one item, or of the only execution of a task without `for_each`.
pub(crate) enum ItemOutcome {
    Succeeded,
    Skipped(Reason),
    Failed(Reason),
}

impl From<Result<(), Reason>> for ItemOutcome {
    fn from(result: Result<(), Reason>) -> Self {
        result.map_or_else(Self::Failed, |()| Self::Succeeded)
    }
}

/// The result of starting a task whose `needs` have all finished.
#[expect(clippy::large_enum_variant, reason = "the value is matched immediately, and never stored")]
pub(crate) enum TaskStartResult {
    AwaitingUpstream,
    /// The caller must request the items from the leader.
    LoadingInputs,
    /// The task is active, and the caller must enqueue this first attempt.
    Active(OpenAttempt),
    /// The task needs no attempt, and the caller must end it with this outcome.
    Ended(TaskOutcome),
}

impl OpenRun {
    /// Lists the tasks that have not started and have no unfinished `needs`.
    pub fn list_unblocked_tasks(&self) -> Vec<u32> {
        self.list_tasks(|progress| {
            progress.pending_need_count == 0 && progress.phase == TaskPhase::AwaitingNeeds
        })
        .collect()
    }

    /// Lists the indexes of the tasks whose progress satisfies `predicate`.
    pub fn list_tasks(
        &self,
        predicate: impl Fn(&TaskProgress) -> bool,
    ) -> impl Iterator<Item = u32> {
        (0..)
            .zip(&self.tasks)
            .filter_map(move |(task_index, progress)| predicate(progress).then_some(task_index))
    }

    /// Recomputes `remaining_task_count` and each task's `pending_need_count`, after tasks were reopened.
    pub fn recount_pending_tasks(&mut self) {
        self.remaining_task_count = 0;
        for task_index in 0..self.tasks.len() as u32 {
            let is_pending = |index: u32| self.get_effective_state(index).is_none();
            let needs = self.get_task(task_index).needs.iter();
            let pending_need_count = needs.filter(|&&need| is_pending(need)).count() as u32;
            self.remaining_task_count += u32::from(is_pending(task_index));
            self.get_progress_mut(task_index).pending_need_count = pending_need_count;
        }
    }

    /// Returns whether `task_index` must wait for an indirect ancestor whose outputs it reads, and then registers it for
    /// [`Self::end_task`]. That occurs if a rerun has retained, or a mark has ended, the tasks between the two.
    pub fn register_output_wait(&mut self, task_index: u32) -> bool {
        let task = self.get_task(task_index);
        let source_index = (task.iter_condition_outputs().map(|(index, _)| index))
            .chain(task.inputs.iter().flatten().copied())
            .find(|&index| self.is_task_pending(index));
        let Some(source_index) = source_index else { return false };
        self.get_progress_mut(source_index).get_amendment_mut().waiting_readers.insert(task_index);
        true
    }

    pub fn start_task(
        &mut self,
        task_index: u32,
        upstream_outcomes: &UpstreamOutcomes,
        now: LogEntryTime,
        context: InputContext,
    ) -> TaskStartResult {
        if let Some(outcome) = self.evaluate_conditions(task_index) {
            return TaskStartResult::Ended(outcome);
        }
        let awaiting_since = match self.get_progress(task_index).phase {
            TaskPhase::AwaitingUpstream(since) => since,
            _ => now.monotonic,
        };
        if let Some(unmet_dependency) =
            upstream_outcomes.find_unmet_dependency(self, self.get_task(task_index))
        {
            match unmet_dependency {
                UnmetDependency::Job(upstream, time) => {
                    self.awaited_upstreams.push((upstream.job, time))
                }
                UnmetDependency::PreviousTask(time) => {
                    self.awaited_upstreams.push((self.launch.job.clone(), time))
                }
                UnmetDependency::Previous(_) => self.awaits_previous = true,
            }
            self.get_progress_mut(task_index).phase = TaskPhase::AwaitingUpstream(awaiting_since);
            self.schedule_upstream_timeout(task_index, upstream_outcomes, now);
            return TaskStartResult::AwaitingUpstream;
        }
        let mut upstreams = self.get_task(task_index).after.iter();
        if let Some(dependency) = upstreams.find(|dependency| {
            dependency
                .as_upstream()
                .is_some_and(|upstream| upstream_outcomes.is_upstream_skipped(self, upstream))
        }) {
            let reason = Reason::UpstreamSkipped(dependency.clone().into());
            return TaskStartResult::Ended((TaskState::Skipped, Some(reason)));
        }
        if self.get_task(task_index).is_join() {
            self.get_progress_mut(task_index).ready_at = Some(now.wall);
            return TaskStartResult::Ended((TaskState::Succeeded, Some(BranchReason::Join.into())));
        }
        self.get_progress_mut(task_index).phase = TaskPhase::Active;

        if let Err(reason) = self.assign_items_and_inputs(task_index, context) {
            return TaskStartResult::Ended((TaskState::Failed, Some(reason.into())));
        }
        if self.get_loading_revision(task_index).is_some() {
            return TaskStartResult::LoadingInputs;
        }
        self.activate_task(task_index, now, now.monotonic.saturating_sub(awaiting_since))
    }

    /// Creates the first attempt of a task that has its items, and has waited for `after` for `wait_duration`.
    pub fn activate_task(
        &mut self,
        task_index: u32,
        now: LogEntryTime,
        wait_duration: Duration,
    ) -> TaskStartResult {
        self.get_progress_mut(task_index).ready_at = Some(now.wall);
        let Some(mut attempt) =
            self.create_first_attempt(task_index, self.create_queue_key(task_index), now)
        else {
            // The task has no items, or a rerun has retained the results of all of them.
            let outcome =
                self.get_progress(task_index).compute_item_outcome(self.get_task(task_index));
            let (state, reason) = outcome.unwrap_or((TaskState::Succeeded, None));
            return TaskStartResult::Ended((
                state,
                reason.or(explain_empty_items(self, task_index)),
            ));
        };
        attempt.longest_wait = attempt.longest_wait.max((wait_duration, WaitReason::Upstream));
        TaskStartResult::Active(attempt)
    }

    pub fn create_queue_key(&self, task_index: u32) -> Arc<QueueKey> {
        let (job, task) = (&self.launch.job, self.get_task(task_index));
        let priority = task.get_priority().unwrap_or(self.pipeline.priority);
        Arc::new(QueueKey {
            job: job.clone(),
            priority: (self.priority_class, Reverse(priority)),
            pool: task.pool.clone(),
            requirements: WorkerRequirements::from_task(task, Team::from_job(job)).into(),
        })
    }

    /// Creates the first attempt of the next item of `task`, or returns `None` if no item remains.
    pub fn create_first_attempt(
        &mut self,
        task: u32,
        queue_key: Arc<QueueKey>,
        now: LogEntryTime,
    ) -> Option<OpenAttempt> {
        let progress = self.get_progress_mut(task);
        let item = progress.take_next_item()?;
        let number = progress.get_item_numbers(item).last_attempt_number.saturating_add(1);
        let ready_at = progress.ready_at;
        let key = AttemptKey { run: self.id, task, item, number };
        let mut attempt = OpenAttempt::new(key, queue_key, self.get_task(task).slots, now);
        attempt.enqueues_next_item = true;
        attempt.item_history.generation = self.get_progress(task).get_generation();
        attempt.ready_at = ready_at.filter(|_| item > 0);
        Some(attempt)
    }

    /// Sets the task's reason to `reason`, prefixed with the item name, unless an earlier item has set it.
    pub fn record_item_reason(&mut self, key: AttemptKey, reason: Reason) {
        let item = self.get_item_name(key);
        self.get_progress_mut(key.task).reason.get_or_insert_with(|| match item {
            Some(item) => {
                Reason::InItem(stagger_model::format_item_name(&item).into(), reason.into())
            }
            None => reason,
        });
    }

    /// Records the final `outcome` of the item of `key`, and returns the outcome of the task if all its items have ended.
    pub fn end_item(&mut self, key: AttemptKey, outcome: ItemOutcome) -> Option<TaskOutcome> {
        let progress = self.get_progress_mut(key.task);
        match outcome {
            ItemOutcome::Succeeded => progress.succeeded_count += 1,
            ItemOutcome::Skipped(reason) => {
                progress.skipped_count += 1;
                if progress.items.is_none() {
                    progress.reason = Some(reason);
                }
            }
            ItemOutcome::Failed(reason) => {
                // The first failure replaces the reason of an item that succeeded.
                progress.reason.take_if(|_| progress.failed_count == 0);
                progress.failed_count += 1;
                self.record_item_reason(key, reason);
            }
        }
        self.get_progress(key.task).compute_item_outcome(self.get_task(key.task))
    }

    /// Ends the task at `task_index`, and returns the tasks that waited for it and have no unfinished `needs`.
    pub fn end_task(
        &mut self,
        task_index: u32,
        (state, reason): TaskOutcome,
        finished_at: Timestamp,
    ) -> Vec<u32> {
        let progress = self.get_progress_mut(task_index);
        (progress.phase, progress.reason, progress.finished_at) =
            (TaskPhase::Finished(state), reason, Some(finished_at));
        let waiting_readers = (progress.amendment.as_mut())
            .map_or_default(|amendment| std::mem::take(&mut amendment.waiting_readers));
        self.remaining_task_count -= 1;

        let pipeline = self.pipeline.clone();
        let record_need_end = |&&dependent_index: &&u32| {
            let progress = self.get_progress_mut(dependent_index);
            progress.pending_need_count -= 1;
            progress.pending_need_count == 0 && progress.phase == TaskPhase::AwaitingNeeds
        };
        let dependents = pipeline.tasks[task_index as usize].dependents.iter();
        let mut unblocked_tasks = Vec::from_iter(dependents.filter(record_need_end).copied());
        let has_finished_needs = |&index: &u32| self.get_progress(index).pending_need_count == 0;
        unblocked_tasks.extend(waiting_readers.into_iter().filter(has_finished_needs));
        unblocked_tasks
    }

    /// Returns the final state and reason of the run, whose tasks have all finished.
    pub fn compute_outcome(&self) -> (RunState, Option<Reason>) {
        let find_first_task = |state| {
            (0..)
                .zip(&self.tasks)
                .find(|&(index, _)| self.get_effective_state(index) == Some(state))
        };
        [
            (TaskState::Unknown, RunState::Unknown),
            (TaskState::Cancelled, RunState::Cancelled),
            (TaskState::Failed, RunState::Failed),
            (TaskState::UpstreamFailed, RunState::Failed),
        ]
        .into_iter()
        .find_map(|(task_state, run_state)| {
            let (task_index, progress) = find_first_task(task_state)?;
            let reason = progress.reason.clone().unwrap_or(Reason::TaskEnded(task_state));
            let reason = match run_state {
                RunState::Cancelled => reason,
                _ => self.qualify_reason(task_index, None, reason),
            };
            Some((run_state, Some(reason)))
        })
        .unwrap_or_else(|| (RunState::Succeeded, self.find_success_reason()))
    }

    /// Ignores teardowns, which also run after skipped tasks.
    pub fn is_every_task_skipped(&self) -> bool {
        self.tasks.iter().zip(&self.pipeline.tasks).all(|(progress, task)| {
            progress.phase == TaskPhase::Finished(TaskState::Skipped) || task.is_teardown()
        })
    }

    /// Returns the first allowed failure. Without one, returns the first reason that names a skipped upstream or the background
    /// processes killed after a successful attempt, or that explains why every task was skipped.
    fn find_success_reason(&self) -> Option<Reason> {
        if let Some(reason) = self.find_allowed_failure() {
            return Some(reason);
        }
        let is_run_skipped = self.is_every_task_skipped();
        (0..).zip(&self.tasks).find_map(|(task_index, progress)| {
            let (_, reported_success_count) = progress.success_statistics;
            let reason = progress.reason.as_ref().filter(|reason| {
                is_run_skipped
                    || reported_success_count > 0
                    || progress.has_mark_reason()
                    || matches!(reason, Reason::UpstreamSkipped(_))
            })?;
            Some(self.qualify_reason(task_index, None, reason.clone()))
        })
    }
}
