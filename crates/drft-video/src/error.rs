//! Errors from resolving weights, loading networks and extracting features.

use std::io;
use std::path::{Path, PathBuf};

use drft_base::{FeaturesError, Span};
use drft_nn::hub::DownloadError;

/// A result whose error type defaults to this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An error from resolving weights, loading a network or extracting features.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Error {
    #[error(transparent)]
    Media(#[from] drft_media::Error),
    #[error(transparent)]
    Hub(#[from] drft_nn::hub::Error),
    #[error(transparent)]
    Model(#[from] drft_nn::Error),
    #[error("{}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error("{}: the {stream_name} features at {span} are invalid: {cause}", path.display())]
    InvalidFeatures { path: PathBuf, stream_name: &'static str, span: Span, cause: FeaturesError },

    #[error("the weights for {network_name} are unavailable: {cause}; supply {source_hint}")]
    MissingWeights { network_name: String, cause: Box<WeightsError>, source_hint: String },
    #[error(
        "{}: the features were extracted with different {network_name} weights (expected SHA-256 \
         {expected_hash}, found {actual_hash})",
        path.display()
    )]
    WeightsMismatch { path: PathBuf, network_name: String, expected_hash: String, actual_hash: String },
    #[error("{}: the weights directory does not exist", path.display())]
    MissingWeightsDirectory { path: PathBuf },
    #[error("{}: the checkpoint has no tensor {tensor_name}; expected the architecture of {published_file_name}", path.display())]
    ArchitectureMismatch { path: PathBuf, tensor_name: &'static str, published_file_name: &'static str },
    #[error(
        "{}: {file_name} has SHA-256 {actual_hash}, expected {expected_hash}; delete it to download it again",
        path.display()
    )]
    CorruptSiglipFile {
        path: PathBuf,
        file_name: &'static str,
        expected_hash: &'static str,
        actual_hash: String,
    },
    #[error("{}: {cause}", path.display())]
    InvalidSiglipFile { path: PathBuf, cause: SiglipError },

    #[error("{}: {cause}", path.display())]
    InvalidRecipeFile { path: PathBuf, cause: Box<dyn std::error::Error + Send + Sync> },
    #[error(transparent)]
    Recipe(#[from] RecipeError),

    #[error("the PCA was not fitted to {stream_name} features of {channel_count} channels")]
    PcaNotFitted { stream_name: String, channel_count: usize },
    #[error("the PCA projection of the {stream_name} features is invalid: {cause}")]
    InvalidProjection { stream_name: String, cause: FeaturesError },
}

/// The reason that a recipe cannot be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum RecipeError {
    #[error(
        "recipe {recipe_name:?} is not a file or a built-in recipe (fast, fast-tvl1, paper, paper-c3d or siglip)"
    )]
    UnknownName { recipe_name: String },
    #[error(
        "recipe.streams is {stream_names:?}; expected one or more of rgb, flow and depth, without duplicates"
    )]
    InvalidStreams { stream_names: Vec<String> },
    #[error("recipe.crop is {actual}; expected a multiple of {multiple}")]
    UnalignedCrop { actual: usize, multiple: usize },
    #[error("recipe.window is {actual}, but C3D requires a window of {expected} frames")]
    C3dWindowMismatch { expected: usize, actual: usize },
    #[error("recipe.streams is {stream_names:?}, but SigLIP produces only the rgb stream")]
    UnsupportedSiglipStreams { stream_names: Vec<String> },
    #[error("recipe.crop is {actual}, but this SigLIP checkpoint requires a crop of {expected}")]
    SiglipCropMismatch { expected: usize, actual: usize },
    #[error("recipe.weights has no SHA-256 for {network_name}")]
    MissingHash { network_name: String },
    #[error(
        "weights for {network_name:?} were supplied, but recipe.encoder is {encoder_name:?}; the recipe \
         {matching_recipe_name} uses them"
    )]
    UnusedWeights { network_name: String, encoder_name: &'static str, matching_recipe_name: &'static str },
}

/// The reason that a network's weight file is unavailable.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum WeightsError {
    #[error("file not found: {}", path.display())]
    FileNotFound { path: PathBuf },
    #[error("no weight file was supplied or cached")]
    NotCached,
    #[error("{url} could not be downloaded: {cause}")]
    DownloadFailed { url: String, cause: DownloadError },
    #[error("the download from {url} has SHA-256 {actual_hash}, expected {expected_hash}")]
    ChecksumMismatch { url: String, expected_hash: &'static str, actual_hash: String },
    #[error("the archive from {url} could not be extracted: {cause}")]
    InvalidArchive { url: String, cause: io::Error },
    #[error("the archive from {url} does not contain {file_name}")]
    MissingArchiveEntry { url: String, file_name: &'static str },
    /// The downloaded file is not a valid checkpoint, or could not be stored.
    #[error(transparent)]
    ProcessingFailed(Box<Error>),
}

/// The reason that a file of a SigLIP checkpoint cannot be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum SiglipError {
    #[error(transparent)]
    InvalidJson(#[from] serde_json::Error),
    #[error(transparent)]
    OutOfRange(Box<drft_nn::Error>),
    #[error("model_type is {actual:?}; expected \"siglip\", because drft supports only a fixed resolution")]
    UnsupportedModelType { actual: String },
    #[error("hidden_act is {actual:?}; expected {expected:?}")]
    UnsupportedActivation { expected: &'static str, actual: String },
    #[error("hidden_size = {hidden_size} is not a multiple of num_attention_heads = {head_count}")]
    IndivisibleWidth { hidden_size: usize, head_count: usize },
    #[error("tokenizer error: {message}")]
    TokenizerFailed { message: String },
    #[error("the tokenizer has no token {token}")]
    MissingToken { token: String },
    #[error("the tokenizer produced token id {token_id}, but the model's vocab_size is {vocab_size}")]
    TokenIdOutOfRange { token_id: u32, vocab_size: usize },
}

impl Error {
    /// Returns a function that attaches `path` to an I/O error.
    pub(crate) fn create_io_mapper(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { path: path.into(), cause }
    }

    /// Returns the video's path if the error affects only that video, so that other videos can still be processed.
    pub fn video_path(&self) -> Option<&Path> {
        match self {
            Self::Media(error) => error.video_path(),
            Self::InvalidFeatures { path, .. } => Some(path),
            _ => None,
        }
    }
}

impl From<Error> for WeightsError {
    fn from(error: Error) -> Self {
        Self::ProcessingFailed(Box::new(error))
    }
}

impl SiglipError {
    /// Converts this error into an [`Error::InvalidSiglipFile`] for the file at `path`.
    pub(crate) fn with_path(self, path: &Path) -> Error {
        Error::InvalidSiglipFile { path: path.into(), cause: self }
    }
}
