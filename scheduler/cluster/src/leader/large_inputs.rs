//! Loads item lists from large outputs, and sends workers the outputs that do not fit in an assignment.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use stagger_bus::{RpcRequest, subject};
use stagger_model::TaskOutput;
use stagger_model::blob::{BlobId, BlobKey};
use stagger_model::inputs::InputsRequest;
use stagger_model::work::get_max_batch_bytes;
use stagger_state::{EngineCommand, ItemLoad, StateCommand};

use super::LeaderHandle;
use crate::{BlobStoreError, ClusterNode, run_background_task};

/// The minimum interval between checks for a new load, so that a burst of entries does not wake this task for each of them.
const CHECK_INTERVAL: Duration = Duration::from_millis(20);
/// The delay after a blob was temporarily unavailable.
const RETRY_DELAY: Duration = Duration::from_secs(1);

/// Loads one item list at a time, which bounds the leader's memory.
pub(super) async fn run_item_load_loop(node: ClusterNode, leader_handle: Arc<LeaderHandle>) {
    let (mut previous_team, mut applied_index) = (None, node.watch_applied_index());
    loop {
        applied_index.mark_unchanged();
        let load = node.read_state(|state| state.engine.find_item_load(previous_team.as_ref()));
        let Some(load) = load else {
            tokio::time::sleep(CHECK_INTERVAL).await;
            let Ok(()) = applied_index.changed().await else { return };
            continue;
        };
        previous_team = Some(load.team.clone());
        let Some(blobs) = read_blobs(&node, &load).await else {
            tokio::time::sleep(RETRY_DELAY).await;
            continue;
        };
        let build_batches = move || {
            let items = blobs.and_then(|blobs| {
                TaskOutput::load_items(load.outputs.iter(), &load.key, |id| Ok(blobs[&id].clone()))
            });
            load.into_batches(items)
        };
        let Ok(batches) = run_background_task(build_batches).await else { return };
        for batch in batches {
            let command = StateCommand::Engine(EngineCommand::LoadItems(batch.into()));
            leader_handle.submit_command(command).await.await.ok();
        }
    }
}

/// Returns `None` if a blob is temporarily unavailable, and an error if the items can never be loaded.
async fn read_blobs(
    node: &ClusterNode,
    load: &ItemLoad,
) -> Option<Result<BTreeMap<BlobId, Bytes>, String>> {
    let ids = match TaskOutput::list_item_blobs(load.outputs.iter(), &load.key) {
        Ok(ids) => ids,
        Err(cause) => return Some(Err(cause)),
    };
    let mut blobs = BTreeMap::new();
    for id in ids {
        match node.read_blob(&BlobKey { team: load.team.clone(), id }).await {
            Ok(contents) => blobs.insert(id, contents),
            Err(BlobStoreError::Permanent(error)) => return Some(Err(error.to_string())),
            Err(error) => {
                tracing::warn!("cannot read the items in blob {id}, retrying: {error}");
                return None;
            }
        };
    }
    Some(Ok(blobs))
}

pub(super) async fn serve_input_requests(node: ClusterNode) {
    let Ok(mut requests) = node.bus.subscribe_to_subject(subject::INPUTS.into()).await else {
        return;
    };
    while let Some(ciphertext) = requests.next().await {
        let Some((cipher, team)) = node.get_sender_access(&ciphertext) else { continue };
        let Some(call) =
            cipher.decrypt_message::<RpcRequest<InputsRequest>>(subject::INPUTS, &ciphertext)
        else {
            continue;
        };
        let max_bytes = get_max_batch_bytes(node.bus.get_max_message_bytes());
        // The clone shares memory, and releases the lock while the page is built.
        let engine = node.read_state(|state| state.engine.clone());
        let page = engine.read_inputs_page(&call.request, team.as_ref(), max_bytes);
        drop(engine);
        if let Some(page) = page {
            call.send_response(&node.bus, &cipher, &page).await;
        }
    }
}
