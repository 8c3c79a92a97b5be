//! Finds the aggregates of a statement, and gives distinct names to aggregates that differ only in casts.

use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow;
use std::sync::LazyLock;

use datafusion::functions_aggregate::all_default_aggregate_functions;
use datafusion::sql::sqlparser::ast::{
    self, BinaryOperator, Expr, Query, Statement, Value, Visitor,
};

use super::aggregates::list_aggregates;
use super::syntax::create_operation;

static AGGREGATE_NAMES: LazyLock<HashSet<String>> = LazyLock::new(|| {
    let functions =
        all_default_aggregate_functions().into_iter().chain(list_aggregates().map(Into::into));
    functions
        .flat_map(|function| [function.aliases(), &[function.name().into()]].concat())
        .collect()
});

/// Whether `node` has an aggregate or a window function outside its subqueries.
pub(crate) fn has_aggregate(node: &impl ast::Visit) -> bool {
    node.visit(&mut AggregateFinder::default()).is_break()
}

pub(crate) fn has_group_by(select: &ast::Select) -> bool {
    !matches!(&select.group_by, ast::GroupByExpr::Expressions(keys, _) if keys.is_empty())
}

fn is_aggregate(call: &ast::Function) -> bool {
    call.over.is_some()
        || AGGREGATE_NAMES.contains(call.name.to_string().to_lowercase().trim_prefix("pg_catalog."))
}

#[derive(Default)]
struct AggregateFinder {
    subquery_depth: usize,
}

impl Visitor for AggregateFinder {
    type Break = ();

    fn pre_visit_query(&mut self, _: &Query) -> ControlFlow<()> {
        self.subquery_depth += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &Query) -> ControlFlow<()> {
        self.subquery_depth -= 1;
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expression: &Expr) -> ControlFlow<()> {
        match expression {
            Expr::Function(call) if self.subquery_depth == 0 && is_aggregate(call) => {
                ControlFlow::Break(())
            }
            _ => ControlFlow::Continue(()),
        }
    }
}

/// DataFusion names an aggregate without its casts, so `sum(x)` and `sum(x::float8)` would collide.
/// This function adds an always-true `FILTER` condition to each such aggregate except the first.
pub(super) fn disambiguate_aggregate_names(statement: &mut Statement) {
    let mut variants_by_name = HashMap::<String, Vec<Expr>>::new();
    let _ = ast::visit_expressions_mut(statement, |expression| {
        if matches!(expression, Expr::Function(call) if call.over.is_none() && is_aggregate(call)) {
            let variants = variants_by_name
                .entry(format_expression_without_casts(expression.clone()))
                .or_default();
            let index =
                variants.iter().position(|variant| variant == expression).unwrap_or_else(|| {
                    variants.push(expression.clone());
                    variants.len() - 1
                });
            if let (Expr::Function(call), 1..) = (expression, index) {
                let number = || Expr::value(Value::Number(index.to_string(), false));
                let marker = create_operation(number(), BinaryOperator::Eq, number());
                let conditions = call.filter.take().into_iter().map(Expr::Nested);
                call.filter = Some(
                    conditions
                        .fold(marker, |left, right| {
                            create_operation(left, BinaryOperator::And, right)
                        })
                        .into(),
                );
            }
        }
        ControlFlow::<()>::Continue(())
    });
}

fn format_expression_without_casts(mut expression: Expr) -> String {
    let _ = ast::visit_expressions_mut(&mut expression, |node| {
        if let Expr::Cast { expr: operand, .. } | Expr::Nested(operand) = node {
            *node = (**operand).clone();
        }
        ControlFlow::<()>::Continue(())
    });
    expression.to_string()
}
