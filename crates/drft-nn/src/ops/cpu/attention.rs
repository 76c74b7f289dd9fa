//! Multi-head scaled dot-product attention, with one parallel task per batch item and head.

use burn::Tensor;
use ndarray::{ArrayView2, ArrayViewMut2, Axis, s};
use rayon::prelude::*;
use rten_simd::{Isa, SimdOp};
use rten_vecmath::Softmax;

use super::array::CpuArray;
use super::autodiff::run_kernel;
use super::compute_dot_product;
use super::matmul::{compute_gemm, multiply_matrices};

/// The partition of a `[batch_size, step_count, channel_count]` array into one `[step_count, head_dim]` matrix per
/// batch item and head.
#[derive(Clone, Copy)]
struct HeadLayout {
    batch_size: usize,
    step_count: usize,
    head_count: usize,
    head_dim: usize,
}

impl HeadLayout {
    fn to_shape(self) -> [usize; 4] {
        [self.batch_size, self.step_count, self.head_count, self.head_dim]
    }

    /// Returns the matrix of `array` at `matrix_index`, which is `batch_index * head_count + head_index`.
    fn get_head_matrix(self, array: &CpuArray, matrix_index: usize) -> ArrayView2<'_, f32> {
        array.view(self.to_shape()).slice_move(s![
            matrix_index / self.head_count,
            ..,
            matrix_index % self.head_count,
            ..
        ])
    }

    /// Returns a mutable view of every matrix of `array`, ordered by batch item and then by head.
    fn split_heads(self, array: &mut CpuArray) -> Vec<ArrayViewMut2<'_, f32>> {
        array
            .view_mut(self.to_shape())
            .into_outer_iter_mut()
            .flat_map(|batch_view| batch_view.into_axis_iter_mut(Axis(1)))
            .collect()
    }
}

pub fn compute_attention(
    query: Tensor<3>,
    key: Tensor<3>,
    value: Tensor<3>,
    mask: Tensor<2>,
    head_count: usize,
) -> Tensor<3> {
    let mask = CpuArray::from_tensor(mask);
    run_kernel([query.into(), key.into(), value.into()], None, |[query, key, value], _| {
        let [batch_size, step_count, channel_count] = query.dims();
        let layout = HeadLayout { batch_size, step_count, head_count, head_dim: channel_count / head_count };
        let scale = (layout.head_dim as f32).sqrt().recip();
        let mut output = CpuArray::allocate(query.shape());
        let compute_head_output = |matrix_index: usize, output, weights: &mut [f32]| {
            let query = layout.get_head_matrix(&query, matrix_index);
            let key = layout.get_head_matrix(&key, matrix_index);
            compute_gemm(as_square_matrix(weights, step_count), 0.0, scale, query, key.t());
            MaskedSoftmax {
                logits: weights,
                mask: &mask[matrix_index / head_count * step_count..][..step_count],
            }
            .dispatch();
            multiply_matrices(
                output,
                as_square_matrix(weights, step_count).view(),
                layout.get_head_matrix(&value, matrix_index),
            );
        };
        // Only the backward pass needs every head's attention weights. Without it, a per-head buffer stays in cache.
        let requires_grad = query.requires_grad || key.requires_grad || value.requires_grad;
        let saved_head_count = if requires_grad { batch_size * head_count } else { 0 };
        let mut weights = CpuArray::allocate(&[saved_head_count, step_count, step_count]);
        let tasks = layout.split_heads(&mut output).into_par_iter().enumerate();
        if requires_grad {
            let tasks = tasks.zip(weights.values_mut().par_chunks_mut(step_count * step_count));
            tasks.for_each(|((matrix_index, output), weights)| {
                compute_head_output(matrix_index, output, weights)
            });
        } else {
            tasks.for_each(|(matrix_index, output)| {
                compute_head_output(
                    matrix_index,
                    output,
                    CpuArray::allocate(&[step_count, step_count]).values_mut(),
                )
            });
        }
        let compute_gradients = move |gradient: CpuArray| {
            let mut input_grads = [(); 3].map(|()| CpuArray::allocate(query.shape()));
            let [query_grads, key_grads, value_grads] =
                input_grads.each_mut().map(|array| layout.split_heads(array));
            let tasks = (query_grads, key_grads, value_grads, weights.par_chunks(step_count * step_count))
                .into_par_iter()
                .enumerate();
            tasks.for_each_init(
                || vec![0.0; step_count * step_count],
                |logits_grad, (matrix_index, (query_grad, key_grad, value_grad, weights))| {
                    let [query, key, value, gradient] = [&query, &key, &value, &gradient]
                        .map(|array| layout.get_head_matrix(array, matrix_index));
                    multiply_matrices(
                        value_grad,
                        ArrayView2::from_shape([step_count, step_count], weights)
                            .expect("weights has step_count * step_count values")
                            .t(),
                        gradient,
                    );
                    multiply_matrices(as_square_matrix(logits_grad, step_count), gradient, value.t());
                    backpropagate_softmax(logits_grad, weights, step_count);
                    let logits_grad = as_square_matrix(logits_grad, step_count);
                    compute_gemm(query_grad, 0.0, scale, logits_grad.view(), key);
                    compute_gemm(key_grad, 0.0, scale, logits_grad.t(), query);
                },
            );
            input_grads.into()
        };
        (output, compute_gradients)
    })
}

fn as_square_matrix(values: &mut [f32], row_count: usize) -> ArrayViewMut2<'_, f32> {
    ArrayViewMut2::from_shape([row_count, row_count], values)
        .expect("values has row_count * row_count elements")
}

/// An in-place softmax of each row of `logits` over the positions where `mask` is not 0. All rows share one SIMD
/// dispatch, because a short row would not amortize its own.
struct MaskedSoftmax<'a> {
    logits: &'a mut [f32],
    mask: &'a [f32],
}

impl SimdOp for MaskedSoftmax<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let has_padding = self.mask.contains(&0.0);
        for row in self.logits.chunks_exact_mut(self.mask.len()) {
            if has_padding {
                for (logit, &mask_value) in row.iter_mut().zip(self.mask) {
                    *logit = if mask_value == 0.0 { f32::NEG_INFINITY } else { *logit };
                }
            }
            Softmax::new_mut(row).eval(isa);
        }
    }
}

/// Converts `gradient` in place from the gradient of the softmax output `weights` to the gradient of the logits.
fn backpropagate_softmax(gradient: &mut [f32], weights: &[f32], row_len: usize) {
    simd!(for (gradient, weights) in gradient.chunks_exact_mut(row_len).zip(weights.chunks_exact(row_len)) {
        let weighted_mean = compute_dot_product(gradient, weights);
        gradient
            .iter_mut()
            .zip(weights)
            .for_each(|(gradient, weight)| *gradient = weight * (*gradient - weighted_mean));
    });
}
