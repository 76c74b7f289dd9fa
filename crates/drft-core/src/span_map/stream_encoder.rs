use burn::module::Param;
use burn::prelude::*;

use super::block::ConvolutionBlock;
use crate::config::ModelConfig;
use crate::head::{SIMILARITY_FEATURE_COUNT, compute_similarity_features};
use crate::nn::{ForwardMode, Init, Linear};
use crate::ops;

/// The query-independent encoder of one stream.
#[derive(Module, Debug)]
pub struct StreamEncoder {
    projection: Linear,
    /// The weight of each channel of the projected context vector, `[C]`.
    context_gain: Param<Tensor<1>>,
    block: ConvolutionBlock,
    /// The projection of each segment's similarities to its neighbors.
    similarities: Linear,
    input_dropout: f64,
    dropout: f64,
}

impl StreamEncoder {
    pub fn new(config: &ModelConfig, input_dim: usize, initializer: &mut Init) -> Self {
        Self {
            projection: Linear::new_without_bias(input_dim, config.width, initializer),
            context_gain: initializer.create_constant_parameter(config.width, 1.0),
            block: ConvolutionBlock::new(config, initializer),
            similarities: Linear::new_without_bias(SIMILARITY_FEATURE_COUNT, config.width, initializer),
            input_dropout: config.input_dropout,
            dropout: config.dropout,
        }
    }

    /// Encodes centered `features` together with the `context_vectors` that centering subtracted.
    ///
    /// # Shapes
    ///
    /// - `features`: `[V, T, dim]`
    /// - `context_vectors`: `[V, dim]`
    /// - output: `[V, T, C]`
    pub fn forward(
        &self,
        mut features: Tensor<3>,
        mut context_vectors: Tensor<2>,
        mode: &mut ForwardMode,
    ) -> Tensor<3> {
        if mode.is_training() {
            // Adjacent segments are correlated, so a channel is dropped from all segments of a video.
            let channel_mask = mode.apply_dropout(context_vectors.ones_like(), self.input_dropout);
            features = ops::apply_scale_and_skip(features, channel_mask.clone(), None);
            context_vectors = context_vectors * channel_mask;
        }
        let context = self.projection.forward(context_vectors) * self.context_gain.val().unsqueeze();
        let segments = self.projection.forward(features) + context.unsqueeze_dim(1);
        self.block.forward(mode.apply_dropout(segments, self.dropout), mode)
    }

    /// Embeds the similarities of each segment of `features`, `[V, T, dim]`, to its neighbors, as `[V, T, C]`. They
    /// indicate boundaries, and have too few dimensions for the network to overfit to them.
    pub fn embed_similarities(&self, features: Tensor<3>) -> Tensor<3> {
        self.similarities.forward(compute_similarity_features(features))
    }
}
