//! Aggregates the load of many jobs at one-second resolution.

use std::ops::Range;

use super::job_set::ForecastJobSet;
use super::{IndexMap, MINUTE};

/// Load changes, keyed by schedule index and by delay after each scheduled time. Changes with equal keys are summed
/// first, so the cost depends mainly on the number of distinct schedules, not on the number of jobs.
#[derive(Default)]
pub(super) struct LoadDeltas(IndexMap<(usize, i64), i64>);

/// The running sum of load deltas, which is the number of slots in use over time.
pub(super) struct LoadTimeline {
    pub peak: i64,
    pub peak_at: i64,
    pub mean: f64,
    /// `(time, level)` pairs. Each level applies from its time until the next step.
    pub steps: Vec<(i64, i64)>,
}

impl LoadDeltas {
    pub fn add_delta(&mut self, schedule_index: usize, delay: i64, amount: i64) {
        *self.0.entry((schedule_index, delay)).or_default() += amount;
    }

    fn visit_deltas(&self, job_set: &ForecastJobSet, mut visit: impl FnMut(i64, i64)) {
        for (&(schedule_index, delay), &amount) in self.0.iter().filter(|(_, amount)| **amount != 0)
        {
            let times = &job_set.schedule_times[schedule_index];
            let times_in_range =
                &times[..times.partition_point(|time| time + delay < job_set.time_range.end)];
            times_in_range.iter().for_each(|time| visit(time + delay, amount));
        }
    }

    pub fn sum_load_by_minute(&self, job_set: &ForecastJobSet) -> Vec<i64> {
        let Range { start, end } = job_set.time_range;
        let mut minutes = vec![0; ((end - start) / MINUTE) as usize];
        self.visit_deltas(job_set, |time, amount| {
            if time >= start {
                minutes[((time - start) / MINUTE) as usize] += amount;
            }
        });
        minutes
    }

    /// Returns `(time, amount)` pairs in time order. Times before `job_set.time_range` are clamped to its start.
    fn collect_load_deltas(&self, job_set: &ForecastJobSet) -> Vec<(i64, i64)> {
        let Range { start, end } = job_set.time_range;
        let count: usize = self
            .0
            .keys()
            .map(|&(schedule_index, _)| job_set.schedule_times[schedule_index].len())
            .sum();
        if count < (end - start) as usize / 16 {
            let mut changes = Vec::with_capacity(count);
            self.visit_deltas(job_set, |time, amount| changes.push((time.max(start), amount)));
            changes.sort_unstable();
            return changes;
        }
        let mut seconds = vec![0; (end - start) as usize];
        self.visit_deltas(job_set, |time, amount| {
            seconds[(time - start).max(0) as usize] += amount
        });
        (start..).zip(seconds).filter(|&(_, amount)| amount != 0).collect()
    }

    pub fn build_timeline(&self, job_set: &ForecastJobSet) -> LoadTimeline {
        let Range { start, end } = job_set.time_range;
        let mut timeline =
            LoadTimeline { peak: 0, peak_at: start, mean: 0.0, steps: vec![(start, 0)] };
        let mut level = 0;
        for simultaneous_changes in self.collect_load_deltas(job_set).chunk_by(|a, b| a.0 == b.0) {
            let (time, change) = (
                simultaneous_changes[0].0,
                simultaneous_changes.iter().map(|(_, amount)| amount).sum::<i64>(),
            );
            level += change;
            timeline.mean += change as f64 * (end - time) as f64 / (end - start) as f64;
            if level > timeline.peak {
                (timeline.peak, timeline.peak_at) = (level, time);
            }
            timeline.steps.push((time, level));
        }
        timeline
    }
}

impl LoadTimeline {
    /// Iterates over the time ranges of constant level, up to `end`.
    pub fn iter_segments(&self, end: i64) -> impl Iterator<Item = (Range<i64>, i64)> {
        let ends = self.steps.iter().skip(1).map(|&(time, _)| time).chain([end]);
        self.steps
            .iter()
            .zip(ends)
            .map(|(&(start, level), end)| (start..end, level))
            .filter(|(times, _)| !times.is_empty())
    }
}

/// Returns the longest queue wait in seconds for each minute of `time_range`. Load above `limit` accumulates in a
/// backlog, which drains when the load is below `limit`. `requested_load` and `limit` are amounts per second.
pub(super) fn compute_queue_waits(
    requested_load: impl Iterator<Item = (Range<i64>, f64)>,
    limit: f64,
    time_range: &Range<i64>,
) -> Vec<i64> {
    let (mut waits, mut backlog) =
        (vec![0; ((time_range.end - time_range.start) / MINUTE) as usize], 0.0);
    for (mut times, level) in requested_load {
        while !times.is_empty() && (backlog > 0.0 || level > limit) {
            let minute = (times.start - time_range.start) / MINUTE;
            let until = times.end.min(time_range.start + (minute + 1) * MINUTE);
            let previous_backlog: f64 = backlog;
            backlog = (backlog + (level - limit) * (until - times.start) as f64).max(0.0);
            waits[minute as usize] =
                waits[minute as usize].max((previous_backlog.max(backlog) / limit).ceil() as i64);
            times.start = until;
        }
    }
    waits
}
