//! The worker's decisions: when to send a heartbeat, what it contains, and which commands a response causes.

mod report_limits;
mod status_tracker;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use stagger_model::executor::{ClusterEpoch, WorkerCapabilities};
use stagger_model::work::{
    AttemptId, AttemptReport, DEFAULT_MAX_MESSAGE_BYTES, ExitStatus, Heartbeat, HeartbeatResponse,
    LeaseReply, StopReason, WorkerId, WorkerNameStatus,
};
use stagger_model::{WorkerLabels, format};

use report_limits::{get_max_report_bytes, limit_report_size};
use status_tracker::StatusTracker;

use crate::executor::{ExecutorCommand, ExecutorEvent, LeaseDeadlines, TERMINATION_GRACE};

const MAX_HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);

/// The number of heartbeats sent per lease duration, so that several can be lost before the lease expires.
const HEARTBEATS_PER_LEASE: u32 = 5;

/// After this many heartbeat intervals without a reply, the worker stops requesting assignments that it might not receive.
const MAX_MISSED_REPLIES: u32 = 3;

/// The maximum delay for batching the reports of short tasks, because each heartbeat costs the cluster an fsync.
const REPORT_BATCH_DELAY: Duration = Duration::from_millis(10);
/// A batch is sent when this many attempts have finished per running short attempt. Smaller batches reduce throughput.
const FINISHED_TO_RUNNING_RATIO: usize = 7;
/// The batching delay for status updates, which only attempts that run far longer than `SHORT_TASK_DURATION` produce.
const STATUS_BATCH_DELAY: Duration = Duration::from_millis(100);
/// A task that has run for longer than this duration is not expected to finish soon.
const SHORT_TASK_DURATION: Duration = Duration::from_millis(20);

/// The number of heartbeat send times that are retained. Replies to older heartbeats are ignored.
const MAX_TRACKED_HEARTBEATS: usize = 4_096;

/// An attempt id takes less than 32 bytes, and the ids may take a quarter of a message.
const MESSAGE_BYTES_PER_ATTEMPT: usize = 4 * 32;

/// The grace period between TERM and lease expiry is at most the lease duration divided by this value.
const GRACE_PERIODS_PER_LEASE: u32 = 6;

/// A worker's leased attempts, unacknowledged reports and current lease request.
#[derive(Debug)]
pub struct WorkerState {
    /// The fields of the next heartbeat that are not derived from other state.
    heartbeat_template: Heartbeat,
    /// The epoch of the leader that heartbeats are addressed to.
    cluster_epoch: Option<ClusterEpoch>,
    heartbeat_send_times: VecDeque<(u64, Duration)>,
    heartbeat_interval: Duration,
    last_reply_at: Option<Duration>,
    is_reply_pending: bool,
    lease_ends_at: Duration,
    running_attempts: BTreeMap<AttemptId, RunningAttempt>,
    unacknowledged_reports: BTreeMap<AttemptId, AttemptReport>,
    status_tracker: StatusTracker,
    is_draining: bool,
    has_pending_updates: bool,
    /// Whether the last heartbeat omitted reports because of the message size limit.
    has_deferred_reports: bool,
    /// The status in the latest reply.
    name_status: Option<WorkerNameStatus>,
    has_duplicate_process: bool,
}

#[derive(Debug)]
struct RunningAttempt {
    started_at: Duration,
    is_adoptable: bool,
    is_restartable: bool,
    worker_slots: u32,
}

impl WorkerState {
    pub fn new(
        worker: WorkerId,
        previous_boot: Option<u64>,
        labels: WorkerLabels,
        capabilities: WorkerCapabilities,
        slots: u32,
    ) -> Self {
        Self {
            heartbeat_template: Heartbeat {
                worker,
                previous_boot,
                leader_session_id: 0,
                sequence: 0,
                labels,
                capabilities,
                slots,
                request: 0,
                free_slots: 0,
                leased_attempts: Vec::new(),
                reports: Vec::new(),
                executor_statuses: Vec::new(),
                cleanup_candidates: Vec::new(),
                run_directories: Vec::new(),
                is_leaving: false,
                max_message_bytes: DEFAULT_MAX_MESSAGE_BYTES,
                health_error: None,
                work_position: None,
            },
            cluster_epoch: None,
            heartbeat_send_times: VecDeque::new(),
            heartbeat_interval: MAX_HEARTBEAT_INTERVAL / HEARTBEATS_PER_LEASE,
            last_reply_at: None,
            is_reply_pending: false,
            lease_ends_at: Duration::ZERO,
            running_attempts: BTreeMap::new(),
            unacknowledged_reports: BTreeMap::new(),
            status_tracker: StatusTracker::default(),
            is_draining: false,
            has_pending_updates: true,
            has_deferred_reports: false,
            name_status: None,
            has_duplicate_process: false,
        }
    }

    pub fn set_max_message_bytes(&mut self, max_message_bytes: usize) {
        if self.heartbeat_template.max_message_bytes != max_message_bytes {
            self.heartbeat_template.max_message_bytes = max_message_bytes;
            for report in self.unacknowledged_reports.values_mut() {
                limit_report_size(report, max_message_bytes);
            }
        }
    }

    /// While `health_error` is set, the worker requests no assignments.
    pub fn set_health_error(&mut self, health_error: Option<String>) {
        self.has_pending_updates |= self.heartbeat_template.health_error != health_error;
        self.heartbeat_template.health_error = health_error;
    }

    pub fn get_name_status(&self) -> Option<WorkerNameStatus> {
        self.name_status
    }

    /// Returns whether the leader has replied to another process with this worker's id, such as a copy of its virtual machine.
    pub fn has_duplicate_process(&self) -> bool {
        self.has_duplicate_process
    }

    pub fn get_next_heartbeat_time(&self) -> Duration {
        let Some(&(_, sent_at)) = self.heartbeat_send_times.back() else { return Duration::ZERO };
        if !self.has_pending_updates {
            return sent_at
                + if self.status_tracker.has_pending_updates {
                    STATUS_BATCH_DELAY
                } else {
                    self.heartbeat_interval
                };
        }

        let is_short = |attempt: &&RunningAttempt| {
            !attempt.is_adoptable && attempt.started_at + SHORT_TASK_DURATION > sent_at
        };
        let expects_more_reports = !self.unacknowledged_reports.is_empty()
            && self.running_attempts.values().filter(is_short).count() * FINISHED_TO_RUNNING_RATIO
                > self.unacknowledged_reports.len();
        // A report sent before the pending reply arrives would cost a separate Raft log entry.
        if expects_more_reports || self.is_reply_pending {
            sent_at + REPORT_BATCH_DELAY
        } else {
            Duration::ZERO
        }
    }

    pub fn is_leader_reachable(&self, now: Duration) -> bool {
        self.last_reply_at
            .is_some_and(|time| now < time + self.heartbeat_interval * MAX_MISSED_REPLIES)
    }

    pub fn build_heartbeat(&mut self, now: Duration) -> Heartbeat {
        let is_requesting_work = self.is_leader_reachable(now)
            && !self.is_draining
            && self.heartbeat_template.health_error.is_none();
        if !is_requesting_work {
            // Incrementing `request` lets the leader release any assignments whose replies were not received.
            self.heartbeat_template.request += 1;
        }
        // The sequence is derived from the clock, so that two copies of this process accept none of each other's replies.
        self.heartbeat_template.sequence =
            (self.heartbeat_template.sequence + 1).max(now.as_nanos() as u64);
        (self.has_pending_updates, self.is_reply_pending) = (false, true);
        self.heartbeat_send_times.push_back((self.heartbeat_template.sequence, now));
        if self.heartbeat_send_times.len() > MAX_TRACKED_HEARTBEATS {
            self.heartbeat_send_times.pop_front();
        }

        let max_message_bytes = self.heartbeat_template.max_message_bytes;
        let mut total_bytes = 0;
        let (reports, deferred_reports): (Vec<_>, Vec<_>) =
            self.unacknowledged_reports.values().partition(|report| {
                total_bytes += format::get_encoded_size(report);
                total_bytes <= get_max_report_bytes(max_message_bytes)
            });
        self.has_deferred_reports = !deferred_reports.is_empty();
        Heartbeat {
            executor_statuses: self.status_tracker.build_status_batch(max_message_bytes),
            // The leader considers an attempt finished only after it has received the report.
            cleanup_candidates: if deferred_reports.is_empty() {
                self.status_tracker.build_cleanup_batch(max_message_bytes)
            } else {
                Vec::new()
            },
            free_slots: if is_requesting_work { self.count_free_slots() } else { 0 },
            leased_attempts: self
                .running_attempts
                .keys()
                .copied()
                .chain(deferred_reports.iter().map(|report| report.id))
                .collect(),
            reports: reports.into_iter().cloned().collect(),
            is_leaving: self.is_drained(),
            ..self.heartbeat_template.clone()
        }
    }

    pub fn handle_heartbeat_response(
        &mut self,
        response: HeartbeatResponse,
        now: Duration,
    ) -> Vec<ExecutorCommand> {
        match response {
            HeartbeatResponse::RequestHeartbeat { leader_session_id, cluster_epoch } => {
                if cluster_epoch == self.cluster_epoch || !self.is_leader_reachable(now) {
                    self.cluster_epoch = cluster_epoch;
                    self.heartbeat_template.leader_session_id = leader_session_id;
                    self.request_heartbeat();
                }
                Vec::new()
            }
            HeartbeatResponse::Reply(reply) => self.handle_lease_reply(reply, now),
        }
    }

    fn handle_lease_reply(&mut self, mut reply: LeaseReply, now: Duration) -> Vec<ExecutorCommand> {
        let latest = &mut self.heartbeat_template.work_position;
        if let Some(received) = reply.work_position.take()
            && !latest.as_ref().is_some_and(|latest| latest.position.is_ahead_of(received.position))
        {
            *latest = Some(received);
        }
        for id in &reply.acknowledged {
            self.has_pending_updates |= self.unacknowledged_reports.remove(id).is_some()
                && (self.is_drained() || self.has_deferred_reports);
        }
        let sent_at = self
            .heartbeat_send_times
            .iter()
            .rev()
            .find(|(sequence, _)| *sequence == reply.sequence);
        self.has_duplicate_process |= sent_at.is_none()
            && self
                .heartbeat_send_times
                .front()
                .is_some_and(|&(oldest, _)| oldest < reply.sequence);
        let Some(lease_ends_at) =
            sent_at.map(|&(_, time)| time + reply.lease).filter(|&ends_at| ends_at > now)
        else {
            return Vec::new();
        };
        self.has_pending_updates |= !self.is_leader_reachable(now);
        self.last_reply_at = Some(now);
        self.name_status = Some(reply.name_status);
        self.accept_oversized_assignments(&mut reply);
        self.is_reply_pending &= reply.sequence < self.heartbeat_template.sequence;
        self.heartbeat_interval = MAX_HEARTBEAT_INTERVAL.min(reply.lease / HEARTBEATS_PER_LEASE);
        self.lease_ends_at = self.lease_ends_at.max(lease_ends_at);

        let grace = TERMINATION_GRACE.min(reply.lease / GRACE_PERIODS_PER_LEASE);
        let lease = LeaseDeadlines {
            terminate_at: self.lease_ends_at - grace,
            ends_at: self.lease_ends_at,
        };
        let mut commands = vec![ExecutorCommand::RenewLease(lease)];
        if reply.request == self.heartbeat_template.request && !reply.assignments.is_empty() {
            self.heartbeat_template.request += 1;
            // Assignments that exceed the free slots are dropped, and the leader releases them as never started.
            let mut free_slots = self.count_free_slots();
            for assignment in std::mem::take(&mut reply.assignments) {
                // The lease on an adoptable attempt expired, and was granted again while this worker was still tracking it.
                if self.running_attempts.contains_key(&assignment.id) {
                    continue;
                }
                let Some(remaining_slots) = free_slots.checked_sub(assignment.worker_slots) else {
                    break;
                };
                free_slots = remaining_slots;
                self.running_attempts.insert(
                    assignment.id,
                    RunningAttempt {
                        started_at: now,
                        is_adoptable: assignment.process.executor.to_requirement().is_adoptable(),
                        is_restartable: assignment.process.is_restartable(),
                        worker_slots: assignment.worker_slots,
                    },
                );
                commands.push(ExecutorCommand::Start(assignment));
            }
            self.has_pending_updates |= self.count_free_slots() > 0;
        }
        for id in reply.cancelled {
            if self.running_attempts.contains_key(&id) {
                commands.push(ExecutorCommand::Stop(id, StopReason::Cancel));
            }
        }
        for id in reply.unleased_attempts {
            match self.running_attempts.get(&id) {
                Some(RunningAttempt { is_adoptable: true, .. }) => {
                    commands.push(self.abandon_attempt(id))
                }
                Some(RunningAttempt { is_restartable: true, .. }) => {
                    commands.push(ExecutorCommand::Stop(id, StopReason::Interrupt))
                }
                _ => {}
            }
        }
        for (id, status) in reply.recorded_statuses {
            self.status_tracker.handle_committed_status(id, &status);
            commands.extend(status.claim.map(|claim| ExecutorCommand::ConfirmClaim(id, claim)));
        }
        for (candidate, is_finished) in reply.cleanup_candidates {
            self.has_pending_updates |= self.status_tracker.remove_cleanup_candidate(candidate);
            commands.push(ExecutorCommand::ResolveCleanup { candidate, is_finished });
        }
        commands
    }

    /// Adopts the failure reports in `reply`, if its request is open. Closes the request unless `reply.assignments` will.
    fn accept_oversized_assignments(&mut self, reply: &mut LeaseReply) {
        if reply.request != self.heartbeat_template.request
            || reply.oversized_assignments.is_empty()
        {
            return;
        }
        self.heartbeat_template.request += u64::from(reply.assignments.is_empty());
        self.has_pending_updates = true;
        for report in std::mem::take(&mut reply.oversized_assignments) {
            if !self.running_attempts.contains_key(&report.id) {
                self.unacknowledged_reports.entry(report.id).or_insert(report);
            }
        }
    }

    /// The next heartbeat omits attempt `id`, so the leader reassigns it to another worker.
    fn abandon_attempt(&mut self, id: AttemptId) -> ExecutorCommand {
        self.remove_attempt(id);
        ExecutorCommand::Abandon(id)
    }

    /// The next heartbeat omits attempt `id`. Without a report, that proves to the leader that the attempt has not started.
    pub(crate) fn remove_attempt(&mut self, id: AttemptId) {
        self.running_attempts.remove(&id);
        self.status_tracker.remove_status(id);
        self.has_pending_updates = true;
    }

    pub fn handle_executor_event(&mut self, event: ExecutorEvent) {
        match event {
            ExecutorEvent::StatusChanged(id, status) => {
                if self.running_attempts.contains_key(&id) {
                    self.status_tracker.record_status(id, status);
                }
            }
            ExecutorEvent::Finished(mut report) => {
                // Without a report, the leader releases the attempt as never started, and leases it to a healthy worker.
                let is_released = self.heartbeat_template.health_error.is_some()
                    && self.is_process_start_failure(&report);
                self.remove_attempt(report.id);
                if !is_released {
                    limit_report_size(&mut report, self.heartbeat_template.max_message_bytes);
                    self.unacknowledged_reports.insert(report.id, *report);
                }
            }
            ExecutorEvent::CleanupRequested(candidate) => {
                self.status_tracker.add_cleanup_candidate(candidate)
            }
        }
    }

    /// Returns whether `report` is a failure to start a process, which the worker's health may have caused.
    pub fn is_process_start_failure(&self, report: &AttemptReport) -> bool {
        matches!(report.exit, ExitStatus::StartFailed(_))
            && report.stop_reason.is_none()
            && self.running_attempts.get(&report.id).is_some_and(|attempt| !attempt.is_adoptable)
    }

    /// Makes the next heartbeat due immediately. Called when a new leader announces itself.
    pub fn request_heartbeat(&mut self) {
        (self.has_pending_updates, self.is_reply_pending) = (true, false);
    }

    /// Stops requesting assignments, and abandons the adoptable attempts so that other workers adopt them.
    pub fn begin_drain(&mut self) -> Vec<ExecutorCommand> {
        self.is_draining = true;
        self.heartbeat_template.request += 1;
        self.has_pending_updates = true;
        let adoptable_attempts =
            self.running_attempts.iter().filter(|(_, attempt)| attempt.is_adoptable);
        let adoptable_ids = Vec::from_iter(adoptable_attempts.map(|(&id, _)| id));
        adoptable_ids.into_iter().map(|id| self.abandon_attempt(id)).collect()
    }

    /// Begins to drain, and interrupts the attempts that are not adoptable instead of waiting for them.
    pub fn force_drain(&mut self) -> Vec<ExecutorCommand> {
        let mut commands = self.begin_drain();
        let ids = self.running_attempts.keys();
        commands.extend(ids.map(|&id| ExecutorCommand::Stop(id, StopReason::Interrupt)));
        commands
    }

    pub fn count_running_attempts(&self) -> usize {
        self.running_attempts.len()
    }

    pub fn is_drained(&self) -> bool {
        self.is_draining
            && self.running_attempts.is_empty()
            && self.unacknowledged_reports.is_empty()
    }

    fn count_free_slots(&self) -> u32 {
        let Heartbeat { slots, max_message_bytes, .. } = self.heartbeat_template;
        let used_slots = self.running_attempts.values().map(|attempt| attempt.worker_slots).sum();
        let listed_count = self.running_attempts.len() + self.unacknowledged_reports.len();
        let free_id_count =
            (max_message_bytes / MESSAGE_BYTES_PER_ATTEMPT).saturating_sub(listed_count);
        (slots.saturating_sub(used_slots) as usize).min(free_id_count) as u32
    }
}
