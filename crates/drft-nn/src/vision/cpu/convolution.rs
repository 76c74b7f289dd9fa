//! Selection of the convolution algorithm, and the im2col and depthwise kernels.

use burn::Tensor;
use fearless_simd::{f32x16, prelude::*};
use ndarray::{ArrayView2, ArrayViewMut2};
use rayon::prelude::*;

use super::epilogue::Epilogue;
use super::{ClippedWindow, InputScanline, LANE_COUNT, iter_vector_start_indices, winograd};
use crate::ops::cpu::array::CpuArray;
use crate::ops::cpu::matmul::{multiply_matrices, multiply_matrices_parallel};
use crate::vision::{Conv, WIDTH_AXIS, WindowGeometry, reference};

/// Output pixels per im2col task, chosen to amortize packing the weights.
const PIXELS_PER_TASK: usize = 144;

pub fn convolve_frames(x: Tensor<4>, conv: &Conv, residual: Option<Tensor<4>>) -> Tensor<4> {
    let geometry = conv.kernel.compute_geometry(x.dims());
    let [_, input_channel_count, output_channel_count] = conv.weight.dims();
    if conv.is_depthwise && output_channel_count < LANE_COUNT {
        return reference::convolve_frames(x, conv, residual);
    }
    let x = CpuArray::from_tensor(x);
    let weight = CpuArray::from_tensor(conv.weight.clone());
    let epilogue = Epilogue {
        bias: CpuArray::from_tensor(conv.bias.clone()),
        residual: residual.map(CpuArray::from_tensor),
        activation: conv.activation,
    };
    let [frame_count, height, width] = geometry.output_size;
    let mut y = CpuArray::allocate(&[frame_count, height, width, output_channel_count]);
    if conv.is_depthwise {
        run_depthwise_convolution(y.values_mut(), &x, &weight, geometry, &epilogue);
    } else if winograd::supports_convolution(geometry, input_channel_count, output_channel_count) {
        winograd::convolve_frames(y.values_mut(), &x, conv, geometry, &epilogue);
    } else {
        let weight_matrix = weight.view([weight.len() / output_channel_count, output_channel_count]);
        run_im2col_convolution(y.values_mut(), &x, weight_matrix, geometry, &epilogue);
    }
    y.into_tensor()
}

/// Multiplies each output pixel's input patch by `weight` (`[patch_len, output_channel_count]`), in cache-sized blocks.
fn run_im2col_convolution(
    y: &mut [f32],
    x: &CpuArray,
    weight: ArrayView2<f32>,
    geometry: WindowGeometry,
    epilogue: &Epilogue,
) {
    let (patch_len, output_channel_count) = weight.dim();
    let input_channel_count = x.get_last_axis_len();
    let pixel_count = y.len() / output_channel_count;
    let is_pointwise = geometry.kernel_size == [1; 3] && geometry.stride == [1; 3];
    let thread_count = rayon::current_num_threads();
    if is_pointwise && pixel_count < 16 * thread_count {
        multiply_matrices_parallel(
            as_matrix(y, output_channel_count),
            x.view([pixel_count, patch_len]),
            weight,
        );
        return epilogue.transform_block_in_place(y, 0);
    }
    // The task size grows as the channel count decreases, to amortize the overhead of each `gemm` call.
    let max_pixels_per_task = PIXELS_PER_TASK.max(32 * 1024 / (patch_len + output_channel_count));
    let task_count = pixel_count.div_ceil(max_pixels_per_task).next_multiple_of(thread_count);
    let pixels_per_task = pixel_count.div_ceil(task_count);
    y.par_chunks_mut(pixels_per_task * output_channel_count).enumerate().for_each(|(task_index, y)| {
        let first_pixel_index = task_index * pixels_per_task;
        let patch_count = y.len() / output_channel_count;
        let gathered_patches =
            (!is_pointwise).then(|| gather_patches(x, geometry, first_pixel_index, patch_count));
        let patches =
            gathered_patches.as_deref().unwrap_or_else(|| &x[first_pixel_index * input_channel_count..]);
        multiply_matrices(
            as_matrix(y, output_channel_count),
            ArrayView2::from_shape([patch_count, patch_len], patches).expect("each output pixel has a patch"),
            weight,
        );
        epilogue.transform_block_in_place(y, first_pixel_index * output_channel_count);
    });
}

fn as_matrix(values: &mut [f32], column_count: usize) -> ArrayViewMut2<'_, f32> {
    ArrayViewMut2::from_shape([values.len() / column_count, column_count], values)
        .expect("column_count divides values.len()")
}

/// Returns the im2col matrix, `[patch_count, patch_len]`, of the output pixels that start at `first_pixel_index`.
fn gather_patches(
    x: &CpuArray,
    geometry: WindowGeometry,
    first_pixel_index: usize,
    patch_count: usize,
) -> CpuArray {
    let channel_count = x.get_last_axis_len();
    let x = &x[..];
    let input_width = geometry.input_size[WIDTH_AXIS];
    let output_width = geometry.output_size[WIDTH_AXIS];
    let [kernel_depth, kernel_height, kernel_width] = geometry.kernel_size;
    let kernel_row_len = kernel_width * channel_count;
    let patch_len = kernel_depth * kernel_height * kernel_row_len;
    let mut patches = CpuArray::allocate(&[patch_count, patch_len]);
    let mut scanlines: Vec<InputScanline> = Vec::new();
    for (pixel_index, patch) in (first_pixel_index..).zip(patches.values_mut().chunks_exact_mut(patch_len)) {
        let column_index = pixel_index % output_width;
        if column_index == 0 || pixel_index == first_pixel_index {
            scanlines = geometry.iter_input_scanlines(pixel_index / output_width).collect();
        }
        let ClippedWindow { tap_range, first_input_index: first_column_index } =
            geometry.clip_window(WIDTH_AXIS, column_index);
        let copy_len = tap_range.len() * channel_count;
        let overlaps_padding = scanlines.len() * copy_len < patch_len;
        if overlaps_padding {
            patch.fill(0.0);
        }
        for scanline in &scanlines {
            patch[scanline.kernel_row_index * kernel_row_len + tap_range.start * channel_count..][..copy_len]
                .copy_from_slice(
                    &x[(scanline.scanline_index * input_width + first_column_index) * channel_count..]
                        [..copy_len],
                );
        }
    }
    patches
}

/// Filters each channel of `x` with its own kernel from `weight` (`[tap_count, channel_count]`).
fn run_depthwise_convolution(
    y: &mut [f32],
    x: &CpuArray,
    weight: &[f32],
    geometry: WindowGeometry,
    epilogue: &Epilogue,
) {
    let channel_count = x.get_last_axis_len();
    let x = &x[..];
    let kernel_width = geometry.kernel_size[WIDTH_AXIS];
    let input_width = geometry.input_size[WIDTH_AXIS];
    let scanline_len = geometry.output_size[WIDTH_AXIS] * channel_count;
    y.par_chunks_mut(scanline_len).enumerate().for_each(|(output_scanline_index, y)| {
        let scanlines: Vec<_> = geometry.iter_input_scanlines(output_scanline_index).collect();
        // The weights and the input pixel of each tap of the current window.
        let mut operands = Vec::with_capacity(weight.len() / channel_count);
        simd!(simd_token => for (column_index, pixel) in y.chunks_exact_mut(channel_count).enumerate() {
            let ClippedWindow { tap_range, first_input_index } = geometry.clip_window(WIDTH_AXIS, column_index);
            operands.clear();
            for scanline in &scanlines {
                for (tap_index, input_column_index) in tap_range.clone().zip(first_input_index..) {
                    let weight_offset = (scanline.kernel_row_index * kernel_width + tap_index) * channel_count;
                    let tap_weights = &weight[weight_offset..][..channel_count];
                    let input_offset = (scanline.scanline_index * input_width + input_column_index) * channel_count;
                    let input_pixel = &x[input_offset..][..channel_count];
                    operands.push((tap_weights, input_pixel));
                }
            }
            for first_channel_index in iter_vector_start_indices(channel_count) {
                let mut sum = f32x16::splat(simd_token, 0.0);
                for (tap_weights, input_pixel) in &operands {
                    let channel_range = first_channel_index..first_channel_index + LANE_COUNT;
                    let input_vector = f32x16::from_slice(simd_token, &input_pixel[channel_range.clone()]);
                    let weight_vector = f32x16::from_slice(simd_token, &tap_weights[channel_range]);
                    sum = input_vector.mul_add(weight_vector, sum);
                }
                sum.store_slice(&mut pixel[first_channel_index..first_channel_index + LANE_COUNT]);
            }
        });
        epilogue.transform_block_in_place(y, output_scanline_index * scanline_len);
    });
}
