//! Creates and inspects synthetic videos.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use drft_base::{CancellationToken, Span};
use drft_media::{FrameDecoder, FrameGeometry, Result, Sample, Sampler, VideoFile, export_clip};
use serde_json::Value;
use tempfile::TempDir;

pub const H264_OPTIONS: &str = "-c:v libx264 -pix_fmt yuv420p";
/// The width and height of decoded frames, in pixels.
pub const FRAME_SIDE_LENGTH: usize = 32;
const FLASH_FRAME_RATE: f64 = 20.0;

/// A temporary directory for test videos.
pub struct FixtureDirectory(TempDir);

impl FixtureDirectory {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// Runs ffmpeg in this directory with `ffmpeg_options`, split at whitespace, to create the file `file_name`.
    #[track_caller]
    pub fn create_video(&self, file_name: &str, ffmpeg_options: &str) -> PathBuf {
        let output = Command::new("ffmpeg")
            .current_dir(self.path())
            .args(["-nostdin", "-loglevel", "error", "-y"])
            .args(ffmpeg_options.split_whitespace())
            .arg(file_name)
            .output()
            .unwrap();
        assert!(
            output.status.success(),
            "ffmpeg failed to create {file_name}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        self.path().join(file_name)
    }

    /// Creates the file `file_name` by concatenating the bytes of one ffmpeg output for each of `recording_options`.
    pub fn concatenate_videos(&self, file_name: &str, recording_options: [String; 2]) -> PathBuf {
        let recording_bytes = recording_options
            .map(|ffmpeg_options| fs::read(self.create_video(file_name, &ffmpeg_options)).unwrap());
        let video_path = self.path().join(file_name);
        fs::write(&video_path, recording_bytes.concat()).unwrap();
        video_path
    }

    /// Exports `video_path` from `start_time` to `end_time` seconds, and returns the clip's path.
    pub fn create_clip(&self, video_path: &Path, start_time: f64, end_time: f64) -> PathBuf {
        let clip_path = self.path().join("clip.mp4");
        export_clip(video_path, Span::new(start_time, end_time), &clip_path).unwrap();
        clip_path
    }

    /// Writes the playback segment of `video_path` at `segment_index` to a file, and returns its path.
    pub fn create_segment(&self, video_path: &Path, segment_index: u32) -> PathBuf {
        let segment_path = self.path().join("segment.mp4");
        let file_bytes = VideoFile::open(video_path)
            .unwrap()
            .encode_segment(segment_index, &CancellationToken::default())
            .unwrap();
        fs::write(&segment_path, file_bytes).unwrap();
        segment_path
    }

    /// Writes the thumbnail of `video_path` at `thumbnail_time` to a file, and returns its path.
    pub fn create_thumbnail(&self, video_path: &Path, thumbnail_time: f64) -> PathBuf {
        let thumbnail_path = self.path().join("thumbnail.jpg");
        let file_bytes = VideoFile::open(video_path)
            .unwrap()
            .render_thumbnail(thumbnail_time, 36, &CancellationToken::default())
            .unwrap();
        fs::write(&thumbnail_path, file_bytes).unwrap();
        thumbnail_path
    }
}

/// Returns the input options of a black video of `duration_seconds` that is white for 0.1 s from `flash_time`.
/// More filters can be appended after a comma.
pub fn format_flash_input_options(duration_seconds: f64, flash_time: f64) -> String {
    let flash_filter =
        format!("drawbox=c=white:t=fill:enable='between(t,{},{})'", flash_time - 0.01, flash_time + 0.09);
    format!(
        "-f lavfi -i color=black:s=64x48:r={FLASH_FRAME_RATE}:d={duration_seconds},format=rgb24,{flash_filter}"
    )
}

/// Asserts that `video_path` has a duration of `expected_duration_seconds` and that its first white frame is at `expected_flash_time`.
#[track_caller]
pub fn assert_flash_timing(video_path: &Path, expected_duration_seconds: f64, expected_flash_time: f64) {
    let duration_seconds = VideoFile::open(video_path).unwrap().duration();
    assert!(
        (duration_seconds - expected_duration_seconds).abs() < 0.06,
        "{video_path:?} has a duration of {duration_seconds} s, expected {expected_duration_seconds} s"
    );
    let flash_frame_index =
        decode_frames(video_path, FLASH_FRAME_RATE).iter().position(|pixels| pixels[1] > 128);
    assert_eq!(
        flash_frame_index,
        Some((expected_flash_time * FLASH_FRAME_RATE).round() as usize),
        "index of the first white frame in {video_path:?}"
    );
}

/// Returns the option that preserves a variable frame rate. ffmpeg 5.1 renamed it, and later removed the old name.
pub fn select_passthrough_option() -> &'static str {
    let help_output = Command::new("ffmpeg").args(["-h", "long"]).output().unwrap().stdout;
    let has_fps_mode = String::from_utf8_lossy(&help_output).contains("-fps_mode");
    if has_fps_mode { "-fps_mode passthrough" } else { "-vsync passthrough" }
}

pub fn has_encoder(encoder_name: &str) -> bool {
    let encoder_listing = Command::new("ffmpeg").arg("-encoders").output().unwrap().stdout;
    String::from_utf8_lossy(&encoder_listing)
        .split_whitespace()
        .any(|listing_token| listing_token == encoder_name)
}

pub fn decode_frames(video_path: &Path, frame_rate: f64) -> Vec<Vec<u8>> {
    let video = VideoFile::open(video_path).unwrap();
    let decoder =
        FrameDecoder::open(&video, frame_rate, 0, FrameGeometry::from_side_length(FRAME_SIDE_LENGTH))
            .unwrap();
    decoder.map(|frame| frame.unwrap().pixels).collect()
}

pub fn collect_samples(video_path: &Path, start_time: f64) -> Vec<Sample> {
    let video = VideoFile::open(video_path).unwrap();
    let sampler = Sampler::new(&video, FRAME_SIDE_LENGTH, start_time).unwrap();
    sampler.collect::<Result<_>>().unwrap()
}

/// Returns ffprobe's description of each stream of `video_path`.
pub fn probe_streams(video_path: &Path) -> Vec<Value> {
    let output =
        Command::new("ffprobe").args(["-show_streams", "-of", "json"]).arg(video_path).output().unwrap();
    let probe_report: Value = serde_json::from_slice(&output.stdout).unwrap();
    probe_report["streams"].as_array().unwrap().clone()
}

/// Runs ffmpeg on `media_path` with `output_options`, and returns its standard output.
pub fn decode_raw_bytes(media_path: &Path, output_options: &str) -> Vec<u8> {
    let mut command = Command::new("ffmpeg");
    command.args(["-nostdin", "-i"]).arg(media_path).args(output_options.split_whitespace()).arg("-");
    command.output().unwrap().stdout
}

/// Replaces the content of `path` with the result of `transform_bytes`.
pub fn edit_file(path: &Path, transform_bytes: impl FnOnce(Vec<u8>) -> Vec<u8>) {
    let file_bytes = transform_bytes(fs::read(path).unwrap());
    fs::write(path, file_bytes).unwrap();
}
