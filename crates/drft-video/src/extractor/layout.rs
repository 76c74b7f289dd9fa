//! Maps feature rows to frame indices and times.

use std::ops::{Range, RangeBounds};

use drft_base::{Placement, Recipe, Span};
use drft_media::VideoFile;

/// The frame indices and time span of each feature row of a video.
pub(super) struct RowLayout {
    window_length: usize,
    stride: usize,
    placement: Placement,
    /// The number of frames at the recipe's frame rate.
    pub frame_count: usize,
    pub row_count: usize,
    duration_seconds: f64,
}

impl RowLayout {
    pub fn new(recipe: &Recipe, video: &VideoFile) -> Self {
        let &Recipe { fps, window: window_length, stride, placement, .. } = recipe;
        let frame_count = video.count_frames(fps);
        let row_count = match placement {
            Placement::Even => ((frame_count + stride / 2) / stride).max(1),
            Placement::FromStart => frame_count.saturating_sub(window_length) / stride + 1,
        };
        Self { window_length, stride, placement, frame_count, row_count, duration_seconds: video.duration() }
    }

    /// Returns the frame indices of the clip for `row_index`, clamped to the video's first and last frame.
    pub fn compute_frame_indices(&self, row_index: usize) -> Vec<usize> {
        let first_frame_index = match self.placement {
            Placement::Even => {
                let center_frame_index =
                    (row_index as f64 + 0.5) * self.frame_count as f64 / self.row_count as f64;
                (center_frame_index - self.window_length as f64 / 2.0).round() as isize
            }
            Placement::FromStart => (row_index * self.stride) as isize,
        };
        (0..self.window_length)
            .map(|frame_offset| {
                frame_offset.saturating_add_signed(first_frame_index).min(self.frame_count - 1)
            })
            .collect()
    }

    /// Returns the start time in seconds of the row `row_index`, which may equal `row_count`.
    pub fn compute_start_time(&self, row_index: usize) -> f64 {
        self.duration_seconds * (row_index as f64 / self.row_count as f64)
    }

    pub fn compute_span(&self, row_index: usize) -> Span {
        Span::new(self.compute_start_time(row_index), self.compute_start_time(row_index + 1))
    }

    /// Returns the indices of the rows whose midpoints are in `time_range`.
    pub fn select_rows(&self, time_range: impl RangeBounds<f64>) -> Range<usize> {
        let is_selected = |&row_index: &usize| {
            let span = self.compute_span(row_index);
            time_range.contains(&((span.start + span.end) / 2.0))
        };
        let first_row_index = (0..self.row_count).find(is_selected).unwrap_or(self.row_count);
        first_row_index..first_row_index + (first_row_index..self.row_count).take_while(is_selected).count()
    }
}
