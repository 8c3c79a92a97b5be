//! Checks that the worker can write the directories that attempts need.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use nix::sys::statvfs::statvfs;
use tokio::sync::{Notify, watch};
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// A check that takes longer indicates a hung mount, and not only a busy disk.
const CHECK_TIMEOUT: Duration = Duration::from_secs(30);

/// Bounds how long a requested check delays a heartbeat.
const REQUESTED_CHECK_TIMEOUT: Duration = Duration::from_millis(250);

/// Fits an attempt's output, script and input at their size limits, and a typical log.
const MIN_FREE_BYTES: u64 = 1024 * 1024;

/// Checks the directories in the background, because any access to them can block.
pub(crate) struct HealthMonitor {
    health_error: watch::Receiver<Option<String>>,
    check_request: Arc<Notify>,
    _task: AbortOnDropHandle<()>,
}

impl HealthMonitor {
    pub fn spawn_monitor(directories: Vec<PathBuf>) -> Self {
        let (sender, health_error) = watch::channel(None);
        let check_request = Arc::new(Notify::new());
        let task = tokio::spawn(run_check_loop(directories, sender, check_request.clone()));
        Self { health_error, check_request, _task: AbortOnDropHandle::new(task) }
    }

    /// Waits for the result of the next check. It is cancel-safe.
    pub async fn receive_health_error(&mut self) -> Option<String> {
        self.health_error.changed().await.expect("the check loop should outlive its monitor");
        self.health_error.borrow_and_update().clone()
    }

    /// Requests a check, and returns its result. If it is slow, returns the previous result.
    pub async fn check_health(&mut self) -> Option<String> {
        self.health_error.mark_unchanged();
        self.check_request.notify_one();
        timeout(REQUESTED_CHECK_TIMEOUT, self.health_error.changed()).await.ok();
        self.health_error.borrow_and_update().clone()
    }
}

async fn run_check_loop(
    directories: Vec<PathBuf>,
    sender: watch::Sender<Option<String>>,
    check_request: Arc<Notify>,
) {
    let publish_result = |health_error: Option<String>| match (
        sender.send_replace(health_error.clone()),
        health_error,
    ) {
        (None, Some(error)) => tracing::warn!("the worker accepts no attempts: {error}"),
        (Some(_), None) => tracing::info!("the worker accepts attempts again"),
        _ => {}
    };
    loop {
        let mut health_error = None;
        for directory in &directories {
            let path = directory.clone();
            let mut check = spawn_blocking(move || check_directory(&path, MIN_FREE_BYTES));
            let result = match timeout(CHECK_TIMEOUT, &mut check).await {
                Ok(result) => result,
                Err(_) => {
                    publish_result(Some(format!(
                        "a write to {} has been blocked for more than {CHECK_TIMEOUT:?}: check its mount",
                        directory.display()
                    )));
                    check.await
                }
            };
            if let Ok(Err(error)) = result {
                health_error = Some(format!(
                    "cannot write to {}: {error}: free disk space, or repair the directory",
                    directory.display()
                ));
                break;
            }
        }
        publish_result(health_error);
        timeout(CHECK_INTERVAL, check_request.notified()).await.ok();
    }
}

/// The write detects missing permissions, a read-only mount, a full quota and a lack of inodes.
fn check_directory(directory: &Path, min_free_bytes: u64) -> io::Result<()> {
    tempfile::tempfile_in(directory)?.write_all(&[0])?;
    let statistics = statvfs(directory)?;
    let free_blocks = if nix::unistd::geteuid().is_root() {
        statistics.blocks_free()
    } else {
        statistics.blocks_available()
    };
    // A file system without a size, such as an unlimited tmpfs, reports no blocks.
    if statistics.blocks() > 0
        && free_blocks.saturating_mul(statistics.fragment_size()) < min_free_bytes
    {
        return Err(io::Error::other(format!("fewer than {min_free_bytes} bytes are free")));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rejects_missing_or_full_directory() {
        let directory = tempfile::tempdir().unwrap();
        check_directory(directory.path(), MIN_FREE_BYTES).unwrap();
        let error = check_directory(directory.path(), u64::MAX).unwrap_err();
        assert!(error.to_string().ends_with("bytes are free"), "{error}");
        let error = check_directory(&directory.path().join("missing"), 0).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::NotFound);
    }
}
