//! Backward compatibility with the runs, models and indexes that earlier releases stored.
//!
//! The fixtures in `tests/fixtures/stored` were written by those releases, and must never be regenerated.

use serde_json::Value;

use crate::sandbox::{Sandbox, assert_contains, get_fixture_path, get_number};
use crate::video_fixtures::{
    LABEL_TABLE_PATH, SIGLIP_FIXTURE_FLAGS, create_sandbox_with_labels, create_two_scene_video,
};

/// The names of the run directories in `stored/v1`. `dense` was interrupted, and the others are finished.
const V1_RUN_NAMES: [&str; 3] = ["dense", "paper", "outlined"];
/// The absolute tolerance for rounding differences between CPUs.
const ABSOLUTE_TOLERANCE: f64 = 1e-3;

/// Returns true if `actual` equals `expected` within `ABSOLUTE_TOLERANCE`.
/// Objects in `actual` may have additional keys.
fn is_equal_to_recording(actual: &Value, expected: &Value) -> bool {
    match (actual, expected) {
        (Value::Number(_), Value::Number(_)) => {
            (get_number(actual) - get_number(expected)).abs() < ABSOLUTE_TOLERANCE
        }
        (Value::Array(actual_elements), Value::Array(expected_elements)) => {
            actual_elements.len() == expected_elements.len()
                && actual_elements
                    .iter()
                    .zip(expected_elements)
                    .all(|(actual, expected)| is_equal_to_recording(actual, expected))
        }
        (Value::Object(_), Value::Object(expected_fields)) => {
            expected_fields.iter().all(|(key, expected)| is_equal_to_recording(&actual[key], expected))
        }
        _ => actual == expected,
    }
}

/// Asserts that each command in the sandbox's `answers.json` prints its recorded output, and that the file has a
/// `find` and an `eval` command for each of `model_names`.
#[track_caller]
fn assert_recorded_answers(sandbox: &Sandbox, model_names: &[&str]) {
    let recordings: Value = sandbox.read_text("answers.json").parse().unwrap();
    let recordings = recordings.as_object().unwrap();
    for model_name in model_names {
        for subcommand in ["find", "eval"] {
            let arguments_prefix = format!("{subcommand} {model_name}");
            assert!(
                recordings.keys().any(|arguments| arguments.starts_with(&arguments_prefix)),
                "answers.json has no command that starts with {arguments_prefix:?}"
            );
        }
    }
    for (arguments, expected) in recordings {
        let actual = sandbox.run_json_command(arguments);
        assert!(
            is_equal_to_recording(&actual, expected),
            "drft {arguments}: expected {expected}, got {actual}"
        );
    }
}

#[test]
fn v1_models_return_the_recorded_answers() {
    assert_recorded_answers(&Sandbox::with_fixtures("stored/v1"), &V1_RUN_NAMES);
}

#[test]
fn v2_models_return_the_recorded_answers() {
    let model_names = ["vocabulary.safetensors", "encoder.safetensors"];
    assert_recorded_answers(&Sandbox::with_fixtures("stored/v2"), &model_names);
}

#[test]
fn v3_models_return_the_recorded_answers() {
    let model_names = ["vocabulary.safetensors", "encoder.safetensors"];
    assert_recorded_answers(&Sandbox::with_fixtures("stored/v3"), &model_names);
}

#[test]
fn v1_runs_support_inspect_and_report() {
    let sandbox = Sandbox::with_fixtures("stored/v1");
    for (run_name, expected_head_name) in V1_RUN_NAMES.into_iter().zip(["dense", "regression", "dense"]) {
        assert_eq!(
            sandbox.run_json_command(&format!("inspect {run_name}"))["model"]["head"],
            expected_head_name
        );
        sandbox.run_command(&format!("report {run_name} --out {run_name}.html"));
        assert!(sandbox.read_text(&format!("{run_name}.html")).contains("opens the door"));
    }
}

#[test]
fn interrupted_v1_run_is_resumed() {
    let sandbox = Sandbox::with_fixtures("stored/v1");
    let interrupted_run = sandbox.run_json_command("inspect dense");
    let stored_metrics = sandbox.read_json_lines("dense/metrics.jsonl");
    assert_eq!(interrupted_run["finished"], false);

    let stderr = sandbox.run_command("train data --out dense --config dense/config.toml").stderr;
    assert_contains(&stderr, &["resuming after step"]);
    assert!(!stderr.contains("epoch 1/"), "{stderr}");
    let resumed_run = sandbox.run_json_command("inspect dense");
    assert_eq!(resumed_run["finished"], true);
    assert_eq!(resumed_run["epochs"], interrupted_run["config"]["train"]["epochs"]);
    assert!(is_equal_to_recording(&sandbox.read_json_lines("dense/metrics.jsonl")[0], &stored_metrics[0]));
}

#[test]
fn finished_v1_run_is_not_modified() {
    let sandbox = Sandbox::with_fixtures("stored/v1");
    let expected_bytes = sandbox.read_bytes("paper/best.safetensors");
    let stderr = sandbox.run_command("train data --out paper --config paper/config.toml").stderr;
    assert_contains(&stderr, &["already finished"]);
    assert!(sandbox.read_bytes("paper/best.safetensors") == expected_bytes);
}

/// The model was trained on the table of `create_sandbox_with_labels(5)`.
#[test]
fn v1_tuned_model_keeps_what_it_learned() {
    drft_media::require_ffmpeg!();
    let sandbox = Sandbox::new();
    create_two_scene_video(&sandbox, 5, "new.mp4");
    let model_path = get_fixture_path("stored/tuned-v1/model.safetensors");
    let answer = sandbox.run_json_command(&format!(
        "find '{}' new.mp4 {SIGLIP_FIXTURE_FLAGS} --exact -q blue",
        model_path.display()
    ));
    for (json_pointer, expected) in
        [("/moments/0/start", 6.0), ("/moments/0/end", 9.0), ("/decided_by/matcher", 15.139)]
    {
        let actual = get_number(answer.pointer(json_pointer).unwrap());
        // The relative tolerance of 0.02 covers differences in color rounding between ffmpeg versions.
        assert!((actual / expected - 1.0).abs() < 0.02, "{json_pointer}: expected {expected} in {answer}");
    }
    // The zero-shot part of the model follows the current search. It opposes the labels, which exchange the color names.
    assert!(answer["found"] == true && get_number(&answer["decided_by"]["pretrained"]) < 0.0, "{answer}");
}

#[test]
fn v1_tuned_model_outside_its_run_directory_warns_about_training_overlap() {
    const OVERLAP_WARNING: &str = "10 of 10 queries are on videos that the model was trained on";
    const UNKNOWN_OVERLAP_WARNING: &str = "does not list its training videos";
    drft_media::require_ffmpeg!();
    let sandbox = create_sandbox_with_labels(5);
    let model_bytes = std::fs::read(get_fixture_path("stored/tuned-v1/model.safetensors")).unwrap();
    for (model_path, expected_query_count, expected_warning) in [
        ("videos/labels.model.safetensors", 10, OVERLAP_WARNING),
        ("videos/other.model.safetensors", 0, UNKNOWN_OVERLAP_WARNING),
        ("models/labels.model.safetensors", 0, UNKNOWN_OVERLAP_WARNING),
    ] {
        sandbox.write_file(model_path, &model_bytes);
        let output = sandbox.run_command(&format!(
            "eval {model_path} {LABEL_TABLE_PATH} {SIGLIP_FIXTURE_FLAGS} --exact --json"
        ));
        let scores: Value = output.stdout.parse().unwrap();
        assert_eq!(scores["training_queries"], expected_query_count, "{model_path}: {scores}");
        for warning in [OVERLAP_WARNING, UNKNOWN_OVERLAP_WARNING] {
            assert_eq!(
                output.stderr.contains(warning),
                warning == expected_warning,
                "{model_path}: {}",
                output.stderr
            );
        }
    }
}

#[test]
fn v1_index_is_reused_and_returns_the_recorded_match() {
    drft_media::require_ffmpeg!();
    let sandbox = Sandbox::with_fixtures("stored/index-v1");
    let summary = sandbox.run_json_command(&format!("index video.mp4 {SIGLIP_FIXTURE_FLAGS}"));
    assert_eq!(summary["videos"], 1, "{summary}");
    assert_eq!(summary["new"], 0, "{summary}");

    let expected: Value = sandbox.read_text("answer.json").parse().unwrap();
    let actual = sandbox.run_json_command(&format!("find video.mp4 {SIGLIP_FIXTURE_FLAGS} -q red"));
    // Scores, and the spans that do not match, depend on the current search and not only on the index.
    for json_pointer in ["/found", "/moments/0/video", "/moments/0/start", "/moments/0/end"] {
        assert_eq!(
            actual.pointer(json_pointer),
            expected.pointer(json_pointer),
            "{json_pointer} in {actual}"
        );
    }
}
