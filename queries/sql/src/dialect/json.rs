//! The JSON operators. A JSON value is text, and a `jsonb` value is text in PostgreSQL's normal form.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::Int64Type;
use datafusion::error::Result;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use stagger_model::TaskOutput;

use super::kernel::SqlType::{Boolean, Integer, Text};
use super::kernel::{
    FunctionOverload, KernelOutput, map_rows, read_strings, to_execution_error, zip_rows,
};

#[rustfmt::skip]
pub(super) const FUNCTIONS: &[(&str, &[FunctionOverload])] = &[
    ("json", &[(&[Text], Text, |arguments| map_rows(read_strings(&arguments[0]), |text| parse_json::<&RawValue>(text).map(|_| text.to_owned())))]),
    ("jsonb", &[(&[Text], Text, |arguments| map_rows(read_strings(&arguments[0]), normalize_json))]),
    ("json_member", &[(&[Text, Text], Text, select_members), (&[Text, Integer], Text, select_elements)]),
    ("json_member_at_path", &[(&[Text, Text], Text, select_paths)]),
    ("json_to_text", &[(&[Text], Text, convert_json_to_text)]),
    ("output_to_json", &[(&[Text], Text, |arguments| map_rows(read_strings(&arguments[0]), |text| Ok(convert_output_to_json(text))))]),
    ("jsonb_equals", &[(&[Text, Text], Boolean, |arguments| map_rows(read_text_pairs(arguments), |(left, right)| Ok(is_json_equal(&parse_json(left)?, &parse_json(right)?))))]),
    ("jsonb_exists", &[(&[Text, Text], Boolean, |arguments| map_rows(read_text_pairs(arguments), |(json, key)| Ok(has_key(&parse_json(json)?, key))))]),
    ("jsonb_contains", &[(&[Text, Text], Boolean, |arguments| map_rows(read_text_pairs(arguments), contains_json))]),
];

fn read_text_pairs(arguments: &[ArrayRef]) -> impl Iterator<Item = Option<(&str, &str)>> {
    zip_rows(read_strings(&arguments[0]), read_strings(&arguments[1]))
}

fn parse_json<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T, String> {
    serde_json::from_str(text)
        .map_err(|error| format!("invalid input syntax for type json: {error}"))
}

/// Like [`map_rows`], for a function that may return null.
fn map_optional_rows<A>(
    rows: impl Iterator<Item = Option<A>>,
    compute: impl Fn(A) -> Result<Option<String>, String>,
) -> Result<ArrayRef> {
    let results = rows.map(|row| row.map_or(Ok(None), &compute));
    String::build_array(results.collect::<Result<_, _>>().map_err(to_execution_error)?)
}

fn normalize_json(text: &str) -> Result<String, String> {
    // Parsing as `Value` enforces serde_json's nesting limit, which bounds the recursion of `format_normal_form`.
    parse_json::<Value>(text)?;
    format_normal_form(parse_json(text)?)
}

/// Sorts keys by length and then by bytes. A number retains its digits.
fn format_normal_form(value: &RawValue) -> Result<String, String> {
    let text = value.get();
    Ok(match text.as_bytes()[0] {
        b'{' => {
            let members = parse_json::<HashMap<String, &RawValue>>(text)?.into_iter();
            let members: BTreeMap<_, _> =
                members.map(|(key, member)| ((key.len(), key), member)).collect();
            let members = members.into_iter().map(|((_, key), member)| {
                Ok(format!("{}: {}", Value::String(key), format_normal_form(member)?))
            });
            format!("{{{}}}", members.collect::<Result<Vec<_>, String>>()?.join(", "))
        }
        b'[' => {
            let elements = parse_json::<Vec<&RawValue>>(text)?.into_iter().map(format_normal_form);
            format!("[{}]", elements.collect::<Result<Vec<_>, _>>()?.join(", "))
        }
        b'"' => parse_json::<Value>(text)?.to_string(),
        b'-' | b'0'..=b'9' if text.contains(['e', 'E']) => parse_json::<f64>(text)?.to_string(),
        _ => text.into(),
    })
}

fn get_member<'a>(value: &'a RawValue, key: &str) -> Option<&'a RawValue> {
    parse_json::<HashMap<String, &RawValue>>(value.get()).ok()?.remove(key)
}

/// A negative `index` counts from the end.
fn get_element(value: &RawValue, index: i64) -> Option<&RawValue> {
    let elements: Vec<&RawValue> = parse_json(value.get()).ok()?;
    let index = if index < 0 { index + elements.len() as i64 } else { index };
    elements.get(usize::try_from(index).ok()?).copied()
}

fn select_members(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    map_optional_rows(read_text_pairs(arguments), |(json, key)| {
        Ok(get_member(parse_json(json)?, key).map(RawValue::to_string))
    })
}

fn select_elements(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let rows =
        zip_rows(read_strings(&arguments[0]), arguments[1].as_primitive::<Int64Type>().iter());
    map_optional_rows(rows, |(json, index)| {
        Ok(get_element(parse_json(json)?, index).map(RawValue::to_string))
    })
}

fn select_paths(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    map_optional_rows(read_text_pairs(arguments), |(json, path)| {
        let keys = path.trim().strip_circumfix('{', '}');
        let keys = keys.filter(|keys| !keys.contains(['"', '\\', '{']));
        let keys =
            keys.ok_or_else(|| format!("the JSON path {path:?} must have the form {{a,b}}"))?;
        let selected = keys
            .split_terminator(',')
            .map(str::trim)
            .try_fold(parse_json::<&RawValue>(json)?, |value, key| {
                get_member(value, key).or_else(|| get_element(value, key.parse().ok()?))
            });
        Ok(selected.map(RawValue::to_string))
    })
}

fn convert_json_to_text(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    map_optional_rows(read_strings(&arguments[0]), |json| {
        let value = parse_json::<&RawValue>(json)?.get();
        if value.starts_with(['"', 'n']) { parse_json(value) } else { Ok(Some(value.into())) }
    })
}

fn has_key(value: &Value, key: &str) -> bool {
    match value {
        Value::Object(members) => members.contains_key(key),
        Value::Array(elements) => elements.iter().any(|element| element == key),
        scalar => scalar == key,
    }
}

fn contains_json((container, part): (&str, &str)) -> Result<bool, String> {
    let (container, part): (Value, Value) = (parse_json(container)?, parse_json(part)?);
    // An array contains a scalar `part` only at the top level, so `contains_value` does not handle this case.
    let is_scalar = !part.is_array() && !part.is_object();
    let part = if container.is_array() && is_scalar { Value::Array(vec![part]) } else { part };
    Ok(contains_value(&container, &part))
}

fn contains_value(container: &Value, part: &Value) -> bool {
    match (container, part) {
        (Value::Object(members), Value::Object(parts)) => parts
            .iter()
            .all(|(key, part)| members.get(key).is_some_and(|member| contains_value(member, part))),
        (Value::Array(elements), Value::Array(parts)) => {
            parts.iter().all(|part| elements.iter().any(|element| contains_value(element, part)))
        }
        _ => is_json_equal(container, part),
    }
}

/// Compares numbers by value, so `1.0` equals `1`.
fn is_json_equal(left: &Value, right: &Value) -> bool {
    match (left, right) {
        (Value::Object(left), Value::Object(right)) => {
            let has_member = |(key, member)| {
                right.get::<String>(key).is_some_and(|other| is_json_equal(member, other))
            };
            left.len() == right.len() && left.iter().all(has_member)
        }
        (Value::Array(left), Value::Array(right)) => {
            left.len() == right.len()
                && left.iter().zip(right).all(|(left, right)| is_json_equal(left, right))
        }
        (Value::Number(left), Value::Number(right)) if left.is_f64() || right.is_f64() => {
            left.as_f64() == right.as_f64()
        }
        _ => left == right,
    }
}

/// Converts `key=value` lines to an object, in which a repeated key has an array. Other text is unchanged.
fn convert_output_to_json(text: &str) -> String {
    let output = text.parse::<TaskOutput>().ok().filter(|output| !output.is_json());
    let Some(output) = output else { return text.into() };
    let mut values_by_key = BTreeMap::<_, Vec<_>>::new();
    output.iter_pairs().for_each(|(key, value)| values_by_key.entry(key).or_default().push(value));
    let to_member = |(key, values): (Cow<str>, Vec<Cow<str>>)| match &values[..] {
        [value] => (key.into_owned(), Value::from(&**value)),
        _ => (key.into_owned(), values.into()),
    };
    Value::Object(values_by_key.into_iter().map(to_member).collect()).to_string()
}
