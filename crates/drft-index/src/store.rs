use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::files::{ENTRY_EXTENSION, METADATA_FILE_NAME, compute_short_hash, read_json, write_json};
use crate::{Error, Result};

/// The entries of one extractor, one for each content hash.
#[derive(Clone, Debug)]
pub struct TrackStore {
    directory: PathBuf,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct StoreMetadata {
    #[serde(rename = "name")]
    pub display_name: String,
    #[serde(rename = "key")]
    extractor_settings: Value,
}

impl StoreMetadata {
    pub fn read(store_directory: &Path) -> Option<Self> {
        read_json(&store_directory.join(METADATA_FILE_NAME))
    }
}

impl TrackStore {
    pub(crate) fn open(directory: PathBuf, display_name: String, extractor_settings: Value) -> Result<Self> {
        if StoreMetadata::read(&directory).is_none() {
            write_json(
                &directory.join(METADATA_FILE_NAME),
                &StoreMetadata { display_name, extractor_settings },
            )?;
        }
        Ok(Self { directory })
    }

    /// Returns the path of the entry for `content_hash`, whether or not it exists.
    pub fn get_entry_path(&self, content_hash: &str) -> PathBuf {
        self.directory.join(format!("{content_hash}.{ENTRY_EXTENSION}"))
    }

    /// Returns the value stored for `cache_key`. On a cache miss, calls `compute_value` and stores its result.
    pub fn get_or_compute<T, E>(
        &self,
        cache_key: &str,
        compute_value: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E>
    where
        T: Serialize + DeserializeOwned,
        E: From<Error>,
    {
        let cache_path = self.directory.join(format!("{}.json", compute_short_hash(cache_key.as_bytes())));
        if let Some(cached_value) = read_json(&cache_path) {
            return Ok(cached_value);
        }
        let computed_value = compute_value()?;
        write_json(&cache_path, &computed_value)?;
        Ok(computed_value)
    }
}
