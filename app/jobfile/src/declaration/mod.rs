//! The types in which keys are declared. The declarations themselves are in `keys`.

mod field;
mod field_map;
mod key;
mod object;

pub(crate) use field::{DefaultValue, FieldDescriptor, ValueType};
pub(crate) use field_map::{FieldMap, FieldValue, FieldWriter};
pub(crate) use key::{DeclaredSpec, KeyDeclaration, ParseContext};
pub(crate) use object::{ObjectParser, read_fields};
