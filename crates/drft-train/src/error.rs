//! The error types of training and evaluation.

use std::fmt;
use std::path::{Path, PathBuf};

/// The result type of this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An error in training or evaluation.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Error {
    #[error(transparent)]
    Model(#[from] drft_core::Error),
    #[error(transparent)]
    Data(#[from] drft_data::Error),
    #[error(transparent)]
    Hub(#[from] drft_nn::hub::Error),
    #[error("{}: {cause}", path.display())]
    Io { path: PathBuf, cause: std::io::Error },

    #[error("{source_description}: {cause}")]
    InvalidConfig { source_description: String, cause: ConfigError },
    #[error("train.encoder = {encoder_name:?} is invalid: {message}")]
    InvalidEncoderName { encoder_name: String, message: String },
    #[error("{key} is set, but it applies only to training on a dataset directory")]
    UnsupportedSetting { key: &'static str },
    #[error(
        "the contrastive loss requires action categories, and the dataset has none. For Charades-STA they are in \
         Charades_v1_train.csv and Charades_v1_test.csv (from the Charades download); for ActivityNet, in \
         activity_net.v1-3.min.json (from activity-net.org). Copy the files to the annotation directory of the \
         download, or list them as `metadata` in dataset.toml. To train without categories, set loss.contrastive=0"
    )]
    MissingCategories,
    #[error("training requires at least 1 query, got 0")]
    EmptyTrainingSet,
    #[error(
        "train.init: tensor {tensor_name} has shape {actual_shape:?}, expected {expected_shape:?}; use the \
         [model] and [features] settings of the initial model"
    )]
    InitialShapeMismatch { tensor_name: String, expected_shape: Vec<usize>, actual_shape: Vec<usize> },
    #[error(
        "train.init: only one of the initial model and the config has model.head = \"span-map\", so they have different networks"
    )]
    InitialArchitectureMismatch,
    #[error(
        "train.init: the features of stream {stream_name} appear to come from another network than those of the \
         initial model: the correlation of their channel means is {correlation:.2}, expected at least \
         {min_correlation}"
    )]
    InitialFeatureMismatch { stream_name: String, correlation: f32, min_correlation: f32 },
    #[error(
        "train.init: the initial model was trained on precomputed word features ({dim} channels), and the dataset has \
         none; add word_features to dataset.toml, or set train.encoder to the encoder that computed them"
    )]
    MissingInitialWordFeatures { dim: usize },
    #[error(
        "the dataset's word features are from {actual}, but the model was trained on those of {expected}"
    )]
    WordFeatureEncoderMismatch { expected: String, actual: String },
    #[error(
        "training diverged in epoch {epoch_number}: the loss is not finite. The last valid checkpoint and models are \
         kept; decrease train.rate, or set features.centre=true"
    )]
    Diverged { epoch_number: usize },

    #[error("an MPI launcher started this process, but it was built without the cargo feature \"mpi\"")]
    MpiUnavailable,
    #[error("MPI is already initialized in this process")]
    MpiAlreadyInitialized,
    #[error(
        "the job has {rank_count} ranks, but a batch has only {batch_size} queries; increase train.batch"
    )]
    RankCountExceedsBatchSize { rank_count: usize, batch_size: usize },
    #[error(
        "rank {rank} resumes at step {completed_step_count}, but rank 0 at step {expected_step_count}; the run \
         directory must be on a file system that all ranks share"
    )]
    CheckpointStepMismatch { rank: usize, completed_step_count: u64, expected_step_count: u64 },

    #[error("{}: another trainer holds the lock on this run directory", path.display())]
    RunLocked { path: PathBuf },
    #[error("{}: the directory is not empty and is not a drft run", path.display())]
    NotARunDirectory { path: PathBuf },
    #[error(
        "{} holds a run with different settings ({}); it was not overwritten",
        path.display(),
        join_differences(differences)
    )]
    ConfigMismatch { path: PathBuf, differences: Vec<SettingDifference> },
    #[error("{} holds a run with different queries or features; it was not overwritten", path.display())]
    DataMismatch { path: PathBuf },
    #[error("{}: the directory is neither a model file nor a run", path.display())]
    InvalidModelPath { path: PathBuf },
    #[error("{}: this run has not finished an epoch yet", path.display())]
    MissingBestModel { path: PathBuf },
    #[error("{}: the run is finished, but this file is missing or empty", path.display())]
    MissingMetrics { path: PathBuf },
    #[error(
        "{}: the run has format version {actual_version}, but the maximum supported version is {max_version}; upgrade drft",
        path.display()
    )]
    UnsupportedRunFormat { path: PathBuf, actual_version: u64, max_version: u64 },
    #[error("{}: {cause}", path.display())]
    InvalidJson { path: PathBuf, cause: serde_json::Error },
}

/// An error in a config file, or in a `section.key=value` override.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum ConfigError {
    #[error("no such file or built-in config; the built-in configs are: {}", available_names.join(", "))]
    NotFound { available_names: Vec<&'static str> },
    #[error("base = {base_name} is not a built-in config; expected one of: {}", available_names.join(", "))]
    UnknownBase { base_name: String, available_names: Vec<&'static str> },
    #[error("expected SECTION.KEY=VALUE")]
    MissingValue,
    #[error("the key has no section; expected {section_name}.{key}")]
    MissingSection { section_name: String, key: String },
    #[error(transparent)]
    InvalidSyntax(Box<toml::de::Error>),
    #[error("{message}")]
    InvalidSetting { message: String },
    #[error(transparent)]
    SerializationFailed(#[from] toml::ser::Error),
}

/// A setting whose value in a stored run differs from the requested value.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SettingDifference {
    /// The setting's name, as `section.key`.
    pub key: String,
    /// The value in the run directory, as JSON.
    pub stored_value: String,
    /// The requested value, as JSON.
    pub requested_value: String,
}

impl fmt::Display for SettingDifference {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}: stored {}, requested {}", self.key, self.stored_value, self.requested_value)
    }
}

fn join_differences(differences: &[SettingDifference]) -> String {
    differences.iter().map(ToString::to_string).collect::<Vec<_>>().join("; ")
}

impl Error {
    pub(crate) fn from_io(path: &Path, cause: std::io::Error) -> Self {
        Self::Io { path: path.into(), cause }
    }

    pub(crate) fn from_json(path: &Path, cause: serde_json::Error) -> Self {
        Self::InvalidJson { path: path.into(), cause }
    }
}

impl From<drft_nn::Error> for Error {
    fn from(error: drft_nn::Error) -> Self {
        Self::Model(error.into())
    }
}
