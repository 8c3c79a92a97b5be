//! Reads JSON without building a tree, so that numbers retain their digits and nesting uses no stack.

use std::borrow::Cow;
use std::fmt;

use serde::Deserializer;
use serde::de::{MapAccess, Visitor};
use serde_json::value::RawValue;

/// Returns the members of the object in `text`, in order and including duplicate keys.
pub(super) fn parse_members(text: &str) -> serde_json::Result<Vec<(String, &RawValue)>> {
    struct MemberVisitor;

    impl<'de> Visitor<'de> for MemberVisitor {
        type Value = Vec<(String, &'de RawValue)>;

        fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
            formatter.write_str("an object")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
            std::iter::from_fn(|| map.next_entry().transpose()).collect()
        }
    }

    let mut deserializer = serde_json::Deserializer::from_str(text);
    let members = deserializer.deserialize_map(MemberVisitor)?;
    deserializer.end().map(|()| members)
}

/// Returns the elements of a list. Any other value is its own only element.
pub(super) fn list_elements(value: &RawValue) -> Vec<&RawValue> {
    match value.get().starts_with('[') {
        true => serde_json::from_str(value.get()).unwrap_or_default(),
        false => vec![value],
    }
}

/// Returns the text of `value` in a variable: a string is unquoted, `null` is empty, and other values remain JSON.
pub(super) fn decode_text(value: &RawValue) -> serde_json::Result<Cow<'_, str>> {
    match value.get() {
        "null" => Ok("".into()),
        json if json.starts_with('"') => decode_string(json),
        json => Ok(remove_whitespace(json)),
    }
}

fn decode_string(literal: &str) -> serde_json::Result<Cow<'_, str>> {
    match literal.strip_circumfix("\"", "\"").filter(|text| !text.contains('\\')) {
        Some(text) => Ok(text.into()),
        None => serde_json::from_str(literal).map(Cow::Owned),
    }
}

pub(super) fn encode_string(text: &str) -> String {
    serde_json::to_string(text).expect("encoding a string as JSON cannot fail")
}

/// Formats an object from keys and the JSON of their values.
pub(crate) fn format_object(
    members: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
) -> String {
    let mut object = String::from("{");
    for (key, json) in members {
        let separator = if object.len() > 1 { "," } else { "" };
        object.extend([separator, &encode_string(key.as_ref()), ":", json.as_ref()]);
    }
    object + "}"
}

pub(super) fn remove_whitespace(json: &str) -> Cow<'_, str> {
    match json.contains([' ', '\t', '\r', '\n']) {
        true => iter_tokens(json).collect::<String>().into(),
        false => json.into(),
    }
}

/// Iterates over the keys, strings, numbers and literals in `json`. Strings are decoded if they are valid Unicode.
pub(super) fn iter_scalars(json: &str) -> impl Iterator<Item = Cow<'_, str>> {
    let scalars = iter_tokens(json).filter(|token| !token.starts_with(is_punctuation));
    scalars.map(|token| match token.starts_with('"') {
        true => decode_string(token).unwrap_or(token.into()),
        false => token.into(),
    })
}

fn is_punctuation(character: char) -> bool {
    matches!(character, '{' | '}' | '[' | ']' | ',' | ':')
}

/// Splits valid `json` into tokens, without the whitespace between them.
fn iter_tokens(mut json: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        json = json.trim_ascii_start();
        let length = match json.chars().next()? {
            '"' => {
                let mut is_escaped = true;
                let end_index = json.bytes().position(|byte| {
                    let is_end = byte == b'"' && !is_escaped;
                    is_escaped = byte == b'\\' && !is_escaped;
                    is_end
                });
                end_index? + 1
            }
            character if is_punctuation(character) => 1,
            _ => json
                .find(|character| is_punctuation(character) || character.is_ascii_whitespace())
                .unwrap_or(json.len()),
        };
        json.split_at_checked(length).map(|(token, remainder)| {
            json = remainder;
            token
        })
    })
}
