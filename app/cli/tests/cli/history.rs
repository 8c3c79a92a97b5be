//! Tests queries of in-memory and flushed history rows, and the output formats of `stagger sql`.

use std::fs;

use crate::start_standalone_server;

#[test]
fn returns_identical_rows_before_and_after_flush() {
    let (environment, _server) =
        start_standalone_server("jobs: { a: { run: 'echo oops; false' }, b: }");
    environment.build_command("trigger a --wait").assert_error("exit code 1");
    environment.build_command("trigger b").assert_success();
    stagger_harness::wait_until("both launches to be published", || {
        environment.count_rows("launches WHERE sequence > 0") == 2
    });
    let query_all_tables = || {
        ["launches", "runs", "tasks", "attempts", "alerts"]
            .map(|table| environment.query_rows(&format!("SELECT * FROM {table} ORDER BY launch")))
    };
    let rows_before_flush = query_all_tables();
    environment.build_command("backup backup").assert_success();
    assert_eq!(query_all_tables(), rows_before_flush);

    let file = fs::read_dir(environment.get_path("up/history/attempts"))
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .path();
    assert!(fs::read(file).unwrap().starts_with(b"ARROW1"));
}

#[test]
fn encodes_and_escapes_results_in_all_output_formats() {
    let (environment, _server) = start_standalone_server("jobs:");
    let query = "SELECT '=cmd()' || chr(27) AS a, arrow_cast(0, 'Timestamp(Second, Some(\"UTC\"))') AS b, NULL AS c";
    let run_query_with_format = |format| {
        environment
            .build_command("sql --format")
            .with_arg(format)
            .with_arg(query)
            .capture_output()
            .stdout
    };
    let [table, json, csv] = ["table", "json", "csv"]
        .map(|format| String::from_utf8(run_query_with_format(format)).unwrap());
    assert_eq!(
        table,
        "a             b                     c\n=cmd()\\u{1b}  1970-01-01T00:00:00Z\n"
    );
    assert_eq!(json, "[{\"a\":\"=cmd()\\u001b\",\"b\":\"1970-01-01T00:00:00Z\",\"c\":null}]\n");
    assert_eq!(csv, "a,b,c\n'=cmd()\u{1b},1970-01-01T00:00:00Z,\n");
    let mut batches = arrow::ipc::reader::StreamReader::try_new(
        std::io::Cursor::new(run_query_with_format("arrow")),
        None,
    )
    .unwrap();
    let first_column = batches.next().unwrap().unwrap().column(0).clone();
    assert_eq!(arrow::array::AsArray::as_string::<i32>(&first_column).value(0), "=cmd()\u{1b}");
    assert!(run_query_with_format("parquet").ends_with(b"PAR1"));
}

#[test]
fn streams_large_result_completely() {
    let (environment, _server) = start_standalone_server("jobs:");
    assert_eq!(
        environment.query_rows("SELECT value FROM range(400000) ORDER BY 1").last().unwrap(),
        "399999"
    );
}

#[test]
fn executes_stdin_statements_until_first_error() {
    let (environment, _server) = start_standalone_server("jobs:");
    environment.write_file(
        "script.sql",
        "-- it's a start;\nSELECT ';'\n AS a; -- done\n\n\\d spikes\nSELECT 2 AS b",
    );
    let output =
        environment.build_command("sql --format csv").with_stdin("script.sql").assert_success();
    assert!(output.starts_with("a\n;\ncolumn_name") && output.ends_with("\nb\n2"), "{output}");
    environment.write_file("script.sql", "SELECT nothing;\nSELECT 2;");
    environment.build_command("sql").with_stdin("script.sql").assert_error("nothing");
}
