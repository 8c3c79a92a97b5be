use std::io;

use stagger_system::run_at_low_priority;

/// Runs `task` at low priority, without blocking the async runtime.
pub async fn run_background_task<T: Send + 'static>(
    task: impl FnOnce() -> T + Send + 'static,
) -> io::Result<T> {
    Ok(tokio::task::spawn_blocking(|| run_at_low_priority(task)).await?)
}
