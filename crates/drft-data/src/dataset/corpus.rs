use std::collections::{BTreeSet, HashMap, HashSet};
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use drft_base::{Features, Stream, normalize_unicode, stable_hash};
use rayon::prelude::*;

use crate::error::ErrorContext;
use crate::{
    AbsentQuerySampler, Dataset, DatasetMetadata, DatasetValidationError, ErrorCause, FeatureStore, Query,
    Result, SpanCounts, WordFeatureStore, standardize_streams,
};

/// The capacity of the cache of decoded features. A dataset below this size is read from disk only once.
const MAX_CACHE_BYTES: usize = 256 << 20;
/// The reciprocal of the fraction of videos that [`Split::hold_out_videos`] holds out.
const HOLD_OUT_DIVISOR: usize = 10;

/// The usable queries of one split.
#[derive(Clone, Debug, PartialEq)]
pub struct Split {
    /// The split name, such as `train`.
    pub name: String,
    /// The queries whose videos have features and a duration.
    pub queries: Vec<Query>,
    /// The numbers of dropped and clamped spans in the annotation files.
    pub span_counts: SpanCounts,
    /// The number of queries that were skipped because their video has no readable features.
    pub skipped_query_count: usize,
}

/// A validated dataset, whose features are read on demand.
pub struct Corpus {
    streams: Vec<Stream>,
    stores: Vec<Arc<FeatureStore>>,
    splits: Vec<Split>,
    tolerated_validation_errors: Vec<DatasetValidationError>,
    metadata: Arc<DatasetMetadata>,
    word_features: Option<WordFeatureStore>,
    cache: Mutex<FeatureCache>,
}

#[derive(Default)]
struct FeatureCache {
    features_by_video: HashMap<String, Arc<[Features]>>,
    total_byte_count: usize,
}

impl Corpus {
    pub(super) fn new(
        streams: Vec<Stream>,
        stores: Vec<Arc<FeatureStore>>,
        splits: Vec<Split>,
        tolerated_validation_errors: Vec<DatasetValidationError>,
        metadata: Arc<DatasetMetadata>,
    ) -> Self {
        Self {
            streams,
            stores,
            splits,
            tolerated_validation_errors,
            metadata,
            word_features: None,
            cache: Mutex::default(),
        }
    }

    /// Adds the word features of `dataset`, if it has any, and validates them for the selected splits. See
    /// [`Dataset::open_word_features`] for `required_dim`.
    pub fn with_word_features(self, dataset: &Dataset, required_dim: Option<usize>) -> Result<Self> {
        let queries: Vec<&Query> = self.splits.iter().flat_map(|split| &split.queries).collect();
        let word_features = dataset.open_word_features(&queries, required_dim)?;
        Ok(Self { word_features, ..self })
    }

    /// Returns the word features that [`with_word_features`](Self::with_word_features) added.
    pub fn word_features(&self) -> Option<&WordFeatureStore> {
        self.word_features.as_ref()
    }

    /// Returns the name and channel count of each selected stream.
    pub fn streams(&self) -> &[Stream] {
        &self.streams
    }

    /// Returns the selected splits.
    pub fn splits(&self) -> &[Split] {
        &self.splits
    }

    /// Returns the selected split named `split_name`.
    pub fn split(&self, split_name: &str) -> Result<&Split> {
        let normalized_name = normalize_unicode(split_name);
        self.splits.iter().find(|split| normalize_unicode(&split.name) == normalized_name).ok_or_else(|| {
            let available_split_names = self.splits.iter().map(|split| split.name.clone()).collect();
            ErrorCause::UnknownSplit { requested_split_name: split_name.into(), available_split_names }.into()
        })
    }

    /// Returns the non-fatal validation errors, which should be shown as warnings.
    pub fn tolerated_validation_errors(&self) -> &[DatasetValidationError] {
        &self.tolerated_validation_errors
    }

    /// Returns the features of `video_id`, in the order of [`streams`](Self::streams).
    pub fn features(&self, video_id: &str) -> Result<Arc<[Features]>> {
        if let Some(features) = self.lock_cache().features_by_video.get(video_id) {
            return Ok(features.clone());
        }
        let mut features = Vec::with_capacity(self.streams.len());
        for (store, stream) in self.stores.iter().zip(&self.streams) {
            let stream_features = store.read_video_features(video_id)?;
            if stream_features.dim() != stream.dim {
                let cause = ErrorCause::ChannelCountChanged {
                    video_id: video_id.into(),
                    expected: stream.dim,
                    actual: stream_features.dim(),
                };
                return Err(cause).with_path(store.path());
            }
            features.push(stream_features);
        }
        let features: Arc<[Features]> = features.into();
        let byte_count: usize =
            features.iter().map(|stream_features| size_of_val(stream_features.values())).sum();
        let mut cache = self.lock_cache();
        // Every epoch reads every video, so eviction would not increase the hit rate.
        if cache.total_byte_count + byte_count <= MAX_CACHE_BYTES
            && cache.features_by_video.insert(video_id.into(), features.clone()).is_none()
        {
            cache.total_byte_count += byte_count;
        }
        Ok(features)
    }

    fn lock_cache(&self) -> MutexGuard<'_, FeatureCache> {
        self.cache.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns the hexadecimal BLAKE3 hash of all feature values of `video_ids`.
    pub fn compute_digest<'a>(&self, video_ids: impl IntoIterator<Item = &'a str>) -> Result<String> {
        let hash_video = |video_id: &&str| -> Result<[u8; 32]> {
            let mut hasher = blake3::Hasher::new();
            for stream_features in self.features(video_id)?.iter() {
                hasher.update(&(stream_features.rows() as u64).to_le_bytes());
                hasher.update(bytemuck::cast_slice(stream_features.values()));
            }
            Ok(*hasher.finalize().as_bytes())
        };
        let video_ids: Vec<&str> = video_ids.into_iter().collect();
        let video_hashes: Vec<[u8; 32]> = video_ids.par_iter().map(hash_video).collect::<Result<_>>()?;
        Ok(blake3::hash(video_hashes.as_flattened()).to_hex().to_string())
    }

    /// Returns the streams with normalization statistics estimated from the videos of `split`.
    pub fn standardize_streams(&self, split: &Split) -> Result<Vec<Stream>> {
        standardize_streams(&self.streams, split.collect_video_ids(), |video_id| self.features(video_id))
    }

    /// Creates a sampler of negative examples from `queries`, using the dataset's action annotations.
    pub fn create_absent_query_sampler<'a>(&'a self, queries: &'a [Query]) -> AbsentQuerySampler<'a> {
        AbsentQuerySampler::new(queries, &self.metadata)
    }
}

impl Split {
    /// Returns the ids of the videos that have a query.
    pub fn collect_video_ids(&self) -> BTreeSet<&str> {
        self.queries.iter().map(|query| query.video.as_str()).collect()
    }

    /// Returns the fraction of the valid annotated queries that were not skipped.
    pub fn compute_coverage(&self) -> f64 {
        self.queries.len() as f64 / (self.queries.len() + self.skipped_query_count) as f64
    }

    /// Moves 10% of the videos to a new split named `val`, and returns the remainder and the new split.
    /// The selection depends only on the video ids. Returns `None` for fewer than ten videos.
    pub fn hold_out_videos(&self) -> Option<(Self, Self)> {
        let mut video_ids: Vec<_> = self.collect_video_ids().into_iter().collect();
        if video_ids.len() < HOLD_OUT_DIVISOR {
            return None;
        }
        video_ids.sort_by_cached_key(|video_id| stable_hash(video_id));
        let held_out_video_ids: HashSet<_> =
            video_ids[..video_ids.len().div_ceil(HOLD_OUT_DIVISOR)].iter().copied().collect();
        Some(self.partition_queries("val", |query| held_out_video_ids.contains(query.video.as_str())))
    }

    /// Moves the queries that satisfy `predicate` to a new split named `split_name`, and returns the remainder and
    /// the new split.
    pub fn partition_queries(&self, split_name: &str, predicate: impl Fn(&Query) -> bool) -> (Self, Self) {
        let (selected_queries, remaining_queries) = self.queries.iter().cloned().partition(predicate);
        let new_split = Self {
            name: split_name.into(),
            queries: selected_queries,
            span_counts: SpanCounts::default(),
            skipped_query_count: 0,
        };
        (Self { name: self.name.clone(), queries: remaining_queries, ..*self }, new_split)
    }
}

impl fmt::Display for Split {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            name,
            queries,
            span_counts: SpanCounts { dropped_count, clamped_count },
            skipped_query_count,
        } = self;
        write!(f, "{name}: {} queries in {} videos; ", queries.len(), self.collect_video_ids().len())?;
        write!(f, "{dropped_count} moments dropped, {clamped_count} extend outside their video")?;
        if *skipped_query_count > 0 {
            write!(
                f,
                "; {skipped_query_count} queries skipped for missing features (coverage {:.1}%)",
                100.0 * self.compute_coverage()
            )?;
        }
        Ok(())
    }
}
