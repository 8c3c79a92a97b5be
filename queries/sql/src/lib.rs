//! Runs SQL queries over history, and serves the PostgreSQL protocol. No other crate depends on DataFusion.

mod dialect;
mod engine;
mod output;
mod pipe;
mod postgres;
pub mod runner;
mod views;

use stagger_model::TableDescription;

pub use engine::{QueryEngine, QueryError, QueryLimits, ResultStream};
pub use postgres::{AuthorizationError, QueryAuthorization, TokenAuthorizer, serve_postgres};

/// Returns the descriptions of all tables, followed by those of all views.
pub fn list_table_descriptions() -> Vec<TableDescription> {
    let tables = stagger_history::TABLES.iter().map(|table| table.build_description());
    tables.chain(views::VIEWS.iter().map(|view| view.build_description())).collect()
}

/// Renders the Markdown reference page for all tables and views.
pub fn render_reference_page() -> String {
    let mut page = "# Tables and views\n\nTimes are UTC. This page is generated from their declarations in `queries`.\n".to_owned();
    for TableDescription { name, description, columns } in list_table_descriptions() {
        page += &format!(
            "\n## `{name}`\n\n{description}\n\n| column | type | meaning |\n|---|---|---|\n"
        );
        page.extend(columns.iter().map(|column| {
            format!("| `{}` | {} | {} |\n", column.name, column.kind, column.description)
        }));
    }
    page
}
