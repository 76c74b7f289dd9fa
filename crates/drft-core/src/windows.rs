//! Sliding windows over videos whose duration exceeds the limit of a single forward pass.

use drft_base::{Span, VideoWindow};
use drft_nn::check_range;
use serde::Serialize;

use crate::error::{Error, Result};

/// The maximum number of windows of one length per video: 8.7 days of video with 30 s windows.
const MAX_WINDOW_COUNT: usize = 50_000;
/// The minimum number of segments that the median training moment must cover in a base window.
const MIN_MEDIAN_SEGMENT_COUNT: f64 = 2.0;
/// The minimum number of segments that the 5th-percentile training moment must cover in a base window.
const MIN_FIFTH_PERCENTILE_SEGMENT_COUNT: f64 = 0.5;
/// The length of an added window, as a multiple of the shortest moment that exceeds half the previous window.
const WINDOW_TO_MOMENT_RATIO: f64 = 6.0;
/// The minimum fraction of training moments that must exceed half a window for a longer window to be added.
const MIN_LONG_MOMENT_FRACTION: f64 = 0.005;
/// The factor by which a video may exceed a window's length without being split, and by which a span's length
/// may fall outside a window's range of moment lengths.
const LENGTH_TOLERANCE_FACTOR: f64 = 1.5;

/// The sliding window configuration for long videos. All values are in seconds.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct SlidingWindowConfig {
    /// The base window length. Adjacent windows overlap by at least 50%.
    pub length: f64,
    /// The maximum duration of a video that is processed as a single window.
    #[serde(rename = "from")]
    pub max_unsplit_duration: f64,
    /// Additional window lengths, in ascending order. Each covers the moments that exceed half the
    /// previous length.
    #[serde(rename = "longer")]
    pub longer_lengths: Vec<f64>,
}

/// Returns the value at `percentile_rank` in `sorted_values`, or `None` if the slice is empty.
fn get_percentile(sorted_values: &[f64], percentile_rank: usize) -> Option<f64> {
    sorted_values.get(sorted_values.len() * percentile_rank / 100).copied()
}

impl SlidingWindowConfig {
    /// Derives the window lengths for a model with `segment_count` segments from its training data.
    ///
    /// The base length is the 75th percentile of `video_durations`, capped so that the moments in
    /// `moment_durations` remain resolvable at the segment resolution. Returns `None` if either list is empty.
    pub fn from_training_durations(
        mut video_durations: Vec<f64>,
        mut moment_durations: Vec<f64>,
        segment_count: usize,
    ) -> Option<Self> {
        video_durations.sort_by(f64::total_cmp);
        moment_durations.sort_by(f64::total_cmp);
        let median_length_limit =
            get_percentile(&moment_durations, 50)? * segment_count as f64 / MIN_MEDIAN_SEGMENT_COUNT;
        let fifth_percentile_length_limit =
            get_percentile(&moment_durations, 5)? * segment_count as f64 / MIN_FIFTH_PERCENTILE_SEGMENT_COUNT;
        let max_length = median_length_limit.min(fifth_percentile_length_limit).max(1.0);
        let max_video_duration = *video_durations.last()?;
        let length = get_percentile(&video_durations, 75)?.min(max_length);
        let max_unsplit_duration = LENGTH_TOLERANCE_FACTOR * max_video_duration.min(max_length);

        let mut longer_lengths = Vec::new();
        let mut current_length = length;
        let mut covered_duration = max_unsplit_duration;
        while covered_duration < max_video_duration {
            let first_long_moment_index =
                moment_durations.partition_point(|&duration| 2.0 * duration <= current_length);
            let long_moment_durations = &moment_durations[first_long_moment_index..];
            if (long_moment_durations.len() as f64) < MIN_LONG_MOMENT_FRACTION * moment_durations.len() as f64
            {
                break;
            }
            current_length = WINDOW_TO_MOMENT_RATIO * long_moment_durations[0];
            covered_duration = LENGTH_TOLERANCE_FACTOR * current_length;
            longer_lengths.push(current_length);
        }
        Some(Self { length, max_unsplit_duration, longer_lengths })
    }

    pub(crate) fn validate(&self) -> Result<()> {
        check_range("windows.length", self.length, 1e-3..=self.max_unsplit_duration)?;
        let mut previous_length = self.length;
        for &length in &self.longer_lengths {
            check_range("each length in windows.longer", length, 2.0 * previous_length..=f64::MAX)?;
            previous_length = length;
        }
        Ok(())
    }

    /// Returns the window lengths for a video of `duration` seconds, in ascending order. The last length may
    /// equal `duration`.
    fn select_window_lengths(&self, duration: f64) -> Vec<f64> {
        if duration <= self.max_unsplit_duration {
            return vec![duration];
        }
        let mut window_lengths = vec![self.length];
        for &length in &self.longer_lengths {
            window_lengths.push(if duration <= LENGTH_TOLERANCE_FACTOR * length { duration } else { length });
        }
        window_lengths.dedup();
        window_lengths
    }

    /// Returns a training window that contains `moment_span`, in a video of `duration` seconds.
    ///
    /// `offset_fraction` interpolates between the earliest (0) and the latest (1) window that contains it.
    pub fn select_training_window(&self, moment_span: Span, duration: f64, offset_fraction: f64) -> Span {
        let moment_span = moment_span.clamp_to_duration(duration);
        let window_lengths = self.select_window_lengths(duration);
        let min_valid_length = window_lengths.iter().find(|&&length| length >= 2.0 * moment_span.length());
        let length =
            min_valid_length.unwrap_or(&window_lengths[window_lengths.len() - 1]).max(moment_span.length());
        let earliest_start_time = (moment_span.end - length).max(0.0);
        let latest_start_time = moment_span.start.min(duration - length);
        Span::new(0.0, length)
            .shift_times(earliest_start_time + offset_fraction * (latest_start_time - earliest_start_time))
    }

    /// Returns true if training assigns the length of `span`, within `LENGTH_TOLERANCE_FACTOR`, to windows of the
    /// length of `video_window`.
    ///
    /// `span` is normalized to `video_window`.
    pub(crate) fn is_length_in_range(&self, video_window: VideoWindow, span: Span) -> bool {
        let window_lengths = self.select_window_lengths(video_window.duration);
        let required_length = 2.0 * video_window.to_seconds(span).length();
        let scale_index =
            window_lengths.partition_point(|&length| length < video_window.window.length() * (1.0 - 1e-6));
        let is_above_lower_bound =
            scale_index == 0 || LENGTH_TOLERANCE_FACTOR * required_length >= window_lengths[scale_index - 1];
        let is_below_upper_bound = scale_index + 1 >= window_lengths.len()
            || required_length <= LENGTH_TOLERANCE_FACTOR * window_lengths[scale_index];
        is_above_lower_bound && is_below_upper_bound
    }
}

/// Returns the windows that cover a video of `duration` seconds, ordered by window length and then by start time.
pub(crate) fn split_into_video_windows(
    window_config: Option<&SlidingWindowConfig>,
    duration: f64,
) -> Result<Vec<VideoWindow>> {
    let mut video_windows = Vec::new();
    for length in
        window_config.map_or(vec![duration], |window_config| window_config.select_window_lengths(duration))
    {
        let step_count = (2.0 * (duration - length) / length).ceil();
        if step_count >= MAX_WINDOW_COUNT as f64 {
            return Err(Error::DurationExceedsLimit {
                duration_seconds: duration,
                limit_seconds: length * MAX_WINDOW_COUNT as f64 / 2.0,
            });
        }
        video_windows.extend((0..=step_count as usize).map(|step_index| {
            let start_time = (duration - length) * step_index as f64 / step_count.max(1.0);
            let window = Span::new(0.0, length).shift_times(start_time).clamp_to_duration(duration);
            VideoWindow { window, ..VideoWindow::from_duration(duration) }
        }));
    }
    Ok(video_windows)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn base_length_follows_video_durations_up_to_the_resolution_limit() {
        let derive_window_config = |durations: [f64; 4]| {
            SlidingWindowConfig::from_training_durations(durations.into(), vec![5.0; 9], 32).unwrap()
        };
        assert_eq!(
            derive_window_config([20.0, 40.0, 30.0, 10.0]),
            SlidingWindowConfig { length: 40.0, max_unsplit_duration: 60.0, longer_lengths: vec![] }
        );
        assert_eq!(
            derive_window_config([600.0; 4]),
            SlidingWindowConfig { length: 80.0, max_unsplit_duration: 120.0, longer_lengths: vec![] }
        );
    }

    #[test]
    fn bimodal_moment_durations_produce_two_window_lengths() {
        for (short_moment_count, expected_base_length) in [(95, 48.0), (10, 192.0)] {
            let durations = (0..100)
                .map(|moment_index| if moment_index < short_moment_count { 3.0 } else { 200.0 })
                .collect();
            let window_config =
                SlidingWindowConfig::from_training_durations(vec![3600.0; 4], durations, 32).unwrap();
            assert_eq!(window_config.length, expected_base_length);
            assert_eq!(window_config.longer_lengths, [1200.0]);

            let video_windows = split_into_video_windows(Some(&window_config), 3600.0).unwrap();
            let test_cases = [(Span::new(0.0, 3.0), expected_base_length), (Span::new(0.0, 200.0), 1200.0)];
            for (moment_span, expected_length) in test_cases {
                assert_eq!(
                    window_config.select_training_window(moment_span, 3600.0, 0.5).length(),
                    expected_length
                );
                for video_window in
                    video_windows.iter().filter(|video_window| video_window.window.start == 0.0)
                {
                    let is_in_range = window_config.is_length_in_range(
                        *video_window,
                        video_window.to_fractions(moment_span).clamp_to_duration(1.0),
                    );
                    assert_eq!(is_in_range, video_window.window.length() == expected_length);
                }
            }
        }
    }

    #[test]
    fn training_window_contains_the_moment_and_is_within_video_bounds() {
        let window_config =
            SlidingWindowConfig { length: 80.0, max_unsplit_duration: 120.0, longer_lengths: vec![] };
        for moment_span in [Span::new(0.0, 5.0), Span::new(300.0, 305.0), Span::new(400.0, 600.0)] {
            for offset_fraction in [0.0, 0.4, 1.0] {
                let window = window_config.select_training_window(moment_span, 600.0, offset_fraction);
                assert!(window.start <= moment_span.start && moment_span.end <= window.end, "{window}");
                assert_eq!(window.clamp_to_duration(600.0), window);
                assert_eq!(window.length(), moment_span.length().max(80.0));
            }
        }
    }
}
