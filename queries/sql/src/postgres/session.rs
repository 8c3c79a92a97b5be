//! The state that a connection's statements change: settings, a transaction and cursors.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use pgwire::error::PgWireResult;
use serde::{Deserialize, Serialize};
use stagger_history::QuerySnapshot;

use super::StatementDescription;
use super::executor::{DeclaredCursor, create_error};

/// Limits memory usage, because each cursor retains a `QuerySnapshot`.
const MAX_CURSORS_PER_SESSION: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum SessionCommand {
    NoEffect,
    /// `None` selects the session's default isolation.
    Begin {
        is_repeatable: Option<bool>,
    },
    End {
        is_commit: bool,
    },
    SetTimeout {
        timeout: Option<Duration>,
        is_local: bool,
    },
    SetIsolation {
        is_repeatable: bool,
        is_session_default: bool,
    },
    ResetAll,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct SessionSettings {
    pub statement_timeout: Option<Duration>,
    /// Whether every statement of a transaction reads the same snapshot as its first query.
    pub is_repeatable: bool,
}

#[derive(Default)]
pub(super) struct Session {
    /// The settings that apply outside a transaction.
    settings: SessionSettings,
    transaction: Option<Transaction>,
    cursors: HashMap<String, DeclaredCursor>,
}

struct Transaction {
    settings: SessionSettings,
    /// The settings that the session adopts if the transaction commits.
    committed_settings: SessionSettings,
    snapshot: Option<Arc<QuerySnapshot>>,
}

impl Session {
    pub fn get_settings(&self) -> SessionSettings {
        self.transaction.as_ref().map_or(self.settings, |transaction| transaction.settings)
    }

    pub fn get_snapshot(&self) -> Option<Arc<QuerySnapshot>> {
        self.transaction.as_ref()?.snapshot.clone()
    }

    /// Stores `snapshot` for the transaction's later statements, if the isolation level requires repeatable reads.
    pub fn record_snapshot(&mut self, snapshot: Arc<QuerySnapshot>) {
        if let Some(transaction) = &mut self.transaction
            && transaction.settings.is_repeatable
        {
            transaction.snapshot.get_or_insert(snapshot);
        }
    }

    pub fn is_in_transaction(&self) -> bool {
        self.transaction.is_some()
    }

    pub fn retains_snapshot(&self) -> bool {
        self.get_snapshot().is_some() || !self.cursors.is_empty()
    }

    pub fn declare_cursor(&mut self, name: String, cursor: DeclaredCursor) -> PgWireResult<()> {
        if !cursor.is_holdable && !self.is_in_transaction() {
            return Err(create_error(
                "25P01",
                format!(
                    "DECLARE CURSOR requires a transaction or WITH HOLD: cannot declare cursor {name:?}"
                ),
            ));
        } else if self.cursors.contains_key(&name) {
            return Err(create_error(
                "42P03",
                format!(
                    "cursor {name:?} already exists: CLOSE the cursor, or use a different name"
                ),
            ));
        } else if self.cursors.len() >= MAX_CURSORS_PER_SESSION {
            return Err(create_error(
                "54000",
                format!(
                    "cannot declare cursor {name:?}: a session can have at most {MAX_CURSORS_PER_SESSION} cursors: CLOSE an open cursor first"
                ),
            ));
        }
        self.cursors.insert(name, cursor);
        Ok(())
    }

    pub fn describe_cursor(&self, name: &str) -> Option<StatementDescription> {
        self.cursors.get(name).map(|cursor| cursor.description.clone())
    }

    pub fn take_cursor(&mut self, name: &str) -> PgWireResult<DeclaredCursor> {
        self.cursors
            .remove(name)
            .ok_or_else(|| create_error("34000", format!("cursor {name:?} does not exist")))
    }

    /// Closes the cursor `name`, or all cursors if `name` is `None`.
    pub fn close_cursors(&mut self, name: Option<&str>) {
        self.cursors.retain(|cursor_name, _| name.is_some_and(|name| name != cursor_name));
    }

    pub fn apply_command(&mut self, command: SessionCommand) -> Result<(), &'static str> {
        use SessionCommand::{Begin, End, NoEffect, ResetAll, SetIsolation, SetTimeout};
        match (command, &mut self.transaction) {
            (Begin { is_repeatable }, None) => {
                let is_repeatable = is_repeatable.unwrap_or(self.settings.is_repeatable);
                let settings = SessionSettings { is_repeatable, ..self.settings };
                self.transaction = Some(Transaction {
                    settings,
                    committed_settings: self.settings,
                    snapshot: None,
                });
            }
            (End { is_commit }, Some(transaction)) => {
                if is_commit {
                    self.settings = transaction.committed_settings;
                }
                self.transaction = None;
                self.cursors.retain(|_, cursor| cursor.is_holdable);
            }
            (SetTimeout { timeout, is_local }, Some(transaction)) => {
                transaction.settings.statement_timeout = timeout;
                if !is_local {
                    transaction.committed_settings.statement_timeout = timeout;
                }
            }
            (SetTimeout { timeout, is_local: false }, None) => {
                self.settings.statement_timeout = timeout
            }
            (SetIsolation { is_repeatable, is_session_default: true }, transaction) => {
                let settings = transaction
                    .as_mut()
                    .map_or(&mut self.settings, |transaction| &mut transaction.committed_settings);
                settings.is_repeatable = is_repeatable;
            }
            (
                SetIsolation { is_repeatable, .. } | Begin { is_repeatable: Some(is_repeatable) },
                Some(transaction),
            ) => {
                if transaction.snapshot.is_some() && !is_repeatable {
                    return Err(
                        "cannot set the isolation level to READ COMMITTED after the first query of the transaction: set the isolation level before any query",
                    );
                }
                transaction.settings.is_repeatable = is_repeatable;
            }
            (ResetAll, Some(transaction)) => {
                transaction.settings.statement_timeout = None;
                transaction.committed_settings = SessionSettings::default();
            }
            (ResetAll, None) => self.settings = SessionSettings::default(),
            // As in PostgreSQL, these commands have no effect in the current transaction state.
            (NoEffect | Begin { .. } | End { .. } | SetTimeout { .. } | SetIsolation { .. }, _) => {
            }
        }
        Ok(())
    }
}
