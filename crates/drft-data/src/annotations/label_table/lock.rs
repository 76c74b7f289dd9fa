//! The inter-process lock of a label table.

use std::fs::{File, TryLockError};
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use drft_base::open_lock_file;

use super::LabelTableError;
use super::paths::build_sidecar_path;

const LOCK_TIMEOUT: Duration = Duration::from_secs(30);
const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(2);

/// Acquires the exclusive lock of the table at `table_path`. The table itself cannot be locked, because edits replace its inode.
pub(super) fn acquire_lock(table_path: &Path) -> Result<File, LabelTableError> {
    let lock_path = build_sidecar_path(table_path, "lock");
    // Another user's lock file may be readable but not writable.
    let lock_file = open_lock_file(&lock_path).or_else(|error| File::open(&lock_path).map_err(|_| error));
    let lock_file = lock_file.map_err(|cause| LabelTableError::from_io(&lock_path, cause))?;
    let deadline = Instant::now() + LOCK_TIMEOUT;
    loop {
        match lock_file.try_lock() {
            Ok(()) => return Ok(lock_file),
            // On a file system without locks, only the comparison before the rename detects other writers.
            Err(TryLockError::Error(cause)) if cause.kind() == io::ErrorKind::Unsupported => {
                return Ok(lock_file);
            }
            Err(TryLockError::Error(cause)) => return Err(LabelTableError::Io { path: lock_path, cause }),
            Err(TryLockError::WouldBlock) if Instant::now() >= deadline => {
                return Err(LabelTableError::LockTimeout { path: lock_path, timeout: LOCK_TIMEOUT });
            }
            Err(TryLockError::WouldBlock) => std::thread::sleep(LOCK_POLL_INTERVAL),
        }
    }
}
