use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use jiff::civil::Date;
use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};

use crate::{NotifyRule, Pipeline, Timestamp, format, format_duration, keywords};

/// A job definition from a job file, with all defaults applied.
///
/// It is stored as CBOR. The serde implementations let a test visit every field, to verify that each has a key and a diff.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, Encode, Decode)]
#[cbor(context_bound = "format::SharingContext")]
pub struct JobSpec {
    #[n(0)]
    pub timing: ScheduleSpec,
    #[n(1)]
    pub catchup: CatchupPolicy,
    #[n(2)]
    pub grace: Duration,
    #[n(3)]
    pub overlap: OverlapPolicy,
    #[n(4)]
    pub max_backlog: u32,
    /// The maximum time from a launch's scheduled time to its success.
    #[n(5)]
    pub deadline: Option<Duration>,
    /// Enables per-job series in `/metrics`. Setting `deadline` also enables them.
    #[n(6)]
    pub metrics: bool,
    /// Adding this key pauses the job, and removing the key resumes the job.
    #[n(7)]
    pub paused: bool,
    #[n(8)]
    pub notify: Box<[NotifyRule]>,
    #[n(9)]
    pub on_message: Option<Box<MessageTrigger>>,
    /// `None` if the launch is only published to the stream.
    #[cbor(n(10), with = "format::shared")]
    pub pipeline: Option<Arc<Pipeline>>,
    /// The value of `apply --source`, which is not a key of a job file. `Arc<String>` is half the size of `Arc<str>`.
    #[serde(skip)]
    #[cbor(n(11), with = "format::shared")]
    pub source: Option<Arc<String>>,
    /// `None` if it is empty.
    #[cbor(n(12), default, with = "format::shared")]
    pub metadata: Option<Arc<crate::Metadata>>,
}

impl Default for JobSpec {
    fn default() -> Self {
        Self {
            timing: ScheduleSpec::default(),
            catchup: CatchupPolicy::All,
            grace: Duration::from_secs(60),
            overlap: OverlapPolicy::Queue,
            max_backlog: 100,
            deadline: None,
            metrics: false,
            paused: false,
            notify: Box::default(),
            on_message: None,
            pipeline: None,
            source: None,
            metadata: None,
        }
    }
}

impl JobSpec {
    /// Returns a copy of `notify` for a launch to record, or `None` if it is empty.
    pub fn copy_notify_rules(&self) -> Option<Arc<[NotifyRule]>> {
        (!self.notify.is_empty()).then(|| self.notify.clone().into())
    }

    pub fn depends_on_previous_task(&self) -> bool {
        self.pipeline.as_ref().is_some_and(|pipeline| pipeline.depends_on_previous_task())
    }

    pub fn get_max_active_runs(&self) -> Option<u32> {
        self.pipeline.as_ref()?.get_max_active_runs()
    }

    pub fn depends_on_previous_run(&self) -> bool {
        self.pipeline.as_ref().is_some_and(|pipeline| pipeline.depends_on_previous_run())
    }
}

/// The job settings that determine launch times.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, Encode, Decode)]
#[cbor(context_bound = "format::SharingContext")]
pub struct ScheduleSpec {
    /// Empty if the job launches only by trigger.
    #[n(0)]
    pub schedules: Box<[Box<str>]>,
    /// An IANA time zone name. `None` means UTC.
    #[n(1)]
    pub timezone: Option<Box<str>>,
    #[n(2)]
    pub spread: Option<SpreadWindow>,
    #[cbor(n(3), with = "format::shared")]
    pub calendar: Option<Arc<ScheduleCalendar>>,
}

impl ScheduleSpec {
    pub fn get_timezone(&self) -> &str {
        self.timezone.as_deref().unwrap_or("UTC")
    }

    /// Returns whether `other` differs at most in its spread and its calendar.
    pub fn has_same_cron_times(&self, other: &Self) -> bool {
        self.schedules == other.schedules && self.timezone == other.timezone
    }

    /// Joins all schedules with ` | `. Returns `None` if `schedules` is empty.
    pub fn format_schedules(&self) -> Option<String> {
        (!self.schedules.is_empty()).then(|| self.schedules.join(" | "))
    }
}

/// The time window after the scheduled time in which a launch is placed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, Encode, Decode)]
pub enum SpreadWindow {
    /// The shortest interval between scheduled times, capped at one day.
    #[n(0)]
    Auto,
    #[n(1)]
    Seconds(#[n(0)] u32),
}

impl fmt::Display for SpreadWindow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Auto => f.write_str("auto"),
            Self::Seconds(window) => {
                f.write_str(&format_duration(Duration::from_secs(window.into())))
            }
        }
    }
}

keywords! {
    /// Selects which scheduled times still launch when they are later than the job's `grace`.
    #[derive(Encode, Decode)]
    pub enum CatchupPolicy as "Catchup" {
        #[n(0)]
        All,
        #[n(1)]
        Latest,
        #[n(2)]
        None,
    }
}

keywords! {
    /// Selects how a launch is handled while an earlier run of the same job is active.
    #[derive(Encode, Decode)]
    pub enum OverlapPolicy as "Overlap" {
        #[n(0)]
        Queue,
        #[n(1)]
        Skip,
        #[n(2)]
        Allow,
        #[n(3)]
        Replace,
    }
}

/// The time range in which a schedule applies, and its excluded dates.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, Encode, Decode)]
pub struct ScheduleCalendar {
    /// `start` and `end` are both inclusive.
    #[n(0)]
    pub start: Option<Timestamp>,
    #[n(1)]
    pub end: Option<Timestamp>,
    /// Excluded dates in the job's time zone, sorted in ascending order.
    #[cbor(n(2), with = "format::foreign")]
    pub except: Box<[Date]>,
    #[n(3)]
    pub shift: Option<ShiftDirection>,
}

keywords! {
    /// The direction in which a time on an excluded date moves to the nearest weekday that is not excluded.
    #[derive(Encode, Decode)]
    pub enum ShiftDirection {
        #[n(0)]
        Earlier,
        #[n(1)]
        Later,
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, Encode, Decode)]
pub struct MessageTrigger {
    #[n(0)]
    pub subject: Box<str>,
    #[n(1)]
    pub signed: bool,
    /// Whether jobs of other teams that also set `shared` may receive the same messages.
    #[cbor(n(2), default)]
    pub shared: bool,
}

impl MessageTrigger {
    /// NATS closes the connection of a client whose protocol line exceeds `max_control_line`, which is 4,096 bytes by default and can
    /// be lower. Subjects in use rarely exceed 100 bytes.
    pub const MAX_SUBJECT_BYTES: usize = 255;
}
