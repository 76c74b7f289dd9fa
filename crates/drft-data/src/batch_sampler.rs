use std::collections::BTreeMap;

use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;

use crate::Query;

/// The property that the queries of one group in a batch share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupKey {
    /// The action category, so that the contrastive loss has positive pairs.
    Category,
    /// The video, so that it is encoded once for the whole group.
    Video,
}

/// Samples the batches of one epoch without replacement, as indices into `queries`.
///
/// Each batch consists of groups of up to `group_size` queries with the same `group_key`. An incomplete last batch is
/// dropped.
pub fn sample_batches(
    queries: &[Query],
    batch_size: usize,
    group_key: GroupKey,
    group_size: usize,
    seed: u64,
) -> Vec<Vec<usize>> {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    let mut indices_by_key: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (query_index, query) in queries.iter().enumerate() {
        let key = match group_key {
            GroupKey::Category => query.category.as_deref(),
            GroupKey::Video => Some(query.video.as_str()),
        };
        indices_by_key.entry(key).or_default().push(query_index);
    }
    indices_by_key.values_mut().for_each(|query_indices| query_indices.shuffle(&mut rng));
    let mut query_groups: Vec<_> =
        indices_by_key.values().flat_map(|query_indices| query_indices.chunks(group_size.max(1))).collect();
    query_groups.shuffle(&mut rng);
    query_groups.concat().chunks_exact(batch_size.min(queries.len()).max(1)).map(<[usize]>::to_vec).collect()
}
