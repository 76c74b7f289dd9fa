//! Removes the thumbnails of deleted videos before the index is pruned, because they may contain private content.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use drft_base::{FileDigest, FileStatus, get_parent_directory};

use crate::files::{
    THUMBNAILS_EXTENSION, compute_short_hash, get_content_hash, has_extension, list_directory, read_json,
    remove_file_if_exists, write_json,
};
use crate::{Index, Result};

impl Index {
    /// Removes the thumbnails of videos under `root_paths` that have been deleted or replaced, unless a copy remains.
    /// Their embeddings are retained until the index is pruned. `video_paths` lists the videos that are currently in `root_paths`.
    ///
    /// This reads every path record, so it returns early if neither `video_paths` nor the records have changed since the
    /// last call with these `root_paths`.
    pub fn remove_deleted_thumbnails(&self, root_paths: &[PathBuf], video_paths: &[PathBuf]) -> Result<()> {
        let root_paths: Vec<_> =
            root_paths.iter().filter_map(|root_path| resolve_root_path(root_path)).collect();
        let records_modified_time =
            self.digest_cache.directory().metadata().and_then(|metadata| metadata.modified()).ok();
        let state_hash = compute_short_hash(format!("{records_modified_time:?} {video_paths:?}").as_bytes());
        let state_file_name = format!("{}.json", compute_short_hash(format!("{root_paths:?}").as_bytes()));
        let state_path = self.directory().join("scans").join(state_file_name);
        if read_json::<String>(&state_path).as_ref() == Some(&state_hash) {
            return Ok(());
        }

        // `thumbnail_paths` is listed before the records are read, because a video's record is written before its thumbnails.
        let mut thumbnail_paths = Vec::new();
        for store_directory in self.list_store_directories()? {
            thumbnail_paths.extend(list_directory(&store_directory)?);
        }
        thumbnail_paths.retain(|thumbnail_path| has_extension(thumbnail_path, THUMBNAILS_EXTENSION));
        let root_paths: HashSet<_> = root_paths.iter().map(PathBuf::as_path).collect();
        let mut referenced_hashes = HashSet::new();
        let mut deleted_hashes = HashSet::new();
        let mut records_outside_roots = Vec::new();
        for record in self.read_path_records()?.into_iter().filter_map(|(_, record)| record) {
            if !record.path().ancestors().any(|ancestor_path| root_paths.contains(ancestor_path)) {
                records_outside_roots.push(record);
            } else if is_deleted_from_roots(&record, &root_paths) {
                deleted_hashes.insert(record.digest);
            } else {
                referenced_hashes.insert(record.digest);
            }
        }
        // Paths outside `root_paths` may be on slow drives, so only the copies of deleted videos are checked.
        for record in records_outside_roots {
            if !deleted_hashes.contains(&record.digest)
                || !matches!(record.read_status(), Ok(FileStatus::Deleted))
            {
                referenced_hashes.insert(record.digest);
            }
        }
        for thumbnail_path in thumbnail_paths
            .iter()
            .filter(|thumbnail_path| !referenced_hashes.contains(get_content_hash(thumbnail_path)))
        {
            remove_file_if_exists(thumbnail_path)?;
        }
        write_json(&state_path, &state_hash)
    }
}

/// Returns the canonical form of `root_path`, which may be a deleted file in an existing directory.
fn resolve_root_path(root_path: &Path) -> Option<PathBuf> {
    root_path
        .canonicalize()
        .ok()
        .or_else(|| Some(get_parent_directory(root_path).canonicalize().ok()?.join(root_path.file_name()?)))
}

/// Returns whether the file of `record`, or an ancestor directory, has been deleted from a directory in `root_paths`.
fn is_deleted_from_roots(record: &FileDigest, root_paths: &HashSet<&Path>) -> bool {
    match record.read_status() {
        Ok(FileStatus::Deleted) => true,
        Ok(FileStatus::Offline) => {
            let video_path = record.path();
            let video_directory = get_parent_directory(&video_path);
            let existing_ancestor_path =
                video_directory.ancestors().find(|ancestor_path| ancestor_path.exists());
            // An empty ancestor may be the mount point of an unmounted drive.
            existing_ancestor_path.is_some_and(|ancestor_path| {
                ancestor_path != video_directory
                    && ancestor_path.ancestors().any(|path| root_paths.contains(path))
                    && list_directory(ancestor_path).is_ok_and(|child_paths| !child_paths.is_empty())
            })
        }
        _ => false,
    }
}
