//! Statistics of a curve, which has one value for each row of a video.

use std::ops::Range;

use crate::vector_math::compute_mean;

/// Defines the [`CurveLevels`] of a kind of curve.
#[derive(Clone, Copy)]
pub struct LevelDefinition {
    /// The number of highest values whose mean is the peak.
    pub peak_row_count: usize,
    /// The baseline is the median, but at most this fraction of the way from the fifth percentile to the peak. The
    /// median is too high if moments cover most of the video.
    pub max_baseline_fraction: f32,
}

/// The background level and the peak of a curve.
#[derive(Clone, Copy)]
pub struct CurveLevels {
    pub baseline: f32,
    pub peak: f32,
}

impl CurveLevels {
    /// Measures the non-empty curve `values`.
    pub fn from_values(values: &[f32], definition: LevelDefinition) -> Self {
        let row_count = values.len();
        let sorted_values = sort_values(values.iter().copied());
        let peak = compute_mean(&sorted_values[row_count.saturating_sub(definition.peak_row_count)..]);
        let median = compute_mean(&sorted_values[(row_count - 1) / 2..=row_count / 2]);
        let fifth_percentile = sorted_values[row_count / 20];
        let max_baseline = fifth_percentile + definition.max_baseline_fraction * (peak - fifth_percentile);
        Self { baseline: median.min(max_baseline), peak }
    }

    pub fn compute_contrast(self) -> f32 {
        self.peak - self.baseline
    }

    /// Maps `value` so that the baseline is 0 and the peak is at most 1. A curve whose contrast is less than
    /// `min_contrast` stays near 0.
    pub fn normalize_value(self, value: f32, min_contrast: f32) -> f32 {
        (value - self.baseline) / (self.compute_contrast().powi(2) + min_contrast.powi(2)).sqrt()
    }
}

fn sort_values(values: impl Iterator<Item = f32>) -> Vec<f32> {
    let mut sorted_values: Vec<_> = values.collect();
    sorted_values.sort_unstable_by(f32::total_cmp);
    sorted_values
}

/// Returns the absolute differences between adjacent `values`, in ascending order.
pub fn sort_changes(values: &[f32]) -> Vec<f32> {
    sort_values(values.windows(2).map(|pair| (pair[1] - pair[0]).abs()))
}

/// The integrals over time of `N` curves, from the start of a video to each row boundary.
pub struct CurveIntegrals<const N: usize> {
    integrals_by_boundary: Vec<[f64; N]>,
}

impl<const N: usize> CurveIntegrals<N> {
    /// Integrates the values that `get_row_values` returns for each row between consecutive `boundary_times`.
    pub fn new(boundary_times: &[f64], get_row_values: impl Fn(usize) -> [f32; N]) -> Self {
        let mut integrals = [0.0; N];
        let mut integrals_by_boundary = vec![integrals];
        for (row_index, row_times) in boundary_times.windows(2).enumerate() {
            for (integral, value) in integrals.iter_mut().zip(get_row_values(row_index)) {
                *integral += f64::from(value) * (row_times[1] - row_times[0]);
            }
            integrals_by_boundary.push(integrals);
        }
        Self { integrals_by_boundary }
    }

    /// Returns the mean of each curve over `row_range`, which lasts `length_seconds`.
    pub fn compute_means(&self, row_range: &Range<usize>, length_seconds: f32) -> [f32; N] {
        let start_integrals = &self.integrals_by_boundary[row_range.start];
        let end_integrals = &self.integrals_by_boundary[row_range.end];
        let reciprocal_length = length_seconds.recip();
        std::array::from_fn(|index| {
            (end_integrals[index] - start_integrals[index]) as f32 * reciprocal_length
        })
    }
}

/// Returns the mean of up to `window_row_count` of `values` that end at `boundary_index`, or 0 if there are none.
pub fn compute_preceding_mean(values: &[f32], boundary_index: usize, window_row_count: usize) -> f32 {
    let window = &values[boundary_index.saturating_sub(window_row_count)..boundary_index];
    if window.is_empty() { 0.0 } else { compute_mean(window) }
}

/// Returns the mean of up to `window_row_count` of `values` that start at `boundary_index`, or 0 if there are none.
pub fn compute_following_mean(values: &[f32], boundary_index: usize, window_row_count: usize) -> f32 {
    let end_index = values.len().min(boundary_index + window_row_count);
    compute_preceding_mean(values, end_index, end_index - boundary_index)
}

/// Returns 0 if `value` is at most `range.start`, 1 if it is at least `range.end`, and interpolates linearly between.
pub fn compute_ramp(value: f32, range: Range<f32>) -> f32 {
    ((value - range.start) / (range.end - range.start)).clamp(0.0, 1.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn baseline_stays_below_a_moment_that_covers_most_of_the_video() {
        let definition = LevelDefinition { peak_row_count: 2, max_baseline_fraction: 0.5 };
        let short_moment = CurveLevels::from_values(&[0.0, 0.0, 1.0, 1.0, 0.0], definition);
        assert_eq!([short_moment.baseline, short_moment.peak], [0.0, 1.0]);
        let long_moment = CurveLevels::from_values(&[0.0, 1.0, 1.0, 1.0, 1.0], definition);
        assert_eq!([long_moment.baseline, long_moment.peak], [0.5, 1.0]);
    }

    #[test]
    fn means_are_weighted_by_row_duration() {
        let integrals =
            CurveIntegrals::new(&[0.0, 1.0, 4.0, 5.0], |row_index| [[4.0, 8.0, 100.0][row_index]]);
        assert_eq!(integrals.compute_means(&(0..2), 4.0), [7.0]);
    }

    #[test]
    fn windows_are_truncated_at_the_ends_of_the_curve() {
        let values = [1.0, 3.0, 8.0];
        assert_eq!([0, 1, 3].map(|index| compute_preceding_mean(&values, index, 2)), [0.0, 1.0, 5.5]);
        assert_eq!([0, 2, 3].map(|index| compute_following_mean(&values, index, 2)), [2.0, 8.0, 0.0]);
    }
}
