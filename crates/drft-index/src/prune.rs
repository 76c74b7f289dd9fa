//! Removes the entries, thumbnails and path records of videos that have been deleted or replaced.

use std::collections::HashSet;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use drft_base::TEMPORARY_FILE_PREFIX;
use serde::Serialize;

use crate::files::{
    ENTRY_EXTENSION, JOURNAL_EXTENSION, THUMBNAILS_EXTENSION, compute_disk_usage, get_content_hash,
    has_extension, list_directory, read_json, remove_file_if_exists, walk_files,
};
use crate::scan::{PathScan, PathState};
use crate::{Index, Journal, Result};

/// The age above which a temporary file is assumed to belong to a killed process.
const MAX_TEMPORARY_FILE_AGE: Duration = Duration::from_secs(3600);

/// Options of [`Index::prune_with_options`].
#[derive(Clone, Copy, Debug, Default)]
pub struct PruneOptions {
    /// Whether to only report the entries that would be removed, without modifying the index.
    pub is_dry_run: bool,
    /// Whether to also remove the entries of videos whose directory is missing or was replaced. Such videos may be
    /// on an unmounted drive.
    pub should_include_offline: bool,
}

/// The entries that pruning removed, and the videos whose entries it retained.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct PruneReport {
    /// The number of entries removed, over all models.
    #[serde(rename = "removed")]
    pub removed_entry_count: usize,
    /// The total size of the removed files, in bytes.
    #[serde(rename = "bytes")]
    pub removed_byte_count: u64,
    /// The paths of the videos that were deleted or replaced.
    #[serde(rename = "deleted_videos")]
    pub deleted_video_paths: Vec<String>,
    /// The paths whose directory is missing or was replaced. Their entries were retained.
    #[serde(rename = "offline_videos")]
    pub offline_video_paths: Vec<String>,
    /// One message, with the path and the I/O error, for each video that could not be read. Their entries were retained.
    #[serde(rename = "unreadable_videos")]
    pub read_error_messages: Vec<String>,
}

/// Removes files unless `is_dry_run` is set, and records them in `report`.
struct Pruner {
    options: PruneOptions,
    report: PruneReport,
}

impl Pruner {
    fn remove_file(&mut self, path: &Path) -> Result<()> {
        self.report.removed_byte_count += compute_disk_usage(path);
        if self.options.is_dry_run { Ok(()) } else { remove_file_if_exists(path) }
    }

    /// Removes the records of deleted videos. Returns the content hashes that are, or may be, still referenced.
    fn prune_path_records<'a>(&mut self, path_scan: &'a PathScan) -> Result<HashSet<&'a str>> {
        let mut referenced_hashes = HashSet::new();
        for scanned_path in &path_scan.scanned_paths {
            let is_deleted = match &scanned_path.state {
                PathState::Deleted => true,
                PathState::Offline => self.options.should_include_offline,
                _ => false,
            };
            if is_deleted {
                self.remove_file(&scanned_path.record_path)?;
                self.report.deleted_video_paths.push(scanned_path.format_path());
                continue;
            }
            referenced_hashes.extend(scanned_path.get_content_hash());
            match &scanned_path.state {
                PathState::Modified { content_hash } if *content_hash != scanned_path.record.digest => {
                    self.report.deleted_video_paths.push(scanned_path.format_path());
                }
                PathState::Offline => self.report.offline_video_paths.push(scanned_path.format_path()),
                PathState::Unreadable(error) => {
                    self.report.read_error_messages.push(format!("{}: {error}", scanned_path.format_path()));
                }
                _ => {}
            }
        }
        Ok(referenced_hashes)
    }

    /// Removes `path` if it is an entry, a thumbnail file or an unlocked journal.
    fn prune_store_file(&mut self, path: &Path) -> Result<()> {
        if has_extension(path, ENTRY_EXTENSION) {
            self.report.removed_entry_count += 1;
            self.remove_file(path)?;
        } else if has_extension(path, THUMBNAILS_EXTENSION) {
            self.remove_file(path)?;
        } else if has_extension(path, JOURNAL_EXTENSION) {
            let byte_count = compute_disk_usage(path);
            if self.options.is_dry_run {
                self.report.removed_byte_count += byte_count;
            } else if let Some(journal) = Journal::try_lock(path, 0)? {
                journal.discard_checkpoints();
                self.report.removed_byte_count += byte_count;
            }
        }
        Ok(())
    }

    fn prune_feature_records(&mut self, index: &Index) -> Result<()> {
        for record_path in index.list_feature_record_paths()? {
            let Some(feature_directory) = read_json::<PathBuf>(&record_path) else { continue };
            let is_missing =
                feature_directory.metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound);
            if is_missing && self.options.should_include_offline {
                self.remove_file(&record_path)?;
            }
        }
        Ok(())
    }

    fn prune_temporary_files(&mut self, index: &Index) -> Result<()> {
        for directory_entry in walk_files(index.directory()) {
            let read_file_age = || directory_entry.metadata().ok()?.modified().ok()?.elapsed().ok();
            let is_temporary =
                directory_entry.file_name().to_string_lossy().starts_with(TEMPORARY_FILE_PREFIX);
            if is_temporary && read_file_age() > Some(MAX_TEMPORARY_FILE_AGE) {
                self.remove_file(directory_entry.path())?;
            }
        }
        Ok(())
    }
}

impl Index {
    /// Calls [`prune_with_options`](Self::prune_with_options) with the default options.
    pub fn prune(&self) -> Result<PruneReport> {
        self.prune_with_options(PruneOptions::default())
    }

    /// Removes the entries of videos that were replaced, or whose directory exists without them. A video that cannot
    /// be read retains its entries. A video that was moved to another directory is treated as deleted until its new
    /// path has been indexed.
    pub fn prune_with_options(&self, options: PruneOptions) -> Result<PruneReport> {
        // `store_file_paths` is listed before the scan, so that an entry that another process adds concurrently
        // is not considered unreferenced.
        let mut store_file_paths = Vec::new();
        for store_directory in self.list_store_directories()? {
            store_file_paths.extend(list_directory(&store_directory)?);
        }
        let path_scan = self.scan_paths()?;
        let mut pruner = Pruner { options, report: PruneReport::default() };
        let referenced_hashes = pruner.prune_path_records(&path_scan)?;

        // A corrupt record may refer to any entry that no other record refers to.
        let should_retain_unreferenced_entries =
            !path_scan.corrupt_record_paths.is_empty() && !options.should_include_offline;
        let recorded_hashes: HashSet<_> =
            path_scan.scanned_paths.iter().map(|scanned_path| scanned_path.record.digest.as_str()).collect();
        for store_file_path in &store_file_paths {
            let content_hash = get_content_hash(store_file_path);
            let is_possibly_referenced =
                should_retain_unreferenced_entries && !recorded_hashes.contains(content_hash);
            if !referenced_hashes.contains(content_hash) && !is_possibly_referenced {
                pruner.prune_store_file(store_file_path)?;
            }
        }
        if options.should_include_offline {
            path_scan.corrupt_record_paths.iter().try_for_each(|path| pruner.remove_file(path))?;
        }
        pruner.prune_feature_records(self)?;
        pruner.prune_temporary_files(self)?;
        Ok(pruner.report)
    }
}
