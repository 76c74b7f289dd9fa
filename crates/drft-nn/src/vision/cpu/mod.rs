//! Optimized f32 kernels for Burn's CPU backend. The parent module documents the parameters.
//!
//! A scanline is one row of one frame. Its index in a tensor is `frame_index * height + row_index`.

mod convolution;
mod correlation;
mod epilogue;
mod spatial;
mod winograd;

use std::ops::Range;

pub(super) use self::convolution::convolve_frames;
pub(super) use self::correlation::sample_correlation;
pub(super) use self::spatial::{apply_instance_norm, apply_max_pooling, resize_frames};
use super::{HEIGHT_AXIS, TIME_AXIS, WindowGeometry};
pub(super) use crate::ops::cpu::is_supported;

/// Channels per SIMD vector.
const LANE_COUNT: usize = 16;

/// Returns the start index of each vector that is needed to cover `channel_count`, which must be at least
/// [`LANE_COUNT`]. The last vector may overlap the previous one.
#[inline(always)]
fn iter_vector_start_indices(channel_count: usize) -> impl Iterator<Item = usize> {
    (0..channel_count.div_ceil(LANE_COUNT))
        .map(move |vector_index| (vector_index * LANE_COUNT).min(channel_count - LANE_COUNT))
}

/// The part of a window, along one axis, that lies inside the input rather than in its padding.
struct ClippedWindow {
    /// Indices into the kernel.
    tap_range: Range<usize>,
    /// The input index that the first of `tap_range` reads.
    first_input_index: usize,
}

/// An input scanline, and the kernel row that is applied to it.
#[derive(Clone, Copy)]
struct InputScanline {
    /// `time_tap_index * kernel_height + row_tap_index`.
    kernel_row_index: usize,
    scanline_index: usize,
}

impl WindowGeometry {
    /// Clips the window of `output_index` along `axis_index` to the input.
    #[inline(always)]
    fn clip_window(&self, axis_index: usize, output_index: usize) -> ClippedWindow {
        let padded_start_index = output_index * self.stride[axis_index];
        let padding = self.leading_padding[axis_index];
        let first_tap_index = padding.saturating_sub(padded_start_index);
        let end_tap_index =
            self.kernel_size[axis_index].min(self.input_size[axis_index] + padding - padded_start_index);
        ClippedWindow {
            tap_range: first_tap_index..end_tap_index,
            first_input_index: padded_start_index + first_tap_index - padding,
        }
    }

    /// Returns the input scanlines that the windows of `output_scanline_index` cover.
    #[inline(always)]
    fn iter_input_scanlines(&self, output_scanline_index: usize) -> impl Iterator<Item = InputScanline> {
        let ClippedWindow { tap_range: time_tap_range, first_input_index: first_frame_index } =
            self.clip_window(TIME_AXIS, output_scanline_index / self.output_size[HEIGHT_AXIS]);
        let ClippedWindow { tap_range: row_tap_range, first_input_index: first_row_index } =
            self.clip_window(HEIGHT_AXIS, output_scanline_index % self.output_size[HEIGHT_AXIS]);
        let kernel_height = self.kernel_size[HEIGHT_AXIS];
        let input_height = self.input_size[HEIGHT_AXIS];
        time_tap_range.zip(first_frame_index..).flat_map(move |(time_tap_index, frame_index)| {
            row_tap_range.clone().zip(first_row_index..).map(move |(row_tap_index, row_index)| {
                InputScanline {
                    kernel_row_index: time_tap_index * kernel_height + row_tap_index,
                    scanline_index: frame_index * input_height + row_index,
                }
            })
        })
    }
}
