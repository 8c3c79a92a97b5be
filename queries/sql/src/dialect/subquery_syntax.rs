//! Rewrites a correlated scalar subquery as an aggregate, which is the only form that DataFusion can convert to a join.

use std::collections::HashSet;
use std::ops::ControlFlow;

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use datafusion::sql::sqlparser::ast::helpers::attached_token::AttachedToken;
use datafusion::sql::sqlparser::ast::{
    self, Expr, FunctionArgumentClause, FunctionArguments, LimitClause, OrderByExpr, OrderByKind,
    Query, Select, SelectItem, SetExpr, Value,
};

use super::aggregate_syntax::{has_aggregate, has_group_by};
use super::column_names::normalize_identifier;
use super::join_syntax::get_table_name;
use super::kernel::SqlType::{Boolean, Integer};
use super::kernel::{FunctionOverload, map_rows};
use super::syntax::create_call;

pub(super) const FUNCTIONS: &[(&str, &[FunctionOverload])] = &[(
    "require_single_row",
    &[(&[Integer], Boolean, |arguments| {
        map_rows(arguments[0].as_primitive::<Int64Type>().iter(), |row_count| {
            (row_count <= 1)
                .then_some(true)
                .ok_or("more than one row returned by a subquery used as an expression".into())
        })
    })],
)];

/// Whether the `WHERE` clause of `select` references a table that is not in its `FROM` clause.
fn is_correlated(select: &Select) -> bool {
    let tables = select
        .from
        .iter()
        .flat_map(|from| from.joins.iter().map(|join| &join.relation).chain([&from.relation]));
    let local_table_names: HashSet<_> =
        tables.filter_map(get_table_name).map(|name| normalize_identifier(&name)).collect();
    let find_outer_reference = |expression: &Expr| match expression {
        Expr::CompoundIdentifier(parts)
            if let [.., table, _] = &parts[..]
                && !local_table_names.contains(&normalize_identifier(table)) =>
        {
            ControlFlow::Break(())
        }
        _ => ControlFlow::Continue(()),
    };
    ast::visit_expressions(&select.selection, find_outer_reference).is_break()
}

/// `(SELECT x ... ORDER BY y LIMIT 1)` becomes `(SELECT first_value(x ORDER BY y) ...)`. Without a
/// limit, a second row is an error.
pub(crate) fn aggregate_scalar_subquery(expression: &mut Expr) {
    if let Expr::Subquery(query) = expression
        && let Some(aggregate) = create_aggregate(query)
        && let SetExpr::Select(select) = &mut *query.body
    {
        select.projection = vec![SelectItem::UnnamedExpr(aggregate)];
        (query.order_by, query.limit_clause) = (None, None);
    }
}

fn create_aggregate(query: &Query) -> Option<Expr> {
    let select = query.body.as_select().filter(|select| is_correlated(select))?;
    let (value, alias) = match &select.projection[..] {
        [SelectItem::UnnamedExpr(value)] => (value, None),
        [SelectItem::ExprWithAlias { expr, alias }] => (expr, Some(normalize_identifier(alias))),
        _ => return None,
    };
    let limit = match &query.limit_clause {
        None => None,
        Some(LimitClause::LimitOffset { limit, offset: None, .. }) => {
            limit.as_ref().map(ToString::to_string)
        }
        Some(_) => return None,
    };
    let mut order: Vec<OrderByExpr> = match query.order_by.as_ref().map(|order| &order.kind) {
        None => Vec::new(),
        Some(OrderByKind::Expressions(terms)) => terms.clone(),
        Some(_) => return None,
    };
    let is_plain = !has_group_by(select)
        && (select.having.is_none() && select.distinct.is_none() && query.fetch.is_none())
        && !(has_aggregate(value) || has_aggregate(&order));
    if !is_plain {
        return None;
    }
    for term in &mut order {
        let is_alias = matches!(&term.expr, Expr::Identifier(name) if alias == Some(normalize_identifier(name)));
        if is_alias || term.expr.to_string() == "1" {
            term.expr = value.clone();
        }
    }
    let mut first = create_call("first_value", vec![value.clone()]);
    if let Expr::Function(ast::Function { args: FunctionArguments::List(arguments), .. }) =
        &mut first
    {
        arguments
            .clauses
            .extend((!order.is_empty()).then_some(FunctionArgumentClause::OrderBy(order)));
    }
    match limit.as_deref() {
        Some("1") => Some(first),
        Some(_) => None,
        None => {
            let row_count = create_call("count", vec![Expr::value(Value::Boolean(true))]);
            let condition = create_call("require_single_row", vec![row_count]);
            Some(Expr::Case {
                case_token: AttachedToken::empty(),
                end_token: AttachedToken::empty(),
                operand: None,
                conditions: vec![ast::CaseWhen { condition, result: first }],
                else_result: None,
            })
        }
    }
}
