use std::collections::HashMap;
use std::io;

use anyhow::Result;
use stagger_api::{AttemptParams, AttemptResponse, RunResponse, TaskResponse, WaitParams};
use stagger_model::text::escape_text_for_terminal;
use stagger_model::{Metadata, TaskState, Timestamp, format_duration, format_item_name};

use super::target::RunSelector;
use crate::connection::ConnectionFlags;
use crate::output::{OutputFlags, OutputFormat, print_line, select_columns, write_table};

const TIMELINE_WIDTH: usize = 30;
/// Limits indentation, so that a long dependency chain does not exceed the terminal width.
const MAX_INDENT_DEPTH: usize = 8;
const MAX_LISTED_FAILURES: usize = 10;

#[derive(clap::Args)]
pub struct ShowRunArgs {
    #[command(flatten)]
    run: RunSelector,
    #[command(flatten)]
    listing: OutputFlags,
    #[command(flatten)]
    connection: ConnectionFlags,
}

impl ShowRunArgs {
    pub async fn show_run(self) -> Result<()> {
        let Self { run, listing, connection } = self;
        let client = connection.create_client()?;
        let launch = run.resolve_launch(&client).await?;
        let tasks = client.list_tasks(&launch).await?;
        if listing.format != OutputFormat::Table {
            return listing.print_rows(
                tasks,
                select_columns![
                    task,
                    needs,
                    state,
                    items,
                    ready_at,
                    started_at,
                    finished_at,
                    reason
                ],
            );
        }
        let RunResponse {
            try_number, state, date, params, queued_at, finished_at, metadata, ..
        } = client.get_run(&launch, &WaitParams::default()).await?;
        let queued_at = Timestamp::from(queued_at);
        let end = finished_at.map_or_else(stagger_system::get_current_time, Timestamp::from);
        let (duration, params) = (
            format_duration(end.get_duration_since(queued_at)),
            params.map(|params| format!(", with {params}")).unwrap_or_default(),
        );
        print_line(escape_text_for_terminal(&format!(
            "{launch}: {state} after {duration} (try {try_number}, for {date}{params})"
        )))?;
        metadata.iter().try_for_each(|metadata| print_metadata("", metadata))?;
        print_line("")?;
        write_table(&mut io::stdout(), &build_timeline_rows(&tasks, queued_at, end))?;

        let failed_tasks = tasks
            .iter()
            .filter(|task| matches!(task.state, TaskState::Failed | TaskState::Unknown));
        let described_tasks = failed_tasks.filter_map(|task| Some((task, task.metadata.as_ref()?)));
        for (TaskResponse { task, .. }, metadata) in described_tasks {
            print_line(format!("\n{task}:"))?;
            print_metadata("  ", metadata)?;
        }

        let filter = AttemptParams {
            try_number: Some(try_number),
            troubled: true,
            limit: Some(MAX_LISTED_FAILURES as u32 + 1),
            ..Default::default()
        };
        let failed_attempts = client.list_attempts(&launch, &filter).await?;
        if !failed_attempts.is_empty() {
            print_line("")?;
        }
        for AttemptResponse { task, item, attempt, worker, reason, .. } in
            failed_attempts.iter().take(MAX_LISTED_FAILURES)
        {
            let item = item
                .as_ref()
                .map(|item| format!("[{}]", format_item_name(item)))
                .unwrap_or_default();
            let worker = worker.as_ref().map(|worker| format!(" on {worker}")).unwrap_or_default();
            let reason = reason.as_deref().unwrap_or_default();
            print_line(escape_text_for_terminal(&format!(
                "{task}{item}, attempt {attempt}{worker}: {reason}"
            )))?;
        }
        if failed_attempts.len() > MAX_LISTED_FAILURES {
            print_line(format!(
                "only the first {MAX_LISTED_FAILURES} unsuccessful attempts of {launch} are listed: query the `attempts` table"
            ))?;
        }
        Ok(())
    }
}

fn print_metadata(indentation: &str, metadata: &Metadata) -> Result<()> {
    let Metadata { description, owner, runbook_url, .. } = metadata;
    let tags = metadata.format_tags().map(Into::into);
    let fields = [("owner", owner), ("tags", &tags), ("runbook", runbook_url)].into_iter();
    let fields = fields.filter_map(|(label, value)| Some(format!("{label}: {}", value.as_ref()?)));
    let description_lines = description.iter().flat_map(|text| text.lines()).map(String::from);
    (description_lines.chain(fields)).try_for_each(|line| {
        print_line(format!("{indentation}{}", escape_text_for_terminal(&line)))
    })
}

/// Returns each task with its depth, as a child of its deepest dependency. `tasks` must be in topological order.
fn sort_tasks_as_tree(tasks: &[TaskResponse]) -> Vec<(&TaskResponse, usize)> {
    let mut nodes_by_name: HashMap<&str, (usize, usize)> = HashMap::new();
    let (mut children, mut stack) = (vec![Vec::new(); tasks.len()], Vec::new());
    for (index, task) in tasks.iter().enumerate() {
        let needs = task.needs.iter().flat_map(|needs| needs.split(", "));
        let parent = needs.filter_map(|dependency| nodes_by_name.get(dependency).copied()).max();
        let node = (parent.map_or(0, |(depth, _)| depth + 1), index);
        nodes_by_name.insert(task.task.as_str(), node);
        parent.map_or(&mut stack, |(_, parent)| &mut children[parent]).push(node);
    }
    stack.reverse();
    std::iter::from_fn(|| {
        let (depth, index) = stack.pop()?;
        stack.extend(children[index].iter().rev());
        Some((&tasks[index], depth))
    })
    .collect()
}

fn format_state(task: &TaskResponse) -> String {
    match (task.state, task.items_skipped) {
        (TaskState::Failed, _) if task.allow_failure => "failed (allowed)".into(),
        (TaskState::Succeeded, Some(count @ 1..)) => format!("succeeded ({count} skipped)"),
        (state, _) => state.to_string(),
    }
}

/// Builds one table row per task. In the timeline column, dots represent waiting time and blocks represent running time.
fn build_timeline_rows(
    tasks: &[TaskResponse],
    start: Timestamp,
    end: Timestamp,
) -> Vec<Vec<String>> {
    let get_column_index = |time: Timestamp| {
        (time.get_duration_since(start).div_duration_f64(end.get_duration_since(start)).min(1.0)
            * (TIMELINE_WIDTH - 1) as f64) as usize
    };
    let mut rows = vec![
        ["task", "needs", "state", "waited", "took", "timeline", "reason"].map(String::from).into(),
    ];
    for (task, depth) in sort_tasks_as_tree(tasks) {
        let needs = task.needs.as_deref().unwrap_or_default();
        let branch = if depth == 0 {
            String::new()
        } else {
            "  ".repeat(depth.min(MAX_INDENT_DEPTH) - 1) + "└─"
        };
        let items = task
            .items
            .zip(task.items_succeeded)
            .map(|(item_count, succeeded_count)| format!(" [{succeeded_count}/{item_count}]"))
            .unwrap_or_default();

        let finished_at = task.finished_at.map_or(end, Timestamp::from);
        let started_at = task.started_at.map(Timestamp::from);
        let waiting = task.ready_at.map(|ready_at| (ready_at.0, started_at.unwrap_or(finished_at)));
        let running = started_at.map(|started_at| (started_at, finished_at));
        let mut timeline = [' '; TIMELINE_WIDTH];
        for ((from, to), symbol) in [(waiting, '·'), (running, '█')]
            .into_iter()
            .filter_map(|(time_range, symbol)| Some((time_range?, symbol)))
        {
            timeline[get_column_index(from)..=get_column_index(to.max(from))].fill(symbol);
        }
        let format_time_range = |time_range: Option<(Timestamp, Timestamp)>| {
            time_range
                .map(|(from, to)| format_duration(to.get_duration_since(from)))
                .unwrap_or_default()
        };
        let (name, reason) =
            (format!("{branch}{}{items}", task.task), task.reason.clone().unwrap_or_default());
        rows.push(vec![
            name,
            needs.into(),
            format_state(task),
            format_time_range(waiting),
            format_time_range(running.filter(|_| task.state != TaskState::Unknown)),
            timeline.iter().collect(),
            reason,
        ]);
    }
    rows
}
