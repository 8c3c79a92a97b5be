//! Conditions that require operator action. Each appears in `stagger status` and in the metric `stagger_problem`.

use minicbor::{Decode, Encode};

use crate::{Team, keywords};

keywords! {
    /// The values of the label `kind`. Each has a row in `docs/runbook.md`.
    pub enum ProblemKind {
        ArchiveCorrupt,
        ArchiveFailing,
        BlobMissing,
        BlobUploadFailing,
        CertificateExpiring,
        ClockSkew,
        ConnectionLimitReached,
        DefinitionLimitReached,
        DuplicateServer,
        DuplicateWorker,
        GroupsFileInvalid,
        LogEntriesLost,
        LogUploadFailing,
        MaxPayloadTooSmall,
        MessagesDropped,
        NotificationsDropped,
        OpenRunLimitReached,
        PausedAfterRestore,
        PodUnschedulable,
        SsoMisconfigured,
        StreamConflict,
        StreamDataLost,
        StreamRetentionShortened,
        StreamUnderReplicated,
        SubjectRejected,
        TeamBreakerOpen,
        TokenExpiring,
        WebhookFailing,
        WorkerTokenRejected,
        WorkerUnhealthy,
        WorkerVersionRejected,
    }
}

/// The description of one problem. It omits the kind, so that a server can relay the problems of a newer server.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Problem {
    /// Names the cause and the remedy.
    #[n(0)]
    pub description: String,
    /// If set, the problem is hidden from the tokens of other teams.
    #[n(1)]
    pub team: Option<Team>,
}

impl Problem {
    /// `viewer` is `None` for a token that is not restricted to a team.
    pub fn is_visible_to(&self, viewer: Option<&Team>) -> bool {
        self.team.as_ref().zip(viewer).is_none_or(|(team, viewer)| team == viewer)
    }
}

impl From<String> for Problem {
    fn from(description: String) -> Self {
        Self { description, team: None }
    }
}
