//! Inference-only linear kernels that pack the weight once and cache it. They have no backward pass.

use burn::Tensor;
use ndarray::Axis;
use rayon::prelude::*;

use super::array::CpuArray;
use super::linear::{apply_bias_and_activation, apply_linear};
use super::matmul::transpose_matrix;
use super::streaming::{get_streaming_panel_width, multiply_matrices_streaming, pack_panels};
use crate::ops::cpu::int8::{InputTransform, PackedWeights, ROWS_PER_TASK};
use crate::ops::dft::MAX_MEMORY_BOUND_ROW_COUNT;
use crate::ops::{Activation, WeightCache};

/// The minimum element count of a weight for the streaming kernel. A model with smaller weights fits in the CPU cache.
const MIN_STREAMING_WEIGHT_LEN: usize = 256 * 256;
/// A linear layer's key in a [`WeightCache`], which is keyed by tile length.
const LINEAR_TILE_LEN: usize = 1;

pub fn apply_cached_linear<const D: usize>(
    x: Tensor<D>,
    weight: Tensor<2>,
    bias: Option<Tensor<1>>,
    activation: Activation,
    cache: &WeightCache,
) -> Tensor<D> {
    let [input_dim, output_dim] = weight.dims();
    let mut output_shape = x.dims();
    let row_count = x.shape().num_elements() / input_dim;
    let uses_int8_matmul = cache.uses_int8_matmul(&weight);
    let uses_streaming = row_count <= MAX_MEMORY_BOUND_ROW_COUNT
        && input_dim * output_dim >= MIN_STREAMING_WEIGHT_LEN
        && output_dim.is_multiple_of(get_streaming_panel_width());
    if row_count == 0 || x.dims()[D - 1] != input_dim || !uses_int8_matmul && !uses_streaming {
        return apply_linear(x, weight, bias, activation);
    }
    output_shape[D - 1] = output_dim;
    let x = CpuArray::from_tensor(x);
    let mut y = CpuArray::allocate(&output_shape);
    let thread_count = rayon::current_num_threads();
    let bias = bias.map_or_else(|| vec![0.0; output_dim], |bias| CpuArray::from_tensor(bias).to_vec());
    if uses_int8_matmul {
        let pack_weight = || vec![pack_int8_weight(&CpuArray::from_tensor(weight), &bias)];
        let packed_weight = &cache.get_or_pack_weights(LINEAR_TILE_LEN, pack_weight)[0];
        let rows_per_task = row_count.div_ceil(thread_count).clamp(16, ROWS_PER_TASK);
        let tasks = y
            .values_mut()
            .par_chunks_mut(rows_per_task * output_dim)
            .zip(x.par_chunks(rows_per_task * input_dim));
        tasks.for_each(|(y, x)| {
            let quantized_rows =
                packed_weight.quantize_rows(x.chunks_exact(input_dim), InputTransform::Identity);
            packed_weight.multiply_rows(&quantized_rows, y);
            simd!(apply_bias_and_activation(y, &[], activation));
        });
    } else {
        let pack_weight =
            |weight| pack_panels(CpuArray::from_tensor(weight), get_streaming_panel_width()).into_tensor();
        let panels = CpuArray::from_tensor(cache.get_or_transform_weight(
            LINEAR_TILE_LEN,
            weight.unsqueeze(),
            pack_weight,
        ));
        let columns_per_task =
            output_dim.div_ceil(thread_count).next_multiple_of(get_streaming_panel_width());
        let mut output = y.view_mut([row_count, output_dim]);
        let tasks = output
            .axis_chunks_iter_mut(Axis(1), columns_per_task)
            .into_par_iter()
            .zip(panels.par_chunks(columns_per_task * input_dim))
            .zip(bias.par_chunks(columns_per_task));
        tasks.for_each(|((mut y, panels), bias)| {
            multiply_matrices_streaming(y.view_mut(), x.view([row_count, input_dim]), panels);
            simd!(for row in y.rows_mut() {
                apply_bias_and_activation(row.into_slice().expect("rows are contiguous"), bias, activation);
            });
        });
    }
    y.into_tensor()
}

/// Quantizes and packs `weight` (`[input_dim, output_dim]`) with its `bias` (`[output_dim]`).
pub(super) fn pack_int8_weight(weight: &[f32], bias: &[f32]) -> PackedWeights {
    let mut transposed_weight = CpuArray::allocate(&[weight.len()]);
    transpose_matrix(transposed_weight.values_mut(), weight, [weight.len() / bias.len(), bias.len()]);
    PackedWeights::new(&transposed_weight, bias)
}
