//! Reads and merges files whose columns differ from the declared columns.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, Int16Array, ListBuilder, RecordBatch, StringDictionaryBuilder,
};
use arrow::compute::{cast, concat_batches};
use arrow::datatypes::{Int8Type, Schema};
use arrow::ipc::writer::FileWriter;

use super::fixture::*;
use crate::aggregate::AggregateContext;
use crate::aggregate::launch_rate::compute_launch_rate;
use crate::column::ColumnKind::{self, *};
use crate::column::TableLayout;
use crate::decode::StoredRow;
use crate::files::index::encode_index;
use crate::files::{BatchStatistics, INDEX_KEY, VERSION_KEY, encode_batches, merge_files};
use crate::scan::ScanFilter;

fn edit_layout(table: &str, edit: impl FnOnce(&mut Vec<(&str, ColumnKind)>)) -> TableLayout {
    let layout = build_declared_layout(table);
    let mut columns = layout.iter_columns().collect();
    edit(&mut columns);
    TableLayout::new(layout.name, columns.into_iter())
}

/// Lists layouts with one fewer column, one more column, and reordered columns. Each change covers every kind.
fn list_changed_layouts() -> Vec<TableLayout> {
    let mut layouts = Vec::new();
    for table in ["jobs", "launches"] {
        let column_count = build_declared_layout(table).kinds.len();
        for index in 0..column_count {
            layouts.push(edit_layout(table, |columns| _ = columns.remove(index)));
        }
        layouts.push(edit_layout(table, |columns| columns.reverse()));
        layouts.push(edit_layout(table, |columns| columns.rotate_left(2)));
    }
    for kind in KINDS {
        let get_positions: [fn(usize) -> usize; 3] = [|_| 0, |count| count / 2, |count| count];
        for get_position in get_positions {
            layouts.push(edit_layout("jobs", |columns| {
                columns.insert(get_position(columns.len()), ("extra", kind))
            }));
        }
    }
    layouts
}

/// Calls `check` with each changed layout, and with a table that has one file of that layout.
fn check_changed_layouts(check: impl Fn(&TableLayout, &TableFixture)) {
    for stored_layout in list_changed_layouts() {
        println!("{:?}", Vec::from_iter(stored_layout.iter_columns()));
        check(
            &stored_layout,
            &TableFixture::new(stored_layout.name, &[encode_file(&stored_layout)]),
        );
    }
}

/// Lists the columns that a scan returns as they are stored.
fn list_stored_columns(layout: &TableLayout) -> Vec<usize> {
    (0..layout.kinds.len()).filter(|&column| layout.kinds[column] != Launch).collect()
}

fn merge_table(table: &TableFixture) -> Vec<u8> {
    merge_files(&table.directory, &table.files, &table.layout).unwrap()
}

#[test]
fn scans_columns_by_name() {
    check_changed_layouts(|stored_layout, table| {
        let expected = generate_batch(&table.layout, stored_layout, ALL_ROWS);
        let columns = list_stored_columns(&table.layout);
        for projection in columns.chunks(1).chain([&*columns]) {
            let batch = table.scan_columns(projection, ScanFilter::default()).unwrap();
            assert_eq!(batch, expected.project(projection).unwrap());
        }
    });
}

#[test]
fn filters_by_equality_and_matches_no_row_of_missing_column() {
    check_changed_layouts(|stored_layout, table| {
        let columns = list_stored_columns(&table.layout);
        for (column, (name, kind)) in table.layout.iter_columns().enumerate() {
            if matches!(kind, Keyword | Name) {
                let filter = ScanFilter {
                    equalities: vec![(column, generate_text(name, 4))],
                    ..Default::default()
                };
                let rows = stored_layout.find_column_index(name).map_or(0..0, |_| 4..5);
                let expected = generate_batch(&table.layout, stored_layout, rows).project(&columns);
                assert_eq!(table.scan_columns(&columns, filter).unwrap(), expected.unwrap());
            }
        }
    });
}

#[test]
fn prunes_batches_by_time_and_treats_missing_column_as_null() {
    check_changed_layouts(|stored_layout, table| {
        let time_columns =
            table.layout.iter_columns().enumerate().filter(|(_, (_, kind))| *kind == Time);
        for (column, (name, _)) in time_columns {
            let count_rows = |includes_null_times| {
                let time_ranges = vec![(column, generate_number(name, 4)..=i64::MAX)];
                let filter = ScanFilter { time_ranges, includes_null_times, ..Default::default() };
                table.scan_columns(&[column], filter).unwrap().num_rows()
            };
            let expected = stored_layout.find_column_index(name).map_or([0, 6], |_| [3, 3]);
            assert_eq!([false, true].map(count_rows), expected, "{name}");
        }
    });
}

#[test]
fn builds_null_launch_name_without_job_or_scheduled_time() {
    for (missing_name, expected_null_count) in [("job", 6), ("scheduled_at", 6), ("launch", 0)] {
        let layout =
            edit_layout("launches", |columns| columns.retain(|column| column.0 != missing_name));
        let table = TableFixture::new("launches", &[encode_file(&layout)]);
        let batch =
            table.scan_columns(&[table.layout.get_column_index("launch")], ScanFilter::default());
        assert_eq!(batch.unwrap()["launch"].null_count(), expected_null_count, "{missing_name}");
    }
}

#[test]
fn decodes_and_aggregates_missing_column_as_null() {
    let missing =
        edit_layout("launches", |columns| columns.retain(|column| column.0 != "launched_at"));
    let reversed = edit_layout("launches", |columns| columns.reverse());
    let table = TableFixture::new("launches", &[encode_file(&missing), encode_file(&reversed)]);

    let column = table.layout.get_column_index("launched_at");
    let batch = table.scan_columns(&[column], ScanFilter::default()).unwrap();
    let decode_time = |index| {
        StoredRow { batch: &batch, index }
            .get_value::<Option<stagger_model::Timestamp>>("launched_at")
            .unwrap()
    };
    assert!(decode_time(0).is_none() && decode_time(6).is_some());

    let context = AggregateContext { source: &table, minutes: 0..=1_000, pool: None, now: 0 };
    let rates = compute_launch_rate(&context).unwrap();
    assert_eq!(rates.iter().flat_map(|(_, counts)| counts).sum::<i64>(), 6);
}

#[test]
fn merges_files_with_union_of_columns() {
    for stored_layout in list_changed_layouts() {
        let layout = build_declared_layout(stored_layout.name);
        let extra_columns = stored_layout.iter_columns().filter(|column| column.0 == "extra");
        let merged_layout =
            TableLayout::new(layout.name, layout.iter_columns().chain(extra_columns));
        let input_layouts = [&*layout, &stored_layout, &layout];
        let batches = input_layouts.map(|input| generate_batch(&merged_layout, input, ALL_ROWS));
        let expected = concat_batches(&merged_layout.schema, &batches).unwrap();

        let table = TableFixture::new(layout.name, &input_layouts.map(encode_file));
        assert!(
            merge_table(&table) == encode_batches(&merged_layout, &[expected]).unwrap(),
            "{stored_layout:?}"
        );
    }
}

#[test]
fn drops_unknown_column_with_conflicting_types_in_merge() {
    let encode_with_extra =
        |kind| encode_file(&edit_layout("jobs", |columns| columns.push(("extra", kind))));
    let table = TableFixture::new("jobs", &[Name, Time, Name].map(encode_with_extra));
    let expected = TableFixture::new("jobs", &vec![encode_file(&table.layout); 3]);
    assert!(merge_table(&table) == merge_table(&expected));
}

/// Encodes `columns` as a file with one batch, without the restrictions of a `TableLayout`.
fn encode_arbitrary_file(version: &str, columns: Vec<(&str, ArrayRef)>) -> Vec<u8> {
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let schema = Schema::new(batch.schema().fields().clone());
    let mut writer = FileWriter::try_new(Vec::new(), &schema).unwrap();
    writer.write(&batch).unwrap();
    let index_offset = writer.get_ref().len();
    let statistics = vec![vec![BatchStatistics::Unknown]; batch.num_columns()];
    writer.get_mut().extend(encode_index(&[batch.num_rows() as u32], &statistics, Vec::new()));
    writer.write_metadata(INDEX_KEY, index_offset.to_string());
    writer.write_metadata(VERSION_KEY, version);
    writer.into_inner().unwrap()
}

#[test]
fn skips_unknown_columns_of_unknown_types() {
    let (layout, stored_layout) =
        (build_declared_layout("jobs"), TableLayout::new("jobs", [("team", Name)].into_iter()));
    let expected = generate_batch(&layout, &stored_layout, 0..1);
    let mut tags = ListBuilder::new(StringDictionaryBuilder::<Int8Type>::new());
    tags.append_value([Some("tag")]);
    let columns: Vec<(_, ArrayRef)> = vec![
        ("future_list", Arc::new(tags.finish())),
        ("level", Arc::new(Int16Array::from(vec![1]))),
        ("team", cast(&expected["team"], &Name.get_stored_type()).unwrap()),
    ];
    let table = TableFixture::new("jobs", &[encode_arbitrary_file("1", columns)]);
    assert_eq!(
        table.scan_columns(&layout.list_column_indices(), ScanFilter::default()).unwrap(),
        expected
    );
    assert!(merge_table(&table) == encode_batches(&layout, &[expected]).unwrap());
}

fn assert_scan_error(bytes: Vec<u8>, expected: &str) {
    let table = TableFixture::new("jobs", &[bytes]);
    let message = table.scan_columns(&[], ScanFilter::default()).unwrap_err().to_string();
    assert!(
        message.contains(&table.files[0].get_relative_path()) && message.contains(expected),
        "{message}"
    );
}

#[test]
fn rejects_column_with_different_type() {
    let encode_team = |kind| encode_file(&TableLayout::new("jobs", [("team", kind)].into_iter()));
    assert_scan_error(
        encode_team(Integer),
        "column `team` has type Int64: expected type Dictionary(Int32, Utf8)",
    );
    assert_scan_error(
        encode_team(Keyword),
        "has type Dictionary(Int8, Utf8): expected type Dictionary(Int32, Utf8)",
    );
}

#[test]
fn rejects_newer_version() {
    let bytes = encode_arbitrary_file("2", vec![("team", Arc::new(Int16Array::from(vec![1])))]);
    assert_scan_error(bytes, "unsupported format version 2: expected version 1");
}
