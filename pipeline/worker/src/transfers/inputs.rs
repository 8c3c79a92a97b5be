//! Downloads the outputs that a task reads, and builds its variables and its inputs file.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use stagger_bus::subject;
use stagger_model::blob::BlobKey;
use stagger_model::inputs::{
    INPUTS_FILE_VARIABLE, InputsFile, InputsPage, InputsRequest, MAX_INLINE_FILE_BYTES,
    MAX_TOTAL_BYTES, MAX_VARIABLE_BYTES, TaskInputs, UpstreamOutput,
};
use stagger_model::work::{AttemptAssignment, InputVariables};
use stagger_model::{InputReason, ItemMatching, TaskOutput, format};
use tempfile::TempPath;
use tokio::task::spawn_blocking;

use super::TransferContext;
use crate::task_files::{EMPTY_INPUTS, TaskFileDirectory};

/// Replaces a value that does not fit in the environment. It is one word, so a shell loop over the variable fails once.
const OVERSIZED_VALUE: &str = "STAGGER-ERROR:value-too-large:read-STAGGER_INPUTS_FILE";
/// The value of `STAGGER_INPUTS_FILE` in a pod whose inputs are too large. Opening it fails with an error that has this path.
const OVERSIZED_POD_FILE: &str = "/STAGGER-ERROR:inputs-too-large-for-a-pod";

/// A page takes milliseconds. A request is repeated after this time, because a failover may have lost it.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);
/// Separates the requests that fail before their timeout, as they do without a connection.
const RETRY_DELAY: Duration = Duration::from_millis(100);

/// The inputs that all attempts of a task share.
pub(super) struct PreparedInputs {
    /// Includes the run's parameters.
    variables: InputVariables,
    /// The size of each variable that has `OVERSIZED_VALUE`.
    oversized_variables: BTreeMap<String, usize>,
    file: TempPath,
    /// The contents of `file` if they fit in a pod's annotation, and otherwise their size.
    pod_file: Result<Box<str>, usize>,
}

/// The error string becomes the attempt's `reason`.
pub(super) async fn prepare_inputs(
    context: &TransferContext,
    assignment: &AttemptAssignment,
    revision: u64,
) -> Result<PreparedInputs, String> {
    let _permit = context.download_permits.acquire().await;
    let mut outputs = request_outputs(context, assignment, revision).await?;
    for upstream in &mut outputs {
        let Some(id) = upstream.find_required_blob() else { continue };
        let contents =
            context.blobs.fetch_blob(&BlobKey::from_job(&assignment.launch.job, id)).await;
        let contents = contents.map_err(|error| {
            format!("cannot read the output of task {}: {error}", upstream.task)
        })?;
        upstream.output = TaskOutput::from_blob(&contents);
    }
    let (assignment, files) = (assignment.clone(), context.files.clone());
    let build_inputs = move || PreparedInputs::from_outputs(&outputs, &assignment, &files);
    spawn_blocking(build_inputs).await.map_err(|error| error.to_string())?
}

/// Retries without a time limit. If the task has ended, the leader does not respond, and the worker releases the attempt.
async fn request_outputs(
    TransferContext { bus, cipher, .. }: &TransferContext,
    assignment: &AttemptAssignment,
    revision: u64,
) -> Result<Vec<UpstreamOutput>, String> {
    let (key, mut outputs, mut total_bytes) = (assignment.id.key, Vec::new(), 0_u64);
    loop {
        let request =
            InputsRequest { run: key.run, task: key.task, revision, offset: outputs.len() };
        let response = bus.send_request(cipher, subject::INPUTS.into(), request, REQUEST_TIMEOUT);
        let Ok::<InputsPage, _>(page) = response.await else {
            tokio::time::sleep(RETRY_DELAY).await;
            continue;
        };
        let page = page.ok_or_else(|| InputReason::InputsReplaced.to_string())?;
        if page.is_empty() {
            return Ok(outputs);
        }
        for upstream in &page {
            let inline_bytes = upstream.output.as_str().len() as u64;
            let blob_bytes = upstream.find_required_blob().map(|id| id.get_byte_count());
            total_bytes = total_bytes.saturating_add(blob_bytes.unwrap_or(inline_bytes));
        }
        (total_bytes <= MAX_TOTAL_BYTES).ok_or_else(|| {
            format!(
                "its inputs are at least {total_bytes} bytes, which exceeds the limit of {MAX_TOTAL_BYTES} bytes: \
                 write less data to STAGGER_OUTPUT, or set `inputs: none` if the task reads no output"
            )
        })?;
        outputs.extend(page);
    }
}

impl PreparedInputs {
    pub fn from_outputs(
        outputs: &[UpstreamOutput],
        assignment: &AttemptAssignment,
        files: &TaskFileDirectory,
    ) -> Result<Self, String> {
        let TaskInputs { variables, json } =
            TaskInputs::from_outputs(outputs, ItemMatching::Normalized)
                .map_err(|reason| reason.to_string())?;
        let json = json.as_deref().unwrap_or(EMPTY_INPUTS);

        let mut variables = Vec::from_iter(variables);
        variables.sort_by_key(|(_, value)| std::cmp::Reverse(value.len()));
        let mut byte_count =
            format::get_encoded_size(&variables) + format::get_encoded_size(&&*assignment.inputs);
        let mut oversized_variables = BTreeMap::new();
        for (name, value) in &mut variables {
            if byte_count > MAX_VARIABLE_BYTES && value.len() > OVERSIZED_VALUE.len() {
                byte_count -= value.len() - OVERSIZED_VALUE.len();
                oversized_variables.insert(name.clone(), value.len());
                *value = OVERSIZED_VALUE.into();
            }
        }
        if byte_count > MAX_VARIABLE_BYTES {
            let (task, max_bytes) = (assignment.task.clone(), MAX_VARIABLE_BYTES);
            return Err(InputReason::InputsTooLarge { task, byte_count, max_bytes }.to_string());
        }

        Ok(Self {
            variables: assignment.inputs.iter().cloned().chain(variables).collect(),
            oversized_variables,
            file: files
                .create_file(json)
                .map_err(|error| format!("cannot create the {INPUTS_FILE_VARIABLE}: {error}"))?,
            pod_file: (json.len() <= MAX_INLINE_FILE_BYTES).then(|| json.into()).ok_or(json.len()),
        })
    }

    /// Replaces [`InputsFile::Deferred`], unless the task names an input that it cannot receive.
    pub fn complete_assignment(&self, assignment: &mut AttemptAssignment) -> Result<(), String> {
        let process = &assignment.process;
        let mut references = process.iter_output_references();
        if let Some((name, byte_count)) = references
            .find_map(|reference| self.oversized_variables.get_key_value(reference.variable))
        {
            return Err(format!(
                "{name} is {byte_count} bytes, and does not fit in the limit of {} KiB for the variables of parameters and outputs: \
                 read it from ${INPUTS_FILE_VARIABLE}, or use `for_each`",
                MAX_VARIABLE_BYTES >> 10
            ));
        }
        drop(references);
        let file = match &self.pod_file {
            _ if process.executor.as_kubernetes().is_none() => {
                InputsFile::Path(self.file.to_string_lossy().into())
            }
            Ok(json) => InputsFile::Json(json.clone()),
            Err(byte_count) if process.names_inputs_file() => {
                return Err(format!(
                    "the {INPUTS_FILE_VARIABLE} is {byte_count} bytes, which exceeds the limit of {} KiB for a pod: \
                     use `for_each`, or pass a file's path",
                    MAX_INLINE_FILE_BYTES >> 10
                ));
            }
            Err(_) => InputsFile::Path(OVERSIZED_POD_FILE.into()),
        };
        (assignment.inputs, assignment.inputs_file) =
            (self.variables.clone(), Some(Arc::new(file)));
        Ok(())
    }
}
