//! Imports the published checkpoints of LGI (Mun, Cho and Han, CVPR 2020) as single-stream models.

mod checkpoint;
mod config;
mod key_map;
mod vocabulary;

use std::path::Path;

use burn::prelude::*;

use self::checkpoint::LgiCheckpoint;
pub use crate::error::ImportError;
use crate::error::Result;
use crate::file;
use crate::model::Model;

/// Imports `model.pkl` and `config.yml` from `checkpoint_directory`. The model's only stream is named `rgb`.
///
/// LGI distributes its vocabulary with its data, as `preprocess/query_info/train_info_*.json`. If
/// `vocabulary_path` is `None`, `checkpoint_directory` is searched recursively for that file.
pub fn import(checkpoint_directory: &Path, vocabulary_path: Option<&Path>, device: &Device) -> Result<Model> {
    let checkpoint = LgiCheckpoint::open(checkpoint_directory)?;
    let dims = checkpoint.read_dims()?;
    let config_path = checkpoint_directory.join("config.yml");
    let mut card = config::read_card(&config_path, &dims)?;
    card.vocabulary = match vocabulary_path {
        Some(vocabulary_path) => vocabulary::read_vocabulary(vocabulary_path, dims.vocabulary_size)?,
        None => vocabulary::find_vocabulary(checkpoint_directory, dims.vocabulary_size)?,
    };
    let Model { card, network, encoder } = Model::new(card, 0, device)
        .map_err(|error| ImportError::InvalidArchitecture(Box::new(error)).with_path(&config_path))?;
    let network = file::replace_tensors(network, |tensor_name, dims, device| {
        key_map::map_tensor_name(tensor_name)
            .map(|tensor_source| checkpoint.read_tensor(&tensor_source, dims, device))
            .transpose()
    })?;
    Ok(Model { card, network, encoder })
}
