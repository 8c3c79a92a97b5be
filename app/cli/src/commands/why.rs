use anyhow::Result;
use stagger_api::{Blocker, CauseResponse, JobExplanationResponse, TaskOutcome};
use stagger_model::text::{escape_text_for_terminal, format_count};

use super::target::RunTarget;
use crate::connection::ConnectionFlags;
use crate::output::{OutputFlags, OutputFormat, print_line, select_columns};

#[derive(clap::Args)]
pub struct ExplainJobArgs {
    /// A job, or one of its runs
    #[arg(value_name = "JOB|LAUNCH")]
    target: RunTarget,
    #[command(flatten)]
    listing: OutputFlags,
    #[command(flatten)]
    connection: ConnectionFlags,
}

impl ExplainJobArgs {
    pub async fn explain_job(self) -> Result<()> {
        let client = self.connection.create_client()?;
        let explanation = match &self.target {
            RunTarget::Job(job) => client.explain_job(job).await?,
            RunTarget::Launch(launch) => client.explain_run(launch).await?,
        };
        if self.listing.format != OutputFormat::Table {
            return self.listing.print_rows(
                [explanation],
                select_columns![job, launch, wait_reason, reason, remedy],
            );
        }
        print_line(format_explanation(&explanation))?;
        print_blockers(&explanation)?;
        let lines = [format_task_outcomes(&explanation), format_causes(&explanation)].concat();
        lines.iter().try_for_each(|line| print_line(escape_text_for_terminal(line)))
    }
}

fn format_task_outcomes(explanation: &JobExplanationResponse) -> Vec<String> {
    let tasks = &explanation.unsuccessful_tasks;
    let mut lines = Vec::from_iter((!tasks.is_empty()).then(|| "unsuccessful tasks:".to_owned()));
    for TaskOutcome { task, state, reason, caused_by, .. } in tasks {
        let cause = match (caused_by, reason) {
            (Some(origin), _) => format!(", because of {origin}"),
            (None, reason) => reason.as_ref().map_or_default(|reason| format!(" ({reason})")),
        };
        lines.push(format!("  {task}: {state}{cause}"));
    }
    if let count @ 1.. = explanation.unsuccessful_task_count.saturating_sub(tasks.len()) {
        lines.push(format!("  and {}: see `stagger show`", format_count(count, "other task")));
    }
    lines
}

fn format_causes(
    JobExplanationResponse { causes, cause_count, .. }: &JobExplanationResponse,
) -> Vec<String> {
    let Some((root_cause, waiting_runs)) = causes.split_last() else { return Vec::new() };
    let format_cause = |CauseResponse { job, launch, owner, reason, .. }: &CauseResponse| {
        let name = launch.as_ref().map_or_else(|| job.to_string(), ToString::to_string);
        let owner = owner.as_ref().map_or_default(|owner| format!(" (owner: {owner})"));
        format!("  {name}{owner}: {reason}")
    };
    let mut lines = vec!["caused by:".to_owned()];
    lines.extend(waiting_runs.iter().map(format_cause));
    if let count @ 1.. = cause_count.saturating_sub(causes.len()) {
        lines.push(format!("  ({} omitted)", format_count(count, "other waiting run")));
    }
    lines.push(format_cause(root_cause));
    lines.extend(root_cause.remedies.iter().map(|remedy| format!("    {}", remedy.text)));
    lines
}

/// Prints nothing if the explanation's reason already includes that of the only blocker.
fn print_blockers(
    JobExplanationResponse { reason, blockers, blocker_count, .. }: &JobExplanationResponse,
) -> Result<()> {
    if let [blocker] = &blockers[..]
        && reason.contains(&blocker.reason)
    {
        return Ok(());
    }
    for Blocker { task, task_count, reason, .. } in blockers {
        let other_tasks = match task_count.saturating_sub(1) {
            0 => String::new(),
            count => format!(" and {}", format_count(count, "other task")),
        };
        print_line(format!("  {task}{other_tasks}: {}", escape_text_for_terminal(reason)))?;
    }
    match blocker_count.saturating_sub(blockers.len()) {
        0 => Ok(()),
        count => print_line(format!("  and {}", format_count(count, "other blocker"))),
    }
}

pub(super) fn format_explanation(
    JobExplanationResponse { job, launch, reason, remedy, .. }: &JobExplanationResponse,
) -> String {
    let subject = launch.as_ref().map_or_else(|| job.to_string(), ToString::to_string);
    let remedy = remedy.as_ref().map_or_default(|remedy| format!("; {remedy}"));
    escape_text_for_terminal(&format!("{subject}: {reason}{remedy}.")).to_string()
}
