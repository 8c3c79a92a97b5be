//! Stores attempt logs on the worker's disk, and serves, archives and expires them.

mod retention;
mod writer;

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use stagger_bus::{BusError, MessageBus, MessageCipher, RpcRequest, subject};
use stagger_model::work::{LogArchiveRequest, LogChunk, LogName, LogRequest};

pub(crate) use retention::LogRetention;
pub(crate) use writer::{ClosedLog, LogWriter};

/// The size of one log chunk, well below the NATS message size limit.
const CHUNK_BYTES: u64 = 256 * 1024;

const OFFER_INTERVAL: Duration = Duration::from_secs(2);
const MAX_LOGS_PER_OFFER: usize = 64;
const OFFER_TIMEOUT: Duration = Duration::from_secs(30);

/// A log is written in `logs/running`. It stays in `logs/finished` until the leader archives it (or replies that
/// no archive is configured), and then in `logs/kept` until [`LogRetention`] deletes it.
#[derive(Clone)]
pub(crate) struct LogStore {
    running_directory: PathBuf,
    /// Replaces `running_directory` for pod logs. A worker that adopts the Job copies the log again from the start.
    copying_directory: PathBuf,
    finished_directory: PathBuf,
    retained_directory: PathBuf,
}

impl LogStore {
    pub fn from_data_directory(data_directory: &Path) -> Self {
        let build_path = |name| data_directory.join("logs").join(name);
        Self {
            running_directory: build_path("running"),
            copying_directory: build_path("copying"),
            finished_directory: build_path("finished"),
            retained_directory: build_path("kept"),
        }
    }

    /// Creates the directories, deletes partial pod logs, and closes the logs that the previous worker process left open.
    pub fn recover_logs(&self) -> io::Result<()> {
        fs::remove_dir_all(&self.copying_directory).ok();
        self.list_directories().into_iter().try_for_each(fs::create_dir_all)?;
        fs::read_dir(&self.running_directory)?.try_for_each(|entry| {
            let entry = entry?;
            fs::rename(entry.path(), self.finished_directory.join(entry.file_name()))
        })
    }

    /// Lists the directories in the order in which a log moves through them, so that a concurrent rename cannot hide it.
    fn list_directories(&self) -> [&PathBuf; 4] {
        [
            &self.running_directory,
            &self.copying_directory,
            &self.finished_directory,
            &self.retained_directory,
        ]
    }

    /// Creates the writer for `log`. If `is_persisted` is false, no file is written and only the tail is returned on close.
    pub fn create_log(&self, log: LogName, is_persisted: bool) -> LogWriter {
        LogWriter::new(
            self.running_directory.join(log.to_string()),
            self.finished_directory.join(log.to_string()),
            is_persisted,
        )
    }

    pub fn create_pod_log(&self, log: LogName) -> LogWriter {
        LogWriter::new(
            self.copying_directory.join(log.to_string()),
            self.finished_directory.join(log.to_string()),
            true,
        )
    }

    fn read_chunk(&self, LogRequest { log, offset }: &LogRequest) -> io::Result<Vec<u8>> {
        let mut chunk = Vec::new();
        // An attempt without output has no log file.
        for directory in self.list_directories() {
            match File::open(directory.join(log.to_string())) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                open_result => {
                    let mut file = open_result?;
                    file.seek(SeekFrom::Start(*offset))?;
                    file.take(CHUNK_BYTES).read_to_end(&mut chunk)?;
                    break;
                }
            }
        }
        Ok(chunk)
    }

    pub async fn serve_requests(
        self,
        bus: MessageBus,
        key: MessageCipher,
        worker: Arc<str>,
    ) -> Result<(), BusError> {
        let subject = subject::build_logs_subject(&worker);
        let mut requests = bus.subscribe_to_subject(subject.clone()).await?;
        while let Some(encrypted_message) = requests.next().await {
            if let Some(call) =
                key.decrypt_message::<RpcRequest<LogRequest>>(&subject, &encrypted_message)
            {
                let max_bytes =
                    stagger_model::work::get_max_batch_bytes(bus.get_max_message_bytes());
                let chunk: LogChunk = self
                    .read_chunk(&call.request)
                    .map(|mut chunk| {
                        chunk.truncate(max_bytes);
                        chunk.into()
                    })
                    .map_err(|error| error.to_string());
                call.send_response(&bus, &key, &chunk).await;
            }
        }
        Ok(())
    }

    pub async fn run_archive_loop(self, bus: MessageBus, key: MessageCipher, worker: Arc<str>) {
        loop {
            tokio::time::sleep(OFFER_INTERVAL).await;
            self.archive_finished_logs(&bus, &key, &worker).await;
        }
    }

    /// Offers each finished log to the leader once. A log that the leader does not acknowledge stays in `finished_directory`,
    /// and blocks no other log.
    pub async fn archive_finished_logs(
        &self,
        bus: &MessageBus,
        key: &MessageCipher,
        worker: &Arc<str>,
    ) {
        let entries = fs::read_dir(&self.finished_directory).into_iter().flatten().flatten();
        let mut logs = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        let mut has_progress = true;
        loop {
            let offer = LogArchiveRequest {
                worker: worker.clone(),
                logs: logs.by_ref().take(MAX_LOGS_PER_OFFER).collect(),
            };
            if offer.logs.is_empty() {
                return;
            }
            if !has_progress {
                tokio::time::sleep(OFFER_INTERVAL).await;
            }
            let response = bus.send_request(key, subject::ARCHIVE.into(), &offer, OFFER_TIMEOUT);
            let Ok::<Vec<LogName>, _>(acknowledged_logs) = response.await else { return };
            has_progress = !acknowledged_logs.is_empty();
            let retain_log = |log: &LogName| {
                fs::rename(
                    self.finished_directory.join(log.to_string()),
                    self.retained_directory.join(log.to_string()),
                )
            };
            if let Err(error) = acknowledged_logs.iter().try_for_each(retain_log) {
                return tracing::warn!(
                    "cannot move an archived log from {} to {}: {error}",
                    self.finished_directory.display(),
                    self.retained_directory.display()
                );
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_logs_from_released_directory_names() {
        let file_name = "backup@2027-01-02T23:00:00Z.main.0.1.log";
        let request = LogRequest { log: file_name.parse().unwrap(), offset: 0 };
        for directory in ["logs/running", "logs/copying", "logs/finished", "logs/kept"] {
            let data_directory = tempfile::tempdir().unwrap();
            let logs = LogStore::from_data_directory(data_directory.path());
            logs.recover_logs().unwrap();
            fs::write(data_directory.path().join(directory).join(file_name), "output").unwrap();
            assert_eq!(logs.read_chunk(&request).unwrap(), b"output", "{directory}");
        }
    }
}
