//! One team's blobs, and the launches that name them.

use imbl::{OrdMap, OrdSet};
use minicbor::{Decode, Encode};
use stagger_engine::Engine;
use stagger_model::blob::BlobId;
use stagger_model::{LaunchName, Timestamp, format};

/// Each reference is charged this size in addition to its blob, so the limit in bytes also bounds the catalog's memory and the
/// number of files: to 32,768 references for a team.
const REFERENCE_BYTES: u64 = 64 * 1024;

#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub(super) struct TeamBlobs {
    #[cbor(n(0), with = "format::foreign")]
    records: OrdMap<BlobId, BlobRecord>,
    #[cbor(n(1), with = "format::foreign")]
    launches: OrdMap<LaunchName, LaunchBlobs>,
    /// The keys of `launches`, by `last_named_at`.
    #[cbor(n(2), with = "format::foreign")]
    eviction_order: OrdSet<(Timestamp, LaunchName)>,
    #[n(3)]
    charged_bytes: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
struct BlobRecord {
    #[n(0)]
    reference_count: u32,
    /// Whether any upload of the blob has been confirmed.
    #[n(1)]
    is_stored: bool,
}

/// The blobs that the reports of all tries of a launch have named.
#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
struct LaunchBlobs {
    #[n(0)]
    ids: Vec<BlobId>,
    #[n(1)]
    last_named_at: Timestamp,
}

impl TeamBlobs {
    pub fn get_charged_bytes(&self) -> u64 {
        self.charged_bytes
    }

    pub fn is_referenced(&self, id: BlobId) -> bool {
        self.records.contains_key(&id)
    }

    pub fn is_stored(&self, id: BlobId) -> bool {
        self.records.get(&id).is_some_and(|record| record.is_stored)
    }

    pub fn iter_stored_ids(&self) -> impl Iterator<Item = BlobId> {
        self.records.iter().filter(|(_, record)| record.is_stored).map(|(&id, _)| id)
    }

    /// Iterates over the launches that have no open run and last named a blob before `before`, oldest first.
    pub fn iter_closed_launches(
        &self,
        engine: &Engine,
        before: Timestamp,
    ) -> impl Iterator<Item = &LaunchName> {
        let entries =
            self.eviction_order.iter().take_while(move |(named_at, _)| *named_at < before);
        entries.map(|(_, launch)| launch).filter(|launch| engine.get_run_state(launch).is_none())
    }

    pub fn mark_stored(&mut self, id: BlobId) {
        if let Some(record) = self.records.get_mut(&id) {
            record.is_stored = true;
        }
    }

    pub fn add_reference(&mut self, id: BlobId) {
        let record = self.records.entry(id).or_default();
        record.reference_count += 1;
        self.charged_bytes += get_reference_charge(id, record.reference_count);
    }

    pub fn remove_reference(&mut self, id: BlobId) {
        let Some(record) = self.records.get_mut(&id) else { return };
        let charge = get_reference_charge(id, record.reference_count);
        self.charged_bytes = self.charged_bytes.saturating_sub(charge);
        match record.reference_count {
            0 | 1 => drop(self.records.remove(&id)),
            _ => record.reference_count -= 1,
        }
    }

    /// Also makes `launch` the last to be evicted.
    pub fn add_launch_reference(&mut self, id: BlobId, launch: &LaunchName, now: Timestamp) {
        let blobs = self.launches.entry(launch.clone()).or_default();
        let previous_time = std::mem::replace(&mut blobs.last_named_at, now);
        self.eviction_order.remove(&(previous_time, launch.clone()));
        self.eviction_order.insert((now, launch.clone()));
        if let Err(index) = blobs.ids.binary_search(&id) {
            blobs.ids.insert(index, id);
            self.add_reference(id);
        }
    }

    pub fn remove_launch(&mut self, launch: &LaunchName) {
        let Some(LaunchBlobs { ids, last_named_at }) = self.launches.remove(launch) else { return };
        self.eviction_order.remove(&(last_named_at, launch.clone()));
        ids.into_iter().for_each(|id| self.remove_reference(id));
    }
}

/// Returns the charge for the reference that makes the count `reference_count`. The blob's own size is charged once.
fn get_reference_charge(id: BlobId, reference_count: u32) -> u64 {
    REFERENCE_BYTES.saturating_add(if reference_count == 1 { id.get_byte_count() } else { 0 })
}
