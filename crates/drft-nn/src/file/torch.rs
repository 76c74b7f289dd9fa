//! Reads files written by `torch.save`.

use std::path::{Path, PathBuf};

use pytorch_reader::{DType, PytorchReader};

use super::Checkpoint;
use crate::{FileError, Result};

/// Accepted tensor name prefixes. `DataParallel` adds `module.`, and a training checkpoint adds `model.`.
const NAME_PREFIXES: [&str; 3] = ["", "module.", "model."];

/// A `torch.save` file in the legacy or the zip format.
pub struct TorchFile {
    path: PathBuf,
    reader: PytorchReader,
}

impl TorchFile {
    /// Reads the file's index, without executing any pickled code.
    pub fn open(path: &Path) -> Result<Self> {
        let reader = PytorchReader::new(path).map_err(|error| {
            FileError::MalformedContent(format!("not a PyTorch checkpoint: {error}")).with_path(path)
        })?;
        Ok(Self { path: path.into(), reader })
    }

    fn find_tensor(&self, tensor_name: &str) -> Option<&pytorch_reader::Tensor> {
        NAME_PREFIXES.iter().find_map(|prefix| self.reader.get(&format!("{prefix}{tensor_name}")))
    }

    /// Returns the shape of the tensor `tensor_name`, or `None` if there is no such tensor.
    pub fn get_shape(&self, tensor_name: &str) -> Option<&[usize]> {
        self.find_tensor(tensor_name).map(pytorch_reader::Tensor::shape)
    }

    /// Returns the values of the tensor `tensor_name`, or an error if it is not f32 or its shape is not
    /// `expected_shape`.
    pub fn read_values(&self, tensor_name: &str, expected_shape: &[usize]) -> Result<Vec<f32>> {
        self.decode_values(tensor_name, expected_shape).map_err(|cause| cause.with_path(&self.path))
    }

    fn decode_values(&self, tensor_name: &str, expected_shape: &[usize]) -> Result<Vec<f32>, FileError> {
        let tensor =
            self.find_tensor(tensor_name).ok_or_else(|| FileError::MissingTensor(tensor_name.into()))?;
        if tensor.shape() != expected_shape {
            let actual_shape = tensor.shape().into();
            return Err(FileError::ShapeMismatch {
                name: tensor_name.into(),
                expected: expected_shape.into(),
                actual: actual_shape,
            });
        }
        if tensor.dtype() != DType::F32 {
            let actual_dtype = format!("{:?}", tensor.dtype());
            return Err(FileError::UnsupportedDtype {
                name: tensor_name.into(),
                expected: "F32",
                actual: actual_dtype,
            });
        }
        Ok(bytemuck::pod_collect_to_vec(&tensor.read()?))
    }
}

impl Checkpoint for TorchFile {
    fn get_shape(&self, tensor_name: &str) -> Option<&[usize]> {
        TorchFile::get_shape(self, tensor_name)
    }

    fn read_values(&self, tensor_name: &str, expected_shape: &[usize]) -> Result<Vec<f32>> {
        TorchFile::read_values(self, tensor_name, expected_shape)
    }
}
