//! Masked and weighted reductions. A mask is 1 at valid positions and 0 at padding.

use burn::Tensor;
use burn::tensor::activation::softmax;

use crate::ops;

/// Returns the softmax of each row of `logits` over the positions where `mask` is 1. All shapes are
/// `[batch_size, step_count]`.
pub fn compute_masked_softmax(logits: Tensor<2>, mask: Tensor<2>) -> Tensor<2> {
    softmax(logits.mask_fill(mask.equal_elem(0.0), f32::NEG_INFINITY), 1)
}

/// Returns the mean of `x` over the positions where `mask` is 1.
///
/// # Shapes
///
/// - `x`: `[batch_size, step_count, channel_count]`
/// - `mask`: `[batch_size, step_count]`
/// - output: `[batch_size, channel_count]`
pub fn compute_masked_mean(x: Tensor<3>, mask: Tensor<2>) -> Tensor<2> {
    ops::apply_weighted_pooling(x, mask.clone() / mask.sum_dim(1))
}

/// Returns the sum over `i` of `terms[i] * weights[:, i]`. `terms` must not be empty.
///
/// # Shapes
///
/// - each of `terms`: `[batch_size, step_count, channel_count]`
/// - `weights`: `[batch_size, term_count]`
/// - output: `[batch_size, step_count, channel_count]`
pub fn compute_weighted_sum(terms: impl IntoIterator<Item = Tensor<3>>, weights: Tensor<2>) -> Tensor<3> {
    let mut sum = None;
    for (term_index, term) in terms.into_iter().enumerate() {
        let [batch_size, _, channel_count] = term.dims();
        let scale = weights.clone().narrow(1, term_index, 1).expand([batch_size, channel_count]);
        sum = Some(ops::apply_scale_and_skip(term, scale, sum));
    }
    sum.expect("`terms` must contain at least one tensor")
}
