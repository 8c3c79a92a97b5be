//! The `mute`, `unmute` and `mutes` commands.

use std::time::Duration;

use anyhow::{Result, ensure};
use stagger_api::{ListMutesParams, MuteBody, PageParams, PagedQuery, UnmuteBody};
use stagger_model::{JobName, PoolName, Team, format_duration, parse_duration};

use super::lists::ListFlags;
use crate::connection::ConnectionFlags;
use crate::output::{print_message, select_columns};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("target").required(true).multiple(true))]
pub struct MuteTargetArgs {
    #[arg(group = "target", conflicts_with_all = ["team", "pool"])]
    job: Option<JobName>,
    /// Select all alerts of this team. With --pool, select only the team's alerts for that pool
    #[arg(long, group = "target")]
    team: Option<Team>,
    /// Select the alerts of this pool's tasks, and of the runs that it blocks, for the token's team or for every team
    #[arg(long, group = "target")]
    pool: Option<PoolName>,
    #[command(flatten)]
    connection: ConnectionFlags,
}

impl MuteTargetArgs {
    pub async fn remove_mute(self) -> Result<()> {
        let (target, Self { job, team, pool, connection }) = (self.format_target(), self);
        let response =
            connection.create_client()?.remove_mute(&UnmuteBody { job, team, pool }).await?;
        ensure!(
            response.changed > 0,
            "{target} has no mute of its own: list mutes with `stagger mutes`"
        );
        print_message(format!("unmuted {target}"));
        Ok(())
    }

    fn format_target(&self) -> String {
        let parts = [
            self.job.as_ref().map(|job| format!("job {job}")),
            self.pool.as_ref().map(|pool| format!("pool {pool}")),
            self.team.as_ref().map(|team| format!("team {team}")),
        ];
        Vec::from_iter(parts.into_iter().flatten()).join(" for ")
    }
}

#[derive(clap::Args)]
pub struct MuteArgs {
    /// The time until the mute expires, such as 2h, and at most 30d
    #[arg(long = "for", value_name = "DURATION", value_parser = parse_duration)]
    duration: Duration,
    /// The reason, for the list of mutes and the audit log
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
    #[command(flatten)]
    selection: MuteTargetArgs,
}

impl MuteArgs {
    pub async fn add_mute(self) -> Result<()> {
        let Self { duration, note, selection } = self;
        let (target, MuteTargetArgs { job, team, pool, connection }) =
            (selection.format_target(), selection);
        let body = MuteBody { job, team, pool, duration_seconds: duration.as_secs(), note };
        connection.create_client()?.add_mute(&body).await?;
        print_message(format!("muted {target} for {}", format_duration(duration)));
        Ok(())
    }
}

#[derive(clap::Args)]
pub struct ListMutesArgs {
    /// List only the mutes of this job, of its team, and of its tasks' pools
    job: Option<JobName>,
    /// List only the mutes that apply to this team
    #[arg(long)]
    team: Option<Team>,
    /// List only the mutes of this pool
    #[arg(long)]
    pool: Option<PoolName>,
    #[command(flatten)]
    list: ListFlags,
}

impl ListMutesArgs {
    pub async fn list_mutes(self) -> Result<()> {
        let Self { job, team, pool, list } = self;
        let query = PagedQuery {
            filter: ListMutesParams { job, team, pool },
            page: PageParams::from_limit(None),
        };
        let mutes = list.connection.create_client()?.list_mutes(&query).await?;
        list.listing.print_rows(mutes, select_columns![job, pool, team, expires_at, muted_by, note])
    }
}
