//! Converts similarities to probabilities. A moment's score is the product of two logistic models:
//!
//! - *Presence*: the probability that the query occurs in the video, from the absolute similarity.
//! - *Rank*: the probability that this moment is an occurrence if so, from its own similarity, its similarity relative
//!   to the video's baseline and peak, and the duration of the videos that compete with it.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::vector_math::{compute_dot_product, compute_mean, find_max};

/// The range of sentence lengths, in bytes of UTF-8, that affects presence. Bytes are comparable across scripts.
const SENTENCE_BYTE_COUNT_RANGE: Range<usize> = 8..64;
/// The ranges of the features of the sentences that presence is fitted to. It is not extrapolated beyond them.
const BACKGROUND_COSINE_RANGE: Range<f32> = 0.5..0.95;
const RESIDUAL_NORM_RANGE: Range<f32> = 0.4..0.9;
/// The searched duration below which it has little effect on presence.
const REFERENCE_DURATION_SECONDS: f64 = 60.0;
/// The searched duration up to which presence is fitted. Beyond it, the log duration has half the weight, because a
/// larger library is also more likely to contain the query.
const MAX_FITTED_DURATION_SECONDS: f64 = 2.0 * 3600.0;

/// The features of a sentence and of the searched videos that affect presence.
#[derive(Clone, Copy, Debug)]
pub struct QueryFeatures {
    /// The sentence's cosine with the background embedding, which is high for a generic sentence.
    pub background_cosine: f32,
    /// The log norm of the part of the sentence that the background captions do not explain.
    pub log_residual_norm: f32,
    pub log_byte_count: f32,
    pub log_searched_duration: f32,
}

fn compute_log_duration(seconds: f64) -> f32 {
    (seconds / REFERENCE_DURATION_SECONDS).ln_1p() as f32
}

impl QueryFeatures {
    pub fn new(
        sentence: &str,
        background_cosine: f32,
        residual_norm: f32,
        searched_duration_seconds: f64,
    ) -> Self {
        let byte_count =
            sentence.trim().len().clamp(SENTENCE_BYTE_COUNT_RANGE.start, SENTENCE_BYTE_COUNT_RANGE.end);
        let log_duration = compute_log_duration(searched_duration_seconds);
        Self {
            background_cosine: background_cosine
                .clamp(BACKGROUND_COSINE_RANGE.start, BACKGROUND_COSINE_RANGE.end),
            log_residual_norm: residual_norm.clamp(RESIDUAL_NORM_RANGE.start, RESIDUAL_NORM_RANGE.end).ln(),
            log_byte_count: (byte_count as f32).ln(),
            log_searched_duration: log_duration
                .min(log_duration.midpoint(compute_log_duration(MAX_FITTED_DURATION_SECONDS))),
        }
    }
}

/// The weights of the presence logit. The similarities are those of the rows of the video's first moment.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct PresenceWeights {
    pub bias: f32,
    pub max_similarity: f32,
    pub mean_similarity: f32,
    pub background_cosine: f32,
    pub log_residual_norm: f32,
    pub log_byte_count: f32,
    pub log_searched_duration: f32,
}

/// The affine function from a row's similarity to the logit that the row matches the query.
#[derive(Clone, Copy, Debug)]
pub struct RowCalibration {
    pub slope: f32,
    pub offset: f32,
    /// The value of [`RankFeatures::log_searched_duration`] for every moment.
    pub log_searched_duration: f32,
}

impl RowCalibration {
    pub fn compute_logits(self, similarities: &[f32]) -> Vec<f32> {
        similarities.iter().map(|similarity| self.slope * similarity + self.offset).collect()
    }
}

impl PresenceWeights {
    /// Returns the calibration for which [`pool_logits`](Self::pool_logits) yields the presence logit of a sentence
    /// with `features`.
    pub fn create_row_calibration(&self, features: QueryFeatures) -> RowCalibration {
        RowCalibration {
            slope: self.compute_slope(),
            offset: self.bias
                + self.background_cosine * features.background_cosine
                + self.log_residual_norm * features.log_residual_norm
                + self.log_byte_count * features.log_byte_count
                + self.log_searched_duration * features.log_searched_duration,
            log_searched_duration: features
                .log_searched_duration
                .min(compute_log_duration(MAX_FITTED_DURATION_SECONDS)),
        }
    }

    /// Returns the derivative of a row's logit with respect to its similarity.
    pub fn compute_slope(&self) -> f32 {
        self.max_similarity + self.mean_similarity
    }

    /// Returns a weighted average of the mean and the maximum of `row_logits`. It never exceeds the maximum, which
    /// retrieval relies on.
    pub fn pool_logits(&self, row_logits: &[f32]) -> f32 {
        let max_logit = find_max(row_logits);
        let mean_fraction = self.mean_similarity / self.compute_slope();
        (max_logit + mean_fraction * (compute_mean(row_logits) - max_logit)).min(max_logit)
    }
}

/// The features of a moment after a video's first, or their weights. They are all 0 for the first moment.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct LaterMomentFeatures {
    pub bias: f32,
    /// The moment's maximum similarity, on a scale where the video's baseline is 0 and its maximum is about 1.
    pub relative_max: f32,
    /// The moment's mean similarity, normalized like the span terms.
    pub relative_mean: f32,
    /// The span's logit minus that of the first moment.
    pub span_logit_difference: f32,
    /// The moment's resemblance to the best-matching rows, which is about 1 for a repetition of their shot.
    pub resemblance: f32,
}

impl LaterMomentFeatures {
    const COUNT: usize = 5;

    fn to_array(self) -> [f32; Self::COUNT] {
        [self.bias, self.relative_max, self.relative_mean, self.span_logit_difference, self.resemblance]
    }

    fn from_array(
        [bias, relative_max, relative_mean, span_logit_difference, resemblance]: [f32; Self::COUNT],
    ) -> Self {
        Self { bias, relative_max, relative_mean, span_logit_difference, resemblance }
    }

    pub fn scale_features(self, factor: f32) -> Self {
        Self::from_array(self.to_array().map(|feature| factor * feature))
    }
}

/// The features of the rank logit, or their weights.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct RankFeatures {
    pub bias: f32,
    /// The moment's own presence logit. It orders the moments of videos whose presence is close to 1.
    pub presence_logit: f32,
    /// The maximum of the moment's row logits minus their mean.
    pub peak_excess: f32,
    /// The log of the moment's length, up to a limit. A short moment matches by chance more often.
    pub log_length: f32,
    /// The log duration of the searched videos, each of which can have a similar moment that is not an occurrence.
    pub log_searched_duration: f32,
    /// The membership of a flat curve in an uncut video, whose moments are uncertain.
    pub uncut_flat: f32,
    pub later: LaterMomentFeatures,
    /// `later` times the membership of an uncut video, in which events often recur.
    pub later_uncut: LaterMomentFeatures,
}

impl RankFeatures {
    /// The number of features that the first moment has too.
    const SHARED_COUNT: usize = 6;
    pub const COUNT: usize = Self::SHARED_COUNT + 2 * LaterMomentFeatures::COUNT;

    pub fn to_array(self) -> [f32; Self::COUNT] {
        let mut values = [0.0; Self::COUNT];
        values[..Self::SHARED_COUNT].copy_from_slice(&[
            self.bias,
            self.presence_logit,
            self.peak_excess,
            self.log_length,
            self.log_searched_duration,
            self.uncut_flat,
        ]);
        values[Self::SHARED_COUNT..]
            .copy_from_slice([self.later.to_array(), self.later_uncut.to_array()].as_flattened());
        values
    }

    pub fn from_array(values: [f32; Self::COUNT]) -> Self {
        let [
            bias,
            presence_logit,
            peak_excess,
            log_length,
            log_searched_duration,
            uncut_flat,
            later_values @ ..,
        ] = values;
        let read_later_features = |offset: usize| {
            LaterMomentFeatures::from_array(std::array::from_fn(|index| later_values[offset + index]))
        };
        Self {
            bias,
            presence_logit,
            peak_excess,
            log_length,
            log_searched_duration,
            uncut_flat,
            later: read_later_features(0),
            later_uncut: read_later_features(LaterMomentFeatures::COUNT),
        }
    }

    pub fn dot(self, weights: Self) -> f32 {
        compute_dot_product(&self.to_array(), &weights.to_array())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::zero_shot::constants::FITTED_CONSTANTS;

    #[test]
    fn row_logit_falls_as_the_searched_duration_grows() {
        let compute_offset = |duration_seconds| {
            let features = QueryFeatures::new("a dog", 0.8, 0.6, duration_seconds);
            FITTED_CONSTANTS.presence_weights.create_row_calibration(features).offset
        };
        let offsets = [1.0, 600.0, 7200.0, 1e5, 1e7].map(compute_offset);
        assert!(offsets.is_sorted_by(|left, right| left > right), "{offsets:?}");
    }

    #[test]
    fn pooled_logit_weights_the_mean_and_the_maximum() {
        let weights =
            PresenceWeights { max_similarity: 10.0, mean_similarity: 30.0, ..PresenceWeights::default() };
        assert_eq!(weights.pool_logits(&[0.0, 8.0]), 5.0);
    }

    #[test]
    fn rank_features_round_trip_through_an_array() {
        let values = std::array::from_fn(|index| index as f32);
        assert_eq!(RankFeatures::from_array(values).to_array(), values);
    }
}
