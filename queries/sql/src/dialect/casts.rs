//! Replaces Arrow's casts where PostgreSQL parses, formats or rounds differently.

use datafusion::common::{DFSchema, not_impl_err};
use datafusion::error::Result;
use datafusion::logical_expr::{Cast, Expr, ExprSchemable, cast};

use super::arrays::PARSE_ARRAY;
use super::functions::{FORMAT_AS_TEXT, get_text_parser, needs_postgres_formatting};
use super::kernel::{SqlType, create_function};
use super::numeric::{
    DOUBLE_TO_NUMERIC, NUMERIC_SCALE, create_decimal_type, get_decimal_scale, round_double,
};

pub(super) const ARRAY_AS_TEXT: &str = "cannot cast an array or a row to text: use array_to_string";

/// Returns a replacement for a cast whose result would differ from PostgreSQL's.
pub(super) fn rewrite_cast(
    Cast { expr: operand, field }: &Cast,
    schema: &DFSchema,
) -> Result<Option<Expr>> {
    let (source, target) = (operand.get_type(schema)?, field.data_type());
    let operand = || (**operand).clone();
    let types = SqlType::from_data_type(&source).zip(SqlType::from_data_type(target));
    let converted = match types {
        None if source.is_string() && target.is_nested() => {
            Some(create_function("parse_array", PARSE_ARRAY).call(vec![operand()]))
        }
        Some((SqlType::Text, target)) => {
            get_text_parser(target).map(|parser| parser.call(vec![operand()]))
        }
        Some((_, SqlType::Text)) if needs_postgres_formatting(&source) => {
            Some(create_function("format_as_text", FORMAT_AS_TEXT).call(vec![operand()]))
        }
        // Arrow truncates the fraction, whereas PostgreSQL rounds it.
        Some((_, SqlType::Integer)) if source.is_floating() => Some(round_double(operand())),
        Some((_, SqlType::Integer)) if source.is_decimal() => {
            Some(cast(operand(), create_decimal_type(0)))
        }
        Some(_) if source.is_floating() && target.is_decimal() => {
            Some(create_function("double_to_numeric", DOUBLE_TO_NUMERIC).call(vec![operand()]))
        }
        Some((_, SqlType::Text)) if get_decimal_scale(&source) >= Some(NUMERIC_SCALE) => {
            return not_impl_err!(
                "cannot cast an unrounded quotient, average or numeric of type {source} to text: use round first"
            );
        }
        Some((SqlType::Integer | SqlType::Double, SqlType::Timestamp | SqlType::TimestampTz)) => {
            return not_impl_err!(
                "cannot cast a number of type {source} to {target}: use to_timestamp"
            );
        }
        None if source.is_nested() && target.is_string() => {
            return not_impl_err!("{ARRAY_AS_TEXT} (the operand has type {source})");
        }
        _ => None,
    };
    Ok(converted.map(|converted| match converted.get_type(schema) {
        Ok(data_type) if data_type == *target => converted,
        _ => cast(converted, target.clone()),
    }))
}
