//! The blockers in the responses of `/jobs/{job}/why` and `/runs/{launch}/why`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stagger_model::{JobName, LaunchName, PoolName, TaskName, Team, WorkerLabels};

/// A cause outside a run that prevents some of its tasks from starting.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Blocker {
    #[serde(flatten)]
    pub kind: BlockerKind,
    pub reason: String,
    /// The first task that it blocks.
    pub task: TaskName,
    /// The number of tasks that it blocks.
    pub task_count: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum BlockerKind {
    /// An upstream run that is open or has failed, or another run of the same job.
    Run {
        launch: LaunchName,
        team: Team,
    },
    /// An upstream job whose awaited run has not launched.
    Job {
        job: JobName,
        team: Team,
    },
    Pool {
        pool: PoolName,
    },
    /// No worker that has these labels and meets the task's other requirements has a free slot.
    Worker {
        labels: WorkerLabels,
    },
}
