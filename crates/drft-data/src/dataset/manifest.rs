//! The schema of `dataset.toml`.

use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer};

use crate::error::ErrorContext;
use crate::{Error, ErrorCause, Result, read_text};

pub(crate) const MANIFEST_FILE_NAME: &str = "dataset.toml";

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Manifest {
    #[serde(default)]
    pub metadata: PathOrValue<PathList>,
    #[serde(default, rename = "allow_shared_videos")]
    pub should_allow_shared_videos: bool,
    pub word_features: Option<PathOrValue<WordFeatureSource>>,
    pub splits: IndexMap<String, PathOrValue<PathList>>,
    pub features: IndexMap<String, PathOrValue<StreamSource>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(transparent)]
pub(super) struct PathList {
    pub paths: Vec<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct StreamSource {
    pub path: PathBuf,
    #[serde(rename = "key")]
    pub array_name: Option<String>,
    #[serde(default, rename = "channels_first")]
    pub is_channels_first: bool,
    pub axes: Option<String>,
    /// The row rate, from which the duration is computed for videos that have none.
    pub rows_per_second: Option<f64>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct WordFeatureSource {
    pub path: PathBuf,
    #[serde(rename = "key")]
    pub array_name: Option<String>,
    /// The text encoder that computed the features.
    #[serde(rename = "encoder")]
    pub encoder_name: Option<String>,
}

/// A `T` that can also be written as a single path string. Unlike an untagged enum, it preserves the
/// deserialization errors of `T`.
#[derive(Debug, Default)]
pub(super) struct PathOrValue<T> {
    pub value: T,
}

impl<'de, T: DeserializeOwned + From<String>> Deserialize<'de> for PathOrValue<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = match toml::Value::deserialize(deserializer)? {
            toml::Value::String(path) => T::from(path),
            structured_value => {
                structured_value.try_into::<T>().map_err(|error| D::Error::custom(error.message()))?
            }
        };
        Ok(Self { value })
    }
}

impl From<String> for PathList {
    fn from(path: String) -> Self {
        Self { paths: vec![path] }
    }
}

impl From<String> for StreamSource {
    fn from(path: String) -> Self {
        Self { path: path.into(), ..Self::default() }
    }
}

impl From<String> for WordFeatureSource {
    fn from(path: String) -> Self {
        Self { path: path.into(), ..Self::default() }
    }
}

impl Manifest {
    pub fn read(manifest_path: &Path) -> Result<Self> {
        let manifest: Self = toml::from_str(&read_text(manifest_path)?)
            .map_err(|error| Error::from_parser("manifest", error))
            .with_path(manifest_path)?;
        if manifest.splits.is_empty() || manifest.features.is_empty() {
            return Err(ErrorCause::IncompleteManifest).with_path(manifest_path);
        }
        for rows_per_second in
            manifest.features.values().filter_map(|stream_source| stream_source.value.rows_per_second)
        {
            if !rows_per_second.is_finite() || rows_per_second <= 0.0 {
                return Err(ErrorCause::InvalidRowRate { rows_per_second }).with_path(manifest_path);
            }
        }
        Ok(manifest)
    }
}
