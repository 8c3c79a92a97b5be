//! Reads and archives attempt logs, which are stored on workers and in the archive, never in the Raft log.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use parking_lot::Mutex;
use stagger_bus::{MessageCipher, RpcRequest, subject};
use stagger_model::work::{LOG_RETENTION_PERIOD, LogArchiveRequest, LogChunk, LogName, LogRequest};
use stagger_model::{AttemptRow, AttemptState, Problem, ProblemKind, Team, format_duration};
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout_at};

use crate::leader::LeaderHandle;
use crate::{ArchiveError, ArchiveStore, ClusterError, ClusterNode};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);

/// The limit on the bytes fetched for one log. It exceeds the maximum log size that a worker retains.
const MAX_LOG_BYTES: usize = 32 * 1024 * 1024;

/// Bounds the memory of uploads, because each holds one log.
const MAX_CONCURRENT_UPLOADS: usize = 4;
/// Each worker has one offer outstanding. Further offers wait in the subscription.
const MAX_PENDING_OFFERS: usize = 10_000;
/// The time after which the leader acknowledges the logs that it has uploaded so far. A worker waits 30 s for the response.
const RESPONSE_DELAY: Duration = Duration::from_secs(20);
/// The time for which a failed upload is reported. It exceeds the longest interval between a worker's offers.
const FAILURE_TTL: Duration = Duration::from_secs(90);

impl ClusterNode {
    /// Reads the log of `attempt` from `offset`. Tries its worker first, then the archive.
    pub async fn read_log(
        &self,
        attempt: &AttemptRow,
        log: &LogName,
        offset: u64,
    ) -> Result<Bytes, ClusterError> {
        let Some(worker) = attempt.worker.as_deref().filter(|_| attempt.log_bytes != Some(0))
        else {
            return Ok(Bytes::new());
        };
        // If a new leader has not received a heartbeat from the worker yet, use the root token.
        let worker_summary = self
            .get_overview()
            .await?
            .workers
            .into_iter()
            .find(|summary| *summary.id.name == *worker);
        let cipher = worker_summary
            .and_then(|summary| self.get_worker_access(summary.id.token))
            .map_or_else(|| self.secret.derive_cipher(), |(cipher, _)| cipher);
        let fetch_result = self.fetch_worker_log(&cipher, worker, log, offset).await;
        // A worker returns an empty log both if the attempt wrote no output and if the log has expired.
        let may_have_expired = offset == 0 && fetch_result.as_ref().is_ok_and(Bytes::is_empty);
        if let Some(archive) =
            self.archive.as_ref().filter(|_| fetch_result.is_err() || may_have_expired)
        {
            let archive_result = archive.read_log(self.get_archive_owner(), log).await;
            if let Some(bytes) =
                archive_result.map_err(|error| ClusterError::Unavailable(error.to_string()))?
            {
                return Ok(bytes.slice(bytes.len().min(offset as usize)..));
            }
        }
        if may_have_expired && is_log_missing(attempt) {
            return Err(ClusterError::LogUnavailable(format!(
                "the log {log} has expired or was deleted: worker {worker} retains logs for {}, and the log is not archived",
                format_duration(LOG_RETENTION_PERIOD)
            )));
        }
        fetch_result.map_err(|reason| {
            ClusterError::LogUnavailable(format!(
                "cannot read the log {log} from worker {worker}: {reason}, and the log is not archived"
            ))
        })
    }

    async fn fetch_worker_log(
        &self,
        cipher: &MessageCipher,
        worker: &str,
        log: &LogName,
        offset: u64,
    ) -> Result<Bytes, String> {
        let mut bytes = Vec::new();
        while bytes.len() < MAX_LOG_BYTES {
            let request =
                LogRequest { log: log.clone(), offset: offset.saturating_add(bytes.len() as u64) };
            let chunk: LogChunk = self
                .bus
                .send_request(cipher, subject::build_logs_subject(worker), request, REQUEST_TIMEOUT)
                .await
                .map_err(|_| String::from("the worker does not respond"))?;
            match chunk? {
                chunk if chunk.is_empty() => break,
                chunk => bytes.extend_from_slice(&chunk),
            }
        }
        Ok(bytes.into())
    }
}

/// Returns whether an empty response from the worker of `attempt` is no evidence that the attempt wrote no output.
fn is_log_missing(attempt: &AttemptRow) -> bool {
    let is_past_retention = || {
        attempt.finished_at.or(attempt.started_at).is_some_and(|time| {
            stagger_system::get_current_time().get_duration_since(time) > LOG_RETENTION_PERIOD
        })
    };
    match attempt.log_bytes {
        Some(byte_count) => byte_count > 0,
        None => attempt.state != AttemptState::Running && is_past_retention(),
    }
}

/// Archives the finished logs that workers offer. Runs only on the leader.
pub(crate) async fn run_log_archive_loop(node: ClusterNode) {
    let Some(leader_handle) = node.leader_handle.borrow().clone() else { return };
    let Ok(offers) = node.bus.subscribe_to_subject(subject::ARCHIVE.into()).await else { return };
    let permits = Semaphore::new(MAX_CONCURRENT_UPLOADS);
    let uploader = LogUploader { node, leader_handle, permits, failing_worker: Mutex::default() };
    offers.for_each_concurrent(MAX_PENDING_OFFERS, |offer| uploader.handle_offer(offer)).await;
}

struct LogUploader {
    node: ClusterNode,
    leader_handle: Arc<LeaderHandle>,
    permits: Semaphore,
    /// The worker whose upload failed last. Its next successful offer clears the problem.
    failing_worker: Mutex<Option<Arc<str>>>,
}

impl LogUploader {
    /// Responds with the logs that the worker does not have to offer again.
    async fn handle_offer(&self, ciphertext: Bytes) {
        let Some((cipher, team)) = self.node.get_sender_access(&ciphertext) else { return };
        let Some(call) =
            cipher.decrypt_message::<RpcRequest<LogArchiveRequest>>(subject::ARCHIVE, &ciphertext)
        else {
            return;
        };
        let Some(archive) = &self.node.archive else {
            return call.send_response(&self.node.bus, &cipher, &call.request.logs).await;
        };
        let (deadline, acknowledged_logs) = (Instant::now() + RESPONSE_DELAY, Mutex::default());
        let mut uploads = pin!(self.upload_logs(
            archive,
            (&cipher, team.as_ref()),
            &call.request,
            deadline,
            &acknowledged_logs
        ));
        let is_finished = timeout_at(deadline, &mut uploads).await.is_ok();
        let response = acknowledged_logs.lock().clone();
        call.send_response(&self.node.bus, &cipher, &response).await;
        // A slow upload continues, and the next offer finds its log in the archive.
        if !is_finished {
            uploads.await;
        }
    }

    /// Starts no upload after `deadline`. A failed upload does not prevent the next one.
    async fn upload_logs(
        &self,
        archive: &ArchiveStore,
        (cipher, team): (&MessageCipher, Option<&Team>),
        LogArchiveRequest { worker, logs }: &LogArchiveRequest,
        deadline: Instant,
        acknowledged_logs: &Mutex<Vec<LogName>>,
    ) {
        let Ok(_permit) = timeout_at(deadline, self.permits.acquire()).await else { return };
        if let Err(error) = archive.claim_ownership_for_logs(self.node.get_archive_owner()).await {
            return self.report_failure(worker, None, &error);
        }
        let mut fetch_error = None;
        for log in logs.iter().take_while(|_| Instant::now() < deadline) {
            // The worker returns no bytes if the log expired after the offer.
            let bytes = match log.launch.job.is_in_team(team) {
                true => self.node.fetch_worker_log(cipher, worker, log, 0).await,
                false => Ok(Bytes::new()),
            };
            match bytes {
                Ok(bytes) if bytes.is_empty() => acknowledged_logs.lock().push(log.clone()),
                Ok(bytes) => match archive.put_log(log, bytes).await {
                    Ok(()) => acknowledged_logs.lock().push(log.clone()),
                    Err(error) => self.report_failure(worker, Some(log), &error),
                },
                Err(error) => fetch_error = Some(error),
            }
        }
        if let Some(error) = fetch_error {
            tracing::warn!(
                "cannot read the attempt logs of worker {worker} for archiving: {error}"
            );
        }
        if acknowledged_logs.lock().len() == logs.len()
            && self.failing_worker.lock().take_if(|failing| failing == worker).is_some()
        {
            self.leader_handle.problems.clear_problems(ProblemKind::LogUploadFailing);
        }
    }

    /// `error` may contain the path of `log`, so the problem is hidden from other teams.
    fn report_failure(&self, worker: &Arc<str>, log: Option<&LogName>, error: &ArchiveError) {
        let description = format!(
            "task logs of worker {worker} are not archived, and the worker retains them for at most {}: {error}",
            format_duration(LOG_RETENTION_PERIOD)
        );
        let (problems, kind) = (&self.leader_handle.problems, ProblemKind::LogUploadFailing);
        if !problems.list_kinds().contains(&kind) {
            tracing::warn!("{description}");
        }
        let team = log.map(|log| Team::from_job(&log.launch.job));
        problems.report_transient_problem(kind, Problem { description, team }, FAILURE_TTL);
        *self.failing_worker.lock() = Some(worker.clone());
    }
}
