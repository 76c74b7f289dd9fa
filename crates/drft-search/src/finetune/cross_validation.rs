//! Fits the span and score weights on held-out queries, and measures their effect by a second cross-validation.

use drft_core::head::RankingExample;
use drft_data::compute_mean_and_std;
use rayon::prelude::*;

use super::held_out::{HeldOutQuery, QueryScore};
use super::significance::{ClusteredMean, SignificanceLevel};
use super::training_set::FOLD_COUNT;
use crate::localize::span_features::SpanFeatures;
use crate::localize::weights::{ScoreFeatures, TunedWeights};
use crate::signals::{NETWORK_COMPONENT, SIGNALS};

/// L2 regularization towards the zero-shot weights, as an equivalent number of queries.
const L2_STRENGTH: f64 = 1.0;
/// The minimum mIoU gain that is accepted as an improvement, in percentage points.
const MIN_MIOU_GAIN: f64 = 1.0;
/// The quantile of the held-out moments' prototype cosines that is used as `in_domain_threshold`.
const IN_DOMAIN_QUANTILE: f64 = 0.05;

pub struct CrossValidationResult {
    /// The weights fitted on all held-out queries.
    pub weights: TunedWeights,
    /// Each held-out query's score, under weights that were fitted without its clip.
    scores: Vec<QueryScore>,
    clip_indices: Vec<usize>,
}

/// Returns the weight-fitting fold of `clip_index`. It differs from the adapter's fold, so that one adapter fold
/// is distributed over all weight folds.
fn get_weight_fold_index(clip_index: usize) -> usize {
    (clip_index + clip_index / FOLD_COUNT) % FOLD_COUNT
}

fn estimate_in_domain_threshold(queries: &[HeldOutQuery<'_>]) -> f32 {
    let mut cosines: Vec<_> = queries.iter().filter_map(HeldOutQuery::compute_prototype_cosine).collect();
    cosines.sort_by(f32::total_cmp);
    cosines.get((IN_DOMAIN_QUANTILE * cosines.len() as f64) as usize).copied().unwrap_or(1.0)
}

fn create_feature_mask(should_use_network: bool) -> SpanFeatures {
    let descriptors: Vec<_> = SpanFeatures::list_descriptors().collect();
    SpanFeatures::from_array(std::array::from_fn(|feature_index| {
        f32::from(should_use_network || descriptors[feature_index].component != NETWORK_COMPONENT)
    }))
}

impl CrossValidationResult {
    fn new(
        queries: &[HeldOutQuery<'_>],
        weights: TunedWeights,
        weights_by_fold: &[TunedWeights; FOLD_COUNT],
    ) -> Self {
        let score_query = |query: &HeldOutQuery<'_>| {
            query.score_prediction(&weights_by_fold[get_weight_fold_index(query.clip_index)])
        };
        Self {
            weights,
            scores: queries.par_iter().map(score_query).collect(),
            clip_indices: queries.iter().map(|query| query.clip_index).collect(),
        }
    }

    pub fn evaluate_zero_shot(queries: &[HeldOutQuery<'_>]) -> Self {
        Self::new(queries, TunedWeights::ZERO, &[TunedWeights::ZERO; FOLD_COUNT])
    }

    /// Fits the signal weights on `queries`. The network's weights are fitted only if `should_use_network` is true.
    pub fn fit_and_evaluate(queries: &[HeldOutQuery<'_>], should_use_network: bool) -> Self {
        let gate_weights =
            TunedWeights { in_domain_threshold: estimate_in_domain_threshold(queries), ..TunedWeights::ZERO };
        let feature_mask = create_feature_mask(should_use_network);
        let span_examples: Vec<_> =
            queries.par_iter().map(|query| query.create_span_example(&gate_weights, feature_mask)).collect();
        let fit_span_weights = |excluded_fold_index: Option<usize>| {
            let examples: Vec<_> = queries
                .iter()
                .zip(&span_examples)
                .filter(|(query, _)| Some(get_weight_fold_index(query.clip_index)) != excluded_fold_index)
                .filter_map(|(_, example)| example.as_ref())
                .collect();
            let mut span_deltas =
                SpanFeatures::from_array(RankingExample::fit_weight_update(&examples, L2_STRENGTH));
            // With uninformative labels, a held-out label is anticorrelated with the other folds' labels. A negative
            // weight would exploit that in every fold, and fail on new videos.
            for (deltas, signal) in span_deltas.signals.iter_mut().zip(SIGNALS) {
                deltas.scaled_mean = deltas.scaled_mean.max(-signal.zero_shot_weight);
                deltas.step = deltas.step.max(-signal.zero_shot_weight);
            }
            TunedWeights { span_deltas, ..gate_weights.clone() }
        };
        let weights_by_fold = std::array::from_fn(|fold_index| fit_span_weights(Some(fold_index)));

        let mut weights = fit_span_weights(None);
        let score_examples: Vec<_> =
            queries.par_iter().flat_map_iter(|query| query.create_score_examples(&weights)).collect();
        weights.score_weights = ScoreFeatures::from_array(RankingExample::fit_weight_update(
            &Vec::from_iter(&score_examples),
            L2_STRENGTH,
        ));
        Self::new(queries, weights, &weights_by_fold)
    }

    pub fn compute_miou(&self) -> f64 {
        let (miou, _) = compute_mean_and_std(&self.scores.iter().map(|score| score.iou).collect::<Vec<_>>());
        miou
    }

    /// Returns whether the mIoU exceeds that of `baseline` by at least `MIN_MIOU_GAIN`, and significantly.
    pub fn is_significantly_better(&self, baseline: &Self) -> bool {
        let gains = self
            .scores
            .iter()
            .zip(&baseline.scores)
            .map(|(score, baseline_score)| score.iou - baseline_score.iou);
        let gain = ClusteredMean::from_observations(self.clip_indices.iter().copied().zip(gains));
        gain.mean >= MIN_MIOU_GAIN && gain.is_significantly_positive(SignificanceLevel::FivePercent)
    }

    /// Returns whether the predictions depend significantly on the labels' sentences or positions. Shuffled labels can
    /// increase the mIoU through their lengths alone, so a gain over the zero-shot model does not imply this.
    pub fn is_significantly_above_random_baseline(&self) -> bool {
        let gains = self.scores.iter().map(|score| score.gain_over_random_baseline);
        // Folds share training data, which inflates the false positive rate. The lower significance level
        // compensates for that.
        ClusteredMean::from_observations(self.clip_indices.iter().copied().zip(gains))
            .is_significantly_positive(SignificanceLevel::TwoAndAHalfPercent)
    }
}
