//! Builds a task's items, variables and inputs file from the run's arguments and the outputs of its ancestors.
//!
//! Applying an entry reads no blob, and parses only small outputs. The leader loads other items, and the worker builds other inputs.

use std::collections::BTreeMap;
use std::sync::Arc;

use stagger_model::inputs::{
    InputsFile, MAX_INLINE_FILE_BYTES, MAX_VARIABLE_BYTES, TaskInputs, UpstreamOutput,
};
use stagger_model::stable_hash::hash_integers;
use stagger_model::work::{AttemptKey, InputVariables};
use stagger_model::{
    InputReason, ItemMatching, ItemSource, Reason, TaskItems, TaskOutput, Timestamp,
    build_variable_name, format,
};

use super::memory::{RunMemoryUsage, estimate_item_bytes, estimate_variable_bytes};
use super::run::OpenRun;
use super::task_progress::TaskPhase;

/// Returns a reason that names the `for_each` key if the task has no items, since a misspelt key also yields an empty list.
pub(super) fn explain_empty_items(run: &OpenRun, task_index: u32) -> Option<Reason> {
    let (source, key) = run.get_item_source(task_index)?;
    (run.get_progress(task_index).count_items() == 0).then(|| {
        InputReason::NoItems { task: run.get_task(source).name.clone(), key: key.into() }.into()
    })
}

pub(crate) struct InputContext<'a> {
    pub memory_usage: &'a mut RunMemoryUsage,
    /// The last task that received small inputs, among those that are starting together.
    pub last_started_task: &'a mut Option<u32>,
    pub is_format_1_replay: bool,
}

/// The inputs that are part of each assignment of a task.
struct AssignedInputs {
    variables: InputVariables,
    file: Option<InputsFile>,
    /// The estimated memory of the part that comes from outputs.
    data_bytes: u64,
    /// Whether the outputs are in `variables` and `file`, so that the result does not depend on the task's command.
    is_complete: bool,
}

impl OpenRun {
    /// Returns the values of `key` in the outputs of a finished task.
    pub fn read_output_values(
        &self,
        task_index: u32,
        key: &str,
    ) -> Result<Vec<String>, InputReason> {
        self.validate_outputs(task_index, TaskOutput::MAX_BYTES)?;
        if self.has_values_in_blob(task_index, key) {
            let task = self.get_task(task_index).name.clone();
            return Err(InputReason::ConditionValueTooLarge { task, key: key.into() });
        }
        let outputs = self.get_progress(task_index).outputs.values();
        let values = outputs.flat_map(|output| output.iter_values(key, ItemMatching::Normalized));
        Ok(values.map(Into::into).collect())
    }

    /// Stores the `output` of the attempt `key` for the dependent tasks, if the team has the memory.
    pub fn store_output(
        &mut self,
        key: AttemptKey,
        output: TaskOutput,
        memory_usage: &mut RunMemoryUsage,
        is_format_1_replay: bool,
    ) {
        self.tasks[key.task as usize].store_output(key.item, output, |data_bytes| {
            memory_usage.try_reserve_data(&self.launch.job, data_bytes, !is_format_1_replay)
        });
    }

    /// Returns the task and the key that the `for_each` of `task_index` names.
    pub fn get_item_source(&self, task_index: u32) -> Option<(u32, &str)> {
        match &self.get_task(task_index).for_each {
            Some(ItemSource::Output { task, key }) => Some((*task, key)),
            _ => None,
        }
    }

    /// Iterates over the stored outputs that `task_index` reads.
    pub fn iter_upstream_outputs(&self, task_index: u32) -> impl Iterator<Item = UpstreamOutput> {
        let item_source = self.get_item_source(task_index);
        self.get_task(task_index).iter_input_tasks().flat_map(move |index| {
            let task = self.get_task(index);
            let item_key: Option<Arc<str>> =
                item_source.filter(|&(source, _)| source == index).map(|(_, key)| key.into());
            self.get_progress(index).outputs.values().map(move |output| UpstreamOutput {
                task: task.name.clone(),
                is_from_item: task.for_each.is_some(),
                item_key: item_key.clone(),
                output: output.clone(),
            })
        })
    }

    /// Identifies the outputs from which the inputs and items of `task_index` are built, without reading them.
    pub fn compute_input_revision(&self, task_index: u32) -> u64 {
        let item_source = self.get_item_source(task_index).map(|(source, _)| source);
        let sources = self.get_task(task_index).iter_input_tasks().chain(item_source);
        let sources = sources.flat_map(|index| {
            let progress = self.get_progress(index);
            let ready_at = progress.ready_at.map_or(0, Timestamp::as_micros);
            [index.into(), progress.output_bytes as i64, ready_at]
        });
        // Two tasks with the same sources can exclude different `for_each` keys.
        let reader = item_source.map_or(-1, |_| task_index.into());
        hash_integers(sources.chain([reader]))
    }

    /// Returns the input revision of `task_index` if the leader must load its items.
    pub fn get_loading_revision(&self, task_index: u32) -> Option<u64> {
        let TaskPhase::LoadingInputs(revision) = self.tasks.get(task_index as usize)?.phase else {
            return None;
        };
        (self.get_cancel_reason(task_index).is_none() && !self.is_restored).then_some(revision)
    }

    pub fn find_loading_task(&self) -> Option<u32> {
        (0..self.tasks.len() as u32).find(|&index| self.get_loading_revision(index).is_some())
    }

    pub fn is_loading_inputs(&self) -> bool {
        self.remaining_task_count > 0 && self.find_loading_task().is_some()
    }

    /// Returns the reason for the phase [`TaskPhase::LoadingInputs`] of `task_index`.
    pub fn explain_item_load(&self, task_index: u32) -> Option<Reason> {
        let (source, _) = self.get_item_source(task_index)?;
        Some(InputReason::LoadingItems { task: self.get_task(source).name.clone() }.into())
    }

    /// Sets the phase to [`TaskPhase::LoadingInputs`] instead of assigning items that the leader must load.
    ///
    /// The tasks of a fan-out share one copy, for which the first of them is charged until the run closes.
    pub(super) fn assign_items_and_inputs(
        &mut self,
        task_index: u32,
        mut context: InputContext,
    ) -> Result<(), InputReason> {
        let task = self.get_task(task_index);
        let sibling_index = context.last_started_task.filter(|&index| {
            let sibling = self.get_task(index);
            (&sibling.needs, &sibling.inputs, &sibling.for_each)
                == (&task.needs, &task.inputs, &task.for_each)
        });
        if let Some(sibling) = sibling_index.map(|index| self.get_progress(index)) {
            let (items, inputs) =
                (sibling.items.clone(), (sibling.inputs.clone(), sibling.inputs_file.clone()));
            self.assign_items(task_index, items, &mut context)?;
            let progress = self.get_progress_mut(task_index);
            (progress.inputs, progress.inputs_file) = inputs;
            return Ok(());
        }

        let matching = context.get_item_matching();
        let inputs = self.build_inputs(task_index, &context)?;
        let mut data_bytes = inputs.data_bytes;
        let mut items = None;
        if let Some((source, key)) = self.get_item_source(task_index) {
            self.validate_outputs(source, context.get_max_output_bytes())?;
            let progress = self.get_progress(source);
            if progress.output_bytes <= TaskOutput::MAX_INLINE_BYTES
                && !self.has_values_in_blob(source, key)
            {
                items = Some(TaskOutput::collect_items(progress.outputs.values(), key, matching));
            }
            if let Some(TaskItems::List(items)) = &items {
                data_bytes += estimate_item_bytes(items);
            }
        } else if let Some(ItemSource::Fixed(fixed_items)) = &task.for_each {
            items = Some(fixed_items.clone());
        }
        let must_load_items = items.is_none() && task.for_each.is_some();

        self.reserve_task_data(task_index, data_bytes, &mut context)?;
        let progress = self.get_progress_mut(task_index);
        (progress.inputs, progress.inputs_file) = (inputs.variables, inputs.file.map(Arc::new));
        if must_load_items {
            let revision = self.compute_input_revision(task_index);
            self.get_progress_mut(task_index).phase = TaskPhase::LoadingInputs(revision);
            return Ok(());
        }
        self.assign_items(task_index, items, &mut context)?;
        if inputs.is_complete {
            *context.last_started_task = Some(task_index);
        }
        Ok(())
    }

    /// Charges the team for the item numbering of a rerun, but not for `items`.
    pub fn assign_items(
        &mut self,
        task_index: u32,
        items: Option<TaskItems>,
        context: &mut InputContext,
    ) -> Result<(), InputReason> {
        let numbering = self.get_progress(task_index).item_numbering.as_ref();
        let data_bytes = numbering.zip(items.as_ref()).map_or(0, |(numbering, items)| {
            numbering.list_new_values(items).map(|value| estimate_variable_bytes(&value, "")).sum()
        });
        self.reserve_task_data(task_index, data_bytes, context)?;
        self.get_progress_mut(task_index).set_items(items);
        Ok(())
    }

    pub fn reserve_task_data(
        &mut self,
        task_index: u32,
        data_bytes: u64,
        context: &mut InputContext,
    ) -> Result<(), InputReason> {
        let (job, is_limited) = (&self.launch.job, !context.is_format_1_replay);
        let is_reserved = context.memory_usage.try_reserve_data(job, data_bytes, is_limited);
        is_reserved.ok_or(InputReason::MemoryLimit)?;
        self.get_progress_mut(task_index).data_bytes += data_bytes;
        Ok(())
    }

    /// Fails unless all outputs of `task_index` are stored.
    fn validate_outputs(&self, task_index: u32, max_bytes: usize) -> Result<(), InputReason> {
        let progress = self.get_progress(task_index);
        if progress.output_bytes > max_bytes {
            return Err(InputReason::OutputsTooLarge {
                task: self.get_task(task_index).name.clone(),
                byte_count: progress.output_bytes,
                max_bytes,
            });
        }
        (!progress.has_discarded_output).ok_or(InputReason::MemoryLimit)
    }

    fn has_values_in_blob(&self, task_index: u32, key: &str) -> bool {
        let mut outputs = self.get_progress(task_index).outputs.values();
        outputs.any(|output| output.find_blob_of_key(key).is_some())
    }

    fn build_argument_variables(&self) -> BTreeMap<String, String> {
        let params = self.resolve_params().into_iter();
        let params = params.map(|(name, value)| (build_variable_name(&["PARAM", &name]), value));
        let message = self.arguments.message.iter();
        let message = message.map(|text| (build_variable_name(&["MESSAGE"]), text.to_string()));
        params.chain(message).collect()
    }

    /// Returns `None` unless the outputs that `task_index` reads are small, and need no blob.
    fn build_small_inputs(
        &self,
        task_index: u32,
        context: &InputContext,
    ) -> Result<Option<TaskInputs>, InputReason> {
        let sources = self.get_task(task_index).iter_input_tasks();
        let byte_count: usize = sources.map(|index| self.get_progress(index).output_bytes).sum();
        if byte_count > TaskOutput::MAX_INLINE_BYTES && !context.is_format_1_replay {
            return Ok(None);
        }
        let outputs = Vec::from_iter(self.iter_upstream_outputs(task_index));
        let is_inline = outputs.iter().all(|output| output.find_required_blob().is_none());
        is_inline
            .then(|| TaskInputs::from_outputs(&outputs, context.get_item_matching()))
            .transpose()
    }

    fn build_inputs(
        &self,
        task_index: u32,
        context: &InputContext,
    ) -> Result<AssignedInputs, InputReason> {
        let (task, is_replay) = (self.get_task(task_index), context.is_format_1_replay);
        let validation = (task.iter_input_tasks())
            .try_for_each(|index| self.validate_outputs(index, context.get_max_output_bytes()));
        let collect_variables = |mut variables: BTreeMap<_, _>| {
            variables.append(&mut self.build_argument_variables());
            match format::get_encoded_size(&variables) {
                ..=MAX_VARIABLE_BYTES => Ok(InputVariables::from_iter(variables)),
                byte_count => Err(InputReason::InputsTooLarge {
                    task: task.name.clone(),
                    byte_count,
                    max_bytes: MAX_VARIABLE_BYTES,
                }),
            }
        };

        if validation.is_ok()
            && let Some(TaskInputs { variables, json }) =
                self.build_small_inputs(task_index, context)?
        {
            let file_bytes = json.as_ref().map_or(0, String::len);
            let data_bytes = (variables.iter())
                .map(|(name, value)| estimate_variable_bytes(name, value))
                .sum::<u64>()
                + file_bytes as u64;
            match collect_variables(variables) {
                Ok(variables) if file_bytes <= MAX_INLINE_FILE_BYTES => {
                    let file = json.map(|json| InputsFile::Json(json.into()));
                    return Ok(AssignedInputs { variables, file, data_bytes, is_complete: true });
                }
                // Format 1 fails the task instead of deferring its inputs.
                Err(reason) if is_replay => return Err(reason),
                _ => {}
            }
        }
        let file = (is_replay || task.process.can_read_inputs()).then(|| {
            let revision = self.compute_input_revision(task_index);
            validation.map(|()| InputsFile::Deferred { revision })
        });
        let (file, variables) = (file.transpose()?, collect_variables(BTreeMap::new())?);
        Ok(AssignedInputs { variables, file, data_bytes: 0, is_complete: false })
    }
}

impl InputContext<'_> {
    fn get_item_matching(&self) -> ItemMatching {
        if self.is_format_1_replay { ItemMatching::Exact } else { ItemMatching::Normalized }
    }

    fn get_max_output_bytes(&self) -> usize {
        if self.is_format_1_replay { TaskOutput::MAX_INLINE_BYTES } else { TaskOutput::MAX_BYTES }
    }
}
