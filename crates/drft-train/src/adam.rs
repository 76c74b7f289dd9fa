//! The Adam optimizer.

use std::collections::BTreeMap;

use burn::module::{ModuleMapper, Param};
use burn::optim::GradientsParams;
use burn::prelude::*;
use drft_core::file::{self, NamedTensor, TensorFile};
use drft_core::ops::{self, AdamStep};

use crate::Result;

/// The prefixes of the first and second moments' tensor names in a checkpoint.
const MOMENT_NAME_PREFIXES: [&str; 2] = ["adam.first", "adam.second"];

/// The first and second moments of each parameter, keyed by its index in the module's traversal order.
type MomentsByParameter = BTreeMap<usize, [Tensor<1>; 2]>;

/// AdamW with PyTorch's update rule.
///
/// Unlike Burn's optimizer, it uses a fused kernel and stores its state by tensor name, so that a checkpoint
/// depends on neither parameter ids nor Burn's record format.
#[derive(Debug, Default)]
pub(crate) struct Adam {
    pub step_count: u64,
    moments_by_parameter: MomentsByParameter,
}

impl Adam {
    /// Updates each parameter of `module` that has an entry in `gradients`.
    pub fn update_parameters<M: Module>(
        &mut self,
        module: M,
        gradients: GradientsParams,
        learning_rate: f64,
        weight_decay: f64,
    ) -> M {
        self.step_count += 1;
        module.map(&mut AdamUpdateMapper {
            moments_by_parameter: &mut self.moments_by_parameter,
            gradients,
            step_config: AdamStep { learning_rate, step_number: self.step_count, weight_decay },
            next_parameter_index: 0,
        })
    }

    /// Returns the moments as checkpoint tensors, named after the parameters of `module`.
    pub fn collect_tensors(&self, module: &impl Module) -> Vec<NamedTensor> {
        let parameter_shapes = file::collect_shapes(module);
        let mut tensors = Vec::new();
        for (&parameter_index, moments) in &self.moments_by_parameter {
            let (parameter_name, dims) = &parameter_shapes[parameter_index];
            for (prefix, moment) in MOMENT_NAME_PREFIXES.iter().zip(moments) {
                tensors.push(NamedTensor {
                    name: format!("{prefix}.{parameter_name}"),
                    dims: dims.clone(),
                    values: moment.clone(),
                });
            }
        }
        tensors
    }

    /// Loads the moments of the parameters of `module` from `checkpoint`, which was saved after `step_count` steps.
    pub fn from_checkpoint(
        checkpoint: &TensorFile,
        module: &impl Module,
        step_count: u64,
        device: &Device,
    ) -> Result<Self> {
        let mut moments_by_parameter = MomentsByParameter::new();
        for (parameter_index, (parameter_name, dims)) in file::collect_shapes(module).into_iter().enumerate()
        {
            let [first_moment_name, second_moment_name] =
                MOMENT_NAME_PREFIXES.map(|prefix| format!("{prefix}.{parameter_name}"));
            if checkpoint.contains(&first_moment_name) {
                let first_moment = checkpoint.read_tensor(&first_moment_name, &dims, device)?;
                let second_moment = checkpoint.read_tensor(&second_moment_name, &dims, device)?;
                moments_by_parameter.insert(parameter_index, [first_moment, second_moment]);
            }
        }
        Ok(Self { step_count, moments_by_parameter })
    }
}

struct AdamUpdateMapper<'a> {
    moments_by_parameter: &'a mut MomentsByParameter,
    gradients: GradientsParams,
    step_config: AdamStep,
    next_parameter_index: usize,
}

impl ModuleMapper for AdamUpdateMapper<'_> {
    fn map_float<const D: usize>(&mut self, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
        let parameter_index = self.next_parameter_index;
        self.next_parameter_index += 1;
        let Some(gradient) = self.gradients.remove::<D>(param.id) else { return param };
        let dims = gradient.dims();
        let gradient: Tensor<1> = gradient.reshape([-1]);
        let create_zeros =
            || ops::build_tensor(gradient.dims(), &gradient.device(), |values| values.fill(0.0));
        let moments = self
            .moments_by_parameter
            .remove(&parameter_index)
            .unwrap_or_else(|| [create_zeros(), create_zeros()]);
        let weight = param.val().without_autodiff().reshape([-1]);
        let (weight, moments) = ops::apply_adam_update(weight, gradient, moments, self.step_config);
        self.moments_by_parameter.insert(parameter_index, moments);
        param.map(|_| weight.reshape(dims).autodiff().require_grad())
    }
}
