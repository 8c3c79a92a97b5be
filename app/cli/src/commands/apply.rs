use std::fmt::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use stagger_api::{ApplyDiff, ApplyRequest, ChangeKind, PeakChange};
use stagger_jobfile::FieldChange;
use stagger_model::text::escape_text_for_terminal;
use stagger_model::{Team, format_duration};

use crate::connection::ConnectionFlags;
use crate::output::{
    OutputFlags, OutputFormat, print_line, print_message, print_warnings, select_columns,
};

#[derive(clap::Args)]
pub struct ApplyArgs {
    /// A YAML job file, or a directory of job files
    path: PathBuf,
    /// Show the diff without applying it
    #[arg(long)]
    dry_run: bool,
    /// Create new jobs in the paused state
    #[arg(long)]
    paused: bool,
    /// Reject jobs that do not belong to this team
    #[arg(long)]
    team: Option<Team>,
    /// Record where the files come from, such as the name of a repository
    #[arg(long, value_name = "NAME")]
    source: Option<String>,
    /// Remove the jobs and pools of this team and source that are not defined in the files
    #[arg(long)]
    prune: bool,
    /// Text to record in the audit table, such as the commit hash of the files
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
    #[command(flatten)]
    listing: OutputFlags,
    #[command(flatten)]
    connection: ConnectionFlags,
}

impl ApplyArgs {
    pub async fn apply_job_files(self) -> Result<()> {
        let Self { path, dry_run, paused, team, source, prune, note, listing, connection } = self;
        let files = super::check::read_job_files(&path)?;
        let request = ApplyRequest { files, dry_run, paused, team, prune, source, note };
        let diff = connection.create_client()?.apply_job_files(&request).await?;
        if listing.format != OutputFormat::Table {
            listing.print_rows(
                &diff.jobs,
                select_columns![job, change, schedule, next_at, offset_seconds],
            )?;
        } else if !diff.jobs.is_empty() || !diff.pools.is_empty() {
            print_line(format_diff(&diff).trim_end())?;
        }
        let print_summary = |text: String| match listing.format {
            OutputFormat::Table => print_line(text),
            _ => {
                print_message(text);
                Ok(())
            }
        };
        if let Some(delay) = &diff.longest_delay {
            let duration = format_seconds(delay.offset_seconds);
            print_summary(format!("longest delay: {duration}, for {}", delay.job))?;
        }
        if let Some(PeakChange { before, after, after_at }) = diff.peak {
            let time_suffix = if after > 0 { format!(", at {after_at}") } else { String::new() };
            print_summary(format!(
                "peak minute of the next 7 days: {before} -> {after} launches{time_suffix}"
            ))?;
        }
        print_warnings(&diff.warnings);
        print_message(format!(
            "{}{}",
            format_diff_summary(&diff),
            if dry_run { " (dry run: nothing was changed)" } else { "" }
        ));
        Ok(())
    }
}

pub fn format_diff_summary(
    ApplyDiff { added, changed, removed, unchanged, .. }: &ApplyDiff,
) -> String {
    format!("{added} added, {changed} changed, {removed} removed, {unchanged} unchanged")
}

pub fn format_diff(diff: &ApplyDiff) -> String {
    let width = diff.jobs.iter().map(|job| job.job.as_str().len()).max().unwrap_or(0);
    let mut text = String::new();
    for pool in &diff.pools {
        append_change(
            &mut text,
            pool.change,
            &format!("pool {}  {} slots, of team {}", pool.pool, pool.slots, pool.team),
            &pool.fields,
        );
    }
    for job in &diff.jobs {
        let next_launch_suffix =
            job.next_at.map(|at| format!("  next at {at}")).unwrap_or_default();
        let delay = job.offset_seconds.filter(|&seconds| seconds > 0).map(format_seconds);
        let delay_suffix = delay.map_or_default(|delay| format!("  delayed by {delay}"));
        append_change(
            &mut text,
            job.change,
            &format!(
                "{:width$}  {}{next_launch_suffix}{delay_suffix}",
                job.job,
                job.schedule.as_deref().unwrap_or("(no schedule)")
            ),
            &job.fields,
        );
    }
    match diff.added + diff.changed + diff.removed - diff.jobs.len() {
        0 => text,
        omitted_count => format!("{text}and {omitted_count} more\n"),
    }
}

fn format_seconds(seconds: u64) -> String {
    format_duration(Duration::from_secs(seconds))
}

fn append_change(text: &mut String, change: ChangeKind, heading: &str, fields: &[FieldChange]) {
    let sign = match change {
        ChangeKind::Added => '+',
        ChangeKind::Changed => '~',
        ChangeKind::Removed => '-',
    };
    writeln!(text, "{sign} {heading}").ok();
    for field in fields {
        let [from, to] = [&field.from, &field.to].map(|value| value.as_deref().unwrap_or("(none)"));
        writeln!(
            text,
            "    {}",
            escape_text_for_terminal(&format!("{}: {from} -> {to}", field.key))
        )
        .ok();
    }
}
