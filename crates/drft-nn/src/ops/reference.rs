//! Reference implementations in Burn tensor operations. They define each operation's result, and run on every backend
//! that has no fused kernel. The parent module documents the parameters.

use burn::Tensor;
use burn::tensor::activation::{relu, sigmoid, softmax};
use burn::tensor::{Int, TensorData};
use drft_base::derive_seed;
use ndarray::Array2;

use super::dft::DftTransforms;
use super::{Activation, AdamStep, ChannelStatistics, NORM_EPSILON, WeightCache};

pub fn apply_linear<const D: usize>(
    x: Tensor<D>,
    weight: Tensor<2>,
    bias: Option<Tensor<1>>,
    activation: Activation,
) -> Tensor<D> {
    let [input_dim, output_dim] = weight.dims();
    let mut output_shape = x.dims();
    output_shape[D - 1] = output_dim;
    // Flatten to one matrix; otherwise Burn may run a separate matmul for each batch item.
    let y = x.reshape([-1, input_dim as i64]).matmul(weight);
    let y = add_optional_tensor(y, bias.map(Tensor::unsqueeze)).reshape(output_shape);
    match activation {
        Activation::None => y,
        Activation::Relu => relu(y),
        Activation::Tanh => y.tanh(),
    }
}

fn add_optional_tensor<const D: usize>(x: Tensor<D>, addend: Option<Tensor<D>>) -> Tensor<D> {
    match addend {
        Some(addend) => x.add(addend),
        None => x,
    }
}

pub fn apply_gelu(x: Tensor<3>) -> Tensor<3> {
    // Burn's `gelu` is not used, because its backward pass uses the tanh approximation.
    x.clone() * ((x * std::f64::consts::FRAC_1_SQRT_2).erf() + 1.0) * 0.5
}

pub fn apply_shifted_tanh(x: Tensor<3>, shift: Tensor<2>) -> Tensor<3> {
    (x + shift.unsqueeze_dim(1)).tanh()
}

pub fn apply_dropout<const D: usize>(x: Tensor<D>, dropout_rate: f64, seed: u64) -> Tensor<D> {
    // The mask is a hash of each element's index, so the device's global RNG state is neither read nor changed.
    let mix_bits = |hash: Tensor<1, Int>, multiplier: i32| {
        hash.clone().bitwise_xor(hash.bitwise_right_shift_scalar(15).bitwise_and_scalar(0x1_ffff))
            * multiplier
    };
    let indices = Tensor::<1, Int>::arange(0..x.shape().num_elements() as i64, &x.device());
    let hash_key = derive_seed(seed, 0);
    let hash = ((indices + hash_key as i32) * 0x2c1b_3c6d).bitwise_xor_scalar((hash_key >> 32) as i32);
    let hash = mix_bits(mix_bits(hash, 0x297a_2d39), 0x045d_9f3b);
    let uniform_u16 = hash.bitwise_right_shift_scalar(16).bitwise_and_scalar(0xffff);
    let keep_mask =
        uniform_u16.greater_equal_elem((dropout_rate * 65_536.0) as i32).float().reshape(x.dims());
    x * (keep_mask / (1.0 - dropout_rate))
}

pub fn apply_scale_and_skip(x: Tensor<3>, scale: Tensor<2>, skip: Option<Tensor<3>>) -> Tensor<3> {
    add_optional_tensor(x * scale.unsqueeze_dim(1), skip)
}

pub fn apply_weighted_pooling(x: Tensor<3>, weights: Tensor<2>) -> Tensor<2> {
    (x * weights.unsqueeze_dim(2)).sum_dim(1).squeeze_dim(1)
}

pub fn compute_neighbor_products(x: Tensor<3>, radius: usize) -> Tensor<3> {
    let [batch_size, step_count, channel_count] = x.dims();
    let x = x.detach();
    // Divide before the matmul, so that the sums do not overflow f16.
    let gram_matrix = (x.clone() / channel_count as f64).matmul(x.transpose());
    let side_padding = Tensor::zeros([batch_size, step_count, radius], &gram_matrix.device());
    let end_padding = Tensor::zeros([batch_size, step_count], &gram_matrix.device());
    let row_len = step_count + 2 * radius;
    let padded_tensor = Tensor::cat(vec![side_padding.clone(), gram_matrix, side_padding], 2)
        .reshape([batch_size, step_count * row_len]);
    // Reshaping to rows of `row_len + 1` shifts row `t` left by `t` columns, which turns diagonals into columns.
    Tensor::cat(vec![padded_tensor, end_padding], 1).reshape([batch_size, step_count, row_len + 1]).narrow(
        2,
        0,
        2 * radius + 1,
    )
}

pub fn convolve_sequence(x: Tensor<3>, weight: Tensor<3>, cache: &WeightCache) -> Tensor<3> {
    let [batch_size, step_count, input_dim] = x.dims();
    let [kernel_size, _, output_dim] = weight.dims();
    let device = x.device();
    let transforms = DftTransforms::get_or_create_transforms(kernel_size, batch_size * step_count);
    let tile_len = transforms.tile_len;
    let tile_count = step_count.div_ceil(tile_len);
    let window_len = tile_len + kernel_size - 1;
    let transform_first_axis = |matrix: &Array2<f32>, tensor: Tensor<3>| {
        let matrix_data = TensorData::new(matrix.iter().copied().collect(), [matrix.nrows(), matrix.ncols()]);
        let [inner_dimension, row_count, column_count] = tensor.dims();
        let product = Tensor::<2>::from_data(matrix_data, &device)
            .matmul(tensor.reshape([inner_dimension, row_count * column_count]));
        product.reshape([matrix.nrows(), row_count, column_count])
    };
    let spectrum = cache.get_or_transform_weight(tile_len, weight, |weight| {
        transform_first_axis(&transforms.weight_transform, weight)
    });

    let create_zeros = |padding_len| Tensor::zeros([padding_len, batch_size, input_dim], &device);
    let padded_tensor = Tensor::cat(
        vec![create_zeros(kernel_size), x.swap_dims(0, 1), create_zeros(tile_len + kernel_size)],
        0,
    );
    let first_index = kernel_size - kernel_size / 2;
    let indices: Vec<_> = (0..window_len)
        .flat_map(|offset| {
            (0..tile_count).map(move |tile_index| (first_index + tile_index * tile_len + offset) as i32)
        })
        .collect();
    let windows = padded_tensor.select(0, Tensor::<1, Int>::from_data(indices.as_slice(), &device));
    let windows = windows.reshape([window_len, tile_count * batch_size, input_dim]);

    let products = transform_first_axis(&transforms.input_transform, windows).matmul(spectrum);
    let products = products.reshape([transforms.product_count(), tile_count * batch_size, output_dim]);
    let y = transform_first_axis(&transforms.output_transform, products);
    let y = y.reshape([tile_len, tile_count, batch_size, output_dim]).permute([2, 1, 0, 3]);
    y.reshape([batch_size, tile_count * tile_len, output_dim]).narrow(1, 0, step_count)
}

pub fn convolve_depthwise(x: Tensor<3>, weight: Tensor<2>) -> Tensor<3> {
    let [batch_size, step_count, channel_count] = x.dims();
    let [kernel_size, _] = weight.dims();
    let padding = Tensor::zeros([batch_size, kernel_size, channel_count], &x.device());
    let padded_tensor = Tensor::cat(vec![padding.clone(), x, padding], 1);
    let apply_tap = |tap_index: usize| {
        let shifted_tensor =
            padded_tensor.clone().narrow(1, kernel_size - kernel_size / 2 + tap_index, step_count);
        shifted_tensor * weight.clone().narrow(0, tap_index, 1).unsqueeze()
    };
    (0..kernel_size).map(apply_tap).reduce(Tensor::add).expect("`kernel_size` is odd, so it is at least 1")
}

pub fn apply_batch_norm_relu(
    x: Tensor<3>,
    [gamma, beta]: [Tensor<1>; 2],
    running_statistics: Option<ChannelStatistics>,
    skip: Option<Tensor<3>>,
) -> (Tensor<3>, ChannelStatistics) {
    let ChannelStatistics { mean, variance } = running_statistics.unwrap_or_else(|| {
        let rows = x.clone().flatten::<2>(0, 1);
        let mean = rows.clone().mean_dim(0);
        let variance = (rows - mean.clone()).square().mean_dim(0);
        ChannelStatistics { mean: mean.squeeze_dim(0), variance: variance.squeeze_dim(0) }
    });
    let scale = gamma / (variance.clone() + NORM_EPSILON).sqrt();
    let y = (x - mean.clone().unsqueeze()) * scale.unsqueeze() + beta.unsqueeze();
    (
        relu(add_optional_tensor(y, skip)),
        ChannelStatistics { mean: mean.detach(), variance: variance.detach() },
    )
}

pub fn apply_layer_norm(
    x: Tensor<3>,
    skip: Option<Tensor<3>>,
    [gamma, beta]: [Tensor<1>; 2],
    epsilon: f32,
) -> Tensor<3> {
    let sum = add_optional_tensor(x, skip);
    let centered_x = sum.clone() - sum.mean_dim(2);
    let standard_deviation = (centered_x.clone().square().mean_dim(2) + epsilon).sqrt();
    centered_x / standard_deviation * gamma.unsqueeze() + beta.unsqueeze()
}

pub fn compute_attention(
    query: Tensor<3>,
    key: Tensor<3>,
    value: Tensor<3>,
    mask: Tensor<2>,
    head_count: usize,
) -> Tensor<3> {
    let [batch_size, step_count, channel_count] = query.dims();
    let head_dim = channel_count / head_count;
    let split_heads =
        |x: Tensor<3>| x.reshape([batch_size, step_count, head_count, head_dim]).swap_dims(1, 2);
    let logits = split_heads(query / (head_dim as f64).sqrt()).matmul(split_heads(key).transpose());
    let is_padding = mask
        .reshape([batch_size, 1, 1, step_count])
        .equal_elem(0.0)
        .expand([batch_size, head_count, step_count, step_count]);
    let weights = softmax(logits.mask_fill(is_padding, f32::NEG_INFINITY), 3);
    weights.matmul(split_heads(value)).swap_dims(1, 2).reshape([batch_size, step_count, channel_count])
}

pub fn run_lstm(gates: Tensor<3>, weight: Tensor<2>, mask: Tensor<2>, is_reversed: bool) -> Tensor<3> {
    let [batch_size, step_count, _] = gates.dims();
    let [hidden_dim, _] = weight.dims();
    let mut hidden_state = Tensor::<2>::zeros([batch_size, hidden_dim], &gates.device());
    let mut cell_state = hidden_state.clone();
    let mut outputs = vec![hidden_state.clone(); step_count];
    for step_index in
        (0..step_count).map(|step_index| if is_reversed { step_count - 1 - step_index } else { step_index })
    {
        let pre_activations =
            gates.clone().narrow(1, step_index, 1).squeeze_dim::<2>(1) + hidden_state.matmul(weight.clone());
        let [input_gate, forget_gate, cell_gate, output_gate] = [0, 1, 2, 3]
            .map(|gate_index| pre_activations.clone().narrow(1, gate_index * hidden_dim, hidden_dim));
        cell_state = (sigmoid(forget_gate) * cell_state + sigmoid(input_gate) * cell_gate.tanh())
            * mask.clone().narrow(1, step_index, 1);
        hidden_state = sigmoid(output_gate) * cell_state.clone().tanh();
        outputs[step_index] = hidden_state.clone();
    }
    Tensor::stack(outputs, 1)
}

pub fn apply_adam_update(
    weight: Tensor<1>,
    gradient: Tensor<1>,
    [first_moment, second_moment]: [Tensor<1>; 2],
    adam_step: AdamStep,
) -> (Tensor<1>, [Tensor<1>; 2]) {
    let first_moment = first_moment * AdamStep::BETA1 + gradient.clone() * (1.0 - AdamStep::BETA1);
    let second_moment = second_moment * AdamStep::BETA2 + gradient.square() * (1.0 - AdamStep::BETA2);
    let numerator = first_moment.clone() * adam_step.compute_step_size();
    let denominator =
        second_moment.clone().sqrt() * adam_step.compute_denominator_scale() + AdamStep::EPSILON;
    (weight * adam_step.compute_decay_factor() - numerator / denominator, [first_moment, second_moment])
}
