//! The SQL REPL, with line editing and history if standard input is a terminal.

use std::io::{self, IsTerminal};

use anyhow::{Result, anyhow};
use rustyline::DefaultEditor;
use rustyline::error::ReadlineError;

use super::{QuerySource, SqlOutputFormat, print_query_result};
use crate::local;
use crate::output::print_message;

const HELP: &str =
    "End a statement with `;`. \\d lists the tables, \\d NAME describes a table, and \\q exits.";
const LIST_TABLES_SQL: &str = "SELECT table_name, table_type FROM information_schema.tables WHERE table_schema = 'public' ORDER BY 2, 1";

pub async fn run_repl(source: &QuerySource, format: SqlOutputFormat) -> Result<()> {
    let is_interactive = io::stdin().is_terminal();
    let mut editor = DefaultEditor::new()?;
    let history_path = local::get_state_directory()
        .ok()
        .filter(|_| is_interactive)
        .map(|directory| directory.join("sql_history"));
    if let Some(path) = &history_path {
        local::create_state_directory()?;
        editor.load_history(path).ok();
        print_message(HELP);
    }
    while let Some(statement) = read_statement(&mut editor, is_interactive)? {
        editor.add_history_entry(&statement)?;
        history_path.as_ref().map(|path| editor.append_history(path)).transpose()?;
        let query = match statement.trim_end_matches(';').split_whitespace().collect::<Vec<_>>()[..]
        {
            [] => continue,
            ["\\q" | "exit" | "quit"] => break,
            ["\\d" | "\\dt"] => LIST_TABLES_SQL.into(),
            ["\\d", table] => format!("DESCRIBE {table}"),
            [word, ..] if word.starts_with('\\') || word == "help" => {
                print_message(HELP);
                continue;
            }
            _ => statement,
        };
        let result = tokio::select! {
            result = print_query_result(source, &query, format) => result,
            _ = tokio::signal::ctrl_c(), if is_interactive => Err(anyhow!("query cancelled by SIGINT (Ctrl-C)")),
        };
        match result {
            Err(error) if is_interactive => print_message(format!("error: {error:#}")),
            // A non-interactive script stops at the first error.
            result => result?,
        }
    }
    Ok(())
}

fn read_statement(editor: &mut DefaultEditor, is_interactive: bool) -> Result<Option<String>> {
    let mut statement = String::new();
    loop {
        let prompt = if statement.is_empty() { "stagger> " } else { "     ... " };
        match editor.readline(if is_interactive { prompt } else { "" }) {
            Ok(line) if statement.is_empty() && is_meta_command(line.trim()) => {
                return Ok(Some(line.trim().into()));
            }
            Ok(line) => statement += &(line + "\n"),
            Err(ReadlineError::Interrupted) => statement.clear(),
            Err(ReadlineError::Eof) => {
                return Ok(Some(statement).filter(|remainder| {
                    !is_interactive && !strip_comments_and_quotes(remainder).trim().is_empty()
                }));
            }
            Err(error) => return Err(error.into()),
        }
        if strip_comments_and_quotes(&statement).trim_end().ends_with(';') {
            return Ok(Some(statement.trim().into()));
        }
    }
}

fn is_meta_command(line: &str) -> bool {
    line.starts_with('\\') || ["", "help", "exit", "quit"].contains(&line)
}

/// Removes comments and quoted text from `sql`, because a `;` inside them does not terminate a statement.
fn strip_comments_and_quotes(mut sql: &str) -> String {
    let mut stripped = String::new();
    while let Some(character) = sql.chars().next() {
        let delimiters = [("'", "'"), ("\"", "\""), ("--", "\n"), ("/*", "*/")];
        match delimiters.iter().find_map(|(open, close)| Some((sql.strip_prefix(open)?, close))) {
            Some((inside, close)) => match inside.split_once(close) {
                Some((_, remainder)) => sql = remainder,
                None => return stripped + "…",
            },
            None => {
                stripped.push(character);
                sql = &sql[character.len_utf8()..];
            }
        }
    }
    stripped
}
