//! The int8 matmul for AVX-512 VNNI. It reads the activations without repacking them, and dequantizes the sums while
//! they are in registers.

use std::arch::x86_64::*;

use fearless_simd::Avx512;

use super::{QuantizedRows, ZERO_POINT, store_prefix};

/// Rows per register tile. It divides 196, the patch count of ViT-B/16.
const ROWS_PER_TILE: usize = 7;
/// Vectors of 16 columns per register tile. The tile and its operands fill the register file, and its 48 columns divide
/// the ViT-B hidden size of 768.
const VECTORS_PER_TILE: usize = 3;
const PANEL_WIDTH: usize = 16 * VECTORS_PER_TILE;

/// Four consecutive weights for each column of a panel: the operands of one `vpdpbusd` per vector.
#[derive(Clone, Copy)]
#[repr(align(64))]
struct QuadRow {
    quads: [[u8; 4]; PANEL_WIDTH],
}

/// Weights packed in panels of `PANEL_WIDTH` output columns.
pub(super) struct WeightPanels {
    avx512: Avx512,
    /// Shape `[panel_count, inner_dimension / 4]`.
    quad_rows: Vec<QuadRow>,
    /// The initial value of each column's accumulator, which cancels the activations' zero point.
    zero_point_offsets: Vec<i32>,
    scales: Vec<f32>,
    bias: Vec<f32>,
}

impl WeightPanels {
    /// Packs `weights`, which has one row and one scale per output column.
    pub fn new(avx512: Avx512, weights: QuantizedRows, bias: &[f32]) -> Self {
        let QuantizedRows { bytes, scales, inner_dimension } = weights;
        let panel_count = bias.len().div_ceil(PANEL_WIDTH);
        let mut quad_rows = vec![QuadRow { quads: [[0; 4]; PANEL_WIDTH] }; panel_count * inner_dimension / 4];
        let mut zero_point_offsets = vec![0; panel_count * PANEL_WIDTH];
        for (column_index, column_bytes) in bytes.chunks_exact(inner_dimension).enumerate() {
            let panel = &mut quad_rows[column_index / PANEL_WIDTH * inner_dimension / 4..];
            let (quads, _) = column_bytes.as_chunks::<4>();
            for (quad_row, quad) in panel.iter_mut().zip(quads) {
                quad_row.quads[column_index % PANEL_WIDTH] = *quad;
            }
            let weight_sum: i32 = column_bytes.iter().map(|&weight| i32::from(weight as i8)).sum();
            zero_point_offsets[column_index] = -i32::from(ZERO_POINT) * weight_sum;
        }
        Self { avx512, quad_rows, zero_point_offsets, scales, bias: bias.into() }
    }

    /// Computes `output = x · weightᵀ + bias`. `x` must have one scale per row.
    pub fn multiply_rows(&self, x: &QuantizedRows, output: &mut [f32]) {
        multiply_panels(self.avx512, self, &x.bytes, &x.scales, output);
    }
}

fearless_simd::kernel!(
    #[allow(clippy::needless_range_loop)]
    fn multiply_panels(
        avx512: Avx512,
        panels: &WeightPanels,
        x: &[u8],
        row_scales: &[f32],
        output: &mut [f32],
    ) {
        let row_count = row_scales.len();
        let column_count = panels.bias.len();
        let inner_dimension = x.len() / row_count;
        for (panel_index, panel) in panels.quad_rows.chunks_exact(inner_dimension / 4).enumerate() {
            let first_column_index = panel_index * PANEL_WIDTH;
            let panel_width = PANEL_WIDTH.min(column_count - first_column_index);
            let load_padded_panel = |values: &[f32]| -> [__m512; VECTORS_PER_TILE] {
                let mut padded_values = [0.0f32; PANEL_WIDTH];
                padded_values[..panel_width].copy_from_slice(&values[first_column_index..][..panel_width]);
                bytemuck::cast(padded_values)
            };
            let column_scales = load_padded_panel(&panels.scales);
            let bias = load_padded_panel(&panels.bias);
            let initial_sums: [__m512i; VECTORS_PER_TILE] = bytemuck::pod_read_unaligned(
                bytemuck::cast_slice(&panels.zero_point_offsets[first_column_index..][..PANEL_WIDTH]),
            );
            // The next panel is prefetched incrementally while this one is in use.
            let mut prefetch_address = panel.as_ptr_range().end.cast::<i8>();
            let prefetch_stride = size_of::<QuadRow>().div_ceil(row_count.div_ceil(ROWS_PER_TILE));
            for first_row_index in (0..row_count).step_by(ROWS_PER_TILE) {
                // Slicing each row to `panel.len()` here allows the compiler to elide the bounds checks in the inner
                // loop.
                let mut tile_rows: [&[[u8; 4]]; ROWS_PER_TILE] = [&[]; ROWS_PER_TILE];
                for row_offset in 0..ROWS_PER_TILE {
                    tile_rows[row_offset] = &x
                        [(first_row_index + row_offset).min(row_count - 1) * inner_dimension..]
                        .as_chunks()
                        .0[..panel.len()];
                }
                let mut sums = [initial_sums; ROWS_PER_TILE];
                for quad_index in 0..panel.len() {
                    _mm_prefetch::<_MM_HINT_T1>(prefetch_address);
                    prefetch_address = prefetch_address.wrapping_add(prefetch_stride);
                    let weights: [__m512i; VECTORS_PER_TILE] = bytemuck::cast(panel[quad_index].quads);
                    for row_offset in 0..ROWS_PER_TILE {
                        let activations =
                            _mm512_set1_epi32(i32::from_le_bytes(tile_rows[row_offset][quad_index]));
                        for vector_index in 0..VECTORS_PER_TILE {
                            sums[row_offset][vector_index] = _mm512_dpbusd_epi32(
                                sums[row_offset][vector_index],
                                activations,
                                weights[vector_index],
                            );
                        }
                    }
                }
                for row_offset in 0..ROWS_PER_TILE {
                    if first_row_index + row_offset == row_count {
                        break;
                    }
                    let row_sums = sums[row_offset];
                    let row_index = first_row_index + row_offset;
                    let row_scale = _mm512_set1_ps(row_scales[row_index]);
                    let mut values = bias;
                    for vector_index in 0..VECTORS_PER_TILE {
                        let scale = _mm512_mul_ps(column_scales[vector_index], row_scale);
                        values[vector_index] = _mm512_fmadd_ps(
                            _mm512_cvtepi32_ps(row_sums[vector_index]),
                            scale,
                            bias[vector_index],
                        );
                    }
                    store_prefix::<PANEL_WIDTH>(
                        bytemuck::cast(values),
                        &mut output[row_index * column_count + first_column_index..][..panel_width],
                    );
                }
            }
        }
    }
);
