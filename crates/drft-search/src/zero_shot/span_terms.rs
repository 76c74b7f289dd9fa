//! The terms of a span's zero-shot logit, each computed in constant time.
//!
//! The logit is a weighted sum of the terms. The weights are a mixture of one fitted set for each [`Regime`], because
//! a shot in edited video, an event in front of a fixed camera and a subtle action have different signatures.

use std::ops::Range;

use drft_index::QuantizedQuery;
use serde::{Deserialize, Serialize};

use super::curve::{
    CurveIntegrals, CurveLevels, LevelDefinition, compute_following_mean, compute_preceding_mean,
    compute_ramp, sort_changes,
};
use crate::vector_math::find_max;
use crate::video_tracks::VideoTracks;

const SIMILARITY_LEVELS: LevelDefinition = LevelDefinition { peak_row_count: 2, max_baseline_fraction: 0.3 };
/// The contrast of the similarity curve below which its normalized values are attenuated.
pub const MIN_SIMILARITY_CONTRAST: f32 = 0.03;
/// The contrast of the feedback curve below which its normalized values are attenuated.
const MIN_FEEDBACK_CONTRAST: f32 = 0.05;
/// The softmax temperature with which the best-matching rows are averaged into the feedback embedding.
const FEEDBACK_TEMPERATURE: f32 = 0.01;
/// Rows with a lower weight, relative to the best row's, are left out of the feedback embedding.
const MIN_FEEDBACK_WEIGHT: f32 = 0.01;
/// The normalized value below which a row counts towards a span's deficit.
const DEFICIT_THRESHOLD: f32 = 0.25;
/// The lower limit of the divisor of terms that are relative to a span's own peak.
const MIN_SPAN_PEAK: f32 = 0.3;
/// The number of rows on each side of a span that [`SpanTerm::ContextMean`] averages.
const CONTEXT_ROW_COUNT: usize = 3;
/// The cosine distance above which the distance terms grow logarithmically.
const DISTANCE_SCALE: f32 = 0.03;
/// The range of distances between adjacent rows over which a boundary changes from continuous to a cut.
const CUT_DISTANCE_RANGE: Range<f32> = 0.15..0.35;
/// The range of novelty over which a boundary changes from continuous to a scene change.
const SCENE_NOVELTY_RANGE: Range<f32> = 0.2..0.4;
/// The range of [`VideoTracks::diversity`] over which a video changes from uncut to edited.
const EDITED_DIVERSITY_RANGE: Range<f32> = 0.2..0.4;
/// The range of the largest changes between adjacent rows over which a similarity curve changes from flat to distinct.
const DISTINCT_STEP_RANGE: Range<f32> = 0.03..0.04;
/// The range of contrasts over which a similarity curve without steps changes from flat to distinct.
const DISTINCT_CONTRAST_RANGE: Range<f32> = 0.06..0.09;
/// `ln(1 + 10 s)` and `ln(1 + 30 s)`, the knots of the piecewise linear prior on a span's log length.
const LOG_LENGTH_KNOTS: [f32; 2] = [2.398, 3.434];
/// `ln(1 + 600 s)`, which exceeds every fitted span. The last piece of the prior is not extrapolated beyond it.
const MAX_FITTED_LOG_LENGTH: f32 = 6.399;
/// The upper limit of [`SpanTerm::InteriorSceneChangeCount`], so that it cannot dominate the logit of a long span.
const MAX_COUNTED_SCENE_CHANGES: f32 = 3.0;
/// The upper limit of the mean scene length. A video whose shots recur has no scene changes, however long it is.
const MAX_SCENE_SECONDS: f32 = 20.0;
const MIN_SPAN_SECONDS: f64 = 1e-3;

/// A kind of video and similarity curve. A query's weights are the sum of each regime's weights times its membership.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Regime {
    Edited,
    /// A correction to [`Edited`](Self::Edited), whose membership grows as the contrast falls.
    EditedFlat,
    UncutDistinct,
    UncutFlat,
}

/// A term of a span's logit. Similarities are normalized by the video's baseline and peak. The feedback curve is each
/// row's cosine with the rows that best match the query, which is high throughout their scene.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SpanTerm {
    Mean,
    MeanTimesLogLength,
    /// The power mean, with exponent 4, of the positive similarities.
    Peak,
    /// The mean shortfall of the similarity below [`DEFICIT_THRESHOLD`], times the log length.
    Deficit,
    /// The log of the total duration in the span that does not match.
    Gap,
    FeedbackMean,
    FeedbackDeficit,
    /// The mean similarities of the [`CONTEXT_ROW_COUNT`] rows before and after the span.
    ContextMean,
    /// The similarities of the rows adjacent to the span, relative to its [`Peak`](Self::Peak).
    AdjacentRatio,
    AdjacentFeedback,
    BoundaryDistance,
    BoundaryCut,
    BoundaryNovelty,
    BoundarySceneChange,
    HasInteriorCut,
    InteriorSceneChangeCount,
    VideoStart,
    VideoEnd,
    LogLength,
    LogLengthAbove10Seconds,
    LogLengthAbove30Seconds,
    /// The distance in log length from the video's mean scene.
    SceneLengthDistance,
}

pub const TERM_COUNT: usize = SpanTerm::SceneLengthDistance as usize + 1;
/// One value for each [`SpanTerm`], indexed by its discriminant.
pub type TermValues = [f32; TERM_COUNT];

/// Returns the probability, from 0 to 1, that rows with the cosine distance `adjacent_distance` are different shots.
pub fn estimate_cut_probability(adjacent_distance: f32) -> f32 {
    compute_ramp(adjacent_distance, CUT_DISTANCE_RANGE)
}

/// Returns 1 if `video` shows a single scene, and 0 if it is edited from unrelated scenes.
pub fn compute_uncut_membership(video: &VideoTracks<'_>) -> f32 {
    1.0 - compute_ramp(video.diversity, EDITED_DIVERSITY_RANGE)
}

/// The statistics of a whole similarity curve.
#[derive(Clone, Copy)]
pub struct CurveShape {
    pub levels: CurveLevels,
    /// 1 if the curve is flat, and 0 if it has a distinct step or peak.
    pub flat_membership: f32,
}

impl CurveShape {
    pub fn from_similarities(similarities: &[f32]) -> Self {
        let levels = CurveLevels::from_values(similarities, SIMILARITY_LEVELS);
        let changes = sort_changes(similarities);
        // An event has two large changes, at its start and at its end.
        let step = compute_preceding_mean(&changes, changes.len(), 2);
        let distinct_membership = compute_ramp(step, DISTINCT_STEP_RANGE)
            .max(compute_ramp(levels.compute_contrast(), DISTINCT_CONTRAST_RANGE));
        Self { levels, flat_membership: 1.0 - distinct_membership }
    }
}

/// Returns the length of `row_range` in seconds, which is positive.
pub fn compute_length_seconds(video: &VideoTracks<'_>, row_range: &Range<usize>) -> f32 {
    video.get_span(row_range).length().max(MIN_SPAN_SECONDS) as f32
}

/// The positive parts of the normalized curves on one side of a boundary.
struct BoundarySide {
    similarity: f32,
    context_mean: f32,
    feedback: f32,
}

/// The values at one boundary between rows. The visual changes are 0 at the start and the end of the video.
struct BoundaryValues {
    preceding: BoundarySide,
    following: BoundarySide,
    log_distance: f32,
    cut_probability: f32,
    log_novelty: f32,
    scene_change_probability: f32,
    /// The sum of `cut_probability` over the preceding boundaries.
    preceding_cut_count: f32,
    /// The sum of `scene_change_probability` over the preceding boundaries.
    preceding_scene_change_count: f32,
}

/// Computes the terms of any span of one video, for one query.
pub struct SpanTermTable<'a> {
    video: &'a VideoTracks<'a>,
    /// The integrals of the similarity, its fourth power and its deficit, and of the feedback and its deficit.
    integrals: CurveIntegrals<5>,
    boundaries: Vec<BoundaryValues>,
    log_scene_length: f32,
    pub curve_shape: CurveShape,
}

/// Returns each row's cosine with the softmax-weighted mean of the rows, by their `similarities`.
fn compute_feedback_curve(video: &VideoTracks<'_>, similarities: &[f32]) -> Vec<f32> {
    let max_similarity = find_max(similarities);
    let min_similarity = max_similarity + FEEDBACK_TEMPERATURE * MIN_FEEDBACK_WEIGHT.ln();
    let row_weights: Vec<_> = similarities
        .iter()
        .enumerate()
        .filter(|&(_, &similarity)| similarity >= min_similarity)
        .map(|(row_index, similarity)| {
            (row_index, ((similarity - max_similarity) / FEEDBACK_TEMPERATURE).exp())
        })
        .collect();
    let total_weight: f32 = row_weights.iter().map(|(_, weight)| weight).sum();
    let feedback_query = QuantizedQuery::new(&video.embeddings.compute_weighted_sum(row_weights));
    video.embeddings.score_all_rows(&feedback_query.with_affine(total_weight.recip(), 0.0))
}

fn normalize_curve(values: &[f32], levels: CurveLevels, min_contrast: f32) -> Vec<f32> {
    values.iter().map(|&value| levels.normalize_value(value, min_contrast)).collect()
}

fn compute_boundary_values(
    video: &VideoTracks<'_>,
    similarities: &[f32],
    feedback: &[f32],
) -> Vec<BoundaryValues> {
    let row_count = video.get_row_count();
    let mut preceding_cut_count = 0.0;
    let mut preceding_scene_change_count = 0.0;
    let mut boundaries = Vec::with_capacity(row_count + 1);
    for boundary_index in 0..=row_count {
        let measure_side = |compute_window_mean: fn(&[f32], usize, usize) -> f32| BoundarySide {
            similarity: compute_window_mean(similarities, boundary_index, 1).max(0.0),
            context_mean: compute_window_mean(similarities, boundary_index, CONTEXT_ROW_COUNT).max(0.0),
            feedback: compute_window_mean(feedback, boundary_index, 1).max(0.0),
        };
        let is_interior = (1..row_count).contains(&boundary_index);
        let distance = if is_interior { video.adjacent_distances[boundary_index] } else { 0.0 };
        let novelty = if is_interior { video.novelty[boundary_index].max(0.0) } else { 0.0 };
        let cut_probability = estimate_cut_probability(distance);
        let scene_change_probability = compute_ramp(novelty, SCENE_NOVELTY_RANGE);
        boundaries.push(BoundaryValues {
            preceding: measure_side(compute_preceding_mean),
            following: measure_side(compute_following_mean),
            log_distance: (distance / DISTANCE_SCALE).ln_1p(),
            cut_probability,
            log_novelty: (novelty / DISTANCE_SCALE).ln_1p(),
            scene_change_probability,
            preceding_cut_count,
            preceding_scene_change_count,
        });
        preceding_cut_count += cut_probability;
        preceding_scene_change_count += scene_change_probability;
    }
    boundaries
}

impl<'a> SpanTermTable<'a> {
    /// Prepares the terms of `video`, whose rows have `similarities` to the query.
    pub fn new(video: &'a VideoTracks<'a>, similarities: &[f32]) -> Self {
        let curve_shape = CurveShape::from_similarities(similarities);
        let feedback = compute_feedback_curve(video, similarities);
        let feedback = normalize_curve(
            &feedback,
            CurveLevels::from_values(&feedback, SIMILARITY_LEVELS),
            MIN_FEEDBACK_CONTRAST,
        );
        let similarities = normalize_curve(similarities, curve_shape.levels, MIN_SIMILARITY_CONTRAST);
        let compute_deficit = |value: f32| (DEFICIT_THRESHOLD - value).max(0.0);
        let integrals = CurveIntegrals::new(&video.boundary_times, |row_index| {
            let similarity = similarities[row_index];
            [
                similarity,
                similarity.max(0.0).powi(4),
                compute_deficit(similarity),
                feedback[row_index],
                compute_deficit(feedback[row_index]),
            ]
        });
        let boundaries = compute_boundary_values(video, &similarities, &feedback);
        let scene_count = 1.0 + boundaries[video.get_row_count()].preceding_scene_change_count;
        let log_scene_length = (video.get_duration() as f32 / scene_count).min(MAX_SCENE_SECONDS).ln_1p();
        Self { video, integrals, boundaries, log_scene_length, curve_shape }
    }

    /// Returns the weight, from 0 to 1, of `regime` for this video and query.
    pub fn compute_membership(&self, regime: Regime) -> f32 {
        let uncut_membership = compute_uncut_membership(self.video);
        let CurveShape { levels, flat_membership } = self.curve_shape;
        match regime {
            Regime::Edited => 1.0 - uncut_membership,
            Regime::EditedFlat => {
                (1.0 - uncut_membership) * MIN_SIMILARITY_CONTRAST
                    / levels.compute_contrast().hypot(MIN_SIMILARITY_CONTRAST)
            }
            Regime::UncutDistinct => uncut_membership * (1.0 - flat_membership),
            Regime::UncutFlat => uncut_membership * flat_membership,
        }
    }

    /// Returns the absolute change of the normalized similarity at `boundary_index`.
    pub fn compute_similarity_step(&self, boundary_index: usize) -> f32 {
        let boundary = &self.boundaries[boundary_index];
        (boundary.following.similarity - boundary.preceding.similarity).abs()
    }

    /// Returns the magnitude of the visual change at `boundary_index`, on a scale where a scene change is about 2.
    pub fn compute_visual_step(&self, boundary_index: usize) -> f32 {
        let boundary = &self.boundaries[boundary_index];
        (boundary.log_distance + boundary.log_novelty) / 2.0
    }

    #[inline]
    pub fn compute_terms(&self, row_range: &Range<usize>) -> TermValues {
        let length_seconds = compute_length_seconds(self.video, row_range);
        let log_length = (1.0 + length_seconds).ln();
        let [mean, mean_fourth_power, mean_deficit, feedback_mean, feedback_deficit] =
            self.integrals.compute_means(row_range, length_seconds);
        let peak = mean_fourth_power.max(0.0).sqrt().sqrt();
        let deficit_seconds = mean_deficit * length_seconds / DEFICIT_THRESHOLD;
        let start = &self.boundaries[row_range.start];
        let end = &self.boundaries[row_range.end];
        let first_interior = &self.boundaries[row_range.start + 1];
        let compute_ratio = |side: &BoundarySide| (side.similarity / peak.max(MIN_SPAN_PEAK)).min(1.0);

        let mut terms = [0.0; TERM_COUNT];
        let mut set_term = |term: SpanTerm, value: f32| terms[term as usize] = value;
        set_term(SpanTerm::Mean, mean);
        set_term(SpanTerm::MeanTimesLogLength, mean * log_length);
        set_term(SpanTerm::Peak, peak);
        set_term(SpanTerm::Deficit, mean_deficit * log_length);
        set_term(SpanTerm::Gap, (1.0 + deficit_seconds.max(0.0)).ln());
        set_term(SpanTerm::FeedbackMean, feedback_mean);
        set_term(SpanTerm::FeedbackDeficit, feedback_deficit * log_length);
        set_term(SpanTerm::ContextMean, start.preceding.context_mean + end.following.context_mean);
        set_term(SpanTerm::AdjacentRatio, compute_ratio(&start.preceding) + compute_ratio(&end.following));
        set_term(SpanTerm::AdjacentFeedback, start.preceding.feedback + end.following.feedback);
        set_term(SpanTerm::BoundaryDistance, start.log_distance + end.log_distance);
        set_term(SpanTerm::BoundaryCut, start.cut_probability + end.cut_probability);
        set_term(SpanTerm::BoundaryNovelty, start.log_novelty + end.log_novelty);
        set_term(
            SpanTerm::BoundarySceneChange,
            start.scene_change_probability + end.scene_change_probability,
        );
        set_term(
            SpanTerm::HasInteriorCut,
            (end.preceding_cut_count - first_interior.preceding_cut_count).min(1.0),
        );
        set_term(
            SpanTerm::InteriorSceneChangeCount,
            (end.preceding_scene_change_count - first_interior.preceding_scene_change_count)
                .min(MAX_COUNTED_SCENE_CHANGES),
        );
        set_term(SpanTerm::VideoStart, f32::from(row_range.start == 0));
        set_term(SpanTerm::VideoEnd, f32::from(row_range.end == self.video.get_row_count()));
        set_term(SpanTerm::LogLength, log_length);
        set_term(SpanTerm::LogLengthAbove10Seconds, (log_length - LOG_LENGTH_KNOTS[0]).max(0.0));
        set_term(
            SpanTerm::LogLengthAbove30Seconds,
            (log_length.min(MAX_FITTED_LOG_LENGTH) - LOG_LENGTH_KNOTS[1]).max(0.0),
        );
        set_term(SpanTerm::SceneLengthDistance, ((log_length - self.log_scene_length).powi(2) + 0.25).sqrt());
        terms
    }
}
