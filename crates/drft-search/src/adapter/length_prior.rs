//! A prior on the length of a moment, estimated from labels.

/// The log-probability of each length bin. Bins have equal width in log length.
#[derive(Clone)]
pub struct LengthPrior {
    log_probabilities: Vec<f32>,
}

impl LengthPrior {
    pub const BIN_COUNT: usize = 140;
    /// The standard deviation of the Gaussian smoothing kernel, in bins.
    const KERNEL_WIDTH_BINS: f32 = 3.0;
    /// Added to each bin's smoothed frequency, so that every length has a non-zero probability.
    const MIN_FREQUENCY: f32 = 0.01;

    /// Returns the bin index of `length_seconds`. Lengths in adjacent bins differ by about 10%.
    pub fn get_bin_index(length_seconds: f32) -> usize {
        ((10.0 * (10.0 * length_seconds).ln()).round() as usize).min(Self::BIN_COUNT - 1)
    }

    /// Smooths `histogram`, which contains the number of labels in each bin.
    pub fn from_histogram(histogram: &[f32]) -> Self {
        let total_label_count = histogram.iter().sum::<f32>().max(f32::MIN_POSITIVE);
        let compute_log_probability = |bin_index: usize| {
            let occupied_bins = histogram.iter().enumerate().filter(|(_, label_count)| **label_count > 0.0);
            let smoothed_count: f32 = occupied_bins
                .map(|(other_bin_index, label_count)| {
                    let normalized_distance =
                        bin_index.abs_diff(other_bin_index) as f32 / Self::KERNEL_WIDTH_BINS;
                    label_count * (-normalized_distance.powi(2) / 2.0).exp()
                })
                .sum();
            2.0 * (smoothed_count / total_label_count + Self::MIN_FREQUENCY).ln()
        };
        Self { log_probabilities: (0..Self::BIN_COUNT).map(compute_log_probability).collect() }
    }

    /// Returns the unnormalized log-probability of `length_seconds`.
    pub fn get_log_probability(&self, length_seconds: f32) -> f32 {
        self.log_probabilities[Self::get_bin_index(length_seconds)]
    }
}
