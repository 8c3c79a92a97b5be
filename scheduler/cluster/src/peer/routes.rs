use std::fmt::Display;

use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::header::AUTHORIZATION;
use axum::routing::any;
use futures::TryStreamExt;
use stagger_bus::TokenSecret;
use stagger_model::format::{self, Decodable, DecodeError, Encodable};
use stagger_state::PeerStatus;
use tokio_util::io::StreamReader;

use super::snapshot_transfer::{read_request_frame, receive_snapshot};
use super::{
    HistoryFileResponse, PEER_PATH, PeerEnvelope, PeerMessage, PeerResponse, SNAPSHOT_PATH,
    SnapshotRequest, TransferResponse, VoteResponse,
};
use crate::ClusterNode;
use crate::raft::NodeId;

/// The body limit of every request except a snapshot. It exceeds a list of the names of all jobs, which is the largest message.
const MAX_BODY_BYTES: usize = 512 << 20;

type ErrorResponse = (StatusCode, String);

fn to_unavailable_response(error: impl Display) -> ErrorResponse {
    (StatusCode::SERVICE_UNAVAILABLE, error.to_string())
}

impl ClusterNode {
    /// Builds the router for requests from other servers.
    pub fn build_peer_router(&self) -> Router {
        Router::new()
            .route(PEER_PATH, any(handle_peer_request))
            .route(SNAPSHOT_PATH, any(handle_snapshot_request))
            .with_state(self.clone())
    }
}

/// Returns the body of `request` if it has the root token.
fn authorize_request(node: &ClusterNode, request: Request) -> Result<Body, ErrorResponse> {
    let bearer_token = request
        .headers()
        .get(AUTHORIZATION)
        .and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
    if !bearer_token
        .and_then(|token| token.parse::<TokenSecret>().ok())
        .is_some_and(|token| node.secret.matches_secret(&token))
    {
        return Err((
            StatusCode::UNAUTHORIZED,
            "the Authorization header has no valid bearer token: all servers of a cluster must use the same STAGGER_TOKEN".into(),
        ));
    }
    Ok(request.into_body())
}

fn decode_request<T: Decodable>(node: &ClusterNode, bytes: &[u8]) -> Result<T, ErrorResponse> {
    format::decode_value(bytes).map_err(|error| {
        let status = match error {
            DecodeError::UnsupportedVersion(_) => StatusCode::UNSUPPORTED_MEDIA_TYPE,
            DecodeError::Corrupt(_) => StatusCode::BAD_REQUEST,
        };
        (status, format!("server {} cannot decode the message: {error}", node.get_server_id()))
    })
}

fn validate_target(node: &ClusterNode, target_node: Option<NodeId>) -> Result<(), ErrorResponse> {
    if target_node.is_some_and(|target_node| target_node != *node.raft.node_id()) {
        return Err((
            StatusCode::GONE,
            format!(
                "node ID mismatch: the server at this address is node {}, which has a different data directory",
                node.raft.node_id()
            ),
        ));
    }
    Ok(())
}

async fn handle_peer_request(
    State(node): State<ClusterNode>,
    request: Request,
) -> Result<Vec<u8>, ErrorResponse> {
    let body = axum::body::to_bytes(authorize_request(&node, request)?, MAX_BODY_BYTES).await;
    let PeerEnvelope { target_node, message } =
        decode_request(&node, &body.map_err(to_unavailable_response)?)?;
    validate_target(&node, target_node)?;

    match message {
        PeerMessage::Append(request) => {
            encode_response(&node, node.handle_append_request(request.into()).await)
        }
        PeerMessage::Vote(request) => {
            let result = node.handle_vote_request(request.into(), false).await;
            encode_response(&node, result.map(VoteResponse::from))
        }
        PeerMessage::PreVote(request) => {
            let result = node.handle_vote_request(request.into(), true).await;
            encode_response(&node, result.map(VoteResponse::from))
        }
        PeerMessage::Transfer(request) => encode_response(
            &node,
            node.raft.handle_transfer_leader(request.into()).await.map(TransferResponse::from),
        ),
        PeerMessage::HistoryFile(file) => {
            let read_result = node.read_history_file(&file).await;
            encode_response(
                &node,
                read_result.map(|bytes| HistoryFileResponse { contents: bytes.into() }),
            )
        }
        PeerMessage::ReadBlob(key) => encode_response(&node, node.read_local_blob(&key).await),
        // These failures are in the body, because an error status would mark the server as unreachable.
        PeerMessage::WriteBlob { log_index, key, contents } => encode_response(
            &node,
            Ok::<_, String>(node.receive_blob(log_index, key, contents).await),
        ),
        PeerMessage::SynchronizeBlobs { log_index } => {
            encode_response(&node, Ok::<_, String>(node.synchronize_blobs(log_index).await))
        }
        PeerMessage::Manifest => {
            encode_response(&node, Ok::<_, String>(&*node.history.get_manifest()))
        }
        PeerMessage::Hello => encode_response(&node, node.build_hello_response().await),
        PeerMessage::ClaimIdentity(claim) => {
            encode_response(&node, Ok::<_, String>(node.detect_duplicate(&claim)))
        }
        PeerMessage::ToLeader(request) => {
            encode_response(&node, Ok::<_, String>(node.handle_leader_request(request).await))
        }
    }
}

async fn handle_snapshot_request(
    State(node): State<ClusterNode>,
    request: Request,
) -> Result<Vec<u8>, ErrorResponse> {
    let chunks = authorize_request(&node, request)?.into_data_stream();
    let mut body = StreamReader::new(chunks.map_err(std::io::Error::other));
    let frame = read_request_frame(&mut body).await.map_err(to_unavailable_response)?;
    let request: SnapshotRequest = decode_request(&node, &frame)?;
    validate_target(&node, Some(request.target_node))?;
    encode_response(&node, receive_snapshot(&node, request, body).await)
}

fn encode_response(
    node: &ClusterNode,
    result: Result<impl Encodable, impl Display>,
) -> Result<Vec<u8>, ErrorResponse> {
    let status = PeerStatus {
        clock: node.clock.read_clock(),
        has_bus: node.bus.get_connection_id().is_some(),
        version: format::VERSION,
        digest: node.peers.get_local_digest(),
    };
    Ok(format::encode_value(&PeerResponse {
        status,
        body: result.map_err(to_unavailable_response)?,
        problems: node.problems.list_problems(),
    }))
}
