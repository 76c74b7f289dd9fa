//! The errors that dataset validation reports.

use std::fmt;

use serde::Serialize;

/// The maximum number of videos that a message lists for one validation error.
const MAX_LISTED_VIDEO_COUNT: usize = 30;

/// A dataset validation error, with every video that it affects.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "problem")]
#[allow(missing_docs)]
pub enum DatasetValidationError {
    /// `stream_name` has no features for `video_ids`.
    #[serde(rename = "missing")]
    MissingFeatures {
        #[serde(rename = "stream")]
        stream_name: String,
        #[serde(rename = "videos")]
        video_ids: Vec<String>,
    },
    /// At least one feature file of `stream_name` cannot be read. `error_messages` has one error message per file.
    #[serde(rename = "unreadable")]
    UnreadableFeatures {
        #[serde(rename = "stream")]
        stream_name: String,
        #[serde(rename = "faults")]
        error_messages: Vec<String>,
    },
    /// `dims_by_video` lists each video id whose channel count is not `expected_dim`, with its actual count.
    #[serde(rename = "wrong_width")]
    ChannelCountMismatch {
        #[serde(rename = "stream")]
        stream_name: String,
        #[serde(rename = "expected")]
        expected_dim: usize,
        #[serde(rename = "videos")]
        dims_by_video: Vec<(String, usize)>,
    },
    /// The crop count of `video_ids` differs from the most common one, which indicates an incorrect axis order.
    #[serde(rename = "uneven_crops")]
    CropCountMismatch {
        #[serde(rename = "stream")]
        stream_name: String,
        #[serde(rename = "videos")]
        video_ids: Vec<String>,
    },
    /// The row count of `video_ids` differs by more than the tolerance from the count that their durations imply.
    #[serde(rename = "odd_rate")]
    RowRateOutlier {
        #[serde(rename = "stream")]
        stream_name: String,
        #[serde(rename = "videos")]
        video_ids: Vec<String>,
    },
    /// `video_ids` are in both `split_names`.
    #[serde(rename = "shared")]
    SplitOverlap {
        #[serde(rename = "splits")]
        split_names: [String; 2],
        #[serde(rename = "videos")]
        video_ids: Vec<String>,
    },
    /// `video_ids` are in the evaluation `split_name` and in the model's training set.
    #[serde(rename = "trained_on")]
    TrainingSetOverlap {
        #[serde(rename = "split")]
        split_name: String,
        #[serde(rename = "videos")]
        video_ids: Vec<String>,
    },
    /// The duration of `video_ids` is unknown.
    #[serde(rename = "no_duration")]
    MissingDuration {
        #[serde(rename = "videos")]
        video_ids: Vec<String>,
    },
}

impl DatasetValidationError {
    /// Returns one description for each affected video.
    pub(crate) fn describe_videos(&self) -> Vec<String> {
        match self {
            Self::MissingFeatures { video_ids, .. }
            | Self::CropCountMismatch { video_ids, .. }
            | Self::RowRateOutlier { video_ids, .. }
            | Self::SplitOverlap { video_ids, .. }
            | Self::TrainingSetOverlap { video_ids, .. }
            | Self::MissingDuration { video_ids } => video_ids.clone(),
            Self::UnreadableFeatures { error_messages, .. } => {
                error_messages.iter().map(|error_message| format!("\n    {error_message}")).collect()
            }
            Self::ChannelCountMismatch { dims_by_video, .. } => {
                dims_by_video.iter().map(|(video_id, dim)| format!("{video_id} ({dim})")).collect()
            }
        }
    }

    /// Returns a suggestion for fixing the validation error.
    pub fn suggest_fix(&self) -> &'static str {
        match self {
            Self::MissingFeatures { .. } => "extract their features, or skip these videos",
            Self::UnreadableFeatures { .. } => "repair the files, or skip these videos",
            Self::ChannelCountMismatch { .. } => {
                "if time is the last axis, set channels_first = true in dataset.toml"
            }
            Self::CropCountMismatch { .. } => {
                "if crops are the first axis, set axes = \"xtc\" in dataset.toml"
            }
            Self::RowRateOutlier { .. } => {
                "check their features and durations; an error in either shifts the predicted times"
            }
            Self::SplitOverlap { .. } => {
                "this inflates scores; if it is intended, set allow_shared_videos = true in dataset.toml"
            }
            Self::TrainingSetOverlap { .. } => {
                "this inflates scores; retrain the model, or set allow_shared_videos = true in dataset.toml"
            }
            Self::MissingDuration { .. } => {
                "add a duration column, a metadata file such as Charades_v1_train.csv, or a stream's rows_per_second"
            }
        }
    }
}

/// Formats `validation_errors` and their suggested fixes as a bulleted list that starts with a newline.
pub(crate) fn format_validation_errors(validation_errors: &[DatasetValidationError]) -> String {
    validation_errors
        .iter()
        .map(|validation_error| format!("\n- {validation_error}\n  ({})", validation_error.suggest_fix()))
        .collect()
}

impl fmt::Display for DatasetValidationError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let video_descriptions = self.describe_videos();
        let video_count = video_descriptions.len();
        let video_count_text = format!("{video_count} video{}", if video_count == 1 { "" } else { "s" });
        match self {
            Self::MissingFeatures { stream_name, .. } => {
                write!(f, "stream {stream_name} has no features for {video_count_text}")
            }
            Self::UnreadableFeatures { stream_name, .. } => {
                write!(f, "stream {stream_name} cannot be read for {video_count_text}")
            }
            Self::ChannelCountMismatch { stream_name, expected_dim, .. } => {
                write!(f, "stream {stream_name} does not have {expected_dim} channels in {video_count_text}")
            }
            Self::CropCountMismatch { stream_name, .. } => {
                write!(f, "stream {stream_name} has a crop count mismatch in {video_count_text}")
            }
            Self::RowRateOutlier { stream_name, .. } => {
                write!(
                    f,
                    "stream {stream_name} has a row count that is inconsistent with the duration of {video_count_text}"
                )
            }
            Self::SplitOverlap { split_names: [first_split_name, second_split_name], .. } => {
                write!(f, "splits {first_split_name} and {second_split_name} share {video_count_text}")
            }
            Self::TrainingSetOverlap { split_name, .. } => {
                write!(f, "the model was trained on {video_count_text} of split {split_name}")
            }
            Self::MissingDuration { .. } => write!(f, "no duration is defined for {video_count_text}"),
        }?;
        write!(f, ": {}", video_descriptions[..video_count.min(MAX_LISTED_VIDEO_COUNT)].join(", "))?;
        if video_count > MAX_LISTED_VIDEO_COUNT {
            write!(f, ", and {} more", video_count - MAX_LISTED_VIDEO_COUNT)?;
        }
        Ok(())
    }
}
