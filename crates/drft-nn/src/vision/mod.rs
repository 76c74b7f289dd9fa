//! Compute-intensive operations on video frames of shape `[time, height, width, channel_count]`, for inference.
//!
//! Each operation has a reference implementation in Burn tensor operations, which defines its result and runs on every
//! backend, and an optimized f32 CPU kernel.

mod cpu;
mod reference;
#[cfg(test)]
mod tests;

use std::sync::OnceLock;

use burn::prelude::*;
use ndarray::{ArrayView3, Axis};
use rayon::prelude::*;

use crate::ops::build_tensor;
use crate::ops::cpu::matmul::transpose_matrix;

/// The constant that instance normalization adds to the variance.
const NORM_EPSILON: f32 = 1e-5;

// Indices into per-axis arrays, and into the shape of a frame tensor.
const TIME_AXIS: usize = 0;
const HEIGHT_AXIS: usize = 1;
const WIDTH_AXIS: usize = 2;

/// The activation function that is fused into a convolution.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Activation {
    None,
    Relu,
    Relu6,
    Sigmoid,
    Tanh,
}

/// The zero padding of the time, height and width axes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Padding {
    /// `size / 2`, rounded down, on both sides of each axis.
    Centered,
    /// TensorFlow's `SAME`: the minimum for `ceil(length / stride)` outputs. An odd total puts the extra zero at the
    /// end.
    Same,
    /// The given `[time, height, width]` amounts, on both sides of each axis.
    Fixed([usize; 3]),
}

/// The sliding window of a convolution or pooling operation.
#[derive(Clone, Copy, Debug)]
pub struct Kernel {
    /// The window size as `[time, height, width]`.
    pub size: [usize; 3],
    /// The stride as `[time, height, width]`.
    pub stride: [usize; 3],
    /// The zero padding of the input.
    pub padding: Padding,
}

/// A [`Kernel`] resolved for one input shape. Each field is `[time, height, width]`.
#[derive(Clone, Copy, Debug)]
struct WindowGeometry {
    input_size: [usize; 3],
    kernel_size: [usize; 3],
    stride: [usize; 3],
    leading_padding: [usize; 3],
    output_size: [usize; 3],
}

impl Kernel {
    fn compute_geometry(self, [frame_count, height, width, _]: [usize; 4]) -> WindowGeometry {
        let Self { size: kernel_size, stride, padding } = self;
        let input_size = [frame_count, height, width];
        let total_padding: [usize; 3] = std::array::from_fn(|axis_index| match padding {
            Padding::Centered => kernel_size[axis_index] / 2 * 2,
            Padding::Same => ((input_size[axis_index].div_ceil(stride[axis_index]) - 1) * stride[axis_index]
                + kernel_size[axis_index])
                .saturating_sub(input_size[axis_index]),
            Padding::Fixed(padding_per_side) => 2 * padding_per_side[axis_index],
        });
        let output_size = std::array::from_fn(|axis_index| {
            (input_size[axis_index] + total_padding[axis_index] - kernel_size[axis_index])
                / stride[axis_index]
                + 1
        });
        let leading_padding = total_padding.map(|padding_len| padding_len / 2);
        WindowGeometry { input_size, kernel_size, stride, leading_padding, output_size }
    }
}

/// A 3D convolution fused with its bias and activation. The caller folds any batch norm into the weight and bias.
#[derive(Debug)]
pub struct Conv {
    /// Shape `[tap_count, input_channel_count, output_channel_count]`. `input_channel_count` is 1 for a depthwise
    /// convolution.
    weight: Tensor<3>,
    bias: Tensor<1>,
    kernel: Kernel,
    is_depthwise: bool,
    activation: Activation,
    /// The Winograd transform of `weight`, computed on first use.
    winograd_weight: OnceLock<Tensor<3>>,
}

impl Conv {
    /// Creates a convolution from a `weight` in PyTorch's layout with the kernel axes flattened:
    /// `[output_channel_count, input_channel_count, tap_count]`. If `input_channel_count` is 1, the convolution is
    /// depthwise.
    pub fn new(
        weight: ArrayView3<f32>,
        bias: &[f32],
        kernel: Kernel,
        activation: Activation,
        device: &Device,
    ) -> Self {
        let (output_channel_count, input_channel_count, tap_count) = weight.dim();
        let weight = build_tensor([tap_count, input_channel_count, output_channel_count], device, |values| {
            let taps = values
                .par_chunks_mut(input_channel_count * output_channel_count)
                .zip(weight.axis_iter(Axis(2)));
            taps.for_each(|(destination, source)| {
                transpose_matrix(
                    destination,
                    source.as_standard_layout().as_slice().expect("the standard layout is contiguous"),
                    [output_channel_count, input_channel_count],
                );
            });
        });
        let bias = Tensor::from_data(bias, device);
        Self {
            weight,
            bias,
            kernel,
            is_depthwise: input_channel_count == 1,
            activation,
            winograd_weight: OnceLock::new(),
        }
    }

    /// Returns `activation(conv(x) + bias)`.
    ///
    /// # Shapes
    ///
    /// - `x`: `[time, height, width, input_channel_count]`
    /// - output: `[output_time, output_height, output_width, output_channel_count]`
    pub fn forward(&self, x: Tensor<4>) -> Tensor<4> {
        dispatch_op!(convolve_frames(x, self, None))
    }

    /// Returns `activation(conv(x) + residual + bias)`.
    ///
    /// # Shapes
    ///
    /// - `x`: `[time, height, width, input_channel_count]`
    /// - `residual` and output: `[output_time, output_height, output_width, output_channel_count]`
    pub fn forward_with_residual(&self, x: Tensor<4>, residual: Tensor<4>) -> Tensor<4> {
        dispatch_op!(convolve_frames(x, self, Some(residual)))
    }
}

/// Returns the maximum of `x` in each window of `kernel`. `x` must be non-negative, because the padding value is 0.
pub fn apply_max_pooling(x: Tensor<4>, kernel: Kernel) -> Tensor<4> {
    dispatch_op!(apply_max_pooling(x, kernel))
}

/// Normalizes each channel of each frame of `x` to zero mean and unit variance, and applies ReLU if `should_apply_relu`
/// is true.
pub fn apply_instance_norm(x: Tensor<4>, should_apply_relu: bool) -> Tensor<4> {
    dispatch_op!(apply_instance_norm(x, should_apply_relu))
}

/// The mapping between input and output coordinates in [`resize_frames`].
#[derive(Clone, Copy, Debug)]
pub enum PixelAlignment {
    /// Aligns the centers of the corner pixels, as PyTorch's `align_corners=True` does.
    Corners,
    /// Aligns the outer edges of the corner pixels, as PyTorch's `align_corners=False` does.
    HalfPixel,
}

/// One output of a linear interpolation: the two input indices around it, and the weight of the upper one.
#[derive(Clone, Copy)]
struct InterpolationPoint {
    lower_index: usize,
    upper_index: usize,
    upper_weight: f32,
}

impl PixelAlignment {
    /// Returns the interpolation point of each output when an axis is resized from `input_len` to `output_len`.
    fn compute_interpolation_points(self, input_len: usize, output_len: usize) -> Vec<InterpolationPoint> {
        let max_coordinate = (input_len - 1) as f64;
        let compute_input_coordinate = |output_index: usize| match self {
            Self::Corners => output_index as f64 * max_coordinate / (output_len - 1).max(1) as f64,
            Self::HalfPixel => (output_index as f64 + 0.5) * input_len as f64 / output_len as f64 - 0.5,
        };
        (0..output_len)
            .map(|output_index| compute_input_coordinate(output_index).clamp(0.0, max_coordinate))
            .map(|coordinate| InterpolationPoint {
                lower_index: coordinate as usize,
                upper_index: coordinate.ceil() as usize,
                upper_weight: coordinate.fract() as f32,
            })
            .collect()
    }
}

/// Resizes every frame of `x` to `output_size` (`[height, width]`) by bilinear interpolation.
pub fn resize_frames(x: Tensor<4>, output_size: [usize; 2], alignment: PixelAlignment) -> Tensor<4> {
    dispatch_op!(resize_frames(x, output_size, alignment))
}

/// Performs RAFT's correlation lookup: samples each level of `pyramid` bilinearly, at the integer offsets within
/// `radius` of each pixel's position displaced by `flow`. `radius` must be at most 7.
///
/// # Shapes
///
/// - `flow`: `[frame_count, height, width, 2]`
/// - each level of `pyramid`: `[frame_count * height * width, level_height, level_width]`
/// - output: `[frame_count, height, width, level_count * (2 * radius + 1)²]`, ordered by level, x offset, then y offset
pub fn sample_correlation(flow: Tensor<4>, pyramid: &[Tensor<3>], radius: usize) -> Tensor<4> {
    dispatch_op!(sample_correlation(flow, pyramid, radius))
}
