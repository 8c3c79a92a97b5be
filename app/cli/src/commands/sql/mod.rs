mod prompt;
mod source;

use std::io::{self, BufWriter, IsTerminal, Write};

use anyhow::{Result, ensure};
use futures::TryStreamExt;
use stagger_api::CellsColumn;
use stagger_model::ResultFormat;

use crate::connection::ConnectionFlags;
use crate::output::{TableWriter, WIDTH_SAMPLE_ROWS};
use source::QuerySource;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum SqlOutputFormat {
    Table,
    Json,
    Csv,
    /// The Arrow IPC stream format
    Arrow,
    Parquet,
}

#[derive(clap::Args)]
#[command(
    after_help = "The tables are jobs, job_tasks, job_dependencies, launches, runs, tasks, attempts, backfills, mutes, pools, \
    pool_events, failures, alerts and audit. The views are launch_rate, spikes, pool_load, retry_storms and moire. Try: stagger sql 'DESCRIBE spikes'"
)]
pub struct SqlArgs {
    /// One SQL statement, or - to read it from standard input [default: an interactive prompt]
    #[arg(allow_hyphen_values = true)]
    query: Option<String>,
    #[arg(long, value_enum, default_value = "table", ignore_case = true)]
    format: SqlOutputFormat,
    /// Query an archive or a backup without a server: a directory, or an s3://, gs:// or az:// URL
    #[arg(long, value_name = "PLACE")]
    archive: Option<String>,
    #[command(flatten)]
    connection: ConnectionFlags,
}

impl SqlArgs {
    pub async fn execute_sql(self) -> Result<()> {
        let is_binary = matches!(self.format, SqlOutputFormat::Arrow | SqlOutputFormat::Parquet);
        ensure!(
            !(is_binary && io::stdout().is_terminal()),
            "cannot write --format {} to a terminal: redirect standard output to a file",
            if self.format == SqlOutputFormat::Arrow { "arrow" } else { "parquet" }
        );
        let source = match &self.archive {
            Some(location) => QuerySource::open_archive(location).await?,
            None => QuerySource::Server(self.connection.create_client()?),
        };
        match self.query.as_deref() {
            None => prompt::run_repl(&source, self.format).await,
            Some("-") => {
                print_query_result(&source, &io::read_to_string(io::stdin())?, self.format).await
            }
            Some(query) => print_query_result(&source, query, self.format).await,
        }
    }
}

async fn print_query_result(
    source: &QuerySource,
    query: &str,
    format: SqlOutputFormat,
) -> Result<()> {
    let result_format = match format {
        SqlOutputFormat::Table => ResultFormat::Cells,
        SqlOutputFormat::Arrow => ResultFormat::Arrow,
        SqlOutputFormat::Json => ResultFormat::Json,
        SqlOutputFormat::Csv => ResultFormat::Csv,
        SqlOutputFormat::Parquet => ResultFormat::Parquet,
    };
    let mut chunks =
        source.execute_query(query.trim_start_matches('\u{feff}'), result_format).await?;
    let mut stdout = BufWriter::new(io::stdout());
    let (mut cell_reader, mut table, mut rows) =
        (CellStreamParser::default(), TableWriter::default(), Vec::new());
    while let Some(chunk) = chunks.try_next().await? {
        if format == SqlOutputFormat::Table {
            rows.extend(cell_reader.read_rows(&chunk)?);
        } else {
            stdout.write_all(&chunk)?;
        }
        if rows.len() >= WIDTH_SAMPLE_ROWS {
            table.write_rows(&mut stdout, &std::mem::take(&mut rows))?;
        }
    }
    table.write_rows(&mut stdout, &rows)?;
    Ok(stdout.flush()?)
}

/// Incrementally parses a result in the [`ResultFormat::Cells`] format.
#[derive(Default)]
struct CellStreamParser {
    incomplete_line: Vec<u8>,
    has_read_header: bool,
}

impl CellStreamParser {
    /// Returns the rows that `chunk` completes. The first row of the result is the header.
    fn read_rows(&mut self, chunk: &[u8]) -> Result<Vec<Vec<String>>> {
        let mut rows = Vec::new();
        for part in chunk.split_inclusive(|&byte| byte == b'\n') {
            self.incomplete_line.extend(part);
            if part.ends_with(b"\n") {
                let line = std::mem::take(&mut self.incomplete_line);
                rows.push(self.parse_line(&line)?);
            }
        }
        Ok(rows)
    }

    fn parse_line(&mut self, line: &[u8]) -> Result<Vec<String>> {
        if std::mem::replace(&mut self.has_read_header, true) {
            let cells: Vec<Option<String>> = serde_json::from_slice(line)?;
            Ok(cells.into_iter().map(Option::unwrap_or_default).collect())
        } else {
            let columns: Vec<CellsColumn> = serde_json::from_slice(line)?;
            Ok(columns.into_iter().map(|column| column.name).collect())
        }
    }
}
