//! Converts a crontab into a job file with equivalent behavior. Where cron implementations differ, cronie is the reference.

mod columns;
mod cutover;
mod job;
mod line;
mod naming;

use std::collections::BTreeMap;

use indexmap::IndexMap;
use serde::Serialize;
use stagger_model::{CatchupPolicy, OverlapPolicy, Team, Timestamp};
use stagger_timetable::SchedulePlanner;

use super::output::{ImportOutput, validate_job_file};
pub use cutover::{Cutover, find_latest_cutover_time};
use job::ImportedJob;
use line::CrontabLine;

/// Describes the crontab and the host that it is imported from.
pub struct CrontabImportOptions {
    /// Whether lines have a user column, as in `/etc/crontab`.
    pub has_user_column: bool,
    /// The owner of a crontab that has no user column.
    pub user: Option<String>,
    pub host: String,
    pub timezone: String,
    pub team: Team,
    pub cutover: Option<Cutover>,
}

#[derive(Serialize)]
struct ImportedJobFile<'a> {
    defaults: &'a ImportedDefaults<'a>,
    jobs: IndexMap<String, &'a ImportedJob>,
}

#[derive(Serialize)]
struct ImportedDefaults<'a> {
    timezone: &'a str,
    catchup: CatchupPolicy,
    overlap: OverlapPolicy,
    /// Cron skips commands that were due while its host was down, so such runs must not all start when the worker restarts.
    max_backlog: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    start: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    end: Option<Timestamp>,
    worker: BTreeMap<&'a str, &'a str>,
    /// Cron starts a command in the user's home directory.
    dir: &'a str,
    /// Cron lets background processes run to completion.
    background_timeout: &'a str,
}

/// A job, with the crontab line that it was built from.
struct CrontabEntry {
    line_index: usize,
    command_offset: usize,
    job: ImportedJob,
    column_warning: Option<String>,
}

/// Returns the job file and the crontab text. If `options.cutover` is set, each imported line of that text has a guard.
pub fn import_crontab(crontab: &str, options: &CrontabImportOptions) -> (ImportOutput, String) {
    // A concatenation of files can have a byte order mark on any line.
    let mut lines =
        Vec::from_iter(crontab.lines().map(|line| line.trim_start_matches('\u{feff}').to_owned()));
    let mut notes = Vec::new();
    let entries = read_entries(&lines, options, &mut notes);
    let jobs = Vec::from_iter(entries.iter().map(|entry| &entry.job));
    let names = naming::generate_job_names(&jobs, &options.team, &options.host);

    let defaults = &build_defaults(options);
    let mut file = ImportedJobFile { defaults, jobs: IndexMap::new() };
    for (name, CrontabEntry { line_index, command_offset, job, column_warning }) in
        names.into_iter().zip(&entries)
    {
        let single_job_file = ImportedJobFile { defaults, jobs: [(name, job)].into() };
        if let Err(reason) = validate_job_file(&single_job_file) {
            notes.push((line_index + 1, format!("not imported: {reason}")));
            continue;
        }
        file.jobs.extend(single_job_file.jobs);
        let warnings = [column_warning.as_deref(), job.get_warning(options.cutover.is_some())];
        notes
            .extend(warnings.into_iter().flatten().map(|warning| (line_index + 1, warning.into())));
        if let Some(cutover) = options.cutover {
            lines[*line_index] = cutover.add_cutover_guard(&lines[*line_index], *command_offset);
        }
    }
    notes.sort_by_key(|&(line_number, _)| line_number);
    (ImportOutput::from_job_file(&file, notes), lines.into_iter().map(|line| line + "\n").collect())
}

fn read_entries(
    lines: &[String],
    options: &CrontabImportOptions,
    notes: &mut Vec<(usize, String)>,
) -> Vec<CrontabEntry> {
    // Accumulates the variable assignments, which apply to all subsequent lines.
    let mut settings = ImportedJob::from_user(options.user.clone());
    let (mut entries, mut planner) = (Vec::new(), SchedulePlanner::default());
    for (line_index, text) in lines.iter().enumerate() {
        let note = line::parse_line(text, options.has_user_column).and_then(|line| match line {
            CrontabLine::Blank => Ok(None),
            CrontabLine::Assignment(name, value) => Ok(settings.apply_assignment(name, value)),
            CrontabLine::Command(command) => {
                entries.push(CrontabEntry {
                    line_index,
                    command_offset: command.command_offset,
                    column_warning: columns::check_columns(&command)?,
                    job: settings.build_job(command, &mut planner)?,
                });
                Ok(None)
            }
        });
        let note = note.unwrap_or_else(|reason| Some(format!("not imported: {reason}")));
        notes.extend(note.map(|note| (line_index + 1, note)));
    }
    entries
}

fn build_defaults(options: &CrontabImportOptions) -> ImportedDefaults<'_> {
    let (start, end) = options.cutover.map(Cutover::get_active_period).unwrap_or_default();
    ImportedDefaults {
        timezone: &options.timezone,
        catchup: CatchupPolicy::None,
        overlap: OverlapPolicy::Allow,
        max_backlog: 1,
        start,
        end,
        worker: [("host", options.host.as_str())].into(),
        dir: "~",
        background_timeout: "none",
    }
}
