//! The losses of the dense head and the span prior, and the targets that they share with the span map head.

use burn::Tensor;
use burn::tensor::activation::softmax;
use drft_base::Span;

use super::targets::Targets;
use super::terms::HeadLosses;
use crate::head::{SpanProposals, build_span_row, enumerate_aligned_spans};

/// The temperature of the softmax over IoUs that defines the span prior's target distribution.
const TARGET_TEMPERATURE: f64 = 0.1;
/// The fraction by which a cropped sample's span prior loss is reduced. Cropping changes the moment's relative
/// position and length, which would bias the prior.
const CROPPED_LOSS_REDUCTION_FRACTION: f64 = 0.9;

/// The overlap of `P` spans with the ground truth. Both tensors are `[B, P]`.
struct SpanOverlap {
    /// The length of the intersection. For disjoint spans, it is the negated length of the gap.
    intersection_length: Tensor<2>,
    /// The length of the smallest span that contains both spans.
    enclosing_length: Tensor<2>,
}

/// Computes the dense head's losses. Each proposal's target weight is proportional to the intersection of its
/// pyramid cell with the ground truth.
///
/// The regression loss is the weighted mean of one minus the proposals' generalized IoU. The guidance loss is the
/// cross-entropy between the target weights and the predicted proposal weights.
pub(crate) fn compute_dense_losses(proposals: &SpanProposals, targets: &Targets) -> HeadLosses {
    let [batch_size, _] = proposals.start_times.dims();
    let target_weights = compute_cell_targets(&proposals.cells, targets);
    let SpanOverlap { intersection_length, enclosing_length } =
        compute_overlap(proposals.start_times.clone(), proposals.end_times.clone(), targets);
    let iou_losses: Tensor<2> = 1.0 - intersection_length / enclosing_length;
    let log_losses = -proposals.log_weights.clone();
    let reduce_losses = |losses: Tensor<2>| (target_weights.clone() * losses).sum() / batch_size as f64;
    HeadLosses { regression_loss: reduce_losses(iou_losses), guidance_loss: reduce_losses(log_losses) }
}

/// Computes the cross-entropy between a softmax of the aligned spans' IoUs with the ground truth and the span
/// prior's `log_probabilities`, `[B, S]`.
pub fn compute_span_prior_loss(log_probabilities: Tensor<2>, targets: &Targets) -> Tensor<1> {
    let [batch_size, _] = log_probabilities.dims();
    let target_probabilities = softmax(compute_aligned_span_ious(targets) / TARGET_TEMPERATURE, 1);
    let sample_weights: Tensor<2> = 1.0 - targets.cropped_mask.clone() * CROPPED_LOSS_REDUCTION_FRACTION;
    -(target_probabilities * sample_weights * log_probabilities).sum() / batch_size as f64
}

/// Returns the target distribution over `cells`, `[B, cells.len()]`, which is proportional to each cell's intersection
/// with the ground truth.
pub(crate) fn compute_cell_targets(cells: &[Span], targets: &Targets) -> Tensor<2> {
    let intersection_lengths = compute_fixed_span_overlap(cells, targets).intersection_length.clamp_min(0.0);
    intersection_lengths.clone() / intersection_lengths.sum_dim(1).clamp_min(1e-9)
}

/// Returns the IoU of each segment-aligned span with the ground truth, `[B, S]`.
pub(crate) fn compute_aligned_span_ious(targets: &Targets) -> Tensor<2> {
    let [_, segment_count] = targets.foreground_mask.dims();
    let SpanOverlap { intersection_length, enclosing_length } =
        compute_fixed_span_overlap(&enumerate_aligned_spans(segment_count), targets);
    intersection_length.clamp_min(0.0) / enclosing_length
}

/// Computes the overlap of each of `spans` with the ground truth of each batch item.
fn compute_fixed_span_overlap(spans: &[Span], targets: &Targets) -> SpanOverlap {
    let device = targets.spans.device();
    let start_times = build_span_row(spans, |span| span.start, &device);
    let end_times = build_span_row(spans, |span| span.end, &device);
    compute_overlap(start_times, end_times, targets)
}

/// Computes the overlap with the ground truth of the spans from `start_times` to `end_times`, both `[B or 1, P]`.
fn compute_overlap(start_times: Tensor<2>, end_times: Tensor<2>, targets: &Targets) -> SpanOverlap {
    let output_shape = [targets.spans.dims()[0], start_times.dims()[1]];
    let start_times = start_times.expand(output_shape);
    let end_times = end_times.expand(output_shape);
    let target_start_times = targets.spans.clone().narrow(1, 0, 1).expand(output_shape);
    let target_end_times = targets.spans.clone().narrow(1, 1, 1).expand(output_shape);
    let length_sums =
        end_times.clone() - start_times.clone() + target_end_times.clone() - target_start_times.clone();
    let intersection_length = end_times.min_pair(target_end_times) - start_times.max_pair(target_start_times);
    SpanOverlap {
        intersection_length: intersection_length.clone(),
        enclosing_length: length_sums - intersection_length,
    }
}
