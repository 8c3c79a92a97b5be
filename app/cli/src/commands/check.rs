use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use jiff::civil::{Date, Weekday};
use jiff::tz::Offset;
use serde::Serialize;
use stagger_jobfile::{SourceFile, read_sources_with_calendars};
use stagger_model::text::{escape_text_for_terminal, format_count};
use stagger_model::{JobName, Team, Timestamp};
use stagger_timetable::SchedulePlanner;

use crate::output::{OutputFlags, print_message, print_warnings, select_columns};

#[derive(clap::Args)]
pub struct CheckArgs {
    /// A YAML job file, or a directory of job files
    path: PathBuf,
    /// Reject jobs that do not belong to this team
    #[arg(long)]
    team: Option<Team>,
    #[command(flatten)]
    listing: OutputFlags,
}

#[derive(Serialize)]
struct JobValidationRow<'a> {
    job: &'a JobName,
    schedule: Option<String>,
    timezone: &'a str,
    next_at: Option<Timestamp>,
}

pub fn read_job_files(path: &Path) -> Result<Vec<SourceFile>> {
    let files = stagger_jobfile::find_files(path)
        .with_context(|| format!("cannot read job files from {}", path.display()))?;
    ensure!(!files.is_empty(), "no .yaml or .yml file found in {}", path.display());
    Ok(read_sources_with_calendars(&files, |_| {})?)
}

/// States how many days from Monday to Friday the calendar has in `year` and in the following year.
fn describe_calendar(name: &str, days: &BTreeSet<Date>, year: i16) -> String {
    let weekdays =
        days.iter().filter(|day| !matches!(day.weekday(), Weekday::Saturday | Weekday::Sunday));
    let count_weekdays = |year| weekdays.clone().filter(|day| day.year() == year).count();
    format!(
        "calendar `{}` excepts {} in {year}, and {} in {}",
        escape_text_for_terminal(name),
        format_count(count_weekdays(year), "weekday"),
        count_weekdays(year + 1),
        year + 1
    )
}

impl CheckArgs {
    pub fn check_job_files(self) -> Result<()> {
        let sources = read_job_files(&self.path)?;
        let definitions = stagger_jobfile::load_definitions(&sources, self.team.as_ref())?;
        let (jobs, unresolved_references) =
            (&definitions.jobs, Vec::from_iter(definitions.find_unresolved_references()));
        if !unresolved_references.is_empty() {
            print_message(format!(
                "references not defined in these files, which `apply` requires to exist in the cluster: {}",
                unresolved_references.join(", ")
            ));
        }
        let (mut planner, now) = (SchedulePlanner::default(), stagger_system::get_current_time());
        let rows = jobs.iter().map(|(job, spec)| {
            let next_at = planner
                .build_plan(job, &spec.timing)?
                .find_next_occurrence(now)
                .map(|next| next.planned_at);
            Ok(JobValidationRow {
                job,
                schedule: spec.timing.format_schedules(),
                timezone: spec.timing.get_timezone(),
                next_at,
            })
        });
        let rows = rows.collect::<Result<Vec<_>>>()?;
        self.listing.print_rows(rows, select_columns![job, schedule, timezone, next_at])?;
        for (name, days) in &definitions.calendars {
            print_message(describe_calendar(
                name,
                days,
                Offset::UTC.to_datetime(now.to_jiff()).year(),
            ));
        }
        let warnings = definitions.collect_warnings(None, now);
        print_warnings(&warnings);
        let result = match warnings.len() {
            0 => "no problems".into(),
            warning_count => format_count(warning_count, "warning"),
        };
        print_message(format!(
            "{} in {}, and {result}",
            format_count(jobs.len(), "job"),
            format_count(sources.len(), "file")
        ));
        Ok(())
    }
}
