//! Parses a map with declared keys. A value that is not a map is shorthand for the first key.

use super::field::FieldDescriptor;
use super::key::{DeclaredSpec, KeyDeclaration, ParseContext};
use crate::diagnostics::{Diagnostic, suggestions};
use crate::yaml::{MapEntry, YamlValue};

/// Returns the entry of `object` for each of `fields`, and rejects any other key.
pub(crate) fn read_fields<'e, 'a, const N: usize>(
    object: &'e MapEntry<'a>,
    fields: &[FieldDescriptor; N],
) -> Result<[Option<&'e MapEntry<'a>>; N], Diagnostic> {
    reject_unknown_keys(object, fields.iter().map(|field| field.name), &[])?;
    Ok(std::array::from_fn(|index| find_entry(object, index, fields[index].name)))
}

/// Parses the keys of one map in declaration order, and stops at the first error.
pub(crate) struct ObjectParser<'e, 'a, S: DeclaredSpec> {
    object: &'e MapEntry<'a>,
    keys: &'e [KeyDeclaration<S>],
}

impl<'e, 'a, S: DeclaredSpec> ObjectParser<'e, 'a, S> {
    /// Fails if `object` has a key that is not in `keys`.
    pub fn new(
        object: &'e MapEntry<'a>,
        keys: &'e [KeyDeclaration<S>],
    ) -> Result<Self, Diagnostic> {
        reject_unknown_keys(object, keys.iter().map(|key| key.name), S::SYNONYMS)?;
        Ok(Self { object, keys })
    }

    pub fn has_key(&self, name: &str) -> bool {
        self.iter_entries().any(|(key, _)| key.name == name)
    }

    /// Parses the keys whose names satisfy `is_selected`.
    pub fn parse_keys(
        &self,
        draft: &mut S::Draft<'a>,
        context: &mut ParseContext,
        is_selected: impl Fn(&str) -> bool,
    ) -> Result<(), Diagnostic> {
        self.iter_entries()
            .filter(|(key, _)| is_selected(key.name))
            .try_for_each(|(key, entry)| (key.parse)(draft, entry, context))
    }

    fn iter_entries(&self) -> impl Iterator<Item = (&'e KeyDeclaration<S>, &'e MapEntry<'a>)> {
        let keys = self.keys.iter().enumerate();
        keys.filter_map(|(index, key)| Some((key, find_entry(self.object, index, key.name)?)))
    }
}

/// Returns the entry for the key `name`, which is declared at `index` in its table.
fn find_entry<'e, 'a>(
    object: &'e MapEntry<'a>,
    index: usize,
    name: &str,
) -> Option<&'e MapEntry<'a>> {
    match &object.node.value {
        YamlValue::Map(entries) => entries.iter().find(|entry| entry.key == name),
        _ => (index == 0).then_some(object),
    }
}

fn reject_unknown_keys(
    object: &MapEntry,
    names: impl Iterator<Item = &'static str> + Clone,
    synonyms: &[(&str, &str)],
) -> Result<(), Diagnostic> {
    let YamlValue::Map(entries) = &object.node.value else { return Ok(()) };
    let unknown_entry = entries.iter().find(|entry| names.clone().all(|name| entry.key != name));
    unknown_entry.map_or(Ok(()), |entry| {
        let message =
            suggestions::describe_unknown_key(&entry.key, &Vec::from_iter(names), synonyms);
        Err(entry.position.to_diagnostic(message))
    })
}
