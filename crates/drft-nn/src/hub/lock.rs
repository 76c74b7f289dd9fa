//! Mutual exclusion between processes that download the same file.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::Path;

use super::DownloadProgressCallback;

/// An exclusive advisory lock on a lock file, released on drop or when the process exits.
#[derive(Debug)]
pub struct DownloadLock {
    lock_file: Option<File>,
}

impl DownloadLock {
    /// Locks `lock_path`, creating it if necessary. If another process holds the lock, reports that to
    /// `report_progress` with `file_name` in the label, and waits with no timeout.
    pub fn acquire(
        lock_path: &Path,
        file_name: &str,
        report_progress: DownloadProgressCallback<'_>,
    ) -> io::Result<Self> {
        if let Some(directory) = lock_path.parent() {
            fs::create_dir_all(directory)?;
        }
        let lock_file =
            File::options().read(true).write(true).create(true).truncate(false).open(lock_path)?;
        match lock_file.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => {
                report_progress(&format!("{file_name} (waiting for another process)"), 0, None);
                lock_file.lock()?;
            }
            // Some network file systems do not implement locks.
            Err(TryLockError::Error(_)) => return Ok(Self { lock_file: None }),
        }
        Ok(Self { lock_file: Some(lock_file) })
    }

    /// Returns false if the file system does not support locks, in which case other processes may be
    /// downloading the same file.
    pub fn is_exclusive(&self) -> bool {
        self.lock_file.is_some()
    }
}
