use burn::prelude::*;

use crate::nn::{Init, Linear};
use crate::ops;

/// LGI's non-local block: multi-head self-attention over the segments, with a residual connection.
#[derive(Module, Debug)]
pub struct GlobalBlock {
    query: Linear,
    key: Linear,
    value: Linear,
    head_count: usize,
}

impl GlobalBlock {
    /// Creates a block with `width` channels, which must be a multiple of `head_count`.
    pub fn new(width: usize, head_count: usize, initializer: &mut Init) -> Self {
        Self {
            query: Linear::new(width, width, initializer),
            key: Linear::new(width, width, initializer),
            value: Linear::new(width, width, initializer),
            head_count,
        }
    }

    /// Applies self-attention to `input_features` and adds the residual.
    ///
    /// # Shapes
    ///
    /// - `input_features`: `[B, T, C]`
    /// - `mask`: `[B, T]`
    /// - output: `[B, T, C]`
    pub fn forward(&self, input_features: Tensor<3>, mask: Tensor<2>) -> Tensor<3> {
        let query = self.query.forward(input_features.clone());
        let key = self.key.forward(input_features.clone());
        let value = self.value.forward(input_features.clone());
        ops::compute_attention(query, key, value, mask, self.head_count) + input_features
    }
}
