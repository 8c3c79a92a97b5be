//! Determines which results of earlier tries the next try of a run retains.

use std::collections::BTreeMap;
use std::ops::Range;

use stagger_engine::{ItemNumbering, RetainedTaskState, TaskStage, UnsuccessfulItems};
use stagger_model::blob::BlobKey;
use stagger_model::lookup::{AttemptRecord, HistoryLookup, TaskRecord};
use stagger_model::{ItemSource, MarkState, TaskItems, TaskOutput, TaskRow, TaskSpec, TaskState};

use super::target::{RerunScope, RerunTarget};
use super::task_history::{TaskHistory, TaskHistoryMap, get_item_result, get_item_value};
use crate::error::RerunExclusion;

/// Returns the initial state of each task of `target` in try `try_number`.
pub fn build_retained_tasks(
    target: &RerunTarget,
    tasks: &TaskHistoryMap,
    try_number: u32,
    lookup: &dyn HistoryLookup,
) -> Result<Vec<RetainedTaskState>, RerunExclusion> {
    let mut retained_tasks: Vec<RetainedTaskState> = Vec::new();
    for (task_index, (task, scope)) in target.pipeline.tasks.iter().zip(&target.scopes).enumerate()
    {
        let initial_state =
            RetainedTaskState { first_try: try_number, ..RetainedTaskState::default() };
        // A task of an open run that does not restart only supplies the items of other tasks.
        let open_task = (target.open_run.as_ref().map(|run| &run.tasks[task_index]))
            .filter(|view| *scope == RerunScope::Skip || view.stage == TaskStage::Active);
        let mut retained_task = match (tasks.get(&task.name), scope) {
            _ if let Some(view) = open_task => {
                RetainedTaskState { outputs: view.outputs.clone(), ..initial_state }
            }
            (None, RerunScope::Skip) => RetainedTaskState {
                outcome: Some((TaskState::Skipped, "not selected for the rerun".into())),
                ..initial_state
            },
            (None, _) => initial_state,
            (Some(history), RerunScope::AllItems) => {
                let fixed_items = match &task.for_each {
                    Some(ItemSource::Fixed(items)) => Some(items),
                    _ => None,
                };
                let numbered_state = continue_numbering(task, history, fixed_items, |_| true);
                RetainedTaskState { first_try: try_number, ..numbered_state }
            }
            (Some(history), RerunScope::UnfinishedItems | RerunScope::SelectedItem) => {
                let items = resolve_items(target, task, &retained_tasks, lookup)?;
                let state = build_resumed_task_state(target, task_index, history, items)?;
                match history.latest.first_try {
                    TaskRow::OTHER_LAUNCH => RetainedTaskState { first_try: try_number, ..state },
                    // The mark has rejected every result.
                    _ if history.latest.marked_by.is_some() && state.succeeded_items.is_empty() => {
                        RetainedTaskState { first_try: try_number, ..state }
                    }
                    _ => state,
                }
            }
            (Some(history), RerunScope::Skip) => RetainedTaskState {
                outcome: Some((history.latest.state, describe_retained_state(&history.latest))),
                outputs: collect_retained_outputs(history),
                first_try: history.latest.first_try,
                marked_by: history.latest.marked_by.as_deref().map(Into::into),
                ..initial_state
            },
        };
        if task.dependents.is_empty() {
            retained_task.outputs.clear();
        }
        retained_tasks.push(retained_task);
    }
    Ok(retained_tasks)
}

/// Returns the items that `task` will have in the next try, which the engine takes from the same outputs.
fn resolve_items(
    target: &RerunTarget,
    task: &TaskSpec,
    preceding_tasks: &[RetainedTaskState],
    lookup: &dyn HistoryLookup,
) -> Result<Option<TaskItems>, RerunExclusion> {
    let launch = &target.run.record.launch;
    let (source, key) = match &task.for_each {
        None => return Ok(None),
        Some(ItemSource::Fixed(items)) => return Ok(Some(items.clone())),
        Some(ItemSource::Output { task, key }) => (*task as usize, key),
    };
    let read_blob = |id| lookup.read_blob(BlobKey::from_job(&launch.job, id));
    let items = TaskOutput::load_items(preceding_tasks[source].outputs.values(), key, read_blob);
    items.map(Some).map_err(|cause| RerunExclusion::ItemsUnavailable {
        launch: launch.clone(),
        task: target.pipeline.tasks[source].name.clone(),
        cause,
    })
}

fn describe_retained_state(record: &TaskRecord) -> String {
    match (record.state, &record.reason) {
        (_, Some(mark)) if record.marked_by.is_some() => mark.clone(),
        (TaskState::Failed | TaskState::Cancelled | TaskState::Skipped, Some(cause)) => {
            cause.clone()
        }
        (TaskState::UpstreamFailed, _) => {
            "the task has not run: rerun the launch without --task".into()
        }
        _ => "retained from an earlier try".into(),
    }
}

/// Renumbers the outputs, because two tries may have had different items at the same index.
pub fn collect_retained_outputs(history: &TaskHistory) -> BTreeMap<u32, TaskOutput> {
    let attempts_by_item: BTreeMap<_, _> =
        history.list_completed_attempts().map(|attempt| (&attempt.item, attempt)).collect();
    collect_outputs((0..).zip(attempts_by_item.into_values()))
}

/// Collects outputs until their total size exceeds `TaskOutput::MAX_BYTES`, which is sufficient for the engine to reject them.
fn collect_outputs<'a>(
    attempts: impl Iterator<Item = (u32, &'a AttemptRecord)>,
) -> BTreeMap<u32, TaskOutput> {
    let mut total_bytes = 0;
    attempts
        .filter_map(|(index, attempt)| Some((index, attempt.output.clone()?)))
        .take_while(|(_, output)| {
            let is_within_limit = total_bytes <= TaskOutput::MAX_BYTES;
            total_bytes += output.as_str().len();
            is_within_limit
        })
        .collect()
}

/// Matches items by value instead of by index, because the item list may have changed since the previous try.
fn build_resumed_task_state(
    target: &RerunTarget,
    task_index: usize,
    history: &TaskHistory,
    items: Option<TaskItems>,
) -> Result<RetainedTaskState, RerunExclusion> {
    let task = &target.pipeline.tasks[task_index];
    let selected_item =
        target.item.as_deref().filter(|_| target.scopes[task_index] == RerunScope::SelectedItem);
    let (results, item_count) =
        (history.collect_item_results(), items.as_ref().map_or(1, TaskItems::get_count));
    let mut attempts_by_index = BTreeMap::new();
    let (mut unsuccessful_items, mut has_selected_item) = (UnsuccessfulItems::default(), false);
    for index in 0..item_count {
        let value = items.as_ref().and_then(|items| items.get_item(index));
        let attempt = results.get(&value.as_deref()).copied();
        let result = attempt.map_or(MarkState::Failed, get_item_result);
        let is_selected = selected_item.is_some() && value.as_deref() == selected_item;
        has_selected_item |= is_selected;
        // A marked item is retained, and the engine then replaces its result.
        let is_pending = match selected_item {
            Some(_) => is_selected && target.mark.is_none(),
            None => result == MarkState::Failed,
        };
        if is_pending {
            continue;
        }
        attempts_by_index
            .insert(index, attempt.filter(|_| result == MarkState::Succeeded && !is_selected));
        match result {
            MarkState::Succeeded => {}
            MarkState::Skipped => unsuccessful_items.skipped_count += 1,
            MarkState::Failed => {
                unsuccessful_items.failed_count += 1;
                unsuccessful_items.first_failed_item =
                    unsuccessful_items.first_failed_item.or(value);
            }
        }
    }
    if let Some(item) = selected_item.filter(|_| !has_selected_item) {
        let (launch, task) = (target.run.record.launch.clone(), task.name.clone());
        return Err(RerunExclusion::ItemNotFound { launch, task, item: item.into() });
    }
    // A task that was marked as failed after all its items had ended runs again in full.
    let is_rejected = history.latest.marked_by.is_some() && selected_item.is_none();
    if is_rejected && attempts_by_index.len() == item_count as usize {
        (attempts_by_index, unsuccessful_items) = Default::default();
    }

    let is_pending = |index: &u32| !attempts_by_index.contains_key(index);
    let numbered_state = continue_numbering(task, history, items.as_ref(), is_pending);
    let attempts =
        attempts_by_index.iter().filter_map(|(&index, &attempt)| Some((index, attempt?)));
    Ok(RetainedTaskState {
        succeeded_items: merge_into_ranges(attempts_by_index.keys().copied()),
        outputs: collect_outputs(attempts),
        first_try: history.latest.first_try,
        unsuccessful_items: (unsuccessful_items != UnsuccessfulItems::default())
            .then(|| unsuccessful_items.into()),
        ..numbered_state
    })
}

/// Returns a state that continues the attempt numbers of `history`. `items` is the item list, if it is known before the try starts.
fn continue_numbering(
    task: &TaskSpec,
    history: &TaskHistory,
    items: Option<&TaskItems>,
    is_pending: impl Fn(&u32) -> bool,
) -> RetainedTaskState {
    let attempts = history.attempts.iter().map(|attempt| {
        let index = attempt.item.as_ref().map_or(0, |&(index, _)| index);
        (index, get_item_value(attempt), attempt.attempt)
    });
    let (item_numbering, last_attempt_number) = match items {
        _ if task.for_each.is_none() => {
            (None, attempts.map(|(.., number)| number).max().unwrap_or(0))
        }
        None => (Some(ItemNumbering::from_attempts(attempts)), 0),
        Some(items) => {
            let (numbering, last_attempt_number) = ItemNumbering::from_attempts(attempts)
                .compact_for_items(items, (0..items.get_count()).filter(is_pending));
            (Some(numbering), last_attempt_number)
        }
    };
    RetainedTaskState { item_numbering, last_attempt_number, ..RetainedTaskState::default() }
}

fn merge_into_ranges(sorted_indexes: impl Iterator<Item = u32>) -> Vec<Range<u32>> {
    let mut ranges: Vec<Range<u32>> = Vec::new();
    for index in sorted_indexes {
        match ranges.last_mut().filter(|range| range.end == index) {
            Some(range) => range.end += 1,
            None => ranges.push(index..index + 1),
        }
    }
    ranges
}
