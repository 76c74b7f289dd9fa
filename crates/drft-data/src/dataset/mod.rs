//! A dataset: annotation files for each split, and a feature store for each stream.

mod corpus;
mod jsonl_layouts;
pub(crate) mod manifest;
mod published_layouts;
mod splits;
mod validation;
mod word_features;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use drft_base::{Protocol, Recipe, Span, normalize_unicode};
use indexmap::IndexMap;

pub use self::corpus::{Corpus, Split};
use self::manifest::{Manifest, WordFeatureSource};
use self::published_layouts::{detect_download_layout, resolve_word_feature_source};
use self::splits::{DurationSource, SplitReader, UnusedSplits};
pub use self::validation::{Selection, ValidationReport};
pub use self::word_features::WordFeatureStore;
use crate::error::ErrorContext;
use crate::{
    Annotations, ArrayOptions, DatasetMetadata, ErrorCause, FeatureStore, Query, RecipeMerger, Result,
    find_best_constant_span,
};

/// A dataset that has been opened but not validated. [`Dataset::check`] validates it.
#[derive(Clone)]
pub struct Dataset {
    canonical_path: PathBuf,
    root_directory: PathBuf,
    splits: IndexMap<String, Annotations>,
    /// The number of leading `splits` that the manifest declares. The other splits are defined by a `split` column.
    declared_split_count: usize,
    stores_by_stream: IndexMap<String, Arc<FeatureStore>>,
    word_feature_source: Option<WordFeatureSource>,
    metadata: Arc<DatasetMetadata>,
    recipe: Option<Recipe>,
    should_allow_shared_videos: bool,
    unused_splits: UnusedSplits,
}

impl Dataset {
    /// Returns whether `path` is a TOML file, a directory with a `dataset.toml`, or a recognized download.
    pub fn is_dataset_path(path: &Path) -> bool {
        has_toml_extension(path)
            || path.join(manifest::MANIFEST_FILE_NAME).is_file()
            || detect_download_layout(path).is_some()
    }

    /// Returns a dataset directory that is a child of the directory `path` or the parent of the file `path`.
    pub fn find_dataset_in_parent_or_children(path: &Path) -> Option<PathBuf> {
        let child_paths = std::fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path());
        let parent_directory = path
            .parent()
            .filter(|_| path.is_file())
            .map(|parent_directory| Path::new(".").join(parent_directory));
        parent_directory
            .into_iter()
            .chain(child_paths)
            .filter(|candidate_path| candidate_path.is_dir() && Self::is_dataset_path(candidate_path))
            .min()
    }

    /// Opens `path`: a `dataset.toml`, the directory that contains one, or a published download (LGI, SnAG, UniVTG or
    /// lighthouse).
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let (root_directory, manifest) = load_manifest(path.as_ref())?;
        let stores_by_stream = open_feature_stores(&root_directory, &manifest)?;
        let metadata_paths: Vec<_> = manifest
            .metadata
            .value
            .paths
            .iter()
            .map(|relative_path| root_directory.join(relative_path))
            .collect();
        let metadata = DatasetMetadata::read(&metadata_paths)?;

        let duration_source =
            manifest.features.values().zip(stores_by_stream.values()).find_map(|(stream_source, store)| {
                Some(DurationSource {
                    store: store.as_ref(),
                    rows_per_second: stream_source.value.rows_per_second?,
                })
            });
        let reference_store = stores_by_stream.values().next().map(|store| store.as_ref());
        let split_reader = SplitReader {
            root_directory: &root_directory,
            metadata: &metadata,
            reference_store,
            duration_source,
        };
        let (splits, unused_splits) = split_reader.read_splits(&manifest)?;

        let mut recipe_merger = RecipeMerger::default();
        for (stream_name, store) in &stores_by_stream {
            recipe_merger.add_stream(stream_name, store.path())?;
        }
        Ok(Self {
            canonical_path: path.as_ref().canonicalize().with_path(&root_directory)?,
            word_feature_source: resolve_word_feature_source(&root_directory, &manifest),
            root_directory,
            splits,
            declared_split_count: manifest.splits.len(),
            stores_by_stream,
            recipe: recipe_merger.into_recipe(),
            metadata: metadata.into(),
            should_allow_shared_videos: manifest.should_allow_shared_videos,
            unused_splits,
        })
    }

    /// Returns a copy that has only the splits that the manifest declares.
    pub fn copy_declared_splits(&self) -> Self {
        let mut dataset = self.clone();
        dataset.splits.truncate(self.declared_split_count);
        dataset
    }

    /// Returns the directory that the manifest's paths are relative to.
    pub fn root_directory(&self) -> &Path {
        &self.root_directory
    }

    /// Returns the canonical form of the path that was passed to [`open`](Self::open).
    pub fn canonical_path(&self) -> &Path {
        &self.canonical_path
    }

    /// Returns the extraction recipe of the features, if drft extracted them.
    pub fn recipe(&self) -> Option<&Recipe> {
        self.recipe.as_ref()
    }

    /// Returns the name and annotations of each split.
    pub fn splits(&self) -> impl Iterator<Item = (&str, &Annotations)> {
        self.splits.iter().map(|(split_name, annotations)| (split_name.as_str(), annotations))
    }

    /// Returns a warning for each split of an annotation file that the dataset does not use.
    pub fn describe_unused_splits(&self) -> impl Iterator<Item = String> {
        self.unused_splits.iter().flat_map(|(path, query_counts_by_split)| {
            query_counts_by_split.iter().map(move |(split_name, query_count)| {
                let path = path.display();
                format!(
                    "{query_count} queries of {path} are not used: dataset.toml has no split {split_name:?}"
                )
            })
        })
    }

    /// Returns the stream names.
    pub fn stream_names(&self) -> impl Iterator<Item = &str> {
        self.stores_by_stream.keys().map(String::as_str)
    }

    /// Returns whether the dataset has precomputed word features.
    pub fn has_word_features(&self) -> bool {
        self.word_feature_source.is_some()
    }

    /// Opens the dataset's word features, if it has any, and validates the file of each of `queries`.
    ///
    /// The files must have `required_dim` channels. The default is their most common channel count.
    pub fn open_word_features(
        &self,
        queries: &[&Query],
        required_dim: Option<usize>,
    ) -> Result<Option<WordFeatureStore>> {
        let Some(source) = self.word_feature_source.clone() else { return Ok(None) };
        let dataset_queries = self.splits.values().flat_map(|annotations| &annotations.queries);
        WordFeatureStore::open(source, dataset_queries, queries, required_dim).map(Some)
    }

    /// Returns whether any query of the `train` split has an action category.
    pub fn has_categories(&self) -> Result<bool> {
        Ok(self.split("train")?.queries.iter().any(|query| query.category.is_some()))
    }

    /// Returns the constant span that maximizes mIoU under `protocol`, and the name of the split that it was fitted to:
    /// `train`, or `evaluated_split_name` if no training query has a duration.
    pub fn constant_span<'a>(
        &self,
        evaluated_split_name: &'a str,
        protocol: Protocol,
    ) -> Result<(Span, &'a str)> {
        let has_durations =
            |split: &Annotations| split.queries.iter().any(|query| query.duration.is_finite());
        let split_name =
            if self.split("train").is_ok_and(has_durations) { "train" } else { evaluated_split_name };
        Ok((find_best_constant_span(&self.split(split_name)?.queries, protocol), split_name))
    }

    /// Returns the annotations of the split named `split_name`.
    pub fn split(&self, split_name: &str) -> Result<&Annotations> {
        get_value_by_name(&self.splits, split_name)
            .ok_or_else(|| ErrorCause::UnknownSplit {
                requested_split_name: split_name.into(),
                available_split_names: self.splits.keys().cloned().collect(),
            })
            .with_path(&self.root_directory)
    }

    fn get_feature_store(&self, stream_name: &str) -> Result<&Arc<FeatureStore>> {
        get_value_by_name(&self.stores_by_stream, stream_name)
            .ok_or_else(|| ErrorCause::UnknownStream {
                requested_stream_name: stream_name.into(),
                available_stream_names: self.stores_by_stream.keys().cloned().collect(),
            })
            .with_path(&self.root_directory)
    }
}

/// Returns the value whose key equals `name`, or else one whose key is canonically equivalent to `name`.
fn get_value_by_name<'a, T>(values_by_name: &'a IndexMap<String, T>, name: &str) -> Option<&'a T> {
    values_by_name.get(name).or_else(|| {
        let normalized_name = normalize_unicode(name);
        values_by_name
            .iter()
            .find(|(key, _)| normalize_unicode(key) == normalized_name)
            .map(|(_, value)| value)
    })
}

fn open_feature_stores(
    root_directory: &Path,
    manifest: &Manifest,
) -> Result<IndexMap<String, Arc<FeatureStore>>> {
    let mut stores_by_stream = IndexMap::new();
    for (stream_name, stream_source) in &manifest.features {
        let stream_source = &stream_source.value;
        let options = ArrayOptions {
            key: stream_source.array_name.clone(),
            channels_first: stream_source.is_channels_first,
            axes: stream_source.axes.clone(),
        };
        stores_by_stream.insert(
            stream_name.clone(),
            Arc::new(FeatureStore::open(&root_directory.join(&stream_source.path), options)?),
        );
    }
    Ok(stores_by_stream)
}

fn has_toml_extension(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml"))
}

/// Returns the root directory and the manifest of the dataset at `path`.
fn load_manifest(path: &Path) -> Result<(PathBuf, Manifest)> {
    std::fs::metadata(path).with_path(path)?;
    let manifest_path =
        if has_toml_extension(path) { path.to_path_buf() } else { path.join(manifest::MANIFEST_FILE_NAME) };
    if manifest_path.is_file() {
        return Ok((manifest_path.parent().unwrap_or(path).into(), Manifest::read(&manifest_path)?));
    }
    if let Some(manifest) = detect_download_layout(path) {
        return Ok((path.into(), manifest));
    }
    let cause = match Dataset::find_dataset_in_parent_or_children(path) {
        Some(suggested_path) => ErrorCause::IncorrectDatasetPath { suggested_path },
        None => ErrorCause::UnrecognizedDataset,
    };
    Err(cause).with_path(path)
}
