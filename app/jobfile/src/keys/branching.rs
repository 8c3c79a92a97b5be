//! The task keys that skip a task, or allow it to fail.

use std::collections::{BTreeMap, BTreeSet};

use stagger_model::text::quote_value;
use stagger_model::{FailedItemLimit, TaskSpec, ValueCondition, is_valid_key};

use super::drafts::TaskDraft;
use crate::declaration::DefaultValue::*;
use crate::declaration::ValueType::*;
use crate::declaration::{FieldWriter, KeyDeclaration, ParseContext, ValueType};
use crate::diagnostics::{Diagnostic, SourcePosition};
use crate::yaml::MapEntry;

/// A process has an exit code of one byte, and 0 is success.
const MAX_EXIT_CODE: i32 = 255;

/// Maps the trigger rules of Airflow that have another name to the closest value of `when`.
const TRIGGER_RULE_SYNONYMS: &[(&str, &str)] = &[
    ("all_success", "success"),
    ("all_done", "always"),
    ("all_done_setup_success", "teardown"),
    ("one_failed", "failure"),
    ("one_success", "any_success"),
    ("none_failed_or_skipped", "none_failed_min_one_success"),
];

pub(super) const BRANCHING_KEYS: &[KeyDeclaration<TaskSpec>] = &[
    KeyDeclaration {
        name: "if",
        value_type: Map(&OneOrMany(&ValueType::TEXT)),
        default: Unset,
        example: "{ plan.mode: full }",
        meaning: "The [values](pipelines.md#branches) that outputs (`TASK.KEY`) and parameters \
            (`params.NAME`) must have, or else the task is skipped. A list accepts any of its \
            values. The entries are added to those of `defaults` and of the job.",
        parse: parse_if_key,
        diff: write_if_key,
    },
    KeyDeclaration {
        name: "skip_exit_codes",
        value_type: OneOrMany(&Count),
        default: Literal("[]"),
        example: "99",
        meaning: "The exit codes that [end the task as `skipped`](pipelines.md#branches).",
        parse: |task, entry, _| {
            let codes: BTreeSet<_> = entry
                .read_items(MAX_EXIT_CODE as usize, |item| item.read_integer(1..=MAX_EXIT_CODE))?;
            task.spec.update_branching(|spec| spec.skip_exit_codes = Vec::from_iter(codes));
            Ok(())
        },
        diff: |task, field| field.write_list(&task.get_branching().skip_exit_codes),
    },
    KeyDeclaration {
        name: "allow_failure",
        value_type: Boolean,
        default: Literal("false"),
        example: "true",
        meaning: "Whether the task's dependents and its run [treat its \
            failure](pipelines.md#allowed-failures) as a success.",
        parse: |task, entry, _| {
            let is_allowed = entry.read_bool()?;
            task.spec.update_branching(|spec| spec.allow_failure = is_allowed);
            Ok(())
        },
        diff: |task, field| {
            field.write_non_default_value(task.get_branching().allow_failure, false)
        },
    },
    KeyDeclaration {
        name: "max_failed_items",
        value_type: Scalar("count or percentage"),
        default: Literal("0"),
        example: "5%",
        meaning: "How many items [may fail](pipelines.md#allowed-failures) without failing the \
            task.",
        parse: |task, entry, _| {
            let limit = entry.read_text()?.parse().or_else(|reason| entry.reject_scalar(reason))?;
            task.spec.update_branching(|spec| spec.max_failed_items = limit);
            Ok(())
        },
        diff: |task, field| {
            let limit = task.get_branching().max_failed_items;
            field.write_non_default_value(limit, FailedItemLimit::default())
        },
    },
];

/// The entries of `if`, by the name of the task or `params`, and then by key.
pub(crate) type ConditionDrafts = BTreeMap<(String, String), ConditionDraft>;

#[derive(Clone)]
pub(crate) struct ConditionDraft {
    pub position: SourcePosition,
    pub values: Vec<String>,
}

pub(super) fn parse_when_key(
    task: &mut TaskDraft,
    entry: &MapEntry,
    _: &mut ParseContext,
) -> Result<(), Diagnostic> {
    let text = entry.read_text()?;
    match TRIGGER_RULE_SYNONYMS.iter().find(|(rule, _)| rule.eq_ignore_ascii_case(text)) {
        Some((_, keyword)) => entry.reject_scalar(format!("write `when: {keyword}`")),
        None => entry.parse_value().map(|when| task.spec.when = when),
    }
}

fn parse_if_key(
    task: &mut TaskDraft,
    entry: &MapEntry,
    context: &mut ParseContext,
) -> Result<(), Diagnostic> {
    let entries = entry.node.read_entries(&entry.key).or_else(|_| {
        entry.reject_value("expected a map of required values, such as `{ plan.mode: full }`")
    })?;
    for entry in entries {
        match read_condition(entry) {
            Ok((name, condition)) => drop(task.conditions.insert(name, condition)),
            Err(diagnostic) => context.diagnostics.push(diagnostic),
        }
    }
    Ok(())
}

fn read_condition(entry: &MapEntry) -> Result<((String, String), ConditionDraft), Diagnostic> {
    let Some((source, key)) = entry.key.split_once('.').filter(|(_, key)| is_valid_key(key)) else {
        return Err(entry.position.to_diagnostic(format!(
            "invalid name {} in `if`: expected TASK.KEY for an output, or params.NAME for a parameter",
            quote_value(&entry.key)
        )));
    };
    let values: Vec<_> = entry.read_items(usize::MAX, |item| item.read_text().map(String::from))?;
    if values.is_empty() {
        return entry.reject_value("the list is empty, so the task never runs: add a value");
    }
    Ok(((source.into(), key.into()), ConditionDraft { position: entry.position, values }))
}

fn write_if_key(task: &TaskSpec, field: &mut FieldWriter) {
    let format_entry = |condition: &ValueCondition| {
        let source = condition
            .task
            .map_or(ValueCondition::PARAMS_PREFIX, |index| field.get_task_name(index).as_str());
        (format!("{source}.{}", condition.key), format!("{:?}", condition.get_values()))
    };
    let entries = Vec::from_iter(task.get_branching().conditions.iter().map(format_entry));
    field.write_entries(entries);
}
