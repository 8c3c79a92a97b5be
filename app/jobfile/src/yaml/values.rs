//! Converts YAML values to the types that their keys require.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use stagger_model::text::quote_value;
use stagger_model::{TASK_VARIABLES, TaskCommand, parse_duration};

use super::{MapEntry, YamlNode, YamlValue};
use crate::diagnostics::{Diagnostic, suggestions};

/// Exceeds any practical window or timeout, and is small enough that time arithmetic cannot overflow.
const MAX_DURATION: Duration = Duration::from_secs(366 * 24 * 3600);

impl<'a> YamlNode<'a> {
    pub fn describe_type(&self) -> &'static str {
        match self.value {
            YamlValue::Null => "empty",
            YamlValue::Text(_) => "text",
            YamlValue::List(_) => "a list",
            YamlValue::Map(_) => "a map",
        }
    }

    fn diagnose_type_mismatch(&self, key: &str, expected: &str) -> Diagnostic {
        let actual = self.describe_type();
        self.position.to_diagnostic(format!("`{key}` is {actual}: expected {expected}"))
    }

    pub fn read_text(&self, key: &str) -> Result<&str, Diagnostic> {
        match &self.value {
            YamlValue::Text(text) if text.contains('\0') => Err(self
                .position
                .to_diagnostic(format!("`{key}` contains a NUL character: remove the character"))),
            YamlValue::Text(text) => Ok(text),
            _ => Err(self.diagnose_type_mismatch(
                key,
                "a scalar, quoted if it is empty or starts with a symbol",
            )),
        }
    }

    /// Returns the entries of a map. A null value is treated as an empty map.
    pub fn read_entries(&self, key: &str) -> Result<&[MapEntry<'a>], Diagnostic> {
        match &self.value {
            YamlValue::Null => Ok(&[]),
            YamlValue::Map(entries) => Ok(entries),
            _ => Err(self.diagnose_type_mismatch(key, "a map, such as `name: value`")),
        }
    }

    /// Returns the items of a list. Any other value is treated as a single-item list.
    pub fn as_items(&self) -> &[Self] {
        match &self.value {
            YamlValue::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }
}

impl<'a> MapEntry<'a> {
    /// Returns an entry with the same key and `node` as its value, for reading one item of a list.
    pub fn with_node(&self, node: &YamlNode<'a>) -> Self {
        Self { node: node.clone(), ..self.clone() }
    }

    pub fn read_list(&self, max_items: usize) -> Result<&[YamlNode<'a>], Diagnostic> {
        let items = self.node.as_items();
        if items.len() > max_items {
            return self.reject_value(format!(
                "the list has {} items, which exceeds the limit of {max_items} items",
                items.len()
            ));
        }
        Ok(items)
    }

    /// Calls `read_item` for each item of a list of at most `max_items` items.
    pub fn read_items<T, C: FromIterator<T>>(
        &self,
        max_items: usize,
        mut read_item: impl FnMut(&Self) -> Result<T, Diagnostic>,
    ) -> Result<C, Diagnostic> {
        self.read_list(max_items)?.iter().map(|node| read_item(&self.with_node(node))).collect()
    }

    pub fn diagnose_unknown_key(&self, valid_names: &[&str]) -> Diagnostic {
        self.position.to_diagnostic(suggestions::describe_unknown_key(&self.key, valid_names, &[]))
    }

    /// Returns `None` if the value is `none` or `off`, which overrides a default. Otherwise calls `read`.
    pub fn read_value_unless_disabled<T>(
        &self,
        read: impl FnOnce(&Self) -> Result<T, Diagnostic>,
    ) -> Result<Option<T>, Diagnostic> {
        let is_disabled = ["none", "off"]
            .iter()
            .any(|keyword| self.read_text().is_ok_and(|text| text.eq_ignore_ascii_case(keyword)));
        (!is_disabled).then(|| read(self)).transpose()
    }

    pub fn read_text(&self) -> Result<&str, Diagnostic> {
        self.node.read_text(&self.key)
    }

    pub fn reject_value<T>(&self, reason: impl Display) -> Result<T, Diagnostic> {
        Err(self.node.position.to_diagnostic(format!("`{}` is invalid: {reason}", self.key)))
    }

    /// Like `reject_value`, but the message includes the scalar value, so the value must not be a secret.
    pub fn reject_scalar<T>(&self, reason: impl Display) -> Result<T, Diagnostic> {
        let value = quote_value(self.read_text()?);
        let message = format!("`{}` has the invalid value {value}: {reason}", self.key);
        Err(self.node.position.to_diagnostic(message))
    }

    pub fn read_non_blank_text(&self) -> Result<Box<str>, Diagnostic> {
        match self.read_text()? {
            text if text.trim().is_empty() => {
                self.reject_value("the value is blank; set a value or remove the key")
            }
            text => Ok(text.into()),
        }
    }

    pub fn parse_value<T: FromStr<Err: Display>>(&self) -> Result<T, Diagnostic> {
        self.read_text()?.parse().or_else(|reason| self.reject_value(reason))
    }

    pub fn read_bool(&self) -> Result<bool, Diagnostic> {
        match &*self.read_text()?.to_ascii_lowercase() {
            "true" | "yes" | "on" => Ok(true),
            "false" | "no" | "off" => Ok(false),
            _ => self.reject_scalar("expected true or false"),
        }
    }

    /// Reads a positive duration. Even `grace` must be positive, because every launch is a few milliseconds late.
    pub fn read_duration(&self) -> Result<Duration, Diagnostic> {
        match self.read_duration_or_zero()? {
            Duration::ZERO => {
                self.reject_value("the duration is zero; set a positive duration or remove the key")
            }
            duration => Ok(duration),
        }
    }

    pub fn read_duration_or_zero(&self) -> Result<Duration, Diagnostic> {
        match parse_duration(self.read_text()?) {
            Ok(duration) if duration > MAX_DURATION => {
                self.reject_scalar("the duration exceeds the maximum of 366d")
            }
            result => result.or_else(|reason| self.reject_value(reason)),
        }
    }

    pub fn read_integer<T: FromStr + PartialOrd + Display>(
        &self,
        range: RangeInclusive<T>,
    ) -> Result<T, Diagnostic> {
        let number = self.read_text()?.parse().ok().filter(|number| range.contains(number));
        number.map_or_else(
            || {
                self.reject_scalar(format!(
                    "expected an integer from {} to {}",
                    range.start(),
                    range.end()
                ))
            },
            Ok,
        )
    }

    pub fn read_program(&self) -> Result<TaskCommand, Diagnostic> {
        match &self.node.value {
            YamlValue::List(arguments) if arguments.is_empty() => {
                self.reject_value("the list is empty; expected a program and its arguments")
            }
            YamlValue::List(arguments) => arguments
                .iter()
                .map(|argument| argument.read_text(&self.key).map(Into::into))
                .collect::<Result<_, _>>()
                .map(TaskCommand::Argv),
            _ => self.read_non_blank_text().map(TaskCommand::Script),
        }
    }

    pub fn read_variables<T>(
        &self,
        diagnostics: &mut Vec<Diagnostic>,
        read_value: impl Fn(&MapEntry) -> Result<T, Diagnostic>,
    ) -> Result<BTreeMap<String, T>, Diagnostic> {
        let read_variable = |entry: &MapEntry| {
            match &*entry.key {
            name if name.is_empty() || name.contains(['=', '\0']) => Err(entry
                .position
                .to_diagnostic(format!("invalid variable name `{name}` in `{}`: expected `NAME: value`, with a non-empty name without `=` or NUL characters", self.key))),
            name if TASK_VARIABLES.contains(&name) => Err(entry.position.to_diagnostic(format!(
                "variable `{name}` is reserved by Stagger: use another name"
            ))),
            name => Ok((name.into(), read_value(entry)?)),
        }
        };
        Ok(self
            .node
            .read_entries(&self.key)?
            .iter()
            .filter_map(|entry| {
                read_variable(entry).map_err(|diagnostic| diagnostics.push(diagnostic)).ok()
            })
            .collect())
    }
}
