//! Translates the Kubernetes cron dialect into Stagger's.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::time::Duration;

use stagger_model::text::{format_count, quote_value};
use stagger_model::{JobName, ScheduleSpec, Timestamp};
use stagger_timetable::SchedulePlanner;

/// Schedules are sampled at this interval for about a year. 13 is coprime with 24, so the probes cover every hour of the day.
const PROBE_INTERVAL_SECONDS: i64 = 13 * 3600;
const PROBE_COUNT: i64 = 700;
const FIRST_PROBE_SECONDS: i64 = 1_800_000_000;
/// The number of consecutive scheduled times that each probe reads.
const TIMES_PER_PROBE: usize = 4;

/// Returns the translated expression and the time zone from its `TZ=` or `CRON_TZ=` prefix, if any.
pub(super) fn translate_schedule(schedule: &str) -> Result<(String, Option<String>), String> {
    let mut fields: Vec<_> =
        schedule.split_whitespace().map(|field| field.replace('?', "*")).collect();
    let zone = fields.first().and_then(|first| {
        Some(first.strip_prefix("CRON_").unwrap_or(first).strip_prefix("TZ=")?.to_string())
    });
    fields.drain(..usize::from(zone.is_some()));
    match &mut fields[..] {
        [every, _] if every == "@every" => {
            return Err(format!(
                "schedule {} has no cron equivalent, because `@every` is relative to the previous launch: use a five-field cron expression",
                quote_value(schedule)
            ));
        }
        [_alias] => {}
        [_, _, day_of_month, _, day_of_week] => {
            // In Kubernetes, a date must match both day fields only if one of them is a plain `*`.
            let has_star = [&day_of_month, &day_of_week].iter().any(|field| is_wildcard(field));
            for (field, first, last) in [(day_of_month, 1, 31), (day_of_week, 0, 6)] {
                let part = |part: &str| match part.split_once('/') {
                    Some(("*", _)) if has_star => part.into(),
                    Some(("*", step)) => format!("{first}-{last}/{step}"),
                    // The Kubernetes day-of-week range ends at 6, so this step never wraps to Sunday.
                    Some((start, step)) if !start.contains('-') => format!("{start}-{last}/{step}"),
                    _ => part.into(),
                };
                *field = if is_wildcard(field) {
                    "*".into()
                } else {
                    field.split(',').map(part).collect::<Vec<_>>().join(",")
                };
            }
        }
        other_fields => {
            return Err(format!(
                "schedule {} has {}: expected 5 fields, or a macro such as @daily",
                quote_value(schedule),
                format_count(other_fields.len(), "field")
            ));
        }
    }
    Ok((fields.join(" "), zone))
}

fn is_wildcard(field: &str) -> bool {
    field.split(',').any(|part| matches!(part, "*" | "*/1"))
}

/// Returns whether the fields of `schedule` are valid, but its day of month occurs in none of its months.
pub(super) fn never_fires(schedule: &str) -> bool {
    let [minute, hour, day, month, weekday] = Vec::from_iter(schedule.split(' '))[..] else {
        return false;
    };
    let mut planner = SchedulePlanner::default();
    let mut is_valid = |day: &str, month: &str| {
        planner.validate_expression("", &[minute, hour, day, month, weekday].join(" ")).is_ok()
    };
    !is_valid(day, month) && is_valid(day, "*") && is_valid("*", month)
}

/// Returns the minimum and maximum interval between launches, or an error if `schedule` or `zone` is invalid.
pub(super) fn estimate_interval_range(
    job: &JobName,
    schedule: &str,
    zone: &str,
) -> Result<RangeInclusive<Duration>, String> {
    let timing = ScheduleSpec {
        schedules: [schedule.into()].into(),
        timezone: Some(zone.into()),
        ..ScheduleSpec::default()
    };
    let plan =
        SchedulePlanner::default().build_plan(job, &timing).map_err(|error| error.to_string())?;
    let find_next_time = |&after: &Timestamp| Some(plan.find_next_occurrence(after)?.scheduled_at);
    let mut intervals = BTreeSet::new();
    for probe in (0..PROBE_COUNT)
        .map(|probe| Timestamp::from_seconds(FIRST_PROBE_SECONDS + probe * PROBE_INTERVAL_SECONDS))
    {
        let times: Vec<_> =
            std::iter::successors(plan.find_latest_scheduled_time(probe), find_next_time)
                .take(TIMES_PER_PROBE)
                .collect();
        intervals.extend(times.windows(2).map(|pair| pair[1].get_duration_since(pair[0])));
    }
    Ok(intervals.first().copied().unwrap_or_default()
        ..=intervals.last().copied().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn preserves_kubernetes_day_field_semantics() {
        for (kubernetes_schedule, expected) in [
            ("? ? ? * ?", "* * * * *"),
            ("0 0 */2 * *", "0 0 */2 * *"),
            ("0 0 */2 * MON", "0 0 1-31/2 * MON"),
            ("0 0 1 * */2", "0 0 1 * 0-6/2"),
            ("0 0 1,* * 1/2", "0 0 * * 1-6/2"),
            ("@weekly", "@weekly"),
        ] {
            assert_eq!(translate_schedule(kubernetes_schedule), Ok((expected.into(), None)));
        }
        assert_eq!(
            translate_schedule("CRON_TZ=Asia/Tokyo 5 4 * * *"),
            Ok(("5 4 * * *".into(), Some("Asia/Tokyo".into())))
        );
        assert!(
            ["@every 1h", "0 0 0 * * *", ""]
                .iter()
                .all(|schedule| translate_schedule(schedule).is_err())
        );
    }
}
