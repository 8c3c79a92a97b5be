//! Describes keys and their values, for the JSON Schema and the reference page.

/// The documented properties of a key.
///
/// A key that is only a part of its parent's value, such as `backoff.max`, is declared as a `FieldDescriptor`, and the parent
/// parses and compares it. Every other key is declared as a `KeyDeclaration`.
#[derive(Clone, Copy)]
pub(crate) struct FieldDescriptor {
    pub name: &'static str,
    pub value_type: ValueType,
    pub default: DefaultValue,
    /// A valid value in YAML, other than the default. The tests set every key to its example.
    pub example: &'static str,
    /// Markdown, with links relative to `docs/`. The reference page shows the first sentence in a table, and the rest
    /// below that table.
    pub meaning: &'static str,
}

#[derive(Clone, Copy)]
pub(crate) enum DefaultValue {
    Unset,
    Required,
    /// A value in YAML. The tests check that it is equivalent to omitting the key.
    Literal(&'static str),
    /// A description in Markdown.
    Described(&'static str),
}

/// The YAML structure of a value. Only the key's parser validates ranges and syntax.
#[derive(Clone, Copy)]
pub(crate) enum ValueType {
    /// Any scalar, with the type name that the reference page shows.
    Scalar(&'static str),
    Boolean,
    /// A non-negative integer.
    Count,
    Integer,
    Duration,
    Keyword(&'static [&'static str]),
    Null,
    OneOrMany(&'static Self),
    AnyOf(&'static [Self]),
    /// A map with arbitrary keys.
    Map(&'static Self),
    /// A map with declared keys.
    Object(&'static dyn FieldTable),
    /// A map whose keys are defined by another system.
    OpaqueObject,
    /// A map of all job keys and task keys.
    Job,
    /// A map of all task keys.
    Task,
}

impl ValueType {
    pub const TEXT: Self = Self::Scalar("text");
    pub const COMMAND: Self = Self::OneOrMany(&Self::TEXT);
}

/// A table of declarations, without the type that they parse into.
pub(crate) trait FieldTable {
    fn list_fields(&self) -> Vec<FieldDescriptor>;
}

impl<const N: usize> FieldTable for [FieldDescriptor; N] {
    fn list_fields(&self) -> Vec<FieldDescriptor> {
        self.to_vec()
    }
}
