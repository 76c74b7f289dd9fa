//! End-to-end extraction from video files in different containers and pixel formats, with ffmpeg and mock networks.

use std::path::{Path, PathBuf};

use drft_base::{Framing, Placement, Recipe, Span};
use drft_media::{VideoFile, export_clip};
use drft_video::{Error, Extracted, Result};

use crate::assert_error_contains;
use crate::mocks::{create_extractor, create_recipe};
use crate::video_factory::{VideoFactory, format_flash_input};

const YUV420P_OPTIONS: &str = "-pix_fmt yuv420p";
/// Triangular weights that peak at the middle of a row's 8 frames.
const FRAME_CENTER_WEIGHTS: [f32; 8] = [1.0, 2.0, 3.0, 4.0, 4.0, 3.0, 2.0, 1.0];

fn extract_video(video_path: &Path) -> Result<Extracted> {
    create_extractor(&create_recipe()).extract(video_path, None, &mut |_, _| {})
}

/// Asserts that in every stream, the row with the flash nearest its center is the row that covers `flash_time_seconds`.
#[track_caller]
fn assert_flash_position(video_path: &Path, expected_duration_seconds: f64, flash_time_seconds: f64) {
    let Extracted { duration, streams, .. } = extract_video(video_path).unwrap();
    let video_path = video_path.display();
    assert!(
        (duration - expected_duration_seconds).abs() < 0.06,
        "{video_path} has duration {duration} s, expected {expected_duration_seconds} s"
    );
    assert_eq!(
        streams.iter().map(|(stream_name, _)| stream_name.as_str()).collect::<Vec<_>>(),
        ["rgb", "flow", "depth"]
    );
    for (stream_name, features) in &streams {
        assert_eq!(
            features.rows(),
            (2.0 * expected_duration_seconds).round() as usize,
            "{video_path}: row count of {stream_name}"
        );
        assert_eq!(features.dim(), 8, "{video_path}: channel count of {stream_name}");
        let score_row = |row_index: usize| {
            features
                .get_row(row_index)
                .iter()
                .zip(FRAME_CENTER_WEIGHTS)
                .map(|(value, weight)| value * weight)
                .sum::<f32>()
        };
        let actual_row_index = (0..features.rows())
            .max_by(|&left_index, &right_index| score_row(left_index).total_cmp(&score_row(right_index)))
            .unwrap();
        let expected_row_index =
            ((flash_time_seconds + 0.05) / expected_duration_seconds * features.rows() as f64) as usize;
        assert_eq!(
            actual_row_index,
            expected_row_index,
            "{video_path}: index of the flash row in {stream_name} {:?}",
            features.values()
        );
        let row = features.get_row(actual_row_index);
        let has_contrast = row.iter().any(|&value| value > 0.8) && row.iter().any(|&value| value < 0.1);
        assert!(
            has_contrast,
            "{video_path}: {stream_name} row {row:?} must have values above 0.8 and below 0.1"
        );
    }
}

/// Asserts that a 4 s video with a flash at 2.2 s is extracted correctly. `ffmpeg_suffix` has extra filters, each after
/// a comma, and then ffmpeg options, each after a space.
#[track_caller]
fn assert_format_is_supported(file_name: &str, ffmpeg_suffix: &str) {
    let video_factory = VideoFactory::new();
    let video_path =
        video_factory.create_video(file_name, &format!("{}{ffmpeg_suffix}", format_flash_input(4.0, 2.2)));
    assert_flash_position(&video_path, 4.0, 2.2);
}

fn create_flash_video(
    video_factory: &VideoFactory,
    duration_seconds: f64,
    flash_time_seconds: f64,
) -> PathBuf {
    video_factory.create_video(
        "flash.mp4",
        &format!("{} {YUV420P_OPTIONS}", format_flash_input(duration_seconds, flash_time_seconds)),
    )
}

#[test]
fn extracts_common_containers() {
    drft_media::require_ffmpeg!();
    assert_format_is_supported("plain.mp4", " -pix_fmt yuv420p");
    assert_format_is_supported("plain.avi", " -c:v mpeg4");
}

#[test]
fn applies_rotation_metadata() {
    drft_media::require_ffmpeg!();
    let video_factory = VideoFactory::new();
    // Only the right half flashes, which becomes the top half after rotation.
    let ffmpeg_options =
        format!("{},drawbox=w=iw/2:c=black:t=fill {YUV420P_OPTIONS}", format_flash_input(4.0, 2.2));
    video_factory.create_video("source.mp4", &ffmpeg_options);
    // ffmpeg 6 replaced the `rotate` metadata with `-display_rotation`.
    let rotation_result = video_factory
        .try_create_video("rotated.mp4", "-display_rotation 90 -i source.mp4 -c copy")
        .or_else(|_| {
            video_factory.try_create_video("rotated.mp4", "-i source.mp4 -c copy -metadata:s:v rotate=90")
        });
    assert_flash_position(&rotation_result.unwrap(), 4.0, 2.2);
}

#[test]
fn extracts_variable_frame_rate() {
    drft_media::require_ffmpeg!();
    let video_factory = VideoFactory::new();
    let ffmpeg_options =
        format!("{},select='gte(t,2)+not(mod(n,10))' {YUV420P_OPTIONS}", format_flash_input(4.0, 2.2));
    for file_name in ["variable.mp4", "variable.mkv"] {
        assert_flash_position(
            &video_factory.create_variable_rate_video(file_name, &ffmpeg_options),
            4.0,
            2.2,
        );
    }
}

#[test]
fn extracts_video_with_nonzero_start_time() {
    drft_media::require_ffmpeg!();
    for file_name in ["offset.mp4", "offset.mkv", "offset.ts"] {
        assert_format_is_supported(file_name, " -pix_fmt yuv420p -output_ts_offset 5");
    }
}

#[test]
fn preserves_timestamps_when_video_starts_after_audio() {
    drft_media::require_ffmpeg!();
    let video_factory = VideoFactory::new();
    let ffmpeg_options = format!(
        "-itsoffset 1 {} -f lavfi -i sine=d=4:r=8000 {YUV420P_OPTIONS}",
        format_flash_input(3.0, 1.2)
    );
    assert_flash_position(
        &video_factory.create_variable_rate_video("delayed.mp4", &ffmpeg_options),
        4.0,
        2.2,
    );
    // MPEG-TS starts at the first audio sample, which the encoder's delay moves 0.01 s earlier at 48 kHz.
    let ffmpeg_options = ffmpeg_options.replace("8000", "48000");
    assert_flash_position(&video_factory.create_variable_rate_video("delayed.ts", &ffmpeg_options), 4.0, 2.2);
}

#[test]
fn respects_edit_list_duration() {
    drft_media::require_ffmpeg!();
    let video_factory = VideoFactory::new();
    let video_path = video_factory
        .create_video("trimmed.mp4", &format!("{} {YUV420P_OPTIONS} -bf 0", format_flash_input(8.0, 2.2)));
    let mut file_bytes = std::fs::read(&video_path).unwrap();
    let duration_offset = file_bytes.windows(4).position(|box_type| box_type == b"elst").unwrap() + 12;
    file_bytes[duration_offset..][..4].copy_from_slice(&4000u32.to_be_bytes());
    std::fs::write(&video_path, file_bytes).unwrap();
    assert_flash_position(&video_path, 4.0, 2.2);
}

#[test]
fn extracts_recording_that_starts_between_keyframes() {
    drft_media::require_ffmpeg!();
    let video_factory = VideoFactory::new();
    let video_path = video_factory
        .create_video("mid gop.ts", &format!("-f lavfi -i testsrc=s=64x48:r=10:d=8 -g 30 {YUV420P_OPTIONS}"));
    std::fs::write(&video_path, &std::fs::read(&video_path).unwrap()[20 * 188..]).unwrap();
    assert!((6.0..8.0).contains(&extract_video(&video_path).unwrap().duration));
}

#[test]
fn ignores_audio_after_the_last_frame() {
    drft_media::require_ffmpeg!();
    assert_format_is_supported("audio.mp4", " -f lavfi -i sine=d=7:r=8000 -pix_fmt yuv420p");
}

#[test]
fn extracts_odd_dimensions() {
    drft_media::require_ffmpeg!();
    assert_format_is_supported("odd.mkv", ",scale=51:37 -c:v ffv1 -pix_fmt yuv420p");
    assert_format_is_supported("small.mkv", ",scale=15:27,setsar=1 -c:v ffv1 -pix_fmt yuv420p");
}

#[test]
fn extracts_grayscale() {
    drft_media::require_ffmpeg!();
    assert_format_is_supported("gray.mkv", " -c:v ffv1 -pix_fmt gray");
}

#[test]
fn extracts_10_bit_video() {
    drft_media::require_ffmpeg!();
    assert_format_is_supported("10bit.mkv", " -c:v ffv1 -pix_fmt yuv420p10le");
}

#[test]
fn accepts_special_characters_in_file_names() {
    drft_media::require_ffmpeg!();
    for file_name in ["a b.mp4", "at 12:30.mp4", "-i.mp4"] {
        assert_format_is_supported(file_name, " -pix_fmt yuv420p");
    }
}

#[test]
fn extracts_video_shorter_than_a_clip() {
    drft_media::require_ffmpeg!();
    let video_factory = VideoFactory::new();
    assert_flash_position(&create_flash_video(&video_factory, 0.3, 0.1), 0.3, 0.1);
    let single_frame_features = extract_video(&create_flash_video(&video_factory, 0.05, 0.0)).unwrap();
    assert_eq!(
        single_frame_features.streams.iter().map(|(_, features)| features.rows()).collect::<Vec<_>>(),
        [1; 3]
    );
}

#[test]
fn includes_the_last_frame() {
    drft_media::require_ffmpeg!();
    let video_factory = VideoFactory::new();
    assert_flash_position(&create_flash_video(&video_factory, 4.2, 4.1), 4.2, 4.1);
}

#[test]
fn from_start_placement_selects_exact_frames() {
    drft_media::require_ffmpeg!();
    let video_factory = VideoFactory::new();
    let video_path = create_flash_video(&video_factory, 4.0, 2.2);
    // These strides give overlapping, adjacent and separated clips. Frame 22 is white.
    for stride in [3, 8, 10] {
        let extractor =
            create_extractor(&Recipe { stride, placement: Placement::FromStart, ..create_recipe() });
        for (stream_name, features) in extractor.extract(&video_path, None, &mut |_, _| {}).unwrap().streams {
            assert_eq!(features.rows(), 32 / stride + 1);
            for (value_index, &value) in features.values().iter().enumerate() {
                let frame_index = value_index / 8 * stride + value_index % 8;
                let is_expected_bright = frame_index == 22 || (frame_index == 21 && stream_name == "flow");
                assert_eq!(
                    value > 0.5,
                    is_expected_bright,
                    "{stream_name} at frame {frame_index} with stride {stride}"
                );
            }
        }
    }
}

#[test]
fn reports_progress_and_writes_images_for_every_row() {
    drft_media::require_ffmpeg!();
    let video_factory = VideoFactory::new();
    let video_path = create_flash_video(&video_factory, 1.0, 0.2);
    let image_directory = video_factory.directory_path().join("images");
    let mut progress_reports = Vec::new();
    create_extractor(&create_recipe())
        .extract(&video_path, Some(&image_directory), &mut |completed_row_count, total_row_count| {
            progress_reports.push((completed_row_count, total_row_count))
        })
        .unwrap();
    assert_eq!(progress_reports, [(1, 2), (2, 2)]);
    assert_eq!(std::fs::read_dir(&image_directory).unwrap().count(), 6);
    assert!(std::fs::read(image_directory.join("00001-flow.png")).unwrap().starts_with(b"\x89PNG"));
}

#[test]
fn exported_clip_contains_the_requested_span() {
    drft_media::require_ffmpeg!();
    let video_factory = VideoFactory::new();
    let clip_path = video_factory.directory_path().join("-cut 1:2.mp4");
    for (file_name, ffmpeg_suffix) in [("odd.mkv", ",scale=51:37 -c:v ffv1"), ("stream.ts", " -g 60")] {
        let video_path = video_factory.create_video(
            file_name,
            &format!("{}{ffmpeg_suffix} {YUV420P_OPTIONS}", format_flash_input(24.0, 22.2)),
        );
        export_clip(&video_path, Span::new(21.5, 23.5), &clip_path).unwrap();
        assert_flash_position(&clip_path, 2.0, 0.7);
    }
    let slideshow_path = video_factory
        .create_video("slides.mp4", &format!("-f lavfi -i testsrc=s=64x48:r=0.02:d=200 {YUV420P_OPTIONS}"));
    export_clip(&slideshow_path, Span::new(85.0, 87.0), &clip_path).unwrap();
    assert_eq!(extract_video(&clip_path).unwrap().duration, 2.0);
}

#[test]
fn rejects_file_without_video_track() {
    drft_media::require_ffmpeg!();
    let video_factory = VideoFactory::new();
    let video_path = video_factory.create_video("audio.mp4", "-f lavfi -i sine=d=1:r=8000");
    let error = assert_error_contains(extract_video(&video_path), &["audio.mp4", "no video track"]);
    assert!(matches!(error, Error::Media(drft_media::Error::MissingVideoTrack { .. })));
}

#[test]
fn invalid_or_missing_file_does_not_affect_later_extraction() {
    drft_media::require_ffmpeg!();
    let video_factory = VideoFactory::new();
    let extractor = create_extractor(&create_recipe());
    let extract_file = |video_path: &Path| extractor.extract(video_path, None, &mut |_, _| {});
    let valid_video_path = create_flash_video(&video_factory, 1.0, 0.2);
    let expected = extract_file(&valid_video_path).unwrap();
    for (file_name, repeat_count) in [("invalid.mp4", 50), ("empty.mp4", 0)] {
        let video_path = video_factory.directory_path().join(file_name);
        std::fs::write(&video_path, "not a video".repeat(repeat_count)).unwrap();
        let error = assert_error_contains(extract_file(&video_path), &[file_name]);
        assert!(matches!(error, Error::Media(drft_media::Error::CorruptVideo { .. })));
    }
    let error = assert_error_contains(
        extract_file(&video_factory.directory_path().join("missing.mp4")),
        &["missing.mp4"],
    );
    assert!(matches!(error, Error::Media(drft_media::Error::ReadFailed { .. })));
    assert_eq!(extract_file(&valid_video_path).unwrap(), expected);
}

#[test]
fn rows_of_a_time_range_match_full_extraction() {
    drft_media::require_ffmpeg!();
    let video_factory = VideoFactory::new();
    let extractor = create_extractor(&create_recipe());
    let video_path = video_factory.create_video(
        "moving.mp4",
        &format!("-f lavfi -i testsrc2=s=64x48:r=25:d=12 -g 25 {YUV420P_OPTIONS}"),
    );
    let video = VideoFile::open(&video_path).unwrap();
    let extract_rows = |start_time: f64, end_time: f64| {
        extractor.rows(&video, start_time..end_time).unwrap().collect::<Result<Vec<_>>>().unwrap()
    };
    let all_rows = extract_rows(0.0, 99.0);
    assert_eq!(all_rows.len(), 24);
    assert_eq!(all_rows[15].span, Span::new(7.5, 8.0));
    assert_eq!(extract_rows(7.5, 10.0), all_rows[15..20]);
    assert_eq!(extract_rows(20.0, 30.0), []);
}

#[test]
fn only_center_framing_crops_left_and_right_edges() {
    drft_media::require_ffmpeg!();
    let video_factory = VideoFactory::new();
    let video_path = video_factory.create_video(
        "edge.mkv",
        "-f lavfi -i color=black:s=128x48:r=10:d=1,drawbox=w=16:c=white:t=fill -c:v ffv1",
    );
    let measure_brightness = |framing: Framing| {
        let extractor = create_extractor(&Recipe { framing, ..create_recipe() });
        let (_, rgb_features) =
            extractor.extract(&video_path, None, &mut |_, _| {}).unwrap().streams.remove(0);
        (rgb_features.values()[0] + 1.0) / 2.0
    };
    assert!((measure_brightness(create_recipe().framing) - 0.125).abs() < 0.01);
    assert!(measure_brightness(Framing::Centre) < 0.01);

    // A recipe stored without `framing` uses a center crop.
    let mut stored_recipe = serde_json::json!(create_recipe());
    stored_recipe.as_object_mut().unwrap().remove("framing").unwrap();
    assert_eq!(serde_json::from_value::<Recipe>(stored_recipe).unwrap().framing, Framing::Centre);
}
