//! A circuit breaker that blocks a pool's queue while the resource that the pool protects appears to be unavailable.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use minicbor::{Decode, Encode};
use stagger_model::{JobName, Team};

/// Only the latest attempt of each job is tracked, so one failing job counts as one failure regardless of its frequency.
const MAX_TRACKED_JOBS: usize = 10;
const MIN_FAILING_JOBS: usize = 3;
/// Outcomes older than this duration expire. A tripped breaker with no newer failure resets.
pub(crate) const OUTCOME_TTL: Duration = Duration::from_secs(300);

const MIN_PROBE_INTERVAL: Duration = Duration::from_secs(1);
/// The probe interval doubles up to this limit. In a long outage, it grows further in proportion to the outage duration.
const MAX_PROBE_BACKOFF: Duration = Duration::from_secs(5);
const MAX_PROBE_INTERVAL: Duration = Duration::from_secs(60);
const OUTAGE_DURATION_DIVISOR: u32 = 20;
/// The maximum time for which an unfinished probe delays the next probe.
const PROBE_TIMEOUT: Duration = Duration::from_secs(60);
/// The probe cost of a task with zero `retries`, whose failure is final. A task with a lower `failure_count` is preferred.
const NO_RETRY_PROBE_COST: u32 = 3;
/// During ramp-up, each success adds a slot, and the limit doubles at this interval so that long tasks do not slow recovery.
const RAMP_DOUBLING_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub(crate) struct CircuitBreaker {
    /// The job, success flag and monotonic time of each tracked outcome, oldest first.
    #[n(0)]
    recent_outcomes: VecDeque<(JobName, bool, Duration)>,
    #[n(1)]
    state: BreakerState,
    /// The jobs whose failures last tripped the breaker.
    #[cbor(n(2), default)]
    tripping_jobs: Vec<JobName>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Encode, Decode)]
enum BreakerState {
    #[default]
    #[n(0)]
    Healthy,
    #[n(1)]
    Tripped {
        #[n(0)]
        since: Duration,
        #[n(1)]
        failed_at: Duration,
        #[n(2)]
        failed_probe_count: u32,
        #[n(3)]
        next_probe_at: Duration,
    },
    #[n(2)]
    RampingUp {
        #[n(0)]
        since: Duration,
        #[n(1)]
        success_count: u32,
    },
}

impl CircuitBreaker {
    pub fn is_tripped(&self, now: Duration) -> bool {
        self.get_next_probe_time(now).is_some()
    }

    pub fn get_next_probe_time(&self, now: Duration) -> Option<Duration> {
        match self.state {
            BreakerState::Tripped { failed_at, next_probe_at, .. }
                if now < failed_at + OUTCOME_TTL =>
            {
                Some(next_probe_at)
            }
            _ => None,
        }
    }

    /// Returns the maximum number of slots that may be in use at `now`.
    pub fn get_slot_limit(&self, now: Duration) -> u32 {
        let BreakerState::RampingUp { since, success_count } = self.state else { return u32::MAX };
        let doubling_count = now.saturating_sub(since).as_secs() / RAMP_DOUBLING_INTERVAL.as_secs();
        success_count
            .saturating_add(1)
            .saturating_mul(2_u32.saturating_pow(doubling_count.min(32) as u32))
    }

    /// Returns the monotonic time at which the breaker allows all of `slots`, if no further outcome is recorded.
    pub fn predict_recovery_time(&self, slots: u32) -> Duration {
        match self.state {
            BreakerState::Healthy => Duration::ZERO,
            BreakerState::Tripped { failed_at, .. } => failed_at + OUTCOME_TTL,
            BreakerState::RampingUp { since, .. } => (0..=u32::BITS)
                .map(|doubling_count| since + RAMP_DOUBLING_INTERVAL * doubling_count)
                .find(|&at| self.get_slot_limit(at) >= slots)
                .unwrap_or(since),
        }
    }

    /// Returns the monotonic time at which the breaker tripped, or at which it began to ramp up.
    pub fn get_transition_time(&self) -> Option<Duration> {
        match self.state {
            BreakerState::Healthy => None,
            BreakerState::Tripped { since, .. } | BreakerState::RampingUp { since, .. } => {
                Some(since)
            }
        }
    }

    pub fn count_failed_probes(&self) -> u32 {
        match self.state {
            BreakerState::Tripped { failed_probe_count, .. } => failed_probe_count,
            _ => 0,
        }
    }

    pub fn get_tripping_jobs(&self) -> &[JobName] {
        &self.tripping_jobs
    }

    pub fn count_failing_jobs(&self) -> usize {
        self.recent_outcomes.iter().filter(|(_, succeeded, _)| !succeeded).count()
    }

    /// Lists the teams of the jobs that [`Self::count_failing_jobs`] counts.
    pub fn list_failing_teams(&self) -> BTreeSet<&str> {
        let failures = self.recent_outcomes.iter().filter(|(_, succeeded, _)| !succeeded);
        failures.map(|(job, ..)| job.get_team()).collect()
    }

    pub fn remove_team_failures(&mut self, team: &Team) {
        self.recent_outcomes
            .retain(|(job, succeeded, _)| *succeeded || !job.is_in_team(Some(team)));
    }

    /// Returns the sort key of a probe candidate. The minimum is chosen, which prefers retryable tasks without recent failures.
    pub fn get_probe_cost(&self, job: &JobName, failure_count: u32, retries: u32) -> (u32, bool) {
        let has_failed_recently = self
            .recent_outcomes
            .iter()
            .any(|(recorded_job, succeeded, _)| recorded_job == job && !succeeded);
        (if retries == 0 { NO_RETRY_PROBE_COST } else { failure_count }, has_failed_recently)
    }

    /// Records that an attempt starts at `now`, and returns whether that attempt is a probe.
    pub fn record_start(&mut self, now: Duration) -> bool {
        let is_probe = self.is_tripped(now);
        if let BreakerState::Tripped { next_probe_at, .. } = &mut self.state {
            *next_probe_at = now + PROBE_TIMEOUT;
        }
        is_probe
    }

    /// Records an attempt's outcome. `succeeded` is `None` if the outcome is inconclusive, such as for a cancelled attempt.
    /// The breaker trips only if the failing jobs belong to at least `min_failing_teams` teams.
    pub fn record_outcome(
        &mut self,
        job: &JobName,
        succeeded: Option<bool>,
        was_probe: bool,
        min_failing_teams: usize,
        now: Duration,
    ) {
        if matches!(self.state, BreakerState::Tripped { .. }) && !self.is_tripped(now) {
            self.state = BreakerState::Healthy;
        }
        if let Some(succeeded) = succeeded {
            self.recent_outcomes
                .retain(|(recorded_job, _, at)| recorded_job != job && now < *at + OUTCOME_TTL);
            self.recent_outcomes.push_back((job.clone(), succeeded, now));
            self.recent_outcomes
                .drain(..self.recent_outcomes.len().saturating_sub(MAX_TRACKED_JOBS));
        }
        let should_trip = self.count_failing_jobs() >= MIN_FAILING_JOBS
            && 2 * self.count_failing_jobs() > self.recent_outcomes.len()
            && self.list_failing_teams().len() >= min_failing_teams;
        match (&mut self.state, succeeded) {
            (BreakerState::Tripped { .. }, _) if !was_probe => {}
            (BreakerState::Tripped { next_probe_at, .. }, None) => *next_probe_at = now,
            (
                BreakerState::Tripped { since, failed_at, failed_probe_count, next_probe_at },
                Some(false),
            ) => {
                *failed_probe_count = failed_probe_count.saturating_add(1);
                let backoff_interval = MIN_PROBE_INTERVAL
                    .saturating_mul(2_u32.saturating_pow(*failed_probe_count))
                    .min(MAX_PROBE_BACKOFF);
                (*failed_at, *next_probe_at) = (
                    now,
                    now + ((now - *since) / OUTAGE_DURATION_DIVISOR)
                        .clamp(backoff_interval, MAX_PROBE_INTERVAL),
                );
            }
            (BreakerState::Tripped { .. }, Some(true)) => {
                self.recent_outcomes.retain(|&(_, succeeded, _)| succeeded);
                self.state = BreakerState::RampingUp { since: now, success_count: 1 };
            }
            (_, Some(false)) if should_trip => {
                let failures = self.recent_outcomes.iter().filter(|(_, succeeded, _)| !succeeded);
                self.tripping_jobs = failures.map(|(job, ..)| job.clone()).collect();
                self.state = BreakerState::Tripped {
                    since: now,
                    failed_at: now,
                    failed_probe_count: 0,
                    next_probe_at: now + MIN_PROBE_INTERVAL,
                };
            }
            (BreakerState::RampingUp { success_count, .. }, Some(true)) => {
                *success_count = success_count.saturating_add(1)
            }
            _ => {}
        }
    }
}
