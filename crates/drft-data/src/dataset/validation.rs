//! Validates a dataset before training or evaluation, and reports all validation errors in one result.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use drft_base::{Stream, normalize_unicode};
use rayon::prelude::*;

use super::Dataset;
use super::corpus::{Corpus, Split};
use crate::error::ErrorContext;
use crate::{DatasetValidationError, ErrorCause, FeatureShape, FeatureStore, Result, normalize_video_id};

/// The tolerated deviation of a video's row count from the expected count, as a fraction of the latter.
const ROW_COUNT_RELATIVE_TOLERANCE: f64 = 0.3;
/// The additional tolerated deviation in rows. The extractor's window removes rows at the end of a video.
const ROW_COUNT_ABSOLUTE_TOLERANCE: f64 = 3.0;

/// The splits and streams of a dataset to validate and use.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// The split names. An empty list selects all splits.
    pub split_names: Vec<String>,
    /// The stream names, in output order. An empty list selects all streams.
    pub stream_names: Vec<String>,
    /// The required channel count of each stream. The default is the stream's most common count.
    pub channel_counts_by_stream: BTreeMap<String, usize>,
    /// Whether videos with missing or unreadable features are skipped instead of causing an error.
    pub should_skip_missing: bool,
    /// The [hashes](crate::Query::compute_video_hash) of a model's training videos, which only `train` may contain.
    pub training_video_hashes: BTreeSet<u64>,
}

/// The result of [`Dataset::validate`].
#[derive(Clone, Debug, Default)]
pub struct ValidationReport {
    /// The name and channel count of each selected stream.
    pub streams: Vec<Stream>,
    /// All validation errors, both fatal and non-fatal.
    pub validation_errors: Vec<DatasetValidationError>,
    /// The ids of the videos whose features are missing or unreadable in at least one stream.
    pub unusable_video_ids: HashSet<String>,
}

/// The id, duration and feature shape of one video.
struct VideoShape<'a> {
    video_id: &'a str,
    duration: f64,
    shape: FeatureShape,
}

impl Dataset {
    /// Reads the feature header of every video in `selection`, and reports all validation errors.
    pub fn validate(&self, selection: &Selection) -> Result<ValidationReport> {
        let split_names = self.list_selected_split_names(selection);
        let mut durations_by_video = BTreeMap::new();
        for split_name in &split_names {
            durations_by_video.extend(
                self.split(split_name)?.queries.iter().map(|query| (query.video.as_str(), query.duration)),
            );
        }
        let mut report = ValidationReport::default();
        let all_stream_names: Vec<_> = self.stores_by_stream.keys().cloned().collect();
        let stream_names =
            if selection.stream_names.is_empty() { &all_stream_names } else { &selection.stream_names };
        for stream_name in stream_names {
            report.validate_stream(
                stream_name,
                self.get_feature_store(stream_name)?,
                &durations_by_video,
                selection.channel_counts_by_stream.get(stream_name).copied(),
            );
        }
        let video_ids_without_duration = durations_by_video
            .iter()
            .filter(|&(&video_id, duration)| {
                duration.is_infinite() && !report.unusable_video_ids.contains(video_id)
            })
            .map(|(&video_id, _)| video_id.to_owned())
            .collect();
        report
            .validation_errors
            .push(DatasetValidationError::MissingDuration { video_ids: video_ids_without_duration });
        report.validation_errors.extend(self.find_split_overlaps(&split_names));
        for &split_name in split_names.iter().filter(|&&split_name| split_name != "train") {
            report
                .validation_errors
                .push(self.find_training_set_overlap(split_name, &selection.training_video_hashes)?);
        }
        report.validation_errors.retain(|validation_error| !validation_error.describe_videos().is_empty());
        Ok(report)
    }

    /// Validates `selection` and returns it as a [`Corpus`], or returns an error that lists every fatal validation error.
    pub fn check(&self, selection: &Selection) -> Result<Corpus> {
        let ValidationReport { streams, validation_errors, unusable_video_ids } = self.validate(selection)?;
        let (tolerated_validation_errors, fatal_errors): (Vec<_>, Vec<_>) =
            validation_errors.into_iter().partition(|validation_error| match validation_error {
                DatasetValidationError::MissingFeatures { .. }
                | DatasetValidationError::UnreadableFeatures { .. } => selection.should_skip_missing,
                // Per-frame features of videos with different frame rates also have varying row rates.
                DatasetValidationError::RowRateOutlier { .. } => true,
                DatasetValidationError::SplitOverlap { .. }
                | DatasetValidationError::TrainingSetOverlap { .. } => self.should_allow_shared_videos,
                DatasetValidationError::ChannelCountMismatch { .. }
                | DatasetValidationError::CropCountMismatch { .. }
                | DatasetValidationError::MissingDuration { .. } => false,
            });
        if !fatal_errors.is_empty() {
            return Err(ErrorCause::ValidationFailed(fatal_errors)).with_path(&self.root_directory);
        }
        let mut splits = Vec::new();
        for split_name in self.list_selected_split_names(selection) {
            let annotations = self.split(split_name)?;
            let queries: Vec<_> = annotations
                .queries
                .iter()
                .filter(|query| !unusable_video_ids.contains(&query.video))
                .cloned()
                .collect();
            if queries.is_empty() {
                let first_drop_message = annotations.drop_messages.first().cloned();
                return Err(ErrorCause::EmptySplit { split_name: split_name.into(), first_drop_message })
                    .with_path(&self.root_directory);
            }
            splits.push(Split {
                name: split_name.into(),
                skipped_query_count: annotations.queries.len() - queries.len(),
                queries,
                span_counts: annotations.span_counts,
            });
        }
        let stores = streams
            .iter()
            .map(|stream| self.get_feature_store(&stream.name).cloned())
            .collect::<Result<_>>()?;
        Ok(Corpus::new(streams, stores, splits, tolerated_validation_errors, self.metadata.clone()))
    }

    fn list_selected_split_names<'a>(&'a self, selection: &'a Selection) -> Vec<&'a str> {
        if selection.split_names.is_empty() {
            self.splits.keys().map(String::as_str).collect()
        } else {
            selection.split_names.iter().map(String::as_str).collect()
        }
    }

    /// Returns a validation error that lists the videos of `split_name` whose hashes are in `training_video_hashes`.
    fn find_training_set_overlap(
        &self,
        split_name: &str,
        training_video_hashes: &BTreeSet<u64>,
    ) -> Result<DatasetValidationError> {
        let queries_by_video: BTreeMap<_, _> =
            self.split(split_name)?.queries.iter().map(|query| (&query.video, query)).collect();
        let video_ids = queries_by_video
            .into_values()
            .filter(|query| training_video_hashes.contains(&query.compute_video_hash()))
            .map(|query| query.video.clone())
            .collect();
        Ok(DatasetValidationError::TrainingSetOverlap { split_name: split_name.into(), video_ids })
    }

    /// Returns a validation error that lists the videos in both splits, for each pair of splits of which
    /// at least one is in `selected_split_names`.
    fn find_split_overlaps(&self, selected_split_names: &[&str]) -> Vec<DatasetValidationError> {
        let is_selected = |split_name: &str| {
            selected_split_names.iter().any(|selected_split_name| {
                normalize_unicode(selected_split_name) == normalize_unicode(split_name)
            })
        };
        // For each split, its name and a map from normalized id to original id.
        let video_ids_by_split: Vec<(&str, BTreeMap<String, &str>)> = self
            .splits()
            .map(|(split_name, split)| {
                (
                    split_name,
                    split
                        .collect_video_ids()
                        .into_iter()
                        .map(|video_id| (normalize_video_id(video_id), video_id))
                        .collect(),
                )
            })
            .collect();
        let mut validation_errors = Vec::new();
        for (split_index, (second_split_name, second_video_ids)) in video_ids_by_split.iter().enumerate() {
            for (first_split_name, first_video_ids) in &video_ids_by_split[..split_index] {
                if is_selected(first_split_name) || is_selected(second_split_name) {
                    let video_ids = first_video_ids
                        .iter()
                        .filter(|&(normalized_id, _)| second_video_ids.contains_key(normalized_id))
                        .map(|(_, &video_id)| video_id.to_owned())
                        .collect();
                    validation_errors.push(DatasetValidationError::SplitOverlap {
                        split_names: [*first_split_name, *second_split_name].map(String::from),
                        video_ids,
                    });
                }
            }
        }
        validation_errors
    }
}

impl ValidationReport {
    /// Adds the stream `stream_name` and its validation errors, for the videos that are the keys of `durations_by_video`.
    fn validate_stream(
        &mut self,
        stream_name: &str,
        store: &FeatureStore,
        durations_by_video: &BTreeMap<&str, f64>,
        required_dim: Option<usize>,
    ) {
        let video_ids: Vec<&str> = durations_by_video.keys().copied().collect();
        let shapes: Vec<Result<FeatureShape>> =
            video_ids.par_iter().map(|video_id| store.read_shape(video_id)).collect();
        let mut video_shapes = Vec::new();
        let mut missing_video_ids = Vec::new();
        let mut read_error_messages = Vec::new();
        for ((&video_id, &duration), shape) in durations_by_video.iter().zip(shapes) {
            match shape {
                Ok(shape) => video_shapes.push(VideoShape { video_id, duration, shape }),
                Err(error) => {
                    self.unusable_video_ids.insert(video_id.into());
                    if store.contains(video_id) {
                        read_error_messages.push(error.to_string());
                    } else {
                        missing_video_ids.push(video_id.to_owned());
                    }
                }
            }
        }
        let expected_dim = required_dim
            .unwrap_or_else(|| compute_mode(video_shapes.iter().map(|video_shape| video_shape.shape.dim)));
        let mismatched_dims_by_video = video_shapes
            .iter()
            .filter(|video_shape| video_shape.shape.dim != expected_dim)
            .map(|video_shape| (video_shape.video_id.to_owned(), video_shape.shape.dim))
            .collect();
        self.streams.push(Stream::new(stream_name, expected_dim));
        self.validation_errors.extend([
            DatasetValidationError::MissingFeatures {
                stream_name: stream_name.into(),
                video_ids: missing_video_ids,
            },
            DatasetValidationError::UnreadableFeatures {
                stream_name: stream_name.into(),
                error_messages: read_error_messages,
            },
            DatasetValidationError::CropCountMismatch {
                stream_name: stream_name.into(),
                video_ids: find_crop_count_mismatches(&video_shapes),
            },
            DatasetValidationError::RowRateOutlier {
                stream_name: stream_name.into(),
                video_ids: describe_row_rate_outliers(&video_shapes, expected_dim),
            },
            DatasetValidationError::ChannelCountMismatch {
                stream_name: stream_name.into(),
                expected_dim,
                dims_by_video: mismatched_dims_by_video,
            },
        ]);
    }
}

/// Returns the most frequent of `values`, or 0 if there are none.
pub(super) fn compute_mode(values: impl Iterator<Item = usize>) -> usize {
    let mut counts_by_value = BTreeMap::<usize, usize>::new();
    for value in values {
        *counts_by_value.entry(value).or_default() += 1;
    }
    counts_by_value.into_iter().max_by_key(|&(_, frequency)| frequency).map_or(0, |(value, _)| value)
}

/// Returns the ids of the `video_shapes` whose crop count differs from the most common one.
fn find_crop_count_mismatches(video_shapes: &[VideoShape<'_>]) -> Vec<String> {
    let expected_crop_count =
        compute_mode(video_shapes.iter().map(|video_shape| video_shape.shape.crop_count));
    // In a video with one time step, the crop axis is interpreted as the time axis.
    let has_single_time_step =
        |shape: FeatureShape| shape.row_count == expected_crop_count && shape.crop_count == 1;
    video_shapes
        .iter()
        .filter(|video_shape| {
            video_shape.shape.crop_count != expected_crop_count && !has_single_time_step(video_shape.shape)
        })
        .map(|video_shape| video_shape.video_id.to_owned())
        .collect()
}

/// Describes the `video_shapes` with `expected_dim` channels whose row count is outside the tolerance of the count
/// that the median row rate implies. If more than half have the same row count, that count is accepted for any duration.
fn describe_row_rate_outliers(video_shapes: &[VideoShape<'_>], expected_dim: usize) -> Vec<String> {
    let modal_row_count = compute_mode(video_shapes.iter().map(|video_shape| video_shape.shape.row_count));
    let video_shapes: Vec<_> = video_shapes
        .iter()
        .filter(|video_shape| video_shape.shape.dim == expected_dim && video_shape.duration.is_finite())
        .collect();
    let mut row_rates: Vec<f64> = video_shapes
        .iter()
        .map(|video_shape| video_shape.shape.row_count as f64 / video_shape.duration)
        .collect();
    row_rates.sort_by(f64::total_cmp);
    let Some(&median_row_rate) = row_rates.get(row_rates.len() / 2) else { return Vec::new() };
    let has_fixed_length =
        2 * video_shapes.iter().filter(|video_shape| video_shape.shape.row_count == modal_row_count).count()
            > video_shapes.len();

    let mut outlier_descriptions = Vec::new();
    for video_shape in video_shapes {
        let row_count = video_shape.shape.row_count;
        if has_fixed_length && row_count == modal_row_count {
            continue;
        }
        let expected_row_count = median_row_rate * video_shape.duration;
        let tolerance = ROW_COUNT_RELATIVE_TOLERANCE * expected_row_count + ROW_COUNT_ABSOLUTE_TOLERANCE;
        if (row_count as f64 - expected_row_count).abs() > tolerance {
            outlier_descriptions.push(format!(
                "{} ({row_count} rows, expected about {expected_row_count:.0})",
                video_shape.video_id
            ));
        }
    }
    outlier_descriptions
}
