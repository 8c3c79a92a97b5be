use std::borrow::Cow;

use stagger_model::JobRow;

use super::{JOB_DESCRIPTION, TEAM_DESCRIPTION, borrow_text, format_text};
use crate::column::ColumnAccessor::{Boolean, Double, Integer, Keyword, Name, Text, Time};
use crate::column::{ColumnDefinition, TableDefinition};
use crate::source::TableSource;

#[rustfmt::skip]
pub(crate) static JOBS: TableSource<JobRow> = TableSource {
    list_open_rows: |state, job| state.iter_jobs(job),
    get_finalized_row: |_| None,
    table: TableDefinition { name: "jobs", description: "One row for each job, with its current definition and state.", columns: &[
        ColumnDefinition("job", Name(|row| Some(row.job.as_str())), JOB_DESCRIPTION),
        ColumnDefinition("team", Name(|row| Some(row.job.get_team())), TEAM_DESCRIPTION),
        ColumnDefinition("schedule", Text(|row| row.spec.timing.format_schedules().map(Cow::Owned)), "the schedule expressions, joined by ` \\| `; null if the job has no schedule"),
        ColumnDefinition("timezone", Text(|row| borrow_text(row.spec.timing.get_timezone())), "the time zone in which the schedule is evaluated"),
        ColumnDefinition("spread", Text(|row| format_text(row.spec.timing.spread?)), "`auto`, or the spread window"),
        ColumnDefinition("offset_seconds", Integer(|row| row.offset.as_secs().try_into().ok()), "the delay between a scheduled time and its launch"),
        ColumnDefinition("placement", Keyword(|row| Some(row.placement.as_str())), "the same values as `launches.placement`"),
        ColumnDefinition("catchup", Text(|row| borrow_text(row.spec.catchup.as_str())), "the `catchup` policy from the job file"),
        ColumnDefinition("overlap", Text(|row| borrow_text(row.spec.overlap.as_str())), "the `overlap` policy from the job file"),
        ColumnDefinition("run", Text(|row| if let [task] = &*row.spec.pipeline.as_ref()?.tasks && !task.is_join() { format_text(&task.process.run) } else { None }), "the command, if the job has exactly one task"),
        ColumnDefinition("tasks", Integer(|row| Some(row.spec.pipeline.as_ref().map_or(0, |pipeline| pipeline.tasks.len() as i64))), "the number of tasks; 0 if the job only publishes launches"),
        ColumnDefinition("deadline_seconds", Double(|row| Some(row.spec.deadline?.as_secs_f64())), "the `deadline` from the job file"),
        ColumnDefinition("paused", Boolean(|row| row.paused), "whether the job is paused, so that its scheduled times are skipped"),
        ColumnDefinition("next_scheduled_at", Time(|row| row.next_scheduled_at), "the next scheduled time; null while the job is paused"),
        ColumnDefinition("next_at", Time(|row| row.next_at), "the next launch time: `next_scheduled_at` plus the spread offset"),
        ColumnDefinition("source", Text(|row| borrow_text(row.spec.source.as_ref()?)), "the `--source` with which the job was applied"),
        ColumnDefinition("description", Text(|row| borrow_text(row.spec.get_metadata().description.as_ref()?)), "the `description` from the job file"),
        ColumnDefinition("owner", Text(|row| borrow_text(row.spec.get_metadata().owner.as_ref()?)), "the `owner` from the job file"),
        ColumnDefinition("tags", Text(|row| row.spec.get_metadata().format_tags().map(Cow::Owned)), "the `tags` from the job file, joined by commas"),
        ColumnDefinition("runbook_url", Text(|row| borrow_text(row.spec.get_metadata().runbook_url.as_ref()?)), "the `runbook_url` from the job file"),
        ColumnDefinition("paused_at", Time(|row| Some(row.pause.as_ref()?.at)), "when a user paused the job; null if it is not paused, or if an apply or a restore paused it"),
        ColumnDefinition("paused_by", Text(|row| borrow_text(&row.pause.as_ref()?.actor)), "the token or user that paused the job"),
        ColumnDefinition("pause_note", Text(|row| borrow_text(row.pause.as_ref()?.note.as_ref()?)), "the `--note` of the pause"),
        ColumnDefinition("max_active_runs", Integer(|row| row.spec.get_max_active_runs().map(i64::from)), "the `max_active_runs` from the job file"),
        ColumnDefinition("run_timeout_seconds", Double(|row| Some(row.spec.pipeline.as_ref()?.get_run_timeout()?.as_secs_f64())), "the `run_timeout` from the job file"),
    ]},
};
