//! Partitions frame groups into fixed-camera windows and single groups.

use std::collections::VecDeque;
use std::iter::Fuse;

use crate::cell_means::{CELL_COUNT, CellMeans};
use crate::deduplication::FrameGroup;
use crate::error::Result;

/// Two frames have the same view if half of their cells differ by at most this many 8-bit levels in every channel.
const MAX_SAME_VIEW_DIFFERENCE_LEVELS: i16 = 12;
/// The minimum duration of a window that is not an entire video.
const MIN_WINDOW_DURATION_SECONDS: f64 = 30.0;
/// The minimum duration of a window that is an entire video.
const MIN_VIDEO_DURATION_SECONDS: f64 = 5.0;

/// A frame group, and the cell means of its first sample.
pub(crate) struct DownsampledGroup {
    pub group: FrameGroup,
    pub cells: CellMeans,
}

impl DownsampledGroup {
    fn new(group: FrameGroup, side_length: usize) -> Self {
        Self { cells: CellMeans::from_pixels(&group.pixels, side_length), group }
    }

    fn has_same_view(&self, reference_group: &Self) -> bool {
        let cell_differences = self.cells.compute_compensated_differences(&reference_group.cells);
        let unchanged_cell_count = cell_differences
            .iter()
            .filter(|channel_differences| {
                channel_differences
                    .iter()
                    .all(|difference| difference.abs() <= MAX_SAME_VIEW_DIFFERENCE_LEVELS)
            })
            .count();
        2 * unchanged_cell_count >= CELL_COUNT
    }
}

/// One part of the partition of a video's groups.
pub(crate) enum GroupSequence {
    /// A group that is in no window.
    SingleGroup(FrameGroup),
    /// Consecutive groups that have the same view. None is interpolated.
    FixedCameraWindow(Vec<DownsampledGroup>),
}

/// An iterator over the [`GroupSequence`]s of a video.
///
/// A sequence does not depend on earlier groups, so starting at the end of any sequence yields the same subsequent ones.
pub(crate) struct WindowPartitioner<I> {
    groups: Fuse<I>,
    side_length: usize,
    /// The groups that have been read but not yielded.
    lookahead_groups: VecDeque<DownsampledGroup>,
    /// The start time of the group that ended the last scanned run of groups with the same view.
    view_change_time: f64,
}

impl<I: Iterator<Item = Result<FrameGroup>>> WindowPartitioner<I> {
    /// Partitions `groups`, whose frames have `side_length` x `side_length` pixels.
    pub fn new(groups: I, side_length: usize) -> Self {
        Self { groups: groups.fuse(), side_length, lookahead_groups: VecDeque::new(), view_change_time: 0.0 }
    }

    /// Reads groups until `lookahead_groups` contains `group_index`. Returns false if the video ends first.
    fn fill_lookahead(&mut self, group_index: usize) -> Result<bool> {
        while self.lookahead_groups.len() <= group_index {
            let Some(group) = self.groups.next().transpose()? else { return Ok(false) };
            self.lookahead_groups.push_back(DownsampledGroup::new(group, self.side_length));
        }
        Ok(true)
    }

    /// Returns whether the group at `view_change_time` also ends the run of the first lookahead group before
    /// [`MIN_WINDOW_DURATION_SECONDS`]. In edited video, this one comparison replaces a scan of the run.
    fn is_view_change_ahead(&self) -> bool {
        let first_group = &self.lookahead_groups[0];
        self.view_change_time - first_group.group.start_time < MIN_WINDOW_DURATION_SECONDS
            && self.lookahead_groups.iter().skip(1).any(|later_group| {
                later_group.group.start_time == self.view_change_time
                    && !later_group.has_same_view(first_group)
            })
    }

    /// Returns the number of groups in the window that starts at the first lookahead group, or `None` if there is no window.
    fn count_window_groups(&mut self) -> Result<Option<usize>> {
        if self.is_view_change_ahead() {
            return Ok(None);
        }
        let start_time = self.lookahead_groups[0].group.start_time;
        let mut run_group_count = 1;
        // The group count and the end time of the shortest prefix of the run that is long enough for a window.
        let mut shortest_window: Option<(usize, f64)> = None;
        loop {
            let run_end_time = self.lookahead_groups[run_group_count - 1].group.get_end_time();
            let run_duration_seconds = run_end_time - start_time;
            if run_duration_seconds >= MIN_WINDOW_DURATION_SECONDS {
                let (group_count, end_time) = *shortest_window.get_or_insert((run_group_count, run_end_time));
                // The run is split only if its tail is also long enough for a window.
                if run_end_time - end_time >= MIN_WINDOW_DURATION_SECONDS {
                    return Ok(Some(group_count));
                }
            }
            if !self.fill_lookahead(run_group_count)? {
                let is_entire_video = start_time == 0.0 && run_duration_seconds >= MIN_VIDEO_DURATION_SECONDS;
                return Ok((shortest_window.is_some() || is_entire_video).then_some(run_group_count));
            }
            let next_group = &self.lookahead_groups[run_group_count];
            if !next_group.has_same_view(&self.lookahead_groups[0]) {
                self.view_change_time = next_group.group.start_time;
                return Ok(shortest_window.is_some().then_some(run_group_count));
            }
            run_group_count += 1;
        }
    }

    /// Removes the first `group_count` lookahead groups, and returns them with each interpolated group split in two.
    fn take_window(&mut self, group_count: usize) -> Vec<DownsampledGroup> {
        let side_length = self.side_length;
        let mut window_groups = Vec::new();
        for mut downsampled_group in self.lookahead_groups.drain(..group_count) {
            let interpolated_sample = downsampled_group.group.interpolated_sample.take();
            if interpolated_sample.is_some() {
                downsampled_group.group.end_times.truncate(1);
            }
            window_groups.push(downsampled_group);
            window_groups.extend(
                interpolated_sample
                    .map(|sample| DownsampledGroup::new(FrameGroup::from_sample(sample), side_length)),
            );
        }
        for downsampled_group in window_groups.iter_mut().rev().skip(1) {
            downsampled_group.group.is_window_continued = true;
        }
        window_groups
    }

    fn read_sequence(&mut self) -> Result<Option<GroupSequence>> {
        if !self.fill_lookahead(0)? {
            return Ok(None);
        }
        Ok(match self.count_window_groups()? {
            Some(group_count) => Some(GroupSequence::FixedCameraWindow(self.take_window(group_count))),
            None => self
                .lookahead_groups
                .pop_front()
                .map(|first_group| GroupSequence::SingleGroup(first_group.group)),
        })
    }
}

impl<I: Iterator<Item = Result<FrameGroup>>> Iterator for WindowPartitioner<I> {
    type Item = Result<GroupSequence>;

    fn next(&mut self) -> Option<Self::Item> {
        let sequence = self.read_sequence();
        if sequence.is_err() {
            // The partition of the lookahead groups depends on the groups that could not be read.
            self.lookahead_groups.clear();
        }
        sequence.transpose()
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use drft_base::{Span, derive_seed};

    use super::*;
    use crate::cell_means::CELLS_PER_SIDE;
    use crate::sampling::Sample;

    /// Returns the 1 s sample at `sample_index`, whose pixels are a random texture that depends only on `view_id`.
    fn create_sample(sample_index: usize, view_id: usize) -> Sample {
        Sample {
            span: Span::new(sample_index as f64, sample_index as f64 + 1.0),
            has_cut_at_end: false,
            frame_index: sample_index,
            pixels: (0..CELL_COUNT * 3)
                .map(|byte_offset| derive_seed(view_id as u64, byte_offset as u64) as u8)
                .collect(),
        }
    }

    fn create_interpolated_group(sample_index: usize, view_id: usize) -> FrameGroup {
        let second_sample = create_sample(sample_index + 1, view_id);
        let mut group = FrameGroup::from_sample(create_sample(sample_index, view_id));
        group.end_times.push(second_sample.span.end);
        group.interpolated_sample = Some(second_sample);
        group
    }

    fn partition_groups(groups: Vec<FrameGroup>) -> Vec<GroupSequence> {
        WindowPartitioner::new(groups.into_iter().map(Ok), CELLS_PER_SIDE).map(Result::unwrap).collect()
    }

    /// Returns the first and last sample index of each window, for one group for each of `sample_indices`.
    fn find_windows(sample_indices: Range<usize>, get_view_id: impl Fn(usize) -> usize) -> Vec<[usize; 2]> {
        let create_group =
            |sample_index| FrameGroup::from_sample(create_sample(sample_index, get_view_id(sample_index)));
        partition_groups(sample_indices.map(create_group).collect())
            .into_iter()
            .filter_map(|sequence| match sequence {
                GroupSequence::SingleGroup(_) => None,
                GroupSequence::FixedCameraWindow(window_groups) => Some(
                    [0, window_groups.len() - 1]
                        .map(|group_index| window_groups[group_index].group.frame_index),
                ),
            })
            .collect()
    }

    #[test]
    fn groups_of_edited_video_are_unchanged() {
        let expected_groups: Vec<FrameGroup> =
            (0..40).map(|group_index| create_interpolated_group(2 * group_index, group_index / 14)).collect();
        let sequences = partition_groups(expected_groups.clone());
        assert_eq!(sequences.len(), expected_groups.len());
        for (sequence, expected_group) in sequences.iter().zip(&expected_groups) {
            assert!(matches!(sequence, GroupSequence::SingleGroup(group) if group == expected_group));
        }
    }

    #[test]
    fn short_tail_is_merged_into_the_last_window() {
        assert_eq!(find_windows(0..59, |_| 0), [[0, 58]]);
        assert_eq!(find_windows(0..60, |_| 0), [[0, 29], [30, 59]]);
        assert_eq!(find_windows(0..100, |_| 0), [[0, 29], [30, 59], [60, 99]]);
    }

    #[test]
    fn short_run_is_a_window_only_if_it_is_the_entire_video() {
        assert_eq!(find_windows(0..5, |_| 0), [[0, 4]]);
        assert!(find_windows(0..4, |_| 0).is_empty());
        assert!(find_windows(1..20, |_| 0).is_empty());
        assert!(find_windows(0..20, |sample_index| sample_index / 19).is_empty());
    }

    #[test]
    fn resuming_after_any_sequence_yields_the_same_windows() {
        let get_view_id =
            |sample_index: usize| [10, 85, 95].partition_point(|&cut_index| cut_index <= sample_index);
        let expected_windows = [[10, 39], [40, 84], [95, 129]];
        for (start_index, skipped_window_count) in [(0, 0), (4, 0), (10, 0), (40, 1), (85, 2), (90, 2)] {
            assert_eq!(
                find_windows(start_index..130, get_view_id),
                expected_windows[skipped_window_count..],
                "start_index = {start_index}"
            );
        }
    }

    #[test]
    fn interpolated_groups_are_split_in_a_window() {
        let sequences = partition_groups(
            (0..3).map(|group_index| create_interpolated_group(2 * group_index, 0)).collect(),
        );
        let [GroupSequence::FixedCameraWindow(window_groups)] = sequences.as_slice() else {
            panic!("expected one window and no other sequence");
        };
        assert_eq!(window_groups.len(), 6);
        for (sample_index, downsampled_group) in window_groups.iter().enumerate() {
            let mut expected_group = FrameGroup::from_sample(create_sample(sample_index, 0));
            expected_group.is_window_continued = sample_index < 5;
            assert_eq!(downsampled_group.group, expected_group);
        }
    }
}
