//! Int8 matrix multiplication, dispatched to the fastest kernel that the CPU supports.

#[cfg(target_arch = "x86_64")]
mod avx2;
mod input_transform;
mod portable;
mod quantize;
#[cfg(target_arch = "x86_64")]
mod vnni;

pub(crate) use self::input_transform::{InputTransform, LayerNormParameters};
pub(crate) use self::quantize::QuantizedRows;
use self::quantize::{QuantizationScaling, RowIterator};

/// The maximum number of rows per parallel task; each task reads all the weights. It is a multiple of both x86 kernels'
/// tile heights.
pub(crate) const ROWS_PER_TASK: usize = 126;
/// The zero point of quantized activations. The CPUs' byte multiplication instructions take them as unsigned.
const ZERO_POINT: u8 = 128;
/// Per-row scaling to the full symmetric int8 range.
const FULL_RANGE_SCALING: QuantizationScaling = QuantizationScaling::PerRow { max_magnitude: 127.0 };
/// `1.5 * 2²³`. Adding it to an f32 of magnitude below 2²² leaves the nearest integer in the low bits of the mantissa.
const ROUNDING_BIAS: f32 = 12_582_912.0;

/// A quantized weight matrix and its bias, packed for one kernel.
pub(crate) struct PackedWeights {
    kernel: MatmulKernel,
    input_dim: usize,
}

enum MatmulKernel {
    Portable(portable::WeightPanels),
    #[cfg(target_arch = "x86_64")]
    Vnni(vnni::WeightPanels),
    #[cfg(target_arch = "x86_64")]
    Avx2(avx2::WeightPanels),
}

impl PackedWeights {
    /// Packs `weight` (`[output_dim, input_dim]`) and `bias` (`[output_dim]`) for the fastest supported kernel.
    pub fn new(weight: &[f32], bias: &[f32]) -> Self {
        Self::pack_weights_for_each_kernel(weight, bias)
            .next()
            .expect("every CPU supports the portable kernel")
    }

    /// Lazily packs `weight` and `bias` for each kernel that the CPU supports, fastest first.
    fn pack_weights_for_each_kernel(weight: &[f32], bias: &[f32]) -> impl Iterator<Item = Self> {
        let input_dim = weight.len() / bias.len();
        let quantize_weight = move |scaling| {
            QuantizedRows::new(
                weight.chunks_exact(input_dim),
                input_dim,
                InputTransform::Identity,
                scaling,
                0,
            )
        };
        let kernels = std::iter::once_with(move || {
            MatmulKernel::Portable(portable::WeightPanels::new(quantize_weight, bias))
        });
        #[cfg(target_arch = "x86_64")]
        let kernels = {
            let simd_level = fearless_simd::Level::new();
            let pack_vnni_weights = move |simd_token| {
                MatmulKernel::Vnni(vnni::WeightPanels::new(
                    simd_token,
                    quantize_weight(FULL_RANGE_SCALING),
                    bias,
                ))
            };
            let pack_avx2_weights = move |simd_token| {
                MatmulKernel::Avx2(avx2::WeightPanels::new(
                    simd_token,
                    &quantize_weight(avx2::WEIGHT_SCALING),
                    bias,
                ))
            };
            simd_level
                .as_avx512()
                .into_iter()
                .map(pack_vnni_weights)
                .chain(simd_level.as_avx2().into_iter().map(pack_avx2_weights))
                .chain(kernels)
        };
        kernels.map(move |kernel| Self { kernel, input_dim })
    }

    /// Applies `transform` to each of `rows` and quantizes it. The result is valid for any `PackedWeights` with the
    /// same input dimension.
    pub fn quantize_rows<'a>(
        &self,
        rows: impl RowIterator<'a>,
        transform: InputTransform<LayerNormParameters<'_>>,
    ) -> QuantizedRows {
        let scaling = match self.kernel {
            #[cfg(target_arch = "x86_64")]
            MatmulKernel::Avx2(_) => avx2::ACTIVATION_SCALING,
            _ => FULL_RANGE_SCALING,
        };
        QuantizedRows::new(rows, self.input_dim, transform, scaling, ZERO_POINT)
    }

    /// Computes `output = x · weightᵀ + bias`.
    pub fn multiply_rows(&self, x: &QuantizedRows, output: &mut [f32]) {
        match &self.kernel {
            MatmulKernel::Portable(panels) => panels.multiply_rows(x, output),
            #[cfg(target_arch = "x86_64")]
            MatmulKernel::Vnni(panels) => panels.multiply_rows(x, output),
            #[cfg(target_arch = "x86_64")]
            MatmulKernel::Avx2(panels) => panels.multiply_rows(x, output),
        }
    }
}

/// Copies the first `min(N, output.len())` of `values` to the start of `output`.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn store_prefix<const N: usize>(values: [f32; N], output: &mut [f32]) {
    match output.first_chunk_mut() {
        Some(chunk) => *chunk = values,
        None => output.copy_from_slice(&values[..output.len()]),
    }
}

#[cfg(test)]
mod tests {
    use drft_base::derive_seed;

    use super::*;

    /// Returns a matrix that is uniform in ±1, except that every 50th column is multiplied by `outlier_scale`.
    fn create_random_matrix(
        seed: u64,
        row_count: usize,
        column_count: usize,
        outlier_scale: f32,
    ) -> Vec<f32> {
        let sample_uniform_value =
            |element_index: usize| derive_seed(seed, element_index as u64) as i32 as f32 / i32::MAX as f32;
        (0..row_count * column_count)
            .map(|element_index| {
                sample_uniform_value(element_index)
                    * if element_index % column_count % 50 == 7 { outlier_scale } else { 1.0 }
            })
            .collect()
    }

    #[test]
    fn each_kernel_approximates_the_f32_product() {
        let compute_dot_product = |left: &[f32], right: &[f32]| {
            left.iter().zip(right).map(|(left_value, right_value)| left_value * right_value).sum::<f32>()
        };
        for (row_count, input_dim, output_dim) in
            [(1, 5, 35), (11, 5, 3), (7, 64, 33), (50, 200, 96), (196, 1100, 130), (230, 64, 16)]
        {
            let x = create_random_matrix(1, row_count, input_dim, 40.0);
            let weight = create_random_matrix(2, output_dim, input_dim, 1.0);
            let bias = create_random_matrix(3, 1, output_dim, 99.0);
            let expected: Vec<_> = x
                .chunks(input_dim)
                .flat_map(|row| {
                    weight
                        .chunks(input_dim)
                        .zip(&bias)
                        .map(|(weight_row, bias)| compute_dot_product(row, weight_row) + bias)
                })
                .collect();
            for packed_weights in PackedWeights::pack_weights_for_each_kernel(&weight, &bias) {
                let mut actual = vec![f32::NAN; row_count * output_dim];
                packed_weights.multiply_rows(
                    &packed_weights.quantize_rows(x.chunks(input_dim), InputTransform::Identity),
                    &mut actual,
                );
                let errors: Vec<_> =
                    actual.iter().zip(&expected).map(|(actual, expected)| actual - expected).collect();
                let relative_error = (compute_dot_product(&errors, &errors)
                    / compute_dot_product(&expected, &expected))
                .sqrt();
                assert!(
                    relative_error < 0.02,
                    "shape {row_count}x{input_dim}x{output_dim}: relative error is {relative_error}"
                );
            }
        }
    }

    #[test]
    fn nan_in_either_operand_propagates_to_the_output() {
        for nan_index in [0, 70, 191] {
            for operand_index in [0, 1] {
                let mut operands = [1, 2].map(|seed| create_random_matrix(seed, 1, 192, 1.0));
                operands[operand_index][nan_index] = f32::NAN;
                let [x, weight] = operands;
                for packed_weights in PackedWeights::pack_weights_for_each_kernel(&weight, &[0.0]) {
                    let mut output = [0.0];
                    packed_weights.multiply_rows(
                        &packed_weights.quantize_rows(x.chunks(192), InputTransform::Identity),
                        &mut output,
                    );
                    assert!(
                        output[0].is_nan(),
                        "NaN at index {nan_index} of operand {operand_index} did not propagate to the output"
                    );
                }
            }
        }
    }

    #[test]
    fn zero_input_returns_the_bias() {
        for packed_weights in PackedWeights::pack_weights_for_each_kernel(&[1.0, 2.0, 0.0, 0.0], &[0.5, -1.0])
        {
            let mut output = [9.0; 4];
            packed_weights.multiply_rows(
                &packed_weights.quantize_rows([0.0; 4].chunks(2), InputTransform::Identity),
                &mut output,
            );
            assert_eq!(output, [0.5, -1.0, 0.5, -1.0]);
        }
    }
}
