//! The load on one resource over a repeating week: launches per minute, or a pool's slots per shorter tick.

use std::ops::Range;

use crate::forecast::{DAY, MINUTE};

pub(super) const WEEK: i64 = 7 * DAY;

#[derive(Clone)]
pub(super) struct LoadGrid {
    tick_seconds: i64,
    /// The load minus the target, for each tick. The values are integers, stored as floats so that sums of squares vectorize.
    excess: Vec<f32>,
    /// Normalizes costs, so that the peak at hashed offsets has equal weight in every grid.
    weight: f64,
    /// The peak load at hashed offsets, minus the mean load.
    pub hashed_excess: f32,
}

/// A load of `amount` that starts `delay` seconds after each of `times` and lasts `duration` seconds.
#[derive(Clone, Copy)]
pub(super) struct RecurringLoad<'a> {
    pub times: &'a [i64],
    pub delay: i64,
    pub duration: i64,
    pub amount: f32,
}

/// Returns the increase in a tick's squared positive `excess` when `amount` is added.
fn compute_added_cost(excess: f32, amount: f32) -> f32 {
    let (before, after) = (excess.max(0.0), (excess + amount).max(0.0));
    (after - before) * (after + before)
}

impl LoadGrid {
    pub fn new(tick_seconds: i64) -> Self {
        Self {
            tick_seconds,
            excess: vec![0.0; (WEEK / tick_seconds) as usize],
            weight: 1.0,
            hashed_excess: 0.0,
        }
    }

    /// Sets the target from `hashed_grid`, the same jobs at hashed offsets, so that a rebalance never changes the target.
    pub fn set_target_load(&mut self, hashed_grid: &Self, margin: f32) {
        let days = hashed_grid.excess.chunks((DAY / self.tick_seconds) as usize);
        let mean = days
            .map(|day| day.iter().copied().map(f64::from).sum::<f64>() / day.len() as f64)
            .fold(0.0, f64::max) as f32;
        self.hashed_excess = (hashed_grid.compute_peak_excess_load() - mean).max(1.0);
        self.weight = self.tick_seconds as f64 / f64::from(self.hashed_excess).powi(2);
        let target = (mean + margin * self.hashed_excess).round().max(mean.ceil());
        self.excess.iter_mut().for_each(|excess| *excess -= target);
    }

    pub fn compute_peak_excess_load(&self) -> f32 {
        self.excess.iter().copied().fold(f32::MIN, f32::max)
    }

    /// Counts the ticks that `reservation` overlaps. Partial ticks count in full, so the grid never underestimates the load.
    fn count_ticks(&self, reservation: &RecurringLoad) -> usize {
        let phase = (reservation.times.first().unwrap_or(&0) + reservation.delay)
            .rem_euclid(self.tick_seconds);
        (((phase + reservation.duration - 1) / self.tick_seconds + 1) as usize)
            .min(self.excess.len())
    }

    /// Returns the index ranges of `tick_count` ticks from `time`, split where the week wraps around.
    fn split_into_ranges(
        &self,
        time: i64,
        mut tick_count: usize,
    ) -> impl Iterator<Item = Range<usize>> + use<> {
        let (mut start, end) =
            ((time.rem_euclid(WEEK) as u32 / self.tick_seconds as u32) as usize, self.excess.len());
        std::iter::from_fn(move || {
            let range = start..end.min(start + tick_count);
            (start, tick_count) = (0, tick_count - range.len());
            (!range.is_empty()).then_some(range)
        })
    }

    /// Estimates the work units needed to evaluate `reservation` at `candidate_count` offsets one minute apart.
    pub fn estimate_work_units(&self, reservation: &RecurringLoad, candidate_count: usize) -> u64 {
        (reservation.times.len()
            * (32
                + self.count_ticks(reservation)
                + candidate_count * (MINUTE / self.tick_seconds) as usize)) as u64
    }

    /// Adds `reservation` to the grid. Returns the added cost, which is negative for a negative `amount`.
    pub fn add_recurring_load(&mut self, reservation: &RecurringLoad) -> f64 {
        let (tick_count, mut total_cost) = (self.count_ticks(reservation), 0.0);
        for time in reservation.times {
            for range in self.split_into_ranges(time + reservation.delay, tick_count) {
                for excess in &mut self.excess[range] {
                    total_cost += f64::from(compute_added_cost(*excess, reservation.amount));
                    *excess += reservation.amount;
                }
            }
        }
        total_cost * self.weight
    }

    /// Whether the excess load is above `level` in any tick that `reservation` overlaps.
    pub fn is_excess_load_above_limit(&self, reservation: &RecurringLoad, level: f32) -> bool {
        let tick_count = self.count_ticks(reservation);
        let mut ranges = reservation
            .times
            .iter()
            .flat_map(|time| self.split_into_ranges(time + reservation.delay, tick_count));
        ranges.any(|range| {
            self.excess[range]
                .iter()
                .fold(false, |exceeds_level, &excess| exceeds_level | (excess > level))
        })
    }

    /// Adds to `costs[n]` the cost of `reservation` delayed by `n` minutes.
    pub fn accumulate_shift_costs(&self, reservation: &RecurringLoad, costs: &mut [f64]) {
        let (tick_count, stride) =
            (self.count_ticks(reservation), (MINUTE / self.tick_seconds) as usize);
        let mut tick_costs = vec![0.0; (costs.len() - 1) * stride + tick_count];
        for time in reservation.times {
            let mut rest = tick_costs.as_mut_slice();
            for range in self.split_into_ranges(time + reservation.delay, rest.len()) {
                let (sums, remainder) = rest.split_at_mut(range.len());
                sums.iter_mut().zip(&self.excess[range]).for_each(|(sum, &excess)| {
                    *sum += compute_added_cost(excess, reservation.amount)
                });
                rest = remainder;
            }
        }
        let mut prefix_sums = Vec::with_capacity(tick_costs.len() + 1);
        prefix_sums.push(0.0);
        prefix_sums.extend(tick_costs.iter().scan(0.0, |sum, &cost| {
            *sum += f64::from(cost);
            Some(*sum)
        }));
        for (minutes, total_cost) in costs.iter_mut().enumerate() {
            *total_cost += (prefix_sums[minutes * stride + tick_count]
                - prefix_sums[minutes * stride])
                * self.weight;
        }
    }
}
