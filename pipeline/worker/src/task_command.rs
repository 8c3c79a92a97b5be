//! Selects the command of an assignment, in the same way for every executor.

use stagger_model::TaskCommand;
use stagger_model::interpreter::ScriptInvocation;
use stagger_model::work::{AttemptAssignment, AttemptStep};

pub(crate) enum CommandLine<'a> {
    /// An interpreter's invocation, whose arguments must reach it unchanged.
    Literal(ScriptInvocation<'a>),
    /// Arguments in which `$(NAME)` is expanded. Empty if the task uses the default command of its image.
    Expandable(&'a [Box<str>]),
}

impl<'a> CommandLine<'a> {
    pub fn from_assignment(assignment: &'a AttemptAssignment) -> Result<Self, String> {
        match select_command(assignment) {
            TaskCommand::Script(script) => {
                ScriptInvocation::new(script, assignment.process.shell.as_deref())
                    .map(Self::Literal)
            }
            TaskCommand::Argv(arguments) => Ok(Self::Expandable(arguments)),
        }
    }
}

/// Returns the task's `run` or `check_done`, whichever `assignment` executes.
pub(crate) fn select_command(assignment: &AttemptAssignment) -> &TaskCommand {
    find_check_program(assignment).unwrap_or(&assignment.process.run)
}

/// Returns the task's `check_done` program if `assignment` executes it instead of `run`.
pub(crate) fn find_check_program(assignment: &AttemptAssignment) -> Option<&TaskCommand> {
    assignment.process.check_done.as_ref().filter(|_| assignment.id.step != AttemptStep::Run)
}
