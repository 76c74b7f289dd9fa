//! Layer normalization with frozen parameters.

use burn::prelude::*;
use burn::tensor::module::layer_norm;
use burn::tensor::{DType, FloatDType};

use crate::file::ModuleLoader;
use crate::{Result, ops};

/// Layer normalization over the last axis.
///
/// It computes in f32 on every device, because the squares of outlier activations overflow f16.
pub struct LayerNorm {
    pub(super) gamma: Tensor<1>,
    pub(super) beta: Tensor<1>,
    pub(super) epsilon: f64,
}

impl LayerNorm {
    /// Creates a layer with scale `gamma` and shift `beta`. `epsilon` is added to the variance.
    pub fn new(gamma: Tensor<1>, beta: Tensor<1>, epsilon: f64) -> Self {
        Self { gamma: gamma.cast(FloatDType::F32), beta: beta.cast(FloatDType::F32), epsilon }
    }

    /// Loads the tensors `weight` and `bias`, each of length `width`.
    pub fn load(loader: &ModuleLoader<'_>, width: usize, epsilon: f64) -> Result<Self> {
        Ok(Self::new(loader.read_tensor("weight", [width])?, loader.read_tensor("bias", [width])?, epsilon))
    }

    /// Normalizes each token of `input`.
    ///
    /// # Shapes
    ///
    /// - input: `[B, T, C]`
    /// - output: `[B, T, C]`
    pub fn forward(&self, input: Tensor<3>) -> Tensor<3> {
        let dtype = input.dtype();
        layer_norm(input.cast(FloatDType::F32), self.gamma.clone(), Some(self.beta.clone()), self.epsilon)
            .cast(dtype)
    }

    /// Normalizes each token of `input + residual`.
    ///
    /// # Shapes
    ///
    /// - input, residual: `[B, T, C]`
    /// - output: `[B, T, C]`
    pub fn forward_with_residual(&self, input: Tensor<3>, residual: Tensor<3>) -> Tensor<3> {
        if input.dtype() == DType::F32 {
            ops::apply_layer_norm(
                input,
                Some(residual),
                [self.gamma.clone(), self.beta.clone()],
                self.epsilon as f32,
            )
        } else {
            self.forward(input + residual)
        }
    }
}
