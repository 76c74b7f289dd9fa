//! Detects command-line flags that have no effect on the given model or input.
//!
//! A subcommand calls the `check_*` methods that describe its inputs, and then [`FlagChecker::print_warning`].

use std::collections::HashMap;
use std::fmt::Display;

use anyhow::Result;
use clap::ArgMatches;
use clap::parser::ValueSource;
use drft_core::base::Recipe;
use drft_core::{Device, Model};
use drft_search::{Library, Options, TuningReport};

use crate::output;

/// The flags that apply only if videos are decoded and embedded.
const VIDEO_FLAG_NAMES: &[&str] =
    &["--exact", "--pretrained", "--weights", "--weights-dir", "--mirror", "--offline", "--pictures"];
/// The flags that apply only if feature arrays are read.
const ARRAY_FLAG_NAMES: &[&str] = &["--key", "--axes", "--channels-first"];
/// The flags whose effect depends on the kind of model or on its recipe.
const MODEL_DEPENDENT_FLAG_NAMES: &[&str] = &[
    "--int8",
    "--exact",
    "--pictures",
    "--pretrained",
    "--weights",
    "--weights-dir",
    "--mirror",
    "--text-encoder",
];
/// The config keys that fine-tuning reads even if it trains no network.
const MATCHER_CONFIG_KEYS: &[&str] = &["train.seed", "data.skip_missing"];
/// Each shorthand flag, and the config key that it overrides.
const CONFIG_KEY_BY_SHORTHAND_FLAG: [(&str, &str); 3] =
    [("--seed", "train.seed"), ("--epochs", "train.epochs"), ("--control", "data.control")];

/// The components that a model runs on a video.
struct ModelComponents {
    /// True for DRFT trained on a dataset; false for the pretrained model and for a fine-tuned one.
    is_trained_on_dataset: bool,
    /// The names of the networks in the model's recipe. Empty if it has no recipe.
    recipe_network_names: Vec<&'static str>,
    /// Whether the model was trained on precomputed word features.
    has_word_features: bool,
}

impl ModelComponents {
    fn new(is_trained_on_dataset: bool, recipe: Option<&Recipe>) -> Self {
        Self {
            is_trained_on_dataset,
            recipe_network_names: recipe.map(Recipe::networks).unwrap_or_default(),
            has_word_features: false,
        }
    }

    /// Reads the model that `options` selects. Nothing is downloaded.
    fn load(options: &Options) -> Result<Self> {
        let Some(model_path) = &options.model else { return Ok(Self::new(false, None)) };
        let Some(report) = TuningReport::from_model_file(model_path)? else {
            let model = Model::load(model_path, &Device::flex())?;
            let has_word_features = model.card.word_features.is_some();
            return Ok(Self { has_word_features, ..Self::new(true, model.card.recipe.as_ref()) });
        };
        if report.stream_names.iter().all(|stream_name| stream_name == "rgb") {
            return Ok(Self::new(false, None));
        }
        let mut offline_options = options.clone();
        offline_options.weight_files.is_offline = true;
        let library = Library::empty(offline_options, &mut |_| {})?;
        Ok(Self::new(false, library.get_recipe()))
    }
}

/// Collects the flags on the command line that have no effect, each with the reason.
pub struct FlagChecker {
    /// The raw values of each flag on the command line, by its long name with the leading dashes.
    values_by_flag_name: HashMap<String, Vec<String>>,
    unused_flags: Vec<UnusedFlag>,
}

struct UnusedFlag {
    name: String,
    reason: String,
}

impl FlagChecker {
    /// Records the flags of the subcommand in `matches`, which `parser` produced. Default values are excluded.
    pub fn new(parser: &clap::Command, matches: &ArgMatches) -> Self {
        let mut values_by_flag_name = HashMap::new();
        if let Some((subcommand_name, subcommand_matches)) = matches.subcommand() {
            for argument in
                parser.find_subcommand(subcommand_name).into_iter().flat_map(clap::Command::get_arguments)
            {
                let Some(long_name) = argument.get_long() else { continue };
                let argument_id = argument.get_id().as_str();
                if subcommand_matches.value_source(argument_id) == Some(ValueSource::CommandLine) {
                    let raw_values = subcommand_matches.get_raw(argument_id).into_iter().flatten();
                    let values: Vec<_> =
                        raw_values.map(|value| value.to_string_lossy().into_owned()).collect();
                    values_by_flag_name.insert(format!("--{long_name}"), values);
                }
            }
        }
        Self { values_by_flag_name, unused_flags: Vec::new() }
    }

    /// Prints one warning that names every unused flag, if there is any.
    pub fn print_warning(self) {
        let messages: Vec<_> = self
            .unused_flags
            .iter()
            .map(|UnusedFlag { name, reason }| format!("{name} has no effect: {reason}"))
            .collect();
        if !messages.is_empty() {
            output::print_warning(messages.join("; "));
        }
    }

    /// Checks the flags for indexing or searching videos with `options`.
    pub fn check_video_search_flags(&mut self, options: &Options) {
        if !MODEL_DEPENDENT_FLAG_NAMES.iter().any(|flag_name| self.has_flag(flag_name)) {
            return;
        }
        // If the model cannot be loaded, the subcommand reports that error itself.
        if let Ok(components) = ModelComponents::load(options) {
            self.check_model_components(&components);
        }
        if let Some(device) = &options.device {
            self.check_device(device);
        }
    }

    /// Checks the flags of `find` for a search of video files with `options`.
    pub fn check_find_video_flags(&mut self, options: &Options) {
        self.check_video_search_flags(options);
        self.mark_flags_unused(ARRAY_FLAG_NAMES, "it requires --features");
        self.mark_flags_unused(&["--id", "--duration"], "it requires --features");
    }

    /// Checks the flags of `find` for a model that does not score its moments.
    pub fn check_unscored_model_flags(&mut self) {
        self.mark_flags_unused(&["--min-score"], "the model's head produces no scores");
        self.mark_flags_unused(&["--top", "--all"], "the model's head produces one moment per video");
    }

    /// Checks the flags for running a model on `device`, with features from files or from a dataset.
    pub fn check_stored_feature_flags(&mut self, device: &Device) {
        self.mark_flags_unused(VIDEO_FLAG_NAMES, "the input is precomputed features, not videos");
        self.mark_flags_unused(&["--text-encoder"], "no word features need to be computed");
        self.check_device(device);
    }

    /// Exempts the flags that apply to loading a text encoder from subsequent checks.
    pub fn accept_text_encoder_flags(&mut self) {
        self.values_by_flag_name.remove("--text-encoder");
        self.values_by_flag_name.remove("--offline");
    }

    /// Checks the flags for extracting features with the pinned `recipe`.
    pub fn check_extraction_flags(&mut self, recipe: &Recipe) {
        let network_names = recipe.networks();
        self.check_weight_sources(&network_names, network_names.contains(&"siglip"));
    }

    /// Checks the flags of `index --list` and `index --prune`.
    pub fn check_index_maintenance_flags(&mut self) {
        let reason = "--list and --prune apply to the entire index and run no model";
        self.mark_flags_unused(VIDEO_FLAG_NAMES, reason);
        self.mark_flags_unused(&["--device", "--f16", "--int8", "--shard", "--text-encoder"], reason);
    }

    /// Checks the flags of `inspect` for an input that is not a feature file or directory.
    pub fn check_non_feature_input(&mut self) {
        self.mark_flags_unused(ARRAY_FLAG_NAMES, "the input is not a feature file or directory");
    }

    /// Checks the flags of `inspect` for an input that has no annotations.
    pub fn check_non_annotation_input(&mut self) {
        self.mark_flags_unused(
            &["--metadata", "--split"],
            "the input is not an annotation file or a dataset",
        );
    }

    /// Checks the flags of `train` for training on a dataset on `device`.
    pub fn check_dataset_training_flags(&mut self, device: &Device) {
        self.check_stored_feature_flags(device);
        self.mark_flags_unused(&["--recipe"], "a dataset's features are already extracted");
        if !self.has_flag("--seeds") {
            self.mark_flags_unused(&["--split"], "it requires --seeds");
        }
        self.check_config_overrides();
    }

    /// Checks the flags of `train` for fine-tuning on a label table on `device`. `recipe` extracts the auxiliary
    /// streams, and is `None` if there are none.
    pub fn check_fine_tuning_flags(&mut self, recipe: Option<&Recipe>, device: &Device) {
        let mut components = ModelComponents::new(false, recipe);
        if recipe.is_some() {
            // The recipe is not pinned yet, and pinning adds a PCA that --weights names.
            components.recipe_network_names.push("pca");
            let reason = "fine-tuning uses word vectors, not a vocabulary";
            self.mark_keys_unused("--set", reason, |key| key == "features.stem");
        } else {
            let reason = "no network is trained without --streams flow or depth";
            self.mark_flags_unused(&["--epochs", "--config", "--recipe"], reason);
            self.mark_keys_unused("--set", reason, |key| !MATCHER_CONFIG_KEYS.contains(&key));
            self.mark_keys_unused("--streams", "the index always provides this stream", |_| true);
        }
        self.mark_flags_unused(&["--split"], "a label table is scored by cross-validation");
        self.check_model_components(&components);
        self.check_device(device);
        self.check_config_overrides();
    }

    /// Checks for `--set` keys that a shorthand flag overrides.
    pub fn check_config_overrides(&mut self) {
        for (flag_name, overridden_key) in CONFIG_KEY_BY_SHORTHAND_FLAG {
            if self.has_flag(flag_name) {
                self.mark_keys_unused("--set", &format!("{flag_name} overrides it"), |key| {
                    key == overridden_key
                });
            }
        }
    }

    fn check_model_components(&mut self, components: &ModelComponents) {
        let ModelComponents { is_trained_on_dataset, recipe_network_names, has_word_features } = components;
        if !has_word_features {
            self.mark_flags_unused(&["--text-encoder"], "the model was not trained on word features");
        }
        if *is_trained_on_dataset {
            self.mark_flags_unused(
                &["--exact"],
                "it applies only to the pretrained model and fine-tuned models",
            );
        } else {
            self.mark_flags_unused(&["--int8"], "it applies only to a model that was trained on a dataset");
        }
        if recipe_network_names.is_empty() {
            self.mark_flags_unused(&["--pictures"], "the model has no feature recipe");
        }
        let is_siglip_used = !is_trained_on_dataset || recipe_network_names.contains(&"siglip");
        self.check_weight_sources(recipe_network_names, is_siglip_used);
    }

    fn check_device(&mut self, device: &Device) {
        if *device != Device::flex() {
            self.mark_flags_unused(&["--int8", "--exact"], "only --device cpu computes in int8");
        }
    }

    fn check_weight_sources(&mut self, recipe_network_names: &[&str], is_siglip_used: bool) {
        if !is_siglip_used {
            self.mark_flags_unused(&["--pretrained"], "SigLIP is not used");
        }
        self.mark_keys_unused("--weights", "this network is not used", |key| {
            !recipe_network_names.contains(&key)
        });
        if recipe_network_names.iter().all(|&network_name| network_name == "siglip") {
            let reason = "no I3D, C3D, RAFT or MiDaS network is used";
            self.mark_flags_unused(&["--mirror"], reason);
            // The weights directory is also searched for the default SigLIP checkpoint.
            if !is_siglip_used || self.has_flag("--pretrained") {
                self.mark_flags_unused(&["--weights-dir"], reason);
            }
        }
        if self.has_flag("--offline") {
            self.mark_flags_unused(&["--mirror"], "--offline disables downloads");
        }
    }

    fn has_flag(&self, flag_name: &str) -> bool {
        self.values_by_flag_name.contains_key(flag_name)
    }

    /// Records each of `flag_names` that is on the command line as unused, with `reason`.
    fn mark_flags_unused(&mut self, flag_names: &[&str], reason: &str) {
        for &flag_name in flag_names {
            if flag_name == "--weights" {
                self.mark_keys_unused(flag_name, reason, |_| true);
            } else if self.has_flag(flag_name) {
                self.add_unused_flag(flag_name, reason);
            }
        }
    }

    /// Records each `KEY` or `KEY=VALUE` argument of `flag_name` as unused, with `reason`, if `is_unused(KEY)` is
    /// true.
    fn mark_keys_unused(&mut self, flag_name: &str, reason: &str, is_unused: impl Fn(&str) -> bool) {
        let arguments = self.values_by_flag_name.get(flag_name).cloned().unwrap_or_default();
        for argument in &arguments {
            let key = argument.split_once('=').map_or(argument.as_str(), |(key, _)| key).trim();
            if is_unused(key) {
                self.add_unused_flag(format_args!("{flag_name} {key}"), reason);
            }
        }
    }

    /// Records `name` as unused with `reason`, unless `name` is already recorded.
    fn add_unused_flag(&mut self, name: impl Display, reason: &str) {
        let name = name.to_string();
        if self.unused_flags.iter().all(|unused_flag| unused_flag.name != name) {
            self.unused_flags.push(UnusedFlag { name, reason: reason.into() });
        }
    }
}
