//! `drft train` on a label table that swaps the names of two colors.

use crate::sandbox::{LABEL_TABLE_HEADER, Sandbox, assert_contains, get_number};
use crate::video_fixtures::{
    LABEL_TABLE_PATH, SIGLIP_FIXTURE_FLAGS, create_sandbox_with_labels, create_two_scene_video,
    format_finetune_arguments,
};

const MODEL_PATH: &str = "run/best.safetensors";

/// Overwrites `LABEL_TABLE_PATH` with the pretrained model's top moments in `video_count` videos, on which fine-tuning
/// cannot increase the mIoU.
fn write_labels_without_miou_gain(sandbox: &Sandbox, video_count: usize) {
    let mut table_text = String::from(LABEL_TABLE_HEADER);
    for video_index in 0..video_count {
        for color in ["red", "blue"] {
            let answer = sandbox.run_json_command(&format!(
                "find videos/{video_index}.mp4 {SIGLIP_FIXTURE_FLAGS} -q {color}"
            ));
            let moment = &answer["moments"][0];
            table_text += &format!("{video_index}.mp4,{},{},{color}\n", moment["start"], moment["end"]);
        }
    }
    sandbox.write_file(LABEL_TABLE_PATH, table_text);
}

/// Asserts that the model in `run` and the pretrained model return the same answer to `query` on `video_path`.
#[track_caller]
fn assert_answer_equals_pretrained(sandbox: &Sandbox, video_path: &str, query: &str) {
    let arguments = format!("{video_path} {SIGLIP_FIXTURE_FLAGS} -q {query}");
    let tuned_answer = sandbox.run_json_command(&format!("find run {arguments}"));
    let pretrained_answer = sandbox.run_json_command(&format!("find {arguments}"));
    assert_eq!(tuned_answer, pretrained_answer);
}

#[test]
fn finetuning_changes_only_the_answers_to_labeled_queries() {
    drft_media::require_ffmpeg!();
    let sandbox = create_sandbox_with_labels(5);
    let report = sandbox.run_json_command(&format_finetune_arguments());
    assert_eq!(report["helped"], true, "{report}");
    assert!(get_number(&report["before"]) < 20.0, "{report}");
    assert!(get_number(&report["after"]) > 90.0, "{report}");
    assert_eq!(report["labels"], 10);
    assert_eq!(sandbox.run_json_command("inspect run")["after"], report["after"]);
    assert!(sandbox.read_bytes(MODEL_PATH).len() < 100_000);

    // Without --pretrained, the SigLIP checkpoint is resolved by the digest in the model file.
    create_two_scene_video(&sandbox, 5, "new.mp4");
    let answer = sandbox.run_json_command("find run new.mp4 --device cpu -q blue");
    assert_eq!(["start", "end"].map(|key| get_number(&answer["moments"][0][key])), [6.0, 9.0], "{answer}");
    assert_eq!(answer["found"], true, "{answer}");
    assert!(get_number(&answer["decided_by"]["matcher"]) > 0.0, "{answer}");
    assert_answer_equals_pretrained(&sandbox, "new.mp4", "green");

    let scores = sandbox.run_json_command("eval run videos/labels.csv --device cpu");
    assert!(get_number(&scores["miou"]) > 90.0, "{scores}");
    sandbox.assert_command_fails("export run --out small.safetensors", &["tuned on a table"]);
}

#[test]
fn retraining_is_deterministic_and_requires_the_same_table() {
    drft_media::require_ffmpeg!();
    let sandbox = create_sandbox_with_labels(5);
    let train_arguments = format_finetune_arguments();
    let report = sandbox.run_json_command(&train_arguments);
    let model_bytes = sandbox.read_bytes(MODEL_PATH);
    sandbox.run_command(&train_arguments);
    assert!(sandbox.read_bytes(MODEL_PATH) == model_bytes);

    sandbox.write_file("videos/other.csv", sandbox.read_text(LABEL_TABLE_PATH));
    let second_table_arguments = format!("train videos/other.csv {SIGLIP_FIXTURE_FLAGS}");
    sandbox.assert_command_fails(
        &format!("{second_table_arguments} --out run"),
        &["labels.csv", "another --out"],
    );
    sandbox.assert_command_fails(&format!("{second_table_arguments} --out videos"), &["another --out"]);

    sandbox.write_file(LABEL_TABLE_PATH, sandbox.read_text(LABEL_TABLE_PATH) + "missing.mp4,1,2,red\n");
    sandbox.assert_command_fails(&train_arguments, &["missing.mp4", "--skip-missing"]);
    let directory_arguments = format!("train videos --out run {SIGLIP_FIXTURE_FLAGS} --skip-missing");
    assert_eq!(sandbox.run_json_command(&directory_arguments), report);
}

#[test]
fn labels_without_miou_gain_are_reported_and_preserve_the_pretrained_answers() {
    drft_media::require_ffmpeg!();
    let sandbox = create_sandbox_with_labels(3);
    write_labels_without_miou_gain(&sandbox, 3);
    assert_contains(&sandbox.run_command(&format_finetune_arguments()).stdout, &["did not help"]);
    assert_answer_equals_pretrained(&sandbox, "videos", "blue");
}

#[test]
fn retraining_without_miou_gain_retains_the_previous_model() {
    drft_media::require_ffmpeg!();
    let sandbox = create_sandbox_with_labels(5);
    let train_arguments = format_finetune_arguments();
    let find_arguments = "find run videos --device cpu -q blue";
    assert_eq!(sandbox.run_json_command(&train_arguments)["helped"], true);
    let expected_bytes = sandbox.read_bytes(MODEL_PATH);
    let expected_answer = sandbox.run_json_command(find_arguments);

    write_labels_without_miou_gain(&sandbox, 5);
    let report = sandbox.run_json_command(&train_arguments);
    assert_eq!(report["helped"], false, "{report}");
    assert_eq!(report["kept_previous_model"], true, "{report}");
    assert!(sandbox.read_bytes(MODEL_PATH) == expected_bytes);
    assert_eq!(sandbox.run_json_command(find_arguments), expected_answer);
}

#[test]
fn label_count_below_minimum_and_overlapping_labels_are_rejected() {
    drft_media::require_ffmpeg!();
    let sandbox = create_sandbox_with_labels(2);
    let train_arguments = format_finetune_arguments();
    sandbox.assert_command_fails(&train_arguments, &["at least 5 labels", "4 can be used"]);

    let overlapping_rows = [1.0, 1.1, 1.2, 1.3, 1.4].map(|start| format!("0.mp4,{start},4,blue\n"));
    sandbox.write_file(LABEL_TABLE_PATH, format!("{LABEL_TABLE_HEADER}{}", overlapping_rows.concat()));
    sandbox.assert_command_fails(&train_arguments, &["all labels overlap"]);
    sandbox.assert_command_fails(&format!("{train_arguments} --config small"), &[r#"model.head = "dense""#]);
}

#[test]
fn streams_option_is_compatible_with_pretrained_option() {
    drft_media::require_ffmpeg!();
    let sandbox = create_sandbox_with_labels(3);
    // `--weights` is omitted, so the expected error names the i3d-flow weights and not the SigLIP checkpoint.
    let arguments = format!("{} --streams flow --offline", format_finetune_arguments());
    sandbox.assert_command_fails(&arguments, &["--weights i3d-flow=FILE"]);
}
