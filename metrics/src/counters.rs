use prometheus::{
    Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, Opts, Registry,
};
use stagger_model::{
    AlertKind, AttemptState, HistoryEvent, JobName, LaunchCause, LaunchRow, PublishStatus,
    RunState, SkipReason,
};

use crate::labels::BoundedLabelSet;
use crate::register_metric;

/// The `pool` label value for tasks without a pool.
const NO_POOL: &str = "(none)";

const DURATION_BUCKETS_SECONDS: [f64; 14] =
    [0.005, 0.01, 0.02, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 60.0, 300.0, 1800.0, 7200.0];

pub(crate) struct EventCounters {
    teams: BoundedLabelSet,
    pools: BoundedLabelSet,
    attempts: IntCounterVec,
    retries: IntCounterVec,
    launches: IntCounterVec,
    skips: IntCounterVec,
    runs: IntCounterVec,
    lost_attempts: IntCounterVec,
    alerts: IntCounterVec,
    muted_alerts: IntCounterVec,
    unconfirmed_launches: IntCounter,
    launch_lag: Histogram,
    queue_wait: HistogramVec,
}

impl EventCounters {
    pub fn new(registry: &Registry) -> Self {
        let register_counter = |name, help, labels: &[&str]| {
            register_metric(registry, IntCounterVec::new(Opts::new(name, help), labels))
        };
        let create_histogram_options =
            |name, help| HistogramOpts::new(name, help).buckets(DURATION_BUCKETS_SECONDS.into());
        let unconfirmed_launches = IntCounter::new(
            "stagger_unconfirmed_launches_total",
            "Launches that may be missing from the stream, because the stream lost data.",
        );
        let counters = Self {
            teams: BoundedLabelSet::default(),
            pools: BoundedLabelSet::default(),
            attempts: register_counter(
                "stagger_attempts_finished_total",
                "Finished attempts.",
                &["pool", "state"],
            ),
            retries: register_counter(
                "stagger_retries_finished_total",
                "Finished attempts that were retries of a failed attempt.",
                &["pool"],
            ),
            launches: register_counter(
                "stagger_launches_total",
                "Launches performed.",
                &["team", "cause"],
            ),
            skips: register_counter(
                "stagger_skips_total",
                "Scheduled times that were skipped.",
                &["team", "reason"],
            ),
            runs: register_counter(
                "stagger_runs_finished_total",
                "Finished runs.",
                &["team", "state"],
            ),
            lost_attempts: register_counter(
                "stagger_lost_attempts_total",
                "Attempts whose outcome is unknown because their worker was lost.",
                &["team"],
            ),
            alerts: register_counter(
                "stagger_alerts_total",
                "Alerts, including those that are muted.",
                &["team", "kind"],
            ),
            muted_alerts: register_counter(
                "stagger_muted_alerts_total",
                "Alerts whose notifications a mute withheld.",
                &["team"],
            ),
            unconfirmed_launches: register_metric(registry, unconfirmed_launches),
            launch_lag: register_metric(
                registry,
                Histogram::with_opts(create_histogram_options(
                    "stagger_launch_lag_seconds",
                    "Time from a launch's planned time until it was stored in the stream.",
                )),
            ),
            queue_wait: register_metric(
                registry,
                HistogramVec::new(
                    create_histogram_options(
                        "stagger_queue_wait_seconds",
                        "Time that finished attempts waited for pool and worker slots.",
                    ),
                    &["pool"],
                ),
            ),
        };
        counters.register_pool(NO_POOL);
        counters.register_team("default");
        counters
    }

    /// Returns the label value for `team`, and initializes its series to zero so that `increase` includes the first event.
    pub fn register_team<'a>(&self, team: &'a str) -> &'a str {
        self.teams.register_value(team, |team| {
            let initialize_series =
                |counter: &IntCounterVec, kind| drop(counter.with_label_values(&[team, kind]));
            LaunchCause::ALL
                .iter()
                .for_each(|cause| initialize_series(&self.launches, cause.as_str()));
            SkipReason::ALL
                .iter()
                .for_each(|reason| initialize_series(&self.skips, reason.as_str()));
            [RunState::Succeeded, RunState::Failed, RunState::Cancelled]
                .iter()
                .for_each(|state| initialize_series(&self.runs, state.as_str()));
            AlertKind::ALL.iter().for_each(|kind| initialize_series(&self.alerts, kind.as_str()));
            self.lost_attempts.with_label_values(&[team]);
            self.muted_alerts.with_label_values(&[team]);
        })
    }

    pub fn register_pool<'a>(&self, pool: &'a str) -> &'a str {
        self.pools.register_value(pool, |pool| {
            for state in [AttemptState::Succeeded, AttemptState::Failed] {
                self.attempts.with_label_values(&[pool, state.as_str()]);
            }
            self.retries.with_label_values(&[pool]);
            self.queue_wait.with_label_values(&[pool]);
        })
    }

    pub fn count_event(&self, event: &HistoryEvent) {
        let increment_counter = |counter: &IntCounterVec, job: &JobName, kind: &str, amount| {
            counter.with_label_values(&[self.register_team(job.get_team()), kind]).inc_by(amount);
        };
        match event {
            HistoryEvent::Launch(LaunchRow::Launched(launch, publication)) => {
                increment_counter(&self.launches, &launch.name.job, launch.cause.as_str(), 1);
                match publication {
                    PublishStatus::Stored { at, .. } => self
                        .launch_lag
                        .observe(at.get_duration_since(launch.planned_at).as_secs_f64()),
                    _ => self.unconfirmed_launches.inc(),
                }
            }
            HistoryEvent::Launch(LaunchRow::Skipped(skip)) => {
                increment_counter(&self.skips, &skip.job, skip.reason.as_str(), skip.skipped_count)
            }
            HistoryEvent::Run(run) => {
                increment_counter(&self.runs, &run.launch.job, run.state.as_str(), 1)
            }
            HistoryEvent::Lost(launch) => self
                .lost_attempts
                .with_label_values(&[self.register_team(launch.job.get_team())])
                .inc(),
            HistoryEvent::Attempt(attempt) => {
                let pool =
                    self.register_pool(attempt.pool.as_ref().map_or(NO_POOL, |pool| pool.as_str()));
                self.attempts.with_label_values(&[pool, attempt.state.as_str()]).inc();
                self.retries
                    .with_label_values(&[pool])
                    .inc_by((attempt.is_retry && attempt.started_at.is_some()).into());
                if let Some((ready_at, started_at)) = attempt.ready_at.zip(attempt.started_at) {
                    self.queue_wait
                        .with_label_values(&[pool])
                        .observe(started_at.get_duration_since(ready_at).as_secs_f64());
                }
            }
            HistoryEvent::Alert(alert) => {
                let team = self.register_team(alert.launch.job.get_team());
                self.muted_alerts.with_label_values(&[team]).inc_by(alert.details.is_muted.into());
                increment_counter(&self.alerts, &alert.launch.job, alert.kind.as_str(), 1)
            }
            HistoryEvent::Task(_)
            | HistoryEvent::Backfill(_)
            | HistoryEvent::Audit(_)
            | HistoryEvent::Pool(_) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::{GaugeValues, MetricsRegistry};

    use super::*;

    #[test]
    fn bounds_series_count_regardless_of_team_count() {
        let metrics = MetricsRegistry::default();
        let create_lost_event = |team| {
            HistoryEvent::Lost(format!("team{team}.job@2027-01-01T00:00:00Z").parse().unwrap())
        };
        metrics.observe_events(&(0..1_000).map(create_lost_event).collect::<Vec<_>>());

        let output = metrics.render_text(&GaugeValues::default());
        let series = output.lines().filter(|line| line.starts_with("stagger_lost_attempts_total"));
        let values: Vec<u32> =
            series.map(|line| line.rsplit(' ').next().unwrap().parse().unwrap()).collect();
        assert_eq!((values.len(), values.iter().sum()), (201, 1_000));
    }
}
