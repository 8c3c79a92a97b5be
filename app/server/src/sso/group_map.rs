//! Parses the groups file, and derives a user's grant from it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::Deserialize;
use serde::de::value::SeqAccessDeserializer;
use serde::de::{self, Deserializer, SeqAccess, Visitor};
use serde_saphyr::UserMessageFormatter;
use stagger_model::text::{format_count, quote_value};
use stagger_model::{Grant, GrantError, Role, Team, TeamRole};

use crate::error::ApiError;

/// Bounds the size of a session in the replicated state.
const MAX_SESSION_GROUPS: usize = 1_000;
/// The number of a rejected user's groups that fit on the sign-in page.
const MAX_LISTED_GROUPS: usize = 10;

/// The grants of each group. Names are case-sensitive, because some providers let users create `Admins` beside `admins`.
pub(super) struct GroupMap(BTreeMap<String, GrantList>);

/// One grant, or a list of grants.
struct GrantList(Vec<UserGrant>);

/// A grant that a person can have.
struct UserGrant(TeamRole);

impl UserGrant {
    fn parse_text(text: &str) -> Result<Self, String> {
        let quoted_text = quote_value(text);
        if text.matches(':').count() > 1 && text.contains([',', ' ']) {
            return Err(format!(
                "invalid grant {quoted_text}: write several grants as a list, such as [deploy:sales, read:*]"
            ));
        }
        // YAML ends an unquoted value at a colon that precedes a space, which leaves only the role.
        if text.contains(": ") || text.parse::<Role>().is_ok() {
            return Err(format!(
                "invalid grant {quoted_text}: expected ROLE:TEAM or ROLE:*, with no space after the colon"
            ));
        }
        match text.parse()? {
            TeamRole { role: Role::Worker, .. } => {
                Err("the role worker is only for tokens: use read, operate, deploy or admin".into())
            }
            TeamRole { role: Role::Admin, team: Some(team) } => Err(format!(
                "the role admin cannot be limited to a team: use admin:* or deploy:{team}"
            )),
            team_role => Ok(Self(team_role)),
        }
    }
}

impl<'de> Deserialize<'de> for UserGrant {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(UserGrantVisitor)
    }
}

struct UserGrantVisitor;

impl Visitor<'_> for UserGrantVisitor {
    type Value = UserGrant;

    /// YAML parses the list item `deploy: sales` as a mapping.
    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a grant with no space after the colon, such as deploy:sales")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<UserGrant, E> {
        UserGrant::parse_text(text).map_err(E::custom)
    }
}

impl<'de> Deserialize<'de> for GrantList {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(GrantListVisitor)
    }
}

struct GrantListVisitor;

impl<'de> Visitor<'de> for GrantListVisitor {
    type Value = GrantList;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a grant, such as deploy:sales, or a list of grants")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<GrantList, E> {
        Ok(GrantList(vec![UserGrant::parse_text(text).map_err(E::custom)?]))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<GrantList, A::Error> {
        let grants = Vec::<UserGrant>::deserialize(SeqAccessDeserializer::new(items))?;
        if grants.len() > 1 && grants.iter().any(|grant| grant.0.role == Role::Admin) {
            return Err(de::Error::custom(
                "admin:* includes every other grant, so it cannot be in a list with others: remove either admin:* or the other grants",
            ));
        }
        Ok(GrantList(grants))
    }
}

/// Returns the kind of `character`, if it resembles YAML syntax between `before` and `after` but is parsed as part of a name.
fn classify_lookalike(before: &str, character: char, after: &str) -> Option<&'static str> {
    let is_inside_name =
        before.ends_with(char::is_alphanumeric) && after.starts_with(char::is_alphanumeric);
    let starts_value =
        matches!(before.trim(), "" | "-") || before.trim().ends_with([':', '[', ',']);
    match character {
        '\u{2018}'..='\u{201f}' if starts_value => Some("curly quote"),
        _ if is_inside_name => None,
        '\u{a0}' | '\u{2007}' | '\u{202f}' => Some("no-break space"),
        '\u{200b}' | '\u{2060}' | '\u{feff}' => Some("zero-width space"),
        _ => character.is_whitespace().then_some("non-ASCII space"),
    }
}

/// Rejects the characters that a word processor substitutes for quotes and spaces, because no user's group would match the name.
fn reject_lookalikes(text: &str) -> Result<(), String> {
    for (line_number, line) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
        let content = line.split(" #").next().filter(|content| !content.starts_with('#'));
        let content = content.unwrap_or_default();
        for (index, character) in content.char_indices().filter(|(_, each)| !each.is_ascii()) {
            let (before, after) = (&content[..index], &content[index + character.len_utf8()..]);
            if let Some(kind) = classify_lookalike(before, character, after) {
                let (code, column) = (u32::from(character), before.chars().count() + 1);
                return Err(format!(
                    "{kind} (U+{code:04X}) at line {line_number}, column {column}: remove it, or replace it with its ASCII form; if a group's name has it, write \\u{code:04X} inside double quotes"
                ));
            }
        }
    }
    Ok(())
}

impl GroupMap {
    pub fn parse_yaml(text: &str) -> Result<Self, String> {
        reject_lookalikes(text)?;
        let groups: Option<_> = serde_saphyr::from_str(text).map_err(|error| {
            error.without_snippet().render_with_formatter(&UserMessageFormatter)
        })?;
        Ok(Self(groups.unwrap_or_default()))
    }

    pub fn has_grants(&self) -> bool {
        self.0.values().any(|list| !list.0.is_empty())
    }

    /// Lists the teams that a grant names.
    pub fn list_teams(&self) -> BTreeSet<&Team> {
        self.0.values().flat_map(|list| &list.0).filter_map(|grant| grant.0.team.as_ref()).collect()
    }

    /// Combines the grants of `groups`, omitting each grant that another includes.
    pub fn build_grant(&self, user: &str, groups: &[String]) -> Result<Grant, GrantError> {
        let mut highest_roles = BTreeMap::new();
        let grants = groups.iter().filter_map(|group| self.0.get(group)).flat_map(|list| &list.0);
        for UserGrant(TeamRole { role, team }) in grants {
            let highest_role = highest_roles.entry(team).or_insert(*role);
            *highest_role = (*highest_role).max(*role);
        }
        let all_teams_role = highest_roles.get(&None).copied();
        let team_roles = highest_roles
            .into_iter()
            .filter(|&(team, role)| team.is_none() || Some(role) > all_teams_role)
            .map(|(team, role)| TeamRole { role, team: team.clone() });
        Grant::from_team_roles(user, team_roles.collect())
    }

    /// Returns those of `groups` that the file lists. Fails unless they give `user` a valid grant.
    pub fn select_mapped_groups(
        &self,
        user: &str,
        groups: &[String],
    ) -> Result<Vec<String>, ApiError> {
        let mapped_groups = groups.iter().filter(|&group| self.0.contains_key(group)).cloned();
        let mapped_groups = Vec::from_iter(BTreeSet::from_iter(mapped_groups));
        let message = match (self.build_grant(user, &mapped_groups), mapped_groups.len()) {
            (Ok(_), ..=MAX_SESSION_GROUPS) => return Ok(mapped_groups),
            (Ok(_), group_count) => format!(
                "{user} is in {group_count} groups that have access, but the limit is {MAX_SESSION_GROUPS}. Ask an administrator to merge them."
            ),
            (Err(GrantError::InvalidCount(0)), _) => format!(
                "{user} is in no group that has access. {} Contact an administrator.",
                self.describe_groups(groups)
            ),
            (Err(error), _) => format!(
                "The groups of {user} have too many grants ({error}). Ask an administrator for one grant for all teams."
            ),
        };
        Err(ApiError::from_forbidden(message))
    }

    fn describe_groups(&self, groups: &[String]) -> String {
        let names = groups.iter().take(MAX_LISTED_GROUPS).map(|group| quote_value(group));
        let separator = match groups.len() {
            0 => "",
            1..=MAX_LISTED_GROUPS => ": ",
            _ => ", including ",
        };
        let (count, names) =
            (format_count(groups.len(), "group"), Vec::from_iter(names).join(", "));
        let case_mismatch = self.describe_case_mismatch(groups).unwrap_or_default();
        format!("The identity provider reports {count}{separator}{names}.{case_mismatch}")
    }

    fn describe_case_mismatch(&self, groups: &[String]) -> Option<String> {
        let listed_names =
            BTreeMap::from_iter(self.0.keys().map(|name| (name.to_lowercase(), name)));
        groups.iter().filter(|&group| !self.0.contains_key(group)).find_map(|group| {
            let listed_name = listed_names.get(&group.to_lowercase())?;
            Some(format!(
                " The groups file lists {}, but names are case-sensitive, so it must list {}.",
                quote_value(listed_name),
                quote_value(group)
            ))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list_groups(names: &str) -> Vec<String> {
        names.split_whitespace().map(Into::into).collect()
    }

    #[test]
    fn parses_grants_and_omits_redundant_ones() {
        let yaml = "a: Deploy:sales\r\n1234: [read:*, read:sales]\r\n/b:\r\n  - operate:ops\r\nno: admin:*\r\n";
        let map = GroupMap::parse_yaml(yaml).unwrap();
        for (groups, expected) in [
            ("a other", "deploy:sales"),
            ("1234", "read:*"),
            ("a 1234 /b", "deploy:sales operate:ops read:*"),
            ("a no", "admin:*"),
        ] {
            let grant = map.build_grant("user:a", &list_groups(groups)).unwrap();
            assert_eq!(grant.format_team_roles(), expected);
        }
        for yaml in ["", "# a: read:*\n"] {
            assert!(GroupMap::parse_yaml(yaml).unwrap().0.is_empty());
        }
    }

    #[test]
    fn accepts_lookalike_in_comment_inside_name_or_escaped() {
        let yaml = "# “a”\u{a0}\nd’a: read:* # “a”\na\u{a0}b: read:*\n\"\\u201Cc\": read:*\n";
        let names = Vec::from_iter(GroupMap::parse_yaml(yaml).unwrap().0.into_keys());
        assert_eq!(names, ["a\u{a0}b", "d’a", "“c"]);
    }

    #[test]
    fn reports_line_and_cause_of_invalid_entry() {
        for (entry, expected) in [
            ("b: deploy", "expected ROLE:TEAM"),
            ("b: [owner:sales]", "`owner` is not one of"),
            ("b: operate: *", "no space after the colon"),
            ("b: 'operate: *'", "no space after the colon"),
            ("b: [operate: sales]", "no space after the colon"),
            ("b: read:sales, operate:finance", "write several grants as a list"),
            ("b: [admin:*, read:sales]", "remove either admin:* or the other grants"),
            ("b: worker:*", "only for tokens"),
            ("b: admin:sales", "use admin:* or deploy:sales"),
            ("b: { deploy: sales }", "a grant, such as deploy:sales"),
            ("b:", "a grant, such as deploy:sales"),
            ("a: read:sales", "duplicate"),
            ("“b”: read:*", "curly quote (U+201C) at line 2, column 1"),
            ("b: [‘read:*’]", "curly quote (U+2018)"),
            ("\u{a0}b: read:*", "no-break space (U+00A0)"),
            ("b\u{a0}: read:*", "no-break space (U+00A0)"),
            ("b:\u{a0}read:*", "no-break space (U+00A0) at line 2, column 3"),
            ("\u{200b}b: read:*", "zero-width space (U+200B)"),
        ] {
            let error = GroupMap::parse_yaml(&format!("a: read:*\n{entry}\n")).err().unwrap();
            assert!(error.contains(expected) && error.contains("line 2"), "{entry}: {error}");
        }
    }

    #[test]
    fn explains_why_user_is_rejected() {
        let names = |count| String::from_iter((0..count).map(|index| format!("g{index} ")));
        let describe_result = |format_grant: fn(usize) -> String, groups: &str| {
            let entries = (0..=MAX_SESSION_GROUPS).map(|n| format!("g{n}: {}\n", format_grant(n)));
            let map = GroupMap::parse_yaml(&String::from_iter(entries)).unwrap();
            let result = map.select_mapped_groups("user:a", &list_groups(groups));
            result.map_or_else(
                |error| error.to_string(),
                |groups| format!("accepted {}", groups.len()),
            )
        };
        for (groups, expected) in [
            ("", "reports 0 groups."),
            ("x y", "reports 2 groups: `x`, `y`."),
            (
                "x G1",
                "`x`, `G1`. The groups file lists `g1`, but names are case-sensitive, so it must list `G1`.",
            ),
            (&names(MAX_SESSION_GROUPS), "accepted 1000"),
            (&names(MAX_SESSION_GROUPS + 1), "Ask an administrator to merge them."),
        ] {
            let result = describe_result(|_| "read:*".into(), groups);
            assert!(result.contains(expected), "{result}");
        }
        let result = describe_result(|index| format!("read:team{index}"), &names(65));
        assert!(result.contains("too many grants"), "{result}");
    }

    #[test]
    fn permits_exactly_what_some_group_permits() {
        const ROLES: [Role; 4] = [Role::Read, Role::Operate, Role::Deploy, Role::Admin];
        let mut rng = fastrand::Rng::with_seed(1);
        let teams: [Team; 3] = ["a", "b", "c"].map(|team| team.parse().unwrap());
        for _ in 0..300 {
            let grants = Vec::from_iter((0..rng.usize(1..6)).map(|_| {
                let role = ROLES[rng.usize(..ROLES.len())];
                let team = teams.get(rng.usize(..=teams.len())).filter(|_| role != Role::Admin);
                TeamRole { role, team: team.cloned() }
            }));
            let groups = Vec::from_iter((0..grants.len()).map(|index| format!("g{index}")));
            let entries = groups.iter().zip(&grants).map(|(name, it)| format!("{name}: {it}\n"));
            let map = GroupMap::parse_yaml(&String::from_iter(entries)).unwrap();
            let combined = map.build_grant("user:a", &groups).unwrap();
            for (role, team) in ROLES.iter().flat_map(|&role| teams.each_ref().map(|t| (role, t))) {
                let expected = grants.iter().any(|grant| {
                    grant.role.includes_role(role) && grant.team.as_ref().is_none_or(|t| t == team)
                });
                assert_eq!(combined.get_scope(role).contains_team(team), expected, "{grants:?}");
            }
        }
    }
}
