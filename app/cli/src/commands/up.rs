use std::collections::BTreeMap;
use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use stagger_bus::MessageBus;
use stagger_model::TokenId;
use stagger_server::build_sign_in_path;
use stagger_worker::ShutdownSignals;
use xxhash_rust::xxh3::xxh3_64;

use crate::daemon::{
    EventPrinter, JobFileWatcher, NatsFlags, RunningServer, ServerFlags, ServerIdentity,
    SignalListener, WorkerFlags,
};
use crate::local;
use crate::output::print_message;

#[derive(clap::Args)]
pub struct StandaloneServerArgs {
    /// A YAML job file, or a directory of job files. Changes are applied when a file is saved
    path: PathBuf,
    /// The directory for the Raft log, history and task logs [default: one per PATH, under ~/.local/state/stagger]
    #[arg(long, env = "STAGGER_DATA", value_name = "DIR")]
    data: Option<PathBuf>,
    /// Connect to this NATS server, so that clients can subscribe to launches and additional workers can join
    #[arg(long, env = "STAGGER_NATS", value_name = "URL", hide_env_values = true)]
    nats: Option<String>,
    #[command(flatten)]
    worker: WorkerFlags,
    #[command(flatten)]
    server: ServerFlags,
    #[command(flatten)]
    nats_flags: NatsFlags,
}

impl StandaloneServerArgs {
    pub async fn run_standalone_server(self) -> Result<()> {
        let mut signals = SignalListener::new()?;
        let (mut watcher, definitions) = JobFileWatcher::load_initial_files(&self.path)?;
        let path = self
            .path
            .canonicalize()
            .with_context(|| format!("cannot resolve path {}", self.path.display()))?;
        let working_directory =
            path.ancestors().find(|path| path.is_dir()).unwrap_or(&path).to_owned();
        let data_directory = self.data.map_or_else(|| get_default_data_directory(&path), Ok)?;
        let secret = local::load_or_create_secret()?;
        let nats_certificate = self.nats.as_ref().and(self.nats_flags.nats_cert.clone());
        let bus = match self.nats {
            Some(urls) => MessageBus::connect_nats(&self.nats_flags.into_options(urls)?).await?,
            None => MessageBus::create_in_process_bus(),
        };

        let event_printer = EventPrinter::spawn_thread();
        let identity = ServerIdentity {
            id: 1,
            peers: BTreeMap::new(),
            data_directory: data_directory.clone(),
            secret: secret.clone(),
            nats_certificate,
        };
        let mut server =
            RunningServer::start_node(self.server, identity, bus.clone(), move |events| {
                event_printer.print_events(events)
            })
            .await?;
        let node = server.node.clone();
        let worker = self.worker.build_worker(
            true,
            super::worker::open_data_directory(
                &data_directory.join("worker"),
                &local::get_hostname()?,
            )?,
            bus,
            &secret,
            working_directory,
        )?;
        // Apply the files before launching, so that catch-up never uses a definition that was edited or removed during downtime.
        let pending_definitions = watcher.try_apply_definitions(&node, definitions).await?;
        node.set_launching_enabled(true);
        server.start_listeners();
        // The link grants admin access, so it must not reach a log file or a log collector.
        print_message(if std::io::stderr().is_terminal() {
            format!(
                "Open {}{} to sign in to the web UI. `stagger link` creates a new link.",
                server.url,
                build_sign_in_path(&secret, TokenId::ROOT)
            )
        } else {
            format!("The web UI is at {}. `stagger link` prints a sign-in link.", server.url)
        });

        let shutdown = ShutdownSignals::default();
        tokio::select! {
            result = worker.run_worker_until_shutdown(shutdown.clone()) => result?,
            error = server.wait_for_fatal_error() => return Err(error),
            result = watcher.run_reload_loop(&node, pending_definitions) => return result,
            never = signals.handle_shutdown_signals(&shutdown, || node.set_launching_enabled(false)) => return never,
        }
        node.shutdown_server().await;
        Ok(())
    }
}

fn get_default_data_directory(path: &Path) -> Result<PathBuf> {
    let name = path.file_stem().unwrap_or_default().to_string_lossy();
    let hash = xxh3_64(path.as_os_str().as_encoded_bytes()) >> 32;
    Ok(local::get_state_directory()?.join(format!("up-{name}-{hash:08x}")))
}
