//! Suggestions for unknown keys and names.

/// Maps key names from other schedulers to the equivalent Stagger keys.
const SYNONYMS: &[(&str, &str)] = &[
    ("command", "run"),
    ("cmd", "run"),
    ("script", "run"),
    ("cron", "schedule"),
    ("tz", "timezone"),
    ("environment", "env"),
    ("cwd", "dir"),
    ("jitter", "spread"),
    ("depends_on", "needs"),
    ("depends", "needs"),
    ("retry", "retries"),
    ("max_retries", "retries"),
    ("concurrency", "max_parallel"),
    ("dagrun_timeout", "run_timeout"),
    ("sla", "deadline"),
    ("suspend", "paused"),
    ("trigger_rule", "when"),
    ("skip_on_exit_code", "skip_exit_codes"),
    ("continue-on-error", "allow_failure"),
];

/// Returns the error message for `key`. `extra_synonyms` extends `SYNONYMS`.
pub(crate) fn describe_unknown_key(
    key: &str,
    valid_names: &[&str],
    extra_synonyms: &[(&str, &str)],
) -> String {
    let lowercase_key = key.to_lowercase();
    // `backoff: 5m` is a random delay of up to 5 minutes, so the key's name alone would be a misleading suggestion.
    if lowercase_key == "retry_delay" && valid_names.contains(&"backoff") {
        return format!(
            "unknown key `{key}`: for a fixed delay, write `backoff: {{ min: 5m, max: 5m }}`"
        );
    }
    if lowercase_key == "depends_on_past" && valid_names.contains(&"after") {
        return format!("unknown key `{key}`: write `after: previous_task`");
    }
    let synonym = SYNONYMS.iter().chain(extra_synonyms).find(|(alias, canonical_key)| {
        *alias == lowercase_key && valid_names.contains(canonical_key)
    });
    let name = synonym.map_or(&*lowercase_key, |(_, canonical_key)| canonical_key);
    format!("unknown key `{key}`: {}", suggest_remedy(name, valid_names))
}

pub(crate) fn suggest_remedy(name: &str, valid_names: &[&str]) -> String {
    suggest_similar_name(name, valid_names).unwrap_or_else(|| match valid_names {
        [] => "define it first".into(),
        _ => format!("use one of {}", valid_names.join(", ")),
    })
}

pub(crate) fn suggest_similar_name(name: &str, valid_names: &[&str]) -> Option<String> {
    let candidates =
        valid_names.iter().filter(|candidate| candidate.len().abs_diff(name.len()) <= 3);
    let (distance, closest_name) = candidates
        .map(|candidate| (strsim::damerau_levenshtein(candidate, name), candidate))
        .min()?;
    (distance <= 1 + closest_name.len() / 4).then(|| format!("did you mean `{closest_name}`?"))
}
