//! Measures the similarity of extracted features and reference features.

use drft_base::Features;

/// Returns the similarity of `actual` and `expected`, from -1 to 1.
///
/// The result is the minimum of two similarities: of the raw values, and of the values after subtracting each
/// channel's mean. Features from unrelated networks can have a high raw similarity, but not a high centered one.
/// Both are cosine similarities that also penalize a difference in scale. Returns 0 if the channel counts differ,
/// or if the row counts differ by more than 1.
pub fn compute_agreement(actual: &Features, expected: &Features) -> f64 {
    if actual.dim() != expected.dim() || actual.rows().abs_diff(expected.rows()) > 1 {
        return 0.0;
    }
    let row_count = actual.rows().min(expected.rows());
    let compute_similarity = |mean_weight: f32| {
        let actual_values = subtract_mean(actual, row_count, mean_weight);
        let expected_values = subtract_mean(expected, row_count, mean_weight);
        // The denominator is the mean of the squared norms, not the product of the norms, which penalizes a
        // difference in scale.
        let squared_norm_sum = compute_dot_product(&actual_values, &actual_values)
            + compute_dot_product(&expected_values, &expected_values);
        2.0 * compute_dot_product(&actual_values, &expected_values) / squared_norm_sum.max(f64::MIN_POSITIVE)
    };
    compute_similarity(0.0).min(compute_similarity(1.0))
}

/// Returns the first `row_count` rows of `features`, minus `mean_weight` times their mean.
fn subtract_mean(features: &Features, row_count: usize, mean_weight: f32) -> Vec<f64> {
    let mean = features.compute_mean(0..row_count);
    let values = &features.values()[..row_count * features.dim()];
    values
        .iter()
        .zip(mean.iter().cycle())
        .map(|(value, mean)| f64::from(value - mean_weight * mean))
        .collect()
}

fn compute_dot_product(left: &[f64], right: &[f64]) -> f64 {
    left.iter().zip(right).map(|(left, right)| left * right).sum()
}
