//! Leases all attempts of a `same_worker` run to one worker, and decides how long that worker retains the run's directory.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use imbl::{OrdMap, OrdSet};
use minicbor::{Decode, Encode};
use stagger_model::executor::ClusterEpoch;
use stagger_model::run_directory::{MissingDirectoryAction, RunDirectoryId};
use stagger_model::{
    LaunchName, LifecycleReason, Reason, RunState, TaskSpec, TaskState, Timestamp, WorkerLabels,
    format,
};

use super::{Engine, EngineTimer};
use crate::attempts::OpenAttempt;
use crate::runs::{OpenRun, TaskPhase};
use crate::worker_matching::WorkerAffinity;

/// Covers a long weekend before the rerun.
const RETENTION_PERIOD: Duration = Duration::from_hours(7 * 24);
/// Prevents a job that fails every minute from filling its worker's disk.
const MAX_RETAINED_DIRECTORIES_PER_JOB: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub enum WorkerPresence {
    #[n(0)]
    Connected,
    #[n(1)]
    Disconnected,
    /// The worker has been disconnected for this long, and its runs no longer wait for it.
    #[n(2)]
    Lost(#[n(0)] Duration),
}

/// The placements of open runs, and of closed runs whose directories are retained.
#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub(super) struct RunPlacements {
    #[cbor(n(0), with = "format::foreign")]
    by_launch: OrdMap<LaunchName, RunPlacement>,
    #[cbor(n(1), with = "format::foreign")]
    directories: OrdSet<RunDirectoryId>,
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
struct RunPlacement {
    #[n(0)]
    affinity: WorkerAffinity,
    #[n(1)]
    directory: RunDirectoryId,
    /// The number of leases that may have started a process. At 0, any worker may take the run.
    #[n(2)]
    lease_count: u64,
    /// Whether an attempt has succeeded, so that later tasks may depend on its files.
    #[n(3)]
    has_results: bool,
    /// Whether `directory` replaces one that is lost.
    #[n(4)]
    is_replacement: bool,
    /// The monotonic time at which the directory of a closed run is released.
    #[n(5)]
    expires_at: Option<Duration>,
    /// The labels that the run required when `directory` was created.
    #[n(6)]
    labels: WorkerLabels,
}

impl RunPlacements {
    fn insert_placement(&mut self, launch: LaunchName, placement: RunPlacement) {
        self.remove_placement(&launch);
        self.directories.insert(placement.directory);
        self.by_launch.insert(launch, placement);
    }

    fn remove_placement(&mut self, launch: &LaunchName) -> Option<RunPlacement> {
        let placement = self.by_launch.remove(launch)?;
        self.directories.remove(&placement.directory);
        Some(placement)
    }

    fn iter_open_placements(&self) -> impl Iterator<Item = (&LaunchName, &RunPlacement)> {
        self.by_launch.iter().filter(|(_, placement)| placement.expires_at.is_none())
    }
}

fn create_unassigned_affinity(run: &OpenRun) -> WorkerAffinity {
    let worker_slots = run.pipeline.tasks.iter().map(TaskSpec::get_worker_slots);
    WorkerAffinity::Unassigned { min_slots: worker_slots.max().unwrap_or(1) }
}

/// Returns the labels that all commands of `run` require.
fn get_required_labels(run: &OpenRun) -> WorkerLabels {
    let task = run.pipeline.tasks.iter().find(|task| !task.is_join());
    task.map_or_default(|task| task.process.worker.clone())
}

fn retains_succeeded_attempt(run: &OpenRun) -> bool {
    run.pipeline.tasks.iter().zip(&run.tasks).any(|(task, progress)| {
        (progress.phase == TaskPhase::Finished(TaskState::Succeeded) && !task.is_join())
            || !progress.previously_succeeded_items.is_empty()
    })
}

impl Engine {
    /// Returns whether a rerun of the closed run `launch` would find the files of its earlier tries.
    pub fn has_run_directory(&self, launch: &LaunchName) -> bool {
        self.placements.by_launch.contains_key(launch)
    }

    /// Returns whether a worker may delete `directory`. A stale replica returns false for a run that it does not know yet.
    pub fn is_run_directory_released(&self, directory: RunDirectoryId) -> bool {
        let newest_directory = self
            .cluster_epoch
            .map(|cluster_epoch| RunDirectoryId { cluster_epoch, run: self.last_run_id });
        Some(directory) <= newest_directory && !self.placements.directories.contains(&directory)
    }

    /// Lists the workers to which open runs are assigned, each with the presences that those runs have recorded.
    pub fn list_run_workers(&self) -> BTreeMap<&Arc<str>, BTreeSet<bool>> {
        let mut workers: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        for (_, placement) in self.placements.iter_open_placements() {
            if let WorkerAffinity::Assigned { worker, is_connected } = &placement.affinity {
                workers.entry(worker).or_default().insert(*is_connected);
            }
        }
        workers
    }

    pub(super) fn get_run_directory(
        &self,
        run: &OpenRun,
        task: &TaskSpec,
    ) -> Option<(RunDirectoryId, MissingDirectoryAction)> {
        let placement = self.get_placement(run)?;
        let action = match (placement.has_results, task.is_teardown()) {
            (false, _) => MissingDirectoryAction::Create,
            (true, false) => MissingDirectoryAction::Fail,
            (true, true) => MissingDirectoryAction::UseTemporaryDirectory,
        };
        Some((placement.directory, action))
    }

    fn get_placement(&self, run: &OpenRun) -> Option<&RunPlacement> {
        run.pipeline.same_worker.then(|| self.placements.by_launch.get(&run.launch))?
    }

    fn get_placement_mut(&mut self, run: &OpenRun) -> Option<&mut RunPlacement> {
        run.pipeline.same_worker.then(|| self.placements.by_launch.get_mut(&run.launch))?
    }

    fn create_placement(&self, run: &OpenRun, has_results: bool) -> RunPlacement {
        let cluster_epoch = self.cluster_epoch.unwrap_or(ClusterEpoch(0));
        RunPlacement {
            affinity: create_unassigned_affinity(run),
            directory: RunDirectoryId { cluster_epoch, run: run.id },
            lease_count: 0,
            has_results,
            is_replacement: has_results,
            expires_at: None,
            labels: get_required_labels(run),
        }
    }

    /// Creates the placement of the new `run`, or resumes that of its previous try.
    pub(super) fn open_placement(&mut self, run: &OpenRun) {
        let previous_placement = self.placements.remove_placement(&run.launch);
        if !run.pipeline.same_worker {
            return;
        }
        let has_results = retains_succeeded_attempt(run);
        // After an edit of `worker`, the previous worker may be unable to lease any attempt.
        let is_reusable =
            |placement: &RunPlacement| has_results || placement.labels == get_required_labels(run);
        let placement = match previous_placement.filter(is_reusable) {
            Some(placement) => RunPlacement { has_results, expires_at: None, ..placement },
            None => self.create_placement(run, has_results),
        };
        self.placements.insert_placement(run.launch.clone(), placement);
    }

    /// Retains the directory of `run` for a rerun, unless the run has succeeded.
    pub(super) fn close_placement(&mut self, run: &OpenRun, state: RunState) {
        let expires_at = self.now.monotonic + RETENTION_PERIOD;
        let Some(placement) = self.get_placement_mut(run) else { return };
        if state == RunState::Succeeded || placement.is_replacement || placement.lease_count == 0 {
            self.placements.remove_placement(&run.launch);
            return;
        }
        placement.expires_at = Some(expires_at);
        self.timers.insert((expires_at, EngineTimer::RunDirectory(run.launch.clone().into())));

        let first_launch = LaunchName::from_schedule(run.launch.job.clone(), Timestamp::MIN);
        let placements = self.placements.by_launch.range(first_launch..);
        let retained_launches = Vec::from_iter(
            placements
                .take_while(|(launch, _)| launch.job == run.launch.job)
                .filter_map(|(launch, placement)| Some((placement.expires_at?, launch))),
        );
        if retained_launches.len() > MAX_RETAINED_DIRECTORIES_PER_JOB
            && let Some((expires_at, launch)) = retained_launches.into_iter().min()
        {
            let launch = launch.clone();
            self.placements.remove_placement(&launch);
            self.timers.remove(&(expires_at, EngineTimer::RunDirectory(launch.into())));
        }
    }

    pub(super) fn expire_placement(&mut self, launch: &LaunchName) {
        let expires_at = self.placements.by_launch.get(launch).and_then(|entry| entry.expires_at);
        if expires_at.is_some_and(|expires_at| expires_at <= self.now.monotonic) {
            self.placements.remove_placement(launch);
        }
    }

    /// Gives `attempt`, which is not in the store, the affinity of `run`.
    pub(super) fn copy_affinity(&self, run: &OpenRun, attempt: &mut OpenAttempt) {
        let affinity = self.get_placement(run).map(|placement| &placement.affinity);
        if attempt.queue_key.requirements.affinity.as_ref() != affinity {
            let queue_key = Arc::make_mut(&mut attempt.queue_key);
            Arc::make_mut(&mut queue_key.requirements).affinity = affinity.cloned();
        }
    }

    fn set_affinity(&mut self, run: &OpenRun, affinity: WorkerAffinity) {
        let Some(placement) = self.get_placement_mut(run) else { return };
        placement.affinity = affinity;
        for key in self.attempts.list_matching_keys(run.id, |_| true) {
            if let Some(mut attempt) = self.attempts.remove_attempt(key) {
                self.copy_affinity(run, &mut attempt);
                self.attempts.insert_attempt(attempt);
            }
        }
    }

    pub(super) fn record_placement_lease(&mut self, run: &OpenRun, worker: &Arc<str>) {
        let Some(placement) = self.get_placement_mut(run) else { return };
        placement.lease_count += 1;
        let affinity = WorkerAffinity::Assigned { worker: worker.clone(), is_connected: true };
        if placement.affinity != affinity {
            self.set_affinity(run, affinity);
        }
    }

    /// Records that a worker has returned a lease of `run` without starting a process.
    pub(super) fn record_unused_lease(&mut self, run: &OpenRun) {
        let Some(placement) = self.get_placement_mut(run) else { return };
        if placement.lease_count == 1 {
            placement.lease_count = 0;
            self.set_affinity(run, create_unassigned_affinity(run));
        } else {
            placement.lease_count = placement.lease_count.saturating_sub(1);
        }
    }

    pub(super) fn record_placement_result(&mut self, run: &OpenRun) {
        if let Some(placement) = self.get_placement_mut(run) {
            placement.has_results = true;
        }
    }

    pub(super) fn update_run_worker(&mut self, worker: &Arc<str>, presence: WorkerPresence) {
        let placements = self.placements.iter_open_placements();
        let run_ids = Vec::from_iter(
            placements
                .filter(|(_, placement)| placement.affinity.get_worker() == Some(worker))
                .filter_map(|(launch, _)| Some(self.runs.find_run_by_launch(launch)?.id)),
        );
        for id in run_ids {
            let Some(mut run) = self.runs.remove_run(id) else { continue };
            if let WorkerPresence::Lost(duration) = presence {
                let reason =
                    LifecycleReason::RunWorkerLost { worker: worker.to_string(), duration };
                self.fail_run_of_lost_worker(&mut run, reason.clone().into());
                self.runs.insert_run(run);
                self.stop_run(id, &reason.into());
            } else {
                let is_connected = presence == WorkerPresence::Connected;
                let affinity = WorkerAffinity::Assigned { worker: worker.clone(), is_connected };
                self.set_affinity(&run, affinity);
                self.runs.insert_run(run);
            }
        }
    }

    /// Records the failure of `run`, and lets any worker run its teardowns.
    fn fail_run_of_lost_worker(&mut self, run: &mut OpenRun, reason: Reason) {
        if run.cancel_reason.is_none() {
            self.raise_run_failure_alert(run, reason.clone());
            let timeouts = run.timeouts.get_or_insert_default();
            (timeouts.run_expires_at, timeouts.failure_reason) = (None, Some(reason));
        }
        let placement = self.create_placement(run, true);
        self.placements.insert_placement(run.launch.clone(), placement);
        self.set_affinity(run, create_unassigned_affinity(run));
    }
}
