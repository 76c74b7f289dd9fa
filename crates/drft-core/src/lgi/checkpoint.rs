//! Reads the tensors of an LGI checkpoint and converts them to this crate's layout.

use std::path::{Path, PathBuf};

use burn::prelude::*;
use drft_nn::FileError;
use drft_nn::file::TorchFile;

use super::key_map::TensorSource;
use crate::error::Result;

/// The dimensions that the checkpoint's tensor shapes determine. LGI's `config.yml` may specify them as -1.
pub(super) struct CheckpointDims {
    pub vocabulary_size: usize,
    pub word_dim: usize,
    pub feature_dim: usize,
    pub width: usize,
}

/// An open `model.pkl` file.
pub(super) struct LgiCheckpoint {
    checkpoint_path: PathBuf,
    torch_file: TorchFile,
}

impl LgiCheckpoint {
    /// Opens `model.pkl` in `checkpoint_directory`.
    pub fn open(checkpoint_directory: &Path) -> Result<Self> {
        let checkpoint_path = checkpoint_directory.join("model.pkl");
        let torch_file = TorchFile::open(&checkpoint_path)?;
        Ok(Self { checkpoint_path, torch_file })
    }

    pub fn read_dims(&self) -> Result<CheckpointDims> {
        let [width, feature_dim] = self.get_matrix_shape("video_enc.vid_emb_fn.0.weight")?;
        let [vocabulary_size, word_dim] = self.get_matrix_shape("query_enc.embedding.weight")?;
        Ok(CheckpointDims { vocabulary_size, word_dim, feature_dim, width })
    }

    fn get_matrix_shape(&self, tensor_name: &str) -> Result<[usize; 2]> {
        let shape: Option<[usize; 2]> =
            self.torch_file.get_shape(tensor_name).and_then(|dims| dims.try_into().ok());
        shape.ok_or_else(|| {
            FileError::MissingTensor(tensor_name.into()).with_path(&self.checkpoint_path).into()
        })
    }

    /// Returns the values of `tensor_source`, in row-major order for a tensor of shape `dims`.
    pub fn read_tensor(
        &self,
        tensor_source: &TensorSource,
        dims: &[usize],
        device: &Device,
    ) -> Result<Tensor<1>> {
        // PyTorch stores weights with the axes in reverse order, except for embedding tables.
        let mut chunk_shape = dims.to_vec();
        if !tensor_source.is_embedding_table {
            chunk_shape.reverse();
        }
        let mut stored_shape = chunk_shape.clone();
        stored_shape[0] *= tensor_source.chunk_count;
        let stored_values = self.torch_file.read_values(&tensor_source.tensor_name, &stored_shape)?;
        let chunk_offset = tensor_source.chunk_index * stored_values.len() / tensor_source.chunk_count;
        let mut chunk = ndarray::ArrayView::from_shape(chunk_shape, &stored_values[chunk_offset..])
            .expect("`stored_values` has `stored_shape`, which contains `chunk_shape`");
        if !tensor_source.is_embedding_table {
            chunk = chunk.reversed_axes();
        }
        let values: Vec<f32> = chunk.iter().copied().collect();
        Ok(Tensor::from_data(values.as_slice(), device))
    }
}
