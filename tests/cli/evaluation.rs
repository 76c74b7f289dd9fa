//! `drft eval` and `drft score` on label tables.

use serde_json::Value;

use crate::sandbox::{LABEL_TABLE_HEADER, Sandbox, get_number};
use crate::video_fixtures::{
    LABEL_TABLE_PATH, SIGLIP_FIXTURE_FLAGS, create_sandbox_with_labels, create_sandbox_with_videos,
    create_two_scene_video, format_finetune_arguments,
};

/// Asserts that `eval` of `run` on `table_path` counts `expected_count` queries on training videos, and that it prints
/// a warning if and only if that count is positive.
#[track_caller]
fn assert_training_query_count(sandbox: &Sandbox, table_path: &str, expected_count: usize) {
    let output = sandbox.run_command(&format!("eval run {table_path} --device cpu --json"));
    let scores: Value = output.stdout.parse().unwrap();
    assert_eq!(scores["training_queries"], expected_count, "{scores}");
    let has_warning = output.stderr.contains("videos that the model was trained on");
    assert_eq!(has_warning, expected_count > 0, "{}", output.stderr);
}

fn write_labels(sandbox: &Sandbox, csv_rows: &str) {
    sandbox.write_file("labels.csv", format!("{LABEL_TABLE_HEADER}{csv_rows}"));
}

#[test]
fn pretrained_model_is_evaluated_on_a_label_table() {
    drft_media::require_ffmpeg!();
    let sandbox = create_sandbox_with_videos();
    let eval_arguments = format!("eval labels.csv {SIGLIP_FIXTURE_FLAGS}");
    write_labels(&sandbox, "videos/1/cam.mp4,6.4,9.6,red\n2/CAM,6.4,12.8,blue\n");
    let scores = sandbox.run_json_command(&format!("{eval_arguments} --absent --predictions out.jsonl"));
    assert!((get_number(&scores["miou"]) - 75.0).abs() < 1e-6, "{scores}");
    assert_eq!(scores["auc"], 1.0, "{scores}");
    assert_eq!(sandbox.run_json_command("score labels.csv out.jsonl")["r1@0.7"], 50.0);

    write_labels(&sandbox, "1/cam,6.4,9.6,red\n1/cam,400,800,red\n1/cam,9.6,99,green\n");
    let scores = sandbox.run_json_command(&eval_arguments);
    assert_eq!(["queries", "dropped", "clamped"].map(|key| get_number(&scores[key])), [2.0, 1.0, 1.0]);

    write_labels(&sandbox, "cam,1,2,red\n");
    sandbox.assert_command_fails(&eval_arguments, &["could be", "1/cam.mp4", "2/cam.mp4"]);
    write_labels(&sandbox, "missing.mp4,1,2,red\n");
    sandbox.assert_command_fails(&eval_arguments, &["missing.mp4"]);
}

#[test]
fn repeated_rows_are_one_query_in_eval_and_score() {
    drft_media::require_ffmpeg!();
    let sandbox = create_sandbox_with_videos();
    // The top moment for "red" equals the second row and does not overlap the first.
    write_labels(&sandbox, "1/cam.mp4,12,15,red\n1/cam.mp4,6.4,9.6,Red\n2/cam.mp4,6.4,9.6,blue\n");
    let eval_scores =
        sandbox.run_json_command(&format!("eval labels.csv {SIGLIP_FIXTURE_FLAGS} --predictions out.jsonl"));
    assert_eq!(sandbox.read_json_lines("out.jsonl").len(), 2);
    let file_scores = sandbox.run_json_command("score labels.csv out.jsonl");
    assert_eq!(file_scores["missing"], 0, "{file_scores}");
    for scores in [eval_scores, file_scores] {
        assert_eq!(scores["queries"], 2, "{scores}");
        assert!((get_number(&scores["miou"]) - 100.0).abs() < 1e-6, "{scores}");
    }
}

#[test]
fn eval_warns_only_about_training_videos() {
    drft_media::require_ffmpeg!();
    let sandbox = create_sandbox_with_labels(5);
    sandbox.run_command(&format_finetune_arguments());
    assert_training_query_count(&sandbox, LABEL_TABLE_PATH, 10);

    // A training video is identified by its content, regardless of its path and of the table.
    sandbox.write_file("copy.mp4", sandbox.read_bytes("videos/0.mp4"));
    create_two_scene_video(&sandbox, 5, "new.mp4");
    write_labels(&sandbox, "copy.mp4,1,4,blue\nnew.mp4,6,9,blue\n");
    assert_training_query_count(&sandbox, "labels.csv", 1);

    write_labels(&sandbox, "new.mp4,6,9,blue\n");
    assert_training_query_count(&sandbox, "labels.csv", 0);
}

#[test]
fn score_without_durations_uses_the_as_annotated_protocol() {
    let sandbox = Sandbox::new();
    write_labels(&sandbox, "a,1,2,waves\n");
    sandbox.write_file("answers.jsonl", r#"{"qid": 0, "pred_relevant_windows": [[1, 2]]}"#);
    assert_eq!(sandbox.run_json_command("score labels.csv answers.jsonl")["protocol"], "as-annotated");
}
