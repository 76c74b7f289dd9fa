//! `drft find` on synthetic videos of solid colors.

use std::process::Stdio;

use serde_json::json;

use crate::sandbox::{LABEL_TABLE_HEADER, assert_contains, get_number};
use crate::video_fixtures::{SIGLIP_FIXTURE_FLAGS, create_sandbox_with_videos};

#[test]
fn find_searches_a_directory_and_writes_html_and_clips() {
    drft_media::require_ffmpeg!();
    let sandbox = create_sandbox_with_videos();
    let find_arguments = format!("find videos {SIGLIP_FIXTURE_FLAGS}");
    sandbox.write_file("videos/notes.xyz", "");
    let output = sandbox
        .run_command(&format!("{find_arguments} --top 2 --html page.html --clip clips -q blue yellow"));
    let expected_prefix = "blue\n  1. videos/2/cam.mp4  6.4 s to 9.6 s  (score";
    assert!(output.stdout.starts_with(expected_prefix), "{}", output.stdout);
    assert_contains(&output.stdout, &["yellow\n  no confident match"]);
    assert_contains(&output.stderr, &["2 videos to index", "1 .xyz"]);
    let html = sandbox.read_text("page.html");
    assert_eq!(html.matches("data:image/jpeg;base64,/9j/").count(), 4, "{html}");
    assert_contains(&html, &["Nothing matches well"]);
    assert_eq!(sandbox.run_json_command("inspect clips/cam_blue_1_6.40-9.60.mp4")["duration"], 3.2);

    // Discovery skips exported clips, and TypeScript files that have the extension of MPEG-TS.
    sandbox.move_path("clips", "videos/clips");
    sandbox.write_file("videos/app.ts", "export const answer = 42;");
    let answer = sandbox.run_json_command(&format!("{find_arguments} --min-score 0.5 -q red"));
    let score = &answer["moments"][0]["score"];
    let best_frame_time = get_number(&answer["moments"][0]["best_frame"]);
    assert!((6.4..9.6).contains(&best_frame_time), "{answer}");
    assert_eq!(answer["found"], true);
    assert_eq!(
        answer["moments"],
        json!([{
            "video": "videos/1/cam.mp4",
            "start": 6.4,
            "end": 9.6,
            "score": score,
            "best_frame": best_frame_time,
            "copies": [],
        }])
    );

    let stderr = sandbox.run_command(&format!("{find_arguments} -q '{} zebra'", "red ".repeat(30))).stderr;
    assert_contains(&stderr, &["exceed the model's token limit"]);
    assert!(stderr.ends_with("zebra\n"), "{stderr}");
    assert!(!stderr.contains("videos to index"), "{stderr}");
    sandbox.assert_command_fails(
        &format!("find runs/mistyped videos {SIGLIP_FIXTURE_FLAGS} -q red"),
        &["runs/mistyped"],
    );
}

#[test]
fn found_is_false_if_min_score_removes_every_moment() {
    drft_media::require_ffmpeg!();
    let sandbox = create_sandbox_with_videos();
    let find_arguments = format!("find videos {SIGLIP_FIXTURE_FLAGS} -q red");
    assert_eq!(sandbox.run_json_command(&find_arguments)["found"], true);
    let answer = sandbox.run_json_command(&format!("{find_arguments} --min-score 1"));
    assert_eq!(answer["moments"], json!([]));
    assert_eq!(answer["found"], false);
}

#[test]
fn clip_write_error_names_the_output_path() {
    drft_media::require_ffmpeg!();
    let sandbox = create_sandbox_with_videos();
    // A non-empty directory at the clip's path makes the write fail for every user, including root.
    let clip_name = "cam_red_1_6.40-9.60.mp4";
    sandbox.write_file(&format!("clips/{clip_name}/file"), "");
    let arguments = format!("find videos {SIGLIP_FIXTURE_FLAGS} --top 1 --clip clips -q red");
    let output = sandbox.build_command(&arguments).output().unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(1), "{stderr}");
    assert_contains(&stderr, &[clip_name]);
    assert!(!stderr.contains("broken"), "{stderr}");
}

#[test]
fn html_is_written_even_if_stdout_is_a_broken_pipe() {
    drft_media::require_ffmpeg!();
    let sandbox = create_sandbox_with_videos();
    let (pipe_reader, pipe_writer) = std::io::pipe().unwrap();
    drop(pipe_reader);
    sandbox
        .build_command(&format!("find videos {SIGLIP_FIXTURE_FLAGS} --html page.html -q red"))
        .stdout(pipe_writer)
        .stderr(Stdio::null())
        .status()
        .unwrap();
    assert_contains(&sandbox.read_text("page.html"), &["6.4 s to 9.6 s"]);
}

#[test]
fn trained_model_reuses_extracted_siglip_features() {
    drft_media::require_ffmpeg!();
    let sandbox = create_sandbox_with_videos();
    sandbox.run_command(&format!("extract videos/1 --out data --recipe siglip {SIGLIP_FIXTURE_FLAGS}"));
    sandbox.run_command("extract videos --out data --device cpu");
    sandbox.write_file("data/labels.csv", format!("{LABEL_TABLE_HEADER}3/cam.mp4,1,2,red\n"));
    assert_eq!(sandbox.run_json_command("inspect data")["problems"][0]["videos"], json!(["3/cam.mp4"]));
    let feature_report = sandbox.run_json_command("inspect data/rgb/2__cam.npy");
    assert_eq!(feature_report["rows"], 16);
    assert_eq!(feature_report["dim"], 32);

    sandbox.write_file(
        "data/labels.csv",
        format!("{LABEL_TABLE_HEADER}1/cam.mp4,6.4,9.6,red\n2/cam.mp4,6.4,9.6,blue\n"),
    );
    sandbox.run_command("train data --out run --epochs 1 --set model.width=8 --set model.word_dim=8");
    assert_eq!(sandbox.run_json_command("index run videos")["new"], 0);

    let find_moments = |search_path: &str| {
        sandbox.run_json_command(&format!("find run {search_path} -q red"))["moments"]
            .as_array()
            .unwrap()
            .clone()
    };
    let mut merged_moments = [find_moments("videos/1/cam.mp4"), find_moments("videos/2/cam.mp4")].concat();
    merged_moments.sort_by(|left, right| get_number(&right["score"]).total_cmp(&get_number(&left["score"])));
    assert_eq!(find_moments("videos"), merged_moments[..3]);
    assert_eq!(sandbox.run_json_command("find run videos -q zebra")["found"], false);
}
