//! Tests `STAGGER_RUN_DIR` and `STAGGER_TMPDIR` on real workers.

use std::path::Path;

use stagger_harness::{ClusterConfig, DaemonProcess, wait_until};

use crate::start_cluster;

const JOBS_YAML: &str = r#"
jobs:
  files:
    same_worker: true
    tasks:
      write:
        for_each: 4
        run: |
          printf '%s\n' $STAGGER_RUN_DIR $STAGGER_TMPDIR >> paths
          echo $STAGGER_ITEM > $STAGGER_TMPDIR/item && cp $STAGGER_TMPDIR/item $STAGGER_RUN_DIR/$STAGGER_ITEM
      read: { needs: write, run: 'test -e fixed && cat $STAGGER_RUN_DIR/* > result' }
"#;

#[test]
fn shares_run_directory_across_worker_restart_and_rerun_and_deletes_it() {
    let mut cluster =
        start_cluster(ClusterConfig { servers: 1, workers: 2, slots: 1, ..Default::default() });
    cluster.apply_yaml(JOBS_YAML);
    cluster.build_command("trigger files --wait").assert_error("read: exit code 1");
    let launch = cluster.query_rows("SELECT launch FROM runs").remove(0);

    std::mem::take(&mut cluster.workers).into_values().for_each(DaemonProcess::stop_gracefully);
    cluster.start_stopped_processes();
    cluster.write_file("fixed", "");
    cluster.build_command("rerun --wait").with_arg(&launch).assert_success();
    assert_eq!(cluster.read_lines("result"), ["0", "1", "2", "3"]);
    assert_eq!(cluster.query_rows("SELECT DISTINCT worker FROM attempts").len(), 1);

    let paths = cluster.read_lines("paths");
    assert_eq!(paths.len(), 8);
    wait_until("the deletion of all directories", || {
        paths.iter().all(|path| !Path::new(path).exists())
    });
}
