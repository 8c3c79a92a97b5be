//! Reads this server's clocks for the [`ClockMonitor`], and retains an unconfirmed step across restarts.

use std::path::PathBuf;
use std::time::Duration;
use std::{fs, io};

use parking_lot::Mutex;
use stagger_model::Timestamp;
use stagger_state::{ClockMonitor, ClockReading};
use stagger_system::{get_current_time, read_boot_clock, write_file_atomically};
use tokio::task::block_in_place;

use crate::ClusterNode;

/// Bounds the delay with which a follower records an entry's time. It is far below the tolerated clock skew.
const CHECK_INTERVAL: Duration = Duration::from_millis(250);

const BOOT_ID_PATH: &str = "/proc/sys/kernel/random/boot_id";

pub(crate) struct ServerClock {
    monitor: Mutex<ClockMonitor>,
    /// While a step is unconfirmed, this file contains the kernel's boot ID and the confirmed boot time.
    step_path: PathBuf,
}

impl ServerClock {
    pub fn new(step_path: PathBuf) -> Self {
        let read_stored_boot_time = || {
            let (text, boot_id) =
                (fs::read_to_string(&step_path).ok()?, fs::read_to_string(BOOT_ID_PATH).ok()?);
            text.strip_prefix(&boot_id)?.parse::<Timestamp>().ok()
        };
        let boot_time =
            read_stored_boot_time().unwrap_or_else(|| get_current_time() - read_boot_clock());
        Self { monitor: Mutex::new(ClockMonitor::new(boot_time)), step_path }
    }

    pub fn read_clock(&self) -> ClockReading {
        // The wall clock is read first, so that a suspend between the two reads is not detected as a forward step.
        self.monitor.lock().create_reading(get_current_time(), read_boot_clock())
    }

    fn update_step_file(&self, has_step: bool) -> io::Result<()> {
        if has_step {
            let boot_time = self.monitor.lock().get_confirmed_boot_time();
            let text = format!("{}{boot_time}", fs::read_to_string(BOOT_ID_PATH)?);
            write_file_atomically(&self.step_path, text.as_bytes())
        } else {
            fs::remove_file(&self.step_path)
        }
    }
}

impl ClusterNode {
    pub(crate) fn record_last_entry_time(&self) {
        // The state stays locked, so that concurrent callers record the entries in log order.
        self.read_state(|state| {
            let mut monitor = self.clock.monitor.lock();
            monitor.record_entry_time(state.last_entry_at, get_current_time(), read_boot_clock());
        });
    }
}

pub(crate) async fn run_clock_loop(node: ClusterNode) {
    let mut had_step = node.clock.step_path.exists();
    loop {
        node.record_last_entry_time();
        let has_step = node.clock.read_clock().exceeds_step_limit();
        if std::mem::replace(&mut had_step, has_step) != has_step
            && let Err(error) = block_in_place(|| node.clock.update_step_file(has_step))
        {
            tracing::warn!("cannot update {}: {error}", node.clock.step_path.display());
        }
        tokio::time::sleep(CHECK_INTERVAL).await;
    }
}
