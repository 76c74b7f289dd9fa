use burn::prelude::*;
use drft_base::Stream;

use crate::input::{QueryBatch, VideoBatch};
use crate::nn::{ForwardMode, Init, Linear, compute_masked_mean};
use crate::text::{WordEmbedding, WordSource};

const FEATURE_DROPOUT_RATE: f64 = 0.5;
const WORD_DROPOUT_RATE: f64 = 0.1;
/// The scale of the context vector. It is below 1 to limit overfitting, because each training video contributes
/// only one context vector.
const CONTEXT_VECTOR_SCALE: f64 = 0.5;

/// A linear dual encoder: the dot product of a segment embedding and a query embedding is the logit that the
/// query describes the segment.
///
/// Scoring a pair costs one dot product, so training can use every in-batch negative. The encoders are linear
/// because deeper encoders overfit small datasets.
#[derive(Module, Debug)]
pub struct SegmentMatcher {
    /// The projection of each stream's segment features.
    segments: Vec<Linear>,
    /// The projection of each stream's context vector.
    contexts: Vec<Linear>,
    words: WordEmbedding,
}

/// The embeddings that a [`SegmentMatcher`] computes.
#[derive(Clone, Debug)]
pub struct MatcherOutput {
    /// The segment embeddings, `[B or 1, T, C]`.
    pub segment_embeddings: Tensor<3>,
    /// The query embeddings, `[B, C]`.
    pub query_embeddings: Tensor<2>,
}

impl SegmentMatcher {
    /// Creates a matcher for `streams` whose embeddings have `width` channels.
    pub fn new(streams: &[Stream], word_source: WordSource, width: usize, initializer: &mut Init) -> Self {
        let segment_projections =
            streams.iter().map(|stream| Linear::new(stream.dim, width, initializer)).collect();
        let context_projections =
            streams.iter().map(|stream| Linear::new(stream.dim, width, initializer)).collect();
        Self {
            segments: segment_projections,
            contexts: context_projections,
            words: WordEmbedding::new_for_mean_pooling(word_source, width, initializer),
        }
    }

    /// Returns the segment embeddings, `[B, T, C]`: the sum over streams of the projected segment features and
    /// the projected context vector.
    pub fn embed_segments(&self, videos: &VideoBatch, mode: &mut ForwardMode) -> Tensor<3> {
        let embed_stream = |stream_index: usize| {
            let context_vector = mode
                .apply_dropout(videos.context_vectors[stream_index].clone(), FEATURE_DROPOUT_RATE)
                * CONTEXT_VECTOR_SCALE;
            let context_vector = self.contexts[stream_index].forward(context_vector);
            let features = mode.apply_dropout(videos.features[stream_index].clone(), FEATURE_DROPOUT_RATE);
            self.segments[stream_index].forward(features) + context_vector.unsqueeze_dim(1)
        };
        (0..self.segments.len())
            .map(embed_stream)
            .reduce(Tensor::add)
            .expect("`segments` has a projection for at least one stream")
    }

    /// Embeds `queries` by mean pooling, and pairs them with `segment_embeddings`, the output of
    /// [`Self::embed_segments`].
    ///
    /// # Shapes
    ///
    /// - `segment_embeddings`: `[B or 1, T, C]`
    /// - `queries`: `[B, L]`
    /// - output: see [`MatcherOutput`]
    pub fn forward(
        &self,
        segment_embeddings: Tensor<3>,
        queries: &QueryBatch,
        mode: &mut ForwardMode,
    ) -> MatcherOutput {
        let word_embeddings = mode.apply_dropout(self.words.forward(queries), WORD_DROPOUT_RATE);
        let query_embeddings = compute_masked_mean(word_embeddings, queries.mask.clone());
        let [_, width] = query_embeddings.dims();
        MatcherOutput { segment_embeddings, query_embeddings: query_embeddings / (width as f64).sqrt() }
    }
}

impl MatcherOutput {
    /// Returns the logit that each query describes each segment of its video, `[B, T]`.
    pub fn compute_logits(&self) -> Tensor<2> {
        (self.segment_embeddings.clone() * self.query_embeddings.clone().unsqueeze_dim(1))
            .sum_dim(2)
            .squeeze_dim(2)
    }
}
