//! Parses and validates a SigLIP checkpoint's `config.json`.

use std::path::Path;

use drft_base::read_text;
use drft_nn::check_range;
use drft_nn::transformer::EncoderConfig;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result, SiglipError};

const SUPPORTED_ACTIVATION: &str = "gelu_pytorch_tanh";

/// The fields of `config.json` that inference uses.
#[derive(Serialize, Deserialize)]
pub(super) struct SiglipConfig {
    model_type: String,
    #[serde(default)]
    pub text_config: TowerConfig,
    #[serde(default)]
    pub vision_config: TowerConfig,
}

/// The settings of one tower. The file omits those that equal the defaults of `transformers`.
#[derive(Serialize, Deserialize)]
#[serde(default)]
pub(super) struct TowerConfig {
    pub hidden_size: usize,
    intermediate_size: usize,
    num_hidden_layers: usize,
    num_attention_heads: usize,
    layer_norm_eps: f64,
    hidden_act: String,
    pub image_size: usize,
    pub patch_size: usize,
    pub vocab_size: usize,
    pub max_position_embeddings: usize,
}

impl Default for TowerConfig {
    fn default() -> Self {
        Self {
            hidden_size: 768,
            intermediate_size: 3072,
            num_hidden_layers: 12,
            num_attention_heads: 12,
            layer_norm_eps: 1e-6,
            hidden_act: SUPPORTED_ACTIVATION.into(),
            image_size: 224,
            patch_size: 16,
            vocab_size: 32_000,
            max_position_embeddings: 64,
        }
    }
}

/// Deserializes the JSON file at `path`.
pub(super) fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let json_text = read_text(path).map_err(Error::create_io_mapper(path))?;
    serde_json::from_str(&json_text).map_err(|error| SiglipError::InvalidJson(error).with_path(path))
}

impl SiglipConfig {
    /// Reads and validates the file at `path`.
    pub fn from_file(path: &Path) -> Result<Self> {
        let config: Self = read_json(path)?;
        config.validate().map_err(|cause| cause.with_path(path))?;
        Ok(config)
    }

    fn validate(&self) -> Result<(), SiglipError> {
        // Variable-resolution checkpoints have the type `siglip2`.
        if self.model_type != "siglip" {
            return Err(SiglipError::UnsupportedModelType { actual: self.model_type.clone() });
        }
        self.text_config.validate()?;
        self.vision_config.validate()
    }
}

impl TowerConfig {
    fn validate(&self) -> Result<(), SiglipError> {
        self.check_ranges().map_err(|error| SiglipError::OutOfRange(Box::new(error)))?;
        if !self.hidden_size.is_multiple_of(self.num_attention_heads) {
            return Err(SiglipError::IndivisibleWidth {
                hidden_size: self.hidden_size,
                head_count: self.num_attention_heads,
            });
        }
        if self.hidden_act != SUPPORTED_ACTIVATION {
            return Err(SiglipError::UnsupportedActivation {
                expected: SUPPORTED_ACTIVATION,
                actual: self.hidden_act.clone(),
            });
        }
        Ok(())
    }

    fn check_ranges(&self) -> drft_nn::Result<()> {
        check_range("hidden_size", self.hidden_size, 1..=8192)?;
        check_range("intermediate_size", self.intermediate_size, 1..=32_768)?;
        check_range("num_hidden_layers", self.num_hidden_layers, 1..=256)?;
        check_range("image_size", self.image_size, 1..=1024)?;
        check_range("patch_size", self.patch_size, 1..=self.image_size)?;
        check_range("max_position_embeddings", self.max_position_embeddings, 2..=4096)
    }

    pub fn to_encoder_config(&self) -> EncoderConfig {
        EncoderConfig {
            layer_count: self.num_hidden_layers,
            width: self.hidden_size,
            hidden_width: self.intermediate_size,
            head_count: self.num_attention_heads,
            epsilon: self.layer_norm_eps,
        }
    }
}
