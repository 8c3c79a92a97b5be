//! Converts arguments and operands before type coercion, while they still have their original types.

use arrow::datatypes::DataType;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, not_impl_err};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::FunctionRewrite;
use datafusion::logical_expr::{Expr, ExprSchemable, WindowFunctionDefinition, cast, lit, when};

use super::aggregates::select_aggregate;
use super::analyzer::ExpressionRewriter;
use super::casts::ARRAY_AS_TEXT;
use super::numeric::get_decimal_scale;

#[derive(Debug)]
pub(super) struct ArgumentConverter;

impl FunctionRewrite for ArgumentConverter {
    fn name(&self) -> &str {
        "convert_arguments"
    }

    fn rewrite(
        &self,
        mut expression: Expr,
        schema: &DFSchema,
        _: &ConfigOptions,
    ) -> Result<Transformed<Expr>> {
        match &mut expression {
            // Unlike a cast, `concat` and `concat_ws` format a boolean as `t` or `f`.
            Expr::ScalarFunction(call) if matches!(call.name(), "concat" | "concat_ws") => {
                for argument in &mut call.args {
                    let data_type = argument.get_type(schema)?;
                    if data_type.is_nested() {
                        return not_impl_err!(
                            "{ARRAY_AS_TEXT} (the argument has type {data_type})"
                        );
                    } else if data_type == DataType::Boolean {
                        let is_false = !argument.clone();
                        *argument =
                            when(argument.clone(), lit("t")).when(is_false, lit("f")).end()?;
                    }
                }
            }
            // The result type of `round` depends on the literal `digit_count`, which a cast would hide until simplification.
            Expr::ScalarFunction(call) if call.name() == "round" => {
                if let Some(Expr::Literal(digit_count, _)) = call.args.get_mut(1) {
                    *digit_count = digit_count.cast_to(&DataType::Int32)?;
                }
            }
            // DataFusion counts a negative index from the end, whereas PostgreSQL treats it as out of bounds.
            Expr::ScalarFunction(call)
                if matches!(call.name(), "array_element" | "array_slice") =>
            {
                for index in call.args.iter_mut().skip(1).take(2) {
                    let value = cast(index.clone(), DataType::Int64);
                    *index = when(value.clone().lt(lit(0_i64)), lit(0_i64)).otherwise(value)?;
                }
            }
            Expr::AggregateFunction(call) if !call.params.args.is_empty() => {
                select_aggregate(&mut call.func, &mut call.params.args[0], schema);
            }
            Expr::WindowFunction(call) => {
                match (&mut call.fun, &mut call.params.args[..]) {
                    (WindowFunctionDefinition::AggregateUDF(function), [first, ..]) => {
                        select_aggregate(function, first, schema);
                    }
                    (_, [value, _, default]) => check_window_default(value, default, schema)?,
                    _ => {}
                }
                // Type coercion rejects a RANGE frame that is ordered by an interval.
                ExpressionRewriter { schema }.replace_interval_sort_keys(&mut call.params.order_by);
            }
            Expr::Between(range) => {
                promote_decimals(vec![&mut range.expr, &mut range.low, &mut range.high], schema);
            }
            Expr::InList(membership) => {
                let operands = membership.list.iter_mut().chain([&mut *membership.expr]);
                promote_decimals(operands.collect(), schema);
            }
            _ => return Ok(Transformed::no(expression)),
        }
        Ok(Transformed::yes(expression))
    }
}

/// DataFusion casts the default of `lag` and `lead` to the type of `value`, even if that rounds it.
fn check_window_default(value: &Expr, default: &Expr, schema: &DFSchema) -> Result<()> {
    let get_scale = |data_type: DataType| match data_type.is_floating() {
        true => i8::MAX,
        false => get_decimal_scale(&data_type).unwrap_or_default(),
    };
    if get_scale(default.get_type(schema)?) > get_scale(value.get_type(schema)?) {
        return not_impl_err!(
            "the default {default} of lag or lead has more decimal places than the first argument {value}: cast the first argument to the type of the default"
        );
    }
    Ok(())
}

/// If any of `operands` is a double, casts the decimal operands to double. DataFusion would cast the double to decimal.
fn promote_decimals(operands: Vec<&mut Expr>, schema: &DFSchema) {
    let get_type = |operand: &Expr| operand.get_type(schema).unwrap_or(DataType::Null);
    if operands.iter().any(|operand| get_type(operand).is_floating()) {
        for operand in operands.into_iter().filter(|operand| get_type(operand).is_decimal()) {
            *operand = cast(std::mem::take(operand), DataType::Float64);
        }
    }
}
