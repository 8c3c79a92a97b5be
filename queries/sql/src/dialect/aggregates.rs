//! Aggregates over intervals, the types of sums and averages, and the ordered-set aggregates.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array, new_empty_array};
use arrow::compute::{concat, filter, is_not_null, kernels::partition::partition, sort, take};
use arrow::datatypes::{DataType, Field, FieldRef, Float64Type, Int64Type};
use datafusion::common::utils::SingleRowListArrayBuilder;
use datafusion::common::{DFSchema, not_impl_err, plan_err};
use datafusion::error::Result;
use datafusion::functions_aggregate::{average, sum};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::type_coercion::functions::fields_with_udf;
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Expr, ExprSchemable, Signature, Volatility,
};
use datafusion::physical_expr::expressions::Literal;
use datafusion::scalar::ScalarValue;

use super::interval::Interval;
use super::kernel::{KernelOutput, read_intervals, to_execution_error};
use super::numeric::{convert_aggregate_argument, create_widening_cast};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum AggregateKind {
    Sum,
    Average,
    Minimum,
    Maximum,
    ContinuousPercentile,
    DiscretePercentile,
    Mode,
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct PostgresAggregate {
    kind: AggregateKind,
    signature: Signature,
}

fn create_aggregate(kind: AggregateKind) -> AggregateUDF {
    PostgresAggregate { kind, signature: Signature::variadic_any(Volatility::Immutable) }.into()
}

/// Returns the aggregates that replace DataFusion's versions, which would reject an interval during planning, plan a different
/// result type, or interpolate a percentile with only six digits.
pub(super) fn list_aggregates() -> impl Iterator<Item = AggregateUDF> {
    [
        AggregateKind::Sum,
        AggregateKind::Average,
        AggregateKind::ContinuousPercentile,
        AggregateKind::DiscretePercentile,
        AggregateKind::Mode,
    ]
    .into_iter()
    .map(create_aggregate)
}

fn get_builtin_aggregate(name: &str, argument_type: &DataType) -> Option<Arc<AggregateUDF>> {
    match name {
        "sum" => Some(sum::sum_udaf()),
        _ if matches!(argument_type, DataType::Interval(_)) => None,
        "avg" => Some(average::avg_udaf()),
        _ => None,
    }
}

/// Chooses between this module's aggregates and DataFusion's by the type of `argument`.
pub(super) fn select_aggregate(
    function: &mut Arc<AggregateUDF>,
    argument: &mut Expr,
    schema: &DFSchema,
) {
    let Ok(argument_type) = argument.get_type(schema) else { return };
    if let Some(converted_type) = convert_aggregate_argument(function.name(), &argument_type) {
        *argument = create_widening_cast(std::mem::take(argument), &argument_type, converted_type);
    }
    *function = match (function.name(), argument_type) {
        ("min", DataType::Interval(_)) => create_aggregate(AggregateKind::Minimum).into(),
        ("max", DataType::Interval(_)) => create_aggregate(AggregateKind::Maximum).into(),
        (name, data_type) if let Some(builtin) = get_builtin_aggregate(name, &data_type) => builtin,
        _ => return,
    };
}

impl AggregateUDFImpl for PostgresAggregate {
    fn name(&self) -> &str {
        match self.kind {
            AggregateKind::Sum => "sum",
            AggregateKind::Average => "avg",
            AggregateKind::Minimum => "min",
            AggregateKind::Maximum => "max",
            AggregateKind::ContinuousPercentile => "percentile_cont",
            AggregateKind::DiscretePercentile => "percentile_disc",
            AggregateKind::Mode => "mode",
        }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(types[0].clone())
    }

    fn return_field(&self, arguments: &[FieldRef]) -> Result<FieldRef> {
        let mut arguments = arguments.to_vec();
        let Some(first) = arguments.first_mut() else {
            return plan_err!("{} requires at least 1 argument, but got 0", self.name());
        };
        let data_type = convert_aggregate_argument(self.name(), first.data_type())
            .unwrap_or_else(|| first.data_type().clone());
        *first = Field::new(self.name(), data_type, true).into();
        match get_builtin_aggregate(self.name(), first.data_type()) {
            Some(builtin) => builtin.return_field(&fields_with_udf(&arguments, &*builtin)?),
            None if self.kind == AggregateKind::ContinuousPercentile
                && !matches!(first.data_type(), DataType::Float64 | DataType::Interval(_)) =>
            {
                plan_err!(
                    "percentile_cont requires numbers or intervals, but the argument has type {}: use percentile_disc",
                    first.data_type()
                )
            }
            None => Ok(first.clone()),
        }
    }

    fn supports_within_group_clause(&self) -> bool {
        matches!(
            self.kind,
            AggregateKind::ContinuousPercentile
                | AggregateKind::DiscretePercentile
                | AggregateKind::Mode
        )
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }

    fn state_fields(&self, arguments: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let value_type = arguments.return_field.data_type().clone();
        let state_types = match self.supports_within_group_clause() {
            true => vec![DataType::new_list(value_type, true)],
            false => vec![DataType::Int64; 4],
        };
        let create_field = |(index, data_type)| {
            Field::new(format!("{}[{index}]", arguments.name), data_type, true).into()
        };
        Ok(state_types.into_iter().enumerate().map(create_field).collect())
    }

    fn accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        if arguments.is_distinct
            && !matches!(self.kind, AggregateKind::Minimum | AggregateKind::Maximum)
        {
            return not_impl_err!(
                "{}(DISTINCT ...) is not supported for type {}: apply SELECT DISTINCT in a subquery",
                self.name(),
                arguments.return_field.data_type()
            );
        } else if !self.supports_within_group_clause() {
            return Ok(Box::new(IntervalAccumulator { kind: self.kind, value: None, count: 0 }));
        }
        let literal =
            arguments.exprs.get(1).and_then(|fraction| fraction.downcast_ref::<Literal>());
        let fraction = match literal.map(|literal| literal.value().cast_to(&DataType::Float64)) {
            _ if self.kind == AggregateKind::Mode => 0.0,
            Some(Ok(ScalarValue::Float64(Some(fraction)))) if (0.0..=1.0).contains(&fraction) => {
                fraction
            }
            _ => {
                return plan_err!(
                    "the fraction of {} must be one constant from 0 to 1, but is {}",
                    self.name(),
                    arguments
                        .exprs
                        .get(1)
                        .map_or_else(|| "missing".to_owned(), ToString::to_string)
                );
            }
        };
        Ok(Box::new(OrderedSetAccumulator {
            kind: self.kind,
            fraction,
            is_descending: arguments
                .order_bys
                .first()
                .is_some_and(|order| order.options.descending),
            chunks: vec![new_empty_array(arguments.return_field.data_type())],
        }))
    }
}

fn to_scalar(value: Option<Interval>) -> Result<ScalarValue> {
    ScalarValue::try_from_array(&Interval::build_array(vec![value])?, 0)
}

#[derive(Debug)]
struct IntervalAccumulator {
    kind: AggregateKind,
    /// The running sum, minimum or maximum, depending on `kind`.
    value: Option<Interval>,
    count: i64,
}

impl IntervalAccumulator {
    fn combine_values(&mut self, values: impl Iterator<Item = Interval>) {
        self.value = self.value.into_iter().chain(values).reduce(|best, next| match self.kind {
            AggregateKind::Minimum => {
                std::cmp::min_by_key(next, best, |value| value.get_total_micros())
            }
            AggregateKind::Maximum => {
                std::cmp::max_by_key(best, next, |value| value.get_total_micros())
            }
            _ => best.add_interval(next),
        });
    }
}

impl Accumulator for IntervalAccumulator {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        self.combine_values(read_intervals(&arguments[0]).flatten());
        self.count += (arguments[0].len() - arguments[0].null_count()) as i64;
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        let [months, days, micros, counts] =
            [0, 1, 2, 3].map(|index| states[index].as_primitive::<Int64Type>().values());
        let rows = (0..counts.len()).filter(|&row| counts[row] > 0);
        self.combine_values(rows.map(|row| Interval {
            months: months[row],
            days: days[row],
            micros: micros[row],
        }));
        self.count += counts.iter().sum::<i64>();
        Ok(())
    }

    /// Stores each field as an integer, because the intermediate sum of an average can overflow Arrow's interval type.
    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let Interval { months, days, micros } = self.value.unwrap_or_default();
        Ok([months, days, micros, self.count].map(Into::into).into())
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let divisor = if self.kind == AggregateKind::Average {
            self.count as f64
        } else {
            return to_scalar(self.value);
        };
        let average = self.value.map(|sum| sum.scale_fields(|field| field / divisor));
        to_scalar(average.transpose().map_err(to_execution_error)?)
    }

    fn size(&self) -> usize {
        size_of_val(self)
    }
}

#[derive(Debug)]
struct OrderedSetAccumulator {
    kind: AggregateKind,
    fraction: f64,
    is_descending: bool,
    /// The non-null input values. The first chunk is empty, and determines the data type.
    chunks: Vec<ArrayRef>,
}

impl OrderedSetAccumulator {
    fn concatenate_chunks(&self) -> Result<ArrayRef> {
        Ok(concat(&Vec::from_iter(self.chunks.iter().map(AsRef::as_ref)))?)
    }

    /// Computes the percentile in linear time. `values` must not be empty.
    fn interpolate_doubles(&self, mut values: Vec<f64>) -> f64 {
        let compare = |left: &f64, right: &f64| match self.is_descending {
            true => right.total_cmp(left),
            false => left.total_cmp(right),
        };
        let rank = self.fraction * (values.len() - 1) as f64;
        let (_, &mut low, rest) = values.select_nth_unstable_by(rank as usize, compare);
        match rest.iter().copied().min_by(compare) {
            Some(high) if rank.fract() > 0.0 => low + (high - low) * rank.fract(),
            _ => low,
        }
    }

    fn sort_values(&self, mut values: ArrayRef) -> Result<ArrayRef> {
        if let DataType::Interval(_) = values.data_type() {
            let mut intervals: Vec<_> = read_intervals(&values).collect();
            intervals.sort_by_key(|value| value.map(Interval::get_total_micros));
            values = Interval::build_array(intervals)?;
        } else {
            values = sort(&values, None)?;
        }
        if self.is_descending {
            values = take(
                &values,
                &UInt32Array::from_iter_values((0..values.len() as u32).rev()),
                None,
            )?;
        }
        Ok(values)
    }
}

impl Accumulator for OrderedSetAccumulator {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        self.chunks.push(filter(&arguments[0], &is_not_null(&arguments[0])?)?);
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.chunks.extend(states[0].as_list::<i32>().iter().flatten());
        Ok(())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![SingleRowListArrayBuilder::new(self.concatenate_chunks()?).build_list_scalar()])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let values = self.concatenate_chunks()?;
        if values.is_empty() {
            return values.data_type().try_into();
        } else if self.kind == AggregateKind::ContinuousPercentile
            && let Some(doubles) = values.as_primitive_opt::<Float64Type>()
        {
            return Ok(self.interpolate_doubles(doubles.values().to_vec()).into());
        }
        let values = self.sort_values(values)?;
        let index = match self.kind {
            AggregateKind::Mode => {
                let runs = partition(std::slice::from_ref(&values))?.ranges();
                // If several values are equally frequent, select the first in the sort order.
                runs.into_iter().rev().max_by_key(ExactSizeIterator::len).map_or(0, |run| run.start)
            }
            AggregateKind::DiscretePercentile => {
                ((self.fraction * values.len() as f64).ceil() as usize).saturating_sub(1)
            }
            _ => {
                let rank = self.fraction * (values.len() - 1) as f64;
                let [low, high] = [rank.floor(), rank.ceil()].map(|index| {
                    read_intervals(&values).nth(index as usize).flatten().unwrap_or_default()
                });
                let offset = high
                    .add_interval(low.negate_fields())
                    .scale_fields(|field| field * rank.fract());
                return to_scalar(Some(low.add_interval(offset.map_err(to_execution_error)?)));
            }
        };
        ScalarValue::try_from_array(&values, index)
    }

    /// DataFusion calls `size` after every batch, so it must not iterate over the chunks. The server limits the memory of the
    /// entire process.
    fn size(&self) -> usize {
        size_of_val(self) + size_of_val(&self.chunks[..])
    }
}
