//! Rejects an `on_message` subject that would receive the messages of another team.

use std::cell::LazyCell;
use std::collections::BTreeMap;

use stagger_model::MessageTrigger;
use stagger_state::{DefinitionEdit, MessageRoutes, ReplicatedState};
use stagger_timetable::TimetableEdit;

use crate::error::{OperationError, Result};
use crate::teams::list_existing_teams;

/// Checks only the triggers that `edits` add or change, so that an overlap that is already stored blocks no unrelated edit.
pub fn validate_subjects(state: &ReplicatedState, edits: &[DefinitionEdit]) -> Result<()> {
    let (mut triggers, mut changed_triggers) = (state.message_listeners.clone(), BTreeMap::new());
    for edit in edits {
        let (job, trigger) = match edit {
            DefinitionEdit::Job(TimetableEdit::Put { name, spec, .. }) => {
                (name, spec.on_message.as_deref())
            }
            DefinitionEdit::Job(TimetableEdit::Remove(name)) => (name, None),
            _ => continue,
        };
        if triggers.get(job) != trigger {
            triggers = triggers.alter(|_| trigger.cloned(), job.clone());
            changed_triggers.extend(trigger.map(|trigger| (job, trigger)));
        }
    }
    if changed_triggers.is_empty() {
        return Ok(());
    }
    let routes = MessageRoutes::new(&triggers);
    let conflicting_jobs = routes.list_conflicting_jobs();
    let existing_teams = LazyCell::new(|| list_existing_teams(state, edits));
    for (job, MessageTrigger { subject, shared, .. }) in changed_triggers {
        // The team that the first token names owns the subject, even while none of its jobs listens on it.
        let owner = subject.split('.').next().unwrap_or_default();
        if owner != job.get_team()
            && existing_teams.contains(owner)
            && !(*shared && routes.is_shared_by_team(subject, owner))
        {
            let (job, subject, owner) = (job.clone(), subject.clone(), owner.into());
            return Err(OperationError::SubjectNamesOtherTeam { job, subject, owner });
        } else if conflicting_jobs.contains(job) {
            let (job, subject) = (job.clone(), subject.clone());
            return Err(OperationError::SubjectOfOtherTeam { job, subject });
        }
    }
    Ok(())
}
