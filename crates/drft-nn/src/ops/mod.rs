//! Compute-intensive operations on sequences.
//!
//! Each operation has a reference implementation in Burn tensor operations, which defines its result and runs on every
//! backend, and a fused f32 CPU kernel with a custom backward pass. The tests compare the two.
//!
//! In shapes, `B` is the batch size, `T` the sequence length and `C` the channel count. A mask is 1 at valid positions
//! and 0 at padding.

mod cache;
pub(crate) mod cpu;
mod dft;
mod reference;
#[cfg(test)]
mod tests;

use burn::Tensor;
use burn::tensor::{DType, Device, TensorData, Transaction};

pub use self::cache::WeightCache;
pub use self::cpu::{MemoryRetentionGuard, release_memory};

/// The activation function that is fused into a linear layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Activation {
    None,
    Relu,
    Tanh,
}

/// Per-channel statistics for batch normalization.
#[derive(Clone, Debug)]
pub struct ChannelStatistics {
    /// The mean of each channel, with shape `[C]`.
    pub mean: Tensor<1>,
    /// The biased variance of each channel, with shape `[C]`.
    pub variance: Tensor<1>,
}

/// The default constant that normalization layers add to the variance.
pub(crate) const NORM_EPSILON: f32 = 1e-5;

/// The hyperparameters of one Adam update.
#[derive(Clone, Copy, Debug)]
pub struct AdamStep {
    /// The learning rate, before bias correction.
    pub learning_rate: f64,
    /// The 1-based number of this update, which determines the bias correction.
    pub step_number: u64,
    /// The decoupled weight decay, as in AdamW.
    pub weight_decay: f64,
}

impl AdamStep {
    const BETA1: f32 = 0.9;
    const BETA2: f32 = 0.999;
    const EPSILON: f32 = 1e-8;

    /// Returns the learning rate divided by the bias correction of the first moment.
    fn compute_step_size(self) -> f32 {
        (self.learning_rate / self.compute_bias_correction(Self::BETA1)) as f32
    }

    /// Returns the bias correction factor for the square root of the second moment.
    fn compute_denominator_scale(self) -> f32 {
        self.compute_bias_correction(Self::BETA2).sqrt().recip() as f32
    }

    /// Returns the factor by which weight decay multiplies each weight.
    fn compute_decay_factor(self) -> f32 {
        (1.0 - self.learning_rate * self.weight_decay) as f32
    }

    fn compute_bias_correction(self, beta: f32) -> f64 {
        1.0 - f64::from(beta).powf(self.step_number as f64)
    }
}

/// Returns `activation(x · weight + bias)` over the last axis of `x`. `weight` has shape `[input_dim, output_dim]`.
pub fn apply_linear<const D: usize>(
    x: Tensor<D>,
    weight: Tensor<2>,
    bias: Option<Tensor<1>>,
    activation: Activation,
) -> Tensor<D> {
    dispatch_op!(apply_linear(x, weight, bias, activation))
}

/// Returns `activation(x · weight + bias)`, storing a packed copy of `weight` in `cache` during CPU inference.
/// `cache` must not be used with any other weight.
pub fn apply_cached_linear<const D: usize>(
    x: Tensor<D>,
    weight: Tensor<2>,
    bias: Option<Tensor<1>>,
    activation: Activation,
    cache: &WeightCache,
) -> Tensor<D> {
    if D == 3 && cpu::is_supported(&x) && !x.is_autodiff() && !weight.is_autodiff() {
        cpu::apply_cached_linear(x, weight, bias, activation, cache)
    } else {
        apply_linear(x, weight, bias, activation)
    }
}

/// Returns the exact (erf-based) GELU of `x`.
pub fn apply_gelu(x: Tensor<3>) -> Tensor<3> {
    dispatch_op!(apply_gelu(x))
}

/// Returns `tanh(x + shift)`, where `x` is `[B, T, C]` and `shift` is `[B, C]`.
pub fn apply_shifted_tanh(x: Tensor<3>, shift: Tensor<2>) -> Tensor<3> {
    dispatch_op!(apply_shifted_tanh(x, shift))
}

/// Zeroes each element of `x` with probability `dropout_rate`, and divides the others by `1 - dropout_rate`. `seed`
/// determines the mask.
pub fn apply_dropout<const D: usize>(x: Tensor<D>, dropout_rate: f64, seed: u64) -> Tensor<D> {
    dispatch_op!(apply_dropout(x, dropout_rate, seed))
}

/// Returns `x * scale + skip`, where `x` is `[B or 1, T, C]`, `scale` is `[B, C]` and `skip` is `[B, T, C]`.
pub fn apply_scale_and_skip(x: Tensor<3>, scale: Tensor<2>, skip: Option<Tensor<3>>) -> Tensor<3> {
    dispatch_op!(apply_scale_and_skip(x, scale, skip))
}

/// Returns the sum over time of `x` (`[B, T, C]`) weighted by `weights` (`[B, T]`), with shape `[B, C]`.
pub fn apply_weighted_pooling(x: Tensor<3>, weights: Tensor<2>) -> Tensor<2> {
    dispatch_op!(apply_weighted_pooling(x, weights))
}

/// Returns the dot product, divided by `C`, of each row of `x` (`[B, T, C]`) with the rows at offsets
/// `-radius..=radius`.
///
/// The output is `[B, T, 2 * radius + 1]`, and is zero for offsets outside the sequence. It is not differentiable.
pub fn compute_neighbor_products(x: Tensor<3>, radius: usize) -> Tensor<3> {
    dispatch_op!(compute_neighbor_products(x, radius))
}

/// Convolves `x` (`[B, T, input_dim]`) over time by the DFT algorithm, with zero padding that preserves `T`.
///
/// `weight` is `[kernel_size, input_dim, output_dim]`, and `kernel_size` must be odd. `cache` must not be used with any
/// other weight.
pub fn convolve_sequence(x: Tensor<3>, weight: Tensor<3>, cache: &WeightCache) -> Tensor<3> {
    dispatch_op!(convolve_sequence(x, weight, cache))
}

/// Convolves each channel of `x` (`[B, T, C]`) over time with its column of `weight` (`[kernel_size, C]`), with zero
/// padding that preserves `T`. `kernel_size` must be odd.
pub fn convolve_depthwise(x: Tensor<3>, weight: Tensor<2>) -> Tensor<3> {
    dispatch_op!(convolve_depthwise(x, weight))
}

/// Returns `relu(batch_norm(x) + skip)` for `x` of shape `[B, T, C]`, and the statistics that normalized it:
/// `running_statistics` if given, and otherwise the batch statistics.
pub fn apply_batch_norm_relu(
    x: Tensor<3>,
    [gamma, beta]: [Tensor<1>; 2],
    running_statistics: Option<ChannelStatistics>,
    skip: Option<Tensor<3>>,
) -> (Tensor<3>, ChannelStatistics) {
    dispatch_op!(apply_batch_norm_relu(x, [gamma, beta], running_statistics, skip))
}

/// Returns `layer_norm(x + skip)` over the last axis.
pub fn apply_layer_norm(
    x: Tensor<3>,
    skip: Option<Tensor<3>>,
    [gamma, beta]: [Tensor<1>; 2],
    epsilon: f32,
) -> Tensor<3> {
    dispatch_op!(apply_layer_norm(x, skip, [gamma, beta], epsilon))
}

/// Computes scaled dot-product attention with `head_count` heads.
///
/// `query`, `key`, `value` and the output are `[B, T, C]`. Keys at which `mask` (`[B, T]`) is 0 are ignored.
pub fn compute_attention(
    query: Tensor<3>,
    key: Tensor<3>,
    value: Tensor<3>,
    mask: Tensor<2>,
    head_count: usize,
) -> Tensor<3> {
    dispatch_op!(compute_attention(query, key, value, mask, head_count))
}

/// Runs the recurrence of an LSTM with hidden size `H`, and returns the hidden states (`[B, T, H]`).
///
/// `gates` (`[B, T, 4H]`) is the input projection, in the gate order input, forget, cell, output. `weight` (`[H, 4H]`)
/// is the recurrent weight. The state and the output are zero where `mask` (`[B, T]`) is 0.
pub fn run_lstm(gates: Tensor<3>, weight: Tensor<2>, mask: Tensor<2>, is_reversed: bool) -> Tensor<3> {
    dispatch_op!(run_lstm(gates, weight, mask, is_reversed))
}

/// Applies one AdamW update, as in PyTorch, and returns the new weight and the new first and second `moments`.
/// The tensors must not use autodiff.
pub fn apply_adam_update(
    weight: Tensor<1>,
    gradient: Tensor<1>,
    moments: [Tensor<1>; 2],
    adam_step: AdamStep,
) -> (Tensor<1>, [Tensor<1>; 2]) {
    dispatch_op!(apply_adam_update(weight, gradient, moments, adam_step))
}

/// Builds a tensor of shape `dims` on `device` from a pooled buffer. `fill_values` must write every element, because
/// the buffer may hold stale values.
pub fn build_tensor<const D: usize>(
    dims: [usize; D],
    device: &Device,
    fill_values: impl FnOnce(&mut [f32]),
) -> Tensor<D> {
    let mut bytes = cpu::allocate_floats(dims.iter().product());
    fill_values(bytemuck::cast_slice_mut(&mut bytes));
    Tensor::from_data(TensorData::from_bytes(bytes, dims, DType::F32), device)
}

/// Copies `tensor` to the host, as f32 values in row-major order.
pub fn copy_to_host<const D: usize>(tensor: Tensor<D>) -> Vec<f32> {
    convert_data_to_f32(tensor.into_data())
}

/// Copies each of `tensors` to the host, as f32 values in row-major order, with a single device synchronization.
pub fn copy_batch_to_host<const D: usize>(tensors: impl IntoIterator<Item = Tensor<D>>) -> Vec<Vec<f32>> {
    tensors
        .into_iter()
        .fold(Transaction::default(), Transaction::register)
        .execute()
        .into_iter()
        .map(convert_data_to_f32)
        .collect()
}

fn convert_data_to_f32(tensor_data: TensorData) -> Vec<f32> {
    tensor_data.convert::<f32>().as_slice().expect("`tensor_data` was converted to f32").to_vec()
}

/// Returns true if `device` is the CPU backend that has the fused kernels.
pub fn is_cpu(device: &Device) -> bool {
    *device == Device::flex()
}

/// Runs `task` on a thread that is selected by the type of `device`.
///
/// For the CPU this is a rayon worker, so that each short parallel section does not have to wake the thread pool.
/// For a GPU it is the calling thread, because each thread has its own command queue.
pub fn run_on_device_thread<T: Send>(device: &Device, task: impl FnOnce() -> T + Send) -> T {
    if is_cpu(device) { rayon::scope(|_| task()) } else { task() }
}
