//! An exponential moving average of a network's weights.

use std::convert::Infallible;

use burn::prelude::*;
use drft_core::file::{self, NamedTensor, TensorFile};

use crate::Result;

/// The prefix of the averaged tensors' names in a checkpoint.
const TENSOR_NAME_PREFIX: &str = "average.";

/// The averaged tensors of a module, in its traversal order. It is empty before the first update.
#[derive(Debug, Default)]
pub(crate) struct WeightAverage {
    tensors: Vec<NamedTensor>,
}

impl WeightAverage {
    /// Adds the weights of `module` after step `step_number`, which starts at 1. The contribution of earlier steps
    /// decays with a time constant of `time_constant` steps, and the average is bias-corrected.
    pub fn add_weights(&mut self, module: &impl Module, step_number: u64, time_constant: f64) {
        let current_tensors = file::collect_tensors(module);
        if self.tensors.is_empty() {
            self.tensors = current_tensors;
            return;
        }
        let update_weight =
            (-1.0 / time_constant).exp_m1() / (-(step_number as f64) / time_constant).exp_m1();
        for (average, current_tensor) in self.tensors.iter_mut().zip(current_tensors) {
            average
                .values
                .inplace(|values| values.clone() + (current_tensor.values - values) * update_weight);
        }
    }

    /// Returns `module` with the averaged weights, or unchanged if there are none.
    pub fn apply_to_module<M: Module>(&self, module: M) -> M {
        let mut averages = self.tensors.iter().map(|tensor| tensor.values.clone());
        let Ok(module) = file::replace_tensors(module, |_, _, _| Ok::<_, Infallible>(averages.next()));
        module
    }

    /// Returns the averages as checkpoint tensors.
    pub fn collect_tensors(&self) -> Vec<NamedTensor> {
        let rename_tensor = |tensor: &NamedTensor| NamedTensor {
            name: format!("{TENSOR_NAME_PREFIX}{}", tensor.name),
            ..tensor.clone()
        };
        self.tensors.iter().map(rename_tensor).collect()
    }

    /// Loads the averages of the tensors of `module` from `checkpoint`, if it has any.
    pub fn from_checkpoint(checkpoint: &TensorFile, module: &impl Module, device: &Device) -> Result<Self> {
        let mut tensors = Vec::new();
        let tensor_shapes = file::collect_shapes(module);
        if tensor_shapes.iter().any(|(name, _)| checkpoint.contains(&format!("{TENSOR_NAME_PREFIX}{name}"))) {
            for (name, dims) in tensor_shapes {
                let values = checkpoint.read_tensor(&format!("{TENSOR_NAME_PREFIX}{name}"), &dims, device)?;
                tensors.push(NamedTensor { name, dims, values });
            }
        }
        Ok(Self { tensors })
    }
}
