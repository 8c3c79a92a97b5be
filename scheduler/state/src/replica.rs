use stagger_timetable::DueIndex;

use super::{ApplyResult, Proposal, ReplicatedState};

/// The replicated state, and the due-time index that each server derives from it with its local time zone database.
#[derive(Debug, Default)]
pub struct Replica {
    pub state: ReplicatedState,
    pub due_index: DueIndex,
}

impl Replica {
    pub fn new(state: ReplicatedState) -> Self {
        Self { due_index: DueIndex::from_timetable(&state.timetable), state }
    }

    pub fn apply_proposal(&mut self, proposal: Proposal, entry_bytes: usize) -> ApplyResult {
        let result = self.state.apply_proposal(proposal, entry_bytes);
        let modified_jobs = self.state.timetable.take_modified_ids();
        self.due_index.refresh_jobs(&self.state.timetable, modified_jobs);
        result
    }
}
