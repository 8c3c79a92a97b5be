use std::borrow::Cow;

use stagger_model::JobTaskRow;

use super::{JOB_DESCRIPTION, TASK_DESCRIPTION, TEAM_DESCRIPTION, borrow_text};
use crate::column::ColumnAccessor::{Integer, Name, Text};
use crate::column::{ColumnDefinition, TableDefinition};
use crate::source::TableSource;

#[rustfmt::skip]
pub(crate) static JOB_TASKS: TableSource<JobTaskRow> = TableSource {
    list_open_rows: |state, job| state.iter_job_tasks(job),
    get_finalized_row: |_| None,
    table: TableDefinition { name: "job_tasks", description: "One row for each task in the current definition of a job.", columns: &[
        ColumnDefinition("job", Name(|row| Some(row.job.as_str())), JOB_DESCRIPTION),
        ColumnDefinition("team", Name(|row| Some(row.job.get_team())), TEAM_DESCRIPTION),
        ColumnDefinition("task", Name(|row| Some(row.get_task().name.as_str())), TASK_DESCRIPTION),
        ColumnDefinition("pool", Name(|row| Some(row.get_task().pool.as_ref()?.as_str())), "the task's pool"),
        ColumnDefinition("priority", Integer(|row| Some(row.get_task().get_priority().unwrap_or(row.pipeline.priority).into())), "the task's `priority`, or else the job's"),
        ColumnDefinition("task_group", Text(|row| borrow_text(row.get_task().get_group()?)), "the task's `group`"),
        ColumnDefinition("description", Text(|row| borrow_text(row.get_task().get_metadata().description.as_ref()?)), "the task's own `description`"),
        ColumnDefinition("owner", Text(|row| borrow_text(row.get_task().get_metadata().owner.as_ref()?)), "the task's own `owner`; null if `jobs.owner` applies"),
        ColumnDefinition("tags", Text(|row| row.get_task().get_metadata().format_tags().map(Cow::Owned)), "the task's own `tags`, joined by commas"),
        ColumnDefinition("runbook_url", Text(|row| borrow_text(row.get_task().get_metadata().runbook_url.as_ref()?)), "the task's own `runbook_url`; null if `jobs.runbook_url` applies"),
    ]},
};
