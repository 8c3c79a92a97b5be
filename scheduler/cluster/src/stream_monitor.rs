//! Reports the problems of NATS, of the launch stream, and of a cluster that has been restored.

use std::sync::Arc;
use std::time::{Duration, Instant};

use stagger_bus::{REQUIRED_MAX_PAYLOAD, STREAM_NAME, StreamHealth};
use stagger_model::{LostLaunchRange, ProblemKind, format_duration};
use stagger_state::ReplicatedState;
use tokio::time::sleep;

use crate::leader::LeaderHandle;
use crate::{ClusterNode, ProblemRegistry};

/// The conditions that the periodic checks detect last much longer than this interval.
const CHECK_INTERVAL: Duration = Duration::from_secs(2);

/// A data loss has no observable end. It is reported for long enough that an alert fires and an operator reads `status`.
const DATA_LOSS_REPORT_DURATION: Duration = Duration::from_secs(3600);

/// Counting the paused jobs is followed by a sleep of this many times its duration, so that it takes at most 5% of a core.
const COUNT_SLEEP_FACTOR: u32 = 20;

/// Runs on every server. The limit can change with each connection.
pub(crate) async fn monitor_max_payload(node: ClusterNode) {
    loop {
        if let Some(max_payload) = node.bus.get_max_payload() {
            let problem = (max_payload < REQUIRED_MAX_PAYLOAD).then(|| format!(
                "server {} is connected to a NATS server with a max_payload of {max_payload} bytes, which rejects large task outputs and assignments: set max_payload to at least {REQUIRED_MAX_PAYLOAD} bytes",
                node.get_server_id()
            ));
            node.problems.report_problems(ProblemKind::MaxPayloadTooSmall, problem);
        }
        sleep(CHECK_INTERVAL).await;
    }
}

pub(crate) async fn monitor_stream(node: ClusterNode, leader_handle: Arc<LeaderHandle>) {
    let problems = &leader_handle.problems;
    tokio::join!(
        monitor_outbox(&node, problems),
        monitor_stream_health(&node, problems),
        monitor_restored_jobs(&node, problems),
    );
}

async fn monitor_outbox(node: &ClusterNode, problems: &ProblemRegistry) {
    let read_conditions = |state: &ReplicatedState| {
        (state.outbox.get_conflict(), state.outbox.list_lost_ranges().last().copied())
    };
    loop {
        let conditions @ (conflict, last_loss) = node.read_state(read_conditions);
        let conflict = conflict.map(|conflict| conflict.to_string());
        problems.report_problems(ProblemKind::StreamConflict, conflict);
        let now = stagger_system::get_current_time();
        let loss = last_loss.filter(|loss| now < loss.detected_at + DATA_LOSS_REPORT_DURATION);
        problems.report_problems(ProblemKind::StreamDataLost, loss.map(describe_data_loss));
        tokio::select! {
            () = node.wait_for_state(|state| read_conditions(state) != conditions) => {}
            () = sleep(CHECK_INTERVAL), if loss.is_some() => {}
        }
    }
}

fn describe_data_loss(loss: LostLaunchRange) -> String {
    format!(
        "at {}, the stream {STREAM_NAME} had lost the acknowledged launches after sequence {}, and consumers may have missed them: list them with `stagger sql \"SELECT launch FROM launches WHERE reason = 'unconfirmed'\"`",
        loss.detected_at.truncate_to_second(),
        loss.retained_sequence
    )
}

async fn monitor_stream_health(node: &ClusterNode, problems: &ProblemRegistry) {
    loop {
        node.wait_for_state(ReplicatedState::is_stream_owner).await;
        // The publisher reports a stream that is unavailable.
        if let Ok(StreamHealth { shortened_retention, replication_error }) =
            node.bus.maintain_stream().await
        {
            let problem = shortened_retention.map(|retention| format!(
                "the stream {STREAM_NAME} is at its size limit, and retains launches for only {}, so a consumer that is down for longer misses some: raise its max_bytes or max_msgs, or lower its max_age",
                format_duration(Duration::from_secs(retention.as_secs()))
            ));
            problems.report_problems(ProblemKind::StreamRetentionShortened, problem);
            let problem = replication_error.map(|error| format!(
                "the stream {STREAM_NAME} has 2 replicas, so the loss of either NATS server blocks launching: start a third NATS server, and the leader adds a replica ({error})"
            ));
            problems.report_problems(ProblemKind::StreamUnderReplicated, problem);
        }
        sleep(CHECK_INTERVAL).await;
    }
}

async fn monitor_restored_jobs(node: &ClusterNode, problems: &ProblemRegistry) {
    loop {
        let (state, started_at) = (node.read_state(Clone::clone), Instant::now());
        let get_revision = |state: &ReplicatedState| {
            let outbox = &state.outbox;
            let outbox_status =
                (outbox.is_awaiting_resume(), outbox.is_provisional(), outbox.get_conflict());
            (state.timetable.get_revision(), state.get_unresumed_teams().len(), outbox_status)
        };
        let (cluster, revision) = (state.get_cluster_identity(), get_revision(&state));
        let list_problems = move || state.list_restore_problems();
        let Ok(restore_problems) = tokio::task::spawn_blocking(list_problems).await else { return };
        let (has_problem, kind) = (!restore_problems.is_empty(), ProblemKind::PausedAfterRestore);
        if !problems.list_kinds().contains(&kind) {
            restore_problems.iter().for_each(|problem| tracing::warn!("{}", problem.description));
        }
        problems.replace_problems(kind, restore_problems);
        sleep(started_at.elapsed() * COUNT_SLEEP_FACTOR).await;
        // Only a new epoch pauses jobs for this reason.
        node.wait_for_state(|state| {
            state.get_cluster_identity() != cluster
                || (has_problem && get_revision(state) != revision)
        })
        .await;
    }
}
