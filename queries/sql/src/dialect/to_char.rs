//! PostgreSQL's `to_char` templates for timestamps and intervals.

use super::interval::{
    Interval, MICROS_PER_DAY, MICROS_PER_HOUR, MICROS_PER_MINUTE, MICROS_PER_SECOND,
};
use super::timestamp::to_datetime;

type Result<T> = std::result::Result<T, String>;

/// All of PostgreSQL's template keywords in upper case. Each keyword precedes the keywords that are its prefixes.
const KEYWORDS: [&str; 54] = [
    "A.D.", "A.M.", "B.C.", "P.M.", "Y,YYY", "MONTH", "SSSSS", "SSSS", "HH24", "HH12", "IDDD",
    "IYYY", "YYYY", "DAY", "DDD", "FF1", "FF2", "FF3", "FF4", "FF5", "FF6", "IYY", "MON", "TZH",
    "TZM", "YYY", "AD", "AM", "BC", "CC", "DD", "DY", "FX", "HH", "ID", "IW", "IY", "MI", "MM",
    "MS", "OF", "PM", "RM", "SS", "TZ", "US", "WW", "YY", "D", "I", "J", "Q", "W", "Y",
];
/// The keywords that may also be capitalized, as in `Mon`.
const NAME_KEYWORDS: [&str; 4] = ["MONTH", "MON", "DAY", "DY"];

#[derive(Clone, Copy)]
pub(super) enum TemporalValue {
    Timestamp { micros: i64, has_zone: bool },
    Interval(Interval),
}

enum TemplateField {
    /// A number, and the width to which it is padded with zeros.
    Number(i64, usize),
    /// A capitalized name, and the width to which it is padded with spaces.
    Name(String, usize),
}

/// Returns the keyword at the start of `template`, in upper case and as written.
fn match_keyword(template: &str) -> Option<(&'static str, &str)> {
    KEYWORDS.into_iter().find_map(|keyword| {
        let keyword_text = template.get(..keyword.len())?;
        let is_capitalized =
            || NAME_KEYWORDS.contains(&keyword) && keyword_text[1..] == keyword[1..].to_lowercase();
        let is_match = keyword_text.eq_ignore_ascii_case(keyword)
            && (keyword_text == keyword
                || keyword_text == keyword.to_lowercase()
                || is_capitalized());
        is_match.then_some((keyword, keyword_text))
    })
}

fn get_time_field(keyword: &str, micros: i64) -> Option<TemplateField> {
    let hours = micros / MICROS_PER_HOUR;
    Some(match keyword {
        "HH24" => TemplateField::Number(hours, 2),
        "HH" | "HH12" => TemplateField::Number((hours + 11) % 12 + 1, 2),
        "MI" => TemplateField::Number(micros / MICROS_PER_MINUTE % 60, 2),
        "SS" => TemplateField::Number(micros / MICROS_PER_SECOND % 60, 2),
        "SSSS" | "SSSSS" => TemplateField::Number(micros / MICROS_PER_SECOND, 1),
        // `FM` does not remove the leading zeros of a fraction.
        "MS" | "FF3" => TemplateField::Name(format!("{:03}", micros / 1_000 % 1_000), 0),
        "US" | "FF6" => TemplateField::Name(format!("{:06}", micros % MICROS_PER_SECOND), 0),
        "AM" | "PM" => TemplateField::Name(if hours % 24 < 12 { "Am" } else { "Pm" }.into(), 0),
        _ => return None,
    })
}

fn get_field(keyword: &str, temporal_value: TemporalValue) -> Result<Option<TemplateField>> {
    let (micros, has_zone) = match temporal_value {
        TemporalValue::Timestamp { micros, has_zone } => (micros, has_zone),
        TemporalValue::Interval(Interval { months, days, micros }) => {
            (months.min(days).min(micros) >= 0).ok_or_else(|| {
                format!(
                    "to_char does not support the negative interval '{}': negate the interval, or cast the interval to text",
                    Interval { months, days, micros }
                )
            })?;
            return Ok(match keyword {
                "YYYY" => Some(TemplateField::Number(months / 12, 4)),
                "MM" => Some(TemplateField::Number(months % 12, 2)),
                "DD" => Some(TemplateField::Number(days, 2)),
                _ => get_time_field(keyword, micros),
            });
        }
    };
    let date = to_datetime(micros)?.date();
    let create_name = |format, width| TemplateField::Name(date.strftime(format).to_string(), width);
    Ok(Some(match keyword {
        "YYYY" => TemplateField::Number(date.year().into(), 4),
        "YY" => TemplateField::Number((date.year() % 100).into(), 2),
        "IYYY" => TemplateField::Number(date.iso_week_date().year().into(), 4),
        "Q" => TemplateField::Number(((date.month() + 2) / 3).into(), 1),
        "MM" => TemplateField::Number(date.month().into(), 2),
        "MONTH" => create_name("%B", 9),
        "MON" => create_name("%b", 0),
        "WW" => TemplateField::Number(((date.day_of_year() + 6) / 7).into(), 2),
        "IW" => TemplateField::Number(date.iso_week_date().week().into(), 2),
        "W" => TemplateField::Number(((date.day() + 6) / 7).into(), 1),
        "DDD" => TemplateField::Number(date.day_of_year().into(), 3),
        "DD" => TemplateField::Number(date.day().into(), 2),
        "D" => TemplateField::Number(date.weekday().to_sunday_one_offset().into(), 1),
        "ID" => TemplateField::Number(date.weekday().to_monday_one_offset().into(), 1),
        "DAY" => create_name("%A", 9),
        "DY" => create_name("%a", 0),
        "TZ" => TemplateField::Name(if has_zone { "Utc" } else { "" }.into(), 0),
        _ => return Ok(get_time_field(keyword, micros.rem_euclid(MICROS_PER_DAY))),
    }))
}

pub(super) fn format_temporal_value(
    temporal_value: TemporalValue,
    template: &str,
) -> Result<String> {
    let is_strftime =
        template.split('%').skip(1).any(|remainder| remainder.starts_with(char::is_alphabetic));
    if is_strftime {
        return Err(format!(
            "to_char requires a template such as 'YYYY-MM-DD HH24:MI': for the strftime format {template:?}, use date_format"
        ));
    }
    let (mut output, mut rest) = (String::new(), template);
    let starts_with_any =
        |text: &str, prefixes: &[&str]| prefixes.iter().any(|prefix| text.starts_with(prefix));
    while let Some(first) = rest.chars().next() {
        let is_unpadded = starts_with_any(rest, &["FM", "fm"]);
        let after_prefix = if is_unpadded { &rest[2..] } else { rest };
        if let Some((keyword, keyword_text)) = match_keyword(after_prefix) {
            rest = &after_prefix[keyword.len()..];
            let field = get_field(keyword, temporal_value)?
                .filter(|_| !starts_with_any(rest, &["TH", "th", "SP"]));
            output += &match field
                .ok_or_else(|| format!("to_char does not support the pattern {keyword_text} for the argument type, or with a TH or SP suffix, in the template {template:?}: remove the pattern or its suffix"))?
            {
                TemplateField::Number(value, width) => {
                    format!("{value:0width$}", width = if is_unpadded { 0 } else { width })
                }
                TemplateField::Name(name, width) => {
                    let name = match keyword_text {
                        _ if keyword_text == keyword => name.to_uppercase(),
                        _ if keyword_text.starts_with(char::is_lowercase) => name.to_lowercase(),
                        _ => name,
                    };
                    format!("{name:width$}", width = if is_unpadded { 0 } else { width })
                }
            };
        } else if is_unpadded || starts_with_any(rest, &["TM", "tm", "\\"]) {
            return Err(format!(
                "to_char does not support {rest:?} in the template {template:?}: remove the TM prefix, the backslash, or the FM prefix that precedes no pattern"
            ));
        } else if first == '"' {
            let (quoted, remainder) = rest[1..].split_once('"').unwrap_or((&rest[1..], ""));
            (!quoted.contains('\\'))
                .ok_or_else(|| format!("to_char does not support a backslash in the template {template:?}: remove the backslash"))?;
            output += quoted;
            rest = remainder;
        } else {
            output.push(first);
            rest = &rest[first.len_utf8()..];
        }
    }
    Ok(output)
}
