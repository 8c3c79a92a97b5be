//! `COPY ... TO STDOUT`: its options, and its text, CSV and binary formats.

use bytes::{Buf, BufMut, Bytes};
use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::{CopyLegacyCsvOption, CopyLegacyOption, CopyOption};

/// The binary format's signature, followed by zero flags and an empty header extension.
const BINARY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
const BINARY_TRAILER: i16 = -1;

#[derive(Clone, Copy, PartialEq)]
enum CopyFormat {
    Text,
    Csv,
    Binary,
}

pub(super) struct CopyEncoder {
    format: CopyFormat,
    has_header: bool,
    delimiter: u8,
    null: String,
    quote: u8,
    escape: u8,
    /// Clients expect the binary header in the same message as the first row.
    pending_header: &'static [u8],
}

fn convert_legacy_option(option: &CopyLegacyOption) -> Result<Vec<CopyOption>> {
    let convert_csv_option = |option: &CopyLegacyCsvOption| match option {
        CopyLegacyCsvOption::Header => Ok(CopyOption::Header(true)),
        CopyLegacyCsvOption::Quote(quote) => Ok(CopyOption::Quote(*quote)),
        CopyLegacyCsvOption::Escape(escape) => Ok(CopyOption::Escape(*escape)),
        other => plan_err!(
            "the COPY option {other} is not supported: expected FORMAT, HEADER, DELIMITER, NULL, QUOTE, ESCAPE or ENCODING 'UTF8'"
        ),
    };
    Ok(vec![match option {
        CopyLegacyOption::Binary => CopyOption::Format("binary".into()),
        CopyLegacyOption::Delimiter(delimiter) => CopyOption::Delimiter(*delimiter),
        CopyLegacyOption::Header => CopyOption::Header(true),
        CopyLegacyOption::Null(null) => CopyOption::Null(null.clone()),
        CopyLegacyOption::Csv(options) => {
            let format = Ok(CopyOption::Format("csv".into()));
            return options.iter().map(convert_csv_option).chain([format]).collect();
        }
        other => {
            return plan_err!(
                "the COPY option {other} is not supported: expected FORMAT, HEADER, DELIMITER, NULL, QUOTE, ESCAPE or ENCODING 'UTF8'"
            );
        }
    }])
}

impl CopyEncoder {
    pub fn from_options(
        options: &[CopyOption],
        legacy_options: &[CopyLegacyOption],
    ) -> Result<Self> {
        let converted =
            legacy_options.iter().map(convert_legacy_option).collect::<Result<Vec<_>>>()?;
        let (mut format, mut has_header) = (CopyFormat::Text, false);
        let (mut delimiter, mut null, mut quote, mut escape) = (None, None, b'"', None);
        let to_byte = |character: char| match u8::try_from(character) {
            Ok(byte) if byte == b'\t' || byte == b' ' || byte.is_ascii_punctuation() => Ok(byte),
            _ => plan_err!(
                "{character:?} is invalid for the COPY option DELIMITER, QUOTE or ESCAPE: expected ASCII punctuation, a space or a tab"
            ),
        };
        for option in options.iter().chain(converted.iter().flatten()) {
            match option {
                CopyOption::Format(name) => {
                    format = match &*name.value.to_lowercase() {
                        "text" => CopyFormat::Text,
                        "csv" => CopyFormat::Csv,
                        "binary" => CopyFormat::Binary,
                        _ => {
                            return plan_err!(
                                "invalid COPY format {name}: expected text, csv or binary"
                            );
                        }
                    }
                }
                CopyOption::Header(value) => has_header = *value,
                CopyOption::Delimiter(value) => delimiter = Some(to_byte(*value)?),
                CopyOption::Null(value) => null = Some(value.clone()),
                CopyOption::Quote(value) => quote = to_byte(*value)?,
                CopyOption::Escape(value) => escape = Some(to_byte(*value)?),
                CopyOption::Encoding(name)
                    if name.replace('-', "").eq_ignore_ascii_case("utf8") => {}
                other => {
                    return plan_err!(
                        "the COPY option {other} is not supported: expected FORMAT, HEADER, DELIMITER, NULL, QUOTE, ESCAPE or ENCODING 'UTF8'"
                    );
                }
            }
        }
        let (default_delimiter, default_null) =
            if format == CopyFormat::Csv { (b',', "") } else { (b'\t', r"\N") };
        let delimiter = delimiter.unwrap_or(default_delimiter);
        if delimiter == if format == CopyFormat::Csv { quote } else { b'\\' } {
            return plan_err!(
                "the COPY option DELIMITER cannot be {:?}, which is the quote or escape character of the format: use a different delimiter",
                char::from(delimiter)
            );
        } else if format == CopyFormat::Binary && has_header {
            return plan_err!(
                "the COPY option HEADER is not supported with format binary: remove HEADER, or use FORMAT csv"
            );
        }
        let (null, escape) = (null.unwrap_or_else(|| default_null.into()), escape.unwrap_or(quote));
        Ok(Self {
            format,
            has_header,
            delimiter,
            null,
            quote,
            escape,
            pending_header: BINARY_HEADER,
        })
    }

    pub fn is_binary(&self) -> bool {
        self.format == CopyFormat::Binary
    }

    pub fn has_header_or_trailer(&self) -> bool {
        self.has_header || self.is_binary()
    }

    pub fn encode_header<'a>(&self, names: impl Iterator<Item = &'a str>) -> Option<Bytes> {
        self.has_header.then(|| self.encode_line(names.map(|name| Some(name.as_bytes()))))
    }

    /// `row` is the body of a `DataRow` message, in which each field follows its length.
    pub fn encode_row(&mut self, mut row: &[u8], column_count: usize) -> Bytes {
        if self.is_binary() {
            return self.encode_tuple(column_count as i16, row);
        }
        self.encode_line((0..column_count).map(|_| {
            let length = usize::try_from(row.get_i32()).ok()?;
            row.split_off(..length)
        }))
    }

    pub fn encode_trailer(&mut self) -> Option<Bytes> {
        self.is_binary().then(|| self.encode_tuple(BINARY_TRAILER, &[]))
    }

    fn encode_tuple(&mut self, field_count: i16, fields: &[u8]) -> Bytes {
        [std::mem::take(&mut self.pending_header), &field_count.to_be_bytes(), fields]
            .concat()
            .into()
    }

    fn encode_line<'a>(&self, fields: impl Iterator<Item = Option<&'a [u8]>>) -> Bytes {
        let mut line = Vec::new();
        for (index, field) in fields.enumerate() {
            line.extend((index > 0).then_some(self.delimiter));
            match field {
                None => line.put_slice(self.null.as_bytes()),
                Some(field) if self.format == CopyFormat::Csv => {
                    self.write_csv_field(field, &mut line)
                }
                Some(field) => self.write_text_field(field, &mut line),
            }
        }
        // Unquoted, this line would mark the end of the data.
        if line == br"\." && self.format == CopyFormat::Csv {
            self.write_quoted_field(&std::mem::take(&mut line), &mut line);
        }
        line.push(b'\n');
        line.into()
    }

    fn write_text_field(&self, field: &[u8], line: &mut Vec<u8>) {
        for &byte in field {
            match byte {
                0x08..=0x0d => line.extend([b'\\', b"btnvfr"[usize::from(byte - 0x08)]]),
                _ if byte == b'\\' || byte == self.delimiter => line.extend([b'\\', byte]),
                _ => line.push(byte),
            }
        }
    }

    /// Quotes a field that equals the NULL marker, to distinguish it from NULL. The `csv` crate cannot do this.
    fn write_csv_field(&self, field: &[u8], line: &mut Vec<u8>) {
        let is_special = |byte: &u8| [self.delimiter, self.quote, b'\n', b'\r'].contains(byte);
        if field != self.null.as_bytes() && !field.iter().any(is_special) {
            line.put_slice(field);
        } else {
            self.write_quoted_field(field, line);
        }
    }

    fn write_quoted_field(&self, field: &[u8], line: &mut Vec<u8>) {
        line.push(self.quote);
        for &byte in field {
            line.extend((byte == self.quote || byte == self.escape).then_some(self.escape));
            line.push(byte);
        }
        line.push(self.quote);
    }
}
