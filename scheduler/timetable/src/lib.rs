//! Computes launch times: cron schedules, spread offsets and due launches.
//!
//! [`Timetable`] is replicated state, and does not evaluate calendars or time zones. Each server derives a [`DueIndex`]
//! from the timetable. The index produces the [`ScheduleDecision`]s that the leader appends to the log.

mod calendar;
mod catchup;
mod decision;
mod definition_index;
mod dependency_graph;
mod due;
mod due_queue;
pub mod forecast;
mod former_time;
mod hash;
mod interning;
mod job;
mod local_time;
mod plan;
mod schedule;
mod table;
mod window;

pub use decision::{ScheduleAction, ScheduleDecision};
pub use definition_index::{
    DefinitionMemoryUsage, JOB_BYTES, SMALL_DEFINITION_BYTES, TeamMemoryUsage,
};
pub use dependency_graph::{DependencyGraph, JobEdge, JobEdgeCache, JobEdgeIndex, truncate_edges};
pub use due::DueIndex;
pub use former_time::ScheduledInterval;
pub use interning::intern_edit_specs;
pub use job::{DefinitionSource, JobId, ScheduledJob};
pub use local_time::{DayBoundary, parse_time};
pub use plan::{
    ScheduleOccurrence, SchedulePlan, SchedulePlanner, ScheduleSpecError, resolve_time_zone,
};
pub use schedule::CronParseError;
pub use table::{Timetable, TimetableEdit};
pub use window::UpstreamScope;
