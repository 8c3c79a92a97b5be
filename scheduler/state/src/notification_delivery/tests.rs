use stagger_model::NotificationFormat::{self, Json, Pagerduty, Slack};
use stagger_model::{Alert, AlertKind, DestinationAddress, LaunchName, NotifyRule, Reason};

use super::drops::DROP_REPORT_DURATION;
use super::replacement::find_replacement;
use super::*;
use crate::{AlertGroup, Proposal, ReplicatedState};

const DAY_SECONDS: u64 = DELIVERY_TIMEOUT.as_secs();

fn create_destination(address: &str, format: NotificationFormat) -> Destination {
    Destination { address: address.into(), format }
}

fn create_notification(job: &str, kind: AlertKind, destination: Destination) -> Notification {
    let at = Timestamp::default();
    let launch = LaunchName::from_schedule(job.parse().unwrap(), at);
    let alert = Alert::new(at, kind, launch, Reason::LaunchLate);
    let subject = alert.get_subject();
    Notification { destination, at, digest: AlertGroup::new(alert, subject, None).into() }
}

#[derive(Default)]
struct DeliveryFixture {
    undelivered: OrdMap<u64, Notification>,
    scheduler: DeliveryScheduler,
    uptime: Duration,
}

impl DeliveryFixture {
    fn get_time(&self) -> Timestamp {
        Timestamp::default() + self.uptime
    }

    /// The IDs are 1, 2, and so on.
    fn add_notification(&mut self, job: &str, kind: AlertKind, destination: &Destination) {
        let notification = create_notification(job, kind, destination.clone());
        let id = self.undelivered.len() as u64 + 1;
        self.undelivered.insert(id, Notification { at: self.get_time(), ..notification });
    }

    fn raise_alert(&mut self, team: &str, url: impl ToString) {
        let destination = create_destination(&url.to_string(), Json);
        self.add_notification(&format!("{team}.job"), AlertKind::Failure, &destination);
    }

    /// Returns the requests that start after `seconds`.
    fn advance_clock(&mut self, seconds: u64) -> Vec<DeliveryRequest> {
        self.uptime += Duration::from_secs(seconds);
        self.scheduler.add_notifications(&self.undelivered, self.uptime, self.get_time());
        self.scheduler.start_requests(self.uptime)
    }

    fn finish_request(&mut self, request: &DeliveryRequest, result: Result<(), RetryPolicy>) {
        let result = result.map_err(|retry_policy| DeliveryFailure {
            description: "failed".into(),
            retry_policy,
            secret_hash: Some(0),
        });
        self.scheduler.finish_request(request, result, self.uptime);
    }

    /// Finishes the requests that start after `seconds`, and returns their IDs.
    fn run_requests(&mut self, seconds: u64, result: Result<(), RetryPolicy>) -> Vec<u64> {
        let requests = self.advance_clock(seconds);
        requests.iter().for_each(|request| self.finish_request(request, result));
        requests.iter().map(|request| request.id).collect()
    }

    fn list_problem_teams(&self) -> Vec<String> {
        let problems = self.scheduler.list_problems();
        Vec::from_iter(problems.into_iter().map(|problem| problem.team.unwrap().to_string()))
    }
}

fn list_teams(requests: &[DeliveryRequest]) -> Vec<&str> {
    requests.iter().map(|request| request.team.as_str()).collect()
}

#[test]
fn starts_request_of_team_while_webhooks_of_another_team_hang() {
    let mut fixture = DeliveryFixture::default();
    (0..200).for_each(|url| fixture.raise_alert("a", url));
    assert_eq!(fixture.advance_clock(1).len(), SHARED_REQUEST_COUNT);
    (0..10).for_each(|url| fixture.raise_alert("b", url));
    assert_eq!(list_teams(&fixture.advance_clock(1)), ["b"; RESERVED_REQUEST_COUNT]);
}

#[test]
fn starts_request_while_another_destination_of_team_hangs() {
    let mut fixture = DeliveryFixture::default();
    (0..200).for_each(|url| fixture.raise_alert("a", url));
    fixture.advance_clock(1);
    (0..200).for_each(|_| fixture.raise_alert("b", "hanging"));
    assert_eq!(fixture.advance_clock(1).len(), MAX_REQUESTS_PER_DESTINATION);
    fixture.raise_alert("b", "other");
    assert_eq!(fixture.run_requests(0, Ok(())), [401]);
}

#[test]
fn delays_only_notifications_of_unresumed_team() {
    let mut fixture = DeliveryFixture::default();
    fixture.scheduler.unresumed_teams.insert("a".parse().unwrap());
    ["a", "b"].into_iter().for_each(|team| fixture.raise_alert(team, "url"));
    for expected_team in ["b", "a"] {
        assert_eq!(list_teams(&fixture.advance_clock(1)), [expected_team]);
        fixture.scheduler.unresumed_teams.clear();
    }
}

#[test]
fn limits_requests_of_all_teams() {
    let mut fixture = DeliveryFixture::default();
    (0..=MAX_REQUEST_COUNT).for_each(|team| fixture.raise_alert(&team.to_string(), "url"));
    let requests = fixture.advance_clock(1);
    assert_eq!(requests.len(), MAX_REQUEST_COUNT);
    fixture.finish_request(&requests[0], Ok(()));
    assert_eq!(fixture.advance_clock(0).len(), 1);
}

#[test]
fn blocks_url_until_retry_after_has_elapsed() {
    let mut fixture = DeliveryFixture::default();
    fixture.raise_alert("a", "limited");
    fixture.run_requests(1, Err(RetryPolicy::After(Duration::from_secs(30))));
    fixture.raise_alert("a", "limited");
    fixture.raise_alert("a", "other");
    assert_eq!(fixture.run_requests(29, Ok(())), [3]);
    assert_eq!(fixture.list_problem_teams(), ["a"]);

    assert_eq!(fixture.run_requests(1, Ok(())), [2, 1]);
    assert_eq!(
        fixture.scheduler.take_commands(),
        [3, 2, 1].map(StateCommand::AcknowledgeNotification)
    );
    assert!(fixture.list_problem_teams().is_empty());
}

#[test]
fn doubles_retry_delay_and_drops_notification_after_delivery_timeout() {
    let mut fixture = DeliveryFixture::default();
    fixture.raise_alert("a", "url");
    let request = fixture.advance_clock(1).remove(0);
    for delay in [1, 2, 4, 8, 16, 32, 64, 128, 256, 300, 300] {
        fixture.finish_request(&request, Err(RetryPolicy::Backoff));
        assert_eq!([delay - 1, 1].map(|seconds| fixture.advance_clock(seconds).len()), [0, 1]);
    }
    fixture.finish_request(&request, Err(RetryPolicy::After(Duration::MAX)));
    assert_eq!(fixture.run_requests(DAY_SECONDS, Err(RetryPolicy::Backoff)), [1]);
    assert_eq!(fixture.scheduler.take_commands(), [StateCommand::DropNotification(1)]);
    fixture.advance_clock(0);
    assert!(fixture.scheduler.teams.is_empty());
}

#[test]
fn retains_rejected_notification_without_retry_until_delivery_timeout() {
    let mut fixture = DeliveryFixture::default();
    fixture.raise_alert("a", "url");
    assert_eq!(fixture.run_requests(0, Err(RetryPolicy::Never)), [1]);
    fixture.raise_alert("a", "url");
    assert_eq!(fixture.run_requests(DAY_SECONDS - 1, Ok(())), [2]);
    assert_eq!(
        fixture.scheduler.list_problems()[0].description,
        "failed; retaining 1 notification of team a for 1d: correct the address in `notify` of job a.job"
    );
    assert!(fixture.advance_clock(1).is_empty());
    assert_eq!(fixture.scheduler.take_commands()[1..], [StateCommand::DropNotification(1)]);
}

#[test]
fn resends_rejected_notifications_when_secret_changes() {
    let mut fixture = DeliveryFixture::default();
    let destination =
        Destination { address: DestinationAddress::Secret("HOOK".into()), format: Json };
    for retry_policy in [RetryPolicy::Never, RetryPolicy::After(Duration::from_hours(1))] {
        fixture.add_notification("a.job", AlertKind::Failure, &destination);
        fixture.run_requests(0, Err(retry_policy));
    }
    let team: Team = "a".parse().unwrap();
    assert_eq!(fixture.scheduler.list_failing_secrets(), [(team.clone(), destination.clone())]);
    for (hash, expected_ids) in [(0, [].as_slice()), (1, &[1, 2])] {
        fixture.scheduler.record_secret_hash(&team, &destination, hash);
        assert_eq!(fixture.run_requests(10, Ok(())), expected_ids);
    }
}

#[test]
fn redirects_only_deliveries_of_failing_destination() {
    let mut fixture = DeliveryFixture::default();
    let corrected = create_destination("corrected", Json);
    fixture.raise_alert("a", "wrong");
    fixture.run_requests(0, Err(RetryPolicy::Never));
    fixture.scheduler.redirect_deliveries(1, |notification| notification.destination.clone());
    ["wrong", "working"].into_iter().for_each(|url| fixture.raise_alert("a", url));
    let in_flight_requests = fixture.advance_clock(0);

    fixture.scheduler.redirect_deliveries(2, |_| corrected.clone());
    fixture.finish_request(&in_flight_requests[0], Err(RetryPolicy::Never));
    let requests = fixture.advance_clock(0).into_iter();
    let targets = Vec::from_iter(requests.map(|request| (request.id, request.destination)));
    assert_eq!(targets, [(1, corrected.clone()), (2, corrected)]);
    assert!(fixture.list_problem_teams().is_empty());
}

#[test]
fn pairs_removed_destination_with_added_one() {
    // An upper-case letter is a destination with the format `slack`.
    let create_rules = |letters: &str| {
        Vec::from_iter(letters.chars().map(|letter| {
            let format = if letter.is_uppercase() { Slack } else { Json };
            let destination = create_destination(&letter.to_string(), format);
            NotifyRule { destination, on: AlertKind::DEFAULT.into() }
        }))
    };
    for (recorded, current, expected) in [
        ("a", "x", "x"),
        ("a", "ax", ""),
        ("ab", "b", ""),
        ("ab", "bx", "x"),
        ("ba", "xy", "y"),
        ("ba", "x", "x"),
        ("aB", "Yx", "x"),
        ("aB", "Y", ""),
        ("a", "X", "X"),
        ("", "x", "x"),
    ] {
        let (failing, kind) = (create_destination("a", Json), AlertKind::Failure);
        assert_eq!(
            find_replacement(&failing, kind, &create_rules(recorded), &create_rules(current)),
            create_rules(expected).pop().map(|rule| rule.destination),
            "{recorded} to {current}"
        );
    }
}

#[test]
fn never_starts_pagerduty_resolve_before_its_triggers_have_ended() {
    let destination = create_destination("key", Pagerduty);
    for seed in 0..100 {
        let (mut rng, mut fixture) = (fastrand::Rng::with_seed(seed), DeliveryFixture::default());
        for kind in [AlertKind::Failure, AlertKind::Deadline, AlertKind::Recovered] {
            ["a.x", "a.y"]
                .into_iter()
                .for_each(|job| fixture.add_notification(job, kind, &destination));
        }
        let (mut in_flight_requests, mut ended_ids) = (Vec::new(), Vec::new());
        while ended_ids.len() < 6 {
            let seconds = rng.choice([0, 1, 600, DAY_SECONDS / 10]).unwrap();
            let requests = fixture.advance_clock(seconds);
            ended_ids.extend(fixture.scheduler.take_commands().into_iter().map(|command| {
                match command {
                    StateCommand::AcknowledgeNotification(id)
                    | StateCommand::DropNotification(id) => id,
                    command => panic!("unexpected command {command:?}"),
                }
            }));
            for DeliveryRequest { id, .. } in requests.iter().filter(|request| request.id > 4) {
                assert!([id - 4, id - 2].iter().all(|id| ended_ids.contains(id)), "seed {seed}");
            }
            in_flight_requests.extend(requests);
            rng.shuffle(&mut in_flight_requests);
            if let Some(request) = in_flight_requests.pop() {
                let results = [Ok(()), Err(RetryPolicy::Backoff), Err(RetryPolicy::Never)];
                fixture.finish_request(&request, rng.choice(results).unwrap());
            }
            assert!(fixture.uptime < 100 * DELIVERY_TIMEOUT, "seed {seed} does not terminate");
        }
        ended_ids.sort_unstable();
        assert_eq!(ended_ids, [1, 2, 3, 4, 5, 6], "seed {seed}");
    }
}

#[test]
fn resolves_incident_whose_first_trigger_was_rejected() {
    let (mut fixture, destination) =
        (DeliveryFixture::default(), create_destination("key", Pagerduty));
    for (id, kind, result) in [
        (1, AlertKind::Failure, Err(RetryPolicy::Never)),
        (2, AlertKind::Failure, Ok(())),
        (3, AlertKind::Recovered, Ok(())),
    ] {
        fixture.add_notification("a.job", kind, &destination);
        assert_eq!(fixture.run_requests(0, result), [id]);
    }
}

#[test]
fn drops_oldest_notification_of_team_above_its_limit() {
    let mut fixture = DeliveryFixture::default();
    fixture.raise_alert("b", "url");
    fixture.advance_clock(1);
    (0..MAX_UNDELIVERED_PER_TEAM).for_each(|index| fixture.raise_alert("a", index % 10));
    let oldest_request = fixture.advance_clock(1).remove(0);
    assert!(fixture.scheduler.take_commands().is_empty());
    fixture.raise_alert("a", "url");
    fixture.advance_clock(1);
    fixture.finish_request(&oldest_request, Ok(()));
    assert_eq!(fixture.scheduler.take_commands(), [StateCommand::DropNotification(2)]);
}

#[test]
fn counts_each_drop_once_in_replicated_state() {
    let mut state = ReplicatedState::default();
    let notification =
        create_notification("a.job", AlertKind::Failure, create_destination("url", Json));
    state.notifications.undelivered.extend([1_u64, 2, 3].map(|id| (id, notification.clone())));
    let mut drop_notifications = |ids: &[u64], elapsed: Duration| {
        let at =
            stagger_engine::LogEntryTime { wall: notification.at + elapsed, monotonic: elapsed };
        let commands = ids.iter().copied().map(StateCommand::DropNotification).collect();
        state.apply_proposal(Proposal { at, commands }, 0);
        let snapshot = stagger_model::format::encode_value(&state);
        let restored: ReplicatedState = stagger_model::format::decode_value(&snapshot).unwrap();
        let problems = restored.dropped_notifications.list_problems(at.wall).into_iter();
        String::from_iter(problems.map(|problem| problem.description))
    };
    assert!(
        drop_notifications(&[1, 2, 2], Duration::ZERO)
            .starts_with("dropped 2 notifications of team a")
    );
    assert_eq!(drop_notifications(&[], DROP_REPORT_DURATION), "");
    assert!(
        drop_notifications(&[3], DROP_REPORT_DURATION)
            .starts_with("dropped 1 notification of team a")
    );
}
