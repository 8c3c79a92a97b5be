//! Validates and normalizes the values of typed parameters.

use std::fmt;

use jiff::civil::Date;
use minicbor::{Decode, Encode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::text::quote_value;
use crate::{Pipeline, RunParameters, keywords};

/// Keeps an error short enough to read.
const MAX_LISTED_CHOICES: usize = 10;

keywords! {
    #[derive(Encode, Decode)]
    pub enum ParamType {
        #[n(0)]
        String,
        #[n(1)]
        Integer,
        #[n(2)]
        Number,
        #[n(3)]
        Boolean,
        #[n(4)]
        Date,
    }
}

impl ParamType {
    /// Returns the canonical spelling of `value`, or `None` if it is not of this type.
    pub fn normalize_value(self, value: &str) -> Option<String> {
        match self {
            Self::String => Some(value.into()),
            Self::Integer => Some(value.trim().parse::<i64>().ok()?.to_string()),
            Self::Number => normalize_number(value.trim()),
            Self::Boolean => match &*value.trim().to_ascii_lowercase() {
                "true" | "yes" | "on" | "1" => Some("true".into()),
                "false" | "no" | "off" | "0" => Some("false".into()),
                _ => None,
            },
            // A shorter year is more likely a day or an abbreviation.
            Self::Date => (Date::strptime("%Y-%m-%d", value.trim()).ok())
                .filter(|date| date.year() >= 1000)
                .map(|date| date.to_string()),
        }
    }

    pub fn describe_values(self) -> &'static str {
        match self {
            Self::String => "text",
            Self::Integer => "a 64-bit integer",
            Self::Number => "a number of at most 15 significant digits",
            Self::Boolean => "true or false",
            Self::Date => "a date as YYYY-MM-DD",
        }
    }
}

/// Returns `text` without an exponent or redundant zeros. Rejects a number that `f64` would round.
fn normalize_number(text: &str) -> Option<String> {
    let list_significant_digits = |text: &str| {
        let mantissa = text.chars().take_while(|character| !matches!(character, 'e' | 'E'));
        String::from_iter(mantissa.filter(char::is_ascii_digit)).trim_matches('0').to_owned()
    };
    let number = text.parse::<f64>().ok().filter(|number| number.is_finite())?;
    // The addition converts -0 to 0.
    let normalized = (number + 0.0).to_string();
    (list_significant_digits(&normalized) == list_significant_digits(text)).then_some(normalized)
}

/// The declaration of a parameter, except for its default.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema, Encode, Decode)]
pub struct ParamSpec {
    #[n(0)]
    pub name: Box<str>,
    #[n(1)]
    #[serde(rename = "type")]
    pub value_type: ParamType,
    /// The allowed values. If it is empty, every value of the type is allowed.
    #[n(2)]
    pub choices: Box<[Box<str>]>,
    #[n(3)]
    pub description: Option<Box<str>>,
    /// Whether the parameter has no default, so that every launch must set it.
    #[n(4)]
    pub is_required: bool,
}

impl ParamSpec {
    /// Returns the canonical spelling of `value`. An empty `default` makes the parameter optional, so `value` may then be empty.
    pub fn normalize_value(&self, value: &str, default: &str) -> Result<String, ParamError> {
        if value.is_empty() && self.is_required {
            return Err(self.create_error(None));
        } else if value.is_empty() && default.is_empty() {
            return Ok(String::new());
        }
        let is_choice = |value: &String| {
            self.choices.is_empty() || self.choices.iter().any(|choice| **choice == **value)
        };
        let normalized = self.value_type.normalize_value(value).filter(is_choice);
        normalized.ok_or_else(|| self.create_error(Some(value)))
    }

    fn create_error(&self, value: Option<&str>) -> ParamError {
        ParamError {
            name: self.name.to_string(),
            quoted_value: value.map(quote_value),
            value_type: self.value_type,
            quoted_choices: (self.choices.iter().take(MAX_LISTED_CHOICES))
                .map(|choice| quote_value(choice).into())
                .collect(),
            choice_count: self.choices.len() as u32,
        }
    }
}

/// A parameter whose value is invalid or missing.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Encode, Decode)]
pub struct ParamError {
    #[n(0)]
    pub name: String,
    /// `None` if the parameter is required and has no value.
    #[n(1)]
    quoted_value: Option<String>,
    #[n(2)]
    value_type: ParamType,
    #[n(3)]
    quoted_choices: Box<[Box<str>]>,
    #[n(4)]
    choice_count: u32,
}

impl fmt::Display for ParamError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, quoted_value, value_type, quoted_choices, choice_count } = self;
        match quoted_value {
            Some(value) => write!(f, "invalid value {value} for parameter `{name}`: expected ")?,
            None => write!(f, "required parameter `{name}` has no value: expected ")?,
        }
        match (quoted_choices.join(", "), *choice_count as usize) {
            (_, 0) => f.write_str(value_type.describe_values()),
            (choices, ..=MAX_LISTED_CHOICES) => write!(f, "one of {choices}"),
            (choices, count) => write!(f, "one of {count} choices, which start with {choices}"),
        }
    }
}

impl Pipeline {
    /// Lists the parameters that declare more than a default, in name order.
    pub fn list_param_specs(&self) -> &[ParamSpec] {
        self.param_specs.as_deref().map_or(&[], Vec::as_slice)
    }

    pub fn find_required_param(&self) -> Option<&ParamSpec> {
        self.list_param_specs().iter().find(|spec| spec.is_required)
    }

    /// Returns the canonical spelling of `value`, which is `value` itself if the parameter `name` has no `ParamSpec`.
    pub fn normalize_param(&self, name: &str, value: &str) -> Result<String, ParamError> {
        match self.list_param_specs().iter().find(|spec| *spec.name == *name) {
            Some(spec) => {
                spec.normalize_value(value, self.params.get(name).map_or("", String::as_str))
            }
            None => Ok(value.into()),
        }
    }

    /// Normalizes the values that a launch sets, and fails if it omits a required parameter. Undeclared names are ignored.
    pub fn normalize_params(&self, params: &mut RunParameters) -> Result<(), ParamError> {
        for spec in self.list_param_specs() {
            match params.get_mut(&*spec.name) {
                Some(value) => *value = self.normalize_param(&spec.name, value)?,
                None if spec.is_required => return Err(spec.create_error(None)),
                None => {}
            }
        }
        Ok(())
    }
}
