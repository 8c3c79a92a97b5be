//! Parses SQL, and distinguishes a client's catalog queries from user queries.
//!
//! `datafusion-pg-catalog` rewrites a statement until DataFusion can plan it, and may change its result: for example, it
//! replaces a subquery with NULL. Therefore only queries of `pg_catalog` are rewritten.

use std::ops::ControlFlow;
use std::sync::LazyLock;

use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::{self, ObjectName, Statement};
use datafusion::sql::sqlparser::dialect::{GenericDialect, PostgreSqlDialect};
use datafusion::sql::sqlparser::parser::Parser;
use datafusion_pg_catalog::sql::PostgresCompatibilityParser;

use super::catalog::simplify_catalog_query;

static CATALOG_PARSER: LazyLock<PostgresCompatibilityParser> =
    LazyLock::new(PostgresCompatibilityParser::new);
static TABLE_NAMES: LazyLock<Vec<&str>> =
    LazyLock::new(|| crate::list_table_descriptions().iter().map(|table| table.name).collect());

pub(super) struct ParsedStatement {
    pub statement: Statement,
    pub is_catalog_query: bool,
}

pub(super) fn parse_statements(sql: &str) -> Result<Vec<ParsedStatement>> {
    let to_catalog_query = |statement| ParsedStatement { statement, is_catalog_query: true };
    let statements = match Parser::parse_sql(&PostgreSqlDialect {}, sql) {
        Ok(statements) => statements,
        Err(error) => match CATALOG_PARSER.parse(sql) {
            // `CATALOG_PARSER` replaces some clients' queries that have unsupported syntax.
            Ok(rewritten) if sql.contains("pg_") && !rewritten.iter().any(reads_stagger_table) => {
                return Ok(rewritten.into_iter().map(to_catalog_query).collect());
            }
            // The generic dialect accepts DataFusion's extensions, such as `SELECT * EXCLUDE`.
            _ => Parser::parse_sql(&GenericDialect {}, sql).map_err(|_| error)?,
        },
    };
    let mut rewritten_statements = Vec::new();
    let choose_form = |(index, statement): (usize, Statement)| {
        if !is_catalog_query(&statement) {
            return Ok(ParsedStatement { statement, is_catalog_query: false });
        }
        let mut simplified = statement.clone();
        simplify_catalog_query(&mut simplified);
        // `CATALOG_PARSER` recognizes some queries by their tokens, which formatting the statement would change.
        let rewritten = if simplified == statement {
            if rewritten_statements.is_empty() {
                rewritten_statements = CATALOG_PARSER.parse(sql)?;
            }
            rewritten_statements.get(index).cloned()
        } else {
            CATALOG_PARSER.parse(&simplified.to_string())?.into_iter().next()
        };
        Ok(rewritten
            .map_or(ParsedStatement { statement, is_catalog_query: false }, to_catalog_query))
    };
    statements.into_iter().enumerate().map(choose_form).collect()
}

/// Whether a user's query needs `information_schema` or `pg_catalog`.
pub(super) fn reads_catalog(statement: &Statement) -> bool {
    matches!(statement, Statement::ShowTables { .. } | Statement::ShowColumns { .. })
        || has_relation(statement, |name| matches!(name, "information_schema" | "pg_catalog"))
}

fn list_name_parts(name: &ObjectName) -> impl Iterator<Item = String> {
    name.0.iter().filter_map(|part| Some(part.as_ident()?.value.to_lowercase()))
}

fn has_relation(statement: &Statement, predicate: impl Fn(&str) -> bool) -> bool {
    let visit_relation =
        |name: &ObjectName| match list_name_parts(name).any(|part| predicate(&part)) {
            true => ControlFlow::Break(()),
            false => ControlFlow::Continue(()),
        };
    ast::visit_relations(statement, visit_relation).is_break()
}

fn reads_stagger_table(statement: &Statement) -> bool {
    has_relation(statement, |name| TABLE_NAMES.contains(&name))
}

fn is_catalog_query(statement: &Statement) -> bool {
    let find_catalog_expression = |expression: &ast::Expr| {
        let name = match expression {
            ast::Expr::Function(function) => function.name.to_string().to_lowercase(),
            ast::Expr::Cast { data_type, .. } => data_type.to_string().to_lowercase(),
            _ => return ControlFlow::Continue(()),
        };
        let is_catalog_name = name.starts_with("pg_")
            || ["regclass", "regtype", "regproc", "regnamespace", "oid", "current_user"]
                .contains(&&*name);
        if is_catalog_name { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    };
    !reads_stagger_table(statement)
        && (has_relation(statement, |name| name.starts_with("pg_"))
            || ast::visit_expressions(statement, find_catalog_expression).is_break())
}
