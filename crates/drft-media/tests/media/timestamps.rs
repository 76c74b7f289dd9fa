//! A synthetic video whose frames encode their own indices is stored in each format of `ENCODER_OPTIONS_BY_FILE_NAME`,
//! then truncated and corrupted. Samples and clips must contain the frames at their timestamps, or fail with an
//! error that names the file.

use std::path::{Path, PathBuf};

use drft_media::{Result, Sample, Sampler, VideoFile, require_ffmpeg};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::support::{FixtureDirectory, edit_file, has_encoder};

const SOURCE_FRAME_RATE: f64 = 25.0;
const FRAME_SIDE_LENGTH: usize = 64;
const KEYFRAME_INTERVAL_FRAMES: usize = 30;
/// File names with their encoder options.
const ENCODER_OPTIONS_BY_FILE_NAME: &[(&str, &str)] = &[
    ("a.mp4", "libx264 -movflags +faststart"),
    ("fragmented.mp4", "libx264 -movflags frag_keyframe+empty_moov"),
    ("a.mov", "mjpeg"),
    ("a.mkv", "libx264"),
    ("a.ts", "libx264"),
    ("a.m2ts", "mpeg2video -bf 2"),
    ("a.mpg", "mpeg2video"),
    ("b.mpg", "mpeg2video -bf 2"),
    ("a.avi", "libx264"),
    ("b.avi", "mpeg4 -bf 1"),
    ("a.flv", "libx264"),
    ("a.webm", "libvpx"),
    ("a.h264", "libx264"),
];

/// The frame index that a sample's span implies, and the index that its pixels encode.
#[derive(Debug)]
struct FrameIndexComparison {
    expected_index: usize,
    /// `None` if the frame is corrupted.
    actual_index: Option<usize>,
}

impl FrameIndexComparison {
    fn is_within_one_frame(&self) -> bool {
        self.actual_index.is_some_and(|actual_index| actual_index.abs_diff(self.expected_index) <= 1)
    }
}

/// Creates a video in which eight bars encode the bits of the frame index, above eight complementary bars.
fn create_counter_video(
    fixture_directory: &FixtureDirectory,
    file_name: &str,
    encoder_options: &str,
) -> PathBuf {
    let bar_filter = "geq=lum='16+219*mod(floor(N/pow(2,floor(X/16)))+floor(Y/16),2)':cb=128:cr=128";
    let input_options =
        format!("-f lavfi -i color=s=128x32:r={SOURCE_FRAME_RATE}:d=9,format=yuv420p,{bar_filter}");
    fixture_directory.create_video(
        file_name,
        &format!(
            "{input_options} -g {KEYFRAME_INTERVAL_FRAMES} -sc_threshold 0 -c:v {encoder_options} -b:v 400k"
        ),
    )
}

fn decode_frame_index(sample: &Sample) -> Option<usize> {
    let is_white = |bit_index: usize, y: usize| {
        sample.pixels
            [3 * (y * FRAME_SIDE_LENGTH + bit_index * FRAME_SIDE_LENGTH / 8 + FRAME_SIDE_LENGTH / 16)]
            > 128
    };
    let decode_bit = |bit_index: usize| {
        let is_set = is_white(bit_index, FRAME_SIDE_LENGTH / 4);
        (is_set != is_white(bit_index, 3 * FRAME_SIDE_LENGTH / 4)).then_some(usize::from(is_set) << bit_index)
    };
    (0..8).map(decode_bit).sum()
}

fn compare_sampled_frame_indices(video_path: &Path) -> Result<Vec<FrameIndexComparison>> {
    let video = VideoFile::open(video_path)?;
    let mut comparisons = Vec::new();
    for sample in Sampler::new(&video, FRAME_SIDE_LENGTH, 0.0)? {
        let sample = sample?;
        let start_frame_index = (sample.span.start * SOURCE_FRAME_RATE).round() as usize;
        let end_frame_index = (sample.span.end * SOURCE_FRAME_RATE).round() as usize;
        comparisons.push(FrameIndexComparison {
            expected_index: (start_frame_index + end_frame_index) / 2,
            actual_index: decode_frame_index(&sample),
        });
    }
    Ok(comparisons)
}

/// Zeroes 24 bytes at `corruption_fraction` of the file's length, and truncates it at `truncation_fraction`.
fn corrupt_file(video_path: &Path, corruption_fraction: Option<f64>, truncation_fraction: Option<f64>) {
    edit_file(video_path, |mut file_bytes| {
        let file_length = file_bytes.len() as f64;
        if let Some(length_fraction) = corruption_fraction {
            file_bytes[(length_fraction * file_length) as usize..][..24].fill(0);
        }
        if let Some(length_fraction) = truncation_fraction {
            file_bytes.truncate((length_fraction * file_length) as usize);
        }
        file_bytes
    });
}

#[test]
fn samples_and_clips_are_accurate_to_one_frame() {
    require_ffmpeg!();
    let proptest_config = ProptestConfig {
        cases: 36,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 0,
        ..ProptestConfig::default()
    };
    let strategy = (
        select(ENCODER_OPTIONS_BY_FILE_NAME),
        prop::option::of(0.6..1.0f64),
        prop::option::of(0.55..0.9f64),
        0..50usize,
    );
    let mut runner = proptest::test_runner::TestRunner::new(proptest_config);
    let test_result = runner.run(
        &strategy,
        |((file_name, encoder_options), truncation_fraction, corruption_fraction, clip_frame_offset)| {
            // libvpx is an optional component of ffmpeg.
            if encoder_options == "libvpx" && !has_encoder(encoder_options) {
                return Ok(());
            }
            // A raw stream has no timestamps with which to recover from corruption.
            let corruption_fraction = corruption_fraction.filter(|_| file_name != "a.h264");
            let is_truncated = truncation_fraction.is_some();
            let is_corrupted = corruption_fraction.is_some();
            let has_corruption = is_truncated || is_corrupted;
            let fixture_directory = FixtureDirectory::new();
            let video_path = create_counter_video(&fixture_directory, file_name, encoder_options);
            corrupt_file(&video_path, corruption_fraction, truncation_fraction);

            let comparisons = match compare_sampled_frame_indices(&video_path) {
                Ok(comparisons) => comparisons,
                Err(error) => {
                    prop_assert!(
                        has_corruption && error.to_string().contains(file_name),
                        "unexpected error: {}",
                        error
                    );
                    return Ok(());
                }
            };
            // Truncation among reordered frames can remove the frame of the last sample.
            let mismatched_indices: Vec<usize> = comparisons[..comparisons.len() - usize::from(is_truncated)]
                .iter()
                .filter(|comparison| !comparison.is_within_one_frame())
                .map(|comparison| comparison.expected_index)
                .collect();
            if let (Some(first_mismatch_index), Some(last_mismatch_index)) =
                (mismatched_indices.first(), mismatched_indices.last())
            {
                // Corruption affects the frames up to the next keyframe.
                prop_assert!(
                    is_corrupted && last_mismatch_index - first_mismatch_index < 2 * KEYFRAME_INTERVAL_FRAMES,
                    "frame indices differ by more than 1: {:?}",
                    comparisons
                );
            }
            let duration_seconds = VideoFile::open(&video_path).unwrap().duration();
            prop_assert!(
                has_corruption || (duration_seconds - 9.0).abs() < 1.5 / SOURCE_FRAME_RATE,
                "the duration is {} s, expected 9 s",
                duration_seconds
            );

            // The clip starts at frame 150 or later, which requires a seek. In a corrupt file it precedes the corruption.
            let first_frame_index =
                if has_corruption { clip_frame_offset / 2 } else { 150 + clip_frame_offset };
            let start_time = first_frame_index as f64 / SOURCE_FRAME_RATE;
            let clip_path =
                fixture_directory.create_clip(&video_path, start_time, start_time + 5.0 / SOURCE_FRAME_RATE);
            let actual_index = compare_sampled_frame_indices(&clip_path).unwrap()[0].actual_index;
            let midpoint_comparison =
                FrameIndexComparison { expected_index: first_frame_index + 2, actual_index };
            prop_assert!(
                midpoint_comparison.is_within_one_frame(),
                "the frame index at the clip's midpoint differs by more than 1: {:?}",
                midpoint_comparison
            );
            Ok(())
        },
    );
    test_result.unwrap();
}
