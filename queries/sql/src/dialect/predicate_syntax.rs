//! Rewrites the operators that DataFusion parses differently, or evaluates differently for NULL.

use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, UnaryOperator};

use super::query_syntax::alias_subquery;
use super::syntax::create_operation;

/// The parser reads `a IS DISTINCT FROM b AND c` as `a IS DISTINCT FROM (b AND c)`. If the last
/// operand of `expression` has a lower precedence and no parentheses, this function makes that operand the parent node.
pub(super) fn restore_precedence(expression: &mut Expr) {
    use BinaryOperator::{And, Or};
    let (operand, lower_precedence_operators): (_, &[_]) = match expression {
        Expr::IsDistinctFrom(_, operand)
        | Expr::IsNotDistinctFrom(_, operand)
        | Expr::UnaryOp { op: UnaryOperator::Not, expr: operand } => (operand, &[And, Or]),
        Expr::BinaryOp { op: And, right, .. } => (right, &[Or]),
        _ => return,
    };
    if let Expr::BinaryOp { left, op, right } = &**operand
        && lower_precedence_operators.contains(op)
    {
        let (op, right) = (op.clone(), right.clone());
        *operand = left.clone();
        restore_precedence(expression);
        *expression = Expr::BinaryOp { left: expression.clone().into(), op, right };
    }
}

/// The parser reads `-a ^ b` as `-(a ^ b)`, and PostgreSQL as `(-a) ^ b`.
pub(super) fn negate_power_base(expression: &mut Expr) {
    if let Expr::UnaryOp { op: UnaryOperator::Minus, expr: operand } = expression
        && let Expr::BinaryOp { left, op: BinaryOperator::PGExp, right } = &**operand
    {
        let mut base = Expr::UnaryOp { op: UnaryOperator::Minus, expr: left.clone() };
        negate_power_base(&mut base);
        *expression =
            Expr::BinaryOp { left: base.into(), op: BinaryOperator::PGExp, right: right.clone() };
    }
}

/// Compares two rows field by field, because DataFusion's struct comparison treats two NULLs as equal.
pub(super) fn expand_row_comparison(
    left: &[Expr],
    operator: &BinaryOperator,
    right: &[Expr],
) -> Result<Expr> {
    use BinaryOperator::{And, Eq, Gt, GtEq, Lt, LtEq, NotEq, Or};
    /// Limits the depth of the generated expression tree.
    const MAX_FIELDS: usize = 32;
    let (Some((left_first, left_rest)), Some((right_first, right_rest)), true) = (
        left.split_first(),
        right.split_first(),
        left.len() == right.len() && left.len() <= MAX_FIELDS,
    ) else {
        return plan_err!(
            "compared rows must have equal lengths of at most {MAX_FIELDS}, but have {} and {} fields",
            left.len(),
            right.len()
        );
    };
    let compare_first = |op| create_operation(left_first.clone(), op, right_first.clone());
    if left_rest.is_empty() {
        return Ok(compare_first(operator.clone()));
    }
    let rest = expand_row_comparison(left_rest, operator, right_rest)?;
    let strict_operator = match operator {
        Eq => return Ok(create_operation(compare_first(Eq), And, rest)),
        NotEq => return Ok(create_operation(compare_first(NotEq), Or, rest)),
        Lt | LtEq => Lt,
        Gt | GtEq => Gt,
        _ => {
            return plan_err!(
                "the operator {operator} is not supported for rows: expected =, <>, <, <=, > or >="
            );
        }
    };
    let tie_breaker = create_operation(compare_first(Eq), And, rest);
    Ok(create_operation(compare_first(strict_operator), Or, tie_breaker))
}

/// Expands `row IN (candidates)` to a balanced tree of comparisons.
pub(super) fn expand_row_membership(row: &[Expr], candidates: &[Expr]) -> Result<Expr> {
    match candidates {
        [Expr::Tuple(candidate)] => expand_row_comparison(row, &BinaryOperator::Eq, candidate),
        [] => plan_err!(
            "the IN list of a row with {} fields is empty: expected at least 1 row",
            row.len()
        ),
        [candidate] => plan_err!("a row can be compared only with a row, but got {candidate}"),
        _ => {
            let (first, second) = candidates.split_at(candidates.len() / 2);
            let (first, second) =
                (expand_row_membership(row, first)?, expand_row_membership(row, second)?);
            Ok(create_operation(first, BinaryOperator::Or, second))
        }
    }
}

/// Inside `OR`, DataFusion's `NOT IN (SELECT ...)` ignores NULL, and its `<> ALL` does not.
pub(super) fn rewrite_not_in_subquery(operand: &mut Expr) -> Result<()> {
    match operand {
        Expr::Nested(inner) => rewrite_not_in_subquery(inner)?,
        Expr::BinaryOp { left, op: BinaryOperator::And, right } => {
            rewrite_not_in_subquery(left)?;
            rewrite_not_in_subquery(right)?;
        }
        Expr::InSubquery { expr, subquery, negated: true } => {
            alias_subquery(subquery)?;
            let (left, right) = (expr.clone(), Expr::Subquery(subquery.clone()).into());
            *operand = Expr::AllOp { left, compare_op: BinaryOperator::NotEq, right };
        }
        _ => {}
    }
    Ok(())
}
