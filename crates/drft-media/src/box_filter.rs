//! Resizes a square area of an RGB frame with a box filter.

/// A square area of a frame, in pixels.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct PixelSquare {
    pub left_x: usize,
    pub top_y: usize,
    pub side_length: usize,
}

/// A source row or column, and its weight in an output row or column. An output's weights sum to the source length.
struct FilterTap {
    source_index: usize,
    weight: usize,
}

/// Returns the box filter's taps for `output_index`, when `source_length` is resized to `output_length`.
fn compute_filter_taps(output_index: usize, output_length: usize, source_length: usize) -> Vec<FilterTap> {
    let scaled_start = output_index * source_length;
    let scaled_end = (output_index + 1) * source_length;
    (scaled_start / output_length..scaled_end.div_ceil(output_length))
        .map(|source_index| FilterTap {
            source_index,
            weight: scaled_end.min((source_index + 1) * output_length)
                - scaled_start.max(source_index * output_length),
        })
        .collect()
}

/// Resizes the entire RGB frame `pixels`, of `side_length` x `side_length` pixels, to `output_size` (width and height).
pub(crate) fn resize_frame(pixels: &[u8], side_length: usize, output_size: [usize; 2]) -> Vec<u8> {
    resize_square(pixels, side_length, PixelSquare { left_x: 0, top_y: 0, side_length }, output_size)
}

/// Resizes `source_square` of the RGB frame `pixels`, which is `frame_width` pixels wide, to `output_width` x `output_height` pixels.
pub(crate) fn resize_square(
    pixels: &[u8],
    frame_width: usize,
    source_square: PixelSquare,
    [output_width, output_height]: [usize; 2],
) -> Vec<u8> {
    let PixelSquare { left_x, top_y, side_length } = source_square;
    let taps_by_column: Vec<Vec<FilterTap>> = (0..output_width)
        .map(|column_index| compute_filter_taps(column_index, output_width, side_length))
        .collect();

    let mut resized_pixels = Vec::with_capacity(output_width * output_height * 3);
    for row_index in 0..output_height {
        let mut row_sums = vec![0u32; side_length * 3];
        for FilterTap { source_index, weight } in compute_filter_taps(row_index, output_height, side_length) {
            let row_offset = ((top_y + source_index) * frame_width + left_x) * 3;
            for (weighted_sum, &channel_value) in row_sums.iter_mut().zip(&pixels[row_offset..]) {
                *weighted_sum += weight as u32 * u32::from(channel_value);
            }
        }
        for column_taps in &taps_by_column {
            for channel_index in 0..3 {
                let weighted_sum: f32 = column_taps
                    .iter()
                    .map(|tap| tap.weight as f32 * row_sums[3 * tap.source_index + channel_index] as f32)
                    .sum();
                resized_pixels.push((weighted_sum / (side_length * side_length) as f32 + 0.5) as u8);
            }
        }
    }
    resized_pixels
}
