//! Resolves the attempts that own uploaded blobs.

use stagger_model::LaunchName;
use stagger_model::work::AttemptKey;

use super::Engine;

impl Engine {
    /// Returns `None` once the attempt `key` has closed, and therefore accepts no report.
    pub fn find_attempt_launch(&self, key: AttemptKey) -> Option<&LaunchName> {
        self.attempts.get_attempt(key)?;
        Some(&self.runs.get_run(key.run)?.launch)
    }
}
