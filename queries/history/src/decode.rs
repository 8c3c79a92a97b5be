//! Decodes the rows of a record batch into the model's types.

use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::{Float64Type, Int64Type, TimestampMicrosecondType};
use arrow::error::ArrowError;
use foldhash::HashMap;
use stagger_model::{
    AttemptState, JobName, LaunchCause, LaunchName, LaunchSuffix, Placement, PoolName, RunState,
    SkipReason, TaskName, TaskOutput, TaskState, Timestamp, WaitReason,
};

/// A type that is decoded from one row of a table.
pub(crate) trait DecodeRow: Sized + Send {
    const TABLE: &str;
    /// The columns that `decode_row` reads, or `None` for all columns. `launch` implies `job` and `scheduled_at`.
    const COLUMNS: Option<&[&str]> = None;
    /// The text columns that order rows with equal times, in a table that has no `launch`.
    const TIE_COLUMNS: Option<&[&str]> = None;

    fn decode_row(row: StoredRow) -> Result<Self, ArrowError>;

    /// A type that is read in bulk overrides this to look up each column once for a batch, instead of once for each row.
    fn decode_rows(
        batch: &RecordBatch,
        indices: impl Iterator<Item = usize>,
    ) -> Result<Vec<Self>, ArrowError> {
        indices.map(|index| Self::decode_row(StoredRow { batch, index })).collect()
    }
}

/// One column of a batch.
pub(crate) struct StoredColumn<'a> {
    name: &'a str,
    array: &'a dyn Array,
}

impl<'a> StoredColumn<'a> {
    /// Panics if `batch` has no column `name`.
    pub fn new(batch: &'a RecordBatch, name: &'a str) -> Self {
        Self { name, array: batch[name].as_ref() }
    }

    pub fn get_value<T: DecodeValue>(&self, index: usize) -> Result<T, ArrowError> {
        T::decode_value(self.array, index).ok_or_else(|| {
            let type_name = std::any::type_name::<T>();
            create_decode_error(
                self.name,
                &format!("row {index} is null or is not a valid {type_name}"),
            )
        })
    }

    pub fn find_text(&self, index: usize) -> Option<&'a str> {
        find_text(self.array, index)
    }
}

/// One row of a batch whose `launch` column contains only suffixes. An accessor panics if the batch lacks its column.
#[derive(Clone, Copy)]
pub(crate) struct StoredRow<'a> {
    pub batch: &'a RecordBatch,
    pub index: usize,
}

pub(crate) fn create_decode_error(column: &str, cause: &str) -> ArrowError {
    ArrowError::ParseError(format!("cannot decode the history column `{column}`: {cause}"))
}

impl<'a> StoredRow<'a> {
    /// Returns `None` if the value is null or is not a valid `T`.
    pub fn find_value<T: DecodeValue>(self, column: &str) -> Option<T> {
        T::decode_value(&self.batch[column], self.index)
    }

    pub fn get_value<T: DecodeValue>(self, column: &str) -> Result<T, ArrowError> {
        StoredColumn::new(self.batch, column).get_value(self.index)
    }

    pub fn find_text(self, column: &str) -> Option<&'a str> {
        find_text(&self.batch[column], self.index)
    }

    pub fn get_launch(self) -> Result<LaunchName, ArrowError> {
        let (job, scheduled_at) = (self.get_value("job")?, self.get_value("scheduled_at")?);
        let launch = LaunchName { job, scheduled_at, suffix: None };
        match self.find_text("launch") {
            None => Ok(launch),
            Some(text) => match text.strip_prefix('.').and_then(LaunchSuffix::parse_suffix) {
                None => Err(create_decode_error(
                    "launch",
                    &format!("{text:?} is not a valid suffix for launch {launch}"),
                )),
                suffix => Ok(LaunchName { suffix, ..launch }),
            },
        }
    }

    pub fn format_launch(self, formatter: &mut LaunchNameFormatter) -> &str {
        let scheduled_at = self.find_value("scheduled_at").map_or(0, Timestamp::as_micros);
        formatter.format_name(
            self.find_text("job").unwrap_or_default(),
            scheduled_at,
            self.find_text("launch"),
        )
    }
}

/// Formats launch names from their stored parts. It caches formatted times, because many launches share a scheduled time.
#[derive(Default)]
pub(crate) struct LaunchNameFormatter {
    formatted_times: HashMap<i64, String>,
    name: String,
}

impl LaunchNameFormatter {
    pub fn format_name(&mut self, job: &str, scheduled_micros: i64, suffix: Option<&str>) -> &str {
        let time = self
            .formatted_times
            .entry(scheduled_micros)
            .or_insert_with(|| Timestamp::from_micros(scheduled_micros).to_string());
        self.name.clear();
        write!(self.name, "{job}@{time}{}", suffix.unwrap_or_default())
            .expect("writing to a String cannot fail");
        &self.name
    }
}

/// A type that is decoded from one element of a column.
pub(crate) trait DecodeValue: Sized {
    /// Returns `None` if the element does not represent a value of this type.
    fn decode_value(array: &dyn Array, index: usize) -> Option<Self>;
}

impl<T: DecodeValue> DecodeValue for Option<T> {
    fn decode_value(array: &dyn Array, index: usize) -> Option<Self> {
        if array.is_null(index) { Some(None) } else { T::decode_value(array, index).map(Some) }
    }
}

fn find_text(array: &dyn Array, index: usize) -> Option<&str> {
    array.is_valid(index).then(|| array.as_string_view().value(index))
}

/// Implements [`DecodeValue`] for each type, with an expression that decodes an element that is not null.
macro_rules! implement_decode_value {
    ($($($type:ty),+ => |$array:ident, $index:ident| $value:expr;)+) => {$($(
        impl DecodeValue for $type {
            fn decode_value($array: &dyn Array, $index: usize) -> Option<Self> {
                if $array.is_null($index) { None } else { $value }
            }
        }
    )+)+};
}

implement_decode_value! {
    bool => |array, index| Some(array.as_boolean().value(index));
    i32, u32, u64 => |array, index| array.as_primitive::<Int64Type>().value(index).try_into().ok();
    Duration => |array, index| Self::try_from_secs_f64(array.as_primitive::<Float64Type>().value(index)).ok();
    Timestamp => |array, index| Some(Self::from_micros(array.as_primitive::<TimestampMicrosecondType>().value(index)));
    String, Arc<str> => |array, index| Some(array.as_string_view().value(index).into());
    AttemptState, JobName, LaunchCause, Placement, PoolName, RunState, SkipReason, TaskName, TaskOutput, TaskState,
    WaitReason, stagger_model::BackfillState, stagger_model::Role, jiff::civil::Date => |array, index| array.as_string_view().value(index).parse().ok();
}
