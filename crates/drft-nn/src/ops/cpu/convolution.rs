//! Tiled DFT convolution, as derived in `ops::dft`. Transformed activations have the shape
//! `[batch_size, tile_count, product_count, channel_count]`, and the transformed weight is called the spectrum.

use std::ops::Range;

use burn::Tensor;
use ndarray::{Array2, ArrayView2, ArrayViewMut2, Axis, Zip, s};
use rayon::prelude::*;

use super::array::CpuArray;
use super::autodiff::run_kernel;
use super::cached_linear::pack_int8_weight;
use super::matmul::{compute_gemm, multiply_matrices, multiply_matrices_parallel, transpose_matrix};
use super::streaming::{get_streaming_panel_width, multiply_matrices_streaming, pack_panels};
use crate::ops::WeightCache;
use crate::ops::cpu::int8::{InputTransform, PackedWeights};
use crate::ops::dft::{DftTransforms, SHORT_TILE_LEN};

/// Weight columns per `gemm` call. `gemm` reads the weights without repacking them, and a contiguous panel loads from
/// memory twice as fast as a strided one.
const GEMM_PANEL_WIDTH: usize = 64;

pub fn convolve_sequence(x: Tensor<3>, weight: Tensor<3>, cache: &WeightCache) -> Tensor<3> {
    let [batch_size, step_count, _] = x.dims();
    let [kernel_size, _, output_dim] = weight.dims();
    let transforms = DftTransforms::get_or_create_transforms(kernel_size, batch_size * step_count);
    let tile_len = transforms.tile_len;
    let input_window_layout = WindowLayout { tile_len, halo_len: kernel_size / 2, step_count };
    let output_window_layout = WindowLayout { tile_len, halo_len: 0, step_count };
    if cache.uses_int8_matmul(&weight) {
        let spectrum = cache.get_or_pack_weights(tile_len, || {
            let spectrum =
                combine_matrices(transforms.weight_transform.view(), &CpuArray::from_tensor(weight));
            let [_, row_count, column_count] = spectrum.dims();
            let zero_bias = vec![0.0; column_count];
            spectrum
                .par_chunks(row_count * column_count)
                .map(|matrix| pack_int8_weight(matrix, &zero_bias))
                .collect()
        });
        let transformed_input = transform_windows(
            &CpuArray::from_tensor(x),
            transforms.input_transform.view(),
            input_window_layout,
        );
        let products = multiply_spectrum_int8(&transformed_input, spectrum, output_dim);
        return overlap_add(&products, transforms.output_transform.view(), output_window_layout)
            .into_tensor();
    }
    let panel_width = if tile_len == SHORT_TILE_LEN { get_streaming_panel_width() } else { GEMM_PANEL_WIDTH };
    let transform_weight = |weight| {
        let panels = pack_panels(CpuArray::from_tensor(weight), panel_width);
        combine_matrices(transforms.weight_transform.view(), &panels).into_tensor()
    };
    let spectrum =
        CpuArray::from_tensor(cache.get_or_transform_weight(tile_len, weight.clone(), transform_weight));
    run_kernel([x.into(), weight.into()], None, |[x, weight], _| {
        let transformed_input = transform_windows(&x, transforms.input_transform.view(), input_window_layout);
        drop(x);
        let y = overlap_add(
            &multiply_spectrum(&transformed_input, spectrum),
            transforms.output_transform.view(),
            output_window_layout,
        );
        let compute_gradients = move |gradient: CpuArray| {
            let products_grad = transform_windows(
                &gradient,
                copy_transposed_matrix(&transforms.output_transform).view(),
                output_window_layout,
            );
            let weight_grad = combine_matrices(
                copy_transposed_matrix(&transforms.weight_transform).view(),
                &compute_spectrum_gradient(transformed_input, &products_grad),
            );
            // Transposing the weight and transforming it again is faster than saving and transposing the spectrum.
            let transformed_grad = multiply_spectrum(
                &products_grad,
                combine_matrices(
                    transforms.weight_transform.view(),
                    &pack_panels(transpose_matrices(&weight), panel_width),
                ),
            );
            let x_grad = overlap_add(
                &transformed_grad,
                copy_transposed_matrix(&transforms.input_transform).view(),
                input_window_layout,
            );
            vec![x_grad, weight_grad]
        };
        (y, compute_gradients)
    })
}

/// Returns the transpose of `matrix` in row-major layout.
fn copy_transposed_matrix(matrix: &Array2<f32>) -> Array2<f32> {
    matrix.t().as_standard_layout().into_owned()
}

/// The windows of a sequence of `step_count` steps: each covers one tile, plus `halo_len` steps on each side.
#[derive(Clone, Copy)]
struct WindowLayout {
    tile_len: usize,
    halo_len: usize,
    step_count: usize,
}

/// The intersection of a window with the sequence, in the coordinates of each.
struct ClippedWindow {
    window_range: Range<usize>,
    sequence_range: Range<usize>,
}

impl WindowLayout {
    /// Clips the window of the tile at `tile_index` to the sequence.
    fn clip_window(self, tile_index: usize) -> ClippedWindow {
        let Self { tile_len, halo_len, step_count } = self;
        let start_index = (tile_index * tile_len).saturating_sub(halo_len);
        let end_index = step_count.min((tile_index + 1) * tile_len + halo_len);
        let window_start_index = start_index + halo_len - tile_index * tile_len;
        ClippedWindow {
            window_range: window_start_index..window_start_index + end_index - start_index,
            sequence_range: start_index..end_index,
        }
    }
}

/// Multiplies each window of `x` (`[batch_size, step_count, channel_count]`) by `matrix`
/// (`[product_count, window_len]`).
fn transform_windows(x: &CpuArray, matrix: ArrayView2<f32>, window_layout: WindowLayout) -> CpuArray {
    let [batch_size, step_count, channel_count] = x.dims();
    let product_count = matrix.nrows();
    let tile_count = step_count.div_ceil(window_layout.tile_len);
    let mut output = CpuArray::allocate(&[batch_size, tile_count, product_count, channel_count]);
    let x = x.view([batch_size, step_count, channel_count]);
    Zip::indexed(output.view_mut([batch_size * tile_count, product_count, channel_count]).outer_iter_mut())
        .par_for_each(|window_index, output| {
            let ClippedWindow { window_range, sequence_range } =
                window_layout.clip_window(window_index % tile_count);
            multiply_matrices(
                output,
                matrix.slice(s![.., window_range]),
                x.slice(s![window_index / tile_count, sequence_range, ..]),
            );
        });
    output
}

/// Multiplies each of `tiles` by `matrix` (`[window_len, product_count]`), and sums the resulting windows into a
/// sequence of shape `[batch_size, step_count, channel_count]`.
fn overlap_add(tiles: &CpuArray, matrix: ArrayView2<f32>, window_layout: WindowLayout) -> CpuArray {
    let [batch_size, tile_count, _, channel_count] = tiles.dims();
    let mut output = CpuArray::allocate(&[batch_size, window_layout.step_count, channel_count]);
    let tiles = tiles.view(tiles.dims::<4>());
    let has_overlap = window_layout.halo_len > 0 && tile_count > 1;
    let beta = if has_overlap { 1.0 } else { 0.0 };
    Zip::from(output.view_mut([batch_size, window_layout.step_count, channel_count]).outer_iter_mut())
        .and(tiles.outer_iter())
        .par_for_each(|mut output, tiles| {
            if has_overlap {
                output.fill(0.0);
            }
            for (tile_index, tile) in tiles.outer_iter().enumerate() {
                let ClippedWindow { window_range, sequence_range } = window_layout.clip_window(tile_index);
                compute_gemm(
                    output.slice_mut(s![sequence_range, ..]),
                    beta,
                    1.0,
                    matrix.slice(s![window_range, ..]),
                    tile,
                );
            }
        });
    output
}

/// Calls `compute_product(output, product_index, input)` in parallel for each product of `tiles`. `input` is
/// `[batch_size * tile_count, input_dim]`, and `output` is `[batch_size * tile_count, output_dim]`.
fn map_products(
    tiles: &CpuArray,
    output_dim: usize,
    compute_product: impl Fn(ArrayViewMut2<f32>, usize, ArrayView2<f32>) + Sync,
) -> CpuArray {
    let [batch_size, tile_count, product_count, input_dim] = tiles.dims();
    let mut output = CpuArray::allocate(&[batch_size, tile_count, product_count, output_dim]);
    Zip::indexed(
        output.view_mut([batch_size * tile_count, product_count, output_dim]).axis_iter_mut(Axis(1)),
    )
    .and(tiles.view([batch_size * tile_count, product_count, input_dim]).axis_iter(Axis(1)))
    .par_for_each(|product_index, output, input| compute_product(output, product_index, input));
    output
}

/// Multiplies each product's rows of `tiles` by its matrix in `spectrum`, which has the layout of [`pack_panels`].
fn multiply_spectrum(tiles: &CpuArray, spectrum: CpuArray) -> CpuArray {
    let [_, _, product_count, input_dim] = tiles.dims();
    let panel_width = spectrum.get_last_axis_len();
    let output_dim = spectrum.len() / (product_count * input_dim);
    let matrices = spectrum.view([product_count, output_dim / panel_width, input_dim, panel_width]);
    map_products(tiles, output_dim, |mut output, product_index, input| {
        let panels = matrices.index_axis(Axis(0), product_index);
        if panel_width == get_streaming_panel_width() {
            return multiply_matrices_streaming(
                output,
                input,
                panels.to_slice().expect("the panels are contiguous"),
            );
        }
        for (output, panel) in output.axis_chunks_iter_mut(Axis(1), panel_width).zip(panels.outer_iter()) {
            multiply_matrices(output, input, panel);
        }
    })
}

/// Multiplies each product's rows of `tiles` by its int8 matrix in `spectrum`.
fn multiply_spectrum_int8(tiles: &CpuArray, spectrum: &[PackedWeights], output_dim: usize) -> CpuArray {
    map_products(tiles, output_dim, |output, product_index, input| {
        let weight = &spectrum[product_index];
        let mut contiguous_output = CpuArray::allocate(output.shape());
        let input_rows = input.outer_iter().map(|row| row.to_slice().expect("rows are contiguous"));
        weight.multiply_rows(
            &weight.quantize_rows(input_rows, InputTransform::Identity),
            contiguous_output.values_mut(),
        );
        contiguous_output.view(output.raw_dim()).assign_to(output);
    })
}

/// Returns the gradient of the spectrum, with shape `[product_count, input_dim, output_dim]`.
fn compute_spectrum_gradient(tiles: CpuArray, products_grad: &CpuArray) -> CpuArray {
    let [batch_size, tile_count, product_count, input_dim] = tiles.dims();
    let output_dim = products_grad.get_last_axis_len();
    let mut spectrum_grad = CpuArray::allocate(&[product_count, input_dim, output_dim]);
    Zip::from(spectrum_grad.view_mut([product_count, input_dim, output_dim]).outer_iter_mut())
        .and(tiles.view([batch_size * tile_count, product_count, input_dim]).axis_iter(Axis(1)))
        .and(products_grad.view([batch_size * tile_count, product_count, output_dim]).axis_iter(Axis(1)))
        .par_for_each(|output, input, gradient| multiply_matrices(output, input.t(), gradient));
    spectrum_grad
}

/// Returns one linear combination of `matrices` (`[matrix_count, row_count, column_count]`) for each row of
/// `coefficients`.
fn combine_matrices(coefficients: ArrayView2<f32>, matrices: &CpuArray) -> CpuArray {
    let [input_count, row_count, column_count] = matrices.dims();
    let output_count = coefficients.nrows();
    let mut output = CpuArray::allocate(&[output_count, row_count, column_count]);
    multiply_matrices_parallel(
        output.view_mut([output_count, row_count * column_count]),
        coefficients,
        matrices.view([input_count, row_count * column_count]),
    );
    output
}

/// Swaps the last two axes of `matrices` (`[matrix_count, row_count, column_count]`).
fn transpose_matrices(matrices: &CpuArray) -> CpuArray {
    let [matrix_count, row_count, column_count] = matrices.dims();
    let mut output = CpuArray::allocate(&[matrix_count, column_count, row_count]);
    let tasks = output
        .values_mut()
        .par_chunks_mut(row_count * column_count)
        .zip(matrices.par_chunks(row_count * column_count));
    tasks.for_each(|(output, matrix)| transpose_matrix(output, matrix, [row_count, column_count]));
    output
}
