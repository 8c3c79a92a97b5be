//! Loads the groups file, and reloads it when it changes.

use std::convert::Infallible;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use stagger_cluster::ClusterNode;
use stagger_model::ProblemKind;
use tokio::task::block_in_place;

use super::group_map::GroupMap;

/// The file is polled, because Kubernetes replaces a ConfigMap through a symbolic link, which inotify does not follow.
const POLL_INTERVAL: Duration = Duration::from_secs(2);
/// Allows 10,000 groups.
const MAX_FILE_BYTES: usize = 1024 * 1024;

pub(super) struct GroupsFile {
    path: PathBuf,
    /// The latest valid text, and its parsed form.
    contents: Mutex<(String, Arc<GroupMap>)>,
}

fn read_file(path: &Path) -> Result<String, String> {
    let text = File::open(path).and_then(|file| stagger_jobfile::read_text(file, MAX_FILE_BYTES));
    text.map_err(|error| error.to_string())
}

fn describe_load_error(path: &Path, cause: String) -> String {
    format!("cannot load the groups file {}: {cause}", path.display())
}

impl GroupsFile {
    pub fn load_file(path: PathBuf) -> io::Result<Self> {
        let create_error = |cause| io::Error::other(describe_load_error(&path, cause));
        let text = read_file(&path).map_err(create_error)?;
        let map = GroupMap::parse_yaml(&text).map_err(create_error)?;
        Ok(Self { path, contents: Mutex::new((text, map.into())) })
    }

    pub fn get_map(&self) -> Arc<GroupMap> {
        self.contents.lock().1.clone()
    }

    pub async fn run_reload_loop(&self, node: &ClusterNode) -> Infallible {
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            let problem = block_in_place(|| self.reload_file()).err().map(|cause| {
                format!(
                    "on server {}, {}: the previous contents remain in use until the file is valid",
                    node.get_server_id(),
                    describe_load_error(&self.path, cause)
                )
            });
            if node.problems.replace_problems(ProblemKind::GroupsFileInvalid, problem.clone()) {
                problem.inspect(|problem| tracing::warn!("{problem}"));
            }
        }
    }

    fn reload_file(&self) -> Result<(), String> {
        let text = read_file(&self.path)?;
        if text != self.contents.lock().0 {
            let map = GroupMap::parse_yaml(&text)?;
            *self.contents.lock() = (text, map.into());
            tracing::info!("reloaded the groups file {}", self.path.display());
        }
        Ok(())
    }
}
