//! Rewrites the syntax for which DataFusion's planner has no extension point.

use std::ops::ControlFlow;

use arrow::datatypes::DECIMAL128_MAX_PRECISION;
use datafusion::common::plan_err;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::FunctionRegistry;
use datafusion::prelude::SessionContext;
use datafusion::sql::sqlparser::ast::{
    self, BinaryOperator, CastKind, DataType, Expr, FunctionArg, FunctionArgumentList,
    FunctionArguments, Ident, Query, Statement, Value, VisitMut, VisitorMut,
};

use super::aggregate_syntax::disambiguate_aggregate_names;
use super::arrays::{cast_untyped_array, convert_subscript};
use super::case::convert_case;
use super::function_syntax::{
    convert_similar_pattern, convert_task_output, match_substring, normalize_call,
    normalize_json_operator, normalize_regex, replace_like_escape,
};
use super::interval::Interval;
use super::predicate_syntax::{
    expand_row_comparison, expand_row_membership, negate_power_base, restore_precedence,
    rewrite_not_in_subquery,
};
use super::query_syntax::{alias_subquery, assign_series_column_name, normalize_query};
use super::subquery_syntax::aggregate_scalar_subquery;

/// Rewrites `statement` for DataFusion's planner. `assign_column_names` must be called on `statement` first.
pub(crate) fn normalize_statement(statement: &mut Statement) -> Result<()> {
    statement.visit(&mut SyntaxNormalizer).break_value().map_or(Ok(()), Err)?;
    disambiguate_aggregate_names(statement);
    Ok(())
}

/// Visits the operands of an expression before the expression.
struct SyntaxNormalizer;

impl VisitorMut for SyntaxNormalizer {
    type Break = DataFusionError;

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<DataFusionError> {
        normalize_query(query).map_or_else(ControlFlow::Break, ControlFlow::Continue)
    }

    fn post_visit_table_factor(
        &mut self,
        table: &mut ast::TableFactor,
    ) -> ControlFlow<DataFusionError> {
        assign_series_column_name(table);
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expression: &mut Expr) -> ControlFlow<DataFusionError> {
        match normalize_expression(expression) {
            Ok(Some(replacement)) => *expression = replacement,
            Ok(None) => {}
            Err(error) => return ControlFlow::Break(error),
        }
        ControlFlow::Continue(())
    }
}

pub(crate) fn create_cast(operand: Expr, data_type: DataType) -> Expr {
    Expr::Cast { kind: CastKind::Cast, expr: operand.into(), data_type, array: false, format: None }
}

pub(super) fn create_operation(left: Expr, op: BinaryOperator, right: Expr) -> Expr {
    Expr::Nested(Expr::BinaryOp { left: left.into(), op, right: right.into() }.into())
}

pub(crate) fn create_text_literal(text: &str) -> Expr {
    Expr::value(Value::SingleQuotedString(text.into()))
}

pub(crate) fn get_text_literal(expression: &Expr) -> Option<String> {
    let Expr::Value(literal) = expression else { return None };
    literal.value.clone().into_string()
}

pub(crate) fn create_call(name: &str, arguments: Vec<Expr>) -> Expr {
    let args =
        arguments.into_iter().map(|argument| FunctionArg::Unnamed(argument.into())).collect();
    Expr::Function(ast::Function {
        name: vec![Ident::new(name)].into(),
        args: FunctionArguments::List(FunctionArgumentList {
            args,
            duplicate_treatment: None,
            clauses: Vec::new(),
        }),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    })
}

/// Modifies `expression` in place, or returns its replacement.
fn normalize_expression(expression: &mut Expr) -> Result<Option<Expr>> {
    use BinaryOperator::{Or, PGRegexIMatch, PGRegexMatch, PGRegexNotIMatch, PGRegexNotMatch};
    restore_precedence(expression);
    negate_power_base(expression);
    replace_like_escape(expression);
    aggregate_scalar_subquery(expression);
    match expression {
        Expr::AtTimeZone { timestamp, time_zone } => {
            let arguments = vec![(**time_zone).clone(), (**timestamp).clone()];
            return Ok(Some(create_call("timezone", arguments)));
        }
        Expr::Function(ast::Function { name, .. })
            if name.to_string().eq_ignore_ascii_case("current_catalog") =>
        {
            return Ok(Some(create_call("current_database", Vec::new())));
        }
        Expr::Function(function) => return normalize_call(function),
        Expr::BinaryOp { left, op: Or, right } => {
            rewrite_not_in_subquery(left)?;
            rewrite_not_in_subquery(right)?;
        }
        Expr::BinaryOp {
            op: PGRegexMatch | PGRegexIMatch | PGRegexNotMatch | PGRegexNotIMatch,
            right,
            ..
        } => normalize_regex(right)?,
        Expr::BinaryOp { left, op, right }
            if let (Expr::Tuple(left), Expr::Tuple(right)) = (&**left, &**right) =>
        {
            return expand_row_comparison(left, op, right).map(Some);
        }
        Expr::InList { expr, list, negated } if let Expr::Tuple(row) = &**expr => {
            let expr = Box::new(expand_row_membership(row, list)?);
            return Ok(Some(if *negated {
                Expr::UnaryOp { op: ast::UnaryOperator::Not, expr }
            } else {
                *expr
            }));
        }
        Expr::BinaryOp { left, op, right } => return normalize_json_operator(left, op, right),
        Expr::Cast { expr, data_type, .. } => return normalize_cast(expr, data_type),
        Expr::Substring {
            expr,
            substring_from: Some(pattern),
            substring_for: None,
            shorthand: false,
            ..
        } if get_text_literal(pattern).is_some() => {
            return match_substring((**expr).clone(), (**pattern).clone()).map(Some);
        }
        Expr::SimilarTo { negated, expr, pattern, escape_char } => {
            let Some(pattern) = get_text_literal(pattern).filter(|_| escape_char.is_none()) else {
                return plan_err!(
                    "SIMILAR TO {pattern} is not supported: use a constant pattern and no ESCAPE, or use ~"
                );
            };
            let op = if *negated { PGRegexNotMatch } else { PGRegexMatch };
            let right = create_text_literal(&convert_similar_pattern(&pattern)).into();
            return Ok(Some(Expr::BinaryOp { left: expr.clone(), op, right }));
        }
        // Text is always compared by code point.
        Expr::Collate { expr, collation }
            if [r#""C""#, r#""POSIX""#]
                .contains(&collation.to_string().trim_prefix("pg_catalog.")) =>
        {
            return Ok(Some((**expr).clone()));
        }
        Expr::Collate { collation, .. } => {
            return plan_err!(r#"the collation {collation} is not supported: use "C""#);
        }
        Expr::Interval(literal) => normalize_interval(literal)?,
        // DataFusion would negate only the first field of the literal.
        Expr::UnaryOp { expr, .. } if matches!(**expr, Expr::Interval(_)) => {
            **expr = Expr::Nested(expr.clone());
        }
        Expr::Value(literal) => expand_exponent(&mut literal.value)?,
        // `convert_case` evaluates `operand` once for each branch.
        Expr::Case { operand: Some(operand), .. }
            if operand.to_string().to_lowercase().contains("random(") =>
        {
            return plan_err!(
                "random() cannot be the operand of CASE: select {operand} in a subquery"
            );
        }
        Expr::Case { operand, conditions, else_result, .. } => {
            return Ok(Some(convert_case(operand.as_deref(), conditions, else_result.as_deref())));
        }
        Expr::CompoundFieldAccess { root, access_chain } => {
            return Ok(convert_subscript(root, access_chain));
        }
        Expr::AnyOp { right, .. } | Expr::AllOp { right, .. } => {
            cast_untyped_array(right);
            if let Expr::Subquery(subquery) = &mut **right {
                alias_subquery(subquery)?;
            }
        }
        _ => {}
    }
    Ok(None)
}

fn normalize_cast(operand: &Expr, data_type: &DataType) -> Result<Option<Expr>> {
    Ok(Some(match data_type {
        DataType::JSON => create_call("json", vec![convert_task_output(operand)]),
        DataType::JSONB => create_call("jsonb", vec![convert_task_output(operand)]),
        DataType::Varchar(Some(length)) | DataType::CharacterVarying(Some(length)) => {
            let length = Expr::value(Value::Number(length.to_string(), false));
            create_call("left", vec![create_cast(operand.clone(), DataType::Text), length])
        }
        DataType::Char(_) | DataType::Character(_) => {
            return plan_err!("the type {data_type} is not supported: use text or varchar");
        }
        _ => return Ok(None),
    }))
}

/// Writes `1e3` as `1000.`, since DataFusion would give the decimal a negative scale.
fn expand_exponent(value: &mut Value) -> Result<()> {
    if let Value::Number(digits, _) = value
        && digits.contains(['e', 'E'])
    {
        let expanded = digits.parse::<f64>().map_or_default(|number| number.to_string());
        if !(1..DECIMAL128_MAX_PRECISION.into()).contains(&expanded.len()) {
            return plan_err!("{digits} is out of range for numeric: write '{digits}'::float8");
        }
        *digits = if expanded.contains('.') { expanded } else { expanded + "." };
    }
    Ok(())
}

/// Parses `literal` as PostgreSQL does, and rewrites it in a form that Arrow parses without loss.
fn normalize_interval(literal: &mut ast::Interval) -> Result<()> {
    let (text, unit) = match (&*literal.value, literal.leading_field.take()) {
        (Expr::Value(value), unit)
            if literal.last_field.is_none() && literal.leading_precision.is_none() =>
        {
            (value.value.clone().into_string().unwrap_or_else(|| value.to_string()), unit)
        }
        _ => {
            return plan_err!(
                "INTERVAL {} is not supported with a non-literal value, a field range or a precision: write INTERVAL '1 day' * n",
                literal.value
            );
        }
    };
    let text = match unit {
        None => text,
        Some(unit) if text.trim().parse::<i32>().is_ok() => format!("{text} {unit}"),
        Some(unit) => {
            return plan_err!(
                "INTERVAL '{text}' {unit} is not supported: put the unit inside the quotes"
            );
        }
    };
    let Interval { months, days, micros } = text.parse().map_err(DataFusionError::Plan)?;
    let exact_text = format!("{months} months {days} days {micros} microseconds");
    *literal.value = Expr::value(Value::SingleQuotedString(exact_text));
    Ok(())
}

pub(crate) fn calls_unknown_function(statement: &Statement, session: &SessionContext) -> bool {
    let find_unknown_call = |expression: &Expr| {
        let Expr::Function(function) = expression else { return ControlFlow::Continue(()) };
        let name = function.name.to_string().to_lowercase();
        let is_known = name == "unnest"
            || session.udf(&name).is_ok()
            || session.udaf(&name).is_ok()
            || session.udwf(&name).is_ok();
        if is_known { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    };
    ast::visit_expressions(statement, find_unknown_call).is_break()
}
