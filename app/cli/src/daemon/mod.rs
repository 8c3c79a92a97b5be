//! Startup code shared by `stagger server`, `stagger worker` and `stagger up`.

mod connection_limits;
mod console;
mod flags;
mod notification_flags;
mod server;
mod signals;
mod sso_flags;
mod watcher;

use std::io::IsTerminal;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::Result;
use tracing_subscriber::EnvFilter;

pub use connection_limits::raise_open_file_limit;
pub use console::EventPrinter;
pub use flags::{NatsFlags, ServerFlags, WorkerFlags, parse_key_value};
pub use server::{RunningServer, ServerIdentity, create_query_engine, open_history};
pub use signals::SignalListener;
pub use watcher::JobFileWatcher;

pub const SUPERVISOR_COMMAND: &str = "supervise-tasks";
pub const RUNNER_COMMAND: &str = "run-queries";

/// Disables the logs of openraft and async-nats. Stagger logs the same errors once instead of on every retry.
const DEFAULT_LOG_FILTER: &str = "warn,stagger=info,openraft=off,async_nats=off";

/// Builds a command that runs `subcommand` of the current executable, even if an upgrade has replaced the file on disk.
fn build_self_command(subcommand: &str) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("stagger").arg(subcommand);
    command
}

pub fn init_logging() {
    let filter =
        EnvFilter::try_from_env("STAGGER_LOG").unwrap_or_else(|_| DEFAULT_LOG_FILTER.into());
    let subscriber = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_target(false)
        .with_writer(std::io::stderr);
    subscriber.with_ansi(std::io::stderr().is_terminal()).log_internal_errors(false).init();
}

pub fn run_daemon(daemon: impl Future<Output = Result<()>> + Send + 'static) -> Result<()> {
    init_logging();
    // Tasks run as the same user, so they could otherwise read the token from this process's /proc entries.
    nix::sys::prctl::set_dumpable(false)?;
    // Use at least two threads, so that one can handle Raft messages while the other is blocked on a large log entry.
    let thread_count = std::thread::available_parallelism().map_or(2, |cores| cores.get().max(2));
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(thread_count)
        .enable_all()
        .build()?;
    // A spawned `daemon` shares a thread with the tasks that wake it, which avoids a context switch per wakeup.
    let join_result = runtime.block_on(runtime.spawn(daemon));
    runtime.shutdown_background();
    join_result?
}
