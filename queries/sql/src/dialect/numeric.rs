//! Arithmetic and mathematical functions. PostgreSQL's `numeric` is a decimal of 38 digits here.
//!
//! Arrow wraps on integer overflow, allows floating-point division by zero, and gives a decimal quotient only four more digits
//! than the dividend.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Decimal128Array};
use arrow::compute::kernels::numeric as checked;
use arrow::datatypes::{
    DECIMAL128_MAX_PRECISION, DECIMAL256_MAX_PRECISION, DataType, Decimal128Type, Float64Type,
    Int64Type,
};
use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{Expr, ExprSchemable, Operator, ScalarUDF, cast, lit};
use datafusion::scalar::ScalarValue;
use datafusion::sql::sqlparser::ast::BinaryOperator;

use super::kernel::SqlType::{Double, Integer, Numeric, Text, WholeNumeric};
use super::kernel::{FunctionOverload, create_function, map_rows, to_execution_error, zip_rows};

/// The decimal places of a quotient, an average and a cast to `numeric`.
pub(super) const NUMERIC_SCALE: i8 = 16;
const NUMERIC_ONE: i128 = 10_i128.pow(NUMERIC_SCALE as u32);
/// PostgreSQL retains this many digits of a double that it casts to `numeric`.
const DOUBLE_DIGITS: usize = 15;

pub(super) fn create_decimal_type(scale: i8) -> DataType {
    DataType::Decimal128(DECIMAL128_MAX_PRECISION, scale)
}

pub(super) fn get_decimal_scale(data_type: &DataType) -> Option<i8> {
    match data_type {
        DataType::Decimal128(_, scale) | DataType::Decimal256(_, scale) => Some(*scale),
        _ => None,
    }
}

#[derive(Debug)]
pub(super) struct NumericExprPlanner;

impl ExprPlanner for NumericExprPlanner {
    fn plan_binary_op(
        &self,
        raw: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        let types = [&raw.left, &raw.right]
            .map(|operand| operand.get_type(schema).ok().filter(DataType::is_numeric));
        let [Some(left_type), Some(right_type)] = types else {
            return Ok(PlannerResult::Original(raw));
        };
        let has_double = left_type.is_floating() || right_type.is_floating();
        let convert_operand = |operand, data_type: &DataType| match data_type {
            _ if has_double && data_type.is_decimal() => cast(operand, DataType::Float64),
            // DataFusion would coerce a `UInt64` operand and a signed integer operand to decimal.
            DataType::UInt64 => cast(operand, DataType::Int64),
            _ => operand,
        };
        let op = raw.op;
        let mut operands =
            [convert_operand(raw.left, &left_type), convert_operand(raw.right, &right_type)];
        narrow_integer_operands(&mut operands, schema);
        let [left, right] = operands;
        let [left_scale, right_scale] = [&left_type, &right_type]
            .map(|data_type| get_decimal_scale(data_type).unwrap_or_default());
        // A later input of a union can have a greater scale than the planned type shows.
        let widen_operand = |operand, scale: i8| {
            cast(operand, DataType::Decimal256(DECIMAL256_MAX_PRECISION, scale.max(NUMERIC_SCALE)))
        };
        let is_decimal = !has_double && (left_type.is_decimal() || right_type.is_decimal());
        let wide_result = match op {
            BinaryOperator::Divide if is_decimal => {
                widen_operand(left, left_scale) / widen_operand(right, right_scale)
            }
            BinaryOperator::Multiply if is_decimal && left_scale + right_scale > NUMERIC_SCALE => {
                widen_operand(left, left_scale) * widen_operand(right, right_scale)
            }
            _ => return Ok(PlannerResult::Original(RawBinaryExpr { op, left, right })),
        };
        Ok(PlannerResult::Planned(cast(wide_result, Numeric.to_data_type())))
    }
}

/// A literal that fits in 32 bits is an `integer`, unless the other operand is wider.
fn narrow_integer_operands(operands: &mut [Expr; 2], schema: &DFSchema) {
    let narrow_operand = |operand: &Expr| match operand.as_literal() {
        Some(&ScalarValue::Int64(Some(value))) => i32::try_from(value).ok().map(lit),
        _ => matches!(operand.get_type(schema), Ok(DataType::Int16 | DataType::Int32))
            .then(|| operand.clone()),
    };
    if let [Some(left), Some(right)] = operands.each_ref().map(narrow_operand) {
        *operands = [left, right];
    }
}

/// Returns the checked function that replaces `operator` for operands of `data_type`, if one is required.
pub(super) fn get_checked_operator(operator: Operator, data_type: &DataType) -> Option<ScalarUDF> {
    const INTEGERS: &[super::kernel::SqlType] = &[Integer, Integer];
    let (name, overloads): (_, &[FunctionOverload]) = match operator {
        Operator::Plus if data_type.is_signed_integer() => (
            "checked_add",
            &[(INTEGERS, Integer, |arguments| Ok(checked::add(&arguments[0], &arguments[1])?))],
        ),
        Operator::Minus if data_type.is_signed_integer() => (
            "checked_subtract",
            &[(INTEGERS, Integer, |arguments| Ok(checked::sub(&arguments[0], &arguments[1])?))],
        ),
        Operator::Multiply if data_type.is_signed_integer() => (
            "checked_multiply",
            &[(INTEGERS, Integer, |arguments| Ok(checked::mul(&arguments[0], &arguments[1])?))],
        ),
        Operator::Divide if data_type.is_floating() => (
            "checked_divide",
            &[(&[Double, Double], Double, |arguments| {
                map_double_pairs(arguments, |dividend, divisor| {
                    (divisor != 0.0)
                        .then(|| dividend / divisor)
                        .ok_or_else(|| "division by zero".into())
                })
            })],
        ),
        _ => return None,
    };
    Some(create_function(name, overloads))
}

/// PostgreSQL rounds a double half to even, and a decimal half away from zero.
pub(super) fn round_double(value: Expr) -> Expr {
    const OVERLOADS: &[FunctionOverload] = &[(&[Double], Double, |arguments| {
        map_doubles(&arguments[0], |value| Ok(value.round_ties_even()))
    })];
    create_function("round_ties_even", OVERLOADS).call(vec![value])
}

pub(super) const DOUBLE_TO_NUMERIC: &[FunctionOverload] = &[(&[Double], Numeric, |arguments| {
    let convert_value = |value| {
        let create_error = || {
            to_execution_error(format!(
                "{value} is out of range for numeric: keep the value as float8"
            ))
        };
        convert_double_to_numeric(value).ok_or_else(create_error)
    };
    let values = read_doubles(&arguments[0]).map(|value| value.map(convert_value).transpose());
    let values = values.collect::<Result<Decimal128Array>>()?;
    Ok(Arc::new(values.with_data_type(Numeric.to_data_type())))
})];

fn convert_double_to_numeric(value: f64) -> Option<i128> {
    let fraction_digits = DOUBLE_DIGITS - 1;
    let scientific = format!("{value:.fraction_digits$e}").replace('.', "");
    let (digits, exponent) = scientific.split_once('e')?;
    let (digits, exponent) = (digits.parse::<i128>().ok()?, exponent.parse::<i32>().ok()?);
    let shift = exponent - fraction_digits as i32 + i32::from(NUMERIC_SCALE);
    match 10_i128.checked_pow(shift.unsigned_abs()) {
        factor if shift >= 0 => digits.checked_mul(factor?),
        Some(divisor) => Some((digits + digits.signum() * divisor / 2) / divisor),
        None => Some(0),
    }
}

#[rustfmt::skip]
pub(super) const FUNCTIONS: &[(&str, &[FunctionOverload])] = &[
    ("ceil", &[
        (&[Numeric], WholeNumeric, |arguments| Ok(floor_numerics(&arguments[0], NUMERIC_ONE - 1))),
        (&[Double], Double, |arguments| map_doubles(&arguments[0], |value| Ok(value.ceil()))),
    ]),
    ("floor", &[
        (&[Numeric], WholeNumeric, |arguments| Ok(floor_numerics(&arguments[0], 0))),
        (&[Double], Double, |arguments| map_doubles(&arguments[0], |value| Ok(value.floor()))),
    ]),
    ("exp", &[(&[Double], Double, |arguments| map_doubles(&arguments[0], |value| require_finite_result(value.exp())))]),
    ("ln", &[(&[Double], Double, |arguments| map_doubles(&arguments[0], |value| require_finite_result(value.ln())))]),
    ("log", LOGARITHM),
    ("log10", LOGARITHM),
    ("pow", POWER),
    ("power", POWER),
    ("to_hex", &[(&[Integer], Text, format_hexadecimal)]),
    ("width_bucket", &[(&[Double, Double, Double, Integer], Integer, compute_buckets)]),
];

const LOGARITHM: &[FunctionOverload] = &[
    (&[Double], Double, |arguments| {
        map_doubles(&arguments[0], |value| require_finite_result(value.log10()))
    }),
    (&[Double, Double], Double, |arguments| {
        map_double_pairs(arguments, |base, value| {
            require_finite_result(value.log2() / require_finite_result(base.log2())?)
        })
    }),
];

const POWER: &[FunctionOverload] = &[(&[Double, Double], Double, |arguments| {
    map_double_pairs(arguments, |base, exponent| require_finite_result(base.powf(exponent)))
})];

/// Adds the unscaled `offset` to each numeric, and drops the fraction.
fn floor_numerics(numerics: &ArrayRef, offset: i128) -> ArrayRef {
    let numerics = numerics.as_primitive::<Decimal128Type>();
    let integers: Decimal128Array =
        numerics.unary(|value| value.saturating_add(offset).div_euclid(NUMERIC_ONE));
    Arc::new(integers.with_data_type(WholeNumeric.to_data_type()))
}

fn require_finite_result(result: f64) -> Result<f64, String> {
    result.is_finite().then_some(result).ok_or_else(|| {
        format!("the result of a logarithm or a power is {result}, but must be finite: check that the arguments are in the domain of the function and do not overflow float8")
    })
}

/// Rejects a negative number, because its digits depend on the integer's bit width, which overloads do not distinguish.
fn format_hexadecimal(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    map_rows(arguments[0].as_primitive::<Int64Type>().iter(), |value| {
        (value >= 0)
            .ok_or_else(|| format!("to_hex of the negative number {value} is not supported: expected an argument of at least 0"))?;
        Ok(format!("{value:x}"))
    })
}

fn compute_buckets(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let values =
        zip_rows(read_doubles(&arguments[0]), arguments[3].as_primitive::<Int64Type>().iter());
    let bounds = zip_rows(read_doubles(&arguments[1]), read_doubles(&arguments[2]));
    map_rows(zip_rows(values, bounds), |((value, bucket_count), (low, high))| {
        (bucket_count > 0 && low != high)
            .ok_or_else(|| format!("width_bucket requires two different bounds and a positive count, but got bounds {low} and {high} and count {bucket_count}"))?;
        let index = (bucket_count as f64 * (value - low) / (high - low)).floor() as i64;
        Ok(index.clamp(-1, bucket_count).saturating_add(1))
    })
}

fn read_doubles(array: &ArrayRef) -> impl Iterator<Item = Option<f64>> {
    array.as_primitive::<Float64Type>().iter()
}

fn map_doubles(array: &ArrayRef, compute: fn(f64) -> Result<f64, String>) -> Result<ArrayRef> {
    map_rows(read_doubles(array), compute)
}

fn map_double_pairs(
    arguments: &[ArrayRef],
    compute: fn(f64, f64) -> Result<f64, String>,
) -> Result<ArrayRef> {
    let rows = zip_rows(read_doubles(&arguments[0]), read_doubles(&arguments[1]));
    map_rows(rows, |(left, right)| compute(left, right))
}

/// Casts the argument of an aggregate so that its result has PostgreSQL's type. The sum of `bigint`
/// values is `numeric`, so dividing it does not truncate.
pub(super) fn convert_aggregate_argument(name: &str, data_type: &DataType) -> Option<DataType> {
    /// DataFusion's `avg` adds this many decimal places.
    const AVERAGE_DIGITS: u8 = 4;
    match (name, data_type) {
        ("sum", DataType::Int64 | DataType::UInt64) => Some(create_decimal_type(0)),
        ("avg", _) if data_type.is_integer() || data_type.is_decimal() => {
            Some(DataType::Decimal128(
                DECIMAL128_MAX_PRECISION - AVERAGE_DIGITS,
                NUMERIC_SCALE - AVERAGE_DIGITS.cast_signed(),
            ))
        }
        ("percentile_cont", _) if data_type.is_numeric() => Some(DataType::Float64),
        _ => None,
    }
}

/// Casts `value` to `target`, which must be able to represent every value of `source`.
pub(super) fn create_widening_cast(value: Expr, source: &DataType, target: DataType) -> Expr {
    /// This kernel is faster than Arrow's cast, which checks the precision of each value.
    const WIDEN_INTEGER: &[FunctionOverload] = &[(&[Integer], WholeNumeric, |arguments| {
        let integers: Decimal128Array = arguments[0].as_primitive::<Int64Type>().unary(i128::from);
        Ok(Arc::new(integers.with_data_type(WholeNumeric.to_data_type())))
    })];
    if *source == DataType::Int64 && target == WholeNumeric.to_data_type() {
        return create_function("widen_integer", WIDEN_INTEGER).call(vec![value]);
    }
    cast(value, target)
}

/// Converts the double that `date_part` returns for `field` to the `numeric` of `extract`.
pub(super) fn convert_extracted_field(value: Expr, field: &str) -> Expr {
    let scale = match field {
        "epoch" | "second" => 6,
        "millisecond" => 3,
        _ => 0,
    };
    // An epoch has 16 digits, and the analyzer would limit a plain cast to `DOUBLE_DIGITS`.
    datafusion::logical_expr::try_cast(value, create_decimal_type(scale))
}
