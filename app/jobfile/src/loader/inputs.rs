//! Determines the ancestors whose outputs each task reads, and rejects the references that can never have a value.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};

use stagger_model::inputs::{OUTPUT_VARIABLE_PREFIX, OutputReference};
use stagger_model::{ItemSource, TaskSpec, build_variable_name};

use super::warnings::is_declared_variable;
use crate::diagnostics::{Diagnostic, SourcePosition, suggestions};
use crate::keys::drafts::TaskDraft;

/// The operators with which a shell's `${NAME...}` handles an unset variable.
const DEFAULT_OPERATORS: [&str; 6] = [":-", "-", ":=", "=", ":+", "+"];

/// Sets the `inputs` of `tasks` from `drafts`. Both lists are in topological order.
pub(super) fn resolve_inputs<'a>(
    tasks: &mut [TaskSpec],
    drafts: impl Iterator<Item = &'a (SourcePosition, TaskDraft)>,
    diagnostics: &mut Vec<Diagnostic>,
) {
    let mut resolver = InputResolver {
        tasks,
        indexes_by_prefix: BTreeMap::new(),
        resolved_references: BTreeSet::new(),
        reference_errors: Vec::new(),
    };
    let resolve_task = |(index, (position, draft)): (u32, &(SourcePosition, TaskDraft))| {
        Some((index, resolver.resolve_task(index, *position, draft, diagnostics)?))
    };
    let inputs = Vec::from_iter((0..).zip(drafts).filter_map(resolve_task));
    // Several tasks can share one script, of which each executes a part.
    let InputResolver { resolved_references, reference_errors, .. } = resolver;
    let errors = reference_errors.into_iter().filter(|(key, _)| !resolved_references.contains(key));
    diagnostics.extend(errors.map(|(_, diagnostic)| diagnostic));
    for (index, task_inputs) in inputs {
        tasks[index as usize].inputs = Some(task_inputs);
    }
}

/// A variable, and the text that names it.
type ReferenceKey<'a> = (&'a str, &'a str);

struct InputResolver<'a> {
    tasks: &'a [TaskSpec],
    /// The tasks whose variables start with each prefix. It is built on first use, because most jobs name no output.
    indexes_by_prefix: BTreeMap<String, Vec<u32>>,
    resolved_references: BTreeSet<ReferenceKey<'a>>,
    reference_errors: Vec<(ReferenceKey<'a>, Diagnostic)>,
}

impl InputResolver<'_> {
    fn resolve_task(
        &mut self,
        task_index: u32,
        position: SourcePosition,
        draft: &TaskDraft,
        diagnostics: &mut Vec<Diagnostic>,
    ) -> Option<Box<[u32]>> {
        let (tasks, mut inputs) = (self.tasks, BTreeSet::new());
        let task = &tasks[task_index as usize];
        if draft.is_join {
            return None;
        }
        let ancestors = LazyCell::new(|| list_ancestors(tasks, task_index));
        let is_ancestor = |index: &u32| task.needs.contains(index) || ancestors.contains(index);
        let describe_non_ancestor = |index: u32| {
            let source = &tasks[index as usize].name;
            if index == task_index {
                "a task cannot read its own output".into()
            } else if list_ancestors(tasks, index).contains(&task_index) {
                format!("`{source}` runs after `{}`: remove the reference", task.name)
            } else {
                format!("`{source}` is not an ancestor of `{}`: add it to `needs`", task.name)
            }
        };

        for (name, position) in draft.inputs.iter().flatten() {
            let candidates = self.find_tasks(&build_variable_name(&["OUTPUT", name, ""]));
            let problem =
                match candidates.iter().find(|&&i| tasks[i as usize].name.as_str() == name) {
                    Some(index) if is_ancestor(index) => {
                        inputs.insert(*index);
                        continue;
                    }
                    Some(&index) => describe_non_ancestor(index),
                    None => {
                        let names = Vec::from_iter(tasks.iter().map(|task| task.name.as_str()));
                        format!(
                            "the job has no such task: {}",
                            suggestions::suggest_remedy(name, &names)
                        )
                    }
                };
            diagnostics
                .push(position.to_diagnostic(format!("`inputs` names `{name}`, but {problem}")));
        }

        let mut reported_variables = BTreeSet::new();
        for reference in task.process.iter_output_references() {
            let OutputReference { variable, text, .. } = reference;
            let prefixes = variable.match_indices('_').map(|(offset, _)| &variable[..=offset]);
            let candidates =
                Vec::from_iter(prefixes.flat_map(|prefix| self.find_tasks(prefix).to_vec()));
            let sources = Vec::from_iter(candidates.iter().copied().filter(is_ancestor));
            if !sources.is_empty() && draft.inputs.is_some() {
                inputs.extend(sources);
                self.resolved_references.insert((variable, text));
            } else if is_required(&reference)
                && !is_declared_variable(variable, &task.process)
                && reported_variables.insert(variable)
            {
                let problem = match candidates.last() {
                    _ if !sources.is_empty() => "it has `inputs: none`: remove that key".into(),
                    Some(&index) => describe_non_ancestor(index),
                    None => describe_unknown_source(tasks, variable, &ancestors),
                };
                let message = format!("task `{}` reads `{variable}`, but {problem}", task.name);
                let is_shareable =
                    reference.is_command && !text[..reference.offset].ends_with("$(");
                let key = (variable, if is_shareable { text } else { "" });
                self.reference_errors.push((key, position.to_diagnostic(message)));
            }
        }
        if draft.inputs.is_none() {
            return Some([].into());
        }
        inputs.extend(task.iter_condition_outputs().map(|(index, _)| index));
        for need in &task.needs {
            inputs.remove(need);
        }
        (!inputs.is_empty()).then(|| inputs.into_iter().collect())
    }

    /// Lists the tasks whose variables start with `prefix`, which includes the `_` before the key.
    fn find_tasks(&mut self, prefix: &str) -> &[u32] {
        if self.indexes_by_prefix.is_empty() {
            for (index, task) in (0..).zip(self.tasks) {
                let prefix = build_variable_name(&["OUTPUT", task.name.as_str(), ""]);
                self.indexes_by_prefix.entry(prefix).or_default().push(index);
            }
        }
        self.indexes_by_prefix.get(prefix).map_or_default(Vec::as_slice)
    }
}

pub(super) fn list_ancestors(tasks: &[TaskSpec], task_index: u32) -> BTreeSet<u32> {
    let (mut stack, mut ancestors) = (vec![task_index], BTreeSet::new());
    while let Some(index) = stack.pop() {
        stack.extend(tasks[index as usize].needs.iter().filter(|&&need| ancestors.insert(need)));
    }
    ancestors
}

/// Returns whether `reference` is expanded without a default. A name in a comment, or one that the script sets, is not.
fn is_required(&OutputReference { variable, text, offset, is_command }: &OutputReference) -> bool {
    let (prefix, suffix) = (&text[..offset], &text[offset + variable.len()..]);
    if let Some(prefix) = prefix.strip_suffix("$(") {
        return suffix.starts_with(')') && !prefix.ends_with('$');
    }
    let Some((delimiter, prefix)) = (["$", "${", "${#"].into_iter())
        .find_map(|delimiter| Some((delimiter, prefix.strip_suffix(delimiter)?)))
    else {
        return false;
    };
    let is_comment = || {
        let line = prefix.rsplit('\n').next().unwrap_or_default();
        line.split([' ', '\t']).any(|word| word.starts_with('#'))
    };
    // A default in another reference is a test of whether the variable is set.
    let is_handled = || {
        text.contains(&format!("{variable}="))
            || (DEFAULT_OPERATORS.iter())
                .any(|operator| text.contains(&format!("${{{variable}{operator}")))
    };
    // In `$STAGGER_OUTPUT_$NAME`, a nested shell or `eval` reads the complete name.
    let is_partial = delimiter == "$" && variable.ends_with('_');
    is_command && !prefix.ends_with('\\') && !is_partial && !is_comment() && !is_handled()
}

fn describe_unknown_source(
    tasks: &[TaskSpec],
    variable: &str,
    ancestors: &BTreeSet<u32>,
) -> String {
    /// Enough to show the form of the name.
    const MAX_LISTED_PREFIXES: usize = 3;
    let prefixes = ancestors.iter().rev().take(MAX_LISTED_PREFIXES).map(|&index| {
        format!(
            "`{}`",
            build_variable_name(&["OUTPUT", tasks[index as usize].name.as_str(), "KEY"])
        )
    });
    let examples = match Vec::from_iter(prefixes).join(" or ") {
        examples if examples.is_empty() => format!("`{OUTPUT_VARIABLE_PREFIX}TASK_KEY`"),
        examples => examples,
    };
    format!(
        "it names no task of the job: use a name like {examples}, or write `${{{variable}:-}}` in a script if it may be unset"
    )
}

/// Warns if `task` names the variable of its own `for_each` key, which is never set.
pub(super) fn find_item_key_reference(tasks: &[TaskSpec], task: &TaskSpec) -> Option<String> {
    let Some(ItemSource::Output { task: source, key }) = &task.for_each else { return None };
    let variable = build_variable_name(&["OUTPUT", tasks[*source as usize].name.as_str(), key]);
    task.process.iter_output_references().any(|reference| reference.variable == variable).then(
        || {
            format!(
                "`{variable}` is not set, because `for_each` reads that key: use `STAGGER_ITEM`"
            )
        },
    )
}
