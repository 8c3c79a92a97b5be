//! Rewrites a plan after type coercion, so that the casts inserted by DataFusion are also rewritten. No rewrite changes the
//! type of a column.
//!
//! Arrow compares intervals field by field, so 36 hours is less than a day. Wherever a plan compares or sorts an interval, this
//! module substitutes the interval's total length.

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, not_impl_err};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    Distinct, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Operator, SortExpr, when,
};
use datafusion::optimizer::AnalyzerRule;

use super::casts::rewrite_cast;
use super::functions::{GROUPABLE_INTERVAL, INTERVAL_KEY};
use super::kernel::create_function;
use super::numeric::{get_checked_operator, round_double};

#[derive(Debug)]
pub(super) struct PostgresAnalyzer;

impl AnalyzerRule for PostgresAnalyzer {
    fn name(&self) -> &str {
        "postgres_semantics"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        plan.transform_up_with_subqueries(rewrite_node).data()
    }
}

fn rewrite_node(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let mut schema = merge_schema(&plan.inputs());
    if let LogicalPlan::TableScan(scan) = &plan {
        schema.merge(&DFSchema::try_from_qualified_schema(
            scan.table_name.clone(),
            &scan.source.schema(),
        )?);
    }
    let (rewriter, names) = (ExpressionRewriter { schema: &schema }, NamePreserver::new(&plan));
    let mut plan = plan
        .map_expressions(|expression| {
            let name = names.save(&expression);
            Ok(rewriter
                .rewrite_tree(expression)?
                .update_data(|expression| name.restore(expression)))
        })?
        .data;
    match &mut plan {
        LogicalPlan::Sort(sort) => rewriter.replace_interval_sort_keys(&mut sort.expr),
        LogicalPlan::Join(join) => {
            join.on
                .iter_mut()
                .flat_map(|(left, right)| [left, right])
                .for_each(|side| rewriter.replace_interval_with_key(side));
        }
        LogicalPlan::Aggregate(aggregate) => {
            aggregate
                .group_expr
                .iter_mut()
                .for_each(|key| rewriter.require_groupable_interval(key));
        }
        LogicalPlan::Distinct(Distinct::All(input))
            if schema.fields().iter().any(|field| is_interval(field.data_type())) =>
        {
            let mut columns: Vec<_> =
                input.schema().columns().into_iter().map(Expr::Column).collect();
            columns.iter_mut().for_each(|column| rewriter.require_groupable_interval(column));
            *input = LogicalPlanBuilder::from(input.clone()).project(columns)?.build()?.into();
        }
        LogicalPlan::Distinct(Distinct::On(distinct)) => {
            distinct.on_expr.iter_mut().for_each(|key| rewriter.replace_interval_with_key(key));
            distinct
                .sort_expr
                .iter_mut()
                .for_each(|order| rewriter.replace_interval_sort_keys(order));
        }
        _ => {}
    }
    Ok(Transformed::yes(plan))
}

fn is_interval(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Interval(_))
}

fn create_groupable_check(interval: Expr) -> Expr {
    create_function("groupable_interval", GROUPABLE_INTERVAL).call(vec![interval])
}

pub(super) struct ExpressionRewriter<'a> {
    pub schema: &'a DFSchema,
}

impl ExpressionRewriter<'_> {
    fn rewrite_tree(&self, expression: Expr) -> Result<Transformed<Expr>> {
        expression.transform_up(|node| self.rewrite_expression(node).map(Transformed::yes))
    }

    fn is_interval(&self, expression: &Expr) -> bool {
        expression.get_type(self.schema).is_ok_and(|data_type| is_interval(&data_type))
    }

    fn replace_interval_with_key(&self, expression: &mut Expr) {
        if self.is_interval(expression) {
            *expression = create_function("interval_key", INTERVAL_KEY)
                .call(vec![std::mem::take(expression)]);
        }
    }

    pub fn replace_interval_sort_keys(&self, order: &mut [SortExpr]) {
        order.iter_mut().for_each(|sort| self.replace_interval_with_key(&mut sort.expr));
    }

    fn require_groupable_interval(&self, expression: &mut Expr) {
        if self.is_interval(expression) {
            let (relation, name) = expression.qualified_name();
            *expression = create_groupable_check(std::mem::take(expression).unalias())
                .alias_qualified(relation, name);
        }
    }

    fn rewrite_expression(&self, mut expression: Expr) -> Result<Expr> {
        use Operator::{Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq};
        let compared_operands: Vec<&mut Expr> = match &mut expression {
            Expr::Cast(conversion) => {
                return rewrite_cast(conversion, self.schema)
                    .map(|rewritten| rewritten.unwrap_or(expression));
            }
            Expr::BinaryExpr(binary)
                if matches!(
                    binary.op,
                    Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom
                ) =>
            {
                vec![&mut binary.left, &mut binary.right]
            }
            // The planner widens every decimal quotient, unless the operand became a decimal through a later union input.
            Expr::BinaryExpr(binary)
                if binary.op == Operator::Divide
                    && matches!(
                        binary.left.get_type(self.schema),
                        Ok(DataType::Decimal128(..))
                    ) =>
            {
                return not_impl_err!(
                    "cannot divide {}, which a UNION converts to numeric: cast the column in the first SELECT",
                    binary.left
                );
            }
            Expr::BinaryExpr(binary)
                if let Ok(data_type) = binary.left.get_type(self.schema)
                    && let Some(checked) = get_checked_operator(binary.op, &data_type) =>
            {
                let operands = [&mut binary.left, &mut binary.right];
                let result =
                    checked.call(operands.map(|operand| std::mem::take(&mut **operand)).into());
                return result.cast_to(&data_type, self.schema);
            }
            Expr::ScalarFunction(call)
                if let ("round", [value]) = (call.name(), &call.args[..])
                    && value.get_type(self.schema)? == DataType::Float64 =>
            {
                return Ok(round_double(value.clone()));
            }
            Expr::Between(between) => vec![&mut between.expr, &mut between.low, &mut between.high],
            Expr::InList(membership) => {
                membership.list.iter_mut().chain([&mut *membership.expr]).collect()
            }
            Expr::InSubquery(membership) if self.is_interval(&membership.expr) => {
                return not_impl_err!(
                    "IN (SELECT ...) is not supported for the interval operand {}: use EXISTS",
                    membership.expr
                );
            }
            Expr::SetComparison(comparison) if self.is_interval(&comparison.expr) => {
                return not_impl_err!(
                    "ANY and ALL are not supported for the interval operand {}: use EXISTS",
                    comparison.expr
                );
            }
            Expr::ScalarFunction(call)
                if call.args.first().is_some_and(|first| self.is_interval(first)) =>
            {
                return self
                    .rewrite_selection_function(call.name(), &call.args)
                    .map(|rewritten| rewritten.unwrap_or(expression));
            }
            Expr::AggregateFunction(call) => {
                if call.params.distinct {
                    for argument in
                        call.params.args.iter_mut().filter(|argument| self.is_interval(argument))
                    {
                        *argument = create_groupable_check(std::mem::take(argument));
                    }
                }
                call.params.order_by.iter_mut().map(|sort| &mut sort.expr).collect()
            }
            Expr::WindowFunction(call) => call.params.partition_by.iter_mut().collect(),
            _ => Vec::new(),
        };
        compared_operands.into_iter().for_each(|operand| self.replace_interval_with_key(operand));
        Ok(expression)
    }

    /// Expresses `greatest`, `least` and `nullif` of intervals with `CASE`.
    fn rewrite_selection_function(&self, name: &str, arguments: &[Expr]) -> Result<Option<Expr>> {
        let compare = |left: &Expr, operator, right: &Expr| {
            self.rewrite_expression(datafusion::logical_expr::binary_expr(
                left.clone(),
                operator,
                right.clone(),
            ))
        };
        let operator = match (name, arguments) {
            ("nullif", [value, other]) => {
                let is_different = compare(value, Operator::IsDistinctFrom, other)?;
                return when(is_different, value.clone()).end().map(Some);
            }
            ("greatest", _) => Operator::Gt,
            ("least", _) => Operator::Lt,
            _ => return Ok(None),
        };
        let select_better = |best: Expr, candidate: &Expr| {
            let is_better = compare(candidate, operator, &best)?.or(best.clone().is_null());
            when(is_better, candidate.clone()).otherwise(best)
        };
        arguments[1..].iter().try_fold(arguments[0].clone(), select_better).map(Some)
    }
}
