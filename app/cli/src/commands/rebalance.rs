use std::time::Duration;

use anyhow::Result;
use serde::Serialize;
use stagger_api::{RebalanceMode, RebalanceRequest, RebalanceResponse};
use stagger_model::text::format_count;
use stagger_model::{JobName, Team, format_duration};
use stagger_timetable::forecast::{MoveReason, OffsetMove};

use super::forecast::summary;
use crate::connection::ConnectionFlags;
use crate::output::{OutputFlags, OutputFormat, print_message, select_columns};

#[derive(clap::Args)]
pub struct RebalanceArgs {
    /// Show the offset changes without applying them
    #[arg(long)]
    dry_run: bool,
    /// Revert the latest rebalance
    #[arg(long)]
    undo: bool,
    /// Reset every job to its hashed offset
    #[arg(long, conflicts_with = "undo")]
    reset: bool,
    /// Change only the offsets of this team's jobs, taking the load of other teams into account
    #[arg(long)]
    team: Option<Team>,
    #[command(flatten)]
    listing: OutputFlags,
    #[command(flatten)]
    connection: ConnectionFlags,
}

#[derive(Serialize)]
struct OffsetMoveRow<'a> {
    job: &'a JobName,
    from: String,
    to: String,
    #[serde(rename = "for")]
    reason: &'a MoveReason,
    from_seconds: u32,
    to_seconds: u32,
}

impl<'a> From<&'a OffsetMove> for OffsetMoveRow<'a> {
    fn from(offset_move: &'a OffsetMove) -> Self {
        let format_offset = |seconds: u32| format_duration(Duration::from_secs(seconds.into()));
        Self {
            job: &offset_move.job,
            from: format_offset(offset_move.from_seconds),
            to: format_offset(offset_move.to_seconds),
            reason: &offset_move.reason,
            from_seconds: offset_move.from_seconds,
            to_seconds: offset_move.to_seconds,
        }
    }
}

impl RebalanceArgs {
    pub async fn rebalance_jobs(self) -> Result<()> {
        let mode = match (self.undo, self.reset) {
            (true, _) => RebalanceMode::Undo,
            (_, true) => RebalanceMode::Reset,
            _ => RebalanceMode::Balance,
        };
        let request = RebalanceRequest { mode: Some(mode), team: self.team, dry_run: self.dry_run };
        let RebalanceResponse { moves, before, after } =
            self.connection.create_client()?.rebalance_jobs(&request).await?;
        if self.listing.format != OutputFormat::Table || !moves.is_empty() {
            let rows = moves.iter().map(OffsetMoveRow::from);
            self.listing.print_rows(rows, select_columns![job, from, to, reason as "for"])?;
        }
        print_message(format!(
            "peak minute: {} -> {} launches",
            before.launches.peak, after.launches.peak
        ));
        for pool in &before.pools {
            let after = after
                .find_pool_load(pool.pool.as_ref())
                .filter(|after| after.slots.peak != pool.slots.peak);
            after.inspect(|after| {
                print_message(format!(
                    "peak of {}: {} -> {} slots",
                    summary::format_pool_name(pool),
                    pool.slots.peak,
                    after.slots.peak
                ))
            });
        }
        let job_count = format_count(moves.len(), "job");
        print_message(match self.dry_run {
            true => format!("{job_count} would move (dry run: nothing was changed)"),
            false if moves.is_empty() || self.undo => format!("{job_count} moved"),
            false => format!(
                "{job_count} moved, effective from each job's next period; revert with `stagger rebalance --undo`"
            ),
        });
        Ok(())
    }
}
