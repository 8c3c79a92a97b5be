use std::collections::BTreeMap;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Stdio;

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;
use tokio::sync::watch;

use super::logs::LogLines;

/// Runs the first container of `pod`. Returns the exit code and the termination message.
pub(super) async fn run_container(
    pod: &Pod,
    directory: &Path,
    log: watch::Sender<LogLines>,
    mut deletion_receiver: watch::Receiver<bool>,
) -> (i32, String) {
    let container = &pod.spec.as_ref().unwrap().containers[0];
    let message_file = tempfile::NamedTempFile::new_in(directory).unwrap();
    let mut environment = BTreeMap::new();
    for variable in container.env.iter().flatten() {
        let value = match &variable.value {
            value if *value == container.termination_message_path => {
                message_file.path().display().to_string()
            }
            value => expand_variables(value.as_deref().unwrap_or_default(), &environment),
        };
        environment.insert(variable.name.clone(), value);
    }
    let arguments = [&container.command, &container.args].into_iter().flatten().flatten();
    let mut arguments: Vec<_> =
        arguments.map(|argument| expand_variables(argument, &environment)).collect();
    let mut mounted_files = Vec::new();
    for path in arguments.iter_mut().chain(environment.values_mut()) {
        if let Some(text) = find_projected_annotation(pod, path) {
            let file = mounted_files.push_mut(tempfile::NamedTempFile::new_in(directory).unwrap());
            std::fs::write(&file, text).unwrap();
            *path = file.path().display().to_string();
        }
    }
    let mut command = Command::new(&arguments[0]);
    command
        .args(&arguments[1..])
        .env_clear()
        .env("PATH", "/usr/bin:/bin")
        .envs(environment)
        .current_dir(directory);
    let mut child =
        command.process_group(0).kill_on_drop(true).stdout(Stdio::piped()).spawn().unwrap();

    let group = Pid::from_raw(child.id().unwrap() as i32);
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let mut is_stopping = false;
    loop {
        tokio::select! {
            line = lines.next_line() => match line.unwrap() {
                Some(line) => log.send_modify(|lines| lines.push((Timestamp::now(), line))),
                None => break,
            },
            _ = deletion_receiver.wait_for(|&is_deleting| is_deleting), if !is_stopping => {
                is_stopping = true;
                killpg(group, Signal::SIGTERM).ok();
            }
        }
    }
    let status = child.wait().await.unwrap();
    let message = std::fs::read_to_string(message_file).unwrap();
    (
        status.code().unwrap_or_else(|| 128 + status.signal().unwrap()),
        message[message.len().saturating_sub(4_096)..].into(),
    )
}

/// Returns the annotation of `pod` that a `downwardAPI` volume provides at `path` in the first container.
fn find_projected_annotation<'a>(pod: &'a Pod, path: &str) -> Option<&'a String> {
    let (spec, (directory, file_name)) = (pod.spec.as_ref()?, path.rsplit_once('/')?);
    let mount = spec.containers[0]
        .volume_mounts
        .iter()
        .flatten()
        .find(|mount| mount.mount_path == directory)?;
    let volume = spec.volumes.iter().flatten().find(|volume| volume.name == mount.name)?;
    let item =
        volume.downward_api.as_ref()?.items.iter().flatten().find(|item| item.path == file_name)?;
    let key =
        item.field_ref.as_ref()?.field_path.strip_circumfix("metadata.annotations['", "']")?;
    pod.metadata.annotations.as_ref()?.get(key)
}

/// Expands `text` as Kubernetes does: `$$` becomes `$`, and `$(NAME)` becomes the value of `NAME` if `environment` has it.
fn expand_variables(text: &str, environment: &BTreeMap<String, String>) -> String {
    let Some((before, after)) = text.split_once('$') else { return text.into() };
    let (replacement, rest) = match (
        after.strip_prefix('$'),
        after.strip_prefix('(').and_then(|inner| inner.split_once(')')),
    ) {
        (Some(rest), _) => ("$".into(), rest),
        (_, Some((name, rest))) => {
            (environment.get(name).cloned().unwrap_or(format!("$({name})")), rest)
        }
        _ => ("$".into(), after),
    };
    format!("{before}{replacement}{}", expand_variables(rest, environment))
}
