//! Single-channel images, and the filters that TV-L1 applies to them.

const MEDIAN_RADIUS: usize = 2;
const MEDIAN_WIDTH: usize = 2 * MEDIAN_RADIUS + 1;
const MEDIAN_SAMPLE_COUNT: usize = MEDIAN_WIDTH * MEDIAN_WIDTH;
/// The number of adjacent pixels whose medians are selected together, so that the comparisons vectorize.
const LANE_COUNT: usize = 8;
/// The slope of the cubic convolution kernel at a distance of one pixel.
const CUBIC_KERNEL_SLOPE: f32 = -0.75;

/// A single-channel image in row-major order.
#[derive(Clone, Debug)]
pub(super) struct Plane {
    pub width: usize,
    pub height: usize,
    pub values: Vec<f32>,
}

impl Plane {
    pub fn zeros(width: usize, height: usize) -> Self {
        Self { width, height, values: vec![0.0; width * height] }
    }

    pub fn get_row(&self, y: usize) -> &[f32] {
        &self.values[y * self.width..][..self.width]
    }

    /// Resizes bilinearly to `width` x `height`. `steps` are the horizontal and vertical distances between output
    /// pixels, in source pixels.
    pub fn resize(&self, width: usize, height: usize, steps: [f64; 2]) -> Self {
        let column_taps: Vec<_> = (0..width).map(|x| compute_linear_taps(x, steps[0], self.width)).collect();
        let mut values = Vec::with_capacity(width * height);
        for y in 0..height {
            let (top_y, bottom_y, bottom_weight) = compute_linear_taps(y, steps[1], self.height);
            let rows = [self.get_row(top_y), self.get_row(bottom_y)];
            values.extend(column_taps.iter().map(|&(left_x, right_x, right_weight)| {
                let [top, bottom] = rows.map(|row| row[left_x] + (row[right_x] - row[left_x]) * right_weight);
                top + (bottom - top) * bottom_weight
            }));
        }
        Self { width, height, values }
    }

    /// Replaces each value with the median of its 5 x 5 neighborhood, with edge replication.
    pub fn apply_median_filter(&mut self) {
        let Self { width, height, .. } = *self;
        let padded_width = width.next_multiple_of(LANE_COUNT) + 2 * MEDIAN_RADIUS;
        let mut padded_values = Vec::with_capacity(padded_width * (height + 2 * MEDIAN_RADIUS));
        for padded_y in 0..height + 2 * MEDIAN_RADIUS {
            let row = self.get_row(padded_y.saturating_sub(MEDIAN_RADIUS).min(height - 1));
            padded_values.extend([row[0]; MEDIAN_RADIUS]);
            padded_values.extend_from_slice(row);
            padded_values.resize((padded_y + 1) * padded_width, row[width - 1]);
        }
        for (y, row) in self.values.chunks_exact_mut(width).enumerate() {
            for (chunk_index, chunk) in row.chunks_mut(LANE_COUNT).enumerate() {
                let corner_index = y * padded_width + chunk_index * LANE_COUNT;
                let mut samples = [[0.0; LANE_COUNT]; MEDIAN_SAMPLE_COUNT];
                for (sample_index, lanes) in samples.iter_mut().enumerate() {
                    let offset = sample_index / MEDIAN_WIDTH * padded_width + sample_index % MEDIAN_WIDTH;
                    lanes.copy_from_slice(&padded_values[corner_index + offset..][..LANE_COUNT]);
                }
                let medians = select_medians(&mut samples);
                chunk.copy_from_slice(&medians[..chunk.len()]);
            }
        }
    }
}

/// Returns the two source indices that `output_index` interpolates, and the weight of the second.
fn compute_linear_taps(output_index: usize, step: f64, source_length: usize) -> (usize, usize, f32) {
    let position = ((output_index as f64 + 0.5) * step - 0.5).clamp(0.0, (source_length - 1) as f64);
    let first_index = position as usize;
    (first_index, (first_index + 1).min(source_length - 1), position.fract() as f32)
}

/// Returns the median of `samples` in each lane, by forgetful selection: the minimum and maximum of a window with
/// more than half of the samples cannot be the median, so both are discarded before the next sample is added.
fn select_medians(samples: &mut [[f32; LANE_COUNT]; MEDIAN_SAMPLE_COUNT]) -> [f32; LANE_COUNT] {
    for round_index in 0..MEDIAN_SAMPLE_COUNT / 2 {
        let window = &mut samples[2 * round_index..MEDIAN_SAMPLE_COUNT / 2 + 2 + round_index];
        let (mut minimums, mut maximums) = sort_lanes(window[0], window[1]);
        for lanes in &mut window[2..] {
            (minimums, *lanes) = sort_lanes(minimums, *lanes);
            (*lanes, maximums) = sort_lanes(*lanes, maximums);
        }
    }
    samples[MEDIAN_SAMPLE_COUNT - 1]
}

/// Returns the minimum and the maximum of `left` and `right` in each lane.
#[inline]
fn sort_lanes(left: [f32; LANE_COUNT], right: [f32; LANE_COUNT]) -> ([f32; LANE_COUNT], [f32; LANE_COUNT]) {
    (
        std::array::from_fn(|lane| if left[lane] < right[lane] { left[lane] } else { right[lane] }),
        std::array::from_fn(|lane| if left[lane] > right[lane] { left[lane] } else { right[lane] }),
    )
}

/// An image and its central differences, which are sampled together at fractional positions.
pub(super) struct GradientSampler {
    width: usize,
    height: usize,
    /// The value, horizontal derivative and vertical derivative of each pixel, padded to one SIMD vector.
    pixels: Vec<[f32; 4]>,
}

impl GradientSampler {
    pub fn new(image: &Plane) -> Self {
        let Plane { width, height, .. } = *image;
        let mut pixels = Vec::with_capacity(width * height);
        for y in 0..height {
            let [upper_row, row, lower_row] =
                [y.saturating_sub(1), y, (y + 1).min(height - 1)].map(|row_index| image.get_row(row_index));
            pixels.extend((0..width).map(|x| {
                let horizontal_difference = row[(x + 1).min(width - 1)] - row[x.saturating_sub(1)];
                [row[x], 0.5 * horizontal_difference, 0.5 * (lower_row[x] - upper_row[x]), 0.0]
            }));
        }
        Self { width, height, pixels }
    }

    /// Returns the bicubic interpolation of the value and its two derivatives. Pixels outside the image are zero.
    pub fn sample_at(&self, x: f32, y: f32) -> [f32; 3] {
        let (left_x, column_weights) = compute_cubic_taps(x);
        let (top_y, row_weights) = compute_cubic_taps(y);
        let mut sums = [0.0; 4];
        for (row_offset, row_weight) in row_weights.into_iter().enumerate() {
            // A negative index wraps to a value that exceeds the image size.
            let source_y = row_offset.wrapping_add_signed(top_y);
            if source_y >= self.height {
                continue;
            }
            let row = &self.pixels[source_y * self.width..][..self.width];
            for (column_offset, column_weight) in column_weights.into_iter().enumerate() {
                if let Some(pixel) = row.get(column_offset.wrapping_add_signed(left_x)) {
                    let weight = row_weight * column_weight;
                    sums = std::array::from_fn(|channel_index| {
                        sums[channel_index] + weight * pixel[channel_index]
                    });
                }
            }
        }
        [sums[0], sums[1], sums[2]]
    }
}

/// Returns the index of the first of the four pixels around `position`, and their weights.
fn compute_cubic_taps(position: f32) -> (isize, [f32; 4]) {
    let floor = position.floor();
    let fraction = position - floor;
    let compute_inner_weight = |distance: f32| {
        ((CUBIC_KERNEL_SLOPE + 2.0) * distance - (CUBIC_KERNEL_SLOPE + 3.0)) * distance * distance + 1.0
    };
    let outer_weight_sum = CUBIC_KERNEL_SLOPE * fraction * (1.0 - fraction);
    let weights = [
        outer_weight_sum * (1.0 - fraction),
        compute_inner_weight(fraction),
        compute_inner_weight(1.0 - fraction),
        outer_weight_sum * fraction,
    ];
    (floor as isize - 1, weights)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn median_filter_matches_sorting() {
        for (width, height) in [(1, 1), (3, 7), (8, 5), (19, 6)] {
            let values = (0..width * height).map(|index| (index * index * 7919 % 101) as f32).collect();
            let image = Plane { width, height, values };
            let mut filtered_image = image.clone();
            filtered_image.apply_median_filter();
            for (pixel_index, &actual_median) in filtered_image.values.iter().enumerate() {
                let mut samples: [f32; 25] = std::array::from_fn(|sample_index| {
                    let x = (pixel_index % width + sample_index % 5).saturating_sub(2).min(width - 1);
                    let y = (pixel_index / width + sample_index / 5).saturating_sub(2).min(height - 1);
                    image.get_row(y)[x]
                });
                samples.sort_by(f32::total_cmp);
                assert_eq!(actual_median, samples[12], "pixel {pixel_index} of {width} x {height}");
            }
        }
    }
}
