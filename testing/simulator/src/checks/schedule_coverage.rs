//! Checks the guarantee "Never silently skipped": each scheduled time has exactly one launch row or skip row.

use stagger_model::Timestamp;

use crate::history::RecordedHistory;
use crate::jobs::parse_period_seconds;

pub fn assert_scheduled_times_are_launched_or_skipped(
    history: &RecordedHistory,
    checked_until: Timestamp,
) {
    for (job, timing_intervals) in &history.timing_intervals {
        let launches =
            history.launches.iter().filter(|(name, _)| name.job == *job && name.suffix.is_none());
        let skips = history.skips.iter().filter(|skip| skip.job == *job);
        let mut rows: Vec<_> = launches
            .map(|(name, _)| (name.scheduled_at, name.scheduled_at, 1))
            .chain(skips.map(|skip| (skip.first, skip.last, skip.skipped_count)))
            .collect();
        rows.sort();
        for pair in rows.windows(2) {
            assert!(
                pair[0].1 < pair[1].0,
                "never silently skipped: job {job} has overlapping rows for one scheduled time: {pair:?}"
            );
        }

        for interval in timing_intervals {
            let Some(period) = parse_period_seconds(&interval.timing) else { continue };
            let seconds =
                interval.after.as_seconds() + 1..=interval.until.min(checked_until).as_seconds();
            for time in seconds.filter(|second| second % period == 0).map(Timestamp::from_seconds) {
                let row = rows.iter_mut().find(|(first_time, last_time, time_count)| {
                    (*first_time..=*last_time).contains(&time) && *time_count > 0
                });
                row.unwrap_or_else(|| {
                    panic!("never silently skipped: no launch or skip row covers {job}@{time}")
                })
                .2 -= 1;
            }
        }
    }
}
