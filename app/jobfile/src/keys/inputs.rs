//! The key `inputs`, and the objects in the list of a `for_each`.

use serde_json::Value;
use stagger_model::TaskSpec;

use super::task::MAX_TASKS;
use crate::declaration::DefaultValue::*;
use crate::declaration::KeyDeclaration;
use crate::declaration::ValueType::*;
use crate::diagnostics::Diagnostic;
use crate::yaml::{MapEntry, YamlNode, YamlValue};

pub(super) const INPUT_KEYS: &[KeyDeclaration<TaskSpec>] = &[KeyDeclaration {
    name: "inputs",
    value_type: OneOrMany(&Scalar("task name or `none`")),
    default: Described("those that the task names"),
    example: "extract",
    meaning: "The ancestors, beyond `needs`, whose [outputs](outputs.md#inputs) the task reads. \
        With `none`, it does not receive those of its `needs` either.",
    parse: |task, entry, _| {
        let read_name = |item: &MapEntry| Ok((item.read_text()?.into(), item.node.position));
        task.inputs = match entry.read_text() {
            Ok("none") => None,
            _ => Some(entry.read_items(MAX_TASKS, read_name)?),
        };
        Ok(())
    },
    diff: |task, field| match task.inputs.as_deref() {
        None => {}
        Some([]) => field.write_value("none"),
        Some(indexes) => field
            .write_list(Vec::from_iter(indexes.iter().map(|&index| field.get_task_name(index)))),
    },
}];

/// Returns the value of `STAGGER_ITEM` for one element of a `for_each` list.
pub(super) fn read_item(entry: &MapEntry) -> Result<Box<str>, Diagnostic> {
    match entry.node.value {
        YamlValue::Map(_) => Ok(convert_to_json(&entry.node).to_string().into()),
        _ => entry.read_text().map(Into::into),
    }
}

/// Every scalar is a string, as in the other keys of a job file.
fn convert_to_json(node: &YamlNode) -> Value {
    match &node.value {
        YamlValue::Null => Value::Null,
        YamlValue::Text(text) => Value::from(&**text),
        YamlValue::List(nodes) => nodes.iter().map(convert_to_json).collect(),
        YamlValue::Map(entries) => {
            entries.iter().map(|entry| (&*entry.key, convert_to_json(&entry.node))).collect()
        }
    }
}
