use burn::module::Param;
use burn::prelude::*;

use crate::config::ModelConfig;
use crate::nn::{ForwardMode, Init, Linear, ResidualLayerNorm};
use crate::ops;

/// The probability that training skips a block for one batch item.
const STOCHASTIC_DEPTH_RATE: f64 = 0.1;

/// A residual block: a depthwise convolution over time, followed by a feed-forward layer.
#[derive(Module, Debug)]
pub struct ConvolutionBlock {
    /// The depthwise weights, `[kernel_size, C]`.
    kernel: Param<Tensor<2>>,
    norm: ResidualLayerNorm,
    hidden: Linear,
    output: Linear,
}

impl ConvolutionBlock {
    pub fn new(config: &ModelConfig, initializer: &mut Init) -> Self {
        let ModelConfig { width, kernel_size, .. } = *config;
        Self {
            kernel: initializer.create_uniform_parameter([kernel_size, width], kernel_size),
            norm: ResidualLayerNorm::new(width, initializer),
            hidden: Linear::new(width, width, initializer),
            output: Linear::new(width, width, initializer),
        }
    }

    /// Maps `segments`, `[B, T, C]`, to a tensor of the same shape.
    pub fn forward(&self, segments: Tensor<3>, mode: &mut ForwardMode) -> Tensor<3> {
        let convolved_segments = ops::convolve_depthwise(segments.clone(), self.kernel.val());
        let normalized_segments = self.norm.forward(convolved_segments, segments.clone());
        let update = self.output.forward(ops::apply_gelu(self.hidden.forward(normalized_segments)));
        let [batch_size, _, width] = update.dims();
        let scale =
            mode.apply_dropout(Tensor::<2>::ones([batch_size, 1], &update.device()), STOCHASTIC_DEPTH_RATE);
        ops::apply_scale_and_skip(update, scale.expand([batch_size, width]), Some(segments))
    }
}
