use std::borrow::Cow;

use arrow::error::ArrowError;
use stagger_model::lookup::RunRecord;
use stagger_model::{HistoryEvent, Reason, RunParameters, RunRow, Timestamp, TryRecord};

use super::{
    JOB_DESCRIPTION, LAUNCH_DESCRIPTION, REASON_DESCRIPTION, SCHEDULED_AT_DESCRIPTION,
    TEAM_DESCRIPTION, TRY_DESCRIPTION, borrow_text, format_text,
};
use crate::column::ColumnAccessor::{self, Integer, Keyword, Name, Text, Time};
use crate::column::{ColumnDefinition, TableDefinition};
use crate::decode::{DecodeRow, StoredRow, create_decode_error};
use crate::source::TableSource;

#[rustfmt::skip]
pub(crate) static RUNS: TableSource<RunRow> = TableSource {
    list_open_rows: |state, job| state.iter_runs(job),
    get_finalized_row: |event| if let HistoryEvent::Run(row) = event { Some(row) } else { None },
    table: TableDefinition { name: "runs", description: "One row for each try of a launch that has tasks.", columns: &[
        ColumnDefinition("launch", ColumnAccessor::Launch(|row| row.launch.suffix), LAUNCH_DESCRIPTION),
        ColumnDefinition("job", Name(|row| Some(row.launch.job.as_str())), JOB_DESCRIPTION),
        ColumnDefinition("team", Name(|row| Some(row.launch.job.get_team())), TEAM_DESCRIPTION),
        ColumnDefinition("try", Integer(|row| Some(row.try_number.into())), TRY_DESCRIPTION),
        ColumnDefinition("state", Keyword(|row| Some(row.state.as_str())), "`queued`, `running`, `succeeded`, `failed`, `cancelled` or `unknown`"),
        ColumnDefinition("scheduled_at", Time(|row| Some(row.launch.scheduled_at)), SCHEDULED_AT_DESCRIPTION),
        ColumnDefinition("interval_start", Time(|row| Some(row.interval_start)), "the value of `STAGGER_INTERVAL_START`"),
        ColumnDefinition("date", Text(|row| format_text(row.date)), "the value of `STAGGER_DATE`"),
        ColumnDefinition("params", Text(|row| row.format_params().map(Cow::Owned)),
            "the values of the run's parameters, including defaults, as JSON"),
        ColumnDefinition("message", Text(|row| borrow_text(row.message.as_ref()?)), "the body of the message that launched the run"),
        ColumnDefinition("queued_at", Time(|row| Some(row.queued_at)), "when the run was launched or rerun"),
        ColumnDefinition("started_at", Time(|row| row.started_at), "when the run's first attempt was leased"),
        ColumnDefinition("finished_at", Time(|row| row.finished_at), "when the leader recorded the end of the run"),
        ColumnDefinition("reason", Text(|row| Some(row.reason.as_ref()?.to_string().into())), REASON_DESCRIPTION),
    ]},
};

impl DecodeRow for RunRow {
    const TABLE: &str = RUNS.table.name;

    fn decode_row(row: StoredRow) -> Result<Self, ArrowError> {
        Ok(Self {
            launch: row.get_launch()?,
            try_number: row.get_value("try")?,
            state: row.get_value("state")?,
            interval_start: row.get_value("interval_start")?,
            date: row.get_value("date")?,
            params: decode_params(row)?,
            message: row.get_value("message")?,
            queued_at: row.get_value("queued_at")?,
            started_at: row.get_value("started_at")?,
            finished_at: row.get_value("finished_at")?,
            reason: row.get_value::<Option<String>>("reason")?.map(Reason::Text),
        })
    }
}

impl DecodeRow for RunRecord {
    const TABLE: &str = RUNS.table.name;
    const COLUMNS: Option<&[&str]> = Some(&[
        "launch",
        "try",
        "state",
        "interval_start",
        "date",
        "params",
        "message",
        "queued_at",
        "finished_at",
    ]);

    fn decode_row(row: StoredRow) -> Result<Self, ArrowError> {
        Ok(Self {
            launch: row.get_launch()?,
            try_number: row.get_value("try")?,
            state: row.get_value("state")?,
            interval_start: row.get_value("interval_start")?,
            date: row.get_value("date")?,
            params: decode_params(row)?,
            message: row.get_value("message")?,
            queued_at: row.get_value("queued_at")?,
            finished_at: row.get_value("finished_at")?,
        })
    }
}

impl DecodeRow for TryRecord {
    const TABLE: &str = RUNS.table.name;
    const COLUMNS: Option<&[&str]> = Some(&["launch", "try", "state", "queued_at", "finished_at"]);

    fn decode_row(row: StoredRow) -> Result<Self, ArrowError> {
        Ok(Self {
            launch: row.get_launch()?,
            try_number: row.get_value("try")?,
            state: row.get_value("state")?,
            queued_at: row.get_value("queued_at")?,
            is_finished: row.find_value::<Timestamp>("finished_at").is_some(),
        })
    }
}

fn decode_params(row: StoredRow) -> Result<RunParameters, ArrowError> {
    let params = row.find_text("params").map(serde_json::from_str).transpose();
    params.map(Option::unwrap_or_default).map_err(|error| {
        let (line, column) = (error.line(), error.column());
        let cause = format!(
            "invalid JSON at line {line}, column {column}: expected an object of parameters"
        );
        create_decode_error("params", &cause)
    })
}
