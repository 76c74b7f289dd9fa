//! A sliding window of per-frame tensors.

use std::collections::VecDeque;
use std::ops::Range;

use burn::Tensor;

/// One `[1, H, W, C]` tensor for each of a range of consecutive frames.
#[derive(Default)]
pub(super) struct FrameBuffer {
    first_frame_index: usize,
    frames: VecDeque<Tensor<4>>,
}

impl FrameBuffer {
    /// Drops the frames before `required_range`, and returns the subrange of `required_range` that the caller must
    /// append.
    pub fn advance_window(&mut self, required_range: Range<usize>) -> Range<usize> {
        let stale_frame_count = (required_range.start - self.first_frame_index).min(self.frames.len());
        self.frames.drain(..stale_frame_count);
        self.first_frame_index = required_range.start;
        self.first_frame_index + self.frames.len()..required_range.end
    }

    /// Appends each frame of `frames`, which is `[N, H, W, C]`.
    pub fn append_frames(&mut self, frames: Tensor<4>) {
        self.frames.extend(frames.split(1, 0));
    }

    /// Concatenates the frames at `frame_indices`, which are relative to the start of the video, into `[N, H, W, C]`.
    pub fn stack_frames(&self, frame_indices: impl IntoIterator<Item = usize>) -> Tensor<4> {
        Tensor::cat(
            frame_indices
                .into_iter()
                .map(|frame_index| self.frames[frame_index - self.first_frame_index].clone())
                .collect(),
            0,
        )
    }
}
