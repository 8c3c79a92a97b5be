use std::num::NonZeroUsize;

use anyhow::Result;
use stagger_api::DependencyParams;
use stagger_model::{JobName, Team};

use super::lists::require_known_team;
use crate::connection::ConnectionFlags;
use crate::output::{OutputFlags, select_columns};

#[derive(clap::Args)]
pub struct DependenciesArgs {
    /// List only the dependencies upstream and downstream of this job
    job: Option<JobName>,
    /// The maximum distance from JOB, where 1 lists its direct dependencies and dependents [default: unlimited]
    #[arg(long, value_name = "N", requires = "job")]
    depth: Option<NonZeroUsize>,
    /// List only the dependencies in which either job belongs to this team
    #[arg(long)]
    team: Option<Team>,
    #[command(flatten)]
    listing: OutputFlags,
    #[command(flatten)]
    connection: ConnectionFlags,
}

impl DependenciesArgs {
    pub async fn list_dependencies(self) -> Result<()> {
        let Self { job, depth, team, listing, connection } = self;
        let params = DependencyParams { job, depth, team, ..Default::default() };
        let client = connection.create_client()?;
        let dependencies = client.list_dependencies(&params).await?;
        if let Some(team) = params.team.as_ref().filter(|_| dependencies.is_empty()) {
            require_known_team(&client, team).await?;
        }
        listing.print_rows(
            dependencies,
            select_columns![job, task, upstream_job, upstream_task, latest, timeout_seconds],
        )
    }
}
