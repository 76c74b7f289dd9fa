use burn::prelude::*;
use burn::tensor::activation::log_softmax;

use crate::head::enumerate_segment_pairs;
use crate::input::build_indices;
use crate::nn::{Init, Linear};
use crate::ops::{self, Activation};

/// The dimension of the vectors whose dot product is the compatibility of a start with an end.
const BOUNDARY_DIM: usize = 32;

/// Scores every segment-aligned span from its boundaries, its interior and its length.
#[derive(Module, Debug)]
pub struct SpanMapHead {
    /// Maps a segment to its compatibility vector as the first segment of a span.
    start: Linear,
    /// Maps a segment to its compatibility vector as the last segment of a span.
    end: Linear,
    /// Maps a segment to its start, end and interior logits.
    logits: Linear,
    /// Maps a segment to its start and end offsets.
    offsets: Linear,
    /// Maps the mean segment to a logit for each span length.
    length: Linear,
}

/// A distribution over the segment-aligned spans, ordered by first segment and then by last segment.
#[derive(Clone, Debug)]
pub struct SpanMap {
    /// The log-probability of each span, `[B, S]`.
    pub log_probabilities: Tensor<2>,
    /// The correction, in segments, to the start of a span that starts with each segment, `[B, T]`.
    pub start_offsets: Tensor<2>,
    /// The correction, in segments, to the end of a span that ends with each segment, `[B, T]`.
    pub end_offsets: Tensor<2>,
}

impl SpanMapHead {
    pub fn new(width: usize, segment_count: usize, initializer: &mut Init) -> Self {
        Self {
            start: Linear::new(width, BOUNDARY_DIM, initializer),
            end: Linear::new(width, BOUNDARY_DIM, initializer),
            logits: Linear::new_without_bias(width, 3, initializer),
            offsets: Linear::new(width, 2, initializer),
            length: Linear::new(width, segment_count, initializer),
        }
    }

    /// Predicts the span map from `segments`, `[B, T, C]`. The mean of `match_logits`, `[B, T]`, over a span is added to
    /// that span's logit.
    pub fn forward(&self, segments: Tensor<3>, match_logits: Tensor<2>) -> SpanMap {
        let [batch_size, segment_count, _] = segments.dims();
        let device = segments.device();
        let pair_indices = enumerate_segment_pairs(segment_count)
            .map(|(first_index, last_index)| first_index * segment_count + last_index);
        let pair_logits =
            self.start.forward(segments.clone()).matmul(self.end.forward(segments.clone()).transpose());
        let pair_logits = pair_logits.flatten::<2>(1, 2).select(1, build_indices(pair_indices, &device))
            / (BOUNDARY_DIM as f64).sqrt();

        let mean_weights = Tensor::full([batch_size, segment_count], 1.0 / segment_count as f64, &device);
        let length_logits = self.length.forward(ops::apply_weighted_pooling(segments.clone(), mean_weights));
        let segment_logits = self.logits.forward(segments.clone()).transpose().flatten(1, 2);
        let term_logits = Tensor::cat(vec![segment_logits, match_logits, length_logits], 1);
        let aggregation_matrix = build_aggregation_matrix(segment_count, &device);
        let span_logits =
            pair_logits + ops::apply_linear(term_logits, aggregation_matrix, None, Activation::None);
        let offsets = self.offsets.forward_with_tanh(segments);
        let [start_offsets, end_offsets] =
            [0, 1].map(|side_index| offsets.clone().narrow(2, side_index, 1).squeeze_dim(2));
        SpanMap { log_probabilities: log_softmax(span_logits, 1), start_offsets, end_offsets }
    }
}

/// Builds the `[5 T, S]` matrix whose column for a span selects its start logit, its end logit, the means of its
/// interior logits and match logits, and its length logit.
fn build_aggregation_matrix(segment_count: usize, device: &Device) -> Tensor<2> {
    let span_count = enumerate_segment_pairs(segment_count).count();
    ops::build_tensor([5 * segment_count, span_count], device, |matrix| {
        matrix.fill(0.0);
        for (span_index, (first_index, last_index)) in enumerate_segment_pairs(segment_count).enumerate() {
            let mut set_weight = |term_index: usize, row_offset: usize, weight: f32| {
                matrix[(term_index * segment_count + row_offset) * span_count + span_index] = weight;
            };
            set_weight(0, first_index, 1.0);
            set_weight(1, last_index, 1.0);
            for segment_index in first_index..=last_index {
                let weight = ((last_index + 1 - first_index) as f32).recip();
                set_weight(2, segment_index, weight);
                set_weight(3, segment_index, weight);
            }
            set_weight(4, last_index - first_index, 1.0);
        }
    })
}
