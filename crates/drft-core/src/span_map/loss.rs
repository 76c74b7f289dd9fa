//! The training objective of the span map head.

use burn::prelude::*;
use burn::tensor::activation::{log_sigmoid, log_softmax, softmax};

use super::head::SpanMap;
use super::network::SpanMapOutput;
use crate::head::{build_span_row, enumerate_cells};
use crate::loss::{LossConfig, Losses, Targets, compute_aligned_span_ious, compute_cell_targets};

/// The temperature of the softmax over IoUs that defines the target distribution.
const TARGET_TEMPERATURE: f64 = 0.06;
const IOU_LOSS_WEIGHT: f64 = 3.0;
const OFFSET_LOSS_WEIGHT: f64 = 0.5;
const MATCHING_LOSS_WEIGHT: f64 = 0.5;
const PRESENCE_LOSS_WEIGHT: f64 = 0.5;
/// The value that is subtracted from a logit to remove it from a softmax.
const MASKING_LOGIT: f64 = 1e4;

impl SpanMapOutput {
    /// Returns the logit that each query occurs in its video, `[B, 1]`.
    pub fn compute_presence_logits(&self) -> Tensor<2> {
        compute_log_mean_exp(self.match_logits.clone())
    }

    /// Computes the losses against `targets`, weighted by `loss_config`.
    pub fn compute_losses(&self, targets: &Targets, loss_config: &LossConfig) -> Losses {
        let [batch_size, segment_count] = self.match_logits.dims();
        let log_probabilities = self.span_map.log_probabilities.clone();
        let ious = compute_aligned_span_ious(targets);
        let span_loss = -(softmax(ious.clone() / TARGET_TEMPERATURE, 1) * log_probabilities.clone()).sum()
            / batch_size as f64;
        let mut losses = Losses {
            total: span_loss.clone() * loss_config.regression_weight,
            terms: vec![("regression", span_loss)],
        };
        losses.add_term("iou", IOU_LOSS_WEIGHT, || {
            [-(log_probabilities.exp() * ious).sum() / batch_size as f64 + 1.0]
        });
        losses.add_term("offsets", OFFSET_LOSS_WEIGHT, || [compute_offset_loss(&self.span_map, targets)]);

        // The first `segment_count` columns of `logits` are the segments of the query's own video.
        let segment_targets = compute_cell_targets(&enumerate_cells(segment_count, 1), targets);
        let compute_cross_entropy = |logits: Tensor<2>| {
            -(log_softmax(logits, 1).narrow(1, 0, segment_count) * segment_targets.clone()).sum()
                / batch_size as f64
        };
        losses.add_term("guidance", loss_config.guidance_weight, || {
            [compute_cross_entropy(self.match_logits.clone())]
        });

        let absent_mask = &targets.absent_mask;
        let video_logits = compute_log_mean_exp(self.batch_match_logits.clone()).squeeze_dim::<2>(2);
        losses.add_term("matching", MATCHING_LOSS_WEIGHT, || {
            // In a softmax, a video's log-sum-exp is equivalent to all of its segments.
            let negative_logits = video_logits.clone()
                + (segment_count as f64).ln()
                + (absent_mask.clone() - 1.0) * MASKING_LOGIT;
            [compute_cross_entropy(Tensor::cat(vec![self.match_logits.clone(), negative_logits], 1))]
        });
        losses.add_term("presence", PRESENCE_LOSS_WEIGHT, || {
            let negative_loss = -(log_sigmoid(-video_logits) * absent_mask.clone()).sum()
                / absent_mask.clone().sum().clamp_min(1.0);
            [negative_loss - log_sigmoid(self.compute_presence_logits()).mean()]
        });
        losses
    }
}

/// Returns `ln(mean(exp(logits)))` over the last axis, which is kept with length 1.
fn compute_log_mean_exp<const D: usize>(logits: Tensor<D>) -> Tensor<D> {
    let max_logits = logits.clone().detach().max_dim(D - 1);
    (logits - max_logits.clone()).exp().mean_dim(D - 1).log() + max_logits
}

/// Computes the L1 loss, in segments, of the offsets at the two segment boundaries around each ground-truth boundary.
/// The nearer one has the higher weight.
fn compute_offset_loss(span_map: &SpanMap, targets: &Targets) -> Tensor<1> {
    let [batch_size, segment_count] = span_map.start_offsets.dims();
    let segment_starts =
        build_span_row(&enumerate_cells(segment_count, 1), |segment| segment.start, &targets.spans.device());
    let compute_side_loss = |offsets: &Tensor<2>, side_index: usize| {
        let target_times = targets.spans.clone().narrow(1, side_index, 1).clamp(0.0, 1.0);
        let target_offsets =
            (target_times - segment_starts.clone()) * segment_count as f64 - side_index as f64;
        let weights = (-target_offsets.clone().abs() + 1.0).clamp_min(0.0);
        ((offsets.clone() - target_offsets).abs() * weights).sum()
    };
    (compute_side_loss(&span_map.start_offsets, 0) + compute_side_loss(&span_map.end_offsets, 1))
        / batch_size as f64
}
