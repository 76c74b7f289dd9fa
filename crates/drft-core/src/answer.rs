//! Merges a query's per-window predictions into its answer.

use drft_base::{Span, Tokens};
use serde::Serialize;

use crate::head::{PredictedSpan, apply_soft_nms};
use crate::model::Model;
use crate::prediction::{Prediction, WindowLayout, WindowPrediction};
use crate::windows::SlidingWindowConfig;

/// A span is classified as truncated if it is within this fraction of a window boundary that is inside the video.
const BOUNDARY_MARGIN_FRACTION: f64 = 0.02;
/// The score multiplier for a span that is truncated, or whose length is outside its window's range. A different
/// window predicts that moment more accurately.
const WINDOW_PENALTY_FACTOR: f64 = 0.5;

/// A predicted time span for a query.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Moment {
    /// The span in seconds, clamped so that `0 <= start <= end <= duration`.
    pub span: Span,
    /// The span in seconds before clamping. The as-annotated protocol evaluates this span.
    pub raw: Span,
    /// The expected accuracy, in `[0, 1]`, where a query that does not occur has accuracy 0. The dense head measures it
    /// by IoU, and the span map head by the mean of IoU and the hit rate at IoU 0.5 and 0.7. `None` for the regression
    /// head.
    pub score: Option<f64>,
}

/// The ranked moments for one query, with attention weights and other diagnostics.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Answer {
    /// The moments in descending order of score. Never empty.
    pub moments: Vec<Moment>,
    /// The probability that the query occurs in the video. `None` for the regression head.
    pub presence: Option<f64>,
    /// The query's tokens, including the lists of out-of-vocabulary and truncated words.
    pub tokens: Tokens,
    /// The attention weights over equal-length intervals that cover the video. They sum to 1.
    pub temporal_attention: Vec<f32>,
    /// For each interval of `temporal_attention`, the probability that it is inside the moment. Empty for the
    /// regression head.
    pub relevance: Vec<f32>,
    /// For each stream, its name and its attention weights, indexed by phrase and then by word.
    pub word_attention: Vec<(String, Vec<Vec<f32>>)>,
    /// For each signal of a head with scores, its name and its contribution to the logit margin between the top-ranked
    /// span and the highest-scoring span at a different location.
    pub decided_by: Vec<(String, f32)>,
    /// For each fusion branch, its name (such as `rgb attending to flow`) and its weight. The weights sum to 1.
    pub fusion_weights: Vec<(String, f32)>,
}

/// Per-interval values over a video's full duration.
struct TemporalCurves {
    attention: Vec<f32>,
    relevance: Vec<f32>,
}

impl Answer {
    /// Returns the span of the highest-scoring moment.
    pub fn span(&self) -> Span {
        self.moments[0].span
    }

    /// Returns a curve over the video with values in `[0, 1]`: `relevance`, or if that is empty,
    /// `temporal_attention` divided by its maximum.
    pub fn compute_curve(&self) -> Vec<f32> {
        if !self.relevance.is_empty() {
            return self.relevance.clone();
        }
        let max_weight = self.temporal_attention.iter().copied().fold(f32::MIN_POSITIVE, f32::max);
        self.temporal_attention.iter().map(|weight| weight / max_weight).collect()
    }

    /// Merges `predictions`, one for each window of a video, and retains the `top_k` highest-scoring moments.
    pub(crate) fn new(model: &Model, tokens: Tokens, predictions: &[WindowPrediction], top_k: usize) -> Self {
        let model_card = &model.card;
        let duration = predictions[0].window_layout.video_window.duration;
        let has_scores = model_card.config.head.has_scores();
        let score_factor = if model_card.should_penalize_unknown_words() {
            1.0 - tokens.unknown.len() as f64 / tokens.ids.len() as f64
        } else {
            1.0
        };
        let candidates = collect_candidates(predictions, model_card.windows.as_ref());
        let moments = apply_soft_nms(candidates, top_k)
            .into_iter()
            .map(|PredictedSpan { span, score }| Moment {
                span: span.clamp_to_duration(duration),
                raw: span,
                score: has_scores.then_some(score_factor * score),
            })
            .collect();

        // The diagnostics are those of the window with the highest-scoring candidate.
        let best_prediction = predictions
            .iter()
            .max_by(|left, right| {
                find_max_score(&left.prediction).total_cmp(&find_max_score(&right.prediction))
            })
            .expect("`predictions` has at least one window");
        let temporal_curves = compute_temporal_curves(best_prediction, predictions);
        let word_count = tokens.ids.len();
        let unpadded_word_attention =
            best_prediction.prediction.word_attention.iter().map(|phrase_weights| {
                phrase_weights.iter().map(|weights| weights[..word_count].to_vec()).collect::<Vec<_>>()
            });
        let logit_margins = best_prediction.prediction.logit_margins.iter();
        let fusion_weights = best_prediction.prediction.fusion_weights.iter().copied();
        Self {
            moments,
            presence: best_prediction
                .prediction
                .presence_probability
                .map(|probability| score_factor * probability),
            decided_by: logit_margins.map(|&(signal_name, margin)| (signal_name.into(), margin)).collect(),
            temporal_attention: temporal_curves.attention,
            relevance: temporal_curves.relevance,
            word_attention: model_card.stream_names().into_iter().zip(unpadded_word_attention).collect(),
            fusion_weights: model.format_branch_names().into_iter().zip(fusion_weights).collect(),
            tokens: Tokens { vectors: Vec::new(), ..tokens },
        }
    }
}

/// Returns the candidates of all `predictions`, converted to seconds and with `WINDOW_PENALTY_FACTOR` applied.
fn collect_candidates(
    predictions: &[WindowPrediction],
    window_config: Option<&SlidingWindowConfig>,
) -> Vec<PredictedSpan> {
    let multi_scale_config = window_config.filter(|window_config| !window_config.longer_lengths.is_empty());
    let mut candidates = Vec::new();
    for WindowPrediction { window_layout, prediction } in predictions {
        let video_window = window_layout.video_window;
        for &PredictedSpan { span, score } in &prediction.candidates {
            let is_start_truncated = span.start < BOUNDARY_MARGIN_FRACTION && video_window.window.start > 0.0;
            let is_end_truncated = span.end > 1.0 - BOUNDARY_MARGIN_FRACTION
                && video_window.window.end < video_window.duration - 1e-6;
            let is_penalized = is_start_truncated
                || is_end_truncated
                || multi_scale_config
                    .is_some_and(|window_config| !window_config.is_length_in_range(video_window, span));
            let score = if is_penalized { WINDOW_PENALTY_FACTOR * score } else { score };
            candidates.push(PredictedSpan { span: video_window.to_seconds(span), score });
        }
    }
    candidates
}

fn find_max_score(prediction: &Prediction) -> f64 {
    prediction.candidates.iter().map(|candidate| candidate.score).fold(0.0, f64::max)
}

/// Computes the curves from those `predictions` whose window has the same length as the window of `best_prediction`.
fn compute_temporal_curves(
    best_prediction: &WindowPrediction,
    predictions: &[WindowPrediction],
) -> TemporalCurves {
    let best_window_length = best_prediction.window_layout.video_window.window.length();
    let same_scale_predictions: Vec<_> = predictions
        .iter()
        .filter(|prediction| {
            (prediction.window_layout.video_window.window.length() / best_window_length - 1.0).abs() < 1e-6
        })
        .collect();
    if same_scale_predictions.len() > 1 {
        return merge_window_curves(&same_scale_predictions);
    }
    TemporalCurves {
        attention: best_prediction.prediction.attention[..best_prediction.window_layout.segment_count]
            .to_vec(),
        relevance: best_prediction.prediction.relevance.clone(),
    }
}

/// Averages the relevance of equal-length windows where they overlap. The attention is that average, normalized
/// to sum to 1.
fn merge_window_curves(predictions: &[&WindowPrediction]) -> TemporalCurves {
    let WindowLayout { video_window, segment_count } = predictions[0].window_layout;
    let interval_count =
        (segment_count as f64 * video_window.duration / video_window.window.length()).round() as usize;
    let mut relevance_sums = vec![0.0f32; interval_count];
    let mut window_counts = vec![0.0f32; interval_count];
    for WindowPrediction { window_layout, prediction } in predictions {
        let start_fraction = window_layout.video_window.window.start / window_layout.video_window.duration;
        let first_interval_index =
            ((start_fraction * interval_count as f64).round() as usize).min(interval_count - segment_count);
        for (interval_index, relevance) in (first_interval_index..interval_count).zip(&prediction.relevance) {
            relevance_sums[interval_index] += relevance;
            window_counts[interval_index] += 1.0;
        }
    }
    let relevance: Vec<f32> = relevance_sums
        .into_iter()
        .zip(window_counts)
        .map(|(relevance_sum, window_count)| relevance_sum / window_count.max(1.0))
        .collect();
    let total_relevance: f32 =
        relevance.iter().map(|interval_relevance| interval_relevance + f32::EPSILON).sum();
    let attention = relevance
        .iter()
        .map(|interval_relevance| (interval_relevance + f32::EPSILON) / total_relevance)
        .collect();
    TemporalCurves { attention, relevance }
}
