//! Looks up the runs and tasks of one job, for a grid of tasks by runs.

use jiff::civil::Date;
use stagger_model::lookup::{LaunchFilter, LookupError, RunRecord, ScheduledTimesByJob};
use stagger_model::{JobName, RunRow, TaskRow};

use super::reader::HistoryReader;
use super::records::build_launch_selection;
use super::row_scan::RowScan;
use super::selection::RowSelection;

impl HistoryReader<'_> {
    /// Lists every try at the latest `time_count` scheduled times at which `job` has a run, newest first.
    /// Also returns whether it has an earlier run.
    pub fn list_recent_tries(
        &self,
        job: &JobName,
        time_count: usize,
    ) -> Result<(Vec<RunRecord>, bool), LookupError> {
        // Each rerun and each backfill adds a row for an existing time.
        let mut row_limit = 2 * time_count.max(1);
        loop {
            let mut rows: Vec<RunRecord> = self.read_rows(|| {
                RowScan::read_latest_rows(
                    self,
                    RowSelection::from_job(job),
                    "scheduled_at",
                    row_limit,
                )
            })?;
            let groups = rows.chunk_by(|a, b| a.launch.scheduled_at == b.launch.scheduled_at);
            let recent_row_count = groups.take(time_count).map(<[_]>::len).sum();
            // `row_limit` may have cut the last time's rows, unless a row of an earlier time follows them.
            let has_earlier_run = recent_row_count < rows.len();
            if has_earlier_run || rows.len() < row_limit {
                rows.truncate(recent_row_count);
                return Ok((rows, has_earlier_run));
            }
            row_limit *= 4;
        }
    }

    /// Lists every try of `job` whose date is from `from` to `to`, inclusive.
    pub fn list_tries_by_date(
        &self,
        job: &JobName,
        from: Option<Date>,
        to: Option<Date>,
    ) -> Result<Vec<RunRecord>, LookupError> {
        self.scan_records(RowSelection::from_job(job).with_date_range_filter(from, to)).collect()
    }

    /// Lists every try of the launches at `times`.
    pub fn list_tries_at_times(
        &self,
        times: &ScheduledTimesByJob,
    ) -> Result<Vec<RunRow>, LookupError> {
        self.scan_records(build_launch_selection(LaunchFilter::Times(times))).collect()
    }

    /// Lists the tasks of every try of the launches at `times`. Only the rows whose task name satisfies `is_selected` are decoded.
    pub fn list_tasks_at_times(
        &self,
        times: &ScheduledTimesByJob,
        is_selected: impl Fn(&str) -> bool + Sync,
    ) -> Result<Vec<TaskRow>, LookupError> {
        let selection = build_launch_selection(LaunchFilter::Times(times))
            .with_row_filter(&["task"], |row| row.find_text("task").is_some_and(&is_selected));
        self.scan_records(selection).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use fastrand::Rng;

    use super::super::fixture::{HistoryFixture, choose_item};
    use super::*;

    #[test]
    fn matches_naive_filters_of_grid_lookups() {
        let mut rng = Rng::with_seed(1);
        let fixture = HistoryFixture::generate_history(&mut rng, &[30, 2_000, 30]);
        let snapshot = fixture.create_snapshot();
        let reader = HistoryReader::new(&snapshot, None);
        for _ in 0..10 {
            let RunRow { launch, date, .. } = choose_item(&mut rng, &fixture.rows.runs);
            let runs =
                Vec::from_iter(fixture.rows.runs.iter().filter(|run| run.launch.job == launch.job));
            let all_times = BTreeSet::from_iter(runs.iter().map(|run| run.launch.scheduled_at));

            let time_count = rng.usize(1..2 * all_times.len());
            let recent_times = BTreeSet::from_iter(all_times.iter().rev().take(time_count));
            let recent_runs =
                runs.iter().filter(|run| recent_times.contains(&run.launch.scheduled_at));
            let (tries, has_earlier_run) =
                reader.list_recent_tries(&launch.job, time_count).unwrap();
            assert_eq!(
                BTreeSet::from_iter(tries.iter().map(|run| (&run.launch, run.try_number))),
                BTreeSet::from_iter(recent_runs.map(|run| (&run.launch, run.try_number)))
            );
            assert_eq!(has_earlier_run, time_count < all_times.len());

            let tries = reader.list_tries_by_date(&launch.job, Some(date), None).unwrap();
            assert_eq!(tries.len(), runs.iter().filter(|run| run.date >= date).count());

            let times =
                ScheduledTimesByJob::from([(launch.job.clone(), [launch.scheduled_at].into())]);
            let mut tries = reader.list_tries_at_times(&times).unwrap();
            tries.sort_by_key(|run| run.try_number);
            assert!(tries.iter().eq(runs.iter().copied().filter(|run| run.launch == launch)));

            let mut tasks = reader.list_tasks_at_times(&times, |task| task == "load").unwrap();
            tasks.sort_by_key(|task| task.try_number);
            let launch_tasks = fixture.rows.tasks.iter().filter(|task| task.launch == launch);
            assert!(tasks.iter().eq(launch_tasks.filter(|task| task.task.as_str() == "load")));
        }
    }
}
