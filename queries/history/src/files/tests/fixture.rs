//! Writes files with arbitrary layouts, and scans them with the declared layouts.

use std::fs;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanArray, Int64Array, RecordBatch, StringViewArray, new_null_array,
};
use arrow::compute::{cast, concat_batches};
use stagger_model::{FlushPoint, HistoryFile, TeamScope};
use tempfile::TempDir;

use crate::column::ColumnKind::{self, *};
use crate::column::TableLayout;
use crate::files::{DictionaryCache, HistoryDirectory, encode_batches};
use crate::scan::{
    Result, ScanFilter, ScanRequest, ScanSource, TableContents, TableScanRequest, TableScanner,
};
use crate::tables::{TABLES, get_table_index};

pub const KINDS: [ColumnKind; 8] = [Launch, Keyword, Name, Text, Time, Integer, Double, Boolean];
/// The row numbers of each batch of a file.
pub const BATCH_ROW_NUMBERS: [Range<i64>; 2] = [0..3, 3..6];
pub const ALL_ROWS: Range<i64> = 0..6;

pub fn build_declared_layout(table: &str) -> Arc<TableLayout> {
    TABLES[get_table_index(table)].build_layout().into()
}

/// Returns a string that is distinct for each column and row.
pub fn generate_text(column_name: &str, row: i64) -> String {
    format!("{column_name}{row}")
}

/// Returns a number that is distinct for each column and row, and increases with `row`.
pub fn generate_number(column_name: &str, row: i64) -> i64 {
    i64::from(crc32fast::hash(column_name.as_bytes())) + row
}

fn generate_array(name: &str, kind: ColumnKind, rows: Range<i64>) -> ArrayRef {
    let numbers = rows.clone().map(|row| generate_number(name, row));
    match kind {
        Launch | Keyword | Name | Text => {
            Arc::new(StringViewArray::from_iter_values(rows.map(|row| generate_text(name, row))))
        }
        Boolean => Arc::new(numbers.map(|number| Some(number % 2 == 0)).collect::<BooleanArray>()),
        Time | Integer | Double => {
            cast(&Int64Array::from_iter_values(numbers), &kind.get_data_types().0).unwrap()
        }
    }
}

/// Returns `rows` with the columns of `layout`. The columns that `stored_layout` lacks are null.
pub fn generate_batch(
    layout: &TableLayout,
    stored_layout: &TableLayout,
    rows: Range<i64>,
) -> RecordBatch {
    let arrays =
        layout.iter_columns().map(|(name, kind)| match stored_layout.find_column_index(name) {
            Some(_) => generate_array(name, kind, rows.clone()),
            None => new_null_array(&kind.get_data_types().0, rows.clone().count()),
        });
    RecordBatch::try_new(layout.schema.clone(), arrays.collect()).unwrap()
}

pub fn encode_file(layout: &TableLayout) -> Vec<u8> {
    encode_batches(layout, &BATCH_ROW_NUMBERS.map(|rows| generate_batch(layout, layout, rows)))
        .unwrap()
}

/// The files of one table, in a temporary directory.
pub struct TableFixture {
    pub layout: Arc<TableLayout>,
    pub directory: HistoryDirectory,
    pub files: Vec<HistoryFile>,
    _temporary_directory: TempDir,
}

impl TableFixture {
    pub fn new(table: &str, file_contents: &[Vec<u8>]) -> Self {
        let temporary_directory = TempDir::new().unwrap();
        let path = temporary_directory.path();
        fs::create_dir(path.join(table)).unwrap();
        let write_file = |(index, bytes): (u64, &Vec<u8>)| {
            let (first, crc32) = (FlushPoint(index), crc32fast::hash(bytes));
            let file = HistoryFile {
                table: table.into(),
                first,
                last: first,
                crc32,
                bytes: bytes.len() as u64,
            };
            fs::write(path.join(file.get_relative_path()), bytes).unwrap();
            file
        };
        Self {
            layout: build_declared_layout(table),
            directory: HistoryDirectory::new_read_only(path.into()),
            files: (0..).zip(file_contents).map(write_file).collect(),
            _temporary_directory: temporary_directory,
        }
    }

    pub fn scan_columns(&self, columns: &[usize], filter: ScanFilter) -> Result<RecordBatch> {
        let table_index = get_table_index(self.layout.name);
        let request =
            TableScanRequest { table_index, columns: columns.into(), filter, ..Default::default() };
        let scanner = TableScanner::open_scan(self, request)?;
        let mut cache = DictionaryCache::default();
        let batches = scanner.batches.iter().map(|batch| scanner.read_batch(batch, &mut cache));
        concat_batches(&scanner.schema, &batches.collect::<Result<Vec<_>>>()?)
    }
}

impl ScanSource for TableFixture {
    fn get_scope(&self) -> TeamScope {
        TeamScope::All
    }

    fn fetch_table(&self, _: ScanRequest) -> Result<TableContents> {
        let (directory, files) = (self.directory.clone(), self.files.clone());
        Ok(TableContents {
            directory,
            files,
            lost_files: Vec::new(),
            unflushed_batches: Vec::new(),
            lost_launches: Vec::new(),
        })
    }
}
