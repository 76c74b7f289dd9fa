//! Describes a feature file or directory.

use std::path::Path;

use anyhow::{Result, ensure};
use drft_data::{ArrayOptions, FeatureStore};
use indicatif::{ProgressBar, ProgressFinish, ProgressIterator};
use serde_json::json;

use crate::output::CommandOutput;

/// The number of values of the first video that `describe_features` prints.
const PREVIEW_VALUE_COUNT: usize = 3;

/// Returns the shape and mean of the features at `feature_path`. Reads every value, one video at a time.
pub fn describe_features(feature_path: &Path, options: ArrayOptions) -> Result<CommandOutput> {
    let feature_store = FeatureStore::open_store_or_video_file(feature_path, options)?;
    let video_ids = feature_store.list_video_ids();
    let first_video_id = video_ids[0];
    let first_features = feature_store.read_video_features(first_video_id)?;
    let crop_count = feature_store.read_shape(first_video_id)?.crop_count;
    let channel_count = first_features.dim();
    let preview_values: Vec<_> = first_features.values().iter().take(PREVIEW_VALUE_COUNT).collect();

    let mut total_row_count = 0;
    let mut min_row_count = usize::MAX;
    let mut max_row_count = 0;
    let mut value_sum = 0.0;
    let progress_bar = ProgressBar::new(video_ids.len() as u64).with_finish(ProgressFinish::AndClear);
    for video_id in video_ids.iter().progress_with(progress_bar) {
        let features = feature_store.read_video_features(video_id)?;
        ensure!(
            features.dim() == channel_count,
            "{}: video {video_id} has {} channels, but {first_video_id} has {channel_count}; if time is the last axis, add --channels-first",
            feature_path.display(),
            features.dim()
        );
        value_sum += features.values().iter().map(|&value| f64::from(value)).sum::<f64>();
        total_row_count += features.rows();
        min_row_count = min_row_count.min(features.rows());
        max_row_count = features.rows().max(max_row_count);
    }
    let mean = value_sum / (total_row_count * channel_count) as f64;

    let mut lines = vec![match video_ids.len() {
        1 => format!("one video: {total_row_count} rows of {channel_count} channels"),
        video_count => format!(
            "{video_count} videos: {total_row_count} rows of {channel_count} channels in total, \
             from {min_row_count} to {max_row_count} per video"
        ),
    }];
    lines.push(format!(
        "all values are finite, with mean {mean:.5}; the first values of {first_video_id} are {preview_values:?}"
    ));
    if crop_count > 1 {
        lines.push(format!("each row is the average of {crop_count} crops"));
    }
    let json = json!({
        "videos": video_ids.len(),
        "rows": total_row_count,
        "dim": channel_count,
        "mean": mean,
        "head": preview_values,
        "crops": crop_count,
    });
    Ok(CommandOutput { json, lines })
}
