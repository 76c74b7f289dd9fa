//! Fits the weights of a linear span ranker: a conditional logit model, optimized by Newton's method.

use drft_nn::solve_conjugate_gradient;
use rayon::prelude::*;

/// The temperature of the softmax over IoUs that defines the target distribution.
const TARGET_TEMPERATURE: f64 = 0.05;
/// The candidate count above which an example is subsampled.
const MAX_CANDIDATE_COUNT: usize = 1024;
/// The number of top-ranked candidates that subsampling retains for each feature, and for the logit.
const TOP_CANDIDATE_COUNT: usize = 64;
/// Subsampling retains every candidate whose IoU with the ground truth is at least this threshold.
const POSITIVE_IOU_THRESHOLD: f64 = 0.5;
/// The softmax omits candidates whose logit is at most `max_logit - LOGIT_CUTOFF`.
const LOGIT_CUTOFF: f64 = 20.0;
const MAX_NEWTON_STEP_COUNT: usize = 12;
const MAX_LINE_SEARCH_STEP_COUNT: i32 = 16;
/// Optimization stops when a step reduces the loss by less than this tolerance.
const CONVERGENCE_TOLERANCE: f64 = 1e-3;

/// A candidate span with `N` ranking features.
#[derive(Clone, Copy, Debug)]
pub struct ScoredCandidate<const N: usize> {
    /// The logit under the current weights.
    pub logit: f32,
    /// The features: the partial derivative of the logit with respect to each weight.
    pub features: [f32; N],
    /// The IoU with the ground truth.
    pub iou: f64,
}

/// The candidate spans of one labeled query.
#[derive(Clone, Debug)]
pub struct RankingExample<const N: usize> {
    candidates: Vec<ScoredCandidate<N>>,
    /// The expected features under the target distribution.
    target_features: [f64; N],
    /// The multiplier of the example's loss.
    loss_weight: f64,
}

/// A loss value with its first and second derivatives with respect to the weight update.
struct LossDerivatives<const N: usize> {
    loss: f64,
    gradient: [f64; N],
    hessian: [[f64; N]; N],
}

impl<const N: usize> LossDerivatives<N> {
    fn add_derivatives(self, other_derivatives: &Self) -> Self {
        let add_vectors = |left: &[f64; N], right: &[f64; N]| std::array::from_fn(|i| left[i] + right[i]);
        Self {
            loss: self.loss + other_derivatives.loss,
            gradient: add_vectors(&self.gradient, &other_derivatives.gradient),
            hessian: std::array::from_fn(|i| add_vectors(&self.hessian[i], &other_derivatives.hessian[i])),
        }
    }
}

fn compute_dot_product<const N: usize>(features: &[f32; N], weights: &[f64; N]) -> f64 {
    features.iter().zip(weights).map(|(&feature, weight)| f64::from(feature) * weight).sum()
}

impl<const N: usize> RankingExample<N> {
    /// Creates an example from `candidates`. Returns `None` if none of them overlaps the ground truth.
    pub fn new(candidates: Vec<ScoredCandidate<N>>) -> Option<Self> {
        let mut feature_sums = [0.0; N];
        let mut total_weight = 0.0;
        for candidate in candidates.iter().filter(|candidate| candidate.iou > 0.0) {
            let weight = (candidate.iou / TARGET_TEMPERATURE).exp();
            for (sum, feature) in feature_sums.iter_mut().zip(candidate.features) {
                *sum += weight * f64::from(feature);
            }
            total_weight += weight;
        }
        (total_weight > 0.0).then(|| Self {
            candidates: subsample_candidates(candidates),
            target_features: feature_sums.map(|sum| sum / total_weight),
            loss_weight: 1.0,
        })
    }

    /// Multiplies the example's loss by `loss_weight` instead of 1.
    pub fn with_loss_weight(self, loss_weight: f64) -> Self {
        Self { loss_weight, ..self }
    }

    /// Returns the cross-entropy, up to an additive constant, after adding `weight_update` to the weights.
    fn compute_loss(&self, weight_update: &[f64; N]) -> LossDerivatives<N> {
        let logits: Vec<_> = self
            .candidates
            .iter()
            .map(|candidate| {
                f64::from(candidate.logit) + compute_dot_product(&candidate.features, weight_update)
            })
            .collect();
        let max_logit = logits.iter().copied().fold(f64::MIN, f64::max);
        let mut total_weight = 0.0;
        let mut feature_sums = [0.0; N];
        let mut product_sums = [[0.0; N]; N];
        let significant_candidates =
            self.candidates.iter().zip(logits).filter(|(_, logit)| *logit > max_logit - LOGIT_CUTOFF);
        for (candidate, logit) in significant_candidates {
            let weight = (logit - max_logit).exp();
            let features = candidate.features.map(f64::from);
            total_weight += weight;
            for ((sum, row), feature) in feature_sums.iter_mut().zip(&mut product_sums).zip(features) {
                *sum += weight * feature;
                for (product_sum, other_feature) in row.iter_mut().zip(features) {
                    *product_sum += weight * feature * other_feature;
                }
            }
        }
        let feature_means = feature_sums.map(|sum| sum / total_weight);
        let target_logit: f64 = self
            .target_features
            .iter()
            .zip(weight_update)
            .map(|(feature, weight_delta)| feature * weight_delta)
            .sum();
        LossDerivatives {
            loss: self.loss_weight * (max_logit + total_weight.ln() - target_logit),
            gradient: std::array::from_fn(|i| {
                self.loss_weight * (feature_means[i] - self.target_features[i])
            }),
            hessian: std::array::from_fn(|i| {
                std::array::from_fn(|j| {
                    self.loss_weight
                        * (product_sums[i][j] / total_weight - feature_means[i] * feature_means[j])
                })
            }),
        }
    }

    /// Returns the sum of the losses of `examples` and the L2 penalty on `weight_update`.
    fn compute_objective(
        examples: &[&Self],
        l2_strength: f64,
        weight_update: &[f64; N],
    ) -> LossDerivatives<N> {
        let penalty = LossDerivatives {
            loss: weight_update
                .iter()
                .map(|weight_delta| l2_strength * weight_delta * weight_delta / 2.0)
                .sum(),
            gradient: weight_update.map(|weight_delta| l2_strength * weight_delta),
            hessian: std::array::from_fn(|i| std::array::from_fn(|j| if i == j { l2_strength } else { 0.0 })),
        };
        // Sum sequentially, so that the result does not depend on the thread count.
        let losses: Vec<_> = examples.par_iter().map(|example| example.compute_loss(weight_update)).collect();
        losses.iter().fold(penalty, LossDerivatives::add_derivatives)
    }

    /// Returns the weight update that minimizes the total cross-entropy of `examples` plus the penalty
    /// `l2_strength * ‖weight_update‖² / 2`.
    pub fn fit_weight_update(examples: &[&Self], l2_strength: f64) -> [f32; N] {
        let mut weight_update = [0.0; N];
        let mut objective = Self::compute_objective(examples, l2_strength, &weight_update);
        for _ in 0..MAX_NEWTON_STEP_COUNT {
            let multiply_hessian = |direction: &[f32]| {
                let direction = direction.try_into().expect("`direction` has the gradient's length, N");
                objective.hessian.iter().map(|row| compute_dot_product(direction, row) as f32).collect()
            };
            let newton_step = solve_conjugate_gradient(
                multiply_hessian,
                objective.gradient.map(|gradient_component| gradient_component as f32).into(),
                3 * N,
            );
            // Backtracking line search: halve the step until the loss does not increase.
            let accepted_step = (0..MAX_LINE_SEARCH_STEP_COUNT).find_map(|halving_count| {
                let next_update: [f64; N] = std::array::from_fn(|i| {
                    weight_update[i] - f64::from(newton_step[i]) * 0.5f64.powi(halving_count)
                });
                let next_objective = Self::compute_objective(examples, l2_strength, &next_update);
                (next_objective.loss <= objective.loss).then_some((next_update, next_objective))
            });
            let Some((next_update, next_objective)) = accepted_step else { break };
            let loss_reduction = objective.loss - next_objective.loss;
            weight_update = next_update;
            objective = next_objective;
            if loss_reduction < CONVERGENCE_TOLERANCE {
                break;
            }
        }
        weight_update.map(|weight_delta| weight_delta as f32)
    }
}

/// Retains the positive and top-ranked `candidates`, and a deterministic sample of the remaining candidates.
///
/// The logits of sampled candidates are corrected for the sampling rate, which preserves the softmax's denominator
/// in expectation.
fn subsample_candidates<const N: usize>(candidates: Vec<ScoredCandidate<N>>) -> Vec<ScoredCandidate<N>> {
    if candidates.len() <= MAX_CANDIDATE_COUNT {
        return candidates;
    }
    let mut retention_mask: Vec<_> =
        candidates.iter().map(|candidate| candidate.iou >= POSITIVE_IOU_THRESHOLD).collect();
    let mut candidate_indices: Vec<_> = (0..candidates.len()).collect();
    // The last iteration, with `feature_index == N`, ranks by logit.
    for feature_index in 0..=N {
        let get_sort_key = |candidate_index: usize| {
            let candidate = &candidates[candidate_index];
            candidate.features.get(feature_index).copied().unwrap_or(candidate.logit)
        };
        let (top_indices, ..) = candidate_indices
            .select_nth_unstable_by(TOP_CANDIDATE_COUNT, |&left, &right| {
                get_sort_key(right).total_cmp(&get_sort_key(left))
            });
        top_indices.iter().for_each(|&candidate_index| retention_mask[candidate_index] = true);
    }
    let sampling_interval = candidates.len().div_ceil(MAX_CANDIDATE_COUNT / 2) as u64;
    let logit_correction = (sampling_interval as f32).ln();
    let mut subsample = Vec::new();
    for (candidate_index, (candidate, is_retained)) in candidates.into_iter().zip(retention_mask).enumerate()
    {
        if is_retained {
            subsample.push(candidate);
        } else if drft_base::derive_seed(0, candidate_index as u64).is_multiple_of(sampling_interval) {
            subsample.push(ScoredCandidate { logit: candidate.logit + logit_correction, ..candidate });
        }
    }
    subsample
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Builds an example whose first feature is an indicator of candidate 0 and whose second is constant. The
    /// ground truth is the candidate at `target_index`.
    fn build_example(candidate_count: usize, target_index: usize) -> RankingExample<2> {
        let build_candidate = |candidate_index: usize| ScoredCandidate {
            logit: 0.0,
            features: [f32::from(candidate_index == 0), 1.0],
            iou: f64::from(candidate_index == target_index),
        };
        RankingExample::new((0..candidate_count).map(build_candidate).collect()).unwrap()
    }

    #[test]
    fn indicator_weight_converges_to_log_odds_with_and_without_subsampling() {
        for (candidate_count, tolerance) in [(2, 1e-2), (50_000, 0.1)] {
            let positive_example = build_example(candidate_count, 0);
            let negative_example = build_example(candidate_count, 1);
            let [indicator_weight, constant_weight] = RankingExample::fit_weight_update(
                &[&positive_example, &positive_example, &positive_example, &negative_example],
                1e-4,
            );
            let expected_weight = (3.0 * (candidate_count - 1) as f32).ln();
            assert!((indicator_weight - expected_weight).abs() < tolerance, "{indicator_weight}");
            assert!(constant_weight.abs() < 1e-3, "{constant_weight}");
            assert!(positive_example.candidates.len() <= MAX_CANDIDATE_COUNT);
        }
    }

    #[test]
    fn regularized_update_grows_with_example_count() {
        let example = build_example(2, 0);
        let fit_indicator_weight =
            |example_count: usize| RankingExample::fit_weight_update(&vec![&example; example_count], 1.0)[0];
        assert_eq!(fit_indicator_weight(0), 0.0);
        let update_for_2_examples = fit_indicator_weight(2);
        assert!((0.5..1.0).contains(&update_for_2_examples), "{update_for_2_examples}");
        let update_for_200_examples = fit_indicator_weight(200);
        assert!(update_for_200_examples > 3.5, "{update_for_200_examples}");
    }
}
