use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, ensure};
use stagger_api::{RerunRequest, RerunResponse};
use stagger_model::text::format_count;
use stagger_model::{PoolName, RunState, TaskName, Team, parse_duration};

use super::job_control::{ParamFlags, wait_for_success};
use super::target::{RunTarget, parse_date};
use crate::connection::ConnectionFlags;
use crate::output::{print_line, print_message};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  stagger rerun sales.nightly@2027-01-02T23:00:00Z
  stagger rerun sales.nightly@2027-01-02T23:00:00Z --task load --item eu
  stagger rerun sales.nightly --date 2027-01-02 --all --downstream
  stagger rerun sales.nightly --from 2026-12-01 --to 2026-12-10 --task load --descendants
  stagger rerun --team sales --from 2026-12-01 --to 2026-12-10 --all --downstream --dry-run
  stagger rerun --state failed --pool warehouse --since 2h")]
pub struct RerunArgs {
    #[arg(value_name = "LAUNCH|JOB")]
    target: Option<RunTarget>,
    /// Select only this team's runs
    #[arg(long)]
    team: Option<Team>,
    /// Select the job's runs with this STAGGER_DATE
    #[arg(long, value_name = "D", value_parser = parse_date)]
    date: Option<jiff::civil::Date>,
    /// Select runs with this STAGGER_DATE or a later one
    #[arg(long, value_name = "D", value_parser = parse_date)]
    from: Option<jiff::civil::Date>,
    /// Select runs with this STAGGER_DATE or an earlier one
    #[arg(long, value_name = "D", value_parser = parse_date)]
    to: Option<jiff::civil::Date>,
    /// Select runs whose latest try has this state: failed, cancelled or succeeded
    #[arg(long)]
    state: Option<RunState>,
    /// Select runs with a task in this pool; with --state failed, runs with a failed task in this pool
    #[arg(long)]
    pool: Option<PoolName>,
    /// Select runs that finished within this duration
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    since: Option<Duration>,
    /// Rerun all tasks, including those that succeeded
    #[arg(long, conflicts_with = "task")]
    all: bool,
    /// Rerun only this task; repeat the flag for several tasks
    #[arg(long)]
    task: Vec<TaskName>,
    /// With one --task, rerun only this item
    #[arg(long, requires = "task")]
    item: Option<String>,
    #[command(flatten)]
    params: ParamFlags,
    /// With --task, omit the tasks that succeeded, and the items that succeeded unless a task that they need runs again
    #[arg(long, requires = "task")]
    skip_succeeded: bool,
    /// With --task, also rerun the dependent tasks of the same run
    #[arg(long, requires = "task")]
    descendants: bool,
    /// Also rerun dependent tasks, and the dependent runs of other jobs
    #[arg(long)]
    downstream: bool,
    /// Record a successful try without running any task, which unblocks dependent runs
    #[arg(long, conflicts_with_all = ["all", "task", "downstream"])]
    mark_succeeded: bool,
    /// List the runs and tasks that would be rerun, without rerunning them
    #[arg(long, conflicts_with = "wait")]
    dry_run: bool,
    /// Wait for the runs to finish, and exit with an error unless all succeed
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    connection: ConnectionFlags,
}

impl RerunArgs {
    pub async fn start_rerun(self) -> Result<()> {
        let Self { date, state, all, downstream, mark_succeeded, dry_run, wait, .. } = self;
        let (launch, job) = match self.target {
            Some(RunTarget::Launch(launch)) => (Some(launch), None),
            Some(RunTarget::Job(job)) => (None, Some(job)),
            None => (None, None),
        };
        let request = RerunRequest {
            launch,
            job,
            team: self.team,
            item: self.item,
            params: self.params.into_params(),
            date,
            from: self.from,
            to: self.to,
            state,
            pool: self.pool,
            since: self.since.map(|since| stagger_system::get_current_time() - since),
            all,
            tasks: Some(BTreeSet::from_iter(self.task)).filter(|tasks| !tasks.is_empty()),
            skip_succeeded: self.skip_succeeded,
            descendants: self.descendants,
            downstream,
            mark_succeeded,
            dry_run,
            ..RerunRequest::default()
        };
        ensure!(
            request.has_run_selector(),
            "no runs selected: pass a LAUNCH, or --state, or a JOB or --team with --date, --from, --to or --since"
        );
        let client = self.connection.create_client()?;
        let RerunResponse { runs, left_out } = client.start_rerun(&request).await?;
        left_out.iter().for_each(|reason| print_message(format!("excluded: {reason}")));
        for run in &runs {
            let tasks: Vec<_> = run.tasks.iter().map(TaskName::as_str).collect();
            if dry_run {
                print_line(format!("{}  {}", run.launch, tasks.join(", ")))?
            } else {
                print_line(&run.launch)?
            }
        }
        let task_count = format_count(runs.iter().map(|run| run.tasks.len()).sum(), "task");
        let run_count = format_count(runs.len(), "run");
        print_message(match (mark_succeeded, dry_run) {
            (true, true) => format!("would mark {run_count} as succeeded"),
            (true, false) => format!("marked {run_count} as succeeded"),
            (false, true) => format!("would rerun {task_count} of {run_count}"),
            (false, false) => format!("rerunning {task_count} of {run_count}"),
        });
        match runs.iter().filter(|run| run.is_open).count() {
            0 => {}
            open_count => print_message(format!(
                "{} still open: the tasks run again within the current try, with their current definition, and other tasks are unaffected",
                format_count(open_count, "run")
            )),
        }
        for run in runs.iter().filter(|_| wait) {
            wait_for_success(&client, &run.launch).await?;
        }
        Ok(())
    }
}
