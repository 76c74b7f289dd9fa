//! The model's hyperparameters. Their serialized names are the keys of a config file's `[model]` table.

use drft_nn::check_range;
use serde::{Deserialize, Serialize};

use crate::error::{ConfigError, Result};

/// The activation that the regression head applies to the predicted start and end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[allow(missing_docs)]
pub enum OutputActivation {
    Relu,
    Sigmoid,
}

/// The type of prediction head.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum HeadKind {
    /// The paper's head, which regresses a single span without a score.
    Regression,
    /// Predicts a span proposal for every segment, and returns ranked spans with scores.
    Dense,
    /// Predicts a distribution over all spans, and returns ranked spans with scores. It has
    /// [its own network](crate::span_map).
    SpanMap,
}

impl HeadKind {
    /// Returns true if the head returns ranked spans with scores, which sliding windows require.
    pub fn has_scores(self) -> bool {
        self != Self::Regression
    }
}

/// The architecture's hyperparameters. The defaults are the paper's values for Charades-STA.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ModelConfig {
    /// The hidden dimension `C`.
    pub width: usize,
    /// The word embedding dimension.
    pub word_dim: usize,
    /// The number of phrases `N` extracted from each query.
    #[serde(rename = "phrases")]
    pub phrase_count: usize,
    /// The kernel size of the local convolutions. Must be odd.
    #[serde(rename = "kernel")]
    pub kernel_size: usize,
    /// The number of self-attention blocks per stream.
    #[serde(rename = "global_blocks")]
    pub global_block_count: usize,
    /// The number of attention heads per self-attention block.
    #[serde(rename = "global_heads")]
    pub global_head_count: usize,
    /// Whether to apply co-attention between the anchor stream and each other stream before fusion.
    #[serde(rename = "co_attention")]
    pub uses_co_attention: bool,
    /// The number of attention heads per co-attention block.
    #[serde(rename = "co_heads")]
    pub co_attention_head_count: usize,
    /// The name of the anchor stream, which co-attention pairs with every other stream.
    #[serde(rename = "anchor")]
    pub anchor_stream_name: String,
    /// Whether all stream pairs share the anchor stream's co-attention block.
    #[serde(rename = "shared_anchor")]
    pub shares_anchor_block: bool,
    /// Whether fusion weights are learned. If false, they are uniform.
    #[serde(rename = "learned_weights")]
    pub learns_fusion_weights: bool,
    /// The dropout probability of the input features.
    pub input_dropout: f64,
    /// The dropout probability of the segment embedding and between the LSTM layers.
    pub dropout: f64,
    /// The dropout probability in co-attention blocks.
    #[serde(rename = "co_dropout")]
    pub co_attention_dropout: f64,
    /// The type of prediction head.
    pub head: HeadKind,
    /// The number of levels in the dense head's temporal pyramid. Each level halves the resolution.
    #[serde(rename = "scales")]
    pub pyramid_level_count: usize,
    /// Whether the dense head's scores include a [span prior](crate::head::SpanPrior).
    #[serde(rename = "outline")]
    pub uses_span_prior: bool,
    /// The regression head's output activation.
    pub output: OutputActivation,
}

impl Default for ModelConfig {
    fn default() -> Self {
        Self {
            width: 512,
            word_dim: 300,
            phrase_count: 3,
            kernel_size: 15,
            global_block_count: 2,
            global_head_count: 4,
            uses_co_attention: true,
            co_attention_head_count: 8,
            anchor_stream_name: "rgb".into(),
            shares_anchor_block: true,
            learns_fusion_weights: true,
            input_dropout: 0.0,
            dropout: 0.5,
            co_attention_dropout: 0.1,
            head: HeadKind::Regression,
            pyramid_level_count: 3,
            uses_span_prior: false,
            output: OutputActivation::Relu,
        }
    }
}

impl ModelConfig {
    pub(crate) fn has_span_prior(&self) -> bool {
        self.head == HeadKind::Dense && self.uses_span_prior
    }

    /// Returns an error if a hyperparameter is out of range, `width` is odd or is not a multiple of a head count, or
    /// `kernel_size` is even.
    pub fn validate(&self) -> Result<()> {
        check_range("model.width", self.width, 2..=2048)?;
        check_range("model.word_dim", self.word_dim, 1..=4096)?;
        check_range("model.phrases", self.phrase_count, 1..=16)?;
        check_range("model.kernel", self.kernel_size, 1..=63)?;
        check_range("model.global_blocks", self.global_block_count, 0..=16)?;
        check_range("model.scales", self.pyramid_level_count, 1..=8)?;
        check_range("model.input_dropout", self.input_dropout, 0.0..=0.99)?;
        check_range("model.dropout", self.dropout, 0.0..=0.99)?;
        check_range("model.co_dropout", self.co_attention_dropout, 0.0..=0.99)?;

        let width = self.width;
        if !width.is_multiple_of(2) {
            return Err(ConfigError::WidthNotMultipleOfTwo { width }.into());
        }
        let head_counts = [
            ("model.global_heads", self.global_head_count),
            ("model.co_heads", self.co_attention_head_count),
        ];
        for (config_key, head_count) in head_counts {
            if !width.is_multiple_of(head_count) {
                return Err(ConfigError::IndivisibleWidth { width, config_key, head_count }.into());
            }
        }
        if self.kernel_size.is_multiple_of(2) {
            return Err(ConfigError::InvalidKernelSize { kernel_size: self.kernel_size }.into());
        }
        Ok(())
    }
}
