//! Tests the launch times derived from the hash of a job's name.

use std::collections::BTreeSet;

use expect_test::expect;
use stagger_model::{SpreadWindow, Timestamp};
use stagger_timetable::{SchedulePlan, SchedulePlanner};

use crate::{build_schedule_spec, iter_occurrences, list_next_scheduled_times};

fn build_plans(
    schedule: &str,
    spread: Option<SpreadWindow>,
    job_count: usize,
) -> impl Iterator<Item = SchedulePlan> {
    let (mut planner, timing) =
        (SchedulePlanner::default(), build_schedule_spec(schedule, "UTC", spread));
    (0..job_count).map(move |number| {
        planner.build_plan(&format!("job-{number:04}").parse().unwrap(), &timing).unwrap()
    })
}

fn get_offset_seconds(plan: &SchedulePlan) -> u64 {
    let occurrence = plan.find_next_occurrence(Timestamp::default()).unwrap();
    occurrence.planned_at.get_duration_since(occurrence.scheduled_at).as_secs()
}

/// A failure means that the launch time of every hashed job has changed. Fix the code; never update the expected values.
#[test]
fn preserves_pinned_hash_values() {
    let format_first_time = |schedule| {
        format!(
            "{schedule}: {}\n",
            list_next_scheduled_times(schedule, "UTC", "2027-01-01T00:00:00Z", 1)[0]
        )
    };
    let fields =
        ["? ? ? ? *", "? ? * * ?", "?/15 ?(1-4) * * *", "?(0-29),?(30-59) 0 * * *", "? * * * * *"]
            .map(format_first_time);
    let offsets: Vec<_> = build_plans("@daily", Some(SpreadWindow::Auto), 3)
        .map(|plan| get_offset_seconds(&plan))
        .collect();
    expect![[r#"
        ? ? ? ? *: 2027-04-16T01:58:07Z
        ? ? * * ?: 2027-01-04T01:58:07Z
        ?/15 ?(1-4) * * *: 2027-01-01T01:14:07Z
        ?(0-29),?(30-59) 0 * * *: 2027-01-01T00:29:07Z
        ? * * * * *: 2027-01-01T00:00:07Z
        spread: [65132, 28404, 68395]"#]]
    .assert_eq(&format!("{}spread: {offsets:?}", fields.concat()));
}

#[test]
fn treats_hash_syntaxes_as_equivalent() {
    let list_times =
        |schedule| list_next_scheduled_times(schedule, "UTC", "2027-01-01T00:00:00Z", 3);
    assert_eq!(list_times("? ?(1-4) * * *"), list_times("H H(1-4) * * *"));
    assert_eq!(list_times("? ?(1-4) * * *"), list_times("~ 1~4 * * *"));
}

#[test]
fn distributes_similar_names_uniformly() {
    for (schedule, spread) in [("? ? * * *", None), ("@daily", Some(SpreadWindow::Auto))] {
        let mut minutes = [0.0; 1_440];
        for plan in build_plans(schedule, spread, 10_000) {
            minutes[plan.find_next_occurrence(Timestamp::default()).unwrap().planned_at.as_seconds()
                as usize
                / 60
                % 1_440] += 1.0;
        }
        let mean = 10_000.0 / 1_440.0;
        let chi_squared: f64 =
            minutes.iter().map(|count| (count - mean) * (count - mean) / mean).sum();
        // The threshold is four standard deviations above the expected value for a uniform distribution.
        assert!(
            chi_squared < 1_439.0 + 4.0 * 53.6,
            "launches of `{schedule}` are not uniform: chi-squared is {chi_squared}"
        );
    }
}

#[test]
fn limits_hashed_day_of_month_to_28() {
    let get_day_of_month = |plan: SchedulePlan| {
        plan.find_next_occurrence(Timestamp::default()).unwrap().scheduled_at.as_seconds() / 86_400
            + 1
    };
    assert_eq!(
        build_plans("0 12 H * *", None, 1_000).map(get_day_of_month).collect::<BTreeSet<_>>(),
        (1..=28).collect()
    );
}

#[test]
fn applies_constant_offset_without_changing_scheduled_times() {
    for plan in build_plans("@hourly", Some(SpreadWindow::Seconds(12 * 3600)), 50) {
        for (hour, occurrence) in (1..).zip(iter_occurrences(&plan, Timestamp::default()).take(30))
        {
            assert_eq!(occurrence.scheduled_at.as_seconds(), hour * 3600);
            assert_eq!(
                occurrence.planned_at.as_seconds(),
                hour * 3600 + get_offset_seconds(&plan) as i64
            );
        }
    }
}

#[test]
fn sets_auto_spread_to_min_interval_capped_at_one_day() {
    let gaps = [
        ("*/7 * * * *", 240),
        ("0 1,23 * * *", 7_200),
        ("0 1,23 * * mon", 79_200),
        ("@monthly", 86_400),
        ("0 9 * * *|10 9 * * fri", 600),
    ];
    for (schedule, gap) in gaps {
        let list_offsets = |spread| {
            build_plans(schedule, Some(spread), 20)
                .map(|plan| get_offset_seconds(&plan))
                .collect::<Vec<_>>()
        };
        assert_eq!(
            list_offsets(SpreadWindow::Auto),
            list_offsets(SpreadWindow::Seconds(gap)),
            "{schedule}"
        );
    }
}
