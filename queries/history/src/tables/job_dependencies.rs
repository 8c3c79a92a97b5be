use stagger_model::JobDependencyRow;

use super::{TASK_DESCRIPTION, TEAM_DESCRIPTION};
use crate::column::ColumnAccessor::{Boolean, Double, Name};
use crate::column::{ColumnDefinition, TableDefinition};
use crate::source::TableSource;

#[rustfmt::skip]
pub(crate) static JOB_DEPENDENCIES: TableSource<JobDependencyRow> = TableSource {
    list_open_rows: |state, job| state.iter_job_dependencies(job),
    get_finalized_row: |_| None,
    table: TableDefinition { name: "job_dependencies", description: "One row for each entry in the `after` of a task of a current job, except `previous` and `previous_task`.", columns: &[
        ColumnDefinition("job", Name(|row| Some(row.job.as_str())), "the job that waits"),
        ColumnDefinition("team", Name(|row| Some(row.job.get_team())), TEAM_DESCRIPTION),
        ColumnDefinition("task", Name(|row| Some(row.task.as_str())), TASK_DESCRIPTION),
        ColumnDefinition("upstream_job", Name(|row| Some(row.upstream.job.as_str())), "the job that it waits for"),
        ColumnDefinition("upstream_team", Name(|row| Some(row.upstream.job.get_team())), "the team of `upstream_job`"),
        ColumnDefinition("upstream_task", Name(|row| Some(row.upstream.task.as_ref()?.as_str())), "the task that it waits for; null if it waits for the whole run"),
        ColumnDefinition("latest", Boolean(|row| row.upstream.latest), "whether it waits only for the latest upstream scheduled time, instead of every time in its interval"),
        ColumnDefinition("timeout_seconds", Double(|row| Some(row.upstream.timeout?.as_secs_f64())), "the longest wait, after which the task fails; null if there is no limit"),
    ]},
};
