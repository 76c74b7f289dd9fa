//! Adds a recipe to a model that was trained on published features.

use std::path::Path;

use drft_base::{Features, VideoFeatures};
use drft_core::Model;
use drft_video::{Extractor, compute_agreement};

use super::Extraction;
use crate::error::{Error, Result};
use crate::event::{Observer, forward_downloads};
use crate::video_ids::get_video_id;

/// The minimum agreement of extracted and published features.
/// It is exceeded if only the decoder or resizer differs, but not if the weights, frame rate
/// or window differ.
const MIN_AGREEMENT: f64 = 0.95;

fn get_stream<'a>(features: &'a VideoFeatures, stream_name: &str) -> Result<&'a Features> {
    Ok(features
        .get_stream_features(stream_name)
        .ok_or_else(|| drft_core::Error::MissingStream(stream_name.into()))?)
}

/// Sets the recipe of `model` to that of `extraction`, if it reproduces `published_features` from `video_path`.
/// Returns the [agreement](compute_agreement) of each stream.
pub fn attach_recipe(
    model: &mut Model,
    extraction: &Extraction,
    video_path: &Path,
    published_features: &VideoFeatures,
    observer: Observer<'_>,
) -> Result<Vec<(String, f64)>> {
    for stream in &model.card.streams {
        let actual_channel_count = get_stream(published_features, &stream.name)?.dim();
        if actual_channel_count != stream.dim {
            return Err(drft_core::Error::ChannelCountMismatch {
                name: stream.name.clone(),
                expected: stream.dim,
                actual: actual_channel_count,
            }
            .into());
        }
    }
    let Extraction { recipe, weight_files, device, image_directory, .. } = extraction;
    let extractor = Extractor::load(recipe, weight_files, device, &mut forward_downloads(observer))?;
    let image_directory = image_directory
        .as_ref()
        .map(|image_root_directory| image_root_directory.join(get_video_id(video_path)));
    let extracted_features =
        VideoFeatures::from(extractor.extract(video_path, image_directory.as_deref(), &mut |_, _| {})?);

    let mut agreements_by_stream = Vec::new();
    for stream_name in model.card.stream_names() {
        let actual_features = get_stream(&extracted_features, &stream_name)?;
        let expected_features = get_stream(published_features, &stream_name)?;
        let agreement = compute_agreement(actual_features, expected_features);
        if agreement.is_nan() || agreement < MIN_AGREEMENT {
            return Err(Error::RecipeMismatch {
                video_path: video_path.into(),
                stream_name,
                expected_shape: [expected_features.rows(), expected_features.dim()],
                actual_shape: [actual_features.rows(), actual_features.dim()],
                agreement,
                min_agreement: MIN_AGREEMENT,
            });
        }
        agreements_by_stream.push((stream_name, agreement));
    }
    model.card.recipe = Some(recipe.clone());
    Ok(agreements_by_stream)
}
