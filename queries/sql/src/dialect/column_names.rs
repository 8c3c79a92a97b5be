//! Names result columns as PostgreSQL does: `count`, and not `count(*)`.
//!
//! DataFusion needs unique names, and lets an alias hide an input column in more clauses than
//! PostgreSQL. Such a name gets a suffix, which [`get_column_name`] removes from the result.

use std::collections::HashSet;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    self, DataType, Expr, Ident, OrderByKind, Query, Select, SelectItem, SetExpr, Statement,
    TimezoneInfo, TrimWhereField, VisitMut, VisitorMut,
};

const SUFFIX_SEPARATOR: char = '\u{1f}';
const UNNAMED_COLUMN: &str = "?column?";

pub(crate) fn get_column_name(field_name: &str) -> &str {
    field_name.split_once(SUFFIX_SEPARATOR).map_or(field_name, |(name, _)| name)
}

pub(crate) fn assign_column_names(statement: &mut Statement) {
    let _ = statement.visit(&mut ColumnAliasVisitor { suffix_count: 0 });
}

struct ColumnAliasVisitor {
    suffix_count: usize,
}

impl VisitorMut for ColumnAliasVisitor {
    type Break = ();

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
        // In both DataFusion and PostgreSQL, an unqualified name in ORDER BY refers to the result column.
        let mut input_names = HashSet::new();
        if let Some(OrderByKind::Expressions(terms)) =
            query.order_by.as_ref().map(|order| &order.kind)
        {
            let computed_terms =
                terms.iter().filter(|term| !matches!(term.expr, Expr::Identifier(_)));
            computed_terms.for_each(|term| collect_identifiers(term, &mut input_names));
        }
        self.assign_set_expr_column_names(&mut query.body, &input_names);
        ControlFlow::Continue(())
    }
}

impl ColumnAliasVisitor {
    fn assign_set_expr_column_names(&mut self, body: &mut SetExpr, input_names: &HashSet<String>) {
        match body {
            SetExpr::Select(select) => self.assign_select_column_names(select, input_names.clone()),
            SetExpr::SetOperation { left, right, .. } => {
                [left, right]
                    .into_iter()
                    .for_each(|side| self.assign_set_expr_column_names(side, input_names));
            }
            _ => {}
        }
    }

    fn assign_select_column_names(
        &mut self,
        select: &mut Select,
        mut reserved_names: HashSet<String>,
    ) {
        collect_identifiers(&select.having, &mut reserved_names);
        collect_identifiers(&select.qualify, &mut reserved_names);
        let (mut aliases, mut column_references) = (HashSet::new(), HashSet::new());
        let mut has_wildcard = false;
        for item in &select.projection {
            match item {
                SelectItem::ExprWithAlias { alias, .. } => {
                    reserved_names.extend([normalize_identifier(alias)])
                }
                SelectItem::UnnamedExpr(
                    column @ (Expr::Identifier(_) | Expr::CompoundIdentifier(_)),
                ) => {
                    reserved_names.extend(derive_column_name(column));
                }
                SelectItem::UnnamedExpr(_) => {}
                _ => has_wildcard = true,
            }
        }
        for item in &mut select.projection {
            let (expression, name, is_unique) = match &*item {
                SelectItem::ExprWithAlias { expr, alias }
                    if !aliases.insert(normalize_identifier(alias)) =>
                {
                    (expr, normalize_identifier(alias), false)
                }
                SelectItem::UnnamedExpr(
                    column @ (Expr::Identifier(_) | Expr::CompoundIdentifier(_)),
                ) => {
                    if column_references.insert(column.to_string().to_lowercase()) {
                        continue;
                    }
                    (column, derive_column_name(column).unwrap_or_default(), false)
                }
                SelectItem::UnnamedExpr(expression) => {
                    let name =
                        derive_column_name(expression).unwrap_or_else(|| UNNAMED_COLUMN.into());
                    let is_unique = !has_wildcard && reserved_names.insert(name.clone());
                    (expression, name, is_unique)
                }
                _ => continue,
            };
            self.suffix_count += 1;
            let alias = if is_unique {
                name
            } else {
                format!("{name}{SUFFIX_SEPARATOR}{}", self.suffix_count)
            };
            *item = SelectItem::ExprWithAlias {
                expr: expression.clone(),
                alias: Ident::with_quote('"', alias),
            };
        }
    }
}

pub(crate) fn normalize_identifier(identifier: &Ident) -> String {
    match identifier.quote_style {
        Some(_) => identifier.value.clone(),
        None => identifier.value.to_lowercase(),
    }
}

pub(super) fn collect_identifiers(node: &impl ast::Visit, names: &mut HashSet<String>) {
    let _ = ast::visit_expressions(node, |expression| {
        if let Expr::Identifier(identifier) = expression {
            names.insert(normalize_identifier(identifier));
        }
        ControlFlow::<()>::Continue(())
    });
}

fn derive_column_name(expression: &Expr) -> Option<String> {
    derive_propagated_column_name(expression).or_else(|| match expression {
        Expr::Nested(inner) => derive_column_name(inner),
        Expr::Cast { data_type, .. } | Expr::TypedString(ast::TypedString { data_type, .. }) => {
            Some(get_type_name(data_type))
        }
        Expr::Interval(_) => Some("interval".into()),
        Expr::Case { .. } => Some("case".into()),
        _ => None,
    })
}

/// Derives a column name that also propagates through a cast or the `ELSE` branch of a `CASE`.
fn derive_propagated_column_name(expression: &Expr) -> Option<String> {
    let name = match expression {
        Expr::Identifier(identifier) => return Some(normalize_identifier(identifier)),
        Expr::CompoundIdentifier(parts) => return parts.last().map(normalize_identifier),
        Expr::Function(function) => {
            return function.name.0.last()?.as_ident().map(normalize_identifier);
        }
        Expr::Nested(inner)
        | Expr::Cast { expr: inner, .. }
        | Expr::CompoundFieldAccess { root: inner, .. }
        | Expr::Collate { expr: inner, .. } => {
            return derive_propagated_column_name(inner);
        }
        Expr::Case { else_result, .. } => {
            return derive_propagated_column_name(else_result.as_ref()?);
        }
        Expr::Subquery(query) => {
            return match query.body.as_select()?.projection.first()? {
                SelectItem::ExprWithAlias { alias, .. } => Some(normalize_identifier(alias)),
                SelectItem::UnnamedExpr(inner) => derive_column_name(inner),
                _ => None,
            };
        }
        Expr::Array(_) => "array",
        Expr::AtTimeZone { .. } => "timezone",
        Expr::Ceil { .. } => "ceil",
        Expr::Exists { negated: false, .. } => "exists",
        Expr::Extract { .. } => "extract",
        Expr::Floor { .. } => "floor",
        Expr::Overlay { .. } => "overlay",
        Expr::Position { .. } => "position",
        Expr::Substring { shorthand: true, .. } => "substr",
        Expr::Substring { .. } => "substring",
        Expr::Trim { trim_where: Some(TrimWhereField::Leading), .. } => "ltrim",
        Expr::Trim { trim_where: Some(TrimWhereField::Trailing), .. } => "rtrim",
        Expr::Trim { .. } => "btrim",
        _ => return None,
    };
    Some(name.into())
}

fn get_type_name(data_type: &DataType) -> String {
    let name = match data_type {
        DataType::SmallInt(_) => "int2",
        DataType::Int(_) | DataType::Integer(_) => "int4",
        DataType::BigInt(_) => "int8",
        DataType::Real => "float4",
        DataType::Float(_) | DataType::DoublePrecision => "float8",
        DataType::Decimal(_) | DataType::Numeric(_) => "numeric",
        DataType::Boolean => "bool",
        DataType::Varchar(_) => "varchar",
        DataType::Timestamp(_, TimezoneInfo::Tz | TimezoneInfo::WithTimeZone) => "timestamptz",
        DataType::Timestamp(..) => "timestamp",
        DataType::Array(ast::ArrayElemTypeDef::SquareBracket(element, _)) => {
            return get_type_name(element);
        }
        other => return other.to_string().to_lowercase(),
    };
    name.into()
}
