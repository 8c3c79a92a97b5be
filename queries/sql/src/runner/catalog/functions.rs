//! The catalog functions that `datafusion-pg-catalog` lacks.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int32Array, StringArray};
use arrow::datatypes::{DataType, Int64Type};
use datafusion::logical_expr::{ColumnarValue, ScalarUDF, Volatility, create_udf};
use datafusion::scalar::ScalarValue;

use super::list_relations;
use crate::dialect::find_type_by_name;
use crate::postgres::SERVER_VERSION;

/// The system catalogs that clients name to select the comments on one kind of object.
const SYSTEM_RELATIONS: [(&str, i32); 4] =
    [("pg_class", 1259), ("pg_constraint", 2606), ("pg_namespace", 2615), ("pg_type", 1247)];

pub(super) fn list_functions() -> [ScalarUDF; 5] {
    use DataType::{Int32, Int64, Utf8};
    // Drivers detect the SQL dialect from the version string.
    let version = format!("PostgreSQL {SERVER_VERSION} (Stagger {})", env!("CARGO_PKG_VERSION"));
    let get_version = Arc::new(move |_: &[_]| Ok(ScalarValue::from(version.clone()).into()));
    [
        create_udf("version", Vec::new(), Utf8, Volatility::Immutable, get_version),
        create_function("to_regtype", vec![Utf8], Int32, |names| map_names(&names[0], find_type)),
        create_function("to_regclass", vec![Utf8], Int32, |names| {
            map_names(&names[0], find_relation)
        }),
        create_function("col_description", vec![Int64, Int64], Utf8, list_comments),
        create_function("obj_description", vec![Int64, Utf8], Utf8, |arguments| {
            list_comments(&arguments[..1])
        }),
    ]
}

fn create_function(
    name: &str,
    parameters: Vec<DataType>,
    result_type: DataType,
    compute: fn(&[ArrayRef]) -> ArrayRef,
) -> ScalarUDF {
    let invoke =
        move |arguments: &[_]| Ok(compute(&ColumnarValue::values_to_arrays(arguments)?).into());
    create_udf(name, parameters, result_type, Volatility::Immutable, Arc::new(invoke))
}

fn map_names(names: &ArrayRef, find_oid: fn(&str) -> Option<i32>) -> ArrayRef {
    Arc::new(Int32Array::from_iter(names.as_string::<i32>().iter().map(|name| find_oid(name?))))
}

fn find_type(name: &str) -> Option<i32> {
    find_type_by_name(name).map(|pg_type| pg_type.oid() as i32)
}

fn find_relation(name: &str) -> Option<i32> {
    let name = name.to_lowercase().replace('"', "");
    let name = name.trim_prefix("public.").trim_prefix("pg_catalog.");
    let mut relations =
        list_relations().map(|(oid, relation)| (relation.name, oid)).chain(SYSTEM_RELATIONS);
    relations
        .find(|(relation_name, _)| *relation_name == name)
        .map(|(_, oid)| oid)
        .or(name.parse().ok())
}

/// Returns one comment for each row. `arguments` contains the relation's OID and, for a column comment, the column number.
fn list_comments(arguments: &[ArrayRef]) -> ArrayRef {
    let relations = Vec::from_iter(list_relations());
    let get_comment = |(index, oid): (usize, Option<i64>)| {
        let (_, relation) =
            relations.iter().find(|(relation_oid, _)| oid == Some((*relation_oid).into()))?;
        let Some(numbers) = arguments.get(1) else { return Some(relation.description) };
        let number = usize::try_from(numbers.as_primitive::<Int64Type>().value(index)).ok()?;
        Some(relation.columns.get(number.checked_sub(1)?)?.description)
    };
    let oids = arguments[0].as_primitive::<Int64Type>().iter();
    Arc::new(StringArray::from_iter(oids.enumerate().map(get_comment)))
}
