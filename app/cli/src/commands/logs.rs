use std::collections::BTreeMap;
use std::io::{self, Write};
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use futures::StreamExt;
use stagger_api::{
    ApiClient, AttemptParams, AttemptResponse, ClientError, LogParams, TaskResponse,
};
use stagger_model::text::{escape_text_for_terminal, format_count};
use stagger_model::{AttemptState, LaunchName, NameParseError, TaskName, TaskState};

use super::target::RunSelector;
use crate::connection::ConnectionFlags;
use crate::output::print_message;

const FOLLOW_INTERVAL: Duration = Duration::from_millis(250);
/// Limits the number of requests, because each log is fetched from its worker.
const MAX_LOG_COUNT: usize = 100;
/// Overlaps the timeouts of requests to a worker that has stopped. Each response in memory can have 16 MiB.
const MAX_CONCURRENT_READS: usize = 8;

#[derive(clap::Args)]
pub struct LogsArgs {
    #[command(flatten)]
    run: RunSelector,
    /// The task whose logs to print, or one of its items as TASK[ITEM] [default: every task]
    task: Option<TaskSelector>,
    /// Print only the log of this item of a task with `for_each`
    #[arg(long)]
    item: Option<String>,
    /// The attempt number [default: the latest attempt]
    #[arg(long, value_name = "N")]
    attempt: Option<u32>,
    /// Stream the logs until the task or run finishes
    #[arg(short, long)]
    follow: bool,
    #[command(flatten)]
    connection: ConnectionFlags,
}

/// `TASK` or `TASK[ITEM]`, as `stagger show` prints it.
#[derive(Clone)]
struct TaskSelector {
    task: TaskName,
    item: Option<String>,
}

impl FromStr for TaskSelector {
    type Err = NameParseError;

    fn from_str(text: &str) -> Result<Self, NameParseError> {
        let (task, item) = match text.strip_suffix(']').and_then(|text| text.split_once('[')) {
            Some((task, item)) => (task.trim_end(), Some(item.into())),
            None => (text, None),
        };
        Ok(Self { task: task.parse()?, item })
    }
}

/// Identifies a log by task name, item index and attempt number.
type LogKey = (TaskName, u32, u32);

fn get_log_key(row: &AttemptResponse) -> LogKey {
    (row.task.clone(), row.item_index.unwrap_or(0), row.attempt)
}

fn format_attempt(AttemptResponse { task, item, attempt, .. }: &AttemptResponse) -> String {
    let item = item.as_deref().map(stagger_model::format_item_name);
    format!("{task}{}, attempt {attempt}", item.map_or_default(|item| format!("[{item}]")))
}

#[derive(Default)]
struct LogProgress {
    printed_bytes: u64,
    is_complete: bool,
    /// Whether the latest read failed.
    is_unavailable: bool,
}

struct LogPrinter<'a> {
    client: &'a ApiClient,
    launch: &'a LaunchName,
    logs: BTreeMap<LogKey, LogProgress>,
    last_log_key: Option<LogKey>,
}

impl LogsArgs {
    pub async fn print_logs(self) -> Result<()> {
        let Self { run, task, item, attempt: attempt_number, follow, connection } = self;
        let (task, item) = match (task, item) {
            (Some(TaskSelector { task, item: Some(item) }), Some(_)) => {
                bail!("`{task}[{item}]` already selects an item: omit --item")
            }
            (Some(selector), item) => (Some(selector.task), selector.item.or(item)),
            (None, item) => (None, item),
        };
        let client = &connection.create_client()?;
        let launch = run.resolve_launch(client).await?;
        let mut printer =
            LogPrinter { client, launch: &launch, logs: BTreeMap::new(), last_log_key: None };
        let attempt_filter =
            AttemptParams { task: task.clone(), item: item.clone(), ..Default::default() };
        let (tasks, attempts) = loop {
            // Read the task states before the logs, so that the logs are complete if the states are terminal.
            let mut tasks = client.list_tasks(&launch).await?;
            tasks.retain(|row| task.as_ref().is_none_or(|task| *task == row.task));
            ensure!(
                !tasks.is_empty(),
                "task `{}` not found in {launch}: list tasks with `stagger show {launch}`",
                task.as_ref().map_or("", TaskName::as_str)
            );
            // A task that restarted in a later try has discarded the results of its earlier attempts.
            let first_tries =
                BTreeMap::from_iter(tasks.iter().map(|row| (&row.task, row.first_try)));
            let mut attempts = client.list_attempts(&launch, &attempt_filter).await?;
            attempts.retain(|row| {
                let is_selected = match attempt_number {
                    Some(attempt_number) => attempt_number == row.attempt,
                    None => first_tries
                        .get(&row.task)
                        .is_some_and(|&first_try| row.try_number >= first_try),
                };
                is_selected && row.worker.is_some()
            });
            printer.print_latest_logs(&attempts, tasks.len() > 1, follow).await?;

            let has_unknown_task = tasks.iter().any(|task| task.state == TaskState::Unknown);
            let may_write_logs = |task: &TaskResponse| match task.state {
                TaskState::Queued | TaskState::Running => true,
                TaskState::Waiting => !has_unknown_task,
                _ => false,
            };
            if !(follow && tasks.iter().any(may_write_logs)) {
                break (tasks, attempts);
            }
            tokio::time::sleep(FOLLOW_INTERVAL).await;
        };

        let unavailable_count = printer.logs.values().filter(|log| log.is_unavailable).count();
        ensure!(
            unavailable_count == 0,
            "cannot read {unavailable_count} of {} of {launch}",
            format_count(printer.logs.len(), "log")
        );
        if printer.last_log_key.is_none() {
            ensure!(
                !attempts.is_empty() || (item.is_none() && attempt_number.is_none()),
                "no started attempt of {launch} matches --item {} and --attempt {}: see `stagger show {launch}`",
                item.as_deref().unwrap_or("(any)"),
                attempt_number.map_or_else(|| "(latest)".to_string(), |number| number.to_string())
            );
            let unsuccessful_task = tasks.iter().find(|task| task.state != TaskState::Succeeded);
            let TaskResponse { task, state, reason, .. } = unsuccessful_task.unwrap_or(&tasks[0]);
            print_message(escape_text_for_terminal(&format!(
                "no log output; {task}: {state}{}",
                reason.as_ref().map_or_default(|reason| format!(", {reason}"))
            )));
        }
        Ok(())
    }
}

impl LogPrinter<'_> {
    /// Prints the new output of each item's latest attempt, and of the earlier attempts that are partly printed.
    async fn print_latest_logs(
        &mut self,
        attempts: &[AttemptResponse],
        has_multiple_tasks: bool,
        follow: bool,
    ) -> Result<()> {
        let (client, launch) = (self.client, self.launch);
        let mut latest_numbers = BTreeMap::new();
        for row in attempts {
            let latest_number = latest_numbers.entry((&row.task, &row.item)).or_insert(row.attempt);
            *latest_number = row.attempt.max(*latest_number);
        }
        let select_read = |row| match self.logs.get(&get_log_key(row)) {
            Some(log) => (!log.is_complete).then_some((row, log.printed_bytes)),
            None => (latest_numbers[&(&row.task, &row.item)] == row.attempt).then_some((row, 0)),
        };
        let reads: Vec<(&AttemptResponse, u64)> = attempts.iter().filter_map(select_read).collect();
        ensure!(
            follow || reads.len() <= MAX_LOG_COUNT,
            "{launch} has {} logs, which exceeds the limit of {MAX_LOG_COUNT}: select one with a task name and --item",
            reads.len()
        );
        let requests = reads.into_iter().map(|(row, offset)| async move {
            let (task, item_index, attempt) = get_log_key(row);
            let params = LogParams { task: Some(task), item_index, attempt, offset };
            (row, client.read_log(launch, &params).await.map(Vec::from))
        });
        let mut responses = futures::stream::iter(requests).buffered(MAX_CONCURRENT_READS);
        while let Some((row, result)) = responses.next().await {
            self.print_log(row, result, has_multiple_tasks || latest_numbers.len() > 1)?;
        }
        Ok(())
    }

    /// Prints the `result` of reading the log of `row`. An error that concerns only that log does not end the command.
    fn print_log(
        &mut self,
        row: &AttemptResponse,
        result: Result<Vec<u8>, ClientError>,
        has_multiple_logs: bool,
    ) -> Result<()> {
        let key = get_log_key(row);
        let log = self.logs.entry(key.clone()).or_default();
        log.is_complete = row.state != AttemptState::Running;
        let print_error = |text: String| {
            print_message(escape_text_for_terminal(&format!("{}: {text}", format_attempt(row))))
        };
        let output = match (result, &row.output_tail) {
            (Ok(output), _) => output,
            (Err(error), Some(tail)) if log.printed_bytes == 0 => {
                print_error(format!("{error}; printing the log tail stored in history"));
                tail.clone().into()
            }
            (Err(error), _) if error.is_gone() => {
                if !std::mem::replace(&mut log.is_unavailable, true) {
                    print_error(error.to_string());
                }
                return Ok(());
            }
            (Err(error), _) => return Err(error.into()),
        };
        log.is_unavailable = false;
        log.printed_bytes += output.len() as u64;
        if output.is_empty() {
            return Ok(());
        }
        let previous_key = self.last_log_key.replace(key.clone());
        if previous_key != Some(key) && (has_multiple_logs || self.logs.len() > 1) {
            print_message(escape_text_for_terminal(&format!("== {}", format_attempt(row))));
        }
        Ok(io::stdout().write_all(&output).and_then(|()| io::stdout().flush())?)
    }
}
