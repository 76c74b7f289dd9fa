//! Builds convolution layers from checkpoint tensors.

use std::ops::Range;

use drft_nn::file::ModuleLoader;
use drft_nn::vision::{Activation, Conv, Kernel, Padding};
use ndarray::{Array1, Array3, Axis, concatenate};

use crate::error::Result;

/// The dimensions of a 2D convolution with a square kernel.
#[derive(Clone, Copy)]
pub(crate) struct Conv2dShape {
    pub input_channel_count: usize,
    pub output_channel_count: usize,
    pub kernel_size: usize,
    pub stride: usize,
}

impl Conv2dShape {
    pub fn new(
        input_channel_count: usize,
        output_channel_count: usize,
        kernel_size: usize,
        stride: usize,
    ) -> Self {
        Self { input_channel_count, output_channel_count, kernel_size, stride }
    }
}

/// A convolution's parameters in host memory, where they can be transformed before the layer is built.
#[derive(Clone)]
pub(crate) struct ConvBuilder<'a> {
    /// `[out, in, kernel elements]`, as in PyTorch.
    weight: Array3<f32>,
    bias: Array1<f32>,
    kernel: Kernel,
    /// The loader of the convolution's parent module.
    parent_loader: ModuleLoader<'a>,
}

impl<'a> ConvBuilder<'a> {
    /// Loads `{module_name}.weight` and sets the bias to zero. `kernel_size` has 2 or 3 axes, or none for a linear
    /// layer.
    pub fn load_without_bias(
        parent_loader: &ModuleLoader<'a>,
        module_name: &str,
        input_channel_count: usize,
        output_channel_count: usize,
        kernel_size: &[usize],
    ) -> Result<Self> {
        let mut dims = vec![output_channel_count, input_channel_count];
        dims.extend_from_slice(kernel_size);
        let values = parent_loader.select_child(module_name).read_values("weight", &dims)?;
        let weight = Array3::from_shape_vec(
            (output_channel_count, input_channel_count, kernel_size.iter().product::<usize>()),
            values,
        )
        .expect("read_values must return as many values as the product of dims");
        let mut kernel = Kernel { size: [1; 3], stride: [1; 3], padding: Padding::Centered };
        kernel.size[3 - kernel_size.len()..].copy_from_slice(kernel_size);
        Ok(Self {
            weight,
            bias: Array1::zeros(output_channel_count),
            kernel,
            parent_loader: parent_loader.clone(),
        })
    }

    /// Loads `{module_name}.weight` and `{module_name}.bias`. `kernel_size` has 2 or 3 axes, or none for a linear
    /// layer.
    pub fn load(
        parent_loader: &ModuleLoader<'a>,
        module_name: &str,
        input_channel_count: usize,
        output_channel_count: usize,
        kernel_size: &[usize],
    ) -> Result<Self> {
        let bias = Array1::from(
            parent_loader.select_child(module_name).read_values("bias", &[output_channel_count])?,
        );
        Ok(Self {
            bias,
            ..Self::load_without_bias(
                parent_loader,
                module_name,
                input_channel_count,
                output_channel_count,
                kernel_size,
            )?
        })
    }

    /// Sets the `stride` over time, height and width, and the `padding`.
    pub fn with_stride(self, stride: [usize; 3], padding: Padding) -> Self {
        Self { kernel: Kernel { stride, padding, ..self.kernel }, ..self }
    }

    /// Folds the batch norm `module_name`, a sibling module that follows the convolution, into the weight and bias.
    pub fn fold_batch_norm(mut self, module_name: &str, epsilon: f32) -> Result<Self> {
        let norm_loader = self.parent_loader.select_child(module_name);
        let channel_count = self.bias.len();
        let read_vector = |tensor_name: &str| {
            norm_loader.read_values(tensor_name, &[channel_count]).map(Array1::<f32>::from)
        };
        let scale = read_vector("weight")? / (read_vector("running_var")? + epsilon).sqrt();
        self.bias = (&self.bias - read_vector("running_mean")?) * &scale + read_vector("bias")?;
        self.weight.outer_iter_mut().zip(scale).for_each(|(mut weights, scale)| weights *= scale);
        Ok(self)
    }

    /// Appends the output channels of `other_builder`, which must have the same input and kernel.
    pub fn concat_output_channels(self, other_builder: Self) -> Self {
        Self {
            weight: concatenate![Axis(0), self.weight, other_builder.weight],
            bias: concatenate![Axis(0), self.bias, other_builder.bias],
            ..self
        }
    }

    /// Splits the convolution into two whose outputs sum to the original's. The first has the input channels
    /// in `channel_range` and the bias. The second has the remaining input channels.
    pub fn split_input_channels(self, channel_range: Range<usize>) -> [Self; 2] {
        let (selected_channel_indices, remaining_channel_indices): (Vec<_>, Vec<_>) =
            (0..self.weight.len_of(Axis(1))).partition(|channel_index| channel_range.contains(channel_index));
        let remainder_builder = Self {
            weight: self.weight.select(Axis(1), &remaining_channel_indices),
            bias: Array1::zeros(self.bias.len()),
            ..self.clone()
        };
        [Self { weight: self.weight.select(Axis(1), &selected_channel_indices), ..self }, remainder_builder]
    }

    /// Builds the layer, followed by `activation`. A convolution with one input channel is depthwise.
    pub fn build_layer(self, activation: Activation) -> Conv {
        Conv::new(
            self.weight.view(),
            &self.bias.to_vec(),
            self.kernel,
            activation,
            self.parent_loader.device(),
        )
    }
}

/// Applies each of `layers` in order to `input`.
pub(crate) fn apply_layers(layers: &[Conv], input: burn::Tensor<4>) -> burn::Tensor<4> {
    layers.iter().fold(input, |hidden_state, layer| layer.forward(hidden_state))
}
