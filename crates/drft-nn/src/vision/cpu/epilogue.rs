//! The element-wise operations that follow a convolution.

use rten_simd::SimdUnaryOp;
use rten_vecmath::{Sigmoid, Tanh};

use crate::ops::cpu::array::CpuArray;
use crate::vision::Activation;

/// A convolution's residual, bias and activation, which are applied to each block of output while it is in cache.
pub(super) struct Epilogue {
    pub bias: CpuArray,
    pub residual: Option<CpuArray>,
    pub activation: Activation,
}

impl Epilogue {
    /// Computes `activation(values + residual + bias)` in place. `values` must hold complete pixels, and start at
    /// element `output_offset` of the output.
    pub fn transform_block_in_place(&self, values: &mut [f32], output_offset: usize) {
        let bias = &self.bias[..];
        let residual = self.residual.as_ref().map_or(&[][..], |residual| &residual[output_offset..]);
        let (lower_bound, upper_bound) = match self.activation {
            Activation::Relu => (0.0, f32::INFINITY),
            Activation::Relu6 => (0.0, 6.0),
            _ => (f32::NEG_INFINITY, f32::INFINITY),
        };
        simd! {
            values.iter_mut().zip(residual).for_each(|(value, residual)| *value += residual);
            for pixel in values.chunks_exact_mut(bias.len()) {
                for (value, bias) in pixel.iter_mut().zip(bias) {
                    *value = (*value + bias).clamp(lower_bound, upper_bound);
                }
            }
        };
        match self.activation {
            Activation::Sigmoid => Sigmoid {}.map_mut(values),
            Activation::Tanh => Tanh {}.map_mut(values),
            _ => {}
        }
    }
}
