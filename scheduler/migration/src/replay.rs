//! Applies the log entries that follow a server's snapshot.
//!
//! The current state machine applies them, at cluster version 1. Any change to the effect of a format 1 command, such as which
//! attempt a lease selects, must be disabled at that version.

use std::io;
use std::path::Path;
use std::sync::Arc;

use stagger_engine::EngineCommand;
use stagger_model::HistoryStore;
use stagger_state::{ClusterVersion, Proposal, ReplicatedState, StateCommand};

use crate::format_1::{self, ChangeRequest, UserChange, convert_value, decode_value};
use crate::log::{EntryPayload, open_log};
use crate::{ConvertedSnapshot, FORMAT_VERSION};

#[derive(Debug, thiserror::Error)]
enum ReplayError {
    #[error(
        "Raft log is corrupt (entry {actual_index} is where entry {expected_index} is expected)"
    )]
    MissingEntry { expected_index: u64, actual_index: u64 },
    #[error(
        "entry {0} refers to an attempt that the preceding entries do not lease: start version 0.1.0 again, stop its workers, run `stagger backup`, and repeat the upgrade"
    )]
    UnleasedAttempt(u64),
}

/// Advances `snapshot` to the last entry of the log in `directory`, and writes the resulting rows to `history`.
///
/// That entry may be uncommitted. If the log is the longest of a majority, Raft could have committed it too.
pub fn replay_log(
    mut snapshot: ConvertedSnapshot,
    directory: &Path,
    history: &dyn HistoryStore,
) -> io::Result<ConvertedSnapshot> {
    let log = open_log(directory)?;
    history.reset_to_manifest(snapshot.flush_point, snapshot.history.clone())?;
    let (first_index, state) =
        (snapshot.last_log_id.map_or(0, |id| id.index + 1), &mut snapshot.state);
    state.cluster_version = ClusterVersion(FORMAT_VERSION);
    state.engine.is_format_1_replay = true;
    for (expected_index, record) in (first_index..).zip(log.read(first_index, u64::MAX)) {
        let (log_id, payload) = record?;
        let actual_index = log_id.value.index;
        if actual_index != expected_index {
            return Err(io::Error::other(ReplayError::MissingEntry {
                expected_index,
                actual_index,
            }));
        }
        snapshot.last_log_id = Some(log_id.value);
        match payload.value {
            EntryPayload::Blank => {}
            EntryPayload::Membership(membership) => snapshot.membership = membership,
            EntryPayload::Proposal(bytes) => {
                let proposal = convert_proposal(decode_value(&bytes)?, state)?;
                if !proposal.commands.iter().all(|command| has_lease(command, state)) {
                    return Err(io::Error::other(ReplayError::UnleasedAttempt(actual_index)));
                }
                let result = state.apply_proposal(proposal, bytes.len());
                history.record_events(&result.events)?;
                result
                    .checkpoint
                    .inspect(|checkpoint| history.start_flush(checkpoint.flush_point, None));
            }
        }
    }
    state.cluster_version = ClusterVersion::default();
    state.engine.end_format_1_replay();
    snapshot.flush_point = state.create_flush_point(state.last_entry_at.unwrap_or_default());
    history.start_flush(snapshot.flush_point, None);
    snapshot.history = Arc::unwrap_or_clone(history.wait_for_manifest(snapshot.flush_point)?);
    Ok(snapshot)
}

/// Converts `proposal`, and omits each rerun that version 0.1.0 rejected for its revision.
fn convert_proposal(
    format_1::Proposal { at, commands }: format_1::Proposal,
    state: &ReplicatedState,
) -> io::Result<Proposal> {
    let mut proposal = Proposal { at: convert_value(at)?, commands: Vec::new() };
    for command in commands {
        if let format_1::StateCommand::Change {
            change: UserChange { request: ChangeRequest::Rerun { batch }, .. },
        } = &command
        {
            let mut preceding_state = state.clone();
            preceding_state.apply_proposal(proposal.clone(), 0);
            if batch.base_revision != preceding_state.get_revision() {
                continue;
            }
        }
        proposal.commands.push(convert_value(command)?);
    }
    Ok(proposal)
}

/// Decodes the payload of a log entry, and returns its proposal in the current format. It applies no command, so it can be fuzzed.
pub fn convert_log_entry(bytes: &[u8]) -> io::Result<Option<Vec<u8>>> {
    let EntryPayload::Proposal(bytes) = decode_value(bytes)? else { return Ok(None) };
    let format_1::Proposal { at, commands } = decode_value(&bytes)?;
    let commands = commands.into_iter().map(convert_value).collect::<io::Result<_>>()?;
    Ok(Some(stagger_model::format::encode_value(&Proposal { at: convert_value(at)?, commands })))
}

/// A leader logs a worker's message only for an attempt that is leased to that worker. Without such a lease, the replay has
/// leased other attempts than version 0.1.0 did, and could run one twice.
fn has_lease(command: &StateCommand, state: &ReplicatedState) -> bool {
    let (worker, key) = match command {
        StateCommand::Engine(EngineCommand::Report(worker, report)) => (worker, report.id.key),
        StateCommand::Engine(EngineCommand::UpdateExecutorStatus(worker, id, _)) => {
            (worker, id.key)
        }
        StateCommand::Engine(EngineCommand::Release { worker, attempt, .. }) => (worker, *attempt),
        _ => return true,
    };
    state.engine.list_leased_attempts(worker).any(|attempt| attempt.id.key == key)
}
