use std::path::{Path, PathBuf};

use anyhow::Result;
use stagger_bus::MessageBus;
use stagger_migration::migrate_worker_directory;
use stagger_worker::{DataDirectoryError, ShutdownSignals, WorkerDataDirectory};

use crate::daemon::{NatsFlags, SignalListener, WorkerFlags};
use crate::local;

#[derive(clap::Args)]
pub struct WorkerArgs {
    /// Comma-separated URLs of the cluster's NATS servers
    #[arg(long, env = "STAGGER_NATS", value_name = "URL", hide_env_values = true)]
    nats: String,
    /// The directory for the worker's name and task logs [default: under ~/.local/state/stagger]
    #[arg(long, env = "STAGGER_DATA", value_name = "DIR")]
    data: Option<PathBuf>,
    /// Delete the oldest task logs when their total size exceeds this limit [default: 10240, or half of a smaller file system]
    #[arg(long, env = "STAGGER_LOG_SIZE", value_name = "MIB", value_parser = clap::value_parser!(u32).range(1..))]
    log_size: Option<u32>,
    #[command(flatten)]
    worker: WorkerFlags,
    #[command(flatten)]
    nats_flags: NatsFlags,
}

impl WorkerArgs {
    pub async fn run_worker(self) -> Result<()> {
        let mut signals = SignalListener::new()?;
        let (secret, host) = (local::require_secret()?, local::get_hostname()?);
        let mut data_directory = match &self.data {
            Some(path) => open_data_directory(path, &host)?,
            None => open_unused_data_directory(&host)?,
        };
        data_directory.max_log_bytes = self.log_size.map(|size| u64::from(size) << 20);
        let bus = MessageBus::connect_nats(&self.nats_flags.into_options(self.nats)?).await?;
        let runs_processes = self.worker.is_process_execution_safe();
        let worker = self.worker.build_worker(
            runs_processes,
            data_directory,
            bus,
            &secret,
            std::env::current_dir()?,
        )?;
        tracing::info!(
            slots = worker.slots,
            "worker {} has started",
            worker.data_directory.get_worker_name()
        );

        let shutdown = ShutdownSignals::default();
        tokio::select! {
            result = worker.run_worker_until_shutdown(shutdown.clone()) => Ok(result?),
            never = signals.handle_shutdown_signals(&shutdown, || {}) => never,
        }
    }
}

pub(super) fn open_data_directory(
    path: &Path,
    host: &str,
) -> Result<WorkerDataDirectory, DataDirectoryError> {
    migrate_worker_directory(path).map_err(|error| DataDirectoryError::Io(path.into(), error))?;
    WorkerDataDirectory::open_directory(path, host)
}

/// Opens the first unlocked `worker-N` directory, so that several workers can share a machine without `--data`, and their
/// logs remain available after a restart.
fn open_unused_data_directory(host: &str) -> Result<WorkerDataDirectory> {
    let state_directory = local::get_state_directory()?;
    let mut candidates = (1..)
        .map(|number| open_data_directory(&state_directory.join(format!("worker-{number}")), host));
    Ok(candidates
        .find(|data_directory| !matches!(data_directory, Err(DataDirectoryError::InUse(_))))
        .expect("the range of directory numbers is unbounded")?)
}
