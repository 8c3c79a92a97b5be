//! The `stagger` binary: parses the command line, executes the command, and maps its result to an exit code.

mod commands;
mod connection;
mod daemon;
mod local;
mod network;
mod output;
mod saved_login;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A distributed cron scheduler for data pipelines, with automatic failover, no duplicate launches,
/// and load spreading that protects shared systems.
#[derive(Parser)]
#[command(
    name = "stagger",
    version,
    after_help = "Commands that connect to a cluster read STAGGER_URL, and STAGGER_TOKEN or the saved `stagger login`."
)]
struct Cli {
    #[command(subcommand)]
    command: commands::CliCommand,
}

fn main() -> ExitCode {
    stagger_server::install_crypto_provider();
    let Err(error) = Cli::parse().command.execute_command() else { return ExitCode::SUCCESS };
    if error
        .downcast_ref::<io::Error>()
        .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
    {
        return ExitCode::SUCCESS;
    }
    writeln!(io::stderr(), "error: {error:#}").ok();
    ExitCode::FAILURE
}
