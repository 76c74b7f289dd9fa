//! Searches of an open library after its videos or index entries have changed.

use std::fs::{self, File};
use std::path::Path;
use std::time::{Duration, SystemTime};

use drft_search::{Library, Span};

use crate::support::{Fixture, RED_SPAN_B, list_matches, truncate_file};

/// The shots of the video that replaces `a.mp4`.
const REPLACEMENT_SHOTS: &[(&str, f64)] = &[("yellow", 4.0), ("blue", 4.0)];

fn get_mtime(path: &Path) -> SystemTime {
    path.metadata().unwrap().modified().unwrap()
}

fn set_mtime(path: &Path, mtime: SystemTime) {
    File::options().write(true).open(path).unwrap().set_modified(mtime).unwrap();
}

/// Asserts that a search succeeds without `a.mp4` and reports it as stale, then adds it to `library` again.
#[track_caller]
fn assert_stale_and_reindex(fixture: &Fixture, library: &Library) {
    let expected_paths = [fixture.get_video_path("a.mp4")];
    let answer = library.find("red").unwrap();
    assert_eq!(answer.stale_video_paths, expected_paths);
    assert_eq!(list_matches(&answer), [("b.mp4", RED_SPAN_B)]);
    assert!(answer.moments.iter().all(|moment| moment.video.ends_with("b.mp4")), "{:?}", answer.moments);

    library.add(&answer.stale_video_paths, &mut |_| {}).unwrap();
    assert_eq!(library.summary().video_count, 2);
    assert!(library.find_stale_videos().is_empty());
}

/// Asserts that `library` finds the content of `REPLACEMENT_SHOTS` in `a.mp4`, and not its original content.
#[track_caller]
fn assert_replacement_is_searched(library: &Library) {
    let answer = library.find("yellow").unwrap();
    assert_eq!(list_matches(&answer), [("a.mp4", Span::new(0.0, 4.0))]);
    assert!(answer.stale_video_paths.is_empty(), "{:?}", answer.stale_video_paths);
    assert_eq!(list_matches(&library.find("red").unwrap()), [("b.mp4", RED_SPAN_B)]);
}

/// Calls `corrupt_entry` with the entry path of `a.mp4`, and asserts that `add` restores the original answer.
#[track_caller]
fn assert_entry_is_rebuilt(corrupt_entry: impl FnOnce(&Path)) {
    let fixture = Fixture::with_two_videos();
    let library = fixture.open_library();
    let expected_answer = library.find("red").unwrap();
    corrupt_entry(&fixture.find_entry_path("a.mp4"));
    assert_stale_and_reindex(&fixture, &library);
    assert_eq!(library.find("red").unwrap(), expected_answer);
}

/// Changes the first byte of `column_name` in the entry at `entry_path`, which remains a valid safetensors file.
fn corrupt_column_name(entry_path: &Path, column_name: &str) {
    let mut entry_bytes = fs::read(entry_path).unwrap();
    let json_key = format!("\"{column_name}\":");
    let key_offset =
        entry_bytes.windows(json_key.len()).position(|window| window == json_key.as_bytes()).unwrap();
    entry_bytes[key_offset + 1] = b'_';
    fs::write(entry_path, entry_bytes).unwrap();
}

#[test]
fn video_with_only_a_changed_mtime_is_searched() {
    drft_media::require_ffmpeg!();
    let fixture = Fixture::with_two_videos();
    let library = fixture.open_library();
    let expected_answer = library.find("red").unwrap();
    let video_path = fixture.get_video_path("a.mp4");
    set_mtime(&video_path, get_mtime(&video_path) - Duration::from_secs(3600));

    let answer = library.find("red").unwrap();
    assert!(answer.stale_video_paths.is_empty(), "{:?}", answer.stale_video_paths);
    assert_eq!(answer, expected_answer);
}

#[test]
fn replaced_video_is_stale_until_it_is_added_again() {
    drft_media::require_ffmpeg!();
    let fixture = Fixture::with_two_videos();
    let library = fixture.open_library();
    fixture.write_color_video("a.mp4", REPLACEMENT_SHOTS);
    assert_eq!(library.find_stale_videos(), [fixture.get_video_path("a.mp4")]);
    assert_stale_and_reindex(&fixture, &library);
    assert_replacement_is_searched(&library);
}

#[cfg(unix)]
#[test]
fn replaced_video_with_the_same_size_and_mtime_is_stale() {
    use drft_base::FileSignature;

    drft_media::require_ffmpeg!();
    const PADDED_BYTE_COUNT: u64 = 64 << 10;
    let fixture = Fixture::with_two_videos();
    let video_path = fixture.get_video_path("a.mp4");
    fixture.pad_video("a.mp4", PADDED_BYTE_COUNT);
    let library = fixture.open_library();
    let original_signature = FileSignature::from_path(&video_path).unwrap();
    let original_mtime = get_mtime(&video_path);

    fixture.write_color_video("a.mp4", REPLACEMENT_SHOTS);
    fixture.pad_video("a.mp4", PADDED_BYTE_COUNT);
    // On a file system with coarse timestamps, the ctime changes only at the next clock tick.
    let new_signature = loop {
        set_mtime(&video_path, original_mtime);
        let signature = FileSignature::from_path(&video_path).unwrap();
        if signature != original_signature {
            break signature;
        }
    };
    assert!(new_signature.has_same_size_and_mtime(&original_signature));

    assert_eq!(library.find_stale_videos(), [fixture.get_video_path("a.mp4")]);
    assert_stale_and_reindex(&fixture, &library);
    assert_replacement_is_searched(&library);
}

#[test]
fn missing_entry_is_stale_and_is_rebuilt() {
    drft_media::require_ffmpeg!();
    assert_entry_is_rebuilt(|entry_path| fs::remove_file(entry_path).unwrap());
}

#[test]
fn truncated_entry_is_stale_and_is_rebuilt() {
    drft_media::require_ffmpeg!();
    assert_entry_is_rebuilt(|entry_path| truncate_file(entry_path, 700));
}

#[test]
fn entry_without_embeddings_is_stale_and_is_rebuilt() {
    drft_media::require_ffmpeg!();
    assert_entry_is_rebuilt(|entry_path| corrupt_column_name(entry_path, "vectors"));
}

#[test]
fn entry_without_end_times_is_stale_and_is_rebuilt() {
    drft_media::require_ffmpeg!();
    assert_entry_is_rebuilt(|entry_path| corrupt_column_name(entry_path, "ends"));
}
