/// Suppresses consecutive duplicates of a log message, so that a retried connection logs each failure once.
#[derive(Debug, Default)]
pub struct LogDeduplicator {
    last_message: Option<String>,
}

impl LogDeduplicator {
    /// Returns whether `message` differs from `last_message`, and should therefore be logged.
    pub fn record_message(&mut self, message: &str) -> bool {
        self.last_message.replace(message.into()).as_deref() != Some(message)
    }

    /// Clears `last_message`, and returns whether it was set.
    pub fn clear_message(&mut self) -> bool {
        self.last_message.take().is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn suppresses_only_consecutive_duplicates() {
        let mut deduplicator = LogDeduplicator::default();
        let is_logged = ["a", "a", "b", "a"].map(|message| deduplicator.record_message(message));
        assert_eq!(is_logged, [true, false, true, true]);
        assert!(deduplicator.clear_message());
        assert!(!deduplicator.clear_message());
        assert!(deduplicator.record_message("a"));
    }
}
