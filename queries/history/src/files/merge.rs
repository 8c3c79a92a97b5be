//! Merges history files, which may have different columns, into one file.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::compute::BatchCoalescer;
use stagger_model::HistoryFile;

use super::write::IndexedFileWriter;
use super::{DictionaryCache, FileReader, HistoryDirectory, Result};
use crate::column::{BATCH_ROWS, ColumnKind, TableLayout};

/// Encodes the rows of `files` as one file. Only one batch, the dictionaries and the encoded output are in memory at a time.
pub(crate) fn merge_files(
    directory: &HistoryDirectory,
    files: &[HistoryFile],
    layout: &Arc<TableLayout>,
) -> Result<Vec<u8>> {
    let open_readers = |layout| -> Result<Vec<_>> {
        files.iter().map(|file| FileReader::open_file(directory, file, layout)).collect()
    };
    let layout = Arc::new(append_unknown_columns(layout, &open_readers(layout)?));
    let readers = open_readers(&layout)?;

    let list_column_strings =
        |column| readers.iter().map(|reader| reader.read_dictionary(column)).collect();
    let mut writer = IndexedFileWriter::new(&layout, list_column_strings)?;
    let mut coalescer = BatchCoalescer::new(layout.schema.clone(), BATCH_ROWS);
    let columns = layout.list_column_indices();
    for reader in &readers {
        let mut dictionary_cache = DictionaryCache::default();
        for batch_index in 0..reader.get_batch_row_counts().len() {
            coalescer.push_batch(reader.read_batch(
                batch_index,
                &columns,
                &[],
                &mut dictionary_cache,
            )?)?;
            writer.write_completed_batches(&mut coalescer)?;
        }
    }
    coalescer.finish_buffered_batch()?;
    writer.write_completed_batches(&mut coalescer)?;
    writer.finish_file()
}

/// Returns `layout` followed by the other columns of `readers` in name order, so that a merge retains a newer release's columns.
/// Omits a column whose type has no [`ColumnKind`] or differs between the files, because it cannot be encoded.
fn append_unknown_columns(layout: &TableLayout, readers: &[FileReader]) -> TableLayout {
    let mut kinds = BTreeMap::new();
    for field in readers.iter().flat_map(FileReader::get_unknown_fields) {
        let kind = ColumnKind::from_stored_type(field.data_type());
        kinds
            .entry(field.name().as_str())
            .or_insert(kind)
            .take_if(|first_kind| Some(*first_kind) != kind);
    }
    let unknown_columns = kinds.into_iter().filter_map(|(name, kind)| Some((name, kind?)));
    TableLayout::new(layout.name, layout.iter_columns().chain(unknown_columns))
}
