//! Rewrites the clauses of a query that DataFusion lacks or evaluates differently.

use datafusion::common::not_impl_err;
use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::{
    self, DataType, Expr, Fetch, LimitClause, Query, SelectItem, SetExpr, SetOperator,
    SetQuantifier, Statement, TableFactor, Value,
};
use datafusion::sql::sqlparser::dialect::PostgreSqlDialect;
use datafusion::sql::sqlparser::parser::Parser;

use super::join_syntax::{move_merged_columns, reject_merged_columns};
use super::syntax::{create_call, create_cast};

pub(super) fn normalize_query(query: &mut Query) -> Result<()> {
    let is_plain_fetch = |fetch: &mut Fetch| !fetch.with_ties && !fetch.percent;
    if let LimitClause::LimitOffset { limit: limit @ None, .. } = query
        .limit_clause
        .get_or_insert(LimitClause::LimitOffset { limit: None, offset: None, limit_by: Vec::new() })
        && let Some(fetch) = query.fetch.take_if(is_plain_fetch)
    {
        *limit = fetch.quantity.or_else(|| Some(Expr::value(Value::Number("1".into(), false))));
    }
    normalize_body(&mut query.body)
}

fn normalize_body(body: &mut SetExpr) -> Result<()> {
    match body {
        SetExpr::SetOperation {
            op: op @ (SetOperator::Except | SetOperator::Intersect),
            set_quantifier: SetQuantifier::All,
            ..
        } => return not_impl_err!("{op} ALL is not supported: use {op}, or count with GROUP BY"),
        SetExpr::SetOperation { left, right, .. } => {
            normalize_body(left)?;
            normalize_body(right)?;
        }
        SetExpr::Select(select) => {
            reject_merged_columns(select)?;
            move_merged_columns(select)?;
            for item in &mut select.projection {
                if let SelectItem::ExprWithAlias { expr, .. } = item {
                    narrow_integer_literal(expr);
                    if matches!(expr, Expr::Function(call) if is_series(&call.name)) {
                        *expr = create_call("unnest", vec![expr.clone()]);
                    }
                }
            }
        }
        SetExpr::Values(values) => {
            values.rows.iter_mut().flat_map(|row| row.iter_mut()).for_each(narrow_integer_literal);
        }
        _ => {}
    }
    Ok(())
}

fn is_series(name: &ast::ObjectName) -> bool {
    name.to_string().eq_ignore_ascii_case("generate_series")
}

/// The column of `generate_series(...) AS day` or `unnest(...) AS day` is named `day`.
pub(super) fn assign_series_column_name(table: &mut TableFactor) {
    if let TableFactor::UNNEST { alias: Some(alias), array_exprs, .. } = table
        && (alias.columns.is_empty() && array_exprs.len() == 1)
    {
        alias.columns.push(ast::TableAliasColumnDef { name: alias.name.clone(), data_type: None });
    }
    if let TableFactor::Table { name, args: Some(_), alias, .. } = table
        && is_series(name)
    {
        let alias = alias.get_or_insert_with(|| ast::TableAlias {
            explicit: true,
            name: "generate_series".into(),
            columns: Vec::new(),
            at: None,
        });
        if alias.columns.is_empty() {
            alias
                .columns
                .push(ast::TableAliasColumnDef { name: alias.name.clone(), data_type: None });
        }
    }
}

/// Gives a literal PostgreSQL's type `integer`, whose sum is `bigint` and not `numeric`.
pub(super) fn narrow_integer_literal(expression: &mut Expr) {
    let magnitude = match &*expression {
        Expr::UnaryOp { op: ast::UnaryOperator::Minus, expr } => expr,
        other => other,
    };
    if let Expr::Value(literal) = magnitude
        && matches!(&literal.value, Value::Number(digits, _) if digits.parse::<i32>().is_ok())
    {
        *expression = create_cast(expression.clone(), DataType::Int(None));
    }
}

/// Wraps `subquery` in a CTE. Otherwise, `x > ALL (SELECT x FROM t)` resolves `x` incorrectly if the outer table is also `t`.
pub(super) fn alias_subquery(subquery: &mut Query) -> Result<()> {
    let wrapper = "WITH compared_rows AS (SELECT 1) SELECT * FROM compared_rows";
    if let Some(Statement::Query(mut wrapper)) =
        Parser::parse_sql(&PostgreSqlDialect {}, wrapper)?.pop()
    {
        for table in wrapper.with.iter_mut().flat_map(|with| &mut with.cte_tables) {
            std::mem::swap(&mut *table.query, subquery);
        }
        *subquery = *wrapper;
    }
    Ok(())
}
