use drft_base::{Features, Stream, stable_hash};
use rayon::prelude::*;

/// The maximum number of videos from which channel statistics are estimated. It bounds the startup time.
const MAX_SAMPLED_VIDEO_COUNT: usize = 512;
/// The lower bound on a channel's variance, as a fraction of the mean variance. It bounds the scale
/// of a channel whose variance is close to 0.
const MIN_RELATIVE_VARIANCE: f32 = 1e-3;

/// The per-channel statistics of one stream of one video, over time.
struct ChannelStatistics {
    mean: Vec<f32>,
    variance: Vec<f32>,
}

/// Returns `streams` with `mean` and `scale` estimated from a sample of `video_ids`, so that the centered
/// channels have unit variance. `read_features` returns a video's features in the order of `streams`.
pub fn standardize_streams<'a, F: AsRef<[Features]>, E: Send>(
    streams: &[Stream],
    video_ids: impl IntoIterator<Item = &'a str>,
    read_features: impl Fn(&str) -> Result<F, E> + Sync,
) -> Result<Vec<Stream>, E> {
    let mut video_ids: Vec<_> = video_ids.into_iter().collect();
    video_ids.sort_by_cached_key(|video_id| stable_hash(video_id));
    video_ids.truncate(MAX_SAMPLED_VIDEO_COUNT);
    let compute_video_statistics = |video_id: &&str| {
        Ok(read_features(video_id)?.as_ref().iter().map(compute_channel_statistics).collect())
    };
    let statistics_by_video: Vec<Vec<ChannelStatistics>> =
        video_ids.par_iter().map(compute_video_statistics).collect::<Result<_, E>>()?;

    let standardize_stream = |(stream_index, stream): (usize, &Stream)| {
        let means: Vec<_> = statistics_by_video
            .iter()
            .map(|video_statistics| video_statistics[stream_index].mean.as_slice())
            .collect();
        let variances: Vec<_> = statistics_by_video
            .iter()
            .map(|video_statistics| video_statistics[stream_index].variance.as_slice())
            .collect();
        let variance = average_rows(&variances, stream.dim);
        let min_variance = MIN_RELATIVE_VARIANCE * variance.iter().sum::<f32>() / stream.dim as f32;
        let compute_scale =
            |variance: &f32| if min_variance > 0.0 { variance.max(min_variance).sqrt().recip() } else { 1.0 };
        Stream {
            mean: average_rows(&means, stream.dim),
            scale: variance.iter().map(compute_scale).collect(),
            ..stream.clone()
        }
    };
    Ok(streams.iter().enumerate().map(standardize_stream).collect())
}

/// Returns the mean of `values` and, for two or more values, their sample standard deviation.
pub fn compute_mean_and_std(values: &[f64]) -> (f64, Option<f64>) {
    let mean = values.iter().sum::<f64>() / values.len() as f64;
    let sum_of_squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
    (mean, (values.len() > 1).then(|| (sum_of_squares / (values.len() - 1) as f64).sqrt()))
}

fn average_rows(rows: &[&[f32]], dim: usize) -> Vec<f32> {
    (0..dim)
        .map(|channel_index| rows.iter().map(|row| row[channel_index]).sum::<f32>() / rows.len() as f32)
        .collect()
}

fn compute_channel_statistics(features: &Features) -> ChannelStatistics {
    let mean = features.compute_mean(0..features.rows());
    let mut variance = vec![0.0_f32; features.dim()];
    for row in features.values().chunks_exact(features.dim()) {
        for ((variance, value), mean) in variance.iter_mut().zip(row).zip(&mean) {
            *variance += (value - mean).powi(2) / features.rows() as f32;
        }
    }
    ChannelStatistics { mean, variance }
}
