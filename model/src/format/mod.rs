//! The binary encoding of Raft log entries, snapshots and messages between Stagger processes.
//!
//! A value is one version byte followed by CBOR, in which fields and variants are numbered. The version byte is the oldest format
//! version that can decode the value without losing any of it. `docs/formats.md` has the rules for changing a type.

pub mod foreign;
pub mod nested;
pub mod shared;
mod version;

use std::convert::Infallible;
use std::io::{self, Read, Write};

use minicbor::encode::write::Writer;
use minicbor::{Decode, Decoder, Encode};

pub use shared::{SharedValues, SharingContext};
pub use version::{MIN_VERSION, UnsupportedVersionError, VERSION, validate_version};

pub trait Encodable: Encode<SharedValues> {}
impl<T: Encode<SharedValues> + ?Sized> Encodable for T {}

pub trait Decodable: for<'a> Decode<'a, SharedValues> {}
impl<T: for<'a> Decode<'a, SharedValues>> Decodable for T {}

pub type EncodeResult<W> =
    Result<(), minicbor::encode::Error<<W as minicbor::encode::Write>::Error>>;
pub type DecodeResult<T> = Result<T, minicbor::decode::Error>;

#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    #[error(transparent)]
    UnsupportedVersion(#[from] UnsupportedVersionError),
    #[error("encoded data is corrupt: {0}")]
    Corrupt(#[from] minicbor::decode::Error),
}

impl From<DecodeError> for io::Error {
    fn from(error: DecodeError) -> Self {
        Self::new(io::ErrorKind::InvalidData, error)
    }
}

pub fn encode_value(value: &impl Encodable) -> Vec<u8> {
    let mut bytes = vec![MIN_VERSION];
    // Unlike minicbor's own implementation for `Vec`, `Writer` is generic, so that its writes of single bytes are inlined.
    minicbor::encode_with(value, Writer::new(&mut bytes), &mut SharedValues::default())
        .expect("encoding to a Vec cannot fail");
    bytes[0] = version::find_required_version(&bytes[1..]).expect("the encoder writes valid CBOR");
    bytes
}

/// Writes a large `value` without buffering it. `version` must be at least the version that `value` requires.
pub fn encode_value_to_writer(
    mut writer: impl Write,
    version: u8,
    value: &impl Encodable,
) -> io::Result<()> {
    writer.write_all(&[version])?;
    minicbor::encode_with(value, Writer::new(writer), &mut SharedValues::default())
        .map_err(|error| error.into_write().expect("only the writer can fail"))
}

/// Returns the oldest format version that has every field and variant that `value` uses.
pub fn get_required_version(value: &impl Encodable) -> u8 {
    encode_value(value)[0]
}

/// Returns the encoded size of `value`, with every [shared] value counted at each of its occurrences.
pub fn get_encoded_size(value: &impl Encodable) -> usize {
    struct ByteCounter(usize);

    impl minicbor::encode::Write for ByteCounter {
        type Error = Infallible;

        fn write_all(&mut self, bytes: &[u8]) -> Result<(), Infallible> {
            self.0 += bytes.len();
            Ok(())
        }
    }

    let mut counter = ByteCounter(0);
    minicbor::encode_with(value, &mut counter, &mut SharedValues::create_disabled())
        .expect("counting bytes cannot fail");
    counter.0
}

pub fn decode_value<T: Decodable>(bytes: &[u8]) -> Result<T, DecodeError> {
    let (&version, body) = bytes.split_first().ok_or_else(minicbor::decode::Error::end_of_input)?;
    validate_version(version)?;
    let mut decoder = Decoder::new(body);
    let value = decoder.decode_with(&mut SharedValues::default())?;
    if decoder.position() < body.len() {
        let error = minicbor::decode::Error::message("unexpected bytes after the value");
        return Err(error.at(decoder.position()).into());
    }
    Ok(value)
}

/// Writes `frame` with a 32-bit big-endian length prefix.
pub fn write_frame(mut writer: impl Write, frame: &[u8]) -> io::Result<()> {
    let length = u32::try_from(frame.len()).map_err(io::Error::other)?;
    writer.write_all(&[&length.to_be_bytes()[..], frame].concat())?;
    writer.flush()
}

/// Reads one frame of [`write_frame`]. A corrupt length allocates no more than the bytes that `reader` has.
pub fn read_frame(mut reader: impl Read) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    reader.read_exact(&mut length)?;
    let length = u32::from_be_bytes(length);
    let mut frame = Vec::with_capacity(length.min(u16::MAX.into()) as usize);
    if reader.take(length.into()).read_to_end(&mut frame)? < length as usize {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok(frame)
}
