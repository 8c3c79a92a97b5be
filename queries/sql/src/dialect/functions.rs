//! The scalar functions and operators on dates, times and intervals.

use std::cell::Cell;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Decimal128Array};
use arrow::datatypes::{
    DataType, Float64Type, Int64Type, Time64MicrosecondType, TimestampMicrosecondType,
};
use datafusion::common::internal_err;
use datafusion::error::Result;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility, lit,
};
use datafusion::scalar::ScalarValue;

use super::interval::{self, MICROS_PER_DAY};
use super::kernel::SqlType::{
    Date, Double, Integer, Interval, Text, Time, Timestamp, TimestampTz, WholeNumeric,
};
use super::kernel::{
    FunctionOverload, SqlType, TimestampValue, cache_last_result, convert_array, create_function,
    map_rows, read_intervals, read_strings, read_timestamps, to_execution_error, zip_rows,
};
use super::timestamp::{self, find_time_zone, normalize_field};
use super::to_char::{TemporalValue, format_temporal_value};

/// Returns the scalar functions that a query can call by name.
pub(super) fn list_functions() -> impl Iterator<Item = ScalarUDF> {
    #[rustfmt::skip]
    const FUNCTIONS: [(&str, &[FunctionOverload]); 9] = [
        ("age", &[(&[TimestampTz, TimestampTz], Interval, compute_ages)]),
        ("date", &[(&[TimestampTz], Date, |arguments| Ok(arguments[0].clone())), (&[Text], Date, parse_dates)]),
        ("date_part", DATE_PART),
        ("date_trunc", &[
            (&[Text, Date], TimestampTz, |arguments| truncate_timestamps(&[arguments[0].clone(), convert_array(&arguments[1], Timestamp)?])),
            (&[Text, Timestamp], Timestamp, truncate_timestamps),
            (&[Text, TimestampTz], TimestampTz, truncate_timestamps),
            (&[Text, TimestampTz, Text], TimestampTz, truncate_timestamps_in_zone),
            (&[Text, Interval], Interval, truncate_intervals),
        ]),
        ("justify_days", &[(&[Interval], Interval, |arguments| map_rows(read_intervals(&arguments[0]), |value| Ok(value.justify_days())))]),
        ("justify_hours", &[(&[Interval], Interval, |arguments| map_rows(read_intervals(&arguments[0]), |value| Ok(value.justify_hours())))]),
        ("justify_interval", &[(&[Interval], Interval, |arguments| map_rows(read_intervals(&arguments[0]), |value| Ok(value.justify_interval())))]),
        ("timezone", &[
            (&[Text, Date], Timestamp, |arguments| convert_time_zones(&[arguments[0].clone(), convert_array(&arguments[1], Timestamp)?], timestamp::convert_instant_to_local)),
            (&[Text, Timestamp], TimestampTz, |arguments| convert_time_zones(arguments, timestamp::convert_local_to_instant)),
            (&[Text, TimestampTz], Timestamp, |arguments| convert_time_zones(arguments, timestamp::convert_instant_to_local)),
        ]),
        ("to_char", &[
            (&[Date, Text], Text, |arguments| format_timestamps(&[convert_array(&arguments[0], Timestamp)?, arguments[1].clone()], true)),
            (&[Timestamp, Text], Text, |arguments| format_timestamps(arguments, false)),
            (&[TimestampTz, Text], Text, |arguments| format_timestamps(arguments, true)),
            (&[Interval, Text], Text, format_intervals),
        ]),
    ];
    let now = TransactionTimestampFunction(Signature::nullary(Volatility::Stable));
    let aliases = ["current_timestamp", "transaction_timestamp", "statement_timestamp"];
    let overloaded = [
        &FUNCTIONS,
        super::numeric::FUNCTIONS,
        super::json::FUNCTIONS,
        super::text::FUNCTIONS,
        super::subquery_syntax::FUNCTIONS,
    ]
    .concat()
    .into_iter()
    .map(|(name, overloads)| create_function(name, overloads));
    overloaded.chain([ScalarUDF::from(now).with_aliases(aliases)])
}

pub(super) const DATE_PART: &[FunctionOverload] = &[
    (&[Text, TimestampTz], Double, extract_timestamp_fields),
    (&[Text, Interval], Double, extract_interval_fields),
    (&[Text, Time], Double, |arguments| {
        extract_interval_fields(&[arguments[0].clone(), convert_times_to_intervals(&arguments[1])?])
    }),
];

/// The overloads of `+`. `TemporalExprPlanner` makes the date, time or timestamp the left operand.
pub(super) const ADD: &[FunctionOverload] = &[
    (&[Date, Integer], Date, |arguments| add_days(arguments, 1)),
    (&[Date, Time], Timestamp, |arguments| {
        add_intervals_to_timestamps(
            &[convert_array(&arguments[0], Timestamp)?, convert_times_to_intervals(&arguments[1])?],
            false,
        )
    }),
    (&[Timestamp, Interval], Timestamp, |arguments| add_intervals_to_timestamps(arguments, false)),
    (&[TimestampTz, Interval], TimestampTz, |arguments| {
        add_intervals_to_timestamps(arguments, false)
    }),
    (&[Time, Interval], Time, |arguments| add_intervals_to_times(arguments, 1)),
    (&[Interval, Interval], Interval, |arguments| add_intervals(arguments, false)),
];

pub(super) const SUBTRACT: &[FunctionOverload] = &[
    (&[Date, Date], Integer, subtract_dates),
    (&[Date, Integer], Date, |arguments| add_days(arguments, -1)),
    (&[TimestampTz, TimestampTz], Interval, subtract_timestamps),
    (&[Timestamp, Interval], Timestamp, |arguments| add_intervals_to_timestamps(arguments, true)),
    (&[TimestampTz, Interval], TimestampTz, |arguments| {
        add_intervals_to_timestamps(arguments, true)
    }),
    (&[Time, Time], Interval, |arguments| {
        add_intervals(
            &[
                convert_times_to_intervals(&arguments[0])?,
                convert_times_to_intervals(&arguments[1])?,
            ],
            true,
        )
    }),
    (&[Time, Interval], Time, |arguments| add_intervals_to_times(arguments, -1)),
    (&[Interval, Interval], Interval, |arguments| add_intervals(arguments, true)),
];

pub(super) const MULTIPLY: &[FunctionOverload] = &[(&[Interval, Double], Interval, |arguments| {
    map_rows(read_scaled_intervals(arguments), |(value, factor)| {
        Ok(value.scale_fields(|field| field * factor)?)
    })
})];

pub(super) const DIVIDE: &[FunctionOverload] = &[(&[Interval, Double], Interval, |arguments| {
    map_rows(read_scaled_intervals(arguments), |(value, divisor)| {
        (divisor != 0.0).ok_or("division by zero")?;
        Ok(value.scale_fields(|field| field / divisor)?)
    })
})];

/// Returns a key that compares and sorts in the same order as the interval does in PostgreSQL.
pub(super) const INTERVAL_KEY: &[FunctionOverload] = &[(&[Interval], WholeNumeric, |arguments| {
    let keys =
        read_intervals(&arguments[0]).map(|value| value.map(interval::Interval::get_total_micros));
    Ok(Arc::new(keys.collect::<Decimal128Array>().with_data_type(WholeNumeric.to_data_type())))
})];

/// Returns its argument. Fails if an equal interval could have different fields and therefore a different group.
pub(super) const GROUPABLE_INTERVAL: &[FunctionOverload] = &[(
    &[Interval],
    Interval,
    |arguments| {
        map_rows(read_intervals(&arguments[0]), |value| {
            match value.months == 0 && value == value.justify_hours() {
                true => Ok(value),
                false => Err(format!(
                    "cannot group by the interval '{value}': group by extract(epoch FROM ...) instead"
                )),
            }
        })
    },
)];

/// Returns the function that casts text to `target`, if this module implements one.
pub(super) fn get_text_parser(target: SqlType) -> Option<ScalarUDF> {
    Some(match target {
        Date => create_function("parse_date", &[(&[Text], Date, parse_dates)]),
        Timestamp => create_function("parse_timestamp", &[(&[Text], Timestamp, parse_local_times)]),
        TimestampTz => create_function(
            "parse_timestamptz",
            &[(&[Text], TimestampTz, |arguments| {
                map_rows(read_strings(&arguments[0]), |text| {
                    Ok(TimestampValue(timestamp::parse_timestamp(text)?.1))
                })
            })],
        ),
        Interval => create_function(
            "parse_interval",
            &[(&[Text], Interval, |arguments| {
                map_rows(read_strings(&arguments[0]), str::parse::<interval::Interval>)
            })],
        ),
        _ => return None,
    })
}

pub(super) const FORMAT_AS_TEXT: &[FunctionOverload] = &[
    (&[Date], Text, |arguments| format_array_as_text(&arguments[0])),
    (&[Time], Text, |arguments| format_array_as_text(&arguments[0])),
    (&[Timestamp], Text, |arguments| format_array_as_text(&arguments[0])),
    (&[TimestampTz], Text, |arguments| format_array_as_text(&arguments[0])),
    (&[Interval], Text, |arguments| format_array_as_text(&arguments[0])),
    (&[Double], Text, |arguments| format_array_as_text(&arguments[0])),
];

/// Returns whether Arrow formats `data_type` differently from PostgreSQL, such as `5.0` for the double 5.
pub(crate) fn needs_postgres_formatting(data_type: &DataType) -> bool {
    data_type.is_temporal() || *data_type == DataType::Float64
}

/// Formats an array of doubles, dates, times, timestamps or intervals as PostgreSQL does.
pub(crate) fn format_array_as_text(array: &ArrayRef) -> Result<ArrayRef> {
    let format_times = |format: fn(i64) -> Result<String, String>| {
        map_rows(read_timestamps(&convert_array(array, Timestamp)?), format)
    };
    match SqlType::from_data_type(array.data_type()) {
        Some(Date) => format_times(timestamp::format_date),
        Some(Timestamp) => format_times(timestamp::format_timestamp),
        Some(TimestampTz) => {
            format_times(|micros| Ok(timestamp::format_timestamp(micros)? + "+00"))
        }
        Some(Time) => {
            format_array_as_text(&convert_times_to_intervals(&convert_array(array, Time)?)?)
        }
        Some(Interval) => {
            map_rows(
                read_intervals(&convert_array(array, Interval)?),
                |value| Ok(value.to_string()),
            )
        }
        _ if let Some(doubles) = array.as_primitive_opt::<Float64Type>() => {
            map_rows(doubles.iter(), |value| Ok(format_double(value)))
        }
        _ => internal_err!(
            "cannot format an array of type {} as text: expected a double or a temporal type",
            array.data_type()
        ),
    }
}

fn format_double(value: f64) -> String {
    let scientific = format!("{value:e}");
    match scientific
        .split_once('e')
        .and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?)))
    {
        Some((_, -4..15)) => value.to_string(),
        Some((digits, exponent)) => format!("{digits}e{exponent:+03}"),
        None => scientific.replace("inf", "Infinity"),
    }
}

fn parse_local_times(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    map_rows(read_strings(&arguments[0]), |text| {
        Ok(TimestampValue(timestamp::parse_timestamp(text)?.0))
    })
}

fn parse_dates(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    convert_array(&parse_local_times(arguments)?, Date)
}

fn convert_times_to_intervals(times: &ArrayRef) -> Result<ArrayRef> {
    map_rows(times.as_primitive::<Time64MicrosecondType>().iter(), |micros| {
        Ok(interval::Interval::from_micros(micros))
    })
}

fn read_scaled_intervals(
    arguments: &[ArrayRef],
) -> impl Iterator<Item = Option<(interval::Interval, f64)>> {
    zip_rows(read_intervals(&arguments[0]), arguments[1].as_primitive::<Float64Type>().iter())
}

fn add_days(arguments: &[ArrayRef], sign: i64) -> Result<ArrayRef> {
    let dates = convert_array(&arguments[0], Timestamp)?;
    map_rows(
        zip_rows(read_timestamps(&dates), arguments[1].as_primitive::<Int64Type>().iter()),
        |(date, days)| {
            let days = interval::Interval { days: days.saturating_mul(sign), ..Default::default() };
            timestamp::add_interval(date, days).map(TimestampValue)
        },
    )
}

fn add_intervals_to_timestamps(arguments: &[ArrayRef], is_subtraction: bool) -> Result<ArrayRef> {
    map_rows(
        zip_rows(read_timestamps(&arguments[0]), read_intervals(&arguments[1])),
        |(time, value)| {
            timestamp::add_interval(
                time,
                if is_subtraction { value.negate_fields() } else { value },
            )
            .map(TimestampValue)
        },
    )
}

/// Adds each interval, multiplied by `sign`, to a time of day. The result wraps around at midnight.
fn add_intervals_to_times(arguments: &[ArrayRef], sign: i64) -> Result<ArrayRef> {
    let times = arguments[0].as_primitive::<Time64MicrosecondType>().iter();
    map_rows(zip_rows(times, read_intervals(&arguments[1])), |(time, value)| {
        Ok((time + sign * value.micros).rem_euclid(MICROS_PER_DAY))
    })
}

fn add_intervals(arguments: &[ArrayRef], is_subtraction: bool) -> Result<ArrayRef> {
    map_rows(
        zip_rows(read_intervals(&arguments[0]), read_intervals(&arguments[1])),
        |(left, right)| {
            Ok(left.add_interval(if is_subtraction { right.negate_fields() } else { right }))
        },
    )
}

fn subtract_dates(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let (ends, starts) =
        (convert_array(&arguments[0], Timestamp)?, convert_array(&arguments[1], Timestamp)?);
    map_rows(zip_rows(read_timestamps(&ends), read_timestamps(&starts)), |(end, start)| {
        Ok(end / MICROS_PER_DAY - start / MICROS_PER_DAY)
    })
}

fn subtract_timestamps(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    map_rows(
        zip_rows(read_timestamps(&arguments[0]), read_timestamps(&arguments[1])),
        |(end, start)| {
            let micros = end.checked_sub(start).ok_or(interval::OUT_OF_RANGE)?;
            Ok(interval::Interval {
                months: 0,
                days: micros / MICROS_PER_DAY,
                micros: micros % MICROS_PER_DAY,
            })
        },
    )
}

fn compute_ages(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let rows = zip_rows(read_timestamps(&arguments[0]), read_timestamps(&arguments[1]));
    map_rows(rows, |(end, start)| timestamp::compute_age(end, start))
}

/// Returns the field name that every row has, or `None` if it is null or there is no row.
fn read_field_name(fields: &ArrayRef) -> Result<Option<String>> {
    let views = fields.as_string_view().views();
    let is_constant = (views.is_empty() || views[1..] == views[..views.len() - 1])
        && fields.null_count().is_multiple_of(fields.len());
    is_constant
        .ok_or_else(|| to_execution_error("the field argument of extract, date_part or date_trunc differs between rows: expected a constant, such as 'hour'"))?;
    Ok(read_strings(fields).next().flatten().map(normalize_field))
}

fn extract_timestamp_fields(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let (field, times) =
        (read_field_name(&arguments[0])?, arguments[1].as_primitive::<TimestampMicrosecondType>());
    if field.as_deref() == Some("epoch") {
        return Ok(Arc::new(times.unary::<_, Float64Type>(|micros| micros as f64 / 1e6)));
    }
    map_rows(times.iter().map(|time| time.zip(field.as_deref())), |(time, field)| {
        timestamp::extract_field(time, field)
    })
}

fn extract_interval_fields(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let field = read_field_name(&arguments[0])?;
    map_rows(
        read_intervals(&arguments[1]).map(|value| value.zip(field.as_deref())),
        |(value, field)| {
            value
                .extract_field(field)
                .ok_or_else(|| format!("the field {field:?} of an interval is not supported: expected microsecond, millisecond, second, minute, hour, day, month, year or epoch"))
        },
    )
}

fn truncate_timestamps(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let (field, times) =
        (read_field_name(&arguments[0])?, arguments[1].as_primitive::<TimestampMicrosecondType>());
    if let Some(unit) = field.as_deref().and_then(timestamp::get_unit_micros) {
        // Adjacent rows usually truncate to the same value, so caching that value avoids a division.
        let start = Cell::new(0);
        return Ok(Arc::new(times.unary::<_, TimestampMicrosecondType>(|micros| {
            if !(0..unit).contains(&micros.wrapping_sub(start.get())) {
                start.set(micros.wrapping_sub(micros.rem_euclid(unit)));
            }
            start.get()
        })));
    }
    map_rows(times.iter().map(|time| time.zip(field.as_deref())), |(time, field)| {
        timestamp::truncate_timestamp(time, field).map(TimestampValue)
    })
}

fn truncate_timestamps_in_zone(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let (field, mut find_zone) =
        (read_field_name(&arguments[0])?, cache_last_result(find_time_zone));
    let rows = zip_rows(read_timestamps(&arguments[1]), read_strings(&arguments[2]));
    map_rows(rows.map(|row| row.zip(field.as_deref())), |((instant, zone_name), field)| {
        let zone = find_zone(zone_name)?;
        let local = timestamp::convert_instant_to_local(instant, &zone)?;
        let truncated = timestamp::truncate_timestamp(local, field)?;
        // A unit shorter than a day retains the original UTC offset, which matters when the local time is ambiguous.
        Ok(TimestampValue(match timestamp::get_unit_micros(field) {
            Some(..MICROS_PER_DAY) => instant - (local - truncated),
            _ => timestamp::convert_local_to_instant(truncated, &zone)?,
        }))
    })
}

fn truncate_intervals(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let field = read_field_name(&arguments[0])?;
    map_rows(
        read_intervals(&arguments[1]).map(|value| value.zip(field.as_deref())),
        |(value, field)| {
            value
                .truncate_to_field(field)
                .ok_or_else(|| format!("the unit {field:?} is not supported for an interval: expected microsecond, millisecond, second, minute, hour, day, month, quarter or year"))
        },
    )
}

fn convert_time_zones(
    arguments: &[ArrayRef],
    convert: fn(i64, &jiff::tz::TimeZone) -> Result<i64, String>,
) -> Result<ArrayRef> {
    let mut find_zone = cache_last_result(find_time_zone);
    map_rows(
        zip_rows(read_strings(&arguments[0]), read_timestamps(&arguments[1])),
        |(zone_name, time)| convert(time, &find_zone(zone_name)?).map(TimestampValue),
    )
}

/// Reads the templates, and maps an empty template to null.
fn read_templates(array: &ArrayRef) -> impl Iterator<Item = Option<&str>> {
    read_strings(array).map(|template| template.filter(|template| !template.is_empty()))
}

fn format_timestamps(arguments: &[ArrayRef], has_zone: bool) -> Result<ArrayRef> {
    map_rows(
        zip_rows(read_timestamps(&arguments[0]), read_templates(&arguments[1])),
        |(micros, template)| {
            format_temporal_value(TemporalValue::Timestamp { micros, has_zone }, template)
        },
    )
}

fn format_intervals(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    map_rows(
        zip_rows(read_intervals(&arguments[0]), read_templates(&arguments[1])),
        |(value, template)| format_temporal_value(TemporalValue::Interval(value), template),
    )
}

/// `now()` in microseconds, so that comparing it with a column needs no cast.
#[derive(Debug, PartialEq, Eq, Hash)]
struct TransactionTimestampFunction(Signature);

impl ScalarUDFImpl for TransactionTimestampFunction {
    fn name(&self) -> &str {
        "now"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(TimestampTz.to_data_type())
    }

    fn simplify(
        &self,
        arguments: Vec<Expr>,
        context: &SimplifyContext,
    ) -> Result<ExprSimplifyResult> {
        let Some(time) = context.query_execution_start_time() else {
            return Ok(ExprSimplifyResult::Original(arguments));
        };
        let value =
            ScalarValue::TimestampMicrosecond(Some(time.timestamp_micros()), Some("UTC".into()));
        Ok(ExprSimplifyResult::Simplified(lit(value)))
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        internal_err!(
            "now() was invoked at execution time: expected the optimizer to simplify the call to a constant"
        )
    }
}
