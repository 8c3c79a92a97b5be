//! Tests that data stored by released versions remains fully readable.
//!
//! `format-1.tar.gz` was written by version 0.1.0. It holds the data directory of a killed `stagger up`,
//! an earlier backup, the job file, and `expected.json` with the results that 0.1.0 returned.

use std::collections::BTreeMap;
use std::process::Command;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use stagger_harness::{
    CliInvocation, DaemonProcess, FakeClock, TestEnvironment, get_current_time, wait_until,
};
use stagger_model::Timestamp;

use crate::create_environment;

/// A time shortly after the fixture was written. With a much later clock, the fixture's history would expire.
const RESTART_TIME: &str = "2027-01-05T17:59:00Z";

#[derive(Deserialize)]
struct ReleasedDataManifest {
    /// The servers' token.
    token: String,
    /// A token with the role `read`, limited to the team `sales`.
    #[serde(rename = "reader")]
    read_token: String,
    /// Launches whose runs failed in one item.
    #[serde(rename = "failed")]
    failed_launches: Vec<String>,
    /// The launch whose task was running when the process was killed.
    #[serde(rename = "lost")]
    lost_launch: String,
    /// The number of launches in the backup.
    #[serde(rename = "backed_up")]
    backup_launch_count: usize,
    /// Result rows, by query.
    #[serde(rename = "answers")]
    results: BTreeMap<String, Vec<Value>>,
}

/// Unpacks the archive `name` into the directory of `environment`, and returns the contents of its `expected.json`.
pub fn unpack_fixture<T: DeserializeOwned>(environment: &TestEnvironment, name: &str) -> T {
    let path = format!("{}/tests/fixtures/{name}", env!("CARGO_MANIFEST_DIR"));
    let mut tar = Command::new("tar");
    tar.args(["--no-same-owner", "-xzf", &path, "-C"]).arg(environment.get_path(""));
    assert!(tar.status().unwrap().success());
    serde_json::from_slice(&std::fs::read(environment.get_path("expected.json")).unwrap()).unwrap()
}

struct ReleasedDataFixture {
    environment: TestEnvironment,
    clock: FakeClock,
    expected: ReleasedDataManifest,
}

impl ReleasedDataFixture {
    fn unpack_archive() -> Self {
        let environment = create_environment();
        let expected: ReleasedDataManifest = unpack_fixture(&environment, "format-1.tar.gz");
        let offset_seconds = RESTART_TIME.parse::<Timestamp>().unwrap().as_seconds()
            - get_current_time().as_seconds();
        let clock = FakeClock::new(&environment, "up", offset_seconds);
        Self { environment: environment.with_token(&expected.token), clock, expected }
    }

    fn build_up_command(&self, data_directory: &str) -> CliInvocation {
        let address = self.environment.get_server_address(1);
        self.environment
            .build_command(&format!("up jobs.yaml --data {data_directory} --listen {address}"))
    }

    fn start_server(&self, data_directory: &str) -> DaemonProcess {
        self.environment
            .start_up_daemon(self.build_up_command(data_directory).with_clock(&self.clock))
    }

    fn query_rows(&self, query: &str) -> Vec<Value> {
        self.environment.build_command("sql").with_arg(query).read_json_rows()
    }
}

#[test]
fn opens_format_1_data_directory_and_resumes_runs() {
    let fixture = ReleasedDataFixture::unpack_archive();
    let ReleasedDataFixture { environment, expected, .. } = &fixture;
    let _server = fixture.start_server("data");
    for (query, expected_rows) in &expected.results {
        assert_eq!(fixture.query_rows(query), *expected_rows, "{query}");
    }
    assert_eq!(
        environment.build_command("jobs").with_token(&expected.read_token).read_json_rows().len(),
        3
    );

    environment.wait_for_run_state(&expected.lost_launch, "unknown");
    environment.write_file("mended", "");
    for launch in &expected.failed_launches {
        let log = environment
            .build_command("logs")
            .with_arg(launch)
            .with_arg("load")
            .with_arg("--item=7")
            .assert_success();
        assert_eq!(log, "item 7");
        environment.build_command("rerun --wait").with_arg(launch).assert_success();
        assert_eq!(
            environment.count_rows(&format!("attempts WHERE launch = '{launch}' AND try = 2")),
            2
        );
    }
    assert_eq!(environment.read_lines("summed"), expected.failed_launches);

    environment.build_command("resume --pool held").assert_success();
    wait_until("the backfills to finish", || {
        environment.count_rows("runs WHERE job LIKE 'sales.%' AND state IN ('queued', 'running')")
            == 0
    });
    let [mut upstream_dates, mut downstream_dates] =
        ["held", "next"].map(|name| environment.read_lines(name));
    upstream_dates.sort();
    downstream_dates.sort();
    assert!(!upstream_dates.is_empty());
    assert!(upstream_dates.is_sorted_by(|earlier, later| earlier < later), "{upstream_dates:?}");
    assert_eq!(downstream_dates, upstream_dates);
    assert!(environment.read_lines("paid").is_empty(), "the lost attempt ran again");
}

#[test]
fn recovers_from_crash_at_every_step_of_migration() {
    for crash_point in 1.. {
        let fixture = ReleasedDataFixture::unpack_archive();
        let environment = &fixture.environment;
        let command = fixture
            .build_up_command("data")
            .with_clock(&fixture.clock)
            .preload_library("crash_point", &[]);
        let mut server =
            command.with_env("CRASH_POINT", crash_point.to_string()).spawn_daemon("crashing");
        let has_migrated = || is_migration_complete(environment);
        wait_until("a crash or the end of the migration", || server.has_exited() || has_migrated());
        if has_migrated() {
            return assert!(crash_point > 20, "the migration had only {crash_point} crash points");
        }

        let _server = fixture.start_server("data");
        for (query, expected_rows) in &fixture.expected.results {
            assert_eq!(
                fixture.query_rows(query),
                *expected_rows,
                "crash point {crash_point}: {query}"
            );
        }
    }
}

/// Returns whether a snapshot in the current format has replaced the seed.
fn is_migration_complete(environment: &TestEnvironment) -> bool {
    let snapshot = std::fs::read(environment.get_path("data/snapshot")).unwrap_or_default();
    snapshot.first() > Some(&1) && !environment.get_path("data/migrated").exists()
}

#[test]
fn queries_and_restores_format_1_backup() {
    let fixture = ReleasedDataFixture::unpack_archive();
    let ReleasedDataFixture { environment, clock, expected } = &fixture;
    let archived_launches = environment
        .build_command("sql --archive backup")
        .with_arg("SELECT launch FROM launches")
        .read_json_rows();
    assert_eq!(archived_launches.len(), expected.backup_launch_count);

    environment.build_command("restore backup --data restored").with_clock(clock).assert_success();
    let _server = fixture.start_server("restored");
    let launches = fixture.query_rows("SELECT launch FROM launches");
    assert!(archived_launches.iter().all(|launch| launches.contains(launch)));
    assert_eq!(environment.count_rows("jobs WHERE NOT paused"), 0);
    for (query, expected_rows) in &expected.results {
        let mut rows = fixture.query_rows(query);
        assert!(!rows.is_empty(), "{query}");
        // The backup is older than the data directory, and a restore pauses every job.
        rows.retain(|row| !expected_rows.contains(row) && row.get("paused").is_none());
        assert_eq!(rows, Vec::<Value>::new(), "{query}");
    }
}
