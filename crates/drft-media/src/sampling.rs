//! Splits a video into segments of nominally 1 s that end at shot cuts, and samples one frame from each.

use std::collections::VecDeque;

use drft_base::Span;

use crate::decoder::{FrameDecoder, FrameGeometry};
use crate::error::Result;
use crate::shot_detection::{ShotCut, ShotDetector, compute_context_radius};
use crate::timeline::SPARSE_FRAME_RATE_THRESHOLD;
use crate::video_file::VideoFile;

/// The version of the code that converts a video into frame groups. An index entry records it to detect stale data.
///
/// Increment it whenever a change to decoding, shot detection, [`Sampler`],
/// [`deduplicate_frames`](crate::deduplicate_frames) or [`extract_regions`](crate::extract_regions)
/// alters the boundaries or the pixels of any video's groups.
///
/// | Version | Change |
/// |---|---|
/// | 1 | The initial version, which entries did not record. |
/// | 2 | Samples the bursts in variable-rate video that averages under 10 frames per second. |
/// | 3 | On a fixed camera, extracts the region that changed and interpolates no samples. |
pub const SAMPLER_VERSION: u32 = 3;

/// The maximum frame rate at which cuts are detected.
const MAX_DETECTION_FRAME_RATE: f64 = 30.0;
/// In a video with bursts, a segment ends at the first cut with this fraction of the strongest cut's strength.
const MIN_RELATIVE_CUT_STRENGTH: f32 = 0.25;

/// A segment of a video, and the frame at its midpoint.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Sample {
    /// The segment, in seconds. It starts where the previous sample's segment ends.
    pub span: Span,
    /// Whether the segment ends at a shot cut.
    pub has_cut_at_end: bool,
    /// The index of the frame, at [`Sampler::frame_rate`].
    pub frame_index: usize,
    /// The entire frame resized to a square, as RGB bytes with shape `[side_length, side_length, 3]`.
    pub pixels: Vec<u8>,
}

/// An iterator over a video's samples, in order, from one pass over its frames.
pub struct Sampler<'a> {
    video: &'a VideoFile,
    decoder: FrameDecoder<'a>,
    shot_detector: ShotDetector,
    /// The rate at which frames are decoded, in frames per second.
    frame_rate: usize,
    /// Whether the video has a low, variable frame rate, so that all of its motion can be in short bursts.
    has_bursts: bool,
    /// The pixels of consecutive frames, starting at `buffer_start_index`.
    frame_buffer: VecDeque<Vec<u8>>,
    buffer_start_index: usize,
    /// The index of the frame at which the next sample starts.
    segment_start_index: usize,
}

impl<'a> Sampler<'a> {
    /// Starts sampling frames of `side_length` x `side_length` pixels at `start_time`, which is 0 or the end of a sample.
    ///
    /// The samples do not depend on `start_time`, so an interrupted extraction can be resumed.
    pub fn new(video: &'a VideoFile, side_length: usize, start_time: f64) -> Result<Self> {
        let burst_frame_rate = video.find_burst_frame_rate()?;
        let frame_rate = match burst_frame_rate {
            Some(burst_frame_rate) => {
                burst_frame_rate.clamp(SPARSE_FRAME_RATE_THRESHOLD, MAX_DETECTION_FRAME_RATE).round() as usize
            }
            None => select_frame_rate(video.stream().frame_rate),
        };
        let segment_start_index = (start_time * frame_rate as f64).round() as usize;
        let first_frame_index = segment_start_index.saturating_sub(compute_context_radius(frame_rate) + 1);
        Ok(Self {
            video,
            decoder: FrameDecoder::open(
                video,
                frame_rate as f64,
                first_frame_index,
                FrameGeometry::from_side_length(side_length),
            )?,
            shot_detector: ShotDetector::new(side_length, frame_rate, first_frame_index),
            frame_rate,
            has_bursts: burst_frame_rate.is_some(),
            frame_buffer: VecDeque::new(),
            buffer_start_index: first_frame_index,
            segment_start_index,
        })
    }

    /// Returns the rate at which frames are decoded, in frames per second.
    pub fn frame_rate(&self) -> usize {
        self.frame_rate
    }

    /// Returns a description of each kind of corruption in the video. Call it after the last sample.
    pub fn finish(self) -> Result<Vec<String>> {
        self.decoder.finish()
    }

    /// Decodes up to and including the frame at `last_frame_index`, or to the end of the video.
    fn fill_frame_buffer(&mut self, last_frame_index: usize) -> Result<()> {
        while self.buffer_start_index + self.frame_buffer.len() <= last_frame_index
            && let Some(frame) = self.decoder.next().transpose()?
        {
            self.shot_detector.push_frame(&frame.pixels);
            self.frame_buffer.push_back(frame.pixels);
        }
        Ok(())
    }

    /// Selects the cut that ends the next segment, among the frames before `end_frame_index`.
    fn select_cut(&self, end_frame_index: usize) -> Option<ShotCut> {
        let min_frame_count = self.frame_rate.div_ceil(if self.has_bursts { 10 } else { 3 });
        let cuts: Vec<ShotCut> = (self.segment_start_index + min_frame_count..end_frame_index)
            .filter_map(|candidate_index| self.shot_detector.detect_cut(candidate_index))
            .collect();
        let strongest_cut =
            *cuts.iter().max_by(|left_cut, right_cut| left_cut.strength.total_cmp(&right_cut.strength))?;
        if !self.has_bursts {
            return Some(strongest_cut);
        }
        // Both ends of a burst can be candidates. Selecting its end would merge it into the preceding shot.
        cuts.into_iter().find(|cut| cut.strength >= MIN_RELATIVE_CUT_STRENGTH * strongest_cut.strength)
    }

    /// Returns the sample that starts at `segment_start_index`, in a video of `frame_count` frames.
    fn read_sample(&mut self, frame_count: usize) -> Result<Sample> {
        let start_frame_index = self.segment_start_index;
        let max_frame_count = self.frame_rate + self.frame_rate / 2;
        let context_radius = compute_context_radius(self.frame_rate);
        self.fill_frame_buffer(start_frame_index + max_frame_count + context_radius)?;

        let cut = self.select_cut((start_frame_index + max_frame_count + 1).min(frame_count));
        let end_frame_index = match cut {
            Some(cut) => cut.frame_index,
            None if frame_count - start_frame_index <= max_frame_count => frame_count,
            None => start_frame_index + self.frame_rate,
        };
        let start_time = start_frame_index as f64 / self.frame_rate as f64;
        let end_time = if end_frame_index == frame_count {
            self.video.duration()
        } else {
            end_frame_index as f64 / self.frame_rate as f64
        };
        let midpoint_frame_index = (start_frame_index + end_frame_index) / 2;
        let pixels = std::mem::take(&mut self.frame_buffer[midpoint_frame_index - self.buffer_start_index]);

        let first_retained_index =
            end_frame_index.saturating_sub(context_radius).max(self.buffer_start_index);
        self.frame_buffer.drain(..first_retained_index - self.buffer_start_index);
        self.shot_detector.discard_differences_before(first_retained_index);
        self.buffer_start_index = first_retained_index;
        self.segment_start_index = end_frame_index;
        Ok(Sample {
            span: Span::new(start_time, end_time),
            has_cut_at_end: cut.is_some(),
            frame_index: midpoint_frame_index,
            pixels,
        })
    }
}

impl Iterator for Sampler<'_> {
    type Item = Result<Sample>;

    fn next(&mut self) -> Option<Self::Item> {
        let frame_count = self.video.count_frames(self.frame_rate as f64);
        if self.segment_start_index >= frame_count {
            return None;
        }
        let sample = self.read_sample(frame_count);
        if sample.is_err() {
            self.segment_start_index = frame_count;
        }
        Some(sample)
    }
}

/// Divides `source_frame_rate` by the smallest integer that reduces it to [`MAX_DETECTION_FRAME_RATE`] or less, and rounds it.
fn select_frame_rate(source_frame_rate: f64) -> usize {
    let rounded_frame_rate =
        if source_frame_rate > 0.0 { source_frame_rate.round() } else { MAX_DETECTION_FRAME_RATE };
    let divisor = (rounded_frame_rate / MAX_DETECTION_FRAME_RATE).ceil().max(1.0);
    (rounded_frame_rate / divisor).round().max(1.0) as usize
}
