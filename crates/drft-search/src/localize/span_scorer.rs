//! Computes the features and the logit of any span in constant time.

use std::ops::Range;

use super::span_features::{SignalFeatures, SpanFeatures};
use crate::adapter::length_prior::LengthPrior;
use crate::signals::{FrameSignals, SIGNAL_COUNT, SIGNALS};
use crate::video_tracks::VideoTracks;
use crate::zero_shot::constants::LocalizerConstants;
use crate::zero_shot::curve::{
    CurveIntegrals, CurveLevels, LevelDefinition, compute_following_mean, compute_preceding_mean,
    sort_changes,
};
use crate::zero_shot::span_terms::{SpanTerm, SpanTermTable, TermValues, compute_length_seconds};

// These constants define the units of a signal's features, in which fine-tuned models store their weights.
const MEAN_SCALE: f32 = 5.0;
const STEP_SCALE: f32 = 3.0;
/// The span length up to which `scaled_mean` grows with the square root of the length. Beyond it, it grows
/// logarithmically, because the rows of a long scene are correlated.
const MAX_INDEPENDENT_SECONDS: f32 = 20.0;
/// The ratio of a step to the median change between adjacent rows below which the step is attenuated.
const STEP_NOISE_FACTOR: f32 = 20.0;
/// The number of rows on each side of a boundary whose means a step compares.
const STEP_WINDOW_ROW_COUNT: usize = 2;
const SIGNAL_LEVELS: LevelDefinition = LevelDefinition { peak_row_count: 3, max_baseline_fraction: 0.5 };

/// A signal's curve, normalized so that its baseline is 0 and its peak is at most 1.
struct SignalCurve {
    integrals: CurveIntegrals<1>,
    /// The scaled increase at each boundary.
    steps: Vec<f32>,
}

impl SignalCurve {
    fn new(values: &[f32], boundary_times: &[f64], min_contrast: f32) -> Self {
        let levels = CurveLevels::from_values(values, SIGNAL_LEVELS);
        let changes = sort_changes(values);
        let median_change = changes.get(changes.len() / 2).unwrap_or(&0.0);
        let step_divisor =
            levels.compute_contrast().hypot(min_contrast).hypot(STEP_NOISE_FACTOR * median_change);
        let compute_step = |boundary_index: usize| {
            let preceding_mean = compute_preceding_mean(values, boundary_index, STEP_WINDOW_ROW_COUNT);
            let following_mean = compute_following_mean(values, boundary_index, STEP_WINDOW_ROW_COUNT);
            STEP_SCALE * (following_mean - preceding_mean) / step_divisor
        };
        Self {
            integrals: CurveIntegrals::new(boundary_times, |row_index| {
                [levels.normalize_value(values[row_index], min_contrast)]
            }),
            steps: [0.0].into_iter().chain((1..values.len()).map(compute_step)).chain([0.0]).collect(),
        }
    }

    fn compute_features(&self, row_range: &Range<usize>, length_seconds: f32) -> SignalFeatures {
        let relative_length = length_seconds / MAX_INDEPENDENT_SECONDS;
        let length_gain = if relative_length >= 1.0 {
            MAX_INDEPENDENT_SECONDS.sqrt() * (1.0 + relative_length.ln() / 2.0)
        } else {
            length_seconds.sqrt()
        };
        let [mean] = self.integrals.compute_means(row_range, length_seconds);
        SignalFeatures {
            scaled_mean: MEAN_SCALE * length_gain * mean,
            step: self.steps[row_range.start] - self.steps[row_range.end],
        }
    }
}

/// Scores the spans of one video for one query. A span is a range of rows; boundary `i` is the start of row `i`.
pub struct SpanScorer<'a> {
    pub video: &'a VideoTracks<'a>,
    pub term_table: SpanTermTable<'a>,
    term_weights: TermValues,
    weights: SpanFeatures,
    curves: [Option<SignalCurve>; SIGNAL_COUNT],
    label_length_prior: Option<&'a LengthPrior>,
}

impl<'a> SpanScorer<'a> {
    pub fn new(
        video: &'a VideoTracks<'a>,
        signals: &'a FrameSignals,
        weights: SpanFeatures,
        constants: &LocalizerConstants,
    ) -> Self {
        let curves = std::array::from_fn(|index| {
            let values = signals.curves[index].as_ref()?;
            Some(SignalCurve::new(values, &video.boundary_times, SIGNALS[index].min_contrast))
        });
        let term_table = SpanTermTable::new(video, &signals.frame_scores.similarities);
        Self {
            video,
            term_weights: constants.mix_span_weights(&term_table),
            term_table,
            weights,
            curves,
            label_length_prior: signals.label_length_prior.as_ref(),
        }
    }

    /// Returns a priority that is high if the interior boundary at `boundary_index` is a likely start or end of a span.
    pub fn score_boundary(&self, boundary_index: usize) -> f32 {
        let weighted_steps = self
            .curves
            .iter()
            .zip(&self.weights.signals)
            .filter_map(|(curve, weights)| Some(weights.step * curve.as_ref()?.steps[boundary_index]));
        weighted_steps.sum::<f32>().abs()
            + self.weights.similarity.step
                * STEP_SCALE
                * self.term_table.compute_similarity_step(boundary_index)
            + self.weights.novelty * self.term_table.compute_visual_step(boundary_index)
    }

    #[inline]
    pub fn compute_features(&self, row_range: &Range<usize>) -> SpanFeatures {
        self.convert_terms_to_features(row_range, &self.term_table.compute_terms(row_range))
    }

    /// Returns the features of `row_range`, which has `terms`. Each zero-shot feature is the weighted sum of a range of
    /// [`SpanTerm`]s.
    #[inline]
    fn convert_terms_to_features(&self, row_range: &Range<usize>, terms: &TermValues) -> SpanFeatures {
        let length_seconds = compute_length_seconds(self.video, row_range);
        let sum_terms = |first_term: SpanTerm, last_term: SpanTerm| -> f32 {
            (first_term as usize..last_term as usize + 1)
                .map(|index| terms[index] * self.term_weights[index])
                .sum()
        };
        SpanFeatures {
            similarity: SignalFeatures {
                scaled_mean: sum_terms(SpanTerm::Mean, SpanTerm::FeedbackDeficit),
                step: sum_terms(SpanTerm::ContextMean, SpanTerm::AdjacentFeedback),
            },
            signals: std::array::from_fn(|index| match &self.curves[index] {
                Some(curve) => curve.compute_features(row_range, length_seconds),
                None => SignalFeatures::ZERO,
            }),
            novelty: sum_terms(SpanTerm::BoundaryDistance, SpanTerm::InteriorSceneChangeCount),
            video_start: sum_terms(SpanTerm::VideoStart, SpanTerm::VideoStart),
            video_end: sum_terms(SpanTerm::VideoEnd, SpanTerm::VideoEnd),
            length_prior: sum_terms(SpanTerm::LogLength, SpanTerm::SceneLengthDistance),
            label_length_prior: self
                .label_length_prior
                .map_or(0.0, |prior| prior.get_log_probability(length_seconds)),
        }
    }

    pub fn compute_logit(&self, row_range: &Range<usize>) -> f32 {
        self.compute_features(row_range).dot(self.weights)
    }

    /// Returns the logit of `row_range`, which has `terms`.
    pub fn convert_terms_to_logit(&self, row_range: &Range<usize>, terms: &TermValues) -> f32 {
        self.convert_terms_to_features(row_range, terms).dot(self.weights)
    }

    /// Splits the logit of `best_rows` minus the logit of `second_best_rows` by component. Omits components with zero weight.
    pub fn compute_margins(
        &self,
        best_rows: &Range<usize>,
        second_best_rows: &Range<usize>,
    ) -> Vec<(String, f32)> {
        let differences = self
            .compute_features(best_rows)
            .zip_with(self.compute_features(second_best_rows), |left, right| left - right);
        let weighted_differences = self.weights.to_array().into_iter().zip(differences.to_array());
        let mut margins = Vec::<(String, f32)>::new();
        for (descriptor, (weight, difference)) in SpanFeatures::list_descriptors().zip(weighted_differences) {
            if weight == 0.0 {
                continue;
            }
            match margins.iter_mut().find(|(component, _)| component == descriptor.component) {
                Some((_, margin)) => *margin += weight * difference,
                None => margins.push((descriptor.component.into(), weight * difference)),
            }
        }
        margins
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::vector_math::compute_dot_product;
    use crate::zero_shot::constants::FITTED_CONSTANTS;

    #[test]
    fn zero_shot_logit_is_the_weighted_sum_of_all_terms() {
        let video = VideoTracks::from_embeddings(&[[1.0, 0.0], [0.6, 0.8], [0.0, 1.0], [1.0, 0.0]]);
        let signals = FrameSignals::from_named_curves(&[0.0, 0.1, 0.12, 0.01], &[]);
        let scorer =
            SpanScorer::new(&video, &signals, SpanFeatures::create_zero_shot_weights(), &FITTED_CONSTANTS);
        for row_range in [0..4, 1..3, 2..3] {
            let expected =
                compute_dot_product(&scorer.term_table.compute_terms(&row_range), &scorer.term_weights);
            let actual = scorer.compute_logit(&row_range);
            assert!((actual - expected).abs() < 1e-4, "logit is {actual}, expected {expected}");
        }
    }

    /// Stored fine-tuned models depend on these units.
    #[test]
    fn signal_features_are_the_scaled_mean_and_the_steps() {
        let curve =
            SignalCurve::new(&[0.1, 0.11, 0.22, 0.23, 0.1], &[0.0, 5.0, 10.0, 30.0, 50.0, 55.0], 0.05);
        let median = 0.11;
        let median_change = 0.11;
        let contrast = f32::hypot(0.56 / 3.0 - median, 0.05);
        let length_gain = 20f32.sqrt() * (1.0 + 2f32.ln() / 2.0);
        let features = curve.compute_features(&(2..4), 40.0);
        assert!(
            (features.scaled_mean - 5.0 * length_gain * (0.225 - median) / contrast).abs() < 1e-3,
            "{features:?}"
        );
        assert!(
            (features.step - 3.0 * 0.245 / contrast.hypot(20.0 * median_change)).abs() < 1e-3,
            "{features:?}"
        );
    }

    #[test]
    fn margins_sum_to_the_logit_difference_and_omit_components_with_zero_weight() {
        let video = VideoTracks {
            boundary_times: vec![0.0, 1.0, 2.0, 3.0, 9.0],
            ..VideoTracks::from_embeddings(&[[1.0]; 4])
        };
        let mut histogram = [0.0; LengthPrior::BIN_COUNT];
        histogram[LengthPrior::get_bin_index(2.0)] = 1.0;
        let signals = FrameSignals {
            label_length_prior: Some(LengthPrior::from_histogram(&histogram)),
            ..FrameSignals::from_named_curves(&[0.1; 4], &[("matcher", &[0.0, 1.0, 1.0, 0.0])])
        };
        let deltas =
            serde_json::from_value(json!({"matcher.evidence": 0.5, "label_length_prior": 1.0})).unwrap();
        let weights =
            SpanFeatures::create_zero_shot_weights().zip_with(deltas, |weight, delta| weight + delta);
        let scorer = SpanScorer::new(&video, &signals, weights, &FITTED_CONSTANTS);

        let (components, margins): (Vec<_>, Vec<_>) =
            scorer.compute_margins(&(1..3), &(3..4)).into_iter().unzip();
        assert_eq!(components, ["pretrained", "matcher", "lengths"]);
        assert!(margins[1] > 0.0 && margins[2] > 8.0, "{margins:?}");
        let logit_difference = scorer.compute_logit(&(1..3)) - scorer.compute_logit(&(3..4));
        assert!((margins.iter().sum::<f32>() - logit_difference).abs() < 1e-4);
    }
}
