//! Compares random expressions against a reference cron implementation that polls the clock once a minute.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::time::Duration;

use fastrand::Rng;
use jiff::ToSpan;
use jiff::civil::DateTime;
use stagger_model::{CatchupPolicy, JobSpec, SpreadWindow, Timestamp};
use stagger_timetable::{DefinitionSource, DueIndex, Timetable, TimetableEdit, resolve_time_zone};

use crate::{build_plan, build_schedule_spec, iter_occurrences};

/// Time zones, each with a timestamp shortly before a UTC offset transition of an hour, of half an hour, or at midnight.
const ZONE_TRANSITIONS: [(&str, &str); 7] = [
    ("UTC", "2028-02-28T00:00:00Z"),
    ("America/New_York", "2026-03-07T12:00:00Z"),
    ("America/New_York", "2026-10-31T12:00:00Z"),
    ("Australia/Lord_Howe", "2026-04-03T20:00:00Z"),
    ("Australia/Lord_Howe", "2026-10-02T20:00:00Z"),
    ("America/Santiago", "2025-04-05T08:00:00Z"),
    ("America/Santiago", "2025-09-06T08:00:00Z"),
];
const SIMULATED_MINUTES: i64 = 2 * 24 * 60;

struct GeneratedField {
    text: String,
    values: BTreeSet<i8>,
}

fn generate_field(rng: &mut Rng, value_range: RangeInclusive<i8>) -> GeneratedField {
    let (first, step) = (rng.i8(value_range.clone()), rng.usize(1..5));
    let last = rng.i8(first..=*value_range.end());
    let (text, values) = match rng.u8(..5) {
        0 => ("*".into(), value_range.collect()),
        1 => (format!("*/{step}"), value_range.step_by(step).collect()),
        2 => (format!("{first},{last}"), [first, last].into()),
        3 => (format!("{}-{last}", value_range.start()), (*value_range.start()..=last).collect()),
        _ => (format!("{first}-{last}/{step}"), (first..=last).step_by(step).collect()),
    };
    GeneratedField { text, values }
}

fn matches_wall_time(
    [minute, hour, day, month, weekday]: &[GeneratedField; 5],
    wall_time: DateTime,
) -> bool {
    let by_date = day.values.contains(&wall_time.day());
    let by_weekday = weekday.values.contains(&wall_time.weekday().to_sunday_zero_offset());
    let requires_both_fields = day.text.starts_with('*') || weekday.text.starts_with('*');
    minute.values.contains(&wall_time.minute())
        && hour.values.contains(&wall_time.hour())
        && month.values.contains(&wall_time.month())
        && if requires_both_fields { by_date && by_weekday } else { by_date || by_weekday }
}

fn simulate_reference_cron(
    fields: &[GeneratedField; 5],
    zone: &str,
    start: Timestamp,
) -> Vec<Timestamp> {
    let zone = resolve_time_zone(zone).unwrap();
    let is_wildcard = fields[..2].iter().any(|field| field.text.starts_with('*'));
    let mut max_wall_time = zone.to_datetime(start.to_jiff());
    let should_fire = |time: &Timestamp| {
        let wall_time = zone.to_datetime(time.to_jiff());
        let elapsed_minutes = max_wall_time
            .series(1.minute())
            .skip(1)
            .take_while(|&elapsed_minute| elapsed_minute <= wall_time);
        let is_match = if is_wildcard {
            matches_wall_time(fields, wall_time)
        } else {
            { elapsed_minutes }.any(|elapsed_minute| matches_wall_time(fields, elapsed_minute))
        };
        max_wall_time = max_wall_time.max(wall_time);
        is_match
    };
    (1..=SIMULATED_MINUTES)
        .map(|minute| Timestamp::from_seconds(start.as_seconds() + minute * 60))
        .filter(should_fire)
        .collect()
}

#[test]
fn search_matches_reference_cron() {
    let (mut rng, mut compared_count) = (Rng::with_seed(1), 0);
    for _ in 0..400 {
        let mut fields = [0..=59, 0..=23, 1..=31, 1..=12, 0..=6]
            .map(|value_range| generate_field(&mut rng, value_range));
        if rng.u8(..4) > 0 {
            fields[3] = GeneratedField { text: "*".into(), values: (1..=12).collect() };
        }
        let expression = fields.each_ref().map(|field| &*field.text).join(" ");
        let (zone, start) = rng.choice(ZONE_TRANSITIONS).unwrap();
        let start: Timestamp = start.parse().unwrap();
        let Ok(plan) = build_plan("a", &expression, zone) else { continue };

        let actual_times = iter_occurrences(&plan, start).map(|next| next.scheduled_at);
        let actual_times: Vec<_> = actual_times
            .take_while(|time| time.as_seconds() <= start.as_seconds() + SIMULATED_MINUTES * 60)
            .collect();
        assert_eq!(
            actual_times,
            simulate_reference_cron(&fields, zone, start),
            "{expression} in {zone}"
        );
        for pair in actual_times.windows(2).step_by(37) {
            assert_eq!(
                plan.find_previous_scheduled_time(pair[1]),
                Some(pair[0]),
                "{expression} in {zone}"
            );
        }
        compared_count += actual_times.len();
    }
    assert!(compared_count > 10_000, "only {compared_count} scheduled times were compared");
}

#[test]
fn rejects_random_input_or_yields_increasing_timestamps() {
    let tokens = [
        "*", "*", "*", "?", "H", "~", "L", "W", "#", "(", ")", "-", "/", ",", "0", "1", "7", "31",
        "300", "fri", "é",
    ];
    let (mut rng, mut accepted_count) = (Rng::with_seed(2), 0);
    for _ in 0..20_000 {
        let mut fields = vec!["*".to_string(); rng.usize(5..=6)];
        for _ in 0..2 {
            let position = rng.usize(..fields.len());
            fields[position] = (0..rng.u8(1..5)).map(|_| rng.choice(tokens).unwrap()).collect();
        }
        let Ok(plan) = build_plan("a", &fields.join(" "), "Europe/Berlin") else { continue };
        let times: Vec<_> = iter_occurrences(&plan, Timestamp::default())
            .take(3)
            .map(|next| next.scheduled_at)
            .collect();
        assert!(
            times.len() == 3 && times.is_sorted_by(|previous, next| previous < next),
            "{fields:?}"
        );
        accepted_count += 1;
    }
    assert!(accepted_count > 200, "only {accepted_count} random expressions were valid");
}

/// A list of schedules disables the per-minute fast path, so listing an expression twice yields the reference result.
#[test]
fn catchup_fast_path_matches_per_occurrence_search() {
    let mut rng = Rng::with_seed(7);
    for (zone, start) in ZONE_TRANSITIONS.iter().cycle().take(70) {
        let expression = format!(
            "{} {} {} * * *",
            generate_field(&mut rng, 0..=59).text,
            generate_field(&mut rng, 0..=59).text,
            generate_field(&mut rng, 0..=23).text
        );
        let start = start.parse::<Timestamp>().unwrap() + Duration::from_secs(rng.u64(..3_600));
        let now = start + Duration::from_secs(rng.u64(100..90_000));
        let (catchup, max_backlog) = (*rng.choice(CatchupPolicy::ALL).unwrap(), rng.u32(1..200));
        let spread = rng.bool().then_some(SpreadWindow::Seconds(90));
        let decide_catchup = |schedules: &str| {
            let spec = JobSpec {
                timing: build_schedule_spec(schedules, zone, spread),
                catchup,
                max_backlog,
                ..JobSpec::default()
            };
            let mut timetable = Timetable::default();
            timetable.apply_edit(
                start,
                TimetableEdit::Put {
                    name: "a".parse().unwrap(),
                    spec: spec.into(),
                    origin: DefinitionSource::Applied,
                    paused: false,
                },
            );
            DueIndex::from_timetable(&timetable).decide_due_jobs(&timetable, now, 10_000)
        };
        assert_eq!(
            decide_catchup(&expression),
            decide_catchup(&format!("{expression}|{expression}")),
            "{expression} in {zone}"
        );
    }
}
