use burn::module::Param;
use burn::prelude::*;

use crate::nn::Init;
use crate::ops::{self, Activation};

/// A bidirectional LSTM layer that skips padding, equivalent to PyTorch's `nn.LSTM` on a packed sequence.
#[derive(Module, Debug)]
pub struct BiLstm {
    forward: LstmDirection,
    reverse: LstmDirection,
}

#[derive(Module, Debug)]
struct LstmDirection {
    weight_ih: Param<Tensor<2>>,
    weight_hh: Param<Tensor<2>>,
    // The two biases are redundant, but match the paper's model: Adam updates their sum at twice the rate of a
    // single bias.
    bias_ih: Param<Tensor<1>>,
    bias_hh: Param<Tensor<1>>,
}

impl LstmDirection {
    fn new(input_dim: usize, hidden_dim: usize, initializer: &mut Init) -> Self {
        Self {
            weight_ih: initializer.create_uniform_parameter([input_dim, 4 * hidden_dim], hidden_dim),
            weight_hh: initializer.create_uniform_parameter([hidden_dim, 4 * hidden_dim], hidden_dim),
            bias_ih: initializer.create_uniform_parameter([4 * hidden_dim], hidden_dim),
            bias_hh: initializer.create_uniform_parameter([4 * hidden_dim], hidden_dim),
        }
    }

    fn compute_hidden_states(
        &self,
        input_features: Tensor<3>,
        mask: Tensor<2>,
        is_reversed: bool,
    ) -> Tensor<3> {
        let bias = self.bias_ih.val() + self.bias_hh.val();
        let input_projections =
            ops::apply_linear(input_features, self.weight_ih.val(), Some(bias), Activation::None);
        ops::run_lstm(input_projections, self.weight_hh.val(), mask, is_reversed)
    }
}

impl BiLstm {
    /// Creates a layer with `input_dim` input channels and `hidden_dim` hidden channels per direction.
    pub fn new(input_dim: usize, hidden_dim: usize, initializer: &mut Init) -> Self {
        let forward_direction = LstmDirection::new(input_dim, hidden_dim, initializer);
        let reverse_direction = LstmDirection::new(input_dim, hidden_dim, initializer);
        Self { forward: forward_direction, reverse: reverse_direction }
    }

    /// Returns the concatenated hidden states of both directions, which are zero at padding.
    ///
    /// # Shapes
    ///
    /// - `input_features`: `[B, L, input_dim]`
    /// - `mask`: `[B, L]`
    /// - output: `[B, L, 2 * hidden_dim]`
    pub fn forward(&self, input_features: Tensor<3>, mask: Tensor<2>) -> Tensor<3> {
        let forward_states = self.forward.compute_hidden_states(input_features.clone(), mask.clone(), false);
        let reverse_states = self.reverse.compute_hidden_states(input_features, mask, true);
        Tensor::cat(vec![forward_states, reverse_states], 2)
    }
}
