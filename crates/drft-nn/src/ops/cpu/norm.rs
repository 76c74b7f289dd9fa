//! Batch and layer normalization, fused with their skip connections.

use burn::Tensor;
use rayon::prelude::*;

use super::array::CpuArray;
use super::autodiff::run_kernel;
use super::linear::{backpropagate_activation, sum_columns};
use super::{align_chunk_len, compute_dot_product, compute_sum, reduce_partial_sums};
use crate::ops::{Activation, ChannelStatistics, NORM_EPSILON};

/// Returns the per-channel sum of `factor * (x - mean)`, or of `(x - mean)²` if `factor` is `None`.
fn sum_centered_products(factor: Option<&CpuArray>, x: &CpuArray, mean: &[f32]) -> Vec<f32> {
    let channel_count = mean.len();
    let chunk_len = align_chunk_len(channel_count);
    let factor_offset = if factor.is_some() { &vec![0.0; channel_count][..] } else { mean };
    let sum_chunk = |(factor, x): (&[f32], &[f32])| {
        let mut sums = vec![0.0; channel_count];
        simd!(for (factor, x) in factor.chunks_exact(channel_count).zip(x.chunks_exact(channel_count)) {
            // Slicing to `channel_count` allows the compiler to elide the bounds checks.
            let sums = &mut sums[..channel_count];
            let factor_offset = &factor_offset[..channel_count];
            let mean = &mean[..channel_count];
            (0..channel_count).for_each(|channel_index| {
                sums[channel_index] += (factor[channel_index] - factor_offset[channel_index])
                    * (x[channel_index] - mean[channel_index]);
            });
        });
        sums
    };
    let chunks = factor.unwrap_or(x).par_chunks(chunk_len).zip(x.par_chunks(chunk_len));
    reduce_partial_sums(chunks.map(sum_chunk).collect())
}

pub fn apply_batch_norm_relu(
    x: Tensor<3>,
    [gamma, beta]: [Tensor<1>; 2],
    running_statistics: Option<ChannelStatistics>,
    skip: Option<Tensor<3>>,
) -> (Tensor<3>, ChannelStatistics) {
    let [batch_size, step_count, channel_count] = x.dims();
    let row_count = (batch_size * step_count) as f32;
    let chunk_len = align_chunk_len(channel_count);
    let uses_batch_statistics = running_statistics.is_none();
    let map_channels = move |compute_value: &dyn Fn(usize) -> f32| {
        CpuArray::from_slice(&(0..channel_count).map(compute_value).collect::<Vec<_>>(), &[channel_count])
    };
    let [mean, variance] = match running_statistics {
        Some(ChannelStatistics { mean, variance }) => [mean, variance].map(CpuArray::from_tensor),
        None => {
            let x = CpuArray::from_tensor(x.clone());
            let sums = sum_columns(&x);
            let mean = map_channels(&|channel_index| sums[channel_index] / row_count);
            let squared_deviations = sum_centered_products(None, &x, &mean);
            [mean, map_channels(&|channel_index| squared_deviations[channel_index] / row_count)]
        }
    };
    let statistics =
        ChannelStatistics { mean: mean.clone().into_tensor(), variance: variance.clone().into_tensor() };
    let y =
        run_kernel([x.into(), gamma.into(), beta.into()], skip.map(Into::into), |[x, gamma, beta], skip| {
            let inverse_std =
                map_channels(&|channel_index| (variance[channel_index] + NORM_EPSILON).sqrt().recip());
            let scale = map_channels(&|channel_index| gamma[channel_index] * inverse_std[channel_index]);
            let mut y = CpuArray::allocate(x.shape());
            let zero_row = vec![0.0; channel_count];
            y.values_mut().par_chunks_mut(chunk_len).enumerate().for_each(|(chunk_index, y)| {
                let x = &x[chunk_index * chunk_len..];
                let skip = skip.as_ref().map(|skip| &skip[chunk_index * chunk_len..]);
                let mean = &mean[..channel_count];
                let scale = &scale[..channel_count];
                let beta = &beta[..channel_count];
                simd!(for (row_index, y) in y.chunks_exact_mut(channel_count).enumerate() {
                    let x = &x[row_index * channel_count..][..channel_count];
                    let skip = &skip.map_or(&zero_row[..], |skip| &skip[row_index * channel_count..])
                        [..channel_count];
                    for channel_index in 0..channel_count {
                        let value = (x[channel_index] - mean[channel_index]) * scale[channel_index]
                            + beta[channel_index]
                            + skip[channel_index];
                        y[channel_index] = if value < 0.0 { 0.0 } else { value };
                    }
                });
            });
            let saved_output = y.clone();
            let compute_gradients = move |mut gradient: CpuArray| {
                backpropagate_activation(&mut gradient, &saved_output, Activation::Relu);
                let beta_grad = sum_columns(&gradient);
                let product_sums = sum_centered_products(Some(&gradient), &x, &mean);
                // Batch statistics depend on every row of `x`; running statistics are constants.
                let row_weight = if uses_batch_statistics { row_count.recip() } else { 0.0 };
                let shift = map_channels(&|channel_index| beta_grad[channel_index] * row_weight);
                let slope = map_channels(&|channel_index| {
                    product_sums[channel_index]
                        * inverse_std[channel_index]
                        * inverse_std[channel_index]
                        * row_weight
                });
                // The gradient overwrites `x` in place.
                let mut x_grad = x;
                let tasks = x_grad.values_mut().par_chunks_mut(chunk_len).zip(gradient.par_chunks(chunk_len));
                tasks.for_each(|(x, gradient)| {
                    let mean = &mean[..channel_count];
                    let scale = &scale[..channel_count];
                    let shift = &shift[..channel_count];
                    let slope = &slope[..channel_count];
                    simd!(for (x, gradient) in
                        x.chunks_exact_mut(channel_count).zip(gradient.chunks_exact(channel_count))
                    {
                        (0..channel_count).for_each(|channel_index| {
                            let centered_value = x[channel_index] - mean[channel_index];
                            x[channel_index] = scale[channel_index]
                                * (gradient[channel_index]
                                    - shift[channel_index]
                                    - slope[channel_index] * centered_value);
                        });
                    });
                });
                let gamma_grad =
                    map_channels(&|channel_index| product_sums[channel_index] * inverse_std[channel_index]);
                vec![x_grad, gamma_grad, beta_grad, gradient]
            };
            (y, compute_gradients)
        });
    (y, statistics)
}

pub fn apply_layer_norm(
    x: Tensor<3>,
    skip: Option<Tensor<3>>,
    [gamma, beta]: [Tensor<1>; 2],
    epsilon: f32,
) -> Tensor<3> {
    run_kernel([x.into(), gamma.into(), beta.into()], skip.map(Into::into), |[x, gamma, beta], skip| {
        // The normalized values, before `gamma` and `beta` are applied, overwrite `x` in place.
        let mut normalized_x = x;
        let channel_count = normalized_x.get_last_axis_len();
        let chunk_len = align_chunk_len(channel_count);
        let mut y = CpuArray::allocate(normalized_x.shape());
        let mut inverse_stds = vec![0.0; normalized_x.len() / channel_count];
        let tasks = (
            normalized_x.values_mut().par_chunks_mut(chunk_len),
            y.values_mut().par_chunks_mut(chunk_len),
            inverse_stds.par_chunks_mut(chunk_len / channel_count),
        );
        tasks.into_par_iter().enumerate().for_each(|(chunk_index, (x, y, inverse_stds))| {
            let gamma = &gamma[..channel_count];
            let beta = &beta[..channel_count];
            let skip = skip.as_ref().map_or(&[][..], |skip| &skip[chunk_index * chunk_len..]);
            simd!(x.iter_mut().zip(skip).for_each(|(value, skip)| *value += skip));
            let rows = x.chunks_exact_mut(channel_count).zip(y.chunks_exact_mut(channel_count));
            simd!(for ((x, y), inverse_std) in rows.zip(inverse_stds) {
                let mean = compute_sum(x) / channel_count as f32;
                x.iter_mut().for_each(|value| *value -= mean);
                *inverse_std = (compute_dot_product(x, x) / channel_count as f32 + epsilon).sqrt().recip();
                x.iter_mut().for_each(|value| *value *= *inverse_std);
                (0..channel_count).for_each(|channel_index| {
                    y[channel_index] = x[channel_index] * gamma[channel_index] + beta[channel_index]
                });
            });
        });
        let compute_gradients = move |mut gradient: CpuArray| {
            let product_sums =
                sum_centered_products(Some(&gradient), &normalized_x, &vec![0.0; channel_count]);
            let gamma_grad = CpuArray::from_slice(&product_sums, &[channel_count]);
            let beta_grad = sum_columns(&gradient);
            let tasks = (
                gradient.values_mut().par_chunks_mut(chunk_len),
                normalized_x.par_chunks(chunk_len),
                inverse_stds.par_chunks(chunk_len / channel_count),
            );
            tasks.into_par_iter().for_each(|(gradient, normalized_x, inverse_stds)| {
                let rows =
                    gradient.chunks_exact_mut(channel_count).zip(normalized_x.chunks_exact(channel_count));
                let gamma = &gamma[..];
                simd!(for ((gradient, normalized_x), inverse_std) in rows.zip(inverse_stds) {
                    gradient.iter_mut().zip(gamma).for_each(|(gradient, gamma)| *gradient *= gamma);
                    let shift = compute_sum(gradient) / channel_count as f32;
                    let slope = compute_dot_product(gradient, normalized_x) / channel_count as f32;
                    gradient.iter_mut().zip(normalized_x).for_each(|(gradient, normalized_x)| {
                        *gradient = inverse_std * (*gradient - shift - slope * normalized_x)
                    });
                });
            });
            vec![gradient.clone(), gamma_grad, beta_grad, gradient]
        };
        (y, compute_gradients)
    })
}
