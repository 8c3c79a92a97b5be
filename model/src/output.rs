//! The values that a task writes to `STAGGER_OUTPUT`.

mod item_name;
mod json;
mod summary;
mod value;

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use minicbor::{Decode, Encode};

pub use self::item_name::{format_item_name, matches_item};
pub(crate) use self::json::format_object;
pub(crate) use self::value::{OutputValue, ValueGroup};
use crate::{TaskItems, format};

/// `key=value` lines or one JSON object, in which duplicate keys are allowed. A large output is represented by its
/// [summary](Self::summarize_output).
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(transparent)]
pub struct TaskOutput(#[cbor(n(0), with = "format::foreign")] Arc<str>);

impl TaskOutput {
    /// Limits the output of one attempt, and the inline outputs of all items of a task, which every server holds in memory.
    pub const MAX_BYTES: usize = 16 * 1024 * 1024;
    /// A larger output is stored as a blob, because a report must fit in one message and in one log entry.
    pub const MAX_INLINE_BYTES: usize = 256 * 1024;

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn is_json(&self) -> bool {
        self.0.trim_start().starts_with('{')
    }

    /// Iterates over the lines, or over the members of the object. Malformed text, which only a faulty worker sends, has none.
    pub(crate) fn iter_members(&self) -> impl Iterator<Item = (Cow<'_, str>, OutputValue<'_>)> {
        let (lines, members) = match self.is_json() {
            true => ("", json::parse_members(&self.0).unwrap_or_default()),
            false => (self.as_str(), Vec::new()),
        };
        let pairs = lines.lines().filter_map(|line| line.split_once('='));
        let members = members.into_iter().filter(|(key, _)| key != summary::BLOB_KEY);
        (pairs.map(|(key, text)| (key.into(), OutputValue::Text(text))))
            .chain(members.map(|(key, json)| (key.into(), OutputValue::Json(json))))
    }

    /// Iterates over each key with each of its values. A JSON list yields one pair for each element.
    pub fn iter_pairs(&self) -> impl Iterator<Item = (Cow<'_, str>, Cow<'_, str>)> {
        self.iter_members()
            .flat_map(|(key, value)| value.iter_texts().map(move |text| (key.clone(), text)))
    }

    pub fn iter_values<'a>(
        &'a self,
        key: &str,
        matching: ItemMatching,
    ) -> impl Iterator<Item = Cow<'a, str>> {
        self.iter_members()
            .filter(move |(member_key, _)| matching.matches_key(member_key, key))
            .flat_map(|(_, value)| value.iter_texts())
    }

    /// Iterates over the decoded strings, numbers and keys at every depth of a JSON output, each with its top-level key.
    pub fn iter_json_scalars(&self) -> impl Iterator<Item = (Cow<'_, str>, Cow<'_, str>)> {
        self.iter_members().flat_map(|(key, value)| {
            let json = if let OutputValue::Json(json) = value { json.get() } else { "" };
            json::iter_scalars(json).map(move |scalar| (key.clone(), scalar))
        })
    }

    /// Returns the distinct values of `key` in `outputs`, in order of first occurrence. A rerun relies on that order.
    pub fn collect_items<'a>(
        outputs: impl Iterator<Item = &'a Self>,
        key: &str,
        matching: ItemMatching,
    ) -> TaskItems {
        let mut seen_values = BTreeSet::new();
        let values = outputs.flat_map(|output| output.iter_values(key, matching)).filter(|value| {
            (matching == ItemMatching::Exact || !value.trim().is_empty())
                && seen_values.insert(value.clone())
        });
        TaskItems::List(values.map(Into::into).collect())
    }

    /// Parses the text of a `STAGGER_OUTPUT` file, which cannot be a summary.
    pub fn parse_file(text: &str) -> Result<Self, String> {
        if text.len() > Self::MAX_BYTES {
            return Err(format!(
                "the task output is at least {} bytes, which exceeds the limit of {} bytes: write large data to a file, and output the file path",
                text.len(),
                Self::MAX_BYTES
            ));
        }
        let output = Self(text.trim_start_matches('\u{feff}').into());
        if output.is_json() { validate_object(&output.0) } else { validate_lines(&output.0) }?;
        Ok(output)
    }
}

fn validate_lines(text: &str) -> Result<(), String> {
    let is_pair = |line: &str| {
        line.split_once('=').is_some_and(|(key, value)| is_valid_key(key) && !value.contains('\0'))
    };
    match text.lines().position(|line| !line.trim().is_empty() && !is_pair(line)) {
        None => Ok(()),
        Some(index) => Err(format!(
            "line {} is not key=value: use a key of letters, digits, `_` and `-`, and a value without NUL characters",
            index + 1
        )),
    }
}

/// The errors quote no text, because it could be a secret.
fn validate_object(text: &str) -> Result<(), String> {
    let members = json::parse_members(text).map_err(|error| {
        format!("the file starts with `{{`, but is not one JSON object: {error}")
    })?;
    for ((key, value), number) in members.into_iter().zip(1..) {
        is_valid_key(&key).ok_or_else(|| {
            format!("key {number} of the JSON object is invalid: use letters, digits, `_` and `-`, or put it in a nested object")
        })?;
        let is_valid = |element| json::decode_text(element).is_ok_and(|text| !text.contains('\0'));
        json::list_elements(value).into_iter().all(is_valid).ok_or_else(|| {
            format!("the value of key {number} of the JSON object has a NUL character or an unpaired surrogate: remove that escape sequence")
        })?;
    }
    Ok(())
}

/// Determines which output values are items of a `for_each` key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ItemMatching {
    /// Keys match if they have the same variable name, and a blank value is not an item.
    Normalized,
    /// The rule of format 1, which the replay of its log requires: keys match exactly, and every value is an item.
    Exact,
}

impl ItemMatching {
    pub fn matches_key(self, output_key: &str, item_key: &str) -> bool {
        let normalize_byte = |byte: u8| if byte == b'-' { b'_' } else { byte.to_ascii_uppercase() };
        output_key == item_key
            || (self == Self::Normalized
                && output_key.bytes().map(normalize_byte).eq(item_key.bytes().map(normalize_byte)))
    }
}

/// Returns whether `key` can be part of an environment variable name.
pub fn is_valid_key(key: &str) -> bool {
    !key.is_empty()
        && key.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-'))
}

/// Parses a stored output, which may be a summary.
impl FromStr for TaskOutput {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if summary::is_summary(text) { Ok(Self(text.into())) } else { Self::parse_file(text) }
    }
}

impl fmt::Display for TaskOutput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn accepts_blank_lines_and_crlf_and_rejects_malformed_lines() {
        let output: TaskOutput = "file=a=1\r\n\nrows=2\nfile=b\nfile=a=1".parse().unwrap();
        assert_eq!(
            TaskOutput::collect_items([&output].into_iter(), "file", ItemMatching::Normalized),
            TaskItems::List(["a=1".into(), "b".into()].into())
        );
        for text in ["a=1\nplain", "a b=1", "=1", "a=\0"] {
            assert!(text.parse::<TaskOutput>().is_err(), "{text:?}");
        }
    }

    #[test]
    fn matches_item_keys_by_variable_name_and_omits_blank_values() {
        let output: TaskOutput =
            "IN_FILE=a\nin-file=\nin-file= \nin-file=b\ninfile=c".parse().unwrap();
        for (matching, expected) in
            [(ItemMatching::Normalized, &["a", "b"][..]), (ItemMatching::Exact, &["", " ", "b"])]
        {
            assert_eq!(
                TaskOutput::collect_items([&output].into_iter(), "in-file", matching),
                TaskItems::List(expected.iter().map(|&value| value.into()).collect())
            );
        }
    }
}
