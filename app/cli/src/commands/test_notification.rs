use anyhow::{Result, ensure};
use stagger_api::TestNotificationResult;
use stagger_model::JobName;

use crate::connection::ConnectionFlags;
use crate::output::print_line;

#[derive(clap::Args)]
pub struct TestNotificationArgs {
    /// The job whose destinations, and those of its tasks, receive the notification
    job: JobName,
    #[command(flatten)]
    connection: ConnectionFlags,
}

impl TestNotificationArgs {
    pub async fn send_test_notification(self) -> Result<()> {
        let results = self.connection.create_client()?.send_test_notification(&self.job).await?;
        for TestNotificationResult { format, destination, error } in &results {
            print_line(error.clone().unwrap_or_else(|| format!("sent {format} to {destination}")))?;
        }
        let failure_count = results.iter().filter(|result| result.error.is_some()).count();
        ensure!(failure_count == 0, "{failure_count} of {} deliveries failed", results.len());
        Ok(())
    }
}
