//! The declaration of one key.

use super::field::{DefaultValue, FieldDescriptor, FieldTable, ValueType};
use super::field_map::FieldWriter;
use crate::calendars::CalendarRegistry;
use crate::diagnostics::Diagnostic;
use crate::yaml::MapEntry;

/// A model type that a table of keys defines.
pub(crate) trait DeclaredSpec: Sized + 'static {
    /// The partially built value that the keys are parsed into. It may borrow from the source text.
    type Draft<'a>;

    /// Pairs of a lowercase name from another system and the equivalent key, which `ObjectParser` suggests.
    const SYNONYMS: &[(&str, &str)] = &[];
}

/// Declares a key of `S`. [`FieldDescriptor`] documents `name`, `value_type`, `default`, `example` and `meaning`.
pub(crate) struct KeyDeclaration<S: DeclaredSpec> {
    pub name: &'static str,
    pub value_type: ValueType,
    pub default: DefaultValue,
    pub example: &'static str,
    pub meaning: &'static str,
    /// Stores the value in the draft, which may already hold an inherited value.
    pub parse: ParseFunction<S>,
    /// Writes the value that a diff compares and shows.
    pub diff: fn(&S, &mut FieldWriter),
}

type ParseFunction<S> = for<'a> fn(
    &mut <S as DeclaredSpec>::Draft<'a>,
    &MapEntry<'a>,
    &mut ParseContext,
) -> Result<(), Diagnostic>;

pub(crate) struct ParseContext<'c> {
    pub calendars: &'c CalendarRegistry,
    /// Receives the errors after which parsing continues, such as one invalid entry of a map.
    pub diagnostics: &'c mut Vec<Diagnostic>,
}

impl<S: DeclaredSpec> KeyDeclaration<S> {
    pub fn to_field(&self) -> FieldDescriptor {
        let Self { name, value_type, default, example, meaning, .. } = *self;
        FieldDescriptor { name, value_type, default, example, meaning }
    }
}

impl<S: DeclaredSpec> FieldTable for &[KeyDeclaration<S>] {
    fn list_fields(&self) -> Vec<FieldDescriptor> {
        self.iter().map(KeyDeclaration::to_field).collect()
    }
}

impl FieldWriter<'_> {
    /// Writes the value that each of `keys` has in `spec`, at a path that starts with `prefix`.
    pub fn write_keys<'k, S: DeclaredSpec>(
        &mut self,
        prefix: &str,
        keys: impl IntoIterator<Item = &'k KeyDeclaration<S>>,
        spec: &S,
    ) {
        keys.into_iter().for_each(|key| (key.diff)(spec, &mut self.select_key(prefix, key.name)));
    }
}
