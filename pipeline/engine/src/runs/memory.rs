//! Bounds the memory of open runs, and shares it between teams.
//!
//! A team may use a multiple of the memory that remains free, as with dynamic thresholds in a shared packet buffer. One team can
//! therefore use most of an idle cluster, but always leaves memory for the next team.
//!
//! A run is charged for its tasks when it opens, and for its data as that appears: outputs, and the inputs and items built from them.
//! A large pipeline is charged once for all of a team's runs, after the first of them is admitted.
//!
//! The sizes are constants instead of `size_of` expressions, because every replica must admit the same runs.

use imbl::OrdMap;
use stagger_model::inputs::MAX_VARIABLE_BYTES;
use stagger_model::{JobName, Pipeline, TaskOutput, TaskSpec, Team};

use super::pipeline_index::PipelineIndex;
use super::run::{OpenRun, RunArguments};

/// Leaves most of a server with 2 GiB for job definitions and requests. One team's share fits 200,000 runs of one task.
pub const MAX_OPEN_RUN_BYTES: u64 = 768 * 1024 * 1024;
/// An `OpenRun` and its index entries.
const RUN_BYTES: usize = 1_024;
/// A `TaskProgress`, and a ready attempt with its index entries.
const TASK_BYTES: usize = 1_280;
/// The overhead of one input variable, worker label or upstream dependency.
const ENTRY_BYTES: usize = 96;
/// The first node of a `BTreeMap` of strings.
const MAP_BYTES: usize = 640;
/// The pointer and length of an item, and the rounding of its allocation.
const ITEM_BYTES: usize = 32;
/// A team may store this much data even if no memory is free, so that small outputs never fail because of other teams' runs.
const MIN_TEAM_DATA_BYTES: u64 = 4 * 1024 * 1024;

/// Determines how much of the free memory a team may use when it opens a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunMemoryClass {
    /// The only open run of a job.
    FirstOfJob,
    /// A run of a job that has open runs. Its lower limit keeps one job's backlog from blocking the team's other jobs.
    AdditionalOfJob,
    /// The runs of a rerun, or the only open run of a backfill. They leave memory for the team's scheduled runs.
    Repeated,
    /// A run of a backfill that has open runs. Its low limit only reduces the parallelism of the backfill.
    ParallelBackfill,
}

impl RunMemoryClass {
    fn compute_team_limit(self, free_bytes: u64) -> u64 {
        match self {
            Self::FirstOfJob => 2 * free_bytes,
            Self::AdditionalOfJob => free_bytes,
            Self::Repeated => free_bytes / 2,
            Self::ParallelBackfill => free_bytes / 8,
        }
    }
}

fn sum_entry_bytes<'a>(entries: impl IntoIterator<Item = (&'a String, &'a String)>) -> usize {
    entries.into_iter().map(|(key, value)| ENTRY_BYTES + key.len() + value.len()).sum()
}

pub(super) fn estimate_variable_bytes(name: &str, value: &str) -> u64 {
    (ENTRY_BYTES + name.len() + value.len()) as u64
}

/// `is_first` is true for the first output of a task, which allocates its map.
pub(super) fn estimate_output_bytes(output: &TaskOutput, is_first: bool) -> u64 {
    (if is_first { MAP_BYTES / 2 } else { 0 } + ENTRY_BYTES + output.as_str().len()) as u64
}

/// Estimates an item list of `items`.
pub(crate) fn estimate_item_bytes(items: &[Box<str>]) -> u64 {
    items.iter().map(|item| (ITEM_BYTES + item.len()) as u64).sum()
}

/// Returns the part of [`estimate_run_bytes`] that is computed without visiting the tasks.
fn estimate_min_run_bytes(pipeline: &Pipeline, arguments: &RunArguments) -> u64 {
    let argument_bytes = sum_entry_bytes(&arguments.params)
        + arguments.message.as_ref().map_or(0, |message| ENTRY_BYTES + message.len());
    // Each task has a copy of its inputs. A task with larger inputs fails without storing them.
    let input_bytes = (argument_bytes + sum_entry_bytes(&pipeline.params)).min(MAX_VARIABLE_BYTES);
    (RUN_BYTES + argument_bytes + pipeline.tasks.len() * (TASK_BYTES + input_bytes)) as u64
}

/// Estimates the memory of a run while all of its tasks are queued.
pub fn estimate_run_bytes(pipeline: &Pipeline, arguments: &RunArguments) -> u64 {
    let estimate_extra_bytes = |task: &TaskSpec| {
        let label_bytes = match sum_entry_bytes(&task.process.worker) {
            0 => 0,
            entry_bytes => MAP_BYTES + entry_bytes,
        };
        (label_bytes + ENTRY_BYTES * task.after.len()) as u64
    };
    estimate_min_run_bytes(pipeline, arguments)
        + pipeline.tasks.iter().map(estimate_extra_bytes).sum::<u64>()
}

fn sum_data_bytes(run: &OpenRun) -> u64 {
    run.tasks.iter().map(|progress| progress.data_bytes).sum()
}

/// The estimated memory of the open runs. A clone shares memory with the original.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RunMemoryUsage {
    total_bytes: u64,
    bytes_by_team: OrdMap<Team, u64>,
    /// The part of `bytes_by_team` that is data.
    data_bytes_by_team: OrdMap<Team, u64>,
    pipelines: PipelineIndex,
}

fn subtract_team_bytes(bytes_by_team: &mut OrdMap<Team, u64>, team: &Team, byte_count: u64) {
    match bytes_by_team.get(team).map_or(0, |team_bytes| team_bytes.saturating_sub(byte_count)) {
        0 => bytes_by_team.remove(team),
        team_bytes => bytes_by_team.insert(team.clone(), team_bytes),
    };
}

impl RunMemoryUsage {
    pub fn get_team_bytes(&self, team: &Team) -> u64 {
        self.bytes_by_team.get(team).copied().unwrap_or(0)
    }

    /// Returns whether `team` may open runs of `class` that total `run_bytes`.
    pub fn has_capacity(&self, team: &Team, run_bytes: u64, class: RunMemoryClass) -> bool {
        let free_bytes = MAX_OPEN_RUN_BYTES.saturating_sub(self.total_bytes + run_bytes);
        self.get_team_bytes(team) + run_bytes <= class.compute_team_limit(free_bytes)
    }

    /// Calls [`Self::has_capacity`] for one run. Each log entry checks every waiting backfill, so a lower bound is checked first.
    pub fn has_run_capacity(
        &self,
        team: &Team,
        pipeline: &Pipeline,
        arguments: &RunArguments,
        class: RunMemoryClass,
    ) -> bool {
        self.has_capacity(team, estimate_min_run_bytes(pipeline, arguments), class)
            && self.has_capacity(team, estimate_run_bytes(pipeline, arguments), class)
    }

    pub fn reserve_bytes(&mut self, team: Team, run_bytes: u64) {
        self.total_bytes += run_bytes;
        *self.bytes_by_team.entry(team).or_default() += run_bytes;
    }

    /// Charges `data_bytes` to the team of `job`. If `is_limited` is true, returns `false` instead if the team's data would
    /// exceed the free memory. The team's tasks do not count against this limit, so its backlog cannot fail its active runs.
    pub(super) fn try_reserve_data(
        &mut self,
        job: &JobName,
        data_bytes: u64,
        is_limited: bool,
    ) -> bool {
        if data_bytes == 0 {
            return true;
        }
        let team = Team::from_job(job);
        let team_data_bytes = self.data_bytes_by_team.get(&team).unwrap_or(&0) + data_bytes;
        let free_bytes = MAX_OPEN_RUN_BYTES.saturating_sub(self.total_bytes + data_bytes);
        if is_limited && team_data_bytes > free_bytes.max(MIN_TEAM_DATA_BYTES) {
            return false;
        }
        self.data_bytes_by_team.insert(team.clone(), team_data_bytes);
        self.reserve_bytes(team, data_bytes);
        true
    }

    pub(super) fn reserve_run(&mut self, run: &mut OpenRun) {
        let team = Team::from_job(&run.launch.job);
        let run_bytes = estimate_run_bytes(&run.pipeline, &run.arguments)
            + self.pipelines.add_run(&team, &mut run.pipeline);
        self.reserve_bytes(team, run_bytes);
        self.try_reserve_data(&run.launch.job, sum_data_bytes(run), false);
    }

    pub(super) fn release_run(&mut self, team: &Team, run: &OpenRun) {
        let data_bytes = sum_data_bytes(run);
        let run_bytes = estimate_run_bytes(&run.pipeline, &run.arguments)
            + self.pipelines.remove_run(team, &run.pipeline)
            + data_bytes;
        self.total_bytes = self.total_bytes.saturating_sub(run_bytes);
        subtract_team_bytes(&mut self.bytes_by_team, team, run_bytes);
        subtract_team_bytes(&mut self.data_bytes_by_team, team, data_bytes);
    }

    /// Lists the teams that use at least three quarters of the limit above which scheduled launches are skipped.
    pub fn list_teams_near_limit(&self) -> impl Iterator<Item = (&Team, u64)> {
        let free_bytes = MAX_OPEN_RUN_BYTES.saturating_sub(self.total_bytes);
        let threshold = RunMemoryClass::AdditionalOfJob.compute_team_limit(free_bytes) / 4 * 3;
        let teams = self.bytes_by_team.iter().map(|(team, &team_bytes)| (team, team_bytes));
        teams.filter(move |&(_, team_bytes)| team_bytes >= threshold)
    }
}
