use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stagger_model::NotificationFormat;

/// The result of sending a test notification to one destination.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct TestNotificationResult {
    pub format: NotificationFormat,
    /// A host, an e-mail address or the name of a secret.
    pub destination: String,
    /// Null if the destination accepted the notification.
    pub error: Option<String>,
}
