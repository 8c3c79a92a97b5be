//! Finds the passwords in the URLs of a variable's value.
//!
//! A URL parser does not serve here: it normalizes the password, and rejects lists of URLs, JDBC URLs and unescaped `/` or `#`.

use percent_encoding::percent_decode_str;

use super::redactor::{MIN_DISTINCTIVE_BYTES, MaskPattern};

/// A password, with the text that must surround it to identify it.
pub(super) struct UrlPassword {
    prefix: String,
    password: String,
    suffix: &'static str,
}

impl UrlPassword {
    pub fn to_mask_pattern(&self) -> MaskPattern {
        MaskPattern::new(&self.prefix, &self.password, self.suffix)
    }

    /// Returns whether `text` contains the password. A short password is ignored, because it may occur by coincidence.
    pub fn is_disclosed_by(&self, text: &str) -> bool {
        self.password.len() >= MIN_DISTINCTIVE_BYTES
            && text.contains(&[&self.prefix, &self.password, self.suffix].concat())
    }
}

/// Finds each `scheme://user:PASSWORD@host`, and each query parameter whose name satisfies `is_credential_name`.
pub(super) fn find_url_passwords(
    text: &str,
    is_credential_name: impl Fn(&str) -> bool,
) -> Vec<UrlPassword> {
    let mut passwords = Vec::new();
    let urls =
        text.split_whitespace().flat_map(|word| word.split("://").zip(word.split("://").skip(1)));
    for (preceding_text, url) in urls {
        let is_delimiter = |character: char| !character.is_alphanumeric() && character != '+';
        let scheme = preceding_text.rsplit(is_delimiter).next().unwrap_or_default();
        let (user, user_password) = find_user_and_password(url).unwrap_or_default();
        let mut add_password = |prefix: &str, password: &str, suffix| {
            let decoded_password = percent_decode_str(password).decode_utf8_lossy();
            for form in [password, &decoded_password].into_iter().filter(|form| !form.is_empty()) {
                // Masking a password everywhere would reveal it if it is also a name, as short passwords often are.
                let is_distinctive = form.len() >= MIN_DISTINCTIVE_BYTES
                    && !user.contains(form)
                    && !scheme.contains(form);
                let (prefix, suffix) = if is_distinctive { ("", "") } else { (prefix, suffix) };
                passwords.push(UrlPassword {
                    prefix: prefix.into(),
                    password: form.into(),
                    suffix,
                });
            }
        };
        add_password(&format!("{user}:"), user_password, "@");
        for (name, value) in
            url.split(['?', '&', ';']).skip(1).filter_map(|pair| pair.split_once('='))
        {
            if is_credential_name(name) {
                add_password(&format!("{name}="), value, "");
            }
        }
    }
    passwords
}

/// `url` is the text after `://`.
fn find_user_and_password(url: &str) -> Option<(&str, &str)> {
    let (user, remainder) = url.split_once(':').filter(|(user, _)| !user.contains(['/', '?']))?;
    // The password ends at the last `@` before the path or the query, either of which can contain another `@`.
    let first_at_index = remainder.find('@')?;
    let path_index = remainder[first_at_index..].find(['/', '?', ';']);
    let authority = path_index.map_or(remainder, |index| &remainder[..first_at_index + index]);
    let (password, _host) = authority.rsplit_once('@')?;
    let is_port =
        password.split_once(['/', '?', ';']).is_some_and(|(port, _)| port.parse::<u16>().is_ok());
    (!is_port).then_some((user, password))
}

#[cfg(test)]
mod tests {
    use super::super::redactor::SecretRedactor;
    use super::*;

    fn redact_text(variable_value: &str, text: &str) -> String {
        let passwords = find_url_passwords(variable_value, |name| name == "password");
        SecretRedactor::new(passwords.iter().map(UrlPassword::to_mask_pattern)).redact_text(text)
    }

    #[test]
    fn masks_only_passwords_in_urls() {
        for (url, expected) in [
            ("postgres://app:app@db/app?user=a@b", "postgres://app:***@db/app?user=a@b"),
            ("pg://postgres:postgres@h/postgres", "pg://postgres:***@h/postgres"),
            ("postgresql://app:postgres@h/postgres", "postgresql://app:***@h/postgres"),
            ("redis://:s3cret@cache:6379", "redis://:***@cache:6379"),
            ("amqp://me@example.com:a/b#c@d@mq/x", "amqp://me@example.com:***@mq/x"),
            ("nats://a:one@n1,nats://a:two@n2", "nats://a:***@n1,nats://a:***@n2"),
            (
                "-Durl=jdbc:mysql://db:3306/x?password=x&a=x -v",
                "-Durl=jdbc:mysql://db:3306/x?password=***&a=x -v",
            ),
            ("https://example.com:8443/@scope/a", "https://example.com:8443/@scope/a"),
            ("ssh://git@example.com:22/a ftp://a:@b", "ssh://git@example.com:22/a ftp://a:@b"),
        ] {
            assert_eq!(redact_text(url, url), expected);
        }
    }

    #[test]
    fn masks_long_password_outside_its_url_in_both_encodings() {
        let masked_text = redact_text("postgres://app:p%40ssword1@db", "p%40ssword1 p@ssword1");
        assert_eq!(masked_text, "*** ***");
    }
}
