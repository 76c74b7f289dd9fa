use std::collections::BTreeMap;

use drft_base::derive_seed;

use crate::Query;

const RESAMPLE_COUNT: usize = 1000;
/// The number of resampled means in each 2.5% tail.
const TAIL_MEAN_COUNT: usize = RESAMPLE_COUNT / 40;
/// The minimum number of videos for which an interval is computed.
const MIN_VIDEO_COUNT: usize = 5;

#[derive(Clone, Copy, Default)]
struct MeanAccumulator {
    sum: f64,
    query_count: f64,
}

/// Returns a 95% bootstrap confidence interval for the mean of `query_values`, which has one value per query.
///
/// Videos are resampled rather than queries, because the queries of one video are not independent.
/// Returns `None` for fewer than five videos.
pub fn compute_confidence_interval(
    queries: &[Query],
    query_values: impl IntoIterator<Item = f64>,
) -> Option<[f64; 2]> {
    let mut accumulators_by_video: BTreeMap<&str, MeanAccumulator> = BTreeMap::new();
    for (query, query_value) in queries.iter().zip(query_values) {
        let accumulator = accumulators_by_video.entry(&query.video).or_default();
        accumulator.sum += query_value;
        accumulator.query_count += 1.0;
    }
    let video_accumulators: Vec<_> = accumulators_by_video.into_values().collect();
    let video_count = video_accumulators.len();
    if video_count < MIN_VIDEO_COUNT {
        return None;
    }
    let compute_resampled_mean = |resample_index: usize| {
        let mut accumulator = MeanAccumulator::default();
        for sample_index in 0..video_count {
            let random_value = derive_seed(0, (resample_index * video_count + sample_index) as u64);
            let video_accumulator = video_accumulators[random_value as usize % video_count];
            accumulator.sum += video_accumulator.sum;
            accumulator.query_count += video_accumulator.query_count;
        }
        accumulator.sum / accumulator.query_count.max(1.0)
    };
    let mut resampled_means: Vec<_> = (0..RESAMPLE_COUNT).map(compute_resampled_mean).collect();
    resampled_means.sort_by(f64::total_cmp);
    Some([resampled_means[TAIL_MEAN_COUNT], resampled_means[RESAMPLE_COUNT - 1 - TAIL_MEAN_COUNT]])
}
