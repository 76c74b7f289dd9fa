//! Exports a span of a video as an MP4 file.

use std::fs::File;
use std::io;
use std::path::Path;

use drft_base::{CancellationToken, Span, get_parent_directory, rename_with_retry, sync_file};

use super::audio::select_audio_stream;
use super::conversion::OutputFormat;
use super::frame_rate::select_output_frame_rate;
use super::source_format::SourceFormat;
use super::timecode::advance_timecode;
use super::transcode::{TranscodeDestination, TranscodeJob, create_temporary_directory};
use crate::error::{Error, Result};
use crate::video_file::VideoFile;

const MIN_CLIP_DURATION_SECONDS: f64 = 0.1;
/// The source's chapters and stream timecode are removed, because they refer to the start of the source.
const CLIP_ENCODER_OPTIONS: &str = "-c:v libx264 -c:a aac -map_chapters -1 -metadata:s:v timecode=";

/// The result of a successful clip export.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct ClipReport {
    /// Messages that name the source and describe content omitted from the clip, such as an undecodable audio stream.
    pub warnings: Vec<String>,
}

/// Opens the video at `video_path` and calls [`VideoFile::export_clip`].
pub fn export_clip(video_path: &Path, span: Span, output_path: &Path) -> Result<ClipReport> {
    VideoFile::open(video_path)?.export_clip(span, output_path, &CancellationToken::default())
}

impl VideoFile {
    /// Writes `span` to `output_path` as an MP4 file with H.264 video and AAC audio. It requires libx264.
    ///
    /// The clip preserves the source's frame rate and timecode, and the frame size, sample aspect ratio and color tags at
    /// its midpoint. Interlaced video is deinterlaced, and HDR video is tone-mapped. The audio is that of the first
    /// decodable stream. The write is atomic: after a failure, `output_path` is unchanged.
    pub fn export_clip(
        &self,
        span: Span,
        output_path: &Path,
        cancellation_token: &CancellationToken,
    ) -> Result<ClipReport> {
        if span.start > self.duration() {
            return Err(Error::TimeOutOfRange {
                path: self.path().into(),
                time_seconds: span.start,
                duration_seconds: self.duration(),
            });
        }
        let frame_rate = select_output_frame_rate(&self.header);
        let total_frame_count = self.count_frames(frame_rate);
        let min_frame_count =
            ((MIN_CLIP_DURATION_SECONDS * frame_rate).round() as usize).clamp(1, total_frame_count);
        let first_frame_index =
            ((span.start * frame_rate).round() as usize).min(total_frame_count - min_frame_count);
        let frame_count = ((span.length() * frame_rate).round() as usize)
            .clamp(min_frame_count, total_frame_count - first_frame_index);
        let midpoint_time = (first_frame_index + frame_count / 2) as f64 / frame_rate;

        let temporary_directory = create_temporary_directory(get_parent_directory(output_path), output_path)?;
        let temporary_path = temporary_directory.path().join("clip.mp4");
        let audio_selection = select_audio_stream(self, cancellation_token)?;
        let source_format = SourceFormat::probe(self, midpoint_time, cancellation_token)?;
        // An empty value removes the timecode that ffmpeg would copy from the source.
        let timecode = self.compute_timecode(first_frame_index, frame_rate).unwrap_or_default();
        let transcode_job = TranscodeJob {
            video: self,
            frame_rate,
            first_frame_index,
            duration_seconds: frame_count as f64 / frame_rate,
            output_format: OutputFormat::from_source(&source_format),
            source_format,
            audio_stream_index: audio_selection.stream_index,
            encoder_options: format!("{CLIP_ENCODER_OPTIONS} -metadata timecode={timecode}"),
            destination: TranscodeDestination::Clip { temporary_path: &temporary_path, output_path },
        };
        let transcode_output = transcode_job.run(cancellation_token)?;

        // ffmpeg succeeds even if it decodes no frame.
        Self::open(&temporary_path).map_err(|error| match error.video_path() {
            Some(_) => Error::FrameUnavailable { path: self.path().into(), time_seconds: span.start },
            None => error,
        })?;
        persist_file(&temporary_path, output_path)
            .map_err(|cause| Error::from_write_error(output_path, cause))?;

        let mut warnings = Vec::from_iter(audio_selection.warning_message);
        if transcode_output.has_audio_decoding_failed {
            let displayed_path = self.path().display();
            warnings.push(format!(
                "{displayed_path}: the audio from {span} cannot be decoded; the clip has no audio"
            ));
        }
        Ok(ClipReport { warnings })
    }

    /// Returns the timecode of the frame at `frame_index`, or `None` if the video has no valid timecode.
    fn compute_timecode(&self, frame_index: usize, frame_rate: f64) -> Option<String> {
        let video_start_frame_index = (self.header.first_frame_time * frame_rate).round() as u64;
        let frame_offset = (frame_index as u64).saturating_sub(video_start_frame_index);
        advance_timecode(self.header.timecode.as_deref()?, frame_offset, frame_rate)
    }
}

/// Flushes `temporary_path` to storage and renames it to `output_path`.
fn persist_file(temporary_path: &Path, output_path: &Path) -> io::Result<()> {
    sync_file(&File::options().write(true).open(temporary_path)?)?;
    rename_with_retry(temporary_path, output_path)
}
