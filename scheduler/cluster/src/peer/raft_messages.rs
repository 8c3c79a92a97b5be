//! The transmitted forms of openraft's requests and responses.

use minicbor::{Decode, Encode};
use openraft::raft::{
    self, AppendEntriesRequest, AppendError, AppendResult, TransferLeaderError,
    TransferLeaderRequest, TransferLeaderResponse,
};

use crate::raft::{LogPosition, NodeId, PayloadRecord, RaftTypes, VoteRecord};

#[derive(Debug, Encode, Decode)]
pub(crate) struct AppendRequest {
    #[n(0)]
    vote: VoteRecord,
    #[n(1)]
    previous_position: Option<LogPosition>,
    #[n(2)]
    entries: Vec<(LogPosition, PayloadRecord)>,
    #[n(3)]
    committed_position: Option<LogPosition>,
}

impl From<AppendEntriesRequest<RaftTypes>> for AppendRequest {
    fn from(request: AppendEntriesRequest<RaftTypes>) -> Self {
        let AppendEntriesRequest { vote, prev_log_id, entries, leader_commit } = request;
        Self {
            vote: vote.into(),
            previous_position: prev_log_id.map(Into::into),
            entries: entries
                .into_iter()
                .map(|entry| (entry.log_id.into(), entry.payload.into()))
                .collect(),
            committed_position: leader_commit.map(Into::into),
        }
    }
}

impl From<AppendRequest> for AppendEntriesRequest<RaftTypes> {
    fn from(request: AppendRequest) -> Self {
        let to_entry = |(position, payload): (LogPosition, PayloadRecord)| openraft::Entry {
            log_id: position.into(),
            payload: payload.into(),
        };
        Self {
            vote: request.vote.into(),
            prev_log_id: request.previous_position.map(Into::into),
            entries: request.entries.into_iter().map(to_entry).collect(),
            leader_commit: request.committed_position.map(Into::into),
        }
    }
}

#[derive(Debug, Encode, Decode)]
pub(crate) enum AppendResponse {
    #[n(0)]
    Matched(#[n(0)] Option<LogPosition>),
    #[n(1)]
    Conflict(#[n(0)] LogPosition),
    #[n(2)]
    HigherVote(#[n(0)] VoteRecord),
}

impl From<AppendResult<RaftTypes>> for AppendResponse {
    fn from(result: AppendResult<RaftTypes>) -> Self {
        match result {
            Ok(log_id) => Self::Matched(log_id.map(Into::into)),
            Err(AppendError::Conflict { log_id, .. }) => Self::Conflict(log_id.into()),
            Err(AppendError::HigherVote(vote)) => Self::HigherVote(vote.into()),
        }
    }
}

impl From<AppendResponse> for AppendResult<RaftTypes> {
    fn from(response: AppendResponse) -> Self {
        match response {
            AppendResponse::Matched(position) => Ok(position.map(Into::into)),
            AppendResponse::Conflict(position) => {
                Err(AppendError::Conflict { log_id: position.into(), hint: None })
            }
            AppendResponse::HigherVote(vote) => Err(AppendError::HigherVote(vote.into())),
        }
    }
}

#[derive(Debug, Encode, Decode)]
pub(crate) struct VoteRequest {
    #[n(0)]
    vote: VoteRecord,
    #[n(1)]
    last_position: Option<LogPosition>,
    /// The vote of the leader that transfers leadership to the candidate.
    #[n(2)]
    transferring_vote: Option<VoteRecord>,
}

impl From<raft::VoteRequest<RaftTypes>> for VoteRequest {
    fn from(request: raft::VoteRequest<RaftTypes>) -> Self {
        let raft::VoteRequest { vote, last_log_id, leadership_transfer_from } = request;
        Self {
            vote: vote.into(),
            last_position: last_log_id.map(Into::into),
            transferring_vote: leadership_transfer_from.map(Into::into),
        }
    }
}

impl From<VoteRequest> for raft::VoteRequest<RaftTypes> {
    fn from(request: VoteRequest) -> Self {
        Self {
            vote: request.vote.into(),
            last_log_id: request.last_position.map(Into::into),
            leadership_transfer_from: request.transferring_vote.map(Into::into),
        }
    }
}

#[derive(Debug, Encode, Decode)]
pub(crate) struct VoteResponse {
    #[n(0)]
    vote: VoteRecord,
    #[n(1)]
    is_granted: bool,
    #[n(2)]
    last_position: Option<LogPosition>,
}

impl From<raft::VoteResponse<RaftTypes>> for VoteResponse {
    fn from(response: raft::VoteResponse<RaftTypes>) -> Self {
        let raft::VoteResponse { vote, vote_granted, last_log_id } = response;
        Self {
            vote: vote.into(),
            is_granted: vote_granted,
            last_position: last_log_id.map(Into::into),
        }
    }
}

impl From<VoteResponse> for raft::VoteResponse<RaftTypes> {
    fn from(response: VoteResponse) -> Self {
        Self {
            vote: response.vote.into(),
            vote_granted: response.is_granted,
            last_log_id: response.last_position.map(Into::into),
        }
    }
}

#[derive(Debug, Encode, Decode)]
pub(crate) struct TransferRequest {
    #[n(0)]
    leader_vote: VoteRecord,
    #[n(1)]
    successor: NodeId,
    #[n(2)]
    last_position: Option<LogPosition>,
}

impl From<TransferLeaderRequest<RaftTypes>> for TransferRequest {
    fn from(request: TransferLeaderRequest<RaftTypes>) -> Self {
        Self {
            leader_vote: (*request.from_leader()).into(),
            successor: *request.to_node_id(),
            last_position: request.last_log_id().copied().map(Into::into),
        }
    }
}

impl From<TransferRequest> for TransferLeaderRequest<RaftTypes> {
    fn from(request: TransferRequest) -> Self {
        Self::new(
            request.leader_vote.into(),
            request.successor,
            request.last_position.map(Into::into),
        )
    }
}

/// The fields of a rejection are the expected value and the actual value.
#[derive(Debug, Encode, Decode)]
pub(crate) enum TransferResponse {
    #[n(0)]
    Accepted,
    #[n(1)]
    VoteChanged(#[n(0)] VoteRecord, #[n(1)] VoteRecord),
    #[n(2)]
    LogNotFlushed(#[n(0)] Option<LogPosition>, #[n(1)] Option<LogPosition>),
}

impl From<TransferLeaderResponse<RaftTypes>> for TransferResponse {
    fn from(response: TransferLeaderResponse<RaftTypes>) -> Self {
        match response {
            Ok(()) => Self::Accepted,
            Err(TransferLeaderError::VoteChanged { expected, actual }) => {
                Self::VoteChanged(expected.into(), actual.into())
            }
            Err(TransferLeaderError::LogNotFlushed { expected, actual }) => {
                Self::LogNotFlushed(expected.map(Into::into), actual.map(Into::into))
            }
        }
    }
}

impl From<TransferResponse> for TransferLeaderResponse<RaftTypes> {
    fn from(response: TransferResponse) -> Self {
        match response {
            TransferResponse::Accepted => Ok(()),
            TransferResponse::VoteChanged(expected, actual) => {
                Err(TransferLeaderError::VoteChanged {
                    expected: expected.into(),
                    actual: actual.into(),
                })
            }
            TransferResponse::LogNotFlushed(expected, actual) => {
                Err(TransferLeaderError::LogNotFlushed {
                    expected: expected.map(Into::into),
                    actual: actual.map(Into::into),
                })
            }
        }
    }
}
