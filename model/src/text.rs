//! Formats user-supplied text for error messages, and escapes it for spreadsheets and terminals.

use std::borrow::Cow;

const MAX_QUOTED_BYTES: usize = 200;

/// Escapes `cell` so that a spreadsheet does not evaluate it as a formula. Numbers and `@daily` are unchanged.
/// A spreadsheet that uses `;` as its delimiter ignores CSV quotes, so the text after each `;` or line break is
/// escaped as a separate cell.
pub fn escape_cell_for_spreadsheet(cell: &str) -> Cow<'_, str> {
    const SEPARATORS: [char; 3] = [';', '\n', '\r'];
    let is_formula = |part: &str| {
        let part = part.trim_start_matches('"').trim_end_matches(SEPARATORS);
        match part.as_bytes().first() {
            Some(b'@') => !part[1..].bytes().all(|byte| byte.is_ascii_alphabetic()),
            Some(b'+' | b'-') => part.parse::<f64>().is_err(),
            first_byte => matches!(first_byte, Some(b'=' | b'\t')),
        }
    };
    let parts = cell.split_inclusive(SEPARATORS);
    if !parts.clone().any(is_formula) {
        return cell.into();
    }
    parts.flat_map(|part| [if is_formula(part) { "'" } else { "" }, part]).collect()
}

/// Escapes control characters, so the result is one line without terminal escape sequences.
pub fn escape_text_for_terminal(text: &str) -> Cow<'_, str> {
    if !text.contains(char::is_control) {
        return text.into();
    }
    let escape_char =
        |c: char| if c.is_control() { c.escape_default().to_string() } else { c.into() };
    text.chars().map(escape_char).collect()
}

/// Formats `count` with the singular or plural of `noun`: `1 job`, `2 jobs`.
pub fn format_count(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Encloses `value` in backticks for an error message. Returns only its size if it exceeds `MAX_QUOTED_BYTES`.
pub fn quote_value(value: &str) -> String {
    match value.len() {
        ..=MAX_QUOTED_BYTES => format!("`{value}`"),
        byte_count => format!("<{byte_count} bytes>"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_formulas_and_preserves_data() {
        let cells =
            ["=1+1", "@SUM(A1)", "-2+3", "-2.5", "@daily", "a=b"].map(escape_cell_for_spreadsheet);
        assert_eq!(cells, ["'=1+1", "'@SUM(A1)", "'-2+3", "-2.5", "@daily", "a=b"]);
        let cells = ["a;=1+1", "a\n=1\r\n@A1(", "\r=1", "a;\"=1", "-1;-2\n"]
            .map(escape_cell_for_spreadsheet);
        assert_eq!(cells, ["a;'=1+1", "a\n'=1\r\n'@A1(", "\r'=1", "a;'\"=1", "-1;-2\n"]);
    }

    #[test]
    fn quotes_short_value_and_reports_size_of_long_value() {
        assert_eq!(quote_value("a b"), "`a b`");
        assert_eq!(quote_value(&"x".repeat(201)), "<201 bytes>");
    }

    #[test]
    fn escapes_control_characters() {
        assert_eq!(escape_text_for_terminal("é\u{1b}[2J\n"), r"é\u{1b}[2J\n");
    }
}
