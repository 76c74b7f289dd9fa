//! Winograd convolution over height and width (Lavin and Gray, CVPR 2016), with four outputs per tile along each
//! filtered axis. A tile takes 36 products instead of 144 for a 3x3 kernel, and 8 instead of 20 for a 1x5 kernel.
//! The time axis is convolved directly.

use fearless_simd::{Simd, f32x16, prelude::*};
use ndarray::{Array2, Axis, Zip, s};
use rayon::prelude::*;

use super::epilogue::Epilogue;
use super::{LANE_COUNT, iter_vector_start_indices};
use crate::ops::cpu::array::CpuArray;
use crate::ops::cpu::matmul::{compute_gemm, multiply_matrices_parallel};
use crate::vision::{Conv, TIME_AXIS, WIDTH_AXIS, WindowGeometry};

/// The finite interpolation points. A transform of size `INPUT_LEN` uses the first `INPUT_LEN - 1` of them, and the
/// point at infinity.
const INTERPOLATION_POINTS: [f64; 7] = [0.0, 1.0, -1.0, 2.0, -2.0, 0.5, -0.5];
/// The target number of transformed input and output values per chunk, chosen to fit the last-level cache.
const VALUES_PER_CHUNK: usize = 2 << 20;
/// The minimum number of tiles per chunk, which amortizes reading the transformed weights.
const MIN_TILES_PER_CHUNK: usize = 128;

/// Returns true if [`convolve_frames`] supports `geometry` with these channel counts.
pub(super) fn supports_convolution(
    geometry: WindowGeometry,
    input_channel_count: usize,
    output_channel_count: usize,
) -> bool {
    matches!(geometry.kernel_size, [1 | 3, 3, 3] | [1, 1, 5] | [1, 5, 1])
        && geometry.stride == [1; 3]
        && geometry.output_size == geometry.input_size
        && input_channel_count.min(output_channel_count) >= LANE_COUNT
}

pub(super) fn convolve_frames(
    y: &mut [f32],
    x: &CpuArray,
    conv: &Conv,
    geometry: WindowGeometry,
    epilogue: &Epilogue,
) {
    match geometry.kernel_size {
        [_, 1, _] => WinogradTiling::<1, 1, 8, 4>::new(geometry).convolve_frames(y, x, conv, epilogue),
        [_, _, 1] => WinogradTiling::<8, 4, 1, 1>::new(geometry).convolve_frames(y, x, conv, epilogue),
        _ => WinogradTiling::<6, 4, 6, 4>::new(geometry).convolve_frames(y, x, conv, epilogue),
    }
}

/// The Toom-Cook matrices that map `INPUT_LEN` inputs to `OUTPUT_LEN` outputs along one axis.
struct AxisTransform<const INPUT_LEN: usize, const OUTPUT_LEN: usize> {
    input_matrix: [[f32; INPUT_LEN]; INPUT_LEN],
    output_matrix: [[f32; INPUT_LEN]; OUTPUT_LEN],
}

/// Returns `point^power` for the interpolation point at `point_index`. The last of the `point_count` points is
/// infinity, where the highest of the `power_count` powers gives 1 and the others give 0.
fn evaluate_monomial(point_count: usize, point_index: usize, power: usize, power_count: usize) -> f32 {
    if point_index + 1 == point_count {
        f32::from(power + 1 == power_count)
    } else {
        INTERPOLATION_POINTS[point_index].powi(power as i32) as f32
    }
}

impl<const INPUT_LEN: usize, const OUTPUT_LEN: usize> AxisTransform<INPUT_LEN, OUTPUT_LEN> {
    fn new() -> Self {
        // Returns the coefficients of the polynomial that is 1 at `point_index` and 0 at the other finite points.
        let compute_lagrange_basis = |point_index: usize| {
            let mut coefficients = [0.0; INPUT_LEN];
            coefficients[0] = 1.0;
            for root_index in (0..INPUT_LEN - 1).filter(|&root_index| root_index != point_index) {
                let root = INTERPOLATION_POINTS[root_index];
                let denominator =
                    if point_index + 1 == INPUT_LEN { 1.0 } else { INTERPOLATION_POINTS[point_index] - root };
                // Multiply the polynomial by `(x - root) / denominator`.
                let get_shifted_coefficient = |power: usize| {
                    power.checked_sub(1).map_or(0.0, |previous_power| coefficients[previous_power])
                };
                coefficients = std::array::from_fn(|power| {
                    (get_shifted_coefficient(power) - root * coefficients[power]) / denominator
                });
            }
            coefficients.map(|value| value as f32)
        };
        let output_matrix = std::array::from_fn(|power| {
            std::array::from_fn(|point_index| evaluate_monomial(INPUT_LEN, point_index, power, OUTPUT_LEN))
        });
        Self { input_matrix: std::array::from_fn(compute_lagrange_basis), output_matrix }
    }
}

/// A convolution in tiles of `INPUT_HEIGHT` x `INPUT_WIDTH` input pixels and `OUTPUT_HEIGHT` x `OUTPUT_WIDTH` output
/// pixels.
struct WinogradTiling<
    const INPUT_HEIGHT: usize,
    const OUTPUT_HEIGHT: usize,
    const INPUT_WIDTH: usize,
    const OUTPUT_WIDTH: usize,
> {
    geometry: WindowGeometry,
    vertical_transform: AxisTransform<INPUT_HEIGHT, OUTPUT_HEIGHT>,
    horizontal_transform: AxisTransform<INPUT_WIDTH, OUTPUT_WIDTH>,
}

/// One row of tiles in one frame, with its part of the output.
struct TileRow<'a> {
    frame_index: usize,
    row_index: usize,
    output: &'a mut [f32],
}

/// Computes `vertical_transform · tile · horizontal_transformᵀ`, where each element of the tile is a vector of
/// channels. `load_element` reads the element at a row and column, and `store_element` writes one.
#[inline(always)]
fn transform_tile<
    S: Simd,
    const INPUT_HEIGHT: usize,
    const INPUT_WIDTH: usize,
    const OUTPUT_HEIGHT: usize,
    const OUTPUT_WIDTH: usize,
>(
    simd_token: S,
    vertical_transform: &[[f32; INPUT_HEIGHT]; OUTPUT_HEIGHT],
    horizontal_transform: &[[f32; INPUT_WIDTH]; OUTPUT_WIDTH],
    load_element: impl Fn(usize, usize) -> f32x16<S>,
    mut store_element: impl FnMut(usize, usize, f32x16<S>),
) {
    let zero = f32x16::splat(simd_token, 0.0);
    let mut intermediate_tile = [[zero; OUTPUT_WIDTH]; INPUT_HEIGHT];
    for (row_index, intermediate_row) in intermediate_tile.iter_mut().enumerate() {
        for column_index in 0..INPUT_WIDTH {
            let value = load_element(row_index, column_index);
            for (sum, coefficients) in intermediate_row.iter_mut().zip(horizontal_transform) {
                *sum = value.mul_add(coefficients[column_index], *sum);
            }
        }
    }
    for column_index in 0..OUTPUT_WIDTH {
        for (row_index, coefficients) in vertical_transform.iter().enumerate() {
            let mut sum = zero;
            for (intermediate_row, &coefficient) in intermediate_tile.iter().zip(coefficients) {
                sum = intermediate_row[column_index].mul_add(coefficient, sum);
            }
            store_element(row_index, column_index, sum);
        }
    }
}

impl<
    const INPUT_HEIGHT: usize,
    const OUTPUT_HEIGHT: usize,
    const INPUT_WIDTH: usize,
    const OUTPUT_WIDTH: usize,
> WinogradTiling<INPUT_HEIGHT, OUTPUT_HEIGHT, INPUT_WIDTH, OUTPUT_WIDTH>
{
    fn new(geometry: WindowGeometry) -> Self {
        Self {
            geometry,
            vertical_transform: AxisTransform::new(),
            horizontal_transform: AxisTransform::new(),
        }
    }

    fn convolve_frames(&self, y: &mut [f32], x: &CpuArray, conv: &Conv, epilogue: &Epilogue) {
        let [frame_count, height, width] = self.geometry.input_size;
        let [_, input_channel_count, output_channel_count] = conv.weight.dims();
        let product_count = INPUT_HEIGHT * INPUT_WIDTH;
        let tiles_per_row = width.div_ceil(OUTPUT_WIDTH);
        let kernel_depth = self.geometry.kernel_size[TIME_AXIS];
        // The transform runs outside `get_or_init`. Under its lock, a rayon worker could steal a task that needs the
        // same cell, and deadlock.
        let weight = conv.winograd_weight.get().cloned().unwrap_or_else(|| self.transform_weight(conv));
        let weight = CpuArray::from_tensor(conv.winograd_weight.get_or_init(|| weight).clone());

        let mut tile_rows = Vec::new();
        for (frame_index, frame_output) in y.chunks_mut(height * width * output_channel_count).enumerate() {
            for (row_index, output) in
                frame_output.chunks_mut(OUTPUT_HEIGHT * width * output_channel_count).enumerate()
            {
                tile_rows.push(TileRow { frame_index, row_index, output });
            }
        }
        // A temporal kernel needs the same tile row of every frame in one chunk; those tile rows form a group.
        let frames_per_group = if kernel_depth > 1 { frame_count } else { 1 };
        let group_count = tile_rows.len() / frames_per_group;
        let tiles_per_chunk = (VALUES_PER_CHUNK
            / (product_count * (input_channel_count + output_channel_count)))
            .max(MIN_TILES_PER_CHUNK);
        let max_groups_per_chunk = tiles_per_chunk.div_ceil(tiles_per_row * frames_per_group);
        let groups_per_chunk = group_count.div_ceil(group_count.div_ceil(max_groups_per_chunk));
        if kernel_depth > 1 {
            tile_rows.sort_by_key(|tile_row| (tile_row.row_index / groups_per_chunk, tile_row.frame_index));
        }
        for chunk in tile_rows.chunks_mut(groups_per_chunk * frames_per_group) {
            let tile_count = chunk.len() * tiles_per_row;
            let mut transformed_input = CpuArray::allocate(&[tile_count, product_count, input_channel_count]);
            let mut products = CpuArray::allocate(&[tile_count, product_count, output_channel_count]);
            transformed_input
                .values_mut()
                .par_chunks_mut(tiles_per_row * product_count * input_channel_count)
                .zip(&*chunk)
                .for_each(|(destination, tile_row)| self.transform_input(destination, x, tile_row));
            Zip::from(
                products.view_mut([tile_count, product_count, output_channel_count]).axis_iter_mut(Axis(1)),
            )
            .and(transformed_input.view([tile_count, product_count, input_channel_count]).axis_iter(Axis(1)))
            .and(
                weight
                    .view([kernel_depth, product_count, input_channel_count, output_channel_count])
                    .axis_iter(Axis(1)),
            )
            .par_for_each(|mut output, input, weight| {
                let get_time_tap = |tap_index| weight.index_axis(Axis(0), tap_index);
                compute_gemm(output.view_mut(), 0.0, 1.0, input, get_time_tap(kernel_depth / 2));
                if frames_per_group > 1 {
                    // Tap 0 reads the previous frame, and tap 2 reads the next frame.
                    let tiles_per_frame = tile_count / frames_per_group;
                    let last_frame_start_index = tile_count - tiles_per_frame;
                    compute_gemm(
                        output.slice_mut(s![tiles_per_frame.., ..]),
                        1.0,
                        1.0,
                        input.slice(s![..last_frame_start_index, ..]),
                        get_time_tap(0),
                    );
                    compute_gemm(
                        output.slice_mut(s![..last_frame_start_index, ..]),
                        1.0,
                        1.0,
                        input.slice(s![tiles_per_frame.., ..]),
                        get_time_tap(2),
                    );
                }
            });
            let tasks = products.par_chunks(tiles_per_row * product_count * output_channel_count).zip(chunk);
            tasks.for_each(|(products, tile_row)| {
                self.transform_output(products, tile_row.output, output_channel_count);
                let offset = (tile_row.frame_index * height + tile_row.row_index * OUTPUT_HEIGHT)
                    * width
                    * output_channel_count;
                epilogue.transform_block_in_place(tile_row.output, offset);
            });
        }
    }

    /// Returns the transformed weight, with shape
    /// `[kernel_depth * product_count, input_channel_count, output_channel_count]`.
    fn transform_weight(&self, conv: &Conv) -> burn::Tensor<3> {
        let [kernel_depth, kernel_height, kernel_width] = self.geometry.kernel_size;
        let [_, input_channel_count, output_channel_count] = conv.weight.dims();
        let product_count = INPUT_HEIGHT * INPUT_WIDTH;
        let spatial_tap_count = kernel_height * kernel_width;
        let matrix_len = input_channel_count * output_channel_count;
        let coefficients =
            Array2::from_shape_fn((product_count, spatial_tap_count), |(product_index, tap_index)| {
                evaluate_monomial(
                    INPUT_HEIGHT,
                    product_index / INPUT_WIDTH,
                    tap_index / kernel_width,
                    kernel_height,
                ) * evaluate_monomial(
                    INPUT_WIDTH,
                    product_index % INPUT_WIDTH,
                    tap_index % kernel_width,
                    kernel_width,
                )
            });
        let weight = CpuArray::from_tensor(conv.weight.clone());
        let mut transformed_weight =
            CpuArray::allocate(&[kernel_depth * product_count, input_channel_count, output_channel_count]);
        let sources = weight.view([kernel_depth, spatial_tap_count, matrix_len]);
        let mut destinations = transformed_weight.view_mut([kernel_depth, product_count, matrix_len]);
        for (destination, source) in destinations.outer_iter_mut().zip(sources.outer_iter()) {
            multiply_matrices_parallel(destination, coefficients.view(), source);
        }
        transformed_weight.into_tensor()
    }

    /// Writes the transformed input tiles of `tile_row` to `output`, with shape
    /// `[tile_count, product_count, channel_count]`.
    fn transform_input(&self, output: &mut [f32], x: &CpuArray, tile_row: &TileRow<'_>) {
        let [_, height, width] = self.geometry.input_size;
        let [_, top_padding, left_padding] = self.geometry.leading_padding;
        let channel_count = x.get_last_axis_len();
        let frame = &x[tile_row.frame_index * height * width * channel_count..];
        let zero_pixel = vec![0.0; channel_count];
        simd!(simd_token => for (tile_index, output) in
            output.chunks_exact_mut(INPUT_HEIGHT * INPUT_WIDTH * channel_count).enumerate()
        {
            let mut pixels = [[&zero_pixel[..]; INPUT_WIDTH]; INPUT_HEIGHT];
            for (row_index, pixel_row) in pixels.iter_mut().enumerate() {
                for (column_index, pixel) in pixel_row.iter_mut().enumerate() {
                    // A coordinate in the leading padding wraps to a large value, and fails the bounds check.
                    let input_row_index = (tile_row.row_index * OUTPUT_HEIGHT + row_index).wrapping_sub(top_padding);
                    let input_column_index = (tile_index * OUTPUT_WIDTH + column_index).wrapping_sub(left_padding);
                    if input_row_index < height && input_column_index < width {
                        let pixel_index = input_row_index * width + input_column_index;
                        *pixel = &frame[pixel_index * channel_count..][..channel_count];
                    }
                }
            }
            for first_channel_index in iter_vector_start_indices(channel_count) {
                transform_tile(
                    simd_token,
                    &self.vertical_transform.input_matrix,
                    &self.horizontal_transform.input_matrix,
                    #[inline(always)]
                    |row_index, column_index| {
                        let pixel = pixels[row_index][column_index];
                        f32x16::from_slice(simd_token, &pixel[first_channel_index..first_channel_index + LANE_COUNT])
                    },
                    #[inline(always)]
                    |row_index, column_index, value| {
                        let offset = (row_index * INPUT_WIDTH + column_index) * channel_count + first_channel_index;
                        value.store_slice(&mut output[offset..][..LANE_COUNT]);
                    },
                );
            }
        });
    }

    /// Applies the output transform to the `products` of one tile row, and writes the pixels that lie inside the frame.
    fn transform_output(&self, products: &[f32], output: &mut [f32], channel_count: usize) {
        let width = self.geometry.input_size[WIDTH_AXIS];
        let height = output.len() / (width * channel_count);
        simd!(simd_token => for (tile_index, tile) in
            products.chunks_exact(INPUT_HEIGHT * INPUT_WIDTH * channel_count).enumerate()
        {
            for first_channel_index in iter_vector_start_indices(channel_count) {
                transform_tile(
                    simd_token,
                    &self.vertical_transform.output_matrix,
                    &self.horizontal_transform.output_matrix,
                    #[inline(always)]
                    |row_index, column_index| {
                        let offset = (row_index * INPUT_WIDTH + column_index) * channel_count + first_channel_index;
                        f32x16::from_slice(simd_token, &tile[offset..][..LANE_COUNT])
                    },
                    #[inline(always)]
                    |row_index, column_index, value| {
                        let output_column_index = tile_index * OUTPUT_WIDTH + column_index;
                        if row_index < height && output_column_index < width {
                            let offset =
                                (row_index * width + output_column_index) * channel_count + first_channel_index;
                            value.store_slice(&mut output[offset..][..LANE_COUNT]);
                        }
                    },
                );
            }
        });
    }
}
