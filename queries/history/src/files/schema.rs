//! Defines the name and the Arrow type with which each column is stored.

use std::collections::HashMap;

use arrow::datatypes::{DataType, Field, Schema};

use super::{VERSION, VERSION_KEY};
use crate::column::{ColumnKind, TableLayout};

impl ColumnKind {
    /// Returns the type of the dictionary keys, or `None` if columns of this kind are not dictionary-encoded.
    pub(super) fn get_dictionary_key_type(self) -> Option<DataType> {
        match self {
            Self::Keyword => Some(DataType::Int8),
            Self::Name => Some(DataType::Int32),
            _ => None,
        }
    }

    pub(super) fn get_stored_name(self, column_name: &str) -> &str {
        if self == Self::Launch { "launch_suffix" } else { column_name }
    }

    pub(super) fn get_stored_type(self) -> DataType {
        match (self.get_dictionary_key_type(), self.get_data_types().0) {
            (Some(key_type), _) => DataType::Dictionary(key_type.into(), DataType::Utf8.into()),
            (None, DataType::Utf8View) => DataType::Utf8,
            (None, other) => other,
        }
    }

    /// Returns the kind that is stored as `stored_type`, if any. A launch suffix is stored like `Text`.
    pub(super) fn from_stored_type(stored_type: &DataType) -> Option<Self> {
        [
            Self::Keyword,
            Self::Name,
            Self::Text,
            Self::Time,
            Self::Integer,
            Self::Double,
            Self::Boolean,
        ]
        .into_iter()
        .find(|kind| kind.get_stored_type() == *stored_type)
    }
}

impl TableLayout {
    pub(super) fn build_file_schema(&self) -> Schema {
        let fields = self.iter_columns().map(|(name, kind)| {
            Field::new(kind.get_stored_name(name), kind.get_stored_type(), true)
        });
        let metadata = HashMap::from([(VERSION_KEY.to_string(), VERSION.to_string())]);
        Schema::new_with_metadata(fields.collect::<Vec<_>>(), metadata)
    }
}
