//! The Ego4D Natural Language Queries format. Each clip is treated as a video.

use drft_base::Span;
use serde_json::Value;

use super::json::{get_optional_string, parse_number, require_array, require_field, require_string};
use super::record::QueryRecord;
use crate::error::ErrorContext;
use crate::{QueryId, Result};

/// Parses `video_objects`, the elements of the top-level `videos` array.
pub(super) fn parse_records(video_objects: &[Value]) -> Result<Vec<QueryRecord>> {
    let mut records = Vec::new();
    for video_json in video_objects {
        for clip_json in require_array(video_json, "clips")? {
            let clip_id = require_string(clip_json, "clip_uid")?;
            records.extend(parse_clip(&clip_id, clip_json).with_location(format_args!("clip {clip_id}"))?);
        }
    }
    Ok(records)
}

fn parse_clip(clip_id: &str, clip_json: &Value) -> Result<Vec<QueryRecord>> {
    let duration = parse_span_fields(clip_json, "video_start_sec", "video_end_sec")?.length();
    let mut records = Vec::new();
    for annotation_json in require_array(clip_json, "annotations")? {
        let annotation_id = get_optional_string(annotation_json, "annotation_uid")?;
        for (query_index, query_json) in
            require_array(annotation_json, "language_queries")?.iter().enumerate()
        {
            records.push(QueryRecord {
                query_id: annotation_id
                    .as_ref()
                    .map(|annotation_id| QueryId::from(format!("{annotation_id}_{query_index}").as_str())),
                video_id: clip_id.into(),
                sentence: get_optional_string(query_json, "query")?.unwrap_or_default(),
                spans: vec![parse_span_fields(query_json, "clip_start_sec", "clip_end_sec")?],
                duration: Some(duration),
                ..QueryRecord::default()
            });
        }
    }
    Ok(records)
}

fn parse_span_fields(json_object: &Value, start_key: &str, end_key: &str) -> Result<Span> {
    let start_seconds = parse_number(require_field(json_object, start_key)?)?;
    let end_seconds = parse_number(require_field(json_object, end_key)?)?;
    Ok(Span::new(start_seconds, end_seconds))
}
