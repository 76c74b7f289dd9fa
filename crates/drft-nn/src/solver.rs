//! An iterative solver for linear systems.

/// Iteration stops once the squared norm of the residual falls to this fraction of its initial value.
const RELATIVE_TOLERANCE: f64 = 1e-12;

/// Solves `apply_operator(x) = right_hand_side` for `x` by the conjugate gradient method, in at most
/// `max_iteration_count` iterations. `apply_operator` must be linear, symmetric and positive definite.
pub fn solve_conjugate_gradient(
    apply_operator: impl Fn(&[f32]) -> Vec<f32>,
    right_hand_side: Vec<f32>,
    max_iteration_count: usize,
) -> Vec<f32> {
    let mut solution = vec![0.0; right_hand_side.len()];
    let mut direction = right_hand_side.clone();
    let mut residual = right_hand_side;
    let mut squared_norm = compute_dot_product_f64(&residual, &residual);
    let tolerance = squared_norm * RELATIVE_TOLERANCE;
    for _ in 0..max_iteration_count {
        if squared_norm <= tolerance {
            break;
        }
        let operator_product = apply_operator(&direction);
        let step_size = (squared_norm / compute_dot_product_f64(&direction, &operator_product)) as f32;
        solution.iter_mut().zip(&direction).for_each(|(value, direction)| *value += step_size * direction);
        residual.iter_mut().zip(&operator_product).for_each(|(value, product)| *value -= step_size * product);

        let next_squared_norm = compute_dot_product_f64(&residual, &residual);
        let beta = (next_squared_norm / squared_norm) as f32;
        direction.iter_mut().zip(&residual).for_each(|(value, residual)| *value = residual + beta * *value);
        squared_norm = next_squared_norm;
    }
    solution
}

/// Returns the dot product of `left` and `right`, accumulated in f64.
fn compute_dot_product_f64(left: &[f32], right: &[f32]) -> f64 {
    left.iter()
        .zip(right)
        .map(|(&left_value, &right_value)| f64::from(left_value) * f64::from(right_value))
        .sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn solves_a_2x2_system_in_two_iterations() {
        let apply_operator = |x: &[f32]| vec![4.0 * x[0] + x[1], x[0] + 3.0 * x[1]];
        let solution = solve_conjugate_gradient(apply_operator, apply_operator(&[2.0, -5.0]), 2);
        assert!((solution[0] - 2.0).abs() < 1e-5 && (solution[1] + 5.0).abs() < 1e-5, "{solution:?}");
        assert_eq!(solve_conjugate_gradient(apply_operator, vec![0.0; 2], 2), [0.0; 2]);
    }
}
