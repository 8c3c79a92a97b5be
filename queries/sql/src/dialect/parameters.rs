//! Applies the parameter types that a client has declared, so that they are available during planning.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::LazyLock;

use datafusion::sql::sqlparser::ast::{
    self, DataType, ExactNumberInfo, Expr, Statement, TimezoneInfo, Value,
};
use pgwire::api::Type;

use super::arrays::create_array_type;
use super::syntax::create_cast;

/// Returns `None` for text and for unknown types, which the query's context determines.
fn to_sql_type(declared: &Type) -> Option<DataType> {
    Some(match *declared {
        Type::BOOL => DataType::Boolean,
        Type::INT2 => DataType::SmallInt(None),
        Type::INT4 => DataType::Int(None),
        Type::INT8 => DataType::BigInt(None),
        Type::FLOAT4 | Type::FLOAT8 => DataType::DoublePrecision,
        Type::NUMERIC => DataType::Numeric(ExactNumberInfo::None),
        Type::JSON | Type::JSONB => DataType::JSONB,
        Type::DATE => DataType::Date,
        Type::TIME => DataType::Time(None, TimezoneInfo::None),
        Type::TIMESTAMP => DataType::Timestamp(None, TimezoneInfo::None),
        Type::TIMESTAMPTZ => DataType::Timestamp(None, TimezoneInfo::Tz),
        Type::INTERVAL => DataType::Interval { fields: None, precision: None },
        _ => create_array_type(to_sql_type(&get_element_type(declared)?).unwrap_or(DataType::Text)),
    })
}

/// Returns the element type of `array_type`, whose name is `_` followed by the element type's name.
pub(crate) fn get_element_type(array_type: &Type) -> Option<Type> {
    find_type_by_name(array_type.name().strip_prefix('_')?)
}

pub(crate) fn find_type_by_name(name: &str) -> Option<Type> {
    /// An exclusive upper bound on the OIDs of built-in types.
    const MAX_BUILT_IN_OID: u32 = 10_000;
    static TYPES_BY_NAME: LazyLock<HashMap<String, Type>> = LazyLock::new(|| {
        let types = (1..MAX_BUILT_IN_OID).filter_map(Type::from_oid);
        types.map(|pg_type| (pg_type.name().into(), pg_type)).collect()
    });
    TYPES_BY_NAME.get(name).cloned()
}

/// Casts each placeholder in `statement` to its declared type. `type_ids` contains the PostgreSQL OID of each parameter.
pub(crate) fn cast_declared_parameters(statement: &mut Statement, type_ids: &[u32]) {
    let get_declared_type = |placeholder: &str| {
        let index = placeholder.strip_prefix('$')?.parse::<usize>().ok()?.checked_sub(1)?;
        to_sql_type(&Type::from_oid(*type_ids.get(index)?)?)
    };
    let _ = ast::visit_expressions_mut(statement, |expression| {
        if let Expr::Value(value) = expression
            && let Value::Placeholder(placeholder) = &value.value
            && let Some(data_type) = get_declared_type(placeholder)
        {
            *expression = create_cast(expression.clone(), data_type);
        }
        ControlFlow::<()>::Continue(())
    });
}
