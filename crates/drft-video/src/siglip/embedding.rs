//! Batching and normalization that both towers share.

use burn::prelude::*;
use drft_nn::ops;
use rayon::prelude::*;

const GPU_BATCH_SIZE: usize = 32;

/// Returns the L2-normalized embedding of each of `inputs`, computed in batches by `run_tower`.
///
/// On the CPU the batch size is 1, so that an embedding does not depend on the other inputs.
pub(super) fn embed_inputs_in_batches<T: Sync>(
    inputs: &[T],
    device: &Device,
    run_tower: impl Fn(&[T]) -> Tensor<2> + Sync,
) -> Vec<Vec<f32>> {
    let embed_batch = |batch: &[T]| -> Vec<Vec<f32>> {
        let values = ops::copy_to_host(run_tower(batch));
        values.chunks_exact(values.len() / batch.len()).map(l2_normalize).collect()
    };
    if ops::is_cpu(device) {
        ops::run_on_device_thread(device, || inputs.par_chunks(1).flat_map_iter(embed_batch).collect())
    } else {
        inputs.chunks(GPU_BATCH_SIZE).flat_map(embed_batch).collect()
    }
}

/// Returns `vector` divided by its L2 norm. A zero vector is returned unchanged.
pub fn l2_normalize(vector: &[f32]) -> Vec<f32> {
    let norm = vector.iter().map(|value| value * value).sum::<f32>().sqrt().max(f32::MIN_POSITIVE);
    vector.iter().map(|value| value / norm).collect()
}
