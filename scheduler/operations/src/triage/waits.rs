//! Relates the blockers of an open run to its own tasks, and to those of the awaited run.

use stagger_engine::{BlockerTarget, Engine, RunBlocker, WorkerCapacity};
use stagger_model::{JobName, LaunchName, Pipeline, RunDependency, TaskSpec, UpstreamDependency};

pub(super) struct RunWait {
    pub target: BlockerTarget,
    pub reason: String,
    /// The indexes of the waiting tasks. It is not empty.
    pub tasks: Vec<u32>,
    /// The entries in the `after` of `tasks` that refer to the job of an upstream `target`.
    pub dependencies: Vec<UpstreamDependency>,
}

impl RunWait {
    /// Returns the indexes of the awaited tasks in `awaited_pipeline`, or `None` if the whole run is awaited.
    pub fn find_awaited_tasks(&self, awaited_pipeline: &Pipeline) -> Option<Vec<u32>> {
        let indexes = self.dependencies.iter().map(|dependency| {
            Some(awaited_pipeline.find_task_index(dependency.task.as_ref()?.as_str())? as u32)
        });
        indexes.collect::<Option<Vec<_>>>().filter(|indexes| !indexes.is_empty())
    }
}

/// Returns an empty list unless the run `launch` is open.
pub(super) fn list_waits(
    engine: &Engine,
    launch: &LaunchName,
    workers: &[WorkerCapacity],
) -> Vec<RunWait> {
    let Some(pipeline) = engine.get_run_pipeline(launch) else { return Vec::new() };
    let build_wait = |RunBlocker { target, reason, tasks: names }| {
        let mut names = names.into_iter().peekable();
        let (mut tasks, mut dependencies) = (Vec::new(), Vec::new());
        for (index, task) in (0..).zip(&pipeline.tasks) {
            if names.next_if_eq(&task.name).is_none() {
                continue;
            }
            tasks.push(index);
            if let BlockerTarget::Upstream(times) = &target {
                let task_dependencies = iter_dependencies(&launch.job, task);
                dependencies.extend(task_dependencies.filter(|each| each.job == times.job));
            }
        }
        RunWait { target, reason, tasks, dependencies }
    };
    engine.list_run_blockers(launch, workers).into_iter().map(build_wait).collect()
}

/// Iterates over the `after` of `task`, with `previous` and `previous_task` as dependencies on its own `job`.
fn iter_dependencies(job: &JobName, task: &TaskSpec) -> impl Iterator<Item = UpstreamDependency> {
    task.after.iter().map(move |dependency| match dependency {
        RunDependency::Job(upstream) => upstream.clone(),
        RunDependency::Previous => UpstreamDependency::from_job(job.clone()),
        RunDependency::PreviousTask => UpstreamDependency {
            task: Some(task.name.clone()),
            ..UpstreamDependency::from_job(job.clone())
        },
    })
}

/// Returns, for each task of `pipeline`, whether it is in `first_tasks` or is reachable from them through `get_neighbors`.
pub(super) fn mark_reachable_tasks(
    pipeline: &Pipeline,
    first_tasks: &[u32],
    get_neighbors: fn(&TaskSpec) -> &[u32],
) -> Vec<bool> {
    let (mut is_reachable, mut stack) = (vec![false; pipeline.tasks.len()], first_tasks.to_vec());
    while let Some(index) = stack.pop() {
        if !std::mem::replace(&mut is_reachable[index as usize], true) {
            stack.extend(get_neighbors(&pipeline.tasks[index as usize]));
        }
    }
    is_reachable
}
