//! Plans `CASE` as a function, whose type is the common type of all results.
//!
//! Until type coercion, DataFusion gives a `CASE` the type of its first result, and the operators
//! and aggregates around it would be planned for that type.

use arrow::datatypes::DataType;
use datafusion::common::{internal_err, plan_datafusion_err};
use datafusion::error::Result;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::type_coercion::other::get_coerce_type_for_case_expression;
use datafusion::logical_expr::{
    Case, ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use datafusion::sql::sqlparser::ast::{self, BinaryOperator, CaseWhen, Value};

use super::common_type::promote_to_common_type;
use super::query_syntax::narrow_integer_literal;
use super::syntax::{create_call, create_operation};
use super::validation::reject_mixed_text;

const FUNCTION_NAME: &str = "case_when";

/// Returns a call whose arguments are each condition and its result, and then the default.
pub(super) fn convert_case(
    operand: Option<&ast::Expr>,
    branches: &[CaseWhen],
    default: Option<&ast::Expr>,
) -> ast::Expr {
    let to_result = |mut result| {
        narrow_integer_literal(&mut result);
        result
    };
    let to_arguments = |CaseWhen { condition, result }: &CaseWhen| {
        let compare = |operand: &ast::Expr| {
            create_operation(operand.clone(), BinaryOperator::Eq, condition.clone())
        };
        [operand.map_or_else(|| condition.clone(), compare), to_result(result.clone())]
    };
    let default = to_result(default.cloned().unwrap_or(ast::Expr::value(Value::Null)));
    create_call(FUNCTION_NAME, branches.iter().flat_map(to_arguments).chain([default]).collect())
}

pub(super) fn create_case_function() -> ScalarUDF {
    CaseFunction(Signature::user_defined(Volatility::Immutable)).into()
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct CaseFunction(Signature);

fn is_result_argument(index: usize, argument_count: usize) -> bool {
    index % 2 == 1 || index + 1 == argument_count
}

impl ScalarUDFImpl for CaseFunction {
    fn name(&self) -> &str {
        FUNCTION_NAME
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    /// Never fails, because DataFusion would wrap the error in a generic message. `return_type` reports the error instead.
    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        let Ok(result_type) = self.return_type(types) else { return Ok(types.into()) };
        let get_type = |index| {
            if is_result_argument(index, types.len()) {
                result_type.clone()
            } else {
                DataType::Boolean
            }
        };
        Ok((0..types.len()).map(get_type).collect())
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        let result_types =
            types.iter().enumerate().filter(|&(index, _)| is_result_argument(index, types.len()));
        let result_types = Vec::from_iter(result_types.map(|(_, data_type)| data_type.clone()));
        reject_mixed_text("CASE", &result_types)?;
        get_coerce_type_for_case_expression(&promote_to_common_type(&result_types), None)
            .ok_or_else(|| {
                let names = Vec::from_iter(result_types.iter().map(ToString::to_string)).join(", ");
                plan_datafusion_err!("the results of CASE have no common type ({names}): add casts")
            })
    }

    fn short_circuits(&self) -> bool {
        true
    }

    fn simplify(
        &self,
        mut arguments: Vec<Expr>,
        _: &SimplifyContext,
    ) -> Result<ExprSimplifyResult> {
        let default = arguments.pop().map(Box::new);
        let (branches, _) = arguments.as_chunks();
        let branches =
            branches.iter().cloned().map(|[condition, result]| (condition.into(), result.into()));
        Ok(ExprSimplifyResult::Simplified(Expr::Case(Case::new(None, branches.collect(), default))))
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        internal_err!(
            "{FUNCTION_NAME} was invoked at execution time: expected the optimizer to simplify the call to CASE"
        )
    }
}
