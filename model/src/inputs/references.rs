//! Determines which outputs a command reads, as far as its text shows.

use super::INPUTS_FILE_VARIABLE;
use crate::{ProcessSpec, TaskCommand};

pub const OUTPUT_VARIABLE_PREFIX: &str = "STAGGER_OUTPUT_";

/// Shell builtins and utilities that start no other program, and read only the variables that their arguments name.
const SELF_CONTAINED_PROGRAMS: [&str; 19] = [
    ":", "[", "cat", "cd", "cp", "curl", "date", "echo", "exit", "false", "mkdir", "mv", "printf",
    "rm", "rmdir", "sleep", "test", "touch", "true",
];

/// An occurrence of a name that starts with [`OUTPUT_VARIABLE_PREFIX`] in a task's definition.
pub struct OutputReference<'a> {
    pub variable: &'a str,
    /// The text that contains `variable`, which starts at the byte `offset`.
    pub text: &'a str,
    pub offset: usize,
    /// Whether `text` is a script or an argument.
    pub is_command: bool,
}

fn is_name_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

impl ProcessSpec {
    fn iter_commands(&self) -> impl Iterator<Item = &TaskCommand> {
        std::iter::once(&self.run).chain(&self.check_done)
    }

    /// Iterates over the texts that can name a variable, each with whether it is part of a command.
    fn iter_texts(&self) -> impl Iterator<Item = (&str, bool)> {
        let commands = self.iter_commands().flat_map(|command| match command {
            TaskCommand::Script(script) => std::slice::from_ref(script),
            TaskCommand::Argv(arguments) => arguments,
        });
        let settings = self.env.values().map(String::as_str);
        let settings = settings.chain(self.dir.as_deref()).chain(self.stdin.as_deref());
        commands.map(|text| (&**text, true)).chain(settings.map(|text| (text, false)))
    }

    /// Returns whether a text refers to the variable `name` as `$NAME`, `${NAME}` or `$(NAME)`, which have no default value.
    pub fn requires_variable(&self, name: &str) -> bool {
        self.iter_texts().any(|(text, _)| {
            text.match_indices(name).any(|(offset, _)| {
                let (prefix, suffix) = (&text[..offset], &text[offset + name.len()..]);
                (prefix.ends_with('$') && !suffix.starts_with(is_name_character))
                    || (prefix.ends_with("${") && suffix.starts_with('}'))
                    || (prefix.ends_with("$(") && suffix.starts_with(')'))
            })
        })
    }

    pub fn iter_output_references(&self) -> impl Iterator<Item = OutputReference<'_>> {
        let texts = self.iter_texts().filter(|(text, _)| text.contains(OUTPUT_VARIABLE_PREFIX));
        texts.flat_map(|(text, is_command)| {
            text.match_indices(OUTPUT_VARIABLE_PREFIX).filter_map(move |(offset, _)| {
                let variable = text[offset..].split(|next| !is_name_character(next)).next()?;
                (!text[..offset].ends_with(is_name_character)).then_some(OutputReference {
                    variable,
                    text,
                    offset,
                    is_command,
                })
            })
        })
    }

    pub fn names_inputs_file(&self) -> bool {
        self.iter_texts().any(|(text, _)| text.contains(INPUTS_FILE_VARIABLE))
    }

    /// Returns `false` only if the task names no input, and runs no program that could read one.
    pub fn can_read_inputs(&self) -> bool {
        let is_self_contained = |command: &TaskCommand| match command {
            TaskCommand::Argv(arguments) => {
                arguments.first().is_some_and(|name| SELF_CONTAINED_PROGRAMS.contains(&&**name))
            }
            // Quotes are ignored, so a separator in a string can only make a script seem to run an unknown program.
            TaskCommand::Script(script) => {
                let statements = script.split(['\n', ';', '&', '|', '(', ')', '`']);
                let mut programs = statements.filter_map(|text| text.split_whitespace().next());
                self.shell.is_none()
                    && !script.contains("${!")
                    && programs.all(|name| SELF_CONTAINED_PROGRAMS.contains(&name))
            }
        };
        !self.iter_commands().all(is_self_contained)
            || self.names_inputs_file()
            || self.iter_output_references().next().is_some()
    }
}
