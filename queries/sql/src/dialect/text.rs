//! Letter case, `LIKE` patterns and regular expressions.

use std::sync::Arc;

use arrow::array::{ArrayRef, ListBuilder, StringViewBuilder};
use datafusion::error::Result;
use regex_automata::meta::Regex;
use regex_automata::util::captures::Captures;
use regex_automata::util::syntax;
use regex_automata::{Anchored, Input, MatchKind};
use regex_syntax::hir::{Hir, HirKind};

use super::kernel::SqlType::{Text, TextArray};
use super::kernel::{
    FunctionOverload, cache_last_result, map_rows, read_strings, to_execution_error, zip_rows,
};

#[rustfmt::skip]
pub(super) const FUNCTIONS: &[(&str, &[FunctionOverload])] = &[
    ("convert_regex", &[(&[Text], Text, |arguments| map_rows(read_strings(&arguments[0]), convert_regex))]),
    ("like_escape", &[(&[Text, Text], Text, |arguments| map_rows(zip_rows(read_strings(&arguments[0]), read_strings(&arguments[1])), convert_like_pattern))]),
    ("lower", &[(&[Text], Text, |arguments| Ok(map_characters(&arguments[0], convert_char_to_lowercase)))]),
    ("upper", &[(&[Text], Text, |arguments| Ok(map_characters(&arguments[0], convert_char_to_uppercase)))]),
    ("regexp_match", &[(&[Text, Text], TextArray, extract_capture_groups), (&[Text, Text, Text], TextArray, extract_capture_groups)]),
    ("regexp_replace", &[(&[Text, Text, Text], Text, replace_matches), (&[Text, Text, Text, Text], Text, replace_matches)]),
];

/// Unicode replacements for the POSIX classes, which match only ASCII in the `regex` crate.
const POSIX_CLASSES: [(&str, &str); 4] = [
    ("[:alnum:]", r"\p{Alphabetic}0-9"),
    ("[:alpha:]", r"\p{Alphabetic}"),
    ("[:lower:]", r"\p{Lowercase}"),
    ("[:upper:]", r"\p{Uppercase}"),
];

fn convert_char_to_lowercase(character: char) -> char {
    character.to_lowercase().next().unwrap_or(character)
}

/// PostgreSQL maps each character to exactly one character, so `ß` does not become `SS`.
fn convert_char_to_uppercase(character: char) -> char {
    let mut converted = character.to_uppercase();
    converted.next().filter(|_| converted.len() == 0).unwrap_or(character)
}

fn map_characters(texts: &ArrayRef, convert: impl Fn(char) -> char) -> ArrayRef {
    let (mut results, mut buffer) = (StringViewBuilder::with_capacity(texts.len()), String::new());
    for text in read_strings(texts) {
        buffer.clear();
        buffer.extend(text.unwrap_or_default().chars().map(&convert));
        results.append_option(text.map(|_| &buffer));
    }
    Arc::new(results.finish())
}

/// Rewrites `pattern` so that its escape character is the backslash.
fn convert_like_pattern((pattern, escape): (&str, &str)) -> Result<String, String> {
    (escape.chars().count() <= 1)
        .ok_or_else(|| format!("ESCAPE must be empty or one character, but is {escape:?}"))?;
    let (mut converted, mut characters) = (String::new(), pattern.chars());
    while let Some(character) = characters.next() {
        if escape.starts_with(character) {
            let escaped = characters.next().ok_or_else(|| {
                format!(
                    "the LIKE pattern {pattern:?} must not end with its escape character {escape:?}"
                )
            })?;
            converted.extend(matches!(escaped, '%' | '_' | '\\').then_some('\\'));
            converted.push(escaped);
        } else {
            converted.extend((character == '\\').then_some('\\'));
            converted.push(character);
        }
    }
    Ok(converted)
}

/// Converts a regular expression of PostgreSQL to the syntax of the `regex` crate.
pub(super) fn convert_regex(pattern: &str) -> Result<String, String> {
    // In PostgreSQL, `.` matches a line feed.
    let mut converted = String::from(if pattern.contains('.') { "(?s)" } else { "" });
    let mut characters = pattern.chars();
    while let Some(character) = characters.next() {
        if character != '\\' {
            converted.push(character);
            continue;
        }
        match characters.next() {
            Some(escape @ ('b' | 'B')) => {
                return Err(format!(
                    r"\{escape} is not supported in a regular expression: for a word boundary, use \y"
                ));
            }
            Some('m') => converted.push_str(r"\b{start}"),
            Some('M') => converted.push_str(r"\b{end}"),
            Some('y') => converted.push_str(r"\b"),
            Some('Y') => converted.push_str(r"\B"),
            Some(literal @ ('<' | '>')) => converted.push(literal),
            escape => converted.extend(std::iter::once('\\').chain(escape)),
        }
    }
    Ok(POSIX_CLASSES.iter().fold(converted, |pattern, (name, class)| pattern.replace(name, class)))
}

struct RegexMatcher {
    regex: Regex,
    /// Finds the longest match. PostgreSQL selects the longest alternative, whereas `regex` selects the first.
    longest_regex: Option<Regex>,
    is_global: bool,
}

impl RegexMatcher {
    fn compile_pattern((pattern, flags): (&str, &str)) -> Result<Arc<Self>, String> {
        if let Some(flag) = flags.chars().find(|flag| !"gi".contains(*flag)) {
            return Err(format!(
                "the regular expression flag {flag:?} is not supported: expected 'g' or 'i'"
            ));
        }
        let build_regex = |match_kind| {
            Regex::builder()
                .syntax(syntax::Config::new().case_insensitive(flags.contains('i')))
                .configure(Regex::config().match_kind(match_kind))
                .build(pattern)
                .map_err(|error| match error.syntax_error() {
                    Some(cause) => format!("invalid regular expression: {cause}"),
                    None => format!("invalid regular expression: {error}"),
                })
        };
        let (has_greedy, has_lazy) = classify_quantifiers(pattern);
        // In PostgreSQL, the first quantifier decides whether the whole match is the longest or the shortest.
        if has_lazy && (has_greedy || pattern.contains('|')) {
            return Err(format!(
                "a non-greedy quantifier cannot be combined with a greedy quantifier or with | in {pattern:?}: use a negated class, such as \\D*"
            ));
        }
        Ok(Arc::new(Self {
            regex: build_regex(MatchKind::LeftmostFirst)?,
            longest_regex: pattern
                .contains('|')
                .then(|| build_regex(MatchKind::All))
                .transpose()?,
            is_global: flags.contains('g'),
        }))
    }

    fn find_matches(&self, text: &str) -> Result<Vec<Captures>, String> {
        let (mut matches, mut start) = (Vec::new(), 0);
        while start <= text.len() && (self.is_global || matches.is_empty()) {
            let mut captures = self.regex.create_captures();
            self.regex.captures(Input::new(text).range(start..), &mut captures);
            let Some(regex_match) = captures.get_match() else { break };
            let rest = Input::new(text).range(regex_match.start()..).anchored(Anchored::Yes);
            let longest = self.longest_regex.as_ref().and_then(|regex| regex.search_half(&rest));
            if longest.is_some_and(|longest| longest.offset() > regex_match.end()) {
                return Err(format!(
                    "an alternative of the regular expression matches {} bytes at offset {}, which are a prefix of a later alternative's match: put the longer alternative first",
                    regex_match.range().len(),
                    regex_match.start()
                ));
            }
            matches.push(captures);
            start = regex_match.end();
            if regex_match.is_empty() {
                start += text[start..].chars().next().map_or(1, char::len_utf8);
            }
        }
        Ok(matches)
    }
}

/// Returns whether `pattern` has a greedy quantifier, and whether it has a non-greedy one.
fn classify_quantifiers(pattern: &str) -> (bool, bool) {
    fn list_quantifier_greedy_flags(node: &Hir) -> Vec<bool> {
        let node_greediness = match node.kind() {
            HirKind::Repetition(repetition) if Some(repetition.min) != repetition.max => {
                Some(repetition.greedy)
            }
            _ => None,
        };
        node.kind()
            .subs()
            .iter()
            .flat_map(list_quantifier_greedy_flags)
            .chain(node_greediness)
            .collect()
    }
    let greediness = syntax::parse(pattern).as_ref().map_or_default(list_quantifier_greedy_flags);
    (greediness.contains(&true), greediness.contains(&false))
}

/// Returns the pattern and the flags of each row.
fn read_patterns<'a>(
    patterns: &'a ArrayRef,
    flags: Option<&'a ArrayRef>,
) -> impl Iterator<Item = Option<(&'a str, &'a str)>> {
    let flags = flags.into_iter().flat_map(read_strings).chain(std::iter::repeat(Some("")));
    zip_rows(read_strings(patterns), flags)
}

fn extract_capture_groups(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let mut compile_pattern = cache_last_result(RegexMatcher::compile_pattern);
    let mut lists = ListBuilder::new(StringViewBuilder::new());
    for row in zip_rows(read_strings(&arguments[0]), read_patterns(&arguments[1], arguments.get(2)))
    {
        let Some((text, pattern)) = row else {
            lists.append_null();
            continue;
        };
        let matcher = compile_pattern(pattern).map_err(to_execution_error)?;
        if matcher.is_global {
            return Err(to_execution_error("regexp_match does not support the flag g"));
        }
        let captures = matcher.find_matches(text).map_err(to_execution_error)?.pop();
        lists.append_option(captures.as_ref().map(|captures| {
            // Without groups, the result is the whole match.
            let groups = captures.iter().skip(usize::from(captures.group_len() > 1));
            groups.map(|span| span.map(|span| &text[span]))
        }));
    }
    Ok(Arc::new(lists.finish()))
}

fn replace_matches(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let mut compile_pattern = cache_last_result(RegexMatcher::compile_pattern);
    let texts = zip_rows(read_strings(&arguments[0]), read_strings(&arguments[2]));
    let rows = zip_rows(texts, read_patterns(&arguments[1], arguments.get(3)));
    map_rows(rows, |((text, replacement), pattern)| {
        let (mut result, mut copied_length) = (String::new(), 0);
        for captures in compile_pattern(pattern)?.find_matches(text)? {
            let regex_match =
                captures.get_match().expect("find_matches returns only successful captures");
            result.push_str(&text[copied_length..regex_match.start()]);
            let get_group = |index| captures.get_group(index).map_or("", |span| &text[span]);
            expand_replacement(replacement, get_group, &mut result);
            copied_length = regex_match.end();
        }
        Ok(result + &text[copied_length..])
    })
}

/// Appends `replacement` to `result`, expanding `\1` to `\9` to capture groups and `\&` to the entire match.
fn expand_replacement<'a>(
    replacement: &str,
    get_group: impl Fn(usize) -> &'a str,
    result: &mut String,
) {
    let mut characters = replacement.chars().peekable();
    while let Some(character) = characters.next() {
        match characters.next_if(|next| character == '\\' && matches!(next, '1'..='9' | '&' | '\\'))
        {
            None | Some('\\') => result.push(character),
            Some(group) => result.push_str(get_group(group.to_digit(10).unwrap_or(0) as usize)),
        }
    }
}
