//! The API representation of labels, with resolved videos and validation errors.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use drft_base::{get_parent_directory, words};
use drft_media::VideoFile;
use drft_search::{Library, VideoResolver};
use serde::Serialize;

use super::store::{StoredLabel, format_label_version};
use super::validation::{LabelValidationError, validate_span};
use crate::catalog::{VideoCatalog, compute_video_id};

#[derive(Clone, Serialize)]
pub struct LabelDescription {
    pub label_id: String,
    version: String,
    /// `None` if the video is not being served.
    #[serde(rename = "id")]
    video_id: Option<String>,
    #[serde(rename = "video")]
    pub video_name: String,
    #[serde(rename = "start")]
    start_time: f64,
    #[serde(rename = "end")]
    end_time: f64,
    query: String,
    #[serde(rename = "line")]
    pub line_number: usize,
    #[serde(rename = "problem")]
    validation_error_code: Option<&'static str>,
    #[serde(rename = "problem_message")]
    pub validation_error_message: Option<String>,
    /// The video's duration in seconds, or the maximum supported duration if the video is not indexed.
    #[serde(skip)]
    pub max_end_time: f64,
    /// True if the video is missing or failed to index.
    #[serde(skip)]
    pub is_video_unavailable: bool,
    /// False if training omits this label. A span that is only partly outside its video is clamped and used.
    #[serde(skip)]
    pub is_trainable: bool,
}

/// The result of looking up a video name from the table.
#[derive(Default)]
struct ResolvedVideo {
    video_id: Option<String>,
    duration_seconds: Option<f64>,
    /// Set if the video is missing or failed to index.
    validation_error: Option<LabelValidationError>,
}

/// Describes `labels`, whose video names are relative to the directory of `label_table_path`. `library` supplies the durations,
/// and `failed_video_paths` holds the served paths that failed to index.
pub fn describe_labels(
    labels: &[StoredLabel],
    label_table_path: &Path,
    catalog: &VideoCatalog,
    library: Option<&Library>,
    failed_video_paths: &HashSet<PathBuf>,
) -> Vec<LabelDescription> {
    let video_resolver = VideoResolver::new(get_parent_directory(label_table_path));
    let resolve_video = |video_name: &str| match video_resolver.resolve_video_path(video_name) {
        Ok(file_path) => {
            let served_path = catalog.find_served_path(&file_path);
            let duration_seconds = served_path.and_then(|path| library?.get_duration(path));
            let has_indexing_failed = served_path.is_some_and(|path| failed_video_paths.contains(path));
            let validation_error = has_indexing_failed
                .then(|| LabelValidationError::UnreadableVideo { video_name: video_name.into() });
            ResolvedVideo { video_id: served_path.map(compute_video_id), duration_seconds, validation_error }
        }
        Err(error) => {
            let validation_error =
                LabelValidationError::MissingVideo { lookup_error_message: error.to_string() };
            ResolvedVideo { validation_error: Some(validation_error), ..ResolvedVideo::default() }
        }
    };
    let mut videos_by_name = HashMap::new();
    let mut descriptions = Vec::new();
    for stored_label in labels {
        let video_name = stored_label.label.video_name.as_str();
        let resolved_video = videos_by_name.entry(video_name).or_insert_with(|| resolve_video(video_name));
        descriptions.push(describe_label(stored_label, resolved_video));
    }
    descriptions
}

fn describe_label(stored_label: &StoredLabel, resolved_video: &ResolvedVideo) -> LabelDescription {
    let label = &stored_label.label;
    let max_end_time = resolved_video.duration_seconds.unwrap_or(VideoFile::MAX_DURATION_SECONDS);
    let has_words = !words(&label.sentence).is_empty();
    let is_video_unavailable = resolved_video.validation_error.is_some();
    let validation_error = match &resolved_video.validation_error {
        Some(video_error) => Some(video_error.clone()),
        None if !has_words => Some(LabelValidationError::EmptyQuery),
        None => validate_span(label.span, max_end_time).err(),
    };
    LabelDescription {
        label_id: stored_label.label_id.clone(),
        version: format_label_version(label),
        video_id: resolved_video.video_id.clone(),
        video_name: label.video_name.clone(),
        start_time: label.span.start,
        end_time: label.span.end,
        query: label.sentence.clone(),
        line_number: label.line_number,
        validation_error_code: validation_error.as_ref().map(LabelValidationError::as_error_code),
        validation_error_message: validation_error.as_ref().map(ToString::to_string),
        max_end_time,
        is_video_unavailable,
        is_trainable: has_words
            && !is_video_unavailable
            && label.span.clamp_to_duration(max_end_time).length() > 0.0,
    }
}
