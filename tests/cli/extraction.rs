//! Feature extraction from video files, and search with models trained on those features, using random I3D weights.

use drft_data::{ArrayOptions, read_features};
use serde_json::Value;

use crate::sandbox::{LABEL_TABLE_HEADER, Sandbox, assert_contains};
use crate::video_fixtures::encode_video;

const VIDEO_IDS: [&str; 3] = ["first", "second", "third"];
/// The lavfi source of each video in `VIDEO_IDS`.
const TEST_PATTERN_NAMES: [&str; 3] = ["testsrc", "smptebars", "rgbtestsrc"];
const TRAIN_ARGUMENTS: &str = "train data --epochs 1 --set model.width=8 --set model.word_dim=8";
const ALL_EXTRACTED_MESSAGE: &str = "0 videos to extract; 3 are done";

fn create_sandbox_with_test_patterns() -> Sandbox {
    let sandbox = Sandbox::with_fixtures("extraction");
    for (video_id, pattern_name) in VIDEO_IDS.into_iter().zip(TEST_PATTERN_NAMES) {
        let filter_graph = format!("{pattern_name}=size=64x48:rate=8:duration=2");
        encode_video(&sandbox, &filter_graph, &["-c:v", "mpeg4"], &format!("videos/{video_id}.mp4"));
    }
    sandbox
}

/// Creates a sandbox with extracted features in `data`, and a model trained on them in `run`.
fn create_sandbox_with_run() -> Sandbox {
    let sandbox = create_sandbox_with_test_patterns();
    sandbox.run_command(&format_extract_arguments("data"));
    sandbox.write_file("data/labels.csv", format!("{LABEL_TABLE_HEADER}first,0,1,a clock\nsecond,1,2,bars"));
    sandbox.run_command(&format!("{TRAIN_ARGUMENTS} --out run"));
    sandbox
}

fn format_extract_arguments(output_directory: &str) -> String {
    format!(
        "extract videos --out {output_directory} --recipe tiny.toml --weights i3d-rgb=i3d-rgb.pt --offline --device cpu"
    )
}

/// Returns the maximum absolute difference between two feature files, divided by the maximum value in `left_path`.
fn compute_relative_difference(sandbox: &Sandbox, left_path: &str, right_path: &str) -> f32 {
    let [left_features, right_features] = [left_path, right_path]
        .map(|path| read_features(&sandbox.resolve_path(path), &ArrayOptions::default()).unwrap());
    assert_eq!(left_features.rows(), right_features.rows());
    assert_eq!(left_features.dim(), right_features.dim());
    let differences =
        left_features.values().iter().zip(right_features.values()).map(|(left, right)| (left - right).abs());
    differences.fold(0.0, f32::max) / left_features.values().iter().copied().fold(0.0, f32::max)
}

/// Asserts that two processes extracted each video exactly once into `sharded`. `stderr` is the output of both.
fn assert_each_video_extracted_once(sandbox: &Sandbox, stderr: &str) {
    assert!(!stderr.contains("3 videos to extract"), "{stderr}");
    assert_eq!(stderr.matches("; 0 are done").count(), 2, "{stderr}");

    // Without the index, the reference features are computed and not exported from the shards' entries.
    std::fs::remove_dir_all(sandbox.resolve_path("cache/index")).unwrap();
    sandbox.run_command(&format_extract_arguments("reference"));
    for video_id in VIDEO_IDS {
        assert_eq!(stderr.matches(&format!("{video_id}: ")).count(), 1, "{stderr}");
        for reference_video_id in VIDEO_IDS {
            let difference = compute_relative_difference(
                sandbox,
                &format!("sharded/rgb/{video_id}.npy"),
                &format!("reference/rgb/{reference_video_id}.npy"),
            );
            // The tolerance of 1e-3 covers rounding error that depends on the thread count.
            assert_eq!(
                difference < 1e-3,
                video_id == reference_video_id,
                "{video_id} and {reference_video_id} differ by {difference}"
            );
        }
    }
    assert_eq!(sandbox.read_text("sharded/durations.json"), sandbox.read_text("reference/durations.json"));
    assert_contains(
        &sandbox.run_command(&format_extract_arguments("sharded")).stderr,
        &[ALL_EXTRACTED_MESSAGE],
    );
}

#[test]
fn two_shards_extract_each_video_exactly_once() {
    drft_media::require_ffmpeg!();
    let sandbox = create_sandbox_with_test_patterns();
    let extract_arguments = format_extract_arguments("sharded");
    let shard_logs = [0, 1].map(|shard_index| {
        sandbox.run_command(&format!("{extract_arguments} --shard {shard_index}/2")).stderr
    });
    assert_each_video_extracted_once(&sandbox, &shard_logs.concat());
    sandbox.assert_command_fails(&format!("{extract_arguments} --shard 2/2"), &["less than N"]);
}

#[cfg(feature = "mpi")]
#[test]
fn two_ranks_extract_each_video_exactly_once() {
    drft_media::require_ffmpeg!();
    let sandbox = create_sandbox_with_test_patterns();
    let extract_command = sandbox.build_command(&format_extract_arguments("sharded"));
    // Writes to stderr can interleave within a line, so each rank's stderr is redirected to its own file.
    let mut shell_command = std::process::Command::new("sh");
    shell_command.args(["-c", r#"exec "$@" 2>"$OMPI_COMM_WORLD_RANK.log""#, "sh"]);
    shell_command.arg(extract_command.get_program()).args(extract_command.get_args());
    sandbox.run_command_on_two_ranks(&shell_command);
    let rank_logs = [sandbox.read_text("0.log"), sandbox.read_text("1.log")];
    assert_each_video_extracted_once(&sandbox, &rank_logs.concat());
}

#[test]
fn extract_continues_after_a_corrupt_video_and_detects_changed_content() {
    drft_media::require_ffmpeg!();
    let sandbox = create_sandbox_with_test_patterns();
    let extract_arguments = format_extract_arguments("data");
    sandbox.write_file("videos/corrupt.mp4", "not a video");
    sandbox.assert_command_fails(&extract_arguments, &["1 of the videos", "corrupt.mp4"]);
    std::fs::remove_file(sandbox.resolve_path("videos/corrupt.mp4")).unwrap();
    assert_contains(&sandbox.run_command(&extract_arguments).stderr, &[ALL_EXTRACTED_MESSAGE]);

    let mut video_bytes = sandbox.read_bytes("videos/first.mp4");
    video_bytes[1000] ^= 1;
    sandbox.write_file("videos/first.mp4", video_bytes);
    sandbox.assert_command_fails(&extract_arguments, &["\"first\" was extracted from another file"]);
    sandbox.assert_command_fails(
        &format!("{} --weights c3d=i3d-rgb.pt", format_extract_arguments("other")),
        &["paper-c3d"],
    );
}

#[test]
fn added_videos_use_the_stored_recipe_and_get_unique_ids() {
    drft_media::require_ffmpeg!();
    let sandbox = create_sandbox_with_test_patterns();
    sandbox.move_path("videos/second.mp4", "added/second.mp4");
    sandbox.move_path("videos/third.mp4", "collision/First.mp4");
    sandbox.run_command(&format_extract_arguments("data"));
    sandbox.run_command("extract added --out data --offline --device cpu");
    assert_eq!(sandbox.run_json_command("inspect data/rgb")["videos"], 2);

    let stderr = sandbox.run_command("extract collision --out data --offline").stderr;
    assert_contains(&stderr, &["collision__First: "]);
    let stderr = sandbox.run_command("extract videos collision --out data --offline").stderr;
    assert_contains(&stderr, &["0 videos to extract"]);
    sandbox.assert_command_fails(
        "extract added --out data --recipe fast --streams rgb --weights i3d-rgb=i3d-rgb.pt",
        &["another recipe", "omit --recipe"],
    );
}

#[test]
fn find_on_a_video_matches_its_features_and_reuses_the_index() {
    drft_media::require_ffmpeg!();
    let sandbox = create_sandbox_with_run();
    let query_flags = "-q '<b>bars</b> & a clock' --top 2";
    let find_arguments = format!("find run videos/third.mp4 {query_flags}");
    let answer = sandbox
        .run_json_command(&format!("{find_arguments} --html page.html --clip clips --pictures images"));
    let features_output = sandbox.run_command(&format!(
        "find run --features rgb=data/rgb/third.npy --duration 2 {query_flags} --json"
    ));
    let mut expected_answer: Value =
        features_output.stdout.replace("data/rgb/third.npy", "videos/third.mp4").parse().unwrap();
    // `--features` does not count unlisted occurrences, so it never reports a lower bound.
    expected_answer["unlisted_is_exact"] = answer["unlisted_is_exact"].clone();
    assert_eq!(answer, expected_answer);

    let html = sandbox.read_text("page.html");
    assert_contains(&html, &["&lt;b&gt;bars", "third.mp4"]);
    assert!(!html.contains("<b>bars"), "{html}");
    assert_eq!(sandbox.count_directory_entries("clips"), 2);
    assert_eq!(sandbox.count_directory_entries("images/third"), 2);

    // Without the weights, a search succeeds only if the video is in the index or in the extracted features.
    std::fs::remove_dir_all(sandbox.resolve_path("cache/weights")).unwrap();
    assert_eq!(answer, sandbox.run_json_command(&format!("{find_arguments} --offline")));
    std::fs::remove_dir_all(sandbox.resolve_path("cache/index/models")).unwrap();
    sandbox.run_command("find run videos/second.mp4 -q bars --offline");
    std::fs::remove_dir_all(sandbox.resolve_path("data")).unwrap();
    sandbox.assert_command_fails(
        "find run videos/first.mp4 -q bars --offline",
        &["rgb_imagenet.pt", "--weights i3d-rgb=FILE"],
    );
}

#[test]
fn attached_recipe_must_reproduce_the_features_and_is_inherited() {
    drft_media::require_ffmpeg!();
    let sandbox = create_sandbox_with_run();
    std::fs::remove_file(sandbox.resolve_path("data/recipe.json")).unwrap();
    sandbox.run_command(&format!("{TRAIN_ARGUMENTS} --out downloaded"));
    sandbox.assert_command_fails("find downloaded videos/first.mp4 -q bars", &["attach-recipe"]);

    let attach_arguments = "attach-recipe downloaded videos/first.mp4 --recipe tiny.toml \
        --weights i3d-rgb=i3d-rgb.pt --out attached --features rgb=data/rgb";
    sandbox.assert_command_fails(&format!("{attach_arguments} --id second"), &["does not reproduce"]);
    sandbox.run_command(&format!("{attach_arguments} --id first"));
    sandbox.run_command(&format!("{TRAIN_ARGUMENTS} --init attached --out tuned"));
    assert_eq!(
        sandbox.run_json_command("inspect tuned")["recipe"],
        sandbox.run_json_command("inspect run")["recipe"]
    );
}

#[test]
fn recipe_of_reduced_features_is_checked_through_a_path_pattern() {
    drft_media::require_ffmpeg!();
    let sandbox = create_sandbox_with_run();
    sandbox.run_command("reduce data --dim 2 --out reduced");
    assert_eq!(sandbox.run_json_command("inspect reduced/rgb")["dim"], 2);
    let manifest_text = "metadata = 'data/durations.json'\n\
        [splits]\ntest = 'data/labels.csv'\n\
        [features]\nrgb = 'reduced/rgb/{id}.npy'";
    sandbox.write_file("pattern.toml", manifest_text);
    sandbox.assert_command_fails("eval run pattern.toml", &["another recipe", "pca"]);
}
