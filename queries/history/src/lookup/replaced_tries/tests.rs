use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use stagger_model::{
    FlushPoint, HistoryEvent, HistoryStore, LaunchCause, LaunchName, LaunchSuffix, RetentionPolicy,
    RunRow, RunState,
};
use tempfile::TempDir;

use super::*;
use crate::column::BATCH_ROWS;
use crate::lookup::fixture::HistoryRows;
use crate::{ArrowHistory, HistoryReader, PageQuery};

const HOUR_COUNT: usize = 2 * BATCH_ROWS;

/// The hourly runs of one job. The caches are shared, so no other test may use the job's name.
struct JobHistory {
    job: JobName,
    history: ArrowHistory,
    flush_count: u64,
    /// Each run is queued one second after the previous one.
    queued_at: Timestamp,
    _directory: TempDir,
}

impl JobHistory {
    fn new(job: &str) -> Self {
        let directory = TempDir::new().unwrap();
        Self {
            job: job.parse().unwrap(),
            history: ArrowHistory::new(directory.path().into(), RetentionPolicy::UNLIMITED),
            flush_count: 0,
            queued_at: Timestamp::from_seconds(1_900_000_000),
            _directory: directory,
        }
    }

    fn add_runs(&mut self, hours: impl IntoIterator<Item = usize>, backfill_number: Option<u64>) {
        let suffix =
            backfill_number.map(|number| LaunchSuffix { number, cause: LaunchCause::Backfill });
        let events = Vec::from_iter(hours.into_iter().map(|hour| {
            let scheduled_at = Timestamp::from_seconds(1_800_000_000 + 3_600 * hour as i64);
            self.queued_at = self.queued_at + Duration::from_secs(1);
            let run = RunRow {
                launch: LaunchName { job: self.job.clone(), scheduled_at, suffix },
                try_number: 1,
                state: RunState::Succeeded,
                interval_start: scheduled_at,
                date: jiff::civil::date(2027, 1, 1),
                params: Default::default(),
                message: None,
                queued_at: self.queued_at,
                started_at: Some(self.queued_at),
                finished_at: Some(self.queued_at),
                reason: None,
            };
            HistoryEvent::Run(run.into())
        }));
        self.history.record_events(&events).unwrap();
    }

    fn flush_runs(&mut self) {
        self.flush_count += 1;
        self.history.start_flush(FlushPoint(self.flush_count), None);
        self.history.wait_for_manifest(FlushPoint(self.flush_count)).unwrap();
    }

    /// Returns the number of runs that are not replaced, the number of rows read to count them, and the index of stored tries.
    fn count_runs(&self) -> (usize, usize, Arc<TryIndex>) {
        let repair = Box::new(|_| Box::pin(async { false }) as _);
        let snapshot = self.history.create_snapshot(Arc::new(HistoryRows::default()), repair);
        let reader = HistoryReader::new(&snapshot, stagger_model::TeamScope::All);
        let tries = ReplacingTries::read_tries(&reader, Some(&self.job)).unwrap();
        let read_count = AtomicUsize::new(0);
        let selection = select_job(Some(&self.job)).with_row_filter(&[], |_| {
            read_count.fetch_add(1, Ordering::Relaxed);
            true
        });
        let selection = tries.exclude_replaced_tries(selection);
        let page = PageQuery { offset: 0, limit: 0, is_descending: true };
        let runs =
            RowScan::<RunRow>::read_counted_page(&reader, selection, &self.job, "queued_at", page);
        (runs.unwrap().total_count, read_count.into_inner(), tries.stored)
    }
}

#[test]
fn recounts_only_batches_that_contain_time_of_new_backfill_run() {
    let mut history = JobHistory::new("recount.hourly");
    history.add_runs(0..HOUR_COUNT, None);
    history.add_runs(0..HOUR_COUNT, Some(1));
    history.flush_runs();
    let (total_count, read_count, first_index) = history.count_runs();
    assert_eq!([total_count, read_count], [HOUR_COUNT, 2 * HOUR_COUNT]);

    let (total_count, read_count, _) = history.count_runs();
    assert_eq!([total_count, read_count], [HOUR_COUNT, 0]);

    history.add_runs([0], Some(2));
    let (total_count, read_count, index) = history.count_runs();
    assert_eq!([total_count, read_count], [HOUR_COUNT, 2 * BATCH_ROWS + 1]);
    assert!(Arc::ptr_eq(&index, &first_index), "the stored tries were decoded again");

    history.flush_runs();
    let (total_count, _, index) = history.count_runs();
    assert_eq!([total_count, index.count_tries()], [HOUR_COUNT, HOUR_COUNT + 1]);
}

#[test]
fn replaces_counted_backfill_run_with_later_catchup() {
    let mut history = JobHistory::new("catchup.hourly");
    history.add_runs(0..2, Some(1));
    history.flush_runs();
    assert_eq!(history.count_runs().0, 2);

    history.add_runs([1], None);
    assert_eq!(history.count_runs().0, 2);
    history.flush_runs();
    assert_eq!(history.count_runs().0, 2);
}
