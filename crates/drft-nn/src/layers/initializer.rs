use burn::module::{Param, ParamId};
use burn::prelude::*;
use drft_base::derive_seed;
use rand::SeedableRng;
use rand::distr::{Distribution, Uniform};
use rand_chacha::ChaCha8Rng;
use rand_distr::StandardNormal;

use crate::ComputePrecision;
use crate::ops::{self, WeightCache};

/// A seeded parameter initializer.
///
/// The values are identical on every backend and independent of other threads. They are sampled lazily on first use,
/// so parameters that a checkpoint overwrites are never sampled.
#[derive(Debug)]
pub struct Init {
    seed: u64,
    parameter_count: u64,
    device: Device,
    precision: ComputePrecision,
}

impl Init {
    /// Creates an initializer for parameters on `device`. Their values depend only on `seed` and their creation order.
    pub fn new(seed: u64, device: &Device) -> Self {
        Self { seed, parameter_count: 0, device: device.clone(), precision: ComputePrecision::Float }
    }

    /// Sets the inference precision of the layers that this initializer creates.
    pub fn with_precision(self, precision: ComputePrecision) -> Self {
        Self { precision, ..self }
    }

    pub(super) fn create_cache(&self) -> WeightCache {
        WeightCache::new(self.precision)
    }

    /// Returns the device on which parameters are allocated.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Creates a parameter that is uniform in `±1/√fan_in`, as in PyTorch's linear, convolution and LSTM layers.
    pub fn create_uniform_parameter<const D: usize>(
        &mut self,
        dims: [usize; D],
        fan_in: usize,
    ) -> Param<Tensor<D>> {
        self.create_bounded_uniform_parameter(dims, (fan_in.max(1) as f32).sqrt().recip())
    }

    /// Creates a parameter that is uniform in `±bound`. `bound` must be positive.
    pub fn create_bounded_uniform_parameter<const D: usize>(
        &mut self,
        dims: [usize; D],
        bound: f32,
    ) -> Param<Tensor<D>> {
        self.create_parameter(dims, Uniform::new(-bound, bound).expect("`bound` must be positive and finite"))
    }

    /// Creates a parameter from the standard normal distribution, as in PyTorch's embedding layer.
    pub fn create_normal_parameter<const D: usize>(&mut self, dims: [usize; D]) -> Param<Tensor<D>> {
        self.create_parameter(dims, StandardNormal)
    }

    /// Creates a parameter of `element_count` elements that all equal `value`.
    pub fn create_constant_parameter(&mut self, element_count: usize, value: f32) -> Param<Tensor<1>> {
        self.create_parameter(
            [element_count],
            Uniform::new_inclusive(value, value).expect("`value` must be finite"),
        )
    }

    fn create_parameter<const D: usize>(
        &mut self,
        dims: [usize; D],
        distribution: impl Distribution<f32> + Send + Sync + 'static,
    ) -> Param<Tensor<D>> {
        self.parameter_count += 1;
        let mut rng = ChaCha8Rng::seed_from_u64(derive_seed(self.seed, self.parameter_count));
        let sample_tensor = move |device: &Device, requires_grad| {
            let fill_values = |values: &mut [f32]| values.fill_with(|| distribution.sample(&mut rng));
            ops::build_tensor(dims, device, fill_values).set_require_grad(requires_grad)
        };
        Param::uninitialized(ParamId::new(), sample_tensor, self.device.clone(), true, dims.into())
    }
}
