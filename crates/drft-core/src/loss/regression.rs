//! The regression head's losses.

use burn::Tensor;

/// Computes the smooth L1 loss between `predicted_spans` and `target_spans`, both `[B, 2]`, summed over start
/// and end.
pub fn compute_regression_loss(predicted_spans: Tensor<2>, target_spans: Tensor<2>) -> Tensor<1> {
    let absolute_error = (predicted_spans - target_spans).abs();
    let clamped_error = absolute_error.clone().clamp_max(1.0);
    (clamped_error.clone().square() * 0.5 + absolute_error - clamped_error).sum_dim(1).mean()
}

/// Computes the mean negative log of `attention_weights` over the segments in `foreground_mask`. Both are `[B, T]`.
pub fn compute_guidance_loss(attention_weights: Tensor<2>, foreground_mask: Tensor<2>) -> Tensor<1> {
    -(((attention_weights + 1e-8).log() * foreground_mask.clone()).sum_dim(1) / foreground_mask.sum_dim(1))
        .mean()
}
