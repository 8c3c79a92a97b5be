//! Encodes equal values once, and decodes them into one allocation: `#[cbor(n(0), with = "format::shared")]`.
//!
//! The first occurrence is the value itself. Each later occurrence is an integer: the value's index among the distinct values of
//! its type. The encoding depends only on equality, and not on which values share memory, so every replica writes the same bytes.

use std::any::{Any, TypeId};
use std::collections::hash_map::Entry;
use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

use foldhash::HashMap;
use minicbor::data::Type;
use minicbor::decode::Error;
use minicbor::encode::Write;
use minicbor::{Decoder, Encoder};

use super::foreign::ForeignField;
use super::{DecodeResult, EncodeResult};

/// A value with its hash, so that a table that grows does not hash large values again.
#[derive(PartialEq, Eq)]
struct HashedValue<T: ?Sized>(u64, Arc<T>);

impl<T: ?Sized> Hash for HashedValue<T> {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u64(self.0);
    }
}

/// The distinct values that have occurred in one encoded value.
#[derive(Default)]
pub struct SharedValues {
    tables: HashMap<TypeId, Box<dyn Any>>,
    is_disabled: bool,
}

impl SharedValues {
    pub(super) fn create_disabled() -> Self {
        Self { is_disabled: true, ..Self::default() }
    }

    fn get_table<T: Default + 'static>(&mut self) -> &mut T {
        let table = self.tables.entry(TypeId::of::<T>()).or_insert_with(|| Box::<T>::default());
        table.downcast_mut().expect("each table is stored under its own TypeId")
    }

    /// Returns the index of an earlier value that equals `value`, or records `value` and returns `None`.
    fn find_or_record_value<T: Hash + Eq + ?Sized + 'static>(
        &mut self,
        value: &Arc<T>,
    ) -> Option<u32> {
        if self.is_disabled {
            return None;
        }
        // The lookup by address avoids hashing a large value for each of its references. Each entry keeps its address allocated.
        let (by_value, by_address) =
            self.get_table::<(HashMap<HashedValue<T>, u32>, HashMap<usize, (Arc<T>, u32)>)>();
        let address = Arc::as_ptr(value).addr();
        if let Some(&(_, index)) = by_address.get(&address) {
            return Some(index);
        }
        let (has_other_references, next_index) =
            (Arc::strong_count(value) > 1, by_value.len() as u32);
        match by_value.entry(HashedValue(by_value.hasher().hash_one(value), value.clone())) {
            Entry::Occupied(entry) => {
                by_address
                    .extend(has_other_references.then(|| (address, (value.clone(), *entry.get()))));
                Some(*entry.get())
            }
            Entry::Vacant(entry) => {
                entry.insert(next_index);
                None
            }
        }
    }
}

/// The `context_bound` of every type that contains a shared value.
pub trait SharingContext {
    fn get_shared_values(&mut self) -> &mut SharedValues;
}

impl SharingContext for SharedValues {
    fn get_shared_values(&mut self) -> &mut SharedValues {
        self
    }
}

/// `Arc<T>` or `Option<Arc<T>>`.
pub trait SharedField: From<Arc<Self::Value>> {
    type Value: Hash + Eq + ?Sized + 'static;
    const ABSENT: Option<Self>;

    fn get_value(&self) -> Option<&Arc<Self::Value>>;
}

impl<T: Hash + Eq + ?Sized + 'static> SharedField for Arc<T> {
    type Value = T;
    const ABSENT: Option<Self> = None;

    fn get_value(&self) -> Option<&Arc<T>> {
        Some(self)
    }
}

impl<T: Hash + Eq + ?Sized + 'static> SharedField for Option<Arc<T>> {
    type Value = T;
    const ABSENT: Option<Self> = Some(None);

    fn get_value(&self) -> Option<&Arc<T>> {
        self.as_ref()
    }
}

pub fn encode<C: SharingContext, F: SharedField, W: Write>(
    field: &F,
    encoder: &mut Encoder<W>,
    context: &mut C,
) -> EncodeResult<W>
where
    Arc<F::Value>: ForeignField<C>,
{
    let Some(value) = field.get_value() else { return encoder.null()?.ok() };
    match context.get_shared_values().find_or_record_value(value) {
        Some(index) => encoder.u32(index)?.ok(),
        None => value.encode_field(encoder, context),
    }
}

pub fn decode<C: SharingContext, F: SharedField>(
    decoder: &mut Decoder,
    context: &mut C,
) -> DecodeResult<F>
where
    Arc<F::Value>: ForeignField<C>,
{
    let position = decoder.position();
    match decoder.datatype()? {
        Type::Null if let Some(absent) = F::ABSENT => decoder.null().map(|()| absent),
        Type::U8 | Type::U16 | Type::U32 => {
            let index = decoder.u32()?;
            let values = context.get_shared_values().get_table::<Vec<Arc<F::Value>>>();
            values.get(index as usize).cloned().map(F::from).ok_or_else(|| {
                Error::message(format!("shared value {index} is not defined")).at(position)
            })
        }
        _ => {
            let value = Arc::<F::Value>::decode_field(decoder, context)?;
            context.get_shared_values().get_table::<Vec<_>>().push(value.clone());
            Ok(value.into())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::TaskItems;
    use crate::format::{decode_value, encode_value, get_encoded_size};

    fn create_list(item: &str) -> TaskItems {
        TaskItems::List([item.repeat(1_000).into()].into())
    }

    #[test]
    fn encodes_equal_values_once_whether_or_not_they_share_memory() {
        let separate_lists = ["a", "b", "a", "b", "a"].map(create_list);
        let shared_lists = [0, 1, 0, 1, 0].map(|index| separate_lists[index].clone());
        let bytes = encode_value(&separate_lists);
        assert_eq!(encode_value(&shared_lists), bytes);
        assert_eq!((bytes.len() / 1_000, get_encoded_size(&shared_lists) / 1_000), (2, 5));

        let decoded_lists: [TaskItems; 5] = decode_value(&bytes).unwrap();
        assert_eq!(decoded_lists, separate_lists);
        let [TaskItems::List(first), .., TaskItems::List(last)] = &decoded_lists else {
            unreachable!()
        };
        assert!(Arc::ptr_eq(first, last));
    }
}
