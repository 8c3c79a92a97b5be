//! Limits the nesting of a recursive type, so that corrupt data cannot overflow the stack: `#[cbor(n(0), decode_with = "format::nested::decode")]`.

use std::cell::Cell;

use minicbor::decode::Error;
use minicbor::{Decode, Decoder};

use super::DecodeResult;

/// Twice the deepest nesting that Stagger writes.
const MAX_DEPTH: u8 = 12;

thread_local! {
    static DEPTH: Cell<u8> = const { Cell::new(0) };
}

pub fn decode<'a, C, T: Decode<'a, C>>(
    decoder: &mut Decoder<'a>,
    context: &mut C,
) -> DecodeResult<T> {
    let depth = DEPTH.get();
    if depth == MAX_DEPTH {
        let error = Error::message(format!("values are nested more than {MAX_DEPTH} levels deep"));
        return Err(error.at(decoder.position()));
    }
    DEPTH.set(depth + 1);
    let result = decoder.decode_with(context);
    DEPTH.set(depth);
    result
}
