use burn::Tensor;
use drft_base::derive_seed;

use crate::ops;

/// The mode of a forward pass: inference, or training with a dropout seed.
#[derive(Debug)]
pub struct ForwardMode {
    dropout_seed: Option<u64>,
}

impl ForwardMode {
    /// Creates the inference mode: dropout is disabled, and batch norm uses its running statistics.
    pub fn new_inference() -> Self {
        Self { dropout_seed: None }
    }

    /// Creates the training mode: dropout masks are derived from `seed`, and batch norm uses the batch statistics and
    /// updates its running statistics.
    pub fn new_training(seed: u64) -> Self {
        Self { dropout_seed: Some(seed) }
    }

    /// Returns true in training mode.
    pub fn is_training(&self) -> bool {
        self.dropout_seed.is_some()
    }

    /// Applies dropout with probability `dropout_rate` in training mode, and returns `x` unchanged in inference mode.
    pub fn apply_dropout<const D: usize>(&mut self, x: Tensor<D>, dropout_rate: f64) -> Tensor<D> {
        match &mut self.dropout_seed {
            Some(seed) if dropout_rate > 0.0 => {
                *seed = derive_seed(*seed, u64::MAX - 1);
                ops::apply_dropout(x, dropout_rate, *seed)
            }
            _ => x,
        }
    }
}
