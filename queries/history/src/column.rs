//! Declares each table once, as a list of columns, from which its schema, record batches and documentation are derived.

use std::borrow::{Borrow, Cow};
use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanArray, Float64Array, Int64Array, RecordBatch, RecordBatchOptions,
    StringViewArray, TimestampMicrosecondArray,
};
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef, TimeUnit};
use stagger_model::{ColumnDescription, LaunchSuffix, TableDescription, Timestamp};

/// The batch size is 25% of DataFusion's default, because reading one row from a file decodes its entire batch.
pub const BATCH_ROWS: usize = 2_048;

/// A function that extracts a column's value from a row of type `R`, tagged with the column's kind.
pub enum ColumnAccessor<R> {
    /// A launch name. Only its suffix is stored, because the columns `job` and `scheduled_at` contain its job name and time.
    Launch(fn(&R) -> Option<LaunchSuffix>),
    /// A value from a small, fixed set of keywords.
    Keyword(fn(&R) -> Option<&str>),
    /// A string that repeats across many rows and is dictionary-encoded.
    Name(fn(&R) -> Option<&str>),
    Text(fn(&R) -> Option<Cow<'_, str>>),
    Time(fn(&R) -> Option<Timestamp>),
    Integer(fn(&R) -> Option<i64>),
    Double(fn(&R) -> Option<f64>),
    Boolean(fn(&R) -> bool),
}

/// The variant of a [`ColumnAccessor`], independent of the row type.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ColumnKind {
    Launch,
    Keyword,
    Name,
    Text,
    Time,
    Integer,
    Double,
    Boolean,
}

/// A column's name, accessor and description.
pub struct ColumnDefinition<R>(pub &'static str, pub ColumnAccessor<R>, pub &'static str);

pub struct TableDefinition<R: 'static> {
    pub name: &'static str,
    pub description: &'static str,
    pub columns: &'static [ColumnDefinition<R>],
}

/// A table's column kinds and Arrow schema, independent of the row type.
#[derive(Debug)]
pub struct TableLayout {
    pub name: &'static str,
    pub kinds: Vec<ColumnKind>,
    pub schema: SchemaRef,
}

impl ColumnKind {
    pub(crate) fn get_data_types(self) -> (DataType, &'static str) {
        match self {
            Self::Launch | Self::Keyword | Self::Name | Self::Text => (DataType::Utf8View, "text"),
            Self::Time => {
                (DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())), "timestamp")
            }
            Self::Integer => (DataType::Int64, "bigint"),
            Self::Double => (DataType::Float64, "double"),
            Self::Boolean => (DataType::Boolean, "boolean"),
        }
    }
}

impl<R> ColumnAccessor<R> {
    fn get_kind(&self) -> ColumnKind {
        match self {
            Self::Launch(_) => ColumnKind::Launch,
            Self::Keyword(_) => ColumnKind::Keyword,
            Self::Name(_) => ColumnKind::Name,
            Self::Text(_) => ColumnKind::Text,
            Self::Time(_) => ColumnKind::Time,
            Self::Integer(_) => ColumnKind::Integer,
            Self::Double(_) => ColumnKind::Double,
            Self::Boolean(_) => ColumnKind::Boolean,
        }
    }

    fn build_array(&self, rows: &[impl Borrow<R>]) -> ArrayRef {
        let rows = rows.iter().map(Borrow::borrow);
        match self {
            Self::Launch(get_value) => {
                let suffixes = rows.map(|row| get_value(row).map(|suffix| suffix.to_string()));
                Arc::new(suffixes.collect::<StringViewArray>())
            }
            Self::Keyword(get_value) | Self::Name(get_value) => {
                Arc::new(rows.map(get_value).collect::<StringViewArray>())
            }
            Self::Text(get_value) => Arc::new(rows.map(get_value).collect::<StringViewArray>()),
            Self::Integer(get_value) => Arc::new(rows.map(get_value).collect::<Int64Array>()),
            Self::Double(get_value) => Arc::new(rows.map(get_value).collect::<Float64Array>()),
            Self::Boolean(get_value) => {
                Arc::new(rows.map(|row| Some(get_value(row))).collect::<BooleanArray>())
            }
            Self::Time(get_value) => {
                let micros: TimestampMicrosecondArray =
                    rows.map(|row| get_value(row).map(Timestamp::as_micros)).collect();
                Arc::new(micros.with_timezone("UTC"))
            }
        }
    }
}

impl<R> TableDefinition<R> {
    pub fn build_layout(&self) -> TableLayout {
        let columns = self.columns.iter().map(|column| (column.0, column.1.get_kind()));
        TableLayout::new(self.name, columns)
    }

    /// Returns whether the keyword or name column at `column_index` equals `text` in `row`.
    pub fn has_text_value(&self, row: &R, column_index: usize, text: &str) -> bool {
        matches!(self.columns[column_index].1, ColumnAccessor::Keyword(get_value) | ColumnAccessor::Name(get_value) if get_value(row) == Some(text))
    }

    pub fn build_batches<I: Iterator<Item: Borrow<R>>>(
        &self,
        mut rows: I,
        columns: Vec<usize>,
    ) -> impl Iterator<Item = RecordBatch> + use<R, I> {
        let (schema, definitions) = (self.build_layout().project_schema(&columns), self.columns);
        std::iter::from_fn(move || {
            let rows: Vec<_> = rows.by_ref().take(BATCH_ROWS).collect();
            let arrays =
                columns.iter().map(|&index| definitions[index].1.build_array(&rows)).collect();
            (!rows.is_empty()).then(|| build_record_batch(schema.clone(), arrays, rows.len()))
        })
    }

    pub fn build_description(&self) -> TableDescription {
        let describe_column = |ColumnDefinition(name, accessor, description): &ColumnDefinition<
            R,
        >| ColumnDescription {
            name,
            kind: accessor.get_kind().get_data_types().1,
            description,
        };
        TableDescription {
            name: self.name,
            description: self.description,
            columns: self.columns.iter().map(describe_column).collect(),
        }
    }
}

impl TableLayout {
    pub(crate) fn new<'a>(
        name: &'static str,
        columns: impl Iterator<Item = (&'a str, ColumnKind)>,
    ) -> Self {
        let (fields, kinds): (Vec<_>, _) = columns
            .map(|(name, kind)| (Field::new(name, kind.get_data_types().0, true), kind))
            .unzip();
        Self { name, kinds, schema: Arc::new(Schema::new(fields)) }
    }

    /// Yields the name and the kind of each column.
    pub(crate) fn iter_columns(&self) -> impl Iterator<Item = (&str, ColumnKind)> {
        self.schema
            .fields()
            .iter()
            .zip(&self.kinds)
            .map(|(field, &kind)| (field.name().as_str(), kind))
    }

    pub fn list_column_indices(&self) -> Vec<usize> {
        (0..self.kinds.len()).collect()
    }

    pub fn find_column_index(&self, name: &str) -> Option<usize> {
        self.schema.fields().iter().position(|field| field.name() == name)
    }

    /// Returns the index of the column `name`. Panics if the column does not exist, so `name` must be a constant.
    pub fn get_column_index(&self, name: &str) -> usize {
        self.find_column_index(name)
            .unwrap_or_else(|| panic!("table {} has no column {name}", self.name))
    }

    pub fn project_schema(&self, columns: &[usize]) -> SchemaRef {
        let fields = columns.iter().map(|&column| self.schema.fields()[column].clone());
        Arc::new(Schema::new(fields.collect::<Vec<_>>()))
    }
}

/// Builds a batch with an explicit `row_count`, because a batch may have rows but no columns, as for `count(*)`.
pub fn build_record_batch(
    schema: SchemaRef,
    arrays: Vec<ArrayRef>,
    row_count: usize,
) -> RecordBatch {
    let options = RecordBatchOptions::new().with_row_count(Some(row_count));
    RecordBatch::try_new_with_options(schema, arrays, &options)
        .expect("the arrays and the schema are built from the same column list")
}

/// Replaces `Utf8View` with `Utf8`. A string view would include its file's entire dictionary in the output, and older Arrow
/// readers do not support the type.
pub fn replace_string_views(schema: &Schema) -> Arc<Schema> {
    let convert_field = |field: &FieldRef| match field.data_type() {
        DataType::Utf8View => Field::clone(field).with_data_type(DataType::Utf8).into(),
        _ => field.clone(),
    };
    Arc::new(Schema::new(schema.fields().iter().map(convert_field).collect::<Vec<_>>()))
}
