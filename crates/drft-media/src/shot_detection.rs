//! Detects shot cuts from the difference between consecutive frames.

use std::collections::VecDeque;

use crate::cell_grid::sum_cells;

/// Frames are compared by the mean colors of a grid with this many cells on each side.
const CELLS_PER_SIDE: usize = 16;
/// The minimum strength of a cut, as a fraction of the range of pixel values.
const MIN_CUT_STRENGTH: f32 = 0.02;

/// A shot cut.
#[derive(Clone, Copy)]
pub(crate) struct ShotCut {
    /// The index of the first frame of the new shot.
    pub frame_index: usize,
    pub strength: f32,
}

/// Scores a sliding window of consecutive frames as shot cuts.
pub(crate) struct ShotDetector {
    side_length: usize,
    /// The number of frames on each side of a candidate cut that it is compared with.
    context_radius: usize,
    /// The index of the frame that `frame_differences` starts with.
    first_frame_index: usize,
    /// Each frame's mean absolute difference from its predecessor, as a fraction of the range of pixel values.
    frame_differences: VecDeque<f32>,
    previous_cell_sums: Vec<u32>,
}

impl ShotDetector {
    /// Creates a detector for frames of `side_length` x `side_length` pixels at `frame_rate`, starting at `first_frame_index`.
    pub fn new(side_length: usize, frame_rate: usize, first_frame_index: usize) -> Self {
        Self {
            side_length,
            context_radius: compute_context_radius(frame_rate),
            first_frame_index,
            frame_differences: VecDeque::new(),
            previous_cell_sums: Vec::new(),
        }
    }

    /// Appends the difference between the RGB frame `pixels` and the previous frame to the window.
    pub fn push_frame(&mut self, pixels: &[u8]) {
        let cell_sums = sum_cells(pixels, self.side_length, self.side_length.div_ceil(CELLS_PER_SIDE));
        let total_difference: u32 = cell_sums
            .iter()
            .zip(&self.previous_cell_sums)
            .map(|(current_sum, previous_sum)| current_sum.abs_diff(*previous_sum))
            .sum();
        self.frame_differences.push_back(total_difference as f32 / (255 * pixels.len()) as f32);
        self.previous_cell_sums = cell_sums;
    }

    /// Removes the frames before `frame_index` from the window.
    pub fn discard_differences_before(&mut self, frame_index: usize) {
        self.frame_differences.drain(..frame_index - self.first_frame_index);
        self.first_frame_index = frame_index;
    }

    /// Returns the cut at `frame_index`, if there is one.
    ///
    /// Its strength is the frame's difference minus the second largest difference within `context_radius`,
    /// because motion changes every frame and a cut changes only one.
    pub fn detect_cut(&self, frame_index: usize) -> Option<ShotCut> {
        let get_difference =
            |target_index: usize| self.frame_differences.get(target_index - self.first_frame_index).copied();
        let context_range =
            frame_index.saturating_sub(self.context_radius)..=frame_index + self.context_radius;
        let mut neighbor_differences: Vec<f32> = context_range
            .filter(|&neighbor_index| neighbor_index != frame_index)
            .filter_map(get_difference)
            .collect();
        neighbor_differences
            .sort_by(|left_difference, right_difference| right_difference.total_cmp(left_difference));
        let motion_difference = neighbor_differences.get(1).copied().unwrap_or(0.0);
        let strength = get_difference(frame_index).unwrap_or(0.0) - motion_difference;
        (strength >= MIN_CUT_STRENGTH).then_some(ShotCut { frame_index, strength })
    }
}

/// Returns the number of frames that the detector needs on each side of a candidate cut, at `frame_rate`.
pub(crate) fn compute_context_radius(frame_rate: usize) -> usize {
    (frame_rate / 4).max(2)
}
