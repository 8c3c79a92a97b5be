//! Encodes record batches as one history file.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, DictionaryArray, Int32Array, RecordBatch, StringArray, StringViewArray,
};
use arrow::compute::{BatchCoalescer, cast};
use arrow::datatypes::SchemaRef;
use arrow::ipc::writer::{FileWriter, IpcWriteOptions};
use arrow::ipc::{CompressionType, MetadataVersion};
use foldhash::HashMap;

use super::index::{self, BatchStatistics, JobPosting};
use super::{INDEX_KEY, Result};
use crate::column::{ColumnKind, TableLayout, replace_string_views};

/// The IPC end-of-stream marker, which makes a stream reader stop before the index.
const END_OF_STREAM: [u8; 8] = [0xff, 0xff, 0xff, 0xff, 0, 0, 0, 0];

pub(crate) fn encode_batches(layout: &TableLayout, batches: &[RecordBatch]) -> Result<Vec<u8>> {
    let list_column_strings = |column| {
        Ok(batches.iter().map(|batch| batch.column(column).as_string_view().clone()).collect())
    };
    let mut writer = IndexedFileWriter::new(layout, list_column_strings)?;
    batches.iter().try_for_each(|batch| writer.write_batch(batch))?;
    writer.finish_file()
}

/// Encodes a file for external readers only. It has no dictionaries and no index, so only one batch is in memory at a time.
pub(crate) fn encode_batches_without_index(
    layout: &TableLayout,
    batches: impl Iterator<Item = RecordBatch>,
) -> Result<Vec<u8>> {
    let schema = replace_string_views(&layout.schema);
    let mut file = FileWriter::try_new_with_options(Vec::new(), &schema, build_write_options()?)?;
    for batch in batches {
        let columns = batch.columns().iter().zip(schema.fields());
        let arrays = columns.map(|(array, field)| cast(array, field.data_type()));
        file.write(&RecordBatch::try_new(schema.clone(), arrays.collect::<Result<_>>()?)?)?;
    }
    file.into_inner()
}

fn build_write_options() -> Result<IpcWriteOptions> {
    IpcWriteOptions::try_new(8, false, MetadataVersion::V5)?
        .try_with_compression(Some(CompressionType::ZSTD))
}

pub(super) struct IndexedFileWriter<'a> {
    layout: &'a TableLayout,
    schema: SchemaRef,
    file: FileWriter<Vec<u8>>,
    dictionaries: Vec<Option<ColumnDictionary>>,
    row_counts: Vec<u32>,
    statistics: Vec<Vec<BatchStatistics>>,
}

/// The IPC file format allows one dictionary per column, so the dictionary is complete before the first batch is written.
struct ColumnDictionary {
    texts: ArrayRef,
    entries: HashMap<Box<str>, DictionaryEntry>,
}

struct DictionaryEntry {
    key: i32,
    batch_indices: Vec<u32>,
}

impl ColumnDictionary {
    fn new(sources: &[StringViewArray]) -> Self {
        let distinct_texts: foldhash::HashSet<&str> = sources.iter().flatten().flatten().collect();
        let sorted_texts: BTreeSet<&str> = distinct_texts.into_iter().collect();
        let create_entry = |(key, &text): (i32, &&str)| {
            (text.into(), DictionaryEntry { key, batch_indices: Vec::new() })
        };
        Self {
            entries: (0..).zip(&sorted_texts).map(create_entry).collect(),
            texts: Arc::new(StringArray::from_iter_values(sorted_texts)),
        }
    }

    fn encode_column(
        &mut self,
        texts: &StringViewArray,
        batch_index: u32,
    ) -> Result<(DictionaryArray<arrow::datatypes::Int32Type>, BatchStatistics)> {
        let (mut bloom_bits, mut previous) = (0, None);
        let mut look_up_key = |text| match previous {
            Some((previous_text, key)) if previous_text == text => key,
            _ => {
                let entry = self
                    .entries
                    .get_mut(text)
                    .expect("the dictionary contains every string of the column");
                if entry.batch_indices.last() != Some(&batch_index) {
                    entry.batch_indices.push(batch_index);
                    bloom_bits |= BatchStatistics::compute_bloom_bits(text);
                }
                previous.insert((text, entry.key)).1
            }
        };

        let keys: Int32Array = texts.iter().map(|text| text.map(&mut look_up_key)).collect();
        Ok((
            DictionaryArray::try_new(keys, self.texts.clone())?,
            BatchStatistics::BloomFilter(bloom_bits),
        ))
    }
}

impl<'a> IndexedFileWriter<'a> {
    /// `list_column_strings` must return every string that the column with the given index will contain.
    pub fn new(
        layout: &'a TableLayout,
        list_column_strings: impl Fn(usize) -> Result<Vec<StringViewArray>>,
    ) -> Result<Self> {
        let build_dictionary = |(column, kind): (usize, &ColumnKind)| {
            kind.get_dictionary_key_type()
                .map(|_| Ok(ColumnDictionary::new(&list_column_strings(column)?)))
                .transpose()
        };

        let schema = Arc::new(layout.build_file_schema());
        Ok(Self {
            file: FileWriter::try_new_with_options(Vec::new(), &schema, build_write_options()?)?,
            dictionaries: layout
                .kinds
                .iter()
                .enumerate()
                .map(build_dictionary)
                .collect::<Result<_>>()?,
            row_counts: Vec::new(),
            statistics: vec![Vec::new(); layout.kinds.len()],
            schema,
            layout,
        })
    }

    pub fn write_completed_batches(&mut self, coalescer: &mut BatchCoalescer) -> Result<()> {
        std::iter::from_fn(|| coalescer.next_completed_batch())
            .try_for_each(|batch| self.write_batch(&batch))
    }

    fn write_batch(&mut self, batch: &RecordBatch) -> Result<()> {
        let mut arrays = Vec::new();
        for (column, array) in batch.columns().iter().enumerate() {
            let storage_type = self.schema.field(column).data_type();
            let (array, batch_statistics) =
                match (&mut self.dictionaries[column], self.layout.kinds[column]) {
                    (Some(dictionary), _) => {
                        let (dictionary_array, batch_statistics) = dictionary
                            .encode_column(array.as_string_view(), self.row_counts.len() as u32)?;
                        (cast(&dictionary_array, storage_type)?, batch_statistics)
                    }
                    (None, ColumnKind::Time) => {
                        (array.clone(), BatchStatistics::from_timestamps(array))
                    }
                    (None, _) => (cast(array, storage_type)?, BatchStatistics::Unknown),
                };
            arrays.push(array);
            self.statistics[column].push(batch_statistics);
        }
        self.row_counts.push(batch.num_rows() as u32);
        self.file.write(&RecordBatch::try_new(self.schema.clone(), arrays)?)
    }

    pub fn finish_file(mut self) -> Result<Vec<u8>> {
        let jobs =
            self.layout.find_column_index("job").and_then(|job| self.dictionaries[job].take());
        let mut postings: Vec<_> = (jobs.iter().flat_map(|jobs| &jobs.entries))
            .map(|(job, entry)| JobPosting::new(job, entry.key, &entry.batch_indices))
            .collect();
        // Sorting makes replicas with the same layout write identical bytes, regardless of hash map iteration order.
        postings.sort_unstable_by_key(|posting| posting.key);

        let bytes = self.file.get_mut();
        bytes.extend(END_OF_STREAM);
        let index_offset = bytes.len();
        bytes.extend(index::encode_index(&self.row_counts, &self.statistics, postings));
        bytes.resize(bytes.len().next_multiple_of(8), 0);
        self.file.write_metadata(INDEX_KEY, index_offset.to_string());
        self.file.into_inner()
    }
}
