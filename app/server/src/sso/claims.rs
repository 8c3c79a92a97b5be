//! Reads a user's name and groups from verified claims.

use serde_json::Value;
use stagger_model::text::quote_value;

use crate::error::ApiError;

/// The name of a token contains neither `:` nor `@`, so it equals neither a name with this prefix nor an email address.
const USER_NAME_PREFIX: &str = "user:";
/// The limit that OpenID Connect specifies.
const MAX_SUBJECT_BYTES: usize = 255;
/// Allows the longest subject, and the longest email address.
const MAX_USER_NAME_BYTES: usize = USER_NAME_PREFIX.len() + MAX_SUBJECT_BYTES;

pub struct ClaimNames {
    /// The claim that names the user, or `None` for the verified email address, or else the subject.
    pub user_name: Option<String>,
    pub groups: String,
}

/// `name` is the name of a claim, which may contain dots, or a dot-separated path such as `realm_access.roles`.
fn find_claim<'a>(claims: &'a Value, name: &str) -> Option<&'a Value> {
    let follow_path = || name.split('.').try_fold(claims, |value, key| value.get(key));
    claims.get(name).or_else(follow_path).filter(|value| !value.is_null())
}

impl ClaimNames {
    pub(super) fn has_name_and_groups(&self, claims: &Value) -> bool {
        self.find_user_name(claims, std::slice::from_ref(claims)).is_some()
            && find_claim(claims, &self.groups).is_some()
    }

    /// Reads the name from `claims`, which is one of `claim_sets`.
    fn find_user_name(&self, claims: &Value, claim_sets: &[Value]) -> Option<String> {
        match self.user_name.as_deref() {
            None | Some("email")
                if is_reported_unverified(claims["email"].as_str()?, claim_sets) =>
            {
                None
            }
            None => {
                // The `email_verified` of another set may describe another address.
                let email =
                    claims["email"].as_str().filter(|_| claims["email_verified"] == true)?;
                (email.contains('@') && !email.contains(':')).then(|| email.into())
            }
            Some(claim) => format_user_name(find_claim(claims, claim)?),
        }
    }

    /// `claim_sets` starts with the claims of the ID token.
    pub(super) fn read_user_name(&self, claim_sets: &[Value]) -> Result<String, ApiError> {
        let name = claim_sets.iter().find_map(|claims| self.find_user_name(claims, claim_sets));
        let name = match self.user_name {
            Some(_) => name,
            None => name.or_else(|| format_user_name(&claim_sets.first()?["sub"])),
        };
        let name = name.ok_or_else(|| {
            ApiError::from_forbidden(format!(
                "The identity provider sent no verified claim `{}`, which names the user. Ask an administrator to add it.",
                self.user_name.as_deref().unwrap_or("sub")
            ))
        })?;
        if name.len() > MAX_USER_NAME_BYTES || name.contains(is_unprintable) {
            return Err(ApiError::from_forbidden(format!(
                "The user name {} has more than {MAX_USER_NAME_BYTES} bytes or an unprintable character. Ask an administrator to change it.",
                quote_value(&name.escape_debug().to_string())
            )));
        }
        Ok(name)
    }

    pub(super) fn read_groups(
        &self,
        user: &str,
        claim_sets: &[Value],
    ) -> Result<Vec<String>, ApiError> {
        let claim = &self.groups;
        // Microsoft Entra ID replaces a long list of groups with a reference to its own API.
        let is_distributed = |claims: &Value| claims["_claim_names"].get(claim).is_some();
        let problem = match claim_sets.iter().find_map(|claims| find_claim(claims, claim)) {
            Some(Value::String(group)) => return Ok(vec![group.clone()]),
            Some(groups) => match serde_json::from_value(groups.clone()) {
                Ok(groups) => return Ok(groups),
                Err(_) => format!("its claim `{claim}` is not a list of strings"),
            },
            None if claim_sets.iter().any(is_distributed) => {
                "it omits the groups of a user who has too many".into()
            }
            None => format!("it sent no claim `{claim}`"),
        };
        Err(ApiError::from_forbidden(format!(
            "{user} has no access, because the identity provider reports no groups: {problem}. Ask an administrator for access."
        )))
    }
}

/// Returns true if a set has `email_verified: false`, and names no other address than `email`.
fn is_reported_unverified(email: &str, claim_sets: &[Value]) -> bool {
    claim_sets.iter().any(|claims| {
        claims["email_verified"] == false
            && claims["email"].as_str().is_none_or(|other| other.eq_ignore_ascii_case(email))
    })
}

/// `claim_sets` starts with the claims of the ID token.
pub(super) fn read_subject(claim_sets: &[Value]) -> Result<String, ApiError> {
    let subject = claim_sets.first().and_then(|claims| claims["sub"].as_str());
    let subject = subject.filter(|subject| (1..=MAX_SUBJECT_BYTES).contains(&subject.len()));
    subject.map(Into::into).ok_or_else(|| {
        ApiError::from_forbidden(format!(
            "The identity provider's claim `sub` is empty or has more than {MAX_SUBJECT_BYTES} bytes. Ask an administrator to change it."
        ))
    })
}

/// Includes the zero-width and bidirectional characters, with which a name could resemble another.
fn is_unprintable(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{ad}' | '\u{61c}' | '\u{180e}' | '\u{feff}')
        || matches!(character, '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}')
        || matches!(character, '\u{2060}'..='\u{206f}' | '\u{e0000}'..='\u{e007f}')
}

fn format_user_name(claim: &Value) -> Option<String> {
    claim.as_str().filter(|name| !name.is_empty()).map(|name| format!("{USER_NAME_PREFIX}{name}"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read_name(claim: Option<&str>, claim_sets: &[Value]) -> Option<String> {
        let names = ClaimNames { user_name: claim.map(Into::into), groups: "groups".into() };
        names.read_user_name(claim_sets).ok()
    }

    #[test]
    fn uses_email_only_if_verified() {
        for (claim, email, is_verified, expected) in [
            (None, "a@example.com", json!(true), Some("a@example.com")),
            (None, "a@example.com", json!(false), Some("user:root")),
            (None, "a@example.com", json!(null), Some("user:root")),
            (None, "ci", json!(true), Some("user:root")),
            (None, "user:a@example.com", json!(true), Some("user:root")),
            (Some("email"), "a@example.com", json!(null), Some("user:a@example.com")),
            (Some("email"), "a@example.com", json!(false), None),
            (Some("upn"), "a@example.com", json!(true), None),
        ] {
            let claims = json!({ "sub": "root", "email": email, "email_verified": is_verified });
            assert_eq!(read_name(claim, &[claims]).as_deref(), expected, "{claim:?} {email}");
        }
        let id_claims = json!({ "sub": "1", "email": "unverified@example.com" });
        let user_info = json!({ "email": "a@example.com", "email_verified": true });
        assert_eq!(read_name(None, &[id_claims, user_info]).unwrap(), "a@example.com");
    }

    #[test]
    fn rejects_email_that_any_claim_set_reports_as_unverified() {
        let address = json!({ "email": "a@example.com" });
        for (report, expected) in [
            (json!({ "email": "A@example.com", "email_verified": false }), None),
            (json!({ "email_verified": false }), None),
            (
                json!({ "email": "b@example.com", "email_verified": false }),
                Some("user:a@example.com"),
            ),
        ] {
            for claim_sets in [[report.clone(), address.clone()], [address.clone(), report]] {
                assert_eq!(
                    read_name(Some("email"), &claim_sets).as_deref(),
                    expected,
                    "{claim_sets:?}"
                );
            }
        }
        let claim_sets = [false, true].map(|is_verified| json!({ "sub": "1", "email": "a@example.com", "email_verified": is_verified }));
        assert_eq!(read_name(None, &claim_sets).unwrap(), "user:1");
    }

    #[test]
    fn rejects_empty_and_long_subjects() {
        let is_accepted = |length| read_subject(&[json!({ "sub": "a".repeat(length) })]).is_ok();
        assert_eq!([0, 255, 256].map(is_accepted), [false, true, false]);
    }

    #[test]
    fn rejects_unprintable_and_long_names() {
        let is_accepted = |name: &str| read_name(Some("upn"), &[json!({ "upn": name })]).is_some();
        for name in ["CORP\\analyst", "l'opérateur", "e\u{301} 分析", &"a".repeat(255)] {
            assert!(is_accepted(name), "{name}");
        }
        for name in ["", "a\nroot", "\u{202e}toor", "a\u{200b}", &"a".repeat(256)] {
            assert!(!is_accepted(name), "{name}");
        }
    }

    #[test]
    fn reads_groups_from_list_string_or_path() {
        let claims = json!({
            "list": ["a", "b"], "one": "a", "realm": { "roles": ["a"] }, "https://a.example/g": ["b"],
            "number": [1], "_claim_names": { "many": "src1" },
        });
        for (claim, expected) in [
            ("list", "Ok(\"a b\")"),
            ("one", "Ok(\"a\")"),
            ("realm.roles", "Ok(\"a\")"),
            ("https://a.example/g", "Ok(\"b\")"),
            ("number", "not a list of strings"),
            ("many", "too many"),
            ("absent", "no claim `absent`"),
        ] {
            let names = ClaimNames { user_name: None, groups: claim.into() };
            let groups = names.read_groups("user:a", &[json!({}), claims.clone()]);
            let result = format!("{:?}", groups.map(|groups| groups.join(" ")));
            assert!(result.contains(expected), "{result}");
        }
    }
}
