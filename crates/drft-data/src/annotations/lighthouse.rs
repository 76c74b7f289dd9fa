//! JSON Lines with one query per line: the lighthouse (Moment-DETR) format and the TVR format.

use serde_json::Value;

use super::json::{
    get_field, get_optional_number, get_optional_string, parse_objects, parse_span, require_array,
    require_field, require_string,
};
use super::record::QueryRecord;
use crate::text::enumerate_lines;
use crate::{QueryId, Result};

pub(super) fn matches_format(file_content: &str) -> bool {
    let array_body = file_content.trim_start().strip_prefix('[');
    let is_array = array_body.is_some_and(|body_text| body_text.trim_start().starts_with(['{', ']']));
    let first_line = enumerate_lines(file_content).next().map_or("", |(_, line)| line);
    // In the other JSON formats, every top-level value is an object, or there is a `videos` field (Ego4D).
    let is_query_object = |json_value: Value| {
        json_value
            .as_object()
            .is_some_and(|fields| !fields.contains_key("videos") && !fields.values().all(Value::is_object))
    };
    is_array || serde_json::from_str(first_line).is_ok_and(is_query_object)
}

pub(super) fn parse_records(file_content: &str) -> Result<Vec<QueryRecord>> {
    parse_objects(file_content, parse_record)
}

fn parse_record(query_json: &Value) -> Result<QueryRecord> {
    let is_tvr = get_field(query_json, "vid_name").is_some();
    let [id_key, video_id_key, sentence_key] =
        if is_tvr { ["desc_id", "vid_name", "desc"] } else { ["qid", "vid", "query"] };
    Ok(QueryRecord {
        query_id: get_optional_string(query_json, id_key)?.as_deref().map(QueryId::from),
        video_id: require_string(query_json, video_id_key)?,
        sentence: require_string(query_json, sentence_key)?,
        spans: if is_tvr {
            vec![parse_span(require_field(query_json, "ts")?)?]
        } else {
            require_array(query_json, "relevant_windows")?.iter().map(parse_span).collect::<Result<_>>()?
        },
        duration: get_optional_number(query_json, "duration")?,
        category: get_optional_string(query_json, "category")?,
        split_name: None,
    })
}
