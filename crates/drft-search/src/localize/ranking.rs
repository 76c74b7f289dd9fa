//! Scores the moments of one query in one video, ranks them, and groups them into occurrences.

use std::collections::BTreeSet;
use std::ops::Range;

use super::span_scorer::SpanScorer;
use crate::answer::MIN_FOUND_PROBABILITY;
use crate::encoded_query::FrameScores;
use crate::vector_math::{compute_mean, compute_sigmoid, find_max};
use crate::video_tracks::VideoTracks;
use crate::zero_shot::calibration::{LaterMomentFeatures, RankFeatures};
use crate::zero_shot::constants::LocalizerConstants;
use crate::zero_shot::span_terms::{
    CurveShape, MIN_SIMILARITY_CONTRAST, SpanTerm, compute_uncut_membership, estimate_cut_probability,
};

/// Added to the divisor of `relative_max`, so that it is defined for a constant curve.
const RELATIVE_MAX_EPSILON: f32 = 0.005;
/// The lower limit of `span_logit_difference`. Lower logits do not distinguish occurrences from other spans.
const MIN_SPAN_LOGIT_DIFFERENCE: f32 = -6.0;
/// `ln(1 + 10 s)`, the upper limit of `log_length`.
const MAX_LOG_LENGTH: f32 = 2.398;
/// The search for occurrences ends after `MAX_IMPROBABLE_RUN_LENGTH` consecutive moments with a lower score.
const MAX_IMPROBABLE_SCORE: f32 = 0.25;
const MAX_IMPROBABLE_RUN_LENGTH: usize = 4;
/// The search for occurrences continues while a matching row with at least this relative similarity is in no moment.
/// The decoder's order favors long spans, so a brief occurrence can follow many improbable moments.
const MIN_PEAK_RELATIVE_SIMILARITY: f32 = 0.8;
/// The similarity below a video's maximum at which a row's relevance has fallen by a factor of e.
const RELEVANCE_DECAY_SIMILARITY: f32 = 0.03;

/// A span of rows, and the probability that it shows what the query describes.
#[derive(Clone, Debug, PartialEq)]
pub struct ScoredRows {
    pub row_range: Range<usize>,
    pub best_row_index: usize,
    pub score: f32,
}

/// The result of [`MomentRanker::rank_moments`].
pub struct RankedMoments {
    /// In descending order of score.
    pub moments: Vec<ScoredRows>,
    /// False if the search for occurrences was ended by its limit.
    pub has_all_occurrences: bool,
    /// True if the video probably contains the query. There may still be no single moment that is probable.
    pub is_found: bool,
}

/// The moment that the decoder selects first, with which the others are compared.
#[derive(Default)]
pub struct FirstMoment {
    row_range: Range<usize>,
    span_logit: f32,
    presence_logit: f32,
}

pub struct MomentRanker<'a> {
    scorer: &'a SpanScorer<'a>,
    constants: &'a LocalizerConstants,
    row_logits: &'a [f32],
    /// `row_logits` in the units of a similarity. They equal the similarities unless the model is fine-tuned.
    similarities: Vec<f32>,
    curve_shape: CurveShape,
    max_similarity: f32,
    log_searched_duration: f32,
    is_fine_tuned: bool,
}

impl<'a> MomentRanker<'a> {
    /// Creates a ranker for `row_logits`, which are the zero-shot logits of `frame_scores` plus any fine-tuned correction.
    pub fn new(
        scorer: &'a SpanScorer<'a>,
        frame_scores: &FrameScores,
        row_logits: &'a [f32],
        constants: &'a LocalizerConstants,
    ) -> Self {
        let calibration = frame_scores.calibration;
        let similarities: Vec<_> =
            row_logits.iter().map(|logit| (logit - calibration.offset) / calibration.slope).collect();
        let curve_shape = if row_logits == frame_scores.compute_zero_shot_logits() {
            scorer.term_table.curve_shape
        } else {
            CurveShape::from_similarities(&similarities)
        };
        Self {
            scorer,
            constants,
            row_logits,
            curve_shape,
            log_searched_duration: calibration.log_searched_duration,
            is_fine_tuned: frame_scores.adapter.is_some(),
            max_similarity: find_max(&similarities),
            similarities,
        }
    }

    /// Maps `similarity` so that the video's baseline and everything below it is 0, and its maximum is about 1.
    fn compute_relative_similarity(&self, similarity: f32) -> f32 {
        let baseline = self.curve_shape.levels.baseline;
        ((similarity - baseline) / (self.max_similarity - baseline + RELATIVE_MAX_EPSILON)).max(0.0)
    }

    /// Returns the features of the moment `row_range`, relative to `first_moment`.
    pub fn compute_rank_features(
        &self,
        row_range: &Range<usize>,
        first_moment: &FirstMoment,
    ) -> RankFeatures {
        let similarities = &self.similarities[row_range.clone()];
        let mean_similarity = compute_mean(similarities);
        let row_logits = &self.row_logits[row_range.clone()];
        let terms = self.scorer.term_table.compute_terms(row_range);
        let span_logit_difference =
            self.scorer.convert_terms_to_logit(row_range, &terms) - first_moment.span_logit;
        let later = LaterMomentFeatures {
            bias: 1.0,
            relative_max: self.compute_relative_similarity(find_max(similarities)),
            relative_mean: self
                .curve_shape
                .levels
                .normalize_value(mean_similarity, MIN_SIMILARITY_CONTRAST)
                .max(0.0),
            span_logit_difference: span_logit_difference.clamp(MIN_SPAN_LOGIT_DIFFERENCE, 0.0),
            resemblance: terms[SpanTerm::FeedbackMean as usize].clamp(0.0, 1.0).powi(2),
        }
        .scale_features(f32::from(*row_range != first_moment.row_range));
        let uncut_membership = compute_uncut_membership(self.scorer.video);
        RankFeatures {
            bias: 1.0,
            presence_logit: self.compute_presence_logit(row_range),
            peak_excess: find_max(row_logits) - compute_mean(row_logits),
            log_length: terms[SpanTerm::LogLength as usize].min(MAX_LOG_LENGTH),
            log_searched_duration: self.log_searched_duration,
            uncut_flat: uncut_membership * self.curve_shape.flat_membership,
            later,
            later_uncut: later.scale_features(uncut_membership),
        }
    }

    fn compute_presence_logit(&self, row_range: &Range<usize>) -> f32 {
        self.constants.presence_weights.pool_logits(&self.row_logits[row_range.clone()])
    }

    pub fn describe_first_moment(&self, row_range: &Range<usize>) -> FirstMoment {
        FirstMoment {
            row_range: row_range.clone(),
            span_logit: self.scorer.compute_logit(row_range),
            presence_logit: self.compute_presence_logit(row_range),
        }
    }

    fn score_moment(&self, row_range: Range<usize>, first_moment: &FirstMoment) -> ScoredRows {
        let rank_features = self.compute_rank_features(&row_range, first_moment);
        let presence_logit = first_moment.presence_logit.max(rank_features.presence_logit);
        let rank_logit = rank_features.dot(self.constants.rank_weights);
        // `max_by` returns the last of equal elements. The first is the row whose frame was embedded.
        let best_row_index = row_range
            .clone()
            .rev()
            .max_by(|&left, &right| self.row_logits[left].total_cmp(&self.row_logits[right]))
            .unwrap_or(row_range.start);
        ScoredRows {
            row_range,
            best_row_index,
            score: compute_sigmoid(presence_logit) * compute_sigmoid(rank_logit),
        }
    }

    /// Scores `decoded_spans` until no further occurrence is probable or `max_moment_count` are scored, and then until
    /// there are `min_moment_count` moments. A larger `min_moment_count` only appends moments.
    pub fn rank_moments(
        &self,
        decoded_spans: impl Iterator<Item = Range<usize>>,
        min_moment_count: usize,
        max_moment_count: usize,
    ) -> RankedMoments {
        let mut decoded_spans = decoded_spans.peekable();
        let first_moment =
            decoded_spans.peek().map(|row_range| self.describe_first_moment(row_range)).unwrap_or_default();
        // Fine-tuning trains the decoder's order, not the rank factor, so no later moment may outscore its first.
        let mut max_score = f32::INFINITY;
        let mut scored_spans = decoded_spans.map(|row_range| {
            let moment = self.score_moment(row_range, &first_moment);
            if self.is_fine_tuned && max_score.is_infinite() {
                max_score = moment.score;
            }
            ScoredRows { score: moment.score.min(max_score), ..moment }
        });
        let mut moments = Vec::new();
        let mut improbable_run_length = 0;
        let is_peak_row = |&row_index: &usize| {
            self.row_logits[row_index] > 0.0
                && self.compute_relative_similarity(self.similarities[row_index])
                    >= MIN_PEAK_RELATIVE_SIMILARITY
        };
        let mut remaining_peak_rows: BTreeSet<_> = (0..self.row_logits.len()).filter(is_peak_row).collect();
        while (improbable_run_length < MAX_IMPROBABLE_RUN_LENGTH || !remaining_peak_rows.is_empty())
            && moments.len() < max_moment_count
            && let Some(moment) = scored_spans.next()
        {
            improbable_run_length =
                if moment.score < MAX_IMPROBABLE_SCORE { improbable_run_length + 1 } else { 0 };
            for row_index in moment.row_range.clone() {
                remaining_peak_rows.remove(&row_index);
            }
            moments.push(moment);
        }
        let has_all_occurrences = moments.len() < max_moment_count;
        moments.sort_by(|left, right| right.score.total_cmp(&left.score));

        while moments.len() < min_moment_count
            && let Some(moment) = scored_spans.next()
        {
            let score = moments
                .last()
                .map_or(moment.score, |previous_moment| previous_moment.score.min(moment.score));
            moments.push(ScoredRows { score, ..moment });
        }
        let is_found = moments.first().is_some_and(|moment| {
            f64::from(moment.score.max(compute_sigmoid(first_moment.presence_logit))) >= MIN_FOUND_PROBABILITY
        });
        RankedMoments { moments, has_all_occurrences, is_found }
    }

    /// Returns the relevance of the row at `row_index`, from 0 to 1. It is low for a row that matches the query much
    /// less than the video's best row does.
    pub fn compute_relevance(&self, row_index: usize) -> f32 {
        let similarity_difference = self.similarities[row_index] - self.max_similarity;
        compute_sigmoid(self.row_logits[row_index])
            * (similarity_difference / RELEVANCE_DECAY_SIMILARITY).exp()
    }
}

/// Returns the probable ones of `moments` in time order. Those that adjoin within one shot of `video` are merged, with
/// the score and the best row of the higher-scoring one.
pub fn group_occurrences(moments: &[ScoredRows], video: &VideoTracks<'_>) -> Vec<ScoredRows> {
    let mut probable_moments: Vec<_> =
        moments.iter().filter(|moment| f64::from(moment.score) >= MIN_FOUND_PROBABILITY).cloned().collect();
    probable_moments.sort_by_key(|moment| moment.row_range.start);
    probable_moments.dedup_by(|next_moment, occurrence| {
        let boundary_index = next_moment.row_range.start;
        let is_continuation = occurrence.row_range.end == boundary_index
            && estimate_cut_probability(video.adjacent_distances[boundary_index]) == 0.0;
        if is_continuation {
            occurrence.row_range.end = next_moment.row_range.end;
            if next_moment.score > occurrence.score {
                occurrence.score = next_moment.score;
                occurrence.best_row_index = next_moment.best_row_index;
            }
        }
        is_continuation
    });
    probable_moments
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::localize::decoder::MomentDecoder;
    use crate::localize::span_features::SpanFeatures;
    use crate::signals::FrameSignals;
    use crate::zero_shot::constants::FITTED_CONSTANTS;

    /// Ranks a synthetic fixed camera whose similarity is `background_similarity`, and `event_similarity` in `events`.
    fn rank_events(
        row_count: usize,
        events: &[Range<usize>],
        background_similarity: f32,
        event_similarity: f32,
    ) -> (Vec<ScoredRows>, VideoTracks<'static>) {
        let is_event = |row_index: usize| events.iter().any(|event| event.contains(&row_index));
        let create_embedding = |row_index| if is_event(row_index) { [0.92, 0.39] } else { [1.0, 0.0] };
        let video = VideoTracks::from_embeddings(&Vec::from_iter((0..row_count).map(create_embedding)));
        let get_similarity =
            |row_index| if is_event(row_index) { event_similarity } else { background_similarity };
        (rank_similarities(&video, &Vec::from_iter((0..row_count).map(get_similarity))), video)
    }

    fn rank_similarities(video: &VideoTracks<'_>, similarities: &[f32]) -> Vec<ScoredRows> {
        let signals = FrameSignals::from_named_curves(similarities, &[]);
        let scorer =
            SpanScorer::new(video, &signals, SpanFeatures::create_zero_shot_weights(), &FITTED_CONSTANTS);
        let row_logits = signals.frame_scores.compute_zero_shot_logits();
        let ranker = MomentRanker::new(&scorer, &signals.frame_scores, &row_logits, &FITTED_CONSTANTS);
        ranker.rank_moments(MomentDecoder::new(&scorer), 1, usize::MAX).moments
    }

    fn list_occurrence_rows(moments: &[ScoredRows], video: &VideoTracks<'_>) -> Vec<Range<usize>> {
        group_occurrences(moments, video).into_iter().map(|occurrence| occurrence.row_range).collect()
    }

    #[test]
    fn each_event_is_one_occurrence_even_if_the_background_matches_the_query() {
        let events = [5..7, 11..13, 16..18, 22..25, 30..32, 58..60];
        for background_similarity in [0.0, 0.1] {
            let (moments, video) =
                rank_events(60, &events, background_similarity, background_similarity + 0.1);
            assert_eq!(list_occurrence_rows(&moments, &video), events);
            assert!(moments.is_sorted_by(|left, right| left.score >= right.score));
        }
    }

    #[test]
    fn events_of_any_length_are_found_in_an_hour_of_video() {
        let events = [100..101, 700..705, 1500..1530, 2500..2700];
        let (moments, video) = rank_events(3600, &events, 0.02, 0.14);
        assert_eq!(list_occurrence_rows(&moments, &video), events);
    }

    #[test]
    fn brief_occurrence_is_found_after_many_long_improbable_moments() {
        let get_similarity = |row_index: usize| match row_index {
            3000..3002 => 0.12,
            _ if row_index < 2000 && row_index % 250 < 60 => 0.075,
            _ => 0.0,
        };
        let video = VideoTracks::from_embeddings(&[[1.0]; 3600]);
        let moments = rank_similarities(&video, &Vec::from_iter((0..3600).map(get_similarity)));
        assert!(list_occurrence_rows(&moments, &video).contains(&(3000..3002)), "{moments:?}");
    }

    #[test]
    fn each_repetition_of_a_shot_is_an_occurrence_in_edited_video() {
        let shot_indices = [0, 0, 0, 1, 1, 2, 2, 2, 2, 1, 1, 3, 3, 3, 0, 0, 1, 1, 1, 1, 2, 2, 3, 3];
        let create_embedding = |shot_index| {
            [0, 1, 2, 3, 4].map(|channel_index| {
                f32::from(channel_index == shot_index || channel_index == 4) * std::f32::consts::FRAC_1_SQRT_2
            })
        };
        let video = VideoTracks::from_embeddings(&shot_indices.map(create_embedding));
        let moments =
            rank_similarities(&video, &shot_indices.map(|shot_index| 0.11 * f32::from(shot_index == 1)));
        assert_eq!(list_occurrence_rows(&moments, &video), [3..5, 9..11, 16..20], "{moments:?}");
    }

    #[test]
    fn events_with_a_low_similarity_are_not_occurrences() {
        let (moments, video) = rank_events(60, &[5..10, 30..35], -0.04, 0.02);
        assert!(list_occurrence_rows(&moments, &video).is_empty(), "{moments:?}");
    }

    #[test]
    fn adjoining_moments_are_merged_within_a_shot_but_not_across_a_cut() {
        let video =
            VideoTracks::from_embeddings(&[[1.0, 0.0], [1.0, 0.0], [1.0, 0.0], [0.0, 1.0], [0.0, 1.0]]);
        let create_moment =
            |row_range: Range<usize>, score| ScoredRows { best_row_index: row_range.start, row_range, score };
        let moments = [
            create_moment(1..3, 0.9),
            create_moment(3..4, 0.8),
            create_moment(0..1, 0.7),
            create_moment(4..5, 0.4),
        ];
        let merged_moment = ScoredRows { row_range: 0..3, best_row_index: 1, score: 0.9 };
        assert_eq!(group_occurrences(&moments, &video), [merged_moment, create_moment(3..4, 0.8)]);
    }
}
