use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use stagger_model::work::{AttemptAssignment, AttemptStep, ExitStatus, RunId};
use stagger_model::{
    AttemptRow, HistoryEvent, ItemSource, JobName, LaunchName, MarkState, TaskName, TaskSpec,
    Timestamp,
};
use stagger_operations::RerunRequest;

use super::teardown::TeardownEffects;
use crate::faults::ClusterBackup;
use crate::jobs::get_task;
use crate::operations::OperationRequest;

/// Identifies an item by its launch, task name and item index.
pub type ItemKey = (LaunchName, TaskName, u32);

/// The actual effects outside the Raft log, which a restore from backup does not revert.
#[derive(Default)]
pub struct ExternalEffects {
    /// The number of restores from backup.
    pub epoch: u32,
    pub backup: Option<ClusterBackup>,
    /// The stream incarnation and sequence of each launch that was stored. A launch truncated from the end of the stream
    /// before any leader received its acknowledgement is undetectable, and may be published again.
    pub stored_launches: BTreeMap<String, (u64, usize)>,
    pub items: BTreeMap<ItemKey, ItemEffects>,
    /// The number of accepted reruns and marks, and of `rerun` verdicts, for each launch.
    pub rerun_counts: BTreeMap<LaunchName, u32>,
    /// The launches for which the operator has submitted a mark, or a rerun that names a task.
    pub overridden_launches: BTreeSet<LaunchName>,
    pub force_cancelled_launches: BTreeSet<LaunchName>,
    /// The teardowns of the open tries.
    pub teardowns: BTreeMap<(LaunchName, TaskName), TeardownEffects>,
    /// The name of the worker that started the first process of each `same_worker` try, by epoch and run id.
    pub run_workers: BTreeMap<(u32, RunId), Arc<str>>,
    /// The workers that a leader has declared lost.
    pub lost_workers: BTreeSet<Arc<str>>,
}

#[derive(Debug, Default)]
pub struct ItemEffects {
    pub is_done: bool,
    /// The states of the marks that the operator has submitted for the item or its task.
    pub marks: Vec<MarkState>,
    /// The start of the launch's data interval.
    interval_start: Option<Timestamp>,
    /// The epoch and exit status of each started attempt, by attempt number.
    pub attempts: BTreeMap<u32, (u32, Option<ExitStatus>)>,
    /// The number of times that `check_done` reported the work as not done.
    pub not_done_check_count: u32,
}

impl ItemEffects {
    /// Returns whether the work is done, or an operator has decided that it is unnecessary.
    fn is_satisfied(&self) -> bool {
        self.is_done || self.marks.iter().any(|&state| state != MarkState::Failed)
    }
}

pub fn get_assignment_item_key(assignment: &AttemptAssignment) -> ItemKey {
    (assignment.launch.clone(), assignment.task.clone(), assignment.id.key.item)
}

pub fn get_row_item_key(row: &AttemptRow) -> ItemKey {
    let position = row.item.as_ref().map_or(0, |(_, value)| value.parse().unwrap());
    (row.launch.clone(), row.task.clone(), position)
}

pub fn list_item_keys(launch: &LaunchName, task: &TaskSpec) -> impl Iterator<Item = ItemKey> {
    let item_count =
        if let Some(ItemSource::Fixed(items)) = &task.for_each { items.get_count() } else { 1 };
    (0..item_count).map(|index| (launch.clone(), task.name.clone(), index))
}

impl ExternalEffects {
    pub fn get_item_mut(&mut self, assignment: &AttemptAssignment) -> &mut ItemEffects {
        let item = self.items.entry(get_assignment_item_key(assignment)).or_default();
        item.interval_start.get_or_insert(assignment.interval.start);
        item
    }

    /// Returns whether `task` of `job` has performed the work of an interval that contains `time`.
    pub fn is_time_completed(&self, job: &JobName, task: &str, time: Timestamp) -> bool {
        self.items.iter().any(|((launch, item_task, _), item)| {
            launch.job == *job
                && item_task.as_str() == task
                && launch.is_scheduled_or_backfill()
                && item.is_satisfied()
                && item.interval_start < Some(time)
                && time <= launch.scheduled_at
        })
    }

    pub fn is_item_completed(&self, item: &ItemKey) -> bool {
        self.items.get(item).is_some_and(|item_state| item_state.is_done)
    }

    /// Returns whether `task` of `launch` may be `succeeded`: no more of its items are incomplete than it allows.
    pub fn is_task_satisfied(&self, launch: &LaunchName, task: &TaskSpec) -> bool {
        let (satisfied_items, other_items): (Vec<_>, Vec<_>) = list_item_keys(launch, task)
            .partition(|key| self.items.get(key).is_some_and(ItemEffects::is_satisfied));
        let item_count = (satisfied_items.len() + other_items.len()) as u32;
        let max_failed_count = task.get_branching().max_failed_items.compute_count(item_count);
        task.is_join() || other_items.len() as u32 <= max_failed_count
    }

    pub fn get_rerun_count(&self, launch: &LaunchName) -> u32 {
        self.rerun_counts.get(launch).copied().unwrap_or(0)
    }

    /// Records `request` if it may repeat or replace work that has succeeded.
    pub fn record_override(&mut self, request: &OperationRequest) {
        match request {
            OperationRequest::Rerun(RerunRequest { launch, task: Some(_), .. }) => {
                self.overridden_launches.extend(launch.clone())
            }
            OperationRequest::Mark(run, mark) => {
                self.overridden_launches.insert(run.launch.clone());
                let is_selected = |(.., position): &ItemKey| {
                    mark.item.as_ref().is_none_or(|item| *item == position.to_string())
                };
                let task = get_task(&run.launch.job, &mark.task);
                for key in list_item_keys(&run.launch, task).filter(is_selected) {
                    let item = self.items.entry(key).or_default();
                    item.interval_start.get_or_insert(run.interval_start);
                    item.marks.push(mark.state);
                }
            }
            OperationRequest::Rerun(_) | OperationRequest::Backfill(_) => {}
        }
    }

    pub fn record_reruns(&mut self, events: &[HistoryEvent]) {
        for event in events {
            if let HistoryEvent::Audit(row) = event
                && matches!(row.action.as_str(), "rerun" | "mark")
            {
                *self.rerun_counts.entry(row.target.parse().unwrap()).or_default() += 1;
            }
        }
    }

    pub fn record_exit(&mut self, assignment: &AttemptAssignment, exit: &ExitStatus) {
        let item_state = self.get_item_mut(assignment);
        if assignment.id.step == AttemptStep::Run {
            item_state
                .attempts
                .entry(assignment.id.key.number)
                .and_modify(|(_, recorded_exit)| *recorded_exit = Some(exit.clone()));
        } else {
            item_state.not_done_check_count += u32::from(*exit == ExitStatus::Code(1));
        }
    }
}
