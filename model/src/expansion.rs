//! The `$(NAME)` syntax, by which `env`, `dir` and argument lists refer to environment variables.

use std::collections::BTreeMap;

pub enum TextSegment<'a> {
    Literal(&'a str),
    /// The name in a `$(NAME)`.
    Reference(&'a str),
}

/// Splits `text` at each `$(NAME)`. As in Kubernetes, `$$(NAME)` is the literal `$(NAME)`.
pub fn split_references(text: &str) -> Vec<TextSegment<'_>> {
    let is_name = |name: &str| {
        !name.is_empty()
            && name
                .chars()
                .all(|character| character.is_alphanumeric() || "_-.".contains(character))
    };
    let (mut segments, mut remaining) = (Vec::new(), text);
    while let Some((prefix, suffix)) = remaining.split_once("$(") {
        let reference = suffix.split_once(')').filter(|(name, _)| is_name(name));
        match (prefix.strip_suffix('$'), reference) {
            (None, Some((name, suffix))) => {
                segments.extend([TextSegment::Literal(prefix), TextSegment::Reference(name)]);
                remaining = suffix;
            }
            (escaped_prefix, _) => {
                segments.extend([escaped_prefix.unwrap_or(prefix), "$("].map(TextSegment::Literal));
                remaining = suffix;
            }
        }
    }
    segments.push(TextSegment::Literal(remaining));
    segments
}

/// Lists the name in each `$(NAME)` of `text`.
pub fn list_references(text: &str) -> impl Iterator<Item = &str> {
    let segments = if text.contains("$(") { split_references(text) } else { Vec::new() };
    segments.into_iter().filter_map(|segment| match segment {
        TextSegment::Literal(_) => None,
        TextSegment::Reference(name) => Some(name),
    })
}

/// Returns the text that expands to `literal`.
pub fn escape_references(literal: &str) -> String {
    literal.replace("$(", "$$(")
}

/// Replaces each `$(name)` in `text` with `definition`. The result is unexpanded text, like both arguments.
pub fn substitute_reference(text: &str, name: &str, definition: &str) -> String {
    let format_segment = |segment| match segment {
        TextSegment::Literal(literal) => escape_references(literal),
        TextSegment::Reference(other_name) if other_name != name => format!("$({other_name})"),
        TextSegment::Reference(_) => definition.into(),
    };
    split_references(text).into_iter().map(format_segment).collect()
}

/// Orders the entries of `env` so that each follows the other entries that it refers to. Fails if they form a cycle.
pub fn sort_variables(env: &BTreeMap<String, String>) -> Result<Vec<(&str, &str)>, String> {
    let mut pending_counts = BTreeMap::<&str, usize>::new();
    let mut dependents = BTreeMap::<&str, Vec<&str>>::new();
    for (name, value) in env {
        for reference in list_references(value) {
            if reference != name && env.contains_key(reference) {
                *pending_counts.entry(name).or_default() += 1;
                dependents.entry(reference).or_default().push(name);
            }
        }
    }
    let names = env.keys().map(String::as_str);
    let mut sorted_names: Vec<_> =
        names.filter(|name| !pending_counts.contains_key(name)).collect();
    let mut next_index = 0;
    while let Some(name) = sorted_names.get(next_index) {
        next_index += 1;
        for dependent in dependents.remove(name).unwrap_or_default() {
            let pending_count = pending_counts.entry(dependent).or_default();
            *pending_count -= 1;
            sorted_names.extend((*pending_count == 0).then_some(dependent));
        }
    }
    match pending_counts.into_iter().find(|&(_, pending_count)| pending_count > 0) {
        None => Ok(sorted_names.into_iter().map(|name| (name, env[name].as_str())).collect()),
        Some((name, _)) => Err(format!(
            "variable {name} depends on a cycle of `$(NAME)` references in `env`: remove one of the references"
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_only_unescaped_references() {
        let text = "$(A)$$(B) $(date +%F) $() $C $(x $(D)) $(E";
        assert_eq!(Vec::from_iter(list_references(text)), ["A", "D"]);
    }

    #[test]
    fn splits_escaped_text_into_original_literal() {
        for literal in ["$(A)", "$$(A)", "$$$($(A))", "$$ $A $("] {
            let escaped_text = escape_references(literal);
            let parts = split_references(&escaped_text).into_iter().map(|segment| match segment {
                TextSegment::Literal(part) => part,
                TextSegment::Reference(name) => panic!("{escaped_text} refers to {name}"),
            });
            assert_eq!(String::from_iter(parts), literal);
        }
    }

    #[test]
    fn substitutes_one_name_and_preserves_other_references_and_escapes() {
        assert_eq!(substitute_reference("$(A):$(B):$$(A)", "A", "a:$(A)"), "a:$(A):$(B):$$(A)");
    }

    #[test]
    fn sorts_variables_after_their_references_and_rejects_cycle() {
        let sort_names = |entries: &[(&str, &str)]| {
            let env = entries.iter().map(|&(name, value)| (name.into(), value.into())).collect();
            sort_variables(&env)
                .map(|entries| String::from_iter(entries.iter().map(|entry| entry.0)))
        };
        let entries =
            [("A", "$(B)$(C)$(B)"), ("B", "$(C)"), ("C", "$(C):$(OTHER)"), ("D", "$$(A)")];
        assert_eq!(sort_names(&entries).unwrap(), "CDBA");
        assert!(
            sort_names(&[("A", "$(B)"), ("B", "$(A)")])
                .unwrap_err()
                .contains("A depends on a cycle")
        );
    }
}
