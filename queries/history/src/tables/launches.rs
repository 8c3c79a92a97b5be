use arrow::error::ArrowError;
use stagger_model::{
    HistoryEvent, Launch, LaunchName, LaunchRow, PublishStatus, SkippedLaunchRange, Timestamp,
};

use super::{JOB_DESCRIPTION, TEAM_DESCRIPTION};
use crate::column::ColumnAccessor::{self, Integer, Keyword, Name, Time};
use crate::column::{ColumnDefinition, TableDefinition};
use crate::decode::{DecodeRow, StoredRow};
use crate::source::TableSource;

/// `LAUNCHED` and `SKIPPED` are the values of the column `outcome`.
pub(crate) const LAUNCHED: &str = "launched";
pub(crate) const SKIPPED: &str = "skipped";
/// The `reason` of a launch that the stream may lack.
pub(crate) const UNCONFIRMED: &str = "unconfirmed";

fn match_launch_row<'a, T>(
    row: &'a LaunchRow,
    on_launch: fn(&'a Launch, PublishStatus) -> T,
    on_skip: fn(&'a SkippedLaunchRange) -> T,
) -> T {
    match row {
        LaunchRow::Launched(launch, publication) => on_launch(launch, *publication),
        LaunchRow::Skipped(skip) => on_skip(skip),
    }
}

fn get_stored_publication(row: &LaunchRow) -> Option<(u64, Timestamp)> {
    match row {
        LaunchRow::Launched(_, PublishStatus::Stored { sequence, at }) => Some((*sequence, *at)),
        _ => None,
    }
}

#[rustfmt::skip]
pub(crate) static LAUNCHES: TableSource<LaunchRow> = TableSource {
    list_open_rows: |state, _| state.iter_launches(),
    get_finalized_row: |event| if let HistoryEvent::Launch(row) = event { Some(row) } else { None },
    table: TableDefinition { name: "launches", description: "One row for each launch, and for each range of skipped times.", columns: &[
        ColumnDefinition("launch", ColumnAccessor::Launch(|row| match_launch_row(row, |launch, _| launch.name.suffix, |_| None)),
            "`JOB@TIME`, with the suffix `.tN`, `.mN` or `.bN` for a trigger, a message or a backfill; for a range, the name of its first scheduled time"),
        ColumnDefinition("job", Name(|row| Some(row.get_job_name().as_str())), JOB_DESCRIPTION),
        ColumnDefinition("team", Name(|row| Some(row.get_job_name().get_team())), TEAM_DESCRIPTION),
        ColumnDefinition("cause", Keyword(|row| Some(match_launch_row(row, |launch, _| launch.cause, |skip| skip.cause).as_str())),
            "`schedule`, `catchup` (later than `grace`), `trigger`, `message` or `backfill`"),
        ColumnDefinition("placement", Keyword(|row| Some(match_launch_row(row, |launch, _| launch.placement, |skip| skip.placement).as_str())),
            "`balanced` if `rebalance` assigned the offset, `hashed` if the job has `?` or `spread`, otherwise `fixed`"),
        ColumnDefinition("scheduled_at", Time(|row| Some(match_launch_row(row, |launch, _| launch.name.scheduled_at, |skip| skip.first))),
            "the scheduled time; for a range, the first scheduled time"),
        ColumnDefinition("last_scheduled_at", Time(|row| Some(match_launch_row(row, |launch, _| launch.name.scheduled_at, |skip| skip.last))),
            "equal to `scheduled_at`; for a range, the last scheduled time"),
        ColumnDefinition("planned_at", Time(|row| Some(match_launch_row(row, |launch, _| launch.planned_at, |skip| skip.planned_at))),
            "`scheduled_at` plus the spread offset"),
        ColumnDefinition("launched_at", Time(|row| match_launch_row(row, |launch, _| Some(launch.launched_at), |_| None)), "when the leader started the launch"),
        ColumnDefinition("published_at", Time(|row| Some(get_stored_publication(row)?.1)), "when the leader received confirmation that the stream stored the launch message"),
        ColumnDefinition("sequence", Integer(|row| get_stored_publication(row)?.0.try_into().ok()), "the launch message's sequence number in the stream"),
        ColumnDefinition("outcome", Keyword(|row| Some(match_launch_row(row, |_, _| LAUNCHED, |_| SKIPPED))), "`launched` or `skipped`"),
        ColumnDefinition("reason", Keyword(|row| match_launch_row(row, |_, publication| (publication == PublishStatus::Unconfirmed).then_some(UNCONFIRMED), |skip| Some(skip.reason.as_str()))),
            "for a skip: `paused`, `late`, `backlog`, `overlap`, `memory_limit`, `excepted`, `removed` or `restored`. For a launch: `unconfirmed` if NATS lost data, so that consumers may have missed the launch"),
        ColumnDefinition("times", Integer(|row| match_launch_row(row, |_, _| 1, |skip| skip.skipped_count).try_into().ok()), "the number of scheduled times that the row represents"),
    ]},
};

/// Decodes a row whose `outcome` is [`LAUNCHED`].
impl DecodeRow for Launch {
    const TABLE: &str = LAUNCHES.table.name;
    const COLUMNS: Option<&[&str]> =
        Some(&["launch", "cause", "placement", "planned_at", "launched_at"]);

    fn decode_row(row: StoredRow) -> Result<Self, ArrowError> {
        Ok(Self {
            name: row.get_launch()?,
            cause: row.get_value("cause")?,
            placement: row.get_value("placement")?,
            planned_at: row.get_value("planned_at")?,
            launched_at: row.get_value("launched_at")?,
        })
    }
}

/// Decodes a row whose `outcome` is [`SKIPPED`].
impl DecodeRow for SkippedLaunchRange {
    const TABLE: &str = LAUNCHES.table.name;
    const COLUMNS: Option<&[&str]> = Some(&[
        "job",
        "cause",
        "reason",
        "placement",
        "scheduled_at",
        "last_scheduled_at",
        "times",
        "planned_at",
    ]);

    fn decode_row(row: StoredRow) -> Result<Self, ArrowError> {
        Ok(Self {
            job: row.get_value("job")?,
            cause: row.get_value("cause")?,
            reason: row.get_value("reason")?,
            placement: row.get_value("placement")?,
            first: row.get_value("scheduled_at")?,
            last: row.get_value("last_scheduled_at")?,
            skipped_count: row.get_value("times")?,
            planned_at: row.get_value("planned_at")?,
        })
    }
}

impl DecodeRow for LaunchName {
    const TABLE: &str = LAUNCHES.table.name;
    const COLUMNS: Option<&[&str]> = Some(&["launch"]);

    fn decode_row(row: StoredRow) -> Result<Self, ArrowError> {
        row.get_launch()
    }
}
