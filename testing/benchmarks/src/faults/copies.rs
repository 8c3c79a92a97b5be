//! Faults that start a process on a copy of a data directory: clones, old disks and restore drills.

use std::fs;
use std::process::Command;

use stagger_harness::{DaemonProcess, Signal, get_current_time, wait_for_value, wait_until};
use stagger_model::ProblemKind;

use super::FaultScenario;
use super::fault::JITTER_MILLIS;

/// The ID that selects the address of a restored copy.
const DRILL_SERVER_ID: u16 = 9;

/// An entry is in flight while a disk is copied, and a follower applies an entry before it acknowledges the request
/// that commits it. The leader therefore has an acknowledgement that the copy lacks once this many more are applied.
const ENTRIES_AFTER_COPY: u64 = 4;

fn count_occurrences<'a>(
    processes: impl IntoIterator<Item = &'a DaemonProcess>,
    text: &str,
) -> usize {
    processes.into_iter().map(|process| process.read_output().matches(text).count()).sum()
}

impl FaultScenario {
    pub(super) fn clone_server(&mut self) {
        let id = self.rng.u16(1..=self.cluster.config.servers);
        self.cluster.copy_server_data(id, "clone");
        let clone = self.cluster.build_relocated_server_command(id, "clone").spawn_daemon("clone");
        let output = clone.wait_for_failure();
        assert!(output.contains("is already running"), "{output}");
        fs::remove_dir_all(self.cluster.get_path("clone")).unwrap();
    }

    pub(super) fn clone_worker(&mut self, id: u16) {
        let (cluster, clone_id) = (&self.cluster, self.cluster.config.workers + 1);
        let [source, target] = [id, clone_id].map(|id| cluster.get_path(&format!("worker{id}")));
        // The previous clone's directory is deleted only now, because its processes exit after the worker does.
        fs::remove_dir_all(&target).ok();
        // `cp` fails for each file that the running worker deletes meanwhile, and copies the others.
        let copy_output = Command::new("cp").arg("-aT").args([&source, &target]).output().unwrap();
        assert!(target.join("worker.id").exists(), "{copy_output:?}");

        let (original, rename_message) = (&cluster.workers[&id], "this worker is now");
        let previous_count = count_occurrences([original], rename_message);
        let clone = cluster.build_worker_command(clone_id).spawn_daemon("cloned-worker");
        // After an election, the clone may register first.
        wait_until("the clone or the original worker to take a new name", || {
            count_occurrences([original, &clone], rename_message) > previous_count
        });
        // The clone leases attempts, which are lost when it is killed.
        self.sleep_for_random_duration(JITTER_MILLIS);
    }

    pub(super) fn revert_follower_disk(&mut self, id: u16) {
        let term = self.cluster.read_term();
        self.cluster.copy_server_data(id, "old");
        let cluster = &mut self.cluster;
        let read_applied_index = |id| cluster.read_metric(id, "stagger_raft_applied_index");
        let copied_index =
            wait_for_value("the applied index", || read_applied_index(cluster.find_leader()));
        wait_until("the follower to apply entries that its copy lacks", || {
            read_applied_index(id) >= Some(copied_index + ENTRIES_AFTER_COPY)
        });
        self.replace_server_data(id, "old");

        let (cluster, message) = (&mut self.cluster, "has lost Raft log entries");
        let previous_count = count_occurrences(cluster.servers.values(), message);
        cluster.start_server(id);
        // A new leader does not know which entries the follower acknowledged.
        wait_until("the leader to report the old disk, or an election", || {
            count_occurrences(cluster.servers.values(), message) > previous_count
                || cluster.read_term() != term
        });
    }

    pub(super) fn revert_all_disks(&mut self) {
        let ids = 1..=self.cluster.config.servers;
        // Every server is suspended before the first copy, so that the copies are of one instant.
        self.cluster.servers.values().for_each(|server| server.send_signal(Signal::SIGSTOP));
        ids.clone().for_each(|id| self.cluster.copy_server_data(id, &format!("old{id}")));
        let copied_at = get_current_time();
        wait_until("a launch that the copies lack", || {
            let launches = self.subscriber.read_launches();
            launches.iter().rev().any(|launch| launch.name.scheduled_at > copied_at)
        });
        self.sleep_for_random_duration(JITTER_MILLIS);

        self.cluster.servers.clear();
        for id in ids.clone() {
            self.rename_directory(&format!("server{id}"), &format!("current{id}"));
            self.rename_directory(&format!("old{id}"), &format!("server{id}"));
        }
        self.cluster.start_stopped_processes();
        self.wait_for_problem(ProblemKind::StreamConflict);
        self.sleep_for_random_duration(JITTER_MILLIS);

        self.cluster.servers.clear();
        ids.for_each(|id| self.replace_server_data(id, &format!("current{id}")));
    }

    pub(super) fn run_restore_drill(&mut self) {
        let cluster = &self.cluster;
        // An election during the backup makes it fail.
        wait_until("a backup", || {
            let result = cluster.build_command("backup drill/backup").try_run_command();
            result.inspect_err(|error| eprintln!("retrying the backup: {error}")).is_ok()
        });
        cluster.build_command("restore drill/backup --data drill/data").assert_success();
        let (address, nats_url) =
            (cluster.get_server_address(DRILL_SERVER_ID), cluster.nats.format_url());
        let copy = cluster
            .build_command(&format!(
                "server --data drill/data --listen {address} --nats {nats_url}"
            ))
            .spawn_daemon("drill");
        wait_until("the restored copy to elect itself", || {
            cluster.read_metric(DRILL_SERVER_ID, "stagger_leader") == Some(1)
        });
        // The copy must launch nothing, whether it accepts this command or rejects it.
        cluster
            .build_command("resume --restored")
            .with_env("STAGGER_URL", cluster.get_url(DRILL_SERVER_ID))
            .capture_output();
        wait_until("the restored copy to stand down", || {
            self.has_problem(DRILL_SERVER_ID, ProblemKind::StreamConflict)
        });
        self.wait_for_open_batch();
        drop(copy);
        fs::remove_dir_all(self.cluster.get_path("drill")).unwrap();
    }

    /// Kills server `id`, and replaces its data directory with `directory`.
    fn replace_server_data(&mut self, id: u16, directory: &str) {
        self.cluster.delete_server_data(id);
        self.rename_directory(directory, &format!("server{id}"));
    }

    fn rename_directory(&self, source: &str, target: &str) {
        fs::rename(self.cluster.get_path(source), self.cluster.get_path(target)).unwrap();
    }
}
