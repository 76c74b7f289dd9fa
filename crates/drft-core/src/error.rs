//! The crate's error types.

use std::path::PathBuf;

use drft_base::{FeaturesError, Sampling};
use drft_nn::{Backend, DeviceError, FileError};

/// A `Result` whose error type defaults to [`Error`](enum@Error).
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An error from building, loading, saving or running a model.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Error {
    #[error("{}: {cause}", path.display())]
    FileOperationFailed { path: PathBuf, cause: FileError },
    #[cfg(feature = "lgi")]
    #[error("{}: {cause}", path.display())]
    LgiImportFailed { path: PathBuf, cause: ImportError },
    #[error(transparent)]
    InvalidConfig(#[from] ConfigError),
    #[error("the model has no stream {name:?}; available streams: {}", available_stream_names.join(", "))]
    UnknownStream { name: String, available_stream_names: Vec<String> },
    #[error("missing features for the model's stream {0:?}")]
    MissingStream(String),
    #[error("stream {name} has {actual} channels, but the model was trained on {expected}")]
    ChannelCountMismatch { name: String, expected: usize, actual: usize },
    #[error(transparent)]
    InvalidFeatures(#[from] FeaturesError),
    #[error("the features do not match the model's recipe: they were extracted with {difference}")]
    RecipeMismatch { difference: String },
    #[error("video duration must be a finite number of seconds above 0, got {0}")]
    InvalidDuration(f64),
    #[error("video duration is {duration_seconds} s, but this model supports at most {limit_seconds:.0} s")]
    DurationExceedsLimit { duration_seconds: f64, limit_seconds: f64 },
    #[error("the query {0:?} has no words")]
    EmptyQuery(String),
    #[error("the query is text, but this model expects word embeddings (word_vectors = {dim})")]
    UnexpectedTextQuery { dim: usize },
    #[error("the query is a sequence of word embeddings, but this model expects text")]
    UnexpectedEmbeddingQuery,
    #[error("query embedding has {value_count} values; expected a non-zero multiple of word_vectors = {dim}")]
    InvalidQueryLength { value_count: usize, dim: usize },
    #[error(
        "the model was trained on precomputed word features ({dim} channels), so a new sentence requires the text \
         encoder that computed them: {}",
        encoder_name.as_deref().unwrap_or("the model does not record its name")
    )]
    MissingTextEncoder { dim: usize, encoder_name: Option<String> },
    #[error("the model was not trained on precomputed word features, so it takes no separate text encoder")]
    UnexpectedTextEncoder,
    #[error(
        "the text encoder did not compute the word features on which the model was trained: its relative error on a \
         training sentence is {relative_error:.3}, expected at most {max_relative_error}"
    )]
    TextEncoderMismatch { relative_error: f32, max_relative_error: f32 },
    #[error("the word features have {actual} channels, but the model was trained on {expected}")]
    WordFeatureDimMismatch { expected: usize, actual: usize },
    #[error("the model's output is not finite; the feature values may be outside the training range")]
    NonFiniteOutput,
    #[error("device {backend} is not available: {cause}")]
    DeviceUnavailable { backend: Backend, cause: DeviceError },
}

/// An invalid value, or combination of values, in a model card or a configuration.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum ConfigError {
    /// A setting that `drft-nn` rejected, such as a value outside its range.
    #[error(transparent)]
    InvalidSetting(drft_nn::Error),
    #[error(transparent)]
    InvalidEncoder(#[from] EncoderError),
    #[error("model.width must be even (a multiple of 2), got {width}")]
    WidthNotMultipleOfTwo { width: usize },
    #[error("model.width must be a multiple of {config_key} = {head_count}, got {width}")]
    IndivisibleWidth { width: usize, config_key: &'static str, head_count: usize },
    #[error("model.kernel must be odd, got {kernel_size}")]
    InvalidKernelSize { kernel_size: usize },
    #[error("duplicate stream name {stream_name:?}")]
    DuplicateStream { stream_name: String },
    #[error(
        "stream {stream_name:?}: mean has {mean_length} and scale has {scale_length} values, expected {dim}"
    )]
    StatisticsLengthMismatch { stream_name: String, mean_length: usize, scale_length: usize, dim: usize },
    #[error("the dense and span map heads require features.sampling = \"linear\", got {sampling:?}")]
    UnsupportedSampling { sampling: Sampling },
    #[error("the dense head requires features.segments to be a multiple of {stride}, got {segment_count}")]
    IndivisibleSegmentCount { segment_count: usize, stride: usize },
    #[error(
        "model.outline supports at most {max_segment_count} segments, but features.segments = {segment_count}; \
         set model.outline = false"
    )]
    SegmentCountExceedsLimit { segment_count: usize, max_segment_count: usize },
    #[error("sliding windows require model.head = \"span-map\" or \"dense\"")]
    WindowsWithoutScores,
    #[error("the paper's network requires model.head = \"regression\" or \"dense\", got \"span-map\"")]
    SpanMapHeadInPaperNetwork,
    #[error("anchor stream {anchor_stream_name:?} does not exist; set model.anchor to one of: {}", available_stream_names.join(", "))]
    UnknownAnchor { anchor_stream_name: String, available_stream_names: Vec<String> },
}

/// The reason that an LGI configuration or vocabulary cannot be imported.
#[cfg(feature = "lgi")]
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum ImportError {
    #[error("invalid YAML: {0}")]
    InvalidYaml(yaml_rust2::ScanError),
    #[error("model.{key} must be {expected_value}; only LGI's full model can be imported")]
    UnsupportedAblation { key: &'static str, expected_value: &'static str },
    #[error("{section}.{key} is missing or is not a non-negative integer")]
    MissingInteger { section: &'static str, key: &'static str },
    #[error("train_loader.dataset is missing")]
    MissingDataset,
    #[error("{0}")]
    InvalidArchitecture(Box<Error>),
    #[error("invalid vocabulary file: {0}")]
    InvalidVocabulary(serde_json::Error),
    #[error("the vocabulary has {actual_size} entries, but the checkpoint was trained with {expected_size}")]
    VocabularySizeMismatch { expected_size: usize, actual_size: usize },
    #[error("the vocabulary's token ids must be consecutive in 0..{vocabulary_size}")]
    NonConsecutiveIds { vocabulary_size: usize },
    #[error("found {} conflicting vocabulary files that match the checkpoint's embedding table: {vocabulary_paths:?}", vocabulary_paths.len())]
    AmbiguousVocabulary { vocabulary_paths: Vec<PathBuf> },
    #[error(
        "no vocabulary found; LGI distributes it with its data, as preprocess/query_info/train_info_*.json"
    )]
    VocabularyNotFound,
}

#[cfg(feature = "lgi")]
impl ImportError {
    /// Converts this error into an `Error` that identifies the file or directory at `path`.
    pub(crate) fn with_path(self, path: &std::path::Path) -> Error {
        Error::LgiImportFailed { path: path.into(), cause: self }
    }
}

impl From<drft_nn::Error> for Error {
    fn from(error: drft_nn::Error) -> Self {
        match error {
            drft_nn::Error::FileOperationFailed { path, cause } => Self::FileOperationFailed { path, cause },
            drft_nn::Error::DeviceUnavailable { backend, cause } => {
                Self::DeviceUnavailable { backend, cause }
            }
            setting_error => Self::InvalidConfig(ConfigError::InvalidSetting(setting_error)),
        }
    }
}

/// The reason that a pretrained sentence encoder cannot be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum EncoderError {
    #[error(
        "the sentence encoder must be a BERT model with GELU or a CLIP model with quick GELU, but model_type is \
         {model_type:?} and hidden_act is {hidden_act:?}"
    )]
    UnsupportedArchitecture { model_type: String, hidden_act: String },
    #[error("hidden_size = {hidden_size} is not a multiple of num_attention_heads = {head_count}")]
    IndivisibleWidth { hidden_size: usize, head_count: usize },
    #[error("invalid tokenizer: {cause}")]
    InvalidTokenizer { cause: String },
    #[error("the tokenizer has no {token} token")]
    MissingToken { token: String },
    #[error("failed to tokenize {word:?}: {cause}")]
    TokenizationFailed { word: String, cause: String },
    #[error("the tokenizer produced token id {token_id}, but vocab_size is {vocab_size}")]
    TokenIdOutOfRange { token_id: u32, vocab_size: usize },
    #[error("this model has a pretrained sentence encoder; enable drft-core's `pretrained` feature")]
    FeatureDisabled,
}

impl From<EncoderError> for Error {
    fn from(error: EncoderError) -> Self {
        Self::InvalidConfig(ConfigError::InvalidEncoder(error))
    }
}
