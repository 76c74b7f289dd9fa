//! Transcodes a time range of a video, with its audio, to MP4.

use std::path::Path;

use drft_base::{CancellationToken, TEMPORARY_FILE_PREFIX, get_parent_directory};
use tempfile::TempDir;

use super::conversion::OutputFormat;
use super::source_format::SourceFormat;
use crate::error::{Error, Result};
use crate::ffmpeg::{FfmpegArguments, FfmpegProcess};
use crate::filters::SeekPlan;
use crate::video_file::VideoFile;

/// Repeats the last frame, which a video can display for longer than its packet's duration.
const REPEAT_LAST_FRAME_FILTER: &str = "tpad=stop=-1:stop_mode=clone";
/// Fills gaps in the audio with silence, which keeps it synchronized with the video.
const FILL_GAPS_FILTER: &str = "aresample=async=1:first_pts=0";
const SILENT_AUDIO_OPTIONS: &str = "-filter_complex anullsrc=r=48000:cl=stereo[silence] -map [silence]";

/// The destination of a transcode's MP4 data.
#[derive(Clone, Copy)]
pub(super) enum TranscodeDestination<'a> {
    /// A playback segment, returned in memory. Its audio track must be present and have the duration of its video.
    Segment,
    /// A clip, written to `temporary_path`. Write errors name `output_path`.
    Clip { temporary_path: &'a Path, output_path: &'a Path },
}

/// The source of the audio in one run of ffmpeg.
#[derive(Clone, Copy)]
enum AudioInput<'a> {
    /// The video's stream with this index. The run fails if the stream's format changes.
    Stream(u64),
    /// A file that [`TranscodeJob::spawn_audio_extraction`] wrote.
    File(&'a Path),
    Silence,
    None,
}

pub(super) struct TranscodeOutput {
    /// The MP4 data of a segment. It is empty for a clip.
    pub mp4_bytes: Vec<u8>,
    /// Whether the selected audio stream failed to decode in this time range.
    pub has_audio_decoding_failed: bool,
}

/// The parameters of one transcode.
pub(super) struct TranscodeJob<'a> {
    pub video: &'a VideoFile,
    pub frame_rate: f64,
    /// The index of the first frame, at `frame_rate`.
    pub first_frame_index: usize,
    /// The duration of the output, in seconds.
    pub duration_seconds: f64,
    pub source_format: SourceFormat,
    pub output_format: OutputFormat,
    pub audio_stream_index: Option<u64>,
    /// The options of the encoders and the muxer.
    pub encoder_options: String,
    pub destination: TranscodeDestination<'a>,
}

impl TranscodeJob<'_> {
    /// Runs the transcode. An audio decoding error is not fatal.
    pub fn run(&self, cancellation_token: &CancellationToken) -> Result<TranscodeOutput> {
        let Some(stream_index) = self.audio_stream_index else {
            let mp4_bytes = self.encode_mp4(AudioInput::None, cancellation_token)?;
            return Ok(TranscodeOutput { mp4_bytes, has_audio_decoding_failed: false });
        };
        let encoding_result = match self.encode_mp4(AudioInput::Stream(stream_index), cancellation_token) {
            Err(Error::EncodingFailed { .. }) => {
                self.encode_mp4_with_extracted_audio(stream_index, cancellation_token)
            }
            encoding_result => encoding_result,
        };
        match encoding_result {
            Ok(mp4_bytes) => Ok(TranscodeOutput { mp4_bytes, has_audio_decoding_failed: false }),
            Err(Error::EncodingFailed { .. }) => {
                let audio_input = if self.is_segment() { AudioInput::Silence } else { AudioInput::None };
                Ok(TranscodeOutput {
                    mp4_bytes: self.encode_mp4(audio_input, cancellation_token)?,
                    has_audio_decoding_failed: true,
                })
            }
            Err(error) => Err(error),
        }
    }

    fn is_segment(&self) -> bool {
        matches!(self.destination, TranscodeDestination::Segment)
    }

    fn plan_seek(&self) -> SeekPlan {
        SeekPlan::new(self.video, self.frame_rate, self.first_frame_index)
    }

    /// Transcodes in two passes, for audio whose channel layout, sample rate or sample format changes.
    ///
    /// ffmpeg handles such a change only by rebuilding the audio filters, after which [`FILL_GAPS_FILTER`] would
    /// insert silence from time 0 again. Therefore the first pass converts the format, and the second fills the gaps.
    fn encode_mp4_with_extracted_audio(
        &self,
        stream_index: u64,
        cancellation_token: &CancellationToken,
    ) -> Result<Vec<u8>> {
        let system_temporary_directory = std::env::temp_dir();
        let (parent_directory, error_message_path) = match self.destination {
            TranscodeDestination::Segment => {
                (system_temporary_directory.as_path(), system_temporary_directory.as_path())
            }
            TranscodeDestination::Clip { temporary_path, output_path } => {
                (get_parent_directory(temporary_path), output_path)
            }
        };
        let temporary_directory = create_temporary_directory(parent_directory, error_message_path)?;
        let audio_path = temporary_directory.path().join("audio.nut");
        let process =
            self.spawn_audio_extraction(stream_index, &audio_path)?.with_output_path(error_message_path);
        process.collect_output(cancellation_token).map_err(convert_to_encoding_error)?;
        self.encode_mp4(AudioInput::File(&audio_path), cancellation_token)
    }

    /// Starts a process that writes the time range of stream `stream_index` to `audio_path`, as 48 kHz stereo PCM.
    fn spawn_audio_extraction(&self, stream_index: u64, audio_path: &Path) -> Result<FfmpegProcess> {
        let seek_plan = self.plan_seek();
        let trim_filters = format_audio_trim_filters(seek_plan.preroll_duration_seconds);
        let output_options =
            FfmpegArguments::from_options(&format!("-map 0:{stream_index} -af {trim_filters}"))
                .with_options(&format!(
                    "-t {:.4} -ac 2 -ar 48000 -c:a pcm_s16le -f nut",
                    self.duration_seconds
                ))
                .with_file(audio_path)
                .with_options(&self.video.header.format_time_origin_output_options(Some(1)));
        FfmpegProcess::spawn_ffmpeg(self.video.path(), &seek_plan.input_options, &output_options)
    }

    /// Runs ffmpeg once, and returns its standard output.
    fn encode_mp4(
        &self,
        audio_input: AudioInput<'_>,
        cancellation_token: &CancellationToken,
    ) -> Result<Vec<u8>> {
        let header = &self.video.header;
        let SeekPlan { mut input_options, resample_filters, trim_filters, preroll_duration_seconds } =
            self.plan_seek();
        let padding_filter = if self.is_segment() { ",apad" } else { "" };

        let mut output_options = FfmpegArguments::default();
        let audio_options = match audio_input {
            AudioInput::Stream(stream_index) => {
                input_options = input_options.with_options("-reinit_filter:a 0");
                format!(
                    "-map 0:{stream_index} -af {},{FILL_GAPS_FILTER}{padding_filter}",
                    format_audio_trim_filters(preroll_duration_seconds)
                )
            }
            AudioInput::File(audio_path) => {
                // `-seek_timestamp 1` preserves the start time of the second input.
                output_options = output_options.with_options("-seek_timestamp 1 -i").with_file(audio_path);
                format!("-map 1:0 -af {FILL_GAPS_FILTER}{padding_filter}")
            }
            AudioInput::Silence => SILENT_AUDIO_OPTIONS.to_owned(),
            AudioInput::None => String::new(),
        };
        let conversion_filters = self.output_format.format_conversion_filters(&self.source_format);
        output_options = output_options
            .with_options(&header.format_video_map_option())
            .with_options(&format!("-y -r {} -t {:.4}", self.frame_rate, self.duration_seconds))
            .with_options(&format!(
                "-vf {resample_filters},{REPEAT_LAST_FRAME_FILTER},{trim_filters},{conversion_filters}"
            ))
            .with_options(&self.output_format.color_tags.format_output_options())
            .with_options(&audio_options)
            .with_options(&self.encoder_options);
        output_options = match self.destination {
            TranscodeDestination::Segment => output_options.with_options("-f mp4 -"),
            TranscodeDestination::Clip { temporary_path, .. } => {
                output_options.with_options("-f mp4").with_file(temporary_path)
            }
        };
        let is_every_audio_stream_mapped =
            matches!(audio_input, AudioInput::Stream(_)) && header.audio_stream_indices.len() == 1;
        if !is_every_audio_stream_mapped {
            output_options = output_options.with_options(&header.format_time_origin_output_options(Some(1)));
        }

        let mut process = FfmpegProcess::spawn_ffmpeg(self.video.path(), &input_options, &output_options)?;
        if let TranscodeDestination::Clip { output_path, .. } = self.destination {
            process = process.with_output_path(output_path);
        }
        process.collect_output(cancellation_token).map_err(convert_to_encoding_error)
    }
}

/// Returns the filters that drop the first `preroll_duration_seconds` of audio, and shift the remaining audio to time 0.
fn format_audio_trim_filters(preroll_duration_seconds: f64) -> String {
    format!("atrim=start={preroll_duration_seconds:.4},asetpts=PTS-{preroll_duration_seconds:.4}/TB")
}

/// Converts [`Error::CorruptVideo`], which is the default for a failure of ffmpeg, to [`Error::EncodingFailed`].
/// The source of a transcode has already been opened, so such a failure does not imply that it is corrupt.
pub(super) fn convert_to_encoding_error(error: Error) -> Error {
    match error {
        Error::CorruptVideo { path, diagnostic_message } => {
            Error::EncodingFailed { path, diagnostic_message }
        }
        unchanged_error => unchanged_error,
    }
}

/// Creates a hidden temporary directory in `parent_directory`. A failure names `error_message_path`.
pub(super) fn create_temporary_directory(
    parent_directory: &Path,
    error_message_path: &Path,
) -> Result<TempDir> {
    tempfile::Builder::new()
        .prefix(TEMPORARY_FILE_PREFIX)
        .tempdir_in(parent_directory)
        .map_err(|cause| Error::from_write_error(error_message_path, cause))
}
