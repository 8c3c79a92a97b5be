//! `pg_catalog` and `information_schema`, from which clients list tables and columns.
//!
//! `datafusion-pg-catalog` provides PostgreSQL's built-in types and functions. The tables that
//! describe relations are declared in `views.sql`, since that crate numbers relations differently
//! in each process, and consecutive queries of a client may run in different runner processes.

mod functions;
mod simplify;

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Int16Array, Int32Array, RecordBatch, StringArray};
use arrow_pg::datatypes::into_pg_type;
use datafusion::catalog::{MemTable, MemorySchemaProvider, SchemaProvider};
use datafusion::error::Result;
use datafusion::prelude::SessionContext;
use datafusion_pg_catalog::pg_catalog::context::EmptyContextProvider;
use datafusion_pg_catalog::pg_catalog::oid_type_planner::PgOidTypePlanner;
use datafusion_pg_catalog::setup_pg_catalog;
use stagger_model::TableDescription;

pub(super) use simplify::simplify_catalog_query;

use super::session::CATALOG;
use crate::dialect;
use crate::postgres::settings::list_fixed_settings;
use stagger_history::TABLES;

/// PostgreSQL's first object id for a user's objects.
const FIRST_RELATION_OID: i32 = 16_384;

/// The catalog tables for object types that Stagger's relations do not have.
const EMPTY_TABLES: [&str; 16] = [
    "pg_attrdef",
    "pg_collation",
    "pg_constraint",
    "pg_depend",
    "pg_enum",
    "pg_index",
    "pg_indexes",
    "pg_inherits",
    "pg_policy",
    "pg_publication",
    "pg_publication_namespace",
    "pg_publication_rel",
    "pg_rewrite",
    "pg_sequence",
    "pg_statistic_ext",
    "pg_trigger",
];

fn list_relations() -> impl Iterator<Item = (i32, TableDescription)> {
    (FIRST_RELATION_OID..).zip(crate::list_table_descriptions())
}

pub(super) async fn add_catalog(session: SessionContext) -> Result<SessionContext> {
    setup_pg_catalog(&session, CATALOG, EmptyContextProvider).map_err(|error| *error)?;
    dialect::replace_type_planner(&session, Arc::new(PgOidTypePlanner));
    functions::list_functions().into_iter().for_each(|function| session.register_udf(function));

    let catalog = session.catalog(CATALOG).expect("the default catalog exists");
    let built_in = catalog.schema("pg_catalog").expect("pg_catalog was registered above");
    let tables = MemorySchemaProvider::new();
    for name in built_in.table_names() {
        let Some(mut table) = built_in.table(&name).await? else { continue };
        if EMPTY_TABLES.contains(&name.as_str()) {
            table = Arc::new(MemTable::try_new(table.schema(), vec![Vec::new()])?);
        }
        tables.register_table(name, table)?;
    }
    catalog.register_schema("pg_catalog", Arc::new(tables))?;
    catalog.register_schema("information_schema", Arc::new(MemorySchemaProvider::new()))?;

    session.register_batch("pg_catalog.stagger_columns", describe_columns(&session).await?)?;
    let (names, values): (Vec<_>, Vec<_>) = list_fixed_settings().unzip();
    let settings = RecordBatch::try_from_iter([
        ("name", to_text_array(names)),
        ("setting", to_text_array(values)),
    ])?;
    session.deregister_table("pg_catalog.pg_settings")?;
    session.register_batch("pg_catalog.pg_settings", settings)?;
    for statement in include_str!("views.sql").trim_end().split_terminator(';') {
        session.sql(statement).await?;
    }
    Ok(session)
}

fn to_text_array(texts: impl IntoIterator<Item = impl AsRef<str>>) -> ArrayRef {
    Arc::new(StringArray::from_iter_values(texts))
}

/// Returns one row for each column of each relation.
async fn describe_columns(session: &SessionContext) -> Result<RecordBatch> {
    let mut rows = Vec::new();
    for (oid, relation) in list_relations() {
        let schema = session.table_provider(relation.name).await?.schema();
        for (number, (field, column)) in (1..).zip(schema.fields().iter().zip(&relation.columns)) {
            let type_oid =
                into_pg_type(field.data_type()).map_or(0, |pg_type| pg_type.oid() as i32);
            rows.push(ColumnRow {
                relation_oid: oid,
                relation_name: relation.name,
                relation_comment: relation.description,
                number,
                name: column.name,
                comment: column.description,
                type_oid,
            });
        }
    }
    let is_table = |row: &ColumnRow| row.relation_oid < FIRST_RELATION_OID + TABLES.len() as i32;
    Ok(RecordBatch::try_from_iter([
        (
            "relation_oid",
            Arc::new(Int32Array::from_iter_values(rows.iter().map(|row| row.relation_oid)))
                as ArrayRef,
        ),
        ("relation_name", to_text_array(rows.iter().map(|row| row.relation_name))),
        ("relation_comment", to_text_array(rows.iter().map(|row| row.relation_comment))),
        ("is_table", Arc::new(BooleanArray::from(Vec::from_iter(rows.iter().map(is_table))))),
        ("number", Arc::new(Int16Array::from_iter_values(rows.iter().map(|row| row.number)))),
        ("name", to_text_array(rows.iter().map(|row| row.name))),
        ("comment", to_text_array(rows.iter().map(|row| row.comment))),
        ("type_oid", Arc::new(Int32Array::from_iter_values(rows.iter().map(|row| row.type_oid)))),
    ])?)
}

struct ColumnRow {
    relation_oid: i32,
    relation_name: &'static str,
    relation_comment: &'static str,
    number: i16,
    name: &'static str,
    comment: &'static str,
    type_oid: i32,
}
