//! Label editing: conflicts, retries, validation, and durability.

use std::process::Command;

use serde_json::{Value, json};

use super::harness::{LABEL_TABLE_PATH, TestServer, create_sandbox_with_videos, get_string, send_request};
use crate::sandbox::run_process;

#[test]
fn repeated_delete_never_removes_an_identical_row() {
    drft_media::require_ffmpeg!();
    let sandbox = create_sandbox_with_videos();
    let original_table_text = format!("video,start,end,query\n{}", "1/cam.mp4,1,2,red\n".repeat(3));
    sandbox.write_file(LABEL_TABLE_PATH, &original_table_text);
    let server = TestServer::start(&sandbox);
    let labels = server.list_labels();
    let change_id = get_string(&server.delete_label(&labels[1]).expect_status(200), "change_id");
    assert_eq!(server.delete_label(&labels[1]).expect_status(404)["code"], "unknown_label");
    TestServer::start(&sandbox).delete_label(&labels[1]).expect_status(404);
    assert_eq!(server.list_labels().len(), 2);

    server.apply_change(&change_id, "undo").expect_status(200);
    assert_eq!(server.apply_change(&change_id, "undo").expect_status(409)["code"], "already_undone");
    assert_eq!(server.list_labels(), labels);
    assert_eq!(sandbox.read_text(LABEL_TABLE_PATH), original_table_text);
}

#[test]
fn retries_are_idempotent_and_stale_updates_are_rejected() {
    drft_media::require_ffmpeg!();
    let sandbox = create_sandbox_with_videos();
    let server = TestServer::start(&sandbox);
    let video_id = server.get_video_id("1/cam.mp4");
    let request_body = json!({"id": video_id, "start": 1, "end": 2, "query": "red", "request_id": "draft-1"});
    let create_response = server.post_json("labels", &request_body).expect_status(200);
    let duplicate_response =
        send_request(server.build_create_label_request(&video_id, 1.0, "red")).expect_status(200);
    assert_eq!(duplicate_response["labels"], create_response["labels"]);

    let update_response = server.update_label(&create_response["label"], 3.0, "crimson").expect_status(200);
    assert_eq!(update_response["label"]["label_id"], create_response["label"]["label_id"]);
    assert!(
        server.update_label(&create_response["label"], 3.0, "crimson").expect_status(200)["change_id"]
            .is_null()
    );
    assert_eq!(
        server.post_json("labels", &request_body).expect_status(200)["labels"],
        update_response["labels"]
    );
    assert_eq!(
        server.update_label(&create_response["label"], 5.0, "stale").expect_status(409)["label"],
        update_response["label"]
    );
    assert_eq!(sandbox.read_text(LABEL_TABLE_PATH), "video,start,end,query\n1/cam.mp4,3,4,crimson\n");
}

#[test]
fn invalid_rows_are_listed_with_an_error_code_and_invalid_labels_are_rejected() {
    drft_media::require_ffmpeg!();
    let sandbox = create_sandbox_with_videos();
    let server = TestServer::start(&sandbox);
    let video_id = server.get_video_id("1/cam.mp4");
    let mut table_text = String::from("video,start,end,query\n1/cam.mp4,1,2,red\ndeleted.mp4,1,2,red\n");
    let mut expected_error_codes = vec![Value::Null, json!("missing_video")];
    for (start, end, error_code) in [
        (5, 4, "inverted"),
        (5, 5, "empty"),
        (-1, 4, "negative_start"),
        (15, 20, "past_end"),
        (30, 31, "past_end"),
    ] {
        let request_body = json!({"id": video_id, "start": start, "end": end, "query": "red"});
        assert_eq!(server.post_json("labels", &request_body).expect_status(400)["code"], error_code);
        table_text.push_str(&format!("1/cam.mp4,{start},{end},red\n"));
        expected_error_codes.push(json!(error_code));
    }
    sandbox.write_file(LABEL_TABLE_PATH, table_text);
    let error_codes: Vec<_> = server.list_labels().iter().map(|label| label["problem"].clone()).collect();
    assert_eq!(error_codes, expected_error_codes);
}

#[test]
fn two_servers_with_different_caches_and_table_paths_preserve_all_labels() {
    const LABEL_COUNT_PER_SERVER: usize = 25;

    drft_media::require_ffmpeg!();
    let sandbox = create_sandbox_with_videos();
    std::os::unix::fs::symlink("labels.csv", sandbox.resolve_path("videos/link.csv")).unwrap();
    let mut second_command = TestServer::build_command(&sandbox);
    second_command
        .args(["--labels", "videos/1/../link.csv"])
        .env("DRFT_CACHE", sandbox.resolve_path("second-cache"));
    let servers = [TestServer::start(&sandbox), TestServer::from_command(second_command)];
    std::thread::scope(|scope| {
        for (server_index, server) in servers.iter().enumerate() {
            scope.spawn(move || {
                let video_id = server.get_video_id("1/cam.mp4");
                for label_index in 0..LABEL_COUNT_PER_SERVER {
                    let query = format!("server {server_index} label {label_index}");
                    send_request(server.build_create_label_request(&video_id, 1.0, &query))
                        .expect_status(200);
                }
            });
        }
    });
    assert_eq!(servers[0].list_labels().len(), 2 * LABEL_COUNT_PER_SERVER);
    assert_eq!(servers[0].list_labels(), servers[1].list_labels());
}

#[test]
fn acknowledged_labels_persist_across_concurrent_clients_external_edits_and_sigkill() {
    drft_media::require_ffmpeg!();
    let sandbox = create_sandbox_with_videos();
    sandbox.write_file(LABEL_TABLE_PATH, "Video;Start;End;Query;Note\n");
    let mut expected_queries = Vec::new();
    for round_index in 0..3 {
        let server = &TestServer::start(&sandbox);
        let video_id = &server.get_video_id("2/cam.mp4");
        expected_queries.push(format!("external {round_index}"));
        sandbox.write_file(
            LABEL_TABLE_PATH,
            sandbox.read_text(LABEL_TABLE_PATH) + &format!("1/cam;1;2;external {round_index};kept\n"),
        );
        let (acknowledgement_sender, acknowledgement_receiver) = std::sync::mpsc::channel();
        std::thread::scope(|scope| {
            for client_index in 0..4 {
                let acknowledgement_sender = acknowledgement_sender.clone();
                scope.spawn(move || {
                    for label_index in 0.. {
                        let query = format!("={round_index} {client_index} {label_index}");
                        let response = server.build_create_label_request(video_id, 1.0, &query).send();
                        if !response.is_ok_and(|response| response.status() == 200) {
                            break;
                        }
                        acknowledgement_sender.send(query).unwrap();
                    }
                });
            }
            drop(acknowledgement_sender);
            expected_queries.extend(acknowledgement_receiver.iter().take(20));
            run_process(Command::new("kill").args(["-9", &server.process.id().to_string()]));
        });
        expected_queries.extend(acknowledgement_receiver);
    }
    let server = TestServer::start(&sandbox);
    let labels = server.list_labels();
    assert!(expected_queries.len() >= 63);
    for query in &expected_queries {
        assert!(labels.iter().any(|label| label["query"] == query.as_str()), "{query} is missing");
    }
    assert_eq!(labels[0]["id"], server.get_video_id("1/cam.mp4"));
    assert_eq!(sandbox.read_text(LABEL_TABLE_PATH).matches(";kept\n").count(), 3);
}

#[test]
fn create_retry_after_undo_returns_a_conflict_and_releases_the_request_id() {
    drft_media::require_ffmpeg!();
    let sandbox = create_sandbox_with_videos();
    let server = TestServer::start(&sandbox);
    let video_id = server.get_video_id("1/cam.mp4");
    let request_body = json!({"id": video_id, "start": 1, "end": 2, "query": "red", "request_id": "draft-1"});
    let change_id = get_string(&server.post_json("labels", &request_body).expect_status(200), "change_id");
    server.apply_change(&change_id, "undo").expect_status(200);
    assert_eq!(server.post_json("labels", &request_body).expect_status(409)["code"], "label_changed");
    assert!(server.list_labels().is_empty());

    assert_eq!(server.post_json("labels", &request_body).expect_status(200)["label"]["query"], "red");
    assert_eq!(server.list_labels().len(), 1);
}
