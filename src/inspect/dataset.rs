//! Describes and validates a dataset.

use anyhow::Result;
use drft_data::{Dataset, Selection, ValidationReport};
use serde_json::{Map, Value, json};

use super::annotations::describe_annotations;
use crate::output::CommandOutput;

/// Returns the splits, streams and validation errors of `dataset`. `None` for `selected_split_name` selects all splits.
pub fn describe_dataset(dataset: &Dataset, selected_split_name: Option<&str>) -> Result<CommandOutput> {
    let selection = Selection {
        split_names: selected_split_name.into_iter().map(String::from).collect(),
        ..Selection::default()
    };
    let ValidationReport { streams, validation_errors, .. } = dataset.validate(&selection)?;
    let mut lines = Vec::new();
    let mut json_by_split_name = Map::new();
    for (split_name, annotations) in dataset.splits() {
        if selected_split_name.is_none_or(|selected_name| selected_name == split_name) {
            let description = describe_annotations(annotations);
            lines.push(format!("split {split_name}: {}", description.lines.join("\n  ")));
            json_by_split_name.insert(split_name.into(), description.json);
        }
    }
    lines.extend(dataset.describe_unused_splits());
    lines.extend(streams.iter().map(|stream| format!("stream {}: {} channels", stream.name, stream.dim)));
    let word_feature_description = describe_word_features(dataset, selected_split_name);
    lines.extend(word_feature_description.lines);
    lines.extend(
        validation_errors
            .iter()
            .map(|error| format!("validation error: {error}\n  ({})", error.suggest_fix())),
    );
    if validation_errors.is_empty() {
        lines.push("no validation errors were found in the annotations or the feature file headers".into());
    }
    Ok(CommandOutput {
        json: json!({"splits": json_by_split_name, "streams": streams, "word_features": word_feature_description.json, "problems": validation_errors}),
        lines,
    })
}

/// Validates and describes the word features of the selected splits, if `dataset` has any.
fn describe_word_features(dataset: &Dataset, selected_split_name: Option<&str>) -> CommandOutput {
    let queries: Vec<_> = dataset
        .splits()
        .filter(|&(split_name, _)| {
            selected_split_name.is_none_or(|selected_name| selected_name == split_name)
        })
        .flat_map(|(_, annotations)| &annotations.queries)
        .collect();
    match dataset.open_word_features(&queries, None) {
        Ok(None) => CommandOutput { json: Value::Null, lines: Vec::new() },
        Ok(Some(store)) => CommandOutput {
            json: json!({"dim": store.dim(), "encoder": store.encoder_name()}),
            lines: vec![format!(
                "word features: {} channels, from {}",
                store.dim(),
                store.encoder_name().unwrap_or("an unnamed encoder")
            )],
        },
        Err(error) => CommandOutput {
            json: json!({"error": error.to_string()}),
            lines: vec![format!("invalid word features: {error}")],
        },
    }
}
