//! Plans a pause of jobs or of a pool.

use stagger_state::{ChangeRequest, PauseTarget};

use crate::error::{OperationError, Result};
use crate::limits::MAX_NOTE_BYTES;

pub fn plan_pause(target: PauseTarget, note: Option<&str>) -> Result<ChangeRequest> {
    match note.map_or(0, str::len) {
        ..=MAX_NOTE_BYTES => Ok(ChangeRequest::from_pause(target, note)),
        note_bytes => Err(OperationError::NoteTooLong { note_bytes }),
    }
}
