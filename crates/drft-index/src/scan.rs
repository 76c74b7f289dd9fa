//! Compares the index's path records with the file system.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::PathBuf;

use drft_base::{FileDigest, FileStatus, get_parent_directory};

use crate::catalog::hash_content;
use crate::files::list_directory;
use crate::{Error, Index, Result};

/// The current state of a path that the index has a record of.
pub(crate) enum PathState {
    /// The file exists, and has the content hash of the record.
    Unchanged,
    /// The file exists, but was written or touched since it was recorded.
    Modified { content_hash: String },
    /// The file has a new name in the same directory, which has not been indexed.
    Renamed { new_path: PathBuf },
    /// The file's directory exists and does not contain it.
    Deleted,
    /// The file's directory is missing or was replaced, as when a drive is unmounted.
    Offline,
    /// Reading the file or its metadata failed with this error.
    Unreadable(io::Error),
}

pub(crate) struct ScannedPath {
    pub record_path: PathBuf,
    pub record: FileDigest,
    pub state: PathState,
}

pub(crate) struct PathScan {
    pub scanned_paths: Vec<ScannedPath>,
    /// The paths of the records that cannot be parsed, whose video path and content hash are therefore unknown.
    pub corrupt_record_paths: Vec<PathBuf>,
}

impl ScannedPath {
    /// Returns the content hash that the file has, or may have if it cannot be read. `None` if it was deleted.
    pub fn get_content_hash(&self) -> Option<&str> {
        match &self.state {
            PathState::Deleted => None,
            PathState::Modified { content_hash } => Some(content_hash),
            PathState::Unchanged
            | PathState::Renamed { .. }
            | PathState::Offline
            | PathState::Unreadable(_) => Some(&self.record.digest),
        }
    }

    pub fn format_path(&self) -> String {
        match &self.state {
            PathState::Renamed { new_path } => new_path.to_string_lossy().into_owned(),
            _ => self.record.path().to_string_lossy().into_owned(),
        }
    }
}

impl PathScan {
    /// Returns the paths that have or may have each content hash.
    pub fn group_paths_by_content_hash(&self) -> HashMap<&str, Vec<&ScannedPath>> {
        let mut paths_by_content_hash = HashMap::<_, Vec<_>>::new();
        for scanned_path in &self.scanned_paths {
            if let Some(content_hash) = scanned_path.get_content_hash() {
                paths_by_content_hash.entry(content_hash).or_default().push(scanned_path);
            }
        }
        paths_by_content_hash
    }
}

fn read_path_state(record: &FileDigest) -> io::Result<PathState> {
    Ok(match record.read_status()? {
        FileStatus::Unchanged => PathState::Unchanged,
        FileStatus::Modified => PathState::Modified { content_hash: hash_content(&record.path())? },
        FileStatus::Deleted => PathState::Deleted,
        FileStatus::Offline => PathState::Offline,
    })
}

impl Index {
    /// Returns each record's path with the record, which is `None` if it cannot be parsed.
    pub(crate) fn read_path_records(&self) -> Result<Vec<(PathBuf, Option<FileDigest>)>> {
        self.digest_cache.list_records().map_err(Error::from_io(self.digest_cache.directory()))
    }

    /// Determines the state of every recorded path, and hashes the modified files. Writes nothing.
    pub(crate) fn scan_paths(&self) -> Result<PathScan> {
        let mut path_scan = PathScan { scanned_paths: Vec::new(), corrupt_record_paths: Vec::new() };
        for (record_path, record) in self.read_path_records()? {
            match record {
                Some(record) => {
                    let state = read_path_state(&record).unwrap_or_else(PathState::Unreadable);
                    path_scan.scanned_paths.push(ScannedPath { record_path, record, state });
                }
                None => path_scan.corrupt_record_paths.push(record_path),
            }
        }
        path_scan.scanned_paths.sort_by_cached_key(|scanned_path| scanned_path.record.path());
        detect_renames(&mut path_scan.scanned_paths);
        Ok(path_scan)
    }
}

/// Sets the state of each deleted path in `scanned_paths` to `Renamed` if an unrecorded file in the same directory
/// has its content hash.
fn detect_renames(scanned_paths: &mut [ScannedPath]) {
    let recorded_paths: HashSet<_> =
        scanned_paths.iter().map(|scanned_path| scanned_path.record.path()).collect();
    let mut deleted_paths_by_directory = HashMap::<_, Vec<_>>::new();
    for scanned_path in
        scanned_paths.iter_mut().filter(|scanned_path| matches!(scanned_path.state, PathState::Deleted))
    {
        let directory = get_parent_directory(&scanned_path.record.path()).to_owned();
        deleted_paths_by_directory.entry(directory).or_default().push(scanned_path);
    }
    for (directory, deleted_paths) in deleted_paths_by_directory {
        let deleted_file_sizes: HashSet<_> =
            deleted_paths.iter().map(|scanned_path| scanned_path.record.signature.size()).collect();
        let is_rename_candidate = |path: &PathBuf| {
            !recorded_paths.contains(path)
                && path
                    .symlink_metadata()
                    .is_ok_and(|metadata| metadata.is_file() && deleted_file_sizes.contains(&metadata.len()))
        };
        let candidate_paths =
            list_directory(&directory).unwrap_or_default().into_iter().filter(is_rename_candidate);
        let paths_by_content_hash: HashMap<_, _> =
            candidate_paths.filter_map(|path| Some((hash_content(&path).ok()?, path))).collect();
        for scanned_path in deleted_paths {
            if let Some(new_path) = paths_by_content_hash.get(&scanned_path.record.digest) {
                scanned_path.state = PathState::Renamed { new_path: new_path.clone() };
            }
        }
    }
}
