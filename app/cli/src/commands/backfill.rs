use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use stagger_api::{
    ApiClient, BackfillRequest, BackfillResponse, BackfillStatus, DownstreamBackfill,
    MissingUpstream,
};
use stagger_model::text::format_count;
use stagger_model::{JobName, LaunchCause, LaunchName, LaunchSuffix, TaskName, Timestamp};

use super::job_control::ParamFlags;
use super::why::format_explanation;
use crate::connection::ConnectionFlags;
use crate::output::{print_line, print_message};

const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// The interval between dry-run backfill requests. It exceeds `POLL_INTERVAL`, because each request queries history.
const PLAN_POLL_INTERVAL: Duration = Duration::from_secs(1);
/// After this time without progress, the job's wait reason is printed.
const STALL_THRESHOLD: Duration = Duration::from_secs(3);
const BAR_WIDTH: u32 = 30;

#[derive(clap::Args)]
pub struct BackfillArgs {
    job: JobName,
    /// The first STAGGER_DATE or, if it includes a time of day, the first scheduled time
    #[arg(long, value_name = "TIME", required_unless_present = "cancel")]
    from: Option<String>,
    /// The last STAGGER_DATE or scheduled time (inclusive)
    #[arg(long, value_name = "TIME", required_unless_present = "cancel")]
    to: Option<String>,
    /// Run only this task, and the tasks that it needs and that have not succeeded; repeat the flag for several tasks
    #[arg(long)]
    task: Vec<TaskName>,
    /// Also run dependent tasks, and backfill the jobs that wait for these runs
    #[arg(long)]
    downstream: bool,
    /// Run only the scheduled times that have not succeeded and are not in progress
    #[arg(long)]
    missing: bool,
    /// Run scheduled times even if the history that could record their success has expired or is lost
    #[arg(long)]
    allow_incomplete_history: bool,
    /// The maximum number of concurrent runs, regardless of the job's `overlap` [default: 1, 4 with `overlap: allow`, or `max_active_runs` up to 4]
    #[arg(long, value_name = "N")]
    parallel: Option<u32>,
    #[command(flatten)]
    params: ParamFlags,
    /// List the scheduled times without launching them
    #[arg(long, conflicts_with = "wait")]
    dry_run: bool,
    /// Show progress until the backfill finishes, and exit with an error unless all runs succeed
    #[arg(long)]
    wait: bool,
    /// Cancel all of the job's backfills. `stagger cancel --backfill` cancels one
    #[arg(long, conflicts_with_all = ["from", "to", "task", "downstream", "missing", "allow_incomplete_history", "parallel", "dry_run", "wait"])]
    cancel: bool,
    #[command(flatten)]
    connection: ConnectionFlags,
}

impl BackfillArgs {
    pub async fn execute_backfill(self) -> Result<()> {
        let Self {
            job,
            from,
            to,
            task,
            downstream,
            missing,
            allow_incomplete_history,
            parallel,
            params,
            dry_run,
            wait,
            cancel,
            connection,
        } = self;
        let client = connection.create_client()?;
        // `--from` and `--to` are required unless `--cancel` is set.
        let (false, Some(from), Some(to)) = (cancel, from, to) else {
            client.cancel_backfills(&job).await?;
            print_message(format!("cancelling the backfills of {job}"));
            return Ok(());
        };
        let params = params.into_params();
        let request = BackfillRequest {
            from,
            to,
            missing,
            allow_incomplete_history,
            parallel,
            tasks: task.into_iter().collect(),
            downstream,
            expected_digest: None,
            params,
            dry_run,
        };
        let BackfillResponse {
            backfill,
            times,
            dates,
            repeated,
            active_times,
            missing_upstreams,
            tasks,
            downstream,
            other_teams,
            ..
        } = client.start_backfill(&job, &request).await?;
        print_launches(&job, backfill, &times)?;
        let dates = dates
            .map(|[first, last]| format!(", with STAGGER_DATE from {first} to {last}"))
            .unwrap_or_default();
        let repeat_summary = if repeated > 0 {
            format!("; {repeated} already succeeded or are in progress (--missing excludes them)")
        } else if !active_times.is_empty() {
            format!(", excluding {} in progress or unknown", active_times.len())
        } else {
            String::new()
        };
        print_message(format!(
            "{} {}{dates}{repeat_summary}",
            if dry_run { "would backfill" } else { "backfilling" },
            format_count(times.len(), "time")
        ));
        if !tasks.is_empty() {
            let names = Vec::from_iter(tasks.iter().map(TaskName::as_str));
            print_message(format!("tasks that run: {}", names.join(", ")));
        }
        for backfill in &downstream {
            print_launches(&backfill.job, backfill.backfill, &backfill.times)?;
            print_message(format_downstream_summary(backfill));
        }
        for team in other_teams {
            print_message(format!(
                "excluded: team {team} has downstream jobs: backfill them with that team's token"
            ));
        }
        for upstream in &missing_upstreams {
            print_message(format_upstream_warning(upstream));
        }
        if let Some(number) = backfill.filter(|_| wait) {
            watch_progress(&client, &job, number).await?;
        }
        for DownstreamBackfill { job, backfill, .. } in downstream.iter().filter(|_| wait) {
            if let Some(number) = backfill {
                print_message(format!("waiting for backfill {number} of {job}"));
                watch_progress(&client, job, *number).await?;
            }
        }
        if wait {
            wait_for_active_launches(&client, &job, &active_times).await?;
        }
        Ok(())
    }
}

/// `backfill` is `None` for a dry run.
fn print_launches(job: &JobName, backfill: Option<u64>, times: &[Timestamp]) -> Result<()> {
    let suffix = backfill.map(|number| LaunchSuffix { number, cause: LaunchCause::Backfill });
    times.iter().try_for_each(|&scheduled_at| {
        print_line(LaunchName { job: job.clone(), scheduled_at, suffix })
    })
}

fn format_downstream_summary(backfill: &DownstreamBackfill) -> String {
    let DownstreamBackfill { job, times, dates: [first, last], is_paused, .. } = backfill;
    let pause = if *is_paused { format!(", after `stagger resume {job}`") } else { String::new() };
    format!(
        "downstream: {} of {job}, with STAGGER_DATE from {first} to {last}{pause}",
        format_count(times.len(), "time")
    )
}

fn format_upstream_warning(upstream: &MissingUpstream) -> String {
    let MissingUpstream { job, waiting_runs, first_date, last_date, .. } = upstream;
    format!(
        "warning: {} will wait for {job}, whose first missing STAGGER_DATE is {first_date}: run `stagger backfill {job} --from {first_date} --to {last_date} --missing`",
        format_count(*waiting_runs, "run")
    )
}

/// Waits for the `times` that `--missing` excluded as in progress, and fails unless all of them succeed.
async fn wait_for_active_launches(
    client: &ApiClient,
    job: &JobName,
    times: &[Timestamp],
) -> Result<()> {
    let Some((first, last)) = times.first().zip(times.last()) else { return Ok(()) };
    let request = BackfillRequest {
        from: first.to_string(),
        to: last.to_string(),
        missing: true,
        allow_incomplete_history: true,
        dry_run: true,
        ..Default::default()
    };
    loop {
        let plan = client.start_backfill(job, &request).await?;
        if let Some(launch) = plan.unknown_launches.first() {
            bail!(
                "the outcome of {launch} is unknown: use `stagger resolve` to record a verdict for each unknown task"
            );
        }
        if plan.active_times.is_empty() {
            ensure!(
                plan.times.is_empty(),
                "{} of job {job} from {first} to {last} did not succeed: see `stagger runs {job}`",
                format_count(plan.times.len(), "scheduled time")
            );
            return Ok(());
        }
        tokio::time::sleep(PLAN_POLL_INTERVAL).await;
    }
}

/// Prints a progress bar until backfill `number` finishes: redrawn on a terminal, and otherwise one line per 10% of progress.
async fn watch_progress(client: &ApiClient, job: &JobName, number: u64) -> Result<()> {
    let (mut last_decile, mut previous_finished_count, mut stalled_since) =
        (None, 0, Some(Instant::now()));
    loop {
        let BackfillStatus {
            total,
            open,
            unknown,
            succeeded,
            failed,
            cancelled,
            is_over,
            is_paused,
            ..
        } = client.get_backfill_status(number).await?;
        let finished_count = succeeded + failed + cancelled + unknown;
        let is_over = is_over || finished_count == total;
        let bar: String = (0..BAR_WIDTH)
            .map(|cell| if cell < finished_count * BAR_WIDTH / total { '█' } else { '·' })
            .collect();
        let text = format!("{bar} {finished_count}/{total}, {open} open, {failed} failed");
        let text = if cancelled > 0 { format!("{text}, {cancelled} cancelled") } else { text };
        if io::stderr().is_terminal() {
            write!(io::stderr(), "\r{text}\x1b[K{}", if is_over { "\n" } else { "" }).ok();
        } else if last_decile.replace(finished_count * 10 / total) != last_decile {
            print_message(text);
        }
        if is_over {
            ensure!(
                unknown == 0,
                "backfill {number} has {} with an unknown outcome, and {failed} failed: see `stagger runs {job} --state unknown`, and use `stagger resolve`",
                format_count(unknown as usize, "run")
            );
            ensure!(
                succeeded == total,
                "backfill {number} did not succeed: {failed} failed and {cancelled} were cancelled: see `stagger runs {job}`"
            );
            return Ok(());
        }
        if std::mem::replace(&mut previous_finished_count, finished_count) != finished_count {
            stalled_since = Some(Instant::now());
        } else if stalled_since.take_if(|since| since.elapsed() > STALL_THRESHOLD).is_some() {
            let explanation = client.explain_job(job).await?;
            let line_break = if io::stderr().is_terminal() { "\n" } else { "" };
            if is_paused {
                print_message(format!(
                    "{line_break}the job is paused: continue the backfill with `stagger resume {job}`"
                ));
            } else if explanation.wait_reason.is_some() {
                print_message(format!("{line_break}{}", format_explanation(&explanation)));
            }
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}
