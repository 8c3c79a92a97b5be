//! The keys that bound and end a run.

use stagger_model::{Pipeline, TaskSpec, format_duration};

use crate::declaration::DefaultValue::*;
use crate::declaration::KeyDeclaration;
use crate::declaration::ValueType::*;
use crate::yaml::MapEntry;

/// Admitting a run counts the job's active runs up to its limit. A job that needs more can use `overlap: allow`.
const MAX_ACTIVE_RUNS: u32 = 1_000;

pub(super) const RUN_TIMEOUT_KEY: KeyDeclaration<Pipeline> = KeyDeclaration {
    name: "run_timeout",
    value_type: Duration,
    default: Literal("none"),
    example: "10h",
    meaning: "The [time limit](run-lifecycle.md#run-timeout) of a whole run, including its waits.",
    parse: |job, entry, _| {
        let timeout = entry.read_value_unless_disabled(MapEntry::read_duration)?;
        job.pipeline.limits.get_or_insert_default().run_timeout = timeout;
        remove_default_limits(&mut job.pipeline);
        Ok(())
    },
    diff: |pipeline, field| {
        field.write_optional_value(pipeline.get_run_timeout().map(format_duration))
    },
};

pub(super) const MAX_ACTIVE_RUNS_KEY: KeyDeclaration<Pipeline> = KeyDeclaration {
    name: "max_active_runs",
    value_type: AnyOf(&[Count, Keyword(&["none"])]),
    default: Described("1, or no limit with `overlap: allow`"),
    example: "3",
    meaning: "The maximum number of [active runs](run-lifecycle.md#active-runs). `overlap` \
        decides what happens to the next launch. `none` restores the default.",
    parse: |job, entry, _| {
        let read_limit = |entry: &MapEntry| entry.read_integer(1..=MAX_ACTIVE_RUNS);
        let limit = entry.read_value_unless_disabled(read_limit)?;
        job.pipeline.limits.get_or_insert_default().max_active_runs = limit;
        remove_default_limits(&mut job.pipeline);
        Ok(())
    },
    diff: |pipeline, field| field.write_optional_value(pipeline.get_max_active_runs()),
};

pub(super) const SETUP_KEY: KeyDeclaration<TaskSpec> = KeyDeclaration {
    name: "setup",
    value_type: Scalar("task name"),
    default: Unset,
    example: "extract",
    meaning: "In a [teardown](run-lifecycle.md#reruns), the task whose resource it destroys. A \
        rerun of a task between the two repeats both. The teardown needs that task.",
    parse: |task, entry, _| {
        entry.read_text().map(|name| task.setup = Some((name.into(), entry.node.position)))
    },
    diff: |task, field| {
        field.write_optional_value(task.setup.map(|index| field.get_task_name(index)))
    },
};

/// Gives a job that only disables inherited limits the same definition as a job without limits.
fn remove_default_limits(pipeline: &mut Pipeline) {
    pipeline.limits.take_if(|limits| **limits == Default::default());
}
