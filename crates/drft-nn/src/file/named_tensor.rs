//! Lists and replaces the tensors of a Burn module by name.

use burn::module::{ModuleMapper, ModuleVisitor, Param};
use burn::prelude::*;

/// A flattened tensor of any rank, with its name.
#[derive(Clone, Debug)]
pub struct NamedTensor {
    /// The tensor's path in its module, such as `streams.0.branches.1.mix.weight`.
    pub name: String,
    /// The tensor's shape.
    pub dims: Vec<usize>,
    /// The values in row-major order, without autodiff.
    pub values: Tensor<1>,
}

/// Traverses a module and calls `callback` with each tensor's name.
struct NamedTensorVisitor<F> {
    /// The names of the enclosing modules. An enum variant is `None`, because tensor names omit it.
    module_path: Vec<Option<String>>,
    callback: F,
}

impl<F> NamedTensorVisitor<F> {
    fn new(callback: F) -> Self {
        Self { module_path: Vec::new(), callback }
    }

    fn push_module(&mut self, module_name: &str, container_type: &str) {
        let is_enum_variant = container_type.starts_with("Enum");
        self.module_path.push((!is_enum_variant).then(|| module_name.into()));
    }

    fn format_module_path(&self) -> String {
        self.module_path.iter().flatten().map(String::as_str).collect::<Vec<_>>().join(".")
    }
}

/// Returns the name and shape of each parameter and running statistic of `module`, in a fixed order.
pub fn collect_shapes(module: &impl Module) -> Vec<(String, Vec<usize>)> {
    let mut shapes = Vec::new();
    let record_shape =
        |tensor_name: String, dims: Vec<usize>, _: &dyn Fn() -> Tensor<1>| shapes.push((tensor_name, dims));
    module.visit(&mut NamedTensorVisitor::new(record_shape));
    shapes
}

/// Returns the parameters and running statistics of `module`, in a fixed order.
pub fn collect_tensors(module: &impl Module) -> Vec<NamedTensor> {
    let mut tensors = Vec::new();
    let record_tensor = |name: String, dims: Vec<usize>, read_values: &dyn Fn() -> Tensor<1>| {
        tensors.push(NamedTensor { name, dims, values: read_values() });
    };
    module.visit(&mut NamedTensorVisitor::new(record_tensor));
    tensors
}

/// Calls `load_tensor` with the name, shape and device of each tensor of `module`, and replaces the tensor if
/// `load_tensor` returns values. Returns the first error from `load_tensor`.
pub fn replace_tensors<M: Module, E>(
    module: M,
    mut load_tensor: impl FnMut(&str, &[usize], &Device) -> Result<Option<Tensor<1>>, E>,
) -> Result<M, E> {
    let mut first_error: Option<E> = None;
    let get_replacement = |tensor_name: &str, dims: &[usize], device: &Device| {
        if first_error.is_some() {
            return None;
        }
        load_tensor(tensor_name, dims, device).unwrap_or_else(|error| {
            first_error = Some(error);
            None
        })
    };
    let module = module.map(&mut NamedTensorVisitor::new(get_replacement));
    first_error.map_or(Ok(module), Err)
}

impl<F: FnMut(String, Vec<usize>, &dyn Fn() -> Tensor<1>)> ModuleVisitor for NamedTensorVisitor<F> {
    fn enter_module(&mut self, module_name: &str, container_type: &str) {
        self.push_module(module_name, container_type);
    }

    fn exit_module(&mut self, _: &str, _: &str) {
        self.module_path.pop();
    }

    fn visit_float<const D: usize>(&mut self, parameter: &Param<Tensor<D>>) {
        let tensor_name = self.format_module_path();
        (self.callback)(tensor_name, parameter.lazy_shape().to_vec(), &|| {
            parameter.val().without_autodiff().reshape([-1])
        });
    }
}

impl<F: FnMut(&str, &[usize], &Device) -> Option<Tensor<1>>> ModuleMapper for NamedTensorVisitor<F> {
    fn enter_module(&mut self, module_name: &str, container_type: &str) {
        self.push_module(module_name, container_type);
    }

    fn exit_module(&mut self, _: &str, _: &str) {
        self.module_path.pop();
    }

    fn map_float<const D: usize>(&mut self, parameter: Param<Tensor<D>>) -> Param<Tensor<D>> {
        let tensor_name = self.format_module_path();
        let parameter_id = parameter.id;
        let dims = parameter.lazy_shape().dims::<D>();
        let device = parameter.lazy_device();
        match (self.callback)(&tensor_name, &dims, &device.clone().without_autodiff()) {
            Some(values) if device.is_autodiff() => {
                parameter.transform_for_load(values.reshape(dims).autodiff(), parameter_id)
            }
            Some(values) => parameter.transform_for_load(values.reshape(dims), parameter_id),
            None => parameter,
        }
    }
}
