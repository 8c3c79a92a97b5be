//! Warns of the destinations in job files to which this server could send nothing.

use std::collections::BTreeMap;
use std::sync::Arc;

use stagger_cluster::ClusterNode;
use stagger_jobfile::JobFileDefinitions;
use stagger_model::{Destination, JobName, NotificationFormat, Team};

use crate::error::ApiError;

/// One cause, such as a missing flag, can affect every destination.
const MAX_WARNINGS: usize = 10;

pub(super) async fn list_destination_warnings(
    node: &ClusterNode,
    definitions: Arc<JobFileDefinitions>,
) -> Result<Vec<String>, ApiError> {
    let mut warnings = Vec::new();
    let Some(sender) = &node.notification_sender else { return Ok(warnings) };
    let destinations = tokio::task::spawn_blocking(move || collect_destinations(&definitions));
    for ((team, destination), job) in destinations.await? {
        let Err(cause) = sender.validate_destination(&team, &destination).await else { continue };
        if warnings.len() == MAX_WARNINGS {
            warnings.push("more destinations in `notify` are unusable, and are not listed".into());
            break;
        }
        let (label, server_id) = (destination.format_label(), node.get_server_id());
        warnings.push(format!("job {job} cannot notify {label}: on server {server_id}, {cause}"));
    }
    Ok(warnings)
}

/// Returns each destination that depends on the server's configuration, with the first job that has it.
fn collect_destinations(
    definitions: &JobFileDefinitions,
) -> BTreeMap<(Team, Destination), JobName> {
    let mut destinations = BTreeMap::new();
    for (job, spec) in &definitions.jobs {
        for destination in spec.iter_destinations() {
            if destination.get_secret_name().is_some()
                || destination.format == NotificationFormat::Email
            {
                let key = (Team::from_job(job), destination.clone());
                destinations.entry(key).or_insert_with(|| job.clone());
            }
        }
    }
    destinations
}
