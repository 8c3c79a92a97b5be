//! Sorts a job's tasks topologically and resolves the names in `needs` to task indexes.

use std::collections::BTreeSet;

use foldhash::HashMap;
use stagger_model::{ItemSource, ProcessSpec, RunCondition, TaskSpec, format};

use super::definitions::ReferencePositions;
use super::memory::{MAX_JOB_MEMORY_BYTES, diagnose_oversized_job, estimate_task_draft_bytes};
use super::{branching, cycles};
use crate::declaration::ParseContext;
use crate::diagnostics::{Diagnostic, SourcePosition, suggestions};
use crate::keys::drafts::{JobDraft, TaskDraft};
use crate::keys::executors::EXECUTORS;
use crate::keys::task::{self, MAX_TASKS};
use crate::yaml::{MapEntry, YamlValue};

/// Adds the estimated memory of the expanded tasks to `memory_bytes`, even if they are invalid.
pub(super) fn build_tasks(
    job: &MapEntry,
    draft: &JobDraft,
    memory_bytes: &mut usize,
    context: &mut ParseContext,
) -> Option<(Vec<TaskSpec>, Vec<ReferencePositions>)> {
    let mut drafts = match &draft.tasks {
        None if !draft.task.has_command() => return None,
        None => vec![(job.position, draft.task.clone())],
        Some(tasks) => read_tasks(tasks, &draft.task, memory_bytes, context)
            .map_err(|diagnostic| context.diagnostics.push(diagnostic))
            .ok()?,
    };
    let diagnostics = &mut *context.diagnostics;
    if let Some(run) = job.node.read_entries("").ok()?.iter().find(|entry| entry.key == "run")
        && draft.tasks.is_some()
        && drafts
            .iter()
            .all(|(_, task_draft)| task_draft.spec.process.run != draft.task.spec.process.run)
    {
        diagnostics.push(
            run.position.to_diagnostic(
                format!("the job-level `run` of job `{}` is unused, because every task has its own `run`: move the command to a task, or remove the key", job.key),
            ),
        );
    }

    diagnostics.extend(drafts.iter_mut().filter_map(|(position, task_draft)| {
        super::lifecycle::finish_teardown(task_draft, &draft.task, *position).err()
    }));
    let needs = resolve_task_dependencies(&drafts, diagnostics);
    let order = cycles::sort_nodes_topologically(0..drafts.len(), |&task| needs[task].clone())
        .map_err(|cycle| {
            let names: Vec<_> =
                cycle.iter().map(|&task| drafts[task].1.spec.name.as_str()).collect();
            diagnostics.push(drafts[cycle[0]].0.to_diagnostic(format!(
                "`needs` forms a cycle, {}: remove one dependency",
                names.join(" -> ")
            )));
        });
    let order = order.ok()?;
    let mut sorted_indexes = vec![0; order.len()];
    (0..).zip(&order).for_each(|(sorted_index, &task)| sorted_indexes[task] = sorted_index);

    let build_task = |&index: &usize| {
        let (position, draft) = &drafts[index];
        validate_task(*position, draft, &needs[index], diagnostics);
        let find_dependency = |name: &String| {
            needs[index].iter().find(|&&need| drafts[need].1.spec.name.as_str() == name)
        };
        let output_items = draft.for_each_source.as_ref().and_then(|(name, key, _)| {
            Some(ItemSource::Output {
                task: sorted_indexes[*find_dependency(name)?],
                key: key.clone(),
            })
        });
        let task = TaskSpec {
            needs: needs[index].iter().map(|&need| sorted_indexes[need]).collect(),
            setup: (draft.setup.as_ref())
                .and_then(|(name, _)| Some(sorted_indexes[*find_dependency(name)?])),
            for_each: output_items.or_else(|| draft.spec.for_each.clone()),
            ..draft.spec.clone()
        };
        (task, [draft.pool_position, draft.after_position])
    };
    let (mut tasks, positions): (Vec<_>, _) = order.iter().map(build_task).unzip();
    let sorted_drafts = order.iter().map(|&index| &drafts[index]);
    branching::resolve_branching(&mut tasks, sorted_drafts.clone(), &draft.pipeline, diagnostics);
    super::inputs::resolve_inputs(&mut tasks, sorted_drafts, diagnostics);
    Some((tasks, positions))
}

fn read_tasks(
    tasks: &MapEntry,
    job_defaults: &TaskDraft,
    memory_bytes: &mut usize,
    context: &mut ParseContext,
) -> Result<Vec<(SourcePosition, TaskDraft)>, Diagnostic> {
    let entries = tasks.node.read_entries("tasks")?;
    if !(1..=MAX_TASKS).contains(&entries.len()) {
        return tasks.reject_value(format!(
            "the job has {} tasks, expected 1 to {MAX_TASKS} tasks; use `for_each` to repeat a task",
            entries.len()
        ));
    }
    let mut drafts = Vec::with_capacity(entries.len());
    for entry in entries {
        match read_task(entry, job_defaults, context) {
            Ok(draft) => {
                *memory_bytes += estimate_task_draft_bytes(&draft);
                drafts.push((entry.position, draft));
            }
            Err(diagnostic) => context.diagnostics.push(diagnostic),
        }
        if *memory_bytes > MAX_JOB_MEMORY_BYTES {
            return Err(diagnose_oversized_job(entry, *memory_bytes));
        }
    }
    Ok(drafts)
}

fn read_task(
    entry: &MapEntry,
    job_defaults: &TaskDraft,
    context: &mut ParseContext,
) -> Result<TaskDraft, Diagnostic> {
    let (mut draft, initial_diagnostic_count) =
        (job_defaults.to_inherited(), context.diagnostics.len());
    let shorthand = [MapEntry { key: "run".into(), ..entry.clone() }];
    let entries = match entry.node.value {
        YamlValue::Text(_) | YamlValue::List(_) => &shorthand,
        _ => entry.node.read_entries(&entry.key)?,
    };
    task::parse_task_entries(&mut draft, entries, context);
    if context.diagnostics.len() == initial_diagnostic_count {
        let result = match draft.has_command() {
            true => branching::validate_failed_item_limit(&draft, entries),
            false => branching::convert_to_join(&mut draft, entry),
        };
        context.diagnostics.extend(result.err());
    }
    draft.spec.name = entry.key.parse().map_err(|reason| entry.position.to_diagnostic(reason))?;
    Ok(draft)
}

/// Returns the dependency indexes of each task. The task that `for_each` reads from is an implicit dependency.
fn resolve_task_dependencies(
    drafts: &[(SourcePosition, TaskDraft)],
    diagnostics: &mut Vec<Diagnostic>,
) -> Vec<Vec<usize>> {
    let names: Vec<_> = drafts.iter().map(|(_, draft)| draft.spec.name.as_str()).collect();
    let indexes: HashMap<_, _> = names.iter().copied().zip(0..).collect();
    let resolve_task_needs = |(_, draft): &(SourcePosition, TaskDraft)| {
        let references = draft
            .needs
            .iter()
            .chain(&draft.setup)
            .map(|(name, position)| (name, position))
            .chain(draft.for_each_source.iter().map(|(name, _, position)| (name, position)));
        let find_task_index = |(name, position): (&String, &SourcePosition)| {
            let task_index = indexes.get(name.as_str()).copied();
            diagnostics.extend(task_index.is_none().then(|| {
                let remedy = match name.contains(['.', '/']) {
                    true => "to wait for another job, use `after`".into(),
                    false => suggestions::suggest_remedy(name, &names),
                };
                position.to_diagnostic(format!("the job has no task `{name}`: {remedy}"))
            }));
            task_index
        };
        Vec::from_iter(references.filter_map(find_task_index).collect::<BTreeSet<_>>())
    };
    drafts.iter().map(resolve_task_needs).collect()
}

fn validate_task(
    position: SourcePosition,
    draft: &TaskDraft,
    needs: &[usize],
    diagnostics: &mut Vec<Diagnostic>,
) {
    let process_bytes = format::get_encoded_size(&*draft.spec.process);
    if process_bytes > ProcessSpec::MAX_BYTES {
        let executor_keys = Vec::from_iter(EXECUTORS.iter().map(|executor| executor.key.name));
        diagnostics.push(position.to_diagnostic(format!(
            "the total size of `run`, `env`, `stdin` and `{}` in task `{}` is {process_bytes} bytes, which exceeds {} KiB: move data to a file on the worker",
            executor_keys.join("` or `"),
            draft.spec.name,
            ProcessSpec::MAX_BYTES >> 10
        )));
    }
    let conflict = EXECUTORS.iter().find_map(|executor| (executor.find_conflict)(draft));
    diagnostics.extend(conflict.map(|reason| position.to_diagnostic(reason)));
    if draft.spec.when == RunCondition::Failure && needs.is_empty() && draft.needs.is_empty() {
        diagnostics.push(position.to_diagnostic(format!(
            "task `{}` has `when: failure` and no `needs`, so the task never runs: add `needs`",
            draft.spec.name
        )));
    }
}
