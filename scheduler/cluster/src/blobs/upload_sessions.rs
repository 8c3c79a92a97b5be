//! Assembles the chunks of uploads in the leader's memory.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use stagger_admission::{FairQuota, QuotaPermit, Tenant};
use stagger_model::Team;
use stagger_model::blob::BlobId;
use stagger_model::work::AttemptKey;

/// Bounds the memory of uploads. One team can use half of it.
const MAX_UPLOAD_BYTES: usize = 128 << 20;
/// A smaller upload counts as this size, so at most 16 chunks are queued ahead of a heartbeat on the leader's connection.
const MIN_SESSION_BYTES: usize = 8 << 20;
/// Exceeds a worker's longest request timeout, so only the session of a failed or cancelled upload expires.
const IDLE_TIMEOUT: Duration = Duration::from_secs(20);

pub(super) struct UploadSessions {
    quota: Arc<FairQuota>,
    sessions: BTreeMap<(AttemptKey, BlobId), UploadSession>,
}

struct UploadSession {
    /// `None` while the complete blob is being stored.
    received_bytes: Option<Vec<u8>>,
    last_request_at: Instant,
    _permit: QuotaPermit,
}

#[derive(Debug, PartialEq)]
pub(super) enum UploadProgress {
    /// The team has no memory for another upload, or an earlier request is storing this one.
    Busy,
    /// This many bytes have been received.
    Incomplete(usize),
    /// The caller verifies and stores the contents, and then calls [`UploadSessions::remove_session`].
    Complete(Bytes),
}

impl Default for UploadSessions {
    fn default() -> Self {
        Self { quota: FairQuota::new(MAX_UPLOAD_BYTES), sessions: BTreeMap::new() }
    }
}

impl UploadSessions {
    /// Ignores `chunk` unless `offset` is the number of bytes received. The size of `id` is at most [`BlobId::MAX_BYTES`].
    pub fn append_chunk(
        &mut self,
        team: &Team,
        (attempt, id): (AttemptKey, BlobId),
        (offset, chunk): (usize, &[u8]),
        now: Instant,
    ) -> UploadProgress {
        self.remove_idle_sessions(now);
        let byte_count = id.get_byte_count() as usize;
        let session = match self.sessions.entry((attempt, id)) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let (tenant, amount) =
                    (Tenant::Team(team.clone()), byte_count.max(MIN_SESSION_BYTES));
                let Some(_permit) = self.quota.try_acquire_permit(&tenant, amount) else {
                    return UploadProgress::Busy;
                };
                let received_bytes = Some(Vec::with_capacity(byte_count));
                entry.insert(UploadSession { received_bytes, last_request_at: now, _permit })
            }
        };
        session.last_request_at = now;
        let Some(received_bytes) = &mut session.received_bytes else { return UploadProgress::Busy };
        if offset == received_bytes.len() && offset + chunk.len() <= byte_count {
            received_bytes.extend_from_slice(chunk);
        }
        match received_bytes.len() {
            received_count if received_count < byte_count => {
                UploadProgress::Incomplete(received_count)
            }
            _ => UploadProgress::Complete(session.received_bytes.take().unwrap_or_default().into()),
        }
    }

    pub fn remove_session(&mut self, attempt: AttemptKey, id: BlobId) {
        self.sessions.remove(&(attempt, id));
    }

    pub fn remove_idle_sessions(&mut self, now: Instant) {
        self.sessions.retain(|_, session| {
            session.received_bytes.is_none() || now < session.last_request_at + IDLE_TIMEOUT
        });
    }
}

#[cfg(test)]
mod tests {
    use stagger_model::work::RunId;

    use super::*;

    fn create_upload(run: u64, contents: &[u8]) -> (AttemptKey, BlobId) {
        (
            AttemptKey { run: RunId(run), task: 0, item: 0, number: 1 },
            BlobId::from_contents(contents),
        )
    }

    #[test]
    fn assembles_contents_once_despite_duplicate_reordered_and_oversized_chunks() {
        let (mut random, team, now) =
            (fastrand::Rng::with_seed(1), Team::default(), Instant::now());
        let bytes = Vec::from_iter(0..40);
        for length in 0..30 {
            let (mut sessions, upload) =
                (UploadSessions::default(), create_upload(1, &bytes[..length]));
            let progress = loop {
                let offset = random.usize(..=length);
                let chunk = &bytes[offset..offset + random.usize(..10)];
                match sessions.append_chunk(&team, upload, (offset, chunk), now) {
                    UploadProgress::Incomplete(_) => {}
                    progress => break progress,
                }
            };
            assert_eq!(progress, UploadProgress::Complete(bytes[..length].to_vec().into()));
            let later = now + IDLE_TIMEOUT;
            assert_eq!(sessions.append_chunk(&team, upload, (0, &[]), later), UploadProgress::Busy);
        }
    }

    #[test]
    fn admits_other_team_while_one_is_at_limit_and_expires_idle_sessions() {
        let (mut sessions, now) = (UploadSessions::default(), Instant::now());
        let mut is_admitted = |team: &str, run, now| {
            let progress = sessions.append_chunk(
                &team.parse().unwrap(),
                create_upload(run, b"a"),
                (0, &[]),
                now,
            );
            progress == UploadProgress::Incomplete(0)
        };
        assert_eq!((0..20).filter(|&run| is_admitted("sales", run, now)).count(), 8);
        assert!(is_admitted("finance", 20, now));
        assert!(is_admitted("sales", 19, now + IDLE_TIMEOUT));
    }
}
