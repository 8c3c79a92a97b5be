//! The task graph of each simulated job, which the second part of the job's name selects.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::Duration;

use stagger_model::{
    BackoffPolicy, BranchingSpec, FailedItemLimit, ItemSource, JobName, LaunchName, Pipeline,
    ProcessSpec, RunCondition, RunDependency, RunLimits, TaskCommand, TaskItems, TaskName,
    TaskSpec, UpstreamDependency, ValueCondition,
};

use super::{GRAPH_JOB_NAMES, POOL_JOB_NAMES, UPSTREAM_JOB, build_dependent_command};

/// The task that outputs `mode`.
pub const PLAN_TASK: &str = "plan";
pub const SKIP_EXIT_CODE: i32 = 99;

/// Returns the value of `mode` that [`PLAN_TASK`] outputs in every try of `launch`.
pub fn get_plan_mode(launch: &LaunchName) -> &'static str {
    if launch.scheduled_at.as_seconds() % 4 < 2 { "full" } else { "delta" }
}

/// Returns the part of the pipeline of `job` that no edit changes, or `None` if the job has no tasks.
pub fn find_pipeline(job: &JobName) -> Option<&'static Pipeline> {
    static PIPELINES: LazyLock<BTreeMap<&str, Pipeline>> = LazyLock::new(|| {
        let names = POOL_JOB_NAMES.iter().chain(GRAPH_JOB_NAMES);
        names.filter_map(|&name| Some((name, build_pipeline(name.split('.').nth(1)?)?))).collect()
    });
    PIPELINES.get(job.as_str())
}

pub fn get_task(job: &JobName, name: &TaskName) -> &'static TaskSpec {
    find_pipeline(job).unwrap().tasks.iter().find(|task| task.name == *name).unwrap()
}

/// Returns whether `task` of `job` needs the task `ancestor`, directly or indirectly.
pub fn has_ancestor(job: &JobName, task: &TaskSpec, ancestor: &TaskName) -> bool {
    let tasks = &find_pipeline(job).unwrap().tasks;
    let mut needs = task.needs.iter().map(|&index| &tasks[index as usize]);
    needs.any(|need| need.name == *ancestor || has_ancestor(job, need, ancestor))
}

fn build_plain_process() -> ProcessSpec {
    ProcessSpec::new(TaskCommand::Script("work".into()))
}

fn build_idempotent_process() -> ProcessSpec {
    ProcessSpec { idempotent: true, ..build_plain_process() }
}

fn build_checked_process() -> ProcessSpec {
    ProcessSpec { check_done: Some(TaskCommand::Script("check".into())), ..build_plain_process() }
}

fn build_task(name: &str, process: ProcessSpec, needs: &[u32]) -> TaskSpec {
    let backoff = BackoffPolicy {
        base: Duration::from_millis(200),
        max: Duration::from_secs(1),
        min: Duration::ZERO,
    };
    TaskSpec { backoff, needs: needs.into(), ..TaskSpec::new(name.parse().unwrap(), process) }
}

fn build_pooled_task(name: &str, process: ProcessSpec, needs: &[u32]) -> TaskSpec {
    TaskSpec { pool: "warehouse".parse().ok(), retries: 4, ..build_task(name, process, needs) }
}

fn add_items(task: TaskSpec, item_count: u32) -> TaskSpec {
    TaskSpec { for_each: Some(ItemSource::Fixed(TaskItems::Count(item_count))), ..task }
}

fn add_branching(mut task: TaskSpec, update: impl FnOnce(&mut BranchingSpec)) -> TaskSpec {
    task.update_branching(update);
    task
}

fn build_pipeline(kind: &str) -> Option<Pipeline> {
    let limits = Some(RunLimits { max_active_runs: Some(2), run_timeout: None }.into());
    let task = match kind {
        "fragile" | "follower" => build_task("main", build_plain_process(), &[]),
        "idempotent" => build_pooled_task("main", build_idempotent_process(), &[]),
        "checked" => build_task("main", build_checked_process(), &[]),
        "wide" => TaskSpec { slots: 2, ..build_pooled_task("main", build_checked_process(), &[]) },
        "sensor" => TaskSpec {
            poll: Some(Duration::from_millis(300)),
            slots: 2,
            ..build_task("main", build_idempotent_process(), &[])
        },
        "graph" => return Some(build_pooled_graph()),
        "branches" => return Some(build_branching_graph()),
        "ordered" => return Some(build_ordered_graph()),
        "teardown" => return Some(build_teardown_graph()),
        "limited" => return Some(Pipeline { limits, ..build_teardown_graph() }),
        "pinned" => return Some(Pipeline { limits, same_worker: true, ..build_teardown_graph() }),
        _ => return None,
    };
    Some(Pipeline::new(vec![task]))
}

fn build_pooled_graph() -> Pipeline {
    let tasks = vec![
        add_items(build_pooled_task("extract", build_idempotent_process(), &[]), 4),
        build_task("aside", build_idempotent_process(), &[]),
        build_pooled_task("load", build_plain_process(), &[0]),
        TaskSpec {
            when: RunCondition::Always,
            retries: 1,
            ..build_task("tidy", build_plain_process(), &[1, 2])
        },
    ];
    Pipeline { max_parallel: Some(2), ..Pipeline::new(tasks) }
}

/// Has each value of `when` except `teardown`. Most of those tasks are joins, which cost no process.
fn build_branching_graph() -> Pipeline {
    let build_skippable_task = |name| {
        add_branching(build_task(name, build_idempotent_process(), &[]), |branching| {
            branching.skip_exit_codes = vec![SKIP_EXIT_CODE]
        })
    };
    let build_branch = |mode: &str, process| {
        add_branching(build_task(mode, process, &[0]), |branching| {
            branching.conditions = vec![ValueCondition::new(Some(0), "mode", [mode])]
        })
    };
    let build_join = |when: RunCondition, needs: &[u32]| TaskSpec {
        when,
        ..build_task(&when.to_string(), ProcessSpec::new(TaskCommand::Argv([].into())), needs)
    };
    let delta = add_items(build_branch("delta", build_idempotent_process()), 3);
    Pipeline::new(vec![
        build_skippable_task(PLAN_TASK),
        build_branch("full", build_plain_process()),
        add_branching(delta, |branching| branching.max_failed_items = FailedItemLimit::Count(1)),
        build_skippable_task("probe"),
        build_join(RunCondition::NoneFailedMinOneSuccess, &[1, 2]),
        add_branching(build_task("audit", build_plain_process(), &[4]), |branching| {
            branching.allow_failure = true
        }),
        build_task("report", build_checked_process(), &[5]),
        TaskSpec {
            when: RunCondition::Failure,
            ..build_task("repair", build_plain_process(), &[1, 2])
        },
        build_join(RunCondition::AllFailed, &[1, 2]),
        build_join(RunCondition::AllSkipped, &[1, 3]),
        build_join(RunCondition::NoneFailed, &[1, 3]),
        build_join(RunCondition::NoneSkipped, &[1, 3]),
        build_join(RunCondition::AnySuccess, &[1, 3]),
        build_join(RunCondition::Always, &[1, 3]),
    ])
}

fn build_ordered_graph() -> Pipeline {
    let build_waiting_task = |name, argument: &str, dependency| {
        let run = build_dependent_command([argument.to_string()]);
        let process = ProcessSpec { run, ..build_idempotent_process() };
        TaskSpec { after: [dependency].into(), retries: 2, ..build_task(name, process, &[]) }
    };
    let upstream = UpstreamDependency {
        timeout: Some(Duration::from_secs(3)),
        ..UpstreamDependency::from_job(UPSTREAM_JOB.parse().unwrap())
    };
    Pipeline::new(vec![
        build_waiting_task("import", UPSTREAM_JOB, RunDependency::Job(upstream)),
        build_waiting_task("merge", "previous_task", RunDependency::PreviousTask),
    ])
}

/// `load` is only an indirect ancestor of the teardowns, so a mark or a cancel can end their `needs` while it runs.
/// `watch` can keep the run open after its teardowns.
fn build_teardown_graph() -> Pipeline {
    let build_teardown = |name, process, needs: &[u32]| TaskSpec {
        when: RunCondition::Teardown,
        retries: 1,
        ..build_task(name, process, needs)
    };
    Pipeline::new(vec![
        build_task("create", build_checked_process(), &[]),
        add_items(build_task("load", build_idempotent_process(), &[0]), 2),
        build_task("merge", build_plain_process(), &[1]),
        TaskSpec { setup: Some(0), ..build_teardown("drop", build_idempotent_process(), &[0, 2]) },
        build_teardown("unlock", build_plain_process(), &[3]),
        TaskSpec {
            poll: Some(Duration::from_secs(3)),
            ..build_task("watch", build_idempotent_process(), &[0])
        },
    ])
}
