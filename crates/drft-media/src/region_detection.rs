//! Detects the region of a frame that differs from the background of a fixed camera.

use crate::box_filter::PixelSquare;
use crate::cell_means::{CELL_COUNT, CELLS_PER_SIDE, CellMeans};
use crate::deduplication::are_cells_within_overlay;

/// A cell has changed if a channel exceeds the background's tolerance by more than this many 8-bit levels.
const CHANGE_THRESHOLD_LEVELS: f32 = 20.0;
/// The minimum number of changed cells in a region.
const MIN_CHANGED_CELL_COUNT: usize = 3;
/// A region's side length, as a multiple of the longer side of the bounding box of its changed cells.
const REGION_MARGIN_FACTOR: f64 = 1.4;
/// The maximum ratio of the frame's short side to a region's side.
pub(crate) const MAX_ZOOM_FACTOR: usize = 4;
/// The maximum side length of a region, as a fraction of the frame's short side.
const MAX_REGION_SIDE_FRACTION: f64 = 0.8;

/// The changed cells of one 8-connected component of the dilated change mask.
struct ChangeComponent {
    cell_indices: Vec<usize>,
    /// The sum of the cells' differences beyond the tolerance, in 8-bit levels.
    total_difference: f32,
}

/// The static content of a fixed-camera window.
pub(crate) struct Background {
    median_cells: CellMeans,
    /// The lowest and highest tolerated difference of each cell and channel: half of the difference to the extremes
    /// of its 3 x 3 neighborhood, so that a slight shift of an edge is not a change.
    tolerances: Vec<[[f32; 2]; 3]>,
}

impl Background {
    /// Computes the weighted median of `weighted_frames`, which is a non-empty list of frames and their durations.
    pub fn from_weighted_frames(weighted_frames: &[(&CellMeans, f64)]) -> Self {
        let compute_median = |cell_index: usize, channel_index: usize| {
            compute_weighted_median(
                weighted_frames
                    .iter()
                    .map(|&(cells, weight)| (cells.0[cell_index][channel_index], weight))
                    .collect(),
            )
        };
        let median_colors: Vec<[u8; 3]> = (0..CELL_COUNT)
            .map(|cell_index| [0, 1, 2].map(|channel_index| compute_median(cell_index, channel_index)))
            .collect();
        let compute_tolerance = |cell_index: usize, channel_index: usize| {
            let center_level = f32::from(median_colors[cell_index][channel_index]);
            iterate_neighborhood(cell_index)
                .map(|neighbor_index| {
                    (f32::from(median_colors[neighbor_index][channel_index]) - center_level) / 2.0
                })
                .fold([0f32; 2], |[lower_bound, upper_bound], difference| {
                    [lower_bound.min(difference), upper_bound.max(difference)]
                })
        };
        let tolerances = (0..CELL_COUNT)
            .map(|cell_index| [0, 1, 2].map(|channel_index| compute_tolerance(cell_index, channel_index)))
            .collect();
        Self { median_cells: CellMeans(median_colors), tolerances }
    }

    /// Returns the square around the largest change in `cells`, in a frame of `frame_size` (width and height) pixels.
    /// Returns `None` if nothing changed, or if the square exceeds [`MAX_REGION_SIDE_FRACTION`].
    pub fn detect_region(&self, cells: &CellMeans, frame_size: [usize; 2]) -> Option<PixelSquare> {
        let (_, largest_component) = find_components(&self.compute_excess_differences(cells))
            .into_iter()
            .filter(|component| component.cell_indices.len() >= MIN_CHANGED_CELL_COUNT)
            .map(|component| (are_cells_within_overlay(&component.cell_indices, CELLS_PER_SIDE), component))
            .max_by(|(is_left_overlay, left_component), (is_right_overlay, right_component)| {
                // A timestamp overlay ranks below every other component.
                is_right_overlay
                    .cmp(is_left_overlay)
                    .then(left_component.total_difference.total_cmp(&right_component.total_difference))
            })?;
        compute_enclosing_square(&largest_component.cell_indices, frame_size)
    }

    /// Returns, for each of `cells`, the largest amount by which a channel exceeds its tolerance.
    fn compute_excess_differences(&self, cells: &CellMeans) -> Vec<f32> {
        cells
            .compute_compensated_differences(&self.median_cells)
            .into_iter()
            .zip(&self.tolerances)
            .map(|(channel_differences, channel_tolerances)| {
                channel_differences
                    .into_iter()
                    .map(f32::from)
                    .zip(channel_tolerances)
                    .map(|(difference, &[lower_bound, upper_bound])| {
                        (difference - upper_bound).max(lower_bound - difference)
                    })
                    .fold(0.0, f32::max)
            })
            .collect()
    }
}

/// Returns the lowest level at which the cumulative weight of `weighted_levels` reaches half of the total.
fn compute_weighted_median(mut weighted_levels: Vec<(u8, f64)>) -> u8 {
    weighted_levels.sort_by_key(|&(level, _)| level);
    let mut remaining_weight = weighted_levels.iter().map(|&(_, weight)| weight).sum::<f64>() / 2.0;
    for (level, weight) in weighted_levels {
        remaining_weight -= weight;
        if remaining_weight <= 0.0 {
            return level;
        }
    }
    0
}

/// Returns the indices of the cells in the 3 x 3 neighborhood of `cell_index`, including `cell_index`.
fn iterate_neighborhood(cell_index: usize) -> impl Iterator<Item = usize> {
    let compute_range =
        |center_index: usize| center_index.saturating_sub(1)..(center_index + 2).min(CELLS_PER_SIDE);
    compute_range(cell_index / CELLS_PER_SIDE).flat_map(move |row_index| {
        compute_range(cell_index % CELLS_PER_SIDE)
            .map(move |column_index| row_index * CELLS_PER_SIDE + column_index)
    })
}

/// Returns the components of the cells whose `excess_differences` are above [`CHANGE_THRESHOLD_LEVELS`].
fn find_components(excess_differences: &[f32]) -> Vec<ChangeComponent> {
    let is_changed = |cell_index: usize| excess_differences[cell_index] > CHANGE_THRESHOLD_LEVELS;
    // The dilated change mask. The flood fill clears each cell that it visits.
    let mut unvisited_mask: Vec<bool> =
        (0..CELL_COUNT).map(|cell_index| iterate_neighborhood(cell_index).any(is_changed)).collect();
    let mut components = Vec::new();
    while let Some(seed_index) = unvisited_mask.iter().position(|&is_unvisited| is_unvisited) {
        let mut component = ChangeComponent { cell_indices: Vec::new(), total_difference: 0.0 };
        let mut pending_indices = vec![seed_index];
        while let Some(cell_index) = pending_indices.pop() {
            if !std::mem::take(&mut unvisited_mask[cell_index]) {
                continue;
            }
            if is_changed(cell_index) {
                component.cell_indices.push(cell_index);
                component.total_difference += excess_differences[cell_index];
            }
            pending_indices.extend(iterate_neighborhood(cell_index));
        }
        components.push(component);
    }
    components
}

/// Returns the square that encloses the non-empty `cell_indices` with a margin, in a frame of `width` x `height` pixels.
/// Returns `None` if it exceeds [`MAX_REGION_SIDE_FRACTION`].
fn compute_enclosing_square(cell_indices: &[usize], [width, height]: [usize; 2]) -> Option<PixelSquare> {
    let [left_x, right_x] =
        compute_pixel_bounds(cell_indices.iter().map(|cell_index| cell_index % CELLS_PER_SIDE), width);
    let [top_y, bottom_y] =
        compute_pixel_bounds(cell_indices.iter().map(|cell_index| cell_index / CELLS_PER_SIDE), height);
    let short_side = width.min(height);
    let box_side_length = (right_x - left_x).max(bottom_y - top_y);
    let side_length =
        ((REGION_MARGIN_FACTOR * box_side_length).round() as usize).max(short_side / MAX_ZOOM_FACTOR);
    if side_length as f64 > MAX_REGION_SIDE_FRACTION * short_side as f64 {
        return None;
    }
    let compute_offset = |center_coordinate: f64, frame_length: usize| {
        ((center_coordinate - side_length as f64 / 2.0).max(0.0).round() as usize)
            .min(frame_length - side_length)
    };
    Some(PixelSquare {
        left_x: compute_offset(left_x.midpoint(right_x), width),
        top_y: compute_offset(top_y.midpoint(bottom_y), height),
        side_length,
    })
}

/// Returns the start and end coordinate of the cell rows or columns `axis_indices`, on an axis of `frame_length` pixels.
fn compute_pixel_bounds(axis_indices: impl Iterator<Item = usize>, frame_length: usize) -> [f64; 2] {
    axis_indices
        .fold([CELLS_PER_SIDE, 0], |[start_index, end_index], axis_index| {
            [start_index.min(axis_index), end_index.max(axis_index + 1)]
        })
        .map(|axis_index| (axis_index * frame_length) as f64 / CELLS_PER_SIDE as f64)
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use super::*;

    /// A frame size at which a cell is 20 pixels wide and 10 pixels high.
    const LANDSCAPE_FRAME_SIZE: [usize; 2] = [1120, 560];

    /// Returns gray cells with the level `compute_level(row_index, column_index)`.
    fn create_cells(compute_level: impl Fn(usize, usize) -> u8) -> CellMeans {
        CellMeans(
            (0..CELL_COUNT)
                .map(|cell_index| {
                    [compute_level(cell_index / CELLS_PER_SIDE, cell_index % CELLS_PER_SIDE); 3]
                })
                .collect(),
        )
    }

    /// Returns a dark frame with a bright rectangle for each `[row_range, column_range]` of `rectangles`.
    fn draw_rectangles(rectangles: &[[Range<usize>; 2]]) -> CellMeans {
        create_cells(|row_index, column_index| {
            let is_covered = rectangles.iter().any(|[row_range, column_range]| {
                row_range.contains(&row_index) && column_range.contains(&column_index)
            });
            if is_covered { 200 } else { 50 }
        })
    }

    fn detect_rectangles(rectangles: &[[Range<usize>; 2]], frame_size: [usize; 2]) -> Option<PixelSquare> {
        Background::from_weighted_frames(&[(&draw_rectangles(&[]), 1.0)])
            .detect_region(&draw_rectangles(rectangles), frame_size)
    }

    #[test]
    fn small_object_is_centered_in_a_square_of_the_minimum_size() {
        assert_eq!(
            detect_rectangles(&[[20..24, 30..32]], LANDSCAPE_FRAME_SIZE),
            Some(PixelSquare { left_x: 550, top_y: 150, side_length: 140 })
        );
    }

    #[test]
    fn region_in_a_corner_of_a_portrait_frame_is_within_the_frame() {
        assert_eq!(
            detect_rectangles(&[[46..56, 53..56]], [560, 1120]),
            Some(PixelSquare { left_x: 280, top_y: 840, side_length: 280 })
        );
    }

    #[test]
    fn large_change_and_change_of_two_cells_have_no_region() {
        assert_eq!(detect_rectangles(&[[10..45, 20..30]], LANDSCAPE_FRAME_SIZE), None);
        assert_eq!(detect_rectangles(&[[10..11, 20..22]], LANDSCAPE_FRAME_SIZE), None);
    }

    #[test]
    fn object_is_preferred_to_a_larger_timestamp_overlay() {
        assert_eq!(
            detect_rectangles(&[[1..6, 48..55], [20..24, 30..32]], LANDSCAPE_FRAME_SIZE),
            detect_rectangles(&[[20..24, 30..32]], LANDSCAPE_FRAME_SIZE)
        );
    }

    #[test]
    fn lighting_change_and_slight_shift_have_no_region() {
        let background_cells = draw_rectangles(&[[20..30, 20..30]]);
        let background = Background::from_weighted_frames(&[(&background_cells, 1.0)]);
        let brighter_cells =
            CellMeans(background_cells.0.iter().map(|color| color.map(|level| level + 40)).collect());
        assert_eq!(background.detect_region(&brighter_cells, LANDSCAPE_FRAME_SIZE), None);

        // The rectangle is shifted to the right by 0.4 cells.
        let shifted_cells = create_cells(|row_index, column_index| match (row_index, column_index) {
            (20..30, 20) => 140,
            (20..30, 21..30) => 200,
            (20..30, 30) => 110,
            _ => 50,
        });
        assert_eq!(background.detect_region(&shifted_cells, LANDSCAPE_FRAME_SIZE), None);
    }

    #[test]
    fn median_is_weighted_by_duration() {
        assert_eq!(compute_weighted_median(vec![(200, 1.0), (50, 20.0), (210, 1.0)]), 50);
    }
}
