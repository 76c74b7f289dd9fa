//! Reads and writes run directories.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};

use drft_core::base::{TEMPORARY_FILE_PREFIX, open_lock_file, write_atomically};
use drft_core::file::StoragePrecision;
use drft_core::{Device, Model};
use serde::{Deserialize, Serialize};

use crate::run_files::{
    BEST_MODEL_FILE_NAME, CHECKPOINT_FILE_NAME, CONFIG_FILE_NAME, LAST_MODEL_FILE_NAME, LOCK_FILE_NAME,
    MANIFEST_FILE_NAME, METRICS_FILE_NAME,
};
use crate::{Config, EpochMetrics, Error, Result};

const MANIFEST_FORMAT_VERSION: u64 = 1;

/// The manifest of a run directory: the content of `run.json`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunManifest {
    #[serde(rename = "format")]
    format_version: u64,
    /// The config with all defaults and overrides applied.
    pub config: Config,
    /// The path of the dataset when training last ran.
    #[serde(rename = "dataset")]
    pub dataset_path: PathBuf,
    #[serde(rename = "data")]
    query_hash: String,
    /// `None` in runs of drft 0.1.0.
    #[serde(default, rename = "features")]
    feature_hash: Option<String>,
    /// Whether the run uses the splits of a `split` column that `dataset.toml` does not list. False in runs of
    /// drft 0.1.0.
    #[serde(default, rename = "implied_splits")]
    pub(crate) uses_implied_splits: bool,
    /// The number of epochs that were complete when the run was last extended, or 0 if it never was.
    #[serde(default, rename = "earlier_epochs")]
    pub(crate) epoch_count_before_extension: usize,
    /// Whether the last epoch is complete.
    #[serde(rename = "finished")]
    pub is_finished: bool,
}

/// Hashes of the training data, which prevent resuming a run on different data.
pub(crate) struct DataFingerprint {
    /// The hash of the queries, the streams' names and dimensions, and one feature row.
    pub query_hash: String,
    /// The hash of the features of all training and validation videos.
    pub feature_hash: String,
}

impl RunManifest {
    /// Returns whether `run_directory` contains a run manifest.
    pub fn is_run_directory(run_directory: &Path) -> bool {
        run_directory.join(MANIFEST_FILE_NAME).is_file()
    }

    /// Reads the manifest of the run in `run_directory`.
    pub fn read(run_directory: &Path) -> Result<Self> {
        let manifest_path = run_directory.join(MANIFEST_FILE_NAME);
        let manifest_text = drft_data::read_text(&manifest_path)?;
        let manifest_json: serde_json::Value =
            serde_json::from_str(&manifest_text).map_err(|cause| Error::from_json(&manifest_path, cause))?;
        if let Some(actual_version) =
            manifest_json["format"].as_u64().filter(|&version| version > MANIFEST_FORMAT_VERSION)
        {
            return Err(Error::UnsupportedRunFormat {
                path: manifest_path,
                actual_version,
                max_version: MANIFEST_FORMAT_VERSION,
            });
        }
        serde_json::from_value(manifest_json).map_err(|cause| Error::from_json(&manifest_path, cause))
    }

    /// Reads the metrics of the completed epochs of the run in `run_directory`.
    pub fn read_epoch_metrics(run_directory: &Path) -> Result<Vec<EpochMetrics>> {
        let metrics_path = run_directory.join(METRICS_FILE_NAME);
        if !metrics_path.exists() {
            return Ok(Vec::new());
        }
        let metrics_text = drft_data::read_text(&metrics_path)?;
        serde_json::Deserializer::from_str(&metrics_text)
            .into_iter()
            .collect::<Result<_, _>>()
            .map_err(|cause| Error::from_json(&metrics_path, cause))
    }

    /// Returns an error if the config or data of this run, stored in `run_directory`, differs from
    /// `requested_manifest`.
    fn check_compatibility(&self, requested_manifest: &Self, run_directory: &Path) -> Result<()> {
        let differences = self.config.find_differences(&requested_manifest.config);
        if !differences.is_empty() {
            return Err(Error::ConfigMismatch { path: run_directory.into(), differences });
        }
        let has_feature_mismatch =
            self.feature_hash.is_some() && self.feature_hash != requested_manifest.feature_hash;
        if self.query_hash != requested_manifest.query_hash || has_feature_mismatch {
            return Err(Error::DataMismatch { path: run_directory.into() });
        }
        Ok(())
    }
}

/// Exclusive write access to a run directory. The operating system releases the lock when the process exits.
pub(crate) struct RunWriter {
    run_directory: PathBuf,
    pub manifest: RunManifest,
    _lock_file: File,
}

impl RunWriter {
    /// Creates a run in `run_directory` if it is missing or empty; otherwise reopens the run stored there.
    ///
    /// A stored run must match `config` and `fingerprint`, except that a finished run is extended if `config`
    /// has more epochs.
    pub fn open(
        run_directory: &Path,
        config: &Config,
        dataset_path: &Path,
        fingerprint: DataFingerprint,
    ) -> Result<Self> {
        let lock_file = lock_directory(run_directory)?;
        let requested_manifest = RunManifest {
            format_version: MANIFEST_FORMAT_VERSION,
            config: config.clone(),
            // JSON cannot store a path that is not valid UTF-8.
            dataset_path: dataset_path.to_string_lossy().into_owned().into(),
            query_hash: fingerprint.query_hash,
            feature_hash: Some(fingerprint.feature_hash),
            uses_implied_splits: true,
            epoch_count_before_extension: 0,
            is_finished: false,
        };
        let mut manifest = if RunManifest::is_run_directory(run_directory) {
            RunManifest::read(run_directory)?
        } else {
            requested_manifest.clone()
        };
        let is_extended =
            manifest.is_finished && config.train.epoch_count > manifest.config.train.epoch_count;
        if is_extended {
            // Fail before the manifest changes if the last model cannot be loaded.
            Model::load(run_directory.join(LAST_MODEL_FILE_NAME), &Device::flex())?;
            manifest.epoch_count_before_extension = manifest.config.train.epoch_count;
            manifest.config.train.epoch_count = config.train.epoch_count;
            manifest.is_finished = false;
        }
        manifest.check_compatibility(&requested_manifest, run_directory)?;
        manifest.dataset_path = requested_manifest.dataset_path;
        manifest.feature_hash = requested_manifest.feature_hash;

        for file_name in list_file_names(run_directory)? {
            if file_name.starts_with(TEMPORARY_FILE_PREFIX)
                || (is_extended && file_name == CHECKPOINT_FILE_NAME)
            {
                let path = run_directory.join(file_name);
                std::fs::remove_file(&path).map_err(|cause| Error::from_io(&path, cause))?;
            }
        }
        let writer = Self { run_directory: run_directory.into(), manifest, _lock_file: lock_file };
        if !writer.manifest.is_finished {
            writer.write_manifest()?;
            writer.write_config()?;
        }
        Ok(writer)
    }

    /// Saves `model` as the last model, and as the best model if `is_best`; then writes `epoch_metrics`.
    pub fn write_epoch(&self, model: &Model, is_best: bool, epoch_metrics: &[EpochMetrics]) -> Result<()> {
        model.save(self.run_directory.join(LAST_MODEL_FILE_NAME), StoragePrecision::F32)?;
        if is_best {
            model.save(self.run_directory.join(BEST_MODEL_FILE_NAME), StoragePrecision::F32)?;
        }
        let json_lines: Vec<_> =
            epoch_metrics.iter().map(|metrics| format!("{}\n", serde_json::json!(metrics))).collect();
        self.write_file(METRICS_FILE_NAME, &json_lines.concat())
    }

    /// Marks the run as finished in its manifest, then deletes its checkpoint.
    pub fn mark_finished(&mut self) -> Result<()> {
        if !self.manifest.is_finished {
            self.manifest.is_finished = true;
            self.write_manifest()?;
        }
        let checkpoint_path = self.run_directory.join(CHECKPOINT_FILE_NAME);
        if checkpoint_path.exists() {
            std::fs::remove_file(&checkpoint_path)
                .map_err(|cause| Error::from_io(&checkpoint_path, cause))?;
        }
        Ok(())
    }

    fn write_manifest(&self) -> Result<()> {
        let json = serde_json::to_string_pretty(&self.manifest)
            .map_err(|cause| Error::from_json(&self.run_directory.join(MANIFEST_FILE_NAME), cause))?;
        self.write_file(MANIFEST_FILE_NAME, &format!("{json}\n"))
    }

    fn write_config(&self) -> Result<()> {
        let settings = self
            .manifest
            .config
            .to_table()
            .map_err(|cause| Error::InvalidConfig { source_description: CONFIG_FILE_NAME.into(), cause })?;
        // `base` is `paper-charades`, which never changes, whereas a later release may add settings to `default`.
        self.write_file(CONFIG_FILE_NAME, &format!("base = \"paper-charades\"\n\n{settings}"))
    }

    fn write_file(&self, file_name: &str, content: &str) -> Result<()> {
        let path = self.run_directory.join(file_name);
        write_atomically(&path, |file| file.write_all(content.as_bytes()))
            .map_err(|cause| Error::from_io(&path, cause))
    }
}

/// Creates `run_directory` if necessary and locks it. Returns an error if it has non-hidden files but no run manifest.
fn lock_directory(run_directory: &Path) -> Result<File> {
    std::fs::create_dir_all(run_directory).map_err(|cause| Error::from_io(run_directory, cause))?;
    let has_non_hidden_files =
        list_file_names(run_directory)?.iter().any(|file_name| !file_name.starts_with('.'));
    if has_non_hidden_files && !RunManifest::is_run_directory(run_directory) {
        return Err(Error::NotARunDirectory { path: run_directory.into() });
    }
    let lock_file = open_lock_file(&run_directory.join(LOCK_FILE_NAME))
        .map_err(|cause| Error::from_io(run_directory, cause))?;
    match lock_file.try_lock() {
        Ok(()) => Ok(lock_file),
        Err(TryLockError::WouldBlock) => Err(Error::RunLocked { path: run_directory.into() }),
        Err(TryLockError::Error(cause)) => Err(Error::from_io(run_directory, cause)),
    }
}

fn list_file_names(directory: &Path) -> Result<Vec<String>> {
    let mut file_names = Vec::new();
    for entry in std::fs::read_dir(directory).map_err(|cause| Error::from_io(directory, cause))? {
        let entry = entry.map_err(|cause| Error::from_io(directory, cause))?;
        file_names.push(entry.file_name().to_string_lossy().into_owned());
    }
    Ok(file_names)
}
