//! The training loss of the segment-query matcher.

use burn::Tensor;
use burn::tensor::activation::{log_sigmoid, softmax};

use super::regression::compute_guidance_loss;
use super::targets::Targets;
use crate::head::MatcherOutput;
use crate::nn::compute_masked_mean;

/// Computes the sum of three terms:
///
/// - binary cross-entropy on the positive pairs: each query and its ground-truth moment;
/// - binary cross-entropy on the in-batch negatives that `targets.absent_mask` selects;
/// - the guidance loss on the softmax of each query's logits over the segments of its video.
pub fn compute_matching_loss(matcher_output: &MatcherOutput, targets: &Targets) -> Tensor<1> {
    let moment_embeddings =
        compute_masked_mean(matcher_output.segment_embeddings.clone(), targets.foreground_mask.clone());
    let pairwise_logits =
        matcher_output.query_embeddings.clone().matmul(moment_embeddings.clone().transpose());
    let positive_loss =
        -log_sigmoid((matcher_output.query_embeddings.clone() * moment_embeddings).sum_dim(1)).mean();
    let negative_loss = -(log_sigmoid(-pairwise_logits) * targets.absent_mask.clone()).sum()
        / targets.absent_mask.clone().sum().clamp_min(1.0);
    positive_loss
        + negative_loss
        + compute_guidance_loss(softmax(matcher_output.compute_logits(), 1), targets.foreground_mask.clone())
}
