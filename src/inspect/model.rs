//! Describes a model file or a run directory.

use std::path::Path;

use anyhow::Result;
use drft_core::{Device, HeadKind, Model, SlidingWindowConfig};
use drft_search::TuningReport;
use drft_train::{EpochMetrics, RunManifest, resolve_model_path};
use serde_json::{Value, json};

use crate::output::{CommandOutput, merge_objects};
use crate::summaries::{describe_protocol, describe_tuning};

/// Returns the size, streams and settings of the trained model at `model_path`.
pub fn describe_model(model_path: &Path) -> Result<CommandOutput> {
    let model = Model::load(model_path, &Device::flex())?;
    let model_card = &model.card;
    let parameter_count = model.count_parameters();
    let word_count = model_card.vocabulary.words().len();
    let streams_json: Value =
        model_card.streams.iter().map(|stream| json!({"name": stream.name, "dim": stream.dim})).collect();
    let json = json!({
        "parameters": parameter_count,
        "words": word_count,
        "streams": streams_json,
        "model": model_card.config,
        "features": model_card.preparation,
        "protocol": model_card.protocol,
        "control": model_card.control,
        "windows": model_card.windows,
        "scoring": (model_card.config.head == HeadKind::Dense).then(|| model_card.resolve_scoring()),
        "recipe": model_card.recipe,
        "encoder": model_card.encoder.as_ref().map(|encoder| &encoder.config),
        "word_features": model_card.word_features.as_ref().map(|card| json!({"dim": card.dim, "encoder": card.encoder_name})),
    });

    let mut lines =
        vec![format!("a model with {parameter_count} parameters and a vocabulary of {word_count} words")];
    lines.extend(
        model_card.streams.iter().map(|stream| format!("stream {}: {} channels", stream.name, stream.dim)),
    );
    lines.extend(format_section(&json, "features"));
    lines.extend(format_section(&json, "model"));
    lines.push(describe_protocol(model_card.protocol).into());
    for section_name in ["scoring", "encoder", "word_features", "recipe"] {
        lines.extend(format_section(&json, section_name));
    }
    lines.extend(model_card.windows.as_ref().map(describe_windows));
    if model_card.control.is_some() {
        lines.push(format!("trained as a control: {}", json["control"]));
    }
    Ok(CommandOutput { json, lines })
}

/// Returns the entries of `json[section_name]` on one line, or `None` if it is not an object.
fn format_section(json: &Value, section_name: &str) -> Option<String> {
    let entries: Vec<_> =
        json[section_name].as_object()?.iter().map(|(key, value)| format!("{key} = {value}")).collect();
    Some(format!("{section_name}: {}", entries.join(", ")))
}

fn describe_windows(windows: &SlidingWindowConfig) -> String {
    let longer_length_suffix: String =
        windows.longer_lengths.iter().map(|length_seconds| format!(" and {length_seconds:.0} s")).collect();
    format!(
        "a video longer than {:.0} s is searched in windows of {:.0} s{longer_length_suffix}",
        windows.max_unsplit_duration, windows.length
    )
}

/// Returns the progress of the run in `run_directory`, and a description of its best model.
pub fn describe_run(run_directory: &Path) -> Result<CommandOutput> {
    let run = RunManifest::read(run_directory)?;
    let epoch_metrics = RunManifest::read_epoch_metrics(run_directory)?;
    let best_epoch = EpochMetrics::find_best_epoch(&epoch_metrics);
    let status_text = if run.is_finished {
        "a finished run"
    } else {
        "an unfinished run, which the same `drft train` command resumes"
    };
    let mut lines =
        vec![format!("{status_text}: {} of {} epochs", epoch_metrics.len(), run.config.train.epoch_count)];
    let mut json = json!({"finished": run.is_finished, "epochs": epoch_metrics.len(), "best": best_epoch, "config": run.config});
    if let Some(best_epoch) = best_epoch {
        let model_description = describe_model(&resolve_model_path(run_directory)?)?;
        lines.push(best_epoch.describe_best_epoch());
        lines.extend(model_description.lines);
        json = merge_objects(model_description.json, json);
    }
    Ok(CommandOutput { json, lines })
}

/// Returns the cross-validation results that a fine-tuned model stores in `report`.
pub fn describe_tuned_model(report: &TuningReport) -> CommandOutput {
    let mut lines = describe_tuning(report);
    if !report.has_significant_gain {
        lines.push("this model is equivalent to the pretrained model".into());
    }
    CommandOutput { json: json!(report), lines }
}
