//! Tests that clips and playback segments are exported despite audio decoding errors.

use std::path::{Path, PathBuf};

use drft_base::{CancellationToken, Span};
use drft_media::{VideoFile, export_clip, require_ffmpeg};

use crate::support::{FixtureDirectory, H264_OPTIONS, decode_raw_bytes, edit_file, probe_streams};

const VIDEO_INPUT_OPTIONS: &str = "-f lavfi -i testsrc2=s=64x48:r=25:d=6";

/// Asserts that `media_path` has `expected_duration_seconds` of audio, with no silent interval of 0.1 s.
#[track_caller]
fn assert_continuous_audio(media_path: &Path, expected_duration_seconds: f64) {
    let samples = decode_raw_bytes(media_path, "-map 0:a -ac 1 -ar 8000 -f u8");
    let duration_seconds = samples.len() as f64 / 8000.0;
    assert!(
        (duration_seconds - expected_duration_seconds).abs() < 0.1,
        "{media_path:?} has {duration_seconds} s of audio, expected {expected_duration_seconds} s"
    );
    for (interval_index, interval_samples) in samples.chunks_exact(800).enumerate() {
        assert!(
            interval_samples.iter().any(|sample| sample.abs_diff(128) > 2),
            "{media_path:?} is silent in interval {interval_index}"
        );
    }
}

/// Creates a Matroska file with `audio_options`, and replaces the codec ID of AC-3 with an unknown ID.
fn create_video_with_unknown_codec(fixture_directory: &FixtureDirectory, audio_options: &str) -> PathBuf {
    let ffmpeg_options =
        format!("{VIDEO_INPUT_OPTIONS} -f lavfi -i sine=d=6:r=48000 -map 0 {H264_OPTIONS} {audio_options}");
    let video_path = fixture_directory.create_video("unknown.mkv", &ffmpeg_options);
    edit_file(&video_path, |mut file_bytes| {
        let codec_id_offset = file_bytes.windows(5).position(|codec_id| codec_id == b"A_AC3").unwrap();
        file_bytes[codec_id_offset..codec_id_offset + 5].copy_from_slice(b"A_XYZ");
        file_bytes
    });
    video_path
}

#[test]
fn a_change_of_channel_layout_or_sample_rate_preserves_the_audio() {
    require_ffmpeg!();
    let fixture_directory = FixtureDirectory::new();
    for audio_format_options in [["-ac 2", "-ac 6"], ["-ar 48000", "-ar 32000"]] {
        let recording_options =
            audio_format_options.map(|format_option| format!("-f lavfi -i sine=d=3:r=48000 {format_option}"));
        fixture_directory.concatenate_videos("audio.ac3", recording_options);
        let ffmpeg_options = format!("{VIDEO_INPUT_OPTIONS} -i audio.ac3 -g 25 {H264_OPTIONS} -c:a copy");
        let video_path = fixture_directory.create_video("broadcast.ts", &ffmpeg_options);
        assert_continuous_audio(&fixture_directory.create_clip(&video_path, 2.0, 4.0), 2.0);
        assert_continuous_audio(&fixture_directory.create_segment(&video_path, 0), 4.0);
    }
}

#[test]
fn an_undecodable_stream_is_replaced_by_the_next_stream() {
    require_ffmpeg!();
    let fixture_directory = FixtureDirectory::new();
    let video_path =
        create_video_with_unknown_codec(&fixture_directory, "-map 1 -map 1 -c:a:0 ac3 -c:a:1 aac");
    let clip_path = fixture_directory.path().join("clip.mp4");
    let warnings = export_clip(&video_path, Span::new(2.0, 4.0), &clip_path).unwrap().warnings;
    assert!(
        warnings.len() == 1 && warnings[0].contains("using audio stream 2"),
        "unexpected warnings: {warnings:?}"
    );
    assert_continuous_audio(&clip_path, 2.0);
    assert_continuous_audio(&fixture_directory.create_segment(&video_path, 0), 4.0);
}

#[test]
fn without_a_decodable_stream_the_output_has_only_video() {
    require_ffmpeg!();
    let fixture_directory = FixtureDirectory::new();
    let video_path = create_video_with_unknown_codec(&fixture_directory, "-map 1 -c:a ac3");
    let clip_path = fixture_directory.path().join("clip.mp4");
    let warnings = export_clip(&video_path, Span::new(2.0, 4.0), &clip_path).unwrap().warnings;
    assert!(warnings.len() == 1 && warnings[0].contains("no audio"), "unexpected warnings: {warnings:?}");
    assert_eq!(probe_streams(&clip_path).len(), 1);

    let segment_plan =
        VideoFile::open(&video_path).unwrap().plan_segments(&CancellationToken::default()).unwrap();
    assert!(!segment_plan.mime_type.contains("mp4a"), "mime_type names an audio codec: {segment_plan:?}");
    assert_eq!(segment_plan.warnings, warnings);
    assert_eq!(probe_streams(&fixture_directory.create_segment(&video_path, 0)).len(), 1);
}
