//! The `backup` and `restore` commands.

use std::io;
use std::path::PathBuf;

use anyhow::{Context, Result};
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt};
use serde::Serialize;
use stagger_cluster::{ArchiveStore, ReferencedFile, RestoreSummary};
use stagger_model::text::format_count;
use stagger_model::{RetentionPolicy, Timestamp};

use crate::connection::ConnectionFlags;
use crate::daemon::open_history;
use crate::output::{OutputFlags, print_message, print_warnings, select_columns};

#[derive(clap::Args)]
pub struct BackupArgs {
    /// The destination directory, or an s3://, gs:// or az:// URL. Only new or corrupt files are copied
    #[arg(value_name = "PLACE")]
    to: String,
    #[command(flatten)]
    connection: ConnectionFlags,
}

impl BackupArgs {
    pub async fn create_backup(self) -> Result<()> {
        // Lower this process's priority, because a backup often runs on the same machine as a server.
        stagger_system::lower_thread_priority();
        let (archive, client) =
            (ArchiveStore::create_location(&self.to)?, &self.connection.create_client()?);
        let snapshot = client.create_snapshot().await?.map_err(io::Error::other).boxed();
        let fetch_file = |file| match file {
            ReferencedFile::History(file) => client
                .download_history_file(file)
                .try_flatten_stream()
                .map_err(io::Error::other)
                .boxed(),
            ReferencedFile::Blob(key) => client
                .download_blob(key)
                .map_err(|error| match error.is_gone() {
                    true => io::Error::new(io::ErrorKind::NotFound, error),
                    false => io::Error::other(error),
                })
                .into_stream()
                .boxed(),
        };
        let summary = archive.store_backup(snapshot, fetch_file).await?;
        print_message(format!(
            "copied a snapshot{} and {} to {}",
            match summary.copied_blob_count {
                0 => String::new(),
                blob_count => format!(", {}", format_count(blob_count, "blob")),
            },
            format_count(summary.copied_file_count, "history file"),
            self.to
        ));
        print_warnings(&summary.warnings);
        print_warnings(&archive.verify_snapshots().await?);
        Ok(())
    }
}

#[derive(clap::Args)]
pub struct RestoreArgs {
    /// The location that was passed to `stagger backup`, or to a server's --archive
    #[arg(value_name = "PLACE")]
    from: String,
    /// The empty data directory of one server. The other servers start empty and replicate from it
    #[arg(long, env = "STAGGER_DATA", value_name = "DIR", required_unless_present = "list")]
    data: Option<PathBuf>,
    /// A file in the backup's `snapshots` directory [default: the newest]
    #[arg(long, value_name = "NAME")]
    snapshot: Option<String>,
    /// Restore the newest snapshot before this time, such as 2027-01-07T09:30:00Z
    #[arg(long, value_name = "TIME", conflicts_with = "snapshot")]
    before: Option<Timestamp>,
    /// List the snapshots, and restore nothing
    #[arg(long, conflicts_with = "snapshot")]
    list: bool,
    #[command(flatten)]
    output: OutputFlags,
}

#[derive(Serialize)]
struct SnapshotRow {
    snapshot: String,
    taken_at: Timestamp,
    bytes: u64,
}

impl RestoreArgs {
    /// Lists the snapshots that precede `--before`, oldest first.
    async fn list_snapshots(&self, archive: &ArchiveStore) -> Result<Vec<SnapshotRow>> {
        let rows = archive.list_snapshots().await?.into_iter().map(|snapshot| SnapshotRow {
            snapshot: snapshot.get_file_name(),
            taken_at: snapshot.flush_point.to_timestamp(),
            bytes: snapshot.bytes,
        });
        Ok(rows.filter(|row| self.before.is_none_or(|before| row.taken_at < before)).collect())
    }

    async fn select_snapshot(&self, archive: &ArchiveStore) -> Result<Option<String>> {
        let Some(before) = self.before else { return Ok(self.snapshot.clone()) };
        let row = self.list_snapshots(archive).await?.pop().with_context(|| {
            format!("{} has no snapshot before {before}: see `stagger restore --list`", self.from)
        })?;
        Ok(Some(row.snapshot))
    }

    pub async fn restore_backup(self) -> Result<()> {
        let archive = ArchiveStore::open_location(&self.from)?;
        let Some(data_directory) = self.data.as_ref().filter(|_| !self.list) else {
            let rows = self.list_snapshots(&archive).await?;
            return self.output.print_rows(rows, select_columns!(snapshot, taken_at, bytes));
        };
        let snapshot = self.select_snapshot(&archive).await?;
        let history = open_history(data_directory, RetentionPolicy::UNLIMITED);
        let RestoreSummary {
            last_entry_at: as_of,
            job_count: jobs,
            unknown_run_count: unknown_runs,
            lost_files,
            lost_blobs,
        } = stagger_cluster::restore_data_directory(
            &archive,
            snapshot.as_deref(),
            data_directory,
            &*history,
        )
        .await?;
        print_warnings(&Vec::from_iter(lost_files.iter().map(|file| {
            format!(
                "the history file {} is missing or corrupt in the backup, so the rows of `{}` that were written from {} to {} are lost",
                file.get_relative_path(),
                file.table,
                file.first.to_timestamp(),
                file.last.to_timestamp()
            )
        })));
        print_warnings(&Vec::from_iter(lost_blobs.iter().map(|key| {
            format!(
                "{} is missing or corrupt in the backup, so a task that reads that output fails until the task that wrote it is rerun",
                key.get_relative_path()
            )
        })));
        print_message(format!(
            "Restored {} as of {}, paused, and {}.\n\
             Ensure that no server of the original cluster is running. Then start the servers, and run `stagger resume --restored`.\n\
             For a drill, the original may keep running: start the copy with a NATS account of its own and --no-notifications. Once resumed, the copy runs the jobs' commands on its workers.",
            format_count(jobs, "job"),
            as_of.truncate_to_second(),
            format_count(unknown_runs, "unknown run"),
        ));
        Ok(())
    }
}
