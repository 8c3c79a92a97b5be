//! Reads files with a damaged index. Checksums are computed after the damage, unless a test states otherwise.

use std::fs;

use super::fixture::{TableFixture, build_declared_layout, encode_file, generate_text};
use crate::files::{DictionaryCache, FileIntegrityError, FileReader, INDEX_KEY};
use crate::scan::{Result, ScanFilter};

const CASE_COUNT: u64 = 300;

/// A file of the table `launches`.
struct EncodedFile {
    bytes: Vec<u8>,
    index_offset: usize,
    /// The file offset of each section's start, and of the last section's end.
    section_offsets: Vec<usize>,
}

impl EncodedFile {
    fn new() -> Self {
        let bytes = encode_file(&build_declared_layout("launches"));
        let reader =
            arrow::ipc::reader::FileReader::try_new(std::io::Cursor::new(&bytes), None).unwrap();
        let index_offset: usize = reader.custom_metadata()[INDEX_KEY].parse().unwrap();
        let (words, _) = bytes[index_offset..].as_chunks();
        let offsets = words.iter().take(u32::from_le_bytes(words[0]) as usize / 4);
        let section_offsets =
            offsets.map(|&word| index_offset + u32::from_le_bytes(word) as usize).collect();
        Self { bytes, index_offset, section_offsets }
    }

    /// Returns the file with the section at `section_index` replaced by `section`.
    fn replace_section(&self, section_index: usize, section: &[u8]) -> Vec<u8> {
        let (start, end) =
            (self.section_offsets[section_index], self.section_offsets[section_index + 1]);
        let mut bytes = [&self.bytes[..start], section, &self.bytes[end..]].concat();
        let (words, _) = bytes[self.index_offset..].as_chunks_mut();
        for (word, offset) in words.iter_mut().zip(&self.section_offsets).skip(section_index + 1) {
            *word =
                ((offset + start + section.len() - end - self.index_offset) as u32).to_le_bytes();
        }
        bytes
    }

    fn get_section(&self, section_index: usize) -> &[u8] {
        &self.bytes[self.section_offsets[section_index]..self.section_offsets[section_index + 1]]
    }

    fn flip_index_bit(&self, rng: &mut fastrand::Rng) -> Vec<u8> {
        let mut bytes = self.bytes.clone();
        bytes[rng.usize(self.index_offset..*self.section_offsets.last().unwrap())] ^=
            1 << rng.u8(..8);
        bytes
    }
}

/// Decodes the footer, statistics, dictionaries, job postings and batches of the file `bytes`.
fn verify_bytes(bytes: &[u8]) -> Result<()> {
    let table = TableFixture::new("launches", &[bytes.to_vec()]);
    let layout = &table.layout;
    let reader = FileReader::open_file(&table.directory, &table.files[0], layout)?;
    let columns = layout.list_column_indices();
    for &column in &columns {
        reader.read_statistics(column)?;
    }
    if let Some(job_column) = layout.find_column_index("job") {
        for job in reader.read_dictionary(job_column)?.iter().flatten() {
            reader.find_posting(job)?;
        }
    }
    let mut dictionary_cache = DictionaryCache::default();
    for batch_index in 0..reader.get_batch_row_counts().len() {
        reader.read_batch(batch_index, &columns, &[], &mut dictionary_cache)?;
    }
    Ok(())
}

/// Scans all columns with a filter that reads job postings, Bloom filters and time ranges.
fn scan_with_filter(table: &TableFixture) -> Result<usize> {
    let layout = &table.layout;
    let filter = ScanFilter {
        equalities: ["job", "cause"]
            .map(|name| (layout.get_column_index(name), generate_text(name, 4)))
            .into(),
        time_ranges: vec![(layout.get_column_index("scheduled_at"), 0..=i64::MAX)],
        includes_null_times: true,
    };
    Ok(table.scan_columns(&layout.list_column_indices(), filter)?.num_rows())
}

#[test]
fn rejects_truncated_sections() {
    let file = EncodedFile::new();
    for section_index in 0..file.section_offsets.len() - 1 {
        let section = file.get_section(section_index);
        verify_bytes(&file.replace_section(section_index, section)).unwrap();
        for length in 0..section.len() {
            let error =
                verify_bytes(&file.replace_section(section_index, &section[..length])).unwrap_err();
            assert!(
                FileIntegrityError::from_error(&error).is_some(),
                "section {section_index}, length {length}: {error}"
            );
        }
    }
}

/// An allocation for the declared 2^56 elements would abort the process.
#[test]
fn rejects_wrong_element_counts_without_allocating_them() {
    let file = EncodedFile::new();
    let huge_count = [1, 0x80, 0x80, 0x80, 0x80, 0x80, 0x80, 0x80, 0x80, 1, 0];
    for section_index in 0..file.section_offsets.len() - 1 {
        assert!(
            verify_bytes(&file.replace_section(section_index, &huge_count)).is_err(),
            "section {section_index}"
        );
    }
    for section_index in [0, 1] {
        assert!(
            verify_bytes(&file.replace_section(section_index, &[1, 1, 0, 1])).is_err(),
            "section {section_index}"
        );
    }
}

#[test]
fn rejects_flipped_bits_with_original_checksum() {
    let file = EncodedFile::new();
    let table = TableFixture::new("launches", std::slice::from_ref(&file.bytes));
    assert_eq!(scan_with_filter(&table).unwrap(), 1);
    let path = table.directory.get_path().join(table.files[0].get_relative_path());
    for seed in 0..CASE_COUNT {
        fs::write(&path, file.flip_index_bit(&mut fastrand::Rng::with_seed(seed))).unwrap();
        let error = scan_with_filter(&table).unwrap_err();
        assert!(FileIntegrityError::from_error(&error).is_some(), "seed {seed}: {error}");
    }
}

/// A flipped bit can produce another valid index, so an error is not required.
#[test]
fn decodes_flipped_bits_without_panic() {
    let file = EncodedFile::new();
    for seed in 0..CASE_COUNT {
        println!("seed {seed}");
        let bytes = file.flip_index_bit(&mut fastrand::Rng::with_seed(seed));
        verify_bytes(&bytes).ok();
        let row_count = scan_with_filter(&TableFixture::new("launches", &[bytes])).unwrap_or(0);
        assert!(row_count <= 1);
    }
}
