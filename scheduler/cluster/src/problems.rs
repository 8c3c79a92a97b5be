//! The current problems of a server or of a leader session.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use stagger_model::{Problem, ProblemKind};

/// Bounds the length of `stagger status`, and the log lines that rejected messages can cause.
const MAX_ADDED_PROBLEMS_PER_KIND: usize = 20;

#[derive(Default)]
pub struct ProblemRegistry(Mutex<BTreeMap<ProblemKind, Vec<RegistryEntry>>>);

struct RegistryEntry {
    problem: Problem,
    expires_at: Option<Instant>,
}

impl RegistryEntry {
    fn is_active(&self) -> bool {
        self.expires_at.is_none_or(|at| Instant::now() < at)
    }
}

impl ProblemRegistry {
    /// Replaces the problems of `kind`. Returns whether they differ from the previous ones, so that the caller can log each once.
    pub fn replace_problems(
        &self,
        kind: ProblemKind,
        problems: impl IntoIterator<Item: Into<Problem>>,
    ) -> bool {
        self.replace_entries(kind, problems.into_iter().map(Into::into).collect(), None)
    }

    /// Like [`Self::replace_problems`], and logs `descriptions` if `kind` had no problem. Their text may change without being logged again.
    pub(crate) fn report_problems(
        &self,
        kind: ProblemKind,
        descriptions: impl IntoIterator<Item = String>,
    ) {
        let descriptions = Vec::from_iter(descriptions);
        if !self.list_kinds().contains(&kind) {
            descriptions.iter().for_each(|description| tracing::warn!("{description}"));
        }
        self.replace_problems(kind, descriptions);
    }

    /// Like [`Self::replace_problems`], for an event that has no observable end. The problem is cleared after `ttl`.
    pub fn report_transient_problem(
        &self,
        kind: ProblemKind,
        problem: impl Into<Problem>,
        ttl: Duration,
    ) -> bool {
        self.replace_entries(kind, vec![problem.into()], Some(Instant::now() + ttl))
    }

    /// Lists `problem` for `ttl`, beside the other problems of `kind`. Logs it unless it is already listed.
    pub(crate) fn add_transient_problem(&self, kind: ProblemKind, problem: Problem, ttl: Duration) {
        let (mut entries, expires_at) = (self.0.lock(), Some(Instant::now() + ttl));
        let entries = entries.entry(kind).or_default();
        entries.retain(RegistryEntry::is_active);
        if let Some(entry) = entries.iter_mut().find(|entry| entry.problem == problem) {
            entry.expires_at = expires_at;
        } else if entries.len() < MAX_ADDED_PROBLEMS_PER_KIND {
            tracing::warn!("{}", problem.description);
            entries.push(RegistryEntry { problem, expires_at });
        }
    }

    pub fn clear_problems(&self, kind: ProblemKind) {
        self.0.lock().remove(&kind);
    }

    fn replace_entries(
        &self,
        kind: ProblemKind,
        problems: Vec<Problem>,
        expires_at: Option<Instant>,
    ) -> bool {
        let mut entries = self.0.lock();
        let entries = entries.entry(kind).or_default();
        let has_changed = iter_active_problems(entries).ne(&problems);
        *entries =
            problems.into_iter().map(|problem| RegistryEntry { problem, expires_at }).collect();
        has_changed
    }

    pub(crate) fn list_kinds(&self) -> Vec<ProblemKind> {
        let entries = self.0.lock();
        let active_kinds =
            entries.iter().filter(|(_, entries)| entries.iter().any(RegistryEntry::is_active));
        active_kinds.map(|(&kind, _)| kind).collect()
    }

    pub fn list_problems(&self) -> Vec<Problem> {
        self.0.lock().values().flat_map(|entries| iter_active_problems(entries)).cloned().collect()
    }
}

fn iter_active_problems(entries: &[RegistryEntry]) -> impl Iterator<Item = &Problem> {
    entries.iter().filter(|entry| entry.is_active()).map(|entry| &entry.problem)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn adds_distinct_problems_up_to_limit_and_expires_each_separately() {
        let registry = ProblemRegistry::default();
        let add_problem = |index: usize, ttl| {
            let kind = ProblemKind::WorkerVersionRejected;
            registry.add_transient_problem(kind, index.to_string().into(), ttl);
        };
        for (index, ttl_hours) in [(0, 0), (1, 1), (1, 1), (2, 1)] {
            add_problem(index, Duration::from_hours(ttl_hours));
        }
        assert_eq!(registry.list_problems(), ["1", "2"].map(|text| text.to_owned().into()));
        (0..=MAX_ADDED_PROBLEMS_PER_KIND)
            .for_each(|index| add_problem(index, Duration::from_hours(1)));
        assert_eq!(registry.list_problems().len(), MAX_ADDED_PROBLEMS_PER_KIND);
    }

    #[test]
    fn lists_problems_until_they_are_replaced_or_expire() {
        let (registry, description) = (ProblemRegistry::default(), || "disk full".to_owned());
        assert!(registry.replace_problems(ProblemKind::ArchiveFailing, [description()]));
        assert!(!registry.replace_problems(ProblemKind::ArchiveFailing, [description()]));
        for (kind, ttl) in [
            (ProblemKind::WebhookFailing, Duration::ZERO),
            (ProblemKind::WorkerVersionRejected, Duration::from_hours(1)),
        ] {
            assert!(registry.report_transient_problem(kind, kind.to_string(), ttl));
        }
        assert_eq!(
            registry.list_kinds(),
            [ProblemKind::ArchiveFailing, ProblemKind::WorkerVersionRejected]
        );

        assert!(registry.replace_problems(ProblemKind::ArchiveFailing, None::<String>));
        assert_eq!(registry.list_problems(), ["worker_version_rejected".to_owned().into()]);
    }
}
