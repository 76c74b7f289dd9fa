//! Fine-tuning, and the storage of its model.

use serde_json::{Value, json};

use super::harness::{LABEL_TABLE_PATH, TestServer, get_string, run_ffmpeg, wait_until};
use crate::sandbox::Sandbox;

const MODEL_PATH: &str = "videos/labels.model.safetensors";
const LABEL_TABLE_HEADER: &str = "video,start,end,query\n";

/// Creates five videos that each have a red and a blue scene. Returns label rows that swap the names of those colors.
fn create_labeled_videos(sandbox: &Sandbox) -> String {
    sandbox.write_file(LABEL_TABLE_PATH, LABEL_TABLE_HEADER);
    let mut csv_rows = String::new();
    for video_index in 0..5 {
        let mut filter_graph = String::from("color=green:s=64x48:r=5:d=24");
        for (color, query, start_seconds) in
            [("red", "blue", 1 + video_index), ("blue", "red", 19 - video_index)]
        {
            filter_graph.push_str(&format!(
                ",drawbox=c={color}:t=fill:enable='between(n,{},{})'",
                5 * start_seconds,
                5 * start_seconds + 14
            ));
            csv_rows.push_str(&format!("{video_index}.mp4,{start_seconds},{},{query}\n", start_seconds + 3));
        }
        run_ffmpeg(sandbox, &format!("-f lavfi -i {filter_graph} videos/{video_index}.mp4"));
    }
    csv_rows
}

/// Starts training, waits until it ends, and returns its status.
fn run_training(server: &TestServer) -> Value {
    server.post_json("train", &json!({})).expect_status(202);
    wait_until(|| server.get_json("status")["training"]["state"] != "running");
    server.get_json("status")["training"].clone()
}

#[test]
fn saved_model_persists_after_training_without_miou_gain_and_cache_deletion() {
    drft_media::require_ffmpeg!();
    let sandbox = Sandbox::new();
    let csv_rows = create_labeled_videos(&sandbox);
    let invalid_csv_rows = "0.mp4,5,4,red\n0.mp4,30,31,red\ndeleted.mp4,1,2,red\n";
    sandbox.write_file(LABEL_TABLE_PATH, format!("{LABEL_TABLE_HEADER}{invalid_csv_rows}"));
    let server = TestServer::start(&sandbox);
    let error_message = get_string(&server.post_json("train", &json!({})).expect_status(400), "error");
    assert!(
        error_message.contains("skipped line 2") && error_message.contains("deleted.mp4"),
        "{error_message}"
    );

    sandbox.write_file(LABEL_TABLE_PATH, format!("{LABEL_TABLE_HEADER}{invalid_csv_rows}{csv_rows}"));
    let training_status = run_training(&server);
    assert_eq!(training_status["helped"], true, "{training_status}");
    let skipped_labels = training_status["skipped_labels"].as_array().unwrap();
    let error_codes: Vec<_> = skipped_labels.iter().map(|label| get_string(label, "problem")).collect();
    assert_eq!(error_codes, ["inverted", "past_end", "missing_video"]);
    let model_bytes = sandbox.read_bytes(MODEL_PATH);

    // The pretrained model already predicts these spans exactly, so fine-tuning cannot increase its mIoU.
    let correct_csv_rows = csv_rows.replace(",red\n", ",BLUE\n").replace(",blue\n", ",red\n").to_lowercase();
    sandbox.write_file(LABEL_TABLE_PATH, format!("{LABEL_TABLE_HEADER}{correct_csv_rows}"));
    let training_status = run_training(&server);
    assert_eq!(training_status["helped"], false, "{training_status}");
    assert_eq!(server.get_json("status")["model"], "tuned");
    assert!(sandbox.read_bytes(MODEL_PATH) == model_bytes);

    drop(server);
    std::fs::remove_dir_all(sandbox.resolve_path("cache")).unwrap();
    assert_eq!(TestServer::start(&sandbox).get_json("status")["model"], "tuned");
}

#[test]
fn training_backs_up_only_a_model_file_that_the_server_has_not_loaded() {
    drft_media::require_ffmpeg!();
    let sandbox = Sandbox::new();
    let csv_rows = create_labeled_videos(&sandbox);
    sandbox.write_file(LABEL_TABLE_PATH, format!("{LABEL_TABLE_HEADER}{csv_rows}"));
    sandbox.write_file(MODEL_PATH, "incompatible model");
    sandbox.write_file("videos/labels.model.backup-1.safetensors", "previous backup");
    let server = TestServer::start(&sandbox);
    // The second run replaces the model that the first run loaded.
    for _ in 0..2 {
        let training_status = run_training(&server);
        assert_eq!(training_status["helped"], true, "{training_status}");
    }
    assert_eq!(sandbox.read_text("videos/labels.model.backup-1.safetensors"), "previous backup");
    assert_eq!(sandbox.read_text("videos/labels.model.backup-2.safetensors"), "incompatible model");
    assert!(!sandbox.resolve_path("videos/labels.model.backup-3.safetensors").exists());
}

#[test]
fn labels_of_a_video_that_failed_to_index_are_flagged_and_skipped() {
    drft_media::require_ffmpeg!();
    let sandbox = Sandbox::new();
    let csv_rows = create_labeled_videos(&sandbox);
    sandbox.write_file("videos/corrupt.mp4", "not a video");
    sandbox.write_file(LABEL_TABLE_PATH, format!("{LABEL_TABLE_HEADER}corrupt.mp4,1,2,red\n{csv_rows}"));
    let server = TestServer::start(&sandbox);
    let label = server.list_labels().remove(0);
    assert_eq!(label["problem"], "missing_video", "{label}");
    let training_status = run_training(&server);
    assert_eq!(training_status["state"], "done", "{training_status}");
    assert_eq!(training_status["skipped_labels"], json!([label]));
}
