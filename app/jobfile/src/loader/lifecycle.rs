//! Validates teardowns.

use stagger_model::{Pipeline, TaskSpec};

use crate::diagnostics::{Diagnostic, SourcePosition};
use crate::keys::drafts::TaskDraft;

/// Validates the task `draft` at `position`, and removes the `after` that a teardown has inherited from `job_defaults`.
pub(super) fn finish_teardown(
    draft: &mut TaskDraft,
    job_defaults: &TaskDraft,
    position: SourcePosition,
) -> Result<(), Diagnostic> {
    let name = &draft.spec.name;
    if !draft.spec.is_teardown() {
        return draft.setup.as_ref().map_or(Ok(()), |(_, position)| {
            Err(position.to_diagnostic(format!(
                "task `{name}` has `setup`, but is not a teardown: add `when: teardown`, or use `needs`"
            )))
        });
    }
    if draft.needs.is_empty() && draft.setup.is_none() && draft.for_each_source.is_none() {
        return Err(position.to_diagnostic(format!(
            "task `{name}` has `when: teardown` and no `needs`, so the task would run first: add `needs`"
        )));
    }
    if let Some(position) = draft.after_position.take()
        && Some(position) != job_defaults.after_position
        && !draft.spec.after.is_empty()
    {
        return Err(position.to_diagnostic(format!(
            "teardown `{name}` has `after`, which could prevent it from running: move `after` to a task that it needs"
        )));
    }
    draft.spec.after = Box::default();
    Ok(())
}

/// Warns if a task needs the setup of `teardown`, and can run at the same time as `teardown`.
pub(super) fn find_unordered_resource_user(
    pipeline: &Pipeline,
    teardown: &TaskSpec,
) -> Option<String> {
    let setup = &pipeline.tasks[teardown.setup? as usize];
    let index = pipeline.find_task_index(teardown.name.as_str())? as u32;
    let ordered_tasks = &pipeline.find_ancestors(index) | &pipeline.find_descendants(index);
    let task = (setup.dependents.iter())
        .filter(|&dependent| !ordered_tasks.contains(dependent))
        .map(|&dependent| &pipeline.tasks[dependent as usize])
        .find(|task| !task.is_teardown())?;
    Some(format!(
        "the teardown does not wait for `{0}`, which needs `{1}` and may still be using its resource: add `{0}` to `needs`",
        task.name, setup.name
    ))
}
