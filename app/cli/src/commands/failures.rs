//! The `failures` and `acknowledge` commands.

use anyhow::{Result, ensure};
use stagger_api::{AcknowledgeBody, ListFailuresParams, PageParams, PagedQuery};
use stagger_model::{JobName, Team, Timestamp};

use super::lists::ListFlags;
use crate::connection::ConnectionFlags;
use crate::output::{print_message, select_columns};

#[derive(clap::Args)]
pub struct FailuresArgs {
    /// List only the failures of this job
    job: Option<JobName>,
    /// List only the failures of this team
    #[arg(long)]
    team: Option<Team>,
    #[command(flatten)]
    list: ListFlags,
}

impl FailuresArgs {
    pub async fn list_failures(self) -> Result<()> {
        let Self { job, team, list } = self;
        let (filter, page) = (ListFailuresParams { job, team }, PageParams::from_limit(None));
        let client = list.connection.create_client()?;
        let failures = client.list_failures(&PagedQuery { filter, page }).await?;
        list.listing.print_rows(
            failures,
            select_columns![launch, last_scheduled_at, times, outcome, reason, command],
        )
    }
}

#[derive(clap::Args)]
pub struct AcknowledgeArgs {
    /// A launch or, with --all, a job
    #[arg(value_name = "LAUNCH")]
    target: String,
    /// Also acknowledge the later scheduled times, up to and including this one
    #[arg(long, value_name = "TIME")]
    through: Option<Timestamp>,
    /// Acknowledge all failures of the job
    #[arg(long, conflicts_with = "through")]
    all: bool,
    /// The reason, for the audit log
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
    #[command(flatten)]
    connection: ConnectionFlags,
}

impl AcknowledgeArgs {
    pub async fn acknowledge_failures(self) -> Result<()> {
        let Self { target, through, all, note, connection } = self;
        ensure!(
            target.contains('@') != all,
            "name either a launch from `stagger failures`, or a job with --all"
        );
        let (launch, job) = match all {
            true => (None, Some(target.parse()?)),
            false => (Some(target.parse()?), None),
        };
        let body = AcknowledgeBody { launch, through, job, note };
        let response = connection.create_client()?.acknowledge_failures(&body).await?;
        ensure!(
            response.changed > 0,
            "{target} has no unresolved failure: `stagger failures` lists a run only after it has ended"
        );
        let suffix = through.map_or_default(|last| format!(" through {last}"));
        print_message(format!(
            "acknowledged {target}{suffix}\nThis releases no run that waits for it: to release those, use `stagger rerun`, `stagger backfill` or `stagger mark`."
        ));
        Ok(())
    }
}
