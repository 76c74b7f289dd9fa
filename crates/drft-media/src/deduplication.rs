//! Groups consecutive samples that are near-duplicates, so that each group needs one embedding.

use std::collections::VecDeque;
use std::f32::consts::FRAC_1_SQRT_2;
use std::iter::Fuse;

use crate::cell_grid::sum_cells;
use crate::error::Result;
use crate::sampling::Sample;

/// The maximum number of cells on each side of the comparison grid. A 224-pixel frame has cells of 4 x 4 pixels.
const MAX_CELLS_PER_SIDE: usize = 56;
/// The number of cells on each side of a block. A block's mean detects changes below the cell threshold.
const CELLS_PER_BLOCK_SIDE: usize = 4;
/// A cell has changed if its difference exceeds the median noise by this factor.
const NOISE_THRESHOLD_FACTOR: f32 = 10.0;
/// The lower limit of a cell's change threshold, in 8-bit levels.
const MIN_CELL_THRESHOLD_LEVELS: f32 = 12.0;
/// The upper limit of a cell's change threshold, in 8-bit levels.
const MAX_CELL_THRESHOLD_LEVELS: f32 = 40.0;
/// A block's change threshold, as a fraction of a cell's.
const BLOCK_THRESHOLD_FRACTION: f32 = 0.4;
/// The maximum width and height, in blocks, of a timestamp overlay at the top or bottom edge. Its changes are ignored.
const MAX_OVERLAY_BLOCKS_PER_SIDE: usize = 2;
/// The maximum number of samples in a group, which bounds the time from the embedded frame to the last sample.
const MAX_GROUP_SAMPLE_COUNT: usize = 60;
/// A frame can be interpolated if it differs from its predecessor by at most this fraction of the contrast.
const MAX_INTERPOLATED_DISTANCE_FRACTION: f32 = 0.3;
/// The minimum ratio of the third frame's distance from the first frame to the second frame's, for continuous motion.
const MIN_DISTANCE_GROWTH_FACTOR: f32 = 1.1;

/// Consecutive samples that need only one embedding: near-duplicates, or two samples of slow motion.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct FrameGroup {
    /// The RGB bytes of the first sample.
    pub pixels: Vec<u8>,
    /// The end time of each sample, in seconds.
    pub end_times: Vec<f64>,
    /// The RGB bytes of the region that changed, with the shape of `pixels`. It is set by
    /// [`extract_regions`](crate::extract_regions).
    pub region_pixels: Option<Vec<u8>>,
    /// True if the next group is in the same fixed-camera window. An extraction cannot resume between the two.
    pub is_window_continued: bool,
    /// The start time of the first sample, in seconds.
    pub(crate) start_time: f64,
    /// The [`Sample::frame_index`] of the first sample.
    pub(crate) frame_index: usize,
    /// The second sample, if its embedding is interpolated.
    pub(crate) interpolated_sample: Option<Sample>,
}

impl FrameGroup {
    pub(crate) fn from_sample(sample: Sample) -> Self {
        Self {
            pixels: sample.pixels,
            end_times: vec![sample.span.end],
            region_pixels: None,
            is_window_continued: false,
            start_time: sample.span.start,
            frame_index: sample.frame_index,
            interpolated_sample: None,
        }
    }

    /// Returns whether the group has two samples and the second's embedding is interpolated between this group and the next.
    pub fn is_interpolated(&self) -> bool {
        self.interpolated_sample.is_some()
    }

    /// Returns the end time of the last sample, in seconds.
    pub fn get_end_time(&self) -> f64 {
        self.end_times[self.end_times.len() - 1]
    }
}

/// Groups `samples`, whose frames have `side_length` x `side_length` pixels.
///
/// Starting at the end of any group yields the same subsequent groups, so an interrupted extraction can be resumed.
pub fn deduplicate_frames(
    samples: impl Iterator<Item = Result<Sample>>,
    side_length: usize,
) -> impl Iterator<Item = Result<FrameGroup>> {
    FrameDeduplicator { samples: samples.fuse(), lookahead_samples: VecDeque::new(), side_length }
}

struct FrameDeduplicator<I> {
    samples: Fuse<I>,
    /// Up to two samples that have been read but not assigned to a group.
    lookahead_samples: VecDeque<Result<Sample>>,
    side_length: usize,
}

impl<I: Iterator<Item = Result<Sample>>> FrameDeduplicator<I> {
    /// Consumes the samples that belong to the same group as `first_sample`, and returns the group.
    fn build_group(&mut self, first_sample: Sample) -> FrameGroup {
        let mut change_detector = ChangeDetector::new(&first_sample.pixels, self.side_length);
        let mut end_times = vec![first_sample.span.end];
        let mut interpolated_sample = None;
        while end_times.len() < MAX_GROUP_SAMPLE_COUNT && interpolated_sample.is_none() {
            let missing_sample_count = 2 - self.lookahead_samples.len();
            self.lookahead_samples.extend(self.samples.by_ref().take(missing_sample_count));
            let Some(Ok(candidate_sample)) = self.lookahead_samples.front() else { break };
            if change_detector.detect_change(&candidate_sample.pixels) {
                let Some(Ok(next_sample)) = self.lookahead_samples.get(1) else { break };
                let is_interpolated = end_times.len() == 1
                    && !first_sample.has_cut_at_end
                    && !candidate_sample.has_cut_at_end
                    && can_interpolate(
                        [&first_sample.pixels, &candidate_sample.pixels, &next_sample.pixels],
                        self.side_length,
                    );
                if !is_interpolated {
                    break;
                }
                interpolated_sample = Some(candidate_sample.clone());
            }
            end_times.push(candidate_sample.span.end);
            self.lookahead_samples.pop_front();
        }
        FrameGroup { end_times, interpolated_sample, ..FrameGroup::from_sample(first_sample) }
    }
}

impl<I: Iterator<Item = Result<Sample>>> Iterator for FrameDeduplicator<I> {
    type Item = Result<FrameGroup>;

    fn next(&mut self) -> Option<Self::Item> {
        let first_sample = self.lookahead_samples.pop_front().or_else(|| self.samples.next())?;
        Some(first_sample.map(|sample| self.build_group(sample)))
    }
}

/// Returns whether the second of three `frames` is within [`MAX_INTERPOLATED_DISTANCE_FRACTION`] of the first, and the
/// distance from the first grows by at least [`MIN_DISTANCE_GROWTH_FACTOR`] in the third.
///
/// The third frame is always embedded, so no event that lasts two samples is missed. A change that reverts in the
/// third frame fails the distance test, so it is embedded too.
fn can_interpolate(frames: [&[u8]; 3], side_length: usize) -> bool {
    let [first_sums, second_sums, third_sums] = frames.map(|pixels| {
        sum_cells(pixels, side_length, side_length.div_ceil(MAX_CELLS_PER_SIDE) * CELLS_PER_BLOCK_SIDE)
    });
    let mean_block_sum =
        (first_sums.iter().copied().map(u64::from).sum::<u64>() / first_sums.len() as u64) as u32;
    let contrast = compute_l1_distance(&first_sums, &vec![mean_block_sum; first_sums.len()]);
    let second_distance = compute_l1_distance(&first_sums, &second_sums);
    let third_distance = compute_l1_distance(&first_sums, &third_sums);
    second_distance <= MAX_INTERPOLATED_DISTANCE_FRACTION * contrast
        && third_distance >= MIN_DISTANCE_GROWTH_FACTOR * second_distance
}

fn compute_l1_distance(left_sums: &[u32], right_sums: &[u32]) -> f32 {
    left_sums.iter().zip(right_sums).map(|(left_sum, right_sum)| left_sum.abs_diff(*right_sum) as f32).sum()
}

/// Returns the change threshold of a cell, from the noise in the per-cell, per-channel `differences`.
fn compute_cell_threshold(differences: &[f32]) -> f32 {
    // Noise is measured between adjacent cells, so that a change of lighting does not count as noise.
    let mut noise_levels: Vec<f32> =
        differences.windows(4).map(|window| FRAC_1_SQRT_2 * (window[0] - window[3]).abs()).collect();
    noise_levels.sort_unstable_by(f32::total_cmp);
    let median_noise = noise_levels.get(noise_levels.len() / 2).copied().unwrap_or(0.0);
    (NOISE_THRESHOLD_FACTOR * median_noise).clamp(MIN_CELL_THRESHOLD_LEVELS, MAX_CELL_THRESHOLD_LEVELS)
}

struct BlockPosition {
    row_index: usize,
    column_index: usize,
}

impl BlockPosition {
    /// Returns the block that contains the cell at the row-major `cell_index`, in a grid with `cells_per_row` columns.
    fn from_cell_index(cell_index: usize, cells_per_row: usize) -> Self {
        Self {
            row_index: cell_index / cells_per_row / CELLS_PER_BLOCK_SIDE,
            column_index: cell_index % cells_per_row / CELLS_PER_BLOCK_SIDE,
        }
    }
}

/// Returns whether all `blocks` fit in one timestamp overlay, in a square grid with `blocks_per_row` columns.
fn are_blocks_within_overlay(blocks: &[BlockPosition], blocks_per_row: usize) -> bool {
    let left_column_index = blocks.iter().map(|block| block.column_index).min().unwrap_or(0);
    [0, blocks_per_row.saturating_sub(MAX_OVERLAY_BLOCKS_PER_SIDE)].into_iter().any(|top_row_index| {
        let overlay_row_range = top_row_index..top_row_index + MAX_OVERLAY_BLOCKS_PER_SIDE;
        blocks.iter().all(|block| {
            overlay_row_range.contains(&block.row_index)
                && block.column_index < left_column_index + MAX_OVERLAY_BLOCKS_PER_SIDE
        })
    })
}

/// Returns whether all row-major `cell_indices` fit in one timestamp overlay, in a square grid with `cells_per_row` columns.
pub(crate) fn are_cells_within_overlay(cell_indices: &[usize], cells_per_row: usize) -> bool {
    let blocks: Vec<BlockPosition> = cell_indices
        .iter()
        .map(|&cell_index| BlockPosition::from_cell_index(cell_index, cells_per_row))
        .collect();
    are_blocks_within_overlay(&blocks, cells_per_row.div_ceil(CELLS_PER_BLOCK_SIDE))
}

/// Compares frames with the first frame of a group, so that slow changes accumulate.
struct ChangeDetector {
    side_length: usize,
    /// The number of pixels on each side of a cell.
    cell_side_length: usize,
    reference_cell_sums: Vec<u32>,
    /// The blocks that have changed since the reference frame.
    /// An overlay changes the same blocks; a moving object does not.
    changed_blocks: Vec<BlockPosition>,
}

impl ChangeDetector {
    fn new(reference_pixels: &[u8], side_length: usize) -> Self {
        let cell_side_length = side_length.div_ceil(MAX_CELLS_PER_SIDE);
        let reference_cell_sums = sum_cells(reference_pixels, side_length, cell_side_length);
        Self { side_length, cell_side_length, reference_cell_sums, changed_blocks: Vec::new() }
    }

    /// Records the blocks in which `pixels` differs from the reference frame, and returns whether the
    /// accumulated changes extend beyond a timestamp overlay.
    fn detect_change(&mut self, pixels: &[u8]) -> bool {
        let cell_area = self.cell_side_length.pow(2) as f32;
        let differences: Vec<f32> = sum_cells(pixels, self.side_length, self.cell_side_length)
            .iter()
            .zip(&self.reference_cell_sums)
            .map(|(&current_sum, &reference_sum)| (current_sum as f32 - reference_sum as f32) / cell_area)
            .collect();
        let cell_threshold = compute_cell_threshold(&differences);

        let cells_per_row = self.side_length.div_ceil(self.cell_side_length);
        let blocks_per_row = cells_per_row.div_ceil(CELLS_PER_BLOCK_SIDE);
        let mut block_means = vec![[0f32; 3]; blocks_per_row * blocks_per_row];
        let mut has_changed_cell_by_block = vec![false; blocks_per_row * blocks_per_row];
        for (cell_index, channel_differences) in differences.chunks_exact(3).enumerate() {
            let block = BlockPosition::from_cell_index(cell_index, cells_per_row);
            let block_index = block.row_index * blocks_per_row + block.column_index;
            for (channel_mean, difference) in block_means[block_index].iter_mut().zip(channel_differences) {
                *channel_mean += difference / CELLS_PER_BLOCK_SIDE.pow(2) as f32;
                has_changed_cell_by_block[block_index] |= difference.abs() > cell_threshold;
            }
        }

        let block_threshold = BLOCK_THRESHOLD_FRACTION * cell_threshold;
        for (block_index, channel_means) in block_means.iter().enumerate() {
            if has_changed_cell_by_block[block_index]
                || channel_means.iter().any(|channel_mean| channel_mean.abs() > block_threshold)
            {
                let row_index = block_index / blocks_per_row;
                let column_index = block_index % blocks_per_row;
                self.changed_blocks.push(BlockPosition { row_index, column_index });
            }
        }
        !are_blocks_within_overlay(&self.changed_blocks, blocks_per_row)
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use drft_base::{Span, derive_seed};

    use super::*;

    const FRAME_SIDE_LENGTH: usize = 224;
    /// The index of the sample that ends at a cut.
    const CUT_SAMPLE_INDEX: usize = 204;

    /// Returns the first index of each group in a synthetic static scene with a 1 s sample for each of `sample_indices`.
    /// Each byte has uniform noise of up to `max_noise`, plus `draw_foreground(sample_index, y, x)`.
    fn find_group_start_indices(
        sample_indices: Range<usize>,
        max_noise: u64,
        draw_foreground: impl Fn(usize, usize, usize) -> u8,
    ) -> Vec<usize> {
        let create_sample = |sample_index: usize| {
            let compute_byte = |byte_offset: usize| {
                let y = byte_offset / 3 / FRAME_SIDE_LENGTH;
                let x = byte_offset / 3 % FRAME_SIDE_LENGTH;
                let noise = derive_seed(sample_index as u64, byte_offset as u64) % (max_noise + 1);
                ((x / 9 + y / 7) % 5 * 15) as u8 + noise as u8 + draw_foreground(sample_index, y, x)
            };
            Ok(Sample {
                span: Span::new(sample_index as f64, sample_index as f64 + 1.0),
                has_cut_at_end: sample_index == CUT_SAMPLE_INDEX,
                frame_index: sample_index,
                pixels: (0..FRAME_SIDE_LENGTH * FRAME_SIDE_LENGTH * 3).map(compute_byte).collect(),
            })
        };
        let groups: Vec<FrameGroup> =
            deduplicate_frames(sample_indices.clone().map(create_sample), FRAME_SIDE_LENGTH)
                .collect::<Result<_>>()
                .unwrap();
        let covered_sample_indices: Vec<usize> =
            groups.iter().flat_map(|group| &group.end_times).map(|&end_time| end_time as usize - 1).collect();
        assert_eq!(covered_sample_indices, sample_indices.collect::<Vec<_>>());
        groups.iter().map(|group| group.end_times[0] as usize - 1).collect()
    }

    fn draw_timestamp(sample_index: usize, y: usize, x: usize) -> u8 {
        let is_set =
            derive_seed(sample_index as u64, (y / 3 * FRAME_SIDE_LENGTH + x / 3) as u64).is_multiple_of(2);
        100 * u8::from((206..218).contains(&y) && (186..198).contains(&x) && is_set)
    }

    fn draw_object(top_y: usize, left_x: usize, y: usize, x: usize) -> u8 {
        60 * u8::from((top_y..top_y + 12).contains(&y) && (left_x..left_x + 4).contains(&x))
    }

    #[test]
    fn ignores_noise_and_a_timestamp_overlay() {
        for max_noise in [0, 10, 40] {
            assert_eq!(
                find_group_start_indices(0..125, max_noise, draw_timestamp),
                [0, 60, 120],
                "max_noise = {max_noise}"
            );
        }
    }

    #[test]
    fn detects_a_small_moving_object_in_two_samples_at_any_row() {
        for top_y in [2, 101, 205] {
            let draw_moving_object = |sample_index, y, x| match sample_index {
                7 | 8 => draw_object(top_y, 50 + 70 * (sample_index - 7), y, x),
                _ => 0,
            };
            let draw_object_and_timestamp = |sample_index, y, x| {
                draw_moving_object(sample_index, y, x) + draw_timestamp(sample_index, y, x)
            };
            assert_eq!(
                find_group_start_indices(0..15, 10, draw_object_and_timestamp)[..3],
                [0, 7, 8],
                "top_y = {top_y}"
            );
            assert_eq!(
                find_group_start_indices(0..15, 10, draw_moving_object)[1],
                if top_y == 101 { 7 } else { 8 },
                "top_y = {top_y}"
            );
        }
    }

    #[test]
    fn interpolates_slow_motion_but_not_cuts_or_fast_motion() {
        let draw_wipe = |pixels_per_sample: usize| {
            move |sample_index, _, x| 150 * u8::from(x < 60 + sample_index % 100 * pixels_per_sample)
        };
        assert_eq!(find_group_start_indices(0..8, 10, draw_wipe(3)), [0, 2, 4, 6, 7]);
        assert_eq!(find_group_start_indices(200..208, 10, draw_wipe(3)), [200, 202, 204, 205, 207]);
        assert_eq!(find_group_start_indices(0..4, 10, draw_wipe(50)), [0, 1, 2, 3]);
    }

    #[test]
    fn detects_an_object_at_any_offset_in_a_group_even_for_one_sample() {
        for visible_sample_indices in
            (0..4usize).flat_map(|start_index| [start_index..start_index + 1, start_index..start_index + 2])
        {
            let draw_foreground = |sample_index, y, x| {
                u8::from(visible_sample_indices.contains(&sample_index))
                    * draw_object(101, 30 + 40 * sample_index, y, x)
            };
            let group_start_indices = find_group_start_indices(0..7, 10, draw_foreground);
            assert!(
                group_start_indices.iter().any(|start_index| visible_sample_indices.contains(start_index)),
                "no group starts at a sample in {visible_sample_indices:?}"
            );
        }
    }

    #[test]
    fn slow_changes_accumulate_and_resuming_yields_the_same_groups() {
        let draw_fade_in = |sample_index, _, _| sample_index as u8;
        let group_start_indices = find_group_start_indices(0..30, 0, draw_fade_in);
        assert_eq!(group_start_indices[..3], [0, 5, 10]);
        assert_eq!(
            find_group_start_indices(group_start_indices[2]..30, 0, draw_fade_in),
            group_start_indices[2..]
        );
    }
}
