//! The interface that all checkpoint formats implement.

use burn::prelude::*;

use super::{MappedTensor, TensorFile};
use crate::{Result, ops};

/// A network's tensors, with the names and layouts of the PyTorch code that saved them.
pub trait Checkpoint: Sync {
    /// Returns the shape of the tensor `tensor_name`, or `None` if there is no such tensor.
    fn get_shape(&self, tensor_name: &str) -> Option<&[usize]>;

    /// Returns the row-major values of the tensor `tensor_name`, or an error if its shape is not `expected_shape`.
    fn read_values(&self, tensor_name: &str, expected_shape: &[usize]) -> Result<Vec<f32>>;

    /// Returns the tensor `tensor_name` flattened on `device`, or an error if its shape is not `expected_shape`.
    fn read_tensor(&self, tensor_name: &str, expected_shape: &[usize], device: &Device) -> Result<Tensor<1>> {
        let values = self.read_values(tensor_name, expected_shape)?;
        Ok(ops::build_tensor([values.len()], device, |output| output.copy_from_slice(&values)))
    }

    /// Returns the tensor `tensor_name` without reading it, or `None` if the format cannot be memory-mapped.
    fn try_map_tensor(&self, _tensor_name: &str, _expected_shape: &[usize]) -> Result<Option<MappedTensor>> {
        Ok(None)
    }
}

impl Checkpoint for TensorFile {
    fn get_shape(&self, tensor_name: &str) -> Option<&[usize]> {
        self.find_tensor_info(tensor_name).map(|tensor_info| tensor_info.shape.as_slice())
    }

    fn read_values(&self, tensor_name: &str, expected_shape: &[usize]) -> Result<Vec<f32>> {
        Ok(self.map_tensor(tensor_name, expected_shape)?.read_values().into_owned())
    }

    fn read_tensor(&self, tensor_name: &str, expected_shape: &[usize], device: &Device) -> Result<Tensor<1>> {
        TensorFile::read_tensor(self, tensor_name, expected_shape, device)
    }

    fn try_map_tensor(&self, tensor_name: &str, expected_shape: &[usize]) -> Result<Option<MappedTensor>> {
        self.map_tensor(tensor_name, expected_shape).map(Some)
    }
}
