//! Tests that a forecast which was computed earlier describes exactly the week from the current minute.

use std::time::Duration;

use stagger_model::{TeamScope, Timestamp};
use stagger_operations::ForecastInput;
use stagger_timetable::forecast::{ForecastWeek, ScenarioName};

use crate::cluster::ClusterFixture;

/// The jobs `past` are scheduled at 12:05 on 1 January, and the jobs `last` exactly seven days later, plus one minute.
const JOBS_YAML: &str = "
pools: { db: { slots: 1 } }
defaults: { run: work, pool: db, expected: 10s, deadline: 5s }
jobs:
  past.a: { schedule: '5 12 1 1 *' }
  past.b: { schedule: '5 12 1 1 *' }
  past.c: { schedule: '5 12 1 1 *' }
  last.a: { schedule: '6 12 8 1 *' }
  last.b: { schedule: '6 12 8 1 *' }
  daily.a: { schedule: '0 3 * * *' }";

fn parse_time(time: &str) -> Timestamp {
    format!("2027-01-{time}:00Z").parse().unwrap()
}

fn create_input(from: Timestamp) -> ForecastInput {
    ForecastInput::from_state(ClusterFixture::new(JOBS_YAML).get_state().clone(), None, from)
}

#[test]
fn matches_fresh_forecast_at_every_later_minute() {
    let input = create_input(parse_time("01T12:00"));
    let launches = input.as_forecast().forecast_launches().unwrap();
    let load = input.as_forecast().forecast_load(&[]).unwrap();
    let mut peaks = Vec::new();
    for minute in 0..15 {
        let now = input.from + Duration::from_secs(60 * minute + 30);
        let week = ForecastWeek::from_time(now);
        let expected = create_input(now).as_forecast().build_scenario(7, &[]).unwrap();

        let (name, series) = launches.list_series(week).remove(0);
        assert_eq!(
            (name, series.peak, series.peak_at, series.mean),
            (
                ScenarioName::Current,
                expected.launches.peak,
                expected.launches.peak_at,
                expected.launches.mean
            )
        );
        assert_eq!(series.points.len(), if minute == 0 { 672 } else { 673 });

        let (demand, expected_pool) = (load.list_pool_demands(week).remove(0), &expected.pools[0]);
        assert_eq!(i64::from(demand.peak), expected_pool.slots.peak, "{now}");
        assert_eq!(i64::from(demand.longest_wait_seconds), expected_pool.longest_wait_seconds);
        assert_eq!(demand.queued_minutes as usize, expected_pool.queued_minutes, "{now}");
        assert_eq!(load.build_pool_series(&demand.pool, week).peak, expected_pool.slots.peak);

        let late_runs = load.list_late_runs(week, &TeamScope::All).into_iter();
        let late_runs = Vec::from_iter(late_runs.map(|run| (&run.job, run.scheduled_at)));
        let mut expected_runs =
            Vec::from_iter(expected.late.iter().map(|run| (&run.job, run.scheduled_at)));
        expected_runs.sort();
        assert_eq!(late_runs, expected_runs, "{now}");
        peaks.push(series.peak);
    }
    assert_eq!(peaks, [3, 3, 3, 3, 3, 3, 1, 2, 2, 2, 2, 2, 2, 2, 2]);
}

#[test]
fn lists_one_peak_for_each_time_of_day_until_end_of_week() {
    let launches = create_input(parse_time("01T00:00")).as_forecast().forecast_launches();
    let week = ForecastWeek::from_time(parse_time("01T23:59"));
    let peaks = launches.unwrap().list_peak_minutes(week).into_iter();
    assert_eq!(
        Vec::from_iter(peaks.map(|peak| (peak.at, peak.launches, peak.unspread, peak.days))),
        [(parse_time("02T03:00"), 1, 1, 7), (parse_time("08T12:06"), 2, 2, 1)]
    );
}

#[test]
fn forecasts_balanced_launches_with_planned_moves() {
    let jobs = String::from_iter((0..200).map(|index| format!("  sales.job{index}:\n")));
    let yaml = format!("defaults: {{ schedule: '@daily', spread: 30m }}\njobs:\n{jobs}");
    let state = ClusterFixture::new(&yaml).get_state().clone();
    let input = ForecastInput::from_state(state, None, parse_time("01T12:00"));
    let context = input.as_forecast();
    let moves = context.plan_balance_moves().unwrap();
    let [current, expected] =
        [&[][..], &moves].map(|moves| context.build_scenario(7, moves).unwrap().launches);
    assert!(expected.peak < current.peak);

    let balanced = context.forecast_balanced_launches().unwrap();
    let (name, series) =
        balanced.forecast.list_series(ForecastWeek::from_time(input.from)).remove(0);
    assert_eq!(
        (balanced.move_count, name, series.peak, series.peak_at),
        (moves.len(), ScenarioName::Balanced, expected.peak, expected.peak_at)
    );
}
