//! Precomputed word features: a directory with one `[tokens, channels]` array for each query id.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use drft_base::{Features, normalize_unicode};
use rayon::prelude::*;

use super::manifest::WordFeatureSource;
use super::published_layouts::is_clip_text_directory_name;
use super::validation::compute_mode;
use crate::error::ErrorContext;
use crate::{ArrayOptions, Error, ErrorCause, Query, QueryId, Result, is_feature_file, read_features};

/// The name of the array that UniVTG, lighthouse and Moment-DETR store.
const DEFAULT_ARRAY_NAME: &str = "last_hidden_state";
/// The text that precedes the query id in the file names of lighthouse and Moment-DETR.
const FILE_NAME_PREFIX: &str = "qid";
/// The encoder of the published `txt_clip` and `clip_text` features that have `CLIP_DIM` channels.
const CLIP_ENCODER_NAME: &str = "openai/clip-vit-base-patch32";
const CLIP_DIM: usize = 512;
/// The capacity of the cache of decoded features.
const MAX_CACHE_BYTES: usize = 256 << 20;
/// The maximum number of queries that a validation error lists.
const MAX_LISTED_ERROR_COUNT: usize = 5;

/// The word features of a dataset's queries, read on demand.
pub struct WordFeatureStore {
    source: WordFeatureSource,
    dim: usize,
    /// The files for each query id. More than one file for an id is an error when it is read.
    paths_by_id: HashMap<QueryId, Vec<PathBuf>>,
    /// The distinct sentences that have each id, in any split. More than one is an error when the id is read.
    sentences_by_id: HashMap<QueryId, Vec<String>>,
    /// The id of the first query that has each sentence.
    ids_by_sentence: HashMap<String, QueryId>,
    cache: Mutex<WordFeatureCache>,
}

#[derive(Default)]
struct WordFeatureCache {
    features_by_id: HashMap<QueryId, Features>,
    total_byte_count: usize,
}

impl WordFeatureStore {
    /// Lists the directory of `source`, and validates the files of `selected_queries`.
    ///
    /// `dataset_queries` are the queries of all splits. The default of `required_dim` is the most common channel count.
    pub(super) fn open<'a>(
        source: WordFeatureSource,
        dataset_queries: impl Iterator<Item = &'a Query>,
        selected_queries: &[&Query],
        required_dim: Option<usize>,
    ) -> Result<Self> {
        let mut sentences_by_id: HashMap<QueryId, Vec<String>> = HashMap::new();
        let mut ids_by_sentence: HashMap<String, QueryId> = HashMap::new();
        for query in dataset_queries {
            let sentences = sentences_by_id.entry(query.id.clone()).or_default();
            if !sentences.contains(&query.sentence) {
                sentences.push(query.sentence.clone());
            }
            ids_by_sentence.entry(query.sentence.clone()).or_insert_with(|| query.id.clone());
        }
        let paths = list_feature_files(&source.path).with_path(&source.path)?;
        let mut paths_by_id = group_paths_by_id(&paths, "");
        if !sentences_by_id.keys().any(|query_id| paths_by_id.contains_key(query_id)) {
            paths_by_id = group_paths_by_id(&paths, FILE_NAME_PREFIX);
        }
        let mut store =
            Self { source, dim: 0, paths_by_id, sentences_by_id, ids_by_sentence, cache: Mutex::default() };
        store.dim = store.validate_queries(selected_queries, required_dim)?;
        Ok(store)
    }

    /// Returns the directory that contains the files.
    pub fn path(&self) -> &Path {
        &self.source.path
    }

    /// Returns the number of channels.
    pub fn dim(&self) -> usize {
        self.dim
    }

    /// Returns the name of the text encoder that computed the features: the one in `dataset.toml`, or CLIP ViT-B/32
    /// for a `txt_clip` or `clip_text*` directory with 512 channels.
    pub fn encoder_name(&self) -> Option<&str> {
        let directory_name = self.source.path.file_name().unwrap_or_default().to_string_lossy();
        let is_clip = self.dim == CLIP_DIM && is_clip_text_directory_name(&directory_name);
        self.source.encoder_name.as_deref().or(is_clip.then_some(CLIP_ENCODER_NAME))
    }

    /// Returns whether there is a file for `query`.
    pub fn contains(&self, query: &Query) -> bool {
        self.find_stored_id(query).is_some()
    }

    /// Reads the features of `query`, which have one row per token.
    ///
    /// `query` need not be in the dataset. If its id has no file, or belongs to a different sentence, the file of a
    /// query with the same sentence is read instead.
    pub fn read_query_features(&self, query: &Query) -> Result<Features> {
        let Some(query_id) = self.find_stored_id(query) else {
            return Err(ErrorCause::WordFeaturesNotFound { query_id: query.id.to_string() })
                .with_path(self.path());
        };
        let features = self.read_file(query_id).with_path(self.path())?;
        check_dim(query_id, features.dim(), self.dim).with_path(self.path())?;
        Ok(features)
    }

    /// Returns the hexadecimal BLAKE3 hash of all feature values of `queries`.
    pub fn compute_digest<'a>(&self, queries: impl IntoIterator<Item = &'a Query>) -> Result<String> {
        let hash_query = |query: &&Query| -> Result<[u8; 32]> {
            let features = self.read_query_features(query)?;
            Ok(*blake3::hash(bytemuck::cast_slice(features.values())).as_bytes())
        };
        let queries: Vec<&Query> = queries.into_iter().collect();
        let query_hashes: Vec<[u8; 32]> = queries.par_iter().map(hash_query).collect::<Result<_>>()?;
        Ok(blake3::hash(query_hashes.as_flattened()).to_hex().to_string())
    }

    /// Reads the file of each of `queries`, and returns the channel count, or an error that counts all invalid files.
    fn validate_queries(&self, queries: &[&Query], required_dim: Option<usize>) -> Result<usize> {
        let dims: Vec<Result<usize>> = queries
            .par_iter()
            .map(|query| self.read_file(&query.id).map(|features| features.dim()))
            .collect();
        let expected_dim = required_dim.unwrap_or_else(|| compute_mode(dims.iter().flatten().copied()));
        let errors: Vec<Error> = queries
            .iter()
            .zip(dims)
            .filter_map(|(query, dim)| dim.and_then(|dim| check_dim(&query.id, dim, expected_dim)).err())
            .collect();
        if errors.is_empty() {
            return Ok(expected_dim);
        }
        let cause = ErrorCause::InvalidWordFeatures {
            invalid_query_count: errors.len(),
            query_count: queries.len(),
            error_messages: errors.iter().take(MAX_LISTED_ERROR_COUNT).map(ToString::to_string).collect(),
        };
        Err(cause).with_path(self.path())
    }

    /// Returns the id of the file that has the features of the sentence of `query`.
    fn find_stored_id<'a>(&'a self, query: &'a Query) -> Option<&'a QueryId> {
        let is_id_of_sentence = |query_id: &QueryId| {
            self.paths_by_id.contains_key(query_id)
                && self
                    .sentences_by_id
                    .get(query_id)
                    .is_none_or(|sentences| sentences.iter().all(|sentence| *sentence == query.sentence))
        };
        std::iter::once(&query.id)
            .chain(self.ids_by_sentence.get(&query.sentence))
            .find(|&query_id| is_id_of_sentence(query_id))
    }

    fn read_file(&self, query_id: &QueryId) -> Result<Features> {
        if let Some(features) = self.lock_cache().features_by_id.get(query_id) {
            return Ok(features.clone());
        }
        if let Some(sentences) = self.sentences_by_id.get(query_id).filter(|sentences| sentences.len() > 1) {
            let sentences = sentences[..2].to_vec();
            return Err(ErrorCause::AmbiguousQueryId { query_id: query_id.to_string(), sentences }.into());
        }
        let features = match self.paths_by_id.get(query_id).map(Vec::as_slice) {
            Some([path]) => read_word_array(path, self.source.array_name.as_deref())?,
            Some(_) => {
                return Err(ErrorCause::DuplicateWordFeatures { query_id: query_id.to_string() }.into());
            }
            None => return Err(ErrorCause::WordFeaturesNotFound { query_id: query_id.to_string() }.into()),
        };
        let byte_count = size_of_val(features.values());
        let mut cache = self.lock_cache();
        // Every epoch reads every query, so eviction would not increase the hit rate.
        if cache.total_byte_count + byte_count <= MAX_CACHE_BYTES
            && cache.features_by_id.insert(query_id.clone(), features.clone()).is_none()
        {
            cache.total_byte_count += byte_count;
        }
        Ok(features)
    }

    fn lock_cache(&self) -> MutexGuard<'_, WordFeatureCache> {
        self.cache.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn check_dim(query_id: &QueryId, actual: usize, expected: usize) -> Result<()> {
    if actual != expected {
        let query_id = query_id.to_string();
        return Err(ErrorCause::WordFeatureDimMismatch { query_id, expected, actual }.into());
    }
    Ok(())
}

/// Reads the array `array_name` at `path`. The default is `DEFAULT_ARRAY_NAME`, or else the only feature matrix.
fn read_word_array(path: &Path, array_name: Option<&str>) -> Result<Features> {
    let key = Some(array_name.unwrap_or(DEFAULT_ARRAY_NAME).to_owned());
    match read_features(path, &ArrayOptions { key, ..ArrayOptions::default() }) {
        Err(Error { cause: ErrorCause::ArrayNotFound { .. }, .. }) if array_name.is_none() => {
            read_features(path, &ArrayOptions::default())
        }
        result => result,
    }
}

fn list_feature_files(directory: &Path) -> std::io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in std::fs::read_dir(directory)? {
        let entry = entry?;
        // Skip hidden files: archives created on macOS contain a `._NAME` file for every file.
        if !entry.file_name().to_string_lossy().starts_with('.') && is_feature_file(&entry.path()) {
            paths.push(entry.path());
        }
    }
    Ok(paths)
}

/// Groups those `paths` whose file stem is `prefix` followed by a query id.
fn group_paths_by_id(paths: &[PathBuf], prefix: &str) -> HashMap<QueryId, Vec<PathBuf>> {
    let mut paths_by_id: HashMap<QueryId, Vec<PathBuf>> = HashMap::new();
    for path in paths {
        let file_stem = normalize_unicode(&path.file_stem().unwrap_or_default().to_string_lossy());
        if let Some(id_text) = file_stem.strip_prefix(prefix) {
            paths_by_id.entry(QueryId::from(id_text)).or_default().push(path.clone());
        }
    }
    paths_by_id
}
