//! The job keys that configure a run. Like task keys, they are valid only in a job that has a task.

use std::sync::LazyLock;

use stagger_model::{MAIN_TASK, Pipeline};

use super::drafts::defer_entry;
use super::job::list_job_fields;
use super::params::{PARAM_FIELDS, parse_params, write_params};
use super::task::iter_task_keys;
use crate::declaration::DefaultValue::*;
use crate::declaration::ValueType::*;
use crate::declaration::{FieldWriter, KeyDeclaration, ValueType};

/// For each task key, whether a job has its own key of that name.
static HAS_JOB_KEY: LazyLock<Vec<bool>> = LazyLock::new(|| {
    let job_fields = list_job_fields();
    iter_task_keys().map(|key| job_fields.iter().any(|field| field.name == key.name)).collect()
});

pub(super) const PIPELINE_KEYS: &[KeyDeclaration<Pipeline>] = &[
    KeyDeclaration {
        name: "tasks",
        value_type: Map(&AnyOf(&[ValueType::COMMAND, Task])),
        default: Unset,
        example: "{ extract: ./extract.sh, load: { run: ./load.sh, needs: extract } }",
        meaning: "A [graph](pipelines.md) of named tasks. A task that has only a command may be \
            written as that command. A job with `run` and without `tasks` has one task, \
            named `main`.",
        parse: |job, entry, _| defer_entry(&mut job.tasks, entry),
        diff: write_tasks,
    },
    KeyDeclaration {
        name: "max_parallel",
        value_type: Count,
        default: Described("no limit"),
        example: "4",
        meaning: "The maximum number of concurrent attempts in one run.",
        parse: |job, entry, _| {
            entry.read_integer(1..=u32::MAX).map(|limit| job.pipeline.max_parallel = Some(limit))
        },
        diff: |pipeline, field| field.write_optional_value(pipeline.max_parallel),
    },
    super::lifecycle::MAX_ACTIVE_RUNS_KEY,
    super::lifecycle::RUN_TIMEOUT_KEY,
    super::same_worker::SAME_WORKER_KEY,
    KeyDeclaration {
        name: "priority",
        value_type: Integer,
        default: Literal("0"),
        example: "10",
        meaning: "In a full pool, a team's attempts with a higher priority start first.",
        parse: |job, entry, _| {
            entry.read_integer(i32::MIN..=i32::MAX).map(|priority| job.pipeline.priority = priority)
        },
        diff: |pipeline, field| field.write_non_default_value(pipeline.priority, 0),
    },
    KeyDeclaration {
        name: "params",
        value_type: Map(&AnyOf(&[ValueType::TEXT, Null, Object(&PARAM_FIELDS)])),
        default: Unset,
        example: "{ currency: { default: EUR, choices: [EUR, USD] }, \
            days: { type: integer, default: 7, description: The range } }",
        meaning: "The job's [parameters](metadata.md#parameters), each with its default value or \
            its declaration.",
        parse: parse_params,
        diff: write_params,
    },
];

fn write_tasks(pipeline: &Pipeline, field: &mut FieldWriter) {
    for task in &pipeline.tasks {
        let is_implicit = pipeline.tasks.len() == 1 && task.name.as_str() == MAIN_TASK;
        let task_prefix = format!("tasks.{}.", task.name);
        for (key, &has_job_key) in iter_task_keys().zip(&*HAS_JOB_KEY) {
            let prefix = if is_implicit && !has_job_key { "" } else { &task_prefix };
            field.write_keys(prefix, [key], task);
        }
    }
}
