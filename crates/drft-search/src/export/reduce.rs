//! Reduces the channel count of extracted features by PCA.

use std::path::Path;

use drft_base::Features;
use drft_video::{Pca, WeightFiles};

use crate::error::{Error, Result};
use crate::feature_directory::FeatureFolder;

/// The approximate number of rows of each stream that the PCA is fitted to.
const SAMPLE_ROW_COUNT: usize = 20_000;

/// Fits a PCA with `output_channel_count` components to the features in `input_directory`. Writes the PCA and the
/// projected features to `output_directory`, and returns the number of videos.
pub fn reduce(input_directory: &Path, output_directory: &Path, output_channel_count: usize) -> Result<usize> {
    let mut recipe = drft_data::read_recipe(input_directory)?
        .filter(|recipe| !recipe.weights.contains_key("pca"))
        .ok_or_else(|| Error::InvalidReductionInput { feature_directory: input_directory.into() })?;
    let input_feature_directory = FeatureFolder::open(input_directory, &recipe)?;
    let fingerprints_by_id = input_feature_directory.list_content_hashes()?;
    let read_video_features = |video_id: &str| {
        input_feature_directory.read_video_features(video_id)?.ok_or_else(|| Error::MissingFeatures {
            feature_directory: input_directory.into(),
            video_id: video_id.into(),
        })
    };

    let mut pca = Pca::default();
    let video_stride = fingerprints_by_id.len().div_ceil(SAMPLE_ROW_COUNT).max(1);
    for (stream_index, stream_name) in recipe.streams.iter().enumerate() {
        let mut sampled_values = Vec::new();
        let mut input_channel_count = 0;
        for video_id in fingerprints_by_id.keys().step_by(video_stride) {
            let (_, features) = read_video_features(video_id)?.streams.swap_remove(stream_index);
            let row_stride = features.rows().div_ceil(SAMPLE_ROW_COUNT.div_ceil(fingerprints_by_id.len()));
            sampled_values.extend(
                (0..features.rows()).step_by(row_stride).flat_map(|row_index| features.get_row(row_index)),
            );
            input_channel_count = features.dim();
        }
        let sampled_features = Features::new(sampled_values, input_channel_count)
            .map_err(|cause| Error::InvalidFeatures { feature_directory: input_directory.into(), cause })?;
        pca.fit_components(stream_name, &sampled_features, output_channel_count)?;
    }

    // The output recipe contains the PCA file's hash, and nothing is written to `output_directory` until it is known
    // to have no other recipe. The hash is therefore computed from a temporary file.
    let temporary_path =
        tempfile::NamedTempFile::new().map_err(Error::from_io(&std::env::temp_dir()))?.into_temp_path();
    pca.save(&temporary_path)?;
    let weight_files = WeightFiles {
        network_paths: [("pca".into(), temporary_path.to_path_buf())].into(),
        ..WeightFiles::default()
    };
    weight_files.pin(&mut recipe, &mut |_, _, _| {})?;
    let output_feature_directory = FeatureFolder::open(output_directory, &recipe)?;
    pca.save(&output_directory.join("pca.safetensors"))?;
    for (video_id, fingerprint) in &fingerprints_by_id {
        let mut video_features = read_video_features(video_id)?;
        for (stream_name, features) in &mut video_features.streams {
            *features = pca.project_features(stream_name, features)?;
        }
        output_feature_directory.write_video_features(video_id, fingerprint, &video_features)?;
    }
    output_feature_directory.write_manifest(&mut |_| {})?;
    Ok(fingerprints_by_id.len())
}
