//! Renders `docs/job-keys.md` from the key declarations.

use crate::declaration::{DefaultValue, FieldDescriptor, KeyDeclaration, ValueType};
use crate::keys::calendar::CALENDAR_FILE_FIELDS;
use crate::keys::job::list_job_fields;
use crate::keys::pool::POOL_KEYS;
use crate::keys::sections::{EXTENSION_PREFIX, SECTIONS};
use crate::keys::task::iter_task_keys;

const INTRODUCTION: &str = "\
# Job file reference

This page lists every key of a job file. [Job files](job-files.md) explains how to write and apply one.
The page is generated from the declarations in `app/jobfile/src/keys`.

A duration is written as in `90s`, `1h30m` or `2d`. Where a key accepts a list, a single value is a list of one item.
An object is a map with fixed keys. Where a key accepts a scalar or an object, the scalar sets the object's first key.
";

const TASK_KEYS_INTRODUCTION: &str = "\
A task key on a job, or in `defaults`, applies to all of the job's tasks, unless it is also a job key.
`none` removes an inherited `pool`, `poll` or `timeout`.
";

pub fn render_reference_page() -> String {
    let mut page = format!("{INTRODUCTION}\n## Top-level keys\n");
    append_table(&mut page, &SECTIONS);
    page += &format!(
        "\nA key that starts with `{EXTENSION_PREFIX}` is ignored, and can hold [YAML anchors](job-files.md#anchors).\n"
    );
    page += "\n## Job keys\n";
    append_tables(&mut page, &list_job_fields());
    page += &format!("\n## Task keys\n\n{TASK_KEYS_INTRODUCTION}");
    append_tables(&mut page, &Vec::from_iter(iter_task_keys().map(KeyDeclaration::to_field)));
    page += "\n## Pool keys\n";
    append_tables(&mut page, &Vec::from_iter(POOL_KEYS.iter().map(KeyDeclaration::to_field)));
    page += "\n## Calendar file keys\n";
    append_tables(&mut page, &CALENDAR_FILE_FIELDS);
    page
}

/// Appends the table of `fields`, and a subsection for each field that has nested keys.
fn append_tables(page: &mut String, fields: &[FieldDescriptor]) {
    append_table(page, fields);
    for field in fields {
        if let Some(nested_fields) = find_nested_fields(&field.value_type) {
            *page += &format!("\n### `{}`\n", field.name);
            append_tables(page, &nested_fields);
        }
    }
}

/// Appends a table with the first sentence of each meaning, and a list with the remaining sentences.
fn append_table(page: &mut String, fields: &[FieldDescriptor]) {
    *page += "\n| key | type | default | meaning | example |\n|---|---|---|---|---|\n";
    let mut notes = String::new();
    for FieldDescriptor { name, value_type, default, example, meaning } in fields {
        let (summary, note) =
            meaning.split_once(". ").unwrap_or((meaning.trim_end_matches('.'), ""));
        let (value_type, default) = (describe_type(value_type), describe_default(default));
        *page += &format!("| `{name}` | {value_type} | {default} | {summary} | `{example}` |\n");
        if !note.is_empty() {
            notes += &format!("- `{name}`: {note}\n");
        }
    }
    if !notes.is_empty() {
        *page += &format!("\n{notes}");
    }
}

fn find_nested_fields(value_type: &ValueType) -> Option<Vec<FieldDescriptor>> {
    match value_type {
        ValueType::Object(table) => Some(table.list_fields()),
        ValueType::OneOrMany(inner_type) | ValueType::Map(inner_type) => {
            find_nested_fields(inner_type)
        }
        ValueType::AnyOf(types) => types.iter().find_map(find_nested_fields),
        _ => None,
    }
}

fn describe_type(value_type: &ValueType) -> String {
    match value_type {
        ValueType::Scalar(name) => (*name).into(),
        ValueType::Boolean => "boolean".into(),
        ValueType::Count | ValueType::Integer => "integer".into(),
        ValueType::Duration => "duration".into(),
        ValueType::Keyword(keywords) => format!("`{}`", keywords.join("`, `")),
        ValueType::Null => "empty".into(),
        ValueType::OneOrMany(item_type) => format!("{}, or a list", describe_type(item_type)),
        ValueType::AnyOf(types) => Vec::from_iter(types.iter().map(describe_type)).join(" or "),
        ValueType::Map(_) | ValueType::OpaqueObject => "map".into(),
        ValueType::Object(_) | ValueType::Job | ValueType::Task => "object".into(),
    }
}

fn describe_default(default: &DefaultValue) -> String {
    match default {
        DefaultValue::Unset => String::new(),
        DefaultValue::Required => "required".into(),
        DefaultValue::Literal(value) => format!("`{value}`"),
        DefaultValue::Described(description) => (*description).into(),
    }
}
