//! Fits the weights of the span terms, by the cross-entropy of a softmax over each video's proposals.

use std::collections::BTreeMap;

use drft_base::Span;
use drft_core::head::{RankingExample, ScoredCandidate};
use rayon::prelude::*;

use super::corpus::{FittingCorpus, FittingVideo, LabeledSentence};
use crate::localize::decoder::propose_spans;
use crate::localize::span_scorer::SpanScorer;
use crate::zero_shot::constants::LocalizerConstants;
use crate::zero_shot::span_terms::SpanTerm::*;
use crate::zero_shot::span_terms::{Regime, SpanTerm};

const L2_STRENGTH: f64 = 0.3;
/// The number of proposals with the highest logits that the second round keeps for each query.
const HARD_NEGATIVE_COUNT: usize = 800;
/// The number of proposals with the highest IoU that the second round keeps for each query.
const POSITIVE_COUNT: usize = 200;
/// A synthetic query is omitted if its flat membership exceeds this, because only real labels show what users expect
/// of a flat curve.
const MAX_SYNTHETIC_FLAT_MEMBERSHIP: f32 = 0.5;

/// The terms that have a weight in each regime. Regimes with little data have few.
const FITTED_TERMS: [(Regime, &[SpanTerm]); 4] = [
    (
        Regime::Edited,
        &[
            Mean,
            MeanTimesLogLength,
            Peak,
            Deficit,
            Gap,
            FeedbackMean,
            FeedbackDeficit,
            ContextMean,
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
            SceneLengthDistance,
        ],
    ),
    (Regime::EditedFlat, &[Mean, MeanTimesLogLength, LogLength, LogLengthAbove10Seconds]),
    (
        Regime::UncutDistinct,
        &[
            Mean,
            MeanTimesLogLength,
            Deficit,
            Gap,
            AdjacentRatio,
            BoundaryDistance,
            VideoStart,
            VideoEnd,
            LogLength,
            LogLengthAbove10Seconds,
        ],
    ),
    (
        Regime::UncutFlat,
        &[MeanTimesLogLength, AdjacentRatio, VideoStart, VideoEnd, LogLength, LogLengthAbove10Seconds],
    ),
];
const WEIGHT_COUNT: usize =
    FITTED_TERMS[0].1.len() + FITTED_TERMS[1].1.len() + FITTED_TERMS[2].1.len() + FITTED_TERMS[3].1.len();

type SpanWeights = BTreeMap<Regime, BTreeMap<SpanTerm, f32>>;

fn list_fitted_terms() -> impl Iterator<Item = (Regime, SpanTerm)> {
    FITTED_TERMS.into_iter().flat_map(|(regime, terms)| terms.iter().map(move |&term| (regime, term)))
}

/// Returns the proposals of `scorer` as candidates for `occurrence`, without those that overlap only other occurrences
/// of `query`. If `should_prune`, keeps only those with the highest logits or IoUs.
fn create_candidates(
    scorer: &SpanScorer<'_>,
    query: &LabeledSentence,
    occurrence: Span,
    should_prune: bool,
) -> Vec<ScoredCandidate<WEIGHT_COUNT>> {
    let weighted_terms: Vec<_> = list_fitted_terms()
        .map(|(regime, term)| (scorer.term_table.compute_membership(regime), term))
        .collect();
    let mut candidates = Vec::new();
    propose_spans(scorer, |row_range| {
        let span = scorer.video.get_span(&row_range);
        let iou = occurrence.iou(span);
        if iou <= 0.0 && query.compute_max_iou(span) > 0.0 {
            return;
        }
        let term_values = scorer.term_table.compute_terms(&row_range);
        let compute_feature = |index: usize| {
            let (membership, term) = weighted_terms[index];
            membership * term_values[term as usize]
        };
        candidates.push(ScoredCandidate {
            logit: scorer.compute_logit(&row_range),
            features: std::array::from_fn(compute_feature),
            iou,
        });
    });
    if should_prune && candidates.len() > HARD_NEGATIVE_COUNT {
        candidates.sort_by(|left, right| right.logit.total_cmp(&left.logit));
        candidates[HARD_NEGATIVE_COUNT..].sort_by(|left, right| right.iou.total_cmp(&left.iou));
        candidates.truncate(HARD_NEGATIVE_COUNT + POSITIVE_COUNT);
    }
    // The weights are fitted from 0, so that the penalty applies to the weights and not to their change.
    candidates.into_iter().map(|candidate| ScoredCandidate { logit: 0.0, ..candidate }).collect()
}

/// Fits the weights on the proposals that `previous_weights` rank highest, or on a sample of all if it is empty.
fn run_fitting_round(corpus: &FittingCorpus, previous_weights: SpanWeights) -> SpanWeights {
    let should_prune = !previous_weights.is_empty();
    let constants = LocalizerConstants { span_weights: previous_weights, ..LocalizerConstants::default() };
    let queries = corpus.list_all_queries();
    let real_query_count = corpus.real_videos.iter().map(|video| video.queries.len()).sum();
    let create_examples = |(query_index, &(video, query)): (usize, &(&FittingVideo, &LabeledSentence))| {
        corpus.with_span_scorer(&query.sentence, video, &constants, |scorer, _| {
            let is_flat =
                scorer.term_table.compute_membership(Regime::UncutFlat) > MAX_SYNTHETIC_FLAT_MEMBERSHIP;
            if query_index >= real_query_count && (is_flat || !should_prune) {
                return Vec::new();
            }
            let loss_weight = video.loss_weight / (query.occurrences.len() as f64).sqrt();
            let examples = query.occurrences.iter().filter_map(|&occurrence| {
                RankingExample::new(create_candidates(scorer, query, occurrence, should_prune))
            });
            examples.map(|example| example.with_loss_weight(loss_weight)).collect()
        })
    };
    let examples: Vec<_> = queries.par_iter().enumerate().flat_map_iter(create_examples).collect();
    let weights = RankingExample::fit_weight_update(&Vec::from_iter(&examples), L2_STRENGTH);
    let mut span_weights = SpanWeights::new();
    for ((regime, term), weight) in list_fitted_terms().zip(weights) {
        span_weights.entry(regime).or_default().insert(term, weight);
    }
    span_weights
}

/// Fits preliminary weights on the real queries, and then the final weights on the hardest proposals of all queries.
pub fn fit_span_weights(corpus: &FittingCorpus) -> SpanWeights {
    run_fitting_round(corpus, run_fitting_round(corpus, SpanWeights::new()))
}
