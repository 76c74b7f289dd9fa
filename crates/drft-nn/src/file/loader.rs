//! Reads the tensors of one submodule of a checkpoint.

use std::fmt::Display;

use burn::prelude::*;

use super::{Checkpoint, MappedTensor};
use crate::{ComputePrecision, Result};

/// A submodule of a checkpoint, with the device and precision of the layers to build from it.
///
/// Tensor names are relative to the submodule.
#[derive(Clone)]
pub struct ModuleLoader<'a> {
    checkpoint: &'a dyn Checkpoint,
    name_prefix: String,
    device: &'a Device,
    precision: ComputePrecision,
}

impl<'a> ModuleLoader<'a> {
    /// Creates a loader for the root module of `checkpoint`, in floating-point precision.
    pub fn new(checkpoint: &'a dyn Checkpoint, device: &'a Device) -> Self {
        Self { checkpoint, name_prefix: String::new(), device, precision: ComputePrecision::Float }
    }

    /// Selects `precision` if the device supports it.
    pub fn with_precision(self, precision: ComputePrecision) -> Self {
        Self { precision: precision.resolve_for_device(self.device), ..self }
    }

    /// Returns a loader for the child module `module_name`.
    pub fn select_child(&self, module_name: impl Display) -> Self {
        Self { name_prefix: format!("{}{module_name}.", self.name_prefix), ..*self }
    }

    /// Returns the device on which layers are built.
    pub fn device(&self) -> &'a Device {
        self.device
    }

    /// Returns the precision in which transformer layers multiply.
    pub fn precision(&self) -> ComputePrecision {
        self.precision
    }

    /// Returns the shape of the tensor `tensor_name`, or `None` if there is no such tensor.
    pub fn get_shape(&self, tensor_name: &str) -> Option<&'a [usize]> {
        self.checkpoint.get_shape(&self.qualify_name(tensor_name))
    }

    /// Returns the row-major values of the tensor `tensor_name`, or an error if its shape is not `expected_shape`.
    pub fn read_values(&self, tensor_name: &str, expected_shape: &[usize]) -> Result<Vec<f32>> {
        self.checkpoint.read_values(&self.qualify_name(tensor_name), expected_shape)
    }

    /// Returns the tensor `tensor_name` on the device, or an error if its shape is not `expected_shape`.
    pub fn read_tensor<const D: usize>(
        &self,
        tensor_name: &str,
        expected_shape: [usize; D],
    ) -> Result<Tensor<D>> {
        Ok(self
            .checkpoint
            .read_tensor(&self.qualify_name(tensor_name), &expected_shape, self.device)?
            .reshape(expected_shape))
    }

    /// Returns the tensor `tensor_name` without reading it, or `None` if the checkpoint cannot be memory-mapped.
    pub fn try_map_tensor(
        &self,
        tensor_name: &str,
        expected_shape: &[usize],
    ) -> Result<Option<MappedTensor>> {
        self.checkpoint.try_map_tensor(&self.qualify_name(tensor_name), expected_shape)
    }

    fn qualify_name(&self, tensor_name: &str) -> String {
        format!("{}{tensor_name}", self.name_prefix)
    }
}
