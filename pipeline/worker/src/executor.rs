//! The interface between the worker and the executors that run its attempts.

use std::time::Duration;

use minicbor::{Decode, Encode};
use stagger_model::executor::{ExecutorStatus, ResourceClaim, WorkerCapabilities};
use stagger_model::work::{
    AttemptAssignment, AttemptId, AttemptReport, CleanupCandidate, StopReason,
};

/// The delay between SIGTERM and SIGKILL.
pub(crate) const TERMINATION_GRACE: Duration = Duration::from_secs(10);

/// Bounds how long a burst of events can delay a heartbeat.
pub(crate) const MAX_EVENTS_PER_READ: usize = 1_024;

/// The deadlines for stopping restartable attempts, which the leader reassigns after their lease expires.
/// Times are on the worker's monotonic clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct LeaseDeadlines {
    /// The time at which restartable attempts receive SIGTERM.
    #[n(0)]
    pub terminate_at: Duration,
    /// The time at which restartable attempts receive SIGKILL, and adoptable attempts may no longer be modified.
    #[n(1)]
    pub ends_at: Duration,
}

/// A command from the worker to its executors. `ConfirmClaim`, `Abandon` and `ResolveCleanup` apply only to adoptable attempts.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub enum ExecutorCommand {
    /// Updates the lease deadlines. This command precedes every `Start` in its batch.
    #[n(0)]
    RenewLease(#[n(0)] LeaseDeadlines),
    /// Starts the attempt, or adopts it from a previous worker.
    #[n(1)]
    Start(#[n(0)] AttemptAssignment),
    #[n(2)]
    Stop(#[n(0)] AttemptId, #[n(1)] StopReason),
    /// The claim is committed to the Raft log, so its resource may run the attempt.
    #[n(3)]
    ConfirmClaim(#[n(0)] AttemptId, #[n(1)] ResourceClaim),
    /// Stops tracking the attempt without modifying its resource, so that another worker can adopt it.
    #[n(4)]
    Abandon(#[n(0)] AttemptId),
    /// The leader's response for a cleanup candidate. Its resources may be deleted only if `is_finished`.
    #[n(5)]
    ResolveCleanup {
        #[n(0)]
        candidate: CleanupCandidate,
        #[n(1)]
        is_finished: bool,
    },
}

#[derive(Debug, PartialEq, Eq, Encode, Decode)]
pub enum ExecutorEvent {
    #[n(0)]
    StatusChanged(#[n(0)] AttemptId, #[n(1)] ExecutorStatus),
    #[n(1)]
    Finished(#[n(0)] Box<AttemptReport>),
    /// The executor found resources of an attempt that it is not tracking, and expects a `ResolveCleanup` command.
    #[n(2)]
    CleanupRequested(#[n(0)] CleanupCandidate),
}

/// A failure that stops the worker. The failure of one attempt is an [`ExecutorEvent::Finished`] instead.
pub(crate) type ExecutorError = Box<dyn std::error::Error + Send + Sync>;

/// Runs the attempts of one variant of [`ExecutorSpec`](stagger_model::executor::ExecutorSpec).
pub(crate) trait Executor: Send + Sized {
    /// Adds the requirements that this executor satisfies to `capabilities`.
    fn add_capabilities(&self, capabilities: &mut WorkerCapabilities);

    /// Every executor receives every command, and ignores the commands for the attempts of other executors.
    fn execute_commands(&mut self, commands: &[ExecutorCommand])
    -> impl Future<Output = ()> + Send;

    /// Waits for the next batch of events. Must be cancel-safe.
    fn receive_events(
        &mut self,
    ) -> impl Future<Output = Result<Vec<ExecutorEvent>, ExecutorError>> + Send;

    /// Waits for the deletions that `ResolveCleanup` commands have started. Called before a drained worker exits.
    fn wait_for_cleanup(&mut self) -> impl Future<Output = ()> + Send {
        async {}
    }

    /// Kills the attempts that are not adoptable. Called after any executor has failed.
    fn kill_attempts(self) -> impl Future<Output = ()> + Send {
        async {}
    }
}

/// Combines two executors with static dispatch, so that no call allocates a future. Tuples can be nested.
impl<A: Executor, B: Executor> Executor for (A, B) {
    fn add_capabilities(&self, capabilities: &mut WorkerCapabilities) {
        self.0.add_capabilities(capabilities);
        self.1.add_capabilities(capabilities);
    }

    async fn execute_commands(&mut self, commands: &[ExecutorCommand]) {
        self.0.execute_commands(commands).await;
        self.1.execute_commands(commands).await;
    }

    async fn receive_events(&mut self) -> Result<Vec<ExecutorEvent>, ExecutorError> {
        tokio::select! {
            events = self.0.receive_events() => events,
            events = self.1.receive_events() => events,
        }
    }

    async fn wait_for_cleanup(&mut self) {
        tokio::join!(self.0.wait_for_cleanup(), self.1.wait_for_cleanup());
    }

    async fn kill_attempts(self) {
        tokio::join!(self.0.kill_attempts(), self.1.kill_attempts());
    }
}
