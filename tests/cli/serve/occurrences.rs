//! The listing and counting of occurrences, and the merging of a video's copies into one result.

use serde_json::json;

use super::harness::{TestServer, create_sandbox_with_videos, create_video, run_ffmpeg};
use crate::sandbox::{Sandbox, get_number};

/// The start and end, in seconds, of each red shot of `videos/repeats.mp4`.
const RED_SHOT_SPANS: [(f64, f64); 3] = [(4.0, 7.0), (16.0, 19.0), (28.0, 31.0)];
const BOUNDARY_TOLERANCE_SECONDS: f64 = 0.5;

/// Returns a sandbox with the video `videos/repeats.mp4`, which is green except in `RED_SHOT_SPANS`.
fn create_sandbox_with_repeated_shots() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.create_parent_directory("videos/repeats.mp4");
    let enable_expression = RED_SHOT_SPANS
        .map(|(start_time, end_time)| format!("gte(t,{start_time})*lt(t,{end_time})"))
        .join("+");
    let filter_graph =
        format!("color=green:s=64x48:r=5:d=36,drawbox=c=red:t=fill:enable='{enable_expression}'");
    run_ffmpeg(&sandbox, &format!("-f lavfi -i {filter_graph} videos/repeats.mp4"));
    sandbox
}

#[test]
fn all_parameter_lists_each_occurrence_in_time_order() {
    drft_media::require_ffmpeg!();
    let sandbox = create_sandbox_with_repeated_shots();
    let server = TestServer::start(&sandbox);
    let answer = server.get_json("find?q=red&all=true");
    let moments = answer["moments"].as_array().unwrap();
    assert_eq!(moments.len(), RED_SHOT_SPANS.len(), "{answer}");
    assert_eq!(answer["unlisted"], 0, "{answer}");
    for (moment, (expected_start_time, expected_end_time)) in moments.iter().zip(RED_SHOT_SPANS) {
        let [start_time, end_time, best_frame_time] =
            ["start", "end", "best_frame"].map(|key| get_number(&moment[key]));
        assert!((start_time - expected_start_time).abs() <= BOUNDARY_TOLERANCE_SECONDS, "{moment}");
        assert!((end_time - expected_end_time).abs() <= BOUNDARY_TOLERANCE_SECONDS, "{moment}");
        assert!((start_time..=end_time).contains(&best_frame_time), "{moment}");
    }
    let csv_text = String::from_utf8(server.get_bytes("find.csv?q=red&all=true")).unwrap();
    assert_eq!(csv_text.lines().count(), 1 + RED_SHOT_SPANS.len(), "{csv_text}");

    let top_answer = server.get_json("find?q=red&top=1&all=false");
    assert_eq!(top_answer["unlisted"], RED_SHOT_SPANS.len() - 1, "{top_answer}");
    assert_eq!(top_answer["unlisted_is_exact"], true, "{top_answer}");
}

#[test]
fn query_without_occurrences_has_no_moments_but_has_a_relevance_curve() {
    drft_media::require_ffmpeg!();
    let sandbox = create_sandbox_with_videos();
    let server = TestServer::start(&sandbox);
    let query_string = format!("q=blue&all=true&id={}", server.get_video_id("1/cam.mp4"));
    let answer = server.get_json(&format!("find?{query_string}"));
    assert_eq!(answer["moments"], json!([]), "{answer}");
    assert_eq!(answer["found"], false, "{answer}");
    assert_ne!(server.get_json(&format!("curve?{query_string}"))["relevance"], json!([]));
}

#[test]
fn copies_are_one_result_that_lists_their_names() {
    drft_media::require_ffmpeg!();
    let sandbox = Sandbox::new();
    create_video(&sandbox, "1/cam.mp4", "red");
    sandbox.write_file("videos/2/copy.mp4", sandbox.read_bytes("videos/1/cam.mp4"));
    let server = TestServer::start(&sandbox);
    let answer = server.get_json("find?q=red&all=true&coverage=true");
    assert_eq!(answer["moments"].as_array().unwrap().len(), 1, "{answer}");
    assert_eq!(answer["moments"][0]["name"], "1/cam.mp4");
    assert_eq!(answer["moments"][0]["copy_names"], json!(["2/copy.mp4"]));
    assert_eq!(answer["coverage"]["searched_videos"], 2);

    let filtered_moment = &server.get_json("find?q=red&within=2")["moments"][0];
    assert_eq!(filtered_moment["name"], "2/copy.mp4");
    assert_eq!(filtered_moment["copy_names"], json!([]));
}
