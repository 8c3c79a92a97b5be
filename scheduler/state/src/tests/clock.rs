use std::time::Duration;

use stagger_model::{HistoryEvent, JobSpec};

use super::scenario::{
    ReplicaFixture, create_scheduled_spec, create_task_spec, create_timestamp, create_trigger,
};
use crate::{ChangeRequest, ClockMonitor, CommandError, LaunchBlockReason};

const DAY: i64 = 24 * 3_600;

/// Creates the monitor of a server that booted at time 0, and has applied an entry of that time.
fn create_monitor() -> ClockMonitor {
    let mut monitor = ClockMonitor::new(create_timestamp(0));
    record_entry(&mut monitor, 0, 0);
    monitor
}

/// Records an entry whose time equals the local wall clock.
fn record_entry(monitor: &mut ClockMonitor, wall_seconds: i64, boot_clock_seconds: u64) {
    let wall = create_timestamp(wall_seconds);
    monitor.record_entry_time(Some(wall), wall, Duration::from_secs(boot_clock_seconds));
}

fn detect_step(monitor: &ClockMonitor, wall_seconds: i64, boot_clock_seconds: u64) -> bool {
    monitor
        .create_reading(create_timestamp(wall_seconds), Duration::from_secs(boot_clock_seconds))
        .exceeds_step_limit()
}

#[test]
fn detects_step_above_five_minutes_but_not_suspend() {
    let monitor = create_monitor();
    assert!(!detect_step(&monitor, 310, 10));
    assert!(detect_step(&monitor, 311, 10));
    assert!(!detect_step(&monitor, 3 * DAY, 3 * DAY.unsigned_abs()));
}

#[test]
fn confirms_step_only_with_entry_of_new_time() {
    let mut monitor = create_monitor();
    let (entry_at, wall) = (create_timestamp(10), create_timestamp(DAY));
    monitor.record_entry_time(Some(entry_at), wall, Duration::from_secs(10));
    assert!(detect_step(&monitor, DAY, 10));
    record_entry(&mut monitor, DAY, 10);
    assert!(!detect_step(&monitor, DAY, 10));

    // The confirmation was wrong. The operator corrects the clock, and confirms it again.
    record_entry(&mut monitor, 20, 20);
    assert!(detect_step(&monitor, DAY, 30));
}

#[test]
fn accepts_correction_of_backward_step() {
    let mut monitor = create_monitor();
    record_entry(&mut monitor, 1, DAY.unsigned_abs());
    assert!(!detect_step(&monitor, DAY, DAY.unsigned_abs()));
}

#[test]
fn stamps_entries_with_log_time_and_raises_deadline_alert_while_clock_is_untrusted() {
    for blocker in [LaunchBlockReason::ClockSkew, LaunchBlockReason::ClockStepped] {
        let spec = JobSpec { deadline: Some(Duration::from_secs(5)), ..create_scheduled_spec() };
        let mut scenario = ReplicaFixture::new([("job", spec)]);
        scenario.inputs.blocker = Some(blocker.clone());
        (scenario.inputs.now, scenario.inputs.log_time) =
            (create_timestamp(3 * DAY), Some(create_timestamp(70)));
        scenario.run_leader_iteration(Vec::new());
        assert_eq!(scenario.get_state().last_entry_at, Some(create_timestamp(70)));
        assert!(matches!(scenario.events[..], [HistoryEvent::Alert(_)]), "{:?}", scenario.events);
        assert!(scenario.list_launch_times().is_empty());
        assert_eq!(
            scenario.submit_request(create_trigger("job")),
            Err(CommandError::LaunchBlocked(blocker))
        );

        (scenario.inputs.now, scenario.inputs.blocker) = (create_timestamp(70), None);
        scenario.advance_clock_to(120);
        assert_eq!(scenario.list_launch_times(), [60, 120]);
    }
}

#[test]
fn rejects_confirmation_of_clock_that_differs_from_peers() {
    let mut scenario = ReplicaFixture::new([("job", create_scheduled_spec())]);
    scenario.inputs.blocker = Some(LaunchBlockReason::ClockSkew);
    scenario.inputs.now = create_timestamp(40 * DAY);
    assert_eq!(
        scenario.submit_request(ChangeRequest::ConfirmClock),
        Err(CommandError::LaunchBlocked(LaunchBlockReason::ClockSkew))
    );
}

#[test]
fn orders_launches_and_repeats_none_after_backward_step() {
    let mut scenario =
        ReplicaFixture::new([("job", create_scheduled_spec()), ("manual", create_task_spec())]);
    scenario.advance_clock_to(120);
    for seconds in [30, 10] {
        let previous_entry_at = scenario.get_state().last_entry_at;
        scenario.inputs.now = create_timestamp(seconds);
        scenario.submit_request(create_trigger("manual")).unwrap();
        assert!(scenario.get_state().last_entry_at > previous_entry_at);
    }
    scenario.advance_clock_to(180);
    assert_eq!(scenario.list_launch_times(), [60, 120, 120, 120, 180]);

    scenario.inputs.now = create_timestamp(10);
    scenario.submit_request(ChangeRequest::ConfirmClock).unwrap();
    assert_eq!(scenario.get_state().last_entry_at, Some(create_timestamp(10)));
    scenario.advance_clock_to(240);
    assert_eq!(scenario.list_launch_times(), [60, 120, 120, 120, 180, 240]);
}
