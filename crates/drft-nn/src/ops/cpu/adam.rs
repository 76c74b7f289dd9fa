//! The Adam update in one pass over the parameters.

use burn::Tensor;
use rayon::prelude::*;

use super::TASK_CHUNK_LEN;
use super::array::CpuArray;
use crate::ops::AdamStep;

pub fn apply_adam_update(
    weight: Tensor<1>,
    gradient: Tensor<1>,
    moments: [Tensor<1>; 2],
    adam_step: AdamStep,
) -> (Tensor<1>, [Tensor<1>; 2]) {
    let step_size = adam_step.compute_step_size();
    let denominator_scale = adam_step.compute_denominator_scale();
    let decay_factor = adam_step.compute_decay_factor();
    let weight = CpuArray::from_tensor(weight);
    // The model still references the old weight, so the new weight overwrites the gradient's buffer.
    let mut output = CpuArray::from_tensor(gradient);
    let mut moments = moments.map(CpuArray::from_tensor);
    let [first_moments, second_moments] =
        moments.each_mut().map(|moment| moment.values_mut().par_chunks_mut(TASK_CHUNK_LEN));
    let tasks = (
        output.values_mut().par_chunks_mut(TASK_CHUNK_LEN),
        weight.par_chunks(TASK_CHUNK_LEN),
        first_moments,
        second_moments,
    );
    tasks.into_par_iter().for_each(|(output, weight, first_moment, second_moment)| {
        simd!(for (((output, weight), first_moment), second_moment) in
            output.iter_mut().zip(weight).zip(first_moment).zip(second_moment)
        {
            let gradient = *output;
            *first_moment =
                flush_subnormal(*first_moment * AdamStep::BETA1 + gradient * (1.0 - AdamStep::BETA1));
            *second_moment = flush_subnormal(
                *second_moment * AdamStep::BETA2 + gradient * gradient * (1.0 - AdamStep::BETA2),
            );
            let denominator = second_moment.sqrt() * denominator_scale + AdamStep::EPSILON;
            *output = weight * decay_factor - *first_moment * step_size / denominator;
        });
    });
    (output.into_tensor(), moments.map(CpuArray::into_tensor))
}

/// Returns 0 if `value` is subnormal. Moments with a zero gradient decay into subnormals, which are slow on many CPUs.
#[inline(always)]
fn flush_subnormal(value: f32) -> f32 {
    if value.abs() < f32::MIN_POSITIVE { 0.0 } else { value }
}
