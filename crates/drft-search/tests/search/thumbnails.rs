//! The content of thumbnails, and their removal after a video is deleted or replaced.

use std::fs;
use std::process::Command;

use drft_media::VideoFile;
use drft_search::{CancellationToken, Error, Library};

use crate::support::{Fixture, truncate_file};

/// The height of a thumbnail that is decoded from the video. Stored thumbnails are smaller.
const DECODED_THUMBNAIL_HEIGHT_PIXELS: u64 = 180;

/// The measured properties of a thumbnail.
#[derive(Debug)]
struct ThumbnailProperties {
    dominant_channel_name: &'static str,
    height: u64,
}

/// Measures the thumbnail of `more/b.mp4` at `time_seconds`, and asserts that it has the video's aspect ratio.
fn measure_thumbnail(fixture: &Fixture, library: &Library, time_seconds: f64) -> ThumbnailProperties {
    let jpeg_bytes = library
        .thumbnail(&fixture.get_video_path("more/b.mp4"), time_seconds, &CancellationToken::default())
        .unwrap();
    let image_path = fixture.get_root_directory().join("thumbnail.jpg");
    fs::write(&image_path, jpeg_bytes).unwrap();
    let image_file = VideoFile::open(&image_path).unwrap();
    let stream = image_file.stream();
    assert!((stream.aspect_ratio - 4.0 / 3.0).abs() < 0.05, "{stream:?}");

    let ffmpeg_output = Command::new("ffmpeg")
        .args(["-nostdin", "-i"])
        .arg(&image_path)
        .args(["-vf", "scale=1:1", "-pix_fmt", "rgb24", "-f", "rawvideo", "-"])
        .output()
        .unwrap();
    let mean_rgb = ffmpeg_output.stdout;
    let channel_index = (0..3).max_by_key(|&channel_index| mean_rgb[channel_index]).unwrap();
    ThumbnailProperties {
        dominant_channel_name: ["red", "green", "blue"][channel_index],
        height: stream.height,
    }
}

#[test]
fn stored_thumbnail_shows_the_shot_at_the_requested_time() {
    drft_media::require_ffmpeg!();
    let fixture = Fixture::with_two_videos();
    let library = fixture.open_library();
    for (time_seconds, expected_channel_name) in
        [(0.0, "blue"), (11.9, "blue"), (12.1, "red"), (21.0, "red"), (22.5, "green"), (99.0, "green")]
    {
        let thumbnail = measure_thumbnail(&fixture, &library, time_seconds);
        assert_eq!(thumbnail.dominant_channel_name, expected_channel_name, "at {time_seconds} s");
        assert!(thumbnail.height < DECODED_THUMBNAIL_HEIGHT_PIXELS, "{thumbnail:?} at {time_seconds} s");
    }
}

#[test]
fn thumbnail_is_decoded_from_the_video_if_the_thumbnail_file_is_truncated() {
    drft_media::require_ffmpeg!();
    let fixture = Fixture::with_two_videos();
    let library = fixture.open_library();
    for thumbnail_path in fixture.list_thumbnail_paths() {
        truncate_file(&thumbnail_path, 99);
    }
    for (time_seconds, expected_channel_name) in [(5.0, "blue"), (15.0, "red")] {
        let thumbnail = measure_thumbnail(&fixture, &library, time_seconds);
        assert_eq!(thumbnail.dominant_channel_name, expected_channel_name, "at {time_seconds} s");
        assert!(thumbnail.height >= DECODED_THUMBNAIL_HEIGHT_PIXELS, "{thumbnail:?} at {time_seconds} s");
    }
}

#[test]
fn open_removes_the_thumbnails_of_a_deleted_video() {
    drft_media::require_ffmpeg!();
    let fixture = Fixture::with_two_videos();
    fixture.open_library();
    assert_eq!(fixture.list_thumbnail_paths().len(), 2);
    let expected_thumbnail_paths = [fixture.find_entry_path("more/b.mp4").with_extension("thumbnails")];

    fs::remove_file(fixture.get_video_path("a.mp4")).unwrap();
    fixture.open_library();
    assert_eq!(fixture.list_thumbnail_paths(), expected_thumbnail_paths);
    assert_eq!(
        fixture.list_entry_paths().len(),
        2,
        "both index entries must remain until the index is pruned"
    );
}

#[test]
fn open_removes_the_thumbnails_of_the_last_video_of_a_directory() {
    drft_media::require_ffmpeg!();
    let fixture = Fixture::with_two_videos();
    fixture.open_library();
    let expected_thumbnail_paths = [fixture.find_entry_path("a.mp4").with_extension("thumbnails")];

    fs::remove_file(fixture.get_video_path("more/b.mp4")).unwrap();
    let error = Library::open([fixture.get_video_path("more")], fixture.create_options()).err();
    assert!(matches!(error, Some(Error::EmptyVideoList { .. })), "{error:?}");
    assert_eq!(fixture.list_thumbnail_paths(), expected_thumbnail_paths);
}

#[test]
fn open_removes_the_thumbnails_of_a_replaced_video() {
    drft_media::require_ffmpeg!();
    let fixture = Fixture::with_two_videos();
    fixture.open_library();
    let original_thumbnail_path = fixture.find_entry_path("a.mp4").with_extension("thumbnails");
    assert!(original_thumbnail_path.exists());

    fixture.write_color_video("a.mp4", &[("yellow", 4.0), ("blue", 4.0)]);
    fixture.open_library();
    assert!(!original_thumbnail_path.exists());
    assert_eq!(fixture.list_thumbnail_paths().len(), 2);
}
