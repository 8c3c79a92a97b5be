//! The types that version 0.1.0 stored. Postcard is positional, so no field or variant here may be added, removed or moved.
//!
//! The position of a field or a variant is also its number in format 2. A type with another shape there implements `Encode` itself.

mod definitions;
mod engine;
mod state;

use std::io;
use std::marker::PhantomData;

use minicbor::encode::Write;
use minicbor::{Encode, Encoder};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use stagger_model::format::{self, Decodable, Encodable, EncodeResult};

pub(crate) use state::{
    ChangeRequest, HistoryManifest, Proposal, ReplicatedState, StateCommand, UserChange,
};

/// Microseconds since the Unix epoch.
pub(crate) type Timestamp = i64;

pub(crate) fn decode_value<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    let create_error = |cause: String| {
        io::Error::new(io::ErrorKind::InvalidData, format!("format 1 data is corrupt: {cause}"))
    };
    if !crate::is_format_1(bytes) {
        return Err(create_error("the first byte is not 1".into()));
    }
    match postcard::take_from_bytes(&bytes[1..]) {
        Ok((value, [])) => Ok(value),
        Ok((_, extra_bytes)) => {
            Err(create_error(format!("{} bytes follow the value", extra_bytes.len())))
        }
        Err(error) => Err(create_error(error.to_string())),
    }
}

/// Converts a frozen value to the current type that has its field numbers.
pub(crate) fn convert_value<T: Decodable>(value: impl Encodable) -> io::Result<T> {
    let bytes = format::encode_value(&value);
    drop(value);
    Ok(format::decode_value(&bytes)?)
}

macro_rules! define_structs {
    ($($name:ident { $($field:ident: $type:ty),+ $(,)? })+) => {$(
        #[derive(serde::Deserialize)]
        pub(crate) struct $name {
            $(pub $field: $type),+
        }

        impl<C> minicbor::Encode<C> for $name {
            fn encode<W: minicbor::encode::Write>(
                &self,
                encoder: &mut minicbor::Encoder<W>,
                context: &mut C,
            ) -> stagger_model::format::EncodeResult<W> {
                encoder.array([$(stringify!($field)),+].len() as u64)?
                    $(.encode_with(&self.$field, context)?)+
                    .ok()
            }
        }
    )+};
}

macro_rules! define_enums {
    ($($name:ident { $($variant:ident $({ $($field:ident: $type:ty),+ $(,)? })?),+ $(,)? })+) => {$(
        #[derive(serde::Deserialize)]
        pub(crate) enum $name {
            $($variant $({ $($field: $type),+ })?),+
        }

        impl<C> minicbor::Encode<C> for $name {
            fn encode<W: minicbor::encode::Write>(
                &self,
                encoder: &mut minicbor::Encoder<W>,
                context: &mut C,
            ) -> stagger_model::format::EncodeResult<W> {
                enum Index { $($variant),+ }
                match self {$(
                    Self::$variant $({ $($field),+ })? => {
                        let field_names: &[&str] = &[$($(stringify!($field)),+)?];
                        encoder.array(2)?.u8(Index::$variant as u8)?.array(field_names.len() as u64)?
                            $($(.encode_with($field, context)?)+)?
                            .ok()
                    }
                )+}
            }
        }
    )+};
}

use {define_enums, define_structs};

/// The index of a variant in any enum whose variants have no fields.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub(crate) struct Keyword(u8);

impl<C> Encode<C> for Keyword {
    fn encode<W: Write>(&self, encoder: &mut Encoder<W>, context: &mut C) -> EncodeResult<W> {
        (self.0, ()).encode(encoder, context)
    }
}

/// A sentence, which becomes the variant `Text` of [`stagger_model::Reason`].
#[derive(Deserialize)]
pub(crate) struct Reason(String);

impl<C> Encode<C> for Reason {
    fn encode<W: Write>(&self, encoder: &mut Encoder<W>, context: &mut C) -> EncodeResult<W> {
        (0_u8, [&self.0]).encode(encoder, context)
    }
}

/// An integer field that only format 2 has. It occupies no bytes in format 1.
#[derive(Deserialize)]
pub(crate) struct AddedInteger<const VALUE: u8>;

impl<C, const VALUE: u8> Encode<C> for AddedInteger<VALUE> {
    fn encode<W: Write>(&self, encoder: &mut Encoder<W>, _: &mut C) -> EncodeResult<W> {
        encoder.u8(VALUE)?.ok()
    }
}

/// A value that is encoded as soon as it is decoded, so that a million of them take little memory.
pub(crate) struct Compacted<T>(Box<[u8]>, PhantomData<T>);

impl<'de, T: Deserialize<'de> + Encode<()>> Deserialize<'de> for Compacted<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = minicbor::to_vec(T::deserialize(deserializer)?);
        Ok(Self(bytes.expect("encoding to a Vec cannot fail").into(), PhantomData))
    }
}

impl<C, T> Encode<C> for Compacted<T> {
    fn encode<W: Write>(&self, encoder: &mut Encoder<W>, _: &mut C) -> EncodeResult<W> {
        encoder.writer_mut().write_all(&self.0).map_err(minicbor::encode::Error::write)
    }
}
