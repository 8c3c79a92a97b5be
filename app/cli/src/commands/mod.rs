//! The subcommands, with one module per command or group of related commands.

pub mod apply;
mod backfill;
mod backfills;
mod backup;
mod check;
mod cluster;
mod dependencies;
mod failures;
mod forecast;
mod impact;
mod import;
mod init;
mod job_control;
mod link;
mod lists;
mod login;
mod logs;
mod mark;
mod mutes;
mod next;
mod pools;
mod rebalance;
mod rerun;
mod send;
mod server;
mod show;
mod sql;
mod status;
mod target;
mod test_notification;
mod token;
mod up;
mod why;
mod worker;

use std::io::{self, Write};

use anyhow::Result;
use clap::CommandFactory;
use tokio::runtime::Builder;

use crate::daemon;

#[derive(clap::Subcommand)]
pub enum CliCommand {
    /// Run a server and a worker on this machine, from a job file or a directory of job files
    Up(up::StandaloneServerArgs),
    /// Run one server of a cluster
    Server(server::ServerArgs),
    /// Run a worker, which executes the cluster's tasks
    Worker(worker::WorkerArgs),
    /// Create an example job file
    Init(init::InitArgs),
    /// Validate job files offline, and list their jobs
    Check(check::CheckArgs),
    /// Print the next times of a cron expression, in UTC
    Next(next::SchedulePreviewArgs),
    /// Convert a crontab or Kubernetes CronJobs to a job file
    #[command(subcommand)]
    Import(import::ImportCommand),
    /// Apply job files to the cluster atomically
    Apply(apply::ApplyArgs),
    /// Forecast launches and pool load, and suggest how to reduce peaks
    Forecast(forecast::ForecastArgs),
    /// Change job offsets within each job's spread, to reduce peak launches and pool load
    Rebalance(rebalance::RebalanceArgs),
    /// Show the cluster status
    Status(status::StatusArgs),
    /// Sign in through the cluster's identity provider, and save the login for commands that have no STAGGER_TOKEN
    Login(login::LoginArgs),
    /// End and delete the saved login
    Logout(login::LogoutArgs),
    /// Print a sign-in link for the web UI, valid for one hour
    Link(link::SignInLinkArgs),
    /// List jobs and their next launches
    Jobs(lists::JobsArgs),
    /// List runs, newest first
    Runs(lists::RunsArgs),
    /// List backfills and their progress, newest first
    Backfills(backfills::BackfillsArgs),
    /// List pools, with their slot usage and waiting attempts, or explain one pool's state
    Pools(pools::PoolsArgs),
    /// List workers, with their slot usage and waiting attempts
    Workers(lists::WorkersArgs),
    /// List the dependencies between jobs by `after`
    Dependencies(dependencies::DependenciesArgs),
    /// Explain why a job or a run is waiting or has failed, up to the root cause, and suggest a remedy
    Why(why::ExplainJobArgs),
    /// List the jobs downstream of a job or a run, and the runs that it blocks, with their deadlines
    Impact(impact::ImpactArgs),
    /// Show a run's task graph and timeline
    Show(show::ShowRunArgs),
    /// Print the logs of a run's tasks
    Logs(logs::LogsArgs),
    /// Query history with read-only SQL
    Sql(sql::SqlArgs),
    /// Launch a job now, and print the launch name
    Trigger(job_control::TriggerArgs),
    /// Publish a signed message to NATS, and print the launches that it triggers
    Send(send::SendMessageArgs),
    /// Rerun failed tasks, using the current job definition
    Rerun(rerun::RerunArgs),
    /// Mark a task or an item as succeeded, skipped or failed, without running it
    Mark(mark::MarkArgs),
    /// Run a job for past dates, at lower priority than scheduled runs
    Backfill(backfill::BackfillArgs),
    /// Pause jobs, which skips their scheduled times, or pause a pool's queue
    Pause(job_control::PauseArgs),
    /// Resume paused jobs from their next scheduled time, or end a pool's pause and breaker hold
    Resume(job_control::ResumeArgs),
    /// Cancel a run, a backfill, or all runs of a job: sends SIGTERM, then SIGKILL after 10 s
    Cancel(job_control::CancelArgs),
    /// Record the result of a run whose outcome is unknown
    Resolve(job_control::ResolveArgs),
    /// List the failed and missed launches that have neither succeeded since nor been acknowledged
    Failures(failures::FailuresArgs),
    /// Remove a launch from the failures, without releasing the runs that wait for it
    Acknowledge(failures::AcknowledgeArgs),
    /// Withhold the notifications of a job, a team or a pool for a limited time
    Mute(mutes::MuteArgs),
    /// End a mute before it expires
    Unmute(mutes::MuteTargetArgs),
    /// List the mutes that have not expired
    Mutes(mutes::ListMutesArgs),
    /// Send a test notification to each destination in a job's `notify`
    TestNotification(test_notification::TestNotificationArgs),
    /// Create, list and revoke tokens
    Token(token::TokenArgs),
    /// List, add, replace and remove servers
    Cluster(cluster::ClusterArgs),
    /// Copy the cluster's state and history to a directory or an object store
    Backup(backup::BackupArgs),
    /// Restore a data directory from a backup or an archive
    Restore(backup::RestoreArgs),
    /// Print the JSON Schema of job files, for editor validation
    Schema,
    /// Print a shell completion script
    Completions { shell: clap_complete::Shell },
    /// Run the supervisor process, which is the parent of a worker's task processes
    #[command(name = daemon::SUPERVISOR_COMMAND, hide = true)]
    Supervisor,
    /// Run the subprocess that executes a server's SQL queries
    #[command(name = daemon::RUNNER_COMMAND, hide = true)]
    Runner,
}

impl CliCommand {
    pub fn execute_command(self) -> Result<()> {
        match self {
            Self::Init(command) => command.create_job_file(),
            Self::Schema => Ok(io::stdout().write_all(init::render_schema().as_bytes())?),
            Self::Completions { shell } => {
                // Generate into a buffer, because `generate` panics on a broken pipe.
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut crate::Cli::command(), "stagger", &mut script);
                Ok(io::stdout().write_all(&script)?)
            }
            Self::Check(command) => command.check_job_files(),
            Self::Next(command) => command.print_next_launch_times(),
            Self::Import(command) => command.import_jobs(),
            Self::Supervisor => {
                daemon::init_logging();
                Ok(stagger_worker::run_supervisor()?)
            }
            Self::Runner => Ok(stagger_sql::runner::run_query_loop()?),
            Self::Up(command) => daemon::run_daemon(command.run_standalone_server()),
            Self::Server(command) => daemon::run_daemon(command.run_server()),
            Self::Worker(command) => daemon::run_daemon(command.run_worker()),
            Self::Apply(command) => run_async_command(command.apply_job_files()),
            Self::Forecast(command) => run_async_command(command.print_forecast()),
            Self::Rebalance(command) => run_async_command(command.rebalance_jobs()),
            Self::Status(command) => run_async_command(command.print_status()),
            Self::Login(command) => run_async_command(command.log_in_user()),
            Self::Logout(command) => run_async_command(command.log_out_user()),
            Self::Link(command) => run_async_command(command.print_sign_in_link()),
            Self::Jobs(command) => run_async_command(command.list_jobs()),
            Self::Runs(command) => run_async_command(command.list_runs()),
            Self::Workers(command) => run_async_command(command.list_workers()),
            Self::Backfills(command) => run_async_command(command.list_backfills()),
            Self::Pools(command) => run_async_command(command.print_pools()),
            Self::Dependencies(command) => run_async_command(command.list_dependencies()),
            Self::Why(command) => run_async_command(command.explain_job()),
            Self::Impact(command) => run_async_command(command.print_impact()),
            Self::Show(command) => run_async_command(command.show_run()),
            Self::Send(command) => run_async_command(command.send_message()),
            Self::Rerun(command) => run_async_command(command.start_rerun()),
            Self::Mark(command) => run_async_command(command.mark_task()),
            Self::Backfill(command) => run_async_command(command.execute_backfill()),
            Self::Logs(command) => run_async_command(command.print_logs()),
            Self::Sql(command) => run_async_command(command.execute_sql()),
            Self::Trigger(command) => run_async_command(command.trigger_job()),
            Self::Pause(command) => run_async_command(command.pause_selection()),
            Self::Resume(command) => run_async_command(command.resume_selection()),
            Self::Cancel(command) => run_async_command(command.cancel_target()),
            Self::Resolve(command) => run_async_command(command.resolve_outcomes()),
            Self::Failures(command) => run_async_command(command.list_failures()),
            Self::Acknowledge(command) => run_async_command(command.acknowledge_failures()),
            Self::Mute(command) => run_async_command(command.add_mute()),
            Self::Unmute(command) => run_async_command(command.remove_mute()),
            Self::Mutes(command) => run_async_command(command.list_mutes()),
            Self::TestNotification(command) => run_async_command(command.send_test_notification()),
            Self::Token(command) => run_async_command(command.execute_token_action()),
            Self::Cluster(command) => run_async_command(command.execute_cluster_action()),
            Self::Backup(command) => run_async_command(command.create_backup()),
            Self::Restore(command) => run_async_command(command.restore_backup()),
        }
    }
}

fn run_async_command(command: impl Future<Output = Result<()>>) -> Result<()> {
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(command);
    // Dropping the runtime would wait for a file operation that has timed out on an unresponsive mount.
    runtime.shutdown_background();
    result
}
