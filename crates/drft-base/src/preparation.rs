//! Resamples a video's feature rows to the fixed number of segments that a model takes as input.

use std::ops::{Range, RangeInclusive};

use serde::{Deserialize, Serialize};

use crate::{Features, Span, derive_seed};

/// The name, channel count and normalization statistics of one input stream of a model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Stream {
    /// The stream name, such as `rgb`, `flow` or `depth`.
    pub name: String,
    /// The number of channels per row.
    pub dim: usize,
    /// The per-channel factor applied after centering. Empty means 1 for every channel.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub scale: Vec<f32>,
    /// The per-channel mean of the training videos. Empty means 0 for every channel.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub mean: Vec<f32>,
}

impl Stream {
    /// Creates a stream of `dim` channels without normalization statistics.
    pub fn new(name: impl Into<String>, dim: usize) -> Self {
        Self { name: name.into(), dim, scale: Vec::new(), mean: Vec::new() }
    }
}

/// The method that resamples feature rows to a fixed number of segments.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Sampling {
    /// LGI's method: zero-pad a video that has fewer rows than segments, and otherwise select evenly spaced rows.
    Stride,
    /// Linear interpolation to exactly the number of segments. A segment that covers more than two rows
    /// is their mean, so that every row contributes.
    Linear,
}

/// A control experiment that removes information from the features, to measure the contribution of dataset
/// bias to a score.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Control {
    /// Sets every feature value to zero.
    Zero,
    /// Randomly permutes the rows of each video.
    Shuffle,
}

/// The preprocessing settings for sentences and features, shared by training and inference.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Preparation {
    /// The maximum number of words per query. Longer queries are truncated.
    #[serde(rename = "max_words")]
    pub max_word_count: usize,
    /// Whether English words are stemmed, so that `opens` and `opening` have the same id.
    #[serde(rename = "stem")]
    pub should_stem: bool,
    /// The number of segments per video.
    #[serde(rename = "segments")]
    pub segment_count: usize,
    /// The method that resamples rows to segments.
    pub sampling: Sampling,
    /// Whether to subtract each video's mean row and scale each channel to unit variance.
    #[serde(rename = "centre")]
    pub should_center: bool,
}

impl Default for Preparation {
    /// Returns the paper's settings for Charades-STA.
    fn default() -> Self {
        Self {
            max_word_count: 10,
            should_stem: false,
            segment_count: 128,
            sampling: Sampling::Stride,
            should_center: false,
        }
    }
}

/// The time window of a video that a model processes in one forward pass.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct VideoWindow {
    /// The duration of the entire video, in seconds.
    pub duration: f64,
    /// The window, in seconds.
    pub window: Span,
    /// Selects the first row when [`Sampling::Stride`] subsamples the rows. It is 0 in evaluation, and
    /// uniformly random in `[0, 1)` in training.
    pub jitter: f64,
}

impl VideoWindow {
    /// Creates a window that covers an entire video of `duration` seconds.
    pub fn from_duration(duration: f64) -> Self {
        Self { duration, window: Span::new(0.0, duration), jitter: 0.0 }
    }

    /// Converts `span` from seconds to fractions of the window.
    pub fn to_fractions(self, span: Span) -> Span {
        span.shift_times(-self.window.start).scale_times(self.window.length().recip())
    }

    /// Converts `span` from fractions of the window to seconds.
    pub fn to_seconds(self, span: Span) -> Span {
        span.scale_times(self.window.length()).shift_times(self.window.start)
    }

    /// Returns the window in fractional row indices, for a video of `row_count` rows.
    fn to_row_span(self, row_count: usize) -> Span {
        Span::new(self.window.start / self.duration, self.window.end / self.duration)
            .scale_times(row_count as f64)
    }

    /// Returns the non-empty range of rows that overlap the window, for a video of `row_count` rows.
    fn to_row_range(self, row_count: usize) -> Range<usize> {
        let Span { start, end } = self.to_row_span(row_count);
        let first_row_index = (start as usize).min(row_count - 1);
        first_row_index..(end.ceil() as usize).clamp(first_row_index + 1, row_count)
    }
}

/// The resampled features of one [`VideoWindow`] of a video.
#[derive(Clone, Debug, PartialEq)]
pub struct Segments {
    /// The number of segments, excluding the padding that the model adds.
    pub segment_count: usize,
    /// The total duration of the segments, in seconds.
    pub duration_seconds: f64,
    /// For each stream, a row-major matrix of shape `[segment_count, dim]`.
    pub values_by_stream: Vec<Vec<f32>>,
    /// For each stream, the mean row that centering subtracted, normalized by [`Stream::mean`] and
    /// [`Stream::scale`].
    pub context_vectors: Vec<Vec<f32>>,
}

/// The sampling positions for one [`VideoWindow`] of a video. It writes segments into a caller-supplied buffer.
#[derive(Clone, Debug)]
pub struct SamplingPlan<'a> {
    /// Each stream with its features.
    pub stream_features: &'a [(&'a Stream, &'a Features)],
    /// The window to resample.
    pub video_window: VideoWindow,
    is_centered: bool,
    /// The row count of the longest stream. `positions` and `tap_offsets` are in rows of that stream.
    grid_row_count: usize,
    /// The center of each segment.
    positions: Vec<f64>,
    /// The offsets, from a segment's center, of the samples that are averaged.
    tap_offsets: Vec<f64>,
}

impl SamplingPlan<'_> {
    /// Returns the number of segments, excluding padding.
    pub fn segment_count(&self) -> usize {
        self.positions.len()
    }

    /// Writes the segments of the stream at `stream_index` to `output_buffer` in row-major order, and returns the
    /// stream's [context vector](Segments::context_vectors).
    pub fn write_segments(&self, stream_index: usize, output_buffer: &mut [f32]) -> Vec<f32> {
        let (stream, features) = self.stream_features[stream_index];
        let mut mean = vec![0.0_f32; features.dim()];
        let mut scale = vec![1.0_f32; features.dim()];
        if self.is_centered {
            mean = features.compute_mean(self.video_window.to_row_range(features.rows()));
            scale.iter_mut().zip(&stream.scale).for_each(|(scale, stream_scale)| *scale = *stream_scale);
        }
        let tap_weight = (self.tap_offsets.len() as f32).recip();
        for (segment, position) in output_buffer.chunks_exact_mut(features.dim()).zip(&self.positions) {
            for (tap_index, tap_offset) in self.tap_offsets.iter().enumerate() {
                let ([previous_row, next_row], interpolation_weight) =
                    find_adjacent_rows(features, position + tap_offset, self.grid_row_count);
                let channels = segment.iter_mut().zip(previous_row).zip(next_row).zip(&mean).zip(&scale);
                for ((((sum, previous_value), next_value), mean), scale) in channels {
                    let value = ((1.0 - interpolation_weight) * previous_value
                        + interpolation_weight * next_value
                        - mean)
                        * scale
                        * tap_weight;
                    *sum = if tap_index == 0 { value } else { *sum + value };
                }
            }
        }
        let mut context_vector = mean;
        for ((value, training_mean), scale) in context_vector.iter_mut().zip(&stream.mean).zip(&scale) {
            *value = (*value - training_mean) * scale;
        }
        context_vector
    }
}

impl Preparation {
    /// Resamples `video_window` of each of `stream_features`. Streams with different row counts are aligned by time.
    pub fn prepare(&self, stream_features: &[(&Stream, &Features)], video_window: VideoWindow) -> Segments {
        let sampling_plan = self.create_sampling_plan(stream_features, video_window);
        let segment_count = sampling_plan.segment_count();
        let mut values_by_stream: Vec<_> =
            stream_features.iter().map(|(_, features)| vec![0.0; segment_count * features.dim()]).collect();
        let context_vectors = values_by_stream
            .iter_mut()
            .enumerate()
            .map(|(stream_index, output_buffer)| sampling_plan.write_segments(stream_index, output_buffer))
            .collect();
        Segments {
            segment_count,
            duration_seconds: video_window.window.length(),
            values_by_stream,
            context_vectors,
        }
    }

    /// Computes the sampling positions for `video_window` of `stream_features`, without reading feature values.
    pub fn create_sampling_plan<'a>(
        &self,
        stream_features: &'a [(&'a Stream, &'a Features)],
        video_window: VideoWindow,
    ) -> SamplingPlan<'a> {
        let grid_row_count = stream_features.iter().map(|(_, features)| features.rows()).max().unwrap_or(1);
        SamplingPlan {
            stream_features,
            video_window,
            is_centered: self.should_center,
            grid_row_count,
            positions: self.compute_positions(grid_row_count, video_window),
            tap_offsets: self.compute_tap_offsets(grid_row_count, video_window),
        }
    }

    /// Returns the offset of each sample from the center of its segment, in rows.
    fn compute_tap_offsets(&self, row_count: usize, video_window: VideoWindow) -> Vec<f64> {
        let rows_per_segment = video_window.to_row_span(row_count).length() / self.segment_count as f64;
        let is_averaged = self.sampling == Sampling::Linear && rows_per_segment > 2.0;
        let tap_count = if is_averaged { rows_per_segment.ceil() } else { 1.0 };
        (0..tap_count as usize)
            .map(|tap_index| ((tap_index as f64 + 0.5) / tap_count - 0.5) * rows_per_segment)
            .collect()
    }

    /// Returns the center of each segment as a fractional row index, for a video of `row_count` rows.
    fn compute_positions(&self, row_count: usize, video_window: VideoWindow) -> Vec<f64> {
        let segment_indices = (0..self.segment_count).map(|segment_index| segment_index as f64);
        let row_range = video_window.to_row_range(row_count);
        match self.sampling {
            Sampling::Linear => {
                let row_span = video_window.to_row_span(row_count);
                segment_indices
                    .map(|segment_index| {
                        row_span.start + (segment_index + 0.5) * row_span.length() / self.segment_count as f64
                            - 0.5
                    })
                    .collect()
            }
            Sampling::Stride if row_range.len() <= self.segment_count => {
                row_range.map(|row_index| row_index as f64).collect()
            }
            Sampling::Stride => {
                let stride = row_range.len() as f64 / self.segment_count as f64;
                let first_row_index =
                    row_range.start as f64 + (video_window.jitter * (stride - 0.5).ceil()).floor();
                segment_indices
                    .map(|segment_index| (first_row_index + segment_index * stride).round_ties_even())
                    .collect()
            }
        }
    }
}

/// Returns the rows before and after `position`, and the interpolation weight of the later row. `position`
/// is a fractional index on a grid of `grid_row_count` rows that covers the same duration as `features`.
fn find_adjacent_rows(features: &Features, position: f64, grid_row_count: usize) -> ([&[f32]; 2], f32) {
    let last_row_index = features.rows() - 1;
    let row_count_ratio = features.rows() as f64 / grid_row_count as f64;
    let fractional_index = ((position + 0.5) * row_count_ratio - 0.5).clamp(0.0, last_row_index as f64);
    (
        [fractional_index.floor(), fractional_index.ceil()]
            .map(|row_index| features.get_row(row_index as usize)),
        fractional_index.fract() as f32,
    )
}

impl Segments {
    /// Returns the indices of the segments inside `moment_span`, using LGI's rounding rule. `moment_span` is in
    /// fractions of the window.
    pub fn find_indices_inside(&self, moment_span: Span) -> RangeInclusive<usize> {
        let last_segment_index = self.segment_count.saturating_sub(1);
        let to_segment_index =
            |fraction: f64| (fraction * self.segment_count as f64).round_ties_even() as usize;
        let first_segment_index = to_segment_index(moment_span.start).min(last_segment_index);
        first_segment_index
            ..=to_segment_index(moment_span.end).max(first_segment_index + 1).min(last_segment_index)
    }

    /// Returns the indices of the segments whose centers are in `moment_span`, or, if there are none, of the
    /// segment that contains its center. `moment_span` is in fractions of the window.
    pub fn find_indices_centered_in(&self, moment_span: Span) -> RangeInclusive<usize> {
        let Span { start, end } = moment_span.clamp_to_duration(1.0).scale_times(self.segment_count as f64);
        let start_index = start.round() as usize;
        let end_index = end.round() as usize;
        let center_index = (((start + end) / 2.0) as usize).min(self.segment_count.saturating_sub(1));
        if start_index < end_index { start_index..=end_index - 1 } else { center_index..=center_index }
    }
}

impl Control {
    /// Returns a zeroed or shuffled copy of `features`. The permutation depends only on `seed` and the
    /// row count.
    pub fn transform_features(self, features: &Features, seed: u64) -> Features {
        let values = match self {
            Self::Zero => vec![0.0; features.values().len()],
            Self::Shuffle => {
                let mut permutation: Vec<usize> = (0..features.rows()).collect();
                permutation.sort_by_key(|&row_index| derive_seed(seed, row_index as u64));
                permutation.into_iter().flat_map(|row_index| features.get_row(row_index)).copied().collect()
            }
        };
        Features::new(values, features.dim()).expect("`values` has the shape of `features` and is finite")
    }
}
