use arrow::error::ArrowError;
use stagger_model::lookup::AttemptRecord;
use stagger_model::work::ResourceUsage;
use stagger_model::{AttemptRow, HistoryEvent};

use super::{
    JOB_DESCRIPTION, LAUNCH_DESCRIPTION, REASON_DESCRIPTION, SCHEDULED_AT_DESCRIPTION,
    TASK_DESCRIPTION, TEAM_DESCRIPTION, TRY_DESCRIPTION, borrow_text,
};
use crate::column::ColumnAccessor::{self, Boolean, Double, Integer, Keyword, Name, Text, Time};
use crate::column::{ColumnDefinition, TableDefinition};
use crate::decode::{DecodeRow, StoredRow};
use crate::source::TableSource;

#[rustfmt::skip]
pub(crate) static ATTEMPTS: TableSource<AttemptRow> = TableSource {
    list_open_rows: |state, job| state.iter_attempts(job),
    get_finalized_row: |event| if let HistoryEvent::Attempt(row) = event { Some(row) } else { None },
    table: TableDefinition { name: "attempts", description: "One row for each attempt of a task or an item. An item's first attempt is created when the previous item starts.", columns: &[
        ColumnDefinition("launch", ColumnAccessor::Launch(|row| row.launch.suffix), LAUNCH_DESCRIPTION),
        ColumnDefinition("job", Name(|row| Some(row.launch.job.as_str())), JOB_DESCRIPTION),
        ColumnDefinition("team", Name(|row| Some(row.launch.job.get_team())), TEAM_DESCRIPTION),
        ColumnDefinition("try", Integer(|row| Some(row.try_number.into())), TRY_DESCRIPTION),
        ColumnDefinition("task", Name(|row| Some(row.task.as_str())), TASK_DESCRIPTION),
        ColumnDefinition("item", Text(|row| borrow_text(&row.item.as_ref()?.1)), "the value of `STAGGER_ITEM`; null without `for_each`"),
        ColumnDefinition("item_index", Integer(|row| Some(row.item.as_ref()?.0.into())), "the item's zero-based index. A rerun retains it, and gives a new item the next unused index"),
        ColumnDefinition("attempt", Integer(|row| Some(row.attempt.into())), "the attempt number: starts at 1, and is not reset by a rerun"),
        ColumnDefinition("generation", Integer(|row| Some(row.generation.into())), "the number of reruns and marks that had changed the task within this try when the item started. An item's latest generation determines its result"),
        ColumnDefinition("marked_by", Name(|row| row.marked_by.as_deref()), "the token or user that marked the item, if the row records a mark instead of an execution"),
        ColumnDefinition("is_retry", Boolean(|row| row.is_retry), "whether the attempt follows a failure and was charged to a retry budget"),
        ColumnDefinition("pool", Name(|row| Some(row.pool.as_ref()?.as_str())), "the task's `pool` from the job file"),
        ColumnDefinition("slots", Integer(|row| Some(row.slots.into())), "the number of pool slots that the attempt uses, or worker slots if it has no pool"),
        ColumnDefinition("pool_slots", Integer(|row| row.pool_slots.map(Into::into)), "the pool's slot limit when the attempt ended"),
        ColumnDefinition("worker", Name(|row| Some(row.worker.as_ref()?)), "the worker's name"),
        ColumnDefinition("state", Keyword(|row| Some(row.state.as_str())), "`queued`, `running`, `succeeded`, `failed`, `not_ready` (a sensor), `skipped`, `cancelled` or `unknown`"),
        ColumnDefinition("work_done", Boolean(|row| row.is_work_done), "whether the attempt succeeded, or `check_done` or an operator confirmed that its work completed"),
        ColumnDefinition("scheduled_at", Time(|row| Some(row.launch.scheduled_at)), SCHEDULED_AT_DESCRIPTION),
        ColumnDefinition("deferred_at", Time(|row| row.deferred_at), "when a retry budget deferred the attempt; null if it was not deferred"),
        ColumnDefinition("ready_at", Time(|row| row.ready_at), "when the attempt was enqueued for its pool and a worker"),
        ColumnDefinition("started_at", Time(|row| row.started_at), "the start time, from the worker's clock once the worker has reported it"),
        ColumnDefinition("finished_at", Time(|row| row.finished_at), "the end time, from the worker's clock"),
        ColumnDefinition("wait_reason", Keyword(|row| Some(row.wait_reason.as_str())),
            "the current wait reason, or the reason for the longest wait: `upstream`, `overlap`, `max_parallel`, `backoff`, `retry_budget`, `poll`, `pool`, `rate`, `breaker`, `pool_paused` or `worker`"),
        ColumnDefinition("exit_code", Integer(|row| row.exit_code.map(Into::into)), "the exit code; 128 plus the signal number if a signal terminated the process"),
        ColumnDefinition("cpu_seconds", Double(AttemptRow::get_cpu_seconds), "the total CPU time of the attempt's processes"),
        ColumnDefinition("peak_memory_bytes", Integer(|row| row.usage?.peak_memory_bytes.try_into().ok()),
            "the peak memory usage of the attempt's largest process. Linux never reports less than the size of the worker's task runner"),
        ColumnDefinition("reason", Text(|row| borrow_text(row.reason.as_ref()?)), REASON_DESCRIPTION),
        ColumnDefinition("output", Text(|row| borrow_text(row.output.as_ref()?.as_str())), "the contents of `STAGGER_OUTPUT`, or a JSON summary of more than 256 KiB, if the attempt succeeded"),
        ColumnDefinition("output_tail", Text(|row| borrow_text(row.output_tail.as_ref()?)), "the last 2 KiB of the attempt's log, unless the attempt succeeded and its log is complete"),
        ColumnDefinition("log_bytes", Integer(|row| row.log_bytes?.try_into().ok()), "the number of bytes that the attempt wrote to its log; null if no worker has reported it"),
        ColumnDefinition("log_role", Keyword(|row| Some(row.log_role?.as_str())), "the role that reading the log requires: `operate` for a pod that has Secrets, otherwise `read`; null if version 0.1.0 recorded the attempt"),
        ColumnDefinition("item_name", Text(|row| row.get_item_name().map(Into::into)), "the short name of an item that is an object or has several lines, which `--item` accepts; null for other items"),
    ]},
};

impl DecodeRow for AttemptRow {
    const TABLE: &str = ATTEMPTS.table.name;

    fn decode_row(row: StoredRow) -> Result<Self, ArrowError> {
        Ok(Self {
            launch: row.get_launch()?,
            try_number: row.get_value("try")?,
            task: row.get_value("task")?,
            item: decode_item(row),
            attempt: row.get_value("attempt")?,
            generation: row.find_value("generation").unwrap_or(0),
            marked_by: row.get_value("marked_by")?,
            is_retry: row.get_value("is_retry")?,
            is_work_done: row.get_value("work_done")?,
            pool: row.get_value("pool")?,
            slots: row.get_value("slots")?,
            pool_slots: row.get_value("pool_slots")?,
            worker: row.get_value("worker")?,
            state: row.get_value("state")?,
            deferred_at: row.get_value("deferred_at")?,
            ready_at: row.get_value("ready_at")?,
            started_at: row.get_value("started_at")?,
            finished_at: row.get_value("finished_at")?,
            wait_reason: row.get_value("wait_reason")?,
            exit_code: row.get_value("exit_code")?,
            usage: decode_usage(row),
            reason: row.get_value("reason")?,
            output: row.get_value("output")?,
            output_tail: row.get_value("output_tail")?,
            log_bytes: row.get_value("log_bytes")?,
            log_role: row.get_value("log_role")?,
        })
    }
}

impl DecodeRow for AttemptRecord {
    const TABLE: &str = ATTEMPTS.table.name;
    const COLUMNS: Option<&[&str]> = Some(&[
        "launch",
        "try",
        "task",
        "item",
        "item_index",
        "attempt",
        "generation",
        "state",
        "work_done",
        "output",
    ]);

    fn decode_row(row: StoredRow) -> Result<Self, ArrowError> {
        Ok(Self {
            launch: row.get_launch()?,
            try_number: row.get_value("try")?,
            task: row.get_value("task")?,
            item: decode_item(row),
            attempt: row.get_value("attempt")?,
            generation: row.find_value("generation").unwrap_or(0),
            state: row.get_value("state")?,
            is_work_done: row.get_value("work_done")?,
            output: row.get_value("output")?,
        })
    }
}

fn decode_item(row: StoredRow) -> Option<(u32, String)> {
    row.find_value("item_index").zip(row.find_value("item"))
}

fn decode_usage(row: StoredRow) -> Option<ResourceUsage> {
    Some(ResourceUsage {
        cpu: row.find_value("cpu_seconds")?,
        peak_memory_bytes: row.find_value("peak_memory_bytes")?,
    })
}
