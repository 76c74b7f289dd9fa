//! Fine-tunes the pretrained search on a label file, and retains only the components that increase the
//! cross-validated mIoU.

mod cross_validation;
mod held_out;
mod ridge;
mod run_directory;
mod significance;
#[cfg(test)]
mod tests;
mod trainer;
mod training_set;

use std::collections::BTreeSet;
use std::path::Path;

use drft_base::Recipe;
use drft_core::HeadKind;
use drft_data::Annotations;
use drft_index::Index;
use drft_train::Config;

pub use self::run_directory::TuningRun;
use self::trainer::{AdapterTrainer, NetworkSettings};
use self::training_set::TrainingSet;
use crate::adapter::network::FRAME_STREAM_NAME;
use crate::error::{Error, Result};
use crate::event::{Observer, ProgressEvent, forward_downloads};
use crate::labeled_videos::LabeledVideos;
use crate::library::Library;
use crate::models::SearchModel;
use crate::models::siglip::SiglipLocalizer;
use crate::options::Options;
use crate::tracks::recipe::select_recipe_weights;
use crate::tuned_model::{TunedCard, TunedModel, TuningReport};
use crate::video_resolver::VideoResolver;

/// The fraction of the progress that is attributed to embedding the sentences.
const EMBEDDING_PROGRESS_FRACTION: f64 = 0.2;
/// The maximum time by which a label may exceed its video's duration and be clamped without a warning.
const CLAMP_TOLERANCE_SECONDS: f64 = 1.0;

/// The settings of fine-tuning. Start from `Tuning::default()`.
#[derive(Clone, Debug)]
pub struct Tuning {
    /// The SigLIP checkpoint, the device and the cancellation token. `options.model` is ignored.
    pub options: Options,
    /// `train.seed` determines the folds, and `data.skip_missing` skips the labels of missing or unreadable videos.
    /// The other settings apply to DRFT's network, which is trained only if `recipe` is set.
    pub config: Config,
    /// The recipe of the auxiliary streams, `flow`, `depth` or both, that DRFT's network fuses with the frame
    /// embeddings.
    pub recipe: Option<Recipe>,
}

impl Default for Tuning {
    fn default() -> Self {
        let config =
            Config::load(Self::DEFAULT_CONFIG_NAME).expect("DEFAULT_CONFIG_NAME is a valid built-in config");
        Self { options: Options::default(), config, recipe: None }
    }
}

impl Tuning {
    /// The name of the default built-in config.
    pub const DEFAULT_CONFIG_NAME: &str = "labels";
    /// The minimum number of labels that cross-validation needs.
    pub const MIN_LABEL_COUNT: usize = 5;

    /// Fine-tunes on `labels`, whose videos are under `video_directory` and are indexed if necessary. Writes a
    /// model for [`Options::model`] to `output_path`.
    ///
    /// If [`TuningReport::has_significant_gain`] is false, an existing file at `output_path` is not
    /// overwritten, unless `has_significant_gain` is also false in its report.
    pub fn run(
        &self,
        labels: &Annotations,
        video_directory: &Path,
        output_path: &Path,
        observer: Observer<'_>,
    ) -> Result<TuningReport> {
        self.check_settings()?;
        let labeled_videos = self.open_labeled_videos(labels, video_directory, observer)?;
        let localizer = labeled_videos.library.model.as_siglip()?;
        let mut report_progress = |fraction| -> Result<()> {
            observer(ProgressEvent::TuningProgress { fraction });
            Ok(self.options.cancel.check_cancellation()?)
        };
        let training_set = TrainingSet::load(&labeled_videos, self.config.train.seed, |fraction| {
            report_progress(EMBEDDING_PROGRESS_FRACTION * fraction)
        })?;

        let device = self.options.resolve_device()?;
        let network_settings = localizer.auxiliary_recipe.as_ref().map(|recipe| NetworkSettings {
            stream_names: [FRAME_STREAM_NAME.into()]
                .into_iter()
                .chain(recipe.streams.iter().cloned())
                .collect(),
            config: &self.config,
            device: &device,
        });
        let outcome = AdapterTrainer { training_set: &training_set, network_settings }.train_adapter(
            &mut |fraction| {
                report_progress(EMBEDDING_PROGRESS_FRACTION + (1.0 - EMBEDDING_PROGRESS_FRACTION) * fraction)
            },
        )?;
        report_progress(1.0)?;

        let report = outcome.report;
        if report.has_significant_gain || is_overwritable(output_path) {
            let siglip_files = &localizer.frame_extractor.siglip_files;
            let card = TunedCard {
                siglip_digest: siglip_files.weights_digest.clone(),
                recipe: localizer.auxiliary_recipe.clone().filter(|_| outcome.adapter.network.is_some()),
                weights: outcome.weights,
                report: report.clone(),
                training_content_hashes: Some(if report.has_significant_gain {
                    training_set.content_hashes
                } else {
                    BTreeSet::new()
                }),
            };
            self.options.weight_files.record_location(siglip_files)?;
            TunedModel { card, adapter: outcome.adapter }.save(output_path)?;
        }
        Ok(report)
    }

    /// Returns the number of moments in `labels`, or an error if it is less than
    /// [`MIN_LABEL_COUNT`](Self::MIN_LABEL_COUNT).
    pub fn count_labels(labels: &Annotations) -> Result<usize> {
        let label_count = labels.queries.iter().map(|query| query.windows.len()).sum();
        if label_count < Self::MIN_LABEL_COUNT {
            return Err(Error::InsufficientLabels {
                actual_count: label_count,
                min_count: Self::MIN_LABEL_COUNT,
            });
        }
        Ok(label_count)
    }

    fn check_settings(&self) -> Result<()> {
        let Config { model, train, data, .. } = &self.config;
        if model.head != HeadKind::Dense {
            return Err(Error::DenseHeadRequired);
        }
        let dataset_only_settings = [
            ("train.init", train.initial_model_path.is_some()),
            ("train.encoder", train.encoder_name.is_some()),
            ("data.control", data.control.is_some()),
            ("data.streams", !data.stream_names.is_empty()),
        ];
        if let Some((config_key, _)) = dataset_only_settings.into_iter().find(|&(_, is_set)| is_set) {
            return Err(Error::DatasetOnlySetting { config_key });
        }
        if self
            .recipe
            .iter()
            .flat_map(|recipe| &recipe.streams)
            .any(|stream_name| stream_name == FRAME_STREAM_NAME)
        {
            return Err(Error::AuxiliaryRgbStream);
        }
        Ok(self.config.validate()?)
    }

    /// Indexes the videos of `labels`, and reports the labels that are skipped or clamped.
    fn open_labeled_videos(
        &self,
        labels: &Annotations,
        video_directory: &Path,
        observer: Observer<'_>,
    ) -> Result<LabeledVideos> {
        let mut labels = labels.clone();
        if self.config.data.should_skip_missing {
            remove_missing_videos(&mut labels, video_directory, observer);
        }
        Self::count_labels(&labels)?;
        let labeled_videos = LabeledVideos::open(
            &labels,
            video_directory,
            self.config.data.should_skip_missing,
            |observer| self.create_library(observer),
            observer,
        )?;
        for message in &labeled_videos.labels.drop_messages {
            observer(ProgressEvent::UserMessage(message));
        }
        if let Some((query, span)) = labeled_videos.labels.find_most_clamped_span()
            && span.length() > span.clamp_to_duration(query.duration).length() + CLAMP_TOLERANCE_SECONDS
        {
            observer(ProgressEvent::UserMessage(&format!(
                "labels are clamped to their videos, such as {span} of {}",
                query.video
            )));
        }
        Self::count_labels(&labeled_videos.labels)?;
        Ok(labeled_videos)
    }

    /// Returns an empty library with the pretrained model, and with a track for the auxiliary streams.
    fn create_library(&self, observer: Observer<'_>) -> Result<Library> {
        let index = Index::open(self.options.weight_files.cache_directory.as_deref())?;
        let mut localizer = SiglipLocalizer::load(None, &index, &self.options, observer)?;
        if let Some(mut recipe) = self.recipe.clone() {
            select_recipe_weights(&self.options.weight_files, &recipe)
                .pin(&mut recipe, &mut forward_downloads(observer))?;
            localizer.add_recipe_track(recipe, &index, &self.options)?;
        }
        Ok(Library::from_model(SearchModel::Siglip(localizer.into()), index, self.options.clone()))
    }
}

/// Returns true if `model_path` does not exist, is empty, or contains a model whose
/// `TuningReport::has_significant_gain` is false.
fn is_overwritable(model_path: &Path) -> bool {
    match model_path.metadata() {
        Ok(metadata) if metadata.len() > 0 => TuningReport::from_model_file(model_path)
            .is_ok_and(|report| report.is_some_and(|report| !report.has_significant_gain)),
        Ok(_) => true,
        Err(error) => error.kind() == std::io::ErrorKind::NotFound,
    }
}

/// Removes the labels whose video is not under `video_directory`, and reports them to `observer`.
fn remove_missing_videos(labels: &mut Annotations, video_directory: &Path, observer: Observer<'_>) {
    let resolver = VideoResolver::new(video_directory);
    let is_missing = |video_name: &&str| {
        matches!(resolver.resolve_video_path(video_name), Err(Error::MissingVideo { .. }))
    };
    let missing_video_names: BTreeSet<_> =
        labels.collect_video_ids().into_iter().filter(is_missing).map(String::from).collect();
    if let Some(first_video_name) = missing_video_names.first() {
        let missing_video_count = missing_video_names.len();
        observer(ProgressEvent::UserMessage(&format!(
            "skipped the labels of {missing_video_count} missing videos (first: {first_video_name})"
        )));
    }
    labels.queries.retain(|query| !missing_video_names.contains(&query.video));
}
