//! A one-sided t-test of a mean whose observations are correlated within clusters, such as the queries of one video.

use std::collections::BTreeMap;

#[derive(Clone, Copy)]
pub enum SignificanceLevel {
    FivePercent,
    TwoAndAHalfPercent,
}

/// Degrees of freedom, and the 0.95 and 0.975 quantiles of Student's t distribution.
const T_QUANTILES: [(usize, f64, f64); 12] = [
    (1, 6.314, 12.706),
    (2, 2.920, 4.303),
    (3, 2.353, 3.182),
    (4, 2.132, 2.776),
    (5, 2.015, 2.571),
    (6, 1.943, 2.447),
    (8, 1.860, 2.306),
    (10, 1.812, 2.228),
    (15, 1.753, 2.131),
    (20, 1.725, 2.086),
    (30, 1.697, 2.042),
    (60, 1.671, 2.000),
];

pub struct ClusteredMean {
    pub mean: f64,
    /// The cluster-robust standard error. NaN or infinite if there are fewer than two clusters.
    standard_error: f64,
    cluster_count: usize,
}

#[derive(Default)]
struct ClusterTotal {
    sum: f64,
    observation_count: f64,
}

impl ClusteredMean {
    /// Estimates the mean of `(cluster_id, value)` pairs.
    pub fn from_observations(observations: impl Iterator<Item = (usize, f64)>) -> Self {
        let mut totals_by_cluster = BTreeMap::<_, ClusterTotal>::new();
        for (cluster_id, value) in observations {
            let cluster_total = totals_by_cluster.entry(cluster_id).or_default();
            cluster_total.sum += value;
            cluster_total.observation_count += 1.0;
        }
        let observation_count: f64 =
            totals_by_cluster.values().map(|cluster_total| cluster_total.observation_count).sum();
        let mean = totals_by_cluster.values().map(|cluster_total| cluster_total.sum).sum::<f64>()
            / observation_count;
        let squared_residual_sum: f64 = totals_by_cluster
            .values()
            .map(|cluster_total| (cluster_total.sum - cluster_total.observation_count * mean).powi(2))
            .sum();
        let bias_correction = totals_by_cluster.len() as f64 / (totals_by_cluster.len() as f64 - 1.0);
        let standard_error = (bias_correction * squared_residual_sum).sqrt() / observation_count;
        Self { mean, standard_error, cluster_count: totals_by_cluster.len() }
    }

    /// Returns whether `mean` is greater than 0 at `significance_level`. Rounds the degrees of freedom down to a
    /// tabulated value, which makes the test conservative.
    pub fn is_significantly_positive(&self, significance_level: SignificanceLevel) -> bool {
        let quantiles =
            T_QUANTILES.iter().rfind(|&&(degrees_of_freedom, _, _)| degrees_of_freedom < self.cluster_count);
        quantiles.is_some_and(|&(_, quantile_95, quantile_975)| {
            let critical_value = match significance_level {
                SignificanceLevel::FivePercent => quantile_95,
                SignificanceLevel::TwoAndAHalfPercent => quantile_975,
            };
            self.mean > critical_value * self.standard_error
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeating_the_observations_of_each_cluster_does_not_change_the_standard_error() {
        let values = [4.0, -1.0, 3.0, 0.0];
        for repeat_count in [1, 50] {
            let observations = values.into_iter().enumerate().cycle().take(values.len() * repeat_count);
            let estimate = ClusteredMean::from_observations(observations);
            assert_eq!(estimate.mean, 1.5);
            assert!((estimate.standard_error - (17.0f64 / 12.0).sqrt()).abs() < 1e-12);
            assert!(!estimate.is_significantly_positive(SignificanceLevel::FivePercent));
        }
    }

    #[test]
    fn consistent_gain_is_significant_unless_it_comes_from_one_cluster() {
        let values = [30.0, 40.0, 35.0, 25.0];
        let significance_level = SignificanceLevel::TwoAndAHalfPercent;
        assert!(
            ClusteredMean::from_observations(values.into_iter().enumerate())
                .is_significantly_positive(significance_level)
        );
        assert!(
            !ClusteredMean::from_observations(values.into_iter().map(|value| (0, value)))
                .is_significantly_positive(significance_level)
        );
    }
}
