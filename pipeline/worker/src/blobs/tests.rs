//! Drives a [`BlobClient`] with a scripted leader on the in-process bus.

use futures::StreamExt;
use stagger_bus::{RpcRequest, TokenSecret};
use stagger_model::Team;
use stagger_model::work::RunId;
use tempfile::TempDir;

use super::*;

const CHUNK_BYTES: usize = 128 * 1024;

/// Starts a leader that gives `responses` in order. Its task returns the offset and the chunk size of each request.
async fn start_leader(
    responses: Vec<BlobResponse>,
) -> (BlobClient, tokio::task::JoinHandle<Vec<(usize, usize)>>, TempDir) {
    let bus = MessageBus::create_in_process_bus();
    let cipher = TokenSecret::generate_random_secret().derive_cipher();
    let directory = TempDir::new().unwrap();
    let client = BlobClient::new(bus.clone(), cipher.clone(), directory.path());
    let mut messages = bus.subscribe_to_subject(subject::BLOBS.into()).await.unwrap();
    let leader = tokio::spawn(async move {
        let mut ranges = Vec::new();
        for response in responses {
            let message = messages.next().await.unwrap();
            let call: RpcRequest<BlobRequest> =
                cipher.decrypt_message(subject::BLOBS, &message).unwrap();
            ranges.push(match &call.request {
                BlobRequest::Upload { offset, chunk, .. } => (*offset, chunk.len()),
                BlobRequest::Fetch { offset, max_bytes, .. } => (*offset, *max_bytes),
            });
            call.send_response(&bus, &cipher, &response).await;
        }
        ranges
    });
    (client, leader, directory)
}

#[tokio::test]
async fn restarts_upload_at_offset_of_new_leader() {
    use BlobResponse::{Continue, Retry, Stored};

    let offsets = [0, CHUNK_BYTES, 0, CHUNK_BYTES].map(Continue);
    let (client, leader, _directory) =
        start_leader([&[Retry][..], &offsets, &[Stored]].concat()).await;
    let contents = Bytes::from(vec![7; CHUNK_BYTES + 1]);
    let attempt = AttemptKey { run: RunId(1), task: 0, item: 0, number: 1 };
    let result = client.upload_blob(attempt, contents.clone()).await;
    assert_eq!(result, Ok(BlobId::from_contents(&contents)));
    let (first, last) = ((0, CHUNK_BYTES), (CHUNK_BYTES, 1));
    assert_eq!(leader.await.unwrap(), [(0, 0), (0, 0), first, last, first, last]);
}

#[tokio::test]
async fn repeats_corrupt_download_and_shares_it_between_readers_of_one_team() {
    let chunks = ["ab", "x", "ab", "c"].map(|chunk| BlobResponse::Chunk(chunk.into()));
    let (client, leader, _directory) =
        start_leader([&chunks[..], &[BlobResponse::Failed(BlobError::Expired)]].concat()).await;
    let key = BlobKey { team: Team::default(), id: BlobId::from_contents(b"abc") };
    let results = tokio::join!(client.fetch_blob(&key), client.fetch_blob(&key));
    assert_eq!(results, (Ok("abc".into()), Ok("abc".into())));
    let other_key = BlobKey { team: "sales".parse().unwrap(), ..key };
    assert_eq!(client.fetch_blob(&other_key).await, Err(BlobError::Expired));
    assert_eq!(leader.await.unwrap(), [0, 2, 0, 2, 0].map(|offset| (offset, CHUNK_BYTES)));
}
