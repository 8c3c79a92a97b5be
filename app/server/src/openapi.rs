//! Builds the router and the OpenAPI document together, so that both always contain the same routes.

use std::sync::Arc;

use aide::axum::ApiRouter;
use aide::axum::routing::ApiMethodRouter;
use aide::generate;
use aide::openapi::{OpenApi, Operation, Parameter, ReferenceOr, SecurityScheme, Server};
use aide::transform::TransformOpenApi;
use aide::util::iter_operations_mut;
use axum::routing::get;
use axum::{Json, Router};
use schemars::Schema;
use schemars::generate::SchemaSettings;
use stagger_model::{Role, TableDescription};

use crate::auth::Principal;
use crate::error::ApiError;
use crate::state::AppState;

const SECURITY_SCHEME: &str = "token";

/// aide collects schemas in a thread-local context, so a builder must be created and consumed on one thread.
pub(crate) struct ApiBuilder(ApiRouter<AppState>);

impl ApiBuilder {
    pub fn new() -> Self {
        // OpenAPI 3.1 uses draft 2020-12, but aide defaults to draft 7.
        let settings = SchemaSettings::draft2020_12()
            .with(|settings| settings.definitions_path = "/components/schemas".into());
        generate::in_context(|context| context.schema = settings.into_generator());
        generate::strip_query_null_types(false);
        generate::on_error(|error| panic!("invalid API declaration: {error}"));
        Self(ApiRouter::new())
    }

    pub fn add_route(self, path: &str, handler: ApiMethodRouter<AppState>, summary: &str) -> Self {
        Self(self.0.api_route_with(path, handler, |mut path_item| {
            for (method, operation) in iter_operations_mut(path_item.inner_mut()) {
                describe_operation(operation, method, path, summary);
            }
            path_item
        }))
    }

    pub fn build_document(self, tables: &[TableDescription]) -> (Router<AppState>, OpenApi) {
        let mut document = OpenApi::default();
        let router = self.0.finish_api_with(&mut document, describe_api);
        let schemas = &mut document.components.get_or_insert_default().schemas;
        // The schema of a row type has the name of its table.
        for table in tables {
            if let Some(schema) = schemas.get_mut(table.name) {
                describe_row_schema(&mut schema.json_schema, table);
            }
        }
        (router, document)
    }

    /// Returns the router, with an additional route that serves the OpenAPI document at `/openapi.json`.
    pub fn into_router(self, tables: &[TableDescription]) -> Router<AppState> {
        let (router, document) = self.build_document(tables);
        let document = Arc::new(document);
        let serve_document = async move |principal: Principal| {
            principal.require_role(Role::Read).map(|()| Json(document))
        };
        router.route("/openapi.json", get(serve_document))
    }
}

fn describe_api(api: TransformOpenApi) -> TransformOpenApi {
    let bearer_scheme = SecurityScheme::Http {
        scheme: "bearer".into(),
        bearer_format: None,
        description: None,
        extensions: Default::default(),
    };
    api.title("Stagger")
        .version(env!("CARGO_PKG_VERSION"))
        .server(Server { url: "/api/v1".into(), ..Server::default() })
        .security_scheme(SECURITY_SCHEME, bearer_scheme)
        .security_requirement(SECURITY_SCHEME)
        .default_response::<ApiError>()
}

/// Adds the parts of `operation` that the handler's argument and return types do not determine.
/// aide's context is borrowed during the call, so this function must not generate a schema.
fn describe_operation(operation: &mut Operation, method: &str, path: &str, summary: &str) {
    let mut parameter_names = path.split(['{', '}']).skip(1).step_by(2);
    for parameter in &mut operation.parameters {
        if let ReferenceOr::Item(Parameter::Path { parameter_data, .. }) = parameter {
            parameter_data.name =
                parameter_names.next().expect("the route path contains a parameter").into();
        }
    }
    let responses = operation.responses.iter_mut().flat_map(|all| all.responses.values_mut());
    for response in responses.filter_map(ReferenceOr::as_item_mut) {
        response.description = "Success".into();
    }
    let operation_id = format!("{method}{path}").replace(['{', '}'], "").replace(['/', '-'], "_");
    operation.operation_id = Some(operation_id);
    operation.summary = Some(summary.into());
}

/// Copies the descriptions of `table` and of its columns to the schema of its row type.
fn describe_row_schema(schema: &mut Schema, table: &TableDescription) {
    schema.insert("description".into(), table.description.into());
    for column in &table.columns {
        if let Some(property) = schema.pointer_mut(&format!("/properties/{}", column.name)) {
            property["description"] = column.description.into();
        }
    }
}
