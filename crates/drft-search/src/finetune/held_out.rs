//! Queries whose signals come from an adapter that was trained without their clip.

use std::ops::Range;

use drft_base::{Protocol, Span};
use drft_core::head::{RankingExample, ScoredCandidate};
use drft_data::Query;
use rayon::prelude::*;

use super::training_set::{LabeledClip, TrainingSet};
use crate::adapter::Adapter;
use crate::encoded_query::{EmbeddedSentence, EncodedQuery};
use crate::error::Result;
use crate::localize::decoder::{MomentDecoder, propose_spans};
use crate::localize::span_features::{FEATURE_COUNT, SpanFeatures};
use crate::localize::span_scorer::SpanScorer;
use crate::localize::weights::{ScoreFeatures, TunedWeights};
use crate::signals::FrameSignals;
use crate::vector_math::{compute_mean, find_max};
use crate::video_tracks::VideoTracks;
use crate::zero_shot::constants::FITTED_CONSTANTS;

/// The minimum IoU with a label at which a predicted moment is a positive example for the score weights.
const MIN_POSITIVE_IOU: f64 = 0.3;
/// The number of predicted moments among which a positive and a negative example are searched for.
const SCORED_MOMENT_COUNT: usize = 3;
/// The number of positions over which the IoU of a randomly positioned prediction is averaged.
const RANDOM_POSITION_COUNT: usize = 16;

/// One query's signals in one clip.
struct ClipSignals<'a> {
    tracks: &'a VideoTracks<'static>,
    signals: FrameSignals,
}

pub struct HeldOutQuery<'a> {
    query: &'a Query,
    clip: &'a LabeledClip,
    pub clip_index: usize,
    labeled_clip_signals: ClipSignals<'a>,
    /// The signals in another held-out clip, which has no label with this sentence.
    negative_clip_signals: Option<ClipSignals<'a>>,
}

/// The scores of one held-out query, in percent.
#[derive(Clone, Copy)]
pub struct QueryScore {
    pub iou: f64,
    /// The prediction's gain over a random baseline. Its expectation is 0 if the labels are shuffled.
    pub gain_over_random_baseline: f64,
}

/// Computes the signals of `adapter` for the queries of the clips at `clip_indices`. If that would search more than
/// `max_row_count` rows in total, uses an evenly spaced sample of the queries.
pub fn compute_held_out_signals<'a>(
    training_set: &'a TrainingSet,
    clip_indices: &[usize],
    max_row_count: usize,
    adapter: &Adapter,
) -> Result<Vec<HeldOutQuery<'a>>> {
    let get_clip = |held_out_index: usize| &training_set.clips[clip_indices[held_out_index]];
    let create_query = |(held_out_index, query): (usize, &'a Query)| {
        let sentence = EmbeddedSentence {
            sentence: &query.sentence,
            embedding: &training_set.embeddings_by_sentence[&query.sentence].embedding,
            background: &training_set.background,
        };
        let encoded_query = EncodedQuery::from_sentence(sentence, query.duration, Some(adapter));
        let compute_signals = |clip: &'a LabeledClip| {
            FrameSignals::from_query_and_video(&encoded_query, &clip.tracks)
                .map(|signals| ClipSignals { tracks: &clip.tracks, signals })
        };
        let mut following_clips = (held_out_index..clip_indices.len()).chain(0..held_out_index).map(get_clip);
        Ok(HeldOutQuery {
            query,
            clip: get_clip(held_out_index),
            clip_index: clip_indices[held_out_index],
            labeled_clip_signals: compute_signals(get_clip(held_out_index))?,
            negative_clip_signals: following_clips
                .find(|clip| !clip.has_sentence(&query.sentence))
                .map(compute_signals)
                .transpose()?,
        })
    };
    let queries = (0..clip_indices.len()).flat_map(|held_out_index| {
        get_clip(held_out_index).queries.iter().map(move |query| (held_out_index, query))
    });
    let row_count: usize =
        queries.clone().map(|(held_out_index, _)| get_clip(held_out_index).tracks.get_row_count()).sum();
    let sampled_queries: Vec<_> = queries.step_by(row_count.div_ceil(max_row_count)).collect();
    sampled_queries.into_par_iter().map(create_query).collect()
}

impl ClipSignals<'_> {
    fn decode_top_moments(&self, weights: &TunedWeights, moment_count: usize) -> Vec<Range<usize>> {
        let scorer = SpanScorer::new(
            self.tracks,
            &self.signals,
            weights.compute_span_weights(&self.signals.frame_scores),
            &FITTED_CONSTANTS,
        );
        MomentDecoder::new(&scorer).take(moment_count).collect()
    }

    fn find_max_match_score(&self) -> Option<f32> {
        self.signals.frame_scores.adapter.as_ref().map(|scores| find_max(&scores.match_scores))
    }

    /// Returns a binary classification example for the moment `row_range`, as a choice between "present" and "absent".
    fn create_score_example(
        &self,
        row_range: &Range<usize>,
        is_present: bool,
        weights: &TunedWeights,
    ) -> Option<RankingExample<{ ScoreFeatures::COUNT }>> {
        let logits = self.signals.frame_scores.compute_zero_shot_logits();
        let pool_logits = |row_logits: &[f32]| FITTED_CONSTANTS.presence_weights.pool_logits(row_logits);
        let scores = self.signals.frame_scores.adapter.as_ref()?;
        let row_features: Vec<_> = row_range
            .clone()
            .map(|row_index| weights.compute_score_features(scores, row_index, logits[row_index]).to_array())
            .collect();
        let pool_feature = |feature_index: usize| {
            pool_logits(&row_features.iter().map(|features| features[feature_index]).collect::<Vec<_>>())
        };
        let present_candidate = ScoredCandidate {
            logit: pool_logits(&logits[row_range.clone()]),
            features: std::array::from_fn(pool_feature),
            iou: is_present.into(),
        };
        let absent_candidate =
            ScoredCandidate { logit: 0.0, features: [0.0; ScoreFeatures::COUNT], iou: (!is_present).into() };
        RankingExample::new(vec![present_candidate, absent_candidate])
    }
}

impl HeldOutQuery<'_> {
    fn compute_iou(&self, row_range: &Range<usize>) -> f64 {
        self.query.compute_max_iou(self.clip.tracks.get_span(row_range), Protocol::Clamped)
    }

    /// Scores the top-ranked moment under `weights`.
    pub fn score_prediction(&self, weights: &TunedWeights) -> QueryScore {
        let prediction =
            self.clip.tracks.get_span(&self.labeled_clip_signals.decode_top_moments(weights, 1)[0]);
        let iou = self.query.compute_max_iou(prediction, Protocol::Clamped);
        QueryScore {
            iou: 100.0 * iou,
            gain_over_random_baseline: 100.0 * self.compute_gain_over_random_baseline(prediction, iou),
        }
    }

    /// Compares `prediction`, which has `iou`, with the first baseline that is available.
    fn compute_gain_over_random_baseline(&self, prediction: Span, iou: f64) -> f64 {
        // Baseline 1: the mean IoU of `prediction` with the labels of all sentences in the clip.
        let queries = &self.clip.queries;
        if queries.len() > 1 {
            let total_iou: f64 =
                queries.iter().map(|query| query.compute_max_iou(prediction, Protocol::Clamped)).sum();
            return iou - total_iou / queries.len() as f64;
        }
        // Baseline 2: the match score of a clip without this sentence, which the matcher should rank lower.
        let negative_clip_score =
            self.negative_clip_signals.as_ref().and_then(ClipSignals::find_max_match_score);
        if let Some((labeled_clip_score, negative_clip_score)) =
            self.labeled_clip_signals.find_max_match_score().zip(negative_clip_score)
        {
            return (f64::from(labeled_clip_score > negative_clip_score)
                - f64::from(labeled_clip_score < negative_clip_score))
                / 2.0;
        }
        // Baseline 3: a span of the same length at a uniformly random position.
        let max_start_time = self.clip.tracks.get_duration() - prediction.length();
        let compute_shifted_iou = |offset_index: usize| {
            let start_time = max_start_time * (offset_index as f64 + 0.5) / RANDOM_POSITION_COUNT as f64;
            self.query
                .compute_max_iou(prediction.shift_times(start_time - prediction.start), Protocol::Clamped)
        };
        iou - (0..RANDOM_POSITION_COUNT).map(compute_shifted_iou).sum::<f64>() / RANDOM_POSITION_COUNT as f64
    }

    /// Returns the mean prototype cosine of the query's first moment, or `None` if the adapter does not apply.
    pub fn compute_prototype_cosine(&self) -> Option<f32> {
        let scores = self.labeled_clip_signals.signals.frame_scores.adapter.as_ref()?;
        let overlapping_rows = self.clip.tracks.find_overlapping_rows(self.query.windows[0]);
        Some(compute_mean(
            &overlapping_rows.map(|(row_index, _)| scores.prototype_cosines[row_index]).collect::<Vec<_>>(),
        ))
    }

    /// Returns the ranking example for fitting the span weights. `feature_mask` is 1 for features that may be used, and
    /// 0 for masked features. Only the gates of `weights` are used.
    pub fn create_span_example(
        &self,
        weights: &TunedWeights,
        feature_mask: SpanFeatures,
    ) -> Option<RankingExample<FEATURE_COUNT>> {
        let ClipSignals { tracks, signals } = &self.labeled_clip_signals;
        let gate = weights.compute_video_gate(signals.frame_scores.adapter.as_ref()?);
        let zero_shot_weights = SpanFeatures::create_zero_shot_weights();
        // A long video has proposals at only some boundaries. Equal weights include the boundaries of every signal.
        let span_deltas = feature_mask.zip_with(zero_shot_weights, |mask, weight| mask - weight);
        let proposal_weights =
            TunedWeights { span_deltas, ..weights.clone() }.compute_span_weights(&signals.frame_scores);
        let scorer = SpanScorer::new(tracks, signals, proposal_weights, &FITTED_CONSTANTS);
        let mut candidates = Vec::new();
        propose_spans(&scorer, |row_range| {
            let features = scorer.compute_features(&row_range);
            candidates.push(ScoredCandidate {
                logit: features.dot(zero_shot_weights),
                features: feature_mask.zip_with(features, |mask, feature| gate * mask * feature).to_array(),
                iou: self.compute_iou(&row_range),
            });
        });
        RankingExample::new(candidates)
    }

    /// Returns the examples for fitting the score weights: the top true positive twice, to balance the top false
    /// positive in the same clip and the top moment in a clip without this sentence.
    pub fn create_score_examples(
        &self,
        weights: &TunedWeights,
    ) -> Vec<RankingExample<{ ScoreFeatures::COUNT }>> {
        let moments = self.labeled_clip_signals.decode_top_moments(weights, SCORED_MOMENT_COUNT);
        let positive_example = moments
            .iter()
            .find(|row_range| self.compute_iou(row_range) >= MIN_POSITIVE_IOU)
            .and_then(|row_range| self.labeled_clip_signals.create_score_example(row_range, true, weights));
        let negative_example = moments
            .iter()
            .find(|row_range| self.compute_iou(row_range) == 0.0)
            .and_then(|row_range| self.labeled_clip_signals.create_score_example(row_range, false, weights));
        let absent_example = self.negative_clip_signals.as_ref().and_then(|signals| {
            signals.create_score_example(&signals.decode_top_moments(weights, 1)[0], false, weights)
        });
        [positive_example.clone(), positive_example, negative_example, absent_example]
            .into_iter()
            .flatten()
            .collect()
    }
}
