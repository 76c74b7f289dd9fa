//! Converts the headers of older fine-tuned model files to the current format.

use serde_json::{Map, Value};

/// The order of the span weights, which format 1 stores as an array.
const FORMAT_1_SPAN_FEATURE_NAMES: [&str; 11] = [
    "similarity.evidence",
    "similarity.step",
    "matcher.evidence",
    "matcher.step",
    "network.evidence",
    "network.step",
    "novelty",
    "video_start",
    "video_end",
    "length_prior",
    "label_length_prior",
];
/// The order of the score weights, which format 1 stores as an array.
const FORMAT_1_SCORE_FEATURE_NAMES: [&str; 3] = ["bias", "zero_shot_logit", "matcher"];

/// Rewrites `header` in the current format. An invalid `header` is not modified; deserialization rejects it.
pub fn migrate_header(header: &mut Value) {
    convert_array_to_map(header, "/card/weights/spans", &FORMAT_1_SPAN_FEATURE_NAMES);
    convert_array_to_map(header, "/card/weights/score", &FORMAT_1_SCORE_FEATURE_NAMES);
}

fn convert_array_to_map(header: &mut Value, json_pointer: &str, feature_names: &[&str]) {
    if let Some(weights_json) = header.pointer_mut(json_pointer)
        && let Some(weight_array) =
            weights_json.as_array().filter(|weight_array| weight_array.len() == feature_names.len())
    {
        *weights_json = Map::from_iter(
            feature_names
                .iter()
                .map(|feature_name| feature_name.to_string())
                .zip(weight_array.iter().cloned()),
        )
        .into();
    }
}
