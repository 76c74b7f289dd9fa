//! Packs a module's gradients and running statistics into one vector, so that a step needs one all-reduce.
//!
//! The layout follows the module's traversal order, because parameter ids differ between processes.

use burn::module::{ModuleMapper, ModuleVisitor, Param};
use burn::optim::GradientsParams;
use burn::prelude::*;

/// Concatenates `gradients` and the running statistics of `module`, on their device.
pub(super) fn flatten_gradients<M: Module>(module: &M, gradients: &GradientsParams) -> Tensor<1> {
    let mut visitor = FlattenVisitor { gradients, tensors: Vec::new() };
    module.visit(&mut visitor);
    Tensor::cat(visitor.tensors, 0)
}

/// Replaces `gradients` and the running statistics of `module` with `flattened_values`, which has the layout of
/// [`flatten_gradients`].
pub(super) fn unflatten_gradients<M: Module>(
    module: M,
    gradients: GradientsParams,
    flattened_values: Tensor<1>,
) -> (M, GradientsParams) {
    let mut mapper = UnflattenMapper { gradients, flattened_values, element_offset: 0 };
    let module = module.map(&mut mapper);
    (module, mapper.gradients)
}

/// Returns the gradient of `param` if it is trainable, or its value if it is a running statistic.
fn get_synchronized_tensor<const D: usize>(
    gradients: &GradientsParams,
    param: &Param<Tensor<D>>,
) -> Option<Tensor<D>> {
    if param.is_require_grad() { gradients.get(param.id) } else { Some(param.val().without_autodiff()) }
}

struct FlattenVisitor<'a> {
    gradients: &'a GradientsParams,
    tensors: Vec<Tensor<1>>,
}

impl ModuleVisitor for FlattenVisitor<'_> {
    fn visit_float<const D: usize>(&mut self, param: &Param<Tensor<D>>) {
        self.tensors
            .extend(get_synchronized_tensor(self.gradients, param).map(|tensor| tensor.reshape([-1])));
    }
}

struct UnflattenMapper {
    gradients: GradientsParams,
    flattened_values: Tensor<1>,
    /// The index in `flattened_values` of the next parameter's first element.
    element_offset: usize,
}

impl ModuleMapper for UnflattenMapper {
    fn map_float<const D: usize>(&mut self, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
        let Some(local_tensor) = get_synchronized_tensor(&self.gradients, &param) else { return param };
        let element_count = local_tensor.shape().num_elements();
        let averaged_tensor = self
            .flattened_values
            .clone()
            .narrow(0, self.element_offset, element_count)
            .reshape(local_tensor.dims());
        self.element_offset += element_count;
        if !param.is_require_grad() {
            return param.map(|_| averaged_tensor.autodiff());
        }
        self.gradients.register(param.id, averaged_tensor);
        param
    }
}
