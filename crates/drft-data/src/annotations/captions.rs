//! JSON objects keyed by video id: ActivityNet Captions, the CD splits and TACoS. SnAG's format nests
//! such objects under split names.

use serde_json::Value;

use super::ego4d;
use super::json::{
    get_field, get_optional_number, parse_entries, parse_span, parse_string, require_array, require_field,
    require_string,
};
use super::record::QueryRecord;
use crate::error::ErrorContext;
use crate::{ErrorCause, Result};

struct VideoTiming {
    /// The duration in seconds, if it is known.
    duration: Option<f64>,
    /// The frame rate, if the duration is given as a frame count.
    fps: Option<f64>,
}

pub(super) fn parse_records(file_content: &str) -> Result<Vec<QueryRecord>> {
    let entries = parse_entries(file_content)?;
    if let Some((_, Value::Array(video_objects))) =
        entries.iter().find(|(entry_key, _)| entry_key == "videos")
    {
        return ego4d::parse_records(video_objects);
    }
    let mut records = Vec::new();
    for (entry_key, entry_json) in entries {
        match entry_json.as_object().filter(|fields| fields.values().all(Value::is_object)) {
            Some(video_objects) => {
                for (video_id, video_json) in video_objects {
                    let parse_result = parse_snag_video(&entry_key, video_id, video_json);
                    records.extend(
                        parse_result.with_location(format_args!("split {entry_key}, video {video_id}"))?,
                    );
                }
            }
            None => records.extend(
                parse_captioned_video(&entry_key, &entry_json)
                    .with_location(format_args!("video {entry_key}"))?,
            ),
        }
    }
    Ok(records)
}

fn parse_timing(video_json: &Value) -> Result<VideoTiming> {
    let duration =
        get_optional_number(video_json, "duration")?.or(get_optional_number(video_json, "video_duration")?);
    if duration.is_some() {
        return Ok(VideoTiming { duration, fps: None });
    }
    match (get_optional_number(video_json, "num_frames")?, get_optional_number(video_json, "fps")?) {
        (Some(frame_count), Some(fps)) if fps > 0.0 => {
            Ok(VideoTiming { duration: Some(frame_count / fps), fps: Some(fps) })
        }
        (None, None) => Ok(VideoTiming { duration: None, fps: None }),
        _ => Err(ErrorCause::InvalidFrameTiming.into()),
    }
}

fn parse_captioned_video(video_id: &str, video_json: &Value) -> Result<Vec<QueryRecord>> {
    let timestamps = require_array(video_json, "timestamps")?;
    let sentences = require_array(video_json, "sentences")?;
    if timestamps.len() != sentences.len() {
        let cause = ErrorCause::SentenceCountMismatch {
            timestamp_count: timestamps.len(),
            sentence_count: sentences.len(),
        };
        return Err(cause.into());
    }
    let timing = parse_timing(video_json)?;
    // TACoS specifies the duration and the timestamps in frames.
    let seconds_per_unit = 1.0 / timing.fps.unwrap_or(1.0);
    let parse_record = |(timestamp_json, sentence): (&Value, &Value)| -> Result<QueryRecord> {
        Ok(QueryRecord {
            video_id: video_id.trim().into(),
            spans: vec![parse_span(timestamp_json)?.scale_times(seconds_per_unit)],
            sentence: parse_string(sentence)?,
            duration: timing.duration,
            ..QueryRecord::default()
        })
    };
    timestamps.iter().zip(sentences).map(parse_record).collect()
}

fn parse_snag_video(split_name: &str, video_id: &str, video_json: &Value) -> Result<Vec<QueryRecord>> {
    if get_field(video_json, "annotations").is_none() {
        return Ok(Vec::new());
    }
    let duration = parse_timing(video_json)?.duration;
    let parse_record = |annotation_json: &Value| -> Result<QueryRecord> {
        Ok(QueryRecord {
            video_id: video_id.trim().into(),
            sentence: require_string(annotation_json, "sentence")?,
            spans: vec![parse_span(require_field(annotation_json, "segment")?)?],
            duration,
            split_name: Some(split_name.into()),
            ..QueryRecord::default()
        })
    };
    require_array(video_json, "annotations")?.iter().map(parse_record).collect()
}
