//! Registers a kernel and its backward pass in Burn's autodiff graph.

use std::fmt;

use burn::Tensor;
use burn::backend::autodiff::checkpoint::base::Checkpointer;
use burn::backend::autodiff::checkpoint::strategy::NoCheckpointing;
use burn::backend::autodiff::grads::Gradients;
use burn::backend::autodiff::ops::{Backward, Ops};
use burn::backend::tensor::FloatTensor;
use burn::backend::{Autodiff, AutodiffBackend, Flex};
use burn::tensor::{DType, Device, GradientCheckpointingStrategy};

use super::array::CpuArray;

/// Burn encodes an operation's input count in its type, so kernels with fewer inputs are padded with their first input.
const MAX_INPUT_COUNT: usize = 4;

/// Returns true if the fused kernels accept `tensor`: it is f32, on the CPU backend, without gradient checkpointing.
pub fn is_supported<const D: usize>(tensor: &Tensor<D>) -> bool {
    tensor.dtype() == DType::F32
        && tensor.gradient_checkpointing_strategy() != Some(GradientCheckpointingStrategy::Balanced)
        && tensor.device().without_autodiff() == Device::flex()
}

/// A kernel's input tensor, with its rank erased.
pub(super) enum KernelInput {
    Constant(CpuArray),
    InGraph(FloatTensor<Autodiff<Flex>>),
}

impl<const D: usize> From<Tensor<D>> for KernelInput {
    fn from(tensor: Tensor<D>) -> Self {
        if tensor.is_autodiff() {
            Self::InGraph(
                tensor
                    .try_into_primitive::<Autodiff<Flex>>()
                    .expect("all inputs of a CPU kernel are on the CPU backend"),
            )
        } else {
            Self::Constant(CpuArray::from_tensor(tensor))
        }
    }
}

/// Runs `run_forward_pass`, and records it in the autodiff graph if any input is in the graph.
///
/// `run_forward_pass` returns the output and a backward function. That function maps the output's gradient to the
/// gradients of `inputs`, followed by the gradient of `optional_input`. Entries for inputs that require no gradient are
/// ignored.
pub(super) fn run_kernel<const N: usize, const D: usize, BackwardFn>(
    inputs: [KernelInput; N],
    optional_input: Option<KernelInput>,
    run_forward_pass: impl FnOnce([CpuArray; N], Option<CpuArray>) -> (CpuArray, BackwardFn),
) -> Tensor<D>
where
    BackwardFn: FnOnce(CpuArray) -> Vec<CpuArray> + Send + 'static,
{
    let is_in_graph =
        inputs.iter().chain(&optional_input).any(|input| matches!(input, KernelInput::InGraph(_)));
    let mut nodes = Vec::new();
    let mut padding_nodes = Vec::new();
    let mut register_input = |input| {
        let tensor = match input {
            KernelInput::Constant(array) if !is_in_graph => return array,
            KernelInput::Constant(array) => Autodiff::<Flex>::from_inner(array.tensor),
            KernelInput::InGraph(tensor) => tensor,
        };
        padding_nodes.resize_with(MAX_INPUT_COUNT - N, || tensor.node());
        nodes.push(tensor.node());
        CpuArray { requires_grad: tensor.is_tracked(), ..tensor.into_primitive().into() }
    };
    let arrays = inputs.map(&mut register_input);
    let optional_array = optional_input.map(&mut register_input);
    let (output, compute_gradients) = run_forward_pass(arrays, optional_array);
    if !is_in_graph {
        return output.into_tensor();
    }
    let operation =
        KernelBackward { input_count: nodes.len(), compute_gradients: Box::new(compute_gradients) };
    let mut nodes = nodes.into_iter().chain(padding_nodes);
    let nodes = std::array::from_fn(|_| nodes.next().expect("the nodes are padded to MAX_INPUT_COUNT"));
    Tensor::from_primitive::<Autodiff<Flex>>(
        operation.prepare::<NoCheckpointing>(nodes).compute_bound().stateless(output.tensor),
    )
}

struct KernelBackward {
    input_count: usize,
    compute_gradients: Box<dyn FnOnce(CpuArray) -> Vec<CpuArray> + Send>,
}

impl Backward<Flex, MAX_INPUT_COUNT> for KernelBackward {
    type State = ();

    fn backward(self, ops: Ops<(), MAX_INPUT_COUNT>, gradients: &mut Gradients, _: &mut Checkpointer) {
        let input_gradients = (self.compute_gradients)(gradients.consume::<Flex>(&ops.node).into());
        for (parent, gradient) in ops.parents.into_iter().zip(input_gradients).take(self.input_count) {
            if let Some(parent) = parent {
                gradients.register::<Flex>(parent.id, gradient.tensor);
            }
        }
    }
}

impl fmt::Debug for KernelBackward {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KernelBackward").field("input_count", &self.input_count).finish_non_exhaustive()
    }
}
