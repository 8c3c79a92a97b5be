//! Faults that corrupt a file of a stopped server.

use std::fs;
use std::path::{Path, PathBuf};

use stagger_harness::wait_until;

use super::FaultScenario;

/// Damage within this prefix of the log precedes its last record, whose loss does not prevent a start.
const LOG_PREFIX_BYTES: usize = 100;

/// Returns the sorted paths in `directory`.
fn list_paths(directory: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory).unwrap();
    let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}

fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|actual_extension| actual_extension == extension)
}

impl FaultScenario {
    pub(super) fn corrupt_log(&mut self) {
        let id = self.kill_random_server();
        let paths = list_paths(&self.cluster.get_path(&format!("server{id}/log")));
        let first_chunk = paths.iter().find(|path| has_extension(path, "wal")).unwrap();
        self.corrupt_file(first_chunk, LOG_PREFIX_BYTES);
        self.assert_startup_error(id, &format!("cannot access server{id}/log"));
        self.cluster.delete_server_data(id);
    }

    pub(super) fn corrupt_snapshot(&mut self) {
        // This makes every server write a snapshot.
        self.assert_equal_digests();
        let id = self.kill_random_server();
        self.corrupt_file(&self.cluster.get_path(&format!("server{id}/snapshot")), usize::MAX);
        self.assert_startup_error(id, &format!("server{id}/snapshot: snapshot is corrupt"));
        self.cluster.delete_server_data(id);
    }

    pub(super) fn corrupt_history_file(&mut self) {
        // After this, every server's snapshot references all of its history files.
        self.assert_equal_digests();
        let id = self.kill_random_server();
        let paths = list_paths(&self.cluster.get_path(&format!("server{id}/history")));
        let tables = paths.iter().filter(|path| path.is_dir());
        let mut files: Vec<_> = tables.flat_map(|table| list_paths(table)).collect();
        files.retain(|path| has_extension(path, "arrow"));
        let path = self.rng.choice(files).unwrap();
        self.corrupt_file(&path, usize::MAX);

        self.cluster.start_server(id);
        let server = self.cluster.servers.get_mut(&id).unwrap();
        wait_until("the server to replace the corrupt history file, or to exit", || {
            server.has_exited()
                || server.read_output().contains("replaced the corrupt history file")
        });
        // The server exits if no peer returns the file, and its error tells the operator to delete the file.
        if server.has_exited() {
            let output = server.read_output();
            assert!(output.contains(".arrow is corrupt"), "{output}");
            fs::remove_file(path).unwrap();
            self.cluster.start_server(id);
            self.cluster.servers[&id].wait_for_output("fetched the missing history file");
        }
    }

    fn kill_random_server(&mut self) -> u16 {
        let id = self.rng.u16(1..=self.cluster.config.servers);
        self.cluster.servers.remove(&id);
        id
    }

    /// Truncates the file at `path`, or flips a bit in it, at an offset below `max_offset`.
    fn corrupt_file(&mut self, path: &Path, max_offset: usize) {
        let mut bytes = fs::read(path).unwrap();
        let offset = self.rng.usize(..bytes.len().min(max_offset));
        if self.rng.bool() {
            bytes.truncate(offset);
        } else {
            bytes[offset] ^= 1 << self.rng.u8(..8);
        }
        fs::write(path, bytes).unwrap();
    }

    #[track_caller]
    fn assert_startup_error(&self, id: u16, expected_message: &str) {
        let server = self.cluster.build_server_command(id).spawn_daemon(&format!("server{id}"));
        let output = server.wait_for_failure();
        assert!(output.contains(expected_message), "{output}");
    }
}
