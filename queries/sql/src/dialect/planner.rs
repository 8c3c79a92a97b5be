//! Plans types, and the operators on temporal values.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{DFSchema, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr, TypePlanner};
use datafusion::logical_expr::{Expr, ExprSchemable, cast};
use datafusion::sql::sqlparser::ast::{self, BinaryOperator, ExactNumberInfo, TimezoneInfo};

use super::functions::{ADD, DATE_PART, DIVIDE, MULTIPLY, SUBTRACT};
use super::kernel::{SqlType, create_function};
use super::numeric::convert_extracted_field;
use super::timestamp::normalize_field;

/// Overrides DataFusion's SQL types: its nanosecond timestamps overflow in the year 2262, and its `float` has 32 bits.
#[derive(Debug)]
pub(super) struct PostgresTypePlanner {
    pub fallback: Option<Arc<dyn TypePlanner>>,
}

impl TypePlanner for PostgresTypePlanner {
    fn plan_type_field(&self, sql_type: &ast::DataType) -> Result<Option<FieldRef>> {
        use TimezoneInfo::{Tz, WithTimeZone, WithoutTimeZone};
        let planned = match sql_type {
            ast::DataType::Timestamp(None | Some(6), Tz | WithTimeZone) => SqlType::TimestampTz,
            ast::DataType::Timestamp(None | Some(6), _) => SqlType::Timestamp,
            ast::DataType::Timestamp(..) => {
                return plan_err!(
                    "the type {sql_type} is not supported: omit the precision, and use date_trunc"
                );
            }
            ast::DataType::Time(None, TimezoneInfo::None | WithoutTimeZone) => SqlType::Time,
            ast::DataType::Float(ExactNumberInfo::None) => SqlType::Double,
            ast::DataType::Numeric(ExactNumberInfo::None)
            | ast::DataType::Decimal(ExactNumberInfo::None) => SqlType::Numeric,
            _ => {
                return self
                    .fallback
                    .as_ref()
                    .map_or(Ok(None), |planner| planner.plan_type_field(sql_type));
            }
        };
        Ok(Some(Field::new("", planned.to_data_type(), true).into()))
    }
}

#[derive(Debug)]
pub(super) struct TemporalExprPlanner;

fn get_temporal_type(expression: &Expr, schema: &DFSchema) -> Option<SqlType> {
    let data_type = expression.get_type(schema).ok().filter(|data_type| data_type.is_temporal())?;
    SqlType::from_data_type(&data_type)
}

/// Gives an untyped literal or parameter the type that PostgreSQL infers from the other operand.
fn infer_operand_type(operand: Expr, operator: &BinaryOperator, other_type: SqlType) -> Expr {
    let is_parameter = matches!(operand, Expr::Placeholder(_));
    let is_untyped = is_parameter
        || operand
            .as_literal()
            .is_some_and(|value| value.data_type().is_null() || value.try_as_str().is_some());
    let inferred_type = match operator {
        _ if !is_untyped => return operand,
        BinaryOperator::Multiply | BinaryOperator::Divide => SqlType::Double,
        BinaryOperator::Plus => SqlType::Interval,
        BinaryOperator::Minus if is_parameter => SqlType::Interval,
        _ => other_type,
    };
    cast(operand, inferred_type.to_data_type())
}

/// DataFusion does not convert a text literal that is compared with an interval or a boolean.
fn cast_compared_literal(mut raw: RawBinaryExpr, schema: &DFSchema) -> RawBinaryExpr {
    use BinaryOperator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
    let cast_literal = |operand: &mut Expr, other: &Expr| {
        if operand.as_literal().is_some_and(|value| value.try_as_str().is_some())
            && let Ok(data_type @ (DataType::Interval(_) | DataType::Boolean)) =
                other.get_type(schema)
        {
            *operand = cast(operand.clone(), data_type);
        }
    };
    if matches!(raw.op, Eq | NotEq | Lt | LtEq | Gt | GtEq) {
        cast_literal(&mut raw.left, &raw.right);
        cast_literal(&mut raw.right, &raw.left);
    }
    raw
}

impl ExprPlanner for TemporalExprPlanner {
    fn plan_binary_op(
        &self,
        raw: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        let (name, overloads) = match raw.op {
            BinaryOperator::Plus => ("operator +", ADD),
            BinaryOperator::Minus => ("operator -", SUBTRACT),
            BinaryOperator::Multiply => ("operator *", MULTIPLY),
            BinaryOperator::Divide => ("operator /", DIVIDE),
            _ => return Ok(PlannerResult::Original(cast_compared_literal(raw, schema))),
        };
        let (left_type, right_type) =
            (get_temporal_type(&raw.left, schema), get_temporal_type(&raw.right, schema));
        let Some(known_type) = left_type.or(right_type) else {
            return Ok(PlannerResult::Original(raw));
        };
        let RawBinaryExpr { op, left, right } = raw;
        let mut operands =
            Vec::from([left, right].map(|operand| infer_operand_type(operand, &op, known_type)));
        let is_commutative = matches!(op, BinaryOperator::Plus | BinaryOperator::Multiply);
        let is_reversed = matches!(
            (left_type, right_type),
            (None, _)
                | (Some(SqlType::Interval), Some(_))
                | (Some(SqlType::Time), Some(SqlType::Date))
        );
        if is_commutative && is_reversed {
            operands.reverse();
        }
        let result = create_function(name, overloads).call(operands);
        let is_day_count = result.get_type(schema).is_ok_and(|data_type| data_type.is_integer());
        Ok(PlannerResult::Planned(if is_day_count {
            cast(result, DataType::Int32)
        } else {
            result
        }))
    }

    fn plan_extract(&self, arguments: Vec<Expr>) -> Result<PlannerResult<Vec<Expr>>> {
        let field = arguments[0].as_literal().and_then(|field| field.try_as_str().flatten());
        let field = field.map_or_default(normalize_field);
        let value = create_function("date_part", DATE_PART).call(arguments);
        Ok(PlannerResult::Planned(convert_extracted_field(value, &field)))
    }
}
