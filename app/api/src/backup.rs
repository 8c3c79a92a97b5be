//! The parameters of the routes that `stagger backup` uses.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stagger_model::Team;

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct BlobParams {
    pub team: Team,
    /// The blob's SHA-256 digest in hexadecimal, `-`, and its length in bytes.
    pub id: String,
}
