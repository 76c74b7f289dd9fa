//! A linear layer with frozen weights, stored in the layout that its device and precision need.

use std::cell::OnceCell;

use burn::prelude::*;
use burn::tensor::activation::gelu_approximate;
use ndarray::ArrayView2;
use rayon::prelude::*;
use rten_simd::SimdUnaryOp;
use rten_vecmath::ApproxGelu;

use super::LayerNorm;
use crate::file::{MappedTensor, ModuleLoader};
use crate::ops::cpu::array::CpuArray;
use crate::ops::cpu::int8::{
    InputTransform, LayerNormParameters, PackedWeights, QuantizedRows, ROWS_PER_TASK,
};
use crate::ops::cpu::matmul::{multiply_matrices_parallel, transpose_matrix};
use crate::ops::{self, Activation, WeightCache};
use crate::{ComputePrecision, Result};

/// A linear layer over the last axis, with frozen weights.
pub struct Linear {
    storage: WeightStorage,
    output_width: usize,
}

#[allow(
    clippy::large_enum_variant,
    reason = "layers are not moved after loading, so their size has no run-time cost"
)]
enum WeightStorage {
    /// `weight` is `[input_width, output_width]`. With a `cache`, the CPU kernel keeps a packed copy of it between
    /// calls.
    Device {
        weight: Tensor<2>,
        bias: Tensor<1>,
        cache: Option<WeightCache>,
    },
    /// `weight` is `[output_width, input_width]`, and is read directly from the checkpoint, so that loading copies
    /// nothing.
    Mapped {
        weight: MappedTensor,
        bias: Vec<f32>,
    },
    Int8(PackedWeights),
}

/// An input tensor, with lazily computed representations that the query, key and value projections share.
struct SharedInput<'a> {
    tensor: Tensor<3>,
    transform: InputTransform<&'a LayerNorm>,
    transformed_tensor: OnceCell<Tensor<3>>,
    transposed_array: OnceCell<CpuArray>,
    quantized_rows: OnceCell<Vec<QuantizedRows>>,
}

impl Linear {
    /// Loads the tensors `weight` (`[output_width, input_width]`) and `bias` (`[output_width]`).
    pub fn load(loader: &ModuleLoader<'_>, input_width: usize, output_width: usize) -> Result<Self> {
        let weight_shape = [output_width, input_width];
        let mapped_weight = loader.try_map_tensor("weight", &weight_shape)?;
        let bias = loader.read_values("bias", &[output_width])?;
        let Some(weight) = mapped_weight else {
            return Ok(Self::from_values(&loader.read_values("weight", &weight_shape)?, &bias, loader));
        };
        if loader.precision() == ComputePrecision::Float && ops::is_cpu(loader.device()) {
            return Ok(Self { storage: WeightStorage::Mapped { weight, bias }, output_width });
        }
        let layer = Self::from_values(&weight.read_values(), &bias, loader);
        weight.release_pages();
        Ok(layer)
    }

    /// Creates a layer from `weight` (row-major `[output_width, input_width]`) and `bias`, with the device and
    /// precision of `loader`.
    pub fn from_values(weight: &[f32], bias: &[f32], loader: &ModuleLoader<'_>) -> Self {
        let output_width = bias.len();
        let input_width = weight.len() / output_width;
        let storage = match loader.precision() {
            ComputePrecision::Int8 => WeightStorage::Int8(PackedWeights::new(weight, bias)),
            ComputePrecision::Float => WeightStorage::Device {
                weight: ops::build_tensor([input_width, output_width], loader.device(), |output| {
                    transpose_matrix(output, weight, [output_width, input_width]);
                }),
                bias: Tensor::from_data(bias, loader.device()),
                cache: None,
            },
        };
        Self { storage, output_width }
    }

    /// Creates a floating-point layer that shares the memory of `weight` (`[input_width, output_width]`) and `bias`
    /// (`[output_width]`).
    pub fn from_tensors(weight: Tensor<2>, bias: Tensor<1>) -> Self {
        let [_, output_width] = weight.dims();
        let cache = Some(WeightCache::new(ComputePrecision::Float));
        Self { storage: WeightStorage::Device { weight, bias, cache }, output_width }
    }

    /// Applies the layer to each token of `input`.
    ///
    /// # Shapes
    ///
    /// - input: `[B, T, input_width]`
    /// - output: `[B, T, output_width]`
    pub fn forward(&self, input: Tensor<3>) -> Tensor<3> {
        self.forward_with_transform(InputTransform::Identity, input)
    }

    /// Applies `transform` and then the layer. The int8 kernels fuse `transform` with quantization.
    pub(super) fn forward_with_transform(
        &self,
        transform: InputTransform<&LayerNorm>,
        input: Tensor<3>,
    ) -> Tensor<3> {
        self.compute_output(&SharedInput::new(transform, input))
    }

    /// Applies each of `layers` to `input`, which is transformed and quantized only once.
    pub(super) fn forward_shared_input<const N: usize>(
        layers: &[Self; N],
        transform: InputTransform<&LayerNorm>,
        input: Tensor<3>,
    ) -> [Tensor<3>; N] {
        let input = SharedInput::new(transform, input);
        layers.each_ref().map(|layer| layer.compute_output(&input))
    }

    fn compute_output(&self, input: &SharedInput<'_>) -> Tensor<3> {
        let [batch_size, token_count, input_width] = input.tensor.dims();
        let output_width = self.output_width;
        let row_count = batch_size * token_count;
        let output_dims = [batch_size, token_count, output_width];
        match &self.storage {
            WeightStorage::Device { weight, bias, cache: None } => ops::apply_linear(
                input.get_transformed_tensor(),
                weight.clone(),
                Some(bias.clone()),
                Activation::None,
            ),
            WeightStorage::Device { weight, bias, cache: Some(cache) } => ops::apply_cached_linear(
                input.get_transformed_tensor(),
                weight.clone(),
                Some(bias.clone()),
                Activation::None,
                cache,
            ),
            // Computes `weight · inputᵀ`, which reads the weights sequentially in the file's order.
            WeightStorage::Mapped { weight, bias } => {
                ops::build_tensor(output_dims, &Device::flex(), |output| {
                    let transposed_array = input.get_transposed_array().view([input_width, row_count]);
                    let values = weight.read_values();
                    let weight = ArrayView2::from_shape([output_width, input_width], &values)
                        .expect("the weight's shape was validated on load");
                    let mut product = CpuArray::allocate(&[output_width, row_count]);
                    multiply_matrices_parallel(
                        product.view_mut([output_width, row_count]),
                        weight,
                        transposed_array,
                    );
                    transpose_matrix(output, &product, [output_width, row_count]);
                    simd!(for row in output.chunks_exact_mut(output_width) {
                        row.iter_mut().zip(bias).for_each(|(value, bias)| *value += bias);
                    });
                })
            }
            WeightStorage::Int8(weight) => ops::build_tensor(output_dims, &Device::flex(), |output| {
                let tasks =
                    output.par_chunks_mut(ROWS_PER_TASK * output_width).zip(input.get_quantized_rows(weight));
                tasks.for_each(|(output_rows, input_rows)| weight.multiply_rows(input_rows, output_rows));
            }),
        }
    }
}

impl<'a> SharedInput<'a> {
    fn new(transform: InputTransform<&'a LayerNorm>, tensor: Tensor<3>) -> Self {
        Self {
            tensor,
            transform,
            transformed_tensor: OnceCell::new(),
            transposed_array: OnceCell::new(),
            quantized_rows: OnceCell::new(),
        }
    }

    fn get_transformed_tensor(&self) -> Tensor<3> {
        let tensor = self.tensor.clone();
        let apply_transform = || match self.transform {
            InputTransform::Identity => tensor,
            InputTransform::LayerNorm(norm) => norm.forward(tensor),
            InputTransform::Gelu if ops::is_cpu(&tensor.device()) => {
                ops::build_tensor(tensor.dims(), &tensor.device(), |output| {
                    output.copy_from_slice(&CpuArray::from_tensor(tensor));
                    ApproxGelu {}.map_mut(output);
                })
            }
            InputTransform::Gelu => gelu_approximate(tensor),
        };
        self.transformed_tensor.get_or_init(apply_transform).clone()
    }

    /// Returns the transformed input as `[input_width, B * T]`.
    fn get_transposed_array(&self) -> &CpuArray {
        self.transposed_array.get_or_init(|| {
            let [batch_size, token_count, width] = self.tensor.dims();
            let row_count = batch_size * token_count;
            let mut transposed_array = CpuArray::allocate(&[width, row_count]);
            transpose_matrix(
                transposed_array.values_mut(),
                &CpuArray::from_tensor(self.get_transformed_tensor()),
                [row_count, width],
            );
            transposed_array
        })
    }

    /// Returns the transformed input quantized for `weight`, in chunks of `ROWS_PER_TASK` rows.
    fn get_quantized_rows(&self, weight: &PackedWeights) -> &[QuantizedRows] {
        self.quantized_rows.get_or_init(|| {
            let input = CpuArray::from_tensor(self.tensor.clone());
            let gamma;
            let beta;
            let transform = match self.transform {
                InputTransform::Identity => InputTransform::Identity,
                InputTransform::LayerNorm(norm) => {
                    gamma = CpuArray::from_tensor(norm.gamma.clone());
                    beta = CpuArray::from_tensor(norm.beta.clone());
                    let epsilon = norm.epsilon as f32;
                    InputTransform::LayerNorm(LayerNormParameters { gamma: &gamma, beta: &beta, epsilon })
                }
                InputTransform::Gelu => InputTransform::Gelu,
            };
            let width = input.get_last_axis_len();
            input
                .par_chunks(ROWS_PER_TASK * width)
                .map(|rows| weight.quantize_rows(rows.chunks_exact(width), transform))
                .collect()
        })
    }
}
