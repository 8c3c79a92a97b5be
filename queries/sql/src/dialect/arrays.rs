//! Array literals, subscripts, and comparisons with the elements of an array.

use std::sync::Arc;

use arrow::array::{ArrayRef, ListBuilder, StringViewBuilder};
use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::{
    AccessExpr, ArrayElemTypeDef, DataType, Expr, Subscript, Value,
};

use super::kernel::SqlType::{Text, TextArray};
use super::kernel::{FunctionOverload, read_strings, to_execution_error};
use super::syntax::{create_call, create_cast};

pub(super) const PARSE_ARRAY: &[FunctionOverload] = &[(&[Text], TextArray, parse_arrays)];

pub(super) fn create_array_type(element_type: DataType) -> DataType {
    DataType::Array(ArrayElemTypeDef::SquareBracket(element_type.into(), None))
}

/// Casts a string literal or a parameter to `text[]`, as required by `ANY ('{a,b}')` and `ANY ($1)`.
pub(super) fn cast_untyped_array(operand: &mut Expr) {
    if let Expr::Value(literal) = operand
        && matches!(literal.value, Value::SingleQuotedString(_) | Value::Placeholder(_))
    {
        *operand = create_cast(operand.clone(), create_array_type(DataType::Text));
    }
}

/// Converts a subscript of `array_agg` to `array_element`. DataFusion would plan an aggregate with different index semantics.
pub(super) fn convert_subscript(root: &Expr, accesses: &[AccessExpr]) -> Option<Expr> {
    let [AccessExpr::Subscript(Subscript::Index { index })] = accesses else { return None };
    let is_aggregate =
        root.to_string().to_lowercase().trim_start_matches('(').starts_with("array_agg");
    is_aggregate.then(|| create_call("array_element", vec![root.clone(), index.clone()]))
}

fn parse_arrays(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let mut lists = ListBuilder::new(StringViewBuilder::new());
    for text in read_strings(&arguments[0]) {
        let parse_text = |text| {
            parse_array(text).ok_or_else(|| {
                to_execution_error(format!(
                    "malformed array literal {text:?}: expected the format {{a,\"b c\",NULL}}"
                ))
            })
        };
        lists.append_option(text.map(parse_text).transpose()?);
    }
    Ok(Arc::new(lists.finish()))
}

/// Parses PostgreSQL's text form of a one-dimensional array.
fn parse_array(text: &str) -> Option<Vec<Option<String>>> {
    let mut rest = text.trim().strip_circumfix('{', '}')?.trim_start();
    let mut elements = Vec::new();
    while !rest.is_empty() {
        let (element, remainder) = parse_element(rest)?;
        elements.push(element);
        rest = match remainder.trim_start() {
            "" => "",
            remainder => {
                Some(remainder.strip_prefix(',')?.trim_start()).filter(|next| !next.is_empty())?
            }
        };
    }
    Some(elements)
}

/// Returns the first element of `text`, and the text after it.
fn parse_element(text: &str) -> Option<(Option<String>, &str)> {
    let Some(quoted) = text.strip_prefix('"') else {
        let (element, rest) = text.split_at(text.find(',').unwrap_or(text.len()));
        let element = element.trim_end();
        let is_valid = !element.is_empty() && !element.contains(['"', '\\', '{', '}']);
        return is_valid
            .then(|| ((!element.eq_ignore_ascii_case("null")).then(|| element.into()), rest));
    };
    let (mut element, mut characters) = (String::new(), quoted.chars());
    loop {
        match characters.next()? {
            '"' => return Some((Some(element), characters.as_str())),
            '\\' => element.push(characters.next()?),
            character => element.push(character),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn round_trips_quoted_elements() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..1_000 {
            let mut generate_element = || {
                let text = String::from_iter(
                    (0..rng.usize(..5))
                        .filter_map(|_| rng.choice(['a', 'ü', ' ', ',', '"', '\\', '{', '}'])),
                );
                (rng.u8(..5) > 0).then_some(text)
            };
            let elements: Vec<_> = std::iter::repeat_with(&mut generate_element).take(3).collect();
            let format_element = |element: &Option<String>| {
                element.as_ref().map_or("NULL".into(), |text| format!("{text:?}"))
            };
            let literal =
                format!("{{{}}}", Vec::from_iter(elements.iter().map(format_element)).join(" , "));
            assert_eq!(parse_array(&literal), Some(elements), "{literal}");
        }
    }

    #[test]
    fn rejects_malformed_literals() {
        for literal in ["a,b", "{a,}", "{,a}", "{{a}}", r#"{"a}"#, r#"{"a"b}"#] {
            assert_eq!(parse_array(literal), None, "{literal}");
        }
    }
}
