//! `drft import-lgi`: converts an LGI checkpoint to a model file.

use std::path::PathBuf;

use anyhow::{Result, anyhow};
use drft_core::{Device, Error, lgi};

use crate::flags::ModelOutputFlags;

/// Convert one of LGI's released checkpoints to a model file with one stream, named rgb
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  drft import-lgi pretrained_models/charades_LGI --out lgi.safetensors \\\n    \
    --vocabulary data/charades/preprocess/query_info/train_info_F1_L10_I3D.json"
)]
pub struct ImportLgiArgs {
    /// The directory that contains model.pkl and config.yml
    #[arg(value_name = "DIRECTORY")]
    checkpoint_directory: PathBuf,
    /// LGI's train_info_*.json [default: searched for recursively in DIRECTORY]
    #[arg(id = "vocabulary", long = "vocabulary", value_name = "FILE")]
    vocabulary_path: Option<PathBuf>,
    #[command(flatten)]
    output_flags: ModelOutputFlags,
}

impl ImportLgiArgs {
    pub fn run(self) -> Result<()> {
        let model = lgi::import(&self.checkpoint_directory, self.vocabulary_path.as_deref(), &Device::flex())
            .map_err(|error| self.add_vocabulary_hint(error))?;
        self.output_flags.save_model(&model)
    }

    fn add_vocabulary_hint(&self, error: Error) -> anyhow::Error {
        // Only a failed vocabulary search has `checkpoint_directory` as its `path`.
        if matches!(&error, Error::LgiImportFailed { path, .. } if *path == self.checkpoint_directory) {
            anyhow!("{error}; pass the file with --vocabulary")
        } else {
            error.into()
        }
    }
}
