//! Decodes a video into square RGB frames at a fixed frame rate.

use std::io::Read;

use drft_base::Framing;

use crate::error::{Error, Result};
use crate::ffmpeg::{FfmpegArguments, FfmpegProcess};
use crate::filters::{SCALE_FILTER_FLAGS, SeekPlan, format_tone_mapping_filters};
use crate::video_file::VideoFile;

/// The decoder's output can be shorter than the video's duration by this amount without being reported as corruption.
const MAX_MISSING_DURATION_SECONDS: f64 = 1.0;
/// A frame whose aspect ratio, or its reciprocal, exceeds this limit is resized to the limit before cropping.
const MAX_ASPECT_RATIO: f64 = 32.0;

/// How a frame is resized and cropped to a square.
#[derive(Clone, Copy, Debug)]
pub struct FrameGeometry {
    /// The width and height of the output, in pixels.
    pub side_length: usize,
    /// Whether the entire frame is resized, or its center is cropped.
    pub framing: Framing,
    /// The length that the shorter side is scaled to before a center crop.
    pub short_side: usize,
}

impl FrameGeometry {
    /// Returns the geometry that resizes the entire frame to `side_length` x `side_length` pixels.
    pub fn from_side_length(side_length: usize) -> Self {
        Self { side_length, framing: Framing::Whole, short_side: side_length }
    }

    /// Returns the `scale` filter that precedes the crop, for a video with the display `aspect_ratio`.
    fn format_scale_filter(self, aspect_ratio: f64) -> String {
        let aspect_ratio = aspect_ratio.clamp(1.0 / MAX_ASPECT_RATIO, MAX_ASPECT_RATIO);
        let [width, height] = match self.framing {
            Framing::Whole => [self.side_length; 2],
            Framing::Centre => [aspect_ratio.max(1.0), aspect_ratio.min(1.0).recip()]
                .map(|scale_factor| (self.short_side as f64 * scale_factor).round() as usize),
        };
        format!("scale={width}:{height}:{SCALE_FILTER_FLAGS}")
    }
}

/// Starts an ffmpeg process that writes tone-mapped RGB frames, cropped at the center to `width` x `height` pixels.
///
/// `frame_filters` select and scale the frames of `video` at `frame_rate`. Their input timestamps are frame indices
/// relative to `first_frame_index`, and their output timestamps must be consecutive.
pub(crate) fn spawn_rgb_decoder(
    video: &VideoFile,
    frame_rate: f64,
    first_frame_index: usize,
    frame_filters: String,
    [width, height]: [usize; 2],
) -> Result<FfmpegProcess> {
    let SeekPlan { input_options, resample_filters, trim_filters, .. } =
        SeekPlan::new(video, frame_rate, first_frame_index);
    let mut filters = vec![resample_filters, trim_filters, frame_filters];
    filters.extend(video.stream().hdr_transfer.map(format_tone_mapping_filters));
    filters.push(format!("format=rgb24,crop={width}:{height}"));
    let output_options = FfmpegArguments::from_options(&video.header.format_video_map_option())
        .with_options(&format!("-vf {} -r {frame_rate} -f rawvideo -", filters.join(",")))
        .with_options(&video.header.format_time_origin_output_options(None));
    FfmpegProcess::spawn_ffmpeg(video.path(), &input_options, &output_options)
}

/// One decoded frame.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Frame {
    /// The zero-based index in the video, at the decoder's frame rate.
    pub index: usize,
    /// RGB bytes in row-major order, with shape `[side_length, side_length, 3]`.
    pub pixels: Vec<u8>,
}

/// An iterator over a video's frames at a fixed frame rate, rotated for display and tone-mapped.
///
/// It yields frames up to [`VideoFile::count_frames`]. If the stream ends earlier, its last frame is repeated.
pub struct FrameDecoder<'a> {
    video: &'a VideoFile,
    frame_rate: f64,
    geometry: FrameGeometry,
    process: FfmpegProcess,
    pixels: Vec<u8>,
    first_frame_index: usize,
    /// The index of the next frame to return.
    next_frame_index: usize,
    /// The index after the last frame that ffmpeg produced.
    decoded_end_frame_index: usize,
    /// Whether the iterator has yielded an error, which ends the iteration.
    has_failed: bool,
}

impl<'a> FrameDecoder<'a> {
    /// Starts decoding `video` at `frame_rate` frames per second, from the frame at `first_frame_index`.
    pub fn open(
        video: &'a VideoFile,
        frame_rate: f64,
        first_frame_index: usize,
        geometry: FrameGeometry,
    ) -> Result<Self> {
        let side_length = geometry.side_length;
        let scale_filter = geometry.format_scale_filter(video.stream().aspect_ratio);
        Ok(Self {
            video,
            frame_rate,
            geometry,
            process: spawn_rgb_decoder(video, frame_rate, first_frame_index, scale_filter, [side_length; 2])?,
            pixels: vec![0; side_length * side_length * 3],
            first_frame_index,
            next_frame_index: first_frame_index,
            decoded_end_frame_index: first_frame_index,
            has_failed: false,
        })
    }

    /// Returns the RGB bytes of the next frame without copying them, or `None` at the end of the video.
    pub fn read_frame(&mut self) -> Result<Option<&[u8]>> {
        if self.next_frame_index >= self.video.count_frames(self.frame_rate) {
            return Ok(None);
        }
        if self.process.stdout().read_exact(&mut self.pixels).is_ok() {
            self.decoded_end_frame_index += 1;
        } else {
            // The last frame is repeated only if ffmpeg succeeded. A killed process has not reached the end of the stream.
            let diagnostic_message = self.process.wait_for_exit()?;
            if self.decoded_end_frame_index == 0 {
                let diagnostic_message =
                    diagnostic_message.unwrap_or_else(|| "no frame could be decoded".into());
                return Err(Error::CorruptVideo { path: self.video.path().into(), diagnostic_message });
            }
            if self.decoded_end_frame_index == self.first_frame_index {
                // The frame to repeat precedes `first_frame_index`, so decoding restarts earlier.
                let requested_frame_index = self.next_frame_index;
                *self = Self::open(self.video, self.frame_rate, self.first_frame_index / 2, self.geometry)?;
                while self.next_frame_index < requested_frame_index {
                    self.read_frame()?;
                }
                return self.read_frame();
            }
        }
        self.next_frame_index += 1;
        Ok(Some(&self.pixels))
    }

    /// Decodes the remaining frames, and returns a description of each kind of corruption.
    ///
    /// Fails if ffmpeg fails, even after the last frame that was read.
    pub fn finish(mut self) -> Result<Vec<String>> {
        let diagnostic_message = self.process.wait_for_exit()?;
        let mut corruption_messages = self.video.timeline.corruption_messages.clone();
        let repeated_frame_count = self.next_frame_index - self.decoded_end_frame_index;
        if repeated_frame_count as f64 > (MAX_MISSING_DURATION_SECONDS * self.frame_rate).ceil() {
            let end_time = self.decoded_end_frame_index as f64 / self.frame_rate;
            corruption_messages.push(format!("no frame could be decoded after {end_time:.1} s"));
        }
        if corruption_messages.is_empty()
            && let Some(diagnostic_message) = diagnostic_message
        {
            corruption_messages.push(format!("the decoder reported corrupt frames ({diagnostic_message})"));
        }
        Ok(corruption_messages)
    }
}

impl Iterator for FrameDecoder<'_> {
    type Item = Result<Frame>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.has_failed {
            return None;
        }
        let index = self.next_frame_index;
        let frame = self.read_frame().transpose()?.map(|pixels| Frame { index, pixels: pixels.to_vec() });
        self.has_failed = frame.is_err();
        Some(frame)
    }
}

impl VideoFile {
    /// Decodes every frame, and returns a description of each kind of corruption. It is empty for a valid video.
    pub fn find_corruption(&self) -> Result<Vec<String>> {
        let mut decoder = FrameDecoder::open(self, 1.0, 0, FrameGeometry::from_side_length(8))?;
        while decoder.read_frame()?.is_some() {}
        decoder.finish()
    }
}
