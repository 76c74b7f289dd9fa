//! A cache of the transformed or quantized copies of a layer's weight that inference uses.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use burn::Tensor;
use burn::module::{
    Content, Devices, Module, ModuleDisplay, ModuleDisplayDefault, ModuleMapper, ModuleVisitor,
};
use burn::tensor::Device;

use super::dft::SHORT_TILE_LEN;
use crate::ComputePrecision;
use crate::ops::cpu::int8::PackedWeights;

/// With fewer input or output channels than this, the cost of quantization cancels the speedup of the int8 matmul.
const MIN_INT8_CHANNEL_COUNT: usize = 128;

/// Caches a layer's transformed or packed weight between inference calls.
///
/// As a Burn module it has no parameters. Every module operation that can change the layer's weight resets it.
#[derive(Clone)]
pub struct WeightCache {
    precision: ComputePrecision,
    /// Entry 0 is for a convolution with the short DFT tile. Entry 1 is for the long tile, or for a linear layer.
    entries: Arc<[CacheEntry; 2]>,
}

#[derive(Default)]
struct CacheEntry {
    was_requested: AtomicBool,
    transformed_weight: OnceLock<Tensor<3>>,
    packed_weights: OnceLock<Vec<PackedWeights>>,
}

impl WeightCache {
    /// Creates an empty cache for a layer that runs inference in `precision`.
    pub fn new(precision: ComputePrecision) -> Self {
        Self { precision, entries: Arc::default() }
    }

    /// Returns true if `weight`, whose last two axes are `[input_dim, output_dim]`, should be multiplied in int8.
    pub(crate) fn uses_int8_matmul<const D: usize>(&self, weight: &Tensor<D>) -> bool {
        self.precision == ComputePrecision::Int8
            && !weight.is_autodiff()
            && super::cpu::is_supported(weight)
            && weight.dims()[D - 2..].iter().all(|&channel_count| channel_count >= MIN_INT8_CHANNEL_COUNT)
    }

    fn get_entry(&self, tile_len: usize) -> &CacheEntry {
        &self.entries[usize::from(tile_len != SHORT_TILE_LEN)]
    }

    /// Returns `transform_weight(weight)`: a convolution's weight spectrum `Gw`, or a linear layer's packed panels.
    ///
    /// The result is cached only from the second call for `tile_len`, so that a process that runs a single query does
    /// not retain the memory.
    pub(super) fn get_or_transform_weight(
        &self,
        tile_len: usize,
        weight: Tensor<3>,
        transform_weight: impl FnOnce(Tensor<3>) -> Tensor<3>,
    ) -> Tensor<3> {
        let cache_entry = self.get_entry(tile_len);
        if !weight.is_autodiff() && cache_entry.was_requested.swap(true, Ordering::Relaxed) {
            get_or_init_cell_unlocked(&cache_entry.transformed_weight, || transform_weight(weight)).clone()
        } else {
            transform_weight(weight)
        }
    }

    /// Returns the int8 weight matrices for `tile_len`, calling `pack_weights` if they are not cached.
    pub(super) fn get_or_pack_weights(
        &self,
        tile_len: usize,
        pack_weights: impl FnOnce() -> Vec<PackedWeights>,
    ) -> &[PackedWeights] {
        get_or_init_cell_unlocked(&self.get_entry(tile_len).packed_weights, pack_weights).as_slice()
    }
}

/// Returns the value of `cell`, running `create_value` outside its lock if it is empty. Under the lock, a rayon worker
/// inside `create_value` could steal a task that needs the same cell, and deadlock.
fn get_or_init_cell_unlocked<T>(cell: &OnceLock<T>, create_value: impl FnOnce() -> T) -> &T {
    cell.get().unwrap_or_else(|| {
        let value = create_value();
        cell.get_or_init(|| value)
    })
}

impl fmt::Debug for WeightCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WeightCache").field("precision", &self.precision).finish_non_exhaustive()
    }
}

impl Module for WeightCache {
    fn collect_devices(&self, devices: Devices) -> Devices {
        devices
    }
    fn visit<V: ModuleVisitor>(&self, _: &mut V) {}
    fn map<M: ModuleMapper>(self, _: &mut M) -> Self {
        Self::new(self.precision)
    }
    fn fork(self, _: &Device) -> Self {
        Self::new(self.precision)
    }
    fn to_device(self, _: &Device) -> Self {
        Self::new(self.precision)
    }
    fn train(self) -> Self {
        Self::new(self.precision)
    }
    fn valid(&self) -> Self {
        Self::new(self.precision)
    }
    fn materialize(self) -> Self {
        Self::new(self.precision)
    }
}

impl ModuleDisplayDefault for WeightCache {
    fn content(&self, _: Content) -> Option<Content> {
        None
    }
}

impl ModuleDisplay for WeightCache {}
