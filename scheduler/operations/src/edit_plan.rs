//! Splits any number of edits into log entries of bounded size, which are activated atomically.

use std::collections::BTreeSet;

use stagger_model::format;
use stagger_state::{
    ChangeRequest, DefinitionEdit, EditActivation, EditBatch, MAX_ENTRY_BYTES, MaxDefinitionTotals,
    ReplicatedState, RevisionKey,
};

/// Edits that are valid until a change after `base_revision` conflicts with `revision_keys`.
#[derive(Debug)]
pub struct EditPlan {
    base_revision: u64,
    revision_keys: BTreeSet<RevisionKey>,
    batches: Vec<Vec<DefinitionEdit>>,
    note: Option<String>,
    pub(crate) max_definition_totals: Option<MaxDefinitionTotals>,
}

impl EditPlan {
    pub(crate) fn new(
        state: &ReplicatedState,
        edits: Vec<DefinitionEdit>,
        note: Option<String>,
    ) -> Self {
        let (base_revision, revision_keys) =
            (state.get_revision(), state.collect_revision_keys(&edits));
        let (mut batches, mut batch_bytes) = (Vec::<Vec<_>>::new(), 0);
        for edit in edits {
            let edit_bytes = format::get_encoded_size(&edit);
            match batches.last_mut() {
                Some(batch) if batch_bytes + edit_bytes <= MAX_ENTRY_BYTES => {
                    batch_bytes += edit_bytes;
                    batch.push(edit);
                }
                _ => {
                    batch_bytes = edit_bytes;
                    batches.push(vec![edit]);
                }
            }
        }
        Self { base_revision, revision_keys, batches, note, max_definition_totals: None }
    }

    pub(crate) fn add_revision_key(&mut self, key: RevisionKey) {
        self.revision_keys.insert(key);
    }

    /// Returns a `StageEdits` request for each batch except the last, and an `ActivateEdits` request that contains the last batch.
    /// The caller must commit the `StageEdits` requests first, in order. An empty plan produces no requests.
    ///
    /// `apply_id` must be unique among concurrent plans.
    pub fn into_requests(self, apply_id: u64) -> (Vec<ChangeRequest>, Option<ChangeRequest>) {
        let Self { base_revision, revision_keys, batches, note, max_definition_totals } = self;
        let total_edits = batches.iter().map(Vec::len).sum();
        let mut batches =
            batches.into_iter().map(|edits| EditBatch { apply_id, base_revision, edits });
        let activation = batches.next_back().map(|last_batch| {
            ChangeRequest::ActivateEdits(EditActivation {
                last_batch,
                total_edits,
                note,
                revision_keys,
                max_definition_totals,
            })
        });
        (batches.map(ChangeRequest::StageEdits).collect(), activation)
    }
}
