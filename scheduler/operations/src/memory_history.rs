//! Implements `HistoryLookup` in memory, for tests and the simulator.

use std::ops::RangeInclusive;

use stagger_model::lookup::{
    AttemptRecord, HistoryLookup, LaunchFilter, LookupError, RecordIterator, RunFilter, RunRecord,
    TaskDurations, TaskFilter, TaskRecord,
};
use stagger_model::{
    AttemptRow, AttemptState, FlushPoint, HistoryEvent, HistoryManifest, JobName, LaunchName,
    LaunchRow, OpenRowSource, RunRow, SkipReason, TaskRow, Timestamp,
};

#[derive(Clone, Debug, Default)]
pub struct InMemoryHistory {
    pub manifest: HistoryManifest,
    /// Each event, with the time of the log entry that produced it.
    events: Vec<(Timestamp, HistoryEvent)>,
}

impl InMemoryHistory {
    /// Records the events of the log entry that was proposed at `entry_time`.
    pub fn record_events(&mut self, entry_time: Timestamp, events: &[HistoryEvent]) {
        self.events.extend(events.iter().map(|event| (entry_time, event.clone())));
    }

    pub fn iter_events(&self) -> impl Iterator<Item = &HistoryEvent> {
        self.events.iter().map(|(_, event)| event)
    }

    /// Deletes the rows that were recorded up to `flush_point`, as a retention policy does.
    pub fn expire_rows(&mut self, flush_point: FlushPoint) {
        self.events.retain(|&(entry_time, _)| entry_time > flush_point.to_timestamp());
        self.manifest.expired_through = self.manifest.expired_through.max(Some(flush_point));
    }

    /// `open_rows` must be the state that produced the last recorded event.
    pub fn take_snapshot<'a>(
        &'a self,
        open_rows: &'a dyn OpenRowSource,
    ) -> impl HistoryLookup + 'a {
        InMemoryHistorySnapshot { history: self, open_rows }
    }
}

struct InMemoryHistorySnapshot<'a> {
    history: &'a InMemoryHistory,
    open_rows: &'a dyn OpenRowSource,
}

impl InMemoryHistorySnapshot<'_> {
    fn iter_events(&self) -> impl Iterator<Item = &HistoryEvent> {
        self.history.iter_events()
    }

    fn iter_launches(&self) -> impl Iterator<Item = LaunchRow> {
        let final_rows = self.iter_events().filter_map(|event| match event {
            HistoryEvent::Launch(row) => Some(row.clone()),
            _ => None,
        });
        final_rows.chain(self.open_rows.iter_launches())
    }

    fn iter_runs(&self) -> impl Iterator<Item = RunRow> {
        let final_rows = self.iter_events().filter_map(|event| match event {
            HistoryEvent::Run(row) => Some(RunRow::clone(row)),
            _ => None,
        });
        final_rows.chain(self.open_rows.iter_runs(None))
    }

    fn iter_tasks(&self) -> impl Iterator<Item = TaskRow> {
        let final_rows = self.iter_events().filter_map(|event| match event {
            HistoryEvent::Task(row) => Some(TaskRow::clone(row)),
            _ => None,
        });
        final_rows.chain(self.open_rows.iter_tasks(None))
    }

    fn iter_attempts(&self) -> impl Iterator<Item = AttemptRow> {
        let final_rows = self.iter_events().filter_map(|event| match event {
            HistoryEvent::Attempt(row) => Some(AttemptRow::clone(row)),
            _ => None,
        });
        final_rows.chain(self.open_rows.iter_attempts(None))
    }
}

impl HistoryLookup for InMemoryHistorySnapshot<'_> {
    fn get_manifest(&self) -> &HistoryManifest {
        &self.history.manifest
    }

    fn scan_runs<'a>(&'a self, filter: RunFilter<'a>) -> RecordIterator<'a, RunRecord> {
        Box::new(self.iter_runs().filter(move |row| filter.matches_row(row)).map(convert_row))
    }

    fn scan_tasks<'a>(&'a self, filter: TaskFilter<'a>) -> RecordIterator<'a, TaskRecord> {
        Box::new(self.iter_tasks().filter(move |row| filter.matches_row(row)).map(convert_row))
    }

    fn scan_attempts<'a>(&'a self, filter: LaunchFilter<'a>) -> RecordIterator<'a, AttemptRecord> {
        let rows = self.iter_attempts().filter(move |row| filter.matches_launch(&row.launch));
        Box::new(rows.map(convert_row))
    }

    fn scan_launches<'a>(&'a self, filter: LaunchFilter<'a>) -> RecordIterator<'a, LaunchName> {
        Box::new(self.iter_launches().filter_map(move |row| match row {
            LaunchRow::Launched(launch, _) if filter.matches_launch(&launch.name) => {
                Some(Ok(launch.name))
            }
            _ => None,
        }))
    }

    fn scan_skips<'a>(
        &'a self,
        job: &'a JobName,
        reason: SkipReason,
    ) -> RecordIterator<'a, RangeInclusive<Timestamp>> {
        Box::new(self.iter_launches().filter_map(move |row| match row {
            LaunchRow::Skipped(skip) if skip.job == *job && skip.reason == reason => {
                Some(Ok(skip.first..=skip.last))
            }
            _ => None,
        }))
    }

    fn sum_task_durations(&self, finished_after: Timestamp) -> Result<TaskDurations, LookupError> {
        let mut durations = TaskDurations::new();
        for row in self.iter_attempts().filter(|row| row.state == AttemptState::Succeeded) {
            if let (Some(started_at), Some(finished_at)) = (row.started_at, row.finished_at)
                && finished_at > finished_after
            {
                let totals = durations.entry((row.launch.job, row.task)).or_default();
                let item_index = row.item.map(|(index, _)| index);
                totals.add_attempt(finished_at.get_duration_since(started_at), item_index);
            }
        }
        Ok(durations)
    }
}

fn convert_row<Record>(row: impl Into<Record>) -> Result<Record, LookupError> {
    Ok(row.into())
}
