//! The `trigger`, `pause`, `resume`, `cancel` and `resolve` commands.

use anyhow::{Result, bail, ensure};
use stagger_api::{
    ApiClient, BackfillStatus, ChangeCountResponse, ListRunsParams, OperatorVerdict, PausePoolBody,
    ResolveRequest, RunResponse, SelectionBody, TriggerRequest, TriggerResponse, UnresolvedOutcome,
    UnresolvedOutcomes, WaitParams,
};
use stagger_model::text::{escape_text_for_terminal, format_count};
use stagger_model::{JobName, LaunchName, PoolName, RunParameters, RunState, TaskName, Team};

use super::backfills::cancel_backfill;
use super::pools::ResumePoolFlags;
use super::target::RunTarget;
use crate::connection::ConnectionFlags;
use crate::daemon::parse_key_value;
use crate::output::{print_line, print_message};

const WAIT_SECONDS_PER_REQUEST: u64 = 20;

#[derive(clap::Args)]
pub struct ParamFlags {
    /// Set one of the job's params
    #[arg(long, value_name = "K=V", value_parser = parse_key_value)]
    param: Vec<(String, String)>,
}

impl ParamFlags {
    pub fn into_params(self) -> RunParameters {
        self.param.into_iter().collect()
    }
}

#[derive(clap::Args)]
pub struct TriggerArgs {
    job: JobName,
    #[command(flatten)]
    params: ParamFlags,
    /// Wait for the run to finish, and exit with an error unless it succeeds
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    connection: ConnectionFlags,
}

impl TriggerArgs {
    pub async fn trigger_job(self) -> Result<()> {
        let client = self.connection.create_client()?;
        let request = TriggerRequest { params: self.params.into_params() };
        let TriggerResponse { launch, has_run } = client.trigger_job(&self.job, &request).await?;
        print_line(&launch)?;
        if self.wait && has_run { wait_for_success(&client, &launch).await } else { Ok(()) }
    }
}

pub async fn wait_for_success(client: &ApiClient, launch: &LaunchName) -> Result<()> {
    let params = WaitParams { wait: WAIT_SECONDS_PER_REQUEST };
    loop {
        let RunResponse { state, reason, .. } = client.get_run(launch, &params).await?;
        let reason = escape_text_for_terminal(reason.as_deref().unwrap_or_default());
        match state {
            RunState::Running => {}
            RunState::Queued => print_message(format!("still queued: {reason}")),
            RunState::Succeeded => return Ok(()),
            _ => bail!(
                "the run ended in state {state} ({reason}): see `stagger show` or `stagger logs` for {launch}"
            ),
        }
    }
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("which").required(true).multiple(true))]
pub struct JobSelectionArgs {
    #[arg(value_name = "JOB", groups = ["which", "target"])]
    jobs: Vec<JobName>,
    /// Select all jobs of this team
    #[arg(long, groups = ["which", "target"])]
    team: Option<Team>,
    /// Select all jobs
    #[arg(long, groups = ["which", "target"])]
    all: bool,
    /// Select a pool. A paused pool starts no attempts
    #[arg(long, groups = ["which", "target"])]
    pool: Option<PoolName>,
    #[command(flatten)]
    connection: ConnectionFlags,
}

#[derive(clap::Args)]
pub struct PauseArgs {
    /// The reason for the pause, which `why`, the web UI, SQL and the audit log show
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
    #[command(flatten)]
    selection: JobSelectionArgs,
}

impl PauseArgs {
    pub async fn pause_selection(self) -> Result<()> {
        let Self { note, selection: JobSelectionArgs { jobs, team, all, pool, connection } } = self;
        let client = connection.create_client()?;
        if let Some(pool) = pool {
            client.pause_pool(&pool, &PausePoolBody { note }).await?;
            print_message(format!("paused the pool {pool}"));
        } else {
            let selection = SelectionBody { jobs, team, all, restored: false, note };
            let ChangeCountResponse { changed } = client.pause_jobs(&selection).await?;
            print_message(format!("paused {}", format_count(changed, "job")));
        }
        Ok(())
    }
}

#[derive(clap::Args)]
pub struct ResumeArgs {
    /// Select the jobs that a restore paused, excluding jobs that were already paused. With --team, select only that team's
    #[arg(long, group = "which", conflicts_with_all = ["jobs", "all", "pool"])]
    restored: bool,
    #[command(flatten)]
    pool_flags: ResumePoolFlags,
    #[command(flatten)]
    selection: JobSelectionArgs,
}

impl ResumeArgs {
    pub async fn resume_selection(self) -> Result<()> {
        let JobSelectionArgs { jobs, team, all, pool, connection } = self.selection;
        let client = connection.create_client()?;
        if let Some(pool) = pool {
            self.pool_flags.resume_pool(&client, &pool).await?;
        } else {
            let selection = SelectionBody { jobs, team, all, restored: self.restored, note: None };
            let ChangeCountResponse { changed } = client.resume_jobs(&selection).await?;
            print_message(format!("resumed {}", format_count(changed, "job")));
        }
        Ok(())
    }
}

#[derive(clap::Args)]
pub struct CancelArgs {
    /// A launch name, or a job name to cancel all of the job's backfills and its queued and running runs
    #[arg(value_name = "LAUNCH|JOB", required_unless_present = "backfill")]
    target: Option<RunTarget>,
    /// Cancel the remaining times and the open runs of one backfill
    #[arg(long, value_name = "NUMBER", conflicts_with = "target")]
    backfill: Option<u64>,
    /// With --backfill, let its open runs finish
    #[arg(long, requires = "backfill", conflicts_with = "target")]
    keep_open_runs: bool,
    /// Also cancel teardown tasks, which otherwise still run
    #[arg(long, conflicts_with = "backfill")]
    force: bool,
    #[command(flatten)]
    connection: ConnectionFlags,
}

impl CancelArgs {
    pub async fn cancel_target(self) -> Result<()> {
        let client = self.connection.create_client()?;
        if let Some(number) = self.backfill {
            return cancel_backfill(&client, number, self.keep_open_runs).await;
        }
        let job = match self.target.expect("clap requires a target unless --backfill is present") {
            RunTarget::Launch(launch) => return cancel_run(&client, &launch, self.force).await,
            RunTarget::Job(job) => job,
        };
        // Cancel backfills first, so that none of them launches its next time when a run is cancelled.
        let backfills = client.list_unfinished_backfills(&job).await?;
        let cancels_backfills = backfills.iter().any(|status| status.pending > 0);
        if cancels_backfills {
            client.cancel_backfills(&job).await?;
            for BackfillStatus { backfill, total, succeeded, .. } in backfills {
                print_message(format!(
                    "cancelling backfill {backfill}, in which {succeeded} of {total} times have succeeded"
                ));
            }
        }
        let mut open_launches = Vec::new();
        // Cancel queued runs first, so that none of them starts when a running run is cancelled.
        for state in [RunState::Queued, RunState::Running] {
            let params = ListRunsParams {
                job: Some(job.clone()),
                state: Some(state),
                limit: Some(u32::MAX),
                ..Default::default()
            };
            open_launches
                .extend(client.list_runs(&params).await?.into_iter().map(|run| run.launch));
        }
        let is_cancelled =
            |launch: &LaunchName| cancels_backfills && launch.get_backfill_number().is_some();
        open_launches.retain(|launch| self.force || !is_cancelled(launch));
        ensure!(
            cancels_backfills || !open_launches.is_empty(),
            "{job} has no backfill, queued run or running run to cancel: list runs with `stagger runs {job}`, and close an unknown run with `stagger resolve`"
        );
        let mut result = Ok(());
        for launch in open_launches {
            result = result.and(cancel_run(&client, &launch, self.force).await);
        }
        result
    }
}

async fn cancel_run(client: &ApiClient, launch: &LaunchName, force: bool) -> Result<()> {
    client.cancel_run(launch, force).await?;
    print_message(format!("cancelling {launch}"));
    Ok(())
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("verdict").required(true))]
pub struct ResolveArgs {
    launch: LaunchName,
    /// The task to resolve [default: every task whose outcome is unknown]
    #[arg(value_parser = parse_task_name)]
    task: Option<TaskName>,
    /// Resolve only this item of a task with `for_each`
    #[arg(long)]
    item: Option<String>,
    /// Record that the task succeeded
    #[arg(long, group = "verdict")]
    succeeded: bool,
    /// Record that the task failed, without rerunning it
    #[arg(long, group = "verdict")]
    failed: bool,
    /// Record that the task did not complete, and rerun it
    #[arg(long, group = "verdict")]
    rerun: bool,
    #[command(flatten)]
    connection: ConnectionFlags,
}

fn parse_task_name(text: &str) -> Result<TaskName> {
    ensure!(
        !text.contains('['),
        "the task name `{text}` cannot include an item: pass --item, as in `load --item eu`"
    );
    Ok(text.parse()?)
}

impl ResolveArgs {
    pub async fn resolve_outcomes(self) -> Result<()> {
        let verdict = match (self.succeeded, self.failed) {
            (true, _) => OperatorVerdict::Succeeded,
            (_, true) => OperatorVerdict::Failed,
            _ => OperatorVerdict::Rerun,
        };
        let Self { launch, task, item, .. } = self;
        let client = self.connection.create_client()?;
        // `resolve_outcome` returns no body, so list the unresolved outcomes first in order to print them.
        let UnresolvedOutcomes { mut outcomes, .. } =
            client.list_unresolved_outcomes(&launch).await?;
        outcomes.retain(|outcome| {
            task.as_ref().is_none_or(|task| *task == outcome.task)
                && item.as_deref().is_none_or(|item| {
                    outcome.item.as_deref() == Some(&stagger_model::format_item_name(item))
                })
        });
        client.resolve_outcome(&launch, &ResolveRequest { verdict, task, item }).await?;
        print_message(format!("resolved {launch}: {verdict}"));
        for UnresolvedOutcome { task, item } in outcomes {
            let item = item.map_or_default(|item| format!("[{item}]"));
            print_message(format!("  {task}{}", escape_text_for_terminal(&item)));
        }
        Ok(())
    }
}
