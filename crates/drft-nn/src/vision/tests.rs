//! Compares each CPU kernel with its reference implementation.

use burn::prelude::*;
use drft_base::derive_seed;

use super::{Activation, Conv, Kernel, Padding, PixelAlignment, cpu, reference};

/// Returns a tensor that is uniform in ±1, seeded by its element count.
fn create_random_tensor<const D: usize>(dims: [usize; D]) -> Tensor<D> {
    let element_count: usize = dims.iter().product();
    let values = (0..element_count as u64).map(|element_index| {
        (derive_seed(element_count as u64, element_index) >> 40) as f32 / 8_388_608.0 - 1.0
    });
    Tensor::from_data(TensorData::new(values.collect(), dims), &Device::flex())
}

#[track_caller]
fn assert_tensors_close([actual, expected]: [Tensor<4>; 2]) {
    assert_eq!(actual.dims(), expected.dims());
    let max_error: f32 = (actual - expected.clone()).abs().max().into_scalar();
    let max_magnitude: f32 = expected.abs().max().into_scalar();
    assert!(
        max_error <= 3e-5 * max_magnitude,
        "maximum error is {max_error} for a maximum magnitude of {max_magnitude}"
    );
}

#[test]
fn convolution_matches_reference() {
    use Activation::{None, Relu, Relu6, Sigmoid, Tanh};
    use Padding::{Centered, Same};
    /// The value of `output_channel_count` that selects a depthwise convolution.
    const DEPTHWISE_SENTINEL: usize = 0;
    for (dims, output_channel_count, size, stride, padding, activation) in [
        ([2, 9, 11, 20], 33, [1, 1, 1], [1, 1, 1], Centered, Relu),
        ([1, 1, 1, 600], 500, [1, 1, 1], [1, 1, 1], Centered, None),
        ([2, 9, 11, 5], 7, [1, 1, 1], [1, 2, 2], Centered, None),
        ([2, 30, 27, 3], 8, [1, 7, 7], [1, 2, 2], Centered, Relu),
        ([6, 13, 16, 2], 8, [7, 7, 7], [2, 2, 2], Same, Relu6),
        ([3, 9, 11, 20], 33, [1, 3, 3], [1, 1, 1], Centered, Tanh),
        ([5, 90, 70, 40], 35, [3, 3, 3], [1, 1, 1], Same, Relu),
        ([1, 2, 2, 16], 16, [3, 3, 3], [1, 1, 1], Same, None),
        ([2, 9, 11, 17], 16, [1, 1, 5], [1, 1, 1], Centered, Sigmoid),
        ([2, 9, 11, 17], 16, [1, 5, 1], [1, 1, 1], Centered, None),
        ([2, 9, 12, 40], DEPTHWISE_SENTINEL, [1, 5, 5], [1, 2, 2], Same, Relu6),
    ] {
        let [_, _, _, channel_count] = dims;
        let is_depthwise = output_channel_count == DEPTHWISE_SENTINEL;
        let input_channel_count = if is_depthwise { 1 } else { channel_count };
        let output_channel_count = if is_depthwise { channel_count } else { output_channel_count };
        let tap_count = size.iter().product::<usize>();
        let weight_scale = 3.0 / ((tap_count * input_channel_count) as f64).sqrt();
        let kernel = Kernel { size, stride, padding };
        let conv = Conv {
            weight: create_random_tensor([tap_count, input_channel_count, output_channel_count])
                * weight_scale,
            bias: create_random_tensor([output_channel_count]),
            kernel,
            is_depthwise,
            activation,
            winograd_weight: Default::default(),
        };
        let [frame_count, height, width] = kernel.compute_geometry(dims).output_size;
        for residual in
            [Option::None, Some(create_random_tensor([frame_count, height, width, output_channel_count]))]
        {
            assert_tensors_close(
                [cpu::convolve_frames, reference::convolve_frames].map(|convolve_frames| {
                    convolve_frames(create_random_tensor(dims), &conv, residual.clone())
                }),
            );
        }
    }
}

#[test]
fn max_pooling_matches_reference() {
    for (size, stride, padding) in
        [(3, 1, Padding::Same), (3, 2, Padding::Same), (2, 2, Padding::Fixed([0, 1, 1]))]
    {
        let kernel = Kernel { size: [size; 3], stride: [stride; 3], padding };
        assert_tensors_close(
            [cpu::apply_max_pooling, reference::apply_max_pooling].map(|apply_max_pooling| {
                apply_max_pooling(create_random_tensor([5, 7, 8, 19]).abs(), kernel)
            }),
        );
    }
}

#[test]
fn instance_norm_matches_reference() {
    for should_apply_relu in [false, true] {
        assert_tensors_close([cpu::apply_instance_norm, reference::apply_instance_norm].map(
            |apply_instance_norm| {
                apply_instance_norm(create_random_tensor([3, 7, 8, 19]) + 2.0, should_apply_relu)
            },
        ));
    }
}

#[test]
fn resize_matches_reference() {
    for (output_size, alignment) in [
        ([14, 16], PixelAlignment::Corners),
        ([14, 16], PixelAlignment::HalfPixel),
        ([3, 5], PixelAlignment::HalfPixel),
    ] {
        assert_tensors_close(
            [cpu::resize_frames, reference::resize_frames].map(|resize_frames| {
                resize_frames(create_random_tensor([2, 7, 8, 3]), output_size, alignment)
            }),
        );
    }
}

#[test]
fn sample_correlation_matches_reference() {
    let pyramid = [
        create_random_tensor([198, 9, 11]),
        create_random_tensor([198, 4, 5]),
        create_random_tensor([198, 2, 2]),
    ];
    for (radius, max_flow) in [(3, 2.0), (4, 20.0)] {
        assert_tensors_close([cpu::sample_correlation, reference::sample_correlation].map(
            |sample_correlation| {
                sample_correlation(create_random_tensor([2, 9, 11, 2]) * max_flow, &pyramid, radius)
            },
        ));
    }
}
