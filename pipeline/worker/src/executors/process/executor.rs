//! The worker's end of the socket to its supervisor, which carries commands and events unchanged.

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use bytes::Bytes;
use futures::stream::ReadyChunks;
use futures::{SinkExt, StreamExt};
use stagger_model::executor::WorkerCapabilities;
use stagger_model::format;
use tokio::net::UnixStream;
use tokio::process::{Child, Command};
use tokio_util::codec::{Framed, LengthDelimitedCodec};

use super::recovery::SupervisorLock;
use crate::executor::{
    Executor, ExecutorCommand, ExecutorError, ExecutorEvent, MAX_EVENTS_PER_READ,
};

#[derive(Debug, thiserror::Error)]
#[error("the worker's task supervisor failed")]
pub(crate) struct SupervisorError(#[from] io::Error);

impl SupervisorError {
    fn from_unexpected_exit() -> Self {
        Self(io::Error::other(
            "the task-supervisor process exited unexpectedly and closed its socket: restart the worker",
        ))
    }
}

pub(crate) struct ProcessExecutor {
    socket: ReadyChunks<Framed<UnixStream, LengthDelimitedCodec>>,
    data_directory: PathBuf,
    /// A worker that leases no processes still has a supervisor, which stops the processes of the previous worker.
    is_enabled: bool,
    _supervisor: Child,
}

impl ProcessExecutor {
    /// Returns once no process of the data directory's previous worker is running.
    pub async fn spawn_supervisor(
        command: std::process::Command,
        data_directory: &Path,
        working_directory: &Path,
        is_enabled: bool,
    ) -> Result<Self, SupervisorError> {
        let mut command = Command::from(command);
        // Tasks inherit the supervisor's environment, and the `STAGGER_*` variables contain credentials.
        for (name, _) in
            std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"STAGGER_"))
        {
            command.env_remove(name);
        }
        let (socket, supervisor_socket) = UnixStream::pair()?;
        // A separate process group keeps the terminal's SIGINT from reaching the supervisor. Its command line contains
        // neither the program's name nor a path, so `pkill -f stagger` does not match it.
        command
            .arg0("task-supervisor")
            .current_dir(working_directory)
            .process_group(0)
            .stdin(OwnedFd::from(supervisor_socket.into_std()?))
            .stdout(Stdio::null());
        let supervisor = command.spawn()?;
        // `command` owns a copy of the supervisor's socket, which must be closed for the worker to read end-of-file.
        drop(command);
        let mut socket = Framed::new(socket, LengthDelimitedCodec::new());
        socket
            .send(Bytes::copy_from_slice(data_directory.as_os_str().as_encoded_bytes()))
            .await
            .ok();
        let _ready_message =
            socket.next().await.ok_or_else(SupervisorError::from_unexpected_exit)??;
        Ok(Self {
            socket: socket.ready_chunks(MAX_EVENTS_PER_READ),
            data_directory: data_directory.into(),
            is_enabled,
            _supervisor: supervisor,
        })
    }
}

impl Executor for ProcessExecutor {
    fn add_capabilities(&self, capabilities: &mut WorkerCapabilities) {
        capabilities.processes = self.is_enabled;
    }

    /// If the supervisor has exited, [`Self::receive_events`] returns the error.
    async fn execute_commands(&mut self, commands: &[ExecutorCommand]) {
        self.socket.get_mut().send(Bytes::from(format::encode_value(&commands))).await.ok();
    }

    async fn receive_events(&mut self) -> Result<Vec<ExecutorEvent>, ExecutorError> {
        let frames = self.socket.next().await.ok_or_else(SupervisorError::from_unexpected_exit)?;
        let events: io::Result<_> =
            frames.into_iter().map(|frame| Ok(format::decode_value(&frame?)?)).collect();
        Ok(events.map_err(SupervisorError)?)
    }

    /// Acquires the `SupervisorLock`, which kills the attempts' processes even if the supervisor and the runners have exited.
    async fn kill_attempts(self) {
        drop(self.socket);
        let data_directory = self.data_directory;
        tokio::task::spawn_blocking(move || SupervisorLock::acquire_lock(&data_directory))
            .await
            .ok();
    }
}
