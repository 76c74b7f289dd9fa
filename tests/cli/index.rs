//! `drft index`: sharding, listing and pruning.

use serde_json::{Value, json};

use crate::sandbox::{Sandbox, assert_contains, get_number};
use crate::video_fixtures::{SIGLIP_FIXTURE_FLAGS, create_sandbox_with_videos};

fn index_videos(sandbox: &Sandbox) -> Value {
    sandbox.run_json_command(&format!("index videos {SIGLIP_FIXTURE_FLAGS}"))
}

fn count_indexed_videos(sandbox: &Sandbox) -> usize {
    sandbox.run_json_command("index --list")["models"][0]["videos"].as_array().unwrap().len()
}

/// Asserts that `paths` is a JSON array of one path, which is `cam.mp4` in the directory `directory_name`.
#[track_caller]
fn assert_lists_one_video(paths: &Value, directory_name: &str) {
    assert_eq!(paths.as_array().unwrap().len(), 1, "{paths}");
    let expected_suffix = std::path::Path::new(directory_name).join("cam.mp4");
    assert!(paths[0].as_str().unwrap().ends_with(expected_suffix.to_str().unwrap()), "{paths}");
}

#[test]
fn index_is_built_in_shards_listed_and_pruned() {
    drft_media::require_ffmpeg!();
    let sandbox = create_sandbox_with_videos();
    let index_arguments = format!("index videos {SIGLIP_FIXTURE_FLAGS}");
    let get_summary_counts =
        |summary: Value| ["videos", "new", "failed", "seconds"].map(|key| get_number(&summary[key]));
    let shard_summary = sandbox.run_json_command(&format!("{index_arguments} --shard 1/2"));
    assert_eq!(get_summary_counts(shard_summary), [1.0, 1.0, 0.0, 16.0]);
    assert_eq!(get_summary_counts(index_videos(&sandbox)), [2.0, 1.0, 0.0, 32.0]);

    sandbox.write_file("videos/1/cam.mp4", "not a video");
    sandbox.assert_command_fails(&index_arguments, &["1 of the videos", "1/cam.mp4"]);
    assert_contains(&sandbox.run_command("index --list").stdout, &["(moved, modified or deleted)"]);
    assert_eq!(sandbox.run_json_command("index --prune")["removed"], 1);
    assert_eq!(count_indexed_videos(&sandbox), 1);
}

#[test]
fn prune_dry_run_reports_a_deleted_video_and_removes_nothing() {
    drft_media::require_ffmpeg!();
    let sandbox = create_sandbox_with_videos();
    // notes.txt makes `videos/1` non-empty, because pruning treats an empty directory as an unmounted drive.
    sandbox.write_file("videos/1/notes.txt", "");
    index_videos(&sandbox);
    std::fs::remove_file(sandbox.resolve_path("videos/1/cam.mp4")).unwrap();

    let dry_run_report = sandbox.run_json_command("index --prune --dry-run");
    assert_eq!(dry_run_report["removed"], 1, "{dry_run_report}");
    assert_eq!(dry_run_report["dry_run"], true);
    assert_lists_one_video(&dry_run_report["deleted_videos"], "1");
    assert_eq!(count_indexed_videos(&sandbox), 2);

    let report = sandbox.run_json_command("index --prune");
    for key in ["removed", "bytes", "deleted_videos"] {
        assert_eq!(report[key], dry_run_report[key], "{key}");
    }
    assert_eq!(count_indexed_videos(&sandbox), 1);
}

#[test]
fn prune_removes_videos_of_a_missing_directory_only_with_force() {
    drft_media::require_ffmpeg!();
    let sandbox = create_sandbox_with_videos();
    index_videos(&sandbox);
    sandbox.move_path("videos/2", "unmounted");
    let report = sandbox.run_json_command("index --prune");
    assert_eq!(report["removed"], 0, "{report}");
    assert_eq!(report["deleted_videos"], json!([]));
    assert_lists_one_video(&report["offline_videos"], "2");
    sandbox.move_path("unmounted", "videos/2");
    assert_eq!(index_videos(&sandbox)["new"], 0);

    sandbox.move_path("videos/2", "unmounted");
    assert_eq!(sandbox.run_json_command("index --prune --force --dry-run")["removed"], 1);
    assert_eq!(count_indexed_videos(&sandbox), 2);
    assert_eq!(sandbox.run_json_command("index --prune --force")["removed"], 1);
    assert_eq!(count_indexed_videos(&sandbox), 1);
}

#[cfg(unix)]
#[test]
fn prune_retains_videos_of_an_unreadable_directory_even_with_force() {
    drft_media::require_ffmpeg!();
    let sandbox = create_sandbox_with_videos();
    index_videos(&sandbox);
    // A symlink loop makes stat() fail with ELOOP, which unlike EACCES also applies to root.
    sandbox.move_path("videos/2", "original");
    std::os::unix::fs::symlink("2", sandbox.resolve_path("videos/2")).unwrap();
    let report = sandbox.run_json_command("index --prune --force");
    assert_eq!(report["removed"], 0, "{report}");
    assert_eq!(report["unreadable_videos"].as_array().unwrap().len(), 1, "{report}");

    std::fs::remove_file(sandbox.resolve_path("videos/2")).unwrap();
    sandbox.move_path("original", "videos/2");
    assert_eq!(index_videos(&sandbox)["new"], 0);
}

#[cfg(feature = "mpi")]
#[test]
fn two_ranks_split_the_indexing_and_print_one_summary() {
    drft_media::require_ffmpeg!();
    let sandbox = create_sandbox_with_videos();
    let command = sandbox.build_command(&format!("index videos {SIGLIP_FIXTURE_FLAGS} --json"));
    let output = sandbox.run_command_on_two_ranks(&command);
    assert_eq!(output.stdout.parse::<Value>().unwrap()["new"], 2);
    assert_eq!(output.stderr.matches("1 videos to index").count(), 2, "{}", output.stderr);
}
