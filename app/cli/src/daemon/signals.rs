use std::io::{self, IsTerminal};

use stagger_worker::ShutdownSignals;
use tokio::signal::unix::{Signal, SignalKind, signal};

/// Listens for SIGTERM and SIGINT, which are handled identically. SIGHUP counts only if the process's terminal has closed.
pub struct SignalListener {
    signals: [Signal; 3],
    has_terminal: bool,
}

impl SignalListener {
    pub fn new() -> io::Result<Self> {
        let signals = [
            signal(SignalKind::terminate())?,
            signal(SignalKind::interrupt())?,
            signal(SignalKind::hangup())?,
        ];
        Ok(Self { signals, has_terminal: io::stderr().is_terminal() })
    }

    pub async fn wait_for_signal(&mut self) {
        let [terminate, interrupt, hangup] = &mut self.signals;
        loop {
            tokio::select! {
                _ = terminate.recv() => return,
                _ = interrupt.recv() => return,
                _ = hangup.recv() => {}
            }
            // A terminal that has hung up fails every `ioctl`, so it no longer appears to be a terminal.
            if self.has_terminal && !io::stderr().is_terminal() {
                self.has_terminal = false;
                return;
            }
        }
    }

    /// Drains the worker on the first signal, and kills its tasks on the second. Never returns.
    pub async fn handle_shutdown_signals<T>(
        &mut self,
        shutdown: &ShutdownSignals,
        before_draining: impl FnOnce(),
    ) -> T {
        self.wait_for_signal().await;
        before_draining();
        shutdown.drain.cancel();
        self.wait_for_signal().await;
        shutdown.force.cancel();
        std::future::pending().await
    }
}
