//! Sets the `reason` of the launches that the stream lost after their rows were written, since history files are immutable.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringViewArray};
use stagger_model::{LostLaunchRange, Timestamp};

use super::{BatchColumns, get_value};
use crate::tables::UNCONFIRMED;

/// The columns of `launches`, other than `reason`, that [`build_reason_column`] reads.
pub(super) const PUBLICATION_COLUMNS: [&str; 2] = ["sequence", "published_at"];

pub(super) fn build_reason_column(launches: &RecordBatch, ranges: &[LostLaunchRange]) -> ArrayRef {
    let columns = BatchColumns(launches);
    let (sequences, publish_times) =
        (columns.get_integer_column("sequence"), columns.get_time_column("published_at"));
    let is_lost = |row| {
        get_value(sequences, row).zip(get_value(publish_times, row)).is_some_and(
            |(sequence, at)| {
                let (sequence, at) = (sequence.unsigned_abs(), Timestamp::from_micros(at));
                ranges.iter().any(|range| range.contains_launch(sequence, at))
            },
        )
    };
    let reasons = columns.get_text_column("reason").iter().enumerate();
    let reasons =
        reasons.map(|(row, reason)| reason.or_else(|| is_lost(row).then_some(UNCONFIRMED)));
    Arc::new(reasons.collect::<StringViewArray>())
}
