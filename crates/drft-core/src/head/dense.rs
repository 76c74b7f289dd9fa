use burn::module::Param;
use burn::prelude::*;
use burn::tensor::activation::log_softmax;
use drft_base::Span;

use crate::nn::{Init, Linear};
use crate::ops;

/// The divisor of a duration before the logarithm, which centers the input near zero.
const REFERENCE_DURATION_SECONDS: f64 = 30.0;
/// The boundary offset, as a fraction of the video, that a predicted log-offset of 0 represents.
const BOUNDARY_OFFSET_SCALE: f64 = 0.1;
/// The upper bound on a predicted log-offset.
const MAX_LOG_OFFSET: f64 = 3.0;

/// An anchor-free head over a temporal pyramid. Each of its `P` cells predicts one proposal: a logit, and the
/// offsets from the cell's center to the start and end of the span.
///
/// The field names are stored tensor names.
#[derive(Module, Debug)]
pub struct DenseHead {
    /// The downsampling layer of each coarser pyramid level, which merges pairs of adjacent cells.
    merges: Vec<Linear>,
    /// The position embedding of each cell, `[P, C]`.
    place: Param<Tensor<2>>,
    /// The projection of the video's log duration.
    length: Linear,
    /// The projection of the sentence embedding.
    sentence: Linear,
    /// The hidden layer of the proposal MLP.
    voter: Linear,
    /// The output layer of the proposal MLP: the logit, the start log-offset and the end log-offset.
    vote: Linear,
}

/// The `P` proposals of a [`DenseHead`], finest pyramid level first. Times are fractions of the video.
#[derive(Clone, Debug)]
pub struct SpanProposals {
    /// The start times, `[B, P]`.
    pub start_times: Tensor<2>,
    /// The end times, `[B, P]`.
    pub end_times: Tensor<2>,
    /// The log-softmax of the proposal logits, `[B, P]`.
    pub log_weights: Tensor<2>,
    /// The time interval of the pyramid cell that predicted each proposal.
    pub cells: Vec<Span>,
}

/// Returns `ln(durations / REFERENCE_DURATION_SECONDS)` for `durations` in seconds.
pub(crate) fn compute_log_duration(durations: Tensor<2>) -> Tensor<2> {
    (durations / REFERENCE_DURATION_SECONDS).log()
}

/// Builds a `[1, spans.len()]` tensor by applying `get_span_value` to each of `spans`.
pub(crate) fn build_span_row(
    spans: &[Span],
    get_span_value: impl Fn(&Span) -> f64,
    device: &Device,
) -> Tensor<2> {
    ops::build_tensor([1, spans.len()], device, |row| {
        for (value, span) in row.iter_mut().zip(spans) {
            *value = get_span_value(span) as f32;
        }
    })
}

/// Returns the normalized time interval of every pyramid cell, finest level first.
pub(crate) fn enumerate_cells(segment_count: usize, level_count: usize) -> Vec<Span> {
    let mut cells = Vec::new();
    for level_index in 0..level_count {
        let cell_count = segment_count >> level_index;
        for cell_index in 0..cell_count {
            cells.push(
                Span::new(cell_index as f64, cell_index as f64 + 1.0).scale_times(1.0 / cell_count as f64),
            );
        }
    }
    cells
}

impl DenseHead {
    /// Creates a head with `level_count` pyramid levels for exactly `segment_count` segments of `width` channels.
    ///
    /// `segment_count` must be a multiple of `2^(level_count - 1)`.
    pub fn new(width: usize, segment_count: usize, level_count: usize, initializer: &mut Init) -> Self {
        Self {
            merges: (1..level_count).map(|_| Linear::new(2 * width, width, initializer)).collect(),
            place: initializer
                .create_uniform_parameter([enumerate_cells(segment_count, level_count).len(), width], width),
            length: Linear::new(1, width, initializer),
            sentence: Linear::new(width, width, initializer),
            voter: Linear::new(width, width, initializer),
            vote: Linear::new(width, 3, initializer),
        }
    }

    /// Predicts one proposal per pyramid cell from the fused segment `features`.
    ///
    /// # Shapes
    ///
    /// - `features`: `[B, T, C]`
    /// - `durations`: `[B or 1, 1]`, in seconds
    /// - `sentence_embedding`: `[B, C]`
    /// - output: see [`SpanProposals`]
    pub fn forward(
        &self,
        features: Tensor<3>,
        durations: Tensor<2>,
        sentence_embedding: Tensor<2>,
    ) -> SpanProposals {
        let [batch_size, segment_count, width] = features.dims();
        let device = features.device();
        let mut level_features = vec![features];
        for (level_index, merge_layer) in self.merges.iter().enumerate() {
            let cell_pairs = level_features[level_index].clone().reshape([
                batch_size,
                segment_count >> (level_index + 1),
                2 * width,
            ]);
            level_features.push(merge_layer.relu(cell_pairs));
        }
        let cells = enumerate_cells(segment_count, level_features.len());
        let context_embedding =
            self.length.forward(compute_log_duration(durations)) + self.sentence.forward(sentence_embedding);
        let cell_features = Tensor::cat(level_features, 1)
            + self.place.val().unsqueeze()
            + context_embedding.unsqueeze_dim(1);
        let proposal_outputs = self.vote.forward(self.voter.relu(cell_features));
        let [logits, start_log_offsets, end_log_offsets] = [0, 1, 2]
            .map(|column_index| proposal_outputs.clone().narrow(2, column_index, 1).squeeze_dim::<2>(2));

        let cell_centers = build_span_row(&cells, |cell| (cell.start + cell.end) / 2.0, &device);
        let decode_offsets =
            |log_offsets: Tensor<2>| log_offsets.clamp_max(MAX_LOG_OFFSET).exp() * BOUNDARY_OFFSET_SCALE;
        SpanProposals {
            start_times: cell_centers.clone() - decode_offsets(start_log_offsets),
            end_times: cell_centers + decode_offsets(end_log_offsets),
            log_weights: log_softmax(logits, 1),
            cells,
        }
    }
}
