//! The leader's session for one worker, which derives commands and the reply from the worker's latest heartbeat.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use stagger_engine::{self as engine, Engine, LeasedAttempt, WorkerCapacity};
use stagger_model::work::{
    AttemptAssignment, AttemptId, AttemptReport, ExitStatus, Heartbeat, LeaseReply,
    SignedWorkPosition, WorkerId, WorkerNameStatus, get_max_batch_bytes,
};
use stagger_model::{Timestamp, format};

use super::LeaderInputs;
use crate::ReplicatedState;

/// The maximum heartbeat age for granting a lease, because attempts leased to a failed worker become `unknown`.
const MAX_HEARTBEAT_AGE: Duration = Duration::from_millis(250);

/// A report's times are corrected if they are further than this outside the lease. NTP keeps clocks far closer.
pub(super) const MAX_WORKER_CLOCK_SKEW: Duration = Duration::from_secs(60);

pub(super) struct WorkerSession {
    pub heartbeat: Heartbeat,
    pub capacity: WorkerCapacity,
    pub last_heartbeat_at: Duration,
    pub heartbeat_state: HeartbeatState,
    pub is_heartbeat_requested: bool,
    /// Whether any attempt has been leased for the worker's current request id.
    pub is_request_granted: bool,
    pub last_granted_at: Duration,
    pub registration: WorkerRegistration,
    pub name_status: WorkerNameStatus,
    /// The leader's uptime when it last corrected the times of a report.
    pub clock_skew_detected_at: Option<Duration>,
}

/// Orders the sessions of one leader.
#[derive(Clone, Copy)]
pub(super) struct WorkerRegistration {
    pub index: u64,
    pub uptime: Duration,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum HeartbeatState {
    Received,
    Proposed,
    Replied,
}

impl WorkerSession {
    pub fn is_requesting_work(&self) -> bool {
        self.heartbeat_state != HeartbeatState::Received
            && !self.is_request_granted
            && self.heartbeat.free_slots > 0
    }

    pub fn has_recent_heartbeat(&self, now: Duration) -> bool {
        now <= self.last_heartbeat_at + MAX_HEARTBEAT_AGE
    }

    /// Compares the heartbeat with the attempts that the log has leased to this worker.
    pub fn derive_commands(
        &mut self,
        engine: &Engine,
        inputs: &LeaderInputs,
    ) -> Vec<engine::EngineCommand> {
        let now = inputs.now.max(engine.get_entry_time().wall);
        let Heartbeat {
            worker,
            previous_boot,
            request,
            leased_attempts,
            reports,
            executor_statuses,
            ..
        } = &self.heartbeat;
        let leased_attempts: BTreeSet<_> = leased_attempts.iter().collect();
        let reports: BTreeMap<_, _> = reports.iter().map(|report| (report.id, report)).collect();
        let executor_statuses: BTreeMap<_, _> =
            executor_statuses.iter().map(|(id, executor_status)| (id, executor_status)).collect();
        let mut commands = Vec::new();
        for attempt in engine.list_leased_attempts(worker) {
            if let Some(&report) = reports.get(&attempt.id) {
                let mut report = report.clone();
                if correct_report_times(&mut report, &attempt, now) {
                    self.clock_skew_detected_at = Some(inputs.uptime);
                }
                commands.push(engine::EngineCommand::Report(worker.clone(), report.into()));
            } else if let Some(&executor_status) = executor_statuses.get(&attempt.id) {
                if attempt.get_executor_status() != Some(executor_status) {
                    commands.push(engine::EngineCommand::UpdateExecutorStatus(
                        worker.clone(),
                        attempt.id,
                        executor_status.clone(),
                    ));
                }
            } else if attempt.request_id < *request && !leased_attempts.contains(&attempt.id) {
                commands.push(engine::EngineCommand::Release {
                    worker: worker.clone(),
                    attempt: attempt.id.key,
                    request_id: attempt.request_id,
                });
            }
        }
        let previous_worker = previous_boot.map(|boot| WorkerId { boot, ..worker.clone() });
        commands.extend(
            previous_worker
                .filter(|worker| get_max_lease_duration(engine, worker).is_some())
                .map(engine::EngineCommand::Expire),
        );
        commands
    }

    /// Returns whether the heartbeat lists attempts that are not leased to the worker in the log. Either they have finished, or
    /// a newer leader leased them; only committing an entry proves that no newer leader exists.
    pub fn has_unknown_attempts(&self, engine: &Engine) -> bool {
        let Heartbeat { worker, leased_attempts, reports, cleanup_candidates, .. } =
            &self.heartbeat;
        let known_attempt_ids: BTreeSet<_> =
            engine.list_leased_attempts(worker).map(|attempt| attempt.id).collect();
        !cleanup_candidates.is_empty()
            || leased_attempts
                .iter()
                .chain(reports.iter().map(|report| &report.id))
                .any(|id| !known_attempt_ids.contains(id))
    }

    pub fn build_reply(
        &mut self,
        state: &ReplicatedState,
        lease_duration: Duration,
        work_position: Option<SignedWorkPosition>,
    ) -> LeaseReply {
        let engine = &state.engine;
        let Heartbeat {
            worker,
            sequence,
            request,
            leased_attempts,
            reports,
            executor_statuses,
            cleanup_candidates,
            max_message_bytes,
            ..
        } = &self.heartbeat;
        let reportable_attempts: Vec<_> = engine.list_leased_attempts(worker).collect();
        let list_current_leases =
            || reportable_attempts.iter().filter(|attempt| attempt.lease_duration.is_some());
        let statuses_by_id: BTreeMap<AttemptId, _> = list_current_leases()
            .map(|attempt| (attempt.id, attempt.get_executor_status()))
            .collect();
        let (assignments, oversized_assignments) = limit_assignments(
            list_current_leases()
                .filter(|attempt| attempt.request_id == *request)
                .map(|attempt| attempt.build_assignment()),
            *max_message_bytes,
            engine.get_entry_time().wall,
        );
        let reply = LeaseReply {
            sequence: *sequence,
            // Do not exceed the committed lease duration, because the next leader expires the lease after that duration.
            lease: list_current_leases()
                .filter_map(|attempt| attempt.lease_duration)
                .fold(lease_duration, Duration::min),
            request: *request,
            assignments,
            oversized_assignments,
            name_status: self.name_status,
            released_run_directories: (self.heartbeat.run_directories.iter().copied())
                .filter(|&directory| engine.is_run_directory_released(directory))
                .collect(),
            work_position,
            acknowledged: (reports.iter().map(|report| report.id))
                .filter(|id| state.can_acknowledge_report(id.key.run))
                .collect(),
            cancelled: list_current_leases()
                .filter(|attempt| attempt.is_cancelled())
                .map(|attempt| attempt.id)
                .collect(),
            unleased_attempts: leased_attempts
                .iter()
                .filter(|id| !statuses_by_id.contains_key(id))
                .copied()
                .collect(),
            recorded_statuses: executor_statuses
                .iter()
                .filter_map(|(id, _)| Some((*id, (*statuses_by_id.get(id)?)?.clone())))
                .collect(),
            cleanup_candidates: cleanup_candidates
                .iter()
                .map(|&(cluster_epoch, key)| {
                    ((cluster_epoch, key), engine.is_attempt_finished(cluster_epoch, key))
                })
                .collect(),
        };
        self.is_request_granted =
            !reply.assignments.is_empty() || !reply.oversized_assignments.is_empty();
        self.heartbeat_state = HeartbeatState::Replied;
        reply
    }
}

/// If the times of `report` are outside the lease, makes it end at `now` with the same duration. Returns whether they were.
fn correct_report_times(
    report: &mut AttemptReport,
    attempt: &LeasedAttempt<'_>,
    now: Timestamp,
) -> bool {
    let Some(leased_at) = attempt.get_start_time() else { return false };
    let is_skewed = leased_at.get_duration_since(report.started_at) > MAX_WORKER_CLOCK_SKEW
        || report.finished_at.get_duration_since(now) > MAX_WORKER_CLOCK_SKEW;
    if is_skewed {
        let duration = report.finished_at.get_duration_since(report.started_at);
        report.started_at = now - duration.min(now.get_duration_since(leased_at));
        report.finished_at = now;
    }
    is_skewed
}

/// Returns the assignments that fit in one reply, and a failure report for each assignment that fits in no reply.
/// Any other assignment is released when the worker closes its request.
fn limit_assignments(
    assignments: impl Iterator<Item = AttemptAssignment>,
    max_message_bytes: usize,
    now: Timestamp,
) -> (Vec<AttemptAssignment>, Vec<AttemptReport>) {
    let max_bytes = get_max_batch_bytes(max_message_bytes);
    let (mut included_assignments, mut reports, mut total_bytes) = (Vec::new(), Vec::new(), 0);
    for assignment in assignments {
        let byte_count = format::get_encoded_size(&assignment);
        if byte_count > max_bytes {
            let exit = ExitStatus::StartFailed(format!(
                "the task's definition, item and inputs are {byte_count} bytes, which exceeds the limit of {max_bytes} bytes, \
                 half of the NATS max_payload: pass large values in a file, or raise max_payload"
            ));
            reports.push(AttemptReport {
                log_bytes: Some(0),
                ..AttemptReport::new(assignment.id, now, exit)
            });
        } else if total_bytes + byte_count <= max_bytes {
            total_bytes += byte_count;
            included_assignments.push(assignment);
        }
    }
    (included_assignments, reports)
}

pub(super) fn get_max_lease_duration(engine: &Engine, worker: &WorkerId) -> Option<Duration> {
    engine.list_leased_attempts(worker).filter_map(|attempt| attempt.lease_duration).max()
}
