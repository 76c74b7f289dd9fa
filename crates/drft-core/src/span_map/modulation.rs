//! Pairs queries with videos, and conditions segments on queries.

use burn::prelude::*;

use crate::input::build_mask;
use crate::nn::{ForwardMode, Init, Linear, ResidualLayerNorm};
use crate::ops::{self, Activation};

/// The factor on the gradients that flow from the span map into the segments, the gains and the match logits. At 1, the
/// encoders memorize the training videos' spans instead of learning to match.
const SPAN_GRADIENT_SCALE: f64 = 0.3;
/// The probability that a channel of the modulated segments is dropped for one query.
const MODULATION_DROPOUT_RATE: f64 = 0.3;
/// The scale of the modulated segments, relative to the embeddings that they are added to.
const MODULATION_SCALE: f64 = 0.5;

/// Returns the values of `tensor`, with their gradient multiplied by `SPAN_GRADIENT_SCALE`.
pub(super) fn attenuate_gradient<const D: usize>(tensor: Tensor<D>, mode: &ForwardMode) -> Tensor<D> {
    if !mode.is_training() {
        return tensor;
    }
    tensor.clone().detach() * (1.0 - SPAN_GRADIENT_SCALE) + tensor * SPAN_GRADIENT_SCALE
}

/// The video of each query in a batch.
pub(super) struct VideoAssignment {
    /// A one-hot row for each query, `[B, V]`.
    one_hot_rows: Tensor<2>,
}

impl VideoAssignment {
    /// Assigns each query to its entry of `video_indices`, which are less than `video_count`.
    pub fn new(video_indices: &[usize], video_count: usize, device: &Device) -> Self {
        let ranges = video_indices.iter().map(|&video_index| video_index..=video_index);
        Self { one_hot_rows: build_mask(ranges, video_count, device) }
    }

    /// Gathers each query's video from `segments`, `[V, T, C]`, into a `[B, T, C]` tensor.
    ///
    /// A matmul has a faster backward pass than Burn's `select`, and is deterministic on a GPU.
    pub fn gather_segments(&self, segments: Tensor<3>) -> Tensor<3> {
        let [batch_size, _] = self.one_hot_rows.dims();
        let [_, segment_count, width] = segments.dims();
        ops::apply_linear(self.one_hot_rows.clone(), segments.flatten(1, 2), None, Activation::None)
            .reshape([batch_size, segment_count, width])
    }

    /// Gathers each query's logits in its own video from `batch_logits`, `[B, V, T]`, into a `[B, T]` tensor.
    pub fn gather_logits(&self, batch_logits: Tensor<3>) -> Tensor<2> {
        ops::apply_weighted_pooling(batch_logits, self.one_hot_rows.clone())
    }
}

/// Multiplies each channel of the normalized segments by a gain that the query predicts.
#[derive(Module, Debug)]
pub struct QueryModulation {
    norm: ResidualLayerNorm,
    gain: Linear,
}

/// The output of a [`QueryModulation`].
pub(super) struct ModulatedSegments {
    /// The modulated segments of each query's video, `[B, T, C]`.
    pub segments: Tensor<3>,
    /// The scaled dot product of each query's gains with each segment of every video, `[B, V, T]`.
    pub batch_match_logits: Tensor<3>,
    /// The squared norm of each query's gains, `[B, 1]`.
    pub squared_gain_norm: Tensor<2>,
}

impl QueryModulation {
    pub fn new(width: usize, initializer: &mut Init) -> Self {
        Self {
            norm: ResidualLayerNorm::new(width, initializer),
            gain: Linear::new(width, width, initializer),
        }
    }

    /// Modulates the segments of each query's video, and adds `skip` to them.
    ///
    /// # Shapes
    ///
    /// - `segments`: `[V, T, C]`
    /// - `sentence_embedding`: `[B, C]`
    /// - `skip`: `[B, T, C]`
    pub(super) fn forward(
        &self,
        segments: Tensor<3>,
        sentence_embedding: Tensor<2>,
        assignment: &VideoAssignment,
        skip: Tensor<3>,
        mode: &mut ForwardMode,
    ) -> ModulatedSegments {
        let [video_count, segment_count, width] = segments.dims();
        let [batch_size, _] = sentence_embedding.dims();
        let gains = self.gain.forward(sentence_embedding);
        let segments = self.norm.forward_without_skip(segments);
        let match_vectors = gains.clone().transpose() / (width as f64).sqrt();
        let match_logits =
            ops::apply_linear(segments.clone().flatten::<2>(0, 1), match_vectors, None, Activation::None);

        let query_segments = assignment.gather_segments(attenuate_gradient(segments, mode));
        let scales = attenuate_gradient(gains.clone(), mode) * MODULATION_SCALE;
        ModulatedSegments {
            segments: ops::apply_scale_and_skip(
                query_segments,
                mode.apply_dropout(scales, MODULATION_DROPOUT_RATE),
                Some(skip),
            ),
            batch_match_logits: match_logits.transpose().reshape([batch_size, video_count, segment_count]),
            squared_gain_norm: gains.detach().square().sum_dim(1),
        }
    }
}
