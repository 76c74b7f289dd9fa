//! SigLIP (Zhai et al., ICCV 2023) and SigLIP 2 (Tschannen et al., 2025) at a fixed resolution.
//!
//! An image tower and a text tower produce embeddings whose cosine similarity measures the relevance of a
//! sentence to an image.

mod config;
mod embedding;
mod image;
mod pruning;
mod text;
mod tokenizer;

use std::path::{Path, PathBuf};

use burn::prelude::*;
use drft_nn::ComputePrecision;
use drft_nn::file::{ModuleLoader, TensorFile};

use self::config::SiglipConfig;
pub use self::embedding::l2_normalize;
pub use self::image::ImageTower;
pub use self::text::{EmbeddedText, TextTower};
use self::tokenizer::SiglipTokenizer;
use crate::error::Result;

/// An open checkpoint, from which either tower can be loaded.
pub struct Siglip {
    checkpoint_directory: PathBuf,
    config: SiglipConfig,
    weights_file: TensorFile,
}

impl Siglip {
    /// The name of the weights file.
    pub const WEIGHTS_FILE_NAME: &str = "model.safetensors";
    /// The files that a checkpoint's directory must contain.
    pub const REQUIRED_FILE_NAMES: [&str; 4] =
        [Self::WEIGHTS_FILE_NAME, "config.json", "tokenizer.json", "tokenizer_config.json"];

    /// Opens `checkpoint_directory`, which has the layout of a Hugging Face repository. No tensor is read.
    pub fn open(checkpoint_directory: &Path) -> Result<Self> {
        let config = SiglipConfig::from_file(&checkpoint_directory.join("config.json"))?;
        let weights_file =
            TensorFile::open_without_header(&checkpoint_directory.join(Self::WEIGHTS_FILE_NAME))?;
        Ok(Self { checkpoint_directory: checkpoint_directory.into(), config, weights_file })
    }

    /// Returns the settings that, together with the weights, determine the embeddings.
    pub fn serialize_config(&self) -> serde_json::Value {
        serde_json::json!(self.config)
    }

    /// Returns the width and height of an input image, in pixels.
    pub fn image_size(&self) -> usize {
        self.config.vision_config.image_size
    }

    /// Returns the number of channels of an embedding.
    pub fn dim(&self) -> usize {
        self.config.vision_config.hidden_size
    }

    /// Loads the image tower on `device`. Its linear layers use `precision` if the device supports it.
    pub fn load_image_tower(&self, device: &Device, precision: ComputePrecision) -> Result<ImageTower> {
        let loader = ModuleLoader::new(&self.weights_file, device).with_precision(precision);
        ImageTower::load(&loader.select_child("vision_model"), &self.config.vision_config)
    }

    /// Loads the text tower on `device`.
    pub fn load_text_tower(&self, device: &Device) -> Result<TextTower> {
        TextTower::load(
            &self.weights_file,
            &self.config,
            SiglipTokenizer::open(&self.checkpoint_directory)?,
            device,
        )
    }
}
