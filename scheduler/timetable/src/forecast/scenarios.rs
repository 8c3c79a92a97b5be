//! Computes the launch rate and pool load of each placement scenario.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use stagger_model::{PoolName, PoolSpec, Timestamp};

use super::job_set::{ForecastJob, ForecastJobSet};
use super::load::{LoadDeltas, LoadTimeline, compute_queue_waits};
use super::report::{
    ForecastReport, LateRun, LoadPeak, LoadSeries, PlacementScenario, PoolLoad, ScenarioName,
};
use super::run_profile::TaskSlotUsage;
use super::{DAY, MINUTE, OffsetMove};

const MAX_REPORTED_PEAKS: usize = 3;
const MAX_TOP_JOBS: usize = 5;
const MAX_REPORTED_POOLS: usize = 50;
const MAX_REPORTED_LATE_JOBS: usize = 100;

/// A job, one of its tasks, and the delay in seconds from a scheduled time to the task's start.
pub(super) type ScheduledTask<'a> = (&'a ForecastJob<'a>, &'a TaskSlotUsage<'a>, i64);

impl ForecastJobSet<'_> {
    pub fn build_report(&self, moves: Option<&[OffsetMove]>) -> ForecastReport {
        let count_jobs = |predicate: fn(&ForecastJob) -> bool| {
            self.jobs
                .iter()
                .filter(|forecast_job| forecast_job.is_in_team && predicate(forecast_job))
                .count()
        };
        let unspread_count = count_jobs(|forecast_job| forecast_job.auto_spread_offset.is_some());
        let is_rebalanced = self
            .jobs
            .iter()
            .any(|forecast_job| forecast_job.current_offset != forecast_job.hashed_offset);
        let scenarios = [
            Some((ScenarioName::Written, self.collect_offsets(|_| 0))),
            Some((
                ScenarioName::Hashed,
                self.collect_offsets(|forecast_job| forecast_job.hashed_offset),
            )),
            is_rebalanced.then(|| {
                (
                    ScenarioName::Current,
                    self.collect_offsets(|forecast_job| forecast_job.current_offset),
                )
            }),
            moves.map(|moves| (ScenarioName::Balanced, self.compute_offsets_after_moves(moves))),
            (unspread_count > 0).then(|| {
                (
                    ScenarioName::AllSpread,
                    self.collect_offsets(|forecast_job| {
                        forecast_job.auto_spread_offset.unwrap_or(forecast_job.current_offset)
                    }),
                )
            }),
        ];
        ForecastReport {
            from: Timestamp::from_seconds(self.time_range.start),
            to: Timestamp::from_seconds(self.time_range.end),
            jobs: count_jobs(|_| true),
            guessed: count_jobs(|forecast_job| forecast_job.profile.uses_default_duration),
            unspread: unspread_count,
            moves: moves.map(<[OffsetMove]>::len),
            scenarios: scenarios
                .into_iter()
                .flatten()
                .map(|(name, offsets)| self.build_scenario(name, &offsets))
                .collect(),
        }
    }

    pub fn build_scenario(&self, placement: ScenarioName, offsets: &[i64]) -> PlacementScenario {
        let (launches, peaks) = self.compute_launch_load(offsets);
        let starts = self.dependencies.compute_start_offsets(offsets);
        let (mut pools, mut waits_by_pool) = (Vec::new(), HashMap::new());
        for (pool, tasks) in self.group_tasks_by_pool(&starts) {
            let (load, waits) = self.compute_pool_load(pool, &tasks);
            waits_by_pool
                .extend(pool.filter(|_| load.queued_minutes > 0).map(|pool| (pool, waits)));
            pools.push(load);
        }
        let compute_utilization = |load: &PoolLoad| {
            load.limit.map(|limit| 1_000 * load.slots.peak / i64::from(limit.max(1)))
        };
        pools.sort_by_key(|load| Reverse((load.longest_wait_seconds, compute_utilization(load))));
        pools.truncate(MAX_REPORTED_POOLS);

        let team_jobs =
            self.jobs.iter().zip(starts).filter(|(forecast_job, _)| forecast_job.is_in_team);
        let mut late_runs: Vec<_> = team_jobs
            .filter_map(|(forecast_job, start)| {
                let times = self.time_range.clone();
                self.predict_deadline_miss(forecast_job, start, times, &waits_by_pool)
            })
            .collect();
        let late_jobs = late_runs.len();
        late_runs.sort_by_key(|late_run| Reverse(late_run.late_by_seconds));
        late_runs.truncate(MAX_REPORTED_LATE_JOBS);
        PlacementScenario { placement, launches, peaks, pools, late_jobs, late: late_runs }
    }

    /// `starts` contains the delay from a scheduled time to the start of the run, for each job.
    pub fn group_tasks_by_pool(
        &self,
        starts: &[i64],
    ) -> BTreeMap<Option<&PoolName>, Vec<ScheduledTask<'_>>> {
        let mut by_pool = BTreeMap::<_, Vec<ScheduledTask>>::new();
        for (forecast_job, start) in self.jobs.iter().zip(starts) {
            for task in &forecast_job.profile.tasks {
                by_pool.entry(task.pool).or_default().push((
                    forecast_job,
                    task,
                    start + task.start,
                ));
            }
        }
        by_pool
    }

    pub fn count_launches_by_minute(&self, offsets: &[i64]) -> Vec<i64> {
        let mut deltas = LoadDeltas::default();
        self.jobs.iter().zip(offsets).for_each(|(forecast_job, &offset)| {
            deltas.add_delta(forecast_job.schedule_index, offset, 1)
        });
        deltas.sum_load_by_minute(self)
    }

    fn compute_launch_load(&self, offsets: &[i64]) -> (LoadSeries, Vec<LoadPeak>) {
        let (iter_job_offsets, minutes) =
            (|| self.jobs.iter().zip(offsets), self.count_launches_by_minute(offsets));
        let mut sorted_minutes: Vec<_> =
            minutes.iter().zip((self.time_range.start..).step_by(MINUTE as usize)).collect();
        sorted_minutes.sort_unstable_by_key(|&(launches, at)| (Reverse(launches), at));
        let series = LoadSeries {
            peak: *sorted_minutes[0].0,
            peak_at: Timestamp::from_seconds(sorted_minutes[0].1),
            mean: minutes.iter().sum::<i64>() as f64 / minutes.len() as f64,
            points: minutes
                .chunks((get_bucket_seconds(&self.time_range) / MINUTE) as usize)
                .filter_map(|bucket| bucket.iter().max().copied())
                .collect(),
        };

        // Peaks at the same time on different days count as one peak.
        let mut peaks: Vec<LoadPeak> = Vec::new();
        for (&size, at) in
            sorted_minutes.into_iter().take_while(|&(&launches, _)| launches as f64 > series.mean)
        {
            if peaks.len() < MAX_REPORTED_PEAKS
                && peaks.iter().all(|peak| (at - peak.at.as_seconds()) % DAY != 0)
            {
                let compute_contribution = |(forecast_job, offset): (_, &i64)| {
                    (
                        forecast_job,
                        self.get_scheduled_times_in_range(
                            forecast_job,
                            at - offset..at - offset + MINUTE,
                        )
                        .len() as i64,
                    )
                };
                peaks.push(build_load_peak(at, size, iter_job_offsets().map(compute_contribution)));
            }
        }
        (series, peaks)
    }

    /// Returns the requested slots, and the queue wait in seconds for each minute, which is empty if no limit applies.
    pub fn compute_pool_demand(
        &self,
        spec: Option<&PoolSpec>,
        tasks: &[ScheduledTask],
    ) -> (LoadTimeline, Vec<i64>) {
        let mut deltas = LoadDeltas::default();
        for &(forecast_job, task, start) in tasks {
            deltas.add_delta(forecast_job.schedule_index, start, task.slots);
            deltas.add_delta(forecast_job.schedule_index, start + task.duration, -task.slots);
        }
        let timeline = deltas.build_timeline(self);
        let slot_waits = spec.filter(|spec| timeline.peak > spec.slots.into()).map(|spec| {
            let requested_load = timeline
                .iter_segments(self.time_range.end)
                .map(|(times, level)| (times, level as f64));
            compute_queue_waits(requested_load, spec.slots.max(1).into(), &self.time_range)
        });
        let rate_waits = spec.and_then(|spec| spec.rate).map(|rate| {
            let mut starts = LoadDeltas::default();
            tasks.iter().for_each(|&(forecast_job, task, start)| {
                starts.add_delta(forecast_job.schedule_index, start, task.attempts)
            });
            let minutes = (self.time_range.start..)
                .step_by(MINUTE as usize)
                .zip(starts.sum_load_by_minute(self));
            let requested_load =
                minutes.map(|(at, starts)| (at..at + MINUTE, starts as f64 / MINUTE as f64));
            compute_queue_waits(
                requested_load,
                f64::from(rate.start_count) / rate.period.as_secs_f64(),
                &self.time_range,
            )
        });
        let merge_max =
            |a: Vec<i64>, b: Vec<i64>| a.into_iter().zip(b).map(|(a, b)| a.max(b)).collect();
        let waits = slot_waits.into_iter().chain(rate_waits).reduce(merge_max).unwrap_or_default();
        (timeline, waits)
    }

    /// Returns the pool's load, and the queue waits of [`Self::compute_pool_demand`].
    fn compute_pool_load(
        &self,
        pool: Option<&PoolName>,
        tasks: &[ScheduledTask],
    ) -> (PoolLoad, Vec<i64>) {
        let spec = pool.and_then(|pool| self.forecast.pools.get(pool));
        let (timeline, waits) = self.compute_pool_demand(spec, tasks);
        let at = timeline.peak_at;
        let contributions = tasks.chunk_by(|a, b| std::ptr::eq(a.0, b.0)).map(|tasks| {
            let count_used_slots = |&(forecast_job, task, start): &ScheduledTask| {
                task.slots
                    * self
                        .get_scheduled_times_in_range(
                            forecast_job,
                            at - start - task.duration + 1..at - start + 1,
                        )
                        .len() as i64
            };
            (tasks[0].0, tasks.iter().map(count_used_slots).sum())
        });
        let load = PoolLoad {
            pool: pool.cloned(),
            limit: spec.map(|spec| spec.slots),
            slots: build_load_series(&timeline, &self.time_range),
            peak: build_load_peak(at, timeline.peak, contributions),
            queued_minutes: waits.iter().filter(|&&wait| wait > 0).count(),
            longest_wait_seconds: waits.iter().copied().max().unwrap_or(0),
        };
        (load, waits)
    }

    /// Estimates the job's largest deadline overrun in `scheduled_times`, assuming that its tasks are last in their pools' queues.
    pub fn predict_deadline_miss(
        &self,
        forecast_job: &ForecastJob,
        start: i64,
        scheduled_times: Range<i64>,
        waits_by_pool: &HashMap<&PoolName, Vec<i64>>,
    ) -> Option<LateRun> {
        let overrun = start + forecast_job.profile.duration
            - forecast_job.job.spec.deadline?.as_secs() as i64;
        let queued_tasks: Vec<_> = forecast_job
            .profile
            .tasks
            .iter()
            .filter_map(|task| Some((task, waits_by_pool.get(task.pool?)?)))
            .collect();
        let compute_wait = |time: i64| {
            let compute_task_wait = |&(task, waits): &(&'_ TaskSlotUsage, &Vec<i64>)| {
                let get_wait_at = |second: i64| {
                    waits.get(
                        ((time + start + task.start + second - self.time_range.start) / MINUTE)
                            as usize,
                    )
                };
                (
                    get_wait_at(0).max(get_wait_at(task.duration)).copied().unwrap_or(0),
                    task.pool.cloned(),
                )
            };
            queued_tasks
                .iter()
                .map(compute_task_wait)
                .filter(|(wait, _)| *wait > 0)
                .max()
                .unwrap_or_default()
        };
        let times = self
            .get_scheduled_times_in_range(forecast_job, scheduled_times)
            .iter()
            .take(if queued_tasks.is_empty() { 1 } else { usize::MAX });
        let (time, (wait, pool)) = times
            .map(|&time| (time, compute_wait(time)))
            .min_by_key(|(_, (wait, _))| Reverse(*wait))?;
        let (job, scheduled_at) = (forecast_job.job.name.clone(), Timestamp::from_seconds(time));
        (overrun + wait > 0).then_some(LateRun {
            job,
            scheduled_at,
            late_by_seconds: overrun + wait,
            pool,
        })
    }
}

fn get_bucket_seconds(span: &Range<i64>) -> i64 {
    MINUTE
        * match (span.end - span.start) / DAY {
            ..=7 => 15,
            8..=31 => 60,
            _ => 240,
        }
}

fn build_load_series(timeline: &LoadTimeline, span: &Range<i64>) -> LoadSeries {
    let get_bucket_index = |time: i64| ((time - span.start) / get_bucket_seconds(span)) as usize;
    let mut points = vec![0; get_bucket_index(span.end)];
    for (times, level) in timeline.iter_segments(span.end) {
        points[get_bucket_index(times.start)..=get_bucket_index(times.end - 1)]
            .iter_mut()
            .for_each(|point| *point = level.max(*point));
    }
    LoadSeries {
        peak: timeline.peak,
        peak_at: Timestamp::from_seconds(timeline.peak_at),
        mean: timeline.mean.max(0.0),
        points,
    }
}

fn build_load_peak<'a>(
    at: i64,
    size: i64,
    contributions: impl Iterator<Item = (&'a ForecastJob<'a>, i64)>,
) -> LoadPeak {
    let mut contributions: Vec<_> = contributions
        .filter(|&(forecast_job, contribution)| contribution > 0 && forecast_job.is_in_team)
        .collect();
    contributions.sort_by_key(|&(forecast_job, contribution)| {
        Reverse((contribution, forecast_job.auto_spread_offset.is_some()))
    });
    LoadPeak {
        at: Timestamp::from_seconds(at),
        size,
        jobs: contributions.len(),
        unspread: contributions
            .iter()
            .filter(|(forecast_job, _)| forecast_job.auto_spread_offset.is_some())
            .count(),
        top_jobs: contributions
            .iter()
            .take(MAX_TOP_JOBS)
            .map(|(forecast_job, _)| forecast_job.job.name.clone())
            .collect(),
    }
}
