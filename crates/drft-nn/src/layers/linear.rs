use burn::module::Param;
use burn::prelude::*;

use super::Init;
use crate::ops::{self, Activation, WeightCache};

/// A linear layer over the last axis: `y = x · weight + bias`.
#[derive(Module, Debug)]
pub struct Linear {
    /// Shape `[input_dim, output_dim]`. Private, because modifying it would leave `cache` stale.
    weight: Param<Tensor<2>>,
    /// Shape `[output_dim]`.
    bias: Option<Param<Tensor<1>>>,
    cache: WeightCache,
}

impl Linear {
    /// Creates a layer with a bias.
    pub fn new(input_dim: usize, output_dim: usize, initializer: &mut Init) -> Self {
        // The creation order determines each parameter's seed: the bias precedes the weight.
        let bias = initializer.create_uniform_parameter([output_dim], input_dim);
        Self { bias: Some(bias), ..Self::new_without_bias(input_dim, output_dim, initializer) }
    }

    /// Creates a layer without a bias.
    pub fn new_without_bias(input_dim: usize, output_dim: usize, initializer: &mut Init) -> Self {
        Self::from_parameters(
            initializer.create_uniform_parameter([input_dim, output_dim], input_dim),
            None,
            initializer,
        )
    }

    /// Creates a layer from an initial `weight` (`[input_dim, output_dim]`) and `bias` (`[output_dim]`).
    pub fn from_parameters(
        weight: Param<Tensor<2>>,
        bias: Option<Param<Tensor<1>>>,
        initializer: &Init,
    ) -> Self {
        Self { weight, bias, cache: initializer.create_cache() }
    }

    /// Returns `x · weight + bias`.
    ///
    /// # Shapes
    ///
    /// - `x`: `[..., input_dim]`
    /// - output: `[..., output_dim]`
    pub fn forward<const D: usize>(&self, x: Tensor<D>) -> Tensor<D> {
        self.forward_with_activation(x, Activation::None)
    }

    /// Returns `relu(x · weight + bias)` as one fused operation.
    pub fn relu<const D: usize>(&self, x: Tensor<D>) -> Tensor<D> {
        self.forward_with_activation(x, Activation::Relu)
    }

    /// Returns `tanh(x · weight + bias)` as one fused operation.
    pub fn forward_with_tanh<const D: usize>(&self, x: Tensor<D>) -> Tensor<D> {
        self.forward_with_activation(x, Activation::Tanh)
    }

    fn forward_with_activation<const D: usize>(&self, x: Tensor<D>, activation: Activation) -> Tensor<D> {
        ops::apply_cached_linear(
            x,
            self.weight.val(),
            self.bias.as_ref().map(Param::val),
            activation,
            &self.cache,
        )
    }
}
