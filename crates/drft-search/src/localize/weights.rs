//! The fine-tuned deltas of the zero-shot weights, and the gates that limit them to queries and frames that
//! are similar to the labels.

use serde::{Deserialize, Serialize};

use super::span_features::SpanFeatures;
use crate::encoded_query::{AdapterScores, FrameScores};
use crate::vector_math::find_max;

/// The distance below `in_domain_threshold` of the prototype cosine at which the frame gate reaches 0.
const FRAME_GATE_WIDTH: f32 = 0.1;
/// Scales the matcher's output to about the range of a logit.
const MATCH_SCALE: f32 = 8.0;

/// The features of a row from which its fine-tuned logit is computed, or their weights.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ScoreFeatures {
    pub bias: f32,
    pub zero_shot_logit: f32,
    pub matcher: f32,
}

impl ScoreFeatures {
    pub const COUNT: usize = 3;

    pub fn to_array(self) -> [f32; Self::COUNT] {
        [self.bias, self.zero_shot_logit, self.matcher]
    }

    pub fn from_array([bias, zero_shot_logit, matcher]: [f32; Self::COUNT]) -> Self {
        Self { bias, zero_shot_logit, matcher }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TunedWeights {
    /// Added to the zero-shot span weights, multiplied by the video's gate.
    #[serde(rename = "spans")]
    pub span_deltas: SpanFeatures,
    /// The weights of the correction that is added to each row's zero-shot logit.
    #[serde(rename = "score")]
    pub score_weights: ScoreFeatures,
    /// The prototype cosine at and above which a row is similar to the labeled moments.
    #[serde(rename = "familiar")]
    pub in_domain_threshold: f32,
}

impl TunedWeights {
    /// Weights that leave the zero-shot search unchanged.
    pub const ZERO: Self = Self {
        span_deltas: SpanFeatures::ZERO,
        score_weights: ScoreFeatures { bias: 0.0, zero_shot_logit: 0.0, matcher: 0.0 },
        in_domain_threshold: -1.0,
    };

    /// Returns the multiplier, from 0 to 1, of the weight deltas for a row with `prototype_cosine`.
    fn compute_gate(&self, scores: &AdapterScores, prototype_cosine: f32) -> f32 {
        let frame_gate =
            (1.0 + (prototype_cosine - self.in_domain_threshold) / FRAME_GATE_WIDTH).clamp(0.0, 1.0);
        scores.sentence_gate * frame_gate
    }

    /// Returns the maximum gate of a video's rows.
    pub fn compute_video_gate(&self, scores: &AdapterScores) -> f32 {
        self.compute_gate(scores, find_max(&scores.prototype_cosines))
    }

    pub fn compute_span_weights(&self, frame_scores: &FrameScores) -> SpanFeatures {
        let zero_shot_weights = SpanFeatures::create_zero_shot_weights();
        let Some(scores) = &frame_scores.adapter else { return zero_shot_weights };
        let gate = self.compute_video_gate(scores);
        zero_shot_weights.zip_with(self.span_deltas, |weight, delta| weight + gate * delta)
    }

    /// Returns the gated features of the row at `row_index`, whose zero-shot logit is `zero_shot_logit`.
    pub fn compute_score_features(
        &self,
        scores: &AdapterScores,
        row_index: usize,
        zero_shot_logit: f32,
    ) -> ScoreFeatures {
        let gate = self.compute_gate(scores, scores.prototype_cosines[row_index]);
        ScoreFeatures {
            bias: gate,
            zero_shot_logit: gate * zero_shot_logit,
            matcher: gate * (MATCH_SCALE * scores.match_scores[row_index]),
        }
    }

    /// Returns, for each row, the logit that it matches the query.
    pub fn compute_frame_logits(&self, frame_scores: &FrameScores) -> Vec<f32> {
        let zero_shot_logits = frame_scores.compute_zero_shot_logits();
        let Some(scores) = &frame_scores.adapter else { return zero_shot_logits };
        let compute_logit = |(row_index, &zero_shot_logit): (usize, &f32)| {
            let features = self.compute_score_features(scores, row_index, zero_shot_logit).to_array();
            let products =
                features.iter().zip(self.score_weights.to_array()).map(|(feature, weight)| feature * weight);
            zero_shot_logit + products.sum::<f32>()
        };
        zero_shot_logits.iter().enumerate().map(compute_logit).collect()
    }
}
