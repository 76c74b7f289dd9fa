//! Finds the frame format at a given time. A stream can change its size, aspect ratio and color tags at a keyframe.

use drft_base::CancellationToken;

use crate::error::{Error, Result};
use crate::ffmpeg::{FfmpegArguments, FfmpegProcess, FfmpegVersion};
use crate::filters::format_seek_options;
use crate::probe::FrameFormat;
use crate::video_file::VideoFile;

/// The codecs whose frame format can change within a stream.
const VARIABLE_FORMAT_CODEC_NAMES: [&str; 9] =
    ["av1", "h264", "hevc", "mpeg1video", "mpeg2video", "mpeg4", "vc1", "vp8", "vp9"];
/// The duration that is searched for a keyframe if the timeline has no keyframe times.
const KEYFRAME_SEARCH_DURATION_SECONDS: f64 = 5.0;

/// The format of the source frames of one transcode.
pub(super) struct SourceFormat {
    pub frame_format: FrameFormat,
    /// Whether ffmpeg labels the frames with another sample aspect ratio, so that a filter must restore it.
    pub should_correct_aspect_ratio: bool,
}

impl SourceFormat {
    /// Returns the format at the start of `video`, without reading the file.
    pub fn from_header(video: &VideoFile) -> Self {
        Self { frame_format: video.header.frame_format.clone(), should_correct_aspect_ratio: false }
    }

    /// Returns the format at `target_time`, or the header's format if it cannot be determined.
    pub fn probe(
        video: &VideoFile,
        target_time: f64,
        cancellation_token: &CancellationToken,
    ) -> Result<Self> {
        if !VARIABLE_FORMAT_CODEC_NAMES.contains(&video.stream().codec_name.as_str()) {
            return Ok(Self::from_header(video));
        }
        match probe_keyframe_format(video, target_time, cancellation_token) {
            Ok(Some(source_format)) => Ok(source_format),
            Err(Error::Cancelled) => Err(Error::Cancelled),
            // A persistent failure recurs in the transcode, which reports it.
            Ok(None) | Err(_) => Ok(Self::from_header(video)),
        }
    }

    /// Returns the format at `target_time` for a low-latency preview. Only MPEG streams are probed, because they are the
    /// files whose sample aspect ratio changes, and the filters adapt to a change of size automatically.
    pub fn probe_for_preview(
        video: &VideoFile,
        target_time: f64,
        cancellation_token: &CancellationToken,
    ) -> Result<Self> {
        if video.header.is_mpeg_stream {
            Self::probe(video, target_time, cancellation_token)
        } else {
            Ok(Self::from_header(video))
        }
    }
}

/// Returns the format of the last keyframe before `target_time`.
///
/// Only ffprobe reports a frame's own sample aspect ratio, and only ffmpeg corrects timestamp discontinuities.
/// Therefore ffmpeg copies the packets around the keyframe to a temporary file, and ffprobe reads that file.
fn probe_keyframe_format(
    video: &VideoFile,
    target_time: f64,
    cancellation_token: &CancellationToken,
) -> Result<Option<SourceFormat>> {
    let header = &video.header;
    let Ok(temporary_directory) = tempfile::tempdir() else { return Ok(None) };
    let packets_path = temporary_directory.path().join("packets");

    // The timeline omits keyframes that follow a recorded one by less than a second.
    let keyframe_time = video.timeline.find_keyframe_time(target_time);
    let start_time = keyframe_time
        .map_or(target_time - KEYFRAME_SEARCH_DURATION_SECONDS, |keyframe_time| keyframe_time - 1.0);
    let end_time = keyframe_time.map_or(target_time, |keyframe_time| target_time.min(keyframe_time + 1.0));
    let seek_time = video.timeline.find_seek_time(target_time, header);
    let skip_duration_seconds = (start_time - seek_time).max(0.0);
    let copy_duration_seconds = end_time - seek_time - skip_duration_seconds + 0.001;

    let mut output_options = FfmpegArguments::from_options(&header.format_video_map_option());
    if skip_duration_seconds > 0.0 {
        output_options = output_options.with_options(&format!("-ss {skip_duration_seconds:.4}"));
    }
    // Unlike NUT, a transport stream has no header that overrides the frames' sample aspect ratio.
    let container_name = if header.is_mpeg_stream { "mpegts" } else { "nut" };
    let output_options = output_options
        .with_options(&format!("-t {copy_duration_seconds:.4} -c copy -f {container_name}"))
        .with_file(&packets_path)
        .with_options(&header.format_time_origin_output_options(Some(1)));
    FfmpegProcess::spawn_ffmpeg(video.path(), &format_seek_options(seek_time), &output_options)?
        .collect_output(cancellation_token)?;

    // The container is explicit, because ffprobe's format detection can fail on a copy of one keyframe.
    let probe_options = format!(
        "-f {container_name} -skip_frame nokey -show_frames {}",
        FfmpegVersion::FFPROBE_VERSION_OPTIONS
    );
    let probe_report = FfmpegProcess::run_ffprobe(&packets_path, &probe_options)?;
    let last_frame_section =
        probe_report["frames"].as_array().and_then(|frame_sections| frame_sections.last());
    let Some(mut frame_format) = last_frame_section
        .and_then(|frame_section| FrameFormat::from_report(frame_section, video.stream().rotation_degrees))
    else {
        return Ok(None);
    };

    let initial_format = &header.frame_format;
    if !header.is_mpeg_stream {
        // The copy loses the tags that only the container stores.
        frame_format.color_range = frame_format.color_range.or_else(|| initial_format.color_range.clone());
        frame_format.color_matrix = frame_format.color_matrix.or_else(|| initial_format.color_matrix.clone());
        frame_format.color_primaries =
            frame_format.color_primaries.or_else(|| initial_format.color_primaries.clone());
        frame_format.color_transfer =
            frame_format.color_transfer.or_else(|| initial_format.color_transfer.clone());
    }
    let should_correct_aspect_ratio = frame_format.sample_aspect_ratio != initial_format.sample_aspect_ratio
        && FfmpegVersion::from_report(&probe_report)
            .is_some_and(|version| version.has_sample_aspect_ratio_override());
    Ok(Some(SourceFormat { frame_format, should_correct_aspect_ratio }))
}
