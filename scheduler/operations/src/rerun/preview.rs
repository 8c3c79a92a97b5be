//! Describes a planned rerun, so that a user can review it and then commit exactly that plan.

use jiff::civil::Date;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stagger_engine::RetainedTaskState;
use stagger_model::{LaunchName, TaskName};
use xxhash_rust::xxh3::Xxh3Default;

use super::target::{RerunScope, RerunTarget};
use crate::error::RerunExclusion;
use crate::responses::{ReopenedRun, RerunResponse};

#[derive(Debug)]
pub struct RerunPreview {
    /// The value for a request's `expected_digest`.
    pub digest: String,
    /// In order of scheduled time.
    pub runs: Vec<PreviewedRun>,
    pub exclusions: Vec<RerunExclusion>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct PreviewedRun {
    pub launch: LaunchName,
    /// The value of `STAGGER_DATE`.
    #[schemars(with = "String")]
    pub date: Date,
    /// The tasks that run again, in dependency order.
    pub tasks: Vec<TaskName>,
    /// The number of items of `tasks` that have succeeded and do not run again.
    pub retained_item_count: usize,
    /// Whether the run is still open, so that `tasks` run again within its current try.
    pub is_open: bool,
}

impl PreviewedRun {
    pub(super) fn new(target: &RerunTarget, initial_states: &[RetainedTaskState]) -> Self {
        let tasks = target.pipeline.tasks.iter().zip(initial_states);
        let item_counts = tasks.filter(|(task, _)| task.for_each.is_some()).map(|(_, retained)| {
            let item_count: usize =
                retained.succeeded_items.iter().map(ExactSizeIterator::len).sum();
            let other_items = retained.unsuccessful_items.as_ref();
            item_count
                - other_items.map_or(0, |items| (items.failed_count + items.skipped_count) as usize)
        });
        Self {
            launch: target.run.record.launch.clone(),
            date: target.run.record.date,
            tasks: target.list_rerun_tasks(),
            retained_item_count: item_counts.sum(),
            is_open: target.open_run.is_some(),
        }
    }
}

impl From<RerunPreview> for RerunResponse {
    fn from(RerunPreview { runs, exclusions, .. }: RerunPreview) -> Self {
        let runs = runs.into_iter().map(|run| ReopenedRun {
            launch: run.launch,
            tasks: run.tasks,
            is_open: run.is_open,
        });
        Self {
            runs: runs.collect(),
            left_out: exclusions.iter().map(ToString::to_string).collect(),
        }
    }
}

/// Hashes the launch, the try and the rerun tasks of each target. The try number makes a digest valid for only one rerun.
pub(super) fn compute_digest(targets: &[&RerunTarget]) -> String {
    let mut hasher = Xxh3Default::new();
    for RerunTarget { run, pipeline, scopes, open_run, .. } in targets {
        // An open run keeps its try, so the generations that the rerun replaces take the place of the try number.
        for task in open_run.iter().flat_map(|run| &run.tasks) {
            hasher.update(&task.generation.to_le_bytes());
        }
        hasher.update(format!("\n{} {}", run.record.launch, run.record.try_number).as_bytes());
        for (task, scope) in pipeline.tasks.iter().zip(scopes) {
            // These bytes cannot occur in a task name, so they also separate the names.
            hasher.update(match scope {
                RerunScope::Skip => continue,
                RerunScope::UnfinishedItems => b"\x01",
                RerunScope::AllItems => b"\x02",
                RerunScope::SelectedItem => b"\x03",
            });
            hasher.update(task.name.as_str().as_bytes());
        }
    }
    format!("{:032x}", hasher.digest128())
}
