//! The bodies of `/session/link` and of `stagger login`, and the query string of `/sessions`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stagger_model::Grant;

/// The page at which `stagger login` starts. Its code is redeemed at the subpath `token`.
pub const CLI_LOGIN_PATH: &str = "/sign-in/cli";

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Link")]
pub struct SignInLinkResponse {
    /// The URL path of the sign-in link, which is valid on any server for one hour.
    pub path: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct UserParams {
    /// The user's name, as in the column `actor` of the table `audit`.
    pub user: Option<String>,
    /// Selects every user, instead of `user`.
    #[serde(default)]
    pub all_users: bool,
}

#[derive(Serialize, Deserialize)]
pub struct LoginCodeBody {
    pub code: String,
    /// The PKCE verifier of the challenge with which the login started.
    pub verifier: String,
}

#[derive(Serialize, Deserialize)]
pub struct LoginResponse {
    pub token: String,
    pub grant: Grant,
}
