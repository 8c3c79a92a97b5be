//! Wraps the DataFusion functions whose arguments require PostgreSQL's type promotion.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::error::Result;
use datafusion::functions::{core, math};
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::type_coercion::functions::fields_with_udf;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};

use super::numeric::create_decimal_type;

pub(super) fn list_functions() -> [ScalarUDF; 4] {
    let signature = Signature::user_defined(Volatility::Immutable);
    [core::coalesce(), core::greatest(), core::least(), math::round()]
        .map(|inner| TypePromotionFunction(inner, signature.clone()).into())
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct TypePromotionFunction(Arc<ScalarUDF>, Signature);

/// If `types` contains a double, promotes decimals to double. If it contains a temporal type, promotes text to that type.
pub(super) fn promote_to_common_type(types: &[DataType]) -> Vec<DataType> {
    let double = types.iter().find(|data_type| data_type.is_floating()).map(|_| &DataType::Float64);
    let temporal = types.iter().find(|data_type| data_type.is_temporal());
    let promote_type = |data_type| {
        let promoted = double.filter(|_| DataType::is_decimal(data_type));
        promoted.or(temporal.filter(|_| data_type.is_string())).unwrap_or(data_type).clone()
    };
    types.iter().map(promote_type).collect()
}

impl ScalarUDFImpl for TypePromotionFunction {
    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        let promoted = match (self.name(), types) {
            ("round", [value]) if value.is_integer() => vec![DataType::Float64],
            ("round", [value, digit_count]) if value.is_integer() => {
                vec![create_decimal_type(0), digit_count.clone()]
            }
            ("round", _) => types.into(),
            _ => promote_to_common_type(types),
        };
        let fields = promoted.into_iter().map(|data_type| Field::new("", data_type, true).into());
        let coerced = fields_with_udf(&Vec::from_iter(fields), &*self.0)?;
        Ok(coerced.iter().map(|field| field.data_type().clone()).collect())
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        &self.1
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.0.return_type(types)
    }

    fn return_field_from_args(&self, arguments: ReturnFieldArgs) -> Result<FieldRef> {
        self.0.return_field_from_args(arguments)
    }

    fn short_circuits(&self) -> bool {
        self.0.short_circuits()
    }

    fn simplify(
        &self,
        arguments: Vec<Expr>,
        context: &SimplifyContext,
    ) -> Result<ExprSimplifyResult> {
        self.0.simplify(arguments, context)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        self.0.invoke_with_args(call)
    }
}
