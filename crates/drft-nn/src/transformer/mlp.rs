//! The feed-forward sublayer of a transformer block.

use burn::prelude::*;

use super::{LayerNorm, Linear};
use crate::file::ModuleLoader;
use crate::ops::cpu::int8::InputTransform;
use crate::{Result, ops};

/// The formula that an [`Mlp`] uses for GELU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GeluFormula {
    /// The exact formula, with the error function.
    Exact,
    /// The tanh approximation.
    Tanh,
}

/// Two linear layers with GELU between them.
pub struct Mlp {
    hidden_layer: Linear,
    output_layer: Linear,
    gelu_formula: GeluFormula,
}

impl Mlp {
    /// Creates an MLP that computes `output_layer(gelu(hidden_layer(x)))`.
    pub fn new(hidden_layer: Linear, output_layer: Linear, gelu_formula: GeluFormula) -> Self {
        Self { hidden_layer, output_layer, gelu_formula }
    }

    /// Loads SigLIP's layers `fc1` and `fc2`, with the tanh approximation of GELU.
    pub fn load(loader: &ModuleLoader<'_>, width: usize, hidden_width: usize) -> Result<Self> {
        let hidden_layer = Linear::load(&loader.select_child("fc1"), width, hidden_width)?;
        let output_layer = Linear::load(&loader.select_child("fc2"), hidden_width, width)?;
        Ok(Self::new(hidden_layer, output_layer, GeluFormula::Tanh))
    }

    /// Returns `input + mlp(norm(input))`.
    ///
    /// # Shapes
    ///
    /// - input: `[B, T, C]`
    /// - output: `[B, T, C]`
    pub fn forward_pre_norm(&self, norm: &LayerNorm, input: Tensor<3>) -> Tensor<3> {
        self.forward_with_transform(InputTransform::LayerNorm(norm), input.clone()) + input
    }

    /// Returns `norm(input + mlp(input))`.
    ///
    /// # Shapes
    ///
    /// - input: `[B, T, C]`
    /// - output: `[B, T, C]`
    pub fn forward_post_norm(&self, norm: &LayerNorm, input: Tensor<3>) -> Tensor<3> {
        norm.forward_with_residual(
            self.forward_with_transform(InputTransform::Identity, input.clone()),
            input,
        )
    }

    fn forward_with_transform(&self, transform: InputTransform<&LayerNorm>, input: Tensor<3>) -> Tensor<3> {
        let hidden_states = self.hidden_layer.forward_with_transform(transform, input);
        match self.gelu_formula {
            GeluFormula::Exact => self.output_layer.forward(ops::apply_gelu(hidden_states)),
            GeluFormula::Tanh => {
                self.output_layer.forward_with_transform(InputTransform::Gelu, hidden_states)
            }
        }
    }
}
