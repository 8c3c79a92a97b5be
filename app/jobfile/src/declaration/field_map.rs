//! A definition flattened to text, so that two definitions can be compared key by key.

use std::collections::BTreeMap;
use std::fmt::Display;

use stagger_model::{TaskName, TaskSpec};

/// Maps the path of each key, such as `tasks.load.env.REGION`, to its value.
pub(crate) type FieldMap = BTreeMap<String, FieldValue>;

#[derive(PartialEq)]
pub(crate) struct FieldValue {
    pub text: String,
    /// Whether the value may be secret.
    pub is_hidden: bool,
}

/// Writes the value of one key to a `FieldMap`.
pub(crate) struct FieldWriter<'a> {
    fields: &'a mut FieldMap,
    /// All tasks of the job, because a task refers to other tasks by index.
    tasks: &'a [TaskSpec],
    prefix: &'a str,
    key: &'a str,
    is_hidden: bool,
}

impl<'a> FieldWriter<'a> {
    pub fn new(fields: &'a mut FieldMap, tasks: &'a [TaskSpec]) -> Self {
        Self { fields, tasks, prefix: "", key: "", is_hidden: false }
    }

    /// Returns a writer for the path that consists of `prefix` and `key`.
    pub fn select_key<'b>(&'b mut self, prefix: &'b str, key: &'b str) -> FieldWriter<'b> {
        FieldWriter {
            fields: self.fields,
            tasks: self.tasks,
            prefix,
            key,
            is_hidden: self.is_hidden,
        }
    }

    /// Returns the prefix of the keys that are nested in this key.
    pub fn format_nested_prefix(&self) -> String {
        format!("{}{}.", self.prefix, self.key)
    }

    pub fn get_task_name(&self, index: u32) -> &'a TaskName {
        &self.tasks[index as usize].name
    }

    /// Marks the value as possibly secret, so that a diff reports a change but does not show the value.
    pub fn redact_value(&mut self) -> &mut Self {
        self.is_hidden = true;
        self
    }

    pub fn write_value(&mut self, value: impl Display) {
        self.insert_value([self.prefix, self.key].concat(), value);
    }

    pub fn write_optional_value(&mut self, value: Option<impl Display>) {
        if let Some(value) = value {
            self.write_value(value);
        }
    }

    pub fn write_non_default_value<T: Display + PartialEq>(&mut self, value: T, default: T) {
        self.write_optional_value((value != default).then_some(value));
    }

    /// Writes `items` as one comma-separated value, unless there are none.
    pub fn write_list(&mut self, items: impl IntoIterator<Item = impl Display>) {
        let text = Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(", ");
        self.write_optional_value(Some(text).filter(|text| !text.is_empty()));
    }

    /// Writes each entry as a nested key, so that a diff lists only the entries that changed.
    pub fn write_entries(
        &mut self,
        entries: impl IntoIterator<Item = (impl Display, impl Display)>,
    ) {
        for (name, value) in entries {
            self.insert_value(format!("{}{}.{name}", self.prefix, self.key), value);
        }
    }

    fn insert_value(&mut self, path: String, value: impl Display) {
        self.fields.insert(path, FieldValue { text: value.to_string(), is_hidden: self.is_hidden });
    }
}
