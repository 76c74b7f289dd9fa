//! Vector operations on `f32` slices.

use ndarray::ArrayView1;

pub fn compute_sigmoid(logit: f32) -> f32 {
    (1.0 + (-logit).exp()).recip()
}

/// Returns the maximum of `values`, or `f32::MIN` if `values` is empty.
pub fn find_max(values: &[f32]) -> f32 {
    values.iter().copied().fold(f32::MIN, f32::max)
}

pub fn compute_mean(values: &[f32]) -> f32 {
    values.iter().sum::<f32>() / values.len() as f32
}

pub fn compute_dot_product(left: &[f32], right: &[f32]) -> f32 {
    ArrayView1::from(left).dot(&ArrayView1::from(right))
}

pub fn subtract_vectors(left: &[f32], right: &[f32]) -> Vec<f32> {
    left.iter().zip(right).map(|(left_value, right_value)| left_value - right_value).collect()
}

/// Adds `scale_factor * values` to `sums`, up to the length of the shorter slice.
pub fn add_scaled_vector(sums: &mut [f32], scale_factor: f32, values: &[f32]) {
    for (sum, value) in sums.iter_mut().zip(values) {
        *sum += scale_factor * value;
    }
}

/// Returns the sum of `weight * matrix[row_index]` over the `(row_index, weight)` pairs in `row_weights`. `matrix`
/// is row-major, with `column_count` columns.
pub fn sum_weighted_rows(matrix: &[f32], column_count: usize, row_weights: &[(usize, f32)]) -> Vec<f32> {
    let mut sums = vec![0.0; column_count];
    for &(row_index, weight) in row_weights {
        add_scaled_vector(&mut sums, weight, &matrix[row_index * column_count..]);
    }
    sums
}
