use burn::prelude::*;
use burn::tensor::activation::{relu, sigmoid};

use crate::config::OutputActivation;
use crate::nn::{AttentionScorer, Init, Linear, compute_masked_softmax};
use crate::ops;

/// The paper's head: temporal attention pools the segments, and an MLP regresses one span.
#[derive(Module, Debug)]
pub struct RegressionHead {
    scorer: AttentionScorer,
    /// The projection of the pooled features.
    embed: Linear,
    /// The hidden layer of the MLP.
    hidden: Linear,
    /// The output layer of the MLP, which predicts the start and end.
    span: Linear,
    #[module(skip)]
    activation: OutputActivation,
}

/// The output of a [`RegressionHead`]: one span per query.
#[derive(Clone, Debug)]
pub struct RegressionOutput {
    /// The start and end as fractions of the video, `[B, 2]`. They are neither clamped nor ordered.
    pub span: Tensor<2>,
    /// The attention weights over the segments, `[B, T]`. Each row sums to 1.
    pub attention: Tensor<2>,
}

impl RegressionHead {
    /// Creates a head for features of `width` channels, which applies `activation` to the predicted span.
    pub fn new(width: usize, activation: OutputActivation, initializer: &mut Init) -> Self {
        let embedding_layer = Linear::new(width, width, initializer);
        let hidden_layer = Linear::new(width, width, initializer);
        let output_layer = match activation {
            // Weights scaled by 0.01 and a bias of 0.5 prevent a dead ReLU. With the default initialization, the
            // pre-activation can be negative for every query, initially or after the first optimizer steps.
            OutputActivation::Relu => Linear::from_parameters(
                initializer.create_bounded_uniform_parameter([width, 2], 0.01 / (width as f32).sqrt()),
                Some(initializer.create_constant_parameter(2, 0.5)),
                initializer,
            ),
            OutputActivation::Sigmoid => Linear::new(width, 2, initializer),
        };
        Self {
            scorer: AttentionScorer::new(width, initializer),
            embed: embedding_layer,
            hidden: hidden_layer,
            span: output_layer,
            activation,
        }
    }

    /// Regresses one span per batch item from the fused segment `features`.
    ///
    /// # Shapes
    ///
    /// - `features`: `[B, T, C]`
    /// - `mask`: `[B, T]`
    /// - output: see [`RegressionOutput`]
    pub fn forward(&self, features: Tensor<3>, mask: Tensor<2>) -> RegressionOutput {
        let attention = compute_masked_softmax(self.scorer.forward(features.clone()), mask);
        let pooled_features = self.embed.forward(ops::apply_weighted_pooling(features, attention.clone()));
        let pre_activation = self.span.forward(self.hidden.relu(pooled_features));
        let span = match self.activation {
            OutputActivation::Relu => relu(pre_activation),
            OutputActivation::Sigmoid => sigmoid(pre_activation),
        };
        RegressionOutput { span, attention }
    }
}
