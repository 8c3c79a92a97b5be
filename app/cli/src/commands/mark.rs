use anyhow::Result;
use stagger_api::{MarkRequest, MarkResponse};
use stagger_model::text::{escape_text_for_terminal, format_count};
use stagger_model::{MAIN_TASK, MarkState, TaskName};

use super::target::RunSelector;
use crate::connection::ConnectionFlags;
use crate::output::{print_line, print_message};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  stagger mark sales.nightly@2027-01-02T23:00:00Z --task load --succeeded --note 'loaded by hand'
  stagger mark sales.nightly --date 2027-01-02 --task load --item eu --skipped --dry-run")]
#[command(group = clap::ArgGroup::new("state").required(true))]
pub struct MarkArgs {
    #[command(flatten)]
    run: RunSelector,
    /// The task to mark
    #[arg(long, default_value = MAIN_TASK)]
    task: TaskName,
    /// Mark only this item of the task
    #[arg(long)]
    item: Option<String>,
    /// Mark it as succeeded
    #[arg(long, group = "state")]
    succeeded: bool,
    /// Mark it as skipped
    #[arg(long, group = "state")]
    skipped: bool,
    /// Mark it as failed
    #[arg(long, group = "state")]
    failed: bool,
    /// Text to record in the reason and in the audit log
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
    /// Describe the effect of the mark, without recording it
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    connection: ConnectionFlags,
}

impl MarkArgs {
    pub async fn mark_task(self) -> Result<()> {
        let Self { run, task, item, note, dry_run, .. } = self;
        let state = match (self.succeeded, self.skipped) {
            (true, _) => MarkState::Succeeded,
            (_, true) => MarkState::Skipped,
            _ => MarkState::Failed,
        };
        let client = self.connection.create_client()?;
        let launch = run.resolve_launch(&client).await?;
        let label = format!("{task}{}", item.as_ref().map_or_default(|item| format!("[{item}]")));
        let request = MarkRequest { task, item, state, note, dry_run, expected_digest: None };
        let MarkResponse {
            try_number,
            stopped_attempts,
            released_tasks,
            unexecuted_tasks,
            run_state,
            warnings,
            ..
        } = client.mark_task(&launch, &request).await?;

        warnings.iter().for_each(|warning| print_message(format!("excluded: {warning}")));
        let verb = if dry_run { "would mark" } else { "marked" };
        print_line(escape_text_for_terminal(&format!(
            "{verb} {label} of {launch} as {state}, in try {try_number}"
        )))?;
        if stopped_attempts > 0 {
            print_line(format!(
                "stops first: {}",
                format_count(stopped_attempts, "running attempt")
            ))?;
        }
        for (heading, tasks) in [("released", released_tasks), ("not executed", unexecuted_tasks)] {
            if !tasks.is_empty() {
                let names = Vec::from_iter(tasks.iter().map(TaskName::as_str));
                print_line(format!("{heading}: {}", names.join(", ")))?;
            }
        }
        print_line(format!("run state after the mark: {run_state}"))
    }
}
