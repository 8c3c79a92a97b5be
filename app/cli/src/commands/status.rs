use std::io;
use std::time::Duration;

use anyhow::{Result, ensure};
use stagger_api::{ClusterStatus, HistoryStatus, ServerStatus};
use stagger_model::format_duration;
use stagger_model::text::format_count;

use crate::connection::ConnectionFlags;
use crate::output::{OutputFlags, OutputFormat, select_columns, write_table};

#[derive(clap::Args)]
pub struct StatusArgs {
    #[command(flatten)]
    listing: OutputFlags,
    #[command(flatten)]
    connection: ConnectionFlags,
}

impl StatusArgs {
    pub async fn print_status(self) -> Result<()> {
        let status = self.connection.create_client()?.get_status().await?;
        if self.listing.format == OutputFormat::Table {
            write_table(&mut io::stdout(), &build_status_rows(&status))?;
        } else {
            self.listing.print_rows(
                [&status],
                select_columns![
                    server,
                    leader,
                    workers,
                    slots,
                    jobs,
                    failing,
                    queued,
                    running,
                    unknown,
                    problems,
                    cluster_version
                ],
            )?;
        }
        ensure!(
            status.leader.is_some(),
            "server {} reports that the cluster has no leader",
            status.server
        );
        Ok(())
    }
}

fn build_status_rows(status: &ClusterStatus) -> Vec<Vec<String>> {
    let ClusterStatus { workers, slots, jobs, failing, queued, running, unknown, .. } = status;
    let server_rows = status
        .servers
        .iter()
        .map(|server| vec![format!("server {}", server.id), format_server_status(server)]);
    let worker_summary = match status.leader {
        Some(_) => format!("{workers}, with {slots} slots"),
        None => "unknown without a leader".into(),
    };
    let counts = [
        ("workers", worker_summary),
        ("versions", format_versions(status)),
        ("jobs", format!("{jobs}, with {failing} failing")),
        ("runs", format!("{running} running, {queued} queued, {unknown} unknown")),
        ("history", format_history_status(&status.history)),
    ];
    let problems = status.problems.iter().map(|problem| ("problem", problem.clone()));
    let summary_rows = counts.into_iter().chain(problems);
    server_rows.chain(summary_rows.map(|(label, text)| vec![label.into(), text])).collect()
}

fn format_server_status(server: &ServerStatus) -> String {
    let ServerStatus {
        address, role, reachable, format_version, snapshot_index, state_digest, ..
    } = server;
    let details = [
        (!reachable).then(|| "unreachable".into()),
        format_version.map(|version| format!("format {version}")),
        state_digest
            .as_ref()
            .zip(*snapshot_index)
            .map(|(digest, index)| format!("digest {digest} at entry {index}")),
    ];
    details
        .into_iter()
        .flatten()
        .fold(format!("{role} at {address}"), |text, detail| format!("{text}, {detail}"))
}

fn format_versions(status: &ClusterStatus) -> String {
    status.workers_by_format_version.iter().fold(
        format!("the cluster uses format {}", status.cluster_version),
        |text, (version, &count)| {
            format!("{text}; {} on format {version}", format_count(count, "worker"))
        },
    )
}

fn format_history_status(history: &HistoryStatus) -> String {
    let time_range = match (history.expired_through, history.since) {
        (Some(expired_through), _) => format!(", expired up to {expired_through}"),
        (None, Some(since)) => format!(" since {since}"),
        (None, None) => String::new(),
    };
    format!(
        "{} MiB{time_range}; retention limit {} or {} MiB",
        history.bytes.div_ceil(1 << 20),
        format_duration(Duration::from_secs(history.max_age_seconds)),
        history.max_bytes >> 20
    )
}
