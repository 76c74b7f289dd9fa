//! A cache of file content hashes, invalidated by changes to file metadata.

use std::ffi::OsString;
use std::fs::Metadata;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use crate::{
    create_private_directory, get_parent_directory, rename_with_retry, stable_hash,
    write_private_file_atomically,
};

/// The timestamp resolution of the coarsest file systems, such as FAT.
const COARSE_TIMESTAMP_RESOLUTION: Duration = Duration::from_secs(2);
/// An upper bound on the timestamp resolution of other file systems.
const FINE_TIMESTAMP_RESOLUTION: Duration = Duration::from_millis(20);

/// The size, modification time and status change time of a file. Every write changes the signature.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileSignature {
    #[serde(rename = "size")]
    size_bytes: u64,
    #[serde(rename = "modified")]
    mtime: Duration,
    /// The Unix ctime in seconds and nanoseconds. Unlike `mtime`, programs cannot set it.
    #[serde(rename = "changed")]
    ctime: (i64, i64),
}

impl FileSignature {
    /// Reads the signature of the regular file at `path`, following symbolic links.
    pub fn from_path(path: &Path) -> io::Result<Self> {
        let metadata = std::fs::metadata(path)?;
        if !metadata.is_file() {
            return Err(io::Error::other("not a regular file"));
        }
        let mtime = metadata.modified()?.duration_since(UNIX_EPOCH).unwrap_or_default();
        Ok(Self { size_bytes: metadata.len(), mtime, ctime: get_ctime(&metadata) })
    }

    /// Returns the file's size in bytes.
    pub fn size(&self) -> u64 {
        self.size_bytes
    }

    /// Returns whether the size and modification time equal those of `other_signature`. Unlike `==`, this ignores
    /// changes of owner, permissions and link count.
    pub fn has_same_size_and_mtime(&self, other_signature: &Self) -> bool {
        self.size_bytes == other_signature.size_bytes && self.mtime == other_signature.mtime
    }

    /// Returns whether the timestamps are older than the timestamp resolution, so that any write changes them.
    fn is_mtime_stable(&self) -> bool {
        let (ctime_seconds, ctime_nanoseconds) = self.ctime;
        let latest_timestamp =
            self.mtime.max(Duration::new(ctime_seconds.max(0) as u64, ctime_nanoseconds as u32));
        // A multiple of 10 ms indicates a file system with coarse timestamps.
        let timestamp_resolution = if latest_timestamp.subsec_nanos().is_multiple_of(10_000_000) {
            COARSE_TIMESTAMP_RESOLUTION
        } else {
            FINE_TIMESTAMP_RESOLUTION
        };
        SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .is_ok_and(|current_time| current_time.abs_diff(latest_timestamp) > timestamp_resolution)
    }
}

#[cfg(unix)]
fn get_ctime(metadata: &Metadata) -> (i64, i64) {
    use std::os::unix::fs::MetadataExt;
    (metadata.ctime(), metadata.ctime_nsec())
}

#[cfg(not(unix))]
fn get_ctime(_: &Metadata) -> (i64, i64) {
    (0, 0)
}

/// The content hash of a file, with the file's path and signature.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FileDigest {
    path: StoredPath,
    /// The file's signature immediately before it was hashed.
    #[serde(rename = "stamp")]
    pub signature: FileSignature,
    /// The hash of the file's content.
    pub digest: String,
    /// False if the file could have been written again without a change of `signature`.
    #[serde(rename = "settled")]
    is_mtime_stable: bool,
    /// The identity of the file's directory. It is `None` in records of older releases.
    #[serde(default, rename = "directory")]
    directory_id: Option<DirectoryId>,
}

/// The state of a file relative to its [`FileDigest`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileStatus {
    /// The file has the recorded signature.
    Unchanged,
    /// The file has a different signature, and may have different content.
    Modified,
    /// The directory that contained the file exists without it.
    Deleted,
    /// The file's directory is missing or is a different directory, as when its drive is unmounted.
    Offline,
}

/// Distinguishes a directory from directories that have the same path at other times, such as an empty mount point.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum DirectoryId {
    /// The creation time, which unlike an inode number is stable across mounts on every file system that stores it.
    #[serde(rename = "created")]
    CreationTime(Duration),
    Inode(u64),
}

impl DirectoryId {
    fn from_metadata(metadata: &Metadata) -> Option<Self> {
        let creation_time =
            metadata.created().ok().and_then(|timestamp| timestamp.duration_since(UNIX_EPOCH).ok());
        creation_time
            .filter(|timestamp| !timestamp.is_zero())
            .map(Self::CreationTime)
            .or_else(|| get_inode(metadata).map(Self::Inode))
    }
}

#[cfg(unix)]
fn get_inode(metadata: &Metadata) -> Option<u64> {
    Some(std::os::unix::fs::MetadataExt::ino(metadata))
}

#[cfg(not(unix))]
fn get_inode(_: &Metadata) -> Option<u64> {
    None
}

/// Converts a `NotFound` error in `result` to `None`.
fn ignore_not_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

/// An absolute path, serialized as a string if it is valid Unicode.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged)]
enum StoredPath {
    Unicode(String),
    Native(OsString),
}

impl FileDigest {
    /// Returns the file's canonical path.
    pub fn path(&self) -> PathBuf {
        match &self.path {
            StoredPath::Unicode(path) => path.into(),
            StoredPath::Native(path) => path.into(),
        }
    }

    /// Compares the record with the file system. An error means that the file's state is unknown.
    pub fn read_status(&self) -> io::Result<FileStatus> {
        let path = self.path();
        let signature = ignore_not_found(FileSignature::from_path(&path))?;
        if signature == Some(self.signature) {
            return Ok(FileStatus::Unchanged);
        }
        let parent_directory = get_parent_directory(&path);
        let Some(metadata) = ignore_not_found(parent_directory.metadata())? else {
            return Ok(FileStatus::Offline);
        };
        let is_same_directory = match self.directory_id {
            Some(expected_directory_id) => {
                DirectoryId::from_metadata(&metadata) == Some(expected_directory_id)
            }
            // The mount point of an unmounted drive is normally empty.
            None => parent_directory.read_dir()?.next().transpose()?.is_some(),
        };
        Ok(match signature {
            _ if !is_same_directory => FileStatus::Offline,
            Some(_) => FileStatus::Modified,
            None => FileStatus::Deleted,
        })
    }
}

/// A directory with one JSON record for each [`FileDigest`]. Concurrent processes can share it.
#[derive(Clone, Debug)]
pub struct DigestCache {
    directory: PathBuf,
}

impl DigestCache {
    /// Creates a cache in `directory`, which is created on the first write.
    pub fn new(directory: PathBuf) -> Self {
        Self { directory }
    }

    /// Returns the directory that contains the records.
    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// Returns the cached digest of `path`, or `None` if there is none or the file has changed.
    pub fn get(&self, path: &Path) -> Option<FileDigest> {
        let signature = FileSignature::from_path(path).ok()?;
        let canonical_path = path.canonicalize().ok()?;
        read_record(&self.get_record_path(&canonical_path)).filter(|cached_record| {
            cached_record.is_mtime_stable
                && cached_record.signature == signature
                && cached_record.path() == canonical_path
        })
    }

    /// Returns the cached digest of `path`. On a cache miss, calls `compute_hash` and stores the result.
    pub fn get_or_compute(
        &self,
        path: &Path,
        compute_hash: impl FnOnce(&Path) -> io::Result<String>,
    ) -> io::Result<FileDigest> {
        if let Some(cached_record) = self.get(path) {
            return Ok(cached_record);
        }
        let signature = FileSignature::from_path(path)?;
        let canonical_path = path.canonicalize()?;
        let is_mtime_stable = signature.is_mtime_stable();
        let record_path = self.get_record_path(&canonical_path);
        let directory_id = DirectoryId::from_metadata(&get_parent_directory(&canonical_path).metadata()?);
        let stored_path = canonical_path
            .into_os_string()
            .into_string()
            .map_or_else(StoredPath::Native, StoredPath::Unicode);
        let record = FileDigest {
            path: stored_path,
            signature,
            is_mtime_stable,
            directory_id,
            digest: compute_hash(path)?,
        };
        create_private_directory(&self.directory)?;
        archive_previous_record(&record_path, &record)?;
        write_private_file_atomically(&record_path, |writer| Ok(serde_json::to_writer(writer, &record)?))?;
        Ok(record)
    }

    /// Returns the path of every record, with the record if it can be parsed. Fails if any record cannot be read.
    pub fn list_records(&self) -> io::Result<Vec<(PathBuf, Option<FileDigest>)>> {
        let mut records = Vec::new();
        for directory_entry in ignore_not_found(std::fs::read_dir(&self.directory))?.into_iter().flatten() {
            let record_path = directory_entry?.path();
            if record_path.extension().is_some_and(|extension| extension == "json")
                && let Some(record_bytes) = ignore_not_found(std::fs::read(&record_path))?
            {
                records.push((record_path, serde_json::from_slice(&record_bytes).ok()));
            }
        }
        Ok(records)
    }

    fn get_record_path(&self, canonical_path: &Path) -> PathBuf {
        let path_hash = stable_hash(canonical_path.as_os_str().as_encoded_bytes());
        self.directory.join(format!("{path_hash:016x}.json"))
    }
}

/// Renames the record at `record_path` if it describes different content in a different directory than `new_record`.
/// Removable volumes that share a mount point often have the same file names, and each volume requires a
/// separate record.
fn archive_previous_record(record_path: &Path, new_record: &FileDigest) -> io::Result<()> {
    let get_archive_path = |directory_id: DirectoryId| {
        record_path
            .with_extension(format!("{:016x}.json", stable_hash(serde_json::json!(directory_id).to_string())))
    };
    let Some(previous_record) = read_record(record_path) else { return Ok(()) };
    let Some((previous_directory_id, new_directory_id)) =
        previous_record.directory_id.zip(new_record.directory_id)
    else {
        return Ok(());
    };
    if previous_directory_id == new_directory_id {
        return Ok(());
    }
    ignore_not_found(std::fs::remove_file(get_archive_path(new_directory_id)))?;
    if previous_record.digest != new_record.digest {
        ignore_not_found(rename_with_retry(record_path, &get_archive_path(previous_directory_id)))?;
    }
    Ok(())
}

fn read_record(record_path: &Path) -> Option<FileDigest> {
    serde_json::from_slice(&std::fs::read(record_path).ok()?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn digest_is_cached_until_a_write_even_with_unchanged_size_and_mtime() {
        let temporary_directory = tempfile::tempdir().unwrap();
        let cache = DigestCache::new(temporary_directory.path().join("digests"));
        let file_path = temporary_directory.path().join("file");
        let get_digest = || {
            cache.get_or_compute(&file_path, |file_path| std::fs::read_to_string(file_path)).unwrap().digest
        };
        std::fs::write(&file_path, "one").unwrap();
        assert_eq!(get_digest(), "one");
        std::fs::write(&file_path, "two").unwrap();
        assert_eq!(get_digest(), "two");

        while !FileSignature::from_path(&file_path).unwrap().is_mtime_stable() {
            std::thread::sleep(Duration::from_millis(20));
        }
        assert_eq!(get_digest(), "two");
        let cached_record = cache
            .get_or_compute(&file_path, |_| unreachable!("expected a cache hit for the unchanged file"))
            .unwrap();
        assert_eq!(cached_record.digest, "two");
        if cfg!(unix) {
            let mtime = file_path.metadata().unwrap().modified().unwrap();
            std::fs::write(&file_path, "six").unwrap();
            std::fs::File::open(&file_path).unwrap().set_modified(mtime).unwrap();
            assert_eq!(get_digest(), "six");
        }
    }
}
