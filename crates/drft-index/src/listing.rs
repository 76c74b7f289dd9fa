//! Lists the contents of the index.

use serde::Serialize;

use crate::files::{compute_disk_usage, get_content_hash, list_directory};
use crate::store::StoreMetadata;
use crate::{EntryHeader, Index, Result};

/// The entries of one model or feature recipe.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct IndexedModel {
    /// A description of the model or recipe.
    pub name: String,
    /// The directory that contains the entries. Deleting it removes them from the index.
    #[serde(rename = "folder")]
    pub directory: String,
    /// The size of `directory` on disk.
    #[serde(rename = "bytes")]
    pub size_bytes: u64,
    /// The entries, one for each content hash.
    pub videos: Vec<IndexedVideo>,
}

/// One entry of the index.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct IndexedVideo {
    /// The recorded paths of the files with this content, including those on unmounted drives. Empty if all were deleted or replaced.
    pub paths: Vec<String>,
    /// The video's duration in seconds.
    pub duration: f64,
    /// The version of the code that sampled the video and computed the rows.
    pub extractor_version: u32,
}

impl Index {
    /// Lists the entries of every model.
    pub fn list_models(&self) -> Result<Vec<IndexedModel>> {
        let path_scan = self.scan_paths()?;
        let paths_by_content_hash = path_scan.group_paths_by_content_hash();
        let mut models = Vec::new();
        for store_directory in self.list_store_directories()? {
            let Some(metadata) = StoreMetadata::read(&store_directory) else { continue };
            let mut videos = Vec::new();
            for entry_path in list_directory(&store_directory)? {
                let Some(header) = EntryHeader::read(&entry_path) else { continue };
                let scanned_paths =
                    paths_by_content_hash.get(get_content_hash(&entry_path)).into_iter().flatten();
                let paths = scanned_paths.map(|scanned_path| scanned_path.format_path()).collect();
                videos.push(IndexedVideo {
                    paths,
                    duration: header.duration,
                    extractor_version: header.extractor_version,
                });
            }
            videos.sort_by(|left, right| left.paths.cmp(&right.paths));
            models.push(IndexedModel {
                name: metadata.display_name,
                directory: store_directory.display().to_string(),
                size_bytes: compute_disk_usage(&store_directory),
                videos,
            });
        }
        Ok(models)
    }
}
