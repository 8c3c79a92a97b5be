//! The `backfills` command, and `cancel --backfill`.

use anyhow::Result;
use stagger_api::{
    ApiClient, BackfillStatus, CancelBackfillBody, ListBackfillsParams, PageParams, PagedQuery,
};
use stagger_model::text::format_count;
use stagger_model::{BackfillState, JobName, Team};

use super::lists::{ListFlags, require_known_job, require_known_team};
use crate::output::{print_message, select_columns};

#[derive(clap::Args)]
pub struct BackfillsArgs {
    /// List only the backfills of this job
    job: Option<JobName>,
    /// List only the backfills of this team
    #[arg(long)]
    team: Option<Team>,
    /// List only backfills in this state: running, paused, cancelling, unknown, succeeded, failed or cancelled
    #[arg(long)]
    state: Option<BackfillState>,
    /// The maximum number of backfills to list
    #[arg(long, value_name = "N", default_value_t = 100)]
    limit: usize,
    #[command(flatten)]
    list: ListFlags,
}

/// The server's limit on one page.
const PAGE_SIZE: usize = 1_000;

impl BackfillsArgs {
    pub async fn list_backfills(self) -> Result<()> {
        let Self { job, team, state, limit, list } = self;
        let client = list.connection.create_client()?;
        let filter =
            ListBackfillsParams { job: job.clone(), team: team.clone(), state, search: None };
        let mut backfills = read_backfills(&client, filter, limit.saturating_add(1)).await?;
        if let Some(job) = job.filter(|_| backfills.is_empty()) {
            require_known_job(&client, &job).await?;
        }
        if let Some(team) = team.filter(|_| backfills.is_empty()) {
            require_known_team(&client, &team).await?;
        }
        if backfills.len() > limit {
            backfills.truncate(limit);
            print_message("older backfills are omitted: increase --limit to list them");
        }
        list.listing.print_rows(
            backfills,
            select_columns![
                backfill, job, state, first_date, last_date, total, succeeded, failed, cancelled,
                open, pending, started_by, started_at
            ],
        )
    }
}

/// Reads at least the newest `limit` backfills, or all of them.
async fn read_backfills(
    client: &ApiClient,
    filter: ListBackfillsParams,
    limit: usize,
) -> Result<Vec<BackfillStatus>> {
    let page = PageParams::from_limit(Some(limit.min(PAGE_SIZE)));
    let (mut query, mut backfills) = (PagedQuery { filter, page }, Vec::<BackfillStatus>::new());
    loop {
        let mut rows = client.list_backfills(&query).await?;
        let is_last_page = Some(rows.len()) != query.page.limit;
        *query.page.offset.get_or_insert(0) += rows.len();
        // A backfill that starts between two requests shifts the pages.
        rows.retain(|row| backfills.last().is_none_or(|last| row.backfill < last.backfill));
        backfills.extend(rows);
        if is_last_page || backfills.len() >= limit {
            return Ok(backfills);
        }
    }
}

pub async fn cancel_backfill(client: &ApiClient, number: u64, keep_open_runs: bool) -> Result<()> {
    let BackfillStatus { job, total, succeeded, cancelled, open, unknown, .. } =
        client.cancel_backfill(number, &CancelBackfillBody { keep_open_runs }).await?;
    print_message(format!(
        "cancelled backfill {number} of {job}: of {}, {succeeded} succeeded and {cancelled} cancelled so far",
        format_count(total as usize, "time")
    ));
    if open > unknown {
        let runs = format_count((open - unknown) as usize, "open run");
        print_message(format!("{} {runs}", if keep_open_runs { "keeping" } else { "stopping" }));
    }
    if unknown > 0 {
        print_message(format!(
            "keeping {} with an unknown outcome: use `stagger resolve`",
            format_count(unknown as usize, "run")
        ));
    }
    Ok(())
}
