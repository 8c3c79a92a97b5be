//! Streams a snapshot from the leader's file to a follower's, so that its size is limited only by the disk.

use std::fs::File;
use std::io::{self, Cursor, Write};

use stagger_model::format;
use stagger_system::SYNC_CHUNK_BYTES;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::task::spawn_blocking;
use tokio_util::io::ReaderStream;

use super::SnapshotRequest;
use crate::raft::{SnapshotChecksum, SnapshotHeader, VoteRecord};
use crate::{ClusterNode, repair};

pub(super) fn build_request_body(request: &SnapshotRequest, snapshot: File) -> reqwest::Body {
    let mut frame = Vec::new();
    format::write_frame(&mut frame, &format::encode_value(request))
        .expect("writing to a Vec cannot fail");
    let reader = Cursor::new(frame).chain(tokio::fs::File::from_std(snapshot));
    reqwest::Body::wrap_stream(ReaderStream::with_capacity(reader, SYNC_CHUNK_BYTES))
}

pub(super) async fn read_request_frame(body: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let (length, mut frame) = (body.read_u32().await?, Vec::new());
    body.take(length.into()).read_to_end(&mut frame).await?;
    Ok(frame)
}

/// Stores and verifies the rest of `body`, fetches its history files, and installs it. Returns this server's vote.
pub(super) async fn receive_snapshot(
    node: &ClusterNode,
    request: SnapshotRequest,
    mut body: impl AsyncRead + Unpin,
) -> io::Result<VoteRecord> {
    let (mut file, mut checksum) =
        (node.data_directory.create_temporary_file()?, SnapshotChecksum::default());
    loop {
        let mut chunk = Vec::with_capacity(SYNC_CHUNK_BYTES);
        if (&mut body).take(SYNC_CHUNK_BYTES as u64).read_to_end(&mut chunk).await? == 0 {
            break;
        }
        checksum.add_chunk(&chunk);
        file = spawn_blocking(move || file.write_all(&chunk).map(|()| file)).await??;
    }
    checksum.verify_snapshot()?;
    let (header, snapshot) = SnapshotHeader::open_raft_snapshot(file)?;
    repair::fetch_history_files(node, &header.history.files, &request.source_address).await?;
    let response = node.raft.install_full_snapshot(request.vote.into(), snapshot).await;
    Ok(response.map_err(io::Error::other)?.vote.into())
}
