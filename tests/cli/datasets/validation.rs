//! Errors for missing, malformed and inconsistent features and annotations.

use drft_core::Features;
use drft_core::base::derive_seed;
use drft_data::synthetic::Layout;
use drft_data::{ArrayOptions, read_features, write_npy};
use serde_json::json;

use super::create_custom_dataset;
use crate::sandbox::{Sandbox, WIDTH_8_MODEL_FLAGS, assert_contains};

/// Writes an NPY file of f32 zeros as the RGB features of `video_id`. `shape` must have at least two axes.
fn write_zero_features(sandbox: &Sandbox, video_id: &str, shape: &[usize]) {
    let axis_lengths: Vec<_> = shape.iter().map(usize::to_string).collect();
    let header =
        format!("{{'descr': '<f4', 'fortran_order': False, 'shape': ({})}}", axis_lengths.join(", "));
    // The magic string, format version 1.0, and a header length of 118 bytes.
    let mut npy_bytes = b"\x93NUMPY\x01\0\x76\0".to_vec();
    npy_bytes.extend_from_slice(format!("{header:117}\n").as_bytes());
    let value_count: usize = shape.iter().product();
    npy_bytes.resize(npy_bytes.len() + value_count * size_of::<f32>(), 0);
    sandbox.write_file(&format!("data/features/rgb/{video_id}.npy"), npy_bytes);
}

/// Returns the pseudorandom value at `value_index` in the sequence of `seed`, in `-1.0..=1.0`.
fn generate_random_value(seed: u64, value_index: usize) -> f32 {
    derive_seed(seed, value_index as u64) as i32 as f32 / i32::MAX as f32
}

/// Writes a dataset of one video to `dataset_directory`. `network_seed` determines the channel means of its features,
/// and `noise_seed` the deviations from those means.
fn write_random_dataset(sandbox: &Sandbox, dataset_directory: &str, network_seed: u64, noise_seed: u64) {
    const ROW_COUNT: usize = 8;
    const CHANNEL_COUNT: usize = 64;
    let values = (0..ROW_COUNT * CHANNEL_COUNT)
        .map(|value_index| {
            2.0 * generate_random_value(network_seed, value_index % CHANNEL_COUNT)
                + generate_random_value(noise_seed, value_index)
        })
        .collect();
    let features_path = format!("{dataset_directory}/rgb/v.npy");
    sandbox.create_parent_directory(&features_path);
    write_npy(&sandbox.resolve_path(&features_path), &Features::new(values, CHANNEL_COUNT).unwrap()).unwrap();
    sandbox.write_file(
        &format!("{dataset_directory}/labels.csv"),
        "video,start,end,query,duration\nv,1,2,waves,8",
    );
    sandbox.write_file(
        &format!("{dataset_directory}/dataset.toml"),
        "[splits]\ntrain = 'labels.csv'\n[features]\nrgb = 'rgb'",
    );
}

#[test]
fn all_validation_errors_are_listed_before_training_starts() {
    let sandbox = Sandbox::with_dataset(Layout::CharadesSta);
    sandbox.move_path("data/features/rgb/S0010.npy", "moved.npy");
    sandbox.write_file("data/features/depth/S0011.npy", "truncated download");
    let five_channel_features = Features::new(vec![0.0; 10], 5).unwrap();
    write_npy(&sandbox.resolve_path("data/features/flow/S0012.npy"), &five_channel_features).unwrap();
    let test_split_path = "data/annotations/charades_sta_test.txt";
    sandbox.write_file(test_split_path, sandbox.read_text(test_split_path) + "S0013 1 2##a training video\n");

    sandbox.assert_command_fails(
        &format!("train data --out run {WIDTH_8_MODEL_FLAGS}"),
        &[
            "no features for 1 video: S0010",
            "S0011.npy",
            "does not have 16 channels in 1 video: S0012 (5)",
            "share 1 video: S0013",
        ],
    );
    assert!(!sandbox.resolve_path("run").exists());
    assert_eq!(sandbox.run_json_command("inspect data")["problems"].as_array().unwrap().len(), 4);
}

#[test]
fn missing_videos_require_skip_missing_and_reduce_coverage() {
    let sandbox = Sandbox::with_dataset(Layout::CharadesSta);
    sandbox.move_path("data/features/rgb/S0000.npy", "moved.npy");
    sandbox.run_command(&format!("train data --out run {WIDTH_8_MODEL_FLAGS} --epochs 1 --skip-missing"));
    sandbox.assert_command_fails("eval run data", &["S0000", "--skip-missing"]);
    assert_contains(&sandbox.run_command("eval run data --skip-missing").stdout, &["coverage 83.3%"]);
}

#[test]
fn row_rate_outlier_is_reported() {
    let sandbox = Sandbox::with_dataset(Layout::CharadesSta);
    assert_eq!(sandbox.run_json_command("inspect data")["problems"], json!([]));
    let features_path = sandbox.resolve_path("data/features/rgb/S0007.npy");
    let features = read_features(&features_path, &ArrayOptions::default()).unwrap();
    let truncated_values = features.values()[..features.rows() / 2 * features.dim()].to_vec();
    write_npy(&features_path, &Features::new(truncated_values, features.dim()).unwrap()).unwrap();

    let report = sandbox.run_json_command("inspect data");
    let validation_error = &report["problems"][0];
    assert_eq!(validation_error["problem"], "odd_rate", "{validation_error}");
    assert!(validation_error["videos"][0].as_str().unwrap().starts_with("S0007"), "{validation_error}");
}

#[test]
fn times_that_are_not_in_seconds_are_rejected() {
    let sandbox = create_custom_dataset("video,start,end,query\nS0001,1000,2000,a", "[splits]");
    sandbox.assert_command_fails("train custom --out run", &["S0001", "lies outside the video"]);

    let manifest_prefix = "metadata = '../data/annotations/Charades_v1_test.csv'\n[splits]";
    let sandbox = create_custom_dataset("video,start,end,query,length\nS0001,0.1,0.2,a,0.5", manifest_prefix);
    sandbox.assert_command_fails("train custom --out run", &["S0001 lasts 0.5 s here", "metadata"]);
}

#[test]
fn trailing_unit_axes_are_accepted_and_leading_crop_axes_are_rejected() {
    let sandbox = create_custom_dataset("video,start,end,query\nS0001,1,2,a\nS0002,1,2,b", "[splits]");
    write_zero_features(&sandbox, "S0001", &[7, 12, 1, 1]);
    let report = sandbox.run_json_command("inspect data/features/rgb/S0001.npy");
    assert_eq!(report["rows"], 7);
    assert_eq!(report["dim"], 12);

    write_zero_features(&sandbox, "S0001", &[10, 7, 4]);
    write_zero_features(&sandbox, "S0002", &[10, 9, 4]);
    sandbox.assert_command_fails("train custom --out run", &["S0001.npy", "which axis is time", "xtc"]);
    write_zero_features(&sandbox, "S0001", &[20, 7, 4]);
    write_zero_features(&sandbox, "S0002", &[20, 9, 4]);
    sandbox.assert_command_fails("train custom --out run", &["crop count mismatch", "xtc"]);
}

#[test]
fn initial_model_rejects_features_from_a_different_network() {
    let sandbox = Sandbox::new();
    write_random_dataset(&sandbox, "initial", 1, 100);
    write_random_dataset(&sandbox, "same-network", 1, 105);
    write_random_dataset(&sandbox, "other-network", 2, 105);
    let training_flags = "--epochs 1 --set train.least_steps=0";
    sandbox.run_command(&format!("train initial --out initial-run {training_flags}"));
    sandbox.run_command(&format!("train same-network --out same-run --init initial-run {training_flags}"));
    sandbox.assert_command_fails(
        &format!("train other-network --out other-run --init initial-run {training_flags}"),
        &["rgb", "another network"],
    );
}
