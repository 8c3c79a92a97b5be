//! The index of a history file. It identifies the batches that may contain matching rows, so that a scan reads only those batches.
//!
//! The index consists of sections that are read independently: a table of 32-bit section offsets, the row count of each batch,
//! the batch statistics of each column, and then pages of job postings. Each section is a version byte and a postcard value.

use std::io::{self, ErrorKind};
use std::ops::RangeInclusive;

use arrow::array::{Array, AsArray};
use arrow::datatypes::TimestampMicrosecondType;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::VERSION;
use super::checksums::VerifiedFile;
use crate::column::ColumnKind;

const JOBS_PER_PAGE: usize = 64;

/// Statistics about the values of one column in one batch.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum BatchStatistics {
    Unknown,
    /// `min` is greater than `max` if all values are null.
    TimeRange {
        min: i64,
        max: i64,
        has_null: bool,
    },
    /// A 64-bit Bloom filter of the column's strings.
    BloomFilter(u64),
}

impl BatchStatistics {
    pub fn from_timestamps(times: &dyn Array) -> Self {
        let times = times.as_primitive::<TimestampMicrosecondType>();
        Self::TimeRange {
            min: arrow::compute::min(times).unwrap_or(i64::MAX),
            max: arrow::compute::max(times).unwrap_or(i64::MIN),
            has_null: times.null_count() > 0,
        }
    }

    /// Returns the statistics of a batch in which every value of a column of `kind` is null.
    pub(super) fn from_null_column(kind: ColumnKind) -> Self {
        match kind {
            ColumnKind::Time => Self::TimeRange { min: i64::MAX, max: i64::MIN, has_null: true },
            ColumnKind::Keyword | ColumnKind::Name => Self::BloomFilter(0),
            _ => Self::Unknown,
        }
    }

    pub fn compute_bloom_bits(text: &str) -> u64 {
        let hash = xxh3_64(text.as_bytes());
        1 << (hash % 64) | 1 << (hash / 64 % 64)
    }

    pub fn may_contain_text(self, text: &str) -> bool {
        !matches!(self, Self::BloomFilter(bits) if Self::compute_bloom_bits(text) & !bits != 0)
    }

    pub fn get_time_range(self) -> RangeInclusive<i64> {
        match self {
            Self::TimeRange { min, max, .. } => min..=max,
            _ => i64::MIN..=i64::MAX,
        }
    }

    pub fn may_contain_null(self) -> bool {
        !matches!(self, Self::TimeRange { has_null: false, .. })
    }

    pub fn may_overlap_range(self, range: &RangeInclusive<i64>) -> bool {
        let batch_range = self.get_time_range();
        batch_range.start().max(range.start()) <= batch_range.end().min(range.end())
    }
}

/// The batches that contain one job's rows.
#[derive(Serialize, Deserialize)]
pub(crate) struct JobPosting {
    #[serde(with = "postcard::fixint::le")]
    hash: u64,
    /// The job's key in the dictionary of the `job` column.
    pub key: i32,
    /// The delta-encoded indices of the batches that contain the job. Small integers encode to fewer bytes.
    batch_deltas: Vec<u32>,
}

impl JobPosting {
    pub(super) fn new(job: &str, key: i32, batch_indices: &[u32]) -> Self {
        let previous_batches = [0].iter().chain(batch_indices);
        let batch_deltas = batch_indices
            .iter()
            .zip(previous_batches)
            .map(|(batch, previous_batch)| batch - previous_batch)
            .collect();
        Self { hash: xxh3_64(job.as_bytes()), key, batch_deltas }
    }

    pub fn list_batch_indices(&self) -> impl Iterator<Item = usize> {
        self.batch_deltas.iter().scan(0, |batch, &delta| {
            *batch += delta as usize;
            Some(*batch)
        })
    }
}

pub(super) fn encode_index(
    row_counts: &[u32],
    statistics: &[Vec<BatchStatistics>],
    postings: Vec<JobPosting>,
) -> Vec<u8> {
    let page_count = postings.len() / JOBS_PER_PAGE + 1;
    let mut pages: Vec<Vec<JobPosting>> = (0..page_count).map(|_| Vec::new()).collect();
    for posting in postings {
        pages[(posting.hash % page_count as u64) as usize].push(posting);
    }
    let mut sections = vec![encode_section(&(row_counts, page_count))];
    sections.extend(statistics.iter().map(encode_section).chain(pages.iter().map(encode_section)));

    let mut offset = 4 * (sections.len() as u32 + 1);
    let mut index = offset.to_le_bytes().to_vec();
    for section in &sections {
        offset += section.len() as u32;
        index.extend(offset.to_le_bytes());
    }
    [index, sections.concat()].concat()
}

#[derive(Debug)]
pub(super) struct FileIndex {
    start_offset: u64,
    column_count: usize,
    page_count: u32,
    /// The number of rows in each batch.
    pub row_counts: Vec<u32>,
}

impl FileIndex {
    /// `column_count` and `batch_count` are those of the file's footer.
    pub fn read_header(
        file: &VerifiedFile,
        start_offset: u64,
        column_count: usize,
        batch_count: usize,
    ) -> io::Result<Self> {
        let (row_counts, page_count): (Vec<_>, _) = read_section(file, start_offset, 0)?;
        (row_counts.len() == batch_count).ok_or(ErrorKind::InvalidData)?;
        Ok(Self { start_offset, column_count, page_count, row_counts })
    }

    pub fn read_statistics(
        &self,
        file: &VerifiedFile,
        stored_column: usize,
    ) -> io::Result<Vec<BatchStatistics>> {
        let statistics: Vec<_> = read_section(file, self.start_offset, 1 + stored_column)?;
        (statistics.len() == self.row_counts.len()).ok_or(ErrorKind::InvalidData)?;
        Ok(statistics)
    }

    /// Returns the postings whose hash matches `job`. There is more than one only if job names have a hash collision.
    pub fn read_postings(&self, file: &VerifiedFile, job: &str) -> io::Result<Vec<JobPosting>> {
        let hash = xxh3_64(job.as_bytes());
        let page_index = hash.checked_rem(self.page_count.into()).unwrap_or(0) as usize;
        let mut page: Vec<JobPosting> =
            read_section(file, self.start_offset, 1 + self.column_count + page_index)?;
        page.retain(|posting| posting.hash == hash);
        Ok(page)
    }
}

fn read_section<T: DeserializeOwned>(
    file: &VerifiedFile,
    start_offset: u64,
    section_index: usize,
) -> io::Result<T> {
    let mut offsets = [[0; 4]; 2];
    offsets
        .as_flattened_mut()
        .copy_from_slice(&file.read_range(start_offset + 4 * section_index as u64, 8)?);
    let [section_start, section_end] = offsets.map(u32::from_le_bytes);
    let bytes = file.read_range(
        start_offset + u64::from(section_start),
        section_end.saturating_sub(section_start) as usize,
    )?;
    decode_section(&bytes)
}

fn encode_section(value: &impl Serialize) -> Vec<u8> {
    postcard::to_extend(value, vec![VERSION])
        .expect("postcard serialization of an index section cannot fail")
}

fn decode_section<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    let body = bytes.strip_prefix(&[VERSION]).ok_or(ErrorKind::InvalidData)?;
    postcard::from_bytes(body).map_err(|error| io::Error::new(ErrorKind::InvalidData, error))
}
