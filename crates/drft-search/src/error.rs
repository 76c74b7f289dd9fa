use std::io;
use std::path::{Path, PathBuf};

use drft_base::Span;

/// The result of indexing, extraction, search or fine-tuning.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure of indexing, extraction, search or fine-tuning.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Error {
    #[error(transparent)]
    Media(#[from] drft_media::Error),
    #[error(transparent)]
    Video(drft_video::Error),
    #[error(transparent)]
    Index(#[from] drft_index::Error),
    #[error(transparent)]
    Model(#[from] drft_core::Error),
    #[error(transparent)]
    Data(#[from] drft_data::Error),
    #[cfg(feature = "finetune")]
    #[error(transparent)]
    Training(Box<drft_train::Error>),
    #[error("{}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error("the operation was cancelled")]
    Cancelled,

    #[error("there are no video files in {}", join_paths(searched_paths))]
    EmptyVideoList { searched_paths: Vec<PathBuf> },
    #[error("no video could be read:\n- {}", error_messages.join("\n- "))]
    AllVideosUnreadable { error_messages: Vec<String> },
    #[error("{}: the file changed while it was being read; another process may be writing it", video_path.display())]
    VideoChanged { video_path: PathBuf },
    #[error("{}: the embedding of the frame at {time_seconds:.1} s is not finite", video_path.display())]
    NonFiniteEmbedding { video_path: PathBuf, time_seconds: f64 },
    #[error("{}: the video is not in the library", video_path.display())]
    UnindexedVideo { video_path: PathBuf },
    #[error("{}: the video's index entry was deleted or is corrupt; run the command again to rebuild it", video_path.display())]
    MissingIndexEntry { video_path: PathBuf },
    #[error("{}: the video has no frames from {span}", video_path.display())]
    EmptySpan { video_path: PathBuf, span: Span },
    #[error("{}: {cause}", video_path.display())]
    UnencodableVideo { video_path: PathBuf, cause: Box<drft_core::Error> },
    #[error("the model has no recipe for extracting its features from videos")]
    MissingRecipe,
    #[error(
        "the model was trained on precomputed word features, so a new sentence requires the text encoder that computed \
         them: {cause}"
    )]
    TextEncoderUnavailable { cause: Box<drft_nn::hub::Error> },
    #[error("only the pretrained model and fine-tuned models support search by example")]
    ExamplesUnsupported,
    #[error(
        "the example has {actual_count} channels, expected {expected_count}; it was embedded by a different model"
    )]
    ExampleChannelCountMismatch { expected_count: usize, actual_count: usize },
    #[error(
        "{}: invalid header: dim = {channel_count} (expected 1..=65536), siglip = {siglip_digest:?} (expected hexadecimal SHA-256)",
        model_path.display()
    )]
    InvalidTunedHeader { model_path: PathBuf, channel_count: usize, siglip_digest: String },
    #[error(
        "the fine-tuned model has embeddings of {actual_count} channels, but its SigLIP checkpoint has {expected_count}"
    )]
    TunedChannelCountMismatch { expected_count: usize, actual_count: usize },

    #[error("{}: {conflict}", directory.display())]
    DirectoryInUse { directory: PathBuf, conflict: DirectoryConflict },
    #[error("{}: video id {video_id:?} is already used in {}; rename the file", video_path.display(), output_directory.display())]
    VideoIdInUse { video_path: PathBuf, video_id: String, output_directory: PathBuf },
    #[error(
        "{}: video id {video_id:?} was extracted from another file with different content; rename this file, or delete {}",
        video_path.display(),
        record_path.display()
    )]
    VideoReplaced { video_path: PathBuf, video_id: String, record_path: PathBuf },
    #[error("{}: expected a recipe.json without a pca entry, as written by `drft extract`", feature_directory.display())]
    InvalidReductionInput { feature_directory: PathBuf },
    #[error("{}: the features of video {video_id:?} are missing or incomplete", feature_directory.display())]
    MissingFeatures { feature_directory: PathBuf, video_id: String },
    #[error("{}: {cause}", feature_directory.display())]
    InvalidFeatures { feature_directory: PathBuf, cause: drft_base::FeaturesError },
    #[error(
        "{}: the recipe does not reproduce the {stream_name} features: it produces {} rows of {} channels for {} rows of {}, \
         with agreement {agreement:.3}, expected at least {min_agreement}",
        video_path.display(), actual_shape[0], actual_shape[1], expected_shape[0], expected_shape[1]
    )]
    RecipeMismatch {
        video_path: PathBuf,
        stream_name: String,
        expected_shape: [usize; 2],
        actual_shape: [usize; 2],
        agreement: f64,
        min_agreement: f64,
    },

    #[error("{}: video {video_name} of the labels is not under this directory", video_directory.display())]
    MissingVideo { video_directory: PathBuf, video_name: String },
    #[error("{}: video {video_name} of the labels could be {} or {}; specify its relative path in the label file", video_directory.display(), first_path.display(), second_path.display())]
    AmbiguousVideo { video_directory: PathBuf, video_name: String, first_path: PathBuf, second_path: PathBuf },
    #[error("{}: a labeled video cannot be read: {error_message}", video_directory.display())]
    UnreadableLabeledVideo { video_directory: PathBuf, error_message: String },
    #[error("{}: no label can be used; {}", video_directory.display(), drop_messages.join("; "))]
    AllLabelsDropped { video_directory: PathBuf, drop_messages: Vec<String> },
    #[error("training requires at least {min_count} labels, and {actual_count} can be used")]
    InsufficientLabels { actual_count: usize, min_count: usize },
    #[error(
        "all labels overlap, so none can be held out for cross-validation; add labels that do not overlap"
    )]
    OverlappingLabels,
    #[error("fine-tuning on a label file requires model.head = \"dense\"")]
    DenseHeadRequired,
    #[error("{config_key} applies to training on a dataset, not to fine-tuning on a label file")]
    DatasetOnlySetting { config_key: &'static str },
    #[error("the rgb stream is read from the index; the auxiliary streams are flow and depth")]
    AuxiliaryRgbStream,
}

/// The reason that an output directory cannot be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum DirectoryConflict {
    #[error(
        "the directory contains features of another recipe (streams are {actual_stream_names:?}, expected {expected_stream_names:?})"
    )]
    StreamMismatch { actual_stream_names: Vec<String>, expected_stream_names: Vec<String> },
    #[error("the directory contains features of {mismatch_description}")]
    RecipeMismatch { mismatch_description: String },
    #[error("another program wrote {}", path.display())]
    UnmanagedFile { path: PathBuf },
    #[error("the directory contains a model that was fine-tuned on {label_path}")]
    LabelFileMismatch { label_path: String },
    #[error("the directory is not empty, and contains no fine-tuned model")]
    NonEmptyDirectory,
}

fn join_paths(paths: &[PathBuf]) -> String {
    paths.iter().map(|path| path.display().to_string()).collect::<Vec<_>>().join(", ")
}

impl Error {
    /// Returns a function that converts an I/O error on `path` to [`Error::Io`].
    pub(crate) fn from_io(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { path: path.into(), cause }
    }

    /// Returns whether this error concerns only `video_path`, so that other videos can still be processed.
    pub(crate) fn is_specific_to(&self, video_path: &Path) -> bool {
        match self {
            Self::Media(error) => error.video_path() == Some(video_path),
            Self::Index(drft_index::Error::UnreadableVideo { path, .. })
            | Self::Video(drft_video::Error::InvalidFeatures { path, .. })
            | Self::VideoChanged { video_path: path }
            | Self::NonFiniteEmbedding { video_path: path, .. }
            | Self::VideoIdInUse { video_path: path, .. }
            | Self::VideoReplaced { video_path: path, .. } => path == video_path,
            _ => false,
        }
    }
}

impl From<drft_video::Error> for Error {
    fn from(error: drft_video::Error) -> Self {
        match error {
            drft_video::Error::Media(error) => Self::Media(error),
            error => Self::Video(error),
        }
    }
}

#[cfg(feature = "finetune")]
impl From<drft_train::Error> for Error {
    fn from(error: drft_train::Error) -> Self {
        Self::Training(Box::new(error))
    }
}

impl From<drft_base::Cancelled> for Error {
    fn from(_: drft_base::Cancelled) -> Self {
        Self::Cancelled
    }
}

impl From<drft_nn::Error> for Error {
    fn from(error: drft_nn::Error) -> Self {
        Self::Model(error.into())
    }
}
