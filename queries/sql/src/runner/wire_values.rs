//! Decodes parameters and prepares result columns, where `arrow-pg` differs from PostgreSQL.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryArray, RecordBatch};
use arrow::compute::{CastOptions, cast, cast_with_options};
use arrow::datatypes::{DataType, Field, Schema};
use arrow_pg::datatypes::df::deserialize_parameters;
use arrow_pg::datatypes::into_pg_type;
use bytes::{Buf, Bytes};
use datafusion::common::ParamValues;
use datafusion::error::Result;
use datafusion::scalar::ScalarValue;
use pgwire::api::Type;
use pgwire::api::portal::{Format, Portal};
use pgwire::api::stmt::StoredStatement;
use pgwire::messages::extendedquery::Bind;

use crate::dialect::{self, to_execution_error};
use crate::postgres::ParameterBinding;

/// A binary `numeric` has digits in base 10,000.
const DECIMALS_PER_DIGIT: usize = 4;
const NEGATIVE_SIGN: i16 = 0x4000;

/// Decodes the values of `binding`. A type that the client declares takes precedence over the inferred type.
pub(super) fn decode_parameters(
    binding: ParameterBinding,
    declared_ids: &[u32],
    inferred_types: &[Option<DataType>],
) -> Result<ParamValues> {
    let decode_parameter = |(index, bytes): (usize, Option<Bytes>)| {
        let declared = declared_ids
            .get(index)
            .and_then(|&oid| Type::from_oid(oid))
            .filter(|declared| *declared != Type::UNKNOWN);
        let inferred = inferred_types.get(index).and_then(Option::as_ref);
        let wire_type =
            declared.clone().or_else(|| into_pg_type(inferred?).ok()).unwrap_or(Type::TEXT);
        let is_binary = binding.formats.get(index).or(binding.formats.first()) == Some(&1);
        let value = match bytes {
            None => Ok(ScalarValue::Null),
            Some(bytes) if is_binary => decode_binary_value(bytes, &wire_type),
            // The statement casts the text value, as it would a quoted literal.
            Some(bytes)
                if declared.is_some()
                    || inferred.is_none_or(|data_type| {
                        !data_type.is_numeric() && *data_type != DataType::Boolean
                    }) =>
            {
                decode_text_value(&bytes, &wire_type)
            }
            Some(bytes) => decode_value_with_arrow_pg(bytes, &wire_type, false),
        };
        value.map_err(|error| {
            to_execution_error(format!("invalid value for ${}: {}", index + 1, error.message()))
        })
    };
    Ok(binding
        .values
        .iter()
        .cloned()
        .enumerate()
        .map(decode_parameter)
        .collect::<Result<Vec<_>>>()?
        .into())
}

fn decode_text_value(bytes: &[u8], wire_type: &Type) -> Result<ScalarValue> {
    let text = str::from_utf8(bytes).map_err(to_execution_error)?;
    // Arrow cannot parse a decimal with an exponent.
    let has_exponent = *wire_type == Type::NUMERIC && text.contains(['e', 'E']);
    Ok(if has_exponent {
        text.parse::<f64>().map_err(to_execution_error)?.to_string().into()
    } else {
        text.into()
    })
}

fn decode_binary_value(bytes: Bytes, wire_type: &Type) -> Result<ScalarValue> {
    match *wire_type {
        Type::NUMERIC => decode_numeric(bytes.clone()).map(Into::into).ok_or_else(|| {
            to_execution_error(format!(
                "the binary numeric of {} bytes is NaN, infinite or truncated: expected a finite number",
                bytes.len()
            ))
        }),
        Type::JSON | Type::TEXT | Type::VARCHAR => decode_text_value(&bytes, wire_type),
        // The first byte is the jsonb format version.
        Type::JSONB => decode_text_value(bytes.get(1..).unwrap_or_default(), wire_type),
        _ if let Some(element_type) = dialect::get_element_type(wire_type) => {
            decode_array(bytes, &element_type)
        }
        _ => decode_value_with_arrow_pg(bytes, wire_type, true),
    }
}

fn decode_value_with_arrow_pg(
    bytes: Bytes,
    wire_type: &Type,
    is_binary: bool,
) -> Result<ScalarValue> {
    let bind = Bind::new(None, None, vec![is_binary.into()], vec![Some(bytes)], Vec::new());
    let statement = StoredStatement::new(String::new(), (), vec![Some(wire_type.clone())]);
    let portal = Portal::try_new(&bind, statement.into()).map_err(to_execution_error)?;
    let values = deserialize_parameters(&portal, &[]).map_err(to_execution_error)?;
    Ok(values.get_placeholders_with_values("$1")?.value)
}

fn decode_array(mut bytes: Bytes, element_type: &Type) -> Result<ScalarValue> {
    // The header contains the dimension count, flags, the element type, and each dimension's length and lower bound.
    let header_bytes = match bytes.first_chunk().copied().map(i32::from_be_bytes) {
        Some(0) => 12,
        Some(1) => 20,
        Some(dimension_count) => {
            return Err(to_execution_error(format!(
                "only one-dimensional arrays are supported, but the array has {dimension_count} dimensions"
            )));
        }
        None => {
            return Err(to_execution_error(format!(
                "the binary array header is truncated: got {} bytes, expected at least 12",
                bytes.len()
            )));
        }
    };
    bytes.advance(header_bytes.min(bytes.len()));
    let mut elements = Vec::new();
    while let Ok(length) = bytes.try_get_i32() {
        let element =
            usize::try_from(length).ok().map(|length| bytes.split_to(length.min(bytes.len())));
        elements
            .push(element.map(|element| decode_binary_value(element, element_type)).transpose()?);
    }
    let data_type = elements.iter().flatten().next().map_or(DataType::Null, ScalarValue::data_type);
    let null = ScalarValue::try_from(&data_type)?;
    let elements: Vec<_> =
        elements.into_iter().map(|element| element.unwrap_or_else(|| null.clone())).collect();
    Ok(ScalarValue::List(ScalarValue::new_list_nullable(&elements, &data_type)))
}

/// Decodes a binary `numeric` to decimal text.
fn decode_numeric(mut bytes: Bytes) -> Option<String> {
    let words: Vec<_> = std::iter::from_fn(|| bytes.try_get_i16().ok()).collect();
    let [_, weight, sign @ (0 | NEGATIVE_SIGN), _, ref digits @ ..] = words[..] else {
        return None;
    };
    let format_digit = |exponent: i32| {
        let digit =
            usize::try_from(i32::from(weight) - exponent).ok().and_then(|index| digits.get(index));
        format!("{:04}", digit.unwrap_or(&0))
    };
    let last_exponent = i32::from(weight) + 1 - digits.len() as i32;
    let whole = String::from_iter((0..=weight.max(0).into()).rev().map(format_digit));
    let fraction = String::from_iter((last_exponent.min(-1)..0).rev().map(format_digit));
    Some(format!("{}{whole}.{fraction}", if sign == 0 { "" } else { "-" }))
}

fn encode_numeric(text: &str) -> Vec<u8> {
    let magnitude = text.trim_prefix('-');
    let (whole, fraction) = magnitude.split_once('.').unwrap_or((magnitude, ""));
    let [whole_width, fraction_width] =
        [whole, fraction].map(|part| part.len().next_multiple_of(DECIMALS_PER_DIGIT));
    let decimals = format!("{whole:0>whole_width$}{fraction:0<fraction_width$}");
    let to_digit = |chunk: &[u8]| {
        chunk.iter().fold(0, |digit, decimal| digit * 10 + i16::from(decimal - b'0'))
    };
    let mut digits: Vec<_> = decimals.as_bytes().chunks(DECIMALS_PER_DIGIT).map(to_digit).collect();
    while digits.pop_if(|digit| *digit == 0).is_some() {}
    let leading_zero_count = digits.iter().take_while(|digit| **digit == 0).count();
    let digits = &digits[leading_zero_count..];
    let weight = if digits.is_empty() {
        0
    } else {
        (whole_width / DECIMALS_PER_DIGIT) as i16 - 1 - leading_zero_count as i16
    };
    let sign = if magnitude.len() < text.len() { NEGATIVE_SIGN } else { 0 };
    let header = [digits.len() as i16, weight, sign, fraction.len() as i16];
    header.iter().chain(digits).flat_map(|word| word.to_be_bytes()).collect()
}

/// Converts `UInt64` fields to `Int64`, because `arrow-pg` would describe a row number or a length as `numeric`.
pub(super) fn to_signed_schema(schema: &Schema) -> Schema {
    let convert_field = |field: &Arc<Field>| match field.data_type() {
        DataType::UInt64 => Field::clone(field).with_data_type(DataType::Int64).into(),
        _ => field.clone(),
    };
    Schema::new(Vec::from_iter(schema.fields().iter().map(convert_field)))
}

/// Encodes the columns that `arrow-pg` formats differently or limits to 28 digits.
pub(super) fn convert_columns_to_wire_types(
    batch: &RecordBatch,
    formats: &Format,
) -> Result<RecordBatch> {
    let convert_column = |(index, array): (usize, &ArrayRef)| {
        let array: ArrayRef = match array.data_type() {
            DataType::UInt64 => cast_with_options(
                array,
                &DataType::Int64,
                &CastOptions { safe: false, ..Default::default() },
            )?,
            data_type if data_type.is_decimal() && formats.is_text(index) => {
                cast(array, &DataType::Utf8)?
            }
            data_type if data_type.is_decimal() => {
                let texts = cast(array, &DataType::Utf8)?;
                Arc::new(BinaryArray::from_iter(
                    texts.as_string::<i32>().iter().map(|text| text.map(encode_numeric)),
                ))
            }
            data_type
                if formats.is_text(index) && dialect::needs_postgres_formatting(data_type) =>
            {
                dialect::format_array_as_text(array)?
            }
            _ => array.clone(),
        };
        Ok((index.to_string(), array))
    };
    let columns =
        batch.columns().iter().enumerate().map(convert_column).collect::<Result<Vec<_>>>()?;
    Ok(if columns.is_empty() { batch.clone() } else { RecordBatch::try_from_iter(columns)? })
}
