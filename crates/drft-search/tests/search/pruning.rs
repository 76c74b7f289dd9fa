//! Pruning of an index that a library has written.

use std::fs;

use drft_search::{Index, Span};

use crate::support::{Fixture, RED_SPAN_A, list_matches};

/// Returns the number of video paths of each entry of the first model in `index`.
fn count_paths_per_entry(index: &Index) -> Vec<usize> {
    index.list_models().unwrap()[0].videos.iter().map(|video| video.paths.len()).collect()
}

#[test]
fn unreferenced_content_is_not_searched_and_is_pruned() {
    drft_media::require_ffmpeg!();
    let fixture = Fixture::with_two_videos();
    fixture.open_library();
    fs::rename(fixture.get_video_path("a.mp4"), fixture.get_video_path("more/moved.mp4")).unwrap();
    fs::copy(fixture.get_video_path("more/b.mp4"), fixture.get_video_path("copy.mp4")).unwrap();
    let library = fixture.open_library();

    fs::remove_file(fixture.get_video_path("more/b.mp4")).unwrap();
    fixture.write_color_video("copy.mp4", &[("yellow", 4.0), ("blue", 4.0)]);
    assert_eq!(list_matches(&library.find("red").unwrap()), [("moved.mp4", RED_SPAN_A)]);
    let library = fixture.open_library();
    assert_eq!(library.summary().new_video_count, 1);
    assert_eq!(list_matches(&library.find("yellow").unwrap()), [("copy.mp4", Span::new(0.0, 4.0))]);

    let index = fixture.open_index();
    assert_eq!(count_paths_per_entry(&index), [0, 1, 1]);
    assert_eq!(index.prune().unwrap().removed_entry_count, 1);
    assert_eq!(count_paths_per_entry(&index), [1, 1]);
    assert_eq!(fixture.list_thumbnail_paths().len(), 2);
    assert_eq!(fixture.open_library().summary().new_video_count, 0);
}

#[test]
fn prune_retains_the_entry_of_a_video_whose_directory_is_missing() {
    drft_media::require_ffmpeg!();
    let fixture = Fixture::with_two_videos();
    fixture.open_library();
    let video_subdirectory = fixture.get_video_path("more");
    let moved_directory = fixture.get_root_directory().join("unmounted");
    fs::rename(&video_subdirectory, &moved_directory).unwrap();

    let prune_report = fixture.open_index().prune().unwrap();
    assert_eq!(prune_report.removed_entry_count, 0);
    assert_eq!(prune_report.offline_video_paths.len(), 1);
    assert!(prune_report.offline_video_paths[0].ends_with("b.mp4"), "{prune_report:?}");

    fs::rename(&moved_directory, &video_subdirectory).unwrap();
    let summary = fixture.open_library().summary();
    assert_eq!(summary.video_count, 2);
    assert_eq!(summary.new_video_count, 0);
}

#[cfg(unix)]
#[test]
fn videos_are_identified_by_their_canonical_path() {
    drft_media::require_ffmpeg!();
    let fixture = Fixture::with_two_videos();
    std::os::unix::fs::symlink(fixture.get_video_path("a.mp4"), fixture.get_video_path("latest.mp4"))
        .unwrap();
    let subdirectory = fixture.get_video_path("temporary");
    fs::create_dir(&subdirectory).unwrap();
    let library = drft_search::Library::open([subdirectory.join("..")], fixture.create_options()).unwrap();
    assert_eq!(library.summary().video_count, 2);

    fs::remove_dir(&subdirectory).unwrap();
    assert_eq!(fixture.open_index().prune().unwrap(), drft_search::PruneReport::default());
}
