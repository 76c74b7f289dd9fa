//! The top-level state of the index: its format version, its track stores, and the content hash of each video path.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use drft_base::{DigestCache, FileDigest, FileSignature, get_cache_directory};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::files::{METADATA_FILE_NAME, compute_short_hash, list_directory, read_json, write_json};
use crate::{Error, Result, TrackStore};

const FORMAT_VERSION: u64 = 1;

/// The index of all models. On Unix, only its owner can read it.
///
/// Entries and metadata are written atomically, so processes can share an index and can be killed at any time.
#[derive(Clone, Debug)]
pub struct Index {
    directory: PathBuf,
    pub(crate) digest_cache: DigestCache,
}

#[derive(Serialize, Deserialize)]
struct IndexMetadata {
    #[serde(rename = "format")]
    format_version: u64,
}

/// Returns the BLAKE3 hash of the file at `path`, in hexadecimal.
pub(crate) fn hash_content(path: &Path) -> io::Result<String> {
    let mut hasher = blake3::Hasher::new();
    hasher.update_reader(File::open(path)?)?;
    Ok(hasher.finalize().to_hex().to_string())
}

impl Index {
    /// Opens or creates the index in `cache_directory`, or in the user's cache directory if that is `None`.
    pub fn open(cache_directory: Option<&Path>) -> Result<Self> {
        let directory = match cache_directory {
            Some(cache_directory) => cache_directory.join("index"),
            None => get_cache_directory().map_err(Error::from_io("index".as_ref()))?.join("index"),
        };
        let metadata_path = directory.join(METADATA_FILE_NAME);
        match read_json(&metadata_path) {
            Some(IndexMetadata { format_version }) if format_version > FORMAT_VERSION => {
                return Err(Error::UnsupportedFormat {
                    path: directory,
                    actual_version: format_version,
                    max_version: FORMAT_VERSION,
                });
            }
            Some(_) => {}
            None => write_json(&metadata_path, &IndexMetadata { format_version: FORMAT_VERSION })?,
        }
        Ok(Self { digest_cache: DigestCache::new(directory.join("files")), directory })
    }

    /// The directory that contains the index.
    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// Opens or creates the store of an extractor. `extractor_settings` must contain every setting that affects
    /// the extractor's output. `display_name` is shown by [`list_models`](Self::list_models).
    pub fn open_store(&self, display_name: String, extractor_settings: Value) -> Result<TrackStore> {
        let directory =
            self.directory.join("models").join(compute_short_hash(extractor_settings.to_string().as_bytes()));
        TrackStore::open(directory, display_name, extractor_settings)
    }

    pub(crate) fn list_store_directories(&self) -> Result<Vec<PathBuf>> {
        let mut store_directories = list_directory(&self.directory.join("models"))?;
        store_directories.retain(|path| !path.is_file());
        Ok(store_directories)
    }

    /// Returns the cached content hash of `video_path`, or `None` if there is none or the file has changed.
    pub fn get_cached_digest(&self, video_path: &Path) -> Option<FileDigest> {
        self.digest_cache.get(video_path)
    }

    /// Returns the content hash of `video_path`. On a cache miss, reads the entire file.
    pub fn compute_digest(&self, video_path: &Path) -> Result<FileDigest> {
        let mut is_hashed = false;
        let digest_result = self
            .digest_cache
            .get_or_compute(video_path, |path| hash_content(path).inspect(|_| is_hashed = true));
        digest_result.map_err(|cause| {
            // After hashing, only the write to the digest cache can fail.
            if is_hashed && FileSignature::from_path(video_path).is_ok() {
                Error::Io { path: self.digest_cache.directory().into(), cause }
            } else {
                Error::UnreadableVideo { path: video_path.into(), cause }
            }
        })
    }

    /// Records `feature_directory` as a source of extracted features, from which extractors can import rows.
    pub fn register_feature_directory(&self, feature_directory: &Path) -> Result<()> {
        let canonical_path = feature_directory.canonicalize().map_err(Error::from_io(feature_directory))?;
        let path_string = canonical_path.to_string_lossy();
        let record_file_name = format!("{}.json", compute_short_hash(path_string.as_bytes()));
        write_json(&self.directory.join("features").join(record_file_name), &path_string)
    }

    /// Returns the directories passed to [`register_feature_directory`](Self::register_feature_directory).
    pub fn list_feature_directories(&self) -> Result<Vec<PathBuf>> {
        Ok(self
            .list_feature_record_paths()?
            .iter()
            .filter_map(|record_path| read_json(record_path))
            .collect())
    }

    pub(crate) fn list_feature_record_paths(&self) -> Result<Vec<PathBuf>> {
        list_directory(&self.directory.join("features"))
    }
}
