//! Writes data to standard output as a table, JSON or CSV, and status messages and warnings to standard error.

use std::io::{self, BufWriter, Write};

use anyhow::Result;
use serde::{Serialize, Serializer};
use serde_json::Value;
use stagger_model::text::{escape_cell_for_spreadsheet, escape_text_for_terminal};

/// A cell that exceeds this width shifts the remaining cells of its row, without widening the column.
const MAX_PADDED_WIDTH: usize = 100;
/// The number of initial rows from which column widths are computed. Later rows are streamed with the same widths.
pub const WIDTH_SAMPLE_ROWS: usize = 10_000;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum OutputFormat {
    Table,
    Json,
    Csv,
}

#[derive(clap::Args)]
pub struct OutputFlags {
    #[arg(long, value_enum, default_value = "table", ignore_case = true, help_heading = "Options")]
    pub format: OutputFormat,
}

/// A column of table and CSV output.
#[derive(Clone)]
pub struct OutputColumn<Row> {
    pub name: &'static str,
    pub format_cell: fn(&Row) -> String,
}

/// Declares one [`OutputColumn`] for each listed field of a row. `field as "name"` sets a column name that is not an identifier.
macro_rules! select_columns {
    ($($field:ident $(as $name:literal)?),+ $(,)?) => {
        &[$($crate::output::OutputColumn {
            name: [$($name,)? stringify!($field)][0],
            format_cell: |row| $crate::output::format_cell(&row.$field),
        }),+]
    };
}
pub(crate) use select_columns;

impl OutputFlags {
    /// Prints `rows`. Table and CSV output contain only `columns`, and JSON output contains all fields.
    pub fn print_rows<Row: Serialize>(
        &self,
        rows: impl IntoIterator<Item = Row>,
        columns: &[OutputColumn<Row>],
    ) -> Result<()> {
        let mut stdout = BufWriter::new(io::stdout().lock());
        if self.format == OutputFormat::Json {
            serde_json::Serializer::new(&mut stdout).collect_seq(rows).map_err(io::Error::from)?;
            writeln!(stdout)?;
            return Ok(stdout.flush()?);
        }
        let header: Vec<_> = columns.iter().map(|column| column.name.to_owned()).collect();
        let cells = rows
            .into_iter()
            .map(|row| columns.iter().map(|column| (column.format_cell)(&row)).collect());
        let (mut cells, mut table) =
            (std::iter::once(header).chain(cells).peekable(), TableWriter::default());
        while cells.peek().is_some() {
            let rows: Vec<_> = cells.by_ref().take(WIDTH_SAMPLE_ROWS).collect();
            if self.format == OutputFormat::Table {
                table.write_rows(&mut stdout, &rows)?;
            } else {
                let mut writer = csv::Writer::from_writer(Vec::new());
                for row in rows {
                    writer.write_record(
                        row.iter().map(|cell| escape_cell_for_spreadsheet(cell).into_owned()),
                    )?;
                }
                stdout.write_all(&writer.into_inner()?)?;
            }
        }
        Ok(stdout.flush()?)
    }
}

/// Formats `field` from its JSON representation, so that a value has the same text in every output format.
pub fn format_cell(field: &impl Serialize) -> String {
    format_value(&serde_json::to_value(field).expect("row fields have only string keys"))
}

fn format_value(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Object(pairs) => pairs
            .iter()
            .map(|(key, value)| format!("{key}={}", format_value(value)))
            .collect::<Vec<_>>()
            .join(","),
        other => other.to_string(),
    }
}

/// Writes `rows` as an aligned table. The first row is the header.
pub fn write_table(writer: &mut impl Write, rows: &[Vec<String>]) -> io::Result<()> {
    TableWriter::default().write_rows(writer, rows)
}

/// Writes aligned rows, with column widths computed from the first batch of rows.
#[derive(Default)]
pub struct TableWriter {
    widths: Option<Vec<usize>>,
}

impl TableWriter {
    pub fn write_rows(&mut self, writer: &mut impl Write, rows: &[Vec<String>]) -> io::Result<()> {
        let measure_column = |column: usize| {
            rows.iter().map(|row| escape_text_for_terminal(&row[column]).chars().count()).max()
        };
        let widths = self.widths.get_or_insert_with(|| {
            (0..rows.first().map_or(0, Vec::len))
                .filter_map(measure_column)
                .map(|width| width.min(MAX_PADDED_WIDTH))
                .collect()
        });
        let mut line = String::new();
        for row in rows {
            line.clear();
            for (cell, &width) in row.iter().zip(widths.iter()) {
                let cell = escape_text_for_terminal(cell);
                line += &cell;
                line.extend(std::iter::repeat_n(
                    ' ',
                    width.saturating_sub(cell.chars().count()) + 2,
                ));
            }
            writeln!(writer, "{}", line.trim_end())?;
        }
        Ok(())
    }
}

/// Writes `text` to standard output. Unlike `println!`, it returns an error instead of panicking if the pipe is closed.
pub fn print_line(text: impl std::fmt::Display) -> Result<()> {
    Ok(writeln!(io::stdout(), "{text}")?)
}

/// Writes a status message to standard error.
pub fn print_message(text: impl std::fmt::Display) {
    writeln!(io::stderr(), "{text}").ok();
}

/// Warns only once, because a command may send many requests.
pub fn warn_of_lost_file(path: &str) {
    static WARNING: std::sync::Once = std::sync::Once::new();
    WARNING.call_once(|| {
        print_warnings(&[format!(
            "the result may be incomplete, because the history file {path} is lost: restore the file from a backup and restart the server"
        )])
    });
}

pub fn print_warnings(warnings: &[String]) {
    warnings.iter().for_each(|warning| {
        print_message(format!("warning: {}", escape_text_for_terminal(warning)))
    });
}
