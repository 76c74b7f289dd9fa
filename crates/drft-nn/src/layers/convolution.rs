use burn::module::Param;
use burn::prelude::*;

use super::Init;
use crate::ops::{self, WeightCache};

/// A 1D convolution over time without a bias, zero-padded to preserve the sequence length.
#[derive(Module, Debug)]
pub struct TemporalConv {
    /// Shape `[kernel_size, input_dim, output_dim]`. Private, because modifying it would leave `cache` stale.
    weight: Param<Tensor<3>>,
    cache: WeightCache,
}

impl TemporalConv {
    /// Creates a convolution with `channel_count` input and output channels. `kernel_size` must be odd.
    pub fn new(channel_count: usize, kernel_size: usize, initializer: &mut Init) -> Self {
        let weight = initializer.create_uniform_parameter(
            [kernel_size, channel_count, channel_count],
            kernel_size * channel_count,
        );
        Self { weight, cache: initializer.create_cache() }
    }

    /// Convolves `x` over time.
    ///
    /// # Shapes
    ///
    /// - `x`: `[batch_size, step_count, channel_count]`
    /// - output: `[batch_size, step_count, channel_count]`
    pub fn forward(&self, x: Tensor<3>) -> Tensor<3> {
        ops::convolve_sequence(x, self.weight.val(), &self.cache)
    }
}
