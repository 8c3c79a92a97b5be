//! Selects the batches of a table that a query may need, from the table's files and from the server's memory.
//!
//! Every row that a query reads passes through this module, so team isolation is enforced here.

use std::hash::Hash;
use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, StringViewBuilder};
use arrow::datatypes::{SchemaRef, TimestampMicrosecondType};
use arrow::error::ArrowError;
use stagger_model::{HistoryFile, LostLaunchRange, PoolEventRow, Team, TeamScope};

use super::lost_launches::{PUBLICATION_COLUMNS, build_reason_column};
use super::{LostHistoryFile, Result, ScanFilter};
use crate::column::{ColumnKind, TableLayout, build_record_batch};
use crate::decode::LaunchNameFormatter;
use crate::files::{
    BatchStatistics, DictionaryCache, DictionaryFilter, FileReader, HistoryDirectory,
};
use crate::source::ScanRequest;
use crate::tables::{LAUNCHES, POOL_EVENTS, POOLS, TABLES, UNCONFIRMED};

/// Supplies the rows of a snapshot, which may be in another process.
pub trait ScanSource: Sync {
    /// Returns the teams to which scans are restricted.
    fn get_scope(&self) -> TeamScope;

    fn fetch_table(&self, request: ScanRequest) -> Result<TableContents>;

    /// Called for each lost file that may have rows for a scan. Returns whether the scan continues without those rows.
    fn try_omit_lost_file(&self, _: &LostHistoryFile) -> bool {
        false
    }
}

/// The files of a table, and its unflushed rows that match a [`ScanRequest`].
pub struct TableContents {
    pub directory: HistoryDirectory,
    pub files: Vec<HistoryFile>,
    /// Each becomes a batch that cannot be read, so a scan fails unless it can skip that batch.
    pub lost_files: Vec<LostHistoryFile>,
    pub unflushed_batches: Vec<RecordBatch>,
    pub lost_launches: Vec<LostLaunchRange>,
}

#[derive(Clone, Default)]
pub struct TableScanRequest {
    /// The index of the table in [`TABLES`].
    pub table_index: usize,
    pub columns: Vec<usize>,
    pub filter: ScanFilter,
    /// The element of `columns` for which each batch must have timestamp statistics.
    pub statistics_column: Option<usize>,
    /// If set, the scan may return any `limit` of the matching rows.
    pub limit: Option<usize>,
}

pub struct TableScanner {
    /// The selected batches, oldest first. If the scope has several teams, each team has its own consecutive batches.
    pub batches: Vec<BatchRef>,
    pub schema: SchemaRef,
    layout: Arc<TableLayout>,
    requested_columns: Vec<usize>,
    equality_columns: Vec<usize>,
    /// The requested columns, plus the columns that are needed to filter rows and to build launch names.
    read_columns: Vec<usize>,
    /// The index of `launches.reason`, if it is requested.
    reason_column: Option<usize>,
    lost_launches: Vec<LostLaunchRange>,
}

/// The location, row count and statistics of one record batch.
pub struct BatchRef {
    location: BatchLocation,
    pub row_count: usize,
    pub statistics: BatchStatistics,
}

enum BatchLocation {
    File(Arc<(FileReader, Vec<DictionaryFilter>)>, usize),
    Memory(RecordBatch),
    Lost(Box<LostHistoryFile>),
}

impl BatchRef {
    pub(crate) fn is_stored(&self) -> bool {
        matches!(self.location, BatchLocation::File(..))
    }

    /// Returns a value that determines the batch's rows, or `None` if the batch is not in a file.
    pub(crate) fn get_stored_identity(&self) -> Option<impl Hash> {
        let BatchLocation::File(file, batch_index) = &self.location else { return None };
        let HistoryFile { table, first, last, crc32, bytes } = file.0.get_file();
        let filters = Vec::from_iter(file.1.iter().map(|filter| (filter.column, filter.key)));
        Some((table, first.0, last.0, crc32, bytes, batch_index, filters))
    }

    /// Reads `columns` from a file batch. An in-memory batch is returned unchanged, with all columns of its scan.
    fn read_columns(
        &self,
        columns: &[usize],
        dictionary_cache: &mut DictionaryCache,
    ) -> Result<RecordBatch> {
        match &self.location {
            BatchLocation::Memory(batch) => Ok(batch.clone()),
            BatchLocation::Lost(file) => Err(ArrowError::ExternalError(file.clone())),
            BatchLocation::File(file, batch_index) => {
                file.0.read_batch(*batch_index, columns, &file.1, dictionary_cache)
            }
        }
    }
}

/// Returns `requested_columns`, `equality_columns` and the parts of any launch name, in table order.
fn list_read_columns(
    layout: &TableLayout,
    requested_columns: &[usize],
    equality_columns: &[usize],
) -> Vec<usize> {
    let mut columns = [requested_columns, equality_columns].concat();
    if requested_columns.iter().any(|&column| layout.kinds[column] == ColumnKind::Launch) {
        columns.extend(["job", "scheduled_at"].map(|name| layout.get_column_index(name)));
    }
    columns.sort_unstable();
    columns.dedup();
    columns
}

impl TableScanner {
    pub fn open_scan(source: &dyn ScanSource, request: TableScanRequest) -> Result<Self> {
        // Any team may use any pool, so the `pools` table is not filtered by team.
        let table_name = TABLES[request.table_index].get_name();
        let scope =
            if table_name == POOLS.table.name { TeamScope::All } else { source.get_scope() };
        let has_shared_rows =
            table_name == POOL_EVENTS.table.name && !matches!(scope, TeamScope::All);
        let mut scanners = (scope.list_team_filters().into_iter())
            .map(|team| team.map(Team::as_str))
            .chain(has_shared_rows.then_some(Some(PoolEventRow::ALL_TEAMS)))
            .map(|team| Self::open_team_scan(source, request.clone(), team));
        let mut scanner = scanners.next().expect("an authorized scope is not empty")?;
        for other_scanner in scanners {
            scanner.batches.extend(other_scanner?.batches);
        }
        Ok(scanner)
    }

    fn open_team_scan(
        source: &dyn ScanSource,
        request: TableScanRequest,
        team: Option<&str>,
    ) -> Result<Self> {
        let TableScanRequest {
            table_index,
            columns: requested_columns,
            mut filter,
            statistics_column,
            limit,
        } = request;
        let layout = Arc::new(TABLES[table_index].build_layout());
        filter
            .equalities
            .extend(team.map(|team| (layout.get_column_index("team"), team.to_string())));

        let reason_column = layout.find_column_index("reason").filter(|column| {
            layout.name == LAUNCHES.table.name && requested_columns.contains(column)
        });
        // The stored `reason` of a lost launch is null, so the caller must evaluate this condition itself.
        filter
            .equalities
            .retain(|(column, text)| Some(*column) != reason_column || text != UNCONFIRMED);
        let mut source_columns = requested_columns.clone();
        if reason_column.is_some() {
            source_columns.extend(PUBLICATION_COLUMNS.map(|name| layout.get_column_index(name)));
        }

        let equality_columns: Vec<_> =
            filter.equalities.iter().map(|&(column, _)| column).collect();
        let read_columns = list_read_columns(&layout, &source_columns, &equality_columns);

        let contents = source.fetch_table(ScanRequest {
            table_index,
            columns: read_columns.clone(),
            job: layout
                .find_column_index("job")
                .and_then(|job| filter.get_required_text(job)?.parse().ok()),
            equalities: filter.equalities.clone(),
            limit,
        })?;
        let schema = layout.project_schema(&requested_columns);
        let mut scanner = Self {
            batches: Vec::new(),
            schema,
            layout,
            requested_columns,
            equality_columns,
            read_columns,
            reason_column,
            lost_launches: contents.lost_launches,
        };
        // Lost files come first, so that a query fails before it has sent rows.
        for file in contents.lost_files {
            if file.may_match_filter(&scanner.layout, &filter) && !source.try_omit_lost_file(&file)
            {
                let statistics = statistics_column.map_or(BatchStatistics::Unknown, |column| {
                    file.estimate_statistics(&scanner.layout, column)
                });
                let location = BatchLocation::Lost(file.into());
                scanner.batches.push(BatchRef { location, row_count: 1, statistics });
            }
        }
        for file in &contents.files {
            scanner.add_file_batches(
                FileReader::open_file(&contents.directory, file, &scanner.layout)?,
                &filter,
                statistics_column,
            )?;
        }
        for batch in contents.unflushed_batches {
            let statistics = statistics_column.map_or(BatchStatistics::Unknown, |column| {
                BatchStatistics::from_timestamps(scanner.get_column(&batch, column))
            });
            scanner.batches.push(BatchRef {
                row_count: batch.num_rows(),
                statistics,
                location: BatchLocation::Memory(batch),
            });
        }
        Ok(scanner)
    }

    fn add_file_batches(
        &mut self,
        reader: FileReader,
        filter: &ScanFilter,
        statistics_column: Option<usize>,
    ) -> Result<()> {
        let (mut batch_indices, mut dictionary_filters): (Vec<_>, Vec<_>) =
            ((0..reader.get_batch_row_counts().len()).collect(), Vec::new());
        for (column, text) in &filter.equalities {
            let dictionary_filter = if Some(*column) == self.layout.find_column_index("job") {
                reader.find_posting(text)?.map(|posting| {
                    batch_indices = posting
                        .list_batch_indices()
                        .filter(|batch_index| batch_indices.binary_search(batch_index).is_ok())
                        .collect();
                    DictionaryFilter { column: *column, text: text.clone(), key: posting.key }
                })
            } else {
                let column_statistics = reader.read_statistics(*column)?;
                batch_indices
                    .retain(|&batch_index| column_statistics[batch_index].may_contain_text(text));
                if batch_indices.is_empty() {
                    None
                } else {
                    reader.find_dictionary_filter(*column, text)?
                }
            };
            let Some(dictionary_filter) = dictionary_filter else { return Ok(()) };
            dictionary_filters.push(dictionary_filter);
        }
        for (column, time_range) in &filter.time_ranges {
            let column_statistics = reader.read_statistics(*column)?;
            batch_indices.retain(|&batch_index| {
                column_statistics[batch_index].may_overlap_range(time_range)
                    || (filter.includes_null_times
                        && column_statistics[batch_index].may_contain_null())
            });
        }
        let column_statistics =
            statistics_column.map(|column| reader.read_statistics(column)).transpose()?;
        let file = Arc::new((reader, dictionary_filters));
        self.batches.extend(batch_indices.into_iter().map(|batch_index| BatchRef {
            location: BatchLocation::File(file.clone(), batch_index),
            row_count: file.0.get_batch_row_counts()[batch_index] as usize,
            statistics:
                column_statistics.as_ref().map_or(BatchStatistics::Unknown, |column_statistics| {
                    column_statistics[batch_index]
                }),
        }));
        Ok(())
    }

    /// Returns each batch's range of the time column `column_name`, in microseconds. It is unbounded for a batch that is not in a file.
    pub(crate) fn read_time_ranges(&self, column_name: &str) -> Result<Vec<RangeInclusive<i64>>> {
        let column = self.layout.get_column_index(column_name);
        let (mut current_file, mut statistics) = (None, Vec::new());
        let read_range = |batch: &BatchRef| {
            let BatchLocation::File(file, batch_index) = &batch.location else {
                return Ok(BatchStatistics::Unknown.get_time_range());
            };
            if current_file != Some(Arc::as_ptr(file)) {
                (current_file, statistics) =
                    (Some(Arc::as_ptr(file)), file.0.read_statistics(column)?);
            }
            Ok(statistics[*batch_index].get_time_range())
        };
        self.batches.iter().map(read_range).collect()
    }

    /// Returns a batch with the requested columns, in the requested order.
    pub fn read_batch(
        &self,
        batch_ref: &BatchRef,
        dictionary_cache: &mut DictionaryCache,
    ) -> Result<RecordBatch> {
        let source_batch = batch_ref.read_columns(&self.read_columns, dictionary_cache)?;
        let build_array = |&column: &usize| match self.layout.kinds[column] {
            ColumnKind::Launch => self.build_launch_names(&source_batch, column),
            _ if self.reason_column == Some(column) && !self.lost_launches.is_empty() => {
                build_reason_column(&source_batch, &self.lost_launches)
            }
            _ => self.get_column(&source_batch, column).clone(),
        };
        Ok(build_record_batch(
            self.schema.clone(),
            self.requested_columns.iter().map(build_array).collect(),
            source_batch.num_rows(),
        ))
    }

    /// Returns a batch that has at least `columns`, which must be among the requested columns. Launch names are not built.
    /// The rows of a batch do not depend on `columns`, so a row index is valid across calls.
    pub(crate) fn read_stored_batch(
        &self,
        batch_ref: &BatchRef,
        columns: &[usize],
        dictionary_cache: &mut DictionaryCache,
    ) -> Result<RecordBatch> {
        let columns = list_read_columns(&self.layout, columns, &self.equality_columns);
        batch_ref.read_columns(&columns, dictionary_cache)
    }

    fn get_column<'a>(&self, source_batch: &'a RecordBatch, column: usize) -> &'a ArrayRef {
        source_batch.column(self.read_columns.partition_point(|&read_column| read_column < column))
    }

    fn get_column_by_name<'a>(&self, source_batch: &'a RecordBatch, name: &str) -> &'a ArrayRef {
        self.get_column(source_batch, self.layout.get_column_index(name))
    }

    fn build_launch_names(&self, source_batch: &RecordBatch, suffix_column: usize) -> ArrayRef {
        let jobs = self.get_column_by_name(source_batch, "job").as_string_view();
        let scheduled_times = self
            .get_column_by_name(source_batch, "scheduled_at")
            .as_primitive::<TimestampMicrosecondType>();
        let suffixes = self.get_column(source_batch, suffix_column).as_string_view();
        let mut names = StringViewBuilder::with_capacity(source_batch.num_rows());
        let mut formatter = LaunchNameFormatter::default();
        for ((job, time), suffix) in jobs.iter().zip(scheduled_times).zip(suffixes) {
            match job.zip(time) {
                Some((job, time)) => names.append_value(formatter.format_name(job, time, suffix)),
                None => names.append_null(),
            }
        }
        Arc::new(names.finish())
    }
}
