//! Declares a scalar function as a list of overloads, and converts between arrays and values.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, IntervalMonthDayNanoArray, TimestampMicrosecondArray,
};
use arrow::datatypes::{
    DataType, IntervalMonthDayNano, IntervalMonthDayNanoType, IntervalUnit, TimeUnit,
    TimestampMicrosecondType,
};
use datafusion::common::plan_err;
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use datafusion::scalar::ScalarValue;

use super::interval::{Interval, OUT_OF_RANGE};
use super::numeric::{NUMERIC_SCALE, create_decimal_type};

/// The PostgreSQL types that overloads distinguish.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum SqlType {
    Boolean,
    Integer,
    /// A `Double` parameter also accepts a decimal argument.
    Double,
    Numeric,
    Text,
    TextArray,
    Date,
    Time,
    Timestamp,
    TimestampTz,
    Interval,
    /// A decimal with no fraction.
    WholeNumeric,
}

impl SqlType {
    pub fn from_data_type(data_type: &DataType) -> Option<Self> {
        Some(match data_type {
            _ if data_type.is_integer() => Self::Integer,
            _ if data_type.is_numeric() => Self::Double,
            DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View => Self::Text,
            DataType::Boolean => Self::Boolean,
            DataType::Date32 | DataType::Date64 => Self::Date,
            DataType::Time32(_) | DataType::Time64(_) => Self::Time,
            DataType::Timestamp(_, None) => Self::Timestamp,
            DataType::Timestamp(_, Some(_)) => Self::TimestampTz,
            DataType::Interval(_) | DataType::Duration(_) => Self::Interval,
            _ => return None,
        })
    }

    pub fn to_data_type(self) -> DataType {
        match self {
            Self::Boolean => DataType::Boolean,
            Self::Integer => DataType::Int64,
            Self::Numeric => create_decimal_type(NUMERIC_SCALE),
            Self::Double => DataType::Float64,
            Self::Text => DataType::Utf8View,
            Self::TextArray => DataType::new_list(DataType::Utf8View, true),
            Self::Date => DataType::Date32,
            Self::Time => DataType::Time64(TimeUnit::Microsecond),
            Self::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
            Self::TimestampTz => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
            Self::Interval => DataType::Interval(IntervalUnit::MonthDayNano),
            Self::WholeNumeric => create_decimal_type(0),
        }
    }

    /// Whether PostgreSQL converts an argument of `data_type` implicitly.
    fn accepts_argument(self, data_type: &DataType) -> bool {
        use SqlType::{Date, Double, Integer, Timestamp, TimestampTz};
        let source = Self::from_data_type(data_type);
        source == Some(self)
            || data_type.is_null()
            || (self == Self::Numeric && data_type.is_decimal())
            || matches!(
                (source, self),
                (Some(Integer), Double)
                    | (Some(Date), Timestamp)
                    | (Some(Date | Timestamp), TimestampTz)
            )
    }
}

/// Computes a result from arrays of equal length. The caller casts the result to the overload's result type.
pub(super) type ScalarKernel = fn(&[ArrayRef]) -> Result<ArrayRef>;

/// The argument types, the result type, and the kernel.
pub(super) type FunctionOverload = (&'static [SqlType], SqlType, ScalarKernel);

#[derive(Debug)]
struct OverloadedFunction {
    name: &'static str,
    /// The first overload that accepts the arguments is called.
    overloads: &'static [FunctionOverload],
    signature: Signature,
}

pub(super) fn create_function(
    name: &'static str,
    overloads: &'static [FunctionOverload],
) -> ScalarUDF {
    OverloadedFunction {
        name,
        overloads,
        signature: Signature::user_defined(Volatility::Immutable),
    }
    .into()
}

impl PartialEq for OverloadedFunction {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for OverloadedFunction {}

impl Hash for OverloadedFunction {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.name.hash(hasher);
    }
}

impl OverloadedFunction {
    fn resolve_overload(&self, types: &[DataType]) -> Result<&FunctionOverload> {
        let is_match = |(parameters, ..): &&FunctionOverload| {
            parameters.len() == types.len()
                && parameters
                    .iter()
                    .zip(types)
                    .all(|(parameter, argument_type)| parameter.accepts_argument(argument_type))
        };
        match self.overloads.iter().find(is_match) {
            Some(overload) => Ok(overload),
            None => {
                let names = Vec::from_iter(types.iter().map(ToString::to_string)).join(", ");
                plan_err!(
                    "{} is not supported for the argument types ({names}): add explicit casts",
                    self.name
                )
            }
        }
    }
}

impl ScalarUDFImpl for OverloadedFunction {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    /// Never fails, because DataFusion would wrap the error in a generic message. `return_type` reports the error instead.
    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        Ok(match self.resolve_overload(types) {
            Ok((parameters, ..)) => {
                parameters.iter().map(|parameter| parameter.to_data_type()).collect()
            }
            Err(_) => types.into(),
        })
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(self.resolve_overload(types)?.1.to_data_type())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let types: Vec<_> = call.args.iter().map(ColumnarValue::data_type).collect();
        let &(parameters, result_type, kernel) = self.resolve_overload(&types)?;
        let arrays = ColumnarValue::values_to_arrays(&call.args)?;
        let arrays = arrays
            .iter()
            .zip(parameters)
            .map(|(array, parameter)| convert_array(array, *parameter));
        let result = convert_array(&kernel(&arrays.collect::<Result<Vec<_>>>()?)?, result_type)?;
        if call.args.iter().all(|argument| matches!(argument, ColumnarValue::Scalar(_))) {
            return Ok(ScalarValue::try_from_array(&result, 0)?.into());
        }
        Ok(result.into())
    }
}

/// Casts `array` to `target`, and fails on overflow. A timestamp's value does not depend on its zone, which is UTC or absent.
pub(super) fn convert_array(array: &ArrayRef, target: SqlType) -> Result<ArrayRef> {
    let target = target.to_data_type();
    if let (Some(times), DataType::Timestamp(_, zone)) =
        (array.as_primitive_opt::<TimestampMicrosecondType>(), &target)
    {
        return Ok(Arc::new(times.clone().with_timezone_opt(zone.clone())));
    }
    let options = arrow::compute::CastOptions { safe: false, ..Default::default() };
    Ok(arrow::compute::cast_with_options(array, &target, &options)?)
}

pub(crate) fn to_execution_error(error: impl ToString) -> DataFusionError {
    DataFusionError::Execution(error.to_string())
}

impl From<IntervalMonthDayNano> for Interval {
    fn from(value: IntervalMonthDayNano) -> Self {
        Self {
            months: value.months.into(),
            days: value.days.into(),
            micros: value.nanoseconds / 1_000,
        }
    }
}

impl TryFrom<Interval> for IntervalMonthDayNano {
    type Error = DataFusionError;

    fn try_from(Interval { months, days, micros }: Interval) -> Result<Self> {
        match (months.try_into(), days.try_into(), micros.checked_mul(1_000)) {
            (Ok(months), Ok(days), Some(nanoseconds)) => Ok(Self { months, days, nanoseconds }),
            _ => Err(to_execution_error(format!(
                "{OUT_OF_RANGE}: got {months} months, {days} days and {micros} microseconds, but months and days must fit in 32 bits, and the time in 64 bits of nanoseconds"
            ))),
        }
    }
}

pub(super) fn read_timestamps(array: &ArrayRef) -> impl Iterator<Item = Option<i64>> {
    array.as_primitive::<TimestampMicrosecondType>().iter()
}

pub(super) fn read_intervals(array: &dyn Array) -> impl Iterator<Item = Option<Interval>> {
    array.as_primitive::<IntervalMonthDayNanoType>().iter().map(|value| value.map(Into::into))
}

pub(super) fn read_strings(array: &ArrayRef) -> impl Iterator<Item = Option<&str>> {
    array.as_string_view().iter()
}

/// A value that a kernel returns for one row.
pub(super) trait KernelOutput: Sized {
    fn build_array(values: Vec<Option<Self>>) -> Result<ArrayRef>;
}

/// A timestamp in microseconds since the Unix epoch.
pub(super) struct TimestampValue(pub i64);

impl KernelOutput for TimestampValue {
    fn build_array(values: Vec<Option<Self>>) -> Result<ArrayRef> {
        let micros = values.into_iter().map(|value| value.map(|Self(micros)| micros));
        Ok(Arc::new(micros.collect::<TimestampMicrosecondArray>()))
    }
}

impl KernelOutput for Interval {
    fn build_array(values: Vec<Option<Self>>) -> Result<ArrayRef> {
        let values =
            values.into_iter().map(|value| value.map(IntervalMonthDayNano::try_from).transpose());
        Ok(Arc::new(values.collect::<Result<IntervalMonthDayNanoArray>>()?))
    }
}

macro_rules! impl_result_value {
    ($($value:ty => $array:ty),+) => {$(
        impl KernelOutput for $value {
            fn build_array(values: Vec<Option<Self>>) -> Result<ArrayRef> {
                Ok(Arc::new(<$array>::from_iter(values)))
            }
        }
    )+};
}

impl_result_value!(
    bool => BooleanArray,
    i64 => arrow::array::Int64Array,
    f64 => arrow::array::Float64Array,
    String => arrow::array::StringViewArray
);

/// Calls `compute` for each row that is not null.
pub(super) fn map_rows<A, R: KernelOutput>(
    rows: impl Iterator<Item = Option<A>>,
    mut compute: impl FnMut(A) -> Result<R, String>,
) -> Result<ArrayRef> {
    let results = rows.map(|row| row.map(&mut compute).transpose());
    R::build_array(results.collect::<Result<_, _>>().map_err(to_execution_error)?)
}

/// Pairs the rows of `left` and `right`. A pair is null if either value is null.
pub(super) fn zip_rows<A, B>(
    left: impl Iterator<Item = Option<A>>,
    right: impl Iterator<Item = Option<B>>,
) -> impl Iterator<Item = Option<(A, B)>> {
    left.zip(right).map(|(left, right)| left.zip(right))
}

/// Returns a function that calls `parse` only when its input differs from the previous row's.
pub(super) fn cache_last_result<I: Copy + PartialEq, T: Clone>(
    parse: impl Fn(I) -> T,
) -> impl FnMut(I) -> T {
    let mut last: Option<(I, T)> = None;
    move |input| {
        last.take_if(|(last_input, _)| *last_input != input);
        last.get_or_insert_with(|| (input, parse(input))).1.clone()
    }
}
