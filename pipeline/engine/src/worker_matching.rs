//! Determines which workers can run a task.

use std::sync::Arc;

use minicbor::{Decode, Encode};
use stagger_model::executor::{ExecutorRequirement, WorkerCapabilities};
use stagger_model::{BlockReason, TaskSpec, Team, WorkerLabels, format};

/// The slots, labels and capabilities that determine which attempts a worker can lease.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub struct WorkerCapacity {
    #[n(0)]
    pub slots: u32,
    #[n(1)]
    pub free_slots: u32,
    #[n(2)]
    pub labels: WorkerLabels,
    #[n(3)]
    pub capabilities: WorkerCapabilities,
    /// The team that the worker's token is restricted to, if any.
    #[n(4)]
    pub team: Option<Team>,
    /// `None` if the capacity stands for any number of workers.
    #[cbor(skip)]
    pub name: Option<Arc<str>>,
}

/// The requirements that a worker must satisfy to lease an attempt.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub(crate) struct WorkerRequirements {
    #[n(0)]
    pub labels: WorkerLabels,
    #[n(1)]
    pub team: Team,
    #[n(2)]
    pub worker_slots: u32,
    #[n(3)]
    pub executor: ExecutorRequirement,
    /// The format version that introduced the newest key of the task.
    #[n(4)]
    pub version: u8,
    #[n(9)]
    pub affinity: Option<WorkerAffinity>,
}

/// The workers that may lease the attempts of a `same_worker` run.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub(crate) enum WorkerAffinity {
    /// Any worker with enough slots for the run's largest task.
    #[n(0)]
    Unassigned {
        #[n(0)]
        min_slots: u32,
    },
    #[n(1)]
    Assigned {
        #[cbor(n(0), with = "format::foreign")]
        worker: Arc<str>,
        #[n(1)]
        is_connected: bool,
    },
}

impl WorkerAffinity {
    pub fn get_worker(&self) -> Option<&Arc<str>> {
        if let Self::Assigned { worker, .. } = self { Some(worker) } else { None }
    }

    fn accepts_worker(&self, capacity: &WorkerCapacity) -> bool {
        match self {
            Self::Unassigned { min_slots } => *min_slots <= capacity.slots,
            Self::Assigned { worker, is_connected } => {
                capacity.name.as_ref().map_or(*is_connected, |name| name == worker)
            }
        }
    }
}

impl WorkerCapacity {
    /// Returns whether the worker can lease `task` of a job of `team` once enough of its slots are free.
    pub fn can_run_task(&self, task: &TaskSpec, team: &Team) -> bool {
        self.satisfies_requirements(&WorkerRequirements::from_task(task, team.clone()))
    }

    pub(crate) fn satisfies_requirements(&self, requirements: &WorkerRequirements) -> bool {
        requirements.worker_slots <= self.slots
            && requirements.version <= self.capabilities.version
            && self.capabilities.satisfies_requirement(&requirements.executor)
            && self.team.as_ref().is_none_or(|team| *team == requirements.team)
            && requirements.labels.iter().all(|(key, value)| self.labels.get(key) == Some(value))
            && requirements.affinity.as_ref().is_none_or(|affinity| affinity.accepts_worker(self))
    }
}

impl WorkerRequirements {
    pub fn from_task(task: &TaskSpec, team: Team) -> Self {
        Self {
            labels: task.process.worker.clone(),
            team,
            worker_slots: task.get_worker_slots(),
            executor: task.process.executor.to_requirement(),
            version: format::get_required_version(&*task.process),
            affinity: None,
        }
    }

    /// Returns the number of slots that a worker must have.
    pub fn get_min_slots(&self) -> u32 {
        match self.affinity {
            Some(WorkerAffinity::Unassigned { min_slots }) => min_slots,
            _ => self.worker_slots,
        }
    }

    pub fn to_block_reason(&self) -> BlockReason {
        match self.affinity.as_ref().and_then(WorkerAffinity::get_worker) {
            Some(worker) => BlockReason::RunWorker(worker.to_string()),
            None => BlockReason::Worker {
                labels: self.labels.clone(),
                slots: self.get_min_slots(),
                executor: self.executor.clone(),
            },
        }
    }

    pub fn has_matching_worker(&self, workers: &[WorkerCapacity]) -> bool {
        workers.iter().any(|worker| worker.satisfies_requirements(self))
    }
}
