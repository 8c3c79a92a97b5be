//! Rewrites PostgreSQL's functions and operators in terms of the registered functions.

use datafusion::common::not_impl_err;
use datafusion::error::{DataFusionError, Result};
use datafusion::sql::sqlparser::ast::{
    self, BinaryOperator, DataType, ExactNumberInfo, Expr, FunctionArg, FunctionArgExpr,
    FunctionArguments, Ident, Value,
};

use super::query_syntax::narrow_integer_literal;
use super::syntax::{
    create_call, create_cast, create_operation, create_text_literal, get_text_literal,
};
use super::text::convert_regex;

const SYNONYMS: [(&str, &str); 4] =
    [("ceiling", "ceil"), ("every", "bool_and"), ("sign", "signum"), ("variance", "var_samp")];
/// The functions whose result depends on whether a literal is an `integer` or a `bigint`.
const POLYMORPHIC_FUNCTIONS: [&str; 8] =
    ["abs", "coalesce", "greatest", "least", "max", "min", "nullif", "sum"];
/// The fields of a template that `to_date` and `to_timestamp` accept, in `strftime` syntax.
const TEMPLATE_FIELDS: [(&str, &str); 6] =
    [("YYYY", "%Y"), ("MM", "%m"), ("DD", "%d"), ("HH24", "%H"), ("MI", "%M"), ("SS", "%S")];

/// Normalizes `function` in place, or returns an expression that replaces the call.
pub(super) fn normalize_call(function: &mut ast::Function) -> Result<Option<Expr>> {
    let name = function.name.to_string().to_lowercase();
    let name = name.trim_prefix("pg_catalog.");
    let synonym = SYNONYMS.iter().find(|(original, _)| *original == name);
    if let Some(last) = function.name.0.last().and_then(|part| part.as_ident())
        && !name.contains('.')
    {
        let identifier = synonym.map_or_else(|| last.clone(), |(_, name)| Ident::new(*name));
        function.name = vec![identifier].into();
    }
    if name == "corr" {
        return Ok(Some(expand_correlation(function)));
    }
    let FunctionArguments::List(list) = &mut function.args else { return Ok(None) };
    if name.starts_with("regexp_")
        && let Some(FunctionArg::Unnamed(FunctionArgExpr::Expr(pattern))) = list.args.get_mut(1)
    {
        normalize_regex(pattern)?;
    }
    for argument in list.args.iter_mut().filter(|_| POLYMORPHIC_FUNCTIONS.contains(&name)) {
        if let FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) = argument {
            narrow_integer_literal(value);
        }
    }
    if name == "make_interval" {
        return build_interval(&list.args).map(Some);
    }
    let arguments = list.args.iter().map(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expression)) => Some(expression),
        _ => None,
    });
    let Some(arguments) = arguments.collect::<Option<Vec<_>>>() else { return Ok(None) };
    let select_path = |json: &Expr, keys: &[&Expr]| {
        let select_key = |json, &key: &&Expr| {
            let [prefix, suffix] = ["{", "}"].map(create_text_literal);
            let path = create_operation(prefix, BinaryOperator::StringConcat, key.clone());
            let path = create_operation(path, BinaryOperator::StringConcat, suffix);
            create_call("json_member_at_path", vec![json, path])
        };
        keys.iter().fold(convert_task_output(json), select_key)
    };
    Ok(Some(match (name, &arguments[..]) {
        ("age", &[time]) => {
            create_call("age", vec![create_call("current_date", Vec::new()), time.clone()])
        }
        ("div", &[dividend, divisor]) => {
            let dividend = create_cast(dividend.clone(), DataType::Numeric(ExactNumberInfo::None));
            let quotient = create_operation(dividend, BinaryOperator::Divide, divisor.clone());
            create_cast(
                create_call("trunc", vec![quotient]),
                DataType::Numeric(ExactNumberInfo::Precision(38)),
            )
        }
        // DataFusion's `trunc` retains trailing zeros for the truncated digits, and `round` removes them.
        ("trunc", [_, digit_count @ ..]) => {
            let truncated = create_call(name, arguments.iter().copied().cloned().collect());
            create_call(
                "round",
                [truncated].into_iter().chain(digit_count.iter().copied().cloned()).collect(),
            )
        }
        ("array_remove", &[array, Expr::Value(element)]) if element.value == Value::Null => {
            create_call("array_compact", vec![array.clone()])
        }
        ("array_length", _) => {
            let length = create_call(name, arguments.iter().copied().cloned().collect());
            let length =
                create_call("nullif", vec![length, Expr::value(Value::Number("0".into(), false))]);
            create_cast(length, DataType::Int(None))
        }
        ("encode", [_, format])
            if get_text_literal(format).is_none_or(|format| format != "hex") =>
        {
            return not_impl_err!("encode supports only the format 'hex', but got {format}");
        }
        ("mod", &[dividend, divisor]) => {
            create_operation(dividend.clone(), BinaryOperator::Modulo, divisor.clone())
        }
        ("json_extract_path_text" | "jsonb_extract_path_text", [json, keys @ ..]) => {
            create_call("json_to_text", vec![select_path(json, keys)])
        }
        ("to_date" | "to_timestamp", &[text, template])
            if let Some(template) =
                get_text_literal(template).filter(|text| !text.contains('%')) =>
        {
            let replace_field = |text: String, (field, specifier)| text.replace(field, specifier);
            let format = TEMPLATE_FIELDS.into_iter().fold(template.to_uppercase(), replace_field);
            create_call(name, vec![text.clone(), create_text_literal(&format)])
        }
        _ => return Ok(None),
    }))
}

/// Expands `corr` to `regr_*` calls. DataFusion's `corr` subtracts sums of squares, which loses precision for large values
/// that are close together.
fn expand_correlation(call: &ast::Function) -> Expr {
    let create_renamed_call = |name| {
        Expr::Function(ast::Function { name: vec![Ident::new(name)].into(), ..call.clone() })
    };
    let product = create_operation(
        create_renamed_call("regr_sxx"),
        BinaryOperator::Multiply,
        create_renamed_call("regr_syy"),
    );
    let zero = Expr::value(Value::Number("0".into(), false));
    let divisor = create_call("nullif", vec![create_call("sqrt", vec![product]), zero]);
    create_operation(create_renamed_call("regr_sxy"), BinaryOperator::Divide, divisor)
}

fn build_interval(arguments: &[FunctionArg]) -> Result<Expr> {
    let parse_interval = |text: &str| {
        create_cast(create_text_literal(text), DataType::Interval { fields: None, precision: None })
    };
    arguments.iter().try_fold(parse_interval("0"), |sum, argument| {
        let (unit, count) = match argument {
            FunctionArg::Named { name, arg: FunctionArgExpr::Expr(count), .. }
            | FunctionArg::ExprNamed {
                name: Expr::Identifier(name),
                arg: FunctionArgExpr::Expr(count),
                ..
            } => (parse_interval(&format!("1 {name}")), count.clone()),
            _ => {
                return not_impl_err!(
                    "make_interval requires named arguments, as in `mins => 5`, but got `{argument}`"
                );
            }
        };
        let term = create_operation(unit, BinaryOperator::Multiply, count);
        Ok(create_operation(sum, BinaryOperator::Plus, term))
    })
}

/// Whether an expression that is already normalized has a JSON value.
fn is_json(expression: &Expr) -> bool {
    match expression {
        Expr::Nested(inner) => is_json(inner),
        Expr::Function(function) => ["json", "jsonb", "json_member", "json_member_at_path"]
            .contains(&function.name.to_string().as_str()),
        _ => false,
    }
}

/// A JSON operator or cast reads the `key=value` lines of the column `output` as an object.
pub(super) fn convert_task_output(operand: &Expr) -> Expr {
    let name = match operand {
        Expr::Identifier(name) => Some(name),
        Expr::CompoundIdentifier(parts) => parts.last(),
        _ => None,
    };
    match name.is_some_and(|name| name.value.eq_ignore_ascii_case("output")) {
        true => create_call("output_to_json", vec![operand.clone()]),
        false => operand.clone(),
    }
}

/// Returns the call that replaces a JSON operator.
pub(super) fn normalize_json_operator(
    left: &Expr,
    operator: &BinaryOperator,
    right: &Expr,
) -> Result<Option<Expr>> {
    use BinaryOperator::{
        Arrow, ArrowAt, AtArrow, Eq, HashArrow, HashLongArrow, LongArrow, NotEq, Question,
    };
    let call_function = |name| create_call(name, vec![convert_task_output(left), right.clone()]);
    let convert_to_text = |json| create_call("json_to_text", vec![json]);
    Ok(Some(match operator {
        Arrow => call_function("json_member"),
        LongArrow => convert_to_text(call_function("json_member")),
        HashArrow => call_function("json_member_at_path"),
        HashLongArrow => convert_to_text(call_function("json_member_at_path")),
        Question => call_function("jsonb_exists"),
        _ if !is_json(left) && !is_json(right) => return Ok(None),
        AtArrow => call_function("jsonb_contains"),
        ArrowAt => create_call("jsonb_contains", vec![right.clone(), left.clone()]),
        Eq => call_function("jsonb_equals"),
        NotEq => Expr::Nested(
            Expr::UnaryOp {
                op: ast::UnaryOperator::Not,
                expr: call_function("jsonb_equals").into(),
            }
            .into(),
        ),
        _ => {
            return not_impl_err!(
                "the operator {operator} is not supported for JSON: use ->> and a cast"
            );
        }
    }))
}

/// Rewrites `substring(text FROM pattern)`, which returns the first capture group, or the entire match if there is no group.
pub(super) fn match_substring(text: Expr, mut pattern: Expr) -> Result<Expr> {
    normalize_regex(&mut pattern)?;
    let first_index = Expr::value(Value::Number("1".into(), false));
    Ok(create_call(
        "array_element",
        vec![create_call("regexp_match", vec![text, pattern]), first_index],
    ))
}

pub(super) fn normalize_regex(pattern: &mut Expr) -> Result<()> {
    *pattern = match get_text_literal(pattern) {
        Some(text) => create_text_literal(&convert_regex(&text).map_err(DataFusionError::Plan)?),
        None => create_call("convert_regex", vec![pattern.clone()]),
    };
    Ok(())
}

/// DataFusion's `LIKE` has only the backslash as its escape character.
pub(crate) fn replace_like_escape(expression: &mut Expr) {
    if let Expr::Like { pattern, escape_char, .. } | Expr::ILike { pattern, escape_char, .. } =
        expression
        && let Some(escape) = escape_char.take()
    {
        **pattern = create_call("like_escape", vec![(**pattern).clone(), Expr::Value(escape)]);
    }
}

/// Converts the pattern of `SIMILAR TO` to a regular expression.
pub(super) fn convert_similar_pattern(pattern: &str) -> String {
    let (mut regex, mut is_in_class, mut characters) = (String::new(), false, pattern.chars());
    while let Some(character) = characters.next() {
        match character {
            '\\' => regex.extend(std::iter::once('\\').chain(characters.next())),
            '%' if !is_in_class => regex.push_str(".*"),
            '_' if !is_in_class => regex.push('.'),
            '.' | '^' | '$' if !is_in_class => regex.extend(['\\', character]),
            _ => {
                is_in_class = character == '[' || (is_in_class && character != ']');
                regex.push(character);
            }
        }
    }
    format!("(?s)^(?:{regex})$")
}
