//! Implements PostgreSQL's semantics for dates, times, intervals, numbers and JSON, and its result column names.
//!
//! | stage | module |
//! |---|---|
//! | syntax tree | [`syntax`], [`query_syntax`], [`join_syntax`], [`subquery_syntax`], [`aggregate_syntax`], [`arrays`], [`parameters`], [`predicate_syntax`], [`function_syntax`], [`column_names`] |
//! | types and operators, during planning | [`planner`], [`numeric`] |
//! | functions | [`functions`], [`numeric`], [`json`], [`text`], [`case`], [`common_type`], [`aggregates`], [`series`] |
//! | before type coercion | [`arguments`], [`validation`] |
//! | casts, checked arithmetic and interval ordering, after type coercion | [`analyzer`], [`casts`] |
//!
//! [`interval`], [`timestamp`] and [`to_char`] operate on scalar values, and do not depend on DataFusion.

mod aggregate_syntax;
mod aggregates;
mod analyzer;
mod arguments;
mod arrays;
mod case;
mod casts;
mod column_names;
mod common_type;
mod function_syntax;
mod functions;
mod interval;
mod join_syntax;
mod json;
mod kernel;
mod numeric;
mod parameters;
mod planner;
mod predicate_syntax;
mod query_syntax;
mod series;
mod subquery_syntax;
mod syntax;
mod text;
mod timestamp;
mod to_char;
mod validation;

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::execution::{FunctionRegistry, SessionStateBuilder};
use datafusion::logical_expr::planner::TypePlanner;
use datafusion::prelude::SessionContext;

pub(crate) use aggregate_syntax::{has_aggregate, has_group_by};
pub(crate) use column_names::{assign_column_names, get_column_name, normalize_identifier};
pub(crate) use function_syntax::replace_like_escape;
pub(crate) use functions::{format_array_as_text, needs_postgres_formatting};
pub(crate) use interval::{Interval, parse_duration};
pub(crate) use kernel::to_execution_error;
pub(crate) use parameters::{cast_declared_parameters, find_type_by_name, get_element_type};
pub(crate) use subquery_syntax::aggregate_scalar_subquery;
pub(crate) use syntax::{
    calls_unknown_function, create_call, create_cast, create_text_literal, get_text_literal,
    normalize_statement,
};

/// `builder` must have DataFusion's default features.
pub(crate) fn create_session_context(mut builder: SessionStateBuilder) -> Result<SessionContext> {
    let planners = builder.expr_planners().get_or_insert_default();
    planners.insert(0, Arc::new(planner::TemporalExprPlanner));
    planners.insert(1, Arc::new(numeric::NumericExprPlanner));
    builder.config().get_or_insert_default().options_mut().sql_parser.parse_float_as_decimal = true;
    builder.analyzer().get_or_insert_default().rules.insert(0, Arc::new(validation::PlanValidator));
    let state = builder
        .with_type_planner(Arc::new(planner::PostgresTypePlanner { fallback: None }))
        .with_analyzer_rule(Arc::new(analyzer::PostgresAnalyzer))
        .build();
    let mut session = SessionContext::new_with_state(state);
    // The catalog session registers a `version` function that reports a PostgreSQL version.
    session.deregister_udf("version");
    functions::list_functions()
        .chain(common_type::list_functions())
        .chain([case::create_case_function()])
        .for_each(|function| session.register_udf(function));
    aggregates::list_aggregates().for_each(|function| session.register_udaf(function));
    session.register_function_rewrite(Arc::new(arguments::ArgumentConverter))?;
    series::wrap_table_functions(&session)?;
    Ok(session)
}

/// Installs `fallback` as the planner for the types that this module does not handle.
pub(crate) fn replace_type_planner(session: &SessionContext, fallback: Arc<dyn TypePlanner>) {
    let planner = Arc::new(planner::PostgresTypePlanner { fallback: Some(fallback) });
    let builder = SessionStateBuilder::new_from_existing(session.state());
    *session.state_ref().write() = builder.with_type_planner(planner).build();
}
