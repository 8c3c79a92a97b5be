//! Validates an apply request, and loads its job files.

use stagger_jobfile::JobFileDefinitions;
use stagger_model::Team;

use crate::error::{OperationError, Result};
use crate::limits::{MAX_NOTE_BYTES, MAX_SOURCE_BYTES};
use crate::requests::ApplyRequest;

impl ApplyRequest {
    /// Validates the request and parses `files`. `team` is the scope that the caller resolves from `self.team` and the API token.
    pub fn load_definitions(&self, team: Option<&Team>) -> Result<JobFileDefinitions> {
        if let Some(note) = &self.note
            && note.len() > MAX_NOTE_BYTES
        {
            return Err(OperationError::NoteTooLong { note_bytes: note.len() });
        }
        if let Some(source) = &self.source
            && !((1..=MAX_SOURCE_BYTES).contains(&source.len())
                && source.bytes().all(|byte| byte.is_ascii_graphic()))
        {
            return Err(OperationError::InvalidSource(source.clone()));
        }
        if self.prune && team.is_none() && self.source.is_none() {
            return Err(OperationError::PruneWithoutTeam);
        }
        let definitions = stagger_jobfile::load_definitions(&self.files, team)?;
        if self.prune && definitions.is_blank {
            return Err(OperationError::PruneWithEmptyFiles);
        }
        Ok(definitions)
    }
}
