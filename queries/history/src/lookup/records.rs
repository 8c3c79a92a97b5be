//! Implements `HistoryLookup`, the interface through which operation planners read history.

use std::collections::BTreeSet;
use std::ops::{Bound, RangeInclusive};

use foldhash::HashMap;
use stagger_model::lookup::{
    AttemptRecord, DurationTotals, HistoryLookup, LaunchFilter, LookupError, RecordIterator,
    RunFilter, RunRecord, TaskDurations, TaskFilter, TaskRecord,
};
use stagger_model::{
    AttemptState, HistoryManifest, JobName, LaunchName, PoolName, RunState, SkipReason,
    SkippedLaunchRange, TaskState, Team, Timestamp,
};

use super::reader::HistoryReader;
use super::row_scan::RowScan;
use super::selection::RowSelection;
use crate::decode::{DecodeRow, create_decode_error};
use crate::scan::{
    self, BatchColumns, ScanSource, TableScanRequest, TableScanner, get_or_insert_default,
    get_value,
};
use crate::tables::{LAUNCHED, TABLES, get_table_index};

pub(super) fn build_launch_selection(filter: LaunchFilter<'_>) -> RowSelection<'_> {
    match filter {
        LaunchFilter::Team(team) => {
            RowSelection::default().with_key_filter("team", team.map(Team::as_str))
        }
        LaunchFilter::Job { job, first, last } => {
            RowSelection::from_job(job).with_time_filter("scheduled_at", first..=last)
        }
        LaunchFilter::Times(times) => {
            let first = times.values().filter_map(BTreeSet::first).min().unwrap_or(&Timestamp::MAX);
            let last = times.values().filter_map(BTreeSet::last).max().unwrap_or(&Timestamp::MIN);
            let times_by_job: HashMap<_, _> =
                times.iter().map(|(job, times)| (job.as_str(), times)).collect();
            let mut selection = RowSelection::default();
            selection.scheduled_times =
                Some(times.values().flatten().map(|time| time.as_micros()).collect());
            selection
                .with_key_filter("job", filter.get_single_job().map(JobName::as_str))
                .with_time_filter("scheduled_at", *first..=*last)
                .with_row_filter(&["job"], move |row| {
                    let times = row.find_text("job").and_then(|job| times_by_job.get(job));
                    times.is_some_and(|times| {
                        row.find_value("scheduled_at")
                            .is_some_and(|time: Timestamp| times.contains(&time))
                    })
                })
        }
    }
}

impl HistoryReader<'_> {
    pub(super) fn scan_records<'a, R: DecodeRow + 'a>(
        &'a self,
        selection: RowSelection<'a>,
    ) -> RecordIterator<'a, R> {
        match self.read_rows(|| RowScan::stream_rows(self, selection)) {
            Ok(rows) => Box::new(rows.map(|row| row.map_err(|error| self.record_error(error)))),
            Err(error) => Box::new(std::iter::once(Err(error))),
        }
    }
}

impl HistoryLookup for HistoryReader<'_> {
    fn get_manifest(&self) -> &HistoryManifest {
        &self.snapshot.manifest
    }

    fn read_blob(&self, key: stagger_model::blob::BlobKey) -> Result<bytes::Bytes, String> {
        self.snapshot.read_blob.as_ref().ok_or("this copy of history has no blobs")?(key)
    }

    fn scan_runs<'a>(&'a self, filter: RunFilter<'a>) -> RecordIterator<'a, RunRecord> {
        let finish_times =
            (filter.finished_since.map_or(Bound::Unbounded, Bound::Included), Bound::Unbounded);
        let selection = build_launch_selection(filter.launches)
            .with_key_filter("state", filter.state.map(RunState::as_str))
            .with_time_filter("finished_at", finish_times)
            .with_date_filter(filter.date);
        self.scan_records(selection)
    }

    fn scan_tasks<'a>(&'a self, filter: TaskFilter<'a>) -> RecordIterator<'a, TaskRecord> {
        let selection = build_launch_selection(filter.launches)
            .with_key_filter("pool", filter.pool.map(PoolName::as_str))
            .with_key_filter("state", filter.state.map(TaskState::as_str));
        self.scan_records(selection)
    }

    fn scan_attempts<'a>(&'a self, filter: LaunchFilter<'a>) -> RecordIterator<'a, AttemptRecord> {
        self.scan_records(build_launch_selection(filter))
    }

    fn scan_launches<'a>(&'a self, filter: LaunchFilter<'a>) -> RecordIterator<'a, LaunchName> {
        self.scan_records(build_launch_selection(filter).with_key_filter("outcome", Some(LAUNCHED)))
    }

    fn scan_skips<'a>(
        &'a self,
        job: &'a JobName,
        reason: SkipReason,
    ) -> RecordIterator<'a, RangeInclusive<Timestamp>> {
        let skips = self.scan_records::<SkippedLaunchRange>(
            RowSelection::from_job(job).with_key_filter("reason", Some(reason.as_str())),
        );
        Box::new(skips.map(|skip| skip.map(|skip| skip.first..=skip.last)))
    }

    fn sum_task_durations(&self, finished_after: Timestamp) -> Result<TaskDurations, LookupError> {
        // This lookup scans weeks of `attempts` rows on all cores. Its threads inherit a low priority, so they never delay a launch.
        stagger_system::run_at_low_priority(|| {
            self.read_rows(|| sum_durations(self, finished_after))
        })
    }
}

type TotalsByJobAndTask = HashMap<String, HashMap<String, DurationTotals>>;

fn sum_durations(
    source: &dyn ScanSource,
    finished_after: Timestamp,
) -> scan::Result<TaskDurations> {
    let table_index = get_table_index(AttemptRecord::TABLE);
    let layout = TABLES[table_index].build_layout();
    let selection = RowSelection::default()
        .with_key_filter("state", Some(AttemptState::Succeeded.as_str()))
        .with_time_filter("finished_at", (Bound::Excluded(finished_after), Bound::Unbounded));
    let columns = ["job", "task", "item_index", "started_at", "finished_at"];
    let request = TableScanRequest {
        table_index,
        columns: columns.map(|name| layout.get_column_index(name)).into(),
        filter: selection.build_scan_filter(&layout),
        ..TableScanRequest::default()
    };
    let thread_totals =
        TableScanner::open_scan(source, request)?.fold_batches(|totals, attempts| {
            add_durations(totals, attempts, selection.list_matching_rows(attempts.0));
        })?;

    let mut durations = TaskDurations::new();
    for (job, tasks) in thread_totals.into_iter().flatten() {
        let job: JobName = job
            .parse()
            .map_err(|_| create_decode_error("job", &format!("{job:?} is not a valid job name")))?;
        for (task, totals) in tasks {
            let task = task.parse().map_err(|_| {
                create_decode_error("task", &format!("{task:?} is not a valid task name"))
            })?;
            let sum = durations.entry((job.clone(), task)).or_default();
            sum.total_duration += totals.total_duration;
            sum.attempt_count += totals.attempt_count;
            sum.first_item_count += totals.first_item_count;
        }
    }
    Ok(durations)
}

fn add_durations(totals: &mut TotalsByJobAndTask, attempts: BatchColumns, rows: Vec<usize>) {
    let [jobs, tasks] = ["job", "task"].map(|name| attempts.get_text_column(name));
    let [start_times, finish_times] =
        ["started_at", "finished_at"].map(|name| attempts.get_time_column(name));
    let item_indices = attempts.get_integer_column("item_index");
    for row in rows {
        let Some(started_at) = get_value(start_times, row).map(Timestamp::from_micros) else {
            continue;
        };
        let duration =
            Timestamp::from_micros(finish_times.value(row)).get_duration_since(started_at);
        let item_index = get_value(item_indices, row).map(|index| index as u32);
        get_or_insert_default(get_or_insert_default(totals, jobs.value(row)), tasks.value(row))
            .add_attempt(duration, item_index);
    }
}
