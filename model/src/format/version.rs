//! Format versions, and the CBOR tags that mark the fields and variants of each version.

use minicbor::Decoder;
use minicbor::data::Type;

use super::DecodeResult;

/// The newest format version that this release supports.
pub const VERSION: u8 = 2;
/// The first version with numbered fields. Only `stagger-migration` reads version 1.
pub const MIN_VERSION: u8 = 2;

/// A field or a variant that version N introduces has the CBOR tag `VERSION_TAG_OFFSET + N`.
const VERSION_TAG_OFFSET: u64 = 1_000;

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[error(
    "unsupported format version {0}: this release of Stagger uses version {VERSION}, so upgrade {outdated_process}",
    outdated_process = if *.0 > VERSION { "this process" } else { "the process that sent the data" }
)]
pub struct UnsupportedVersionError(pub u8);

pub fn validate_version(version: u8) -> Result<(), UnsupportedVersionError> {
    (MIN_VERSION..=VERSION).contains(&version).ok_or(UnsupportedVersionError(version))
}

/// A fast filter for [`find_required_version`]. Strings and integers can contain the same bytes.
fn contains_version_tag_bytes(cbor: &[u8]) -> bool {
    const U16_TAG_HEADER: u8 = 0xD9;
    let tags = VERSION_TAG_OFFSET..=VERSION_TAG_OFFSET + u64::from(u8::MAX);
    memchr::memchr_iter(U16_TAG_HEADER, cbor)
        .filter_map(|header_index| cbor[header_index + 1..].first_chunk())
        .any(|&tag_bytes| tags.contains(&u16::from_be_bytes(tag_bytes).into()))
}

/// Returns the newest version among the tags in `cbor`, or [`MIN_VERSION`] if it has no version tag.
pub(super) fn find_required_version(cbor: &[u8]) -> DecodeResult<u8> {
    if !contains_version_tag_bytes(cbor) {
        return Ok(MIN_VERSION);
    }
    let (mut decoder, mut version) = (Decoder::new(cbor), MIN_VERSION);
    while decoder.position() < cbor.len() {
        match decoder.datatype()? {
            Type::Tag => {
                let tag_version = decoder.tag()?.as_u64().saturating_sub(VERSION_TAG_OFFSET);
                version = version.max(tag_version.try_into().unwrap_or(u8::MAX));
            }
            // Reading only the length of a collection makes the loop visit its elements.
            Type::Array => drop(decoder.array()?),
            Type::Map => drop(decoder.map()?),
            _ => decoder.skip()?,
        }
    }
    Ok(version)
}

#[cfg(test)]
mod tests {
    use std::assert_matches;
    use std::collections::BTreeMap;

    use minicbor::{Decode, Encode};

    use super::*;
    use crate::format::{DecodeError, decode_value, encode_value, get_required_version};

    #[derive(Debug, PartialEq, Encode, Decode)]
    struct CurrentRecord(#[n(0)] u128);

    #[derive(Debug, PartialEq, Encode, Decode)]
    struct FutureRecord(#[n(0)] u128, #[cbor(n(1), tag(1100))] Option<FutureCommand>);

    #[derive(Debug, PartialEq, Encode, Decode)]
    enum FutureCommand {
        #[n(0)]
        Old,
        #[cbor(n(1), tag(1101))]
        New,
    }

    #[test]
    fn encodes_record_with_unset_new_field_like_previous_version() {
        let bytes = encode_value(&CurrentRecord(u128::MAX));
        assert_eq!(bytes[0], MIN_VERSION);
        assert_eq!(encode_value(&FutureRecord(u128::MAX, None)), bytes);
        assert_eq!(decode_value::<FutureRecord>(&bytes).unwrap(), FutureRecord(u128::MAX, None));
    }

    #[test]
    fn ignores_integer_that_contains_bytes_of_version_tag() {
        assert_eq!(get_required_version(&0xD9_04_4C_00_u32), MIN_VERSION);
    }

    #[test]
    fn requires_newest_version_of_nested_fields_and_variants() {
        let nest_command = |command| [BTreeMap::from([(1, FutureRecord(0, Some(command)))])];
        assert_eq!(get_required_version(&nest_command(FutureCommand::Old)), 100);
        assert_eq!(get_required_version(&nest_command(FutureCommand::New)), 101);
    }

    #[test]
    fn rejects_newer_value_and_names_both_versions() {
        let bytes = encode_value(&FutureRecord(0, Some(FutureCommand::Old)));
        let error = decode_value::<CurrentRecord>(&bytes).unwrap_err();
        assert_matches!(error, DecodeError::UnsupportedVersion(_));
        assert_eq!(
            error.to_string(),
            format!(
                "unsupported format version 100: this release of Stagger uses version {VERSION}, so upgrade this process"
            )
        );
    }
}
