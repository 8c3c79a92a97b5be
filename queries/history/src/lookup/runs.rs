//! Looks up runs, and the tasks and attempts of one run.

use std::cmp::Reverse;

use jiff::civil::Date;
use stagger_model::lookup::LookupError;
use stagger_model::work::LogName;
use stagger_model::{
    AttemptRow, AttemptState, JobName, LaunchName, RunRow, RunState, TaskName, TaskRow, Timestamp,
};

use super::reader::HistoryReader;
use super::row_scan::RowScan;
use super::selection::RowSelection;
use crate::decode::{LaunchNameFormatter, StoredRow};

/// A quarter of a stored batch, because an attempt can have an output of 256 KiB.
const ATTEMPT_BATCH_ROWS: usize = 512;

/// The filters and pagination of a run lookup. A filter that is `None` matches every run.
#[derive(Clone, Debug, Default, Hash)]
pub struct RunQuery {
    pub job: Option<JobName>,
    pub state: Option<RunState>,
    pub date: Option<Date>,
    /// `from_date` and `to_date` are inclusive bounds of `date`.
    pub from_date: Option<Date>,
    pub to_date: Option<Date>,
    /// The `queued_at` of the last run of the previous page.
    pub before: Option<Timestamp>,
    /// The launch of the last run of the previous page. If `None`, all runs with `queued_at` equal to `before` are excluded.
    pub before_launch: Option<LaunchName>,
    pub limit: usize,
}

/// The filters and pagination of an attempt lookup. A filter that is `None` matches every attempt.
#[derive(Clone, Debug, Default)]
pub struct AttemptQuery {
    pub task: Option<TaskName>,
    pub item: Option<String>,
    pub try_number: Option<u32>,
    /// If true, only attempts with a `reason` and the state `failed`, `cancelled` or `unknown` match.
    pub only_unsuccessful: bool,
    pub offset: usize,
    pub limit: Option<usize>,
}

impl RunQuery {
    pub(super) fn build_selection(&self) -> RowSelection<'_> {
        let selection = RowSelection::default()
            .with_key_filter("job", self.job.as_ref().map(JobName::as_str))
            .with_key_filter("state", self.state.map(RunState::as_str))
            .with_date_filter(self.date)
            .with_date_range_filter(self.from_date, self.to_date);
        match (self.before, &self.before_launch) {
            (None, _) => selection,
            (Some(before), None) => selection.with_time_filter("queued_at", ..before),
            (Some(before), Some(launch)) => {
                let launch = launch.to_string();
                selection.with_time_filter("queued_at", ..=before).with_row_filter(
                    &["launch"],
                    move |row| {
                        row.find_value("queued_at") != Some(before)
                            || row.format_launch(&mut LaunchNameFormatter::default())
                                < launch.as_str()
                    },
                )
            }
        }
    }
}

impl AttemptQuery {
    fn build_selection<'a>(&'a self, launch: &'a LaunchName) -> RowSelection<'a> {
        let mut selection = RowSelection::from_launch(launch)
            .with_key_filter("task", self.task.as_ref().map(TaskName::as_str));
        if let Some(item) = &self.item {
            selection = selection.with_row_filter(&["item"], move |row| {
                row.find_text("item").is_some_and(|value| stagger_model::matches_item(item, value))
            });
        }
        if let Some(try_number) = self.try_number {
            selection = selection
                .with_row_filter(&["try"], move |row| row.find_value("try") == Some(try_number));
        }
        if self.only_unsuccessful {
            selection = selection.with_row_filter(&["reason", "state"], |row| {
                use AttemptState::{Cancelled, Failed, Unknown};
                row.find_text("reason").is_some()
                    && matches!(row.find_value("state"), Some(Failed | Cancelled | Unknown))
            });
        }
        selection
    }
}

impl HistoryReader<'_> {
    /// Lists the tries that match `query`, in descending order of `queued_at` and then of launch name.
    pub fn list_runs(&self, query: &RunQuery) -> Result<Vec<RunRow>, LookupError> {
        self.read_rows(|| {
            RowScan::read_latest_rows(self, query.build_selection(), "queued_at", query.limit)
        })
    }

    /// Returns the latest try of `launch`.
    pub fn find_run(&self, launch: &LaunchName) -> Result<Option<RunRow>, LookupError> {
        let get_key = |row: StoredRow| Reverse(row.find_value::<u32>("try"));
        self.read_rows(|| {
            Ok(RowScan::read_page(
                self,
                RowSelection::from_launch(launch),
                &["try"],
                get_key,
                0..1,
            )?
            .pop())
        })
    }

    /// Lists the tries of `launch`, oldest first.
    pub fn list_tries(&self, launch: &LaunchName) -> Result<Vec<RunRow>, LookupError> {
        let mut tries: Vec<RunRow> = self.read_rows(|| {
            RowScan::stream_rows(self, RowSelection::from_launch(launch))?.collect()
        })?;
        tries.sort_by_key(|run| run.try_number);
        Ok(tries)
    }

    /// Lists the tasks of the latest try of `launch`, in order of `position`.
    pub fn list_tasks(&self, launch: &LaunchName) -> Result<Vec<TaskRow>, LookupError> {
        self.list_try_tasks(launch, None)
    }

    /// Lists the tasks of try `try_number` of `launch`, or of its latest try, in order of `position`.
    pub fn list_try_tasks(
        &self,
        launch: &LaunchName,
        try_number: Option<u32>,
    ) -> Result<Vec<TaskRow>, LookupError> {
        let mut tasks: Vec<TaskRow> = self.read_rows(|| {
            RowScan::stream_rows(self, RowSelection::from_launch(launch))?.collect()
        })?;
        let try_number = try_number.or_else(|| tasks.iter().map(|task| task.try_number).max());
        tasks.retain(|task| Some(task.try_number) == try_number);
        tasks.sort_by_key(|task| task.position);
        Ok(tasks)
    }

    /// Lists the attempts of `launch` that match `query`, in order of `started_at`, task name, item index and attempt number.
    /// Attempts with a null `started_at` sort last. Each batch is decoded when the iterator reaches it.
    pub fn iter_attempt_batches<'a>(
        &'a self,
        launch: &'a LaunchName,
        query: &'a AttemptQuery,
    ) -> Result<impl Iterator<Item = Result<Vec<AttemptRow>, LookupError>>, LookupError> {
        let sort_columns = ["started_at", "task", "item_index", "attempt"];
        let get_key = |row: StoredRow| {
            (
                row.find_value("started_at").unwrap_or(Timestamp::MAX),
                row.find_value::<String>("task"),
                row.find_value("item_index").unwrap_or(u32::MAX),
                row.find_value::<u32>("attempt"),
            )
        };
        let page = query.offset..query.offset.saturating_add(query.limit.unwrap_or(usize::MAX));
        let selection = query.build_selection(launch);
        let batches = self.read_rows(|| {
            RowScan::read_page_in_batches(
                self,
                selection,
                &sort_columns,
                get_key,
                page,
                ATTEMPT_BATCH_ROWS,
            )
        })?;
        Ok(batches.map(|batch| self.read_rows(|| batch)))
    }

    /// Returns the attempt that writes the log `name`.
    pub fn find_attempt(&self, name: &LogName) -> Result<Option<AttemptRow>, LookupError> {
        let selection = RowSelection::from_launch(&name.launch)
            .with_key_filter("task", Some(name.task.as_str()))
            .with_row_filter(&["item_index", "attempt"], |row| {
                row.find_value::<u32>("item_index").unwrap_or(0) == name.item
                    && row.find_value("attempt") == Some(name.attempt)
            });
        self.read_rows(|| RowScan::stream_rows(self, selection)?.last().transpose())
    }
}
