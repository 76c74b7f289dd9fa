//! The names of the files in a run directory.

use std::path::{Path, PathBuf};

use crate::{Error, Result};

pub(crate) const MANIFEST_FILE_NAME: &str = "run.json";
pub(crate) const CONFIG_FILE_NAME: &str = "config.toml";
pub(crate) const METRICS_FILE_NAME: &str = "metrics.jsonl";
pub(crate) const LOCK_FILE_NAME: &str = ".lock";
pub(crate) const BEST_MODEL_FILE_NAME: &str = "best.safetensors";
pub(crate) const LAST_MODEL_FILE_NAME: &str = "last.safetensors";
pub(crate) const CHECKPOINT_FILE_NAME: &str = "checkpoint.safetensors";

/// Returns the path of the best model if `model_or_run_path` is a run directory, and `model_or_run_path` itself if it
/// is not a directory.
pub fn resolve_model_path(model_or_run_path: &Path) -> Result<PathBuf> {
    if !model_or_run_path.is_dir() {
        return Ok(model_or_run_path.into());
    }
    let best_model_path = model_or_run_path.join(BEST_MODEL_FILE_NAME);
    if best_model_path.is_file() {
        Ok(best_model_path)
    } else if model_or_run_path.join(MANIFEST_FILE_NAME).is_file() {
        Err(Error::MissingBestModel { path: model_or_run_path.into() })
    } else {
        Err(Error::InvalidModelPath { path: model_or_run_path.into() })
    }
}
