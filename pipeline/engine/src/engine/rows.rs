//! Lists the rows and explanations of the open runs and the pools, for history and the API.

use std::collections::BTreeMap;

use stagger_model::work::AttemptKey;
use stagger_model::{
    AttemptRow, JobName, LaunchName, PoolName, PoolRow, RunRow, RunState, TaskRow, Timestamp,
};

use super::Engine;
use crate::attempts::OpenAttempt;
use crate::explain::{RunBlocker, RunExplainer, RunExplanation};
use crate::pool_status::PoolExplainer;
use crate::pools::QueueKey;
use crate::runs::{OpenRun, RunAdmissionState};
use crate::worker_matching::WorkerCapacity;

impl Engine {
    pub(super) fn get_explainer(&self) -> RunExplainer<'_> {
        RunExplainer {
            now: self.now,
            runs: &self.runs,
            attempts: &self.attempts,
            pools: &self.pools,
            upstream_outcomes: &self.upstream_outcomes,
            workers: &self.worker_capacities,
        }
    }

    /// Explains the most relevant open run of `job`. The reason for a worker wait states whether any of `workers` matches.
    pub fn explain_job(
        &self,
        job: &JobName,
        workers: &[WorkerCapacity],
    ) -> Option<(LaunchName, RunExplanation<String>)> {
        self.get_explainer().explain_job(job, workers)
    }

    /// Like [`Self::explain_job`], but for the run `launch`. Returns `None` unless that run is open.
    pub fn explain_run(
        &self,
        launch: &LaunchName,
        workers: &[WorkerCapacity],
    ) -> Option<RunExplanation<String>> {
        Some(self.get_explainer().explain_open_run(self.runs.find_run_by_launch(launch)?, workers))
    }

    /// Returns an empty list unless the run `launch` is open.
    pub fn list_run_blockers(
        &self,
        launch: &LaunchName,
        workers: &[WorkerCapacity],
    ) -> Vec<RunBlocker> {
        let run = self.runs.find_run_by_launch(launch);
        run.map_or_default(|run| self.get_explainer().list_blockers(run, workers))
    }

    pub fn get_run_state(&self, launch: &LaunchName) -> Option<RunState> {
        self.runs.find_run_by_launch(launch).map(OpenRun::get_state)
    }

    /// Counts the `unknown` first tries of the backfill `number` of `job`.
    pub fn count_unknown_backfill_runs(&self, job: &JobName, number: u64) -> u32 {
        let runs = self.runs.list_runs_by_admission(job, RunAdmissionState::Unknown);
        runs.filter(|run| run.try_number == 1 && run.launch.get_backfill_number() == Some(number))
            .count() as u32
    }

    /// Returns whether the run `launch` is open only until its cancelled attempts have stopped.
    pub fn is_run_cancelled(&self, launch: &LaunchName) -> bool {
        self.runs.find_run_by_launch(launch).is_some_and(|run| run.cancel_reason.is_some())
    }

    /// Returns whether removing its job would cancel the open run `launch`.
    pub fn is_run_waiting(&self, launch: &LaunchName) -> bool {
        self.runs.find_run_by_launch(launch).is_some_and(OpenRun::is_waiting)
    }

    pub fn get_run_row(&self, launch: &LaunchName) -> Option<RunRow> {
        self.runs.find_run_by_launch(launch).map(|run| self.build_open_run_row(run))
    }

    /// Lists the launch name, state and `queued_at` of each open run. This is much cheaper than building run rows.
    pub fn list_open_runs(&self) -> impl Iterator<Item = (&LaunchName, RunState, Timestamp)> {
        self.runs.list_runs().map(|run| (&run.launch, run.get_state(), run.queued_at))
    }

    pub fn list_open_launches<'a>(
        &'a self,
        job: &'a JobName,
    ) -> impl Iterator<Item = &'a LaunchName> {
        self.list_runs(Some(job)).map(|run| &run.launch)
    }

    /// Lists the open runs of `job`, or of all jobs if `job` is `None`.
    fn list_runs<'a>(&'a self, job: Option<&'a JobName>) -> impl Iterator<Item = &'a OpenRun> {
        let job_runs =
            job.into_iter().flat_map(|job| self.runs.list_runs_since(job, Timestamp::MIN));
        job_runs.chain(self.runs.list_runs().take_while(move |_| job.is_none()))
    }

    pub fn list_run_rows<'a>(&'a self, job: Option<&'a JobName>) -> impl Iterator<Item = RunRow> {
        self.list_runs(job).map(|run| self.build_open_run_row(run))
    }

    fn build_open_run_row(&self, run: &OpenRun) -> RunRow {
        run.build_row(
            run.get_state(),
            None,
            self.get_explainer().explain_run(run).map(|explanation| explanation.reason),
        )
    }

    pub fn list_task_rows<'a>(&'a self, job: Option<&'a JobName>) -> impl Iterator<Item = TaskRow> {
        self.list_runs(job).flat_map(|run| self.build_task_rows(run))
    }

    pub(super) fn build_task_rows(&self, run: &OpenRun) -> impl Iterator<Item = TaskRow> {
        let explainer = self.get_explainer();
        (0..run.tasks.len() as u32)
            .map(move |task| run.build_task_row(task, explainer.get_task_state(run, task)))
    }

    pub fn list_attempt_rows<'a>(
        &'a self,
        job: Option<&'a JobName>,
    ) -> impl Iterator<Item = AttemptRow> {
        let list_run_attempts = |run: &'a OpenRun| {
            self.attempts.list_attempts_by_run(run.id).map(move |attempt| (run, attempt))
        };
        let attempts = self.list_runs(job).flat_map(list_run_attempts);
        attempts.map(|(run, attempt)| self.build_open_attempt_row(run, attempt))
    }

    pub fn get_attempt_row(&self, key: AttemptKey) -> Option<AttemptRow> {
        let (run, attempt) = self.runs.get_run(key.run).zip(self.attempts.get_attempt(key))?;
        Some(self.build_open_attempt_row(run, attempt))
    }

    fn build_open_attempt_row(&self, run: &OpenRun, attempt: &OpenAttempt) -> AttemptRow {
        let (wait, reason) = self
            .get_explainer()
            .explain_attempt(run, attempt)
            .map(|explanation| (explanation.wait, explanation.reason.to_string()))
            .unzip();
        let row = run.build_attempt_row(attempt, &self.pools);
        AttemptRow { wait_reason: wait.flatten().unwrap_or(row.wait_reason), reason, ..row }
    }

    /// Returns `None` unless [`Self::list_pool_rows`] lists the pool `name`.
    pub fn get_pool_explainer<'a>(&'a self, name: &'a PoolName) -> Option<PoolExplainer<'a>> {
        PoolExplainer::new(self.get_explainer(), name)
    }

    /// Lists waiting counts with their queue keys. An item without an attempt counts under the ready attempt that precedes it.
    fn list_waiting_counts(&self) -> impl Iterator<Item = (&QueueKey, u64)> {
        let ready_queue_keys =
            self.attempts.list_queues().flat_map(|(_, queue)| queue.list_ready_queue_keys());
        let unattempted_items = self.runs.list_runs().flat_map(move |run| {
            let tasks = (0..)
                .zip(&run.tasks)
                .filter(|(_, progress)| progress.count_unattempted_items() > 0);
            tasks.filter_map(move |(task, progress)| {
                let is_ready_predecessor =
                    |attempt: &&OpenAttempt| attempt.enqueues_next_item && attempt.is_ready();
                Some((
                    &*self
                        .attempts
                        .list_attempts_by_task(run.id, task)
                        .find(is_ready_predecessor)?
                        .queue_key,
                    progress.count_unattempted_items().into(),
                ))
            })
        });
        ready_queue_keys.map(|queue_key| (queue_key, 1)).chain(unattempted_items)
    }

    /// Sums [`Self::list_waiting_counts`] by `get_group_key`. Adjacent equal keys are summed first, to save map lookups.
    fn count_waiting_attempts_by<K: Ord>(
        &self,
        get_group_key: fn(&QueueKey) -> &K,
    ) -> BTreeMap<&K, u64> {
        let (mut sums, mut waiting_counts) =
            (BTreeMap::new(), self.list_waiting_counts().peekable());
        while let Some((queue_key, mut count)) = waiting_counts.next() {
            while let Some((_, next_count)) = waiting_counts.next_if(|(next_queue_key, _)| {
                get_group_key(next_queue_key) == get_group_key(queue_key)
            }) {
                count += next_count;
            }
            *sums.entry(get_group_key(queue_key)).or_insert(0) += count;
        }
        sums
    }

    /// Returns, for each of `workers`, the number of ready attempts whose requirements it satisfies.
    pub fn count_waiting_attempts_per_worker<'a>(
        &self,
        workers: impl Iterator<Item = &'a WorkerCapacity>,
    ) -> Vec<u64> {
        let counts_by_requirements =
            self.count_waiting_attempts_by(|queue_key| &queue_key.requirements);
        workers
            .map(|worker| {
                counts_by_requirements
                    .iter()
                    .filter(|(requirements, _)| worker.satisfies_requirements(requirements))
                    .map(|(_, count)| count)
                    .sum()
            })
            .collect()
    }

    pub fn list_pool_rows(&self) -> impl Iterator<Item = PoolRow> {
        let counts_by_pool = std::cell::LazyCell::new(|| {
            self.count_waiting_attempts_by(|queue_key| &queue_key.pool)
        });
        self.pools.list_pools().filter_map(move |(name, _)| {
            let explainer = self.get_pool_explainer(name)?;
            Some(explainer.build_row(counts_by_pool.get(&Some(name.clone())).copied().unwrap_or(0)))
        })
    }
}
