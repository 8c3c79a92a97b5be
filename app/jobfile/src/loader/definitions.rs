//! The result of loading job files.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;
use jiff::civil::Date;
use stagger_model::{JobName, JobSpec};

use crate::diagnostics::SourcePosition;
use crate::keys::pool::PoolDefinition;

/// The source positions of a task's `pool` and `after` values, indexed by `ReferenceKind`.
pub(super) type ReferencePositions = [Option<SourcePosition>; 2];

#[derive(Clone, Copy)]
pub(super) enum ReferenceKind {
    Pool,
    After,
}

/// The loaded definitions. `jobs` and `pools` are in source order.
#[derive(Clone, Debug, Default)]
pub struct JobFileDefinitions {
    pub jobs: Vec<(JobName, Arc<JobSpec>)>,
    pub pools: Vec<PoolDefinition>,
    /// The dates of each named calendar.
    pub calendars: BTreeMap<String, BTreeSet<Date>>,
    /// The warnings about the structure of the files, which `jobs` and `pools` do not retain.
    pub file_warnings: Vec<String>,
    /// True if the files have no top-level section, not even an empty `jobs`.
    pub is_blank: bool,
    /// For each job that references a pool or another job: its file path, and the reference positions of each task.
    pub(super) link_positions: HashMap<JobName, (Arc<str>, Vec<ReferencePositions>)>,
}
