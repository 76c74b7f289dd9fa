//! Splits the (query, window) pairs of an inference call into batches.

/// The maximum number of (query, window) pairs per forward pass, which bounds memory use.
pub(crate) const MAX_BATCH_SIZE: usize = 32;
/// The maximum model width at which each CPU thread runs a separate batch. Up to this width, the
/// scheduling overhead of parallelizing an individual operation exceeds the speedup.
const MAX_BATCH_PARALLEL_WIDTH: usize = 128;

/// The size and parallelism of the batches of one inference call.
pub(crate) struct BatchLayout {
    /// The number of (query, window) pairs per forward pass. At least 1.
    pub batch_size: usize,
    /// The number of forward passes that run concurrently.
    pub parallel_batch_count: usize,
}

impl BatchLayout {
    /// Computes the layout for `pair_count` pairs and a model whose hidden dimension is `model_width`.
    ///
    /// Batch sizes are balanced, because a partial final batch has the same weight-loading cost as a full batch.
    pub fn new(pair_count: usize, model_width: usize, is_cpu: bool) -> Self {
        let is_batch_parallel = is_cpu && model_width <= MAX_BATCH_PARALLEL_WIDTH;
        let parallel_batch_count = if is_batch_parallel { rayon::current_num_threads() } else { 1 };
        let batch_count = pair_count.div_ceil(MAX_BATCH_SIZE).max(1).next_multiple_of(parallel_batch_count);
        Self { batch_size: pair_count.div_ceil(batch_count).max(1), parallel_batch_count }
    }
}
