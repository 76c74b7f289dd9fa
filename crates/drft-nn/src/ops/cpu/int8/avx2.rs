//! The int8 matmul for AVX2.
//!
//! `vpmaddubsw` returns sums of two byte products in 16 bits. Widening each result would cost as much as the
//! multiplication, so an entire block is accumulated in 16 bits first. By the Cauchy–Schwarz inequality, that sum is at
//! most the product of the operands' norms, so each block of both operands is scaled to a norm that prevents overflow.

use std::arch::x86_64::*;
use std::array::from_fn;

use fearless_simd::Avx2;

use super::quantize::{BLOCK_LEN, QuantizationScaling, QuantizedRows};
use super::{ZERO_POINT, store_prefix};

/// Rounding 32 values adds at most 2.83 to their norm, and `(167 + 2.83) * (190 + 2.83) < 2¹⁵`. The weights have the
/// larger norm, because their rounding errors are the same for every token.
pub(super) const ACTIVATION_SCALING: QuantizationScaling =
    QuantizationScaling::PerBlock { max_norm: 167.0, should_limit_pair_sums: false };
/// `vpmaddubsw` saturates the sum of two adjacent products. Limiting pair sums keeps it within `255 * 128 < 2¹⁵`.
pub(super) const WEIGHT_SCALING: QuantizationScaling =
    QuantizationScaling::PerBlock { max_norm: 190.0, should_limit_pair_sums: true };

/// Rows per register tile.
const ROWS_PER_TILE: usize = 6;
/// Vectors of 8 columns per register tile.
const VECTORS_PER_TILE: usize = 2;
const PANEL_WIDTH: usize = 8 * VECTORS_PER_TILE;
/// The size of a group of panels, which stays in cache while every row is multiplied by it.
const PANEL_GROUP_BYTES: usize = 96 * 1024;

/// `BLOCK_LEN` weights for each column of a panel.
#[derive(Clone, Copy)]
#[repr(align(64))]
struct WeightBlock {
    /// The initial values of each column's two accumulator lanes, which cancel the activations' zero point.
    /// Intermediate sums may wrap.
    zero_point_offsets: [[i16; 2]; PANEL_WIDTH],
    weights: [[[u8; 4]; PANEL_WIDTH]; BLOCK_LEN / 4],
    /// The block's scale as a multiple of its column's scale. The widening instruction applies it at no extra cost.
    relative_scales: [[i16; 2]; PANEL_WIDTH],
}

/// The dequantization scale and the bias of each column of a panel.
#[derive(Clone, Copy)]
struct PanelEpilogue {
    scales: [f32; PANEL_WIDTH],
    bias: [f32; PANEL_WIDTH],
}

/// Weights packed in panels of `PANEL_WIDTH` output columns.
pub(super) struct WeightPanels {
    avx2: Avx2,
    /// Shape `[panel_count, inner_dimension / BLOCK_LEN]`.
    blocks: Vec<WeightBlock>,
    /// One entry per panel.
    epilogues: Vec<PanelEpilogue>,
}

impl WeightPanels {
    /// Packs `weights`, which has one row per output column and was quantized with [`WEIGHT_SCALING`].
    pub fn new(avx2: Avx2, weights: &QuantizedRows, bias: &[f32]) -> Self {
        let block_count = weights.inner_dimension / BLOCK_LEN;
        let panel_count = bias.len().div_ceil(PANEL_WIDTH);
        let zero_block = WeightBlock {
            zero_point_offsets: [[0; 2]; PANEL_WIDTH],
            weights: [[[0; 4]; PANEL_WIDTH]; BLOCK_LEN / 4],
            relative_scales: [[0; 2]; PANEL_WIDTH],
        };
        let zero_epilogue = PanelEpilogue { scales: [0.0; PANEL_WIDTH], bias: [0.0; PANEL_WIDTH] };
        let mut blocks = vec![zero_block; panel_count * block_count];
        let mut epilogues = vec![zero_epilogue; panel_count];
        let columns =
            weights.bytes.chunks_exact(weights.inner_dimension).zip(weights.scales.chunks_exact(block_count));
        for (column_index, (bytes, scales)) in columns.enumerate() {
            let panel_index = column_index / PANEL_WIDTH;
            let panel_column_index = column_index % PANEL_WIDTH;
            // Unlike `f32::max`, this fold propagates NaN.
            let max_scale = scales
                .iter()
                .fold(1e-30_f32, |max, &scale| if scale > max || scale.is_nan() { scale } else { max });
            let column_scale = max_scale / f32::from(i16::MAX);
            epilogues[panel_index].scales[panel_column_index] = column_scale;
            epilogues[panel_index].bias[panel_column_index] = bias[column_index];
            let (byte_blocks, _) = bytes.as_chunks::<BLOCK_LEN>();
            for ((block, bytes), scale) in
                blocks[panel_index * block_count..].iter_mut().zip(byte_blocks).zip(scales)
            {
                let quads: [[u8; 4]; BLOCK_LEN / 4] = bytemuck::cast(*bytes);
                let sums: [i16; 4] =
                    from_fn(|byte_index| quads.iter().map(|quad| i16::from(quad[byte_index] as i8)).sum());
                block
                    .weights
                    .iter_mut()
                    .zip(quads)
                    .for_each(|(quad_row, quad)| quad_row[panel_column_index] = quad);
                block.zero_point_offsets[panel_column_index] = [sums[0] + sums[1], sums[2] + sums[3]]
                    .map(|sum| sum.wrapping_mul(-i16::from(ZERO_POINT)));
                block.relative_scales[panel_column_index] = [(scale / column_scale + 0.5) as i16; 2];
            }
        }
        Self { avx2, blocks, epilogues }
    }

    /// Computes `output = x · weightᵀ + bias`. `x` must be quantized with [`ACTIVATION_SCALING`].
    pub fn multiply_rows(&self, x: &QuantizedRows, output: &mut [f32]) {
        multiply_panels(self.avx2, self, x, output);
    }
}

fearless_simd::kernel!(
    #[allow(clippy::needless_range_loop)]
    fn multiply_panels(avx2: Avx2, panels: &WeightPanels, x: &QuantizedRows, output: &mut [f32]) {
        let row_count = x.row_count();
        let block_count = x.inner_dimension / BLOCK_LEN;
        let column_count = output.len() / row_count;
        let panels_per_group = (PANEL_GROUP_BYTES / (block_count * size_of::<WeightBlock>())).max(1);
        let input_blocks: &[[[u8; 4]; BLOCK_LEN / 4]] = bytemuck::cast_slice(&x.bytes);
        for (group_index, panel_group) in panels.blocks.chunks(panels_per_group * block_count).enumerate() {
            // The next group is prefetched incrementally while this one is in use.
            let mut prefetch_address = panel_group.as_ptr_range().end.cast::<i8>();
            let prefetch_stride =
                size_of::<WeightBlock>().div_ceil(row_count.div_ceil(ROWS_PER_TILE)).min(128);
            for first_row_index in (0..row_count).step_by(ROWS_PER_TILE) {
                // Slicing each row to `block_count` here allows the compiler to elide the bounds checks in the inner
                // loops.
                let mut tile_rows: [&[_]; ROWS_PER_TILE] = [&[]; ROWS_PER_TILE];
                let mut tile_scales: [&[f32]; ROWS_PER_TILE] = [&[]; ROWS_PER_TILE];
                for row_offset in 0..ROWS_PER_TILE {
                    let first_block_index = (first_row_index + row_offset).min(row_count - 1) * block_count;
                    tile_rows[row_offset] = &input_blocks[first_block_index..][..block_count];
                    tile_scales[row_offset] = &x.scales[first_block_index..][..block_count];
                }
                for (panel_index, blocks) in
                    (group_index * panels_per_group..).zip(panel_group.chunks_exact(block_count))
                {
                    let mut sums = [[_mm256_setzero_ps(); VECTORS_PER_TILE]; ROWS_PER_TILE];
                    for block_index in 0..block_count {
                        _mm_prefetch::<_MM_HINT_T1>(prefetch_address);
                        prefetch_address = prefetch_address.wrapping_add(prefetch_stride);
                        let block = &blocks[block_index];
                        let mut sums_i16 =
                            [bytemuck::cast::<_, [__m256i; VECTORS_PER_TILE]>(block.zero_point_offsets);
                                ROWS_PER_TILE];
                        for quad_index in 0..BLOCK_LEN / 4 {
                            let weights: [__m256i; VECTORS_PER_TILE] =
                                bytemuck::cast(block.weights[quad_index]);
                            for row_offset in 0..ROWS_PER_TILE {
                                let activations = _mm256_set1_epi32(i32::from_le_bytes(
                                    tile_rows[row_offset][block_index][quad_index],
                                ));
                                for vector_index in 0..VECTORS_PER_TILE {
                                    let products = _mm256_maddubs_epi16(activations, weights[vector_index]);
                                    sums_i16[row_offset][vector_index] =
                                        _mm256_add_epi16(sums_i16[row_offset][vector_index], products);
                                }
                            }
                        }
                        let relative_scales: [__m256i; VECTORS_PER_TILE] =
                            bytemuck::cast(block.relative_scales);
                        for row_offset in 0..ROWS_PER_TILE {
                            let scale = _mm256_set1_ps(tile_scales[row_offset][block_index]);
                            for vector_index in 0..VECTORS_PER_TILE {
                                let sums_i32 = _mm256_madd_epi16(
                                    sums_i16[row_offset][vector_index],
                                    relative_scales[vector_index],
                                );
                                sums[row_offset][vector_index] = _mm256_fmadd_ps(
                                    _mm256_cvtepi32_ps(sums_i32),
                                    scale,
                                    sums[row_offset][vector_index],
                                );
                            }
                        }
                    }
                    let epilogue = &panels.epilogues[panel_index];
                    let column_scales: [__m256; VECTORS_PER_TILE] = bytemuck::cast(epilogue.scales);
                    let bias: [__m256; VECTORS_PER_TILE] = bytemuck::cast(epilogue.bias);
                    for row_offset in 0..ROWS_PER_TILE {
                        if first_row_index + row_offset == row_count {
                            break;
                        }
                        let mut values = sums[row_offset];
                        for vector_index in 0..VECTORS_PER_TILE {
                            values[vector_index] = _mm256_fmadd_ps(
                                values[vector_index],
                                column_scales[vector_index],
                                bias[vector_index],
                            );
                        }
                        let output_row =
                            &mut output[(first_row_index + row_offset) * column_count..][..column_count];
                        store_prefix::<PANEL_WIDTH>(
                            bytemuck::cast(values),
                            &mut output_row[panel_index * PANEL_WIDTH..],
                        );
                    }
                }
            }
        }
    }
);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ops::cpu::int8::InputTransform;
    use crate::ops::cpu::int8::quantize::RANDOM_SIGNS;

    /// The dot product of a row with itself attains the Cauchy–Schwarz bound. The rotation maps the test patterns to
    /// blocks that are constant in magnitude, have one nonzero value, or are sparse.
    #[test]
    fn input_parallel_to_the_weights_does_not_overflow() {
        let Some(avx2) = fearless_simd::Level::new().as_avx2() else { return };
        let patterns: [fn(usize) -> f32; 5] = [
            |channel_index| f32::from(channel_index == 0),
            |_| 1.0,
            |channel_index| f32::from(channel_index % 2 == 0),
            |channel_index| f32::from(channel_index < 8),
            |channel_index| (channel_index * channel_index % 17) as f32 - 8.0,
        ];
        for (evaluate_pattern, sign) in patterns
            .into_iter()
            .flat_map(|evaluate_pattern| [(evaluate_pattern, 1.0), (evaluate_pattern, -1.0)])
        {
            let row: [f32; BLOCK_LEN] =
                from_fn(|channel_index| evaluate_pattern(channel_index) * RANDOM_SIGNS[channel_index]);
            let x = QuantizedRows::new(
                row.map(|value| sign * value).chunks(BLOCK_LEN),
                BLOCK_LEN,
                InputTransform::Identity,
                ACTIVATION_SCALING,
                ZERO_POINT,
            );
            let weights = QuantizedRows::new(
                row.chunks(BLOCK_LEN),
                BLOCK_LEN,
                InputTransform::Identity,
                WEIGHT_SCALING,
                0,
            );
            let mut actual = [0.0];
            WeightPanels::new(avx2, &weights, &[0.0]).multiply_rows(&x, &mut actual);
            let integer_dot_product: i32 = x
                .bytes
                .iter()
                .zip(&weights.bytes)
                .map(|(&input, &weight)| (i32::from(input) - i32::from(ZERO_POINT)) * i32::from(weight as i8))
                .sum();
            let expected = integer_dot_product as f32 * x.scales[0] * weights.scales[0];
            assert!(
                (actual[0] / expected - 1.0).abs() < 1e-5,
                "row {row:?}: expected {expected}, got {actual:?}"
            );
        }
    }
}
