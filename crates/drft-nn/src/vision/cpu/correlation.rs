//! RAFT's lookup in a correlation pyramid.

use burn::Tensor;
use rayon::prelude::*;

use super::LANE_COUNT;
use crate::ops::cpu::array::CpuArray;

pub fn sample_correlation(flow: Tensor<4>, pyramid: &[Tensor<3>], radius: usize) -> Tensor<4> {
    let [frame_count, height, width, _] = flow.dims();
    let window_size = 2 * radius + 1;
    assert!(window_size < LANE_COUNT, "radius must be at most 7, got {radius}");
    let channel_count = pyramid.len() * window_size * window_size;
    let flow = CpuArray::from_tensor(flow);
    let volumes: Vec<_> = pyramid.iter().map(|volume| CpuArray::from_tensor(volume.clone())).collect();
    let mut y = CpuArray::allocate(&[frame_count, height, width, channel_count]);
    y.values_mut().par_chunks_mut(width * channel_count).enumerate().for_each(|(scanline_index, y)| {
        for (level_index, volume) in volumes.iter().enumerate() {
            let [_, row_count, column_count] = volume.dims();
            let volume = &volume[..];
            let flow = &flow[..];
            simd!(for (column_index, pixel) in y.chunks_exact_mut(channel_count).enumerate() {
                let pixel_index = scanline_index * width + column_index;
                let target_x = column_index as f32 + flow[2 * pixel_index];
                let target_y = (scanline_index % height) as f32 + flow[2 * pixel_index + 1];
                let top_left = [target_x, target_y]
                    .map(|coordinate| coordinate / (1 << level_index) as f32 - radius as f32);
                sample_window(
                    &mut pixel[level_index * window_size * window_size..],
                    window_size,
                    &volume[pixel_index * row_count * column_count..],
                    [column_count, row_count],
                    top_left,
                );
            });
        }
    });
    y.into_tensor()
}

/// Writes `window_size²` bilinear samples of `plane` to `output` in column-major order, starting at `top_left`
/// (`[x, y]`). All the samples have the same fractional offset, so each row of `plane` is interpolated only once.
#[inline(always)]
fn sample_window(
    output: &mut [f32],
    window_size: usize,
    plane: &[f32],
    [column_count, row_count]: [usize; 2],
    top_left: [f32; 2],
) {
    let [left_column_index, top_row_index] =
        top_left.map(|coordinate| coordinate.floor().clamp(-1e6, 1e6) as isize);
    let [x_fraction, y_fraction] = top_left.map(|coordinate| coordinate - coordinate.floor());
    let mut previous_row = [0.0; LANE_COUNT];
    for row_offset in 0..=window_size {
        // A negative row or column wraps to a large unsigned value, so one comparison checks both bounds.
        let row_index = (top_row_index + row_offset as isize) as usize;
        let mut row_values = [0.0; LANE_COUNT + 1];
        if row_index < row_count {
            let start_index = (row_index * column_count).wrapping_add_signed(left_column_index);
            match plane.get(start_index..).and_then(|suffix| suffix.first_chunk::<LANE_COUNT>()) {
                Some(values) => row_values[..LANE_COUNT].copy_from_slice(values),
                None => (0..LANE_COUNT).for_each(|lane_index| {
                    row_values[lane_index] =
                        plane.get(start_index.wrapping_add(lane_index)).copied().unwrap_or(0.0)
                }),
            }
            (0..LANE_COUNT).for_each(|lane_index| {
                let is_in_bounds =
                    ((left_column_index as i32 + lane_index as i32) as u32) < column_count as u32;
                row_values[lane_index] = if is_in_bounds { row_values[lane_index] } else { 0.0 };
            });
        }
        let current_row: [f32; LANE_COUNT] = std::array::from_fn(|lane_index| {
            row_values[lane_index] + (row_values[lane_index + 1] - row_values[lane_index]) * x_fraction
        });
        if row_offset > 0 {
            let samples: [f32; LANE_COUNT] = std::array::from_fn(|lane_index| {
                previous_row[lane_index] + (current_row[lane_index] - previous_row[lane_index]) * y_fraction
            });
            (0..window_size).for_each(|lane_index| {
                output[lane_index * window_size + row_offset - 1] = samples[lane_index]
            });
        }
        previous_row = current_row;
    }
}
