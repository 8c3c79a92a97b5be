//! The encoding of messages between the server and its query processes. Both run one binary, so it needs no version.

use std::io;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) fn encode_message(message: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(message).expect("encoding a message to a Vec cannot fail")
}

pub(crate) fn decode_message<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    postcard::from_bytes(bytes).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
}
