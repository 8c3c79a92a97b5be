//! Selects the program and the flags that run a command that is written as text.

use crate::text::quote_value;

const DEFAULT_SHELL: &str = "/bin/sh";

/// The shells that expand `$NAME`, and whose flag `-e` stops a script at its first failing command.
const UNIX_SHELLS: [&str; 11] =
    ["sh", "ash", "dash", "bash", "ksh", "ksh93", "mksh", "yash", "zsh", "csh", "tcsh"];

#[derive(Debug, PartialEq, Eq)]
pub struct ScriptInvocation<'a> {
    pub arguments: Vec<String>,
    /// A script with a `#!` line. The executor stores it in a file, and appends the file's path to `arguments`.
    pub script_file: Option<&'a str>,
}

impl<'a> ScriptInvocation<'a> {
    /// A `#!` line in `script` takes precedence over `shell`, which may be inherited.
    pub fn new(script: &'a str, shell: Option<&str>) -> Result<Self, String> {
        let shebang = find_shebang(script);
        let mut arguments = split_interpreter(shebang.or(shell).unwrap_or(DEFAULT_SHELL))?;
        let disables_errexit = |word: &String| word.starts_with('+') && word.contains('e');
        if script.trim().contains('\n')
            && arguments.iter().any(|word| is_unix_shell(word))
            && !arguments.iter().any(disables_errexit)
        {
            // `-e` follows the other flags, because bash requires long options first. `-` and `--` end the flags.
            let terminator = arguments.pop_if(|word| matches!(word.as_str(), "-" | "--"));
            arguments.extend(["-e".into()].into_iter().chain(terminator));
        }
        if shebang.is_none() {
            arguments.extend(["-c".into(), script.into()]);
        }
        Ok(Self { arguments, script_file: shebang.map(|_| script.trim_start()) })
    }
}

/// Returns the text after `#!` in the first non-blank line of `script`. A single line has no script to interpret, so it is a comment.
pub fn find_shebang(script: &str) -> Option<&str> {
    script.trim().strip_prefix("#!")?.split_once('\n').map(|(shebang, _)| shebang.trim_end())
}

/// Splits the value of `shell`, or a `#!` line, into a program and its flags.
pub fn split_interpreter(text: &str) -> Result<Vec<String>, String> {
    shlex::split(text).filter(|words| !words.is_empty()).ok_or_else(|| {
        format!(
            "interpreter {} is empty or has an unclosed quote: expected a program and its flags, such as `/bin/bash -o pipefail`",
            quote_value(text)
        )
    })
}

/// Returns the value of `shell` that runs the program at `path` without flags.
pub fn quote_program(path: &str) -> String {
    shlex::try_quote(path).map_or_else(|_| path.into(), Into::into)
}

pub fn get_program_name(path: &str) -> &str {
    path.rsplit_once('/').map_or(path, |(_, name)| name)
}

pub fn is_unix_shell(path: &str) -> bool {
    UNIX_SHELLS.contains(&get_program_name(path))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn adds_errexit_only_to_multi_line_scripts_of_unix_shells() {
        for (shell, script, expected_prefix) in [
            (None, "a; b\n", &["/bin/sh"][..]),
            (None, "#! comment\n", &["/bin/sh"]),
            (None, "a\nb", &["/bin/sh", "-e"]),
            (
                Some("bash --login -o pipefail"),
                "a\nb",
                &["bash", "--login", "-o", "pipefail", "-e"],
            ),
            (Some("env LC_ALL=C zsh"), "a\nb", &["env", "LC_ALL=C", "zsh", "-e"]),
            (Some("'/opt/my tools/bash' +e"), "a\nb", &["/opt/my tools/bash", "+e"]),
            (Some("python3 -u"), "a\nb", &["python3", "-u"]),
            (Some("fish"), "a\nb", &["fish"]),
        ] {
            let invocation = ScriptInvocation::new(script, shell).unwrap();
            assert_eq!(invocation.arguments, [expected_prefix, &["-c", script]].concat());
            assert_eq!(invocation.script_file, None);
        }
    }

    #[test]
    fn prefers_shebang_to_shell() {
        for (script, expected_arguments) in [
            ("#!/usr/bin/env python3\na", &["/usr/bin/env", "python3"][..]),
            ("\n#! /bin/bash -uo pipefail\r\na", &["/bin/bash", "-uo", "pipefail", "-e"]),
            ("#!/bin/sh -\na", &["/bin/sh", "-e", "-"]),
        ] {
            let invocation = ScriptInvocation::new(script, Some("zsh")).unwrap();
            assert_eq!(invocation.arguments, expected_arguments);
            assert_eq!(invocation.script_file, Some(script.trim_start()));
        }
    }

    #[test]
    fn rejects_empty_interpreter_and_unclosed_quote() {
        for (script, shell) in [("#!\na", None), ("a", Some("bash '-e"))] {
            assert!(ScriptInvocation::new(script, shell).unwrap_err().contains("unclosed quote"));
        }
    }
}
