//! The executor kinds, and the executor settings, requirements and statuses that the scheduler stores.

use std::sync::Arc;

use crate::format;
use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};

use crate::kubernetes::{KubernetesSpec, ServiceAccount};

/// Selects the executor of a task, and holds the settings that are specific to it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, Encode, Decode)]
pub enum ExecutorSpec {
    /// A process on the worker's host.
    #[default]
    #[n(0)]
    Process,
    /// A Kubernetes Job. An empty `run` selects the container's own command.
    #[n(1)]
    Kubernetes(#[n(0)] Box<KubernetesSpec>),
}

impl ExecutorSpec {
    pub fn as_kubernetes(&self) -> Option<&KubernetesSpec> {
        match self {
            Self::Kubernetes(spec) => Some(spec),
            _ => None,
        }
    }

    pub fn to_requirement(&self) -> ExecutorRequirement {
        match self {
            Self::Process => ExecutorRequirement::Process,
            Self::Kubernetes(spec) => ExecutorRequirement::Kubernetes(spec.account.clone()),
        }
    }
}

/// The part of an [`ExecutorSpec`] that determines which workers can run the task.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub enum ExecutorRequirement {
    #[n(0)]
    Process,
    #[n(1)]
    Kubernetes(#[n(0)] ServiceAccount),
}

impl ExecutorRequirement {
    /// Returns whether an attempt outlives its worker, so that another worker can adopt it.
    pub fn is_adoptable(&self) -> bool {
        match self {
            Self::Process => false,
            Self::Kubernetes(_) => true,
        }
    }

    /// Returns the flag of `stagger worker` that satisfies the requirement, if it needs one.
    pub fn format_worker_flag(&self) -> Option<String> {
        match self {
            Self::Process => None,
            Self::Kubernetes(account) => Some(format!("--kubernetes {account}")),
        }
    }
}

/// The unique id of an object in an executor's backend, such as a Kubernetes UID.
pub type ResourceId = Arc<str>;

/// The executors that a worker provides, and the task keys that it supports.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub struct WorkerCapabilities {
    #[n(0)]
    pub processes: bool,
    #[n(1)]
    pub accounts: Vec<KubernetesAccess>,
    /// The newest format version that the worker supports.
    #[n(2)]
    pub version: u8,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub struct KubernetesAccess {
    #[n(0)]
    pub account: ServiceAccount,
    /// The UID of the account's namespace, which distinguishes Kubernetes clusters.
    #[cbor(n(1), with = "format::foreign")]
    pub namespace_uid: ResourceId,
}

impl WorkerCapabilities {
    pub const NO_EXECUTORS: Self =
        Self { processes: false, accounts: Vec::new(), version: format::VERSION };
    pub const PROCESSES: Self =
        Self { processes: true, accounts: Vec::new(), version: format::VERSION };

    pub fn satisfies_requirement(&self, requirement: &ExecutorRequirement) -> bool {
        match requirement {
            ExecutorRequirement::Process => self.processes,
            _ => self.find_location(requirement).is_some(),
        }
    }

    /// Returns the location in which the worker would run an adoptable attempt with this requirement.
    pub fn find_location(&self, requirement: &ExecutorRequirement) -> Option<&ResourceId> {
        match requirement {
            ExecutorRequirement::Process => None,
            ExecutorRequirement::Kubernetes(account) => {
                let access =
                    self.accounts.iter().find(|access| access.account.covers_account(account));
                access.map(|access| &access.namespace_uid)
            }
        }
    }
}

/// Binds an adoptable attempt to one resource. Once the claim is in the Raft log, no other resource may run the attempt.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct ResourceClaim {
    #[cbor(n(0), with = "format::foreign")]
    pub resource_id: ResourceId,
    /// Only a worker with access to this location can adopt the attempt.
    #[cbor(n(1), with = "format::foreign")]
    pub location_id: ResourceId,
}

/// The status that the Raft log records for an unfinished attempt.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct ExecutorStatus {
    #[n(0)]
    pub claim: Option<ResourceClaim>,
    /// The reason that the command has not started, or the background processes that the attempt is waiting for.
    #[n(1)]
    pub pending_reason: Option<Box<str>>,
    /// Whether the executor's backend has found no node for the attempt within its `start_timeout`.
    #[cbor(n(2), default)]
    pub is_unschedulable: bool,
}

/// Identifies a Stagger cluster between restores, so that clusters sharing a backend do not modify each other's resources.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Encode, Decode,
)]
#[cbor(transparent)]
pub struct ClusterEpoch(#[n(0)] pub i64);
