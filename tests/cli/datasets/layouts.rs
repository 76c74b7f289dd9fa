//! Directory layouts of published downloads, and custom manifests.

use drft_data::synthetic::Layout;
use serde_json::json;

use super::{count_split_queries, write_split_dataset};
use crate::sandbox::{Sandbox, WIDTH_8_MODEL_FLAGS, assert_contains, get_fixture_path};

#[test]
fn lgi_charades_download_requires_no_manifest() {
    let sandbox = Sandbox::with_dataset(Layout::CharadesSta);
    sandbox.move_path("data/annotations", "charades/annotations");
    sandbox.move_path("data/features/rgb", "charades/features/i3d_finetuned");
    assert_eq!(count_split_queries(&sandbox, "charades"), [72, 18]);
    assert_eq!(sandbox.run_json_command("inspect charades")["splits"]["train"]["with_category"], 72);
}

#[test]
fn lgi_activitynet_download_requires_no_manifest_and_paper_config_requires_categories() {
    let sandbox = Sandbox::new();
    let feature_bytes = std::fs::read(get_fixture_path("formats/latest.h5")).unwrap();
    sandbox.write_file("anet/feats/sub_activitynet_v1-3.c3d.hdf5", feature_bytes);
    for (split_name, video_id) in [("train", "v_0"), ("val_1", "v_1"), ("val_2", "1")] {
        let captions = json!({video_id: {"duration": 9, "timestamps": [[1, 2]], "sentences": ["a dog"]}});
        sandbox.write_file(&format!("anet/captions/annotations/{split_name}.json"), captions.to_string());
    }
    assert_eq!(count_split_queries(&sandbox, "anet"), [1, 2]);
    sandbox.assert_command_fails(
        "train anet --out run --config paper-activitynet",
        &["activity_net.v1-3.min.json"],
    );

    let categories = json!({"database": {"0": {"annotations": [{"label": "Dogs"}]}}});
    sandbox.write_file("anet/activity_net.v1-3.min.json", categories.to_string());
    assert_eq!(sandbox.run_json_command("inspect anet")["splits"]["train"]["with_category"], 1);
}

#[test]
fn snag_charades_download_requires_no_manifest() {
    let sandbox = Sandbox::with_dataset(Layout::CharadesSta);
    for stream_name in ["rgb", "flow"] {
        sandbox.move_path(
            &format!("data/features/{stream_name}"),
            &format!("snag/i3d_features/kinetics/{stream_name}"),
        );
    }
    let video_entry =
        json!({"fps": 24, "num_frames": 240, "annotations": [{"segment": [1, 12], "sentence": "a dog"}]});
    let annotations = json!({"train": {"S0001": video_entry, "S0002": video_entry, "S0004": {"fps": 24}}, "test": {"S0003": video_entry}});
    sandbox.write_file("snag/annotations/charades_sta.json", annotations.to_string());
    assert_eq!(count_split_queries(&sandbox, "snag"), [2, 1]);

    let report = sandbox.run_json_command("inspect snag/annotations/charades_sta.json --split test");
    assert_eq!(report["clamped"], 1);
    assert_eq!(report["mean_seconds"], json!(9.0));
    sandbox.assert_command_fails("score snag/annotations/charades_sta.json none.jsonl", &["--split"]);
}

#[test]
fn custom_manifest_accepts_path_patterns_and_row_rates() {
    let sandbox = Sandbox::with_dataset(Layout::CharadesSta);
    sandbox.write_file(
        "custom/labels.tsv",
        "File\tStart\tEnd\tQuery\nS0001.mp4\t0:01\t0:05\ta dog\nv_S0002\t2\t4\ta cat\n",
    );
    let write_manifest = |stream_source: &str| {
        let manifest_text = format!("[splits]\ntrain = 'labels.tsv'\n[features]\nclip = {stream_source}\n");
        sandbox.write_file("custom/dataset.toml", manifest_text);
    };
    let train_arguments = format!("train custom --out run {WIDTH_8_MODEL_FLAGS}");

    write_manifest("'../data/features/rgb/{id}.npy'");
    sandbox.assert_command_fails(&train_arguments, &["no duration", "rows_per_second"]);
    write_manifest("{ path = '../data/features/rgb', rows_a_second = 1.5 }");
    sandbox.assert_command_fails("inspect custom", &["dataset.toml", "rows_a_second"]);
    write_manifest("{ path = '../data/features/rgb', rows_per_second = 1.5 }");
    let stderr = sandbox.run_command(&format!("{train_arguments} --epochs 1")).stderr;
    assert_contains(&stderr, &["contrastive loss is off"]);
}

#[test]
fn metadata_files_are_merged() {
    let sandbox = Sandbox::with_dataset(Layout::CharadesSta);
    sandbox.write_file("durations.csv", "video,duration\nS0000,50");
    let metadata_flags = "--metadata data/annotations/Charades_v1_test.csv --metadata durations.csv";
    let report =
        sandbox.run_json_command(&format!("inspect data/annotations/charades_sta_test.txt {metadata_flags}"));
    assert_eq!(report["with_category"], 18);
}

#[test]
fn error_suggests_a_dataset_in_a_parent_or_child_directory() {
    let sandbox = Sandbox::with_dataset(Layout::CharadesSta);
    write_split_dataset(&sandbox, &["train"; 5], &["train"]);
    sandbox.assert_command_fails("train custom/labels.csv", &["custom is"]);
    sandbox.assert_command_fails("train data/features", &["feature extraction creates one"]);
    sandbox.move_path("data", "download/charades");
    for subcommand in ["train", "inspect"] {
        sandbox.assert_command_fails(&format!("{subcommand} download"), &["download/charades is"]);
    }
}
