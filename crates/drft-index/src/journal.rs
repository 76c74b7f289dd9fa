//! The state of an entry while it is being written: an inter-process lock, and checkpoints of its rows.

use std::fs::{File, TryLockError};
use std::io::{self, ErrorKind, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use drft_base::{create_private_directory, sync_file};

use crate::entry::write_entry;
use crate::files::{ENTRY_EXTENSION, JOURNAL_EXTENSION, THUMBNAILS_EXTENSION};
use crate::{EntryHeader, Error, IndexEntry, Result, TrackTable};

/// The minimum time between checkpoints. A killed process loses the rows computed since the last checkpoint.
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(15);

/// Exclusive access to one entry that is being written.
pub struct Journal {
    entry_path: PathBuf,
    directory: PathBuf,
    extractor_version: u32,
    /// The operating system releases the lock when the file is closed or the process ends.
    _lock_file: File,
    /// Opened when the first thumbnail is appended. It is written at its final path, because readers ignore it
    /// until the entry exists.
    thumbnail_file: Option<File>,
    saved_rows: TrackTable,
    /// The end time of `saved_rows`, which is also the file stem of the next checkpoint.
    saved_end_time: f64,
    unsaved_rows: TrackTable,
    last_checkpoint_time: Instant,
    end_time: f64,
}

fn open_private_file(path: &Path) -> io::Result<File> {
    let mut open_options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut open_options, 0o600);
    open_options.write(true).create(true).truncate(false).open(path)
}

impl Journal {
    /// Locks the entry at `entry_path` for an extractor of `extractor_version`, without loading checkpoints.
    /// Returns `None` if another process or thread holds the lock.
    pub fn try_lock(entry_path: &Path, extractor_version: u32) -> Result<Option<Self>> {
        let directory = entry_path.with_extension(JOURNAL_EXTENSION);
        let lock_path = directory.join("lock");
        let lock_file =
            match create_private_directory(&directory).and_then(|()| open_private_file(&lock_path)) {
                // Another process has committed the entry, and is removing the directory.
                Err(error)
                    if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::AlreadyExists)
                        && !directory.is_file() =>
                {
                    return Ok(None);
                }
                open_result => open_result.map_err(Error::from_io(&lock_path))?,
            };
        match lock_file.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(cause)) => return Err(Error::Io { path: lock_path, cause }),
            Ok(()) => {}
        }
        Ok(Some(Self {
            entry_path: entry_path.into(),
            directory,
            extractor_version,
            _lock_file: lock_file,
            thumbnail_file: None,
            saved_rows: TrackTable::default(),
            saved_end_time: 0.0,
            unsaved_rows: TrackTable::default(),
            last_checkpoint_time: Instant::now(),
            end_time: 0.0,
        }))
    }

    /// The end time of the last row, in seconds.
    pub fn end_time(&self) -> f64 {
        self.end_time
    }

    fn get_next_checkpoint_path(&self) -> PathBuf {
        self.directory.join(format!("{:.3}.{ENTRY_EXTENSION}", self.saved_end_time))
    }

    /// Loads the checkpoints that an earlier process saved with the same extractor version.
    pub fn load_checkpoints(&mut self) {
        let mut read_buffer = Vec::new();
        loop {
            let checkpoint_path = self.get_next_checkpoint_path();
            let Ok(checkpoint) = IndexEntry::read(&checkpoint_path, &mut read_buffer) else { return };
            let header = &checkpoint.header;
            if header.duration <= self.end_time || header.extractor_version != self.extractor_version {
                return;
            }
            self.saved_rows.append_table(checkpoint.to_table());
            self.end_time = header.duration;
            self.saved_end_time = header.duration;
        }
    }

    /// Appends `rows`, the last of which ends at `end_time`. Saves a checkpoint if `CHECKPOINT_INTERVAL` has elapsed.
    pub fn append_rows(&mut self, mut rows: TrackTable, end_time: f64) -> Result<()> {
        if !rows.thumbnail_bytes.is_empty() {
            self.append_thumbnails(&std::mem::take(&mut rows.thumbnail_bytes))
                .map_err(Error::from_io(&self.directory))?;
        }
        self.unsaved_rows.append_table(rows);
        self.end_time = end_time;
        if self.last_checkpoint_time.elapsed() > CHECKPOINT_INTERVAL {
            self.save_checkpoint()?;
        }
        Ok(())
    }

    fn append_thumbnails(&mut self, thumbnail_bytes: &[u8]) -> io::Result<()> {
        let file = match &mut self.thumbnail_file {
            Some(file) => file,
            unopened_file => {
                // An earlier process may have written thumbnails after its last checkpoint.
                let saved_byte_count = self.saved_rows.count_thumbnail_bytes();
                let mut file = open_private_file(&self.entry_path.with_extension(THUMBNAILS_EXTENSION))?;
                file.set_len(saved_byte_count)?;
                file.seek(SeekFrom::Start(saved_byte_count))?;
                unopened_file.insert(file)
            }
        };
        file.write_all(thumbnail_bytes)
    }

    fn sync_thumbnails(&self) -> Result<()> {
        self.thumbnail_file.iter().try_for_each(sync_file).map_err(Error::from_io(&self.directory))
    }

    /// Writes the rows appended since the last checkpoint.
    pub fn save_checkpoint(&mut self) -> Result<()> {
        self.sync_thumbnails()?;
        if self.end_time > self.saved_end_time {
            let header = EntryHeader {
                duration: self.end_time,
                extractor_version: self.extractor_version,
                ..EntryHeader::default()
            };
            write_entry(&self.get_next_checkpoint_path(), &header, &self.unsaved_rows)?;
        }
        self.saved_rows.append_table(std::mem::take(&mut self.unsaved_rows));
        self.saved_end_time = self.end_time;
        self.last_checkpoint_time = Instant::now();
        Ok(())
    }

    /// Passes all rows to `finalize_table`, writes them as the entry, and removes the checkpoints. Returns the row count.
    pub fn commit_entry(
        mut self,
        header: &EntryHeader,
        finalize_table: impl FnOnce(&mut TrackTable),
    ) -> Result<usize> {
        self.saved_rows.append_table(std::mem::take(&mut self.unsaved_rows));
        finalize_table(&mut self.saved_rows);
        self.sync_thumbnails()?;
        write_entry(&self.entry_path, header, &self.saved_rows)?;
        let row_count = self.saved_rows.row_count();
        self.discard_checkpoints();
        Ok(row_count)
    }

    /// Removes the checkpoints and releases the lock. Files that cannot be removed are left for pruning.
    pub fn discard_checkpoints(self) {
        let _ = std::fs::remove_dir_all(&self.directory);
    }
}
