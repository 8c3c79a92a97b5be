//! The `pools` command, and `resume --pool`.

use anyhow::Result;
use stagger_api::{ApiClient, PoolCondition, PoolDetails, PoolResponse};
use stagger_model::text::{escape_text_for_terminal, format_count};
use stagger_model::{PoolConditionKind, PoolName, PoolState};

use super::lists::ListFlags;
use crate::output::{OutputFormat, print_line, print_message, select_columns};

#[derive(clap::Args)]
pub struct PoolsArgs {
    /// Explain the state of this pool
    pool: Option<PoolName>,
    #[command(flatten)]
    list: ListFlags,
}

impl PoolsArgs {
    pub async fn print_pools(self) -> Result<()> {
        let Some(pool) = self.pool else { return self.list.list_pools().await };
        let details = self.list.connection.create_client()?.get_pool(&pool).await?;
        match self.list.listing.format {
            OutputFormat::Table => print_explanation(&details),
            OutputFormat::Json => print_line(serde_json::to_string(&details)?),
            OutputFormat::Csv => self.list.listing.print_rows(
                details.conditions,
                select_columns![
                    kind,
                    team,
                    since,
                    description,
                    next_step,
                    next_start_at,
                    recovery_at
                ],
            ),
        }
    }
}

fn print_explanation(details: &PoolDetails) -> Result<()> {
    let PoolResponse { pool, state, slots, in_use, waiting, .. } = &details.pool;
    print_line(format!("{pool} is {state}: {in_use} of {slots} slots in use, {waiting} queued"))?;
    for condition in &details.conditions {
        print_line(format!("\n{}", escape_text_for_terminal(&condition.description)))?;
        print_line(&condition.next_step)?;
        for (label, value) in list_details(condition) {
            print_line(format!("  {label}: {value}"))?;
        }
    }
    Ok(())
}

fn list_details(condition: &PoolCondition) -> impl Iterator<Item = (&'static str, String)> {
    use PoolConditionKind::{Held, Paused, Ramping};
    let &PoolCondition { kind, since, next_start_at, recovery_at, other_failed_jobs, .. } =
        condition;
    let times = [
        (if matches!(kind, Paused | Held | Ramping) { "since" } else { "waiting since" }, since),
        (if kind == Held { "next probe" } else { "next retry" }, next_start_at),
        (if kind == Held { "closes if no probe fails" } else { "all slots by" }, recovery_at),
    ];
    let mut jobs = Vec::from_iter(condition.failed_jobs.iter().map(ToString::to_string));
    jobs.extend(
        (other_failed_jobs > 0).then(|| format_count(other_failed_jobs, "job") + " of other teams"),
    );
    let additional_count = condition.additional_failed_jobs;
    jobs.extend((additional_count > 0).then(|| format!("and {additional_count} more")));
    (times.into_iter())
        .filter_map(|(label, time)| Some((label, time?.truncate_to_second().to_string())))
        .chain((!jobs.is_empty()).then(|| ("failed jobs", jobs.join(", "))))
}

#[derive(clap::Args)]
pub struct ResumePoolFlags {
    /// With --pool, end only the breaker's hold, and not a pause
    #[arg(long, requires = "pool", conflicts_with_all = ["jobs", "team", "all", "restored"])]
    breaker_only: bool,
    /// With --pool, print how much work would start, and change nothing
    #[arg(long, requires = "pool", conflicts_with_all = ["jobs", "team", "all", "restored"])]
    dry_run: bool,
}

impl ResumePoolFlags {
    pub async fn resume_pool(&self, client: &ApiClient, pool: &PoolName) -> Result<()> {
        // Only a dry run reads the pool, because that read is slowest when the queue is longest.
        if self.dry_run {
            let details = client.get_pool(pool).await?;
            return print_line(describe_released_work(&details, self.breaker_only));
        }
        let (response, action, unchanged_state) = match self.breaker_only {
            true => (client.close_breaker(pool).await?, "closed the breaker of", "is not held"),
            false => (client.resume_pool(pool).await?, "resumed", "is neither paused nor held"),
        };
        print_message(match response.changed {
            0 => format!("the pool {pool} {unchanged_state}"),
            _ => format!("{action} the pool {pool}"),
        });
        Ok(())
    }
}

fn describe_released_work(details: &PoolDetails, keeps_pause: bool) -> String {
    let PoolResponse { state, waiting, rate, .. } = &details.pool;
    let queue = format_count(*waiting as usize, "queued attempt");
    let starts = match (waiting, rate) {
        (0, _) => "no attempt is queued".into(),
        _ if keeps_pause && *state == PoolState::Paused => {
            format!("the pool stays paused, with {queue}")
        }
        (_, Some(rate)) => format!("up to {} of {queue} can start, at {rate}", details.startable),
        (_, None) => format!("up to {} of {queue} can start at once", details.startable),
    };
    match details.retries_in_backoff {
        0 => starts,
        retry_count => {
            format!("{starts} (retries in backoff, which join the queue later: {retry_count})")
        }
    }
}
