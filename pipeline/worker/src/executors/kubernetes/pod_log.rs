//! Streams a container's log to the worker while the pod runs, because Kubernetes deletes the log with the pod.

use std::time::Duration;

use backon::RetryableWithContext;
use futures::{AsyncBufReadExt, AsyncReadExt, FutureExt};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;
use kube::Api;
use kube::api::LogParams;
use stagger_system::read_boot_clock;
use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::api::{KubernetesApiError, build_backoff, sleep_with_backoff};
use crate::logs::{ClosedLog, LogWriter};

/// A line that exceeds this size is copied in several chunks.
const MAX_CHUNK_BYTES: u64 = 64 * 1024;
/// After the pod terminates, these limits bound the number of tries and the time spent copying the rest of its log.
const MAX_FINAL_COPY_TRIES: u32 = 3;
const FINAL_COPY_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) struct PodLogHandle {
    termination_token: CancellationToken,
    task: AbortOnDropHandle<Option<ClosedLog>>,
}

struct PodLogCopier {
    pods: Api<Pod>,
    pod: String,
    container: String,
    log: LogWriter,
    /// The timestamp of the last copied line, and the number of copied lines with that timestamp.
    last_position: Option<(Timestamp, usize)>,
}

impl PodLogHandle {
    pub fn spawn_copier(
        pods: Api<Pod>,
        pod: String,
        container: String,
        log: LogWriter,
        mut lease_ends_at: watch::Receiver<Duration>,
    ) -> Self {
        let (mut copier, termination_token) = (
            PodLogCopier { pods, pod, container, log, last_position: None },
            CancellationToken::new(),
        );
        let handle_token = termination_token.clone();
        let task = tokio::spawn(async move {
            let copy_result = tokio::select! {
                copy_result = copier.copy_log_until_complete(&termination_token) => copy_result,
                () = termination_token.cancelled().then(|()| sleep(FINAL_COPY_TIMEOUT)) => Err(format!("the log request timed out after {FINAL_COPY_TIMEOUT:?}")),
            };
            let has_lines = copier.last_position.is_some();
            if let Err(reason) = copy_result {
                copier.log.append_bytes(
                    format!("[stagger: cannot read the remainder of the pod log: {reason}]\n")
                        .as_bytes(),
                );
            }
            // Closing the log archives it. Wait for a valid lease, so that it cannot overwrite the log of a later worker.
            lease_ends_at.wait_for(|&ends_at| ends_at > read_boot_clock()).await.ok();
            has_lines.then_some(copier.log.close_log())
        });
        Self { termination_token: handle_token, task: AbortOnDropHandle::new(task) }
    }

    /// Waits until the log is fully copied, and returns it unless the pod wrote no line.
    pub async fn finish_copy(self) -> Option<ClosedLog> {
        self.termination_token.cancel();
        self.task.await.ok()?
    }
}

impl PodLogCopier {
    /// A stream can end without error while the container runs, so only a stream opened after termination is complete.
    async fn copy_log_until_complete(
        &mut self,
        termination_token: &CancellationToken,
    ) -> Result<(), String> {
        let (mut try_count, mut has_stream_succeeded) = (0, false);
        while !termination_token.is_cancelled() {
            has_stream_succeeded = self.copy_stream(true).await.is_ok();
            try_count += 1;
            termination_token.run_until_cancelled(sleep_with_backoff(try_count + 2)).await;
        }
        let (_, result) = Self::copy_remaining_log
            .retry(build_backoff(MAX_FINAL_COPY_TRIES))
            .context(self)
            .when(KubernetesApiError::is_retryable)
            .await;
        match result {
            Ok(()) => Ok(()),
            // The pod was stopped and has been deleted.
            Err(KubernetesApiError::Rejected(..)) if has_stream_succeeded => Ok(()),
            Err(
                KubernetesApiError::Rejected(_, reason) | KubernetesApiError::Unavailable(reason),
            ) => Err(reason),
        }
    }

    /// Returns `self` with the result, because `backon` passes it to the next try.
    async fn copy_remaining_log(&mut self) -> (&mut Self, Result<(), KubernetesApiError>) {
        let result = self.copy_stream(false).await;
        (self, result)
    }

    async fn copy_stream(&mut self, follow: bool) -> Result<(), KubernetesApiError> {
        let since = self
            .last_position
            .and_then(|(timestamp, _)| Timestamp::from_second(timestamp.as_second()).ok());
        let container = Some(self.container.clone());
        let log_params = LogParams {
            container,
            follow,
            timestamps: true,
            since_time: since,
            ..LogParams::default()
        };
        let mut stream = std::pin::pin!(self.pods.log_stream(&self.pod, &log_params).await?);

        // `since_time` has a resolution of one second, so the first lines of a resumed stream are duplicates.
        let (mut duplicates, mut is_duplicate) = (self.last_position, false);
        let (mut chunk, mut starts_line) = (Vec::new(), true);
        loop {
            chunk.clear();
            let read_result =
                (&mut stream).take(MAX_CHUNK_BYTES).read_until(b'\n', &mut chunk).await;
            if read_result.map_err(|error| KubernetesApiError::Unavailable(error.to_string()))? == 0
            {
                return Ok(());
            }
            let mut text = &chunk[..];
            if starts_line && let Some((timestamp, rest)) = split_timestamp(&chunk) {
                text = rest;
                duplicates = duplicates.filter(|&(last_time, count)| {
                    timestamp < last_time || (timestamp == last_time && count > 0)
                });
                is_duplicate = duplicates.is_some();
                match (&mut duplicates, &mut self.last_position) {
                    (Some((last_time, count)), _) => *count -= usize::from(timestamp == *last_time),
                    (None, Some((last_time, count))) if timestamp == *last_time => *count += 1,
                    (None, last_position) => *last_position = Some((timestamp, 1)),
                }
            }
            if !is_duplicate {
                self.log.append_bytes(text);
            }
            starts_line = chunk.ends_with(b"\n");
        }
    }
}

fn split_timestamp(line: &[u8]) -> Option<(Timestamp, &[u8])> {
    let space_index = line.iter().position(|&byte| byte == b' ')?;
    Some((str::from_utf8(&line[..space_index]).ok()?.parse().ok()?, &line[space_index + 1..]))
}
