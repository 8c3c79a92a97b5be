//! The `jobs`, `runs`, `pools` and `workers` commands.

use anyhow::{Result, ensure};
use stagger_api::{ApiClient, JobSummary, ListJobsParams, ListRunsParams};
use stagger_model::{JobName, RunState, Team};

use crate::connection::ConnectionFlags;
use crate::output::{OutputColumn, OutputFlags, OutputFormat, format_cell, select_columns};

#[derive(clap::Args)]
pub struct ListFlags {
    #[command(flatten)]
    pub listing: OutputFlags,
    #[command(flatten)]
    pub connection: ConnectionFlags,
}

impl ListFlags {
    pub async fn list_pools(self) -> Result<()> {
        let pools = self.connection.create_client()?.list_pools().await?;
        self.listing.print_rows(
            pools,
            select_columns![
                pool,
                team,
                state,
                slots,
                per_team,
                team_weights,
                in_use,
                waiting,
                rate,
                retries_left,
                retries_deferred,
                source
            ],
        )
    }
}

#[derive(clap::Args)]
pub struct JobsArgs {
    /// List only the jobs of this team
    #[arg(long)]
    team: Option<Team>,
    /// List only the jobs with all of these words in their name, description, owner, tags or runbook URL
    #[arg(long, value_name = "WORDS")]
    search: Option<String>,
    /// List only the jobs that have this owner, or that have a task with this owner
    #[arg(long)]
    owner: Option<String>,
    /// List only the jobs that have this tag, or that have a task with this tag. Repeat it to require several tags
    #[arg(long)]
    tag: Vec<String>,
    #[command(flatten)]
    list: ListFlags,
}

impl JobsArgs {
    pub async fn list_jobs(self) -> Result<()> {
        let Self { team, search, owner, tag, list } = self;
        let (search, tags) = (search.unwrap_or_default(), (!tag.is_empty()).then(|| tag.join(",")));
        let params = ListJobsParams { team, search, owner, tags, ..Default::default() };
        let jobs = list.connection.create_client()?.list_jobs(&params).await?;
        let columns: &[OutputColumn<JobSummary>] =
            select_columns![job, schedule, timezone, spread, paused, next_at, source];
        let mut columns = columns.to_vec();
        columns.extend(OPTIONAL_JOB_COLUMNS.into_iter().filter(|column| {
            list.listing.format != OutputFormat::Table
                || jobs.iter().any(|job| !(column.format_cell)(job).is_empty())
        }));
        list.listing.print_rows(jobs, &columns)
    }
}

/// A table omits each of these columns if it is empty in every row.
const OPTIONAL_JOB_COLUMNS: [OutputColumn<JobSummary>; 6] = [
    OutputColumn {
        name: "paused_by",
        format_cell: |job| format_cell(&job.pause.as_ref().map(|pause| &pause.actor)),
    },
    OutputColumn {
        name: "pause_note",
        format_cell: |job| format_cell(&job.pause.as_ref().map(|pause| &pause.note)),
    },
    OutputColumn { name: "owner", format_cell: |job| format_cell(&job.metadata.owner) },
    OutputColumn { name: "tags", format_cell: |job| format_cell(&job.metadata.format_tags()) },
    OutputColumn { name: "runbook_url", format_cell: |job| format_cell(&job.metadata.runbook_url) },
    OutputColumn { name: "description", format_cell: |job| format_cell(&job.metadata.description) },
];

#[derive(clap::Args)]
pub struct RunsArgs {
    /// List only the runs of this job
    job: Option<JobName>,
    /// List only the runs of this team
    #[arg(long)]
    team: Option<Team>,
    /// List only runs in this state: queued, running, succeeded, failed, cancelled or unknown
    #[arg(long)]
    state: Option<RunState>,
    /// With --state, also list the tries that a rerun or a backfill has replaced
    #[arg(long, requires = "state")]
    all_tries: bool,
    /// List only runs with this STAGGER_DATE
    #[arg(long, value_name = "D", value_parser = super::target::parse_date)]
    date: Option<jiff::civil::Date>,
    /// List only runs with this STAGGER_DATE or a later one
    #[arg(long, value_name = "D", value_parser = super::target::parse_date)]
    from: Option<jiff::civil::Date>,
    /// List only runs with this STAGGER_DATE or an earlier one
    #[arg(long, value_name = "D", value_parser = super::target::parse_date)]
    to: Option<jiff::civil::Date>,
    /// The maximum number of runs to list
    #[arg(long, value_name = "N", default_value_t = 100)]
    limit: u32,
    #[command(flatten)]
    list: ListFlags,
}

impl RunsArgs {
    pub async fn list_runs(self) -> Result<()> {
        let Self { job, team, state, all_tries, date, from, to, limit, list } = self;
        let all_tries = all_tries.then_some(true);
        let params = ListRunsParams {
            job,
            team,
            state,
            all_tries,
            date,
            from_date: from,
            to_date: to,
            limit: Some(limit),
            ..Default::default()
        };
        let client = list.connection.create_client()?;
        let runs = client.list_runs(&params).await?;
        if let Some(job) = params.job.as_ref().filter(|_| runs.is_empty()) {
            require_known_job(&client, job).await?;
        }
        list.listing.print_rows(
            runs,
            select_columns![
                launch, date, try_number as "try", state, started_at, finished_at, reason
            ],
        )
    }
}

/// Fails if `job` does not exist and has no runs. A removed job retains its runs.
pub async fn require_known_job(client: &ApiClient, job: &JobName) -> Result<()> {
    let params = ListRunsParams { job: Some(job.clone()), limit: Some(1), ..Default::default() };
    if client.list_runs(&params).await?.is_empty() {
        client.get_job(job).await?;
    }
    Ok(())
}

/// Fails if `team` has neither jobs nor runs.
pub async fn require_known_team(client: &ApiClient, team: &Team) -> Result<()> {
    let params = ListRunsParams { team: Some(team.clone()), limit: Some(1), ..Default::default() };
    if client.list_runs(&params).await?.is_empty() {
        let params = ListJobsParams { team: params.team, ..Default::default() };
        ensure!(
            !client.list_jobs(&params).await?.is_empty(),
            "team {team} has no jobs or runs: check the spelling of --team"
        );
    }
    Ok(())
}

#[derive(clap::Args)]
pub struct WorkersArgs {
    /// Also list the workers that stopped without a drain in the last hour
    #[arg(long)]
    include_dead: bool,
    #[command(flatten)]
    list: ListFlags,
}

impl WorkersArgs {
    pub async fn list_workers(self) -> Result<()> {
        let include_dead = self.include_dead.then_some(true);
        let params = stagger_api::ListWorkersParams { include_dead, ..Default::default() };
        let workers = self.list.connection.create_client()?.list_workers(&params).await?;
        self.list.listing.print_rows(
            workers,
            select_columns![
                worker,
                slots,
                running,
                waiting,
                silent_seconds,
                labels,
                kubernetes,
                format_version,
                state
            ],
        )
    }
}
