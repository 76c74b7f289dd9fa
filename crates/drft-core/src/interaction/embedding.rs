use burn::module::Param;
use burn::prelude::*;
use burn::tensor::activation::relu;

use crate::config::ModelConfig;
use crate::nn::{ForwardMode, Init, Linear};

/// The input layer for segments: a projection of their features plus a learned position embedding.
#[derive(Module, Debug)]
pub struct SegmentEmbedding {
    features: Linear,
    position: Param<Tensor<2>>,
    input_dropout: f64,
    dropout: f64,
}

impl SegmentEmbedding {
    /// Creates an embedding for up to `max_segment_count` segments with `input_dim` feature channels.
    pub fn new(
        config: &ModelConfig,
        input_dim: usize,
        max_segment_count: usize,
        initializer: &mut Init,
    ) -> Self {
        let ModelConfig { width, input_dropout, dropout, .. } = *config;
        Self {
            features: Linear::new(input_dim, width, initializer),
            position: initializer.create_normal_parameter([max_segment_count, width]),
            input_dropout,
            dropout,
        }
    }

    /// Embeds `features`. The output is zero at padding.
    ///
    /// # Shapes
    ///
    /// - `features`: `[B, T, input_dim]`
    /// - `mask`: `[B, T]`
    /// - output: `[B, T, C]`
    pub fn forward(&self, features: Tensor<3>, mask: Tensor<2>, mode: &mut ForwardMode) -> Tensor<3> {
        let [_, segment_count] = mask.dims();
        let features = mode.apply_dropout(features, self.input_dropout);
        let content_embedding = mode.apply_dropout(self.features.relu(features), self.dropout);
        let position_embedding =
            mode.apply_dropout(relu(self.position.val().narrow(0, 0, segment_count)), self.dropout);
        (content_embedding + position_embedding.unsqueeze()) * mask.unsqueeze_dim(2)
    }
}
