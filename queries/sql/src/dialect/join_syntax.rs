//! Handles the columns that `USING` and `NATURAL` joins merge.

use std::collections::HashSet;

use datafusion::common::not_impl_err;
use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::{
    ExcludeSelectItem, Expr, Ident, Join, JoinConstraint, JoinOperator, ObjectName, Select,
    SelectItem, SelectItemQualifiedWildcardKind, TableFactor, TableWithJoins,
    WildcardAdditionalOptions,
};

use super::column_names::collect_identifiers;

/// DataFusion reads a `USING` column from the left input, where it is NULL for a row that exists only in the right input.
pub(super) fn reject_merged_columns(select: &Select) -> Result<()> {
    for join in select.from.iter().flat_map(|table| &table.joins) {
        let (JoinOperator::Right(constraint)
        | JoinOperator::RightOuter(constraint)
        | JoinOperator::FullOuter(constraint)) = &join.join_operator
        else {
            continue;
        };
        let is_read = match constraint {
            JoinConstraint::Natural => true,
            JoinConstraint::Using(columns) => {
                let mut bare_names = HashSet::new();
                collect_identifiers(select, &mut bare_names);
                select.projection.iter().any(|item| matches!(item, SelectItem::Wildcard(_)))
                    || columns.iter().any(|column| {
                        bare_names.contains(column.to_string().to_lowercase().trim_matches('"'))
                    })
            }
            _ => false,
        };
        if is_read {
            return not_impl_err!(
                "a merged column of a RIGHT or FULL JOIN is not supported in `{}`: write coalesce(a.column, b.column)",
                join.to_string().trim()
            );
        }
    }
    Ok(())
}

fn get_constraint(join: &Join) -> Option<&JoinConstraint> {
    use JoinOperator::{Inner, Join, Left, LeftOuter};
    match &join.join_operator {
        Join(constraint) | Inner(constraint) | Left(constraint) | LeftOuter(constraint) => {
            Some(constraint)
        }
        _ => None,
    }
}

/// Expands `*` in PostgreSQL's order: the merged columns first, and then the remaining columns of each table.
pub(super) fn move_merged_columns(select: &mut Select) -> Result<()> {
    let is_merging = |join: &Join| {
        matches!(get_constraint(join), Some(JoinConstraint::Using(_) | JoinConstraint::Natural))
    };
    let is_plain_wildcard = |item: &SelectItem| matches!(item, SelectItem::Wildcard(options) if options.to_string().is_empty());
    let Some(wildcard_index) = select.projection.iter().position(is_plain_wildcard) else {
        return Ok(());
    };
    if !select.from.iter().flat_map(|table| &table.joins).any(is_merging) {
        return Ok(());
    }
    let Some(items) = list_joined_columns(&select.from) else {
        return not_impl_err!(
            "SELECT * is not supported with NATURAL JOIN, or with joins that merge different columns: list the columns of `{}` explicitly",
            Vec::from_iter(select.from.iter().map(ToString::to_string)).join(", ")
        );
    };
    select.projection.splice(wildcard_index..=wildcard_index, items);
    Ok(())
}

/// Returns `None` unless every join has the same `USING` list, and every table has a name.
fn list_joined_columns(from: &[TableWithJoins]) -> Option<Vec<SelectItem>> {
    let [TableWithJoins { relation, joins }] = from else { return None };
    let constraint = get_constraint(joins.first()?)?;
    let JoinConstraint::Using(names) = constraint else { return None };
    if joins.iter().any(|join| get_constraint(join) != Some(constraint)) {
        return None;
    }
    let to_column = |name| {
        let parts = vec![get_table_name(relation)?, get_last_identifier(name)?];
        Some(SelectItem::UnnamedExpr(Expr::CompoundIdentifier(parts)))
    };
    let to_wildcard = |table| {
        let name = SelectItemQualifiedWildcardKind::ObjectName(vec![get_table_name(table)?].into());
        let opt_exclude = Some(ExcludeSelectItem::Multiple(names.clone()));
        Some(SelectItem::QualifiedWildcard(
            name,
            WildcardAdditionalOptions { opt_exclude, ..Default::default() },
        ))
    };
    let tables = [relation].into_iter().chain(joins.iter().map(|join| &join.relation));
    names.iter().map(to_column).chain(tables.map(to_wildcard)).collect()
}

/// Returns the alias or name that qualifies the columns of `table`.
pub(super) fn get_table_name(table: &TableFactor) -> Option<Ident> {
    match table {
        TableFactor::Table { alias: Some(alias), .. }
        | TableFactor::Derived { alias: Some(alias), .. } => Some(alias.name.clone()),
        TableFactor::Table { name, .. } => get_last_identifier(name),
        _ => None,
    }
}

fn get_last_identifier(name: &ObjectName) -> Option<Ident> {
    name.0.last()?.as_ident().cloned()
}
