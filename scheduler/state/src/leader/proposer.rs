//! Builds the next log entry that the leader proposes.
//!
//! The leader has one entry in flight at a time. Each entry is therefore computed from the state
//! to which it is applied, and all requests that arrive during one sync share the next entry.

use std::time::Duration;

use stagger_engine::LogEntryTime;
use stagger_model::Timestamp;
use stagger_timetable::SchedulePlanner;

use super::Dispatcher;
use crate::backfill::MAX_BACKFILL_OUTBOX_LENGTH;
use crate::{
    ChangeRequest, ClusterVersion, CommandError, LaunchBlockReason, OutboxCommand, Proposal,
    Replica, ReplicatedState, StateCommand, StreamConflict, UserChange,
};

/// Limits the decisions per entry. At about 50 bytes each, they fit within [`super::MAX_ENTRY_BYTES`].
const MAX_DECISIONS: usize = 4_096;

/// A team whose oldest due time is older than this is catching up. It exceeds the time to launch 100,000 jobs that are due at once.
const MIN_CATCH_UP_DELAY: Duration = Duration::from_secs(10);
/// A team that is catching up launches only while the outbox is shorter than this, so that a current launch is published
/// promptly. It exceeds the length up to which backfills refill the outbox, which would otherwise starve that team.
const MAX_CATCH_UP_OUTBOX_LENGTH: usize = 2 * MAX_BACKFILL_OUTBOX_LENGTH;

/// If more than `MAX_CLOCK_JUMP` has elapsed since `last_entry_at`, launching is blocked until `stagger cluster confirm-clock`.
const MAX_CLOCK_JUMP: Duration = Duration::from_secs(30 * 24 * 3600);

/// An idle leader proposes an empty entry at this interval, so that a long idle period is not detected as a clock jump.
const IDLE_ENTRY_INTERVAL: Duration = Duration::from_secs(3600);

/// Bounds the delay in detecting a wall-clock step or an expired lease.
const MAX_SLEEP: Duration = Duration::from_millis(100);

/// The interval at which due jobs are checked for missed deadlines while launching is blocked.
const OVERDUE_CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// The leader's inputs from outside the state, for one round.
#[derive(Clone, Debug)]
pub struct LeaderInputs {
    pub now: Timestamp,
    /// See [`crate::ClockReading::log_time`]. It replaces `now` while the clock is not trusted.
    pub log_time: Option<Timestamp>,
    /// The server's uptime on the monotonic clock.
    pub uptime: Duration,
    pub is_bus_connected: bool,
    /// The result of [`crate::StreamStatus::is_verified`]. An old copy of the log must lease no attempt.
    pub is_stream_verified: bool,
    /// A reason to block launching that is not derived from the replicated state.
    pub blocker: Option<LaunchBlockReason>,
    /// The result of [`crate::VoterStatuses::find_common_version`].
    pub common_version: Option<ClusterVersion>,
}

impl LeaderInputs {
    /// Returns the cluster version at which the commands of this round are applied.
    pub fn get_cluster_version(&self, state: &ReplicatedState) -> ClusterVersion {
        self.common_version
            .map_or(state.cluster_version, |version| version.max(state.cluster_version))
    }

    pub fn get_launch_blocker(&self, state: &ReplicatedState) -> Option<LaunchBlockReason> {
        let jumped_from = state
            .last_entry_at
            .filter(|&last_entry_at| self.now.get_duration_since(last_entry_at) > MAX_CLOCK_JUMP);
        jumped_from
            .filter(|_| self.blocker != Some(LaunchBlockReason::ClockSkew))
            .map(|from| LaunchBlockReason::ClockJumped { from })
            .or_else(|| self.blocker.clone())
    }

    /// A copy of a server without peers elects itself, and would acknowledge reports that the original never receives.
    /// Such a server therefore waits until it has verified the stream.
    pub fn can_respond_to_workers(&self, state: &ReplicatedState, has_peers: bool) -> bool {
        state.is_stream_owner() && (has_peers || self.is_stream_verified)
    }

    /// Returns `now`, or an estimate from the log if the clock is not trusted.
    fn get_trusted_time(&self, state: &ReplicatedState) -> Timestamp {
        let has_clock_fault =
            self.get_launch_blocker(state).is_some_and(|blocker| blocker.is_clock_fault());
        self.log_time.or(state.last_entry_at).filter(|_| has_clock_fault).unwrap_or(self.now)
    }

    /// Rejects a change that needs a newer cluster version, that opens a run after the cluster has stood down, or that
    /// depends on the time while the clock is not trusted.
    pub fn validate_change(
        &self,
        state: &ReplicatedState,
        change: &UserChange,
    ) -> Result<(), CommandError> {
        self.get_cluster_version(state).validate_value(change)?;
        // No worker could lease the run's attempts, and a takeover would make the run `unknown`.
        if let Some(
            ChangeRequest::Trigger(_) | ChangeRequest::Backfill(_) | ChangeRequest::Reprocess(_),
        ) = change.request.get_inner_request()
            && let Some(conflict) = state.outbox.get_conflict()
        {
            let blocker = LaunchBlockReason::NoStream(conflict.to_string());
            return Err(CommandError::LaunchBlocked(blocker));
        }
        let needs_clock = matches!(
            change.request.get_inner_request(),
            Some(
                ChangeRequest::ActivateEdits(_)
                    | ChangeRequest::Trigger(_)
                    | ChangeRequest::Backfill(_)
                    | ChangeRequest::Reprocess(_)
                    | ChangeRequest::Resume(_)
            )
        );
        match self.get_launch_blocker(state) {
            // A confirmation would write the time of the outlier into the log.
            Some(blocker @ LaunchBlockReason::ClockSkew)
                if matches!(change.request, ChangeRequest::ConfirmClock) =>
            {
                Err(CommandError::LaunchBlocked(blocker))
            }
            Some(blocker) if needs_clock && blocker.is_clock_fault() => {
                Err(CommandError::LaunchBlocked(blocker))
            }
            _ => Ok(()),
        }
    }
}

pub struct LeaderProposer {
    pub dispatcher: Dispatcher,
    planner: SchedulePlanner,
    next_overdue_check_at: Duration,
}

impl LeaderProposer {
    /// `leader_session_id` uniquely identifies this leader. `now` is a trusted time. The monotonic clock continues from the last entry.
    pub fn new(
        leader_session_id: u64,
        lease_duration: Duration,
        state: &ReplicatedState,
        now: Timestamp,
        uptime: Duration,
    ) -> Self {
        let elapsed = state
            .last_entry_at
            .map(|last_entry_at| now.get_duration_since(last_entry_at))
            .filter(|&elapsed| elapsed <= MAX_CLOCK_JUMP);
        let dispatcher = Dispatcher::new(
            leader_session_id,
            lease_duration,
            uptime,
            state.engine.get_entry_time().monotonic + elapsed.unwrap_or_default(),
            state,
        );
        Self { dispatcher, planner: SchedulePlanner::default(), next_overdue_check_at: uptime }
    }

    /// Returns the next entry, if one is needed. `requested_commands` came from the publisher and the API since the last round.
    pub fn propose_entry(
        &mut self,
        replica: &Replica,
        inputs: &LeaderInputs,
        mut requested_commands: Vec<StateCommand>,
    ) -> Option<Proposal> {
        let Replica { state, due_index } = replica;
        let blocker = inputs.get_launch_blocker(state);
        let is_clock_confirmation = |command: &StateCommand| {
            matches!(
                command,
                StateCommand::Change(UserChange { request: ChangeRequest::ConfirmClock, .. })
            )
        };
        let is_clock_trusted = !blocker.as_ref().is_some_and(LaunchBlockReason::is_clock_fault);
        let trusted_time = inputs.get_trusted_time(state);
        let at = match state.last_entry_at {
            _ if requested_commands.iter().any(is_clock_confirmation) => inputs.now,
            // History orders the launches of one scheduled time by their entries' times, so those increase after a backward step.
            Some(last_entry_at) if trusted_time < last_entry_at => {
                last_entry_at + Duration::from_micros(1)
            }
            _ => trusted_time,
        };

        for command in &mut requested_commands {
            if let StateCommand::Change(change) = command
                && let Some(ChangeRequest::Trigger(trigger)) =
                    change.request.get_inner_request_mut()
            {
                trigger.set_window(&state.timetable, &mut self.planner, at.truncate_to_second());
            }
        }
        let now =
            LogEntryTime { wall: at, monotonic: self.dispatcher.get_monotonic_time(inputs.uptime) };
        let is_timer_due = state.get_time_to_next_timer(now) == Some(Duration::ZERO);

        let mut commands = Vec::from_iter(
            inputs
                .common_version
                .filter(|&version| version > state.cluster_version)
                .map(StateCommand::RaiseClusterVersion),
        );
        let mut has_conflict = state.outbox.get_conflict().is_some();
        if self.dispatcher.witnesses.detect_old_log(state, inputs) && !has_conflict {
            has_conflict = true;
            let command = OutboxCommand::StandDown(StreamConflict::WorkerAhead);
            commands.push(StateCommand::UpdateOutbox(command));
        }
        // Outcome commands come early, so that a run that has just ended does not count as an overlap. Lease commands come
        // last, so that attempts that become ready in this entry are leased in the same entry.
        commands.extend(self.dispatcher.list_outcome_commands(&state.engine, inputs));
        state.blobs.validate_reports(&mut commands);
        if blocker.is_none() && !has_conflict && state.outbox.has_capacity() {
            let is_team_ready = |job: &_, due_at| {
                let is_catching_up = inputs.now.get_duration_since(due_at) > MIN_CATCH_UP_DELAY;
                !state.has_pending_team_edits(job)
                    && (!is_catching_up || state.outbox.len() < MAX_CATCH_UP_OUTBOX_LENGTH)
            };
            let decisions = due_index.decide_due_jobs_of_teams(
                &state.timetable,
                inputs.now,
                MAX_DECISIONS,
                is_team_ready,
                |spec| !state.has_pending_upstream_edits(spec),
            );
            commands
                .extend((!decisions.is_empty()).then_some(StateCommand::ApplyDecisions(decisions)));
        }
        if (matches!(blocker, Some(LaunchBlockReason::NoStream(_))) || !is_clock_trusted)
            && inputs.uptime >= self.next_overdue_check_at
        {
            self.next_overdue_check_at = inputs.uptime + OVERDUE_CHECK_INTERVAL;
            let overdue_launches = due_index
                .find_overdue_launches(&state.timetable, at)
                .filter(|launch| !state.has_overdue_alert(launch));
            let overdue_launches: Vec<_> = overdue_launches.take(MAX_DECISIONS).collect();
            commands.extend(
                (!overdue_launches.is_empty()).then_some(StateCommand::Overdue(overdue_launches)),
            );
        }
        commands.extend(requested_commands);
        let may_create_work = is_timer_due || !commands.is_empty();
        if inputs.is_stream_verified
            && !has_conflict
            && !self.dispatcher.witnesses.is_waiting_for_witness()
        {
            commands.extend(self.dispatcher.list_lease_commands(
                &state.engine,
                inputs.uptime,
                may_create_work,
            ));
        }

        let is_idle_entry_due = is_clock_trusted
            && state
                .last_entry_at
                .is_none_or(|last_entry_at| last_entry_at + IDLE_ENTRY_INTERVAL <= at);
        let is_needed = is_timer_due
            || is_idle_entry_due
            || !commands.is_empty()
            || self.dispatcher.must_confirm_leadership(&state.engine);
        is_needed.then_some(Proposal { at: now, commands })
    }

    /// Returns how long to wait for input after a round that had nothing to propose.
    pub fn get_sleep_duration(
        &self,
        Replica { state, due_index }: &Replica,
        inputs: &LeaderInputs,
    ) -> Duration {
        let now = LogEntryTime {
            wall: inputs.now,
            monotonic: self.dispatcher.get_monotonic_time(inputs.uptime),
        };
        let time_to_launch =
            due_index.get_next_due_time().map(|due_at| due_at.get_duration_since(now.wall));
        let time_to_pool_unblock =
            state.engine.find_next_unblock_time(now.monotonic).map(|at| at - now.monotonic);
        let durations = [time_to_launch, time_to_pool_unblock, state.get_time_to_next_timer(now)]
            .into_iter()
            .flatten();
        durations.filter(|duration| !duration.is_zero()).fold(MAX_SLEEP, Duration::min)
    }
}
