//! Derives from a query's conditions a filter that selects the batches to read.

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::logical_expr::{BinaryExpr, Cast, Expr, Operator};
use datafusion::scalar::ScalarValue;
use stagger_history::column::{ColumnKind, TableLayout};
use stagger_history::scan::ScanFilter;
use stagger_model::LaunchName;

pub(super) fn build_scan_filter(layout: &TableLayout, conditions: &[Expr]) -> ScanFilter {
    let mut filter = ScanFilter::default();
    for condition in conditions {
        add_condition(&mut filter, layout, condition);
    }
    filter
}

fn add_condition(filter: &mut ScanFilter, layout: &TableLayout, condition: &Expr) -> Option<()> {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = condition else { return None };
    let (column, op, value) = match (left.as_literal(), right.as_literal()) {
        (None, Some(value)) => (left, *op, value),
        (Some(value), None) => (right, op.swap()?, value),
        _ => return None,
    };
    let column = layout.find_column_index(&strip_nanosecond_cast(column).try_as_col()?.name)?;
    match (layout.kinds[column], op) {
        (ColumnKind::Keyword | ColumnKind::Name, Operator::Eq) => {
            filter.equalities.push((column, value.try_as_str()??.into()))
        }
        (ColumnKind::Launch, Operator::Eq) => {
            let launch: LaunchName = value.try_as_str()??.parse().ok()?;
            let scheduled_at = launch.scheduled_at.as_micros();
            filter.equalities.push((layout.get_column_index("job"), launch.job.to_string()));
            filter
                .time_ranges
                .push((layout.get_column_index("scheduled_at"), scheduled_at..=scheduled_at));
        }
        (ColumnKind::Time, Operator::Eq) => {
            filter.time_ranges.push((column, to_micros(value)?..=to_micros(value)?))
        }
        (ColumnKind::Time, Operator::Gt | Operator::GtEq) => {
            filter.time_ranges.push((column, to_micros(value)?..=i64::MAX))
        }
        (ColumnKind::Time, Operator::Lt | Operator::LtEq) => {
            filter.time_ranges.push((column, i64::MIN..=to_micros(value)?))
        }
        _ => {}
    }
    Some(())
}

/// Removes the cast that DataFusion adds when a column is compared with a nanosecond timestamp such as `now()`.
fn strip_nanosecond_cast(expr: &Expr) -> &Expr {
    match expr {
        Expr::Cast(Cast { expr: inner, field }) => match field.data_type() {
            DataType::Timestamp(TimeUnit::Nanosecond, _) if inner.try_as_col().is_some() => inner,
            _ => expr,
        },
        _ => expr,
    }
}

fn to_micros(value: &ScalarValue) -> Option<i64> {
    match value {
        ScalarValue::TimestampMicrosecond(micros, _) => *micros,
        ScalarValue::TimestampNanosecond(nanos, _) => Some(nanos.as_ref()?.div_euclid(1_000)),
        _ => None,
    }
}
