//! Max pooling, instance normalization and bilinear resizing.

use burn::Tensor;
use rayon::prelude::*;

use super::ClippedWindow;
use crate::ops::cpu::array::CpuArray;
use crate::vision::{InterpolationPoint, Kernel, NORM_EPSILON, PixelAlignment, WIDTH_AXIS};

pub fn apply_max_pooling(x: Tensor<4>, kernel: Kernel) -> Tensor<4> {
    let geometry = kernel.compute_geometry(x.dims());
    let x = CpuArray::from_tensor(x);
    let [frame_count, height, width] = geometry.output_size;
    let channel_count = x.get_last_axis_len();
    let input_scanline_len = geometry.input_size[WIDTH_AXIS] * channel_count;
    let mut y = CpuArray::allocate(&[frame_count, height, width, channel_count]);
    y.values_mut().par_chunks_mut(width * channel_count).enumerate().for_each_init(
        Vec::new,
        |column_maxima, (output_scanline_index, y)| {
            column_maxima.clear();
            column_maxima.resize(input_scanline_len, 0.0);
            let x = &x[..];
            simd! {
                for scanline in geometry.iter_input_scanlines(output_scanline_index) {
                    update_maxima(column_maxima, &x[scanline.scanline_index * input_scanline_len..]);
                }
                for (column_index, pixel) in y.chunks_exact_mut(channel_count).enumerate() {
                    let ClippedWindow { tap_range, first_input_index } = geometry.clip_window(WIDTH_AXIS, column_index);
                    pixel.fill(0.0);
                    for input_column_index in first_input_index..first_input_index + tap_range.len() {
                        update_maxima(pixel, &column_maxima[input_column_index * channel_count..]);
                    }
                }
            };
        },
    );
    y.into_tensor()
}

/// Sets each of `maxima` to the larger of itself and the corresponding element of `values`.
#[inline(always)]
fn update_maxima(maxima: &mut [f32], values: &[f32]) {
    maxima
        .iter_mut()
        .zip(values)
        .for_each(|(maximum, &value)| *maximum = if value > *maximum { value } else { *maximum });
}

pub fn apply_instance_norm(x: Tensor<4>, should_apply_relu: bool) -> Tensor<4> {
    let [_, height, width, channel_count] = x.dims();
    let mut x = CpuArray::from_tensor(x);
    let scanline_len = width * channel_count;
    let lower_bound = if should_apply_relu { 0.0 } else { f32::NEG_INFINITY };
    // The statistics are broadcast to a full scanline, so that the inner loops vectorize for any channel count.
    let broadcast_channel_means = |sums: &[f32]| {
        let compute_mean = |channel_index| {
            sums[channel_index..].iter().step_by(channel_count).sum::<f32>() / (height * width) as f32
        };
        (0..channel_count).map(compute_mean).collect::<Vec<_>>().repeat(width)
    };
    x.values_mut().par_chunks_mut(height * scanline_len).for_each(|frame| {
        let mut sums = vec![0.0; scanline_len];
        let mut squared_deviations = vec![0.0; scanline_len];
        simd!(for row in frame.chunks_exact(scanline_len) {
            sums.iter_mut().zip(row).for_each(|(sum, value)| *sum += value);
        });
        let means = broadcast_channel_means(&sums);
        simd!(for row in frame.chunks_exact(scanline_len) {
            squared_deviations
                .iter_mut()
                .zip(row)
                .zip(&means)
                .for_each(|((sum, value), mean)| *sum += (value - mean) * (value - mean));
        });
        let variances = broadcast_channel_means(&squared_deviations);
        let scales: Vec<_> =
            variances.iter().map(|variance| (variance + NORM_EPSILON).sqrt().recip()).collect();
        simd!(for row in frame.chunks_exact_mut(scanline_len) {
            for ((value, mean), scale) in row.iter_mut().zip(&means).zip(&scales) {
                *value = ((*value - mean) * scale).clamp(lower_bound, f32::INFINITY);
            }
        });
    });
    x.into_tensor()
}

pub fn resize_frames(x: Tensor<4>, [height, width]: [usize; 2], alignment: PixelAlignment) -> Tensor<4> {
    let [frame_count, input_height, input_width, channel_count] = x.dims();
    let x = CpuArray::from_tensor(x);
    let row_points = alignment.compute_interpolation_points(input_height, height);
    let column_points = alignment.compute_interpolation_points(input_width, width);
    let input_scanline_len = input_width * channel_count;
    let mut y = CpuArray::allocate(&[frame_count, height, width, channel_count]);
    y.values_mut().par_chunks_mut(width * channel_count).enumerate().for_each_init(
        || vec![0.0; input_scanline_len],
        |interpolated_row, (output_scanline_index, y)| {
            let row_point = row_points[output_scanline_index % height];
            let frame = &x[output_scanline_index / height * input_height * input_scanline_len..];
            simd! {
                interpolate_slices(interpolated_row, frame, input_scanline_len, row_point);
                for (pixel, &column_point) in y.chunks_exact_mut(channel_count).zip(&column_points) {
                    interpolate_slices(pixel, interpolated_row, channel_count, column_point);
                }
            };
        },
    );
    y.into_tensor()
}

/// Interpolates linearly between the two slices of `input` that `point` indexes, where slice `i` starts at
/// `i * stride`.
#[inline(always)]
fn interpolate_slices(output: &mut [f32], input: &[f32], stride: usize, point: InterpolationPoint) {
    let lower_values = &input[point.lower_index * stride..];
    let upper_values = &input[point.upper_index * stride..];
    for ((output, lower_value), upper_value) in output.iter_mut().zip(lower_values).zip(upper_values) {
        *output = lower_value + (upper_value - lower_value) * point.upper_weight;
    }
}
