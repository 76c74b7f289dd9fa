//! The layout of one repository in the cache that `huggingface_hub` uses:
//!
//! ```text
//! .locks/models--OWNER--MODEL/ETAG.lock
//! models--OWNER--MODEL/blobs/ETAG
//! models--OWNER--MODEL/refs/REVISION            contains a commit hash
//! models--OWNER--MODEL/snapshots/COMMIT/FILE    a symlink to a blob, or a copy of it
//! ```

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use drft_base::write_atomically;
use safetensors::SafeTensors;
use serde::de::IgnoredAny;

use super::{DownloadError, compute_sha256, is_sha256};

/// Files above this size are assumed not to be HTTP error bodies, and are not read on each cache hit.
const MAX_ERROR_BODY_BYTES: u64 = 1 << 20;
/// Top-level keys that identify a JSON object as an HTTP error body.
const ERROR_BODY_KEYS: [&str; 3] = ["error", "message", "detail"];

pub(super) struct RepositoryCache {
    repository_directory: PathBuf,
    lock_directory: PathBuf,
}

impl RepositoryCache {
    /// Locates the repository `repository_id` (`owner/model`) in `cache_directory`.
    pub fn new(cache_directory: &Path, repository_id: &str) -> Self {
        let directory_name = format!("models--{}", repository_id.replace('/', "--"));
        Self {
            repository_directory: cache_directory.join(&directory_name),
            lock_directory: cache_directory.join(".locks").join(&directory_name),
        }
    }

    pub fn get_blob_path(&self, blob_name: &str) -> PathBuf {
        self.repository_directory.join("blobs").join(blob_name)
    }

    pub fn get_lock_path(&self, etag: &str) -> PathBuf {
        self.lock_directory.join(format!("{etag}.lock"))
    }

    pub fn get_snapshot_directory(&self, commit_hash: &str) -> PathBuf {
        self.repository_directory.join("snapshots").join(commit_hash)
    }

    /// Returns the commit hash recorded for `revision`, or `revision` itself if it is a commit hash.
    pub fn resolve_revision(&self, revision: &str) -> Option<String> {
        let ref_content = fs::read_to_string(self.repository_directory.join("refs").join(revision));
        let commit_hash = ref_content.as_deref().map_or(revision, str::trim);
        is_commit_hash(commit_hash).then(|| commit_hash.to_owned())
    }

    pub fn write_ref(&self, revision: &str, commit_hash: &str) -> Result<(), DownloadError> {
        let ref_path = self.repository_directory.join("refs").join(revision);
        create_parent_directory(&ref_path)?;
        write_atomically(&ref_path, |writer| writer.write_all(commit_hash.as_bytes()))
            .map_err(DownloadError::map_io_error(&ref_path))
    }

    /// Makes `file_name` in the snapshot of `commit_hash` refer to the blob `etag`, replacing any existing entry.
    pub fn link_blob(&self, etag: &str, commit_hash: &str, file_name: &str) -> Result<(), DownloadError> {
        let link_path = self.get_snapshot_directory(commit_hash).join(file_name);
        let directory_depth = Path::new(file_name).components().count() + 1;
        let target_path =
            std::iter::repeat_n("..", directory_depth).collect::<PathBuf>().join("blobs").join(etag);
        if fs::read_link(&link_path).is_ok_and(|existing_target_path| existing_target_path == target_path) {
            return Ok(());
        }
        create_parent_directory(&link_path)?;
        match fs::remove_file(&link_path) {
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => {
                return Err(DownloadError::Io { path: link_path, cause });
            }
            _ => {}
        }
        match create_symlink(&target_path, &link_path) {
            // Windows without developer mode, and some network file systems, do not support symlinks.
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => {
                let blob_path = self.get_blob_path(etag);
                write_atomically(&link_path, |writer| {
                    io::copy(&mut File::open(&blob_path)?, writer).map(drop)
                })
                .map_err(DownloadError::map_io_error(&link_path))
            }
            _ => Ok(()),
        }
    }
}

pub(super) fn create_parent_directory(path: &Path) -> Result<(), DownloadError> {
    match path.parent() {
        Some(directory) => fs::create_dir_all(directory).map_err(DownloadError::map_io_error(directory)),
        None => Ok(()),
    }
}

pub(super) fn is_commit_hash(revision: &str) -> bool {
    revision.len() == 40 && revision.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Returns true if `path`, a blob or a snapshot entry for `file_name`, exists and is not an HTTP error body.
///
/// A cache written by an earlier drft version can contain error bodies. They are detected offline: by the
/// SHA-256 if the blob is named after one, and otherwise by the format that `file_name` implies.
pub(super) fn is_valid_entry(path: &Path, file_name: &str) -> bool {
    let Ok(metadata) = fs::metadata(path) else { return false };
    if metadata.len() > MAX_ERROR_BODY_BYTES {
        return metadata.is_file();
    }
    let blob_path = fs::read_link(path).unwrap_or_else(|_| path.into());
    let blob_name = blob_path.file_name().and_then(|os_name| os_name.to_str());
    if let Some(expected_sha256) = blob_name.filter(|blob_name| is_sha256(blob_name)) {
        return compute_sha256(path)
            .is_ok_and(|actual_sha256| actual_sha256.eq_ignore_ascii_case(expected_sha256));
    }
    let Ok(content) = fs::read(path) else { return false };
    if file_name.ends_with(".json") {
        serde_json::from_slice::<HashMap<String, IgnoredAny>>(&content)
            .is_ok_and(|object| !ERROR_BODY_KEYS.iter().any(|key| object.contains_key(*key)))
    } else if file_name.ends_with(".safetensors") {
        SafeTensors::read_metadata(&content).is_ok()
    } else {
        true
    }
}

#[cfg(unix)]
fn create_symlink(target_path: &Path, link_path: &Path) -> io::Result<()> {
    std::os::unix::fs::symlink(target_path, link_path)
}

#[cfg(windows)]
fn create_symlink(target_path: &Path, link_path: &Path) -> io::Result<()> {
    std::os::windows::fs::symlink_file(target_path, link_path)
}

#[cfg(not(any(unix, windows)))]
fn create_symlink(_target_path: &Path, _link_path: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
