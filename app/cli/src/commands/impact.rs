//! The `impact` command.

use anyhow::Result;
use stagger_api::{ImpactParams, PageParams, PagedQuery, TeamImpact};
use stagger_model::text::format_count;

use super::lists::ListFlags;
use super::target::RunTarget;
use crate::output::{print_message, select_columns};

#[derive(clap::Args)]
pub struct ImpactArgs {
    /// A job, or one of its runs
    #[arg(value_name = "JOB|LAUNCH")]
    target: RunTarget,
    /// List only the runs that are blocked now
    #[arg(long)]
    blocked: bool,
    /// The maximum number of rows to list, earliest deadline first
    #[arg(long, value_name = "N", default_value_t = 100)]
    limit: usize,
    #[command(flatten)]
    list: ListFlags,
}

impl ImpactArgs {
    pub async fn print_impact(self) -> Result<()> {
        let Self { target, blocked, limit, list } = self;
        let client = list.connection.create_client()?;
        let filter = ImpactParams { blocked, ..Default::default() };
        let query = PagedQuery { filter, page: PageParams::from_limit(Some(limit)) };
        let impact = match &target {
            RunTarget::Job(job) => client.get_job_impact(job, &query).await?,
            RunTarget::Launch(launch) => client.get_run_impact(launch, &query).await?,
        };
        let counts = format_counts(impact.downstream_job_count, impact.blocked_run_count);
        print_message(format!("{counts}, {} of them with a deadline", impact.deadline_count));
        for TeamImpact { team, downstream_job_count, blocked_run_count } in impact.other_teams {
            let counts = format_counts(downstream_job_count, blocked_run_count);
            print_message(format!("also in team {team}: {counts}"));
        }
        if impact.row_count > limit {
            let row_count = impact.row_count;
            print_message(format!(
                "listing {limit} of {row_count} rows: increase --limit to list more"
            ));
        }
        list.listing.print_rows(
            impact.rows,
            select_columns![
                job,
                launch,
                upstream_job,
                depth,
                deadline_at,
                deadline_task,
                deadline_missed,
                owner
            ],
        )
    }
}

fn format_counts(job_count: usize, run_count: usize) -> String {
    let jobs = format_count(job_count, "downstream job");
    format!("{jobs} and {}", format_count(run_count, "blocked run"))
}
