use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use reqwest::{Body, RequestBuilder, Response, StatusCode};
use stagger_bus::{LogDeduplicator, TokenSecret};
use stagger_model::Problem;
use stagger_model::format::{self, Decodable};
use stagger_state::{PeerStatus, StateDigest};

use super::snapshot_transfer::build_request_body;
use super::{PEER_PATH, PeerEnvelope, PeerMessage, PeerResponse, SNAPSHOT_PATH, SnapshotRequest};
use crate::raft::{LatestDigest, NodeId, VoteRecord};
use crate::{NodeConfig, ServerId};

/// The maximum age of a reachable peer's last response. It spans several Raft heartbeat intervals.
const RECENT_CONTACT_WINDOW: Duration = Duration::from_millis(500);

#[derive(Debug, thiserror::Error)]
#[error("{address}: {cause}")]
pub(crate) struct PeerError {
    address: String,
    cause: String,
    /// `None` if the peer did not respond, or its response is invalid.
    status: Option<StatusCode>,
}

impl PeerError {
    /// Returns whether the peer rejected the message for its format version.
    pub fn is_version_unsupported(&self) -> bool {
        self.status == Some(StatusCode::UNSUPPORTED_MEDIA_TYPE)
    }

    /// Describes a rejection that lasts until an operator acts.
    fn describe_rejection(&self, peer: ServerId) -> Option<String> {
        let cause = match self.status? {
            StatusCode::UNAUTHORIZED => {
                "has another token: give all servers the same STAGGER_TOKEN, and during a rotation the old one in STAGGER_PREVIOUS_TOKEN"
            }
            StatusCode::GONE => {
                "has another data directory than the responding server's log records: after a restore, empty the data directory that predates it, and restart its server"
            }
            _ => return None,
        };
        Some(format!("server {peer} at {} {cause}", self.address))
    }
}

#[derive(Clone)]
pub(crate) struct PeerClient(Arc<PeerClientInner>);

struct PeerClientInner {
    http: reqwest::Client,
    scheme: &'static str,
    secret: TokenSecret,
    /// During a token rotation, the addresses to which the previous token is sent, because they may not have the current one.
    previous_token_addresses: Mutex<BTreeSet<String>>,
    local_address: String,
    /// Identifies the calling server to a proxy or in a packet capture.
    user_agent: String,
    configured_addresses: BTreeMap<ServerId, String>,
    peer_states: Mutex<BTreeMap<NodeId, PeerState>>,
    local_digest: LatestDigest,
}

#[derive(Default)]
struct PeerState {
    last_response: Option<(Instant, PeerStatus)>,
    problems: Vec<Problem>,
    /// Set while the peer rejects this server's messages.
    rejection: Option<String>,
    /// If all servers change address at the same time, only `--peers` has the current addresses.
    use_configured_address: bool,
    error_log: LogDeduplicator,
    /// The result of the last comparison of two digests of the same entry.
    has_digest_mismatch: bool,
}

impl PeerState {
    fn get_recent_response(&self) -> Option<(Instant, PeerStatus)> {
        self.last_response.filter(|(received_at, _)| received_at.elapsed() < RECENT_CONTACT_WINDOW)
    }
}

impl PeerClient {
    pub fn new(config: &NodeConfig, local_digest: LatestDigest) -> Self {
        Self(Arc::new(PeerClientInner {
            http: config.http.clone(),
            scheme: if config.tls { "https" } else { "http" },
            secret: config.secret.clone(),
            previous_token_addresses: Mutex::default(),
            local_address: config.peers[&config.id].clone(),
            user_agent: format!("stagger-server/{}", config.id),
            configured_addresses: config.peers.clone(),
            peer_states: Mutex::default(),
            local_digest,
        }))
    }

    pub fn get_local_address(&self) -> &str {
        &self.0.local_address
    }

    pub fn get_local_digest(&self) -> Option<StateDigest> {
        *self.0.local_digest.lock()
    }

    /// Returns the status in the last response of `node`, however old it is.
    pub fn get_last_status(&self, node: NodeId) -> Option<PeerStatus> {
        Some(self.0.peer_states.lock().get(&node)?.last_response?.1)
    }

    /// Returns the clock in the last response of `node`, however old it is, extrapolated to the current time.
    pub fn estimate_clock(&self, node: NodeId) -> Option<stagger_state::ClockReading> {
        let (received_at, status) = self.0.peer_states.lock().get(&node)?.last_response?;
        Some(status.clock + received_at.elapsed())
    }

    pub fn has_digest_mismatch(&self, node: NodeId) -> bool {
        self.0
            .peer_states
            .lock()
            .get(&node)
            .is_some_and(|peer_state| peer_state.has_digest_mismatch)
    }

    /// Returns the addresses from `--peers`, including this server's address.
    pub fn get_configured_addresses(&self) -> &BTreeMap<ServerId, String> {
        &self.0.configured_addresses
    }

    /// Lists the `nodes` that responded within `RECENT_CONTACT_WINDOW`, with each clock extrapolated to the current time.
    pub fn list_recent_peers(
        &self,
        nodes: impl Iterator<Item = NodeId>,
    ) -> Vec<(NodeId, PeerStatus)> {
        let peer_states = self.0.peer_states.lock();
        let get_status = |node| {
            let (received_at, status) = peer_states.get(&node)?.get_recent_response()?;
            Some((node, PeerStatus { clock: status.clock + received_at.elapsed(), ..status }))
        };
        nodes.filter_map(get_status).collect()
    }

    /// Lists the problems of the peers that responded within `RECENT_CONTACT_WINDOW`.
    pub fn list_peer_problems(&self) -> Vec<Problem> {
        let peer_states = self.0.peer_states.lock();
        let recent_states =
            peer_states.values().filter(|state| state.get_recent_response().is_some());
        recent_states.flat_map(|state| state.problems.clone()).collect()
    }

    /// Describes each of `nodes` that rejected the last message.
    pub fn list_rejections(&self, nodes: &[NodeId]) -> Vec<Problem> {
        let peer_states = self.0.peer_states.lock();
        let get_rejection = |node| Some(peer_states.get(node)?.rejection.clone()?.into());
        nodes.iter().filter_map(get_rejection).collect()
    }

    pub async fn send_message_to_node<T: Decodable>(
        &self,
        node: NodeId,
        address: &str,
        message: PeerMessage,
        timeout: Duration,
    ) -> Result<T, PeerError> {
        let body = format::encode_value(&PeerEnvelope { target_node: Some(node), message });
        self.post_body_to_node(node, address, PEER_PATH, body.into(), timeout).await
    }

    /// Returns the vote of `node` after it has installed `snapshot`.
    pub async fn send_snapshot(
        &self,
        node: NodeId,
        address: &str,
        vote: VoteRecord,
        snapshot: File,
        timeout: Duration,
    ) -> Result<VoteRecord, PeerError> {
        let request = SnapshotRequest {
            target_node: node,
            vote,
            source_address: self.0.local_address.clone(),
        };
        self.post_body_to_node(
            node,
            address,
            SNAPSHOT_PATH,
            build_request_body(&request, snapshot),
            timeout,
        )
        .await
    }

    async fn post_body_to_node<T: Decodable>(
        &self,
        node: NodeId,
        address: &str,
        path: &str,
        body: Body,
        timeout: Duration,
    ) -> Result<T, PeerError> {
        let use_configured = self
            .0
            .peer_states
            .lock()
            .get(&node)
            .is_some_and(|peer_state| peer_state.use_configured_address);
        let configured_address =
            self.0.configured_addresses.get(&node.get_server_id()).filter(|_| use_configured);
        let result = self
            .post_body(configured_address.map_or(address, String::as_str), path, body, timeout)
            .await;

        let mut peer_states = self.0.peer_states.lock();
        let peer_state = peer_states.entry(node).or_default();
        peer_state.rejection =
            result.as_ref().err().and_then(|error| error.describe_rejection(node.get_server_id()));
        match result {
            Ok(PeerResponse { status, body, problems }) => {
                peer_state.problems = problems;
                peer_state.last_response = Some((Instant::now(), status));
                if peer_state.error_log.clear_message() {
                    tracing::info!("server {} is reachable again", node.get_server_id());
                }
                self.compare_digests(node, status.digest, peer_state);
                Ok(body)
            }
            Err(error) if error.is_version_unsupported() => Err(error),
            Err(error) => {
                peer_state.use_configured_address = !use_configured;
                if peer_state.error_log.record_message(&error.cause) {
                    tracing::warn!("server {} is unreachable at {error}", node.get_server_id());
                }
                Err(error)
            }
        }
    }

    /// Sends `message` to the server at `address`, regardless of its node ID.
    pub async fn send_message_to_address<T: Decodable>(
        &self,
        address: &str,
        message: PeerMessage,
        timeout: Duration,
    ) -> Result<T, PeerError> {
        let body = format::encode_value(&PeerEnvelope { target_node: None, message });
        Ok(self.post_body(address, PEER_PATH, body.into(), timeout).await?.body)
    }

    fn compare_digests(
        &self,
        node: NodeId,
        peer_digest: Option<StateDigest>,
        peer_state: &mut PeerState,
    ) {
        if let Some((local_digest, peer_digest)) = self.get_local_digest().zip(peer_digest)
            && let Some(has_mismatch) = local_digest.detect_mismatch(peer_digest)
            && !std::mem::replace(&mut peer_state.has_digest_mismatch, has_mismatch)
            && has_mismatch
        {
            tracing::error!(
                "state digest mismatch with server {} at log index {}: the local digest is {:016x}, and the peer's is {:016x}",
                node.get_server_id(),
                local_digest.log_index,
                local_digest.hash,
                peer_digest.hash
            );
        }
    }

    /// During a token rotation, sends the token that `address` last accepted, and then the other one if that is rejected.
    async fn send_with_token(
        &self,
        address: &str,
        request: RequestBuilder,
    ) -> reqwest::Result<Response> {
        let PeerClientInner { secret, previous_token_addresses, .. } = &*self.0;
        let Some(previous) = secret.get_previous() else {
            return request.bearer_auth(secret.expose_secret()).send().await;
        };
        let uses_previous = previous_token_addresses.lock().contains(address);
        let [first, second] = if uses_previous { [previous, secret] } else { [secret, previous] };
        let retry_request = request.try_clone();
        let result = request.bearer_auth(first.expose_secret()).send().await;
        if result.as_ref().is_ok_and(|response| response.status() != StatusCode::UNAUTHORIZED) {
            return result;
        }
        // A transport error also switches tokens, because a peer that rejects a large request may reset the connection.
        if uses_previous {
            previous_token_addresses.lock().remove(address);
        } else {
            previous_token_addresses.lock().insert(address.into());
        }
        match retry_request.filter(|_| result.is_ok()) {
            Some(request) => request.bearer_auth(second.expose_secret()).send().await,
            None => result,
        }
    }

    async fn post_body<T: Decodable>(
        &self,
        address: &str,
        path: &str,
        body: Body,
        timeout: Duration,
    ) -> Result<PeerResponse<T>, PeerError> {
        let create_error =
            |cause: String| PeerError { address: address.into(), cause, status: None };
        let request = self.0.http.post(format!("{}://{address}{path}", self.0.scheme));
        let request = request
            .header(reqwest::header::USER_AGENT, &self.0.user_agent)
            .timeout(timeout)
            .body(body);
        let response = self.send_with_token(address, request).await;
        let response = response.map_err(|error| create_error(format_root_cause(&error)))?;
        let status = response.status();
        let body =
            response.bytes().await.map_err(|error| create_error(format_root_cause(&error)))?;
        if !status.is_success() {
            return Err(PeerError {
                status: Some(status),
                ..create_error(format!("{status}: {}", String::from_utf8_lossy(&body)))
            });
        }
        format::decode_value(&body)
            .map_err(|error| create_error(format!("cannot decode the response: {error}")))
    }
}

pub(crate) fn format_root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}
