//! Converts output values to text and to JSON.

use std::borrow::Cow;

use serde_json::value::RawValue;

use super::json;

/// The value of one line, or of one member of a JSON output.
#[derive(Clone, Copy)]
pub(crate) enum OutputValue<'a> {
    Text(&'a str),
    Json(&'a RawValue),
}

impl<'a> OutputValue<'a> {
    /// Yields one text for each element of a list, and otherwise one text.
    pub fn iter_texts(self) -> impl Iterator<Item = Cow<'a, str>> {
        let (text, elements) = match self {
            Self::Text(text) => (Some(text.into()), Vec::new()),
            Self::Json(value) => (None, json::list_elements(value)),
        };
        let decode_element = |element| json::decode_text(element).unwrap_or_default();
        text.into_iter().chain(elements.into_iter().map(decode_element))
    }
}

/// Merges the values of one key into one JSON value. It is a list if the key is repeated, or if a value is a list.
#[derive(Default)]
pub(crate) struct ValueGroup {
    /// JSON values that are separated by commas.
    elements: String,
    pub is_list: bool,
}

impl ValueGroup {
    pub fn add_value(&mut self, value: OutputValue) {
        let json = match value {
            OutputValue::Text(text) => json::encode_string(text).into(),
            OutputValue::Json(value) => json::remove_whitespace(value.get()),
        };
        let list_elements = json.strip_circumfix("[", "]");
        self.is_list |= list_elements.is_some() || !self.elements.is_empty();
        let elements = list_elements.unwrap_or(&json);
        if !self.elements.is_empty() && !elements.is_empty() {
            self.elements.push(',');
        }
        self.elements.push_str(elements);
    }

    pub fn into_json(self) -> String {
        if self.is_list { format!("[{}]", self.elements) } else { self.elements }
    }
}
