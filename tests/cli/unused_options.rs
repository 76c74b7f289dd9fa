//! Warnings about options that have no effect on the selected model or input.

use drft_data::synthetic::Layout;

use crate::sandbox::{LABEL_TABLE_HEADER, Sandbox, WIDTH_8_MODEL_FLAGS, assert_contains};
use crate::video_fixtures::{
    SIGLIP_FIXTURE_FLAGS, create_sandbox_with_labels, create_sandbox_with_videos, format_finetune_arguments,
};

const WARNING_TEXT: &str = "has no effect";

/// Asserts that `drft ARGUMENTS` succeeds, and that it warns about exactly `expected_option_names`.
#[track_caller]
fn assert_unused_options(sandbox: &Sandbox, arguments: &str, expected_option_names: &[&str]) {
    let stderr = sandbox.run_command(arguments).stderr;
    assert_eq!(
        stderr.matches(WARNING_TEXT).count(),
        expected_option_names.len(),
        "drft {arguments}: {stderr}"
    );
    for option_name in expected_option_names {
        assert_contains(&stderr, &[&format!("{option_name} {WARNING_TEXT}")]);
    }
}

#[test]
fn pretrained_search_warns_about_int8_flag() {
    drft_media::require_ffmpeg!();
    let sandbox = create_sandbox_with_videos();
    let find_arguments = format!("find videos {SIGLIP_FIXTURE_FLAGS} -q red");
    assert_unused_options(&sandbox, &find_arguments, &[]);
    assert_unused_options(&sandbox, &format!("{find_arguments} --int8"), &["--int8"]);
}

#[test]
fn finetuning_warns_about_epochs_flag_and_tuned_search_about_pictures_flag() {
    drft_media::require_ffmpeg!();
    let sandbox = create_sandbox_with_labels(5);
    assert_unused_options(&sandbox, &format!("{} --epochs 1", format_finetune_arguments()), &["--epochs"]);
    let find_arguments = "find run videos/0.mp4 --device cpu -q red";
    assert_unused_options(&sandbox, find_arguments, &[]);
    assert_unused_options(&sandbox, &format!("{find_arguments} --pictures images"), &["--pictures"]);
}

#[test]
fn regression_model_warns_about_exact_and_all_flags() {
    drft_media::require_ffmpeg!();
    let sandbox = create_sandbox_with_videos();
    sandbox.run_command(&format!("extract videos --out data --recipe siglip {SIGLIP_FIXTURE_FLAGS}"));
    sandbox.write_file(
        "data/labels.csv",
        format!("{LABEL_TABLE_HEADER}1/cam.mp4,6,9,red\n2/cam.mp4,6,9,blue\n"),
    );
    sandbox.run_command(&format!("train data --out run {WIDTH_8_MODEL_FLAGS} --epochs 1"));
    assert_unused_options(&sandbox, "find run videos -q red", &[]);
    assert_unused_options(&sandbox, "find run videos -q red --exact", &["--exact"]);
    assert_unused_options(&sandbox, "find run videos -q red --all", &["--all"]);
}

#[test]
fn dataset_training_warns_about_search_options() {
    let sandbox = Sandbox::with_dataset(Layout::CharadesSta);
    let train_arguments = format!("train data --out run {WIDTH_8_MODEL_FLAGS} --epochs 1");
    assert_unused_options(&sandbox, &train_arguments, &[]);
    assert_unused_options(&sandbox, &format!("{train_arguments} --exact"), &["--exact"]);
}
