//! `drft find --all`, the count of unlisted occurrences, copies of a video, and thumbnails.

use std::process::Command;

use base64::prelude::*;
use serde_json::{Value, json};

use crate::sandbox::{Sandbox, assert_contains, get_number, run_process};
use crate::video_fixtures::{SIGLIP_FIXTURE_FLAGS, create_sandbox_with_videos, encode_video};

const THUMBNAIL_URL_PREFIX: &str = "data:image/jpeg;base64,";
/// The interval between the starts of consecutive red shots.
const SHOT_INTERVAL_SECONDS: usize = 8;

/// Writes a green video with `shot_count` red shots of 3 s, which start at 3 s, 11 s, 19 s and so on.
fn create_video_with_red_shots(sandbox: &Sandbox, shot_count: usize, video_path: &str) {
    let duration_seconds = SHOT_INTERVAL_SECONDS * shot_count;
    let filter_graph = format!(
        "color=green:s=64x48:r=5:d={duration_seconds},\
        drawbox=c=red:t=fill:enable='between(mod(n,5*{SHOT_INTERVAL_SECONDS}),15,29)'"
    );
    encode_video(sandbox, &filter_graph, &[], video_path);
}

/// Creates `videos/cam.mp4` with `shot_count` red shots.
fn create_sandbox_with_red_shots(shot_count: usize) -> Sandbox {
    let sandbox = Sandbox::new();
    create_video_with_red_shots(&sandbox, shot_count, "videos/cam.mp4");
    sandbox
}

/// Returns the arguments that search the directory `videos` with `flags`.
fn format_find_arguments(flags: &str) -> String {
    format!("find videos {SIGLIP_FIXTURE_FLAGS} {flags}")
}

fn get_moments(answer: &Value) -> &[Value] {
    answer["moments"].as_array().unwrap()
}

/// Returns the mean of the red channel, from 0 to 255, of the first frame that ffmpeg decodes with `input_arguments`.
fn measure_mean_red(sandbox: &Sandbox, input_arguments: &[&str]) -> u8 {
    let mut ffmpeg_command = Command::new("ffmpeg");
    ffmpeg_command.current_dir(sandbox.resolve_path(".")).args(["-nostdin", "-y"]).args(input_arguments);
    ffmpeg_command.args(["-frames:v", "1", "-vf", "format=rgb24,scale=1:1:flags=area"]);
    run_process(ffmpeg_command.args(["-f", "rawvideo", "-pix_fmt", "rgb24", "pixel.rgb"]));
    sandbox.read_bytes("pixel.rgb")[0]
}

#[test]
fn all_lists_every_occurrence_by_video_and_time() {
    drft_media::require_ffmpeg!();
    let sandbox = Sandbox::new();
    create_video_with_red_shots(&sandbox, 2, "videos/a.mp4");
    create_video_with_red_shots(&sandbox, 3, "videos/b.mp4");
    let find_arguments = format_find_arguments("--all -q red");
    let answer = sandbox.run_json_command(&find_arguments);
    let actual_spans: Vec<_> = get_moments(&answer)
        .iter()
        .map(|moment| json!([moment["video"], moment["start"], moment["end"]]))
        .collect();
    let expected_spans = json!([
        ["videos/a.mp4", 3.0, 6.0],
        ["videos/a.mp4", 11.0, 14.0],
        ["videos/b.mp4", 3.0, 6.0],
        ["videos/b.mp4", 11.0, 14.0],
        ["videos/b.mp4", 19.0, 22.0],
    ]);
    assert_eq!(Value::Array(actual_spans), expected_spans, "{answer}");
    assert!(get_moments(&answer).iter().all(|moment| get_number(&moment["score"]) >= 0.5), "{answer}");
    assert_eq!(answer["found"], true);
    assert_eq!(answer["unlisted"], 0);
    assert_eq!(answer["unlisted_is_exact"], true);

    let output = sandbox.run_command(&find_arguments);
    assert_eq!(output.stdout.lines().count(), 6, "{}", output.stdout);
    assert_contains(&output.stdout, &["\n  5. videos/b.mp4  19.0 s to 22.0 s  (score"]);
    assert!(!output.stderr.contains("has no effect"), "{}", output.stderr);
}

#[test]
fn all_prints_one_line_if_there_is_no_occurrence() {
    drft_media::require_ffmpeg!();
    let sandbox = create_sandbox_with_videos();
    let find_arguments = format_find_arguments("--all --html page.html --clip clips -q yellow");
    assert_eq!(sandbox.run_command(&find_arguments).stdout, "yellow\n  no occurrence found\n");
    let html = sandbox.read_text("page.html");
    assert_contains(&html, &["No occurrence found."]);
    assert!(!html.contains(THUMBNAIL_URL_PREFIX), "{html}");
    assert_eq!(sandbox.count_directory_entries("clips"), 0);
    let answer = sandbox.run_json_command(&find_arguments);
    assert_eq!(answer["moments"], json!([]));
    assert_eq!(answer["found"], false);

    let stdout = sandbox.run_command(&format_find_arguments("--all --min-score 1 -q red")).stdout;
    assert_eq!(stdout, "red\n  no occurrence scores 1 or more\n");
}

#[test]
fn all_conflicts_with_top_and_features() {
    let sandbox = Sandbox::new();
    sandbox.assert_command_fails("find videos --all --top 3 -q red", &["cannot be used with", "--top"]);
    sandbox.assert_command_fails(
        "find run --all --features rgb=clip.npy --duration 9 -q red",
        &["cannot be used with", "--features"],
    );
}

#[test]
fn all_exports_a_clip_and_a_thumbnail_for_each_occurrence() {
    drft_media::require_ffmpeg!();
    let sandbox = create_sandbox_with_red_shots(4);
    sandbox.run_command(&format_find_arguments("--all --html page.html --clip clips -q red"));
    assert_eq!(sandbox.count_directory_entries("clips"), 4);
    assert!(sandbox.resolve_path("clips/cam_red_4_27.00-30.00.mp4").is_file());
    let html = sandbox.read_text("page.html");
    assert_eq!(html.matches(THUMBNAIL_URL_PREFIX).count(), 4, "{html}");
    assert_eq!(html.matches(r#"<rect class="predicted" opacity="1" "#).count(), 4, "{html}");
    assert_contains(&html, &["1. 3.0 s to 6.0 s", "4. 27.0 s to 30.0 s"]);
    assert!(!html.contains("more occurrence"), "{html}");
}

#[test]
fn default_output_counts_the_unlisted_occurrences() {
    drft_media::require_ffmpeg!();
    let sandbox = create_sandbox_with_red_shots(3);
    let run_search = |flags: &str| sandbox.run_command(&format_find_arguments(flags)).stdout;
    let stdout = run_search("--top 1 --html page.html -q red");
    assert!(stdout.ends_with("\n  2 more occurrences; --all lists them\n"), "{stdout}");
    assert_contains(&sandbox.read_text("page.html"), &["2 more occurrences; --all lists them"]);
    let stdout = run_search("--top 2 -q red");
    assert!(stdout.ends_with("\n  1 more occurrence; --all lists it\n"), "{stdout}");
    let stdout = run_search("-q red");
    assert!(!stdout.contains("more occurrence"), "{stdout}");
    assert_eq!(run_search("--top 1 --min-score 1 -q red"), "red\n  no moment scores 1 or more\n");

    let answer = sandbox.run_json_command(&format_find_arguments("--top 1 -q red"));
    assert_eq!(answer["unlisted"], 2);
    assert_eq!(answer["unlisted_is_exact"], true);
}

#[test]
fn unlisted_count_is_a_lower_bound_if_a_video_exceeds_the_counting_limit() {
    /// The number of moments in one video after which a search for the top K stops counting.
    const COUNTING_LIMIT: usize = 100;
    drft_media::require_ffmpeg!();
    let sandbox = create_sandbox_with_red_shots(COUNTING_LIMIT + 2);
    for (top_k, expected_line) in [
        (COUNTING_LIMIT - 2, "at least 2 more occurrences; --all lists them"),
        (COUNTING_LIMIT - 1, "at least 1 more occurrence; --all lists them"),
        (COUNTING_LIMIT, "there may be more occurrences; --all lists them"),
    ] {
        let stdout = sandbox.run_command(&format_find_arguments(&format!("--top {top_k} -q red"))).stdout;
        assert!(stdout.ends_with(&format!("\n  {expected_line}\n")), "--top {top_k}: {stdout}");
    }
    let answer = sandbox.run_json_command(&format_find_arguments("--all -q red"));
    assert_eq!(get_moments(&answer).len(), COUNTING_LIMIT + 2, "{answer}");
    assert_eq!(answer["unlisted_is_exact"], true);
}

#[test]
fn copies_are_shown_under_their_moment() {
    drft_media::require_ffmpeg!();
    let sandbox = create_sandbox_with_red_shots(1);
    let video_bytes = sandbox.read_bytes("videos/cam.mp4");
    let copy_paths = [1, 2, 3, 4, 5].map(|copy_number| format!("videos/copy{copy_number}.mp4"));
    let shown_lines = ["also at: videos/copy1.mp4", "also at: videos/copy2.mp4", "also at: videos/copy3.mp4"];
    let find_arguments = format_find_arguments("--all --html page.html -q red");
    for (copy_count, count_line) in
        [(1, None), (3, None), (4, Some("and 1 more copy")), (5, Some("and 2 more copies"))]
    {
        for copy_path in &copy_paths[..copy_count] {
            sandbox.write_file(copy_path, &video_bytes);
        }
        let stdout = sandbox.run_command(&find_arguments).stdout;
        assert!(stdout.starts_with("red\n  1. videos/cam.mp4  "), "{stdout}");
        let actual_lines: Vec<_> = stdout.lines().skip(2).map(str::trim_start).collect();
        let expected_lines: Vec<_> = shown_lines.into_iter().take(copy_count).chain(count_line).collect();
        assert_eq!(actual_lines, expected_lines, "{stdout}");
    }
    assert_contains(&sandbox.read_text("page.html"), &["also at: ", "copy3.mp4", "and 2 more copies"]);
    let answer = sandbox.run_json_command(&find_arguments);
    assert_eq!(answer["moments"][0]["copies"], json!(copy_paths));
}

#[test]
fn html_thumbnail_shows_the_best_frame() {
    drft_media::require_ffmpeg!();
    let sandbox = Sandbox::new();
    // The video is red from 4 s to 12 s. From 6 s, a green stripe lowers the red channel's mean by about 32.
    let filter_graph = "color=green:s=64x48:r=5:d=24,drawbox=c=red:t=fill:enable='between(n,20,59)',\
        drawbox=w=8:c=green:t=fill:enable='gte(n,30)'";
    encode_video(&sandbox, filter_graph, &[], "videos/cam.mp4");
    let answer = sandbox.run_json_command(&format_find_arguments("--top 1 --html page.html -q red"));
    let best_frame_time = answer["moments"][0]["best_frame"].to_string();

    let html = sandbox.read_text("page.html");
    let (_, html_after_prefix) = html.split_once(THUMBNAIL_URL_PREFIX).unwrap();
    let (encoded_thumbnail, _) = html_after_prefix.split_once('"').unwrap();
    sandbox.write_file("thumbnail.jpg", BASE64_STANDARD.decode(encoded_thumbnail).unwrap());
    let actual_red = measure_mean_red(&sandbox, &["-i", "thumbnail.jpg"]);
    let expected_red = measure_mean_red(&sandbox, &["-ss", &best_frame_time, "-i", "videos/cam.mp4"]);
    assert!(actual_red.abs_diff(expected_red) < 16, "expected {expected_red}, got {actual_red}: {answer}");
}
