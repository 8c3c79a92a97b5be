//! Runs attempts as Kubernetes Jobs.
//!
//! A worker stores no state that another worker would need. The Raft log identifies the attempt's Job, and the Job's
//! [`JobControlState`](control_state::JobControlState) records its progress, so any worker can adopt the attempt at any step.

mod api;
mod container_command;
mod control_state;
mod executor;
mod manifest;
mod observed;
mod planner;
mod pod_log;
mod pod_security;
mod pod_status;
mod reconciler;
mod start_timer;
#[cfg(test)]
mod tests;
mod watch_cache;

pub(super) use executor::KubernetesExecutor;
