//! Parses the statements that control a PostgreSQL session. Each statement is either applied or rejected.

use std::ops::ControlFlow;

use datafusion::common::{plan_datafusion_err, plan_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::sql::sqlparser::ast::{
    self, ContextModifier, Expr, FunctionArguments, Set, Statement, TransactionIsolationLevel,
    TransactionMode,
};
use datafusion::sql::sqlparser::dialect::PostgreSqlDialect;
use datafusion::sql::sqlparser::parser::Parser;

use super::statements::parse_statements;
use crate::postgres::{SessionCommand, SessionSettings, settings};

/// Returns the command tag and the effect of a statement that returns no rows.
pub(super) fn parse_session_command(
    statement: &Statement,
) -> Result<Option<(&'static str, SessionCommand)>> {
    use SessionCommand::{Begin, End, NoEffect, ResetAll, SetIsolation};
    Ok(Some(match statement {
        Statement::StartTransaction { modes, .. } => {
            ("BEGIN", Begin { is_repeatable: requires_repeatable_reads(modes) })
        }
        Statement::Commit { chain: false, .. } => ("COMMIT", End { is_commit: true }),
        Statement::Rollback { chain: false, savepoint: None } => {
            ("ROLLBACK", End { is_commit: false })
        }
        Statement::Rollback { chain: false, .. } => ("ROLLBACK", NoEffect),
        Statement::Savepoint { .. } => ("SAVEPOINT", NoEffect),
        Statement::ReleaseSavepoint { .. } => ("RELEASE", NoEffect),
        Statement::Deallocate { .. } => ("DEALLOCATE", NoEffect),
        Statement::Discard { object_type: ast::DiscardObject::ALL } => ("DISCARD ALL", ResetAll),
        Statement::Discard { .. } => ("DISCARD", NoEffect),
        Statement::Reset(ast::ResetStatement { reset: ast::Reset::ALL }) => ("RESET", ResetAll),
        Statement::Reset(ast::ResetStatement {
            reset: ast::Reset::ConfigurationParameter(name),
        }) => ("RESET", parse_assignment(&name.to_string(), "default", false)?),
        Statement::Set(Set::SetTransaction { modes, snapshot: None, session }) => {
            let to_command =
                |is_repeatable| SetIsolation { is_repeatable, is_session_default: *session };
            ("SET", requires_repeatable_reads(modes).map_or(NoEffect, to_command))
        }
        Statement::Set(Set::SetTimeZone { value, .. }) => {
            ("SET", parse_assignment("timezone", &format_value(value), false)?)
        }
        Statement::Set(Set::SingleAssignment { scope, variable, values, .. }) => {
            let value = Vec::from_iter(values.iter().map(format_value)).join(", ");
            let is_local = *scope == Some(ContextModifier::Local);
            ("SET", parse_assignment(&variable.to_string(), &value, is_local)?)
        }
        Statement::Set(_) => {
            return plan_err!("`{statement}` is not supported: use SET name = value");
        }
        _ => return Ok(None),
    }))
}

/// Returns whether the isolation level in `modes` requires repeatable reads, or `None` if `modes` has no level.
fn requires_repeatable_reads(modes: &[TransactionMode]) -> Option<bool> {
    use TransactionIsolationLevel::{ReadCommitted, ReadUncommitted};
    modes.iter().rev().find_map(|mode| match mode {
        TransactionMode::IsolationLevel(level) => {
            Some(!matches!(level, ReadCommitted | ReadUncommitted))
        }
        TransactionMode::AccessMode(_) => None,
    })
}

fn format_value(value: &Expr) -> String {
    value.to_string().to_lowercase().trim_matches(['\'', '"']).into()
}

fn parse_assignment(name: &str, value: &str, is_local: bool) -> Result<SessionCommand> {
    settings::parse_assignment(name, value, is_local).map_err(DataFusionError::Plan)
}

fn get_setting(name: &str, settings: SessionSettings) -> Result<String> {
    let setting = settings.list_values().find(|(setting_name, _)| *setting_name == name);
    setting.map(|(_, value)| value).ok_or_else(|| {
        plan_datafusion_err!("unknown setting {name}: query pg_settings for the supported names")
    })
}

/// Returns the expression for the value of the setting that `name` evaluates to.
fn build_setting_expression(name: &str, settings: SessionSettings) -> Result<Expr> {
    let value = match name.strip_circumfix('\'', '\'') {
        Some(name) => format!("'{}'", get_setting(&name.to_lowercase(), settings)?),
        None => {
            let to_branch = |(name, value)| format!("WHEN '{name}' THEN '{value}' ");
            format!(
                "CASE lower({name}) {}END",
                String::from_iter(settings.list_values().map(to_branch))
            )
        }
    };
    Ok(Parser::new(&PostgreSqlDialect {}).try_with_sql(&value)?.parse_expr()?)
}

/// Replaces `SHOW name` and `current_setting('name')` with the setting's value.
pub(super) fn expand_setting_references(
    statement: &mut Statement,
    settings: SessionSettings,
) -> Result<()> {
    if let Statement::ShowVariable { variable } = statement {
        let words: Vec<_> = variable.iter().map(|word| word.value.to_lowercase()).collect();
        let name = words
            .join("_")
            .replace("time_zone", "timezone")
            .replace("isolation_level", "isolation");
        let query = format!("SELECT '{}' AS {name}", get_setting(&name, settings)?);
        *statement = parse_statements(&query)?.remove(0).statement;
    }
    let result = ast::visit_expressions_mut(statement, |expression| {
        if let Expr::Function(function) = expression
            && function.name.to_string().to_lowercase().trim_prefix("pg_catalog.")
                == "current_setting"
            && let FunctionArguments::List(arguments) = &function.args
            && let Some(name) = arguments.args.first()
        {
            match build_setting_expression(&name.to_string(), settings) {
                Ok(value) => *expression = value,
                Err(error) => return ControlFlow::Break(error),
            }
        }
        ControlFlow::Continue(())
    });
    result.break_value().map_or(Ok(()), Err)
}
