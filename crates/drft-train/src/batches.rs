//! Samples training batches. Each batch is a function of the seed, the step index and the rank.

use std::collections::HashMap;

use drft_core::base::{Control, Segments, Tokens, derive_seed, stable_hash};
use drft_core::loss::{Label, Targets};
use drft_core::{Device, Features, HeadKind, ModelCard, QueryBatch, VideoBatch};
use drft_data::{AbsentQuerySampler, Corpus, GroupKey, Query, sample_batches};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use crate::augmentation::{TrainingWindow, sample_windows};
use crate::{Batch, Result, TrainConfig, World};

/// A function that takes a video id and returns the features of each of its streams.
pub type FeatureLoader<'a> = &'a (dyn Fn(&str) -> Result<Vec<Features>> + Sync);

/// Loads the features of each stream of `video_id` from `corpus`, and applies `control` to them.
pub(crate) fn load_features(
    corpus: &Corpus,
    video_id: &str,
    control: Option<Control>,
) -> Result<Vec<Features>> {
    let apply_control = |features: &Features| match control {
        Some(control) => control.transform_features(features, stable_hash(video_id)),
        None => features.clone(),
    };
    Ok(corpus.features(video_id)?.iter().map(apply_control).collect())
}

/// Samples, augments and preprocesses this rank's shard of each training batch.
pub(crate) struct BatchLoader<'a> {
    pub queries: &'a [Query],
    pub load_features: FeatureLoader<'a>,
    pub tokenize_query: &'a (dyn Fn(&Query) -> Result<Tokens> + Sync),
    pub absent_query_sampler: AbsentQuerySampler<'a>,
    pub model_card: &'a ModelCard,
    pub config: &'a TrainConfig,
    pub world: World,
}

/// A preprocessed batch in host memory.
#[derive(Default)]
pub(crate) struct HostBatch {
    video_segments: Vec<Segments>,
    query_tokens: Vec<Tokens>,
    /// The index in `video_segments` of each query's window.
    window_indices: Vec<usize>,
    labels: Vec<Label>,
    seed: u64,
}

impl BatchLoader<'_> {
    pub fn count_steps_per_epoch(&self) -> u64 {
        self.count_steps_per_pass() * self.count_passes_per_epoch()
    }

    pub fn count_total_steps(&self) -> u64 {
        self.count_steps_per_epoch() * self.config.epoch_count as u64
    }

    fn count_steps_per_pass(&self) -> u64 {
        (self.queries.len() / self.config.batch_size).max(1) as u64
    }

    fn count_passes_per_epoch(&self) -> u64 {
        self.config.min_steps_per_epoch.div_ceil(self.count_steps_per_pass()).max(1)
    }

    /// Returns an iterator over the batches that follow the first `completed_step_count` steps, to the end of the run.
    pub fn iter_remaining_batches(
        &self,
        completed_step_count: u64,
    ) -> impl Iterator<Item = Result<HostBatch>> + Send {
        let TrainConfig { batch_size, group_size, seed, epoch_count, .. } = *self.config;
        let group_key = if self.model_card.config.head == HeadKind::SpanMap {
            GroupKey::Video
        } else {
            GroupKey::Category
        };
        let sample_pass = move |pass_index| {
            let pass_seed = derive_seed(seed ^ stable_hash("batches"), pass_index);
            let step_seeds = (0..).map(move |step_index| derive_seed(pass_seed, step_index));
            step_seeds.zip(sample_batches(self.queries, batch_size, group_key, group_size, pass_seed))
        };
        let first_pass_index = completed_step_count / self.count_steps_per_pass();
        let total_pass_count = epoch_count as u64 * self.count_passes_per_epoch();
        let step_offset = (completed_step_count % self.count_steps_per_pass()) as usize;
        (first_pass_index..total_pass_count).flat_map(sample_pass).skip(step_offset).map(
            |(step_seed, query_indices)| {
                let rank_seed = derive_seed(step_seed, self.world.rank as u64);
                self.load_batch(self.world.select_shard(&query_indices), rank_seed)
            },
        )
    }

    fn load_batch(&self, query_indices: &[usize], seed: u64) -> Result<HostBatch> {
        let ModelCard { preparation, streams, config, .. } = self.model_card;
        let queries: Vec<_> = query_indices.iter().map(|&query_index| &self.queries[query_index]).collect();
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let mut windows = sample_windows(&queries, self.model_card, self.config.crop_probability, &mut rng);
        // Group by video, so that each video is loaded once and only one is in memory at a time.
        windows.sort_by_key(|window| window.video_id);

        let mut batch = HostBatch { seed, ..HostBatch::default() };
        let mut ids_by_category = HashMap::new();
        let windows_by_video = windows.chunk_by(|left, right| left.video_id == right.video_id);
        for (video_index, video_windows) in windows_by_video.enumerate() {
            let features = (self.load_features)(video_windows[0].video_id)?;
            let stream_features: Vec<_> = streams.iter().zip(&features).collect();
            for window in video_windows {
                let segments = preparation.prepare(&stream_features, window.video_window);
                for &(query, target_span) in &window.labeled_queries {
                    let span = window.video_window.to_fractions(target_span);
                    batch.labels.push(Label {
                        span,
                        segment_range: match config.head {
                            HeadKind::Regression => segments.find_indices_inside(span),
                            HeadKind::Dense | HeadKind::SpanMap => segments.find_indices_centered_in(span),
                        },
                        absent_mask: windows
                            .iter()
                            .map(|window| self.is_negative_window(query, window).into())
                            .collect(),
                        is_cropped: window.is_cropped,
                        video_index,
                        category_index: query
                            .category
                            .as_deref()
                            .map(|category_name| intern_category(&mut ids_by_category, category_name)),
                    });
                    batch.query_tokens.push((self.tokenize_query)(query)?);
                    batch.window_indices.push(batch.video_segments.len());
                }
                batch.video_segments.push(segments);
            }
        }
        Ok(batch)
    }

    /// Returns true if `window` is a negative example for `query`. The span map head uses no action categories.
    fn is_negative_window(&self, query: &Query, window: &TrainingWindow<'_>) -> bool {
        if self.model_card.config.head == HeadKind::SpanMap {
            !self.absent_query_sampler.is_labeled_in(query, window.video_id, window.video_window.window)
        } else {
            self.absent_query_sampler.is_absent(query, window.video_id)
        }
    }
}

/// Returns the id of `category_name` in `ids_by_category`, assigning the next id if `category_name` is new.
fn intern_category<'a>(ids_by_category: &mut HashMap<&'a str, usize>, category_name: &'a str) -> usize {
    let next_id = ids_by_category.len();
    *ids_by_category.entry(category_name).or_insert(next_id)
}

impl HostBatch {
    /// Copies the batch to `device`, padding each video to `segment_count` segments.
    pub fn into_device_batch(self, segment_count: usize, device: &Device) -> Batch {
        let queries = QueryBatch {
            video_indices: Some(self.window_indices),
            ..QueryBatch::new(&self.query_tokens, device)
        };
        Batch {
            videos: VideoBatch::new(&self.video_segments, segment_count, device),
            queries,
            targets: Targets::new(&self.labels, segment_count, device),
            seed: self.seed,
        }
    }
}
