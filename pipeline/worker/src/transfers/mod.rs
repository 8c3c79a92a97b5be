//! Delays the start of an attempt until its large inputs are on this worker, and its report until its large output is on the servers.
//!
//! The attempt stays leased during both transfers. Every other command and event passes through unchanged.

mod inputs;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use stagger_bus::{MessageBus, MessageCipher};
use stagger_model::executor::ClusterEpoch;
use stagger_model::inputs::InputsFile;
use stagger_model::work::{
    AttemptAssignment, AttemptId, AttemptReport, ExitStatus, RunId, StopReason,
};
use stagger_system::get_current_time;
use tokio::sync::{OnceCell, Semaphore};
use tokio::task::{AbortHandle, JoinSet, spawn_blocking};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use self::inputs::PreparedInputs;
use crate::blobs::BlobClient;
use crate::executor::{ExecutorCommand, ExecutorEvent};
use crate::task_files::TaskFileDirectory;

/// Bounds the worker's memory, because a transfer holds a whole output, or all inputs of a task. Uploads and downloads each have
/// this limit, so that a download that waits for a missing blob delays no report.
const MAX_CONCURRENT_TRANSFERS: usize = 2;
/// The time for which the upload of a cancelled attempt continues. It covers a failover, so that a success is not discarded.
const CANCELLED_UPLOAD_TIMEOUT: Duration = Duration::from_secs(10);
/// The inputs that are retained while no attempt uses them, so that the next item of a task starts without a transfer.
const MAX_IDLE_INPUTS: usize = 4;

/// The cluster epoch, the run, and the revision in [`InputsFile::Deferred`].
type InputsKey = (ClusterEpoch, RunId, u64);
type SharedInputs = Arc<OnceCell<PreparedInputs>>;

struct TransferContext {
    bus: MessageBus,
    cipher: MessageCipher,
    blobs: BlobClient,
    files: TaskFileDirectory,
    download_permits: Semaphore,
    upload_permits: Semaphore,
}

enum TransferResult {
    Downloaded(Box<AttemptAssignment>, Result<(), String>),
    Uploaded(Box<AttemptReport>),
}

pub(crate) struct TransferQueue {
    context: Arc<TransferContext>,
    transfers: JoinSet<TransferResult>,
    /// The attempts whose `Start` no executor has received.
    delayed_attempts: BTreeMap<AttemptId, AbortHandle>,
    /// The delayed attempts whose inputs are ready. They start after the next lease renewal.
    ready_assignments: Vec<AttemptAssignment>,
    /// The least recently used inputs are first.
    cached_inputs: VecDeque<(InputsKey, SharedInputs)>,
    inputs_by_attempt: BTreeMap<AttemptId, SharedInputs>,
    /// The attempts whose report waits for its upload.
    upload_cancellations: BTreeMap<AttemptId, CancellationToken>,
    cancelled_upload_timeout: Duration,
}

impl TransferQueue {
    pub fn new(bus: MessageBus, cipher: MessageCipher, data_directory: &std::path::Path) -> Self {
        let blobs = BlobClient::new(bus.clone(), cipher.clone(), data_directory);
        let files = TaskFileDirectory::from_data_directory(data_directory);
        files.remove_files();
        let [download_permits, upload_permits] = [MAX_CONCURRENT_TRANSFERS; 2].map(Semaphore::new);
        Self {
            context: Arc::new(TransferContext {
                bus,
                cipher,
                blobs,
                files,
                download_permits,
                upload_permits,
            }),
            transfers: JoinSet::new(),
            delayed_attempts: BTreeMap::new(),
            ready_assignments: Vec::new(),
            cached_inputs: VecDeque::new(),
            inputs_by_attempt: BTreeMap::new(),
            upload_cancellations: BTreeMap::new(),
            cancelled_upload_timeout: CANCELLED_UPLOAD_TIMEOUT,
        }
    }

    /// Removes each `Start` whose inputs are not ready from `commands`, and adds those that have become ready.
    /// Returns the delayed attempts that `commands` stop, which have not started and never will.
    pub fn intercept_commands(&mut self, commands: &mut Vec<ExecutorCommand>) -> Vec<AttemptId> {
        let mut released_ids = Vec::new();
        commands.retain_mut(|command| match command {
            ExecutorCommand::Start(assignment) => self.complete_or_delay_assignment(assignment),
            ExecutorCommand::Stop(id, StopReason::Cancel)
                if let Some(cancellation) = self.upload_cancellations.get(id) =>
            {
                cancellation.cancel();
                false
            }
            ExecutorCommand::Stop(id, _) | ExecutorCommand::Abandon(id) => {
                let is_released = self.release_attempt(*id);
                released_ids.extend(is_released.then_some(*id));
                !is_released
            }
            _ => true,
        });
        if matches!(commands.first(), Some(ExecutorCommand::RenewLease(_))) {
            for assignment in self.ready_assignments.drain(..) {
                self.delayed_attempts.remove(&assignment.id);
                commands.push(ExecutorCommand::Start(assignment));
            }
        }
        released_ids
    }

    /// Cancels the start of attempt `id`. Returns `false` unless the attempt was delayed.
    pub fn release_attempt(&mut self, id: AttemptId) -> bool {
        let Some(download) = self.delayed_attempts.remove(&id) else { return false };
        download.abort();
        self.ready_assignments.retain(|assignment| assignment.id != id);
        self.inputs_by_attempt.remove(&id);
        true
    }

    /// Returns whether `assignment` can start now.
    fn complete_or_delay_assignment(&mut self, assignment: &mut AttemptAssignment) -> bool {
        let Some(&InputsFile::Deferred { revision }) = assignment.inputs_file.as_deref() else {
            return true;
        };
        // The resource of an adopted attempt already has its inputs.
        if assignment.executor_status.claim.is_some() {
            assignment.inputs_file = None;
            return true;
        }
        let (id, context) = (assignment.id, self.context.clone());
        let inputs = self.get_shared_inputs((assignment.cluster_epoch, id.key.run, revision));
        // A pod has its own copy of the inputs.
        if !assignment.process.executor.to_requirement().is_adoptable() {
            self.inputs_by_attempt.insert(id, inputs.clone());
        }
        if inputs.get().is_some_and(|inputs| inputs.complete_assignment(assignment).is_ok()) {
            return true;
        }
        let mut assignment = Box::new(assignment.clone());
        let download = self.transfers.spawn(async move {
            let prepare_inputs = || inputs::prepare_inputs(&context, &assignment, revision);
            let result = inputs.get_or_try_init(prepare_inputs).await;
            let result = result.and_then(|inputs| inputs.complete_assignment(&mut assignment));
            TransferResult::Downloaded(assignment, result)
        });
        self.delayed_attempts.insert(id, download);
        false
    }

    fn get_shared_inputs(&mut self, key: InputsKey) -> SharedInputs {
        let index = self.cached_inputs.iter().rposition(|(other_key, _)| *other_key == key);
        let entry = index.and_then(|index| self.cached_inputs.remove(index));
        let inputs = entry.map_or_default(|(_, inputs)| inputs);
        let is_idle = |(_, inputs): &(_, SharedInputs)| Arc::strong_count(inputs) == 1;
        while self.cached_inputs.iter().filter(|entry| is_idle(entry)).count() >= MAX_IDLE_INPUTS
            && let Some(index) = self.cached_inputs.iter().position(is_idle)
        {
            self.cached_inputs.remove(index);
        }
        self.cached_inputs.push_back((key, inputs.clone()));
        inputs
    }

    /// Removes the reports that name a blob from `events`, and starts their uploads.
    pub fn intercept_events(&mut self, events: &mut Vec<ExecutorEvent>) {
        events.retain(|event| {
            let ExecutorEvent::Finished(report) = event else { return true };
            self.inputs_by_attempt.remove(&report.id);
            let has_blob = report.list_blob_ids().next().is_some();
            if has_blob {
                self.start_upload(report.clone());
            }
            !has_blob
        });
    }

    fn start_upload(&mut self, mut report: Box<AttemptReport>) {
        let (context, timeout) = (self.context.clone(), self.cancelled_upload_timeout);
        let cancellation = self.upload_cancellations.entry(report.id).or_default().clone();
        self.transfers.spawn(async move {
            let result = tokio::select! {
                result = context.upload_output(report.id) => result.map_err(|error| error.to_string()),
                () = cancellation.cancelled().then(|()| sleep(timeout)) => {
                    context.files.remove_output(report.id);
                    Err("the attempt was cancelled before the servers accepted it".into())
                }
            };
            if let Err(error) = result {
                report.output = Some(Err(format!("cannot store the output: {error}")));
            }
            TransferResult::Uploaded(report)
        });
    }

    /// Waits for the next transfer to end. Returns the report of a finished attempt, or `None` if an attempt has become ready
    /// for [`Self::intercept_commands`]. Cancel-safe.
    pub async fn receive_report(&mut self) -> Option<Box<AttemptReport>> {
        loop {
            let (task_id, result) = match self.transfers.join_next_with_id().await {
                None => std::future::pending().await,
                Some(Ok(completion)) => completion,
                Some(Err(error)) if error.is_cancelled() => continue,
                Some(Err(error)) => std::panic::resume_unwind(error.into_panic()),
            };
            match result {
                TransferResult::Uploaded(report) => {
                    self.upload_cancellations.remove(&report.id);
                    return Some(report);
                }
                // The attempt was released after its download had ended.
                TransferResult::Downloaded(assignment, _)
                    if self.delayed_attempts.get(&assignment.id).map(AbortHandle::id)
                        != Some(task_id) => {}
                TransferResult::Downloaded(assignment, Ok(())) => {
                    self.ready_assignments.push(*assignment);
                    return None;
                }
                TransferResult::Downloaded(assignment, Err(error)) => {
                    self.release_attempt(assignment.id);
                    let exit = ExitStatus::StartFailed(error);
                    let report = AttemptReport::new(assignment.id, get_current_time(), exit);
                    return Some(AttemptReport { log_bytes: Some(0), ..report }.into());
                }
            }
        }
    }
}

impl TransferContext {
    async fn upload_output(&self, id: AttemptId) -> Result<(), crate::executor::ExecutorError> {
        let _permit = self.upload_permits.acquire().await?;
        let files = self.files.clone();
        let contents = spawn_blocking(move || files.take_output(id)).await??;
        self.blobs.upload_blob(id.key, contents.into()).await?;
        Ok(())
    }
}
