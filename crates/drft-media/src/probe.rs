//! Reads a file's header with ffprobe, and selects the video and audio streams to decode.

use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::error::{Error, Result};
use crate::ffmpeg::{FfmpegProcess, FfmpegVersion};

/// Plain-text formats that ffmpeg renders as video.
const TEXT_FORMAT_NAMES: [&str; 5] = ["tty", "bin", "xbin", "adf", "idf"];

/// The properties of a video stream.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct VideoStream {
    /// The zero-based index among all streams of the file.
    pub index: u64,
    /// ffmpeg's name for the codec.
    #[serde(rename = "codec")]
    pub codec_name: String,
    /// The width in pixels, after rotation.
    pub width: u64,
    /// The height in pixels, after rotation.
    pub height: u64,
    /// The display aspect ratio (width / height), which accounts for non-square pixels.
    #[serde(rename = "aspect")]
    pub aspect_ratio: f64,
    /// The average number of frames per second, or 0 if the header does not state it.
    #[serde(rename = "rate")]
    pub frame_rate: f64,
    /// The rotation, in degrees, that is applied for display.
    #[serde(rename = "rotation")]
    pub rotation_degrees: i64,
    /// The transfer function, if the stream has a high dynamic range.
    #[serde(rename = "hdr")]
    pub hdr_transfer: Option<HdrTransfer>,
}

/// The transfer functions of ITU-R BT.2100.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum HdrTransfer {
    /// Perceptual quantizer.
    Pq,
    /// Hybrid log-gamma.
    Hlg,
}

/// The size and color properties of decoded frames. Strings are ffprobe's names, and `None` means untagged.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct FrameFormat {
    /// The width in pixels, after rotation.
    pub width: u64,
    /// The height in pixels, after rotation.
    pub height: u64,
    /// The width of a pixel divided by its height, after rotation.
    pub sample_aspect_ratio: f64,
    pub pixel_format: Option<String>,
    pub color_range: Option<String>,
    pub color_matrix: Option<String>,
    pub color_primaries: Option<String>,
    pub color_transfer: Option<String>,
}

/// The header of a video file. The index stores its serialized form.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct VideoHeader {
    #[serde(rename = "track")]
    pub video_stream: VideoStream,
    /// The indices of the audio streams that have a sample rate and channels, with the default stream first.
    #[serde(rename = "sound")]
    pub audio_stream_indices: Vec<u64>,
    /// Whether the file declares any audio stream, even an empty or unrecognized one.
    pub has_audio: bool,
    /// The declared duration in seconds, which can be inaccurate.
    #[serde(rename = "duration")]
    pub declared_duration_seconds: Option<f64>,
    /// Whether this is an MPEG transport or program stream, which has no index and can have timestamp jumps.
    #[serde(rename = "is_stream")]
    pub is_mpeg_stream: bool,
    /// Whether a seek to any time reaches a keyframe before that time.
    #[serde(rename = "has_index")]
    pub has_seek_index: bool,
    /// The number of frames by which decoded timestamps are delayed, in a container with only decoding timestamps.
    #[serde(rename = "delay")]
    pub reorder_delay_frame_count: f64,
    /// The format at the start of the video stream.
    pub frame_format: FrameFormat,
    /// ffprobe's `r_frame_rate`: the lowest rate that represents all timestamps, or 0 if it is unknown.
    pub base_frame_rate: f64,
    /// The SMPTE timecode of the first frame.
    pub timecode: Option<String>,
    /// The time of the first frame in seconds. It is positive if the audio starts earlier.
    pub first_frame_time: f64,
}

impl VideoHeader {
    /// Runs ffprobe on the file at `path`, and parses its report.
    pub fn probe(path: &Path) -> Result<Self> {
        let probe_options = format!("-show_streams -show_format {}", FfmpegVersion::FFPROBE_VERSION_OPTIONS);
        let probe_report = FfmpegProcess::run_ffprobe(path, &probe_options)?;
        if let Some(version) = FfmpegVersion::from_report(&probe_report) {
            version.check_minimum_version()?;
        }
        let format_section = &probe_report["format"];
        let format_name = format_section["format_name"].as_str().unwrap_or_default();
        let stream_sections = probe_report["streams"].as_array().map(Vec::as_slice).unwrap_or_default();

        let video_section = select_video_stream(stream_sections)
            .filter(|_| !TEXT_FORMAT_NAMES.contains(&format_name))
            .ok_or_else(|| Error::MissingVideoTrack { path: path.into() })?;
        let video_stream = VideoStream::from_report(video_section);
        let frame_format = FrameFormat::from_report(video_section, parse_rotation_degrees(video_section));
        let (Some(video_stream), Some(frame_format)) = (video_stream, frame_format) else {
            let diagnostic_message = "the video stream has no frames".into();
            return Err(Error::CorruptVideo { path: path.into(), diagnostic_message });
        };

        let reorder_delay_frame_count =
            parse_positive_number(&video_section["has_b_frames"]).filter(|_| format_name == "avi");
        let timecode =
            [video_section, format_section].into_iter().chain(stream_sections).find_map(|section| {
                section["tags"]["timecode"].as_str().or(section["tags"]["TIMECODE"].as_str())
            });
        let parse_start_time = |section: &Value| parse_positive_number(&section["start_time"]).unwrap_or(0.0);
        Ok(Self {
            video_stream,
            audio_stream_indices: list_audio_stream_indices(stream_sections),
            has_audio: stream_sections.iter().any(|stream_section| stream_section["codec_type"] == "audio"),
            declared_duration_seconds: parse_positive_number(&format_section["duration"]),
            is_mpeg_stream: ["mpegts", "mpeg"].contains(&format_name),
            has_seek_index: format_name.starts_with("mov,") || format_name.starts_with("matroska,"),
            reorder_delay_frame_count: reorder_delay_frame_count.unwrap_or(0.0),
            frame_format,
            base_frame_rate: parse_positive_number(&video_section["r_frame_rate"]).unwrap_or(0.0),
            timecode: timecode.map(String::from),
            first_frame_time: (parse_start_time(video_section) - parse_start_time(format_section)).max(0.0),
        })
    }

    /// Returns the ffmpeg option that selects the video stream for an output.
    pub fn format_video_map_option(&self) -> String {
        format!("-map 0:{}", self.video_stream.index)
    }

    /// Returns the options of a null output that keeps the time origin independent of the other outputs.
    ///
    /// ffmpeg starts the timestamps of an MPEG stream at the earliest stream that any output selects, so this output
    /// selects them all. It ends after `max_duration_seconds`, if given. The result is empty for files that do not need it.
    pub fn format_time_origin_output_options(&self, max_duration_seconds: Option<u32>) -> String {
        if !self.is_mpeg_stream || self.audio_stream_indices.is_empty() {
            return String::new();
        }
        let mut output_options = vec![self.format_video_map_option()];
        output_options
            .extend(self.audio_stream_indices.iter().map(|stream_index| format!("-map 0:{stream_index}")));
        output_options.extend(max_duration_seconds.map(|duration_seconds| format!("-t {duration_seconds}")));
        output_options.push("-c copy -f null -".into());
        output_options.join(" ")
    }
}

impl VideoStream {
    fn from_report(stream_section: &Value) -> Option<Self> {
        let mut width = parse_positive_number(&stream_section["width"])?;
        let mut height = parse_positive_number(&stream_section["height"])?;
        let mut aspect_ratio =
            width * parse_positive_number(&stream_section["sample_aspect_ratio"]).unwrap_or(1.0) / height;
        let rotation_degrees = parse_rotation_degrees(stream_section);
        if is_transposed(rotation_degrees) {
            std::mem::swap(&mut width, &mut height);
            aspect_ratio = aspect_ratio.recip();
        }
        let frame_rate = parse_positive_number(&stream_section["avg_frame_rate"])
            .or(parse_positive_number(&stream_section["r_frame_rate"]));
        Some(Self {
            index: stream_section["index"].as_u64()?,
            codec_name: stream_section["codec_name"].as_str().unwrap_or("unknown").into(),
            width: width as u64,
            height: height as u64,
            aspect_ratio,
            frame_rate: frame_rate.unwrap_or(0.0),
            rotation_degrees,
            hdr_transfer: stream_section["color_transfer"].as_str().and_then(HdrTransfer::from_name),
        })
    }
}

impl HdrTransfer {
    /// Parses ffprobe's name of a transfer function. Returns `None` for standard dynamic range.
    pub(crate) fn from_name(transfer_name: &str) -> Option<Self> {
        match transfer_name {
            "smpte2084" => Some(Self::Pq),
            "arib-std-b67" => Some(Self::Hlg),
            _ => None,
        }
    }
}

impl FrameFormat {
    /// Parses a stream or frame `section` of ffprobe's report, for a stream that is rotated by `rotation_degrees`.
    pub fn from_report(section: &Value, rotation_degrees: i64) -> Option<Self> {
        let parse_tag = |tag_key: &str| {
            let tag_value = section[tag_key].as_str()?;
            (!["unknown", "unspecified", "reserved"].contains(&tag_value)).then(|| tag_value.to_owned())
        };
        let mut width = parse_positive_number(&section["width"])? as u64;
        let mut height = parse_positive_number(&section["height"])? as u64;
        let mut sample_aspect_ratio = parse_positive_number(&section["sample_aspect_ratio"]).unwrap_or(1.0);
        if is_transposed(rotation_degrees) {
            std::mem::swap(&mut width, &mut height);
            sample_aspect_ratio = sample_aspect_ratio.recip();
        }
        Some(Self {
            width,
            height,
            sample_aspect_ratio,
            pixel_format: parse_tag("pix_fmt"),
            color_range: parse_tag("color_range"),
            color_matrix: parse_tag("color_space"),
            color_primaries: parse_tag("color_primaries"),
            color_transfer: parse_tag("color_transfer"),
        })
    }
}

/// Selects the video stream to play. Skips cover art, and prefers multi-frame streams and then the default stream.
fn select_video_stream(stream_sections: &[Value]) -> Option<&Value> {
    stream_sections
        .iter()
        .filter(|stream_section| stream_section["codec_type"] == "video")
        .filter(|stream_section| {
            !has_disposition(stream_section, "attached_pic")
                && !has_disposition(stream_section, "timed_thumbnails")
        })
        .min_by_key(|stream_section| {
            let is_empty = parse_positive_number(&stream_section["width"]).is_none();
            (is_empty, is_still_image(stream_section), !has_disposition(stream_section, "default"))
        })
}

/// Returns the indices of the audio streams that have a sample rate and channels, with the default stream first.
fn list_audio_stream_indices(stream_sections: &[Value]) -> Vec<u64> {
    let mut audio_sections: Vec<&Value> = stream_sections
        .iter()
        .filter(|stream_section| stream_section["codec_type"] == "audio")
        .filter(|stream_section| parse_positive_number(&stream_section["sample_rate"]).is_some())
        .filter(|stream_section| parse_positive_number(&stream_section["channels"]).is_some())
        .collect();
    audio_sections.sort_by_key(|stream_section| !has_disposition(stream_section, "default"));
    audio_sections.into_iter().filter_map(|stream_section| stream_section["index"].as_u64()).collect()
}

fn has_disposition(stream_section: &Value, disposition_name: &str) -> bool {
    stream_section["disposition"][disposition_name] == 1
}

/// Returns whether `stream_section` holds a single image, such as cover art that is stored as an ordinary video stream.
fn is_still_image(stream_section: &Value) -> bool {
    // Matroska stores the duration of a stream only as a tag, in the form HH:MM:SS.
    let is_under_half_second =
        stream_section["tags"]["DURATION"].as_str().is_some_and(|duration_text| duration_text < "00:00:00.5");
    is_under_half_second
        || parse_positive_number(&stream_section["nb_frames"]) == Some(1.0)
        || has_disposition(stream_section, "still_image")
}

/// Returns the display rotation of `stream_section`, in degrees from 0 to 359.
fn parse_rotation_degrees(stream_section: &Value) -> i64 {
    let mut side_data_entries = stream_section["side_data_list"].as_array().into_iter().flatten();
    side_data_entries
        .find_map(|side_data_entry| side_data_entry["rotation"].as_i64())
        .unwrap_or(0)
        .rem_euclid(360)
}

fn is_transposed(rotation_degrees: i64) -> bool {
    rotation_degrees % 180 == 90
}

/// Parses a positive, finite number. ffprobe writes a JSON number, a decimal string, or a ratio with `/` or `:`.
fn parse_positive_number(json_value: &Value) -> Option<f64> {
    let parse_number_text = |number_text: &str| match number_text.split_once(['/', ':']) {
        Some((numerator, denominator)) => {
            Some(numerator.parse::<f64>().ok()? / denominator.parse::<f64>().ok()?)
        }
        None => number_text.parse().ok(),
    };
    json_value
        .as_f64()
        .or_else(|| parse_number_text(json_value.as_str()?))
        .filter(|number| number.is_finite() && *number > 0.0)
}
