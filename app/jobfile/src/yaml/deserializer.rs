//! Deserializes YAML nodes into types that implement `Deserialize`, and reports the source position of each error.

use std::fmt;

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{self, DeserializeOwned, Deserializer, IntoDeserializer, Visitor};

use super::{MapEntry, YamlNode, YamlValue};
use crate::diagnostics::Diagnostic;

impl MapEntry<'_> {
    /// Deserializes the value as `T`. Scalars follow the target type, so `1` is a string in a string field. An unknown
    /// key is an error.
    pub fn deserialize_value<T: DeserializeOwned>(&self) -> Result<T, Diagnostic> {
        T::deserialize(NodeDeserializer { entry: self, node: &self.node, valid_keys: &[] }).map_err(
            |error| match error {
                DeserializeError::WithPosition(diagnostic) => diagnostic,
                DeserializeError::WithoutPosition(reason) => {
                    self.node.position.to_diagnostic(format!("`{}` is invalid: {reason}", self.key))
                }
            },
        )
    }
}

#[derive(Debug)]
enum DeserializeError {
    WithPosition(Diagnostic),
    WithoutPosition(String),
}

impl fmt::Display for DeserializeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::WithPosition(Diagnostic { message, .. }) | Self::WithoutPosition(message)) =
            self;
        f.write_str(message)
    }
}

impl std::error::Error for DeserializeError {}

impl de::Error for DeserializeError {
    fn custom<T: fmt::Display>(reason: T) -> Self {
        Self::WithoutPosition(reason.to_string())
    }
}

#[derive(Clone, Copy)]
struct NodeDeserializer<'n, 'a> {
    entry: &'n MapEntry<'a>,
    /// The value of `entry`, or one item of that value.
    node: &'n YamlNode<'a>,
    /// The field names of the enclosing struct, used to suggest a correction for an unknown key.
    valid_keys: &'static [&'static str],
}

impl NodeDeserializer<'_, '_> {
    fn get_entry(&self) -> MapEntry<'_> {
        self.entry.with_node(self.node)
    }

    /// As in YAML 1.1, a leading zero denotes octal, which is the usual notation for file modes.
    fn parse_integer(&self) -> Option<i64> {
        let text = self.node.read_text("").ok()?;
        match text
            .strip_prefix("0o")
            .or_else(|| text.strip_prefix('0'))
            .filter(|rest| !rest.is_empty())
        {
            Some(digits) => i64::from_str_radix(digits, 8).ok(),
            None => text.parse().ok(),
        }
    }

    fn visit_entries<'de, V: Visitor<'de>>(
        self,
        valid_keys: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, DeserializeError> {
        let entries =
            self.node.read_entries(&self.entry.key).map_err(DeserializeError::WithPosition)?.iter();
        let fields = entries
            .map(|entry| (&*entry.key, NodeDeserializer { entry, node: &entry.node, valid_keys }));
        visitor.visit_map(MapDeserializer::new(fields))
    }
}

impl IntoDeserializer<'_, DeserializeError> for NodeDeserializer<'_, '_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> Deserializer<'de> for NodeDeserializer<'_, '_> {
    type Error = DeserializeError;

    /// Used for `IntOrString` values, such as ports, and for free-form data.
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DeserializeError> {
        match (&self.node.value, self.parse_integer()) {
            (YamlValue::Null, _) => visitor.visit_unit(),
            (YamlValue::List(_), _) => self.deserialize_seq(visitor),
            (YamlValue::Map(_), _) => self.visit_entries(&[], visitor),
            (YamlValue::Text(_), Some(number)) => visitor.visit_i64(number),
            (YamlValue::Text(text), None) => visitor.visit_str(text),
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DeserializeError> {
        visitor.visit_bool(self.get_entry().read_bool().map_err(DeserializeError::WithPosition)?)
    }

    fn deserialize_i32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DeserializeError> {
        self.deserialize_i64(visitor)
    }

    fn deserialize_i64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DeserializeError> {
        let number = self
            .parse_integer()
            .map_or_else(|| self.get_entry().reject_scalar("expected an integer"), Ok);
        visitor.visit_i64(number.map_err(DeserializeError::WithPosition)?)
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DeserializeError> {
        match self.node.value {
            // Template engines render an empty string as null.
            YamlValue::Null => visitor.visit_str(""),
            _ => visitor.visit_str(
                self.node.read_text(&self.entry.key).map_err(DeserializeError::WithPosition)?,
            ),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DeserializeError> {
        match self.node.value {
            YamlValue::Null => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, DeserializeError> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DeserializeError> {
        let YamlValue::List(items) = &self.node.value else {
            return self
                .get_entry()
                .reject_value(format!(
                    "the value is {}; expected a list",
                    self.node.describe_type()
                ))
                .map_err(DeserializeError::WithPosition);
        };
        visitor.visit_seq(SeqDeserializer::new(
            items.iter().map(|node| NodeDeserializer { node, ..self }),
        ))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DeserializeError> {
        self.visit_entries(&[], visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, DeserializeError> {
        self.visit_entries(fields, visitor)
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, DeserializeError> {
        Err(DeserializeError::WithPosition(self.entry.diagnose_unknown_key(self.valid_keys)))
    }

    serde::forward_to_deserialize_any! {
        i8 i16 u8 u16 u32 u64 f32 f64 char str bytes byte_buf unit unit_struct tuple tuple_struct enum identifier
    }
}
