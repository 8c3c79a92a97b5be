//! The per-second jobs of the team `probe`, and the lateness of their launches and tasks.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant, SystemTime};

use async_nats::jetstream::consumer::{AckPolicy, pull};
use futures::StreamExt;
use stagger_harness::{
    LaunchSubscriber, TestCluster, block_on, get_current_time, sleep_until, wait_until,
};
use stagger_model::{LaunchName, Timestamp};

use crate::format_job_file;

pub(super) const POOL_SLOTS: u32 = 16;
/// With [`MIN_DURATION`], gives at least 100 samples.
const JOB_COUNT: usize = 10;
const MIN_DURATION: Duration = Duration::from_secs(10);
/// The measurement continues for this long after the load, to include the snapshots and flushes that it causes.
const TRAILING_DURATION: Duration = Duration::from_secs(2);
/// A task that has not started this long after the measurement counts as missing.
const MISSING_SAMPLE_TIMEOUT: Duration = Duration::from_secs(20);
const POLL_INTERVAL: Duration = Duration::from_millis(200);
const STARTS_FILE: &str = "probe-starts";

pub(super) fn create_shared_pool(cluster: &TestCluster) {
    cluster.apply_yaml(&format!("pools: {{ shared: {{ slots: {POOL_SLOTS}, team: probe }} }}"));
}

pub(super) struct LatenessSamples {
    /// In ascending order.
    durations: Vec<Duration>,
    pub missing_count: usize,
}

impl LatenessSamples {
    /// Selects the `events` of the launches that were scheduled in `seconds`.
    fn from_events(events: Vec<(LaunchName, Timestamp)>, seconds: &Range<i64>) -> Self {
        let mut durations = BTreeMap::new();
        for (launch, at) in events {
            if seconds.contains(&launch.scheduled_at.as_seconds()) {
                assert!(at >= launch.scheduled_at, "{launch} was early, at {at}");
                let lateness = at.get_duration_since(launch.scheduled_at);
                assert!(durations.insert(launch.clone(), lateness).is_none(), "{launch} repeated");
            }
        }
        let mut durations = Vec::from_iter(durations.into_values());
        durations.sort_unstable();
        Self { missing_count: JOB_COUNT * seconds.clone().count() - durations.len(), durations }
    }

    pub fn count_expected_samples(&self) -> usize {
        self.durations.len() + self.missing_count
    }

    /// Returns the nearest-rank percentile of the samples that are not missing, or zero if all are.
    pub fn get_percentile(&self, percentile: usize) -> Duration {
        let rank = (self.durations.len() * percentile).div_ceil(100);
        self.durations.get(rank.saturating_sub(1)).copied().unwrap_or_default()
    }
}

pub(super) struct Probe<'a> {
    cluster: &'a TestCluster,
    started_at: Timestamp,
}

impl<'a> Probe<'a> {
    /// Applies the jobs. Their next scheduled time is the first that is measured.
    pub fn start_jobs(cluster: &'a TestCluster) -> Self {
        let definition = format!(
            "schedule: '* * * * * *', overlap: allow, pool: shared, \
             run: 'date \"+$STAGGER_LAUNCH %s%6N\" >> {STARTS_FILE}'"
        );
        cluster.apply_yaml(&format_job_file("probe.tick", JOB_COUNT, &definition));
        let started_at = get_current_time();
        wait_until("the clock to pass the first measured time", || {
            get_current_time().as_seconds() > started_at.as_seconds()
        });
        Self { cluster, started_at }
    }

    /// Ends the measurement, and returns the lateness of the launches and that of the tasks' starts.
    pub fn collect_samples(self) -> (LatenessSamples, LatenessSamples) {
        let end_time = (get_current_time() + TRAILING_DURATION).max(self.started_at + MIN_DURATION);
        sleep_until(end_time);
        let seconds = self.started_at.as_seconds() + 1..end_time.as_seconds() + 1;
        let deadline = Instant::now() + MISSING_SAMPLE_TIMEOUT;
        let wait_for_samples = |read_events: fn(&Self) -> Vec<(LaunchName, Timestamp)>| loop {
            let samples = LatenessSamples::from_events(read_events(&self), &seconds);
            if samples.missing_count == 0 || Instant::now() >= deadline {
                break samples;
            }
            std::thread::sleep(POLL_INTERVAL);
        };
        let task_starts = wait_for_samples(Self::read_task_starts);
        (wait_for_samples(Self::read_stored_launches), task_starts)
    }

    fn read_task_starts(&self) -> Vec<(LaunchName, Timestamp)> {
        let parse_line = |line: String| {
            let (launch, micros) = line.split_once(' ').unwrap();
            (launch.parse().unwrap(), Timestamp::from_micros(micros.parse().unwrap()))
        };
        self.cluster.read_lines(STARTS_FILE).into_iter().map(parse_line).collect()
    }

    /// Filters by subject, because the other team can add a million launches to the stream.
    fn read_stored_launches(&self) -> Vec<(LaunchName, Timestamp)> {
        let client = LaunchSubscriber::new(&self.cluster.nats).connect_client();
        let config = pull::Config {
            filter_subject: "stagger.launch.probe.*".into(),
            ack_policy: AckPolicy::None,
            memory_storage: true,
            ..pull::Config::default()
        };
        let to_event = |message: async_nats::jetstream::Message| {
            let launch = message.headers.as_ref().unwrap().get("Nats-Msg-Id").unwrap().as_str();
            (launch.parse().unwrap(), SystemTime::from(message.info().unwrap().published).into())
        };
        block_on(async {
            let context = async_nats::jetstream::new(client);
            let consumer = context.create_consumer_on_stream(config, "STAGGER_LAUNCHES");
            let consumer = consumer.await.unwrap();
            let messages = consumer.messages().await.unwrap();
            let messages = messages.take(consumer.cached_info().num_pending as usize);
            messages.map(|message| to_event(message.unwrap())).collect().await
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_missing_samples_and_ignores_unmeasured_seconds() {
        let create_event = |index: i64| {
            let job = format!("probe.tick{}", index % 10).parse().unwrap();
            let scheduled_at = Timestamp::from_seconds(index / 10);
            let at = scheduled_at + Duration::from_millis(index as u64);
            (LaunchName::from_schedule(job, scheduled_at), at)
        };
        let samples = LatenessSamples::from_events((0..210).map(create_event).collect(), &(1..22));
        assert_eq!((samples.count_expected_samples(), samples.missing_count), (210, 10));
        let percentiles = [50, 99, 100].map(|rank| samples.get_percentile(rank).as_millis());
        assert_eq!(percentiles, [109, 207, 209]);
    }
}
