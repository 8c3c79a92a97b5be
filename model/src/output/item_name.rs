//! Names the items whose values are too long or too structured for a list or a command line.

use std::borrow::Cow;

use xxhash_rust::xxh3::xxh3_64;

use super::json;

/// Fits in a table column, beside the task's name.
const MAX_NAME_LENGTH: usize = 60;
/// `~` and 8 hexadecimal digits.
const SUFFIX_LENGTH: usize = 9;

/// Returns `key=value,key=value` for an object, and the item itself for one line of text. The name of a long object or of
/// several lines is shortened, and ends with a hash of the item.
pub fn format_item_name(item: &str) -> Cow<'_, str> {
    let members = item.starts_with('{').then(|| json::parse_members(item).ok()).flatten();
    let text = match members.filter(|members| !members.is_empty()) {
        Some(members) => {
            let pairs = members.iter().map(|(key, value)| {
                format!("{key}={}", json::decode_text(value).unwrap_or_default())
            });
            Vec::from_iter(pairs).join(",")
        }
        None if item.contains('\n') => item.into(),
        None => return item.into(),
    };
    if text.chars().count() <= MAX_NAME_LENGTH && !text.contains(char::is_control) {
        return text.into();
    }
    let prefix = text.chars().take(MAX_NAME_LENGTH - SUFFIX_LENGTH);
    let prefix = prefix.map(|character| if character.is_control() { ' ' } else { character });
    format!("{}~{:08x}", String::from_iter(prefix), xxh3_64(item.as_bytes()) as u32).into()
}

/// Returns whether `selector`, the value of an `--item` flag, is `item` or its name.
pub fn matches_item(selector: &str, item: &str) -> bool {
    selector == item || selector == format_item_name(item)
}
