//! Fused f32 kernels for Burn's CPU backend, with their backward passes. The parent module documents the parameters.
//!
//! The order of summation depends only on the shapes and the thread count, so results are reproducible bit for bit.

mod adam;
pub mod array;
mod attention;
mod autodiff;
mod cached_linear;
mod convolution;
mod depthwise;
pub mod int8;
mod linear;
mod lstm;
pub mod matmul;
mod memory;
mod neighbors;
mod norm;
mod pointwise;
mod streaming;

pub(super) use self::adam::apply_adam_update;
pub(super) use self::attention::compute_attention;
pub use self::autodiff::is_supported;
pub(super) use self::cached_linear::apply_cached_linear;
pub(super) use self::convolution::convolve_sequence;
pub(super) use self::depthwise::convolve_depthwise;
pub(super) use self::linear::apply_linear;
pub(super) use self::lstm::run_lstm;
pub(super) use self::memory::allocate_floats;
pub use self::memory::{MemoryRetentionGuard, release_memory};
pub(super) use self::neighbors::compute_neighbor_products;
pub(super) use self::norm::{apply_batch_norm_relu, apply_layer_norm};
pub(super) use self::pointwise::{
    apply_dropout, apply_gelu, apply_scale_and_skip, apply_shifted_tanh, apply_weighted_pooling,
};

/// Elements per parallel task, chosen so that a task's data stays in cache.
const TASK_CHUNK_LEN: usize = 32 * 1024;

/// Returns [`TASK_CHUNK_LEN`] rounded up to a multiple of `row_len`, so that no row is split between tasks.
fn align_chunk_len(row_len: usize) -> usize {
    TASK_CHUNK_LEN.next_multiple_of(row_len)
}

/// Returns the element-wise sum of `partial_sums`, added in order.
fn reduce_partial_sums(partial_sums: Vec<Vec<f32>>) -> Vec<f32> {
    let add_vectors = |mut total: Vec<f32>, partial_sum: Vec<f32>| {
        total.iter_mut().zip(partial_sum).for_each(|(total, value)| *total += value);
        total
    };
    partial_sums.into_iter().reduce(add_vectors).unwrap_or_default()
}

/// Returns the dot product of `left` and `right`. It uses 16 accumulators, which fill the widest SIMD vector.
#[inline(always)]
pub fn compute_dot_product(left: &[f32], right: &[f32]) -> f32 {
    let (left_chunks, left_remainder) = left.as_chunks::<16>();
    let (right_chunks, right_remainder) = right.as_chunks::<16>();
    let mut sums = [0.0; 16];
    for (left_chunk, right_chunk) in left_chunks.iter().zip(right_chunks) {
        for lane_index in 0..16 {
            sums[lane_index] += left_chunk[lane_index] * right_chunk[lane_index];
        }
    }
    sums.iter().sum::<f32>()
        + left_remainder
            .iter()
            .zip(right_remainder)
            .map(|(left_value, right_value)| left_value * right_value)
            .sum::<f32>()
}

/// Returns the sum of `values`. It uses 16 accumulators, which fill the widest SIMD vector.
#[inline(always)]
pub fn compute_sum(values: &[f32]) -> f32 {
    let (chunks, remainder) = values.as_chunks::<16>();
    let mut sums = [0.0; 16];
    chunks
        .iter()
        .for_each(|chunk| sums = std::array::from_fn(|lane_index| sums[lane_index] + chunk[lane_index]));
    sums.iter().sum::<f32>() + remainder.iter().sum::<f32>()
}
