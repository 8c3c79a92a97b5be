//! Lists forecast launches in launch order, one time window at a time, so that memory does not grow with the length of the list.

use std::ops::Range;
use std::time::Duration;

use stagger_model::{JobName, Timestamp};

use super::{
    DAY, ForecastContext, ForecastLimitError, MAX_LISTED_LAUNCHES, OffsetMove, PlannedLaunch,
};
use crate::{ScheduleOccurrence, SchedulePlanner};

/// 4 MiB of launches. Each window visits every job, so a window also has at least as many launches as there are jobs.
const MIN_WINDOW_LAUNCHES: usize = 128 * 1024;

impl ForecastContext<'_> {
    /// Returns the launches scheduled in the next `days`, and earlier launches whose offset delays them past `from`, in launch order.
    /// `moves` take effect at `moved_at`.
    pub fn list_launches(
        &self,
        days: u32,
        moves: &[OffsetMove],
        moved_at: Timestamp,
    ) -> Result<Vec<PlannedLaunch>, ForecastLimitError> {
        Ok(self.iter_launch_windows(days, moves, moved_at)?.flatten().collect())
    }

    /// Returns consecutive parts of [`Self::list_launches`]. Each is computed when the iterator reaches it.
    pub fn iter_launch_windows(
        &self,
        days: u32,
        moves: &[OffsetMove],
        moved_at: Timestamp,
    ) -> Result<impl Iterator<Item = Vec<PlannedLaunch>>, ForecastLimitError> {
        self.compute_time_range(days)?;
        let end = self.from + Duration::from_secs(u64::from(days) * DAY as u64);
        let mut timetable = self.timetable.clone();
        moves.iter().for_each(|offset_move| timetable.apply_edit(moved_at, offset_move.to_edit()));
        let windows = ForecastContext { timetable: &timetable, ..*self }
            .split_into_windows(end)
            .ok_or(ForecastLimitError::TooManyLaunches { days })?;

        Ok(windows.into_iter().map(move |(window, launch_count)| {
            let mut launches = Vec::with_capacity(launch_count);
            let forecast = ForecastContext { timetable: &timetable, ..*self };
            forecast.visit_launches(window, end, |job, occurrence| {
                let ScheduleOccurrence { planned_at, scheduled_at, .. } = occurrence;
                launches.push(PlannedLaunch { planned_at, scheduled_at, job: job.clone() });
                true
            });
            // The sort is stable, so launches with equal planned times remain in job name order.
            launches.sort_by_key(|launch| launch.planned_at);
            launches
        }))
    }

    /// Returns ranges of planned times with their launch counts, or `None` if the total exceeds `MAX_LISTED_LAUNCHES`.
    fn split_into_windows(&self, end: Timestamp) -> Option<Vec<(Range<Timestamp>, usize)>> {
        // The last element counts all launches that are delayed past `end`.
        let last_second = end.get_duration_since(self.from).as_secs() as usize;
        let (mut counts_by_second, mut total_count) = (vec![0_u32; last_second + 1], 0);
        self.visit_launches(self.from..Timestamp::MAX, end, |_, occurrence| {
            let second = occurrence.planned_at.get_duration_since(self.from).as_secs() as usize;
            counts_by_second[second.min(last_second)] += 1;
            total_count += 1;
            total_count <= MAX_LISTED_LAUNCHES
        });
        if total_count > MAX_LISTED_LAUNCHES {
            return None;
        }

        let min_count = MIN_WINDOW_LAUNCHES.max(self.timetable.len());
        let (mut windows, mut start, mut launch_count) = (Vec::new(), self.from, 0);
        for (second, count) in (0..).zip(counts_by_second) {
            if launch_count >= min_count {
                let boundary = self.from + Duration::from_secs(second);
                windows.push((start..boundary, launch_count));
                (start, launch_count) = (boundary, 0);
            }
            launch_count += count as usize;
        }
        windows.push((start..Timestamp::MAX, launch_count));
        Some(windows)
    }

    /// Calls `visit`, until it returns false, for each launch that is planned in `window` and scheduled before `end`.
    fn visit_launches(
        &self,
        window: Range<Timestamp>,
        end: Timestamp,
        mut visit: impl FnMut(&JobName, ScheduleOccurrence) -> bool,
    ) {
        let mut planner = SchedulePlanner::default();
        for job in self.iter_active_jobs() {
            let plan = job.build_plan(&mut planner);
            let occurrences = job
                .iter_occurrences(&plan, &mut planner)
                .skip_launches_before(window.start)
                .take_while(|occurrence| occurrence.scheduled_at < end.min(window.end))
                .filter(|occurrence| {
                    !occurrence.is_excepted && window.contains(&occurrence.planned_at)
                });
            for occurrence in occurrences {
                if !visit(&job.name, occurrence) {
                    return;
                }
            }
        }
    }
}
