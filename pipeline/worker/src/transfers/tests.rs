//! Drives a [`TransferQueue`] with a scripted leader on the in-process bus.

use futures::StreamExt;
use stagger_bus::{RpcRequest, TokenSecret, subject};
use stagger_model::blob::{BlobError, BlobRequest, BlobResponse};
use stagger_model::executor::ExecutorSpec;
use stagger_model::inputs::{InputsPage, InputsRequest, UpstreamOutput};
use stagger_model::{TaskCommand, TaskOutput};
use tempfile::TempDir;

use super::*;
use crate::executor::LeaseDeadlines;
use crate::fixtures::build_assignment;

/// Starts a leader that sends one of `outputs` in each page, and has lost every blob.
async fn start_leader(outputs: Vec<TaskOutput>) -> (TransferQueue, TempDir) {
    let bus = MessageBus::create_in_process_bus();
    let cipher = TokenSecret::generate_random_secret().derive_cipher();
    let directory = TempDir::new().unwrap();
    let queue = TransferQueue::new(bus.clone(), cipher.clone(), directory.path());
    let mut input_requests = bus.subscribe_to_subject(subject::INPUTS.into()).await.unwrap();
    let mut blob_requests = bus.subscribe_to_subject(subject::BLOBS.into()).await.unwrap();
    tokio::spawn(async move {
        loop {
            tokio::select! {
                Some(message) = input_requests.next() => {
                    let call: RpcRequest<InputsRequest> = cipher.decrypt_message(subject::INPUTS, &message).unwrap();
                    let page = outputs.get(call.request.offset).cloned().map(|output| {
                        UpstreamOutput { task: "list".parse().unwrap(), is_from_item: false, item_key: None, output }
                    });
                    let page: InputsPage = Some(Vec::from_iter(page));
                    call.send_response(&bus, &cipher, &page).await;
                }
                Some(message) = blob_requests.next() => {
                    let call: RpcRequest<BlobRequest> = cipher.decrypt_message(subject::BLOBS, &message).unwrap();
                    call.send_response(&bus, &cipher, &BlobResponse::Failed(BlobError::Lost)).await;
                }
            }
        }
    });
    (queue, directory)
}

fn create_large_output() -> TaskOutput {
    format!("rows=7\nfile={}", "x".repeat(MAX_FILE_BYTES)).parse().unwrap()
}

const MAX_FILE_BYTES: usize = stagger_model::inputs::MAX_INLINE_FILE_BYTES;

fn create_assignment(executor: ExecutorSpec, item: u32, script: &str) -> AttemptAssignment {
    let mut assignment = build_assignment(executor);
    assignment.id.key.item = item;
    assignment.inputs_file = Some(InputsFile::Deferred { revision: 1 }.into());
    Arc::make_mut(&mut assignment.process).run = TaskCommand::Script(script.into());
    assignment
}

/// Returns the assignments that start, after a lease renewal with `commands`.
fn renew_lease(queue: &mut TransferQueue, commands: &[ExecutorCommand]) -> Vec<AttemptAssignment> {
    let mut commands =
        [&[ExecutorCommand::RenewLease(LeaseDeadlines::default())], commands].concat();
    queue.intercept_commands(&mut commands);
    let get_assignment = |command| match command {
        ExecutorCommand::Start(assignment) => Some(assignment),
        _ => None,
    };
    commands.into_iter().filter_map(get_assignment).collect()
}

async fn receive_start_error(queue: &mut TransferQueue, assignment: AttemptAssignment) -> String {
    assert_eq!(renew_lease(queue, &[ExecutorCommand::Start(assignment)]), []);
    match queue.receive_report().await.unwrap().exit {
        ExitStatus::StartFailed(error) => error,
        exit => panic!("unexpected exit status {exit:?}"),
    }
}

#[tokio::test]
async fn downloads_inputs_once_and_never_passes_oversized_value_as_empty() {
    let (mut queue, _directory) =
        start_leader(vec![create_large_output(), "rows=8".parse().unwrap()]).await;
    let create_start =
        |item| ExecutorCommand::Start(create_assignment(ExecutorSpec::Process, item, "./load"));
    assert_eq!(renew_lease(&mut queue, &[create_start(0)]), []);
    assert_eq!(queue.receive_report().await, None);
    let [second, first] = &renew_lease(&mut queue, &[create_start(1)])[..] else { panic!() };
    assert_eq!(first.inputs_file, second.inputs_file);
    assert_eq!(
        Vec::from_iter(first.inputs.iter().map(|(name, value)| format!("{name}={value}"))),
        [
            "STAGGER_OUTPUT_LIST_FILE=STAGGER-ERROR:value-too-large:read-STAGGER_INPUTS_FILE",
            "STAGGER_OUTPUT_LIST_ROWS=7\n8"
        ]
    );
    let Some(InputsFile::Path(path)) = first.inputs_file.as_deref() else { panic!() };
    let expected =
        format!(r#"{{"list":{{"file":"{}","rows":["7","8"]}}}}"#, "x".repeat(MAX_FILE_BYTES));
    assert!(std::fs::read_to_string(&**path).unwrap() == expected);

    let reader = create_assignment(ExecutorSpec::Process, 2, "echo $STAGGER_OUTPUT_LIST_FILE");
    let error = receive_start_error(&mut queue, reader).await;
    assert!(error.starts_with("STAGGER_OUTPUT_LIST_FILE is 122880 bytes"), "{error}");
    let pod =
        create_assignment(ExecutorSpec::Kubernetes(Box::default()), 3, "cat $STAGGER_INPUTS_FILE");
    let error = receive_start_error(&mut queue, pod).await;
    assert!(error.contains("limit of 120 KiB for a pod"), "{error}");
}

#[tokio::test]
async fn releases_attempt_that_is_stopped_before_it_starts() {
    let (mut queue, _directory) = start_leader(vec![create_large_output()]).await;
    let assignments = [0, 1].map(|item| create_assignment(ExecutorSpec::Process, item, "./load"));
    let ids = assignments.each_ref().map(|assignment| assignment.id);
    renew_lease(&mut queue, &assignments.map(ExecutorCommand::Start));
    let stop_attempt = |queue: &mut TransferQueue, id| {
        let mut commands = vec![ExecutorCommand::Stop(id, StopReason::Cancel)];
        assert_eq!((queue.intercept_commands(&mut commands), commands), (vec![id], Vec::new()));
    };
    stop_attempt(&mut queue, ids[0]);
    assert_eq!(queue.receive_report().await, None);
    stop_attempt(&mut queue, ids[1]);
    assert_eq!(renew_lease(&mut queue, &[]), []);
}

fn create_blob_output() -> TaskOutput {
    format!("a={}", "x".repeat(TaskOutput::MAX_INLINE_BYTES)).parse().unwrap()
}

/// Reports that attempt `id` has succeeded with [`create_blob_output`].
fn finish_attempt(queue: &mut TransferQueue, id: AttemptId) {
    let summary = queue.context.files.store_large_output(id, create_blob_output());
    assert_eq!(summary, create_blob_output().summarize_output());
    let report = AttemptReport::new(id, get_current_time(), ExitStatus::Code(0));
    let report = AttemptReport { output: Some(summary), ..report };
    let mut events = vec![ExecutorEvent::Finished(report.into())];
    queue.intercept_events(&mut events);
    assert_eq!(events, []);
}

#[tokio::test]
async fn fails_attempt_whose_blob_is_lost_or_cannot_be_stored() {
    let summary = create_blob_output().summarize_output().unwrap();
    let (mut queue, _directory) = start_leader(vec![summary]).await;
    let assignment = create_assignment(ExecutorSpec::Process, 0, "./load");
    let (id, error) = (assignment.id, receive_start_error(&mut queue, assignment).await);
    assert_eq!(error, format!("cannot read the output of task list: {}", BlobError::Lost));

    // Downloads that wait for a missing blob must not delay the upload.
    let context = queue.context.clone();
    let _permits = context.download_permits.acquire_many(MAX_CONCURRENT_TRANSFERS as u32).await;
    finish_attempt(&mut queue, id);
    let expected = format!("cannot store the output: {}", BlobError::Lost);
    assert_eq!(queue.receive_report().await.unwrap().output, Some(Err(expected)));
}

#[tokio::test]
async fn reports_cancelled_attempt_whose_upload_cannot_complete() {
    let (mut queue, _directory) = start_leader(Vec::new()).await;
    let (context, id) = (queue.context.clone(), build_assignment(ExecutorSpec::Process).id);
    let _permits = context.upload_permits.acquire_many(MAX_CONCURRENT_TRANSFERS as u32).await;
    queue.cancelled_upload_timeout = Duration::ZERO;
    finish_attempt(&mut queue, id);
    let mut commands = vec![ExecutorCommand::Stop(id, StopReason::Cancel)];
    assert_eq!(queue.intercept_commands(&mut commands), []);

    let error = queue.receive_report().await.unwrap().output.unwrap().unwrap_err();
    assert!(error.contains("the attempt was cancelled"), "{error}");
    assert!(context.files.take_output(id).is_err() && queue.upload_cancellations.is_empty());
}
