//! Parses and compares the declarations under `params`.

use std::sync::Arc;

use stagger_model::{ParamSpec, ParamType, Pipeline, is_valid_key};

use super::drafts::JobDraft;
use super::metadata::read_description;
use crate::declaration::DefaultValue::*;
use crate::declaration::ValueType::*;
use crate::declaration::{FieldDescriptor, FieldWriter, ParseContext, ValueType, read_fields};
use crate::diagnostics::Diagnostic;
use crate::yaml::{MapEntry, YamlValue};

/// Applying a trigger checks every declaration, and a dialog shows a control for each.
const MAX_PARAM_SPECS: usize = 100;
/// Fits a list of countries or of time zones.
const MAX_CHOICES: usize = 1_000;

pub(super) const PARAM_FIELDS: [FieldDescriptor; 4] = [
    FieldDescriptor {
        name: "default",
        value_type: AnyOf(&[ValueType::TEXT, Null]),
        default: Described("none, so every launch must set the parameter"),
        example: "EUR",
        meaning: "The value for a launch that sets none. If it is empty, an empty value is valid \
            for any type.",
    },
    FieldDescriptor {
        name: "type",
        value_type: Keyword(ParamType::KEYWORDS),
        default: Literal("string"),
        example: "integer",
        meaning: "The [type](metadata.md#parameters) of the parameter's values.",
    },
    FieldDescriptor {
        name: "choices",
        value_type: OneOrMany(&ValueType::TEXT),
        default: Described("every value of the type"),
        example: "[EUR, USD]",
        meaning: "The allowed values.",
    },
    FieldDescriptor {
        name: "description",
        value_type: ValueType::TEXT,
        default: Unset,
        example: "The currency of the report.",
        meaning: "The text that the Trigger and Backfill dialogs show.",
    },
];

pub(super) fn parse_params(
    job: &mut JobDraft,
    entry: &MapEntry,
    context: &mut ParseContext,
) -> Result<(), Diagnostic> {
    for param_entry in entry.node.read_entries(&entry.key)? {
        context.diagnostics.extend(parse_param(&mut job.pipeline, param_entry).err());
    }
    Ok(())
}

/// A map replaces an inherited declaration, and a scalar replaces only its default.
fn parse_param(pipeline: &mut Pipeline, entry: &MapEntry) -> Result<(), Diagnostic> {
    if !is_valid_key(&entry.key) {
        return Err(entry.position.to_diagnostic(format!(
            "invalid parameter name `{}`: use letters, digits, `-` and `_`",
            entry.key
        )));
    }
    let [default_entry, ..] = read_fields(entry, &PARAM_FIELDS)?;
    let mut default = String::from(match default_entry {
        Some(entry) if !matches!(entry.node.value, YamlValue::Null) => entry.read_text()?,
        _ => "",
    });
    let specs = pipeline.list_param_specs();
    let index = specs.binary_search_by(|spec| (*spec.name).cmp(&entry.key));
    let spec = match (&entry.node.value, index) {
        (YamlValue::Map(_), Err(_)) if specs.len() >= MAX_PARAM_SPECS => {
            return entry.reject_value(format!(
                "the job exceeds the limit of {MAX_PARAM_SPECS} parameters that are declared as maps"
            ));
        }
        (YamlValue::Map(_), _) => Some(read_param_spec(entry)?),
        (_, Ok(index)) => Some(ParamSpec { is_required: false, ..specs[index].clone() }),
        (_, Err(_)) => None,
    };
    if let Some(spec) = spec {
        if let Some(default_entry) = default_entry {
            default = (spec.normalize_value(&default, &default))
                .map_err(|error| default_entry.node.position.to_diagnostic(error.to_string()))?;
        }
        let specs = Arc::make_mut(pipeline.param_specs.get_or_insert_default());
        match index {
            Ok(index) => specs[index] = spec,
            Err(index) => specs.insert(index, spec),
        }
    }
    pipeline.params.insert(entry.key.to_string(), default);
    Ok(())
}

fn read_param_spec(entry: &MapEntry) -> Result<ParamSpec, Diagnostic> {
    let [default, value_type, choices, description] = read_fields(entry, &PARAM_FIELDS)?;
    let value_type = value_type.map_or(Ok(ParamType::String), MapEntry::parse_value)?;
    Ok(ParamSpec {
        name: Box::from(&*entry.key),
        value_type,
        choices: choices
            .map_or_else(|| Ok(Box::default()), |each| read_choices(each, value_type))?,
        description: description.map(read_description).transpose()?,
        is_required: default.is_none(),
    })
}

fn read_choices(entry: &MapEntry, value_type: ParamType) -> Result<Box<[Box<str>]>, Diagnostic> {
    let mut choices = Vec::new();
    for node in entry.read_list(MAX_CHOICES)? {
        let item = entry.with_node(node);
        match value_type.normalize_value(&item.read_non_blank_text()?).map(Box::from) {
            None => {
                return item.reject_scalar(format!("expected {}", value_type.describe_values()));
            }
            Some(choice) if choices.contains(&choice) => {
                return item.reject_scalar("it equals an earlier choice; remove the duplicate");
            }
            Some(choice) => choices.push(choice),
        }
    }
    if choices.is_empty() {
        return entry.reject_value("the list is empty; add the allowed values, or remove the key");
    }
    Ok(choices.into())
}

pub(super) fn write_params(pipeline: &Pipeline, field: &mut FieldWriter) {
    field.write_entries(&pipeline.params);
    for ParamSpec { name, value_type, choices, description, is_required } in
        pipeline.list_param_specs()
    {
        let prefix = format!("{}{name}.", field.format_nested_prefix());
        field.select_key(&prefix, "type").write_value(value_type);
        field
            .select_key(&prefix, "choices")
            .write_list(choices.iter().map(|each| format!("{each:?}")));
        field.select_key(&prefix, "description").write_optional_value(description.as_ref());
        field.select_key(&prefix, "required").write_non_default_value(*is_required, false);
    }
}
