//! Repairs the damaged files that a query or a lookup encounters.

use std::collections::BTreeSet;

use stagger_model::HistoryFile;

use crate::snapshot::{QuerySnapshot, RepairCallback};

/// The text that is appended to the description of a damaged file when its repair fails.
pub const UNREPAIRABLE_MESSAGE: &str = "no peer or archive has a valid copy: copy the file from a backup, or delete the file and restart the server to mark it as lost";

/// Repairs each file at most once, so that the retries of one query or lookup terminate.
pub struct FileRepairer<'a> {
    repair: &'a RepairCallback,
    repaired_files: BTreeSet<HistoryFile>,
}

impl<'a> FileRepairer<'a> {
    /// Returns `None` if `snapshot` has no source of valid copies.
    pub fn from_snapshot(snapshot: &'a QuerySnapshot) -> Option<Self> {
        Some(Self { repair: snapshot.repair.as_ref()?, repaired_files: BTreeSet::new() })
    }

    /// Returns whether `file` was replaced with a valid copy.
    pub async fn repair_file(&mut self, file: &HistoryFile) -> bool {
        self.repaired_files.insert(file.clone()) && (self.repair)(file.clone()).await
    }
}
