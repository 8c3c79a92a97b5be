//! Maps the columns of a layout to the columns of one file, by name.

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};

use super::{Result, create_format_error};
use crate::column::TableLayout;

/// The location of a column in a file.
#[derive(Clone, Copy, Debug)]
pub(super) struct StoredColumn {
    /// The index of the column in the file's schema, and of its statistics in the file's index.
    pub index: usize,
    /// The index of the column's dictionary block, if it is dictionary-encoded.
    pub dictionary_index: Option<usize>,
}

#[derive(Debug)]
pub(super) struct ColumnMapping {
    /// The file's schema with dictionary keys typed as integers, so that a batch can be decoded without its dictionaries.
    pub keys_schema: SchemaRef,
    /// The location of each column of the layout, or `None` if the file lacks the column.
    pub columns: Vec<Option<StoredColumn>>,
    /// The columns of the file that the layout lacks.
    pub unknown_fields: Vec<Field>,
}

impl ColumnMapping {
    /// Fails if a column of `layout` has a different type in `file_schema`.
    pub fn new(layout: &TableLayout, file_schema: arrow::ipc::Schema) -> Result<Self> {
        let mut columns = vec![None; layout.kinds.len()];
        let (mut key_fields, mut unknown_fields) = (Vec::new(), Vec::new());
        for (index, encoded_field) in file_schema.fields().into_iter().flatten().enumerate() {
            let field = Field::from(encoded_field);
            let column = layout
                .iter_columns()
                .position(|(name, kind)| kind.get_stored_name(name) == field.name());
            if let Some(column) = column {
                check_stored_type(&field, &layout.kinds[column].get_stored_type())?;
                // The writer numbers the dictionaries in the order of their blocks.
                let dictionary_index =
                    encoded_field.dictionary().map(|dictionary| dictionary.id() as usize);
                columns[column] = Some(StoredColumn { index, dictionary_index });
            } else {
                unknown_fields.push(field.clone());
            }
            key_fields.push(match field.data_type().clone() {
                DataType::Dictionary(key_type, _) => field.with_data_type(*key_type),
                _ => field,
            });
        }
        Ok(Self { keys_schema: Schema::new(key_fields).into(), columns, unknown_fields })
    }
}

fn check_stored_type(field: &Field, expected_type: &DataType) -> Result<()> {
    let (name, stored_type) = (field.name(), field.data_type());
    (stored_type == expected_type).ok_or_else(|| {
        create_format_error(format!(
            "column `{name}` has type {stored_type}: expected type {expected_type}"
        ))
    })
}
