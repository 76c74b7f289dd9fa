//! The format-independent output of the annotation parsers.

use std::collections::HashMap;

use drft_base::{Span, normalize_unicode};

use crate::error::ErrorContext;
use crate::{ErrorCause, QueryId, Result};

/// The maximum relative difference between two durations specified for one video.
const DURATION_RELATIVE_TOLERANCE: f64 = 0.01;

/// One parsed query, before validation.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct QueryRecord {
    pub query_id: Option<QueryId>,
    pub video_id: String,
    pub sentence: String,
    pub spans: Vec<Span>,
    pub duration: Option<f64>,
    pub category: Option<String>,
    /// The split name, if the file defines splits.
    pub split_name: Option<String>,
}

/// Makes canonically equivalent text in `records` identical.
///
/// Sentences, categories and split names are converted to NFC. A video id may be a file name, whose bytes
/// must be preserved, so equivalent ids are replaced by the first of them instead.
pub(super) fn normalize_records(records: &mut [QueryRecord]) {
    let mut first_video_ids: HashMap<String, String> = HashMap::new();
    for record in records {
        record.sentence = normalize_unicode(&record.sentence);
        record.category = record.category.as_deref().map(normalize_unicode);
        record.split_name = record.split_name.as_deref().map(normalize_unicode);
        let first_video_id = first_video_ids
            .entry(normalize_unicode(&record.video_id))
            .or_insert_with(|| record.video_id.clone());
        record.video_id.clone_from(first_video_id);
    }
}

/// Checks that each duration in `records` is positive, and that the durations of each video differ by at most
/// `DURATION_RELATIVE_TOLERANCE`.
pub(super) fn validate_durations(records: &[QueryRecord]) -> Result<()> {
    let mut first_durations_by_video = HashMap::new();
    for (video_id, duration) in records.iter().filter_map(|record| Some((&record.video_id, record.duration?)))
    {
        let first_duration: f64 = *first_durations_by_video.entry(video_id).or_insert(duration);
        if duration <= 0.0 {
            return Err(ErrorCause::InvalidDuration { duration })
                .with_location(format_args!("video {video_id}"));
        }
        if (first_duration - duration).abs() > DURATION_RELATIVE_TOLERANCE * first_duration {
            return Err(ErrorCause::ConflictingDurations { first_duration, second_duration: duration })
                .with_location(format_args!("video {video_id}"));
        }
    }
    Ok(())
}

/// Copies the first duration specified for each video to the `records` of that video that have none.
pub(crate) fn propagate_durations(records: &mut [QueryRecord]) {
    let first_durations_by_video: HashMap<_, _> =
        records.iter().rev().filter_map(|record| Some((record.video_id.clone(), record.duration?))).collect();
    for record in records.iter_mut().filter(|record| record.duration.is_none()) {
        record.duration = first_durations_by_video.get(&record.video_id).copied();
    }
}
