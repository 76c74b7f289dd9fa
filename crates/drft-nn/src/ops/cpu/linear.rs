//! A linear layer fused with its bias and activation.

use burn::Tensor;
use rayon::prelude::*;
use rten_simd::SimdUnaryOp;
use rten_vecmath::Tanh;

use super::array::CpuArray;
use super::autodiff::run_kernel;
use super::matmul::{multiply_matrices_parallel, multiply_matrices_with_epilogue, transpose_matrix};
use super::{TASK_CHUNK_LEN, align_chunk_len, reduce_partial_sums};
use crate::ops::Activation;

pub fn apply_linear<const D: usize>(
    x: Tensor<D>,
    weight: Tensor<2>,
    bias: Option<Tensor<1>>,
    activation: Activation,
) -> Tensor<D> {
    run_kernel([x.into(), weight.into()], bias.map(Into::into), |[x, weight], bias| {
        let [input_dim, output_dim] = weight.dims();
        let row_count = x.len() / x.get_last_axis_len();
        let mut output_shape = x.dims::<D>();
        output_shape[D - 1] = output_dim;
        let mut y = CpuArray::allocate(&output_shape);
        multiply_matrices_with_epilogue(
            y.view_mut([row_count, output_dim]),
            x.view([row_count, input_dim]),
            weight.view([input_dim, output_dim]),
            |mut block, first_column_index| {
                let bias = bias.as_ref().map_or(&[][..], |bias| &bias[first_column_index..]);
                simd!(for row in block.rows_mut() {
                    apply_bias_and_activation(
                        row.into_slice().expect("rows are contiguous"),
                        bias,
                        activation,
                    );
                });
            },
        );
        let saved_output = (activation != Activation::None).then(|| y.clone());
        let compute_gradients = move |mut gradient: CpuArray| {
            if let Some(y) = saved_output {
                backpropagate_activation(&mut gradient, &y, activation);
            }
            let mut weight_grad = CpuArray::allocate(&[input_dim, output_dim]);
            multiply_matrices_parallel(
                weight_grad.view_mut([input_dim, output_dim]),
                x.view([row_count, input_dim]).t(),
                gradient.view([row_count, output_dim]),
            );
            let x_grad = if x.requires_grad {
                compute_input_gradient(&gradient, &weight, x.shape())
            } else {
                CpuArray::allocate(&[0])
            };
            vec![x_grad, weight_grad, sum_columns(&gradient)]
        };
        (y, compute_gradients)
    })
}

/// Adds `bias`, which may be empty, to `row`, and applies `activation` in place.
#[inline(always)]
pub(super) fn apply_bias_and_activation(row: &mut [f32], bias: &[f32], activation: Activation) {
    row.iter_mut().zip(bias).for_each(|(value, bias)| *value += bias);
    match activation {
        Activation::None => {}
        // Unlike `f32::max`, this comparison propagates NaN to the loss, where it is detected.
        Activation::Relu => row.iter_mut().for_each(|value| *value = if *value < 0.0 { 0.0 } else { *value }),
        Activation::Tanh => Tanh {}.map_mut(row),
    }
}

/// Multiplies `gradient` in place by the derivative of `activation`, given the activation's output `y`.
pub(super) fn backpropagate_activation(gradient: &mut CpuArray, y: &CpuArray, activation: Activation) {
    gradient.values_mut().par_chunks_mut(TASK_CHUNK_LEN).zip(y.par_chunks(TASK_CHUNK_LEN)).for_each(
        |(gradient, y)| {
            let gradient_output_pairs = gradient.iter_mut().zip(y);
            simd!(match activation {
                Activation::None => {}
                Activation::Relu => gradient_output_pairs
                    .for_each(|(gradient, &y)| *gradient = if y > 0.0 { *gradient } else { 0.0 }),
                Activation::Tanh => gradient_output_pairs.for_each(|(gradient, y)| *gradient *= 1.0 - y * y),
            });
        },
    );
}

/// Returns `gradient · weightᵀ`, with shape `input_shape`.
fn compute_input_gradient(gradient: &CpuArray, weight: &CpuArray, input_shape: &[usize]) -> CpuArray {
    let [input_dim, output_dim] = weight.dims();
    let row_count = gradient.len() / output_dim;
    let mut transposed_weight = CpuArray::allocate(&[output_dim, input_dim]);
    let mut x_grad = CpuArray::allocate(input_shape);
    transpose_matrix(transposed_weight.values_mut(), weight, [input_dim, output_dim]);
    multiply_matrices_parallel(
        x_grad.view_mut([row_count, input_dim]),
        gradient.view([row_count, output_dim]),
        transposed_weight.view([output_dim, input_dim]),
    );
    x_grad
}

/// Returns the sum of `array` over every axis except the last.
pub(super) fn sum_columns(array: &CpuArray) -> CpuArray {
    let column_count = array.get_last_axis_len();
    let sum_chunk = |chunk: &[f32]| {
        let mut sums = vec![0.0; column_count];
        simd!(for row in chunk.chunks_exact(column_count) {
            sums.iter_mut().zip(row).for_each(|(sum, value)| *sum += value);
        });
        sums
    };
    let partial_sums = array.par_chunks(align_chunk_len(column_count)).map(sum_chunk).collect();
    CpuArray::from_slice(&reduce_partial_sums(partial_sums), &[column_count])
}
