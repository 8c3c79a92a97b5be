//! The task graph that a run executes.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};

use crate::{JobName, MAIN_TASK, PoolName, ProcessSpec, TaskName, format, keywords};

pub type RunParameters = BTreeMap<String, String>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, Encode, Decode)]
#[cbor(context_bound = "format::SharingContext")]
pub struct Pipeline {
    /// In topological order: each task follows all tasks in its `needs`.
    #[n(0)]
    pub tasks: Box<[TaskSpec]>,
    #[n(1)]
    pub max_parallel: Option<u32>,
    #[n(2)]
    pub priority: i32,
    /// Parameter names and their default values.
    #[n(3)]
    pub params: RunParameters,
    /// The parameters that declare more than a default, in name order. `Arc<Vec<_>>` is half the size of `Arc<[_]>`.
    #[cbor(n(4), default, with = "format::shared")]
    pub param_specs: Option<Arc<Vec<crate::ParamSpec>>>,
    /// `None` if no limit is set.
    #[n(5)]
    pub limits: Option<Box<crate::RunLimits>>,
    #[cbor(n(9), default)]
    pub same_worker: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, Encode, Decode)]
#[cbor(context_bound = "format::SharingContext")]
pub struct TaskSpec {
    #[n(0)]
    pub name: TaskName,
    #[cbor(n(1), with = "format::foreign")]
    pub process: Arc<ProcessSpec>,
    /// The pipeline indexes of the tasks that this task needs. `dependents` is the inverse relation.
    #[n(2)]
    pub needs: Box<[u32]>,
    #[n(3)]
    pub dependents: Box<[u32]>,
    #[n(4)]
    pub when: RunCondition,
    #[n(5)]
    pub after: Box<[RunDependency]>,
    #[n(6)]
    pub for_each: Option<ItemSource>,
    #[n(7)]
    pub pool: Option<PoolName>,
    /// The number of pool slots that an attempt uses, or of worker slots if `pool` is `None`.
    #[n(8)]
    pub slots: u32,
    #[n(9)]
    pub retries: u32,
    #[n(10)]
    pub backoff: BackoffPolicy,
    #[n(11)]
    pub poll: Option<Duration>,
    /// `None` if it is empty.
    #[cbor(n(17), default, with = "format::shared")]
    pub attributes: Option<Arc<crate::TaskAttributes>>,
    #[n(12)]
    pub expected_duration: Option<Duration>,
    #[n(14)]
    pub branching: Option<Box<crate::BranchingSpec>>,
    /// For a teardown: the index of the task whose resource it destroys, which is also in `needs`.
    #[n(15)]
    pub setup: Option<u32>,
    /// The ancestors, beyond `needs`, whose outputs the task reads. An empty list is `inputs: none`, which also excludes `needs`.
    #[n(19)]
    pub inputs: Option<Box<[u32]>>,
    #[n(20)]
    pub alerting: Option<Box<crate::TaskAlerting>>,
}

impl TaskSpec {
    pub fn new(name: TaskName, process: ProcessSpec) -> Self {
        Self {
            name,
            process: Arc::new(process),
            needs: Box::default(),
            dependents: Box::default(),
            when: RunCondition::Success,
            after: Box::default(),
            for_each: None,
            pool: None,
            slots: 1,
            retries: 0,
            backoff: BackoffPolicy::default(),
            poll: None,
            attributes: None,
            expected_duration: None,
            alerting: None,
            branching: None,
            setup: None,
            inputs: None,
        }
    }

    pub fn from_main_process(process: ProcessSpec) -> Self {
        Self::new(MAIN_TASK.parse().expect("MAIN_TASK is a valid task name"), process)
    }

    /// Returns the number of worker slots that one attempt occupies.
    pub fn get_worker_slots(&self) -> u32 {
        if self.pool.is_some() { 1 } else { self.slots }
    }
}

impl Pipeline {
    /// Computes each task's `dependents` from `needs`.
    pub fn new(mut tasks: Vec<TaskSpec>) -> Self {
        let mut dependents = vec![Vec::new(); tasks.len()];
        for (task_index, task) in (0..).zip(&tasks) {
            task.needs.iter().for_each(|&dependency_index| {
                dependents[dependency_index as usize].push(task_index)
            });
        }
        tasks
            .iter_mut()
            .zip(dependents)
            .for_each(|(task, dependents)| task.dependents = dependents.into());
        Self { tasks: tasks.into(), ..Self::default() }
    }

    pub fn find_task_index(&self, name: &str) -> Option<usize> {
        self.tasks.iter().position(|task| task.name.as_str() == name)
    }

    /// Iterates over the upstream jobs that the tasks depend on.
    pub fn iter_upstreams(&self) -> impl Iterator<Item = &UpstreamDependency> {
        self.tasks.iter().flat_map(|task| &task.after).filter_map(RunDependency::as_upstream)
    }

    pub fn depends_on_previous_run(&self) -> bool {
        self.tasks.iter().any(|task| task.after.contains(&RunDependency::Previous))
    }
}

keywords! {
    /// The outcome that the tasks in `needs` must have for a task to run.
    #[derive(Encode, Decode)]
    pub enum RunCondition {
        #[n(0)]
        Success,
        #[n(1)]
        Failure,
        #[n(2)]
        Always,
        #[n(3)]
        NoneFailed,
        #[n(4)]
        NoneFailedMinOneSuccess,
        #[n(5)]
        NoneSkipped,
        #[n(6)]
        AnySuccess,
        #[n(7)]
        AllFailed,
        #[n(8)]
        AllSkipped,
        #[n(9)]
        Teardown,
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, Encode, Decode)]
pub enum RunDependency {
    #[n(0)]
    Previous,
    #[n(1)]
    Job(#[n(0)] UpstreamDependency),
    /// The same task in the previous run.
    #[n(2)]
    PreviousTask,
}

#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, Encode, Decode,
)]
pub struct UpstreamDependency {
    #[n(0)]
    pub job: JobName,
    /// `None` means a dependency on the whole run.
    #[n(1)]
    pub task: Option<TaskName>,
    /// If true, depends only on the job's latest scheduled time, instead of all scheduled times in the interval.
    #[n(2)]
    pub latest: bool,
    /// The longest wait, after which the dependent task fails.
    #[n(3)]
    pub timeout: Option<Duration>,
}

impl UpstreamDependency {
    /// Creates a dependency on the whole run of `job` at every scheduled time in the interval.
    pub fn from_job(job: JobName) -> Self {
        Self { job, task: None, latest: false, timeout: None }
    }
}

impl RunDependency {
    pub fn as_upstream(&self) -> Option<&UpstreamDependency> {
        if let Self::Job(upstream) = self { Some(upstream) } else { None }
    }
}

impl fmt::Display for RunDependency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let UpstreamDependency { job, task, latest, timeout } = match self {
            Self::Previous => return f.write_str("previous"),
            Self::PreviousTask => return f.write_str("previous_task"),
            Self::Job(upstream) => upstream,
        };
        write!(f, "{job}")?;
        task.iter().try_for_each(|task| write!(f, "/{task}"))?;
        f.write_str(if *latest { " (latest)" } else { "" })?;
        timeout
            .map_or(Ok(()), |timeout| write!(f, " (timeout {})", crate::format_duration(timeout)))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, Encode, Decode)]
#[cbor(context_bound = "format::SharingContext")]
pub enum ItemSource {
    #[n(0)]
    Fixed(#[n(0)] TaskItems),
    /// The values of `key` in the output of the task at index `task`.
    #[n(1)]
    Output {
        #[n(0)]
        task: u32,
        #[n(1)]
        key: Box<str>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, Encode, Decode)]
#[cbor(context_bound = "format::SharingContext")]
pub enum TaskItems {
    /// The integers in `0..count`.
    #[n(0)]
    Count(#[n(0)] u32),
    #[n(1)]
    List(#[cbor(n(0), with = "format::shared")] Arc<[Box<str>]>),
}

impl TaskItems {
    pub const MAX_COUNT: u32 = 1_000_000;

    pub fn get_count(&self) -> u32 {
        match self {
            Self::Count(count) => *count,
            Self::List(items) => items.len() as u32,
        }
    }

    pub fn get_item(&self, index: u32) -> Option<String> {
        match self {
            Self::Count(_) => Some(index.to_string()),
            Self::List(items) => items.get(index as usize).map(ToString::to_string),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, Encode, Decode)]
pub struct BackoffPolicy {
    #[n(0)]
    pub base: Duration,
    #[n(1)]
    pub max: Duration,
    #[n(2)]
    pub min: Duration,
}

impl Default for BackoffPolicy {
    fn default() -> Self {
        Self { base: Duration::from_secs(10), max: Duration::from_secs(600), min: Duration::ZERO }
    }
}

impl BackoffPolicy {
    /// Returns the delay after `failure_count` failures. `jitter` scales it linearly between `min` and the exponential limit.
    pub fn compute_delay(&self, failure_count: u32, jitter: u32) -> Duration {
        let exponential_delay =
            self.base.saturating_mul(2_u32.saturating_pow(failure_count.saturating_sub(1)));
        let window = exponential_delay.min(self.max).saturating_sub(self.min);
        let jitter_micros = (window.as_micros() * u128::from(jitter)) >> u32::BITS;
        self.min.saturating_add(Duration::from_micros(jitter_micros as u64))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn applies_full_jitter_below_exponential_saturating_limit() {
        let backoff = BackoffPolicy { min: Duration::from_secs(2), ..BackoffPolicy::default() };
        let compute_seconds = |failure_count, jitter| {
            backoff.compute_delay(failure_count, jitter).as_secs_f64().round()
        };
        assert_eq!(
            [0, u32::MAX / 2, u32::MAX].map(|jitter| compute_seconds(1, jitter)),
            [2.0, 6.0, 10.0]
        );
        assert_eq!(
            [2, 3, 7, 1_000, u32::MAX]
                .map(|failure_count| compute_seconds(failure_count, u32::MAX)),
            [20.0, 40.0, 600.0, 600.0, 600.0]
        );
    }
}
