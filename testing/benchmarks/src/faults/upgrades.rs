//! Upgrades a cluster under the fault workload: from format 1 with a stop, and to the next format one process at a time.

use std::path::Path;

use serde_json::Value;
use stagger_harness::{TestCluster, wait_until};
use stagger_model::format;

use super::workload::{JOB_COUNTS_BY_TEAM, RELEASED_JOB_COUNTS};
use super::{FaultOptions, FaultReport, FaultScenario};

/// `testing/upgrade/next-version.patch` adds this task key, route and column.
const NEW_KEY_JOB_FILE: &str = "jobs: { next.job: { run: 'true', annotation: example } }";
const NEW_ROUTE: &str = "POST /cluster/mark";
const NEW_COLUMN: &str = "param_count";

/// Kills a cluster of version 0.1.0 in the middle of a batch of launches, and starts `binary` on its data.
pub fn run_migration_scenario(
    released_binary: &Path,
    binary: &Path,
    options: &FaultOptions,
) -> FaultReport {
    let mut scenario = FaultScenario::start_scenario(released_binary, options, RELEASED_JOB_COUNTS);
    for round in 0..6 {
        scenario.operations.send_requests(&scenario.cluster);
        scenario.sleep_for_random_duration(500..1_500);
        match round {
            1 => drop(scenario.cluster.build_command("backup backup").assert_success()),
            // The follower's log then ends before the others.
            4 => drop(scenario.cluster.servers.remove(&scenario.cluster.find_follower())),
            _ => {}
        }
    }
    scenario.wait_for_open_batch();
    scenario.cluster.servers.clear();
    scenario.cluster.workers.clear();

    scenario.cluster.set_binary(binary);
    scenario.repair_cluster();
    scenario.sleep_for_random_duration(3_000..4_000);
    scenario.verify_outcome(&[])
}

/// Rolls a cluster from `binary` to `next_binary`, and rolls one server back on the way.
pub fn run_rolling_upgrade_scenario(
    binary: &Path,
    next_binary: &Path,
    options: &FaultOptions,
) -> FaultReport {
    let mut scenario = FaultScenario::start_scenario(binary, options, JOB_COUNTS_BY_TEAM);
    scenario.cluster.write_file("next.yaml", NEW_KEY_JOB_FILE);
    for (id, server_binary, upgraded_server) in
        [(1, next_binary, 1), (2, next_binary, 2), (1, binary, 2), (3, next_binary, 3)]
    {
        scenario.restart_server(id, server_binary);
        // Each release leads the other one, and rejects what the other one could not apply.
        for leader in 1..=3 {
            scenario.cluster.build_command(&format!("cluster lead {leader}")).assert_success();
            scenario.repair_cluster();
            scenario.assert_equal_digests();
            assert_new_features_are_rejected(&scenario.cluster, upgraded_server);
        }
    }
    scenario.restart_server(1, next_binary);
    let cluster = &mut scenario.cluster;
    wait_until("the cluster version to rise", || {
        (1..=3).all(|id| {
            cluster.read_metric(id, "stagger_cluster_version")
                == Some(u64::from(format::VERSION) + 1)
        })
    });
    assert_eq!(cluster.call_api(1, NEW_ROUTE, &Value::Null, None).0, 204);
    cluster.build_command("apply next.yaml").assert_success();
    let launch = cluster.build_command("trigger next.job").assert_success();
    let explanation = cluster.build_command("why next.job").assert_success();
    assert!(explanation.contains("format version"), "{explanation}");

    for id in 1..=2 {
        assert_eq!(
            scenario.cluster.count_rows("runs WHERE job = 'next.job' AND state = 'queued'"),
            usize::from(id == 1)
        );
        scenario.cluster.workers.remove(&id).unwrap().stop_gracefully();
        scenario.repair_cluster();
        scenario.cluster.wait_for_run_state(&launch, "succeeded");
    }
    let has_new_column = format!("runs WHERE {NEW_COLUMN} IS NOT NULL");
    assert!(
        (1..scenario.cluster.count_rows("runs"))
            .contains(&scenario.cluster.count_rows(&has_new_column))
    );

    scenario.assert_equal_digests();
    scenario.cluster.servers.remove(&3).unwrap().stop_gracefully();
    scenario.cluster.set_binary(binary);
    scenario
        .cluster
        .build_server_command(3)
        .assert_error(&format::UnsupportedVersionError(format::VERSION + 1).to_string());
    scenario.cluster.set_binary(next_binary);
    scenario.repair_cluster();
    scenario.verify_outcome(&[])
}

fn assert_new_features_are_rejected(cluster: &TestCluster, upgraded_server: u16) {
    let expected_error = format!("the cluster version is {}", format::VERSION);
    for command in ["apply next.yaml", "apply next.yaml --dry-run"] {
        cluster
            .build_command(command)
            .with_env("STAGGER_URL", cluster.get_url(upgraded_server))
            .assert_error(&expected_error);
    }
    let (status_code, body) = cluster.call_api(upgraded_server, NEW_ROUTE, &Value::Null, None);
    assert!(
        status_code == 409 && body.to_string().contains(&expected_error),
        "{status_code}: {body}"
    );
}

impl FaultScenario {
    fn restart_server(&mut self, id: u16, binary: &Path) {
        let clients = self.operations.spawn_clients(&self.cluster);
        self.cluster.servers.remove(&id).unwrap().stop_gracefully();
        self.cluster.set_binary(binary);
        self.repair_cluster();
        clients.into_iter().for_each(|client| client.join().unwrap());
    }
}
