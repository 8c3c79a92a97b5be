//! Looks up recent launches and the usage of pools.

use std::collections::BTreeMap;
use std::ops::{Bound, Range};

use foldhash::HashMap;
use stagger_model::lookup::LookupError;
use stagger_model::{
    JobName, Launch, LaunchCause, PoolName, PoolRow, SkippedLaunchRange, Timestamp,
};

use super::reader::HistoryReader;
use super::row_scan::{CountedPage, PageQuery, RowScan};
use super::selection::RowSelection;
use crate::aggregate::launch_rate::compute_launch_rate;
use crate::aggregate::pool_load::compute_pool_load;
use crate::aggregate::{AggregateContext, get_minute_start, to_epoch_minute};
use crate::decode::create_decode_error;
use crate::tables::{LAUNCHED, SKIPPED};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JobLaunchCount {
    pub job: JobName,
    pub launch_count: u64,
    /// The placement for a scheduled launch, or the cause for an unscheduled launch.
    /// If the job's launches have different values, this is the alphabetically greatest value.
    pub placement: &'static str,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PoolUsage {
    /// The minutes in which a job used or waited for slots, in ascending order.
    pub minutes: Vec<PoolMinuteUsage>,
    /// The usage of each job, in descending order of `slot_minutes`.
    pub jobs: Vec<JobPoolUsage>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PoolMinuteUsage {
    pub minute: Timestamp,
    pub peak_slots: u64,
    /// The mean number of attempts that were ready but not started.
    pub mean_queued: f64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct JobPoolUsage {
    pub job: JobName,
    pub slot_minutes: f64,
    pub queued_minutes: f64,
}

impl HistoryReader<'_> {
    /// Lists the pools of all teams, in order of name.
    pub fn list_pools(&self) -> Vec<PoolRow> {
        let mut pools: Vec<_> = self.snapshot.open_rows.iter_pools().collect();
        pools.sort_by(|a, b| a.pool.cmp(&b.pool));
        pools
    }

    /// Reads a page of the launches of `job` that are scheduled after `since`, in order of `planned_at`.
    pub fn read_launch_page(
        &self,
        job: &JobName,
        since: Option<Timestamp>,
        page: PageQuery,
    ) -> Result<CountedPage<Launch>, LookupError> {
        let selection = build_launch_outcome_selection(job, LAUNCHED, since);
        self.read_rows(|| {
            RowScan::read_counted_page(self, selection, (LAUNCHED, since), "planned_at", page)
        })
    }

    /// Reads a page of the skipped ranges of `job` that end after `since`, in order of their first scheduled time.
    pub fn read_skip_page(
        &self,
        job: &JobName,
        since: Option<Timestamp>,
        page: PageQuery,
    ) -> Result<CountedPage<SkippedLaunchRange>, LookupError> {
        let selection = build_launch_outcome_selection(job, SKIPPED, since);
        self.read_rows(|| {
            RowScan::read_counted_page(self, selection, (SKIPPED, since), "scheduled_at", page)
        })
    }

    /// Counts the launches in each minute that starts in `times`. Minutes before the first or after the last launch are omitted.
    pub fn count_launches_by_minute(
        &self,
        times: Range<Timestamp>,
    ) -> Result<Vec<(Timestamp, u64)>, LookupError> {
        let context = self.create_aggregate_context(&times, None, times.end);
        let minutes = self.read_rows(|| compute_launch_rate(&context))?.into_iter();
        Ok(minutes
            .map(|(minute, counts)| {
                (get_minute_start(minute), counts.iter().sum::<i64>().cast_unsigned())
            })
            .collect())
    }

    /// Counts each job's launches whose `launched_at` is in `times`, in descending order of count and then by job name.
    pub fn count_launches_by_job(
        &self,
        times: Range<Timestamp>,
    ) -> Result<Vec<JobLaunchCount>, LookupError> {
        let mut counts = HashMap::<JobName, (u64, &str)>::default();
        for launch in self
            .scan_records::<Launch>(RowSelection::default().with_time_filter("launched_at", times))
        {
            let Launch { name, cause, placement, .. } = launch?;
            let placement =
                if cause == LaunchCause::Schedule { placement.as_str() } else { cause.as_str() };
            let count = counts.entry(name.job).or_default();
            *count = (count.0 + 1, count.1.max(placement));
        }
        let mut counts: Vec<_> = counts
            .into_iter()
            .map(|(job, (launch_count, placement))| JobLaunchCount { job, launch_count, placement })
            .collect();
        counts.sort_unstable_by(|a, b| (b.launch_count, &a.job).cmp(&(a.launch_count, &b.job)));
        Ok(counts)
    }

    /// Computes the usage of `pool` in the minutes that start in `times`. Open attempts count until `now`.
    pub fn compute_pool_usage(
        &self,
        pool: &PoolName,
        times: Range<Timestamp>,
        now: Timestamp,
    ) -> Result<PoolUsage, LookupError> {
        self.read_rows(|| {
            let (mut usage, mut totals_by_job) =
                (PoolUsage::default(), BTreeMap::<_, (f64, f64)>::new());
            for row in compute_pool_load(&self.create_aggregate_context(&times, Some(pool), now))?
                .into_rows()
            {
                let minute = get_minute_start(row.minute);
                if usage.minutes.last().is_none_or(|last| last.minute != minute) {
                    let peak_slots = row.peak_slots.cast_unsigned();
                    usage.minutes.push(PoolMinuteUsage {
                        minute,
                        peak_slots,
                        mean_queued: row.pool_load.queued,
                    });
                }
                let totals = totals_by_job.entry(row.job).or_default();
                *totals = (totals.0 + row.job_load.in_use, totals.1 + row.job_load.queued);
            }
            for (job, (slot_minutes, queued_minutes)) in totals_by_job {
                let job = job.parse().map_err(|_| {
                    create_decode_error("job", &format!("{job:?} is not a valid job name"))
                })?;
                usage.jobs.push(JobPoolUsage { job, slot_minutes, queued_minutes });
            }
            usage.jobs.sort_by(|a, b| b.slot_minutes.total_cmp(&a.slot_minutes));
            Ok(usage)
        })
    }

    fn create_aggregate_context<'a>(
        &'a self,
        times: &Range<Timestamp>,
        pool: Option<&'a PoolName>,
        now: Timestamp,
    ) -> AggregateContext<'a> {
        let get_minute_before = |time: Timestamp| to_epoch_minute(time.as_micros() - 1);
        AggregateContext {
            source: self,
            minutes: get_minute_before(times.start) + 1..=get_minute_before(times.end),
            pool: pool.map(PoolName::as_str),
            now: now.as_micros(),
        }
    }
}

fn build_launch_outcome_selection<'a>(
    job: &'a JobName,
    outcome: &'a str,
    since: Option<Timestamp>,
) -> RowSelection<'a> {
    let times = (since.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded);
    RowSelection::from_job(job)
        .with_key_filter("outcome", Some(outcome))
        .with_time_filter("last_scheduled_at", times)
}
