//! The text of a job file or a calendar file.

use std::io::{self, Read};
use std::path::Path;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Large enough for a million short job definitions.
pub(crate) const MAX_FILE_BYTES: usize = 128 * 1024 * 1024;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Source")]
pub struct SourceFile {
    /// The file path, used only in error messages and to match calendar references.
    pub path: String,
    pub text: String,
}

/// Reads UTF-8 text, or UTF-16 text with a byte order mark. Fails if `reader` has more than `max_bytes`.
pub fn read_text(reader: impl Read, max_bytes: usize) -> io::Result<String> {
    decode_text(&read_bytes(reader, max_bytes)?)
}

pub(crate) fn read_bytes(reader: impl Read, max_bytes: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if reader.take(max_bytes as u64 + 1).read_to_end(&mut bytes)? > max_bytes {
        return Err(io::Error::new(
            io::ErrorKind::InvalidData,
            format!("the file exceeds the limit of {max_bytes} bytes: split the file"),
        ));
    }
    Ok(bytes)
}

pub(crate) fn decode_text(bytes: &[u8]) -> io::Result<String> {
    let (text, encoding, has_errors) = encoding_rs::UTF_8.decode(bytes);
    if has_errors {
        let line_number =
            text.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default().split('\n').count();
        return Err(io::Error::new(
            io::ErrorKind::InvalidData,
            format!(
                "line {line_number} is not valid {}: convert the file to UTF-8",
                encoding.name()
            ),
        ));
    }
    Ok(text.into_owned())
}

pub(crate) fn is_ics(path: &str) -> bool {
    Path::new(path).extension().is_some_and(|extension| extension.eq_ignore_ascii_case("ics"))
}

/// Resolves the calendar file `name` relative to the directory of `job_file`.
pub(crate) fn resolve_ics_path(job_file: &str, name: &str) -> String {
    Path::new(job_file).with_file_name("").join(name).display().to_string()
}
