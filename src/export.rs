//! `drft export`: writes a trained model as a standalone file.

use std::path::PathBuf;

use anyhow::Result;
use drft_core::{Device, Model};

use crate::flags::{ModelOutputFlags, resolve_trained_model_path};

/// Write a run's best model, or a copy of a model, as a standalone file
#[derive(clap::Args)]
#[command(after_help = "Example:\n  drft export runs/first --out model.safetensors --f16")]
pub struct ExportArgs {
    /// A model file or a run directory
    #[arg(value_name = "MODEL")]
    model_path: PathBuf,
    #[command(flatten)]
    output_flags: ModelOutputFlags,
}

impl ExportArgs {
    pub fn run(self) -> Result<()> {
        let model = Model::load(resolve_trained_model_path(&self.model_path)?, &Device::flex())?;
        self.output_flags.save_model(&model)
    }
}
