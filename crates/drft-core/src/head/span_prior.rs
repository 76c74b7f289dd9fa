use burn::prelude::*;
use burn::tensor::activation::{log_softmax, relu};
use drft_base::Span;

use super::dense::compute_log_duration;
use crate::input::{QueryBatch, VideoBatch};
use crate::nn::{ForwardMode, Init, Linear, compute_masked_mean};
use crate::ops;
use crate::text::{WordEmbedding, WordSource};

/// The number of neighbors on each side with which a segment's similarity is computed.
const SIMILARITY_RADIUS: usize = 8;
/// The number of similarity features per segment: the cosine similarities and the log relative energy.
pub(crate) const SIMILARITY_FEATURE_COUNT: usize = 2 * SIMILARITY_RADIUS + 2;
const WORD_DROPOUT_RATE: f64 = 0.5;
/// The constant added to a segment's squared norm, so that a zero vector has cosine similarity 0.
const ENERGY_EPSILON: f64 = 1e-3;

/// A distribution over all `S = T (T + 1) / 2` segment-aligned spans that does not depend on visual semantics.
///
/// The query predicts a moment's typical position and length, and the similarity between neighboring segments
/// indicates boundaries. Unlike the [`DenseHead`](super::DenseHead), it cannot memorize training videos from these
/// inputs. Its key in config files and tensor names is `outline`.
///
/// The field names are stored tensor names.
#[derive(Module, Debug)]
pub struct SpanPrior {
    /// The projection of each stream's similarity features.
    likenesses: Vec<Linear>,
    words: WordEmbedding,
    /// The projection of the video's log duration.
    length: Linear,
    /// Maps the query to a logit for each start index, each end index and each span length.
    habits: Linear,
    /// Projects the query before it is added to the segment embeddings.
    guide: Linear,
    /// Maps each segment to its start, end and interior logits.
    roles: Linear,
}

/// Returns the indices of the first and last segment of every aligned span, in the span prior's output order.
pub(crate) fn enumerate_segment_pairs(segment_count: usize) -> impl Iterator<Item = (usize, usize)> + Clone {
    (0..segment_count).flat_map(move |first_segment_index| {
        (first_segment_index..segment_count)
            .map(move |last_segment_index| (first_segment_index, last_segment_index))
    })
}

/// Returns every segment-aligned span, normalized to `[0, 1]`, in the span prior's output order.
pub(crate) fn enumerate_aligned_spans(segment_count: usize) -> Vec<Span> {
    enumerate_segment_pairs(segment_count)
        .map(|(first_segment_index, last_segment_index)| {
            Span::new(first_segment_index as f64, last_segment_index as f64 + 1.0)
                .scale_times(1.0 / segment_count as f64)
        })
        .collect()
}

impl SpanPrior {
    /// The maximum segment count. The number of spans is quadratic in the segment count.
    pub const MAX_SEGMENT_COUNT: usize = 128;

    /// Creates a span prior for videos with `stream_count` streams of exactly `segment_count` segments.
    pub fn new(
        stream_count: usize,
        segment_count: usize,
        word_source: WordSource,
        width: usize,
        initializer: &mut Init,
    ) -> Self {
        Self {
            likenesses: (0..stream_count)
                .map(|_| Linear::new(SIMILARITY_FEATURE_COUNT, width, initializer))
                .collect(),
            words: WordEmbedding::new_for_mean_pooling(word_source, width, initializer),
            length: Linear::new(1, width, initializer),
            habits: Linear::new(width, 3 * segment_count, initializer),
            guide: Linear::new(width, width, initializer),
            roles: Linear::new(width, 3, initializer),
        }
    }

    /// Returns the embeddings of the segments' similarity features, `[B, T, C]`, summed over the streams.
    pub fn embed_segments(&self, videos: &VideoBatch) -> Tensor<3> {
        self.likenesses
            .iter()
            .zip(&videos.features)
            .map(|(projection, features)| projection.forward(compute_similarity_features(features.clone())))
            .reduce(Tensor::add)
            .expect("`videos.features` has at least one stream")
    }

    /// Returns the log-probability of each aligned span. `segment_embeddings` is the output of
    /// [`Self::embed_segments`].
    ///
    /// # Shapes
    ///
    /// - `segment_embeddings`: `[B or 1, T, C]`
    /// - `durations`: `[B or 1, 1]`, in seconds
    /// - `queries`: `[B, L]`
    /// - output: `[B, S]`
    pub fn forward(
        &self,
        segment_embeddings: Tensor<3>,
        durations: Tensor<2>,
        queries: &QueryBatch,
        mode: &mut ForwardMode,
    ) -> Tensor<2> {
        let mean_word_embedding = compute_masked_mean(self.words.forward(queries), queries.mask.clone());
        let query_embedding = relu(
            mode.apply_dropout(mean_word_embedding, WORD_DROPOUT_RATE)
                + self.length.forward(compute_log_duration(durations)),
        );
        let segment_logits = self
            .roles
            .forward(relu(segment_embeddings + self.guide.forward(query_embedding.clone()).unsqueeze_dim(1)));
        let [batch_size, segment_count, _] = segment_logits.dims();
        let logits = Tensor::cat(
            vec![
                self.habits.forward(query_embedding),
                segment_logits.reshape([batch_size, 3 * segment_count]),
            ],
            1,
        );
        let aggregation_matrix = build_aggregation_matrix(segment_count, &logits.device());
        log_softmax(ops::apply_linear(logits, aggregation_matrix, None, ops::Activation::None), 1)
    }
}

/// Builds the `[6 T, S]` matrix that sums query and segment logits into span logits.
///
/// The first `3 T` rows select the query's logits for the span's start index, end index and length. The last
/// `3 T` rows, three per segment, select the start logit of the span's first segment, the end logit of its last
/// segment, and the mean interior logit of all its segments.
fn build_aggregation_matrix(segment_count: usize, device: &Device) -> Tensor<2> {
    const START_ROW_OFFSET: usize = 0;
    const END_ROW_OFFSET: usize = 1;
    const INTERIOR_ROW_OFFSET: usize = 2;
    let span_count = enumerate_segment_pairs(segment_count).count();
    let get_segment_row_index =
        |segment_index: usize, row_offset: usize| 3 * (segment_count + segment_index) + row_offset;
    ops::build_tensor([6 * segment_count, span_count], device, |matrix| {
        matrix.fill(0.0);
        for (column_index, (first_segment_index, last_segment_index)) in
            enumerate_segment_pairs(segment_count).enumerate()
        {
            let selected_row_indices = [
                first_segment_index,
                segment_count + last_segment_index,
                2 * segment_count + last_segment_index - first_segment_index,
                get_segment_row_index(first_segment_index, START_ROW_OFFSET),
                get_segment_row_index(last_segment_index, END_ROW_OFFSET),
            ];
            for row_index in selected_row_indices {
                matrix[row_index * span_count + column_index] = 1.0;
            }
            let interior_weight = ((last_segment_index + 1 - first_segment_index) as f32).recip();
            for segment_index in first_segment_index..=last_segment_index {
                matrix
                    [get_segment_row_index(segment_index, INTERIOR_ROW_OFFSET) * span_count + column_index] =
                    interior_weight;
            }
        }
    })
}

/// Maps `features`, `[B, T, dim]`, to `[B, T, SIMILARITY_FEATURE_COUNT]`: each segment's cosine similarities with
/// its neighbors, then the log of its energy (squared norm) relative to the video's mean energy.
pub(crate) fn compute_similarity_features(features: Tensor<3>) -> Tensor<3> {
    let neighbor_products = ops::compute_neighbor_products(features, SIMILARITY_RADIUS);
    let energy = neighbor_products.clone().narrow(2, SIMILARITY_RADIUS, 1) + ENERGY_EPSILON;
    let cosine_similarities =
        neighbor_products * ops::compute_neighbor_products(energy.clone().sqrt().recip(), SIMILARITY_RADIUS);
    Tensor::cat(vec![cosine_similarities, (energy.clone() / energy.mean_dim(1)).log()], 2)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn span_logit_sums_query_boundary_and_mean_interior_logits() {
        let device = Device::flex();
        let query_logits = [1.0, 2.0, 10.0, 20.0, 100.0, 200.0];
        let segment_logits = [1e3, 1e4, 1e5, 2e3, 2e4, 3e5];
        let input_logits = [query_logits, segment_logits].concat::<f32>();
        let logits = Tensor::<2>::from_data(TensorData::new(input_logits, [1, 12]), &device);
        let span_logits: Vec<f32> =
            logits.matmul(build_aggregation_matrix(2, &device)).into_data().iter().collect();
        assert_eq!(
            enumerate_aligned_spans(2),
            [Span::new(0.0, 0.5), Span::new(0.0, 1.0), Span::new(0.5, 1.0)]
        );
        assert_eq!(span_logits, [111_111.0, 221_221.0, 322_122.0]);
    }

    #[test]
    fn similarity_features_are_neighbor_cosines_and_log_relative_energy() {
        let features =
            Tensor::<3>::from_data([[[2.0, 0.0], [2.0, 0.0], [0.0, 4.0], [0.0, -4.0]]], &Device::flex());
        let actual: Vec<f32> =
            compute_similarity_features(features).narrow(1, 2, 1).into_data().iter().collect();
        let mut expected = [0.0f32; SIMILARITY_FEATURE_COUNT];
        expected[SIMILARITY_RADIUS] = 1.0;
        expected[SIMILARITY_RADIUS + 1] = -1.0;
        expected[SIMILARITY_FEATURE_COUNT - 1] = (8.0f32 / 5.0).ln();
        assert!(
            actual.iter().zip(expected).all(|(actual, expected)| (actual - expected).abs() < 1e-3),
            "{actual:?}"
        );
    }
}
