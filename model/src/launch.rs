use minicbor::{Decode, Encode};

use crate::{JobName, LaunchName, Timestamp, UpstreamDependency, keywords};

keywords! {
    #[derive(Encode, Decode)]
    pub enum LaunchCause {
        #[n(0)]
        Schedule,
        /// Launched later than the job's `grace`.
        #[n(1)]
        Catchup,
        #[n(2)]
        Trigger,
        #[n(3)]
        Message,
        #[n(4)]
        Backfill,
    }
}

keywords! {
    /// The source of a launch's offset: the job file, the hash of the job name, or `rebalance`.
    #[derive(Encode, Decode)]
    pub enum Placement {
        #[n(0)]
        Fixed,
        #[n(1)]
        Hashed,
        #[n(2)]
        Balanced,
    }
}

keywords! {
    #[derive(Encode, Decode)]
    pub enum SkipReason {
        #[n(0)]
        Paused,
        /// The launch was later than `grace`, and the `catchup` policy excluded it.
        #[n(1)]
        Late,
        /// The scheduled time is older than the newest `max_backlog` scheduled times, which were caught up.
        #[n(2)]
        Backlog,
        /// An earlier run was still active, and the job has `overlap: skip`.
        #[n(3)]
        Overlap,
        /// The job was removed between the scheduled time and the launch.
        #[n(4)]
        Removed,
        /// Scheduled after a backup was taken and before the restored cluster resumed.
        #[n(5)]
        Restored,
        /// Scheduled on a date in the job's `except` list.
        #[n(6)]
        Excepted,
        /// The run would have exceeded its team's share of the memory for open runs.
        #[n(7)]
        MemoryLimit,
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Launch {
    #[n(0)]
    pub name: LaunchName,
    #[n(1)]
    pub cause: LaunchCause,
    #[n(2)]
    pub placement: Placement,
    /// The scheduled time plus the spread offset.
    #[n(3)]
    pub planned_at: Timestamp,
    #[n(4)]
    pub launched_at: Timestamp,
}

/// Consecutive scheduled times that did not launch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SkippedLaunchRange {
    pub job: JobName,
    pub cause: LaunchCause,
    pub reason: SkipReason,
    pub placement: Placement,
    pub first: Timestamp,
    pub last: Timestamp,
    pub skipped_count: u64,
    /// The planned launch time of `first`.
    pub planned_at: Timestamp,
}

/// The time ranges of a run. The leader computes them, so replicas do not need to evaluate schedules.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct RunWindow {
    #[n(0)]
    pub interval: DataInterval,
    /// The scheduled times that the run depends on, in order: those of upstream jobs, and earlier times of the same job.
    /// An upstream job with no scheduled time that the run depends on is omitted.
    #[n(1)]
    pub upstream: Vec<(UpstreamDependency, ScheduledTimeRange)>,
}

/// A job's scheduled times from `first` to `last`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct ScheduledTimeRange {
    #[n(0)]
    pub first: Timestamp,
    #[n(1)]
    pub last: Timestamp,
}

/// The time range of the data that a run processes. The range ends at the launch's scheduled time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct DataInterval {
    #[n(0)]
    pub start: Timestamp,
    /// An offset from UTC at which `start` falls on the run's date, so replicas do not need a time zone database.
    #[n(1)]
    pub utc_offset_seconds: i32,
}

impl DataInterval {
    /// Returns the date of `start` in the job's time zone.
    pub fn get_start_date(&self) -> jiff::civil::Date {
        let local_seconds = self.start.as_seconds() + i64::from(self.utc_offset_seconds);
        jiff::tz::Offset::UTC.to_datetime(Timestamp::from_seconds(local_seconds).to_jiff()).date()
    }

    /// Returns the interval from `start` whose date is `date`, which may be of a time zone that the job no longer has.
    pub fn from_date(start: Timestamp, date: jiff::civil::Date) -> Self {
        let utc_date = Self { start, utc_offset_seconds: 0 }.get_start_date();
        Self { start, utc_offset_seconds: date.duration_since(utc_date).as_secs() as i32 }
    }
}
