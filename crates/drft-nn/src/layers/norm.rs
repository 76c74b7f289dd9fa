//! Normalization layers, fused with their skip connections.

use burn::module::{Param, RunningState};
use burn::prelude::*;

use super::{ForwardMode, Init};
use crate::ops::{self, ChannelStatistics};

/// The weight of the current batch in the running statistics.
const BATCH_NORM_MOMENTUM: f64 = 0.1;

/// Batch normalization per channel, followed by an optional skip connection and ReLU.
#[derive(Module, Debug)]
pub struct BatchNormRelu {
    gamma: Param<Tensor<1>>,
    beta: Param<Tensor<1>>,
    running_mean: RunningState<Tensor<1>>,
    running_var: RunningState<Tensor<1>>,
}

impl BatchNormRelu {
    /// Creates a layer for `channel_count` channels.
    pub fn new(channel_count: usize, initializer: &mut Init) -> Self {
        Self {
            gamma: initializer.create_constant_parameter(channel_count, 1.0),
            beta: initializer.create_constant_parameter(channel_count, 0.0),
            running_mean: RunningState::new(Tensor::zeros([channel_count], initializer.device())),
            running_var: RunningState::new(Tensor::ones([channel_count], initializer.device())),
        }
    }

    /// Returns `relu(batch_norm(x) + skip)`. In training mode it also updates the running statistics.
    ///
    /// # Shapes
    ///
    /// - `x`, `skip` and output: `[batch_size, step_count, channel_count]`
    pub fn forward(&self, x: Tensor<3>, skip: Option<Tensor<3>>, mode: &ForwardMode) -> Tensor<3> {
        let [batch_size, step_count, _] = x.dims();
        let running_statistics = (!mode.is_training()).then(|| ChannelStatistics {
            mean: self.running_mean.value(),
            variance: self.running_var.value(),
        });
        let (y, statistics) =
            ops::apply_batch_norm_relu(x, [self.gamma.val(), self.beta.val()], running_statistics, skip);
        if mode.is_training() {
            let row_count = (batch_size * step_count) as f64;
            // PyTorch tracks the unbiased variance.
            let bessel_correction = row_count / (row_count - 1.0).max(1.0);
            update_moving_average(&self.running_mean, statistics.mean);
            update_moving_average(&self.running_var, statistics.variance * bessel_correction);
        }
        y
    }
}

fn update_moving_average(moving_average: &RunningState<Tensor<1>>, batch_statistic: Tensor<1>) {
    moving_average.update(
        (moving_average.value() * (1.0 - BATCH_NORM_MOMENTUM) + batch_statistic * BATCH_NORM_MOMENTUM)
            .detach(),
    );
    // Without `value_sync`, Burn defers this update until the next `update` call, and a checkpoint would omit it.
    moving_average.value_sync();
}

/// A skip connection followed by layer normalization, as in a post-norm transformer.
#[derive(Module, Debug)]
pub struct ResidualLayerNorm {
    gamma: Param<Tensor<1>>,
    beta: Param<Tensor<1>>,
    epsilon: f32,
}

impl ResidualLayerNorm {
    /// Creates a layer for `channel_count` channels.
    pub fn new(channel_count: usize, initializer: &mut Init) -> Self {
        Self {
            gamma: initializer.create_constant_parameter(channel_count, 1.0),
            beta: initializer.create_constant_parameter(channel_count, 0.0),
            epsilon: ops::NORM_EPSILON,
        }
    }

    /// Sets the constant that is added to the variance. The default is 1e-5, as in PyTorch.
    pub fn with_epsilon(self, epsilon: f32) -> Self {
        Self { epsilon, ..self }
    }

    /// Returns `layer_norm(x + skip)`.
    ///
    /// # Shapes
    ///
    /// - `x`, `skip` and output: `[batch_size, step_count, channel_count]`
    pub fn forward(&self, x: Tensor<3>, skip: Tensor<3>) -> Tensor<3> {
        ops::apply_layer_norm(x, Some(skip), [self.gamma.val(), self.beta.val()], self.epsilon)
    }

    /// Returns `layer_norm(x)`, where `x` is `[batch_size, step_count, channel_count]`.
    pub fn forward_without_skip(&self, x: Tensor<3>) -> Tensor<3> {
        ops::apply_layer_norm(x, None, [self.gamma.val(), self.beta.val()], self.epsilon)
    }
}
