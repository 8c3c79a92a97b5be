//! Assigns offsets by local search, starting from the current offsets.
//!
//! The launch rate and each pool have a target slightly above their mean load. The cost is the square of the load above
//! the target. Only a job that contributes to that excess is moved, to the offset with the lowest cost. Moves are whole
//! minutes, which preserves the job's hashed second. The largest gains are applied first, to minimize the number of moves.
//! The search ends when no move reduces the cost, so a second search produces no moves.

mod bounds;
mod grid;
mod search;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stagger_model::{JobName, keywords};

use super::job_set::ForecastJobSet;
use super::{IndexMap, MINUTE};
use crate::{SchedulePlanner, ScheduledJob};
use bounds::OffsetBounds;
use grid::{LoadGrid, RecurringLoad, WEEK};
use search::LocalSearch;

/// The maximum number of pools to balance. The pools with the highest total load are selected.
const MAX_BALANCED_POOLS: usize = 256;
/// No job is moved for load unless some grid's peak decreases by this fraction of its `hashed_excess`.
const MIN_PEAK_GAIN: f32 = 0.02;
/// The search uses `FINE_SEARCH_PARAMETERS` up to this many launches per week, and otherwise `COARSE_SEARCH_PARAMETERS`.
const MAX_FINE_SEARCH_LAUNCHES: usize = 400_000;

/// A margin positions the target between the mean (0) and the hashed peak (1). A smaller margin gives lower peaks and more moves.
struct SearchParameters {
    pool_tick_seconds: i64,
    launch_margin: f32,
    pool_margin: f32,
}

const FINE_SEARCH_PARAMETERS: SearchParameters =
    SearchParameters { pool_tick_seconds: 5, launch_margin: 0.15, pool_margin: 0.18 };
/// A large job set uses smaller margins, since only a small fraction of its jobs need to move.
const COARSE_SEARCH_PARAMETERS: SearchParameters =
    SearchParameters { pool_tick_seconds: 15, launch_margin: 0.08, pool_margin: 0.08 };

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Move")]
pub struct OffsetMove {
    pub job: JobName,
    pub from_seconds: u32,
    pub to_seconds: u32,
    /// If false, the job returns to its hashed offset.
    pub is_balanced: bool,
    #[serde(rename = "motive")]
    pub reason: MoveReason,
}

keywords! {
pub enum MoveReason as "Motive" {
    /// The move reduces a load peak.
    Load,
    /// The move prevents a missed deadline, or a wait between upstream and downstream jobs. It may increase a load peak.
    #[serde(rename = "after or deadline")]
    #[strum(serialize = "after or deadline")]
    Constraint,
    Undo,
    Reset,
}
}

impl OffsetMove {
    pub(super) fn from_job(
        job: &ScheduledJob,
        offset: Option<u32>,
        reason: MoveReason,
        planner: &mut SchedulePlanner,
    ) -> Self {
        let hashed_offset =
            planner.build_validated_plan(&job.name, &job.spec.timing).get_offset().as_secs() as u32;
        let [from_seconds, to_seconds] =
            [job.get_balanced_offset(), offset].map(|offset| offset.unwrap_or(hashed_offset));
        Self {
            job: job.name.clone(),
            from_seconds,
            to_seconds,
            is_balanced: offset.is_some(),
            reason,
        }
    }
}

/// A grid index and a job's reservation in that grid. The reservation's `delay` is relative to the job's offset.
type GridLoad<'a> = (usize, RecurringLoad<'a>);

pub(super) fn plan_offset_moves(job_set: &ForecastJobSet) -> Vec<OffsetMove> {
    let weekly_times: Vec<_> = job_set
        .schedule_times
        .iter()
        .map(|times| reduce_timestamps_modulo_week(times, job_set.time_range.start))
        .collect();
    let (reservations, grid_count) = build_recurring_loads(job_set, &weekly_times);
    let bounds = OffsetBounds::from_job_set(job_set);
    let feasible_offsets = bounds.offsets.clone();

    let launch_count: usize = job_set
        .jobs
        .iter()
        .map(|forecast_job| weekly_times[forecast_job.schedule_index].len())
        .sum();
    let parameters = if launch_count <= MAX_FINE_SEARCH_LAUNCHES {
        FINE_SEARCH_PARAMETERS
    } else {
        COARSE_SEARCH_PARAMETERS
    };
    let create_empty_grids = || {
        (0..grid_count)
            .map(|grid| {
                LoadGrid::new(if grid == 0 { MINUTE } else { parameters.pool_tick_seconds })
            })
            .collect()
    };
    let hashed_offsets = job_set.collect_offsets(|forecast_job| forecast_job.hashed_offset);
    let hashed_grids = build_load_grids(
        create_empty_grids(),
        &reservations,
        &hashed_offsets,
        &job_set.dependencies.compute_start_offsets(&hashed_offsets),
    );
    let mut grids = build_load_grids(
        create_empty_grids(),
        &reservations,
        &bounds.offsets,
        &bounds.start_offsets,
    );
    for (grid_index, (grid, hashed_grid)) in grids.iter_mut().zip(hashed_grids).enumerate() {
        grid.set_target_load(
            &hashed_grid,
            if grid_index == 0 { parameters.launch_margin } else { parameters.pool_margin },
        );
    }
    let peaks: Vec<_> = grids.iter().map(LoadGrid::compute_peak_excess_load).collect();

    let mut search = LocalSearch {
        job_set,
        reservations: &reservations,
        grids,
        initial_peaks: &peaks,
        bounds,
        work_units: 0,
    };
    search.run_search();
    let is_peak_reduced = |(grid, initial_peak): (&LoadGrid, f32)| {
        initial_peak - grid.compute_peak_excess_load() >= MIN_PEAK_GAIN * grid.hashed_excess
    };
    let offsets = if search.grids.iter().zip(peaks.iter().copied()).any(is_peak_reduced) {
        search.bounds.offsets
    } else {
        feasible_offsets.clone()
    };

    let moved_jobs = job_set
        .jobs
        .iter()
        .zip(offsets)
        .zip(feasible_offsets)
        .filter(|((forecast_job, offset), _)| forecast_job.current_offset != *offset);
    moved_jobs
        .map(|((forecast_job, offset), feasible_offset)| OffsetMove {
            job: forecast_job.job.name.clone(),
            from_seconds: forecast_job.current_offset as u32,
            to_seconds: offset as u32,
            is_balanced: offset != forecast_job.hashed_offset,
            reason: if feasible_offset == forecast_job.current_offset {
                MoveReason::Load
            } else {
                MoveReason::Constraint
            },
        })
        .collect()
}

/// Returns `times` modulo one week, deduplicated. One extra day on each side includes non-weekly runs that overlap the week.
fn reduce_timestamps_modulo_week(times: &[i64], start: i64) -> Vec<i64> {
    let mut week: Vec<_> = times
        .iter()
        .filter(|&&time| time >= start - super::DAY)
        .map(|time| time.rem_euclid(WEEK))
        .collect();
    week.sort_unstable();
    week.dedup();
    week
}

/// Returns each job's reservations and the grid count. Grid 0 counts launches, and each job's first reservation is its launch.
fn build_recurring_loads<'a>(
    job_set: &ForecastJobSet,
    weekly_times: &'a [Vec<i64>],
) -> (Vec<Vec<GridLoad<'a>>>, usize) {
    let mut weights = BTreeMap::new();
    for forecast_job in &job_set.jobs {
        for task in &forecast_job.profile.tasks {
            *weights.entry(task.pool).or_insert(0.0) += weekly_times[forecast_job.schedule_index]
                .len() as f64
                * task.slots as f64
                * task.duration as f64;
        }
    }
    let mut pools: Vec<_> = weights.into_iter().collect();
    pools.sort_by(|a, b| b.1.total_cmp(&a.1));
    let grids: BTreeMap<_, _> =
        pools.into_iter().take(MAX_BALANCED_POOLS).map(|(pool, _)| pool).zip(1..).collect();

    let reservations = job_set.jobs.iter().map(|forecast_job| {
        let times = weekly_times[forecast_job.schedule_index].as_slice();
        let mut merged_slots = BTreeMap::new();
        for (task, &grid) in forecast_job
            .profile
            .tasks
            .iter()
            .filter_map(|task| Some((task, grids.get(&task.pool)?)))
        {
            *merged_slots.entry((grid, task.start, task.duration)).or_insert(0.0) +=
                task.slots as f32;
        }
        let tasks = merged_slots.into_iter().map(|((grid, delay, duration), amount)| {
            (grid, RecurringLoad { times, delay, duration, amount })
        });
        [(0, RecurringLoad { times, delay: 0, duration: 1, amount: 1.0 })]
            .into_iter()
            .chain(tasks)
            .collect()
    });
    (reservations.collect(), grids.len() + 1)
}

fn build_load_grids(
    mut grids: Vec<LoadGrid>,
    reservations: &[Vec<GridLoad>],
    offsets: &[i64],
    start_offsets: &[i64],
) -> Vec<LoadGrid> {
    let mut merged_reservations = IndexMap::default();
    for (index, reservations) in reservations.iter().enumerate() {
        for &(grid, reservation) in reservations {
            let delay =
                reservation.delay + if grid == 0 { offsets[index] } else { start_offsets[index] };
            let key = (
                grid,
                reservation.times.as_ptr(),
                reservation.times.len(),
                delay,
                reservation.duration,
            );
            merged_reservations
                .entry(key)
                .or_insert(RecurringLoad { delay, amount: 0.0, ..reservation })
                .amount += reservation.amount;
        }
    }
    for ((grid, ..), reservation) in merged_reservations {
        grids[grid].add_recurring_load(&reservation);
    }
    grids
}
