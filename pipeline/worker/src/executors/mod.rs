//! Registers the executors. Only this module and an executor's own submodules reference its concrete type.

mod kubernetes;
mod process;

use std::path::{Path, PathBuf};

use stagger_model::kubernetes::ServiceAccount;

use kubernetes::KubernetesExecutor;
use process::ProcessExecutor;
pub use process::run_supervisor;

use crate::executor::{Executor, ExecutorError};

pub struct ExecutorConfig {
    /// Whether the worker leases attempts that run as processes.
    pub runs_processes: bool,
    /// A command that calls [`run_supervisor`].
    pub supervisor_command: std::process::Command,
    /// The base directory for a process's relative `dir`.
    pub working_directory: PathBuf,
    /// The service accounts under which the worker may run Kubernetes Jobs.
    pub kubernetes_accounts: Vec<ServiceAccount>,
}

impl ExecutorConfig {
    /// A process uses one socket of the supervisor. A pod uses a socket and a log file of the worker.
    pub(crate) fn get_descriptors_per_attempt(&self) -> u64 {
        if self.kubernetes_accounts.is_empty() { 1 } else { 2 }
    }

    pub(crate) async fn start_executors(
        self,
        data_directory: &Path,
    ) -> Result<impl Executor + use<>, ExecutorError> {
        // `ProcessExecutor` starts first, because it recovers the log directories, and tasks must inherit the original `RLIMIT_NOFILE`.
        let process = ProcessExecutor::spawn_supervisor(
            self.supervisor_command,
            data_directory,
            &self.working_directory,
            self.runs_processes,
        )
        .await?;
        let kubernetes =
            KubernetesExecutor::start_watches(self.kubernetes_accounts, data_directory).await?;
        Ok((process, kubernetes))
    }
}
