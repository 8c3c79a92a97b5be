//! The changes that a rerun or a mark makes to an open run, and the state of a task that they leave behind.
//!
//! An amended run keeps its try, so an item can restart within one try. Each restart of a task or of its items begins a new
//! *generation* of that task. An item's latest generation determines its result, and a full restart discards all earlier ones.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use minicbor::{Decode, Encode};
use stagger_model::work::AttemptKey;
use stagger_model::{
    LaunchName, Mark, MarkState, Pipeline, Reason, TaskItems, TaskName, TaskOutput, TaskSpec,
    TaskState, Team, format_item_name,
};

use super::item_numbering::ItemNumbers;
use super::launch::RetainedTaskState;
use super::run::OpenRun;
use super::task_progress::{TaskPhase, TaskProgress};
use crate::worker_matching::WorkerRequirements;

/// The part of a task's phase on which a plan depends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub enum TaskStage {
    #[n(0)]
    Waiting,
    #[n(1)]
    Active,
    #[n(2)]
    Finished,
}

/// Changes a run that is open, or that the same command reopens. Task indexes are those of that run's pipeline.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct RunAmendment {
    #[n(0)]
    pub launch: LaunchName,
    /// The amendment conflicts unless each of these tasks is still in this stage.
    #[n(1)]
    pub expected_stages: Vec<(u32, TaskStage)>,
    /// The waiting or finished tasks that start again.
    #[n(2)]
    pub restarts: Vec<(u32, RetainedTaskState)>,
    /// The finished items of active tasks that run again.
    #[n(3)]
    pub item_reruns: Vec<ItemSelection>,
    #[n(4)]
    pub mark: Option<Box<MarkSpec>>,
}

/// Items of one task.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct ItemSelection {
    #[n(0)]
    pub task: u32,
    #[n(1)]
    pub items: Vec<SelectedItem>,
    /// A failed item that is not selected, which the task's reason then names.
    #[n(2)]
    pub other_failed_item: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct SelectedItem {
    #[n(0)]
    pub position: u32,
    #[n(1)]
    pub value: String,
    /// `None` if the item has not finished.
    #[n(2)]
    pub result: Option<(MarkState, ItemNumbers)>,
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct MarkSpec {
    #[n(0)]
    pub target: MarkTarget,
    #[n(1)]
    pub state: MarkState,
    #[n(2)]
    pub note: Option<Box<str>>,
    /// The name of the task or item for the audit log, or `None` for a whole run.
    #[n(3)]
    pub label: Option<String>,
    #[n(4)]
    pub unexecuted_tasks: Vec<TaskName>,
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub enum MarkTarget {
    #[n(0)]
    Tasks(#[n(0)] Vec<u32>),
    #[n(1)]
    Items(#[n(0)] ItemSelection),
}

/// The state of a task that only reruns and marks change.
#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub(crate) struct TaskAmendment {
    #[n(0)]
    pub generation: u32,
    /// The earliest generation whose item results still apply.
    #[n(1)]
    pub first_generation: u32,
    #[n(2)]
    pub marked_by: Option<String>,
    /// The marks that take effect when their attempts have stopped, by item position. The key of the whole task is `None`.
    #[n(3)]
    pub pending_marks: BTreeMap<Option<u32>, Mark>,
    /// The indirect descendants whose `needs` have finished, and that wait for the outputs of this task.
    #[n(4)]
    pub waiting_readers: BTreeSet<u32>,
}

/// What a planner needs to know about an open run, beyond its rows.
pub struct OpenRunView {
    pub try_number: u32,
    pub pipeline: Arc<Pipeline>,
    /// False while the run is stopping, and if it was open in a restored backup.
    pub is_amendable: bool,
    pub tasks: Vec<OpenTaskView>,
}

pub struct OpenTaskView {
    pub stage: TaskStage,
    /// Whether a mark of the whole task is waiting for its attempts to stop.
    pub is_stopping: bool,
    pub generation: u32,
    pub items: Option<TaskItems>,
    pub outputs: BTreeMap<u32, TaskOutput>,
    /// The positions of the items that have an open attempt, and of those among them that have a lease.
    pub open_items: BTreeSet<u32>,
    pub leased_items: BTreeSet<u32>,
    pub(crate) next_item: u32,
    pub(crate) omitted_items: Vec<Range<u32>>,
}

impl OpenTaskView {
    /// Returns whether the item at `position` has no result and no attempt in this generation.
    pub fn is_item_unattempted(&self, position: u32) -> bool {
        position >= self.next_item && !contains_position(&self.omitted_items, position)
    }
}

/// `ranges` are in descending order.
fn contains_position(ranges: &[Range<u32>], position: u32) -> bool {
    let index = ranges.partition_point(|range| range.start > position);
    ranges.get(index).is_some_and(|range| position < range.end)
}

impl RunAmendment {
    pub fn new(launch: LaunchName) -> Self {
        let (expected_stages, restarts, item_reruns) = Default::default();
        Self { launch, expected_stages, restarts, item_reruns, mark: None }
    }

    /// Lists the tasks that run again, each with whether it is active.
    pub fn list_rerun_tasks(&self) -> impl Iterator<Item = (u32, bool)> {
        let restarted_tasks = self.restarts.iter().map(|&(task, _)| (task, false));
        restarted_tasks.chain(self.item_reruns.iter().map(|selection| (selection.task, true)))
    }

    pub(crate) fn list_item_selections(&self) -> impl Iterator<Item = &ItemSelection> {
        self.item_reruns.iter().chain(match self.mark.as_deref() {
            Some(MarkSpec { target: MarkTarget::Items(selection), .. }) => Some(selection),
            _ => None,
        })
    }
}

/// The pipeline of an open run, after some of its tasks have taken their definition from the job.
pub struct AmendedPipeline {
    pub pipeline: Pipeline,
    /// The tasks that could not take their current command and settings.
    pub outdated_tasks: Vec<TaskName>,
    /// Whether the job has tasks, `needs` or `after` that the run cannot take.
    pub has_outdated_graph: bool,
}

impl AmendedPipeline {
    /// Gives each of `tasks` in `original` its definition in `current`. The second value of a task is whether it is active.
    ///
    /// The indexes of tasks identify running attempts, and the run's window was computed for its `after`, so neither can change.
    pub fn new(
        original: &Pipeline,
        current: &Pipeline,
        tasks: impl Iterator<Item = (u32, bool)>,
    ) -> Self {
        let has_same_graph = original.tasks.len() == current.tasks.len()
            && (original.tasks.iter().zip(&current.tasks)).all(|(left, right)| {
                left.name == right.name
                    && left.needs == right.needs
                    && (left.is_teardown(), left.setup) == (right.is_teardown(), right.setup)
            });
        let current_tasks: BTreeMap<_, _> =
            current.tasks.iter().map(|task| (&task.name, task)).collect();
        let (mut pipeline, mut outdated_tasks) = (original.clone(), Vec::new());
        let mut has_outdated_graph = !has_same_graph;
        for (task_index, is_active) in tasks {
            let task = &mut pipeline.tasks[task_index as usize];
            match current_tasks.get(&task.name) {
                Some(&source) if has_same_graph && !is_active => {
                    has_outdated_graph |= task.after != source.after;
                    *task = TaskSpec { after: std::mem::take(&mut task.after), ..source.clone() };
                }
                Some(&source) if !is_active || can_share_attempts(task, source) => {
                    copy_execution_settings(source, task)
                }
                _ => outdated_tasks.push(task.name.clone()),
            }
        }
        for (name, default) in &current.params {
            pipeline.params.entry(name.clone()).or_insert_with(|| default.clone());
        }
        Self { pipeline, outdated_tasks, has_outdated_graph }
    }
}

/// Returns whether the open attempts of `original` remain in the right queue, and as safe to repeat, under `current`.
fn can_share_attempts(original: &TaskSpec, current: &TaskSpec) -> bool {
    let get_key = |task: &TaskSpec| {
        let requirements = WorkerRequirements::from_task(task, Team::default());
        let process = &task.process;
        (requirements, task.pool.clone(), task.slots, process.idempotent, task.is_join())
    };
    get_key(original) == get_key(current)
        && original.process.check_done.is_some() == current.process.check_done.is_some()
        && original.poll.is_some() == current.poll.is_some()
}

fn copy_execution_settings(source: &TaskSpec, task: &mut TaskSpec) {
    (task.process, task.pool) = (source.process.clone(), source.pool.clone());
    (task.slots, task.retries, task.backoff) = (source.slots, source.retries, source.backoff);
    (task.poll, task.expected_duration) = (source.poll, source.expected_duration);
    task.update_branching(|branching| {
        branching.skip_exit_codes = source.get_branching().skip_exit_codes.clone()
    });
}

/// Returns the reason of a task in which `item` has failed, if only history has the cause.
pub(super) fn create_failed_item_reason(item: &str) -> Reason {
    Reason::InItem(format_item_name(item).into(), Reason::TaskEnded(TaskState::Failed).into())
}

impl OpenRun {
    pub fn is_amendable(&self) -> bool {
        self.cancel_reason.is_none() && !self.is_restored
    }

    /// Returns the mark for which the attempt `key` is being stopped.
    pub fn find_pending_mark(&self, key: AttemptKey) -> Option<&Mark> {
        let marks = &self.get_progress(key.task).amendment.as_ref()?.pending_marks;
        marks.get(&Some(key.item)).or(marks.get(&None))
    }
}

impl TaskProgress {
    pub fn get_stage(&self) -> TaskStage {
        match self.phase {
            TaskPhase::AwaitingNeeds | TaskPhase::AwaitingUpstream(_) => TaskStage::Waiting,
            TaskPhase::Finished(_) => TaskStage::Finished,
            _ => TaskStage::Active,
        }
    }

    pub fn get_amendment_mut(&mut self) -> &mut TaskAmendment {
        self.amendment.get_or_insert_default()
    }

    pub fn get_generation(&self) -> u32 {
        self.amendment.as_ref().map_or(0, |amendment| amendment.generation)
    }

    pub fn get_first_generation(&self) -> u32 {
        self.amendment.as_ref().map_or(0, |amendment| amendment.first_generation)
    }

    pub fn get_marking_actor(&self) -> Option<&str> {
        self.amendment.as_ref()?.marked_by.as_deref()
    }

    /// Returns whether `reason` is the mark of the task, or of one of its items.
    pub fn has_mark_reason(&self) -> bool {
        match &self.reason {
            Some(Reason::InItem(_, reason)) => matches!(**reason, Reason::Marked(_)),
            reason => {
                self.get_marking_actor().is_some() || matches!(reason, Some(Reason::Marked(_)))
            }
        }
    }

    /// Makes the task wait for its `needs` again, in a new generation that has only the results in `retained`.
    pub fn restart_task(&mut self, retained: RetainedTaskState) {
        let generation = self.get_generation() + 1;
        let first_generation = match retained.succeeded_items[..] {
            [] => generation,
            _ => self.get_first_generation(),
        };
        let amendment = TaskAmendment { generation, first_generation, ..TaskAmendment::default() };
        *self = Self { amendment: Some(amendment.into()), ..Self::default() };
        self.restore_retained_state(retained);
    }

    /// Returns whether the item at `position` has no result and no attempt yet.
    pub fn is_item_unattempted(&self, position: u32) -> bool {
        position >= self.next_item && !contains_position(&self.previously_succeeded_items, position)
    }

    /// Prevents the first attempt of the unattempted item at `position`.
    pub fn omit_item(&mut self, position: u32) {
        let ranges = &mut self.previously_succeeded_items;
        let index = ranges.partition_point(|range| range.start > position);
        ranges.insert(index, position..position + 1);
    }

    /// Begins a new generation, and removes the results of the selected items from the task.
    pub fn discard_item_results(&mut self, selection: &ItemSelection) {
        self.get_amendment_mut().generation += 1;
        for SelectedItem { position, value, result } in &selection.items {
            let Some((state, numbers)) = *result else { continue };
            let count = match state {
                MarkState::Succeeded => &mut self.succeeded_count,
                MarkState::Skipped => &mut self.skipped_count,
                MarkState::Failed => &mut self.failed_count,
            };
            *count = count.saturating_sub(1);
            if let Some(output) = self.outputs.remove(position) {
                self.output_bytes = self.output_bytes.saturating_sub(output.as_str().len());
            }
            // A try's numbering omits the items that had finished before it.
            if self.items.is_some() && self.get_item_numbers(*position).index != numbers.index {
                Arc::make_mut(self.item_numbering.get_or_insert_default())
                    .set_numbers(value.clone(), numbers);
            }
            if matches!(&self.reason, Some(Reason::InItem(item, _)) if **item == *format_item_name(value))
            {
                self.reason = None;
            }
        }
        if self.failed_count > 0 && self.reason.is_none() {
            self.reason = Some(match &selection.other_failed_item {
                Some(item) => create_failed_item_reason(item),
                None => Reason::TaskEnded(TaskState::Failed),
            });
        }
    }
}
