//! The region columns of index entries.

use std::fs;
use std::process::Command;

use drft_index::IndexEntry;

use crate::support::Fixture;

/// Returns the names of the region columns in the index entry of the video `video_name`.
fn list_region_column_names(fixture: &Fixture, video_name: &str) -> Vec<String> {
    let entry_path = fixture.find_entry_path(video_name);
    let mut entry_buffer = Vec::new();
    let mut column_names = IndexEntry::read(&entry_path, &mut entry_buffer).unwrap().list_column_names();
    column_names.retain(|column_name| column_name.starts_with("region_"));
    column_names
}

#[test]
fn entry_of_a_fixed_camera_with_a_moving_object_has_region_columns() {
    drft_media::require_ffmpeg!();
    let fixture = Fixture::create_empty();
    fs::create_dir(fixture.get_video_directory()).unwrap();
    let filter_graph = "color=green:s=320x180:r=5:d=10[background];color=red:s=24x24:r=5:d=10[box];\
                        [background][box]overlay=x=28*t:y=80";
    let exit_status = Command::new("ffmpeg")
        .args(["-nostdin", "-v", "error", "-filter_complex", filter_graph])
        .arg(fixture.get_video_path("camera.mp4"))
        .status()
        .unwrap();
    assert!(exit_status.success(), "ffmpeg failed to render {filter_graph:?}: {exit_status}");
    fixture.open_library();
    assert_eq!(list_region_column_names(&fixture, "camera.mp4"), ["region_scales", "region_vectors"]);
}

#[test]
fn entries_of_edited_video_and_of_a_moving_camera_have_no_region_columns() {
    drft_media::require_ffmpeg!();
    let fixture = Fixture::with_two_videos();
    fixture.write_scrolling_video("bars.mp4", 17.6);
    fixture.open_library();
    for video_name in ["a.mp4", "more/b.mp4", "bars.mp4"] {
        let column_names = list_region_column_names(&fixture, video_name);
        assert!(column_names.is_empty(), "{video_name} has the columns {column_names:?}");
    }
}
