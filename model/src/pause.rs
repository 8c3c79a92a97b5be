//! The origin of a pause of a job or a pool.

use std::sync::Arc;

use minicbor::{Decode, Encode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Timestamp, format};

/// When a job or a pool was paused, by which token or user, and why.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema, Encode, Decode)]
pub struct PauseRecord {
    #[n(0)]
    pub at: Timestamp,
    #[cbor(n(1), with = "format::foreign")]
    pub actor: Arc<str>,
    #[n(2)]
    pub note: Option<Box<str>>,
}

impl PauseRecord {
    /// Returns the text that follows "is paused", such as ` by operator (migration)`.
    pub fn format_suffix(&self, is_actor_visible: bool) -> String {
        let actor = if is_actor_visible { format!(" by {}", self.actor) } else { String::new() };
        actor + &self.note.as_ref().map_or_default(|note| format!(" ({note})"))
    }
}
