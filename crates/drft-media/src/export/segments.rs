//! Encodes segments that a browser plays through Media Source Extensions.

use drft_base::CancellationToken;
use serde::Serialize;

use super::audio::select_audio_stream;
use super::color::ColorTags;
use super::conversion::OutputFormat;
use super::frame_rate::{DEFAULT_FRAME_RATE, select_output_frame_rate};
use super::source_format::SourceFormat;
use super::transcode::{TranscodeDestination, TranscodeJob};
use crate::error::{Error, Result};
use crate::video_file::VideoFile;

const SEGMENT_DURATION_SECONDS: f64 = 4.0;
/// The maximum length of a segment's shorter side, in pixels. Segments are encoded during playback.
const MAX_SHORT_SIDE_PIXELS: f64 = 720.0;
/// Without `delay_moov`, the audio encoder's priming samples delay the video by one frame.
const SEGMENT_ENCODER_OPTIONS: &str = "-c:v libx264 -preset ultrafast -profile:v baseline -crf 22 -g 15 \
    -c:a aac -ac 2 -ar 48000 -map_metadata -1 -map_chapters -1 \
    -movflags empty_moov+default_base_moof+frag_keyframe+delay_moov";

/// How a video is divided into [playback segments](VideoFile::encode_segment).
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct SegmentPlan {
    /// The total duration of the segments, in seconds.
    pub duration: f64,
    /// The number of frames per second. It is an integer, so that segments start at frame boundaries.
    #[serde(rename = "rate")]
    pub frame_rate: f64,
    /// The duration of every segment except the last, in seconds.
    #[serde(rename = "piece_seconds")]
    pub segment_duration_seconds: f64,
    /// The MIME type of the segments, with their codecs.
    #[serde(rename = "mime")]
    pub mime_type: &'static str,
    /// Messages that name the source and describe content omitted from the segments, such as an undecodable audio stream.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

impl VideoFile {
    /// Returns how the video is divided into playback segments.
    ///
    /// The first call for a file with audio runs ffmpeg, to find a decodable audio stream.
    pub fn plan_segments(&self, cancellation_token: &CancellationToken) -> Result<SegmentPlan> {
        let source_frame_rate = select_output_frame_rate(&self.header).round();
        let frame_rate =
            if (5.0..=60.0).contains(&source_frame_rate) { source_frame_rate } else { DEFAULT_FRAME_RATE };
        let audio_selection = select_audio_stream(self, cancellation_token)?;
        let mime_type = match audio_selection.stream_index {
            Some(_) => r#"video/mp4; codecs="avc1.42E01F, mp4a.40.2""#,
            None => r#"video/mp4; codecs="avc1.42E01F""#,
        };
        Ok(SegmentPlan {
            duration: self.count_frames(frame_rate) as f64 / frame_rate,
            frame_rate,
            segment_duration_seconds: SEGMENT_DURATION_SECONDS,
            mime_type,
            warnings: Vec::from_iter(audio_selection.warning_message),
        })
    }

    /// Returns the segment at `segment_index` as a fragmented MP4 file whose timestamps start at 0. It requires libx264.
    ///
    /// All segments have the same frame size and tracks. Audio that cannot be decoded is replaced with silence.
    pub fn encode_segment(
        &self,
        segment_index: u32,
        cancellation_token: &CancellationToken,
    ) -> Result<Vec<u8>> {
        let segment_plan = self.plan_segments(cancellation_token)?;
        let start_time = f64::from(segment_index) * segment_plan.segment_duration_seconds;
        if start_time >= segment_plan.duration {
            return Err(Error::TimeOutOfRange {
                path: self.path().into(),
                time_seconds: start_time,
                duration_seconds: segment_plan.duration,
            });
        }
        let duration_seconds = segment_plan.segment_duration_seconds.min(segment_plan.duration - start_time);
        let source_format =
            SourceFormat::probe_for_preview(self, start_time + duration_seconds / 2.0, cancellation_token)?;
        let video_stream = self.stream();
        let output_height =
            (video_stream.height as f64).min(MAX_SHORT_SIDE_PIXELS / video_stream.aspect_ratio.min(1.0));
        // Not every browser supports the full-range flag.
        let color_tags =
            ColorTags { is_full_range: false, ..ColorTags::from_source(&source_format.frame_format) };
        let transcode_job = TranscodeJob {
            video: self,
            frame_rate: segment_plan.frame_rate,
            first_frame_index: (start_time * segment_plan.frame_rate) as usize,
            duration_seconds,
            source_format,
            output_format: OutputFormat::from_height(output_height, video_stream.aspect_ratio, color_tags),
            audio_stream_index: select_audio_stream(self, cancellation_token)?.stream_index,
            encoder_options: SEGMENT_ENCODER_OPTIONS.to_owned(),
            destination: TranscodeDestination::Segment,
        };
        Ok(transcode_job.run(cancellation_token)?.mp4_bytes)
    }
}
