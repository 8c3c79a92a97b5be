//! The timestamp format of table rows.

use std::borrow::Cow;
use std::fmt;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize, Serializer};
use stagger_model::Timestamp;

/// A timestamp that is formatted as in a SQL result, with 0, 3 or 6 fractional digits, so that a row has the same JSON
/// on every route. [`Timestamp`] itself omits all trailing zeros.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(transparent)]
pub struct RowTimestamp(pub Timestamp);

impl From<RowTimestamp> for Timestamp {
    fn from(time: RowTimestamp) -> Self {
        time.0
    }
}

impl fmt::Display for RowTimestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digit_count = match self.0.as_micros() {
            micros if micros % 1_000_000 == 0 => 0,
            micros if micros % 1_000 == 0 => 3,
            _ => 6,
        };
        write!(f, "{:.digit_count$}", self.0.to_jiff())
    }
}

impl Serialize for RowTimestamp {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl JsonSchema for RowTimestamp {
    fn schema_name() -> Cow<'static, str> {
        Timestamp::schema_name()
    }

    fn schema_id() -> Cow<'static, str> {
        Timestamp::schema_id()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        Timestamp::json_schema(generator)
    }
}
