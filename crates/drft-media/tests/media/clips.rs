//! Tests that clips, playback segments and thumbnails preserve the properties of their source.

use std::fs;
use std::path::Path;

use drft_base::{CancellationToken, Span};
use drft_media::{Error, VideoFile, export_clip, require_ffmpeg};

use crate::support::{
    FRAME_SIDE_LENGTH, FixtureDirectory, H264_OPTIONS, decode_frames, decode_raw_bytes, probe_streams,
};

const GREEN_INPUT_OPTIONS: &str = "-f lavfi -i color=0x20c040:s=64x48:r=5:d=1,format=rgb24";
const GREEN_RGB: [u8; 3] = [0x20, 0xc0, 0x40];

/// Asserts that the clip, the first segment and the thumbnail of `video_path` all have the color `expected_rgb`.
#[track_caller]
fn assert_exported_color(fixture_directory: &FixtureDirectory, video_path: &Path, expected_rgb: [u8; 3]) {
    let clip_path = fixture_directory.create_clip(video_path, 0.0, 1.0);
    for exported_path in [
        clip_path,
        fixture_directory.create_segment(video_path, 0),
        fixture_directory.create_thumbnail(video_path, 0.1),
    ] {
        let frames = decode_frames(&exported_path, 25.0);
        let actual_rgb = &frames[0][..3];
        let is_within_tolerance =
            actual_rgb.iter().zip(expected_rgb).all(|(actual, expected)| actual.abs_diff(expected) <= 5);
        assert!(
            is_within_tolerance,
            "{exported_path:?} of {video_path:?} has RGB {actual_rgb:?}, expected {expected_rgb:?}"
        );
    }
}

#[test]
fn a_clip_preserves_the_frame_rate_timecode_and_sample_aspect_ratio() {
    require_ffmpeg!();
    let fixture_directory = FixtureDirectory::new();
    for (frame_rate, timecode, expected_timecode) in [
        ("25/1", "10:00:00:00", "10:00:02:00"),
        ("24000/1001", "01:00:00:00", "01:00:02:00"),
        ("30000/1001", "00:00:59;00", "00:01:01;02"),
    ] {
        let input_options = format!("-f lavfi -i testsrc2=s=64x48:r={frame_rate}:d=4,setsar=64/45");
        let video_path = fixture_directory
            .create_video("camera.mov", &format!("{input_options} {H264_OPTIONS} -timecode {timecode}"));
        let streams = probe_streams(&fixture_directory.create_clip(&video_path, 2.0, 3.5));
        assert_eq!(streams[0]["r_frame_rate"], frame_rate);
        assert_eq!(streams[0]["tags"]["timecode"], expected_timecode);
        assert_eq!(streams[0]["sample_aspect_ratio"], "64:45");
    }
}

#[test]
fn clip_has_the_frame_size_and_aspect_ratio_of_its_time_range() {
    require_ffmpeg!();
    let fixture_directory = FixtureDirectory::new();
    for (frame_sizes, expected_width, expected_sample_aspect_ratio) in
        [(["64x48", "64x48,setsar=4/3"], 64, "4:3"), (["64x48,setsar=4/3", "128x72"], 128, "1:1")]
    {
        let recording_options = frame_sizes.map(|frame_size| {
            format!("-f lavfi -i color=white:r=25:d=3:s={frame_size} -g 25 {H264_OPTIONS}")
        });
        let video_path = fixture_directory.concatenate_videos("broadcast.ts", recording_options);
        let clip_path = fixture_directory.create_clip(&video_path, 4.0, 6.0);
        let streams = probe_streams(&clip_path);
        assert_eq!(streams[0]["width"], expected_width);
        assert_eq!(streams[0]["sample_aspect_ratio"], expected_sample_aspect_ratio);
        assert!(
            decode_frames(&clip_path, 25.0)[0].iter().all(|&channel_value| channel_value > 200),
            "{frame_sizes:?} is letterboxed"
        );
    }
}

#[test]
fn frames_of_another_aspect_ratio_are_letterboxed() {
    require_ffmpeg!();
    let fixture_directory = FixtureDirectory::new();
    let recording_options = ["64x48", "128x72"]
        .map(|frame_size| format!("-f lavfi -i color=white:r=25:d=3:s={frame_size} {H264_OPTIONS}"));
    let video_path = fixture_directory.concatenate_videos("broadcast.ts", recording_options);
    let frames = decode_frames(&fixture_directory.create_clip(&video_path, 1.6, 3.6), 25.0);
    let top_center_offset = 3 * FRAME_SIDE_LENGTH / 2;
    assert!(frames[0][top_center_offset] > 200);
    assert!(frames[frames.len() - 1][top_center_offset] < 50);
}

#[test]
fn interlaced_video_is_deinterlaced() {
    require_ffmpeg!();
    let fixture_directory = FixtureDirectory::new();
    // The top field is black and the bottom field is white.
    let input_options = "-f lavfi -i color=black:s=64x48:r=50:d=2,drawbox=c=white:t=fill:enable='mod(n,2)'";
    let ffmpeg_options =
        format!("{input_options},tinterlace=interleave_top,setfield=tff {H264_OPTIONS} -flags +ilme+ildct");
    let video_path = fixture_directory.create_video("interlaced.ts", &ffmpeg_options);
    let measure_row_difference = |path: &Path| {
        let luma_bytes = decode_raw_bytes(path, "-frames:v 3 -pix_fmt gray -f rawvideo");
        let pixel_offset = (2 * 48 + 20) * 64;
        luma_bytes[pixel_offset].abs_diff(luma_bytes[pixel_offset + 64])
    };
    assert!(measure_row_difference(&video_path) > 200);
    assert!(measure_row_difference(&fixture_directory.create_clip(&video_path, 0.4, 1.4)) < 20);
    assert!(measure_row_difference(&fixture_directory.create_segment(&video_path, 0)) < 20);
}

#[test]
fn colors_are_preserved_and_tagged() {
    require_ffmpeg!();
    let fixture_directory = FixtureDirectory::new();
    let format_bt709_options = |color_range: &str| {
        let conversion_filter =
            format!("scale=out_color_matrix=bt709:out_range={color_range},format=yuv420p");
        let tag_filter = format!(
            "setparams=colorspace=bt709:range={color_range} -colorspace bt709 -color_range {color_range}"
        );
        format!(",{conversion_filter},{tag_filter} -c:v libx264")
    };
    let untagged_options = ",scale=1280:96:out_color_matrix=bt709,setsar=1,format=yuv420p,setparams=colorspace=unknown -c:v libx264";
    for (file_name, ffmpeg_options, expected_color_matrix, expected_color_range) in [
        ("rgb.mov", " -c:v png".to_owned(), "bt709", "tv"),
        ("limited_range.mp4", format_bt709_options("tv"), "bt709", "tv"),
        ("full_range.mp4", format_bt709_options("pc"), "bt709", "pc"),
        ("jpeg.avi", " -c:v mjpeg -pix_fmt yuvj420p".to_owned(), "bt470bg", "pc"),
        ("untagged_hd.mkv", untagged_options.to_owned(), "bt709", "tv"),
    ] {
        let video_path =
            fixture_directory.create_video(file_name, &format!("{GREEN_INPUT_OPTIONS}{ffmpeg_options}"));
        assert_exported_color(&fixture_directory, &video_path, GREEN_RGB);
        let streams = probe_streams(&fixture_directory.path().join("clip.mp4"));
        assert_eq!(streams[0]["color_space"], expected_color_matrix, "source file {file_name}");
        assert_eq!(streams[0]["color_range"], expected_color_range, "source file {file_name}");
    }
}

#[test]
fn tone_mapped_output_is_tagged_as_bt709() {
    require_ffmpeg!();
    let fixture_directory = FixtureDirectory::new();
    // Luma 433 is the PQ signal of 0.2 times the reference white.
    let ffmpeg_options = "-f lavfi -i color=s=64x48:r=5:d=1,format=yuv420p10le,lutyuv=y=433:u=512:v=512,\
        setparams=colorspace=bt2020nc:color_primaries=bt2020:color_trc=smpte2084 \
        -c:v ffv1 -colorspace bt2020nc -color_primaries bt2020 -color_trc smpte2084";
    let video_path = fixture_directory.create_video("hdr.mkv", ffmpeg_options);
    assert_exported_color(&fixture_directory, &video_path, [130; 3]);
    for file_name in ["clip.mp4", "segment.mp4"] {
        let streams = probe_streams(&fixture_directory.path().join(file_name));
        for property_name in ["color_space", "color_primaries", "color_transfer"] {
            assert_eq!(streams[0][property_name], "bt709", "property {property_name} of {file_name}");
        }
    }
}

#[test]
fn a_write_error_names_the_output_and_not_the_source() {
    require_ffmpeg!();
    let fixture_directory = FixtureDirectory::new();
    let video_path =
        fixture_directory.create_video("source.mp4", &format!("{GREEN_INPUT_OPTIONS} {H264_OPTIONS}"));
    let output_path = fixture_directory.path().join("missing").join("clip.mp4");
    let error = export_clip(&video_path, Span::new(0.0, 1.0), &output_path).unwrap_err();
    assert!(
        matches!(&error, Error::WriteFailed { path, .. } if *path == output_path),
        "unexpected error: {error}"
    );
    assert!(error.video_path().is_none());
}

#[test]
fn failed_export_preserves_the_existing_file_and_removes_temporary_files() {
    require_ffmpeg!();
    let fixture_directory = FixtureDirectory::new();
    let video_path =
        fixture_directory.create_video("source.mp4", &format!("{GREEN_INPUT_OPTIONS} {H264_OPTIONS}"));
    let video = VideoFile::open(&video_path).unwrap();
    let output_path = fixture_directory.path().join("clip.mp4");
    fs::write(&output_path, "previous clip").unwrap();

    let cancellation_token = CancellationToken::default();
    cancellation_token.cancel();
    assert!(matches!(
        video.export_clip(Span::new(0.0, 1.0), &output_path, &cancellation_token),
        Err(Error::Cancelled)
    ));
    fs::write(&video_path, "not a video").unwrap();
    assert!(video.export_clip(Span::new(0.0, 1.0), &output_path, &CancellationToken::default()).is_err());

    assert_eq!(fs::read_to_string(&output_path).unwrap(), "previous clip");
    assert_eq!(fs::read_dir(fixture_directory.path()).unwrap().count(), 2);
}
