//! Builds an encoder's layers from named tensors.

use burn::prelude::*;
use drft_nn::file::{Checkpoint, NamedTensor};
use drft_nn::transformer::{LayerNorm, Linear};

use crate::Result;

/// Builds layers from a tensor source, and records each tensor so that a model file can store it.
pub(super) struct LayerBuilder<F> {
    /// Receives a tensor's name and shape in a drft model file.
    pub read_tensor: F,
    /// The number of channels of a token.
    pub width: usize,
    /// The constant that layer normalization adds to the variance.
    pub epsilon: f64,
    pub tensors: Vec<NamedTensor>,
}

impl<F: Fn(&str, &[usize]) -> Result<Tensor<1>>> LayerBuilder<F> {
    pub fn load_tensor<const D: usize>(&mut self, tensor_name: &str, dims: [usize; D]) -> Result<Tensor<D>> {
        let values = (self.read_tensor)(tensor_name, &dims)?;
        self.tensors.push(NamedTensor {
            name: tensor_name.into(),
            dims: dims.to_vec(),
            values: values.clone(),
        });
        Ok(values.reshape(dims))
    }

    pub fn load_linear(
        &mut self,
        layer_name: &str,
        input_width: usize,
        output_width: usize,
    ) -> Result<Linear> {
        let weight = self.load_tensor(&format!("{layer_name}.weight"), [input_width, output_width])?;
        let bias = self.load_tensor(&format!("{layer_name}.bias"), [output_width])?;
        Ok(Linear::from_tensors(weight, bias))
    }

    pub fn load_norm(&mut self, layer_name: &str) -> Result<LayerNorm> {
        let width = self.width;
        let gamma = self.load_tensor(&format!("{layer_name}.gamma"), [width])?;
        let beta = self.load_tensor(&format!("{layer_name}.beta"), [width])?;
        Ok(LayerNorm::new(gamma, beta, self.epsilon))
    }
}

/// Reads the tensor `stored_name` of the PyTorch `checkpoint`, in the layout of the tensor that has `tensor_name` and the
/// shape `dims` in a drft model file.
pub(super) fn read_pytorch_tensor(
    checkpoint: &dyn Checkpoint,
    stored_name: &str,
    tensor_name: &str,
    dims: &[usize],
    device: &Device,
) -> Result<Tensor<1>> {
    match *dims {
        // PyTorch stores a linear layer's weight as `[out, in]`.
        [input_width, output_width] if tensor_name.starts_with("layers") => {
            let stored_dims = [output_width, input_width];
            let weight = checkpoint.read_tensor(stored_name, &stored_dims, device)?.reshape(stored_dims);
            Ok(weight.transpose().reshape([-1]))
        }
        _ => Ok(checkpoint.read_tensor(stored_name, dims, device)?),
    }
}

/// Replaces each component of `tensor_name` that is the first element of one of `name_pairs` with the second.
pub(super) fn translate_tensor_name(tensor_name: &str, name_pairs: &[(&str, &str)]) -> String {
    let mut translated_components = Vec::new();
    for name_component in tensor_name.split('.') {
        let name_pair = name_pairs.iter().find(|name_pair| name_pair.0 == name_component);
        translated_components.push(name_pair.map_or(name_component, |name_pair| name_pair.1));
    }
    translated_components.join(".")
}
