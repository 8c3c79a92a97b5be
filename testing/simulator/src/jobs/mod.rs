//! The simulated jobs. A job's name determines its overlap policy and tasks; edits randomize its other settings.

mod pipelines;

use std::sync::Arc;
use std::time::Duration;

use stagger_model::{
    CatchupPolicy, JobName, JobSpec, OverlapPolicy, Pipeline, PoolName, PoolSpec, ProcessSpec,
    RateLimit, RunDependency, ScheduleSpec, SpreadWindow, TaskCommand, TaskSpec, Team,
    UpstreamDependency,
};

pub use self::pipelines::{
    PLAN_TASK, SKIP_EXIT_CODE, find_pipeline, get_plan_mode, get_task, has_ancestor,
};
use crate::rng::SimulationRng;

const POOL_JOB_NAMES: &[&str] = &[
    "a.published.allow",
    "a.fragile.queue",
    "b.fragile.allow",
    "a.idempotent.replace",
    "b.idempotent.queue",
    "a.checked.skip",
    UPSTREAM_JOB,
    "a.graph.queue",
    "b.wide.allow",
    "b.sensor.skip",
    FOLLOWER_JOB,
];
const GRAPH_JOB_NAMES: &[&str] = &[
    "a.published.allow",
    UPSTREAM_JOB,
    "b.branches.allow",
    "a.teardown.replace",
    "b.limited.allow",
    "a.pinned.queue",
    ORDERED_JOB,
];
pub const POOL_SLOTS: u32 = 3;
pub const POOL_STARTS_PER_SECOND: u32 = 10;
const FOLLOWER_JOB: &str = "a.follower.queue";
const ORDERED_JOB: &str = "a.ordered.allow";
/// The job that [`FOLLOWER_JOB`] and [`ORDERED_JOB`] depend on.
pub const UPSTREAM_JOB: &str = "b.checked.allow";

/// The jobs of one simulation. With all jobs at once, the workers would be saturated, and few runs would reach their last task.
#[derive(Clone, Copy, PartialEq)]
pub enum Workload {
    /// Short jobs that compete for a pool, under each `overlap` and each way to recover a lost outcome.
    Pools,
    /// Graphs with branches, teardowns and run limits, whose tasks the operator also marks and reruns.
    Graphs,
}

impl Workload {
    pub fn from_seed(seed: u64) -> Self {
        if seed % 3 == 2 { Self::Graphs } else { Self::Pools }
    }

    pub fn list_job_names(self) -> Vec<JobName> {
        let names = match self {
            Self::Pools => POOL_JOB_NAMES,
            Self::Graphs => GRAPH_JOB_NAMES,
        };
        names.iter().map(|name| name.parse().unwrap()).collect()
    }

    /// Lists the two jobs that `after` links.
    pub fn list_linked_jobs(self) -> [JobName; 2] {
        let downstream_job = match self {
            Self::Pools => FOLLOWER_JOB,
            Self::Graphs => ORDERED_JOB,
        };
        [downstream_job, UPSTREAM_JOB].map(|name| name.parse().unwrap())
    }
}

pub fn generate_pool(rng: &mut SimulationRng) -> (PoolName, PoolSpec) {
    let rate =
        Some(RateLimit { start_count: POOL_STARTS_PER_SECOND, period: Duration::from_secs(1) });
    (
        "warehouse".parse().unwrap(),
        PoolSpec {
            rate,
            team_weights: [("b".parse().unwrap(), 2)].into(),
            breaker: rng.sample_bool_with_odds(2),
            ..PoolSpec::new(Team::default(), POOL_SLOTS)
        },
    )
}

pub fn parse_overlap_policy(job: &JobName) -> OverlapPolicy {
    job.as_str().rsplit('.').next().unwrap().parse().unwrap()
}

/// Returns the schedule's period in seconds. Every period divides 60, so the job is due at each multiple of the period.
pub fn parse_period_seconds(timing: &ScheduleSpec) -> Option<i64> {
    timing.schedules.first()?.strip_prefix("*/")?.split(' ').next()?.parse().ok()
}

/// Passes `dependencies` as arguments, so that an assignment shows which definition its run has.
fn build_dependent_command(dependencies: impl IntoIterator<Item = String>) -> TaskCommand {
    TaskCommand::Argv(
        ["work".into()].into_iter().chain(dependencies).map(String::into_boxed_str).collect(),
    )
}

/// Gives the task a random `after`.
fn generate_follower_pipeline(rng: &mut SimulationRng) -> Pipeline {
    let upstream = RunDependency::Job(UpstreamDependency::from_job(UPSTREAM_JOB.parse().unwrap()));
    let after = [
        (!rng.sample_bool_with_odds(3)).then_some(upstream),
        rng.sample_bool_with_odds(3).then_some(RunDependency::Previous),
    ];
    let after: Box<[_]> = after.into_iter().flatten().collect();
    let command = build_dependent_command(after.iter().map(ToString::to_string));
    Pipeline::new(vec![TaskSpec {
        after,
        ..TaskSpec::from_main_process(ProcessSpec::new(command))
    }])
}

fn generate_pipeline(job: &JobName, rng: &mut SimulationRng) -> Option<Pipeline> {
    let mut pipeline = match job.as_str() {
        FOLLOWER_JOB => generate_follower_pipeline(rng),
        _ => find_pipeline(job)?.clone(),
    };
    pipeline.priority = rng.generator.i32(0..2);
    if pipeline.tasks.iter().any(TaskSpec::is_teardown) && rng.sample_bool_with_odds(2) {
        pipeline.limits.get_or_insert_default().run_timeout =
            Some(Duration::from_secs(rng.generator.u64(1..8)));
    }
    Some(pipeline)
}

pub fn generate_job_spec(job: &JobName, rng: &mut SimulationRng) -> JobSpec {
    let pipeline = generate_pipeline(job, rng);
    let is_slow = pipeline
        .as_ref()
        .is_some_and(|pipeline| pipeline.tasks.len() > 1 || pipeline.tasks[0].pool.is_some());
    let period = rng.choose_element(if is_slow { &[3, 5, 10] } else { &[1, 2, 3, 5, 10] });
    JobSpec {
        timing: ScheduleSpec {
            schedules: [format!("*/{period} * * * * *").into()].into(),
            spread: rng.choose_element(&[
                None,
                None,
                Some(SpreadWindow::Auto),
                Some(SpreadWindow::Seconds(12)),
            ]),
            ..ScheduleSpec::default()
        },
        catchup: rng.choose_element(CatchupPolicy::ALL),
        grace: rng.sample_milliseconds(500..5_000),
        overlap: parse_overlap_policy(job),
        max_backlog: rng.generator.u32(1..5),
        deadline: rng.sample_bool_with_odds(3).then(|| Duration::from_secs(13)),
        pipeline: pipeline.map(Arc::new),
        ..JobSpec::default()
    }
}
