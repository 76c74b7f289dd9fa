//! Indexing: reuse of entries, failures, permissions, cancellation and locking.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use drft_index::{EntryHeader, Journal};
use drft_media::SAMPLER_VERSION;
use drft_search::{Error, Library, Options, ProgressEvent};

use crate::support::{
    Fixture, RED_SPAN_A, RED_SPAN_B, assert_error_contains, list_matches, run_with_timeout, truncate_file,
};

/// The timeout after which a deadlocked test fails.
const DEADLOCK_TIMEOUT: Duration = Duration::from_secs(300);

#[test]
fn unchanged_moved_and_copied_videos_are_not_embedded_again() {
    drft_media::require_ffmpeg!();
    let fixture = Fixture::with_two_videos();
    assert_eq!(fixture.open_library().summary().new_video_count, 2);
    assert_eq!(fixture.open_library().summary().new_video_count, 0);

    fs::rename(fixture.get_video_path("a.mp4"), fixture.get_video_path("more/moved.mp4")).unwrap();
    fs::copy(fixture.get_video_path("more/b.mp4"), fixture.get_video_path("copy.mp4")).unwrap();
    let library = fixture.open_library();
    assert_eq!(library.summary().video_count, 3);
    assert_eq!(library.summary().new_video_count, 0);
    let answer = library.find("red").unwrap();
    assert_eq!(list_matches(&answer), [("copy.mp4", RED_SPAN_B), ("moved.mp4", RED_SPAN_A)]);
    let copy_paths = [fixture.get_video_path("more/b.mp4")];
    assert!(answer.moments.iter().any(|moment| moment.copy_paths == copy_paths), "{answer:?}");
}

#[test]
fn invalid_video_is_reported_and_other_videos_are_indexed() {
    drft_media::require_ffmpeg!();
    let fixture = Fixture::with_two_videos();
    let invalid_path = fixture.get_video_path("0 invalid.mp4");
    fs::write(&invalid_path, "not a video").unwrap();
    let library = fixture.open_library();
    let summary = library.summary();
    assert_eq!(summary.video_count, 2);
    assert!(summary.failures[0].contains("0 invalid.mp4"), "{summary:?}");
    assert!(library.find("red").unwrap().found);

    let empty_library = Library::open([invalid_path], fixture.create_options()).unwrap();
    assert_error_contains(empty_library.find("red"), &["0 invalid.mp4"]);
    let missing_path = fixture.get_video_path("nonexistent");
    assert_error_contains(Library::open([missing_path], fixture.create_options()), &["nonexistent"]);
}

#[test]
fn adding_a_video_again_replaces_its_failure() {
    drft_media::require_ffmpeg!();
    let fixture = Fixture::with_two_videos();
    let invalid_paths = ["first.mp4", "second.mp4"].map(|video_name| fixture.get_video_path(video_name));
    for path in &invalid_paths {
        fs::write(path, "not a video").unwrap();
    }
    let library = fixture.open_library();
    let initial_summary = library.summary();
    assert_eq!(initial_summary.failure_count, 2);

    library.add(&invalid_paths, &mut |_| {}).unwrap();
    assert_eq!(library.summary(), initial_summary);

    fixture.write_color_video("first.mp4", &[("yellow", 4.0), ("blue", 4.0)]);
    library.add(&invalid_paths[..1], &mut |_| {}).unwrap();
    let summary = library.summary();
    assert_eq!(summary.video_count, 3);
    assert_eq!(summary.failure_count, 1);
    assert_eq!(summary.failures.len(), 1);
    assert!(summary.failures[0].contains("second.mp4"), "{summary:?}");
}

#[test]
fn models_do_not_share_entries() {
    drft_media::require_ffmpeg!();
    let fixture = Fixture::with_two_videos();
    fixture.open_library();
    let f32_library =
        fixture.open_library_with_options(Options { should_embed_in_f32: true, ..fixture.create_options() });
    assert_eq!(f32_library.summary().new_video_count, 2);
    assert_eq!(fixture.open_index().list_models().unwrap().len(), 2);
}

#[test]
fn truncated_entries_are_rebuilt_on_open() {
    drft_media::require_ffmpeg!();
    let fixture = Fixture::with_two_videos();
    let expected_answer = fixture.open_library().find("red").unwrap();
    for entry_path in fixture.list_entry_paths() {
        truncate_file(&entry_path, 700);
    }
    let library = fixture.open_library();
    assert_eq!(library.summary().new_video_count, 2);
    assert_eq!(library.find("red").unwrap(), expected_answer);
}

#[test]
fn index_with_a_newer_format_is_rejected() {
    drft_media::require_ffmpeg!();
    let fixture = Fixture::with_two_videos();
    fs::write(fixture.open_index().directory().join("about.json"), r#"{"format": 2}"#).unwrap();
    assert_error_contains(fixture.try_open_library(), &["format 2", "upgrade"]);
}

#[test]
fn entry_records_the_extractor_version() {
    drft_media::require_ffmpeg!();
    let fixture = Fixture::with_two_videos();
    fixture.open_library();
    let header = EntryHeader::read(&fixture.find_entry_path("a.mp4")).unwrap();
    assert_eq!(header.extractor_version, SAMPLER_VERSION);
}

#[cfg(unix)]
#[test]
fn index_is_private_and_the_video_directory_is_unchanged() {
    use std::os::unix::fs::PermissionsExt;

    use crate::support::list_paths_recursively;

    drft_media::require_ffmpeg!();
    let fixture = Fixture::with_two_videos();
    let expected_video_paths = list_paths_recursively(&fixture.get_video_directory());
    fixture.open_library();
    let index_paths = fixture.list_index_paths();
    assert!(index_paths.len() > 8, "{index_paths:?}");
    for path in index_paths {
        let mode = path.metadata().unwrap().permissions().mode();
        assert_eq!(mode & 0o077, 0, "{} has mode {mode:o}", path.display());
    }
    assert_eq!(list_paths_recursively(&fixture.get_video_directory()), expected_video_paths);
}

#[test]
fn repeatedly_cancelled_indexing_of_static_shots_resumes_to_the_same_entry() {
    drft_media::require_ffmpeg!();
    // The batch size grows with the thread count, and the video must span more than three batches.
    let duration_seconds = 130.0 + 60.0 * rayon::current_num_threads() as f64;
    let fixture = Fixture::create_empty();
    fixture.write_color_video(
        "long.mp4",
        &[("green", duration_seconds + 0.4), ("red", 3.2), ("blue", duration_seconds)],
    );
    assert_indexing_resumes(&fixture);
}

#[test]
fn repeatedly_cancelled_indexing_of_a_moving_shot_resumes_to_the_same_entry() {
    drft_media::require_ffmpeg!();
    // The batch size grows with the thread count, and the video must span more than three batches.
    let duration_seconds = 60.0 + 24.0 * rayon::current_num_threads() as f64;
    let fixture = Fixture::create_empty();
    fixture.write_scrolling_video("long.mp4", duration_seconds);
    assert_indexing_resumes(&fixture);
}

/// Indexes the single video of `reference_fixture` into a second cache, cancelling after every batch. Asserts that
/// the answer, the entry and the thumbnails equal those of uninterrupted indexing.
fn assert_indexing_resumes(reference_fixture: &Fixture) {
    let interrupted_fixture = Fixture::create_empty();
    let mut cancelled_fractions = Vec::new();
    let resumed_library = loop {
        let options = interrupted_fixture.create_options();
        let cancellation_token = options.cancel.clone();
        let result = Library::open_with([reference_fixture.get_video_directory()], options, &mut |event| {
            if let ProgressEvent::VideoProgress { fraction, .. } = event
                && fraction > 0.0
            {
                cancelled_fractions.push(fraction);
                cancellation_token.cancel();
            }
        });
        assert!(cancelled_fractions.is_sorted_by(|left, right| left < right), "{cancelled_fractions:?}");
        match result {
            Ok(library) => break library,
            Err(error) => assert!(matches!(error, Error::Cancelled), "{error}"),
        }
    };
    assert!(cancelled_fractions.len() > 3, "{cancelled_fractions:?}");
    assert_eq!(resumed_library.find("red").unwrap(), reference_fixture.open_library().find("red").unwrap());
    assert_single_files_equal(&interrupted_fixture.list_entry_paths(), &reference_fixture.list_entry_paths());
    assert_single_files_equal(
        &interrupted_fixture.list_thumbnail_paths(),
        &reference_fixture.list_thumbnail_paths(),
    );
}

/// Asserts that each list has exactly one path, and that the two files have the same content.
#[track_caller]
fn assert_single_files_equal(actual_paths: &[PathBuf], expected_paths: &[PathBuf]) {
    let ([actual_path], [expected_path]) = (actual_paths, expected_paths) else {
        panic!("expected one path in each list, got {actual_paths:?} and {expected_paths:?}");
    };
    let has_same_content = fs::read(actual_path).unwrap() == fs::read(expected_path).unwrap();
    assert!(has_same_content, "{} differs from {}", actual_path.display(), expected_path.display());
}

#[test]
fn concurrent_libraries_embed_each_video_once() {
    drft_media::require_ffmpeg!();
    let fixture = Fixture::with_two_videos();
    let libraries = std::thread::scope(|scope| {
        let threads: [_; 3] = std::array::from_fn(|_| scope.spawn(|| fixture.open_library()));
        threads.map(|thread| thread.join().unwrap())
    });
    assert_eq!(libraries.iter().map(|library| library.summary().new_video_count).sum::<usize>(), 2);
    for library in &libraries {
        assert_eq!(
            list_matches(&library.find("red").unwrap()),
            [("a.mp4", RED_SPAN_A), ("b.mp4", RED_SPAN_B)]
        );
    }
}

#[test]
fn held_lock_is_reported_and_indexing_finishes_after_its_release() {
    drft_media::require_ffmpeg!();
    let fixture = Fixture::with_two_videos();
    let expected_answer = fixture.open_library().find("red").unwrap();
    let locked_entry_path = fixture.find_entry_path("a.mp4");
    for entry_path in fixture.list_entry_paths() {
        fs::remove_file(entry_path).unwrap();
    }
    let mut journal = Journal::try_lock(&locked_entry_path, SAMPLER_VERSION).unwrap();
    assert!(journal.is_some(), "{} is already locked", locked_entry_path.display());

    let video_directory = fixture.get_video_directory();
    let options = fixture.create_options();
    let open_library = move || {
        let mut finished_video_count = 0;
        let mut locked_paths = Vec::new();
        let result = Library::open_with([video_directory], options, &mut |event| match event {
            ProgressEvent::VideoFinished { .. } => finished_video_count += 1,
            ProgressEvent::WaitingForLock { path } => {
                assert_eq!(finished_video_count, 1, "the unlocked video must be indexed before the wait");
                locked_paths.push(path.to_owned());
                drop(journal.take());
            }
            _ => {}
        });
        (result.unwrap(), locked_paths)
    };
    let (library, locked_paths) = run_with_timeout(DEADLOCK_TIMEOUT, open_library).unwrap();
    assert_eq!(locked_paths, [fixture.get_video_path("a.mp4")]);
    assert_eq!(library.summary().new_video_count, 2);
    assert_eq!(library.find("red").unwrap(), expected_answer);
}
