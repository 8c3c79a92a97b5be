//! The leader's handling of workers' uploads and downloads. It runs beside the proposal loop, and so delays no entry.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::StreamExt;
use parking_lot::Mutex;
use stagger_bus::{RpcRequest, subject};
use stagger_model::blob::{BlobError, BlobId, BlobKey, BlobRequest, BlobResponse, get_chunk_bytes};
use stagger_model::work::AttemptKey;
use stagger_model::{FlushPoint, Problem, ProblemKind, Team};
use stagger_state::{BlobCommand, StateCommand, UploadPhase};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use super::upload_sessions::{UploadProgress, UploadSessions};
use super::{BlobStoreError, verify_contents};
use crate::leader::LeaderHandle;
use crate::{ClusterError, ClusterNode};

/// Each holds at most one chunk. Further requests wait in the subscription.
const MAX_CONCURRENT_REQUESTS: usize = 256;
/// Bounds the chunks that are queued ahead of a launch or a heartbeat's reply on the leader's connection.
const MAX_UNFLUSHED_CHUNKS: usize = 8;
/// A flush does not complete if its connection is lost.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);
/// After the servers fail to store a blob, its worker waits this long before it sends the blob again.
const FAILURE_DELAY: Duration = Duration::from_secs(5);
/// The time for which a failed upload is reported. It is long enough for an alert to fire.
const FAILURE_TTL: Duration = Duration::from_mins(15);
/// The usual interval between history flushes, at which history expires.
const EXPIRY_INTERVAL: Duration = Duration::from_mins(1);

struct BlobService {
    node: ClusterNode,
    leader_handle: Arc<LeaderHandle>,
    sessions: Mutex<UploadSessions>,
    chunk_permits: Semaphore,
}

pub(crate) async fn run_blob_service(node: ClusterNode, leader_handle: Arc<LeaderHandle>) {
    let Ok(messages) = node.bus.subscribe_to_subject(subject::BLOBS.into()).await else { return };
    let chunk_permits = Semaphore::new(MAX_UNFLUSHED_CHUNKS);
    let service = BlobService { node, leader_handle, sessions: Mutex::default(), chunk_permits };
    tokio::select! {
        () = messages.for_each_concurrent(MAX_CONCURRENT_REQUESTS, |message| service.handle_message(message)) => {}
        () = service.run_expiry_loop() => {}
    }
}

impl BlobService {
    async fn handle_message(&self, ciphertext: Bytes) {
        let node = &self.node;
        // The first response is used, so a deposed leader must not respond.
        let access = node.get_sender_access(&ciphertext).filter(|_| node.has_recent_quorum());
        let Some((cipher, token_team)) = access else { return };
        let Some(call) =
            cipher.decrypt_message::<RpcRequest<BlobRequest>>(subject::BLOBS, &ciphertext)
        else {
            return;
        };
        let result = match &call.request {
            BlobRequest::Upload { attempt, id, offset, chunk } => {
                self.receive_chunk(token_team.as_ref(), (*attempt, *id), (*offset, chunk)).await
            }
            BlobRequest::Fetch { key, .. }
                if token_team.as_ref().is_some_and(|team| *team != key.team) =>
            {
                Err(BlobError::Expired.into())
            }
            BlobRequest::Fetch { key, offset, max_bytes } => {
                let chunk_bytes = get_chunk_bytes(node.bus.get_max_message_bytes()).min(*max_bytes);
                let [start, end] = [*offset, offset.saturating_add(chunk_bytes)]
                    .map(|offset| offset.min(key.id.get_byte_count() as usize));
                self.read_chunk(key, start..end).await.map(BlobResponse::Chunk)
            }
        };
        let response = match result {
            Ok(response) => response,
            Err(BlobStoreError::Permanent(error)) if self.is_log_current() => {
                BlobResponse::Failed(error)
            }
            Err(_) => BlobResponse::Retry,
        };
        let _permit = self.chunk_permits.acquire().await;
        call.send_response(&node.bus, &cipher, &response).await;
        if matches!(response, BlobResponse::Chunk(_)) {
            timeout(FLUSH_TIMEOUT, node.bus.flush_messages()).await.ok();
        }
    }

    /// An old or restored copy of the log must not fail a transfer that the original can complete.
    fn is_log_current(&self) -> bool {
        let is_verified = self.leader_handle.stream_status.lock().is_verified();
        is_verified && !self.node.read_state(|state| state.outbox.is_provisional())
    }

    /// Verifies the whole blob for its first chunk. The worker verifies what it has assembled, and starts again if that fails.
    async fn read_chunk(
        &self,
        key: &BlobKey,
        range: Range<usize>,
    ) -> Result<Bytes, BlobStoreError> {
        self.node.require_stored_blob(key).await?;
        if range.start > 0
            && let Ok(chunk) = self.node.blobs.directory.read_range(key, range.clone()).await
        {
            return Ok(chunk);
        }
        Ok(Bytes::copy_from_slice(&self.node.read_blob(key).await?[range]))
    }

    async fn receive_chunk(
        &self,
        token_team: Option<&Team>,
        (attempt, id): (AttemptKey, BlobId),
        chunk: (usize, &[u8]),
    ) -> Result<BlobResponse, BlobStoreError> {
        (id.get_byte_count() <= BlobId::MAX_BYTES).ok_or(BlobError::TooLarge)?;
        let team = self.find_attempt_team(attempt, token_team).await?;
        if self.get_upload_phase(attempt, id) == Some(UploadPhase::Confirmed) {
            return Ok(BlobResponse::Stored);
        }
        let progress =
            self.sessions.lock().append_chunk(&team, (attempt, id), chunk, Instant::now());
        let contents = match progress {
            UploadProgress::Busy => return Ok(BlobResponse::Retry),
            UploadProgress::Incomplete(offset) => return Ok(BlobResponse::Continue(offset)),
            UploadProgress::Complete(contents) => contents,
        };
        // A blob that the catalog already has is stored again, so that a rerun replaces a lost file.
        let result = self.store_blob(attempt, &BlobKey { team, id }, contents).await;
        if let Err(BlobStoreError::Unavailable(_)) = result {
            sleep(FAILURE_DELAY).await;
        }
        self.sessions.lock().remove_session(attempt, id);
        result.map(|()| BlobResponse::Stored)
    }

    /// To a token of another team, an open attempt appears closed.
    async fn find_attempt_team(
        &self,
        attempt: AttemptKey,
        token_team: Option<&Team>,
    ) -> Result<Team, BlobStoreError> {
        let find_team = || {
            self.node.read_state(|state| {
                let job = &state.engine.find_attempt_launch(attempt)?.job;
                job.is_in_team(token_team).then(|| Team::from_job(job))
            })
        };
        if let Some(team) = find_team() {
            return Ok(team);
        }
        self.node.wait_for_read_index().await?;
        Ok(find_team().ok_or(BlobError::AttemptClosed)?)
    }

    fn get_upload_phase(&self, attempt: AttemptKey, id: BlobId) -> Option<UploadPhase> {
        self.node.read_state(|state| state.blobs.get_upload_phase(attempt, id))
    }

    async fn store_blob(
        &self,
        attempt: AttemptKey,
        key: &BlobKey,
        contents: Bytes,
    ) -> Result<(), BlobStoreError> {
        if !verify_contents(key.id, &contents).await {
            return Err(BlobStoreError::Unavailable("the upload does not match its id".into()));
        }
        self.commit_command(BlobCommand::Reserve(attempt, key.id)).await?;
        if self.get_upload_phase(attempt, key.id).is_none() {
            self.find_attempt_team(attempt, None).await?;
            self.report_failure(&key.team, BlobError::StorageLimit);
            return Err(BlobError::StorageLimit.into());
        }
        if let Err(error) = self.node.replicate_blob(key, &contents).await {
            // The file's path would make each failure a separate problem.
            let cause = error.replace(&key.id.to_string(), "ID");
            self.report_failure(
                &key.team,
                format!("it is retried until a majority of servers can write it: {cause}"),
            );
            return Err(BlobStoreError::Unavailable(error));
        }
        self.commit_command(BlobCommand::Confirm(attempt, key.id)).await?;
        Ok(self.get_upload_phase(attempt, key.id).map(drop).ok_or(BlobError::AttemptClosed)?)
    }

    async fn commit_command(&self, command: BlobCommand) -> Result<(), ClusterError> {
        let applied = self.leader_handle.submit_command(StateCommand::UpdateBlobs(command)).await;
        applied.await.map_err(|_| ClusterError::NoLeader)
    }

    fn report_failure(&self, team: &Team, cause: impl std::fmt::Display) {
        let description = format!("a large output of team {team} could not be stored: {cause}");
        let problem = Problem { description, team: Some(team.clone()) };
        self.leader_handle.problems.add_transient_problem(
            ProblemKind::BlobUploadFailing,
            problem,
            FAILURE_TTL,
        );
    }

    /// History expires by each server's own flags, so the leader writes its own expiry time into the log.
    async fn run_expiry_loop(&self) {
        loop {
            let expired_through = self.node.get_manifest().expired_through;
            while let Some(before) = expired_through.map(FlushPoint::to_timestamp)
                && self
                    .node
                    .read_state(|state| state.blobs.has_expired_blobs(&state.engine, before))
                && self.commit_command(BlobCommand::Expire(before)).await.is_ok()
            {}
            sleep(EXPIRY_INTERVAL).await;
            self.sessions.lock().remove_idle_sessions(Instant::now());
        }
    }
}
