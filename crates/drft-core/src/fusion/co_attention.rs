use burn::prelude::*;

use crate::nn::{ForwardMode, Init, Linear, ResidualLayerNorm};
use crate::ops;

/// A post-norm transformer layer with cross-attention: its keys and values are projected from another stream.
#[derive(Module, Debug)]
pub struct CoAttention {
    query: Linear,
    key: Linear,
    value: Linear,
    out: Linear,
    norm1: ResidualLayerNorm,
    /// The first layer of the feed-forward network.
    up: Linear,
    /// The second layer of the feed-forward network.
    down: Linear,
    norm2: ResidualLayerNorm,
    head_count: usize,
    dropout: f64,
}

impl CoAttention {
    /// Creates a layer with `width` channels, which must be a multiple of `head_count`, and the dropout
    /// probability `dropout`.
    pub fn new(width: usize, head_count: usize, dropout: f64, initializer: &mut Init) -> Self {
        Self {
            query: Linear::new(width, width, initializer),
            key: Linear::new(width, width, initializer),
            value: Linear::new(width, width, initializer),
            out: Linear::new(width, width, initializer),
            up: Linear::new(width, width, initializer),
            down: Linear::new(width, width, initializer),
            norm1: ResidualLayerNorm::new(width, initializer),
            norm2: ResidualLayerNorm::new(width, initializer),
            head_count,
            dropout,
        }
    }

    /// Applies the layer to `input_features` once for each of `context_features`, which supply the keys and values.
    ///
    /// # Shapes
    ///
    /// - `input_features`, and each of `context_features`: `[B, T, C]`
    /// - `mask`: `[B, T]`
    /// - output: one `[B, T, C]` tensor per context
    pub fn forward(
        &self,
        input_features: Tensor<3>,
        context_features: &[Tensor<3>],
        mask: Tensor<2>,
        mode: &mut ForwardMode,
    ) -> Vec<Tensor<3>> {
        let query = self.query.forward(input_features.clone());
        let attend_to_context = |context: &Tensor<3>| {
            let key = self.key.forward(context.clone());
            let value = self.value.forward(context.clone());
            let attention_output =
                ops::compute_attention(query.clone(), key, value, mask.clone(), self.head_count);
            let hidden_states = self.norm1.forward(
                mode.apply_dropout(self.out.forward(attention_output), self.dropout),
                input_features.clone(),
            );
            let feed_forward_output =
                self.down.forward(ops::apply_gelu(self.up.forward(hidden_states.clone())));
            self.norm2.forward(mode.apply_dropout(feed_forward_output, self.dropout), hidden_states)
        };
        context_features.iter().map(attend_to_context).collect()
    }
}
