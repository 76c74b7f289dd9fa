//! An f32 matmul for inputs of at most `MAX_MEMORY_BOUND_ROW_COUNT` rows and weights that exceed the CPU cache.
//! `gemm` stalls on memory in that case; this kernel prefetches the next weight panel
//! while it multiplies by the current one.

use fearless_simd::{Simd, prelude::*};
use ndarray::{ArrayView2, ArrayViewMut2};
use rayon::prelude::*;

use super::array::CpuArray;

/// Rows per register tile. A tile is two SIMD vectors wide.
const ROWS_PER_TILE: usize = 4;

/// Returns the number of columns in a weight panel for [`multiply_matrices_streaming`]: two SIMD vectors on this CPU.
pub fn get_streaming_panel_width() -> usize {
    fn count_columns<S: Simd>(_: S) -> usize {
        2 * S::f32s::LEN
    }
    simd!(simd_token => count_columns(simd_token))
}

/// Splits each matrix of `matrices` (`[matrix_count, row_count, column_count]`) into contiguous panels of
/// `panel_width` columns, giving `[matrix_count, panel_count * row_count, panel_width]`. Returns `matrices` unchanged
/// if `panel_width` does not divide `column_count`.
pub fn pack_panels(matrices: CpuArray, panel_width: usize) -> CpuArray {
    let [matrix_count, row_count, column_count] = matrices.dims();
    if column_count == panel_width || !column_count.is_multiple_of(panel_width) {
        return matrices;
    }
    let mut panels = CpuArray::allocate(&[matrix_count, column_count / panel_width * row_count, panel_width]);
    panels.values_mut().par_chunks_mut(row_count * panel_width).enumerate().for_each(
        |(panel_index, panel)| {
            let matrix_index = panel_index * panel_width / column_count;
            let first_column_index = panel_index * panel_width % column_count;
            let matrix_rows =
                matrices[matrix_index * row_count * column_count + first_column_index..].chunks(column_count);
            for (panel_row, matrix_row) in panel.chunks_exact_mut(panel_width).zip(matrix_rows) {
                let (destinations, _) = panel_row.as_chunks_mut::<8>();
                let (sources, _) = matrix_row.as_chunks::<8>();
                destinations.iter_mut().zip(sources).for_each(|(destination, source)| *destination = *source);
            }
        },
    );
    panels
}

/// Computes `output = x · weights` on the calling thread. `weights` must be packed in panels of
/// [`get_streaming_panel_width`] columns, and the rows of `x` and `output` must be contiguous.
pub fn multiply_matrices_streaming(mut output: ArrayViewMut2<f32>, x: ArrayView2<f32>, weights: &[f32]) {
    let input_rows: Vec<_> = x.outer_iter().map(|row| row.to_slice().expect("rows are contiguous")).collect();
    let mut output_rows: Vec<_> =
        output.outer_iter_mut().map(|row| row.into_slice().expect("rows are contiguous")).collect();
    simd!(simd_token => multiply_panels(simd_token, &mut output_rows, &input_rows, weights));
}

#[inline(always)]
#[allow(clippy::needless_range_loop)]
fn multiply_panels<S: Simd>(simd_token: S, output: &mut [&mut [f32]], x: &[&[f32]], weights: &[f32]) {
    let inner_dimension = x[0].len();
    let lane_count = S::f32s::LEN;
    // With this stride, one pass over all the row tiles prefetches one panel.
    let prefetch_stride = (2 * lane_count * size_of::<f32>()).div_ceil(x.len().div_ceil(ROWS_PER_TILE));
    for (panel_index, panel) in weights.chunks_exact(inner_dimension * 2 * lane_count).enumerate() {
        let mut prefetch_address = panel.as_ptr_range().end.cast::<u8>();
        for (output, x) in output.chunks_mut(ROWS_PER_TILE).zip(x.chunks(ROWS_PER_TILE)) {
            // Slicing each row to `inner_dimension` here allows the compiler to elide the bounds checks in the inner
            // loop.
            let mut tile_rows: [&[f32]; ROWS_PER_TILE] = [&[]; ROWS_PER_TILE];
            for row_offset in 0..ROWS_PER_TILE {
                tile_rows[row_offset] = &x[row_offset.min(x.len() - 1)][..inner_dimension];
            }
            let mut sums = [[S::f32s::splat(simd_token, 0.0); 2]; ROWS_PER_TILE];
            for (inner_index, panel_row) in (0..inner_dimension).zip(panel.chunks_exact(2 * lane_count)) {
                prefetch_cache_line(prefetch_address);
                prefetch_address = prefetch_address.wrapping_add(prefetch_stride);
                let weight_vectors = [
                    S::f32s::from_slice(simd_token, &panel_row[..lane_count]),
                    S::f32s::from_slice(simd_token, &panel_row[lane_count..]),
                ];
                for row_offset in 0..ROWS_PER_TILE {
                    for vector_index in 0..2 {
                        sums[row_offset][vector_index] = weight_vectors[vector_index]
                            .mul_add(tile_rows[row_offset][inner_index], sums[row_offset][vector_index]);
                    }
                }
            }
            for (output_row, sums) in output.iter_mut().zip(sums) {
                let (left_columns, right_columns) =
                    output_row[panel_index * 2 * lane_count..][..2 * lane_count].split_at_mut(lane_count);
                sums[0].store_slice(left_columns);
                sums[1].store_slice(right_columns);
            }
        }
    }
}

#[inline(always)]
fn prefetch_cache_line(_address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 CPU has SSE, and a prefetch is a hint that raises no exception at any address.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(_address.cast());
    }
}
