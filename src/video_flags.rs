//! Flags of the subcommands that read video files.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use drft_core::base::{FlowQuantization, Recipe};
use drft_core::{Device, Grounder, Model};
use drft_search::{CancellationToken, Extraction, Options, Shard, TuningRun, attach_text_encoder};
use drft_train::{RunManifest, resolve_model_path};
use drft_video::{NETWORKS, WeightFiles, load_recipe};

use crate::flags::{DeviceFlags, parse_named_path};
use crate::progress::VideoProgress;

const DEFAULT_RECIPE_NAME: &str = "paper";

#[derive(clap::Args)]
#[command(next_help_heading = "Video")]
pub struct NetworkFlags {
    /// The SigLIP checkpoint: a name on the Hugging Face hub, or a directory [default: google/siglip2-base-patch16-224]
    #[arg(id = "pretrained", long = "pretrained", value_name = "NAME|DIR")]
    siglip_checkpoint_path: Option<PathBuf>,
    /// A network's checkpoint: i3d-rgb, i3d-flow, c3d, raft, midas or pca [default: the publisher's, downloaded once]
    #[arg(id = "weights", long = "weights", value_name = "NETWORK=FILE", value_parser = parse_network_path)]
    network_weight_paths: Vec<(String, PathBuf)>,
    /// A directory of checkpoints with their publishers' file names
    #[arg(long = "weights-dir", value_name = "DIR")]
    weights_directory: Option<PathBuf>,
    /// Download checkpoints from this base URL instead of from their publishers
    #[arg(id = "mirror", long = "mirror", value_name = "URL")]
    mirror_url: Option<String>,
    /// Disable all downloads
    #[arg(id = "offline", long = "offline")]
    is_offline: bool,
    /// Write each feature row's middle frame, flow and depth as images in DIR/ID/
    #[arg(long = "pictures", value_name = "DIR")]
    image_directory: Option<PathBuf>,
}

fn parse_network_path(argument: &str) -> Result<(String, PathBuf)> {
    let (network_name, checkpoint_path) = parse_named_path(argument)?;
    ensure!(
        NETWORKS.contains(&network_name.as_str()),
        "unknown network {network_name:?}; expected one of {}",
        NETWORKS.join(", ")
    );
    Ok((network_name, checkpoint_path))
}

impl NetworkFlags {
    fn to_weight_files(&self) -> WeightFiles {
        WeightFiles {
            network_paths: self.network_weight_paths.iter().cloned().collect(),
            search_directory: self.weights_directory.clone(),
            pretrained: self.siglip_checkpoint_path.clone(),
            mirror_url: self.mirror_url.clone(),
            is_offline: self.is_offline,
            cache_directory: None,
        }
    }
}

#[derive(clap::Args)]
pub struct RecipeFlag {
    /// fast, fast-tvl1, paper, paper-c3d, siglip, or a TOML file [default: the recipe of existing output features, or else paper]
    #[arg(id = "recipe", long = "recipe", value_name = "NAME|FILE")]
    recipe_name: Option<String>,
}

impl RecipeFlag {
    /// Returns an extraction on `device`, whose weight files are resolved from `network_flags` and hashed.
    ///
    /// `stored_recipe` applies unless `--recipe` was passed. An empty `stream_names` selects the recipe's own streams.
    pub fn create_extraction(
        &self,
        stored_recipe: Option<Recipe>,
        stream_names: &[String],
        network_flags: &NetworkFlags,
        device: Device,
    ) -> Result<Extraction> {
        let mut recipe = match (&self.recipe_name, stored_recipe) {
            (None, Some(stored_recipe)) => stored_recipe,
            (recipe_name, stored_recipe) => {
                let mut recipe = load_recipe(recipe_name.as_deref().unwrap_or(DEFAULT_RECIPE_NAME))?;
                // Existing features keep their rounding in place of the built-in recipes' rounding.
                if let Some(stored_recipe) = stored_recipe
                    && recipe.flow_quantization == FlowQuantization::Symmetric
                    && stored_recipe.flow_quantization == FlowQuantization::Offset
                {
                    recipe.flow_quantization = FlowQuantization::Offset;
                }
                recipe
            }
        };
        if !stream_names.is_empty() {
            recipe.streams = stream_names.into();
        }
        let weight_files = network_flags.to_weight_files();
        let mut progress = VideoProgress::new_for_extraction();
        weight_files.pin(&mut recipe, &mut |file_name, downloaded_byte_count, file_size_bytes| {
            progress.show_download_progress(file_name, downloaded_byte_count, file_size_bytes);
        })?;
        Ok(Extraction {
            recipe,
            weight_files,
            device,
            shard: Shard::ALL,
            image_directory: network_flags.image_directory.clone(),
            cancellation_token: CancellationToken::default(),
        })
    }
}

/// The flags of the subcommands that index videos.
#[derive(clap::Args)]
pub struct SearchFlags {
    #[command(flatten)]
    pub device_flags: DeviceFlags,
    /// Run the pretrained image tower in f32 instead of int8: slower, and indexed separately
    #[arg(id = "exact", long = "exact", conflicts_with = "int8")]
    should_embed_in_f32: bool,
    /// The text encoder of a model that was trained on word features: a name on the Hugging Face hub, or a directory
    /// [default: the one that the model names]
    #[arg(id = "text_encoder", long = "text-encoder", value_name = "NAME|DIR")]
    text_encoder_path: Option<PathBuf>,
    #[command(flatten)]
    network_flags: NetworkFlags,
}

impl SearchFlags {
    /// Returns the options for `model_path` (a model file, a run directory, or `None` for the pretrained model) on the
    /// GPU at `gpu_index`, or on the CPU.
    pub fn create_options(&self, model_path: Option<&Path>, gpu_index: usize) -> Result<Options> {
        if model_path.is_none() {
            self.reject_image_directory()?;
        }
        let model_path = model_path.map(resolve_model_path).transpose()?;
        let device = self.device_flags.open_device(gpu_index)?;
        Ok(Options { model: model_path, ..self.create_pretrained_options(device) })
    }

    /// Returns the options for the pretrained model on `device`.
    pub fn create_pretrained_options(&self, device: Device) -> Options {
        Options {
            device: Some(device),
            image_directory: self.network_flags.image_directory.clone(),
            weight_files: self.network_flags.to_weight_files(),
            text_encoder: self.text_encoder_path.clone(),
            should_embed_in_f32: self.should_embed_in_f32,
            should_quantize_trained_model: self.device_flags.should_compute_in_int8,
            ..Options::default()
        }
    }

    /// Returns `grounder` with the text encoder that computed its model's word features, if the model has any.
    pub fn attach_text_encoder(&self, grounder: Grounder) -> Result<Grounder> {
        let options = self.create_pretrained_options(grounder.device().clone());
        let mut progress = VideoProgress::new_for_indexing();
        Ok(attach_text_encoder(grounder, &options, &mut |event| progress.show_event(event))?)
    }

    /// Fails if `--pictures` was passed.
    pub fn reject_image_directory(&self) -> Result<()> {
        ensure!(
            self.network_flags.image_directory.is_none(),
            "--pictures writes the input images of a feature recipe's networks, so it requires a MODEL"
        );
        Ok(())
    }
}

/// Returns whether `path` is a model file or a run directory.
pub fn is_model_path(path: &Path) -> bool {
    RunManifest::is_run_directory(path)
        || TuningRun::is_run_directory(path)
        || path.extension().is_some_and(|extension| extension == "safetensors")
        || (path.is_file() && Model::is_model_file(path))
}

/// Splits `paths`, the positional arguments `[MODEL] PATH...`, into the model path and the video paths.
pub fn split_model_and_video_paths(paths: &[PathBuf]) -> Result<(Option<&Path>, &[PathBuf])> {
    match paths.split_first() {
        Some((model_path, video_paths)) if is_model_path(model_path) => {
            ensure!(
                !video_paths.is_empty(),
                "{} is a model; expected video files or directories after it",
                model_path.display()
            );
            Ok((Some(model_path.as_path()), video_paths))
        }
        _ => Ok((None, paths)),
    }
}
