//! The table functions `generate_series` and `range`. DataFusion's versions accept only constants and nanosecond timestamps.

use std::sync::Arc;

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::catalog::{TableFunctionArgs, TableFunctionImpl, TableProvider};
use datafusion::datasource::{ViewTable, provider_as_source};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, cast, col, lit};
use datafusion::prelude::SessionContext;
use datafusion::scalar::ScalarValue;

use super::interval::Interval;
use super::kernel::to_execution_error;
use super::timestamp::parse_timestamp;

#[derive(Debug)]
struct SeriesFunction {
    original: Arc<dyn TableFunctionImpl>,
    /// Whether bounds that fit in 32 bits give a column of `integer`, as in PostgreSQL.
    narrows_integers: bool,
}

pub(super) fn wrap_table_functions(session: &SessionContext) -> Result<()> {
    for (name, narrows_integers) in [("generate_series", true), ("range", false)] {
        let original = session.table_function(name)?.function().clone();
        session.register_udtf(name, Arc::new(SeriesFunction { original, narrows_integers }));
    }
    Ok(())
}

fn convert_argument((index, argument): (usize, &Expr)) -> Result<Expr> {
    let Some(value) = argument.as_literal() else { return Ok(argument.clone()) };
    Ok(lit(match (value.data_type(), value.try_as_str().flatten()) {
        (DataType::Timestamp(_, zone), _) => {
            value.cast_to(&DataType::Timestamp(TimeUnit::Nanosecond, zone))?
        }
        // PostgreSQL returns timestamps for a series of dates.
        (DataType::Date32, _) => {
            value.cast_to(&DataType::Timestamp(TimeUnit::Nanosecond, Some("UTC".into())))?
        }
        (DataType::Int32, _) => value.cast_to(&DataType::Int64)?,
        (_, Some(time)) if index < 2 => ScalarValue::TimestampMicrosecond(
            Some(parse_timestamp(time).map_err(to_execution_error)?.1),
            None,
        )
        .cast_to(&DataType::Timestamp(TimeUnit::Nanosecond, Some("UTC".into())))?,
        (_, Some(step)) if index == 2 => ScalarValue::IntervalMonthDayNano(Some(
            step.parse::<Interval>().map_err(to_execution_error)?.try_into()?,
        )),
        _ => value.clone(),
    }))
}

impl TableFunctionImpl for SeriesFunction {
    fn call_with_args(&self, call: TableFunctionArgs) -> Result<Arc<dyn TableProvider>> {
        let arguments =
            call.exprs().iter().enumerate().map(convert_argument).collect::<Result<Vec<_>>>()?;
        let series =
            self.original.call_with_args(TableFunctionArgs::new(&arguments, call.session()))?;
        let is_narrow = |argument: &Expr| matches!(argument.as_literal(), Some(&ScalarValue::Int64(Some(value))) if i32::try_from(value).is_ok());
        if !self.narrows_integers || !arguments.iter().all(is_narrow) {
            return Ok(series);
        }
        let plan = LogicalPlanBuilder::scan("series", provider_as_source(series), None)?
            .project([cast(col("value"), DataType::Int32).alias("value")])?;
        Ok(Arc::new(ViewTable::new(plan.build()?, None)))
    }
}
