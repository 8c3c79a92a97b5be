//! The JSON Schema of job files, for editors. It validates only keys and value types; `stagger check` validates the rest.

use serde_json::{Value, json};

use crate::declaration::{DefaultValue, FieldDescriptor, KeyDeclaration, ValueType};
use crate::keys::job::list_job_fields;
use crate::keys::sections::{EXTENSION_PREFIX, SECTIONS};
use crate::keys::task::iter_task_keys;

pub fn build_json_schema() -> Value {
    let task_fields = Vec::from_iter(iter_task_keys().map(KeyDeclaration::to_field));
    json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "Stagger job file",
        "type": ["object", "null"],
        "additionalProperties": false,
        "properties": build_properties(&SECTIONS),
        "patternProperties": { format!("^{EXTENSION_PREFIX}"): {} },
        "definitions": {
            // A job's own key replaces the task key of the same name.
            "job": build_object_schema(&[task_fields.clone(), list_job_fields()].concat()),
            "task": build_object_schema(&task_fields),
        },
    })
}

fn build_object_schema(fields: &[FieldDescriptor]) -> Value {
    json!({ "type": ["object", "null"], "additionalProperties": false, "properties": build_properties(fields) })
}

fn build_properties(fields: &[FieldDescriptor]) -> Value {
    fields.iter().map(|field| (field.name, build_field_schema(field))).collect()
}

fn build_field_schema(field: &FieldDescriptor) -> Value {
    let parse_yaml = |text: &str| -> Value {
        serde_saphyr::from_str(text).expect("a declared example or default is valid YAML")
    };
    let mut schema = build_value_schema(&field.value_type);
    schema["description"] = strip_links(field.meaning).into();
    schema["examples"] = json!([parse_yaml(field.example)]);
    if let DefaultValue::Literal(default) = field.default {
        schema["default"] = parse_yaml(default);
    }
    schema
}

fn build_value_schema(value_type: &ValueType) -> Value {
    match value_type {
        // Stagger reads every scalar as its source text.
        ValueType::Scalar(_) => json!({ "type": ["string", "number", "boolean"] }),
        ValueType::Boolean => json!({ "type": "boolean" }),
        ValueType::Count => json!({ "type": "integer", "minimum": 0 }),
        ValueType::Integer => json!({ "type": "integer" }),
        ValueType::Duration => json!({ "type": "string" }),
        ValueType::Keyword(keywords) => json!({ "enum": keywords }),
        ValueType::Null => json!({ "type": "null" }),
        ValueType::OneOrMany(item_type) => {
            let item = build_value_schema(item_type);
            json!({ "anyOf": [item, { "type": "array", "items": item }] })
        }
        ValueType::AnyOf(types) => {
            json!({ "anyOf": Vec::from_iter(types.iter().map(build_value_schema)) })
        }
        ValueType::Map(entry_type) => {
            json!({ "type": ["object", "null"], "additionalProperties": build_value_schema(entry_type) })
        }
        ValueType::Object(table) => build_object_schema(&table.list_fields()),
        ValueType::OpaqueObject => json!({ "type": "object" }),
        ValueType::Job => build_ref_schema("job"),
        ValueType::Task => build_ref_schema("task"),
    }
}

/// Wraps `$ref` in `allOf`, because JSON Schema draft 7 ignores keywords that are siblings of `$ref`.
fn build_ref_schema(name: &str) -> Value {
    json!({ "allOf": [{ "$ref": format!("#/definitions/{name}") }] })
}

/// Replaces each Markdown link with its text, because an editor cannot resolve a link relative to `docs/`.
fn strip_links(markdown: &str) -> String {
    let (mut text, mut rest) = (String::new(), markdown);
    while let Some((before, after)) = rest.split_once("](")
        && let Some((preceding_text, label)) = before.rsplit_once('[')
        && let Some((_, following_text)) = after.split_once(')')
    {
        text.extend([preceding_text, label]);
        rest = following_text;
    }
    text + rest
}
