//! `drft find --features`: searches one video's precomputed features.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use drft_core::{Error, Grounder, VideoFeatures};
use drft_data::RecipeMerger;
use drft_search::{Answer, CONTROL_MODEL_WARNING};

use crate::flags::{FeatureSelectionFlags, parse_named_path};
use crate::output;

#[derive(clap::Args)]
#[command(next_help_heading = "Features")]
pub struct FeatureFlags {
    /// Search precomputed features instead of videos: one file for each of MODEL's streams
    #[arg(id = "features", long = "features", value_name = "STREAM=FILE", num_args = 1.., requires = "duration", conflicts_with = "image_directory", value_parser = parse_named_path)]
    stream_feature_paths: Vec<(String, PathBuf)>,
    /// The duration of the video from which the features were extracted
    #[arg(
        id = "duration",
        long = "duration",
        value_name = "SECONDS",
        allow_negative_numbers = true,
        requires = "features"
    )]
    duration_seconds: Option<f64>,
    #[command(flatten)]
    selection_flags: FeatureSelectionFlags,
}

impl FeatureFlags {
    /// Returns whether `--features` was omitted.
    pub fn is_empty(&self) -> bool {
        self.stream_feature_paths.is_empty()
    }

    /// Reads the feature files, and returns the answer of `grounder` to each of `queries`.
    pub fn answer_queries(&self, grounder: &Grounder, queries: &[String]) -> Result<Vec<Answer>> {
        let model_card = &grounder.model().card;
        if model_card.control.is_some() {
            output::print_note(CONTROL_MODEL_WARNING);
        }
        let mut video_features = VideoFeatures::new(self.duration_seconds.unwrap_or_default());
        let mut recipe_merger = RecipeMerger::default();
        for (stream_name, feature_path) in &self.stream_feature_paths {
            ensure!(
                video_features.get_stream_features(stream_name).is_none(),
                "stream {stream_name} occurs twice in --features"
            );
            video_features =
                video_features.with_stream(stream_name, self.selection_flags.read_features(feature_path)?);
            recipe_merger.add_stream(stream_name, self.selection_flags.get_stream_path(feature_path))?;
        }
        model_card.check_recipe(recipe_merger.into_recipe().as_ref())?;
        let encoded_video = grounder.encode(&video_features).map_err(|error| self.add_path_context(error))?;
        let model_answers = encoded_video.find_all(queries)?;
        let (_, first_feature_path) = &self.stream_feature_paths[0];
        Ok(queries
            .iter()
            .zip(model_answers)
            .map(|(query, answer)| {
                Answer::from_model(query, first_feature_path, video_features.duration(), answer)
            })
            .collect())
    }

    /// Adds the feature file's path to `error` if it is a channel count mismatch.
    fn add_path_context(&self, error: Error) -> anyhow::Error {
        let Error::ChannelCountMismatch { name: mismatched_stream_name, .. } = &error else {
            return error.into();
        };
        match self.stream_feature_paths.iter().find(|(stream_name, _)| stream_name == mismatched_stream_name)
        {
            Some((_, feature_path)) => anyhow::Error::new(error).context(feature_path.display().to_string()),
            None => error.into(),
        }
    }
}
