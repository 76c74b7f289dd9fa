//! Element-wise kernels and weighted pooling.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use burn::Tensor;
use drft_base::derive_seed;
use rayon::prelude::*;
use rten_simd::SimdUnaryOp;
use rten_vecmath::{Erf, Exp, Gelu, Tanh};

use super::array::CpuArray;
use super::autodiff::run_kernel;
use super::linear::backpropagate_activation;
use super::{TASK_CHUNK_LEN, align_chunk_len, compute_dot_product};
use crate::ops::Activation;

pub fn apply_gelu(x: Tensor<3>) -> Tensor<3> {
    run_kernel([x.into()], None, |[mut y], _| {
        let saved_input = y.requires_grad.then(|| y.clone());
        y.values_mut().par_chunks_mut(TASK_CHUNK_LEN).for_each(|y| Gelu {}.map_mut(y));
        let compute_gradients = move |mut gradient: CpuArray| {
            let x = saved_input.expect("the input is saved if it requires a gradient");
            let tasks =
                gradient.values_mut().par_chunks_mut(TASK_CHUNK_LEN).zip(x.par_chunks(TASK_CHUNK_LEN));
            tasks.for_each(|(gradient, x)| {
                let mut erf_values: Vec<_> = x.iter().map(|x| x * FRAC_1_SQRT_2).collect();
                let mut gaussian_values: Vec<_> = erf_values.iter().map(|x| -x * x).collect();
                Erf {}.map_mut(&mut erf_values);
                Exp {}.map_mut(&mut gaussian_values);
                simd!(for (((gradient, x), erf_value), gaussian_value) in
                    gradient.iter_mut().zip(x).zip(erf_values).zip(gaussian_values)
                {
                    *gradient *=
                        0.5 * (1.0 + erf_value + x * gaussian_value * FRAC_1_SQRT_2 * FRAC_2_SQRT_PI);
                });
            });
            vec![gradient]
        };
        (y, compute_gradients)
    })
}

pub fn apply_shifted_tanh(x: Tensor<3>, shift: Tensor<2>) -> Tensor<3> {
    run_kernel([(x + shift.unsqueeze_dim(1)).into()], None, |[mut y], _| {
        y.values_mut().par_chunks_mut(TASK_CHUNK_LEN).for_each(|y| Tanh {}.map_mut(y));
        let saved_output = y.clone();
        let compute_gradients = move |mut gradient| {
            backpropagate_activation(&mut gradient, &saved_output, Activation::Tanh);
            vec![gradient]
        };
        (y, compute_gradients)
    })
}

pub fn apply_dropout<const D: usize>(x: Tensor<D>, dropout_rate: f64, seed: u64) -> Tensor<D> {
    let drop_threshold = (dropout_rate * f64::from(u32::MAX)) as u32;
    let scale = (1.0 - dropout_rate).recip() as f32;
    // The mask is a hash of each element's index, so the backward pass recomputes it instead of storing it.
    let apply_mask = move |mut array: CpuArray| {
        array.values_mut().par_chunks_mut(TASK_CHUNK_LEN).enumerate().for_each(|(chunk_index, values)| {
            let hash_key = derive_seed(seed, chunk_index as u64);
            let index_offset = hash_key as u32;
            let salt = (hash_key >> 32) as u32;
            simd!(for (element_index, value) in values.iter_mut().enumerate() {
                let mut hash =
                    (element_index as u32).wrapping_add(index_offset).wrapping_mul(0x9e37_79b9) ^ salt;
                hash = (hash ^ (hash >> 16)).wrapping_mul(0x85eb_ca6b);
                hash = (hash ^ (hash >> 13)).wrapping_mul(0xc2b2_ae35);
                *value *= if hash < drop_threshold { 0.0 } else { scale };
            });
        });
        array
    };
    run_kernel([x.into()], None, |[x], _| (apply_mask(x), move |gradient| vec![apply_mask(gradient)]))
}

pub fn apply_scale_and_skip(x: Tensor<3>, scale: Tensor<2>, skip: Option<Tensor<3>>) -> Tensor<3> {
    let [input_batch_size, step_count, channel_count] = x.dims();
    let [batch_size, _] = scale.dims();
    // The gradient of a broadcast `x` is a sum over the batch, which the backward pass of Burn's `expand` computes.
    let x = if input_batch_size != batch_size && x.is_autodiff() {
        x.expand([batch_size, step_count, channel_count])
    } else {
        x
    };
    run_kernel([x.into(), scale.into()], skip.map(Into::into), |[x, scale], skip| {
        let has_skip = skip.is_some();
        let sequence_len = step_count * channel_count;
        let mut y = skip.unwrap_or_else(|| CpuArray::allocate(&[batch_size, step_count, channel_count]));
        let tasks = y.values_mut().par_chunks_mut(sequence_len).zip(scale.par_chunks(channel_count));
        tasks.enumerate().for_each(|(batch_index, (y, scale))| {
            let x = &x[batch_index * sequence_len % x.len()..];
            simd!(for (y, x) in y.chunks_exact_mut(channel_count).zip(x.chunks_exact(channel_count)) {
                y.iter_mut()
                    .zip(x)
                    .zip(scale)
                    .for_each(|((y, x), scale)| *y = x * scale + if has_skip { *y } else { 0.0 });
            });
        });
        let compute_gradients = move |gradient: CpuArray| {
            let mut x_grad = CpuArray::allocate(x.shape());
            let mut scale_grad = CpuArray::allocate(scale.shape());
            let tasks = (
                x_grad.values_mut().par_chunks_mut(sequence_len),
                scale_grad.values_mut().par_chunks_mut(channel_count),
                gradient.par_chunks(sequence_len),
                x.par_chunks(sequence_len),
                scale.par_chunks(channel_count),
            );
            tasks.into_par_iter().for_each(|(x_grad, scale_grad, gradient, x, scale)| {
                scale_grad.fill(0.0);
                let rows = x_grad
                    .chunks_exact_mut(channel_count)
                    .zip(gradient.chunks_exact(channel_count))
                    .zip(x.chunks_exact(channel_count));
                simd!(for ((x_grad, gradient), x) in rows {
                    x_grad
                        .iter_mut()
                        .zip(gradient)
                        .zip(scale)
                        .for_each(|((x_grad, gradient), scale)| *x_grad = gradient * scale);
                    scale_grad
                        .iter_mut()
                        .zip(gradient)
                        .zip(x)
                        .for_each(|((scale_grad, gradient), x)| *scale_grad += gradient * x);
                });
            });
            vec![x_grad, scale_grad, gradient]
        };
        (y, compute_gradients)
    })
}

pub fn apply_weighted_pooling(x: Tensor<3>, weights: Tensor<2>) -> Tensor<2> {
    run_kernel([x.into(), weights.into()], None, |[x, weights], _| {
        let [batch_size, step_count, channel_count] = x.dims();
        let sequence_len = step_count * channel_count;
        let sequences_per_task = align_chunk_len(sequence_len) / sequence_len;
        let mut y = CpuArray::allocate(&[batch_size, channel_count]);
        let tasks = (
            y.values_mut().par_chunks_mut(channel_count),
            x.par_chunks(sequence_len),
            weights.par_chunks(step_count),
        );
        tasks.into_par_iter().with_min_len(sequences_per_task).for_each(|(y, x, weights)| {
            y.fill(0.0);
            simd!(for (x, weight) in x.chunks_exact(channel_count).zip(weights) {
                y.iter_mut().zip(x).for_each(|(y, x)| *y += weight * x);
            });
        });
        let compute_gradients = move |gradient: CpuArray| {
            let mut x_grad = CpuArray::allocate(x.shape());
            let mut weights_grad = CpuArray::allocate(weights.shape());
            let tasks = (
                x_grad.values_mut().par_chunks_mut(sequence_len),
                weights_grad.values_mut().par_chunks_mut(step_count),
                gradient.par_chunks(channel_count),
                x.par_chunks(sequence_len),
                weights.par_chunks(step_count),
            );
            tasks.into_par_iter().with_min_len(sequences_per_task).for_each(
                |(x_grad, weights_grad, gradient, x, weights)| {
                    let rows = x_grad.chunks_exact_mut(channel_count).zip(x.chunks_exact(channel_count));
                    simd!(for ((x_grad, x), (weight_grad, weight)) in
                        rows.zip(weights_grad.iter_mut().zip(weights))
                    {
                        x_grad
                            .iter_mut()
                            .zip(gradient)
                            .for_each(|(x_grad, gradient)| *x_grad = weight * gradient);
                        *weight_grad = compute_dot_product(x, gradient);
                    });
                },
            );
            vec![x_grad, weights_grad]
        };
        (y, compute_gradients)
    })
}
