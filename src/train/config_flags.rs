//! The flags that select and override a training config.

use std::path::{Path, PathBuf};

use anyhow::Result;
use drft_core::HeadKind;
use drft_core::base::Control;
use drft_train::{Config, RunManifest};

use crate::flags::parse_variant;

#[derive(clap::Args)]
pub struct ConfigFlags {
    /// default, dense, labels, small, paper-charades, paper-activitynet, or a TOML file [default: default; for a table, labels]
    #[arg(id = "config", long = "config", value_name = "NAME|FILE")]
    pub config_name: Option<String>,
    /// Override one setting, such as model.width=128 or data.streams=rgb,flow
    #[arg(id = "overrides", long = "set", value_name = "KEY=VALUE")]
    setting_overrides: Vec<String>,
    /// Short for --set train.seed=N
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Short for --set train.epochs=N
    #[arg(id = "epochs", long = "epochs", value_name = "N")]
    epoch_count: Option<usize>,
    /// Initialize from this model file or run, whose architecture and feature preparation replace the config's
    #[arg(long = "init", value_name = "MODEL")]
    initial_model_path: Option<PathBuf>,
    /// Zero the features, or shuffle each video's rows, to measure the score that dataset bias alone achieves
    #[arg(long, value_name = "zero|shuffle", value_parser = parse_variant::<Control>)]
    control: Option<Control>,
    /// Skip videos that are missing, or whose features are missing or unreadable
    #[arg(id = "skip_missing", long = "skip-missing")]
    should_skip_missing: bool,
}

impl ConfigFlags {
    /// Loads the config for training on a dataset, with the defaults for the head that the flags select.
    pub fn load_dataset_config(&self) -> Result<Config> {
        let head = self.load_config(Config::DEFAULT, HeadKind::SpanMap)?.model.head;
        self.load_config(Config::DEFAULT, head)
    }

    /// Returns `config` or, if `run_directory` has a run with another head, the config with that head's defaults, so that
    /// the command that started the run resumes it.
    pub fn match_stored_head(&self, config: Config, run_directory: &Path) -> Result<Config> {
        match RunManifest::read(run_directory).map(|manifest| manifest.config.model.head) {
            Ok(stored_head) if stored_head != config.model.head => {
                self.load_config(Config::DEFAULT, stored_head)
            }
            _ => Ok(config),
        }
    }

    /// Loads `--config`, or the built-in config `default_config_name`, with the defaults for `head`, and applies the
    /// other flags to it.
    pub fn load_config(&self, default_config_name: &str, head: HeadKind) -> Result<Config> {
        let mut config =
            Config::load_for_head(self.config_name.as_deref().unwrap_or(default_config_name), head)?;
        if let Some(initial_model_path) = &self.initial_model_path {
            config = config.with_initial_model(initial_model_path)?;
        }
        for setting_override in &self.setting_overrides {
            config = config.with(setting_override)?;
        }
        config.train.seed = self.seed.unwrap_or(config.train.seed);
        config.train.epoch_count = self.epoch_count.unwrap_or(config.train.epoch_count);
        config.data.control = self.control.or(config.data.control);
        config.data.should_skip_missing |= self.should_skip_missing;
        Ok(config)
    }
}
