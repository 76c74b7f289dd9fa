//! Functions that are fused into the input of a linear layer.

use super::ROUNDING_BIAS;
use crate::ops::cpu::{compute_dot_product, compute_sum};

/// A function that is applied to each input row before a matmul. The int8 path applies it during quantization, while
/// the row is in cache.
///
/// `Norm` holds the layer norm's parameters: a reference to the layer in a transformer, or [`LayerNormParameters`] in
/// the int8 kernels.
#[derive(Clone, Copy)]
pub(crate) enum InputTransform<Norm> {
    Identity,
    LayerNorm(Norm),
    /// The tanh approximation of GELU.
    Gelu,
}

/// The parameters of a layer norm, in host memory.
#[derive(Clone, Copy)]
pub(crate) struct LayerNormParameters<'a> {
    pub gamma: &'a [f32],
    pub beta: &'a [f32],
    pub epsilon: f32,
}

impl InputTransform<LayerNormParameters<'_>> {
    /// Returns the transformed `row`, zero-padded to `buffer.len()`. `buffer` must be zero from index `row.len()` on.
    #[inline(always)]
    pub(super) fn transform_row<'a>(self, row: &'a [f32], buffer: &'a mut [f32]) -> &'a [f32] {
        match self {
            Self::Identity if row.len() == buffer.len() => return row,
            Self::Identity => buffer[..row.len()].copy_from_slice(row),
            Self::LayerNorm(LayerNormParameters { gamma, beta, epsilon }) => {
                let mean = compute_sum(row) / row.len() as f32;
                buffer.iter_mut().zip(row).for_each(|(output, value)| *output = value - mean);
                let inverse_std =
                    (compute_dot_product(buffer, buffer) / row.len() as f32 + epsilon).sqrt().recip();
                for ((value, gamma), beta) in buffer.iter_mut().zip(gamma).zip(beta) {
                    *value = *value * inverse_std * gamma + beta;
                }
            }
            Self::Gelu => {
                for (output, &x) in buffer.iter_mut().zip(row) {
                    *output = x / (1.0 + approximate_exp2(x * (-2.302_208 - 0.102_943_2 * x * x)));
                }
            }
        }
        buffer
    }
}

/// Returns `2^exponent` to four significant digits, with `exponent` clamped to ±60.
#[inline(always)]
fn approximate_exp2(exponent: f32) -> f32 {
    let exponent = if exponent < 60.0 { exponent } else { 60.0 };
    let exponent = if exponent > -60.0 { exponent } else { -60.0 };
    let biased_integer = exponent + ROUNDING_BIAS;
    let fraction = exponent - (biased_integer - ROUNDING_BIAS);
    let exp2_fraction = 0.999_928 + fraction * (0.693_261 + fraction * (0.242_611 + fraction * 0.055_172));
    f32::from_bits(exp2_fraction.to_bits().wrapping_add(biased_integer.to_bits() << 23))
}

#[cfg(test)]
mod tests {
    use burn::tensor::activation::gelu_approximate;
    use burn::tensor::module::layer_norm;
    use burn::tensor::{Device, Tensor};

    use super::*;

    #[test]
    fn each_transform_matches_burn() {
        let row: Vec<_> = (-100..100).map(|sample_index| (sample_index as f32 / 20.0).powi(3)).collect();
        let gamma: Vec<f32> = row.iter().copied().map(f32::sin).collect();
        let beta: Vec<f32> = row.iter().copied().map(f32::cos).collect();
        let create_tensor = |values: &[f32]| Tensor::<1>::from_data(values, &Device::flex());
        let x = create_tensor(&row).unsqueeze::<2>();
        let cases: [(InputTransform<LayerNormParameters<'_>>, Tensor<2>); 2] = [
            (InputTransform::Gelu, gelu_approximate(x.clone())),
            (
                InputTransform::LayerNorm(LayerNormParameters { gamma: &gamma, beta: &beta, epsilon: 0.5 }),
                layer_norm(x, create_tensor(&gamma), Some(create_tensor(&beta)), 0.5),
            ),
        ];
        for (transform, expected_row) in cases {
            let mut buffer = [0.0; 256];
            let actual_row = transform.transform_row(&row, &mut buffer);
            for (actual, expected) in actual_row.iter().zip(expected_row.into_data().iter::<f32>()) {
                assert!((actual - expected).abs() < 1e-4, "expected {expected}, got {actual}");
            }
        }
    }
}
