//! Pins the parts of the format on which existing files depend.

use std::collections::BTreeSet;

use expect_test::expect;

use super::fixture::KINDS;
use crate::column::ColumnKind::{self, *};
use crate::files::index::{BatchStatistics, JobPosting, encode_index};
use crate::tables::TABLES;

/// The columns of each table, by kind. Names may only be added. It is not a snapshot, so that `UPDATE_EXPECT` cannot accept a rename.
#[rustfmt::skip]
const RELEASED_COLUMNS: &[(&str, ColumnKind, &str)] = &[
    ("jobs", Name, "job team"),
    ("jobs", Text, "schedule timezone spread catchup overlap run source"),
    ("jobs", Integer, "offset_seconds tasks max_active_runs"),
    ("jobs", Keyword, "placement"),
    ("jobs", Double, "deadline_seconds run_timeout_seconds"),
    ("jobs", Boolean, "paused"),
    ("jobs", Time, "next_scheduled_at next_at"),
    ("jobs", Text, "description owner tags runbook_url paused_by pause_note"),
    ("jobs", Time, "paused_at"),
    ("job_tasks", Name, "job team task pool"),
    ("job_tasks", Integer, "priority"),
    ("job_tasks", Text, "task_group description owner tags runbook_url"),
    ("job_dependencies", Name, "job team task upstream_job upstream_team upstream_task"),
    ("job_dependencies", Boolean, "latest"),
    ("job_dependencies", Double, "timeout_seconds"),
    ("launches", Launch, "launch"),
    ("launches", Name, "job team"),
    ("launches", Keyword, "cause placement outcome reason"),
    ("launches", Time, "scheduled_at last_scheduled_at planned_at launched_at published_at"),
    ("launches", Integer, "sequence times"),
    ("runs", Launch, "launch"),
    ("runs", Name, "job team"),
    ("runs", Integer, "try"),
    ("runs", Keyword, "state"),
    ("runs", Time, "scheduled_at interval_start queued_at started_at finished_at"),
    ("runs", Text, "date params message reason"),
    ("tasks", Launch, "launch"),
    ("tasks", Name, "job team task pool"),
    ("tasks", Integer, "try position items items_succeeded first_try"),
    ("tasks", Integer, "items_failed items_skipped"),
    ("tasks", Boolean, "allow_failure"),
    ("tasks", Text, "needs reason"),
    ("tasks", Integer, "first_generation"),
    ("tasks", Name, "marked_by"),
    ("tasks", Keyword, "state"),
    ("tasks", Double, "expected_seconds"),
    ("tasks", Time, "scheduled_at ready_at started_at finished_at"),
    ("attempts", Launch, "launch"),
    ("attempts", Name, "job team task pool worker"),
    ("attempts", Integer, "try item_index attempt slots pool_slots exit_code peak_memory_bytes log_bytes"),
    ("attempts", Text, "item item_name reason output output_tail"),
    ("attempts", Boolean, "is_retry work_done"),
    ("attempts", Keyword, "state wait_reason log_role"),
    ("attempts", Time, "scheduled_at deferred_at ready_at started_at finished_at"),
    ("attempts", Integer, "generation"),
    ("attempts", Name, "marked_by"),
    ("attempts", Double, "cpu_seconds"),
    ("pools", Name, "pool team"),
    ("pools", Keyword, "state"),
    ("pools", Integer, "slots per_team in_use waiting retry_budget retries_left retries_deferred"),
    ("pools", Text, "rate source team_weights pause_note"),
    ("pools", Time, "paused_at"),
    ("alerts", Time, "at scheduled_at"),
    ("alerts", Keyword, "kind"),
    ("alerts", Launch, "launch"),
    ("alerts", Name, "job team task pool"),
    ("alerts", Text, "message item subject root_cause owner command"),
    ("alerts", Boolean, "muted"),
    ("mutes", Name, "job pool team muted_by"),
    ("mutes", Time, "muted_at expires_at"),
    ("mutes", Text, "note"),
    ("failures", Launch, "launch"),
    ("failures", Name, "job team"),
    ("failures", Keyword, "outcome"),
    ("failures", Time, "scheduled_at last_scheduled_at failed_at"),
    ("failures", Integer, "times"),
    ("failures", Text, "reason command"),
    ("pool_events", Time, "at"),
    ("pool_events", Name, "pool team"),
    ("pool_events", Keyword, "kind"),
    ("pool_events", Text, "reason"),
    ("audit", Time, "at"),
    ("audit", Name, "actor team"),
    ("audit", Text, "action target detail"),
    ("backfills", Integer, "backfill parallel total pending open unknown succeeded failed cancelled"),
    ("backfills", Name, "job team started_by cancelled_by"),
    ("backfills", Text, "tasks"),
    ("backfills", Integer, "upstream_backfill"),
    ("backfills", Keyword, "state"),
    ("backfills", Text, "first_date last_date params"),
    ("backfills", Time, "first_scheduled_at last_scheduled_at started_at finished_at"),
];

#[test]
fn declares_released_columns() {
    let mut declared = BTreeSet::new();
    for layout in TABLES.map(|table| table.build_layout()) {
        declared.extend(
            layout.iter_columns().map(|(name, kind)| format!("{}.{name}: {kind:?}", layout.name)),
        );
    }
    let mut released = BTreeSet::new();
    for (table, kind, names) in RELEASED_COLUMNS {
        released.extend(names.split(' ').map(|name| format!("{table}.{name}: {kind:?}")));
    }
    let (removed, added) = (&released - &declared, &declared - &released);
    assert!(removed.is_empty(), "released columns were renamed, removed or retyped: {removed:?}");
    assert!(added.is_empty(), "add the new columns to RELEASED_COLUMNS: {added:?}");
}

#[test]
fn stores_each_kind_with_released_type() {
    let format_kind = |kind: ColumnKind| {
        format!("{kind:?}: {} {}\n", kind.get_stored_name("NAME"), kind.get_stored_type())
    };
    expect![[r#"
        Launch: launch_suffix Utf8
        Keyword: NAME Dictionary(Int8, Utf8)
        Name: NAME Dictionary(Int32, Utf8)
        Text: NAME Utf8
        Time: NAME Timestamp(µs, "UTC")
        Integer: NAME Int64
        Double: NAME Float64
        Boolean: NAME Boolean
    "#]]
    .assert_eq(&KINDS.map(format_kind).concat());
}

#[test]
fn encodes_index_in_released_format() {
    let statistics = [
        vec![
            BatchStatistics::Unknown,
            BatchStatistics::BloomFilter(BatchStatistics::compute_bloom_bits("launched")),
        ],
        vec![
            BatchStatistics::TimeRange { min: -1, max: 300, has_null: false },
            BatchStatistics::from_null_column(Time),
        ],
    ];
    let index =
        encode_index(&[2_048, 5], &statistics, vec![JobPosting::new("ops.tick", 3, &[0, 1])]);

    let (words, _) = index.as_chunks();
    let offsets = Vec::from_iter(words[..5].iter().map(|&word| u32::from_le_bytes(word) as usize));
    let mut text = format!("offsets: {offsets:?}\n");
    for (name, &[start, end]) in
        ["header", "column 0", "column 1", "postings"].iter().zip(offsets.array_windows())
    {
        let bytes: String = index[start..end].iter().map(|byte| format!(" {byte:02x}")).collect();
        text += &format!("{name}:{bytes}\n");
    }
    expect![[r#"
        offsets: [20, 26, 38, 67, 81]
        header: 01 02 80 10 05 01
        column 0: 01 02 00 02 80 80 80 80 80 90 80 01
        column 1: 01 02 01 01 d8 04 00 01 fe ff ff ff ff ff ff ff ff 01 ff ff ff ff ff ff ff ff ff 01 01
        postings: 01 01 88 52 59 a3 bb e5 a1 d7 06 02 00 01
    "#]].assert_eq(&text);
}
