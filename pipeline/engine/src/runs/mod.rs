//! The open runs: their task graphs, their admission and their upstream dependencies.

mod alerts;
mod amendment;
mod branching;
mod graph;
mod item_numbering;
mod launch;
mod memory;
mod pipeline_index;
mod previous_task;
mod rows;
mod run;
mod store;
mod stragglers;
mod task_inputs;
mod task_progress;
mod teardown;
mod time_ranges;
mod timeouts;
mod upstream;

pub(crate) use alerts::FailureAlertState;
pub(crate) use graph::{ItemOutcome, TaskOutcome, TaskStartResult};
pub(crate) use memory::estimate_item_bytes;
pub(crate) use run::{OpenRun, RunAdmissionState};
pub(crate) use store::RunStore;
pub(crate) use task_progress::TaskPhase;
pub(crate) use upstream::{UnmetDependency, UpstreamOutcomes, find_span};

pub use amendment::{
    AmendedPipeline, ItemSelection, MarkSpec, MarkTarget, OpenRunView, OpenTaskView, RunAmendment,
    SelectedItem, TaskStage,
};
pub use item_numbering::{ItemNumbering, ItemNumbers};
pub use launch::{RerunSpec, RetainedTaskState, RunLaunchSpec, UnsuccessfulItems};
pub use memory::{MAX_OPEN_RUN_BYTES, RunMemoryClass, RunMemoryUsage, estimate_run_bytes};
pub use run::RunArguments;
pub(crate) use task_inputs::InputContext;
