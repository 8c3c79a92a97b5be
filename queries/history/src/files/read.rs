//! Reads selected columns of selected batches from a history file.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::error::Error;
use std::io::ErrorKind;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, Int32Array, RecordBatch, Scalar, StringViewArray, new_null_array,
};
use arrow::buffer::Buffer;
use arrow::compute::kernels::cmp::eq;
use arrow::compute::{cast, filter_record_batch, take};
use arrow::datatypes::{DataType, Field, Schema};
use arrow::error::ArrowError;
use arrow::ipc::reader::{FileDecoder, read_footer_length};
use arrow::ipc::{Block, MetadataVersion};
use serde::{Deserialize, Serialize};
use stagger_model::HistoryFile;

use super::checksums::{ChunkChecksums, VerifiedFile};
use super::directory::HistoryDirectory;
use super::index::{BatchStatistics, FileIndex, JobPosting};
use super::mapping::ColumnMapping;
use super::{INDEX_KEY, Result, VERSION, VERSION_KEY, create_format_error};
use crate::column::{TableLayout, build_record_batch};

/// The size of the trailer, which contains the footer length and the magic bytes.
const TRAILER_BYTES: u64 = 10;

/// Reads one history file. It does not retain a file descriptor, because a query may use thousands of files.
///
/// A `column` parameter is an index into the layout. A column that the file lacks is read as nulls.
#[derive(Debug)]
pub(crate) struct FileReader {
    directory: HistoryDirectory,
    file: HistoryFile,
    checksums: Arc<ChunkChecksums>,
    layout: Arc<TableLayout>,
    mapping: ColumnMapping,
    dictionary_blocks: Vec<Block>,
    batch_blocks: Vec<Block>,
    index: FileIndex,
}

/// An equality filter on a column: the required `text`, and its dictionary `key` in one file.
#[derive(Debug)]
pub(crate) struct DictionaryFilter {
    pub column: usize,
    pub text: String,
    pub key: i32,
}

/// Caches the dictionaries of the most recently read file.
#[derive(Default)]
pub struct DictionaryCache {
    file: Option<HistoryFile>,
    by_column: HashMap<usize, StringViewArray>,
}

/// A history file that is missing, or fails its checksum.
#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
#[error("the history file {} is {}", file.get_relative_path(), self.describe_integrity_error())]
pub struct FileIntegrityError {
    pub file: HistoryFile,
    is_missing: bool,
}

impl FileIntegrityError {
    /// Returns the damaged file that caused `error`, if any.
    pub fn from_error(error: &(dyn Error + 'static)) -> Option<Self> {
        let mut causes = std::iter::successors(Some(error), |&error| error.source());
        causes.find_map(|cause| cause.downcast_ref().cloned())
    }

    pub(crate) fn describe_integrity_error(&self) -> &'static str {
        if self.is_missing { "missing" } else { "corrupt" }
    }
}

fn read_block(file: &VerifiedFile, block: &Block) -> Result<Buffer> {
    let length = i64::from(block.metaDataLength()) + block.bodyLength();
    Ok(file.read_range(block.offset() as u64, length as usize)?.into())
}

fn add_file_context(file: &HistoryFile, error: ArrowError) -> ArrowError {
    ArrowError::ExternalError(match &error {
        ArrowError::IoError(_, cause)
            if let kind @ (ErrorKind::NotFound | ErrorKind::InvalidData) = cause.kind() =>
        {
            FileIntegrityError { file: file.clone(), is_missing: kind == ErrorKind::NotFound }
                .into()
        }
        _ => format!("cannot read {}: {error}", file.get_relative_path()).into(),
    })
}

/// Opens `file` and calls `read` with it. Adds the file's path to any error.
fn read_verified_file<T>(
    directory: &HistoryDirectory,
    file: &HistoryFile,
    checksums: &ChunkChecksums,
    read: impl FnOnce(&VerifiedFile) -> Result<T>,
) -> Result<T> {
    let open_result = directory.open_file(file).map_err(ArrowError::from);
    open_result
        .and_then(|handle| read(&VerifiedFile { file: handle, size_bytes: file.bytes, checksums }))
        .map_err(|error| add_file_context(file, error))
}

impl FileReader {
    pub fn open_file(
        directory: &HistoryDirectory,
        file: &HistoryFile,
        layout: &Arc<TableLayout>,
    ) -> Result<Self> {
        let checksums = directory.load_checksums(file);
        let checksums = Arc::new(checksums.map_err(|error| add_file_context(file, error.into()))?);
        read_verified_file(directory, file, &checksums, |verified_file| {
            let trailer_offset = file.bytes.saturating_sub(TRAILER_BYTES);
            let mut trailer = [0; TRAILER_BYTES as usize];
            trailer.copy_from_slice(
                &verified_file.read_range(trailer_offset, TRAILER_BYTES as usize)?,
            );
            let length = read_footer_length(trailer)?;
            let footer =
                verified_file.read_range(trailer_offset.saturating_sub(length as u64), length)?;
            let footer = arrow::ipc::root_as_footer(&footer).map_err(create_format_error)?;

            let schema =
                footer.schema().ok_or_else(|| create_format_error("the footer has no schema"))?;
            let schema_metadata = schema.custom_metadata();
            let list_metadata = || {
                schema_metadata
                    .iter()
                    .flatten()
                    .chain(footer.custom_metadata().into_iter().flatten())
            };
            let parse_metadata_integer = |key| {
                list_metadata().find(|pair| pair.key() == Some(key))?.value()?.parse::<u64>().ok()
            };
            let version = parse_metadata_integer(VERSION_KEY);
            if version != Some(VERSION.into()) {
                return Err(create_format_error(format!(
                    "unsupported format version {}: expected version {VERSION}",
                    version.map_or("(missing)".to_owned(), |number| number.to_string()),
                )));
            }
            let index_offset = parse_metadata_integer(INDEX_KEY).ok_or_else(|| {
                create_format_error(format!(
                    "the file metadata has no index offset in the key `{}`",
                    INDEX_KEY
                ))
            })?;
            let mapping = ColumnMapping::new(layout, schema)?;
            let batch_blocks: Vec<_> = footer.recordBatches().iter().flatten().copied().collect();
            let column_count = mapping.keys_schema.fields().len();
            let index = FileIndex::read_header(
                verified_file,
                index_offset,
                column_count,
                batch_blocks.len(),
            )?;
            Ok(Self {
                directory: directory.clone(),
                file: file.clone(),
                checksums: checksums.clone(),
                layout: layout.clone(),
                mapping,
                dictionary_blocks: footer.dictionaries().iter().flatten().copied().collect(),
                batch_blocks,
                index,
            })
        })
    }

    fn read_file<T>(&self, read: impl FnOnce(&VerifiedFile) -> Result<T>) -> Result<T> {
        read_verified_file(&self.directory, &self.file, &self.checksums, read)
    }

    pub fn get_file(&self) -> &HistoryFile {
        &self.file
    }

    pub fn get_unknown_fields(&self) -> &[Field] {
        &self.mapping.unknown_fields
    }

    pub fn get_batch_row_counts(&self) -> &[u32] {
        &self.index.row_counts
    }

    pub fn read_statistics(&self, column: usize) -> Result<Vec<BatchStatistics>> {
        let Some(stored_column) = self.mapping.columns[column] else {
            let statistics = BatchStatistics::from_null_column(self.layout.kinds[column]);
            return Ok(vec![statistics; self.batch_blocks.len()]);
        };
        self.read_file(|file| Ok(self.index.read_statistics(file, stored_column.index)?))
    }

    pub fn find_posting(&self, job: &str) -> Result<Option<JobPosting>> {
        let mut postings = self.read_file(|file| Ok(self.index.read_postings(file, job)?))?;
        if postings.len() > 1 {
            let jobs = self.read_dictionary(self.layout.get_column_index("job"))?;
            postings.retain(|posting| jobs.iter().nth(posting.key as usize) == Some(Some(job)));
        }
        Ok(postings.pop())
    }

    /// Returns the distinct strings of `column`, ordered by dictionary key.
    pub fn read_dictionary(&self, column: usize) -> Result<StringViewArray> {
        let stored_column = self.mapping.columns[column];
        let Some(dictionary_index) = stored_column.and_then(|column| column.dictionary_index)
        else {
            return Ok(StringViewArray::new_null(0));
        };
        self.read_file(|file| {
            let block = self.dictionary_blocks.get(dictionary_index).ok_or_else(|| {
                create_format_error(format!(
                    "the dictionary of column {column} is missing: the file has {} dictionaries",
                    self.dictionary_blocks.len()
                ))
            })?;
            let bytes = read_block(file, block)?;
            // The IPC message starts after a 4-byte continuation marker and a 4-byte length.
            let message = arrow::ipc::root_as_message(&bytes[8..]).map_err(create_format_error)?;
            let texts =
                message.header_as_dictionary_batch().and_then(|dictionary| dictionary.data());
            let texts = arrow::ipc::reader::read_record_batch(
                &bytes.slice(block.metaDataLength() as usize),
                texts.ok_or_else(|| {
                    create_format_error(format!("the dictionary of column {column} has no data"))
                })?,
                Schema::new(vec![Field::new("", DataType::Utf8, true)]).into(),
                &HashMap::new(),
                None,
                &MetadataVersion::V5,
            )?;
            Ok(cast(texts.column(0), &DataType::Utf8View)?.as_string_view().clone())
        })
    }

    /// Returns the filter for `text`, or `None` if the dictionary of `column` does not contain `text`.
    pub fn find_dictionary_filter(
        &self,
        column: usize,
        text: &str,
    ) -> Result<Option<DictionaryFilter>> {
        let key =
            self.read_dictionary(column)?.iter().position(|entry_text| entry_text == Some(text));
        Ok(key.map(|key| DictionaryFilter { column, text: text.into(), key: key as i32 }))
    }

    /// Returns the rows of batch `batch_index` that match all `filters`. The filtered columns must be included in `columns`.
    pub fn read_batch(
        &self,
        batch_index: usize,
        columns: &[usize],
        filters: &[DictionaryFilter],
        dictionary_cache: &mut DictionaryCache,
    ) -> Result<RecordBatch> {
        let schema = self.layout.project_schema(columns);
        if columns.is_empty() {
            return Ok(build_record_batch(
                schema,
                Vec::new(),
                self.index.row_counts[batch_index] as usize,
            ));
        }
        let mut stored_batch = self.read_stored_columns(batch_index, columns)?;
        for DictionaryFilter { column, key, .. } in filters {
            let column_keys = &stored_batch[self.layout.schema.field(*column).name()];
            let key = Scalar::new(cast(&Int32Array::from(vec![*key]), column_keys.data_type())?);
            stored_batch = filter_record_batch(&stored_batch, &eq(column_keys, &key)?)?;
        }
        if dictionary_cache.file.as_ref() != Some(&self.file) {
            *dictionary_cache =
                DictionaryCache { file: Some(self.file.clone()), ..DictionaryCache::default() };
        }

        let mut decode_column = |column: usize, array: &ArrayRef| -> Result<ArrayRef> {
            let field = self.layout.schema.field(column);
            match (
                self.layout.kinds[column].get_dictionary_key_type(),
                filters.iter().find(|filter| filter.column == column),
            ) {
                (None, _) => cast(array, field.data_type()),
                // Every row equals `text`, so the dictionary is not read. The dictionary of the `job` column is large.
                (_, Some(DictionaryFilter { text, .. })) => take(
                    &StringViewArray::from_iter_values([text]),
                    &Int32Array::from_value(0, array.len()),
                    None,
                ),
                _ => match dictionary_cache.by_column.entry(column) {
                    Entry::Occupied(texts) => take(texts.get(), array, None),
                    Entry::Vacant(entry) => {
                        take(entry.insert(self.read_dictionary(column)?), array, None)
                    }
                },
            }
        };
        let mut stored_arrays = stored_batch.columns().iter();
        let arrays = columns.iter().map(|&column| {
            match self.mapping.columns[column].and_then(|_| stored_arrays.next()) {
                Some(array) => decode_column(column, array),
                None => Ok(new_null_array(
                    self.layout.schema.field(column).data_type(),
                    stored_batch.num_rows(),
                )),
            }
        });
        RecordBatch::try_new(schema, arrays.collect::<Result<_>>()?)
    }

    /// Reads the `columns` that the file has, with dictionary keys instead of strings.
    fn read_stored_columns(&self, batch_index: usize, columns: &[usize]) -> Result<RecordBatch> {
        let projection =
            columns.iter().filter_map(|&column| Some(self.mapping.columns[column]?.index));
        let decoder = FileDecoder::new(self.mapping.keys_schema.clone(), MetadataVersion::V5)
            .with_projection(projection.collect());
        self.read_file(|file| {
            let block = self.batch_blocks.get(batch_index).ok_or_else(|| {
                create_format_error(format!(
                    "record batch {batch_index} is missing: the file has {} record batches",
                    self.batch_blocks.len()
                ))
            })?;
            let batch = decoder.read_record_batch(block, &read_block(file, block)?)?.ok_or_else(|| {
                create_format_error(format!("record batch {batch_index} has no data"))
            })?;
            let (row_count, expected_count) = (batch.num_rows(), self.index.row_counts[batch_index]);
            (row_count == expected_count as usize).then_some(batch).ok_or_else(|| {
                create_format_error(format!(
                    "record batch {batch_index} has {row_count} rows: expected {expected_count} from the index"
                ))
            })
        })
    }
}
