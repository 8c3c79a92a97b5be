use std::collections::{BTreeMap, BTreeSet};

use stagger_model::{LaunchName, Reason, RootCause};

use super::*;

/// The step of the simulated clock.
const TICK: Duration = Duration::from_millis(250);

struct QueueFixture {
    queue: NotificationQueue,
    elapsed: Duration,
    format: NotificationFormat,
}

impl QueueFixture {
    fn new(format: NotificationFormat) -> Self {
        Self { queue: NotificationQueue::default(), elapsed: Duration::ZERO, format }
    }

    fn get_time(&self) -> LogEntryTime {
        LogEntryTime { wall: Timestamp::from_micros(0) + self.elapsed, monotonic: self.elapsed }
    }

    /// `time` distinguishes the launches of `job`.
    fn create_alert(&self, kind: AlertKind, job: &str, time: u64) -> Alert {
        let scheduled_at = Timestamp::from_micros(0) + Duration::from_secs(time);
        let launch = LaunchName::from_schedule(job.parse().unwrap(), scheduled_at);
        let destination = Destination { address: "http://127.0.0.1/".into(), format: self.format };
        let notify_rules = Some([NotifyRule { destination, on: AlertKind::ALL.into() }].into());
        Alert {
            notify_rules,
            ..Alert::new(self.get_time().wall, kind, launch, Reason::ExitCode(1))
        }
    }

    fn raise_failure(&mut self, job: &str, time: u64, pool: Option<&str>) {
        let mut alert = self.create_alert(AlertKind::Failure, job, time);
        alert.details.root_cause = pool.map(|pool| RootCause::OpenBreaker(pool.parse().unwrap()));
        self.queue.add_alert(&alert, self.get_time());
    }

    fn resolve_launch(&mut self, job: &str, time: u64) -> bool {
        let recovery = self.create_alert(AlertKind::Recovered, job, time);
        self.queue.resolve_launch(&recovery, self.get_time())
    }

    /// Advances the clock by `duration`, and returns the notifications that were created.
    fn advance_clock(&mut self, duration: Duration) -> Vec<Notification> {
        let end = self.elapsed + duration;
        while let Some(at) = self.queue.get_next_timer().filter(|&at| at <= end) {
            self.elapsed = self.elapsed.max(at);
            self.queue.fire_timers(self.get_time());
        }
        self.elapsed = end;
        std::mem::take(&mut self.queue.undelivered).into_iter().map(|(_, item)| item).collect()
    }
}

fn list_groups(notifications: &[Notification]) -> impl Iterator<Item = &AlertGroup> {
    notifications.iter().flat_map(|notification| &notification.digest.groups)
}

fn list_jobs(group: &AlertGroup) -> impl Iterator<Item = &JobName> {
    group.other_jobs.iter().chain([&group.alert.launch.job])
}

#[test]
fn names_first_alert_of_each_job_within_three_seconds_and_counts_every_alert() {
    for seed in 0..8 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut fixture = QueueFixture::new(NotificationFormat::Json);
        let (mut first_alert_times, mut named_jobs) = (BTreeMap::new(), BTreeSet::new());
        let (mut alert_count, mut notifications) = (0, Vec::new());
        for time in 0..200 {
            let new_job_count = [0, 0, 0, 0, 0, 0, 1, 30][random.usize(..8)];
            let new_jobs = (0..new_job_count).map(|index| format!("new{time}-{index}"));
            let flapping_jobs = (0..random.u32(..3)).map(|index| format!("flapping{index}"));
            for job in flapping_jobs.chain(new_jobs) {
                fixture.raise_failure(&job, time, None);
                first_alert_times.entry(job).or_insert(fixture.get_time().wall);
                alert_count += 1;
            }
            notifications.extend(fixture.advance_clock(TICK * random.u32(..10)));
        }
        notifications.extend(fixture.advance_clock(MAX_INTERVAL));
        for Notification { at, digest, .. } in &notifications {
            for job in
                digest.groups.iter().flat_map(list_jobs).filter(|&job| named_jobs.insert(job))
            {
                let delay = at.get_duration_since(first_alert_times[job.as_str()]);
                assert!(delay <= Duration::from_secs(3), "seed {seed}: {job} after {delay:?}");
            }
        }
        assert_eq!(named_jobs.len(), first_alert_times.len(), "seed {seed}");
        assert_eq!(list_groups(&notifications).map(|group| group.count).sum::<u64>(), alert_count);
    }
}

#[test]
fn sends_outage_of_1000_jobs_in_few_notifications_and_one_incident() {
    let mut random = fastrand::Rng::with_seed(1);
    for (outage_seconds, max_count) in [(0, 1), (60, 5), (600, 8), (3_600, 18)] {
        let mut fixture = QueueFixture::new(NotificationFormat::Pagerduty);
        let mut notifications = Vec::new();
        for index in 0..1_000 {
            fixture.raise_failure(&format!("job{index}"), 0, Some("warehouse"));
            let delay = Duration::from_micros(random.u64(..=outage_seconds * 1_900));
            notifications.extend(fixture.advance_clock(delay));
        }
        notifications.extend(fixture.advance_clock(MAX_INTERVAL));
        assert!(notifications.len() <= max_count, "{} in {outage_seconds} s", notifications.len());
        assert_eq!(list_groups(&notifications).flat_map(list_jobs).count(), 1_000);
        let keys =
            BTreeSet::from_iter(list_groups(&notifications).map(AlertGroup::format_incident_key));
        assert_eq!(Vec::from_iter(keys), [Some("stagger/pool/warehouse/0".into())]);
    }
}

#[test]
fn limits_groups_of_each_kind_and_names_of_each_group() {
    let mut fixture = QueueFixture::new(NotificationFormat::Json);
    for index in 0..1_100 {
        let alert = fixture.create_alert(AlertKind::Success, &format!("job{index}"), 0);
        fixture.queue.add_alert(&alert, fixture.get_time());
    }
    fixture.raise_failure("payroll", 0, None);
    let notifications = fixture.advance_clock(BATCH_DELAY);
    assert_eq!(
        Vec::from_iter(list_groups(&notifications).skip(19).map(AlertGroup::format_summary)),
        [
            "success: job19@1970-01-01T00:00:00Z: exit code 1",
            "success: job20@1970-01-01T00:00:00Z: exit code 1 (and 1079 more, in over 1000 other jobs)",
            "failure: payroll@1970-01-01T00:00:00Z: exit code 1"
        ]
    );
}

/// Models PagerDuty, which opens an incident for a trigger with a new key, and closes it for a resolve with that key.
#[test]
fn resolves_each_incident_once_after_its_last_trigger_and_only_without_missing_launches() {
    for seed in 0..20 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut fixture = QueueFixture::new(NotificationFormat::Pagerduty);
        let (mut missing_launches, mut notifications) = (BTreeSet::new(), Vec::new());
        let job_count = [2, 40][seed as usize % 2];
        for _ in 0..200 {
            let (job, time) = (format!("job{}", random.u32(..job_count)), random.u64(..2));
            if random.bool() {
                fixture.raise_failure(&job, time, (random.u8(..4) == 0).then_some("pool"));
                missing_launches.insert((job, time));
            } else {
                let was_missing = missing_launches.remove(&(job.clone(), time));
                let is_complete = missing_launches.iter().all(|(other_job, _)| *other_job != job);
                assert_eq!(
                    fixture.resolve_launch(&job, time),
                    was_missing && is_complete,
                    "seed {seed}"
                );
            }
            notifications.extend(
                fixture.advance_clock(TICK * 20 * u32::from(random.u8(..job_count as u8 * 2) == 0)),
            );
        }
        for (job, time) in missing_launches {
            fixture.resolve_launch(&job, time);
        }
        notifications.extend(fixture.advance_clock(REPEAT_WINDOW * 2));
        let mut is_open_by_key = BTreeMap::new();
        for group in list_groups(&notifications) {
            let is_trigger = group.alert.kind != AlertKind::Recovered;
            let was_open = is_open_by_key.insert(group.format_incident_key().unwrap(), is_trigger);
            assert!(was_open.unwrap_or(is_trigger), "seed {seed}: {group:?}");
        }
        assert!(!is_open_by_key.is_empty() && !is_open_by_key.values().any(|&is_open| is_open));
        assert!(fixture.queue.channels.is_empty() && fixture.queue.timers.is_empty());
    }
}

#[test]
fn sends_no_recovery_above_limit_of_missing_launches() {
    let mut fixture = QueueFixture::new(NotificationFormat::Json);
    let times = 0..=incidents::MAX_MISSING_LAUNCHES_PER_JOB as u64;
    times.clone().for_each(|time| fixture.raise_failure("job", time, None));
    assert!(!times.into_iter().any(|time| fixture.resolve_launch("job", time)));
    fixture.raise_failure("job", 0, None);
    assert!(fixture.resolve_launch("job", 0));
}

#[test]
fn replays_format_1_with_one_channel_for_all_teams_and_jobs() {
    let mut fixture = QueueFixture::new(NotificationFormat::Json);
    let mut notifications = Vec::new();
    for index in 0..40 {
        let alert = fixture.create_alert(AlertKind::Failure, &format!("team{index}.job"), 0);
        fixture.queue.add_format_1_alert(&alert, fixture.get_time());
        notifications.extend(fixture.advance_clock(Duration::from_secs(1)));
    }
    let summaries =
        notifications.iter().map(|item| (item.at.as_seconds(), item.digest.total_count));
    assert_eq!(Vec::from_iter(summaries), [(1, 1), (6, 5), (16, 10), (36, 20)]);
}
