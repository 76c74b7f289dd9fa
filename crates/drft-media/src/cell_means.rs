//! The mean colors of a frame on a fixed grid, which fixed-camera detection and region detection compare.

use crate::box_filter::resize_frame;

/// The number of cells on each side of the grid.
pub(crate) const CELLS_PER_SIDE: usize = 56;
/// The number of cells in the grid.
pub(crate) const CELL_COUNT: usize = CELLS_PER_SIDE * CELLS_PER_SIDE;

/// The mean RGB color of each of [`CELL_COUNT`] cells, in row-major order.
pub(crate) struct CellMeans(pub Vec<[u8; 3]>);

impl CellMeans {
    /// Downsamples the RGB frame `pixels`, which has `side_length` x `side_length` pixels.
    pub fn from_pixels(pixels: &[u8], side_length: usize) -> Self {
        Self(resize_frame(pixels, side_length, [CELLS_PER_SIDE; 2]).as_chunks::<3>().0.to_vec())
    }

    /// Returns each cell's difference from `reference_cells`, in 8-bit levels. Each channel's median difference is
    /// subtracted, which compensates for a change of lighting.
    pub fn compute_compensated_differences(&self, reference_cells: &Self) -> Vec<[i16; 3]> {
        let mut cell_differences = vec![[0i16; 3]; CELL_COUNT];
        for channel_index in [0, 1, 2] {
            let channel_differences: Vec<i16> = self
                .0
                .iter()
                .zip(&reference_cells.0)
                .map(|(color, reference_color)| {
                    i16::from(color[channel_index]) - i16::from(reference_color[channel_index])
                })
                .collect();
            let median_difference = *channel_differences.clone().select_nth_unstable(CELL_COUNT / 2).1;
            for (cell_difference, difference) in cell_differences.iter_mut().zip(channel_differences) {
                cell_difference[channel_index] = difference - median_difference;
            }
        }
        cell_differences
    }
}
