//! `drft attach-recipe`: stores a feature recipe in a model that was trained on published features.

use std::path::PathBuf;

use anyhow::Result;
use drft_core::{Device, Model, VideoFeatures};

use crate::flags::{
    BackendFlag, FeatureSelectionFlags, ModelOutputFlags, parse_named_path, resolve_trained_model_path,
};
use crate::output;
use crate::progress::VideoProgress;
use crate::unused_flags::FlagChecker;
use crate::video_flags::{NetworkFlags, RecipeFlag};

/// Store a feature recipe in a model that was trained on downloaded features, to enable search in video files
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  drft attach-recipe lgi.safetensors 3MSZA.mp4 --features rgb=3MSZA.npy --recipe mine.toml --out new.safetensors"
)]
pub struct AttachRecipeArgs {
    /// A model file or a run directory
    #[arg(value_name = "MODEL")]
    model_path: PathBuf,
    /// The video on which the output of the recipe is compared with --features
    #[arg(value_name = "VIDEO")]
    video_path: PathBuf,
    /// The downloaded features of VIDEO, which the recipe must reproduce: one file for each of the model's streams
    #[arg(id = "features", long = "features", value_name = "STREAM=FILE", num_args = 1.., required = true, value_parser = parse_named_path)]
    stream_feature_paths: Vec<(String, PathBuf)>,
    #[command(flatten)]
    recipe_flag: RecipeFlag,
    #[command(flatten)]
    output_flags: ModelOutputFlags,
    #[command(flatten)]
    selection_flags: FeatureSelectionFlags,
    #[command(flatten)]
    backend_flag: BackendFlag,
    #[command(flatten)]
    network_flags: NetworkFlags,
}

impl AttachRecipeArgs {
    pub fn run(self, mut flag_checker: FlagChecker) -> Result<()> {
        let mut model = Model::load(resolve_trained_model_path(&self.model_path)?, &Device::flex())?;
        let device = self.backend_flag.resolve_backend().device()?;
        let extraction = self.recipe_flag.create_extraction(
            None,
            &model.card.stream_names(),
            &self.network_flags,
            device,
        )?;
        flag_checker.check_extraction_flags(&extraction.recipe);
        flag_checker.print_warning();
        // `attach_recipe` compares only the feature rows, so the duration of 0.0 is unused.
        let mut published_features = VideoFeatures::new(0.0);
        for (stream_name, feature_path) in &self.stream_feature_paths {
            published_features = published_features
                .with_stream(stream_name, self.selection_flags.read_features(feature_path)?);
        }
        let mut progress = VideoProgress::new_for_extraction();
        let stream_agreements = drft_search::attach_recipe(
            &mut model,
            &extraction,
            &self.video_path,
            &published_features,
            &mut |event| progress.show_event(event),
        )?;
        for (stream_name, agreement) in stream_agreements {
            output::print_note(format_args!("{stream_name}: agreement {agreement:.4}"));
        }
        self.output_flags.save_model(&model)
    }
}
