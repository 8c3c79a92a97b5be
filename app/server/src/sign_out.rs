//! Revokes browser sessions. Without a quorum, this server rejects the session at once, and commits the revocation later, also
//! after a restart.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use parking_lot::Mutex;
use stagger_cluster::ClusterNode;
use stagger_model::{Timestamp, TokenId};
use stagger_state::{BrowserSession, ChangeRequest, CredentialChange};
use stagger_system::write_file_atomically;
use tokio::task::block_in_place;

use crate::error::ApiError;
use crate::operation::IdempotentOperation;

/// The time for which a browser waits for the commit. It exceeds the duration of an election.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(5);
const RETRY_DELAY: Duration = Duration::from_secs(1);

/// The sessions whose revocation this server has not yet applied.
pub struct PendingSignOuts {
    sessions: Mutex<BTreeSet<BrowserSession>>,
    /// Contains one empty file for each of `sessions`, whose name identifies the session.
    directory: PathBuf,
}

impl PendingSignOuts {
    /// Loads the sessions that an earlier process stored in `directory`, and starts to commit their revocations.
    pub fn resume_revocations(node: &ClusterNode, directory: PathBuf) -> io::Result<Arc<Self>> {
        let mut sessions = BTreeSet::new();
        if directory.try_exists()? {
            for entry in fs::read_dir(&directory)? {
                // A crash can leave a temporary file, whose name is not a session.
                sessions.extend(entry?.file_name().to_str().and_then(parse_file_name));
            }
        }
        let sign_outs = Arc::new(Self { sessions: Mutex::new(sessions.clone()), directory });
        for session in sessions {
            tokio::spawn(sign_outs.clone().commit_revocation(node.clone(), session));
        }
        Ok(sign_outs)
    }

    pub(crate) fn require_active_session(
        &self,
        node: &ClusterNode,
        session: BrowserSession,
    ) -> Result<(), ApiError> {
        let is_pending = self.sessions.lock().contains(&session);
        if is_pending || node.read_state(|state| state.is_session_revoked(session)) {
            return Err(ApiError::from_unauthenticated(
                "the session was signed out: sign in again",
            ));
        }
        Ok(())
    }

    pub(crate) async fn revoke_session(
        self: Arc<Self>,
        node: ClusterNode,
        session: BrowserSession,
    ) {
        if self.require_active_session(&node, session).is_err()
            || !self.sessions.lock().insert(session)
        {
            return;
        }
        if let Err(error) = block_in_place(|| write_file_atomically(&self.get_path(session), &[])) {
            tracing::error!("a restart before the sign-out is committed would lose it: {error}");
        }
        let timeout = if node.get_health().is_ready { RESPONSE_TIMEOUT } else { Duration::ZERO };
        let commit_task = tokio::spawn(self.commit_revocation(node, session));
        tokio::time::timeout(timeout, commit_task).await.ok();
    }

    async fn commit_revocation(self: Arc<Self>, node: ClusterNode, session: BrowserSession) {
        let request = ChangeRequest::UpdateCredentials(CredentialChange::RevokeSession(session));
        let operation = IdempotentOperation::new(&node, "stagger".into(), None);
        while operation.commit_request(request.clone()).await.is_err()
            || node.wait_for_read_index().await.is_err()
        {
            tokio::time::sleep(RETRY_DELAY).await;
        }
        // If the file remains, the next process repeats the revocation, which is idempotent.
        tokio::fs::remove_file(self.get_path(session)).await.ok();
        self.sessions.lock().remove(&session);
    }

    fn get_path(&self, BrowserSession { token, created_at }: BrowserSession) -> PathBuf {
        self.directory.join(format!("{token}-{}", created_at.as_micros()))
    }
}

fn parse_file_name(name: &str) -> Option<BrowserSession> {
    let (token, micros) = name.split_once('-')?;
    Some(BrowserSession {
        token: TokenId(u64::from_str_radix(token, 16).ok()?),
        created_at: Timestamp::from_micros(micros.parse().ok()?),
    })
}
