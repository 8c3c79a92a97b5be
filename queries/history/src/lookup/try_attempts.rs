//! Determines which attempts make up one try of a run, and which of them a user should see first.

use std::cmp::Reverse;

use arrow::array::RecordBatch;
use arrow::error::ArrowError;
use foldhash::{HashMap, HashSet};
use stagger_model::lookup::LookupError;
use stagger_model::{
    AttemptState, LaunchName, TaskName, TaskRow, TaskState, Timestamp, WaitReason, format_item_name,
};

use super::reader::HistoryReader;
use super::row_scan::RowScan;
use super::selection::RowSelection;
use crate::decode::{DecodeRow, StoredColumn, StoredRow};

/// The relation of an attempt to a try that is the same as its own, or later.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AttemptRole {
    /// The attempt determines its item's outcome in the try. It may be a result that was retained from an earlier try.
    Current,
    /// Another attempt of the try determines its item's outcome.
    Replaced,
    /// The attempt belongs to an earlier try, and its result was not retained.
    Discarded,
}

/// The fixed-size columns of an attempt, so that all attempts of a run fit in memory.
#[derive(Clone, Debug, PartialEq)]
pub struct AttemptSummary {
    pub task: TaskName,
    pub item_index: Option<u32>,
    pub attempt: u32,
    pub try_number: u32,
    pub generation: u32,
    pub state: AttemptState,
    pub is_work_done: bool,
    pub started_at: Option<Timestamp>,
    pub finished_at: Option<Timestamp>,
    pub role: AttemptRole,
}

/// An attempt with the columns that a list displays.
#[derive(Clone, Debug, PartialEq)]
pub struct AttemptDetails {
    pub summary: AttemptSummary,
    pub item: Option<String>,
    pub ready_at: Option<Timestamp>,
    pub wait_reason: WaitReason,
    pub reason: Option<String>,
}

/// How much an attempt requires attention, in descending order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum AttemptUrgency {
    Failed,
    Unknown,
    Running,
    Other,
}

impl AttemptSummary {
    /// Returns `state`, or `Succeeded` if `check_done` or an operator confirmed the work.
    pub fn get_outcome(&self) -> AttemptState {
        if self.is_work_done { AttemptState::Succeeded } else { self.state }
    }

    pub fn get_urgency(&self) -> AttemptUrgency {
        match (self.role, self.get_outcome()) {
            (AttemptRole::Current, AttemptState::Failed) => AttemptUrgency::Failed,
            (AttemptRole::Current, AttemptState::Unknown) => AttemptUrgency::Unknown,
            (AttemptRole::Current, AttemptState::Running) => AttemptUrgency::Running,
            _ => AttemptUrgency::Other,
        }
    }

    /// Returns a key that is unique within a run.
    pub fn get_key(&self) -> (&str, Option<u32>, u32, u32) {
        (self.task.as_str(), self.item_index, self.attempt, self.try_number)
    }

    /// The greatest of an item's attempts determines its outcome. That is not always the last, because of speculative execution.
    fn get_precedence(&self) -> impl Ord + use<> {
        let is_open = matches!(self.state, AttemptState::Queued | AttemptState::Running);
        (self.try_number, self.generation, self.is_work_done, is_open, self.attempt)
    }
}

/// The attempts of a run up to one of its tries.
#[derive(Debug)]
pub struct TryAttempts {
    pub try_number: u32,
    /// Sorted by task, item index and precedence.
    pub attempts: Vec<AttemptSummary>,
    first_failed_task: Option<TaskName>,
    /// The tasks whose failed attempts do not fail the run.
    tasks_with_allowed_failure: HashSet<TaskName>,
}

impl TryAttempts {
    /// Assigns the role of each of `attempts`. `tasks` are the run's tasks in all tries.
    fn new(try_number: u32, tasks: &[TaskRow], mut attempts: Vec<AttemptSummary>) -> Self {
        let tasks_by_try: HashMap<_, _> =
            tasks.iter().map(|task| ((task.try_number, &task.task), task)).collect();
        let is_retained = |attempt: &AttemptSummary| {
            let find_task = |try_number| tasks_by_try.get(&(try_number, &attempt.task)).copied();
            find_task(try_number)
                .is_some_and(|task| retains_attempt(task, find_task(attempt.try_number), attempt))
        };
        attempts.sort_unstable_by(|left, right| {
            let order = (&left.task, left.item_index).cmp(&(&right.task, right.item_index));
            order.then_with(|| left.get_precedence().cmp(&right.get_precedence()))
        });
        let is_same_item = |left: &AttemptSummary, right: &AttemptSummary| {
            left.item_index == right.item_index && left.task == right.task
        };
        for item_attempts in attempts.chunk_by_mut(is_same_item) {
            let mut has_current = false;
            for attempt in item_attempts.iter_mut().rev() {
                let is_own = attempt.try_number == try_number;
                let is_eligible = is_own || is_retained(attempt);
                attempt.role = match (is_eligible && !has_current, is_own) {
                    (true, _) => AttemptRole::Current,
                    (false, true) => AttemptRole::Replaced,
                    (false, false) => AttemptRole::Discarded,
                };
                has_current |= is_eligible;
            }
        }
        let own_tasks = tasks.iter().filter(|task| task.try_number == try_number);
        let tasks_with_allowed_failure = own_tasks
            .clone()
            .filter(|task| {
                task.allow_failure
                    || (task.state == TaskState::Succeeded && task.items_failed > Some(0))
            })
            .map(|task| task.task.clone())
            .collect();
        let first_failed_task = own_tasks
            .filter(|task| task.state == TaskState::Failed && !task.allow_failure)
            .min_by_key(|task| task.position);
        let first_failed_task = first_failed_task.map(|task| task.task.clone());
        Self { try_number, attempts, first_failed_task, tasks_with_allowed_failure }
    }

    fn is_allowed_failure(&self, attempt: &AttemptSummary) -> bool {
        attempt.get_urgency() == AttemptUrgency::Failed
            && self.tasks_with_allowed_failure.contains(&attempt.task)
    }

    /// Iterates over the try's own attempts, and the results that it retained.
    pub fn iter_attempts(&self) -> impl Iterator<Item = &AttemptSummary> {
        self.attempts.iter().filter(|attempt| attempt.role != AttemptRole::Discarded)
    }

    /// Returns the first attempt that failed, is unknown, is running or has an allowed failure, in that order of preference,
    /// or else the last to finish.
    pub fn find_relevant_attempt(
        &self,
        is_candidate: impl Fn(&AttemptSummary) -> bool,
    ) -> Option<&AttemptSummary> {
        self.iter_attempts().filter(|attempt| is_candidate(attempt)).min_by_key(|attempt| {
            let urgency = attempt.get_urgency();
            let time = attempt.finished_at.or(attempt.started_at);
            let is_retained = attempt.try_number < self.try_number;
            let fallback_order = (
                is_retained,
                attempt.started_at.is_none(),
                attempt.role == AttemptRole::Replaced,
                Reverse(time),
            );
            let rank = match self.is_allowed_failure(attempt) {
                true => (AttemptUrgency::Running, true),
                false => (urgency, false),
            };
            (rank, (urgency == AttemptUrgency::Other).then_some(fallback_order), time)
        })
    }

    /// Returns the task that a user should see first. A task can fail without a failed attempt, as a sensor does at its timeout.
    pub fn find_relevant_task(&self) -> Option<&TaskName> {
        match self.find_relevant_attempt(|_| true) {
            Some(attempt)
                if attempt.get_urgency() == AttemptUrgency::Failed
                    && !self.is_allowed_failure(attempt) =>
            {
                Some(&attempt.task)
            }
            attempt => self.first_failed_task.as_ref().or(attempt.map(|attempt| &attempt.task)),
        }
    }
}

/// Returns whether `attempt`, which belongs to `earlier_task`, can be a result of `task`, the same task in a later try.
fn retains_attempt(
    task: &TaskRow,
    earlier_task: Option<&TaskRow>,
    attempt: &AttemptSummary,
) -> bool {
    let retains_failure = task.state == TaskState::Failed
        && earlier_task.is_some_and(|earlier_task| task.retains_result(earlier_task));
    let retains_skip = attempt.state == AttemptState::Skipped && task.first_try < task.try_number;
    attempt.try_number >= task.first_try
        && earlier_task.is_none_or(|task| attempt.generation >= task.first_generation)
        && (attempt.is_work_done || retains_failure || retains_skip)
}

/// `search` is in lower case. The web UI names an attempt `TASK [ITEM]`, and the CLI `TASK[ITEM]`.
fn matches_search(task: &str, item: Option<&str>, search: &str) -> bool {
    let contains_search = |text: &str| text.to_lowercase().contains(search);
    let Some(item) = item else { return contains_search(task) };
    let name = format_item_name(item);
    contains_search(item)
        || [" ", ""].iter().any(|space| contains_search(&format!("{task}{space}[{name}]")))
}

impl HistoryReader<'_> {
    /// Estimates the number of attempts of `launch` in all tries, as one for each item, or for a task without items. It reads no attempt.
    pub fn estimate_attempt_count(&self, launch: &LaunchName) -> Result<u64, LookupError> {
        let tasks = self.scan_records(RowSelection::from_launch(launch));
        tasks.map(|task| task.map(|ItemCount(count)| u64::from(count.unwrap_or(1)))).sum()
    }

    /// Reads the attempts of `launch` up to try `try_number`, or up to the latest try. Returns `None` if that try has no tasks.
    /// Only attempts whose task, item or name `TASK [ITEM]` contains the trimmed `search`, ignoring case, are read.
    pub fn read_try_attempts(
        &self,
        launch: &LaunchName,
        try_number: Option<u32>,
        search: Option<&str>,
    ) -> Result<Option<TryAttempts>, LookupError> {
        let tasks = self.scan_records(RowSelection::from_launch(launch));
        let tasks: Vec<TaskRow> = tasks.collect::<Result<_, _>>()?;
        let try_numbers = tasks.iter().map(|task| task.try_number);
        let Some(try_number) = try_numbers
            .filter(|&number| try_number.is_none_or(|expected| number == expected))
            .max()
        else {
            return Ok(None);
        };
        let mut selection = RowSelection::from_launch(launch);
        if let Some(search) = search.map(|search| search.trim().to_lowercase()) {
            selection = selection.with_row_filter(&["task", "item"], move |row| {
                let task = row.find_text("task").unwrap_or_default();
                matches_search(task, row.find_text("item"), &search)
            });
        }
        let mut attempts: Vec<AttemptSummary> =
            self.read_rows(|| RowScan::stream_rows(self, selection)?.collect())?;
        attempts.retain(|attempt| attempt.try_number <= try_number);
        Ok(Some(TryAttempts::new(try_number, &tasks, attempts)))
    }

    /// Reads the details of `attempts`, which belong to `launch`, and returns them in the same order.
    pub fn read_attempt_details(
        &self,
        launch: &LaunchName,
        attempts: &[&AttemptSummary],
    ) -> Result<Vec<AttemptDetails>, LookupError> {
        let indexes: HashMap<_, _> =
            attempts.iter().map(|attempt| attempt.get_key()).zip(0_usize..).collect();
        let item_indexes: HashSet<_> = attempts.iter().map(|attempt| attempt.item_index).collect();
        let tasks: HashSet<_> = attempts.iter().map(|attempt| attempt.task.as_str()).collect();
        let selection = RowSelection::from_launch(launch).with_row_filter(
            &["item_index", "task"],
            move |row| {
                item_indexes.contains(&row.find_value("item_index"))
                    && row.find_text("task").is_some_and(|task| tasks.contains(task))
            },
        );
        let mut details = vec![None; attempts.len()];
        self.read_rows(|| {
            for row in RowScan::<AttemptDetails>::stream_rows(self, selection)? {
                let row = row?;
                if let Some(index) = indexes.get(&row.summary.get_key()).copied() {
                    details[index] =
                        Some(AttemptDetails { summary: attempts[index].clone(), ..row });
                }
            }
            Ok(())
        })?;
        Ok(details.into_iter().flatten().collect())
    }
}

/// The column `items` of a task.
struct ItemCount(Option<u32>);

impl DecodeRow for ItemCount {
    const TABLE: &str = TaskRow::TABLE;
    const COLUMNS: Option<&[&str]> = Some(&["items"]);

    fn decode_row(row: StoredRow) -> Result<Self, ArrowError> {
        row.get_value("items").map(Self)
    }
}

#[rustfmt::skip]
const DETAIL_COLUMNS: &[&str] = &[
    "task", "item_index", "attempt", "try", "state", "work_done", "started_at", "finished_at",
    "generation", "item", "ready_at", "wait_reason", "reason",
];
/// The number of leading elements of [`DETAIL_COLUMNS`] that an [`AttemptSummary`] has.
const SUMMARY_COLUMN_COUNT: usize = 9;

impl DecodeRow for AttemptSummary {
    const TABLE: &str = "attempts";
    const COLUMNS: Option<&[&str]> = Some(DETAIL_COLUMNS.split_at(SUMMARY_COLUMN_COUNT).0);

    fn decode_row(row: StoredRow) -> Result<Self, ArrowError> {
        Ok(Self::decode_rows(row.batch, std::iter::once(row.index))?.remove(0))
    }

    fn decode_rows(
        batch: &RecordBatch,
        indices: impl Iterator<Item = usize>,
    ) -> Result<Vec<Self>, ArrowError> {
        let [task, item_index, attempt, try_number, state, work_done, later_columns @ ..] =
            std::array::from_fn::<_, SUMMARY_COLUMN_COUNT, _>(|index| {
                StoredColumn::new(batch, DETAIL_COLUMNS[index])
            });
        let [started_at, finished_at, generation] = later_columns;
        let mut attempts = Vec::<Self>::with_capacity(indices.size_hint().0);
        for index in indices {
            // Consecutive items of one task share its name, which saves an allocation for each.
            let shared_name = attempts
                .last()
                .map(|previous| &previous.task)
                .filter(|name| Some(name.as_str()) == task.find_text(index));
            attempts.push(Self {
                task: shared_name.cloned().map_or_else(|| task.get_value(index), Ok)?,
                item_index: item_index.get_value(index)?,
                attempt: attempt.get_value(index)?,
                try_number: try_number.get_value(index)?,
                generation: generation.get_value::<Option<_>>(index)?.unwrap_or(0),
                state: state.get_value(index)?,
                is_work_done: work_done.get_value(index)?,
                started_at: started_at.get_value(index)?,
                finished_at: finished_at.get_value(index)?,
                role: AttemptRole::Current,
            });
        }
        Ok(attempts)
    }
}

impl DecodeRow for AttemptDetails {
    const TABLE: &str = AttemptSummary::TABLE;
    const COLUMNS: Option<&[&str]> = Some(DETAIL_COLUMNS);

    fn decode_row(row: StoredRow) -> Result<Self, ArrowError> {
        Ok(Self {
            summary: AttemptSummary::decode_row(row)?,
            item: row.get_value("item")?,
            ready_at: row.get_value("ready_at")?,
            wait_reason: row.get_value("wait_reason")?,
            reason: row.get_value("reason")?,
        })
    }
}

#[cfg(test)]
mod tests;
