//! Rejects plans for which DataFusion would return a different result than PostgreSQL. Validation runs before type coercion.

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{not_impl_err, plan_err};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, Subquery};
use datafusion::optimizer::AnalyzerRule;

#[derive(Debug)]
pub(super) struct PlanValidator;

impl AnalyzerRule for PlanValidator {
    fn name(&self) -> &str {
        "validate_plan"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        plan.apply_with_subqueries(validate_node)?;
        Ok(plan)
    }
}

fn validate_node(plan: &LogicalPlan) -> Result<TreeNodeRecursion> {
    if let LogicalPlan::Union(union) = plan {
        for index in 0..union.schema.fields().len() {
            let types = union.inputs.iter().map(|input| input.schema().field(index).data_type());
            reject_mixed_text("UNION", &Vec::from_iter(types.cloned()))?;
        }
    }
    plan.apply_expressions(|root| {
        root.apply(|expression| match expression {
            Expr::Exists(exists) => validate_exists(&exists.subquery),
            _ => Ok(TreeNodeRecursion::Continue),
        })
    })
}

/// Rejects text mixed with numbers or booleans. DataFusion would cast those to text, whereas PostgreSQL casts the text.
pub(super) fn reject_mixed_text(construct: &str, types: &[DataType]) -> Result<()> {
    let is_number_or_boolean =
        |data_type: &&DataType| data_type.is_numeric() || **data_type == DataType::Boolean;
    match types.iter().find(is_number_or_boolean) {
        Some(other) if types.iter().any(DataType::is_string) => {
            plan_err!("{construct} types text and {other} cannot be matched: add a cast")
        }
        _ => Ok(()),
    }
}

/// DataFusion turns a correlated `EXISTS` into a join, which drops an offset and an empty group.
fn validate_exists(subquery: &Subquery) -> Result<TreeNodeRecursion> {
    let changes_row_count = |plan: &LogicalPlan| {
        let is_affected = match plan {
            LogicalPlan::Limit(limit) => limit.skip.is_some(),
            LogicalPlan::Aggregate(aggregate) => aggregate.group_expr.is_empty(),
            _ => false,
        };
        Ok(is_affected && !plan.all_out_ref_exprs().is_empty())
    };
    if subquery.subquery.exists(changes_row_count)? {
        return not_impl_err!(
            "a correlated EXISTS with OFFSET, or with an aggregate and no GROUP BY, is not supported: replace EXISTS with a comparison, such as (SELECT count(*) ...) > 0"
        );
    }
    Ok(TreeNodeRecursion::Continue)
}
