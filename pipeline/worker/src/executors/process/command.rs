//! Builds and spawns the process for an assignment.

use std::ffi::{CString, OsStr, OsString};
use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Seek, Write};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::fchown;
use std::path::{Path, PathBuf};

use nix::unistd::{Pid, Uid, User, getgrouplist};
use stagger_model::TaskCommand;
use stagger_model::inputs::INPUTS_FILE_VARIABLE;
use stagger_model::interpreter::ScriptInvocation;
use stagger_model::run_directory::{RUN_DIRECTORY_VARIABLE, TEMPORARY_DIRECTORY_VARIABLE};
use stagger_model::work::AttemptAssignment;

use super::inputs_file::LocalInputsFile;
use super::output_file::OutputFile;
use super::script_file::ScriptFile;
use super::secrets;
use super::shebang::ProgramLookup;
use super::spawn::{ProcessCredentials, SpawnRequest};
use crate::task_command::{self, CommandLine};
use crate::task_directories::{TaskDirectories, TemporaryDirectory};
use crate::task_environment::{self, OUTPUT_VARIABLE, TaskEnvironment};
use crate::task_files::TaskFileDirectory;

/// The only variables that a task running as another user inherits. The worker's other variables may contain secrets.
const OTHER_USER_INHERITED_VARIABLES: [&str; 4] = ["PATH", "LANG", "LC_ALL", "TZ"];

pub(super) struct PreparedCommand {
    request: SpawnRequest,
    reader: PipeReader,
    resources: CommandResources,
}

/// The files and values that an attempt needs until its processes have exited.
pub(super) struct CommandResources {
    pub output_file: OutputFile,
    /// The names and values of the secrets that the task declares.
    pub secrets: Vec<(String, String)>,
    /// The first program that the command starts.
    pub program: ProgramLookup,
    _script_file: Option<ScriptFile>,
    pub temporary_directory: TemporaryDirectory,
    _inputs_file: LocalInputsFile,
}

/// The pipe that carries the command's standard output and standard error, interleaved in write order.
pub(super) struct OutputPipe {
    pub reader: PipeReader,
    /// Keeps the write end open, because end-of-file on `reader` would cause an extra runner wakeup for each attempt.
    _writer: PipeWriter,
}

pub(super) struct SpawnedCommand {
    pub pid: Pid,
    pub output: OutputPipe,
    pub resources: CommandResources,
}

/// Resolves the user, the secrets and the working directory. Each lookup can block. The error string becomes the
/// attempt's `reason`.
pub(super) fn prepare_command(
    assignment: &AttemptAssignment,
    task_files: &TaskFileDirectory,
    directories: &TaskDirectories,
    unused_directory: Option<TemporaryDirectory>,
) -> Result<PreparedCommand, String> {
    let task = &assignment.process;
    let user = task.user.as_deref().map(find_user).transpose()?;
    let other_user = user.as_ref().filter(|user| user.uid != Uid::effective());
    let credentials = other_user.map(get_credentials).transpose()?;
    let secrets = secrets::read_secrets(&task.secrets)?;
    let owner = other_user.map_or_else(Uid::effective, |user| user.uid);
    let unused_directory = unused_directory.filter(|directory| directory.is_reusable(owner));
    let create_directory = || directories.create_temporary_directory(owner);
    let temporary_directory =
        unused_directory.map_or_else(create_directory, Ok).map_err(|error| {
            format!(
                "cannot create the STAGGER_TMPDIR of task {} for uid {owner}: {error}",
                assignment.task
            )
        })?;
    let run_directory = (assignment.run_directory)
        .map(|directory| directories.open_run_directory(directory, owner, &temporary_directory))
        .transpose()?;
    let build_environment = |file_paths: &[(&str, &Path)]| {
        let mut paths =
            [file_paths, &[(TEMPORARY_DIRECTORY_VARIABLE, &*temporary_directory.0)]].concat();
        paths.extend(run_directory.as_deref().map(|path| (RUN_DIRECTORY_VARIABLE, path)));
        build_environment(assignment, user.as_ref(), &secrets, &paths)
    };
    let working_directory = task.dir.as_deref().map(|directory| {
        resolve_working_directory(
            directory,
            &mut build_environment(&[
                (OUTPUT_VARIABLE, Path::new("")),
                (INPUTS_FILE_VARIABLE, Path::new("")),
            ])?,
        )
        .map_err(|error| secrets::create_redactor(&secrets).redact_text(error))
    });
    let working_directory = working_directory.transpose()?;

    // The files are created after the lookups, so that a runner that is killed during a lookup leaves no file.
    let describe_error = |file: &str, error: io::Error| {
        format!("cannot create {file} of task {} for uid {owner}: {error}", assignment.task)
    };
    let output_file = OutputFile::create_temporary_file(owner, assignment.is_needed)
        .map_err(|error| describe_error("the STAGGER_OUTPUT file", error))?;
    let inputs_file =
        LocalInputsFile::from_source(assignment.inputs_file.as_deref(), owner, task_files)
            .map_err(|error| describe_error("the STAGGER_INPUTS_FILE", error))?;
    let mut environment = build_environment(&[
        (OUTPUT_VARIABLE, output_file.get_path()),
        (INPUTS_FILE_VARIABLE, inputs_file.get_path()),
    ])?;
    let (arguments, script_file) = build_arguments(assignment, &mut environment, owner)?;
    let program = match task_command::select_command(assignment) {
        TaskCommand::Script(script) => script.split_whitespace().next().unwrap_or_default().into(),
        TaskCommand::Argv(_) => arguments.first().map(PathBuf::from).ok_or_else(|| {
            format!(
                "the argument list of task {} is empty: set `run` to a command",
                assignment.task
            )
        })?,
    };
    let program = ProgramLookup {
        program,
        working_directory: working_directory.clone().unwrap_or_default(),
        search_path: environment.find_value("PATH").unwrap_or_default().into(),
    };

    let stdin =
        task.stdin.as_deref().filter(|_| task_command::find_check_program(assignment).is_none());
    let (stdin, reader, writer) = create_standard_streams(stdin, other_user)
        .map_err(|error| describe_error("stdin or stdout", error))?;
    let to_environment_entry = |(mut name, value): (OsString, OsString)| {
        name.extend([OsStr::new("="), &value]);
        to_c_string(name)
    };
    let request = SpawnRequest {
        arguments: arguments.into_iter().map(to_c_string).collect::<Result<_, _>>()?,
        environment: environment
            .variables
            .into_iter()
            .map(to_environment_entry)
            .collect::<Result<_, _>>()?,
        directory: working_directory.map(|path| to_c_string(path.into())).transpose()?,
        credentials,
        stdin,
        output: writer,
    };
    let resources = CommandResources {
        output_file,
        secrets,
        program,
        temporary_directory,
        _script_file: script_file,
        _inputs_file: inputs_file,
    };
    Ok(PreparedCommand { request, reader, resources })
}

impl PreparedCommand {
    pub fn spawn_process(self) -> Result<SpawnedCommand, String> {
        let Self { request, reader, resources } = self;
        // The runner reaps the process and its descendants.
        match request.spawn_process() {
            Ok(pid) => {
                let output = OutputPipe { reader, _writer: request.output };
                Ok(SpawnedCommand { pid, output, resources })
            }
            Err(error) => {
                let program =
                    PathBuf::from(OsString::from_vec(request.arguments[0].to_bytes().into()));
                let lookup = ProgramLookup { program, ..resources.program };
                let defect = match error.kind() {
                    io::ErrorKind::NotFound => lookup.diagnose_shebang(),
                    io::ErrorKind::ArgumentListTooLong => diagnose_oversized_variable(&request),
                    _ => None,
                };
                let message =
                    defect.unwrap_or_else(|| format!("{}: {error}", lookup.program.display()));
                Err(secrets::create_redactor(&resources.secrets).redact_text(message))
            }
        }
    }
}

fn diagnose_oversized_variable(request: &SpawnRequest) -> Option<String> {
    /// `MAX_ARG_STRLEN` with pages of 4 KiB. It includes the name, the `=` and the final NUL.
    const MAX_VARIABLE_BYTES: usize = 128 * 1024;
    let mut entries = request.environment.iter().map(|entry| entry.as_bytes_with_nul());
    let entry = entries.find(|entry| entry.len() > MAX_VARIABLE_BYTES)?;
    Some(format!(
        "the environment variable {} is {} bytes, which exceeds the Linux limit of {MAX_VARIABLE_BYTES} bytes: pass large values in a file",
        String::from_utf8_lossy(entry.split(|&byte| byte == b'=').next()?),
        entry.len()
    ))
}

fn build_environment(
    assignment: &AttemptAssignment,
    user: Option<&User>,
    secrets: &[(String, String)],
    paths: &[(&str, &Path)],
) -> Result<TaskEnvironment, String> {
    let is_other_user = user.is_some_and(|user| user.uid != Uid::effective());
    let is_inherited = |name: &OsString| {
        !is_other_user
            || OTHER_USER_INHERITED_VARIABLES.iter().any(|inherited_name| name == inherited_name)
    };
    let mut environment = TaskEnvironment::default();
    environment.variables = std::env::vars_os().filter(|(name, _)| is_inherited(name)).collect();
    if let Some(user) = user {
        environment.set_variable("HOME", &user.dir);
        environment.set_variable("USER", &user.name);
        environment.set_variable("LOGNAME", &user.name);
    }
    let secrets = secrets.iter().map(|(name, value)| (name.as_str(), value.clone()));
    let overrides: Vec<_> = task_environment::list_assignment_variables(assignment)
        .chain(secrets)
        .map(|(name, value)| (name, value.into()))
        .chain(paths.iter().map(|&(name, path)| (name, path.into())))
        .collect();
    environment.add_task_variables(&assignment.process.env, &overrides)?;
    Ok(environment)
}

/// Returns the program and its arguments, with the file of an inline script that has a `#!` line.
fn build_arguments(
    assignment: &AttemptAssignment,
    environment: &mut TaskEnvironment,
    owner: Uid,
) -> Result<(Vec<OsString>, Option<ScriptFile>), String> {
    match CommandLine::from_assignment(assignment)? {
        CommandLine::Literal(ScriptInvocation { arguments, script_file }) => {
            let create_file = |script| ScriptFile::create_temporary_file(script, owner);
            let script_file = script_file.map(create_file).transpose().map_err(|error| {
                format!(
                    "cannot create the script file of task {} for uid {owner}: {error}",
                    assignment.task
                )
            })?;
            let script_path = script_file.as_ref().map(|file| file.get_path().into());
            Ok((arguments.into_iter().map(Into::into).chain(script_path).collect(), script_file))
        }
        CommandLine::Expandable(arguments) => {
            let arguments = arguments.iter().map(|argument| environment.expand_text(argument));
            Ok((arguments.collect::<Result<_, _>>()?, None))
        }
    }
}

fn to_c_string(text: OsString) -> Result<CString, String> {
    CString::new(text.into_vec()).map_err(|error| {
        let offset = error.nul_position();
        format!("an argument, environment variable or working directory of the task contains a NUL byte at offset {offset}: remove the NUL byte")
    })
}

/// Returns the input file and the output pipe. `other_user` must own them, because opening `/dev/stdin` or `/dev/stderr`
/// checks their permissions again.
fn create_standard_streams(
    stdin: Option<&str>,
    other_user: Option<&User>,
) -> io::Result<(Option<File>, PipeReader, PipeWriter)> {
    let input_file = stdin.map(create_input_file).transpose()?;
    let (reader, writer) = io::pipe()?;
    if let Some(user) = other_user {
        fchown(&writer, Some(user.uid.as_raw()), None)?;
        input_file.iter().try_for_each(|file| fchown(file, Some(user.uid.as_raw()), None))?;
    }
    Ok((input_file, reader, writer))
}

fn create_input_file(text: &str) -> io::Result<File> {
    let mut file = tempfile::tempfile()?;
    file.write_all(text.as_bytes())?;
    file.rewind().map(|()| file)
}

fn resolve_working_directory(
    directory: &str,
    environment: &mut TaskEnvironment,
) -> Result<PathBuf, String> {
    // `~` is recognized before the expansion, so that it has no special meaning in a variable's value.
    let has_home_prefix =
        Path::new(directory).starts_with("~") && environment.find_value("HOME").is_some();
    let directory =
        if has_home_prefix { &directory.replacen('~', "$(HOME)", 1) } else { directory };
    let path = PathBuf::from(environment.expand_text(directory)?);
    // `path` is checked here, because `spawn_process` would report a missing directory as a missing program.
    path.canonicalize()
        .map_err(|error| format!("cannot resolve working directory {}: {error}", path.display()))
}

fn find_user(name: &str) -> Result<User, String> {
    let lookup_result = match name.parse() {
        Ok(uid) => User::from_uid(Uid::from_raw(uid)),
        Err(_) => User::from_name(name),
    };
    lookup_result
        .ok()
        .flatten()
        .ok_or_else(|| format!("user `{name}` does not exist on the worker host: create the user, or change the task's `user`"))
}

/// As in cron, the process also gets the user's supplementary groups.
fn get_credentials(user: &User) -> Result<ProcessCredentials, String> {
    if !Uid::effective().is_root() {
        return Err(format!(
            "cannot switch to user `{}`: the worker is not running as root (effective uid {}): run the worker as root, or remove the task's `user`",
            user.name,
            Uid::effective()
        ));
    }
    let (uid, gid) = (user.uid, user.gid);
    let groups =
        CString::new(user.name.as_str()).ok().and_then(|name| getgrouplist(&name, gid).ok());
    let groups = groups.ok_or_else(|| {
        format!("cannot list the groups of user `{}` (uid {uid}, gid {gid})", user.name)
    })?;
    Ok(ProcessCredentials { uid, gid, groups })
}
