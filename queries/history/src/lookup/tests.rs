//! Compares each lookup with a naive filter over the rows that were written.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::Debug;
use std::fs;
use std::path::PathBuf;

use fastrand::Rng;
use stagger_model::lookup::{
    AttemptRecord, HistoryLookup, LaunchFilter, LookupError, RecordIterator, RunFilter, RunRecord,
    ScheduledTimesByJob, TaskDurations, TaskFilter, TaskRecord,
};
use stagger_model::work::LogName;
use stagger_model::{
    AttemptRow, AttemptState, HistoryFile, HistoryStore, Launch, LaunchCause, LaunchRow, PoolName,
    RunRow, RunState, SkippedLaunchRange, TaskState, Team, Timestamp, TryRecord,
};

use super::fixture::{HistoryFixture, MINUTE, choose_item, choose_option};
use super::{AttemptQuery, CountedPage, HistoryReader, PageQuery, RunOrder, RunQuery};

/// Calls `check` `case_count` times for each seeded history. The file with 4,000 launches has several batches for each table.
fn check_generated_histories(
    case_count: usize,
    check: impl Fn(&mut Rng, &HistoryFixture, &HistoryReader, Option<&Team>),
) {
    for (seed, team) in [(1, None), (2, Some("a".parse::<Team>().unwrap()))] {
        let mut rng = Rng::with_seed(seed);
        let fixture = HistoryFixture::generate_history(&mut rng, &[30, 4_000, 5, 30]);
        let snapshot = fixture.create_snapshot();
        let reader = HistoryReader::new(&snapshot, team.clone());
        (0..case_count).for_each(|_| check(&mut rng, &fixture, &reader, team.as_ref()));
    }
}

/// Returns a random run. With probability 0.5 it is one of the newest 80 runs, which are in the newest files, unflushed or open.
fn choose_run(rng: &mut Rng, fixture: &HistoryFixture) -> RunRow {
    let runs = &fixture.rows.runs;
    let start = if rng.bool() { 0 } else { runs.len() - 80 };
    choose_item(rng, &runs[start..])
}

fn list_launches(fixture: &HistoryFixture) -> impl DoubleEndedIterator<Item = &Launch> {
    fixture.rows.launches.iter().filter_map(|row| {
        if let LaunchRow::Launched(launch, _) = row { Some(launch) } else { None }
    })
}

fn list_skips(fixture: &HistoryFixture) -> impl DoubleEndedIterator<Item = &SkippedLaunchRange> {
    fixture
        .rows
        .launches
        .iter()
        .filter_map(|row| if let LaunchRow::Skipped(skip) = row { Some(skip) } else { None })
}

#[track_caller]
fn assert_records<T: Debug + PartialEq>(
    actual: RecordIterator<T>,
    expected: impl Iterator<Item = T>,
) {
    assert_eq!(actual.map(Result::unwrap).collect::<Vec<_>>(), expected.collect::<Vec<_>>());
}

fn is_in_date_range(run: &RunRow, query: &RunQuery) -> bool {
    query.from_date.is_none_or(|date| date <= run.date)
        && query.to_date.is_none_or(|date| run.date <= date)
}

/// Returns a random page of `rows`, which are in ascending order, and the query for that page.
fn choose_page<R>(rng: &mut Rng, mut rows: Vec<R>) -> (PageQuery, CountedPage<R>) {
    let total_count = rows.len();
    let offsets = [0, rng.usize(..total_count + 3), total_count.saturating_sub(3), usize::MAX];
    let (offset, limit) = (choose_item(rng, &offsets), choose_item(rng, &[0, 1, 7, 100]));
    let is_descending = rng.bool();
    if is_descending {
        rows.reverse();
    }
    let rows = Some(rows.into_iter().skip(offset).take(limit).collect());
    (PageQuery { offset, limit, is_descending }, CountedPage { rows, total_count })
}

/// The cases share the cache of counts, so a key that omits a filter gives a wrong total.
#[test]
fn pages_and_counts_runs() {
    check_generated_histories(30, |rng, fixture, reader, team| {
        let (sample, other) = (choose_run(rng, fixture), choose_run(rng, fixture));
        let query = RunQuery {
            job: choose_option(rng, sample.launch.job.clone()),
            state: choose_option(rng, sample.state),
            from_date: choose_option(rng, sample.date),
            to_date: choose_option(rng, sample.date.max(other.date)),
            ..RunQuery::default()
        };
        // The fixture gives `finished_at` to runs in every state, although a queued or running run never has it.
        let includes_replaced =
            rng.bool() || matches!(query.state, Some(RunState::Queued | RunState::Running));
        let mut tries = BTreeMap::<_, Vec<_>>::new();
        for run @ RunRow { launch, .. } in &fixture.rows.runs {
            tries.entry((&launch.job, launch.scheduled_at)).or_default().push(TryRecord::from(run));
        }
        let mut runs = fixture.rows.runs.clone();
        runs.retain(|run| {
            let tries = &tries[&(&run.launch.job, run.launch.scheduled_at)];
            let is_replaced = !includes_replaced && TryRecord::from(run).is_replaced(tries.iter());
            run.launch.job.is_in_team(team)
                && query.job.as_ref().is_none_or(|job| run.launch.job == *job)
                && query.state.is_none_or(|state| run.state == state)
                && is_in_date_range(run, &query)
                && !is_replaced
        });
        let order = choose_item(rng, &[RunOrder::QueuedAt, RunOrder::ScheduledAt]);
        runs.sort_by_cached_key(|run| match order {
            RunOrder::QueuedAt => (run.queued_at, run.launch.to_string(), run.try_number),
            RunOrder::ScheduledAt => {
                (run.launch.scheduled_at, run.launch.to_string(), run.try_number)
            }
        });
        let (page, expected) = choose_page(rng, runs);
        let actual = reader.read_run_page(&query, includes_replaced, order, page).unwrap();
        assert_eq!(actual, expected, "{query:?} {order:?} {page:?}");
    });
}

#[test]
fn lists_runs_with_filters_order_and_paging() {
    check_generated_histories(60, |rng, fixture, reader, team| {
        let (sample, cursor) = (choose_run(rng, fixture), choose_run(rng, fixture));
        let query = RunQuery {
            job: choose_option(rng, sample.launch.job),
            state: choose_option(rng, sample.state),
            date: choose_option(rng, sample.date),
            from_date: choose_option(rng, sample.date.min(cursor.date)),
            to_date: choose_option(rng, sample.date.max(cursor.date)),
            before: choose_option(rng, cursor.queued_at),
            before_launch: choose_option(rng, cursor.launch),
            limit: choose_item(rng, &[0, 1, 7, 100, 3_000]),
        };
        let cursor_launch = query.before_launch.as_ref().map_or_default(ToString::to_string);
        let mut expected = fixture.rows.runs.clone();
        expected.retain(|run| {
            run.launch.job.is_in_team(team)
                && query.job.as_ref().is_none_or(|job| run.launch.job == *job)
                && query.state.is_none_or(|state| run.state == state)
                && query.date.is_none_or(|date| run.date == date)
                && is_in_date_range(run, &query)
                && query.before.is_none_or(|before| {
                    (run.queued_at, &run.launch.to_string()) < (before, &cursor_launch)
                })
        });
        expected.sort_by_cached_key(|run| Reverse((run.queued_at, run.launch.to_string())));
        expected.truncate(query.limit);
        assert_eq!(reader.list_runs(&query).unwrap(), expected, "{query:?}");
    });
}

#[test]
fn decodes_the_latest_try_and_its_tasks() {
    check_generated_histories(30, |rng, fixture, reader, team| {
        let launch = choose_run(rng, fixture).launch;
        let run = fixture
            .rows
            .runs
            .iter()
            .rfind(|run| run.launch == launch && launch.job.is_in_team(team));
        assert_eq!(reader.find_run(&launch).unwrap().as_ref(), run);

        let tasks = fixture.rows.tasks.iter().filter(|task| task.launch == launch);
        let mut tasks: Vec<_> = tasks
            .filter(|task| run.is_some_and(|run| run.try_number == task.try_number))
            .cloned()
            .collect();
        tasks.sort_by_key(|task| task.position);
        assert_eq!(reader.list_tasks(&launch).unwrap(), tasks);
    });
}

#[test]
fn lists_attempts_with_filters_order_and_paging() {
    check_generated_histories(80, |rng, fixture, reader, team| {
        let launch = choose_run(rng, fixture).launch;
        let query = AttemptQuery {
            task: choose_option(rng, "load".parse().unwrap()),
            item: (rng.u8(..4) == 0).then(|| "item1".into()),
            try_number: (rng.u8(..4) == 0).then(|| rng.u32(1..=2)),
            only_unsuccessful: rng.u8(..4) == 0,
            offset: rng.usize(..2),
            limit: choose_option(rng, 2),
        };
        let attempts = fixture
            .rows
            .attempts
            .iter()
            .filter(|row| row.launch == launch && launch.job.is_in_team(team));
        let mut attempts: Vec<_> = attempts.cloned().collect();
        let get_item_index = |row: &AttemptRow| row.item.as_ref().map(|item| item.0);
        for row in &attempts {
            let item = get_item_index(row).unwrap_or(0);
            let name = LogName {
                launch: launch.clone(),
                task: row.task.clone(),
                item,
                attempt: row.attempt,
            };
            assert_eq!(reader.find_attempt(&name).unwrap().as_ref(), Some(row));
        }

        attempts.retain(|row| {
            let has_failure_reason = row.reason.is_some()
                && ["failed", "cancelled", "unknown"].contains(&row.state.as_str());
            query.task.as_ref().is_none_or(|task| row.task == *task)
                && (query.item.is_none() || get_item_index(row) == Some(1))
                && query.try_number.is_none_or(|try_number| row.try_number == try_number)
                && (has_failure_reason || !query.only_unsuccessful)
        });
        attempts.sort_by_key(|row| {
            (
                row.started_at.is_none(),
                row.started_at,
                row.task.clone(),
                row.item.is_none(),
                get_item_index(row),
                row.attempt,
            )
        });
        let expected: Vec<_> = attempts
            .into_iter()
            .skip(query.offset)
            .take(query.limit.unwrap_or(usize::MAX))
            .collect();
        let batches = reader.iter_attempt_batches(&launch, &query).unwrap();
        assert_eq!(Vec::from_iter(batches.flat_map(Result::unwrap)), expected, "{query:?}");
    });
}

#[test]
fn scans_the_records_of_operations() {
    check_generated_histories(20, |rng, fixture, reader, team| {
        let (sample, mut times) = (choose_run(rng, fixture), ScheduledTimesByJob::new());
        for _ in 0..rng.usize(..5) {
            let launch = choose_run(rng, fixture).launch;
            times.entry(launch.job).or_default().insert(launch.scheduled_at);
        }
        let (job, first) = (&sample.launch.job, sample.launch.scheduled_at);
        let filter_team: Team = job.get_team().parse().unwrap();
        let filters = [
            LaunchFilter::Team(choose_option(rng, &filter_team)),
            LaunchFilter::Job { job, first, last: first + MINUTE * 300 },
            LaunchFilter::Times(&times),
        ];
        let launches = choose_item(rng, &filters);

        let (date, state) = (choose_option(rng, sample.date), choose_option(rng, RunState::Failed));
        let filter = RunFilter { launches, date, state, finished_since: choose_option(rng, first) };
        let runs = fixture
            .rows
            .runs
            .iter()
            .filter(|row| filter.matches_row(row) && row.launch.job.is_in_team(team));
        assert_records(reader.scan_runs(filter), runs.cloned().map(RunRecord::from));

        let pool: PoolName = "db".parse().unwrap();
        let filter = TaskFilter {
            launches,
            pool: choose_option(rng, &pool),
            state: choose_option(rng, TaskState::Failed),
        };
        let tasks = fixture
            .rows
            .tasks
            .iter()
            .filter(|row| filter.matches_row(row) && row.launch.job.is_in_team(team));
        assert_records(reader.scan_tasks(filter), tasks.cloned().map(TaskRecord::from));

        let attempts =
            fixture.rows.attempts.iter().filter(|row| {
                launches.matches_launch(&row.launch) && row.launch.job.is_in_team(team)
            });
        assert_records(reader.scan_attempts(launches), attempts.cloned().map(AttemptRecord::from));

        let names = list_launches(fixture).map(|launch| launch.name.clone());
        assert_records(
            reader.scan_launches(launches),
            names.filter(|name| launches.matches_launch(name) && name.job.is_in_team(team)),
        );

        let reason = list_skips(fixture).next().unwrap().reason;
        let skips = list_skips(fixture)
            .filter(|skip| skip.job == *job && skip.reason == reason && job.is_in_team(team));
        assert_records(reader.scan_skips(job, reason), skips.map(|skip| skip.first..=skip.last));
    });
}

#[test]
fn sums_the_durations_of_succeeded_attempts() {
    check_generated_histories(3, |rng, fixture, reader, team| {
        let (finished_after, mut expected) =
            (choose_run(rng, fixture).queued_at, TaskDurations::new());
        for row in fixture.rows.attempts.iter().filter(|row| row.launch.job.is_in_team(team)) {
            if let (AttemptState::Succeeded, Some(start), Some(end)) =
                (row.state, row.started_at, row.finished_at)
                && end > finished_after
            {
                let totals =
                    expected.entry((row.launch.job.clone(), row.task.clone())).or_default();
                totals.add_attempt(
                    end.get_duration_since(start),
                    row.item.as_ref().map(|item| item.0),
                );
            }
        }
        assert_eq!(reader.sum_task_durations(finished_after).unwrap(), expected);
    });
}

#[test]
fn pages_and_counts_launches_and_skips() {
    check_generated_histories(20, |rng, fixture, reader, team| {
        let sample = choose_run(rng, fixture).launch;
        let (job, since) = (&sample.job, choose_option(rng, sample.scheduled_at));
        let launches = list_launches(fixture)
            .filter(|launch| launch.name.job == *job && job.is_in_team(team))
            .filter(|launch| Some(launch.name.scheduled_at) > since);
        let (page, expected) = choose_page(rng, launches.cloned().collect());
        assert_eq!(reader.read_launch_page(job, since, page).unwrap(), expected, "{page:?}");

        let skips = list_skips(fixture).filter(|skip| skip.job == *job && job.is_in_team(team));
        let skips = skips.filter(|skip| Some(skip.last) > since);
        let (page, expected) = choose_page(rng, skips.cloned().collect());
        assert_eq!(reader.read_skip_page(job, since, page).unwrap(), expected, "{page:?}");
    });
}

#[test]
fn counts_launches_by_minute_and_by_job() {
    check_generated_histories(10, |rng, fixture, reader, team| {
        let start = choose_run(rng, fixture).launch.scheduled_at;
        let times = start..start + MINUTE * 31;
        let (mut by_minute, mut by_job) =
            (BTreeMap::<_, u64>::new(), BTreeMap::<_, (u64, &str)>::new());
        for launch in list_launches(fixture).filter(|launch| {
            times.contains(&launch.launched_at) && launch.name.job.is_in_team(team)
        }) {
            *by_minute
                .entry(Timestamp::from_seconds(launch.launched_at.as_seconds() / 60 * 60))
                .or_default() += 1;
            let is_scheduled = launch.cause == LaunchCause::Schedule;
            let count = by_job.entry(launch.name.job.clone()).or_default();
            *count = (
                count.0 + 1,
                count.1.max(if is_scheduled {
                    launch.placement.as_str()
                } else {
                    launch.cause.as_str()
                }),
            );
        }
        let mut minutes = reader.count_launches_by_minute(times.clone()).unwrap();
        minutes.retain(|&(_, launch_count)| launch_count > 0);
        assert_eq!(minutes, Vec::from_iter(by_minute));

        let mut expected = Vec::from_iter(by_job);
        expected.sort_by_key(|&(_, (launch_count, _))| Reverse(launch_count));
        let jobs = reader.count_launches_by_job(times).unwrap().into_iter();
        assert_eq!(
            Vec::from_iter(jobs.map(|count| (count.job, (count.launch_count, count.placement)))),
            expected
        );
    });
}

#[test]
fn computes_pool_usage() {
    check_generated_histories(5, |rng, fixture, reader, team| {
        let (pool, from): (PoolName, _) =
            ("db".parse().unwrap(), choose_run(rng, fixture).queued_at);
        let to = from + MINUTE * 60;
        let usage = reader.compute_pool_usage(&pool, from..to, to).unwrap();
        let attempts = fixture
            .rows
            .attempts
            .iter()
            .filter(|row| row.pool.is_some() && row.launch.job.is_in_team(team));
        let attempts: Vec<_> = attempts
            .filter(|row| row.ready_at < Some(to) && row.finished_at > Some(from))
            .collect();
        let count_minutes = |start: Option<Timestamp>, end: Option<Timestamp>| {
            end.unwrap()
                .min(to)
                .get_duration_since(start.unwrap().max(from))
                .div_duration_f64(MINUTE)
        };
        let get_start = |row: &AttemptRow| row.started_at.or(row.finished_at);

        let slot_minutes: f64 = attempts
            .iter()
            .map(|row| f64::from(row.slots) * count_minutes(get_start(row), row.finished_at))
            .sum();
        let queued_minutes: f64 =
            attempts.iter().map(|row| count_minutes(row.ready_at, get_start(row))).sum();
        assert_eq!(usage.jobs.iter().map(|job| job.slot_minutes).sum::<f64>(), slot_minutes);
        assert_eq!(usage.jobs.iter().map(|job| job.queued_minutes).sum::<f64>(), queued_minutes);
        assert_eq!(
            usage.minutes.iter().map(|minute| minute.mean_queued).sum::<f64>(),
            queued_minutes
        );
        assert!(usage.jobs.is_sorted_by(|a, b| a.slot_minutes >= b.slot_minutes));
        for minute in usage.minutes {
            // Attempts start in the middle of a minute and end on a minute boundary, so the peak is in the second half.
            let time = Some(minute.minute + MINUTE / 2);
            let running =
                attempts.iter().filter(|row| get_start(row) <= time && time < row.finished_at);
            assert_eq!(minute.peak_slots, running.map(|row| u64::from(row.slots)).sum::<u64>());
        }
    });
}

/// Returns the oldest file of `runs`, and its path.
fn find_oldest_run_file(fixture: &HistoryFixture) -> (HistoryFile, PathBuf) {
    let file = fixture
        .history
        .get_manifest()
        .files
        .iter()
        .find(|file| file.table == "runs")
        .unwrap()
        .clone();
    let path = fixture.directory.path().join(file.get_relative_path());
    (file, path)
}

fn list_all_runs(reader: &HistoryReader) -> Result<Vec<RunRow>, LookupError> {
    reader.list_runs(&RunQuery { limit: usize::MAX, ..RunQuery::default() })
}

#[test]
fn does_not_read_old_batches_for_the_latest_runs() {
    let fixture = HistoryFixture::generate_history(&mut Rng::with_seed(3), &[6_000]);
    let snapshot = fixture.create_snapshot();
    let reader = HistoryReader::new(&snapshot, None);
    // The first read caches the checksums of the chunks. Later reads verify only the chunks that they use.
    list_all_runs(&reader).unwrap();
    // Likewise, only the first count of a filter reads every batch.
    let read_failed_page = || {
        let query = RunQuery { state: Some(RunState::Failed), ..RunQuery::default() };
        let page = PageQuery { offset: 0, limit: 10, is_descending: true };
        reader.read_run_page(&query, true, RunOrder::QueuedAt, page).unwrap()
    };
    let failed_page = read_failed_page();
    let (file, path) = find_oldest_run_file(&fixture);
    let mut bytes = fs::read(&path).unwrap();
    bytes[file.bytes as usize / 8] ^= 1;
    fs::write(&path, bytes).unwrap();

    assert_eq!(read_failed_page(), failed_page);
    for job in [None, Some("cleanup".parse().unwrap())] {
        let query = RunQuery { job, limit: 100, ..RunQuery::default() };
        assert_eq!(reader.list_runs(&query).unwrap().len(), 100);
    }
    assert_eq!(
        list_all_runs(&reader),
        Err(LookupError::DamagedFile { file, damage: "corrupt".into() })
    );
}

#[tokio::test]
async fn repairs_a_corrupt_file_and_retries() {
    let fixture = HistoryFixture::generate_history(&mut Rng::with_seed(4), &[10, 10]);
    let (file, path) = find_oldest_run_file(&fixture);
    let bytes = fs::read(&path).unwrap();
    fs::remove_file(&path).unwrap();

    let error =
        fixture.create_snapshot().run_lookup(None, list_all_runs).await.unwrap_err().to_string();
    assert!(
        error.contains(&format!("{} is missing, and no peer", file.get_relative_path())),
        "{error}"
    );

    // A repair that reports success without fixing the file is not repeated.
    let snapshot = fixture.create_snapshot_with_repair(Box::new(|_| Box::pin(async { true })));
    assert_eq!(snapshot.run_lookup(None, list_all_runs).await.unwrap_err().to_string(), error);

    let snapshot = fixture.create_snapshot_with_repair(Box::new(move |damaged_file| {
        assert_eq!(damaged_file, file);
        fs::write(&path, &bytes).unwrap();
        Box::pin(async { true })
    }));
    assert_eq!(
        snapshot.run_lookup(None, list_all_runs).await.unwrap().len(),
        fixture.rows.runs.len()
    );
}
