//! Downsamples a frame to a grid of per-cell channel sums, which shot detection and deduplication compare.

/// Returns the sum of each channel in each cell of `cell_side_length` x `cell_side_length` pixels, in row-major order.
///
/// `pixels` is an RGB frame of `side_length` x `side_length` pixels. `cell_side_length` must be at most 257, so that a column sum fits in `u16`.
pub(crate) fn sum_cells(pixels: &[u8], side_length: usize, cell_side_length: usize) -> Vec<u32> {
    let mut cell_sums = Vec::with_capacity(side_length.div_ceil(cell_side_length).pow(2) * 3);
    for cell_row_pixels in pixels.chunks(cell_side_length * side_length * 3) {
        let mut column_sums = vec![0u16; side_length * 3];
        for row_pixels in cell_row_pixels.chunks_exact(side_length * 3) {
            for (column_sum, &channel_value) in column_sums.iter_mut().zip(row_pixels) {
                *column_sum += u16::from(channel_value);
            }
        }
        for cell_column_sums in column_sums.chunks(cell_side_length * 3) {
            for channel_index in 0..3 {
                cell_sums.push(
                    cell_column_sums[channel_index..]
                        .iter()
                        .step_by(3)
                        .map(|&column_sum| u32::from(column_sum))
                        .sum::<u32>(),
                );
            }
        }
    }
    cell_sums
}
