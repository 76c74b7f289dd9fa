//! Renders the frame at a given time as a JPEG.

use drft_base::CancellationToken;

use super::color::{ColorMatrix, ColorTags};
use super::conversion::OutputFormat;
use super::source_format::SourceFormat;
use super::transcode::convert_to_encoding_error;
use crate::error::{Error, Result};
use crate::ffmpeg::{FfmpegArguments, FfmpegProcess};
use crate::filters::SeekPlan;
use crate::video_file::VideoFile;

/// The frame rate that determines the precision of a thumbnail's time.
const SEEK_FRAME_RATE: f64 = 30.0;
/// A thumbnail is taken at least this many frames before the end, where ffmpeg can omit a frame.
const END_MARGIN_FRAME_COUNT: usize = 3;
/// The minimum source frame rate at which non-reference frames are skipped. Each skipped frame shifts the time by at most 50 ms.
const MIN_FRAME_RATE_FOR_SKIPPING: f64 = 20.0;

impl VideoFile {
    /// Returns the frame at `time_seconds` as a JPEG with `height` rows. If non-reference frames are skipped, it returns the
    /// preceding reference frame.
    pub fn render_thumbnail(
        &self,
        time_seconds: f64,
        height: usize,
        cancellation_token: &CancellationToken,
    ) -> Result<Vec<u8>> {
        let max_frame_index = self.count_frames(SEEK_FRAME_RATE).saturating_sub(END_MARGIN_FRAME_COUNT);
        let frame_index = ((time_seconds * SEEK_FRAME_RATE).round() as usize).min(max_frame_index);
        let SeekPlan { mut input_options, resample_filters, trim_filters, .. } =
            SeekPlan::new(self, SEEK_FRAME_RATE, frame_index);
        // Most of the cost is decoding the frames since the last keyframe.
        if self.header.has_seek_index && self.stream().frame_rate >= MIN_FRAME_RATE_FOR_SKIPPING {
            input_options = input_options.with_options("-threads 1 -skip_frame noref");
        }

        let source_format =
            SourceFormat::probe_for_preview(self, frame_index as f64 / SEEK_FRAME_RATE, cancellation_token)?;
        // JPEG decoders assume full-range BT.601.
        let color_tags = ColorTags {
            matrix: ColorMatrix::Bt470bg,
            is_full_range: true,
            ..ColorTags::from_source(&source_format.frame_format)
        };
        let output_format = OutputFormat {
            pixel_format: "yuvj420p",
            ..OutputFormat::from_height(height as f64, self.stream().aspect_ratio, color_tags)
        };
        let conversion_filters = output_format.format_conversion_filters(&source_format);
        let output_options = FfmpegArguments::from_options(&self.header.format_video_map_option())
            .with_options(&format!("-vf {resample_filters},{trim_filters},{conversion_filters}"))
            .with_options("-frames:v 1 -c:v mjpeg -q:v 4 -f image2pipe -")
            .with_options(&self.header.format_time_origin_output_options(Some(1)));

        let process = FfmpegProcess::spawn_ffmpeg(self.path(), &input_options, &output_options)?;
        let jpeg_bytes = process.collect_output(cancellation_token).map_err(convert_to_encoding_error)?;
        if jpeg_bytes.is_empty() {
            return Err(Error::FrameUnavailable { path: self.path().into(), time_seconds });
        }
        Ok(jpeg_bytes)
    }
}
