//! The keys that describe a job or a task, and a task's `group` and `priority`.

use std::sync::Arc;

use stagger_model::{JobSpec, Metadata, TaskAttributes, TaskSpec};
use url::Url;

use super::drafts::{JobDraft, TaskDraft};
use crate::declaration::DefaultValue::*;
use crate::declaration::ValueType::*;
use crate::declaration::{KeyDeclaration, ValueType};
use crate::diagnostics::Diagnostic;
use crate::yaml::MapEntry;

/// A few paragraphs. Lists of jobs and tasks include each description, so a longer text belongs in a runbook.
const MAX_DESCRIPTION_BYTES: usize = 4_096;
/// Fits the longest e-mail address.
const MAX_OWNER_BYTES: usize = 256;
/// More would not fit in a row of a list.
const MAX_TAGS: usize = 20;
/// Equal to the limit of a task name, because a group's label replaces task names in a graph.
const MAX_LABEL_BYTES: usize = 64;
/// Many proxies and mail clients reject or break a longer URL.
const MAX_URL_BYTES: usize = 2_048;

/// Declares the keys of `Metadata` for a `$noun`. `$edit` passes the metadata of a draft to a function.
macro_rules! declare_metadata_keys {
    ($noun:literal, $edit:ident, inherited_default: $inherited_default:expr) => {
        &[
            KeyDeclaration {
                name: "description",
                value_type: ValueType::TEXT,
                default: Unset,
                example: "Loads the orders.",
                meaning: concat!("[What the ", $noun, " does](metadata.md), as plain text."),
                parse: |draft, entry, _| {
                    let description = entry.read_value_unless_disabled(read_description)?;
                    $edit(draft, |metadata| metadata.description = description);
                    Ok(())
                },
                diff: |spec, field| {
                    field.write_optional_value(spec.get_metadata().description.as_ref())
                },
            },
            KeyDeclaration {
                name: "owner",
                value_type: ValueType::TEXT,
                default: $inherited_default,
                example: "sales-data@example.com",
                meaning: concat!("[Who is responsible](metadata.md) for the ", $noun, "."),
                parse: |draft, entry, _| {
                    let owner = entry
                        .read_value_unless_disabled(|entry| read_line(entry, MAX_OWNER_BYTES))?;
                    $edit(draft, |metadata| metadata.owner = owner);
                    Ok(())
                },
                diff: |spec, field| field.write_optional_value(spec.get_metadata().owner.as_ref()),
            },
            KeyDeclaration {
                name: "tags",
                value_type: OneOrMany(&ValueType::TEXT),
                default: Unset,
                example: "[orders, tier-1]",
                meaning: concat!("[Labels](metadata.md) by which to find the ", $noun, "."),
                parse: |draft, entry, _| {
                    $edit(draft, |metadata| {
                        read_tags(entry, &metadata.tags).map(|tags| metadata.tags = tags)
                    })
                },
                diff: |spec, field| field.write_list(&spec.get_metadata().tags),
            },
            KeyDeclaration {
                name: "runbook_url",
                value_type: Scalar("HTTP or HTTPS URL"),
                default: $inherited_default,
                example: "https://wiki.example.com/sales",
                meaning: concat!(
                    "The [instructions](metadata.md) for a failure of the ",
                    $noun,
                    "."
                ),
                parse: |draft, entry, _| {
                    let url = entry.read_value_unless_disabled(read_runbook_url)?;
                    $edit(draft, |metadata| metadata.runbook_url = url);
                    Ok(())
                },
                diff: |spec, field| {
                    field.write_optional_value(spec.get_metadata().runbook_url.as_ref())
                },
            },
        ]
    };
}

pub(super) const JOB_METADATA_KEYS: &[KeyDeclaration<JobSpec>] =
    declare_metadata_keys!("job", edit_job_metadata, inherited_default: Unset);

pub(super) const TASK_METADATA_KEYS: &[KeyDeclaration<TaskSpec>] =
    declare_metadata_keys!("task", edit_task_metadata, inherited_default: Described("the job's"));

pub(super) const TASK_ATTRIBUTE_KEYS: &[KeyDeclaration<TaskSpec>] = &[
    KeyDeclaration {
        name: "group",
        value_type: ValueType::TEXT,
        default: Unset,
        example: "staging",
        meaning: "A label under which the run's graph [collapses tasks](metadata.md#groups).",
        parse: |task, entry, _| {
            let group =
                entry.read_value_unless_disabled(|entry| read_line(entry, MAX_LABEL_BYTES))?;
            edit_attributes(task, |attributes| attributes.group = group);
            Ok(())
        },
        diff: |task, field| field.write_optional_value(task.get_group()),
    },
    KeyDeclaration {
        name: "priority",
        value_type: Integer,
        default: Described("the job's"),
        example: "10",
        meaning: "The [priority](herd-control.md#pools) of the task's attempts.",
        parse: |task, entry, _| {
            let priority = entry.read_integer(i32::MIN..=i32::MAX)?;
            edit_attributes(task, |attributes| attributes.priority = Some(priority));
            Ok(())
        },
        diff: |task, field| field.write_optional_value(task.get_priority()),
    },
];

/// Calls `edit` with a copy of `value`, which other drafts may share. Stores `None` instead of an empty result.
fn edit_shared_value<T: Clone + Default + PartialEq, R>(
    value: &mut Option<Arc<T>>,
    edit: impl FnOnce(&mut T) -> R,
) -> R {
    let result = edit(Arc::make_mut(value.get_or_insert_default()));
    value.take_if(|value| **value == T::default());
    result
}

fn edit_job_metadata<R>(job: &mut JobDraft, edit: impl FnOnce(&mut Metadata) -> R) -> R {
    edit_shared_value(&mut job.spec.metadata, edit)
}

fn edit_attributes<R>(task: &mut TaskDraft, edit: impl FnOnce(&mut TaskAttributes) -> R) -> R {
    edit_shared_value(&mut task.spec.attributes, edit)
}

fn edit_task_metadata<R>(task: &mut TaskDraft, edit: impl FnOnce(&mut Metadata) -> R) -> R {
    edit_attributes(task, |attributes| edit(&mut attributes.metadata))
}

/// Returns the value without surrounding whitespace, such as the final newline of a YAML block.
fn read_bounded_text(entry: &MapEntry, max_bytes: usize) -> Result<Box<str>, Diagnostic> {
    match entry.read_non_blank_text()?.trim() {
        text if text.len() > max_bytes => entry.reject_value(format!(
            "the value is {} bytes, which exceeds the limit of {max_bytes} bytes; shorten it",
            text.len()
        )),
        text => Ok(text.into()),
    }
}

pub(super) fn read_description(entry: &MapEntry) -> Result<Box<str>, Diagnostic> {
    read_bounded_text(entry, MAX_DESCRIPTION_BYTES)
}

fn read_line(entry: &MapEntry, max_bytes: usize) -> Result<Box<str>, Diagnostic> {
    match read_bounded_text(entry, max_bytes)? {
        text if text.contains(char::is_control) => {
            entry.reject_value("the value contains a line break or a control character; remove it")
        }
        text => Ok(text),
    }
}

/// Returns `inherited_tags`, followed by the other tags of `entry`.
fn read_tags(entry: &MapEntry, inherited_tags: &[Box<str>]) -> Result<Box<[Box<str>]>, Diagnostic> {
    let read_tag = |entry: &MapEntry| match read_line(entry, MAX_LABEL_BYTES)? {
        tag if tag.contains(',') => entry
            .reject_scalar("a tag cannot contain a comma; write a list, as in `[orders, daily]`"),
        tag => Ok(tag),
    };
    let mut tags = inherited_tags.to_vec();
    for tag in entry.read_items::<_, Vec<_>>(MAX_TAGS, read_tag)? {
        if !tags.contains(&tag) {
            tags.push(tag);
        }
    }
    match tags.len() {
        ..=MAX_TAGS => Ok(tags.into()),
        tag_count => entry.reject_value(format!(
            "the list has {tag_count} items including those of `defaults`, which exceeds the limit of {MAX_TAGS} items"
        )),
    }
}

/// The URL becomes a link in pages and notifications. No message includes it, because it may contain a password.
fn read_runbook_url(entry: &MapEntry) -> Result<Box<str>, Diagnostic> {
    let url = Url::parse(entry.read_text()?).ok();
    match url.filter(|url| matches!(url.scheme(), "http" | "https")) {
        None => entry.reject_value("expected an http or https URL"),
        Some(url) if !url.username().is_empty() || url.password().is_some() => {
            entry.reject_value("the URL has credentials, which every reader would see; remove them")
        }
        Some(url) if url.as_str().len() > MAX_URL_BYTES => entry.reject_value(format!(
            "the URL is {} bytes, which exceeds the limit of {MAX_URL_BYTES} bytes; shorten it",
            url.as_str().len()
        )),
        Some(url) => Ok(url.as_str().into()),
    }
}
