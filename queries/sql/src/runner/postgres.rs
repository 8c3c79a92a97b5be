//! Runs a statement from the PostgreSQL port, and encodes its rows for that protocol.

use std::sync::Arc;

use arrow::datatypes::{DataType, Schema};
use arrow_pg::datatypes::{arrow_schema_to_pg_fields, encode_recordbatch, into_pg_type};
use bytes::Bytes;
use datafusion::common::plan_err;
use datafusion::dataframe::DataFrame;
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;
use futures::TryStreamExt;
use pgwire::api::Type;
use pgwire::api::portal::Format;
use pgwire::api::results::FieldInfo;

use super::CHUNK_BYTES;
use super::delivery::{DeliveryMode, extract_query, parse_cursor_command};
use super::session::SessionCache;
use super::session_commands::parse_session_command;
use super::statements::parse_statements;
use super::wire_values::{convert_columns_to_wire_types, decode_parameters, to_signed_schema};
use crate::dialect::{self, to_execution_error};
use crate::pipe;
use crate::postgres::{
    ParameterBinding, ResultHeader, ResultKind, ResultPage, StatementDescription, StatementRequest,
    check_format_count,
};

pub(super) async fn execute_statement(
    statement: StatementRequest,
    sessions: Arc<SessionCache>,
) -> Result<()> {
    let statements = parse_statements(&statement.sql)?;
    let is_last = statement.statement_index + 1 >= statements.len();
    let send_page =
        |page: ResultPage| sessions.server.send_chunk(pipe::encode_message(&page).into());
    let create_first_page = |result_kind| ResultPage {
        header: Some(ResultHeader { kind: result_kind, is_last }),
        rows: Vec::new(),
    };
    let Some(mut parsed) = statements.into_iter().nth(statement.statement_index) else {
        return Ok(send_page(create_first_page(ResultKind::Empty))?);
    };
    if let Some((tag, command)) = parse_session_command(&parsed.statement)? {
        return Ok(send_page(create_first_page(ResultKind::Command(tag.into(), command)))?);
    }
    if let Some(result_kind) = parse_cursor_command(&parsed.statement)? {
        return Ok(send_page(create_first_page(result_kind))?);
    }
    let delivery = extract_query(&mut parsed.statement)?;
    dialect::cast_declared_parameters(&mut parsed.statement, &statement.parameter_types);
    let (state, plan) = sessions.plan_statement(parsed, statement.settings).await?;
    let types = list_parameter_types(&plan)?;
    let formats = match &delivery {
        DeliveryMode::Copy(encoder) if encoder.is_binary() => Format::UnifiedBinary,
        DeliveryMode::Copy(_) => Format::UnifiedText,
        _ => ParameterBinding::get_result_format(statement.binding.as_ref()),
    };
    let is_declaration = matches!(delivery, DeliveryMode::Cursor { .. }) && !statement.opens_cursor;
    let Some(binding) = statement.binding.filter(|_| !is_declaration) else {
        // Type coercion determines the column types of a union. Coercion errors are reported during execution.
        let analyzed_plan =
            state.analyzer().execute_and_check(plan.clone(), state.config_options(), |_, _| {});
        let fields = list_fields(analyzed_plan.unwrap_or(plan).schema().as_arrow(), &formats)?;
        return Ok(send_page(create_first_page(describe_result(&delivery, &types, &fields)?))?);
    };

    let values = decode_parameters(binding, &statement.parameter_types, &types)?;
    let mut batches =
        DataFrame::new(state, plan.replace_params_with_values(&values)?).execute_stream().await?;
    let fields = Arc::new(list_fields(&batches.schema(), &formats)?);
    let (mut page, mut page_bytes) =
        (create_first_page(describe_result(&delivery, &types, &fields)?), 0);
    let mut copy_encoder =
        if let DeliveryMode::Copy(encoder) = delivery { Some(encoder) } else { None };
    let names = fields.iter().map(|field| dialect::get_column_name(field.name()));
    page.rows.extend(copy_encoder.as_ref().and_then(|encoder| encoder.encode_header(names)));
    while let Some(batch) = batches.try_next().await? {
        for row in
            encode_recordbatch(fields.clone(), convert_columns_to_wire_types(&batch, &formats)?)
        {
            let row = row.map_err(to_execution_error)?.data;
            let row = match &mut copy_encoder {
                Some(encoder) => encoder.encode_row(&row, fields.len()),
                None => Bytes::from(row),
            };
            page_bytes += row.len() + 1;
            page.rows.push(row);
        }
        if page_bytes >= CHUNK_BYTES {
            send_page(std::mem::take(&mut page))?;
            page_bytes = 0;
        }
    }
    page.rows.extend(copy_encoder.and_then(|mut encoder| encoder.encode_trailer()));
    Ok(send_page(page)?)
}

fn list_fields(schema: &Schema, formats: &Format) -> Result<Vec<FieldInfo>> {
    check_format_count(formats, schema.fields().len()).or_else(|message| plan_err!("{message}"))?;
    arrow_schema_to_pg_fields(&to_signed_schema(schema), formats, None).map_err(to_execution_error)
}

fn describe_result(
    delivery: &DeliveryMode,
    parameter_types: &[Option<DataType>],
    fields: &[FieldInfo],
) -> Result<ResultKind> {
    let get_oid = |data_type: &Option<_>| {
        Ok(data_type
            .as_ref()
            .map_or(Ok(Type::UNKNOWN), into_pg_type)
            .map_err(to_execution_error)?
            .oid())
    };
    // PostgreSQL returns an untyped NULL as text.
    let to_column = |field: &FieldInfo| {
        let data_type = Some(field.datatype()).filter(|pg_type| **pg_type != Type::UNKNOWN);
        (dialect::get_column_name(field.name()).into(), data_type.unwrap_or(&Type::TEXT).oid())
    };
    let description = StatementDescription {
        parameters: parameter_types.iter().map(get_oid).collect::<Result<_>>()?,
        columns: fields.iter().map(to_column).collect(),
    };
    Ok(match delivery {
        DeliveryMode::Rows => ResultKind::Rows(description),
        DeliveryMode::Copy(encoder) => ResultKind::Copy {
            is_binary: encoder.is_binary(),
            column_count: fields.len(),
            has_extra_message: encoder.has_header_or_trailer(),
        },
        DeliveryMode::Cursor { name, is_holdable } => {
            ResultKind::Declare { name: name.clone(), is_holdable: *is_holdable, description }
        }
    })
}

/// Returns the types of `$1`, `$2` and so on, with `None` where the query does not determine the type.
fn list_parameter_types(plan: &LogicalPlan) -> Result<Vec<Option<DataType>>> {
    let mut types = plan.get_parameter_types()?;
    let count = types.keys().filter_map(|name| name.get(1..)?.parse::<u16>().ok()).max();
    Ok((1..=count.unwrap_or(0))
        .map(|number| types.remove(&format!("${number}")).flatten())
        .collect())
}
