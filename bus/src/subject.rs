//! The NATS subjects that Stagger uses.

use stagger_model::work::WorkerId;

pub(crate) const LAUNCH_PREFIX: &str = "stagger.launch.";

/// The subject for worker heartbeats.
pub const LEADER: &str = "stagger.work.leader";

/// A new leader publishes an empty message here to request heartbeats. It grants nothing, so it is not encrypted.
/// With a reply subject, the message is also a probe for the cluster that owns the launch stream.
pub const ANNOUNCE: &str = "stagger.work.announce";

/// The subject on which workers offer finished logs for archiving.
pub const ARCHIVE: &str = "stagger.work.archive";

/// The subject on which workers upload blobs to the leader, and fetch them.
pub const BLOBS: &str = "stagger.work.blobs";

/// The subject on which workers request the inputs that do not fit in an assignment.
pub const INPUTS: &str = "stagger.work.inputs";

/// Returns the subject for the leader's responses to `worker`.
pub fn build_worker_subject(worker: &WorkerId) -> String {
    format!("stagger.work.worker.{worker}")
}

/// Returns the subject for requests to read logs from the data directory of `worker_name`.
pub fn build_logs_subject(worker_name: &str) -> String {
    format!("stagger.work.logs.{worker_name}")
}

pub(crate) fn build_reply_subject(request_id: u64) -> String {
    format!("stagger.work.reply.{request_id:x}")
}
