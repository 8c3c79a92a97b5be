//! Moves one job at a time, until no move reduces the cost.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::RangeInclusive;

use super::GridLoad;
use super::bounds::OffsetBounds;
use super::grid::{LoadGrid, RecurringLoad, WEEK};
use crate::forecast::MINUTE;
use crate::forecast::job_set::ForecastJobSet;

/// A move must reduce the job's cost by at least this fraction.
const MIN_GAIN: f64 = 0.02;
/// A job is moved once its gain is at least this fraction of the next best job's estimated gain.
const MIN_RELATIVE_GAIN: f64 = 0.5;
/// Jobs are optimized in batches of this size, so that the first move does not require evaluating every job.
const BATCH_SIZE: usize = 5_000;
/// Limits the search to about 15 s. The limit is in work units, not time, so that the result is the same on every machine.
const MAX_WORK_UNITS: u64 = 70_000_000_000;

pub(super) struct LocalSearch<'a> {
    pub job_set: &'a ForecastJobSet<'a>,
    pub reservations: &'a [Vec<GridLoad<'a>>],
    pub grids: Vec<LoadGrid>,
    /// The peak of each grid before the search. No move may increase a peak.
    pub initial_peaks: &'a [f32],
    pub bounds: OffsetBounds,
    pub work_units: u64,
}

enum SearchStep {
    MoveTo(i64),
    /// The job's estimated gain is below `min_gain`, so the job is requeued with that estimate.
    Defer(f64),
    KeepOffset,
}

impl<'a> LocalSearch<'a> {
    pub fn run_search(&mut self) {
        let jobs = self.job_set.jobs.iter().enumerate();
        let movable_indexes: Vec<_> = jobs
            .filter(|(_, forecast_job)| forecast_job.window_seconds > MINUTE)
            .map(|(index, _)| index)
            .collect();
        while movable_indexes
            .chunks(BATCH_SIZE)
            .map(|batch| self.optimize_batch(batch))
            .sum::<usize>()
            > 0
        {}
    }

    /// Returns the number of moves applied to the jobs in `batch`.
    fn optimize_batch(&mut self, batch: &[usize]) -> usize {
        // The bit patterns of positive floats have the same order as their values.
        let mut estimated_gains: BinaryHeap<_> =
            batch.iter().map(|&index| (f64::MAX.to_bits(), Reverse(index))).collect();
        let mut move_count = 0;
        while let Some((_, Reverse(index))) =
            estimated_gains.pop().filter(|_| self.work_units < MAX_WORK_UNITS)
        {
            let next_best_gain = estimated_gains
                .peek()
                .map_or(0.0, |&(estimated_gain, _)| f64::from_bits(estimated_gain));
            match self.evaluate_job(index, next_best_gain * MIN_RELATIVE_GAIN) {
                SearchStep::MoveTo(offset) => {
                    self.bounds.set_offset(index, offset);
                    move_count += 1;
                }
                SearchStep::Defer(estimated_gain) => {
                    estimated_gains.push((estimated_gain.to_bits(), Reverse(index)))
                }
                SearchStep::KeepOffset => {}
            }
        }
        move_count
    }

    /// Each move reduces the cost, or restores a job's original offset at no added cost, so the search terminates.
    fn evaluate_job(&mut self, index: usize, min_gain: f64) -> SearchStep {
        let Some(allowed_range) = self.bounds.get_allowed_range(self.job_set, index) else {
            return SearchStep::KeepOffset;
        };
        let (offset, original_offset) =
            (self.bounds.offsets[index], self.job_set.jobs[index].current_offset);
        self.work_units += self
            .iter_recurring_loads(index, offset)
            .map(|(grid, reservation)| self.grids[grid].estimate_work_units(&reservation, 0))
            .sum::<u64>();
        let exceeds_target = self.iter_recurring_loads(index, offset).any(|(grid, reservation)| {
            self.grids[grid].is_excess_load_above_limit(&reservation, 0.0)
        });
        let original_offset = Some(original_offset).filter(|original_offset| {
            *original_offset != offset && allowed_range.contains(original_offset)
        });
        if !exceeds_target && original_offset.is_none() {
            return SearchStep::KeepOffset;
        }

        let cost = -self.add_job_load(index, offset, -1.0);
        let step = match original_offset
            .filter(|&original_offset| self.try_add_job(index, original_offset, cost))
        {
            Some(original_offset) => SearchStep::MoveTo(original_offset),
            None if !exceeds_target => SearchStep::KeepOffset,
            None if cost < min_gain => SearchStep::Defer(cost),
            None => match self.find_min_cost_offset(index, offset, allowed_range) {
                (best_offset, min_cost) if best_offset == offset || min_cost >= cost => {
                    SearchStep::KeepOffset
                }
                (_, min_cost) if cost - min_cost < min_gain => SearchStep::Defer(cost - min_cost),
                // `min_cost` ignores overlaps between the job's own runs, so verify the actual cost.
                (best_offset, _)
                    if self.try_add_job(index, best_offset, cost * (1.0 - MIN_GAIN)) =>
                {
                    SearchStep::MoveTo(best_offset)
                }
                _ => SearchStep::KeepOffset,
            },
        };
        if !matches!(step, SearchStep::MoveTo(_)) {
            self.add_job_load(index, offset, 1.0);
        }
        step
    }

    fn iter_recurring_loads(
        &self,
        index: usize,
        offset: i64,
    ) -> impl Iterator<Item = GridLoad<'a>> + use<'a> {
        self.reservations[index].iter().map(move |&(grid, reservation)| {
            (grid, RecurringLoad { delay: reservation.delay + offset, ..reservation })
        })
    }

    /// Adds the job's load at `offset`, or subtracts it if `sign` is -1. Returns the change in cost.
    fn add_job_load(&mut self, index: usize, offset: i64, sign: f32) -> f64 {
        let reservations = self.iter_recurring_loads(index, offset);
        let add_to_grid = |(grid, reservation): GridLoad| {
            self.work_units += 2 * self.grids[grid].estimate_work_units(&reservation, 0);
            self.grids[grid].add_recurring_load(&RecurringLoad {
                amount: sign * reservation.amount,
                ..reservation
            })
        };
        reservations.map(add_to_grid).sum()
    }

    /// Adds the job's load at `offset`. Rolls back and returns `false` if the cost exceeds `max_cost` or a peak increases.
    fn try_add_job(&mut self, index: usize, offset: i64, max_cost: f64) -> bool {
        let is_accepted = self.add_job_load(index, offset, 1.0) <= max_cost
            && !self.iter_recurring_loads(index, offset).any(|(grid, reservation)| {
                self.grids[grid]
                    .is_excess_load_above_limit(&reservation, self.initial_peaks[grid].max(0.0))
            });
        if !is_accepted {
            self.add_job_load(index, offset, -1.0);
        }
        is_accepted
    }

    /// Returns the offset in `allowed_range` with the lowest cost, and that cost. Ties select the offset nearest to `offset`.
    fn find_min_cost_offset(
        &mut self,
        index: usize,
        offset: i64,
        allowed_range: RangeInclusive<i64>,
    ) -> (i64, f64) {
        let first_offset = allowed_range.start() + (offset - allowed_range.start()) % MINUTE;
        let mut costs =
            vec![0.0; ((allowed_range.end() - first_offset).min(WEEK) / MINUTE) as usize + 1];
        for (grid, reservation) in self.iter_recurring_loads(index, first_offset) {
            self.work_units += self.grids[grid].estimate_work_units(&reservation, costs.len())
                + 16 * costs.len() as u64;
            self.grids[grid].accumulate_shift_costs(&reservation, &mut costs);
        }
        let candidates = (first_offset..).step_by(MINUTE as usize).zip(costs);
        let best_candidate = candidates.min_by(|a, b| {
            a.1.total_cmp(&b.1).then((a.0 - offset).abs().cmp(&(b.0 - offset).abs()))
        });
        best_candidate.unwrap_or((offset, 0.0))
    }
}
