//! Verifies the golden samples, and the bytes that surround them in files and messages.

use std::fs;

use bytes::Bytes;
use openraft::storage::{RaftLogStorage, RaftLogStorageExt};
use openraft::{Entry, RaftLogReader};
use stagger_bus::TokenSecret;
use stagger_formats::{read_samples, verify_golden_files};
use stagger_model::TaskItems;
use stagger_state::ClusterVersion;
use tempfile::{NamedTempFile, TempDir};

use super::*;
use crate::raft::LogStore;

#[test]
fn matches_golden_samples() {
    verify_golden_files("cluster", ROOT_TYPES, |path| !path.starts_with("pipeline/worker"));
}

#[test]
fn keeps_snapshot_file_layout() {
    let header = read_samples("cluster", "SnapshotHeader").remove(0);
    let mut state: ReplicatedState =
        format::decode_value(&read_samples("cluster", "ReplicatedState")[0]).unwrap();
    state.cluster_version = ClusterVersion(2);
    let state = format::encode_value(&state);
    let digest = xxhash_rust::xxh3::xxh3_64(&state).to_le_bytes();
    let mut bytes =
        [&[2][..], &(header.len() as u32).to_be_bytes(), &header, &state, &digest].concat();
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());

    assert_eq!(transcode_snapshot(&bytes).unwrap(), (header, state));
    let (snapshot, _) = StateMachineSnapshot::from_bytes(&bytes).unwrap();
    let file = NamedTempFile::new().unwrap();
    snapshot.write_snapshot_to_file(file.as_file()).unwrap();
    assert_eq!(fs::read(file.path()).unwrap(), bytes);
}

/// The `raft-log` crate defines most of these bytes, so a new release of it could change them.
#[tokio::test]
async fn keeps_raft_log_file_layout() {
    const FILE_NAME: &str = "r-00_000_000_000_000_000_000.wal";
    const FILE_DIGITS: &str = "\
        00000005010000000000000000007aee94740000000100000005fffffffa028307090000000006fffffff902\
        8201814100000000004b2dac690000000100000005fffffffa028307090100000006fffffff9028201814101\
        0000000085d147170000000100000005fffffffa028307090200000006fffffff9028201814102000000000d\
        a57cd4000000030100000005fffffffa02830709010000000062dd220b0000000400000005fffffffa028307\
        0900000000002ef028790000000000000005fffffffa02830709f500000000fa8ba1f1";
    let vote: VoteRecord = format::decode_value(&[2, 0x83, 7, 9, 0xf5]).unwrap();
    let entries = [0, 1, 2].map(|index| Entry {
        log_id: LogPosition { term: 7, leader: 9.into(), index }.into(),
        payload: PayloadRecord::Proposal(Bytes::from(vec![index as u8])).into(),
    });

    let root = TempDir::new().unwrap();
    let directory = root.path().join("written");
    let (mut log, _) = LogStore::open_directory(&directory).unwrap();
    log.blocking_append(entries.clone()).await.unwrap();
    log.truncate_after(Some(entries[1].log_id)).await.unwrap();
    log.purge(entries[0].log_id).await.unwrap();
    log.save_vote(&vote.into()).await.unwrap();
    assert_eq!(hex::encode(fs::read(directory.join(FILE_NAME)).unwrap()), FILE_DIGITS);

    let directory = root.path().join("golden");
    fs::create_dir(&directory).unwrap();
    fs::write(directory.join(FILE_NAME), hex::decode(FILE_DIGITS).unwrap()).unwrap();
    let (mut log, _) = LogStore::open_directory(&directory).unwrap();
    assert_eq!(log.read_vote().await.unwrap(), Some(vote.into()));
    assert_eq!(log.try_get_log_entries(..).await.unwrap(), entries[1..2]);
}

#[test]
fn keeps_encrypted_message_layout() {
    let secret: TokenSecret = "0123456789abcdefghijklmnopqrstuvwxyz".parse().unwrap();
    let digits =
        "00000000000000001fe97241f5e31603d32068182f5e09c4bf228e97c5cf7e425c0397e5a2f0dc76b3f3";
    let ciphertext = hex::decode(digits).unwrap();
    assert_eq!(secret.derive_cipher().decrypt_message("subject", &ciphertext), Some(true));
}

#[test]
fn keeps_shared_value_references() {
    let lists = ["a", "b", "b", "a"].map(|item| TaskItems::List([item.into()].into()));
    let bytes = hex::decode("02848201818161618201818161628201810182018100").unwrap();
    assert_eq!(format::encode_value(&lists), bytes);
    assert_eq!(format::decode_value::<[TaskItems; 4]>(&bytes).unwrap(), lists);
}
