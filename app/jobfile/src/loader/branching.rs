//! Recognizes join tasks, and resolves the names in `if`.

use foldhash::HashMap;
use stagger_model::{Pipeline, RunCondition, TaskSpec, ValueCondition};

use super::inputs::list_ancestors;
use crate::diagnostics::{Diagnostic, SourcePosition, suggestions};
use crate::keys::branching::ConditionDraft;
use crate::keys::drafts::TaskDraft;
use crate::yaml::{MapEntry, YamlValue};

/// The task keys that have an effect without a command.
const JOIN_KEYS: &[&str] = &[
    "needs",
    "when",
    "if",
    "after",
    "allow_failure",
    "group",
    "description",
    "owner",
    "tags",
    "runbook_url",
    "notify",
    "deadline",
    "priority",
];

fn describe_missing_command(task: &str) -> String {
    format!("task `{task}` is missing the required key `run`")
}

/// Makes `draft`, which has no command, a join task. Fails if its definition `entry` is empty, or has a key that requires a command.
pub(super) fn convert_to_join(draft: &mut TaskDraft, entry: &MapEntry) -> Result<(), Diagnostic> {
    let YamlValue::Map(entries) = &entry.node.value else {
        return Err(entry.position.to_diagnostic(describe_missing_command(&entry.key)));
    };
    if let Some(other) = entries.iter().find(|other| !JOIN_KEYS.contains(&&*other.key)) {
        return Err(entry.position.to_diagnostic(format!(
            "{}: add `run`, or remove `{}` if the task only joins other tasks",
            describe_missing_command(&entry.key),
            other.key
        )));
    }
    // The remaining keys were inherited.
    let TaskSpec { process, slots, retries, backoff, .. } = TaskDraft::default().spec;
    let spec = &mut draft.spec;
    (spec.process, spec.slots, spec.retries, spec.backoff) = (process, slots, retries, backoff);
    (spec.for_each, spec.pool, spec.poll, spec.expected_duration) = (None, None, None, None);
    spec.update_branching(|branching| {
        branching.skip_exit_codes.clear();
        branching.max_failed_items = Default::default();
    });
    (draft.for_each_source, draft.pool_position, draft.is_join) = (None, None, true);
    Ok(())
}

/// Rejects a `max_failed_items` in `entries`, the task's own keys, if the task has no items. An inherited one is ignored.
pub(super) fn validate_failed_item_limit(
    draft: &TaskDraft,
    entries: &[MapEntry],
) -> Result<(), Diagnostic> {
    let has_items = draft.spec.for_each.is_some() || draft.for_each_source.is_some();
    match entries.iter().find(|entry| entry.key == "max_failed_items") {
        Some(entry) if !has_items => Err(entry.position.to_diagnostic(
            "`max_failed_items` has no effect in a task without `for_each`: use `allow_failure`",
        )),
        _ => Ok(()),
    }
}

/// Stores the conditions of `drafts` in `tasks`, and rejects the tasks that can have no effect. Both lists are in topological
/// order. `settings` has the job's parameters.
pub(super) fn resolve_branching<'a>(
    tasks: &mut [TaskSpec],
    drafts: impl Iterator<Item = &'a (SourcePosition, TaskDraft)>,
    settings: &Pipeline,
    diagnostics: &mut Vec<Diagnostic>,
) {
    // Most jobs have neither conditions nor joins, and need no index.
    let mut graph = None;
    for (task_index, (position, draft)) in (0..).zip(drafts) {
        let task = &tasks[task_index as usize];
        if matches!(task.when, RunCondition::AllFailed | RunCondition::AllSkipped)
            && draft.needs.is_empty()
            && task.needs.is_empty()
        {
            diagnostics.push(position.to_diagnostic(format!(
                "task `{}` has `when: {}` and no `needs`, so the task never runs: add `needs`",
                task.name, task.when
            )));
        }
        if !draft.is_join && draft.conditions.is_empty() {
            continue;
        }
        let graph = graph.get_or_insert_with(|| TaskGraphIndex::new(tasks));
        if draft.is_join
            && draft.needs.is_empty()
            && task.after.is_empty()
            && !graph.has_dependents[task_index as usize]
        {
            diagnostics.push(position.to_diagnostic(describe_missing_command(task.name.as_str())));
        }
        let conditions = draft.conditions.iter().filter_map(|((source, key), condition)| {
            let result = match source.as_str() {
                ValueCondition::PARAMS_PREFIX => resolve_param_condition(settings, key, condition),
                _ => graph.find_ancestor(tasks, source, task_index).map(|source_index| {
                    ValueCondition::new(Some(source_index), key, &condition.values)
                }),
            };
            let report_error = |cause| {
                let message = format!("`if` cannot test `{source}.{key}`: {cause}");
                diagnostics.push(condition.position.to_diagnostic(message));
            };
            result.map_err(report_error).ok()
        });
        let conditions = conditions.collect();
        tasks[task_index as usize].update_branching(|branching| branching.conditions = conditions);
    }
}

fn resolve_param_condition(
    settings: &Pipeline,
    name: &str,
    condition: &ConditionDraft,
) -> Result<ValueCondition, String> {
    if !settings.params.contains_key(name) {
        let names = Vec::from_iter(settings.params.keys().map(String::as_str));
        let remedy = suggestions::suggest_remedy(name, &names);
        return Err(format!("the job has no parameter `{name}`: {remedy}"));
    }
    let values = condition.values.iter().map(|value| settings.normalize_param(name, value));
    let values: Vec<_> = values.collect::<Result<_, _>>().map_err(|error| error.to_string())?;
    Ok(ValueCondition::new(None, name, values))
}

struct TaskGraphIndex {
    indexes_by_name: HashMap<String, u32>,
    has_dependents: Vec<bool>,
}

impl TaskGraphIndex {
    fn new(tasks: &[TaskSpec]) -> Self {
        let mut has_dependents = vec![false; tasks.len()];
        for &need in tasks.iter().flat_map(|task| &task.needs) {
            has_dependents[need as usize] = true;
        }
        let names = tasks.iter().map(|task| task.name.to_string());
        Self { indexes_by_name: names.zip(0..).collect(), has_dependents }
    }

    /// Returns the index of the task `name`, if its output exists when the task at `task_index` starts.
    fn find_ancestor(
        &self,
        tasks: &[TaskSpec],
        name: &str,
        task_index: u32,
    ) -> Result<u32, String> {
        let Some(&index) = self.indexes_by_name.get(name) else {
            let names = tasks.iter().map(|task| task.name.as_str());
            let names = Vec::from_iter(names.chain([ValueCondition::PARAMS_PREFIX]));
            let remedy = suggestions::suggest_remedy(name, &names);
            return Err(format!("the job has no task `{name}`: {remedy}"));
        };
        if index == task_index {
            Err("a task cannot depend on its own output: use `skip_exit_codes`".into())
        } else if !tasks[task_index as usize].needs.contains(&index)
            && !list_ancestors(tasks, task_index).contains(&index)
        {
            let task = &tasks[task_index as usize].name;
            Err(format!("task `{task}` does not wait for `{name}`: add `{name}` to its `needs`"))
        } else if tasks[index as usize].is_join() {
            Err(format!("task `{name}` has no command, so it writes no output: name another task"))
        } else {
            Ok(index)
        }
    }
}

/// Returns a warning if the join `task` only repeats the state of its one need, which suggests that `run` was omitted by mistake.
pub(super) fn find_redundant_join(task: &TaskSpec) -> Option<String> {
    let is_redundant = task.is_join()
        && task.needs.len() == 1
        && task.when == RunCondition::Success
        && task.after.is_empty()
        && task.get_branching().conditions.is_empty();
    is_redundant.then(|| {
        "the task has no `run` and joins only one task, so it does nothing: add `run`, or remove the task".into()
    })
}
