//! Operating system calls that several crates share. No pure crate depends on this one.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::time::{Duration, SystemTime};

use atomic_write_file::AtomicWriteFile;
use nix::time::{ClockId, clock_gettime};
use stagger_model::Timestamp;

/// Under CPU contention, a thread with this nice value gets about 10% of a core.
const BACKGROUND_NICE_VALUE: i32 = 10;

/// A large file is synced in chunks of this size, so that a Raft log sync never waits for the whole file.
pub const SYNC_CHUNK_BYTES: usize = 1024 * 1024;

/// Adds `BACKGROUND_NICE_VALUE` to the nice value of the calling thread, which the threads that it spawns inherit.
pub fn lower_thread_priority() {
    #[expect(unsafe_code, reason = "`nice` takes and returns only integers")]
    let _ = unsafe { libc::nice(BACKGROUND_NICE_VALUE) };
}

/// Runs `compute` at low priority, on a new thread because a thread cannot raise its priority again.
pub fn run_at_low_priority<T: Send>(compute: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| {
        let thread = scope.spawn(|| {
            lower_thread_priority();
            compute()
        });
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// Returns the current wall-clock time.
pub fn get_current_time() -> Timestamp {
    SystemTime::now().into()
}

/// Reads `CLOCK_BOOTTIME`, which is monotonic, includes system suspend, and is shared by all processes.
pub fn read_boot_clock() -> Duration {
    clock_gettime(ClockId::CLOCK_BOOTTIME)
        .expect("clock_gettime should support CLOCK_BOOTTIME")
        .into()
}

/// Replaces `path` with a file that `write_contents` fills, creating its directory if necessary.
/// After a crash, `path` has either all of its previous contents or all of the new ones.
pub fn create_file_atomically<T>(
    path: &Path,
    write_contents: impl FnOnce(&File) -> io::Result<T>,
) -> io::Result<T> {
    let create_file = || {
        path.parent().map(fs::create_dir_all).transpose()?;
        let file = AtomicWriteFile::open(path)?;
        let result = write_contents(file.as_file())?;
        file.commit().map(|()| result)
    };
    create_file().map_err(|error| {
        io::Error::new(error.kind(), format!("cannot write {}: {error}", path.display()))
    })
}

/// Calls [`create_file_atomically`] with the contents `bytes`, which it syncs every [`SYNC_CHUNK_BYTES`].
pub fn write_file_atomically(path: &Path, bytes: &[u8]) -> io::Result<()> {
    create_file_atomically(path, |mut file| {
        bytes.chunks(SYNC_CHUNK_BYTES).enumerate().try_for_each(|(index, chunk)| {
            if index > 0 {
                file.sync_data()?;
            }
            file.write_all(chunk)
        })
    })
}
