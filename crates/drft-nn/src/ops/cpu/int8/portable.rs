//! The portable int8 matmul, using `rten-gemm`, which has kernels for Arm's dot product instructions. It repacks the
//! activations on every call.

use rten_gemm::{GemmExecutor, GemmInputA, GemmInputB, GemmOptions, PackedBMatrix, QuantParams};
use rten_tensor::Matrix;

use super::quantize::{QuantizationScaling, QuantizedRows};
use super::{FULL_RANGE_SCALING, ZERO_POINT};

type Int8GemmExecutor = GemmExecutor<u8, i8, i32>;

/// Weights in the packed layout of `rten-gemm`, with a scale and a bias for each output column.
pub(super) struct WeightPanels {
    packed_matrix: PackedBMatrix<i8>,
    scales: Vec<f32>,
    bias: Vec<f32>,
}

impl WeightPanels {
    /// Packs the result of `quantize_weight`, which must return one row per output column.
    pub fn new(quantize_weight: impl Fn(QuantizationScaling) -> QuantizedRows, bias: &[f32]) -> Self {
        let executor = Int8GemmExecutor::new();
        // Some CPUs add pairs of products in 16 bits, which full-range weights would saturate.
        let scaling = if executor.may_saturate() {
            QuantizationScaling::PerRow { max_magnitude: 63.5 }
        } else {
            FULL_RANGE_SCALING
        };
        let QuantizedRows { bytes, scales, inner_dimension } = quantize_weight(scaling);
        let matrix = Matrix::<i8>::from_data([bias.len(), inner_dimension], bytemuck::cast_slice(&bytes));
        Self { packed_matrix: executor.prepack_b(matrix.transposed()), scales, bias: bias.into() }
    }

    /// Computes `output = x · weightᵀ + bias`. `x` must have one scale per row.
    pub fn multiply_rows(&self, x: &QuantizedRows, output: &mut [f32]) {
        let matrix = Matrix::from_data([x.row_count(), x.inner_dimension], &x.bytes[..]);
        let zero_points = vec![ZERO_POINT; x.row_count()];
        let options =
            GemmOptions { a_quant: Some(QuantParams { zero_point: &zero_points }), ..GemmOptions::default() };
        // The i32 sums are written into `output`, and then dequantized in place.
        Int8GemmExecutor::new()
            .gemm(
                bytemuck::cast_slice_mut(output),
                GemmInputA::Unpacked(matrix),
                GemmInputB::Packed(&self.packed_matrix),
                options,
            )
            .expect("the operand shapes are compatible");
        simd!(for (row, row_scale) in output.chunks_exact_mut(self.bias.len()).zip(&x.scales) {
            for ((value, column_scale), bias) in row.iter_mut().zip(&self.scales).zip(&self.bias) {
                *value = value.to_bits() as i32 as f32 * (row_scale * column_scale) + bias;
            }
        });
    }
}
