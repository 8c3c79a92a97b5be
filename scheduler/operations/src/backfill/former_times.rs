//! Keeps the scheduled time that an occurrence ran at before the schedule was moved.
//!
//! A backfill then supersedes that run, and every check of history and of open runs finds it.

use std::time::Duration;

use stagger_model::Timestamp;
use stagger_timetable::{SchedulePlan, ScheduledInterval};

use super::job_history::JobHistoryReader;
use crate::error::Result;

/// A former time is less than one interval, and less than one day, from its current time.
const MAX_DISTANCE: Duration = Duration::from_hours(24);

/// Returns the consecutive intervals of the sorted `times`, each of which ends at its former time if it has one.
pub fn build_backfill_intervals(
    history: &JobHistoryReader,
    schedule: &SchedulePlan,
    pending_intervals: impl Iterator<Item = ScheduledInterval>,
    times: &[Timestamp],
) -> Result<Vec<ScheduledInterval>> {
    let Some((&first_time, &last_time)) = times.first().zip(times.last()) else {
        return Ok(Vec::new());
    };
    // The runs on either side of the range determine where its first interval starts and its last interval ends.
    let previous_time = schedule.find_previous_scheduled_time(first_time);
    let next_time = schedule.find_next_occurrence(last_time).map(|next| next.scheduled_at);
    let mut start = None;
    let all_times = previous_time.iter().chain(times).chain(&next_time);
    let intervals = Vec::from_iter(
        all_times.map(|&time| schedule.build_scheduled_interval(start.replace(time), time)),
    );

    let get_margin = |interval: &ScheduledInterval| interval.get_length().min(MAX_DISTANCE);
    let (first, last) = (&intervals[0], &intervals[intervals.len() - 1]);
    let mut launched_intervals = history.read_intervals(
        schedule,
        first.end - get_margin(first),
        last.end + get_margin(last),
    )?;
    launched_intervals.extend(pending_intervals);
    launched_intervals.sort_by_key(|interval| interval.end);
    launched_intervals.dedup_by_key(|interval| interval.end);

    let matches = Vec::from_iter(
        intervals
            .iter()
            .map(|interval| find_launched_interval(schedule, &launched_intervals, interval)),
    );
    let (mut start, mut backfill_intervals) = (first.start, Vec::new());
    for (index, interval) in
        intervals.iter().enumerate().take_while(|(_, interval)| interval.end <= last_time)
    {
        // An occurrence without a run ends where the next run starts, so that no gap remains between them.
        let next_start = matches.get(index + 1).copied().flatten().map(|next| next.start);
        let next_start = next_start.filter(|&end| {
            interval.is_same_occurrence(&ScheduledInterval {
                start: end - interval.get_length(),
                end,
                ..*interval
            })
        });
        let end =
            matches[index].map(|launched| launched.end).or(next_start).unwrap_or(interval.end);
        let is_ascending = backfill_intervals.is_empty() || start < end;
        if interval.end >= first_time && is_ascending {
            backfill_intervals.push(ScheduledInterval { start, end, date: interval.date });
        }
        start = if is_ascending { end } else { start };
    }
    Ok(backfill_intervals)
}

/// Returns the element of the sorted `launched_intervals` that has the time of `interval`, or is that occurrence at a former time.
fn find_launched_interval<'a>(
    schedule: &SchedulePlan,
    launched_intervals: &'a [ScheduledInterval],
    interval: &ScheduledInterval,
) -> Option<&'a ScheduledInterval> {
    let is_former = |launched: &&ScheduledInterval| {
        let next = schedule.find_next_occurrence(launched.end - Duration::from_secs(1));
        next.is_none_or(|next| next.scheduled_at != launched.end)
    };
    match launched_intervals.binary_search_by_key(&interval.end, |launched| launched.end) {
        Ok(index) => Some(&launched_intervals[index]),
        Err(index) => {
            let neighbors = launched_intervals.iter().skip(index.saturating_sub(1)).take(2);
            neighbors.filter(is_former).find(|former| interval.is_same_occurrence(former))
        }
    }
}
