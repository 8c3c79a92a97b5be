//! Implements `after: previous_task`: records the runs in which such a task has neither succeeded nor been skipped.

use std::time::Duration;

use imbl::{OrdMap, OrdSet};
use minicbor::{Decode, Encode};
use stagger_model::{JobName, LaunchName, TaskName, Timestamp, format};

use super::run::OpenRun;
use super::time_ranges::TimeRangeSet;
use super::upstream::get_covered_range;

const SECOND: Duration = Duration::from_secs(1);

/// The scheduled times `(start, end]`.
type TimeRange = (Timestamp, Timestamp);

#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
#[cbor(transparent)]
pub(crate) struct UnfinishedTasks(
    #[cbor(n(0), with = "format::foreign")] OrdMap<JobName, UnfinishedJobTasks>,
);

#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
struct UnfinishedJobTasks {
    #[cbor(n(0), with = "format::foreign")]
    tasks: OrdMap<TaskName, UnfinishedLaunches>,
    /// The times that are pending in a backfill, at which every task is unfinished.
    #[n(1)]
    backfill_times: TimeRangeSet,
}

#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
struct UnfinishedLaunches {
    #[n(0)]
    times: TimeRangeSet,
    /// A trigger covers no scheduled time, so it blocks later runs only while it is open.
    #[cbor(n(1), with = "format::foreign")]
    triggers: OrdSet<LaunchName>,
}

impl UnfinishedTasks {
    pub fn has_job(&self, job: &JobName) -> bool {
        self.0.contains_key(job)
    }

    pub fn remove_job(&mut self, job: &JobName) {
        self.0.remove(job);
    }

    pub fn insert_task(&mut self, run: &OpenRun, task: &TaskName) {
        let job_tasks = self.0.entry(run.launch.job.clone()).or_default();
        let launches = job_tasks.tasks.entry(task.clone()).or_default();
        match get_covered_range(run) {
            Some((start, end)) => launches.times.insert_range(start, end),
            None => drop(launches.triggers.insert(run.launch.clone())),
        }
    }

    /// Lists the tasks of `job` that are unfinished in any run.
    pub fn list_tasks(&self, job: &JobName) -> Vec<TaskName> {
        self.0.get(job).map_or_default(|job_tasks| job_tasks.tasks.keys().cloned().collect())
    }

    /// Records that `task` of `run` blocks no later run, and returns the ranges whose waiting runs may be released.
    pub fn remove_task(&mut self, run: &OpenRun, task: &TaskName) -> Vec<TimeRange> {
        let (job, covered_range) = (&run.launch.job, get_covered_range(run));
        let Some(job_tasks) = self.0.get_mut(job) else { return Vec::new() };
        let Some(launches) = job_tasks.tasks.get_mut(task) else { return Vec::new() };
        match covered_range {
            Some((start, end)) => launches.times.remove_range(start, end),
            None => drop(launches.triggers.remove(&run.launch)),
        }
        if *launches == UnfinishedLaunches::default() {
            job_tasks.tasks.remove(task);
        }
        self.remove_job_if_empty(job);
        // If `run` filled a gap, the next run may still be indexed under the unfinished time before the gap.
        let single_time = match covered_range {
            Some((start, _)) => self.find_last_time(job, task, start),
            None => Some(run.launch.scheduled_at),
        };
        covered_range.into_iter().chain(single_time.map(|time| (time - SECOND, time))).collect()
    }

    pub fn insert_backfill_time(&mut self, job: &JobName, (start, end): TimeRange) {
        self.0.entry(job.clone()).or_default().backfill_times.insert_range(start, end);
    }

    pub fn remove_backfill_time(&mut self, job: &JobName, (start, end): TimeRange) {
        if let Some(job_tasks) = self.0.get_mut(job) {
            job_tasks.backfill_times.remove_range(start, end);
            self.remove_job_if_empty(job);
        }
    }

    fn remove_job_if_empty(&mut self, job: &JobName) {
        if self.0.get(job) == Some(&UnfinishedJobTasks::default()) {
            self.0.remove(job);
        }
    }

    /// Returns the last scheduled time up to `until` at which `task` is unfinished.
    pub fn find_last_time(
        &self,
        job: &JobName,
        task: &TaskName,
        until: Timestamp,
    ) -> Option<Timestamp> {
        let job_tasks = self.0.get(job)?;
        let launched_times = job_tasks.tasks.get(task).map(|launches| &launches.times);
        let range_sets = launched_times.into_iter().chain([&job_tasks.backfill_times]);
        range_sets.filter_map(|times| times.find_last_time(until)).max()
    }

    /// Returns the last triggered launch before `launch` in which `task` is unfinished.
    pub fn find_last_trigger(&self, launch: &LaunchName, task: &TaskName) -> Option<&LaunchName> {
        self.0.get(&launch.job)?.tasks.get(task)?.triggers.range(..launch.clone()).next_back()
    }
}
