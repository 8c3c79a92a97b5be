//! The execution state of one task of a run.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use minicbor::{Decode, Encode};
use stagger_model::inputs::InputsFile;
use stagger_model::work::InputVariables;
use stagger_model::{Reason, TaskItems, TaskOutput, TaskState, Timestamp, format};

use super::item_numbering::{ItemNumbering, ItemNumbers};
use super::memory::estimate_output_bytes;

#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
#[cbor(context_bound = "format::SharingContext")]
pub(crate) struct TaskProgress {
    #[n(0)]
    pub phase: TaskPhase,
    #[n(1)]
    pub pending_need_count: u32,
    // Numbers 2 and 3 are reserved, because migrated data of format 1 has those fields.
    #[n(4)]
    pub items: Option<TaskItems>,
    #[cbor(n(5), with = "format::shared")]
    pub inputs: InputVariables,
    /// The index of the next item to get a first attempt. That attempt is created when the previous item starts.
    #[n(6)]
    pub next_item: u32,
    /// The item ranges that succeeded in an earlier try and that `next_item` has not skipped yet, in descending order.
    #[n(7)]
    pub previously_succeeded_items: Vec<Range<u32>>,
    /// The last attempt number, in earlier tries, of each remaining item that `item_numbering` omits.
    #[n(8)]
    pub previous_attempt_number: u32,
    #[n(9)]
    pub first_try: u32,
    #[n(10)]
    pub succeeded_count: u32,
    #[n(11)]
    pub failed_count: u32,
    /// The outputs by item index. They are stored only if another task needs this task, and up to [`TaskOutput::MAX_BYTES`].
    #[n(12)]
    pub outputs: BTreeMap<u32, TaskOutput>,
    #[n(13)]
    pub output_bytes: usize,
    /// The total duration and the count of the task's successful attempts.
    #[n(14)]
    pub success_statistics: (Duration, u32),
    #[n(15)]
    pub has_straggler_timer: bool,
    #[n(16)]
    pub ready_at: Option<Timestamp>,
    #[n(17)]
    pub started_at: Option<Timestamp>,
    #[n(18)]
    pub finished_at: Option<Timestamp>,
    /// The reason for the task's final state, or the failure reason of its first failed item.
    #[n(19)]
    pub reason: Option<Reason>,
    #[cbor(n(20), with = "format::foreign")]
    pub item_numbering: Option<Arc<ItemNumbering>>,
    /// The memory that the team is charged for `outputs`, and for the `inputs` and `items` that were built from other outputs.
    #[cbor(n(21), default)]
    pub data_bytes: u64,
    /// Whether `outputs` is incomplete because the team had no memory for an output. The dependent tasks then fail.
    #[cbor(n(22), default)]
    pub has_discarded_output: bool,
    #[cbor(n(23), default)]
    pub skipped_count: u32,
    #[n(40)]
    pub amendment: Option<Box<super::amendment::TaskAmendment>>,
    #[cbor(n(24), default, with = "format::shared")]
    pub inputs_file: Option<Arc<InputsFile>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Encode, Decode)]
pub(crate) enum TaskPhase {
    /// The task waits for the tasks in its `needs`.
    #[default]
    #[n(0)]
    AwaitingNeeds,
    /// The task has waited for its `after` dependencies since this monotonic time.
    #[n(1)]
    AwaitingUpstream(#[n(0)] Duration),
    /// The task waits until the leader has loaded its items from the outputs with this revision.
    #[n(9)]
    LoadingInputs(#[n(0)] u64),
    #[n(2)]
    Active,
    #[n(3)]
    Finished(#[n(0)] TaskState),
}

impl TaskProgress {
    pub fn count_items(&self) -> u32 {
        self.items.as_ref().map_or(1, TaskItems::get_count)
    }

    pub fn set_items(&mut self, items: Option<TaskItems>) {
        if let Some((numbering, items)) = self.item_numbering.as_mut().zip(items.as_ref()) {
            Arc::make_mut(numbering).assign_new_indexes(items);
        }
        self.items = items;
    }

    pub fn get_item_numbers(&self, position: u32) -> ItemNumbers {
        let find_numbers = || {
            self.item_numbering.as_ref()?.find_numbers(&self.items.as_ref()?.get_item(position)?)
        };
        find_numbers().unwrap_or(ItemNumbers {
            index: position,
            last_attempt_number: self.previous_attempt_number,
        })
    }

    /// Returns the index of the next item that needs a first attempt, and advances `next_item`.
    pub fn take_next_item(&mut self) -> Option<u32> {
        while let Some(succeeded_range) = self
            .previously_succeeded_items
            .pop_if(|succeeded_range| succeeded_range.start <= self.next_item)
        {
            self.next_item = self.next_item.max(succeeded_range.end);
        }
        let item = Some(self.next_item).filter(|&item| item < self.count_items())?;
        self.next_item += 1;
        Some(item)
    }

    /// Returns the number of items that have no first attempt yet.
    pub fn count_unattempted_items(&self) -> u32 {
        let succeeded_count: usize =
            self.previously_succeeded_items.iter().map(ExactSizeIterator::len).sum();
        self.count_items().saturating_sub(self.next_item).saturating_sub(succeeded_count as u32)
    }

    pub fn record_success_duration(&mut self, duration: Duration) {
        let (total_duration, success_count) = self.success_statistics;
        self.success_statistics = (total_duration.saturating_add(duration), success_count + 1);
    }

    /// Stores `output` if `reserve_memory` accepts its estimated size.
    pub fn store_output(
        &mut self,
        item: u32,
        output: TaskOutput,
        reserve_memory: impl FnOnce(u64) -> bool,
    ) {
        self.output_bytes += output.as_str().len();
        if self.output_bytes > TaskOutput::MAX_BYTES {
            return;
        }
        let data_bytes = estimate_output_bytes(&output, self.outputs.is_empty());
        if reserve_memory(data_bytes) {
            self.data_bytes += data_bytes;
            self.outputs.insert(item, output);
        } else {
            self.has_discarded_output = true;
        }
    }
}
