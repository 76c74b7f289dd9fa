//! Quantization of f32 rows to 8 bits.
//!
//! A transformer has outlier channels that would dominate the quantization range. Both operands are therefore
//! first rotated by a Hadamard matrix, which spreads the outliers across channels and preserves the dot products.

use std::array::from_fn;

use fearless_simd::{Simd, f32x8, prelude::*};

use super::ROUNDING_BIAS;
use super::input_transform::{InputTransform, LayerNormParameters};

/// The number of channels that are rotated together.
pub(super) const BLOCK_LEN: usize = 64;
/// A fixed pseudo-random sign for each channel of a block. Without them, the rotation would concentrate the block's
/// mean in one coefficient.
pub(super) const RANDOM_SIGNS: [f32; BLOCK_LEN] = {
    let mut signs = [1.0; BLOCK_LEN];
    let mut channel_index = 0;
    while channel_index < BLOCK_LEN {
        signs[channel_index] -= 2.0 * (0x9e37_79b9_7f4a_7c15_u64 >> channel_index & 1) as f32;
        channel_index += 1;
    }
    signs
};

/// The rule that selects the quantization scale.
#[derive(Clone, Copy)]
pub(super) enum QuantizationScaling {
    /// One scale per row, which maps the row's largest absolute value to `max_magnitude`.
    PerRow { max_magnitude: f32 },
    /// One scale per block. The elements at indices 0 and 1 modulo 4 form one vector, and those at 2 and 3 another;
    /// each has an L2 norm of at most `max_norm`. No absolute value exceeds 127. With `should_limit_pair_sums`, neither
    /// does the sum of the elements at indices `2i` and `2i + 1`.
    #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code))]
    PerBlock { max_norm: f32, should_limit_pair_sums: bool },
}

/// An iterator over rows of equal length.
pub(crate) trait RowIterator<'a>: ExactSizeIterator<Item = &'a [f32]> {}

impl<'a, T: ExactSizeIterator<Item = &'a [f32]>> RowIterator<'a> for T {}

/// Rotated and quantized rows.
pub(crate) struct QuantizedRows {
    /// The rounded values plus the zero point, modulo 256, with shape `[row_count, inner_dimension]`.
    pub(super) bytes: Vec<u8>,
    /// The dequantization scale of each row or each block, depending on the [`QuantizationScaling`].
    pub(super) scales: Vec<f32>,
    /// The row length, padded to a multiple of [`BLOCK_LEN`].
    pub(super) inner_dimension: usize,
}

impl QuantizedRows {
    /// Transforms, rotates and quantizes `rows`, each of which has `row_len` elements.
    pub(super) fn new<'a>(
        rows: impl RowIterator<'a>,
        row_len: usize,
        transform: InputTransform<LayerNormParameters<'_>>,
        scaling: QuantizationScaling,
        zero_point: u8,
    ) -> Self {
        let row_count = rows.len();
        let inner_dimension = row_len.next_multiple_of(BLOCK_LEN);
        let values_per_scale =
            if let QuantizationScaling::PerRow { .. } = scaling { inner_dimension } else { BLOCK_LEN };
        let mut bytes = vec![0; row_count * inner_dimension];
        let mut scales = vec![0f32; row_count * inner_dimension / values_per_scale];
        let mut row_buffer = vec![0.0; inner_dimension];
        let mut rotated_blocks = vec![[0.0; BLOCK_LEN]; inner_dimension / BLOCK_LEN];
        // For each block: first the squared quantization step, and then the reciprocal of the step.
        let mut quantization_factors = vec![0.0; inner_dimension / BLOCK_LEN];
        let rounding_offset = ROUNDING_BIAS + f32::from(zero_point);
        let outputs = bytes
            .chunks_exact_mut(inner_dimension)
            .zip(scales.chunks_exact_mut(inner_dimension / values_per_scale));
        // Each stage is a separate short loop, so that the CPU can pipeline its iterations.
        simd!(simd_token => for (row, (bytes, scales)) in rows.zip(outputs) {
            let transformed_row = transform.transform_row(row, &mut row_buffer);
            for (block, rotated_block) in transformed_row.as_chunks().0.iter().zip(&mut rotated_blocks) {
                rotate_block(simd_token, block, rotated_block);
            }
            match scaling {
                QuantizationScaling::PerRow { max_magnitude } => {
                    let mut lane_maxima = f32x8::splat(simd_token, 0.0);
                    for block in &rotated_blocks {
                        lane_maxima = lane_maxima.max(compute_lane_maxima(load_block(simd_token, block)));
                    }
                    // `max` may discard a NaN. The rotation propagates a NaN to its entire block, including index 0.
                    let nan_or_zero: f32 = rotated_blocks.iter().map(|block| 0.0 * block[0]).sum();
                    quantization_factors.fill((lane_maxima.reduce_max() / max_magnitude).powi(2) + nan_or_zero);
                }
                QuantizationScaling::PerBlock { max_norm, should_limit_pair_sums } => {
                    for (squared_step, block) in quantization_factors.iter_mut().zip(&rotated_blocks) {
                        *squared_step =
                            compute_squared_step(load_block(simd_token, block), max_norm, should_limit_pair_sums);
                    }
                }
            }
            quantization_factors.iter_mut().for_each(|factor| *factor = (*factor + 1e-36).sqrt().recip());
            for (scale, factor) in scales.iter_mut().zip(&quantization_factors) {
                *scale = (factor * (BLOCK_LEN as f32).sqrt()).recip();
            }
            let (byte_blocks, _) = bytes.as_chunks_mut::<BLOCK_LEN>();
            for ((bytes, block), &factor) in byte_blocks.iter_mut().zip(&rotated_blocks).zip(&quantization_factors) {
                *bytes = from_fn(|channel_index| (block[channel_index] * factor + rounding_offset).to_bits() as u8);
            }
        });
        Self { bytes, scales, inner_dimension }
    }

    pub(crate) fn row_count(&self) -> usize {
        self.bytes.len() / self.inner_dimension
    }
}

type BlockVectors<S> = [f32x8<S>; BLOCK_LEN / 8];

#[inline(always)]
fn load_block<S: Simd>(simd_token: S, block: &[f32; BLOCK_LEN]) -> BlockVectors<S> {
    let mut vectors = [f32x8::splat(simd_token, 0.0); BLOCK_LEN / 8];
    for (vector, values) in vectors.iter_mut().zip(block.as_chunks::<8>().0) {
        *vector = f32x8::from_slice(simd_token, values);
    }
    vectors
}

/// Multiplies `block` by [`RANDOM_SIGNS`] and an unnormalized Hadamard matrix, which scales its norm by `√BLOCK_LEN`.
#[inline(always)]
fn rotate_block<S: Simd>(simd_token: S, block: &[f32; BLOCK_LEN], output: &mut [f32; BLOCK_LEN]) {
    let mut vectors = load_block(simd_token, block);
    let sign_vectors = load_block(simd_token, &RANDOM_SIGNS);
    // Three butterfly stages within each vector.
    for (vector, signs) in vectors.iter_mut().zip(sign_vectors) {
        *vector *= signs;
        *vector = vector.mul_add(build_butterfly_signs(simd_token, 1), swap_lanes::<S, 1>(*vector));
        *vector = vector.mul_add(build_butterfly_signs(simd_token, 2), swap_lanes::<S, 2>(*vector));
        *vector = vector.mul_add(build_butterfly_signs(simd_token, 4), swap_lanes::<S, 4>(*vector));
    }
    // Three butterfly stages across the vectors.
    for _ in 0..3 {
        let [vector_0, vector_1, vector_2, vector_3, vector_4, vector_5, vector_6, vector_7] = vectors;
        vectors = [
            vector_0 + vector_1,
            vector_2 + vector_3,
            vector_4 + vector_5,
            vector_6 + vector_7,
            vector_0 - vector_1,
            vector_2 - vector_3,
            vector_4 - vector_5,
            vector_6 - vector_7,
        ];
    }
    for (vector, values) in vectors.iter().zip(output.as_chunks_mut::<8>().0) {
        vector.store_slice(values);
    }
}

/// Returns a vector that is -1 in the lanes whose index has `bit_mask` set, and 1 in the others.
#[inline(always)]
fn build_butterfly_signs<S: Simd>(simd_token: S, bit_mask: usize) -> f32x8<S> {
    f32x8::from_slice(
        simd_token,
        &from_fn::<_, 8, _>(|lane_index| if lane_index & bit_mask == 0 { 1.0 } else { -1.0 }),
    )
}

/// Swaps each lane `i` of `vector` with lane `i ^ BIT_MASK`. `BIT_MASK` must be 1, 2 or 4.
#[inline(always)]
fn swap_lanes<S: Simd, const BIT_MASK: usize>(vector: f32x8<S>) -> f32x8<S> {
    match BIT_MASK {
        1 => vector.swizzle_dyn_within_blocks(from_fn::<u8, 32, _>(|byte_index| (byte_index as u8 % 16) ^ 4)),
        2 => vector.slide_within_blocks::<2>(vector),
        _ => vector.slide::<4>(vector),
    }
}

/// Returns the maximum absolute value in each lane of a block's vectors.
#[inline(always)]
fn compute_lane_maxima<S: Simd>(
    [vector_0, vector_1, vector_2, vector_3, vector_4, vector_5, vector_6, vector_7]: BlockVectors<S>,
) -> f32x8<S> {
    vector_0
        .abs()
        .max(vector_1.abs())
        .max(vector_2.abs().max(vector_3.abs()))
        .max(vector_4.abs().max(vector_5.abs()).max(vector_6.abs().max(vector_7.abs())))
}

/// Returns the square of the smallest quantization step for `vectors` that satisfies [`QuantizationScaling::PerBlock`].
#[inline(always)]
fn compute_squared_step<S: Simd>(
    vectors: BlockVectors<S>,
    max_norm: f32,
    should_limit_pair_sums: bool,
) -> f32 {
    let [vector_0, vector_1, vector_2, vector_3, vector_4, vector_5, vector_6, vector_7] = vectors;
    let mut max_magnitudes = compute_lane_maxima(vectors);
    if should_limit_pair_sums {
        let mut pair_sums = vectors;
        for pair_sum in &mut pair_sums {
            *pair_sum += swap_lanes::<S, 1>(*pair_sum);
        }
        max_magnitudes = max_magnitudes.max(compute_lane_maxima(pair_sums));
    }
    let mut squared_norms = (vector_0.mul_add(vector_0, vector_1 * vector_1)
        + vector_2.mul_add(vector_2, vector_3 * vector_3))
        + (vector_4.mul_add(vector_4, vector_5 * vector_5) + vector_6.mul_add(vector_6, vector_7 * vector_7));
    squared_norms += swap_lanes::<S, 4>(squared_norms);
    squared_norms += swap_lanes::<S, 1>(squared_norms);
    (squared_norms * max_norm.powi(-2)).max(max_magnitudes * max_magnitudes * 127f32.powi(-2)).reduce_max()
}
