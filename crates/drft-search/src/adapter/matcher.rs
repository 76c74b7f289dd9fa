//! The matcher maps a sentence to a linear classifier of frame embeddings, by kernel interpolation between anchors.
//! An anchor is the centered embedding of a labeled sentence.

use drft_index::QuantizedQuery;
use drft_video::siglip::l2_normalize;

use super::length_prior::LengthPrior;
use crate::vector_math::{compute_dot_product, sum_weighted_rows};

/// The cosine with a sentence that an anchor must exceed to have a non-zero weight.
const MIN_NEIGHBOR_COSINE: f32 = 0.3;
const MAX_NEIGHBOR_COUNT: usize = 32;
/// The cosine with the nearest anchor at and below which the sentence gate is 0.
const GATE_MIN_COSINE: f32 = 0.45;
/// The cosine with the nearest anchor at and above which the sentence gate is 1.
const GATE_MAX_COSINE: f32 = 0.65;

pub struct Matcher {
    pub channel_count: usize,
    /// The anchors, as a row-major `[anchor_count, channel_count]` matrix.
    pub anchors: Vec<f32>,
    /// One row of [`AnchorParameters`] for each anchor.
    pub parameters: Vec<f32>,
}

/// A view of one row of [`Matcher::parameters`], whose values are stored in the order of these fields.
pub struct AnchorParameters<'a> {
    /// The classifier's weights.
    pub weights: &'a mut [f32],
    pub bias: &'a mut f32,
    /// The sum of the mean frame embeddings of the anchor's moments.
    pub prototype: &'a mut [f32],
    /// The number of the anchor's moments in each bin of a [`LengthPrior`].
    pub length_histogram: &'a mut [f32],
}

/// The matcher's output for one sentence.
pub struct QueryMatch {
    /// The sentence's similarity to the nearest anchor, in `(0, 1]`.
    pub sentence_gate: f32,
    /// Evaluates to about 0.5 for a frame inside a matching moment, and -0.5 for other frames.
    pub classifier: QuantizedQuery,
    /// The mean frame embedding of the moments with similar sentences, at unit length.
    pub prototype: QuantizedQuery,
    pub length_prior: LengthPrior,
}

impl<'a> AnchorParameters<'a> {
    /// Returns the length of a row, for embeddings of `channel_count` channels.
    pub fn get_row_length(channel_count: usize) -> usize {
        2 * channel_count + 1 + LengthPrior::BIN_COUNT
    }

    pub fn from_row(parameter_row: &'a mut [f32], channel_count: usize) -> Self {
        let (weights, remaining_values) = parameter_row.split_at_mut(channel_count);
        let (bias, remaining_values) = remaining_values
            .split_first_mut()
            .expect("parameter_row has get_row_length(channel_count) values");
        let (prototype, length_histogram) = remaining_values.split_at_mut(channel_count);
        Self { weights, bias, prototype, length_histogram }
    }
}

impl Matcher {
    pub fn create_empty(channel_count: usize) -> Self {
        Self { channel_count, anchors: Vec::new(), parameters: Vec::new() }
    }

    pub fn count_anchors(&self) -> usize {
        self.anchors.len() / self.channel_count
    }

    /// Returns the `(anchor_index, cosine)` pairs of the anchors nearest to `centered_embedding`, nearest first.
    pub fn find_neighbors(&self, centered_embedding: &[f32]) -> Vec<(usize, f32)> {
        let cosines = self
            .anchors
            .chunks_exact(self.channel_count)
            .map(|anchor| compute_dot_product(anchor, centered_embedding));
        let mut neighbors: Vec<_> =
            cosines.enumerate().filter(|&(_, cosine)| cosine > MIN_NEIGHBOR_COSINE).collect();
        neighbors.sort_by(|(_, left_cosine), (_, right_cosine)| right_cosine.total_cmp(left_cosine));
        neighbors.truncate(MAX_NEIGHBOR_COUNT);
        neighbors
    }

    /// Converts the cosines of `neighbors` to interpolation weights.
    pub fn compute_kernel_weights(neighbors: &[(usize, f32)]) -> Vec<(usize, f32)> {
        let apply_kernel =
            |cosine: f32| ((cosine - MIN_NEIGHBOR_COSINE) / (1.0 - MIN_NEIGHBOR_COSINE)).powi(2);
        neighbors.iter().map(|&(anchor_index, cosine)| (anchor_index, apply_kernel(cosine))).collect()
    }

    /// Interpolates the anchor parameters at `centered_embedding`.
    /// Returns `None` if the sentence gate of `centered_embedding` is 0.
    pub fn match_query(&self, centered_embedding: &[f32]) -> Option<QueryMatch> {
        let neighbors = self.find_neighbors(centered_embedding);
        let &(_, max_cosine) = neighbors.first()?;
        let sentence_gate = ((max_cosine - GATE_MIN_COSINE) / (GATE_MAX_COSINE - GATE_MIN_COSINE)).min(1.0);
        if sentence_gate <= 0.0 {
            return None;
        }
        let row_length = AnchorParameters::get_row_length(self.channel_count);
        let mut parameter_row =
            sum_weighted_rows(&self.parameters, row_length, &Self::compute_kernel_weights(&neighbors));
        let parameters = AnchorParameters::from_row(&mut parameter_row, self.channel_count);
        Some(QueryMatch {
            sentence_gate,
            classifier: QuantizedQuery::new(parameters.weights).with_affine(1.0, *parameters.bias),
            prototype: QuantizedQuery::new(&l2_normalize(parameters.prototype)),
            length_prior: LengthPrior::from_histogram(parameters.length_histogram),
        })
    }
}
