//! Sends Raft RPCs to other servers.

use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::{BoxStream, unfold};
use futures::{Stream, StreamExt};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{RPCOption, stream_append_sequential};
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::{SnapshotOf, VoteOf};
use openraft::{BasicNode, EntryPayload, RaftNetworkFactory, RaftNetworkV2};
use stagger_model::format::Decodable;
use tokio::time::{Instant, timeout_at};

use super::{NodeId, RaftTypes, ReversionGuard};
use crate::peer::{self, AppendResponse, PeerClient, PeerMessage, TransferResponse};

/// The Raft RPC timeout, far above the fsync latency of a slow disk. An unresponsive peer blocks only its own connection.
const RPC_TIMEOUT: Duration = Duration::from_secs(2);

/// Entries less than this interval apart form a burst. This is also the maximum commit delay added to a follower.
const BURST_INTERVAL: Duration = Duration::from_millis(15);

/// The size of about 100 launches. An acknowledgement entry follows when the launches are published, and notifying
/// followers of the commit first would delay that entry.
const LARGE_ENTRY_BYTES: usize = 2 * 1024;

pub(crate) struct NetworkFactory(pub PeerClient, pub Arc<ReversionGuard>);

pub(crate) struct PeerConnection {
    peers: PeerClient,
    guard: Arc<ReversionGuard>,
    target: NodeId,
    address: String,
}

impl RaftNetworkFactory<RaftTypes> for NetworkFactory {
    type Network = PeerConnection;

    async fn new_client(&mut self, target: NodeId, node: &BasicNode) -> PeerConnection {
        PeerConnection {
            peers: self.0.clone(),
            guard: self.1.clone(),
            target,
            address: node.addr.clone(),
        }
    }
}

impl PeerConnection {
    async fn send_rpc<T: Decodable>(
        &self,
        message: PeerMessage,
    ) -> Result<T, Unreachable<RaftTypes>> {
        self.peers
            .send_message_to_node(self.target, &self.address, message, RPC_TIMEOUT)
            .await
            .map_err(|error| Unreachable::new(&error))
    }

    /// A candidate votes for itself, so it sends no request unless the guard permits that vote.
    async fn request_vote(
        &self,
        request: VoteRequest<RaftTypes>,
        create_message: fn(peer::VoteRequest) -> PeerMessage,
    ) -> Result<VoteResponse<RaftTypes>, RPCError<RaftTypes>> {
        if let Some(rejection) = self.guard.find_rejection(&request).await {
            return Ok(rejection);
        }
        Ok(self.send_rpc::<peer::VoteResponse>(create_message(request.into())).await?.into())
    }
}

impl RaftNetworkV2<RaftTypes> for PeerConnection {
    type SnapshotData = File;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<RaftTypes>,
        _: RPCOption,
    ) -> Result<AppendResult<RaftTypes>, RPCError<RaftTypes>> {
        let (guard, vote) = (&self.guard, request.vote.into());
        // This is read before the RPC, because another connection may deliver the entry while a conflict is in transit.
        let is_previous_acknowledged = request
            .prev_log_id
            .is_some_and(|log_id| guard.is_acknowledged(self.target, vote, log_id.into()));
        let response = self.send_rpc::<AppendResponse>(PeerMessage::Append(request.into())).await?;
        let result = AppendResult::<RaftTypes>::from(response);
        match result {
            Ok(Some(log_id)) => guard.record_acknowledgement(self.target, vote, log_id.into()),
            Err(AppendError::Conflict { .. }) if is_previous_acknowledged => {
                guard.report_reverted_follower(self.target)
            }
            _ => {}
        }
        Ok(result)
    }

    fn stream_append<'s, S>(
        &'s mut self,
        requests: S,
        option: RPCOption,
    ) -> BoxFuture<
        's,
        Result<
            BoxStream<'s, Result<AppendResult<RaftTypes>, RPCError<RaftTypes>>>,
            RPCError<RaftTypes>,
        >,
    >
    where
        S: Stream<Item = AppendEntriesRequest<RaftTypes>> + Send + Unpin + 'static,
    {
        stream_append_sequential(
            self,
            coalesce_commit_requests(requests, BURST_INTERVAL).boxed(),
            option,
        )
    }

    async fn vote(
        &mut self,
        request: VoteRequest<RaftTypes>,
        _: RPCOption,
    ) -> Result<VoteResponse<RaftTypes>, RPCError<RaftTypes>> {
        self.request_vote(request, PeerMessage::Vote).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<RaftTypes>,
        _: RPCOption,
    ) -> Result<VoteResponse<RaftTypes>, RPCError<RaftTypes>> {
        self.request_vote(request, PeerMessage::PreVote).await
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<RaftTypes>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<RaftTypes>, RPCError<RaftTypes>> {
        Ok(self.send_rpc::<TransferResponse>(PeerMessage::Transfer(request.into())).await?.into())
    }

    async fn full_snapshot(
        &mut self,
        vote: VoteOf<RaftTypes>,
        snapshot: SnapshotOf<RaftTypes, File>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        option: RPCOption,
    ) -> Result<SnapshotResponse<RaftTypes>, StreamingError<RaftTypes>> {
        let response = self.peers.send_snapshot(
            self.target,
            &self.address,
            vote.into(),
            snapshot.snapshot,
            option.hard_ttl(),
        );
        tokio::select! {
            closed = cancel => Err(closed.into()),
            response = response => {
                let vote = response.map_err(|error| Unreachable::new(&error))?;
                Ok(SnapshotResponse::new(vote.into()))
            }
        }
    }
}

fn count_payload_bytes(request: &AppendEntriesRequest<RaftTypes>) -> usize {
    let sizes = request.entries.iter().map(|entry| match &entry.payload {
        EntryPayload::Normal(proposal) => proposal.0.len(),
        _ => 0,
    });
    sizes.sum()
}

/// openraft follows each entry with an empty request that only advances the commit index. In a burst, the next entry
/// also carries the commit index, so omitting the empty requests halves the RPC count.
fn coalesce_commit_requests(
    requests: impl Stream<Item = AppendEntriesRequest<RaftTypes>> + Unpin,
    burst_interval: Duration,
) -> impl Stream<Item = AppendEntriesRequest<RaftTypes>> {
    let now = Instant::now();
    unfold(
        (requests.fuse(), now, now),
        move |(mut requests, mut burst_ends_at, mut delay_until)| async move {
            let mut request = requests.next().await?;
            while request.entries.is_empty()
                && Instant::now() < delay_until
                && let Ok(Some(next_request)) = timeout_at(delay_until, requests.next()).await
            {
                request = next_request;
            }
            if !request.entries.is_empty() {
                let now = Instant::now();
                delay_until =
                    if now < burst_ends_at || count_payload_bytes(&request) > LARGE_ENTRY_BYTES {
                        now + burst_interval
                    } else {
                        now
                    };
                burst_ends_at = now + burst_interval;
            }
            Some((request, (requests, burst_ends_at, delay_until)))
        },
    )
}

#[cfg(test)]
mod tests {
    use openraft::{Entry, LogId, Vote};

    use super::*;
    use crate::raft::LeaderId;

    #[tokio::test]
    async fn sends_all_entries_and_only_first_and_last_commit_of_burst() {
        let log_id = LogId::new(LeaderId { term: 1, node_id: NodeId::default() }, 1);
        let create_request = |entry_count| AppendEntriesRequest {
            vote: Vote::new_committed(1, NodeId::default()),
            prev_log_id: None,
            leader_commit: None,
            entries: vec![Entry { log_id, payload: EntryPayload::Blank }; entry_count],
        };
        let requests = futures::stream::iter([1, 0, 2, 0, 3, 0, 0, 4, 0].map(create_request));
        let sent_requests = coalesce_commit_requests(requests, Duration::from_secs(3_600));
        let entry_counts: Vec<_> =
            sent_requests.map(|request| request.entries.len()).collect().await;
        assert_eq!(entry_counts, [1, 0, 2, 3, 4, 0]);
    }
}
