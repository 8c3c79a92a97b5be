use std::borrow::Cow;

use arrow::error::ArrowError;
use stagger_model::lookup::TaskRecord;
use stagger_model::{HistoryEvent, TaskName, TaskRow};

use super::{
    JOB_DESCRIPTION, LAUNCH_DESCRIPTION, REASON_DESCRIPTION, SCHEDULED_AT_DESCRIPTION,
    TASK_DESCRIPTION, TEAM_DESCRIPTION, TRY_DESCRIPTION, borrow_text,
};
use crate::column::ColumnAccessor::{self, Boolean, Double, Integer, Keyword, Name, Text, Time};
use crate::column::{ColumnDefinition, TableDefinition};
use crate::decode::{DecodeRow, StoredRow, create_decode_error};
use crate::source::TableSource;

#[rustfmt::skip]
pub(crate) static TASKS: TableSource<TaskRow> = TableSource {
    list_open_rows: |state, job| state.iter_tasks(job),
    get_finalized_row: |event| if let HistoryEvent::Task(row) = event { Some(row) } else { None },
    table: TableDefinition { name: "tasks", description: "One row for each task of a run, whether or not it ran.", columns: &[
        ColumnDefinition("launch", ColumnAccessor::Launch(|row| row.launch.suffix), LAUNCH_DESCRIPTION),
        ColumnDefinition("job", Name(|row| Some(row.launch.job.as_str())), JOB_DESCRIPTION),
        ColumnDefinition("team", Name(|row| Some(row.launch.job.get_team())), TEAM_DESCRIPTION),
        ColumnDefinition("try", Integer(|row| Some(row.try_number.into())), TRY_DESCRIPTION),
        ColumnDefinition("task", Name(|row| Some(row.task.as_str())), TASK_DESCRIPTION),
        ColumnDefinition("position", Integer(|row| Some(row.position.into())), "the zero-based index in topological order: greater than the index of every task in `needs`"),
        ColumnDefinition("needs", Text(|row| row.format_dependencies().map(Cow::Owned)),
            "the names of the task's dependencies, joined by `, `"),
        ColumnDefinition("state", Keyword(|row| Some(row.state.as_str())),
            "`waiting` (on `needs` or `after`), `queued`, `running`, `succeeded`, `failed`, `skipped`, `upstream_failed`, `cancelled` or `unknown`"),
        ColumnDefinition("pool", Name(|row| Some(row.pool.as_ref()?.as_str())), "the task's `pool` from the job file"),
        ColumnDefinition("items", Integer(|row| row.items.map(Into::into)), "the number of items, if the task has `for_each`"),
        ColumnDefinition("items_succeeded", Integer(|row| row.items_succeeded.map(Into::into)), "the number of items that succeeded in the tries from `first_try` to this one"),
        ColumnDefinition("items_failed", Integer(|row| row.items_failed.map(Into::into)), "the number of items that failed in this try"),
        ColumnDefinition("items_skipped", Integer(|row| row.items_skipped.map(Into::into)), "the number of items that were skipped in this try"),
        ColumnDefinition("allow_failure", Boolean(|row| row.allow_failure), "whether the run treats the task's state `failed` as `succeeded`; null if version 0.1.0 recorded the task"),
        ColumnDefinition("first_try", Integer(|row| Some(row.first_try.into())), "the try in which the task last restarted from the beginning; 0 if a backfill of other tasks retained its result from an earlier launch"),
        ColumnDefinition("first_generation", Integer(|row| Some(row.first_generation.into())), "the `generation` in which a rerun of the open run last restarted the task from the beginning, or 0"),
        ColumnDefinition("marked_by", Name(|row| row.marked_by.as_deref()), "the token or user whose mark set `state`; null if the task ended by itself"),
        ColumnDefinition("expected_seconds", Double(TaskRow::get_expected_seconds), "the expected duration from the job file"),
        ColumnDefinition("scheduled_at", Time(|row| Some(row.launch.scheduled_at)), SCHEDULED_AT_DESCRIPTION),
        ColumnDefinition("ready_at", Time(|row| row.ready_at), "when the task's `needs` and `after` conditions were satisfied"),
        ColumnDefinition("started_at", Time(|row| row.started_at), "when the task's first attempt was leased"),
        ColumnDefinition("finished_at", Time(|row| row.finished_at), "when the leader recorded the end of the task"),
        ColumnDefinition("reason", Text(|row| borrow_text(row.reason.as_ref()?)), REASON_DESCRIPTION),
    ]},
};

impl DecodeRow for TaskRow {
    const TABLE: &str = TASKS.table.name;

    fn decode_row(row: StoredRow) -> Result<Self, ArrowError> {
        Ok(Self {
            launch: row.get_launch()?,
            try_number: row.get_value("try")?,
            task: row.get_value("task")?,
            position: row.get_value("position")?,
            first_try: row.get_value("first_try")?,
            first_generation: row.find_value("first_generation").unwrap_or(0),
            marked_by: row.get_value("marked_by")?,
            needs: decode_dependencies(row)?,
            state: row.get_value("state")?,
            pool: row.get_value("pool")?,
            items: row.get_value("items")?,
            items_succeeded: row.get_value("items_succeeded")?,
            items_failed: row.get_value("items_failed")?,
            items_skipped: row.get_value("items_skipped")?,
            allow_failure: row.find_value("allow_failure").unwrap_or(false),
            expected: row.get_value("expected_seconds")?,
            ready_at: row.get_value("ready_at")?,
            started_at: row.get_value("started_at")?,
            finished_at: row.get_value("finished_at")?,
            reason: row.get_value("reason")?,
        })
    }
}

impl DecodeRow for TaskRecord {
    const TABLE: &str = TASKS.table.name;
    const COLUMNS: Option<&[&str]> = Some(&[
        "launch",
        "try",
        "task",
        "first_try",
        "first_generation",
        "marked_by",
        "state",
        "reason",
    ]);

    fn decode_row(row: StoredRow) -> Result<Self, ArrowError> {
        Ok(Self {
            launch: row.get_launch()?,
            try_number: row.get_value("try")?,
            task: row.get_value("task")?,
            first_try: row.get_value("first_try")?,
            first_generation: row.find_value("first_generation").unwrap_or(0),
            marked_by: row.get_value("marked_by")?,
            state: row.get_value("state")?,
            reason: row.get_value("reason")?,
        })
    }
}

fn decode_dependencies(row: StoredRow) -> Result<Vec<TaskName>, ArrowError> {
    let names =
        row.find_text("needs").into_iter().flat_map(|needs| needs.split(TaskRow::NEEDS_SEPARATOR));
    names
        .map(|name| {
            name.parse().map_err(|_| {
                create_decode_error("needs", &format!("{name:?} is not a valid task name"))
            })
        })
        .collect()
}
