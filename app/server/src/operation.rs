//! Plans and commits an operation, and replans it if the state that it read has changed. A retry with the same idempotency key
//! returns the original response.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use backon::{ExponentialBuilder, Retryable};
use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;
use stagger_bus::generate_random_u64;
use stagger_cluster::{ClusterError, ClusterNode};
use stagger_operations::{EditPlan, OperationPlan, PlanEffect};
use stagger_state::{ChangeOutcome, ChangeRequest, DefinitionEdit, PlannedRequest, UserChange};
use stagger_timetable::intern_edit_specs;
use tokio::task::spawn_blocking;
use tokio::time::Instant;

use crate::apply::admission::{ApplyPermit, run_with_permit};
use crate::error::ApiError;

const CONFLICT_RETRY_TIMEOUT: Duration = Duration::from_secs(60);
/// The jitter separates operations that conflict with each other. A conflict clears with one commit, so the delay stays short.
const CONFLICT_BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(5))
    .with_max_delay(Duration::from_millis(25))
    .with_jitter()
    .without_max_times();
/// The maximum compressed size of a response, which is stored in the Raft log with its request.
const MAX_RECORDED_RESPONSE_BYTES: usize = 2 * 1024 * 1024;

#[derive(Clone)]
pub struct IdempotentOperation {
    pub(crate) node: ClusterNode,
    actor: Arc<str>,
    idempotency_key: Option<u128>,
    pub(crate) apply_permit: Option<ApplyPermit>,
}

impl IdempotentOperation {
    pub fn new(node: &ClusterNode, actor: Arc<str>, idempotency_key: Option<u128>) -> Self {
        Self { node: node.clone(), actor, idempotency_key, apply_permit: None }
    }

    pub(crate) fn with_apply_permit(self, permit: ApplyPermit) -> Self {
        Self { apply_permit: Some(permit), ..self }
    }

    /// Clears the idempotency key if `is_dry_run` is true, because a dry run changes no state and is not recorded.
    pub(crate) fn set_dry_run(self, is_dry_run: bool) -> Self {
        Self { idempotency_key: self.idempotency_key.filter(|_| !is_dry_run), ..self }
    }

    pub(crate) fn find_recorded_outcome(&self) -> Option<ChangeOutcome> {
        let key = self.idempotency_key?;
        self.node.read_state(|state| state.get_recorded_outcome(key).cloned())
    }

    /// Commits a request that needs no plan, and whose outcome determines its response.
    pub(crate) async fn commit_request(
        &self,
        request: ChangeRequest,
    ) -> Result<ChangeOutcome, ClusterError> {
        let key = self.idempotency_key.unwrap_or_else(|| generate_random_u64().into());
        self.node
            .submit_change(UserChange { idempotency_key: key, actor: self.actor.clone(), request })
            .await
    }

    /// Returns the outcome of the plan's request, and the plan's response.
    pub(crate) async fn execute_plan<T, F>(
        &self,
        mut create_plan: impl FnMut() -> F,
    ) -> Result<(ChangeOutcome, T), ApiError>
    where
        T: Serialize + DeserializeOwned + Send + 'static,
        F: Future<Output = Result<OperationPlan<T>, ApiError>>,
    {
        let (deadline, mut is_retry) = (Instant::now() + CONFLICT_RETRY_TIMEOUT, false);
        let try_plan = || self.try_execute_plan(create_plan(), mem::replace(&mut is_retry, true));
        let is_retryable = |error: &ApiError| error.is_stale_plan && Instant::now() < deadline;
        try_plan.retry(CONFLICT_BACKOFF).when(is_retryable).await
    }

    async fn try_execute_plan<T: Serialize + DeserializeOwned + Send + 'static>(
        &self,
        planning: impl Future<Output = Result<OperationPlan<T>, ApiError>>,
        is_retry: bool,
    ) -> Result<(ChangeOutcome, T), ApiError> {
        if is_retry {
            // The next plan must read the change that caused the conflict.
            self.node.wait_for_read_index().await?;
        }
        if let Some(outcome) = self.find_recorded_outcome() {
            return decode_response(outcome).await;
        }
        let OperationPlan { effect, response } = match planning.await {
            Ok(plan) => plan,
            // Planning may have failed because a concurrent duplicate of this operation has committed.
            Err(error) => return decode_response(self.find_recorded_outcome().ok_or(error)?).await,
        };
        let (encoded, response) = match self.idempotency_key {
            Some(_) => {
                let encode = || (encode_response(&response), response);
                run_with_permit(self.apply_permit.clone(), encode).await?
            }
            None => (None, response),
        };
        // A separate task commits the effect, so that a client's disconnect leaves no staged edits in the state.
        let (operation, recorded_response) = (self.clone(), encoded.clone());
        let commit = async move { operation.commit_effect(effect, recorded_response).await };
        match tokio::spawn(commit).await?? {
            ChangeOutcome::Planned(outcome, recorded) if recorded == encoded => {
                Ok((*outcome, response))
            }
            duplicate_outcome => decode_response(duplicate_outcome).await,
        }
    }

    pub(crate) async fn commit_effect(
        &self,
        effect: PlanEffect,
        response: Option<Bytes>,
    ) -> Result<ChangeOutcome, ClusterError> {
        let (request, job_revisions) = match effect {
            PlanEffect::None => (None, Vec::new()),
            PlanEffect::Request(request, job_revisions) => (Some(*request), job_revisions),
            PlanEffect::Edits(edits) => (self.stage_edits(edits).await?, Vec::new()),
        };
        // With an idempotency key, a no-op is also recorded, because a later retry could otherwise change state.
        if request.is_none() && self.idempotency_key.is_none() {
            return Ok(ChangeOutcome::Planned(ChangeOutcome::Done.into(), None));
        }
        let planned = PlannedRequest { request, job_revisions, response };
        self.commit_request(ChangeRequest::Planned(planned.into())).await
    }

    /// Commits all batches except the last, and returns the request that activates the edits.
    async fn stage_edits(&self, edits: EditPlan) -> Result<Option<ChangeRequest>, ClusterError> {
        let (staging_requests, activation) = edits.into_requests(generate_random_u64());
        // Only the activation is recorded under the idempotency key.
        let staging = Self { idempotency_key: None, ..self.clone() };
        for request in staging_requests {
            if let ChangeRequest::StageEdits(batch) = &request {
                intern_edit_specs(batch.edits.iter().filter_map(|edit| match edit {
                    DefinitionEdit::Job(edit) => Some(edit),
                    _ => None,
                }));
            }
            staging.commit_request(request).await?;
        }
        Ok(activation)
    }
}

fn encode_response(response: &impl Serialize) -> Option<Bytes> {
    let json = serde_json::to_vec(response).ok()?;
    let compressed = zstd::bulk::compress(&json, zstd::DEFAULT_COMPRESSION_LEVEL).ok()?;
    (compressed.len() <= MAX_RECORDED_RESPONSE_BYTES).then(|| Bytes::copy_from_slice(&compressed))
}

async fn decode_response<T: DeserializeOwned + Send + 'static>(
    outcome: ChangeOutcome,
) -> Result<(ChangeOutcome, T), ApiError> {
    let ChangeOutcome::Planned(outcome, Some(encoded)) = outcome else {
        return Err(ApiError::new(
            StatusCode::GONE,
            "a request with this Idempotency-Key has already succeeded, and its response is no longer stored: use a new Idempotency-Key only to execute the request again",
        ));
    };
    let decode_json = move || {
        serde_json::from_slice(&zstd::decode_all(&encoded[..])?)
            .map_err(ApiError::from_internal_error)
    };
    Ok((*outcome, spawn_blocking(decode_json).await??))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stores_only_response_within_compressed_size_limit() {
        // The JSON of random numbers compresses to about 1.27 times their binary size.
        let is_stored = |byte_count: usize| {
            let mut rng = fastrand::Rng::with_seed(1);
            let numbers = (0..byte_count / size_of::<u64>()).map(|_| rng.u64(..));
            encode_response(&Vec::from_iter(numbers)).is_some()
        };
        assert!(is_stored(MAX_RECORDED_RESPONSE_BYTES / 4 * 3));
        assert!(!is_stored(MAX_RECORDED_RESPONSE_BYTES / 6 * 5));
    }
}
