//! Depthwise convolution over time.

use burn::Tensor;
use rayon::prelude::*;

use super::array::CpuArray;
use super::autodiff::run_kernel;
use super::{align_chunk_len, reduce_partial_sums};

pub fn convolve_depthwise(x: Tensor<3>, weight: Tensor<2>) -> Tensor<3> {
    run_kernel([x.into(), weight.into()], None, |[x, weight], _| {
        let y = correlate_sequences(&x, &weight);
        let compute_gradients = move |gradient: CpuArray| {
            let [_, channel_count] = weight.dims();
            let reversed_weight: Vec<f32> = weight.rchunks_exact(channel_count).flatten().copied().collect();
            let weight_grad = compute_weight_gradient(&x, &gradient, weight.len());
            vec![
                correlate_sequences(&gradient, &reversed_weight),
                CpuArray::from_slice(&weight_grad, weight.shape()),
            ]
        };
        (y, compute_gradients)
    })
}

/// Returns the element offsets, into an input sequence and an output sequence of `sequence_len` elements, of the
/// first rows that the tap at `tap_index` connects.
fn compute_tap_offsets(
    tap_index: usize,
    radius: usize,
    channel_count: usize,
    sequence_len: usize,
) -> [usize; 2] {
    [tap_index.saturating_sub(radius), radius.saturating_sub(tap_index)]
        .map(|row_count| (row_count * channel_count).min(sequence_len))
}

/// Cross-correlates each channel of `x` (`[B, T, C]`) with its column of `weight` (`[kernel_size, C]`).
fn correlate_sequences(x: &CpuArray, weight: &[f32]) -> CpuArray {
    let [_, step_count, channel_count] = x.dims();
    let sequence_len = step_count * channel_count;
    let radius = weight.len() / channel_count / 2;
    let mut y = CpuArray::allocate(x.shape());
    let sequences = y.values_mut().par_chunks_mut(sequence_len).zip(x.par_chunks(sequence_len));
    sequences.with_min_len(align_chunk_len(sequence_len) / sequence_len).for_each(|(y, x)| {
        y.fill(0.0);
        simd!(for (tap_index, tap) in weight.chunks_exact(channel_count).enumerate() {
            let [x_offset, y_offset] = compute_tap_offsets(tap_index, radius, channel_count, sequence_len);
            let x_rows = x[x_offset..].chunks_exact(channel_count);
            for (y, x) in y[y_offset..].chunks_exact_mut(channel_count).zip(x_rows) {
                y.iter_mut().zip(x).zip(tap).for_each(|((y, x), tap)| *y += x * tap);
            }
        });
    });
    y
}

/// Returns the `weight_len` values of the weight's gradient, given the input `x` and the output's `gradient`.
fn compute_weight_gradient(x: &CpuArray, gradient: &CpuArray, weight_len: usize) -> Vec<f32> {
    let [_, step_count, channel_count] = x.dims();
    let sequence_len = step_count * channel_count;
    let radius = weight_len / channel_count / 2;
    let sum_chunk = |(x, gradient): (&[f32], &[f32])| {
        let mut sums = vec![0.0; weight_len];
        simd!(for (x, gradient) in x.chunks_exact(sequence_len).zip(gradient.chunks_exact(sequence_len)) {
            for (tap_index, sums) in sums.chunks_exact_mut(channel_count).enumerate() {
                let [x_offset, y_offset] =
                    compute_tap_offsets(tap_index, radius, channel_count, sequence_len);
                let x_rows = x[x_offset..].chunks_exact(channel_count);
                for (gradient, x) in gradient[y_offset..].chunks_exact(channel_count).zip(x_rows) {
                    sums.iter_mut()
                        .zip(x)
                        .zip(gradient)
                        .for_each(|((sum, x), gradient)| *sum += x * gradient);
                }
            }
        });
        sums
    };
    let chunk_len = align_chunk_len(sequence_len);
    reduce_partial_sums(x.par_chunks(chunk_len).zip(gradient.par_chunks(chunk_len)).map(sum_chunk).collect())
}
