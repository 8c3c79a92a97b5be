//! Replaces the parts of a catalog query that have a constant result, because DataFusion cannot plan most of them. A subquery
//! that requires a row of an empty table returns no rows, regardless of its other expressions.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    self, DataType, Expr, GroupByExpr, JoinOperator, Query, Select, SelectItem, SetExpr,
    SetOperator, SetQuantifier, Statement, TableFactor, Value, VisitMut, VisitorMut,
};

use super::EMPTY_TABLES;
use crate::dialect::{
    aggregate_scalar_subquery, create_call, create_cast, create_text_literal, get_text_literal,
    has_aggregate, has_group_by, replace_like_escape,
};

/// Stagger's relations have no size on disk, no SQL definition, and no comment on a database.
const NULL_FUNCTIONS: [&str; 6] = [
    "pg_database_size",
    "pg_get_viewdef",
    "pg_relation_size",
    "pg_table_size",
    "pg_total_relation_size",
    "shobj_description",
];

pub(in crate::runner) fn simplify_catalog_query(statement: &mut Statement) {
    let _ = statement.visit(&mut CatalogQuerySimplifier);
}

struct CatalogQuerySimplifier;

impl VisitorMut for CatalogQuerySimplifier {
    type Break = ();

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
        if prune_empty_selects(&mut query.body) {
            query.order_by = None;
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expression: &mut Expr) -> ControlFlow<()> {
        match expression {
            Expr::Subquery(query) if is_empty_set(&query.body) => *expression = create_null(),
            Expr::Exists { subquery, negated } if is_empty_set(&subquery.body) => {
                *expression = Expr::value(Value::Boolean(*negated));
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expression: &mut Expr) -> ControlFlow<()> {
        replace_like_escape(expression);
        aggregate_scalar_subquery(expression);
        if let Some(replacement) = simplify_expression(expression) {
            *expression = replacement;
        }
        ControlFlow::Continue(())
    }
}

fn create_null() -> Expr {
    Expr::value(Value::Null)
}

fn get_base_name(name: &impl ToString) -> String {
    name.to_string().to_lowercase().trim_prefix("pg_catalog.").into()
}

fn simplify_expression(expression: &Expr) -> Option<Expr> {
    match expression {
        Expr::Case { conditions, else_result, .. } => {
            let mut results =
                conditions.iter().map(|branch| &branch.result).chain(else_result.as_deref());
            results.all(|result| *result == create_null()).then(create_null)
        }
        Expr::Cast { expr, data_type, .. }
            if get_base_name(data_type) == "regclass" && matches!(**expr, Expr::Value(_)) =>
        {
            Some(create_call("to_regclass", vec![create_cast((**expr).clone(), DataType::Text)]))
        }
        // The columns of the type `regproc` hold the names of functions, and `-` for none.
        Expr::Cast { expr, data_type, .. }
            if get_base_name(data_type) == "regproc"
                && let Some(name) = get_text_literal(expr) =>
        {
            Some(create_text_literal(&get_base_name(&name)))
        }
        Expr::BinaryOp { left, op, right }
            if matches!(&*left.to_string(), "typreceive" | "typsend")
                && right.to_string() == "0" =>
        {
            let right = create_text_literal("-").into();
            Some(Expr::BinaryOp { left: left.clone(), op: op.clone(), right })
        }
        Expr::Function(call) => {
            let (name, arguments) = (get_base_name(&call.name), call.args.to_string());
            let is_null = NULL_FUNCTIONS.contains(&&*name)
                || (name == "pg_size_pretty" && arguments == "(NULL)")
                || (name == "array_to_string" && arguments.contains("reloptions"));
            is_null.then(create_null)
        }
        _ => None,
    }
}

fn is_empty_table(table: &TableFactor) -> bool {
    match table {
        TableFactor::Table { name, .. } => EMPTY_TABLES.contains(&&*get_base_name(name)),
        TableFactor::Derived { subquery, .. } => is_empty_set(&subquery.body),
        _ => false,
    }
}

fn is_empty_set(set: &SetExpr) -> bool {
    match set {
        SetExpr::Select(select) => is_empty_select(select),
        SetExpr::SetOperation { left, right, .. } => is_empty_set(left) && is_empty_set(right),
        _ => false,
    }
}

fn is_empty_select(select: &Select) -> bool {
    use JoinOperator::{CrossJoin, Inner, Join, Left, LeftOuter};
    let is_inner =
        |join: &&ast::Join| matches!(join.join_operator, Join(_) | Inner(_) | CrossJoin(_));
    let is_left = |join: &ast::Join| matches!(join.join_operator, Left(_) | LeftOuter(_));
    let has_no_rows = |from: &ast::TableWithJoins| {
        let mut required =
            from.joins.iter().filter(is_inner).map(|join| &join.relation).chain([&from.relation]);
        from.joins.iter().all(|join| is_inner(&join) || is_left(join))
            && required.any(is_empty_table)
    };
    select.from.iter().any(has_no_rows)
        && (has_group_by(select) || !has_aggregate(&select.projection))
}

/// Replaces each empty `SELECT` in `set` with a `SELECT` of NULL columns. Returns whether every `SELECT` was replaced.
fn prune_empty_selects(set: &mut SetExpr) -> bool {
    match set {
        SetExpr::Select(select) if is_empty_select(select) => {
            let Some(projection) = select.projection.iter().map(replace_item_with_null).collect()
            else {
                return false;
            };
            select.projection = projection;
            select.selection = Some(Expr::value(Value::Boolean(false)));
            select.group_by = GroupByExpr::Expressions(Vec::new(), Vec::new());
            (select.from, select.having, select.distinct) = Default::default();
            true
        }
        SetExpr::SetOperation {
            left,
            op: SetOperator::Union,
            set_quantifier: SetQuantifier::All,
            right,
        } if is_empty_set(right) => {
            *set = (**left).clone();
            prune_empty_selects(set)
        }
        SetExpr::SetOperation { left, right, .. } => {
            prune_empty_selects(left) & prune_empty_selects(right)
        }
        _ => false,
    }
}

/// Returns a NULL column with the same name as `item`, or `None` if `item` is a wildcard.
fn replace_item_with_null(item: &SelectItem) -> Option<SelectItem> {
    let alias = match item {
        SelectItem::ExprWithAlias { alias, .. }
        | SelectItem::UnnamedExpr(Expr::Identifier(alias)) => alias,
        SelectItem::UnnamedExpr(Expr::CompoundIdentifier(parts)) => parts.last()?,
        SelectItem::UnnamedExpr(_) => return Some(SelectItem::UnnamedExpr(create_null())),
        _ => return None,
    };
    Some(SelectItem::ExprWithAlias { expr: create_null(), alias: alias.clone() })
}
