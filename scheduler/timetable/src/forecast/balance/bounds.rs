//! Computes each job's range of valid offsets from its spread window, deadline and dependencies.

use std::ops::RangeInclusive;

use crate::forecast::job_set::ForecastJobSet;
use crate::hash;

/// A run should meet its deadline even if it takes 25% longer than estimated.
const SLACK_DIVISOR: i64 = 4;

pub(super) struct OffsetBounds {
    /// The largest valid offset of each job, or `None` for a job that cannot be moved.
    max_offsets: Vec<Option<i64>>,
    pub offsets: Vec<i64>,
    /// Each job's start offset, which exceeds its launch offset if the job must wait for an upstream job.
    pub start_offsets: Vec<i64>,
}

impl OffsetBounds {
    /// Starts from the current offsets, and reassigns those that are outside their valid range.
    pub fn from_job_set(job_set: &ForecastJobSet) -> Self {
        let (jobs, dependencies) = (&job_set.jobs, &job_set.dependencies);
        let is_movable = |index: usize| jobs[index].is_in_team && jobs[index].window_seconds > 0;
        let (mut max_offsets, mut deadline_offsets) =
            (vec![None; jobs.len()], vec![i64::MAX / 2; jobs.len()]);
        for &index in dependencies.topological_order.iter().rev() {
            let (forecast_job, downstream) =
                (&jobs[index], || dependencies.downstream[index].iter());
            let padded_duration =
                forecast_job.profile.duration + forecast_job.profile.duration / SLACK_DIVISOR;
            let deadline_offset = forecast_job
                .job
                .spec
                .deadline
                .map(|deadline| (deadline.as_secs() as i64 - padded_duration - 1).max(0));
            deadline_offsets[index] = downstream()
                .map(|edge| deadline_offsets[edge.job_index] - edge.min_offset_gap)
                .chain(deadline_offset)
                .fold(deadline_offsets[index], i64::min);
            // A downstream job that would wait even if this job had offset 0 imposes no limit.
            let downstream_limits = downstream().map(|edge| {
                max_offsets[edge.job_index].unwrap_or(jobs[edge.job_index].current_offset)
                    - edge.min_offset_gap
            });
            let max_fitting_offset = downstream_limits
                .filter(|&offset| offset >= 0)
                .fold(forecast_job.window_seconds - 1, i64::min);
            max_offsets[index] =
                is_movable(index).then_some(max_fitting_offset.min(deadline_offsets[index].max(0)));
        }

        let offsets = job_set.collect_offsets(|forecast_job| forecast_job.current_offset);
        let mut bounds = Self { max_offsets, start_offsets: offsets.clone(), offsets };
        for &index in &dependencies.topological_order {
            let ready_offset = dependencies.compute_ready_offset(index, &bounds.start_offsets);
            if let Some(max_offset) = bounds.max_offsets[index] {
                let allowed_range =
                    if ready_offset <= max_offset { ready_offset } else { 0 }..=max_offset;
                if !allowed_range.contains(&bounds.offsets[index]) {
                    let range_size = (allowed_range.end() - allowed_range.start() + 1) as u32;
                    bounds.offsets[index] = allowed_range.start()
                        + i64::from(hash::compute_offset(&jobs[index].job.name, range_size));
                }
            }
            bounds.start_offsets[index] = bounds.offsets[index].max(ready_offset);
            if ready_offset > bounds.offsets[index] {
                // This job's start depends on its upstream jobs, so this job and its upstream jobs are marked as not movable.
                bounds.max_offsets[index] = None;
                dependencies.upstream[index]
                    .iter()
                    .for_each(|edge| bounds.max_offsets[edge.job_index] = None);
            }
        }
        bounds
    }

    /// Returns the valid offsets of the job at `index`, with all other offsets fixed, or `None` if it cannot be moved.
    pub fn get_allowed_range(
        &self,
        job_set: &ForecastJobSet,
        index: usize,
    ) -> Option<RangeInclusive<i64>> {
        let downstream_limits = job_set.dependencies.downstream[index]
            .iter()
            .map(|edge| self.start_offsets[edge.job_index] - edge.min_offset_gap);
        let allowed_range = job_set.dependencies.compute_ready_offset(index, &self.start_offsets)
            ..=downstream_limits.fold(self.max_offsets[index]?, i64::min);
        allowed_range.contains(&self.offsets[index]).then_some(allowed_range)
    }

    pub fn set_offset(&mut self, index: usize, offset: i64) {
        (self.offsets[index], self.start_offsets[index]) = (offset, offset);
    }
}
