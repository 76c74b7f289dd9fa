use std::fmt;
use std::path::{Path, PathBuf};

use drft_base::FeaturesError;

use crate::validation_error::{DatasetValidationError, format_validation_errors};

/// The result type of this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An error in an input file, with the file's path, the location in the file, and the cause.
#[derive(Debug, thiserror::Error)]
pub struct Error {
    /// The file or directory that caused the error.
    pub path: Option<PathBuf>,
    /// The location in the file, such as `line 2` or `video AAAAA`.
    pub location: Option<String>,
    /// The condition that caused the error.
    pub cause: ErrorCause,
}

/// The cause of an [`Error`]. The message of each variant describes it.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum ErrorCause {
    // Errors in any file type.
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("not valid JSON: {0}")]
    InvalidJson(#[from] serde_json::Error),
    #[error("invalid CSV: {0}")]
    InvalidCsv(#[from] csv::Error),
    /// The library that parses `format_name` returned `error`.
    #[error("cannot parse the {format_name}: {error}")]
    ParseFailed { format_name: &'static str, error: Box<dyn std::error::Error + Send + Sync> },
    #[error("the {subject} has {actual} {unit}, which exceeds the limit of {limit}")]
    SizeLimitExceeded { subject: &'static str, unit: &'static str, actual: u64, limit: u64 },

    // Errors in JSON fields.
    #[error("the required field {field_name:?} is missing")]
    MissingField { field_name: String },
    #[error("the field {field_name:?} must be {expected}")]
    InvalidFieldType { field_name: String, expected: &'static str },
    #[error("expected {expected}, got {actual}")]
    InvalidValue { expected: &'static str, actual: String },

    // Errors in tables.
    #[error("no header row has the columns {} (not found: {})", .required_columns.join(", "), .missing_columns.join(", "))]
    MissingColumns { required_columns: Vec<&'static str>, missing_columns: Vec<&'static str> },
    #[error("two columns are named {column_name:?}")]
    DuplicateColumn { column_name: String },
    #[error("the {column_name} cell is empty")]
    EmptyCell { column_name: &'static str },
    #[error("unclosed quotation mark: the following rows would be read as one cell")]
    UnclosedQuote,
    #[error(
        "the row has {actual} cells, but the header has {expected}; enclose text that contains the separator in quotes"
    )]
    CellCountMismatch { expected: usize, actual: usize },
    #[error("{time_text:?} is not a time; expected seconds (65.5) or a clock time (01:05.5)")]
    InvalidTime { time_text: String },
    #[error(
        "{time_text:?} may have a decimal mark or a thousands separator; use {decimal_mark:?} as the decimal mark"
    )]
    AmbiguousTime { time_text: String, decimal_mark: char },
    #[error(".{extension} workbooks are not supported; save the file as .xlsx or CSV")]
    UnsupportedWorkbook { extension: String },
    #[error(
        "the sheets {sheet_names:?} all contain labels; merge them into one sheet, optionally with a split column"
    )]
    MultipleLabelSheets { sheet_names: Vec<String> },
    #[error(
        "every time is a multiple of 60 s, so the spreadsheet may have parsed 1:05 as hours and minutes; \
         write times in seconds, or as 0:01:05"
    )]
    AmbiguousClockTimes,
    #[error(
        "the observation has more than one media file, so its times are not relative to one video; \
         export observations that have one media file each"
    )]
    MultipleMediaFiles,

    // Errors in annotation and prediction files.
    #[error("the file is empty")]
    EmptyFile,
    #[error("the file has no queries")]
    EmptyQueryList,
    #[error(
        "the file has no absent queries for the videos of this split ({skipped_query_count} are for other videos); an \
         absent query has \"relevant_windows\": [] or [[0, 0]]"
    )]
    EmptyAbsentQueryList { skipped_query_count: usize },
    #[error("there are {timestamp_count} timestamps but {sentence_count} sentences; expected equal counts")]
    SentenceCountMismatch { timestamp_count: usize, sentence_count: usize },
    #[error("a video without \"duration\" requires both \"num_frames\" and an \"fps\" above 0")]
    InvalidFrameTiming,
    #[error("the duration is {duration} s; expected a value above 0")]
    InvalidDuration { duration: f64 },
    #[error(
        "the durations {first_duration} and {second_duration} conflict; expected the duration of the entire video in every row"
    )]
    ConflictingDurations { first_duration: f64, second_duration: f64 },
    #[error(
        "video {video_id} lasts {actual} s here, but {expected} s in the metadata; \
         specify the duration of the entire video in seconds, or omit it"
    )]
    MetadataDurationMismatch { video_id: String, expected: f64, actual: f64 },
    #[error("there is no split {requested_split_name:?}: the file is not divided into splits")]
    SplitsUndefined { requested_split_name: String },
    #[error(
        "there is no split {requested_split_name:?}; the file has {available_split_names:?}. In dataset.toml, select one with FILE#SPLIT"
    )]
    SplitNotInFile { requested_split_name: String, available_split_names: Vec<String> },
    #[error("a prediction requires \"qid\", or both \"vid\" and \"query\"")]
    UnidentifiedPrediction,

    // Errors in feature files.
    #[error("not a NumPy, PyTorch, safetensors or HDF5 file")]
    UnknownFeatureFormat,
    #[error("the file is a Git LFS pointer, not a feature file; run `git lfs pull`")]
    UnresolvedGitLfsPointer,
    #[error("cannot open the zip archive ({0}); the file may be truncated")]
    InvalidZip(Box<zip::result::ZipError>),
    #[error(
        "the header claims {expected} bytes, but the file has {actual}; the download may have been cut short"
    )]
    TruncatedFile { expected: u64, actual: u64 },
    #[error("there is no array {key:?} among [{available_arrays}]")]
    ArrayNotFound { key: String, available_arrays: String },
    #[error("there is no floating-point matrix among [{available_arrays}]")]
    FeatureMatrixNotFound { available_arrays: String },
    /// The field lists the names and shapes of the candidate arrays.
    #[error(
        "ambiguous feature array; the candidates are {0}; in dataset.toml, select one with STREAM = {{ path = \"...\", key = \"NAME\" }}"
    )]
    AmbiguousArray(String),
    #[error("the array {array_name:?} is no longer in the file")]
    ArrayRemoved { array_name: String },
    #[error("the values are not floating point; expected f16, bf16, f32 or f64")]
    UnsupportedDtype,
    #[error(
        "the features are a NumPy array inside a PyTorch file; save them as a tensor, or with numpy.save"
    )]
    NumpyArrayInTorchFile,
    #[error("the shape is []; expected an array of rows and channels")]
    UnsupportedScalarArray,
    #[error(
        "axes = {axes:?} does not match the shape {shape:?}; expected one letter per axis: one t, one c, and x for each other axis"
    )]
    InvalidAxes { axes: String, shape: Vec<usize> },
    /// The field is the shape of the array.
    #[error(
        "the shape {0:?} does not determine which axis is time and which is channels; in dataset.toml, set the stream's \
         axes to one letter per axis: t for time, c for channels, and x for an axis to average, such as \"xtc\" if crops are first"
    )]
    AmbiguousAxes(Vec<usize>),
    #[error("cannot reshape the array: {0}")]
    ReshapeFailed(#[from] ndarray::ShapeError),
    #[error(transparent)]
    InvalidFeatures(#[from] FeaturesError),
    #[error("no features were found for any video")]
    EmptyFeatureStore,
    #[error("there are no features for video {video_id}")]
    VideoNotFound { video_id: String },
    #[error(
        "more than one file or array matches video {video_id}; remove the duplicates, or use a path pattern"
    )]
    AmbiguousVideo { video_id: String },
    #[error("the features of video {video_id} changed while in use: dim is {actual}, expected {expected}")]
    ChannelCountChanged { video_id: String, expected: usize, actual: usize },

    // Errors in word features.
    #[error("there is no word feature file for query {query_id}")]
    WordFeaturesNotFound { query_id: String },
    #[error("more than one word feature file matches query {query_id}; remove the duplicates")]
    DuplicateWordFeatures { query_id: String },
    #[error(
        "the query id {query_id} belongs to different sentences, {sentences:?}; word features require a qid that is \
         unique across all splits"
    )]
    AmbiguousQueryId { query_id: String, sentences: Vec<String> },
    #[error("the word features of query {query_id} have {actual} channels, expected {expected}")]
    WordFeatureDimMismatch { query_id: String, expected: usize, actual: usize },
    /// `error_messages` describes the first few invalid queries.
    #[error("{invalid_query_count} of {query_count} queries have no usable word features:\n  {}", .error_messages.join("\n  "))]
    InvalidWordFeatures { invalid_query_count: usize, query_count: usize, error_messages: Vec<String> },

    // Errors in recipes.
    #[error(
        "the format version is {actual_version}, but this version of drft reads only {expected_version}; upgrade drft"
    )]
    UnsupportedRecipeFormat { actual_version: String, expected_version: u64 },
    #[error("the directory contains the {actual} stream, expected {expected}")]
    StreamMismatch { expected: String, actual: String },
    /// `mismatch_description` is the output of [`drft_base::Recipe::describe_mismatch`].
    #[error("unlike the other streams, this stream was extracted with {mismatch_description}")]
    RecipeMismatch { mismatch_description: String },

    // Errors in datasets.
    #[error(
        "not a dataset: it has no dataset.toml, and does not have the layout of an LGI, SnAG, UniVTG or lighthouse \
         download; feature extraction creates one from videos"
    )]
    UnrecognizedDataset,
    #[error("this path is not a dataset, but {} is", .suggested_path.display())]
    IncorrectDatasetPath { suggested_path: PathBuf },
    #[error("[splits] and [features] each require at least one entry")]
    IncompleteManifest,
    #[error("rows_per_second is {rows_per_second}; expected a finite value above 0")]
    InvalidRowRate { rows_per_second: f64 },
    #[error("there is no split {requested_split_name:?}; the available splits are: {}", .available_split_names.join(", "))]
    UnknownSplit { requested_split_name: String, available_split_names: Vec<String> },
    #[error("there is no stream {requested_stream_name:?}; the available streams are: {}", .available_stream_names.join(", "))]
    UnknownStream { requested_stream_name: String, available_stream_names: Vec<String> },
    #[error("split {split_name} has no usable queries{}", format_message_suffix(.first_drop_message))]
    EmptySplit { split_name: String, first_drop_message: Option<String> },
    #[error("the dataset failed validation:{}", format_validation_errors(.0))]
    ValidationFailed(Vec<DatasetValidationError>),
}

fn format_message_suffix(detail_message: &Option<String>) -> String {
    detail_message.as_ref().map_or(String::new(), |detail_message| format!("; {detail_message}"))
}

impl Error {
    /// Wraps an `error` from the library that parses `format_name`.
    pub(crate) fn from_parser(
        format_name: &'static str,
        error: impl std::error::Error + Send + Sync + 'static,
    ) -> Self {
        ErrorCause::ParseFailed { format_name, error: Box::new(error) }.into()
    }
}

impl<C: Into<ErrorCause>> From<C> for Error {
    fn from(cause: C) -> Self {
        Self { path: None, location: None, cause: cause.into() }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(path) = &self.path {
            write!(f, "{}: ", path.display())?;
        }
        if let Some(location) = &self.location {
            write!(f, "{location}: ")?;
        }
        fmt::Display::fmt(&self.cause, f)
    }
}

/// Adds context to an error. A path or location that is already set is more specific, and is preserved.
pub(crate) trait ErrorContext<T> {
    /// Sets [`Error::path`] to `path`.
    fn with_path(self, path: &Path) -> Result<T>;
    /// Sets [`Error::location`] to `location`.
    fn with_location(self, location: impl fmt::Display) -> Result<T>;
}

impl<T, E: Into<Error>> ErrorContext<T> for Result<T, E> {
    fn with_path(self, path: &Path) -> Result<T> {
        self.map_err(|error| {
            let mut error: Error = error.into();
            error.path.get_or_insert_with(|| path.into());
            error
        })
    }

    fn with_location(self, location: impl fmt::Display) -> Result<T> {
        self.map_err(|error| {
            let mut error: Error = error.into();
            error.location.get_or_insert_with(|| location.to_string());
            error
        })
    }
}
