//! Reference implementations in Burn tensor operations. They define each operation's result, and run on every backend
//! that has no optimized kernel. The parent module documents the parameters.

use burn::prelude::*;
use burn::tensor::Slice;
use burn::tensor::activation::{relu, sigmoid};
use burn::tensor::module::conv2d;
use burn::tensor::ops::ConvOptions;

use super::{
    Activation, Conv, HEIGHT_AXIS, Kernel, NORM_EPSILON, PixelAlignment, TIME_AXIS, WIDTH_AXIS,
    WindowGeometry,
};

/// Zero-pads `x` as `geometry` requires, and crops the trailing elements that no window covers.
fn pad_input(x: Tensor<4>, geometry: WindowGeometry) -> Tensor<4> {
    [TIME_AXIS, HEIGHT_AXIS, WIDTH_AXIS].into_iter().fold(x, |x, axis_index| {
        let padded_len = (geometry.output_size[axis_index] - 1) * geometry.stride[axis_index]
            + geometry.kernel_size[axis_index];
        let create_padding = |element_count| {
            let mut dims = x.dims();
            dims[axis_index] = element_count;
            (element_count > 0).then(|| Tensor::zeros(dims, &x.device()))
        };
        let leading_zeros = create_padding(geometry.leading_padding[axis_index]);
        let trailing_zeros = create_padding(
            padded_len.saturating_sub(geometry.leading_padding[axis_index] + geometry.input_size[axis_index]),
        );
        Tensor::cat([leading_zeros, Some(x), trailing_zeros].into_iter().flatten().collect(), axis_index)
            .narrow(axis_index, 0, padded_len)
    })
}

fn select_indices(x: Tensor<4>, axis_index: usize, indices: impl Iterator<Item = usize>) -> Tensor<4> {
    let indices: Vec<i32> = indices.map(|index| index as i32).collect();
    let indices = Tensor::<1, Int>::from_data(indices.as_slice(), &x.device());
    x.select(axis_index, indices)
}

/// Returns the strided slice of the padded input `x` that the kernel tap at index `tap_index` reads along `axis_index`.
fn slice_input_for_tap(
    x: Tensor<4>,
    geometry: WindowGeometry,
    axis_index: usize,
    tap_index: usize,
) -> Tensor<4> {
    let end_index = tap_index + (geometry.output_size[axis_index] - 1) * geometry.stride[axis_index] + 1;
    x.slice_dim(
        axis_index,
        Slice::new(tap_index as isize, Some(end_index as isize), geometry.stride[axis_index] as isize),
    )
}

pub fn convolve_frames(x: Tensor<4>, conv: &Conv, residual: Option<Tensor<4>>) -> Tensor<4> {
    let geometry = conv.kernel.compute_geometry(x.dims());
    let [_, input_channel_count, output_channel_count] = conv.weight.dims();
    let [kernel_depth, kernel_height, kernel_width] = geometry.kernel_size;
    let [time_stride, row_stride, column_stride] = geometry.stride;
    let [frame_count, row_count, column_count] = geometry.output_size;
    let patch_len = kernel_height * kernel_width * input_channel_count;
    let x = pad_input(x, geometry);
    // One 2D convolution per temporal tap divides the size of the im2col matrix by `kernel_depth`.
    let convolve_time_tap = |tap_index: usize| {
        let x = if kernel_depth == 1 && time_stride == 1 {
            x.clone()
        } else {
            slice_input_for_tap(x.clone(), geometry, TIME_AXIS, tap_index)
        };
        let weight = conv
            .weight
            .clone()
            .reshape([kernel_depth, patch_len, output_channel_count])
            .narrow(0, tap_index, 1);
        if conv.is_depthwise {
            let filters =
                weight.reshape([kernel_height, kernel_width, 1, output_channel_count]).permute([3, 2, 0, 1]);
            let options = ConvOptions::new([row_stride, column_stride], [0; 2], [1; 2], output_channel_count);
            return conv2d(x.permute([0, 3, 1, 2]), filters, None, options).permute([0, 2, 3, 1]);
        }
        // This uses im2col and matmul, because Burn's convolution does not use a GPU's tensor cores.
        let patches_shape = [frame_count * row_count * column_count, patch_len];
        let is_pointwise = [kernel_height, kernel_width, row_stride, column_stride] == [1; 4];
        let patches = if is_pointwise {
            x.reshape(patches_shape)
        } else {
            x.unfold::<5, _>(1, kernel_height, row_stride)
                .unfold::<6, _>(2, kernel_width, column_stride)
                .permute([0, 1, 2, 4, 5, 3])
                .reshape(patches_shape)
        };
        patches.matmul(weight.squeeze_dim(0)).reshape([
            frame_count,
            row_count,
            column_count,
            output_channel_count,
        ])
    };
    let y = (1..kernel_depth).map(convolve_time_tap).chain(residual).fold(convolve_time_tap(0), Tensor::add)
        + conv.bias.clone().unsqueeze();
    match conv.activation {
        Activation::None => y,
        Activation::Relu => relu(y),
        Activation::Relu6 => y.clamp(0.0, 6.0),
        Activation::Sigmoid => sigmoid(y),
        Activation::Tanh => y.tanh(),
    }
}

pub fn apply_max_pooling(x: Tensor<4>, kernel: Kernel) -> Tensor<4> {
    let geometry = kernel.compute_geometry(x.dims());
    [TIME_AXIS, HEIGHT_AXIS, WIDTH_AXIS].into_iter().fold(pad_input(x, geometry), |x, axis_index| {
        let slice_tap = |tap_index| slice_input_for_tap(x.clone(), geometry, axis_index, tap_index);
        (1..geometry.kernel_size[axis_index]).map(slice_tap).fold(slice_tap(0), Tensor::max_pair)
    })
}

pub fn apply_instance_norm(x: Tensor<4>, should_apply_relu: bool) -> Tensor<4> {
    let dims = x.dims();
    let pixels = x.flatten::<3>(1, 2);
    let centered_x = pixels.clone() - pixels.mean_dim(1);
    let y = (centered_x.clone() / (centered_x.square().mean_dim(1) + NORM_EPSILON).sqrt()).reshape(dims);
    if should_apply_relu { relu(y) } else { y }
}

pub fn resize_frames(x: Tensor<4>, output_size: [usize; 2], alignment: PixelAlignment) -> Tensor<4> {
    [HEIGHT_AXIS, WIDTH_AXIS].into_iter().zip(output_size).fold(x, |x, (axis_index, output_len)| {
        let interpolation_points = alignment.compute_interpolation_points(x.dims()[axis_index], output_len);
        let mut weights_shape = [1; 4];
        weights_shape[axis_index] = output_len;
        let upper_weights = Tensor::<4>::from_data(
            TensorData::new(
                interpolation_points.iter().map(|point| point.upper_weight).collect(),
                weights_shape,
            ),
            &x.device(),
        );
        let lower_values =
            select_indices(x.clone(), axis_index, interpolation_points.iter().map(|point| point.lower_index));
        let upper_values =
            select_indices(x, axis_index, interpolation_points.iter().map(|point| point.upper_index));
        lower_values.clone() + (upper_values - lower_values) * upper_weights
    })
}

pub fn sample_correlation(flow: Tensor<4>, pyramid: &[Tensor<3>], radius: usize) -> Tensor<4> {
    let [frame_count, height, width, _] = flow.dims();
    let device = flow.device();
    let window_size = 2 * radius + 1;
    let create_range =
        |element_count: usize| Tensor::<1, Int>::arange(0..element_count as i64, &device).float();
    let grid =
        [create_range(width).reshape([1, 1, width, 1]), create_range(height).reshape([1, height, 1, 1])];
    let [target_x, target_y] = [0, 1].map(|axis_index| {
        (flow.clone().narrow(3, axis_index, 1) + grid[axis_index].clone()).reshape([-1, 1, 1])
    });
    let sample_level = |(level_index, volume): (usize, &Tensor<3>)| {
        let [pixel_count, row_count, column_count] = volume.dims();
        // A triangular kernel over every coordinate gives the bilinear weights, with zero padding outside the level.
        let compute_weights = |center: &Tensor<3>, axis_len: usize| {
            let coordinates = center.clone() / f64::from(1 << level_index)
                + (create_range(window_size) - radius as f64).reshape([1, window_size, 1]);
            relu(-(coordinates - create_range(axis_len).reshape([1, 1, axis_len])).abs() + 1.0)
        };
        compute_weights(&target_x, column_count)
            .matmul(compute_weights(&target_y, row_count).matmul(volume.clone()).transpose())
            .reshape([pixel_count, window_size * window_size])
    };
    let samples = Tensor::cat(pyramid.iter().enumerate().map(sample_level).collect(), 1);
    samples.reshape([frame_count, height, width, pyramid.len() * window_size * window_size])
}
