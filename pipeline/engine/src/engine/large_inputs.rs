//! Provides the items and inputs that come from large outputs.
//!
//! The scheduler needs every item's value for history and reruns, but applying an entry cannot read a blob. The task therefore
//! waits in the phase `LoadingInputs`, while the leader reads the outputs and commits the items in batches. A new leader
//! continues after the last batch.

use std::sync::Arc;
use std::time::Duration;

use minicbor::{Decode, Encode};
use stagger_model::inputs::{InputsPage, InputsRequest};
use stagger_model::work::RunId;
use stagger_model::{InputReason, TaskItems, TaskName, TaskOutput, TaskState, Team, format};

use super::Engine;
use crate::runs::{InputContext, OpenRun, TaskPhase, TaskStartResult, estimate_item_bytes};

/// Limits the estimated memory of a batch, which exceeds its encoded size, so that it delays no other command.
const MAX_BATCH_BYTES: u64 = 256 * 1024;
/// Linux rejects a larger `STAGGER_ITEM`. The limit also bounds a batch with one item.
const MAX_ITEM_BYTES: usize = 128 * 1024;

/// The team, the run and the task index.
pub(super) type ItemLoadKey = (Team, RunId, u32);

/// The batches that a task has received.
#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub(super) struct StagedItems {
    #[n(0)]
    batches: Vec<StagedItemBatch>,
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
#[cbor(transparent)]
struct StagedItemBatch(#[cbor(n(0), with = "format::foreign")] Arc<[Box<str>]>);

impl StagedItems {
    fn count_items(&self) -> usize {
        self.batches.iter().map(|batch| batch.0.len()).sum()
    }
}

/// A task whose items the leader must load.
pub struct ItemLoad {
    pub team: Team,
    pub outputs: Vec<TaskOutput>,
    pub key: Box<str>,
    source_task: TaskName,
    /// The batch that follows the staged items, without its own items.
    next_batch: ItemBatch,
}

/// A part of a task's items, or the reason that they cannot be loaded. The engine ignores a duplicate or obsolete batch.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct ItemBatch {
    #[n(0)]
    run: RunId,
    #[n(1)]
    task: u32,
    #[n(2)]
    revision: u64,
    /// The index of the first of `items`.
    #[n(3)]
    offset: usize,
    #[n(4)]
    items: Result<Vec<Box<str>>, InputReason>,
    #[n(5)]
    is_last: bool,
}

impl ItemLoad {
    /// Returns the commands that complete this load with the result of [`TaskOutput::load_items`].
    pub fn into_batches(self, items: Result<TaskItems, String>) -> Vec<ItemBatch> {
        let Self { source_task: task, next_batch, .. } = self;
        let items = match items.and_then(validate_items) {
            Ok(items) => items,
            Err(cause) => {
                let reason = InputReason::ItemsUnavailable { task, cause: cause.into() };
                return vec![ItemBatch { items: Err(reason), ..next_batch }];
            }
        };
        let (mut batches, mut batch_items, mut batch_bytes) = (Vec::new(), Vec::new(), 0);
        let mut offset = next_batch.offset;
        for (index, item) in items.iter().enumerate().skip(offset) {
            let item_bytes = estimate_item_bytes(std::slice::from_ref(item));
            if batch_bytes + item_bytes > MAX_BATCH_BYTES {
                let items = Ok(std::mem::take(&mut batch_items));
                batches.push(ItemBatch { offset, items, is_last: false, ..next_batch });
                (offset, batch_bytes) = (index, 0);
            }
            batch_items.push(item.clone());
            batch_bytes += item_bytes;
        }
        batches.push(ItemBatch { offset, items: Ok(batch_items), ..next_batch });
        batches
    }
}

fn validate_items(items: TaskItems) -> Result<Arc<[Box<str>]>, String> {
    let item_count = items.get_count();
    let TaskItems::List(items) = items else { return Ok(Arc::default()) };
    if item_count > TaskItems::MAX_COUNT {
        return Err(format!(
            "it has {item_count} items, which exceeds the limit of {}: put several values in each item",
            TaskItems::MAX_COUNT
        ));
    }
    match items.iter().position(|item| item.len() > MAX_ITEM_BYTES) {
        Some(index) => Err(format!(
            "item {index} is {} bytes, which exceeds the limit of {MAX_ITEM_BYTES} bytes: write its data to a file, and output the file path",
            items[index].len()
        )),
        None => Ok(items),
    }
}

impl Engine {
    pub(super) fn request_item_load(&mut self, run: &OpenRun, task: u32) {
        let key = (Team::from_job(&run.launch.job), run.id, task);
        self.item_loads.insert(key, StagedItems::default());
    }

    /// Removes the loads of the closing `run` that a cancel or a mark has left incomplete.
    pub(super) fn remove_item_loads(&mut self, team: &Team, run: RunId) {
        while !self.item_loads.is_empty()
            && let Some((key, _)) =
                self.item_loads.range((team.clone(), run, 0)..=(team.clone(), run, u32::MAX)).next()
        {
            self.item_loads.remove(&key.clone());
        }
    }

    /// Moves the loads of `run` to `new_id`, which a restore assigns to it.
    pub(super) fn move_item_loads(&mut self, run: &OpenRun, new_id: RunId) {
        let team = Team::from_job(&run.launch.job);
        for task in 0..run.tasks.len() as u32 {
            if let Some(staged) = self.item_loads.remove(&(team.clone(), run.id, task)) {
                self.item_loads.insert((team.clone(), new_id, task), staged);
            }
        }
    }

    /// Returns the oldest load of the first team after `previous_team`, so that teams take turns.
    pub fn find_item_load(&self, previous_team: Option<&Team>) -> Option<ItemLoad> {
        let last_key = previous_team.map(|team| (team.clone(), RunId(u64::MAX), u32::MAX));
        let later_loads = last_key.into_iter().flat_map(|key| self.item_loads.range(key..));
        later_loads.chain(&self.item_loads).find_map(|(&(ref team, run_id, task), staged)| {
            let run = self.runs.get_run(run_id)?;
            let revision = run.get_loading_revision(task)?;
            let (source, key) = run.get_item_source(task)?;
            Some(ItemLoad {
                team: team.clone(),
                outputs: run.get_progress(source).outputs.values().cloned().collect(),
                key: key.into(),
                source_task: run.get_task(source).name.clone(),
                next_batch: ItemBatch {
                    run: run_id,
                    task,
                    revision,
                    offset: staged.count_items(),
                    items: Ok(Vec::new()),
                    is_last: true,
                },
            })
        })
    }

    pub(super) fn apply_item_batch(&mut self, batch: ItemBatch) {
        let Some(run) = self.runs.get_run(batch.run) else { return };
        let key = (Team::from_job(&run.launch.job), batch.run, batch.task);
        if run.get_loading_revision(batch.task) != Some(batch.revision)
            || self.item_loads.get(&key).map(StagedItems::count_items) != Some(batch.offset)
        {
            return;
        }
        let Some((mut run, mut staged)) =
            self.runs.remove_run(batch.run).zip(self.item_loads.remove(&key))
        else {
            return;
        };
        let task = batch.task;
        let result = match self.stage_items(&mut run, &mut staged, batch) {
            Ok(false) => {
                self.item_loads.insert(key, staged);
                return self.update_run_state(run);
            }
            Ok(true) => run.activate_task(task, self.now, Duration::ZERO),
            Err(reason) => TaskStartResult::Ended((TaskState::Failed, Some(reason.into()))),
        };
        let unblocked_tasks = self.handle_task_start(&mut run, task, result);
        self.start_tasks(&mut run, unblocked_tasks);
        self.update_run_state(run);
    }

    /// Adds `batch` to `staged`. If it is the last, assigns the items to the task and returns `true`.
    fn stage_items(
        &mut self,
        run: &mut OpenRun,
        staged: &mut StagedItems,
        ItemBatch { task, revision, items, is_last, .. }: ItemBatch,
    ) -> Result<bool, InputReason> {
        // A rerun of the open run may have replaced the outputs from which the earlier batches were built.
        (run.compute_input_revision(task) == revision).ok_or(InputReason::InputsReplaced)?;
        let mut context = InputContext {
            memory_usage: self.runs.get_memory_usage_mut(),
            last_started_task: &mut None,
            is_format_1_replay: false,
        };
        let items = items?;
        run.reserve_task_data(task, estimate_item_bytes(&items), &mut context)?;
        staged.batches.push(StagedItemBatch(items.into()));
        if is_last {
            let items = staged.batches.iter().flat_map(|batch| batch.0.iter().cloned());
            run.assign_items(task, Some(TaskItems::List(items.collect())), &mut context)?;
            run.get_progress_mut(task).phase = TaskPhase::Active;
        }
        Ok(is_last)
    }

    /// Answers a worker that is restricted to `team`, with at least one output, and otherwise at most `max_bytes`.
    /// Returns `None` if the task is not active, which a deposed leader cannot distinguish from an outdated state.
    pub fn read_inputs_page(
        &self,
        request: &InputsRequest,
        team: Option<&Team>,
        max_bytes: usize,
    ) -> Option<InputsPage> {
        let run = self.runs.get_run(request.run).filter(|run| run.launch.job.is_in_team(team))?;
        run.tasks.get(request.task as usize).filter(|task| task.phase == TaskPhase::Active)?;
        let mut page_bytes = 0;
        let outputs = run.iter_upstream_outputs(request.task).skip(request.offset);
        let page = outputs.take_while(|output| {
            let is_first = page_bytes == 0;
            page_bytes += format::get_encoded_size(output);
            is_first || page_bytes <= max_bytes
        });
        Some((run.compute_input_revision(request.task) == request.revision).then(|| page.collect()))
    }

    /// Ends the replay of a log of format 1, which discarded the outputs of a task beyond the inline limit.
    pub fn end_format_1_replay(&mut self) {
        self.is_format_1_replay = false;
        for id in Vec::from_iter(self.runs.list_runs().map(|run| run.id)) {
            let Some(mut run) = self.runs.remove_run(id) else { continue };
            for progress in &mut run.tasks {
                progress.has_discarded_output |=
                    progress.output_bytes > TaskOutput::MAX_INLINE_BYTES;
            }
            self.runs.insert_run(run);
        }
    }
}
