//! Watches the job files of `stagger up`, and applies changes to the server.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use stagger_cluster::ClusterNode;
use stagger_jobfile::{
    JobFileDefinitions, find_files, load_definitions, read_sources_with_calendars,
};
use stagger_operations::ApplyOptions;
use stagger_server::{IdempotentOperation, apply_definitions};
use stagger_timetable::DefinitionSource;
use tokio::task::spawn_blocking;

use crate::commands::apply::{format_diff, format_diff_summary};
use crate::output::print_message;

/// A change is applied only after the files are unchanged for this interval, so that a partially written file is not loaded.
const POLL_INTERVAL: Duration = Duration::from_millis(300);

/// The path of each file, with its inode, size and ctime, which change when the file is written or replaced.
type FileVersions = Vec<(PathBuf, Option<(u64, u64, i64, i64)>)>;

#[derive(Clone, PartialEq)]
struct FileSetFingerprint {
    /// `None` if the watched path is unreadable.
    job_files: Option<FileVersions>,
    calendars: FileVersions,
}

pub struct JobFileWatcher {
    path: PathBuf,
    loaded_fingerprint: FileSetFingerprint,
}

fn read_file_versions(files: Vec<PathBuf>) -> FileVersions {
    let read_version = |file: &Path| {
        file.metadata().ok().map(|metadata| {
            (metadata.ino(), metadata.len(), metadata.ctime(), metadata.ctime_nsec())
        })
    };
    files.into_iter().map(|file| (file.clone(), read_version(&file))).collect()
}

impl FileSetFingerprint {
    fn rescan_files(&self, path: &Path) -> Self {
        let calendars =
            read_file_versions(self.calendars.iter().map(|(file, _)| file.clone()).collect());
        Self { job_files: find_files(path).ok().map(read_file_versions), calendars }
    }
}

/// Records each file's version before reading the file, so that a concurrent edit is detected by the next poll.
fn read_job_files(path: &Path) -> (FileSetFingerprint, Result<Arc<JobFileDefinitions>>) {
    let mut fingerprint = FileSetFingerprint { job_files: None, calendars: Vec::new() };
    let mut read_and_parse = || {
        let files = find_files(path)
            .with_context(|| format!("cannot read job files from {}", path.display()))?;
        fingerprint.job_files = Some(read_file_versions(files.clone()));
        let sources = read_sources_with_calendars(&files, |calendars| {
            fingerprint.calendars = read_file_versions(calendars.into())
        })?;
        Ok(Arc::new(load_definitions(&sources, None)?))
    };
    let definitions = read_and_parse();
    (fingerprint, definitions)
}

impl JobFileWatcher {
    pub fn load_initial_files(path: &Path) -> Result<(Self, Arc<JobFileDefinitions>)> {
        let (loaded_fingerprint, definitions) = read_job_files(path);
        Ok((Self { path: path.into(), loaded_fingerprint }, definitions?))
    }

    /// Applies `definitions`. After a transient error, returns them so that the caller can retry.
    pub async fn try_apply_definitions(
        &mut self,
        node: &ClusterNode,
        definitions: Arc<JobFileDefinitions>,
    ) -> Result<Option<Arc<JobFileDefinitions>>> {
        let options = ApplyOptions {
            origin: DefinitionSource::Watched,
            dry_run: false,
            paused: false,
            team: None,
            source: None,
            prune: true,
            note: None,
        };
        match apply_definitions(
            IdempotentOperation::new(node, "stagger up".into(), None),
            definitions.clone(),
            options,
        )
        .await
        {
            Ok(diff) => {
                print_message(format!(
                    "{}loaded {}: {}",
                    format_diff(&diff),
                    self.path.display(),
                    format_diff_summary(&diff)
                ));
                Ok(None)
            }
            Err(error) if error.is_retryable() => Ok(Some(definitions)),
            Err(error) => Err(error.into()),
        }
    }

    pub async fn run_reload_loop(
        &mut self,
        node: &ClusterNode,
        mut pending_definitions: Option<Arc<JobFileDefinitions>>,
    ) -> Result<()> {
        let mut previous_fingerprint = self.loaded_fingerprint.clone();
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            let (path, loaded_fingerprint) = (self.path.clone(), self.loaded_fingerprint.clone());
            let current_fingerprint =
                spawn_blocking(move || loaded_fingerprint.rescan_files(&path)).await?;
            let has_stable_change = current_fingerprint != self.loaded_fingerprint
                && current_fingerprint == previous_fingerprint;
            previous_fingerprint = current_fingerprint;
            let reload = async {
                if has_stable_change {
                    let path = self.path.clone();
                    let (loaded_fingerprint, definitions) =
                        spawn_blocking(move || read_job_files(&path)).await?;
                    self.loaded_fingerprint = loaded_fingerprint;
                    pending_definitions = Some(definitions?);
                }
                if let Some(definitions) = pending_definitions.take() {
                    pending_definitions = self.try_apply_definitions(node, definitions).await?;
                }
                anyhow::Ok(())
            };
            if let Err(error) = reload.await {
                print_message(format!(
                    "error: reload failed, so the previous job definitions remain active for {}: {error:#}",
                    self.path.display()
                ));
            }
        }
    }
}
