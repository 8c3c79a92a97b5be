//! Declares every table: its columns, and how its rows are encoded and decoded.

mod alerts;
mod attempts;
mod audit;
mod backfills;
mod failures;
mod job_dependencies;
mod job_tasks;
mod jobs;
mod launches;
mod mutes;
mod pool_events;
mod pools;
mod runs;
mod tasks;

use std::borrow::Cow;
use std::fmt::Display;

pub(crate) use jobs::JOBS;
pub(crate) use launches::{LAUNCHED, LAUNCHES, SKIPPED, UNCONFIRMED};
pub(crate) use pool_events::POOL_EVENTS;
pub(crate) use pools::POOLS;

use crate::source::ErasedTableSource;

pub static TABLES: [&dyn ErasedTableSource; 14] = [
    &JOBS,
    &LAUNCHES,
    &runs::RUNS,
    &tasks::TASKS,
    &attempts::ATTEMPTS,
    &POOLS,
    &alerts::ALERTS,
    &audit::AUDIT,
    &backfills::BACKFILLS,
    &job_dependencies::JOB_DEPENDENCIES,
    &mutes::MUTES,
    &job_tasks::JOB_TASKS,
    &failures::FAILURES,
    &POOL_EVENTS,
];

/// Returns the index of the table `name` in [`TABLES`]. Panics if the table does not exist, so `name` must be a constant.
pub(crate) fn get_table_index(name: &str) -> usize {
    let index = TABLES.iter().position(|table| table.get_name() == name);
    index.unwrap_or_else(|| panic!("table {name} is not declared"))
}

fn borrow_text(value: &str) -> Option<Cow<'_, str>> {
    Some(value.into())
}

fn format_text<'a>(value: impl Display) -> Option<Cow<'a, str>> {
    Some(value.to_string().into())
}

const JOB_DESCRIPTION: &str = "the job's name";
const TEAM_DESCRIPTION: &str = "the prefix of the job name before the first dot, or `default`";
const LAUNCH_DESCRIPTION: &str = "the launch's name";
const SCHEDULED_AT_DESCRIPTION: &str = "the launch's scheduled time";
const TRY_DESCRIPTION: &str = "the try number: starts at 1, and is incremented by each rerun";
const TASK_DESCRIPTION: &str = "the task's name; `main` for a job-level `run`";
const REASON_DESCRIPTION: &str = "the reason for the current wait or for the final state";
