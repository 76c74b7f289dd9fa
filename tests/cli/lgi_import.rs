//! `drft import-lgi`, and `drft find` with an imported model.

use serde_json::Value;

use crate::sandbox::{Sandbox, assert_contains, get_number, run_process};

const VOCABULARY_FILE_NAME: &str = "train_info_F1_L10_I3D.json";

/// Asserts that `model_path` predicts the spans that LGI's reference implementation recorded in `expected.jsonl`.
/// `relative_tolerance` is a fraction of the video's duration.
fn assert_spans_match_reference(sandbox: &Sandbox, model_path: &str, relative_tolerance: f64) {
    let test_cases = sandbox.read_json_lines("expected.jsonl");
    assert_eq!(test_cases.len(), 20);
    for test_case in test_cases {
        let video_id = test_case["video"].as_str().unwrap();
        let duration_seconds = get_number(&test_case["duration"]);
        let mut command = sandbox.build_command(&format!(
            "find {model_path} --features rgb=features/{video_id}.npy --duration {duration_seconds} --json -q"
        ));
        command.arg(test_case["query"].as_str().unwrap());
        let answer: Value = run_process(&mut command).stdout.parse().unwrap();
        for (boundary_index, boundary_key) in ["start", "end"].into_iter().enumerate() {
            let actual_fraction = get_number(&answer["moments"][0][boundary_key]) / duration_seconds;
            let expected_fraction = get_number(&test_case["span"][boundary_index]);
            assert!(
                (actual_fraction - expected_fraction).abs() <= relative_tolerance,
                "expected {test_case}, got {answer}"
            );
        }
    }
}

#[test]
fn imported_checkpoint_predicts_the_reference_spans() {
    let sandbox = Sandbox::with_fixtures("golden/lgi");
    sandbox.run_command("import-lgi . --out lgi.safetensors");
    assert_spans_match_reference(&sandbox, "lgi.safetensors", 1e-5);
    sandbox.assert_command_fails("import-lgi . --out lgi.safetensors", &["exists", "--force"]);
    sandbox.run_command("export lgi.safetensors --out f16.safetensors --f16");
    assert_spans_match_reference(&sandbox, "f16.safetensors", 2e-3);
}

#[test]
fn vocabulary_must_exist_and_match_the_embedding_size() {
    let sandbox = Sandbox::with_fixtures("golden/lgi");
    sandbox.write_file("other.json", sandbox.read_text(VOCABULARY_FILE_NAME).replace(", \"walks\": 25", ""));
    sandbox.assert_command_fails(
        "import-lgi . --out model --vocabulary other.json",
        &["other.json", "25 entries", "26"],
    );
    sandbox.move_path(VOCABULARY_FILE_NAME, "words.json");
    sandbox.assert_command_fails("import-lgi . --out model", &["--vocabulary", "query_info"]);
    sandbox.move_path("words.json", &format!("preprocess/query_info/{VOCABULARY_FILE_NAME}"));
    sandbox.run_command("import-lgi . --out model");
}

#[test]
fn ablation_configs_are_rejected() {
    let sandbox = Sandbox::with_fixtures("golden/lgi");
    sandbox.replace_text("config.yml", "model:", "model:\n  lgi_fusion_method: add");
    sandbox.assert_command_fails("import-lgi . --out model", &["config.yml", "lgi_fusion_method"]);
}

#[test]
fn find_reports_ignored_words_and_invalid_arguments() {
    let sandbox = Sandbox::with_fixtures("golden/lgi");
    sandbox.run_command("import-lgi . --out model");
    let find_arguments = "find model --features rgb=features/SHORT.npy";
    let output = sandbox
        .run_command(&format!("{find_arguments} --duration 9 -q 'a zebra' 'a a a a a a a a a a door'"));
    let lines: Vec<_> = output.stdout.lines().collect();
    assert_eq!(lines.len(), 4, "{lines:?}");
    assert_eq!(lines[0], "a zebra");
    assert!(lines[1].starts_with("  1. "), "{lines:?}");
    assert!(!lines[1].contains("score"), "expected no score from the regression head: {lines:?}");
    assert_contains(
        &output.stderr,
        &["not in the model's vocabulary: zebra", "exceed the model's token limit: door"],
    );

    for (flags, expected_substring) in [
        ("--duration -1 -q door", "duration"),
        ("--duration 9 -q ?!", "no words"),
        ("--duration 9 -q door --f16 --device cpu", "only GPUs"),
    ] {
        sandbox.assert_command_fails(&format!("{find_arguments} {flags}"), &[expected_substring]);
    }
    sandbox.assert_command_fails(
        "find model --features flow=features/SHORT.npy --duration 9 -q door",
        &["flow", "rgb"],
    );
    sandbox.assert_command_fails(
        "find config.yml --features rgb=features/SHORT.npy --duration 9 -q door",
        &["config.yml", "safetensors"],
    );
}
