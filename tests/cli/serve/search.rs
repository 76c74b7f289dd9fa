//! Search requests, and their results when videos or index entries change.

use std::fs::File;
use std::path::PathBuf;
use std::time::{Duration, UNIX_EPOCH};

use reqwest::Method;
use serde_json::{Value, json};

use super::harness::{
    SIGLIP_FIXTURE_FLAGS, TestServer, create_sandbox_with_videos, create_video, get_string, run_ffmpeg,
    send_request, wait_until,
};
use crate::sandbox::{Sandbox, get_number};

#[track_caller]
fn assert_top_moment(server: &TestServer, query_string: &str, expected_video_name: &str) {
    let moment = &server.get_json(&format!("find?{query_string}"))["moments"][0];
    assert_eq!(moment["name"], expected_video_name, "{query_string}");
    assert_eq!(get_number(&moment["start"]), 6.4, "{query_string}");
}

fn get_coverage(server: &TestServer) -> Value {
    server.get_json("find?q=red&coverage=true")["coverage"].clone()
}

fn list_index_entry_paths(sandbox: &Sandbox) -> Vec<PathBuf> {
    let model_directories = std::fs::read_dir(sandbox.resolve_path("cache/index/models")).unwrap().flatten();
    let directory_entries =
        model_directories.filter_map(|directory| std::fs::read_dir(directory.path()).ok()).flatten();
    let paths = directory_entries.map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|extension| extension == "safetensors")).collect()
}

#[test]
fn search_matches_the_find_command_and_supports_examples_and_filters() {
    drft_media::require_ffmpeg!();
    let sandbox = create_sandbox_with_videos();
    run_ffmpeg(&sandbox, "-f lavfi -i color=red:s=64x48:r=5:d=3 videos/=red.mp4");
    run_ffmpeg(&sandbox, "-f lavfi -i color=blue -frames:v 1 blue.png");
    let server = TestServer::start(&sandbox);
    let mut answer = server.get_json("find?q=red");
    for moment in answer["moments"].as_array_mut().unwrap() {
        moment
            .as_object_mut()
            .unwrap()
            .retain(|key, _| !["id", "name", "copy_names"].contains(&key.as_str()));
    }
    assert_eq!(answer, sandbox.run_json_command(&format!("find videos {SIGLIP_FIXTURE_FLAGS} -q red")));

    assert_top_moment(&server, "q=red&within=1", "1/cam.mp4");
    assert_top_moment(
        &server,
        &format!("like={}&start=0&end=3", server.get_video_id("=red.mp4")),
        "1/cam.mp4",
    );
    let upload_response =
        send_request(server.build_request(Method::POST, "pictures").body(sandbox.read_bytes("blue.png")));
    assert_top_moment(
        &server,
        &format!("picture={}", get_string(&upload_response.body, "picture")),
        "2/cam.mp4",
    );
    let relevance_curve =
        &server.get_json(&format!("curve?q=blue&id={}", server.get_video_id("2/cam.mp4")))["relevance"];
    assert!(
        get_number(&relevance_curve[8]) > 0.5 && get_number(&relevance_curve[2]) < 0.5,
        "{relevance_curve}"
    );
    assert!(String::from_utf8(server.get_bytes("find.csv?q=%3Dred&top=1")).unwrap().contains(",'=red,"));

    let dissimilar_answer =
        server.get_json(&format!("find?like={}&start=0&end=3&within=2", server.get_video_id("=red.mp4")));
    assert_eq!(dissimilar_answer["found"], true, "{dissimilar_answer}");
}

#[test]
fn csv_export_has_exactly_the_requested_moments() {
    drft_media::require_ffmpeg!();
    let sandbox = create_sandbox_with_videos();
    let server = TestServer::start(&sandbox);
    let moment = json!({"id": server.get_video_id("2/cam.mp4"), "start": 1.5, "end": 2.5, "score": 0.25});
    let request =
        server.build_json_request(Method::POST, "moments.csv", &json!({"query": "red", "moments": [moment]}));
    let csv_text = request.send().unwrap().text().unwrap();
    assert_eq!(csv_text, "video,start,end,query,score\nvideos/2/cam.mp4,1.5,2.5,red,0.25\n");
}

#[test]
fn csv_export_accepts_thousands_of_moments() {
    drft_media::require_ffmpeg!();
    let sandbox = create_sandbox_with_videos();
    let server = TestServer::start(&sandbox);
    let moment_count = 5000;
    let moment = json!({"id": server.get_video_id("2/cam.mp4"), "start": 1.5, "end": 2.5, "score": 0.75});
    let moments = vec![moment; moment_count];
    let request = server.build_json_request(Method::POST, "moments.csv", &json!({"moments": moments}));
    assert_eq!(request.send().unwrap().text().unwrap().lines().count(), 1 + moment_count);
}

#[test]
fn within_parameter_ignores_case_and_suggests_names() {
    drft_media::require_ffmpeg!();
    let sandbox = create_sandbox_with_videos();
    create_video(&sandbox, "homes/cam.mp4", "red");
    sandbox.write_file("videos/homes/corrupt.mp4", "not a video");
    let server = TestServer::start(&sandbox);
    assert_top_moment(&server, "q=red&within=Homes", "homes/cam.mp4");
    let coverage = &server.get_json("find?q=red&within=HOMES/")["coverage"];
    assert_eq!(coverage["searched_videos"], 1);
    assert_eq!(coverage["pending_videos"], 0);
    assert_eq!(coverage["failed_videos"], 1);

    let error_body =
        send_request(server.build_request(Method::GET, "find?q=red&within=home")).expect_status(404);
    assert_eq!(error_body["code"], "unknown_path");
    assert_eq!(error_body["suggestions"][0], "homes");
    let expected_entry = json!({"name": "homes", "kind": "directory", "video_count": 2, "indexed_count": 1});
    assert!(server.get_json("paths").as_array().unwrap().contains(&expected_entry));
}

#[test]
fn touched_and_replaced_videos_are_reported_as_pending_and_reindexed() {
    drft_media::require_ffmpeg!();
    let sandbox = create_sandbox_with_videos();
    let server = TestServer::start(&sandbox);
    let initial_revision = get_coverage(&server)["revision"].clone();
    assert_eq!(server.get_json("status")["revision"], initial_revision);

    let touched_file = File::options().write(true).open(sandbox.resolve_path("videos/1/cam.mp4")).unwrap();
    touched_file.set_modified(UNIX_EPOCH + Duration::from_secs(1_000_000_000)).unwrap();
    create_video(&sandbox, "2/cam.mp4", "red");
    let coverage = get_coverage(&server);
    assert!(get_number(&coverage["pending_videos"]) >= 1.0, "{coverage}");
    assert_eq!(get_number(&coverage["searched_videos"]) + get_number(&coverage["pending_videos"]), 2.0);

    server.wait_for_indexing();
    assert_top_moment(&server, "q=red&within=1", "1/cam.mp4");
    assert_top_moment(&server, "q=red&within=2", "2/cam.mp4");
    assert_ne!(server.get_json("status")["revision"], initial_revision);
}

#[test]
fn missing_or_corrupt_index_entry_is_rebuilt_without_failing_searches() {
    drft_media::require_ffmpeg!();
    let sandbox = create_sandbox_with_videos();
    let server = TestServer::start(&sandbox);
    for should_delete_entry in [true, false] {
        let entry_path = list_index_entry_paths(&sandbox).remove(0);
        std::fs::remove_file(&entry_path).unwrap();
        if !should_delete_entry {
            std::fs::write(&entry_path, "corrupt").unwrap();
        }
        assert!(get_number(&get_coverage(&server)["searched_videos"]) >= 1.0);
        server.wait_for_indexing();
        assert_eq!(get_coverage(&server)["searched_videos"], 2);
    }
}

#[test]
fn removed_video_is_reported_as_a_failure_until_it_is_restored() {
    drft_media::require_ffmpeg!();
    let sandbox = create_sandbox_with_videos();
    let server = TestServer::start(&sandbox);
    sandbox.move_path("videos/1/cam.mp4", "moved.mp4");
    assert_eq!(get_coverage(&server)["searched_videos"], 1);
    server.wait_for_indexing();
    assert_eq!(server.get_json("status")["failures"].as_array().unwrap().len(), 1);
    assert_eq!(get_coverage(&server)["failed_videos"], 1);

    sandbox.move_path("moved.mp4", "videos/1/cam.mp4");
    wait_until(|| {
        let status = server.get_json("status");
        status["videos"] == 2 && status["failures"] == json!([])
    });
}

#[test]
fn job_level_indexing_error_is_retried_and_cleared_on_success() {
    drft_media::require_ffmpeg!();
    let sandbox = create_sandbox_with_videos();
    drop(TestServer::start(&sandbox));
    let entry_path = list_index_entry_paths(&sandbox).remove(0);
    std::fs::remove_file(&entry_path).unwrap();
    // A regular file at the journal directory's path causes an I/O error that is not specific to the video.
    let journal_path = entry_path.with_extension("parts");
    std::fs::write(&journal_path, "").unwrap();
    let server = TestServer::start(&sandbox);
    assert!(server.get_json("status")["error"].is_string());
    let coverage = get_coverage(&server);
    assert_eq!(coverage["pending_videos"], 1, "{coverage}");
    assert_eq!(coverage["failed_videos"], 0, "{coverage}");

    std::fs::remove_file(&journal_path).unwrap();
    wait_until(|| {
        let status = server.get_json("status");
        status["videos"] == 2 && status["error"].is_null()
    });
}
