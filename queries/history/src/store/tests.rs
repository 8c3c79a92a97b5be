//! Calls `ArrowHistory` in the same sequence as a server, and simulates crashes at arbitrary points.

use std::fs;
use std::path::Path;
use std::time::Duration;

use arrow::array::AsArray;
use arrow::datatypes::TimestampMicrosecondType;
use arrow::ipc::reader::FileReader;
use stagger_model::{AuditRow, Timestamp};
use tempfile::TempDir;

use super::*;

const MINUTE_MILLIS: u64 = 60_000;
const DAY_MILLIS: u64 = 24 * 60 * MINUTE_MILLIS;

/// Flush points, each with the range of row numbers that it flushes.
type FlushRowRanges = Vec<(FlushPoint, std::ops::Range<i64>)>;

fn generate_flush_log(rng: &mut fastrand::Rng, flush_count: usize) -> FlushRowRanges {
    let (mut time, mut row_count) = (1_000 * DAY_MILLIS, 0);
    let generate_entry = |_| {
        time += rng
            .choice([
                MINUTE_MILLIS,
                MINUTE_MILLIS,
                25 * MINUTE_MILLIS,
                9 * 60 * MINUTE_MILLIS,
                3 * DAY_MILLIS,
            ])
            .unwrap();
        let first_row = row_count;
        row_count += if rng.u8(..30) == 0 { 5_000 } else { rng.i64(0..4) };
        (FlushPoint(time), first_row..row_count)
    };
    (0..flush_count).map(generate_entry).collect()
}

fn apply_flush(
    history: &ArrowHistory,
    (flush_point, rows): &(FlushPoint, std::ops::Range<i64>),
) -> Arc<HistoryManifest> {
    let create_event = |number| {
        let (at, actor) = (Timestamp::from_micros(number), format!("actor{}", number % 7).into());
        HistoryEvent::Audit(AuditRow {
            at,
            actor,
            action: "apply".into(),
            target: "a".into(),
            detail: None,
            team: None,
        })
    };
    history.record_events(&rows.clone().map(create_event).collect::<Vec<_>>()).unwrap();
    history.start_flush(*flush_point, None);
    history.wait_for_manifest(*flush_point).unwrap()
}

/// Reads the row numbers from `files` with the standard Arrow reader.
fn read_row_numbers(files: impl Iterator<Item = File>) -> Vec<i64> {
    let batches =
        files.flat_map(|file| FileReader::try_new(file, None).unwrap().map(Result::unwrap));
    batches
        .flat_map(|batch| batch["at"].as_primitive::<TimestampMicrosecondType>().values().to_vec())
        .collect()
}

fn list_file_names(directory: &Path) -> Vec<String> {
    let entries = fs::read_dir(directory.join("audit")).into_iter().flatten();
    let mut names: Vec<_> =
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

fn read_visible_rows(directory: &Path) -> Vec<i64> {
    let visible_names =
        list_file_names(directory).into_iter().filter(|name| !name.starts_with('.'));
    read_row_numbers(
        visible_names.map(|name| File::open(directory.join("audit").join(name)).unwrap()),
    )
}

/// Simulates a crash during the last flush: each file that the flush wrote is either complete or partially written, and each
/// file that the flush hid is either hidden or visible.
fn simulate_crash(directory: &Path, previous_names: &[String], rng: &mut fastrand::Rng) {
    let audit_directory = directory.join("audit");
    for name in list_file_names(directory)
        .into_iter()
        .filter(|name| !previous_names.contains(name) && rng.bool())
    {
        match name.strip_prefix('.').and_then(|name| name.strip_suffix(".retired")) {
            Some(visible_name) => {
                fs::rename(audit_directory.join(&name), audit_directory.join(visible_name)).unwrap()
            }
            None => {
                fs::remove_file(audit_directory.join(&name)).unwrap();
                fs::write(audit_directory.join(format!(".{name}.x1y2z3")), "ARROW1").unwrap();
            }
        }
    }
}

#[test]
fn preserves_each_row_exactly_once_across_crashes() {
    for seed in 0..6 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (log, reference_directory, crash_directory) =
            (generate_flush_log(&mut rng, 60), TempDir::new().unwrap(), TempDir::new().unwrap());
        let open_history = |directory: &TempDir| {
            ArrowHistory::new(directory.path().into(), RetentionPolicy::UNLIMITED)
        };
        let (reference, mut history) =
            (open_history(&reference_directory), open_history(&crash_directory));
        let expected: Vec<_> = log.iter().map(|entry| apply_flush(&reference, entry)).collect();

        let (mut next_index, mut snapshot, mut crash_count) =
            (0, (0, FlushPoint(0), HistoryManifest::default()), 0);
        while let Some(entry) = log.get(next_index) {
            let previous_names = list_file_names(crash_directory.path());
            let manifest = apply_flush(&history, entry);
            assert_eq!(
                manifest, expected[next_index],
                "seed {seed}: manifest differs from the reference replica's"
            );
            next_index += 1;
            if rng.u8(..8) == 0 {
                crash_count += 1;
                simulate_crash(crash_directory.path(), &previous_names, &mut rng);
                history = open_history(&crash_directory);
                history.reset_to_manifest(snapshot.1, snapshot.2.clone()).unwrap();
                next_index = snapshot.0;
            } else if rng.u8(..3) == 0 {
                snapshot = (next_index, entry.0, HistoryManifest::clone(&manifest));
                history.mark_snapshot_saved(entry.0);
            }
            let row_count = log[..next_index].last().map_or(0, |(_, row_count)| row_count.end);
            assert!(
                read_visible_rows(crash_directory.path()).into_iter().eq(0..row_count),
                "seed {seed}, flush {next_index}"
            );
        }
        assert!(
            crash_count > 0 && history.get_manifest().files.len() < 16,
            "seed {seed}: expected at least 1 crash (got {crash_count}) and fewer than 16 files in the manifest"
        );
        assert!(
            list_file_names(crash_directory.path()).len() < 30,
            "seed {seed}: expected fewer than 30 files on disk after the deletion of retired files"
        );
    }
}

#[test]
fn retains_files_of_running_query_across_merges() {
    let (directory, log) =
        (TempDir::new().unwrap(), generate_flush_log(&mut fastrand::Rng::with_seed(1), 40));
    let history = ArrowHistory::new(directory.path().into(), RetentionPolicy::UNLIMITED);
    log[..9].iter().for_each(|entry| drop(apply_flush(&history, entry)));
    let pinned_manifest = apply_flush(&history, &log[9]);
    for entry in &log[10..] {
        apply_flush(&history, entry);
        history.mark_snapshot_saved(entry.0);
    }
    assert!(pinned_manifest.files.iter().any(|file| !history.get_manifest().files.contains(file)));
    assert!(
        read_row_numbers(pinned_manifest.files.iter().map(|file| history.open_file(file).unwrap()))
            .into_iter()
            .eq(0..log[9].1.end)
    );
}

#[test]
fn retains_all_rows_after_expired_through() {
    let age = Duration::from_millis(20 * DAY_MILLIS);
    for retention in [
        RetentionPolicy { max_age: age, ..RetentionPolicy::UNLIMITED },
        RetentionPolicy { max_bytes: 40_000, ..RetentionPolicy::UNLIMITED },
    ] {
        let (directory, log) =
            (TempDir::new().unwrap(), generate_flush_log(&mut fastrand::Rng::with_seed(2), 150));
        let history = ArrowHistory::new(directory.path().into(), retention);
        for (index, entry) in log.iter().enumerate() {
            let manifest = apply_flush(&history, entry);
            let retained_entries = log[..=index]
                .iter()
                .filter(|(flush_point, _)| Some(*flush_point) > manifest.expired_through);
            assert!(
                read_visible_rows(directory.path())
                    .into_iter()
                    .eq(retained_entries.flat_map(|(_, rows)| rows.clone()))
            );
            assert!(manifest.get_total_bytes() <= retention.max_bytes);
            assert!(
                manifest.files.iter().all(|file| entry
                    .0
                    .to_timestamp()
                    .get_duration_since(file.last.to_timestamp())
                    <= retention.max_age)
            );
            if let Some(expired_through) =
                manifest.expired_through.filter(|_| retention.max_age == age)
            {
                assert!(
                    entry.0.to_timestamp().get_duration_since(expired_through.to_timestamp()) > age
                );
            }
        }
        assert!(history.get_manifest().expired_through.is_some());
    }
}

#[test]
fn fails_merge_of_corrupt_file() {
    let directory = TempDir::new().unwrap();
    let history = ArrowHistory::new(directory.path().into(), RetentionPolicy::UNLIMITED);
    let first_path =
        apply_flush(&history, &(FlushPoint(DAY_MILLIS), 0..3)).files[0].get_relative_path();
    apply_flush(&history, &(FlushPoint(DAY_MILLIS + MINUTE_MILLIS), 3..6));
    fs::write(directory.path().join(&first_path), "ARROW1").unwrap();
    history.start_flush(FlushPoint(2 * DAY_MILLIS), None);
    let message = history.wait_for_manifest(FlushPoint(2 * DAY_MILLIS)).unwrap_err().to_string();
    assert!(message.contains(&format!("{first_path} is corrupt")), "{message}");
}
