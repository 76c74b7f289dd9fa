use burn::prelude::*;

use super::{Init, Linear};

/// Computes one attention logit per position of a sequence, for attention pooling: `score(tanh(hidden(x)))`.
#[derive(Module, Debug)]
pub struct AttentionScorer {
    hidden: Linear,
    score: Linear,
}

impl AttentionScorer {
    /// Creates a scorer for vectors of `channel_count` channels, with a hidden layer of `channel_count / 2` units.
    pub fn new(channel_count: usize, initializer: &mut Init) -> Self {
        Self {
            hidden: Linear::new_without_bias(channel_count, channel_count / 2, initializer),
            score: Linear::new_without_bias(channel_count / 2, 1, initializer),
        }
    }

    /// Returns the attention logit of each position in `x`.
    ///
    /// # Shapes
    ///
    /// - `x`: `[batch_size, step_count, channel_count]`
    /// - output: `[batch_size, step_count]`
    pub fn forward(&self, x: Tensor<3>) -> Tensor<2> {
        self.score.forward(self.hidden.forward_with_tanh(x)).squeeze_dim(2)
    }
}
