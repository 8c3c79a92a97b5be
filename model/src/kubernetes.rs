//! Types for tasks that run as Kubernetes Jobs.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::format;
use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};

/// The value of a task's `kubernetes` key. `image`, `requests`, `limits` and the secrets override the first container of `template`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, Encode, Decode)]
pub struct KubernetesSpec {
    #[n(0)]
    pub account: ServiceAccount,
    #[n(1)]
    pub image: Option<Box<str>>,
    #[n(2)]
    pub requests: BTreeMap<String, String>,
    #[n(3)]
    pub limits: BTreeMap<String, String>,
    /// Names of Secrets in the namespace. Each key of each Secret becomes an environment variable.
    #[n(4)]
    pub secrets: Vec<String>,
    /// Maps an environment variable name to a Secret name and a key in that Secret.
    #[n(5)]
    pub secret_keys: BTreeMap<String, (String, String)>,
    /// A `PodTemplateSpec` in JSON.
    #[n(6)]
    pub template: Option<Box<str>>,
    /// The maximum time that an error, such as an image pull failure, may prevent the pod from starting.
    #[n(7)]
    pub start_timeout: Duration,
}

impl Default for KubernetesSpec {
    fn default() -> Self {
        Self {
            account: ServiceAccount {
                namespace: ServiceAccount::DEFAULT.into(),
                name: ServiceAccount::DEFAULT.into(),
            },
            image: None,
            requests: BTreeMap::new(),
            limits: BTreeMap::new(),
            secrets: Vec::new(),
            secret_keys: BTreeMap::new(),
            template: None,
            start_timeout: Duration::from_secs(300),
        }
    }
}

/// A Kubernetes service account. In a worker's allowlist, `name` may be [`Self::ANY`].
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, Encode, Decode,
)]
pub struct ServiceAccount {
    #[cbor(n(0), with = "format::foreign")]
    pub namespace: Arc<str>,
    #[cbor(n(1), with = "format::foreign")]
    pub name: Arc<str>,
}

impl ServiceAccount {
    pub const DEFAULT: &str = "default";
    pub const ANY: &str = "*";

    /// Validates the namespace `name`. No other validation occurs before `name` is interpolated into API URLs.
    pub fn validate_namespace(name: &str) -> Result<(), String> {
        (name.len() <= 63 && is_dns_label(name)).then_some(()).ok_or_else(|| {
            format!(
                "namespace {} must have 1 to 63 lowercase letters, digits or `-`, with no leading or trailing `-`",
                crate::text::quote_value(name)
            )
        })
    }

    /// Validates the name of a service account or a Secret. The error contains `name`.
    pub fn validate_name(name: &str) -> Result<(), String> {
        (name.len() <= 253 && name.split('.').all(is_dns_label)).then_some(()).ok_or_else(|| {
            format!(
                "Kubernetes name {} must have 1 to 253 lowercase letters, digits, `-` or `.`, and each dot-separated label must start and end with a letter or digit",
                crate::text::quote_value(name)
            )
        })
    }

    pub fn covers_account(&self, other: &Self) -> bool {
        self.namespace == other.namespace && (&*self.name == Self::ANY || self.name == other.name)
    }
}

fn is_dns_label(text: &str) -> bool {
    !text.is_empty()
        && text.trim_matches('-') == text
        && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
}

impl std::str::FromStr for ServiceAccount {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (namespace, name) = text.split_once('/').unwrap_or((text, Self::DEFAULT));
        Self::validate_namespace(namespace)?;
        if name != Self::ANY {
            Self::validate_name(name)?;
        }
        Ok(Self { namespace: namespace.into(), name: name.into() })
    }
}

impl fmt::Display for ServiceAccount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_account_by_exact_name_or_namespace_wildcard() {
        let parse_account = |text: &str| text.parse::<ServiceAccount>();
        let is_covered = |allowed_account, requested_account| {
            parse_account(allowed_account)
                .unwrap()
                .covers_account(&parse_account(requested_account).unwrap())
        };
        assert!(is_covered("etl", "etl/default") && is_covered("etl/*", "etl/a.b"));
        assert!(!is_covered("etl", "etl/admin") && !is_covered("etl/*", "web/default"));
        for text in ["", "*", "Etl", "-a", "a/", "a/../b", "a?x=1", "a/b/c"] {
            assert!(parse_account(text).is_err(), "{text}");
        }
    }
}
