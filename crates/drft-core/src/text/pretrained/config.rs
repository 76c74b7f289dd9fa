//! The configuration of a sentence encoder of any supported architecture.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::bert::BertConfig;
use super::clip::{CLIP_TEXT_MODEL_TYPE, ClipTextConfig};
use crate::Result;

/// The architecture and dimensions of a sentence encoder.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum EncoderConfig {
    /// A BERT model.
    Bert(BertConfig),
    /// The text transformer of a CLIP model.
    Clip(ClipTextConfig),
}

impl EncoderConfig {
    /// Parses `config_json`, the text of a Hugging Face `config.json`.
    pub(super) fn from_hugging_face_json(config_json: &str) -> serde_json::Result<Self> {
        let document: Value = serde_json::from_str(config_json)?;
        match document["model_type"].as_str() {
            Some("clip") => ClipTextConfig::deserialize(&document["text_config"]).map(Self::Clip),
            Some(CLIP_TEXT_MODEL_TYPE) => ClipTextConfig::deserialize(&document).map(Self::Clip),
            _ => BertConfig::deserialize(&document).map(Self::Bert),
        }
    }

    /// Returns the number of channels of the encoder's output.
    pub fn hidden_size(&self) -> usize {
        match self {
            Self::Bert(config) => config.hidden_size,
            Self::Clip(config) => config.hidden_size,
        }
    }

    /// Returns an error if the architecture is not supported or a dimension is out of range.
    pub fn validate(&self) -> Result<()> {
        match self {
            Self::Bert(config) => config.validate(),
            Self::Clip(config) => config.validate(),
        }
    }
}
