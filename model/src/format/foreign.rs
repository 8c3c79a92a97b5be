//! Encodes the field types for which `minicbor` has no implementation: `#[cbor(n(0), with = "format::foreign")]`.

use std::cmp::Reverse;
use std::sync::Arc;

use bytes::Bytes;
use imbl::{OrdMap, OrdSet, Vector};
use jiff::civil::Date;
use minicbor::data::Type;
use minicbor::decode::Error;
use minicbor::encode::Write;
use minicbor::{Decode, Decoder, Encode, Encoder};

use super::{DecodeResult, EncodeResult};

pub trait ForeignField<C>: Sized {
    fn encode_field<W: Write>(&self, encoder: &mut Encoder<W>, context: &mut C) -> EncodeResult<W>;
    fn decode_field(decoder: &mut Decoder, context: &mut C) -> DecodeResult<Self>;
}

pub fn encode<C, W: Write>(
    field: &impl ForeignField<C>,
    encoder: &mut Encoder<W>,
    context: &mut C,
) -> EncodeResult<W> {
    field.encode_field(encoder, context)
}

pub fn decode<C, T: ForeignField<C>>(decoder: &mut Decoder, context: &mut C) -> DecodeResult<T> {
    T::decode_field(decoder, context)
}

/// Encodes `items` as an array of definite length.
pub fn encode_items<C, W: Write>(
    mut items: impl ExactSizeIterator<Item: Encode<C>>,
    encoder: &mut Encoder<W>,
    context: &mut C,
) -> EncodeResult<W> {
    encoder.array(items.len() as u64)?;
    items.try_for_each(|item| item.encode(encoder, context))
}

pub trait Element<C>: Encode<C> + for<'a> Decode<'a, C> {}
impl<C, T: Encode<C> + for<'a> Decode<'a, C>> Element<C> for T {}

/// Implements [`ForeignField`] from one expression for each direction.
macro_rules! implement_foreign_field {
    ($([$($generics:tt)*] $type:ty {
        |$field:ident, $encoder:ident, $encode_context:pat_param| $encode:expr,
        |$decoder:ident, $decode_context:pat_param| $decode:expr $(,)?
    })+) => {$(
        impl<C, $($generics)*> ForeignField<C> for $type {
            fn encode_field<W: Write>(&self, $encoder: &mut Encoder<W>, $encode_context: &mut C) -> EncodeResult<W> {
                let $field = self;
                $encode
            }

            fn decode_field($decoder: &mut Decoder, $decode_context: &mut C) -> DecodeResult<Self> {
                $decode
            }
        }
    )+};
}

implement_foreign_field! {
    [] Arc<str> {
        |text, encoder, _| encoder.str(text)?.ok(),
        |decoder, _| decoder.str().map(Self::from),
    }
    [] Bytes {
        |bytes, encoder, _| encoder.bytes(bytes)?.ok(),
        |decoder, _| decoder.bytes().map(Self::copy_from_slice),
    }
    [] Box<[Date]> {
        |dates, encoder, context| encode_items(dates.iter().map(Date::to_string), encoder, context),
        |decoder, _| decoder.array_iter::<&str>()?.map(|text| text?.parse().map_err(Error::custom)).collect(),
    }
    [T: Element<C>] Arc<T> {
        |value, encoder, context| T::encode(value, encoder, context),
        |decoder, context| decoder.decode_with(context).map(Self::new),
    }
    [T: Element<C>] Arc<[T]> {
        |items, encoder, context| encode_items(items.iter(), encoder, context),
        |decoder, context| decoder.array_iter_with::<C, T>(context)?.collect(),
    }
    [T: Element<C> + Clone] Vector<T> {
        |items, encoder, context| encode_items(items.iter(), encoder, context),
        |decoder, context| decoder.array_iter_with::<C, T>(context)?.collect(),
    }
    [T: Element<C> + Clone + Ord] OrdSet<T> {
        |items, encoder, context| encode_items(items.iter(), encoder, context),
        |decoder, context| decoder.array_iter_with::<C, T>(context)?.collect(),
    }
    [K: Element<C> + Clone + Ord, V: Element<C> + Clone] OrdMap<K, V> {
        |pairs, encoder, context| encode_items(pairs.iter(), encoder, context),
        |decoder, context| decoder.array_iter_with::<C, (K, V)>(context)?.collect(),
    }
    [A: Element<C>, B: Element<C>] (A, Reverse<B>) {
        |pair, encoder, context| (&pair.0, &pair.1.0).encode(encoder, context),
        |decoder, context| decoder.decode_with(context).map(|(first, second)| (first, Reverse(second))),
    }
    [T: ForeignField<C>] Option<T> {
        |option, encoder, context| match option {
            Some(field) => field.encode_field(encoder, context),
            None => encoder.null()?.ok(),
        },
        |decoder, context| match decoder.datatype()? {
            Type::Null => decoder.null().map(|()| None),
            _ => T::decode_field(decoder, context).map(Some),
        },
    }
}
