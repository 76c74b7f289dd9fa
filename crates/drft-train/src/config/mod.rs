//! The settings of a training run.

mod loading;
mod unused_settings;

use std::path::{Path, PathBuf};

use drft_core::base::{Control, Preparation, Protocol};
use drft_core::loss::LossConfig;
use drft_core::{Device, HeadKind, Model, ModelConfig};
use drft_nn::check_range;
use serde::{Deserialize, Serialize};

pub use self::unused_settings::UnusedSetting;
use crate::{Result, SettingDifference, resolve_model_path};

/// The number of training queries below which `train.scale_width` halves the width.
const MIN_FULL_WIDTH_QUERY_COUNT: usize = 6000;

/// The settings of a training run. Each field is a section of the TOML file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// The dataset selection settings.
    pub data: DataConfig,
    /// The preprocessing settings of queries and features.
    pub features: Preparation,
    /// The model architecture.
    pub model: ModelConfig,
    /// The loss weights.
    pub loss: LossConfig,
    /// The optimization settings.
    pub train: TrainConfig,
}

/// The dataset selection settings: the `[data]` section.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DataConfig {
    /// The names of the streams to use. An empty list selects all streams of the dataset.
    #[serde(rename = "streams")]
    pub stream_names: Vec<String>,
    /// Whether times outside the video are clamped.
    pub protocol: Protocol,
    /// Whether a dataset without categories is an error. If false, the contrastive loss is disabled instead.
    #[serde(rename = "require_categories")]
    pub should_require_categories: bool,
    /// Whether videos with missing or unreadable features are skipped. If false, they are an error.
    #[serde(rename = "skip_missing")]
    pub should_skip_missing: bool,
    /// Whether the dataset's precomputed word features, if it has any, replace learned word embeddings.
    #[serde(rename = "word_features")]
    pub uses_word_features: bool,
    /// A control condition that zeroes or shuffles the video features.
    pub control: Option<Control>,
}

/// The optimization settings: the `[train]` section.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TrainConfig {
    /// The number of epochs.
    #[serde(rename = "epochs")]
    pub epoch_count: usize,
    /// The minimum number of steps in an epoch. An epoch makes as many passes over the data as this requires.
    #[serde(default, rename = "least_steps")]
    pub min_steps_per_epoch: u64,
    /// The batch size in queries, summed over all ranks.
    #[serde(rename = "batch")]
    pub batch_size: usize,
    /// The number of queries that are sampled together: of one video with the span map head, and otherwise of one
    /// category. 1 gives uniformly random batches.
    #[serde(rename = "group")]
    pub group_size: usize,
    /// Adam's peak learning rate.
    #[serde(rename = "rate")]
    pub learning_rate: f64,
    /// The fraction of the steps over which the learning rate rises linearly from 0.
    #[serde(default, rename = "warm_up")]
    pub warm_up_fraction: f64,
    /// Whether the learning rate decays to 0 on a cosine schedule.
    #[serde(default, rename = "cosine")]
    pub uses_cosine_decay: bool,
    /// AdamW's decoupled weight decay.
    #[serde(default)]
    pub weight_decay: f64,
    /// The time constant of the weights' exponential moving average, as a fraction of the steps. 0 disables averaging.
    #[serde(default, rename = "average")]
    pub averaging_fraction: f64,
    /// The probability of cropping a query's video to a random window that contains its ground-truth span.
    #[serde(default, rename = "crop")]
    pub crop_probability: f64,
    /// Whether `model.width` is halved for a small dataset. Overriding `model.width` disables it.
    #[serde(default, rename = "scale_width")]
    pub should_scale_width: bool,
    /// The random seed for weight initialization, batch sampling and dropout.
    #[serde(default)]
    pub seed: u64,
    /// The model file or run directory that provides the initial weights.
    #[serde(rename = "init")]
    pub initial_model_path: Option<PathBuf>,
    /// A pretrained sentence encoder for the queries: a directory, or a repository name on the Hugging Face hub.
    #[serde(rename = "encoder")]
    pub encoder_name: Option<String>,
}

impl Config {
    /// The name of the default built-in config.
    pub const DEFAULT: &str = "default";

    /// Returns the name of the built-in config whose settings are the defaults for `head`.
    fn select_default_name(head: HeadKind) -> &'static str {
        match head {
            HeadKind::SpanMap => Self::DEFAULT,
            HeadKind::Regression | HeadKind::Dense => "dense",
        }
    }

    /// Sets `train.init` to `model_path`, a model file or run directory, and copies that model's `[model]` and
    /// `[features]` sections.
    pub fn with_initial_model(mut self, model_path: &Path) -> Result<Self> {
        let card = Model::load(resolve_model_path(model_path)?, &Device::flex())?.card;
        self.model = card.config;
        self.features = card.preparation;
        self.train.should_scale_width = false;
        self.train.initial_model_path = Some(model_path.into());
        Ok(self)
    }

    /// Applies `train.scale_width` for a training split of `query_count` queries.
    pub(crate) fn scale_width(&mut self, query_count: usize) {
        let halved_config = ModelConfig { width: self.model.width / 2, ..self.model.clone() };
        if self.train.should_scale_width
            && query_count < MIN_FULL_WIDTH_QUERY_COUNT
            && halved_config.validate().is_ok()
        {
            self.model = halved_config;
        }
    }

    /// Returns an error if a setting is outside its range.
    pub fn validate(&self) -> Result<()> {
        self.model.validate()?;
        self.loss.validate()?;
        check_range("train.epochs", self.train.epoch_count, 1..=100_000)?;
        check_range("train.least_steps", self.train.min_steps_per_epoch, 0..=100_000)?;
        check_range("train.batch", self.train.batch_size, 1..=4096)?;
        check_range("train.group", self.train.group_size, 1..=4096)?;
        check_range("train.rate", self.train.learning_rate, 1e-12..=1e12)?;
        check_range("train.warm_up", self.train.warm_up_fraction, 0.0..=1.0)?;
        check_range("train.weight_decay", self.train.weight_decay, 0.0..=100.0)?;
        check_range("train.average", self.train.averaging_fraction, 0.0..=1.0)?;
        check_range("train.crop", self.train.crop_probability, 0.0..=1.0)?;
        // TOML integers are signed, so `train.seed` cannot exceed `i64::MAX`.
        check_range("train.seed", self.train.seed, 0..=i64::MAX as u64)?;
        Ok(())
    }

    /// Returns the settings in which this stored config differs from `requested_config`.
    pub(crate) fn find_differences(&self, requested_config: &Self) -> Vec<SettingDifference> {
        let stored_sections = self.to_json();
        let requested_sections = requested_config.to_json();
        let mut differences = Vec::new();
        for (section_name, settings) in stored_sections.as_object().into_iter().flatten() {
            for (key, stored_value) in settings.as_object().into_iter().flatten() {
                let requested_value = &requested_sections[section_name][key];
                if stored_value != requested_value {
                    differences.push(SettingDifference {
                        key: format!("{section_name}.{key}"),
                        stored_value: stored_value.to_string(),
                        requested_value: requested_value.to_string(),
                    });
                }
            }
        }
        differences
    }

    fn to_json(&self) -> serde_json::Value {
        serde_json::to_value(self).unwrap_or_default()
    }
}
