//! Compares each fused CPU kernel with its reference implementation, in its output and in every gradient.

use burn::Tensor;
use burn::tensor::module::conv1d;
use burn::tensor::ops::ConvOptions;
use burn::tensor::{Device, TensorData};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::{Activation, AdamStep, ChannelStatistics, WeightCache, cpu, reference};
use crate::ComputePrecision;

/// `[batch_size, step_count, channel_count]`: two unaligned shapes that fit one parallel task, and one that spans
/// multiple tasks and tiles.
const INPUT_SHAPES: [[usize; 3]; 3] = [[1, 1, 6], [3, 21, 10], [19, 70, 136]];

fn create_random_tensor(element_count: usize, seed: u64) -> Tensor<1> {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    let values: Vec<f32> = (0..element_count).map(|_| rng.random_range(-1.0..1.0)).collect();
    Tensor::from_data(TensorData::new(values, [element_count]), &Device::flex())
}

/// Returns a `[batch_size, step_count]` mask whose rows have different valid lengths.
fn create_ragged_mask(batch_size: usize, step_count: usize) -> Tensor<2> {
    let compute_mask_value = |element_index: usize| {
        f32::from(
            element_index % step_count <= (element_index / step_count * 5 + step_count - 1) % step_count,
        )
    };
    Tensor::from_data(
        TensorData::new(
            (0..batch_size * step_count).map(compute_mask_value).collect(),
            [batch_size, step_count],
        ),
        &Device::flex().autodiff(),
    )
}

#[track_caller]
fn assert_tensors_close<const D: usize>(actual: Tensor<D>, expected: Tensor<D>) {
    assert_eq!(actual.dims(), expected.dims());
    let actual = actual.without_autodiff();
    let expected = expected.without_autodiff();
    let max_error: f32 = (actual - expected.clone()).abs().max().into_scalar();
    let max_magnitude: f32 = expected.abs().max().into_scalar();
    assert!(
        max_error <= 2e-5 * max_magnitude + 1e-6,
        "maximum error is {max_error} for a maximum magnitude of {max_magnitude}"
    );
}

/// A function from `N` flat inputs to an output of rank `D`.
type OpImplementation<'a, const N: usize, const D: usize> = &'a dyn Fn([Tensor<1>; N]) -> Tensor<D>;

/// Asserts that both `implementations` give the same output and gradients for random inputs of `input_lengths`.
#[track_caller]
fn assert_implementations_match<const N: usize, const D: usize>(
    input_lengths: [usize; N],
    implementations: [OpImplementation<N, D>; 2],
) {
    let [(actual, actual_gradients), (expected, expected_gradients)] =
        implementations.map(|implementation| {
            let inputs: [_; N] = std::array::from_fn(|input_index| {
                create_random_tensor(input_lengths[input_index], input_index as u64).autodiff().require_grad()
            });
            let output = implementation(inputs.clone());
            let loss_weights =
                create_random_tensor(output.shape().num_elements(), 99).reshape(output.dims()).autodiff();
            let gradients = (output.clone() * loss_weights).sum().backward();
            (output, inputs.map(|input| input.grad(&gradients)))
        });
    assert_tensors_close(actual, expected);
    for (actual, expected) in actual_gradients.into_iter().zip(expected_gradients) {
        assert_eq!(actual.is_some(), expected.is_some());
        if let (Some(actual), Some(expected)) = (actual, expected) {
            assert_tensors_close(actual, expected);
        }
    }
}

/// Calls `assert_implementations_match` on `$body`, with `$module` bound to `cpu` and then to `reference`.
macro_rules! assert_matches_reference {
    ($input_lengths:expr, |$module:ident, $inputs:pat_param| $body:expr) => {
        assert_implementations_match(
            $input_lengths,
            [
                &|$inputs| {
                    use cpu as $module;
                    $body
                },
                &|$inputs| {
                    use reference as $module;
                    $body
                },
            ],
        )
    };
}

#[test]
fn linear_matches_reference() {
    for [batch_size, step_count, input_dim] in INPUT_SHAPES {
        for (activation, output_dim, has_bias) in
            [(Activation::None, 1, true), (Activation::Relu, 200, true), (Activation::Tanh, 7, false)]
        {
            let input_lengths = [batch_size * step_count * input_dim, input_dim * output_dim, output_dim];
            assert_matches_reference!(input_lengths, |ops, [x, weight, bias]| {
                let x = x.reshape([batch_size, step_count, input_dim]);
                ops::apply_linear(
                    x,
                    weight.reshape([input_dim, output_dim]),
                    has_bias.then_some(bias),
                    activation,
                )
            });
        }
    }
}

#[test]
fn gelu_matches_reference() {
    assert_matches_reference!([70_000], |ops, [x]| ops::apply_gelu(x.reshape([7, 100, 100]) * 4.0));
}

#[test]
fn shifted_tanh_matches_reference() {
    for [batch_size, step_count, channel_count] in INPUT_SHAPES {
        assert_matches_reference!(
            [batch_size * step_count * channel_count, batch_size * channel_count],
            |ops, [x, shift]| {
                ops::apply_shifted_tanh(
                    x.reshape([batch_size, step_count, channel_count]),
                    shift.reshape([batch_size, channel_count]),
                )
            }
        );
    }
}

#[test]
fn scale_and_skip_matches_reference() {
    for [batch_size, step_count, channel_count] in INPUT_SHAPES {
        for (input_batch_size, has_skip) in [(batch_size, true), (1, false)] {
            let input_lengths = [
                input_batch_size * step_count * channel_count,
                batch_size * channel_count,
                batch_size * step_count * channel_count,
            ];
            assert_matches_reference!(input_lengths, |ops, [x, scale, skip]| {
                ops::apply_scale_and_skip(
                    x.reshape([input_batch_size, step_count, channel_count]),
                    scale.reshape([batch_size, channel_count]),
                    has_skip.then(|| skip.reshape([batch_size, step_count, channel_count])),
                )
            });
        }
    }
}

#[test]
fn weighted_pooling_matches_reference() {
    for [batch_size, step_count, channel_count] in INPUT_SHAPES {
        assert_matches_reference!(
            [batch_size * step_count * channel_count, batch_size * step_count],
            |ops, [x, weights]| {
                ops::apply_weighted_pooling(
                    x.reshape([batch_size, step_count, channel_count]),
                    weights.reshape([batch_size, step_count]),
                )
            }
        );
    }
}

#[test]
fn dft_convolutions_match_burn_conv1d() {
    let unpacked_cases =
        INPUT_SHAPES.into_iter().flat_map(|shape| [1, 3, 15, 71].map(|kernel_size| (shape, kernel_size, 9)));
    // 192 output channels are a multiple of the panel width, so this case uses packed weights.
    let packed_case = ([2, 11, 128], 3, 192);
    for ([batch_size, step_count, input_dim], kernel_size, output_dim) in unpacked_cases.chain([packed_case])
    {
        let reshape_inputs = |[x, weight]: [Tensor<1>; 2]| {
            (
                x.reshape([batch_size, step_count, input_dim]),
                weight.reshape([kernel_size, input_dim, output_dim]),
            )
        };
        let run_direct_convolution = |inputs| {
            let (x, weight) = reshape_inputs(inputs);
            let options = ConvOptions::new([1], [kernel_size / 2], [1], 1);
            conv1d(x.swap_dims(1, 2), weight.swap_dims(0, 2), None, options).swap_dims(1, 2)
        };
        for convolve_sequence in [cpu::convolve_sequence, reference::convolve_sequence] {
            let run_dft_convolution = |inputs| {
                let (x, weight) = reshape_inputs(inputs);
                convolve_sequence(x, weight, &WeightCache::new(ComputePrecision::Float))
            };
            let input_lengths = [batch_size * step_count * input_dim, kernel_size * input_dim * output_dim];
            assert_implementations_match(input_lengths, [&run_dft_convolution, &run_direct_convolution]);
        }
    }
}

#[test]
fn batch_norm_relu_matches_reference() {
    for [batch_size, step_count, channel_count] in INPUT_SHAPES.into_iter().skip(1) {
        let shape = [batch_size, step_count, channel_count];
        let element_count = batch_size * step_count * channel_count;
        for (is_inference, has_skip) in [(false, true), (false, false), (true, true)] {
            let running_statistics = is_inference.then(|| ChannelStatistics {
                mean: create_random_tensor(channel_count, 7).autodiff(),
                variance: create_random_tensor(channel_count, 8).autodiff() + 1.5,
            });
            assert_matches_reference!(
                [element_count, channel_count, channel_count, element_count],
                |ops, [x, gamma, beta, skip]| {
                    let skip = has_skip.then(|| skip.reshape(shape));
                    let (y, statistics) = ops::apply_batch_norm_relu(
                        x.reshape(shape) + 3.0,
                        [gamma, beta],
                        running_statistics.clone(),
                        skip,
                    );
                    y + (statistics.mean + statistics.variance).autodiff().unsqueeze()
                }
            );
        }
    }
}

#[test]
fn layer_norm_matches_reference() {
    for [batch_size, step_count, channel_count] in INPUT_SHAPES {
        let shape = [batch_size, step_count, channel_count];
        let element_count = batch_size * step_count * channel_count;
        let input_lengths = [element_count, element_count, channel_count, channel_count];
        for has_skip in [false, true] {
            assert_matches_reference!(input_lengths, |ops, [x, skip, gamma, beta]| {
                ops::apply_layer_norm(
                    x.reshape(shape),
                    has_skip.then(|| skip.reshape(shape)),
                    [gamma, beta],
                    1e-3,
                )
            });
        }
    }
}

#[test]
fn depthwise_convolution_matches_reference() {
    for [batch_size, step_count, channel_count] in INPUT_SHAPES {
        for kernel_size in [1, 7] {
            let input_lengths = [batch_size * step_count * channel_count, kernel_size * channel_count];
            assert_matches_reference!(input_lengths, |ops, [x, weight]| {
                let x = x.reshape([batch_size, step_count, channel_count]);
                ops::convolve_depthwise(x, weight.reshape([kernel_size, channel_count]))
            });
        }
    }
}

#[test]
fn attention_matches_reference() {
    for ([batch_size, step_count, channel_count], head_count) in INPUT_SHAPES.into_iter().zip([1, 2, 4]) {
        assert_matches_reference!([batch_size * step_count * channel_count; 3], |ops, inputs| {
            let [query, key, value] =
                inputs.map(|x| x.reshape([batch_size, step_count, channel_count]) * 2.0);
            ops::compute_attention(query, key, value, create_ragged_mask(batch_size, step_count), head_count)
        });
    }
}

#[test]
fn lstm_matches_reference() {
    for [batch_size, step_count, hidden_dim] in INPUT_SHAPES.into_iter().skip(1) {
        let gate_dim = 4 * hidden_dim;
        for is_reversed in [false, true] {
            assert_matches_reference!(
                [batch_size * step_count * gate_dim, hidden_dim * gate_dim],
                |ops, [gates, weight]| {
                    ops::run_lstm(
                        gates.reshape([batch_size, step_count, gate_dim]),
                        weight.reshape([hidden_dim, gate_dim]) * 0.2,
                        create_ragged_mask(batch_size, step_count),
                        is_reversed,
                    )
                }
            );
        }
    }
}

#[test]
fn adam_update_matches_reference() {
    let [(actual, actual_moments), (expected, expected_moments)] =
        [cpu::apply_adam_update, reference::apply_adam_update].map(|apply_adam_update| {
            let [weight, gradient, first_moment, second_moment] =
                [0, 1, 2, 3].map(|seed| create_random_tensor(70_000, seed));
            let step = AdamStep { learning_rate: 0.1, step_number: 3, weight_decay: 0.5 };
            apply_adam_update(weight, gradient, [first_moment, second_moment.abs()], step)
        });
    assert_tensors_close(actual, expected);
    for (actual, expected) in actual_moments.into_iter().zip(expected_moments) {
        assert_tensors_close(actual, expected);
    }
}

/// The two implementations sample different masks, so each is tested for the statistical properties of dropout.
#[test]
fn dropout_preserves_the_mean_and_its_gradient_equals_its_mask() {
    for apply_dropout in [cpu::apply_dropout::<1>, reference::apply_dropout::<1>] {
        let x = Tensor::<1>::ones([100_000], &Device::flex().autodiff()).require_grad();
        let y = apply_dropout(x.clone(), 0.25, 1);
        let reseeded_y = apply_dropout(x.clone(), 0.25, 2);
        assert_tensors_close(x.grad(&y.clone().sum().backward()).unwrap(), y.clone());
        assert!((y.clone().max().into_scalar::<f32>() - 4.0 / 3.0).abs() < 1e-6);
        let adjacent_products = y.clone().narrow(0, 1, 99_999) * y.clone().narrow(0, 0, 99_999);
        for mean in [y.clone().mean(), (y * reseeded_y).mean(), adjacent_products.mean()] {
            assert!((mean.into_scalar::<f32>() - 1.0).abs() < 0.01);
        }
    }
}

#[test]
fn in_place_kernel_copies_a_shared_input() {
    let x = create_random_tensor(70_000, 0);
    let first_output = cpu::apply_dropout(x.clone(), 0.5, 1);
    assert_tensors_close(cpu::apply_dropout(x.clone(), 0.5, 1), first_output);
    assert_tensors_close(x, create_random_tensor(70_000, 0));
}

#[test]
fn neighbor_products_match_reference() {
    for shape in INPUT_SHAPES {
        for radius in [1, 8] {
            let x = create_random_tensor(shape.iter().product(), 0).reshape(shape);
            assert_tensors_close(
                cpu::compute_neighbor_products(x.clone(), radius),
                reference::compute_neighbor_products(x, radius),
            );
        }
    }
}

#[test]
fn int8_layers_approximate_reference_and_repeat_exactly_from_cache() {
    for [batch_size, step_count, input_dim, output_dim] in [[1, 21, 128, 192], [5, 70, 136, 136]] {
        let x = create_random_tensor(batch_size * step_count * input_dim, 0)
            .reshape([batch_size, step_count, input_dim]);
        let bias = Some(create_random_tensor(output_dim, 1) * 9.0);
        let linear_weight = create_random_tensor(input_dim * output_dim, 2).reshape([input_dim, output_dim]);
        let conv_weight =
            create_random_tensor(5 * input_dim * output_dim, 3).reshape([5, input_dim, output_dim]);
        let linear_cache = WeightCache::new(ComputePrecision::Int8);
        let conv_cache = WeightCache::new(ComputePrecision::Int8);
        let run_layers = || {
            [
                super::apply_cached_linear(
                    x.clone(),
                    linear_weight.clone(),
                    bias.clone(),
                    Activation::Relu,
                    &linear_cache,
                ),
                super::convolve_sequence(x.clone(), conv_weight.clone(), &conv_cache),
            ]
        };
        let expected_outputs = [
            reference::apply_linear(x.clone(), linear_weight.clone(), bias.clone(), Activation::Relu),
            reference::convolve_sequence(
                x.clone(),
                conv_weight.clone(),
                &WeightCache::new(ComputePrecision::Float),
            ),
        ];
        for ((actual, cached_output), expected) in
            run_layers().into_iter().zip(run_layers()).zip(expected_outputs)
        {
            assert_eq!(actual.to_data(), cached_output.to_data());
            let relative_error: f32 =
                ((actual - expected.clone()).square().sum() / expected.square().sum()).sqrt().into_scalar();
            assert!(
                (1e-4..0.03).contains(&relative_error),
                "weight {input_dim}x{output_dim}: relative error is {relative_error}"
            );
        }
    }
}

#[test]
fn streaming_linear_matches_reference_with_cold_and_warm_cache() {
    for [batch_size, step_count, input_dim, output_dim] in [[1, 1, 256, 256], [3, 7, 301, 352]] {
        let x = create_random_tensor(batch_size * step_count * input_dim, 0)
            .reshape([batch_size, step_count, input_dim]);
        let bias = Some(create_random_tensor(output_dim, 1));
        let weight = create_random_tensor(input_dim * output_dim, 2).reshape([input_dim, output_dim]);
        let cache = WeightCache::new(ComputePrecision::Float);
        for _ in 0..3 {
            assert_tensors_close(
                super::apply_cached_linear(x.clone(), weight.clone(), bias.clone(), Activation::Relu, &cache),
                reference::apply_linear(x.clone(), weight.clone(), bias.clone(), Activation::Relu),
            );
        }
    }
}
