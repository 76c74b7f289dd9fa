//! Fuses the dense head's three signals for one query, on the host: the span prior, the proposals and the matcher.
//!
//! The signals have separate training losses, so their errors differ. They are combined as a product of experts:
//! a span's logit is their weighted sum, and it is high only if every signal is high.

use std::ops::Range;

use drft_base::Span;
use ndarray::{Array2, ArrayView1};
use rten_simd::{SimdOp, SimdUnaryOp};
use rten_vecmath::{Exp, Ln, Softmax};
use serde::{Deserialize, Serialize};

use super::ranking::{RankingExample, ScoredCandidate};
use super::span_distribution::PredictedSpan;
use super::span_prior::enumerate_segment_pairs;

/// Two spans are classified as different locations if their IoU is below this threshold.
pub(crate) const DISTINCT_IOU_THRESHOLD: f64 = 0.3;
/// The scale of the Laplace kernel around a proposal's boundary is this fraction of the proposal's length, plus
/// half a segment.
const RELATIVE_KERNEL_SCALE: f32 = 0.15;
/// The pseudo-count of the boundary refinement: proposals with this total weight move a boundary halfway to their
/// mean.
const BOUNDARY_PSEUDO_COUNT: f64 = 0.1;
/// The constant added to the proposal density, so that its logarithm is finite for every span.
const DENSITY_EPSILON: f32 = 1e-12;

/// The weights that combine the dense head's signals into a span's logit.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scoring {
    /// The weight of the span prior's log-probability.
    #[serde(rename = "outline")]
    pub span_prior_weight: f32,
    /// The weight of the proposals' log-density.
    #[serde(rename = "votes")]
    pub proposal_weight: f32,
    /// The weight of the matcher's mean logit.
    #[serde(rename = "matcher")]
    pub matcher_weight: f32,
    /// Whether to multiply scores by the fraction of the query's words that are in the vocabulary.
    #[serde(rename = "doubts_unknown_words")]
    pub should_penalize_unknown_words: bool,
}

impl Scoring {
    /// The stored names of the signals: span prior, proposals and matcher.
    pub const SIGNAL_NAMES: [&str; 3] = ["outline", "votes", "matcher"];
    /// The L2 regularization toward the current weights, as an equivalent number of labeled queries.
    const L2_STRENGTH: f64 = 100.0;
    /// The multiplier of each weight's fitted update. The proposal weight's update is reduced because
    /// cross-entropy over-penalizes rare confident errors relative to IoU.
    const UPDATE_SCALES: [f32; 3] = [1.0, 1.0 / 3.0, 1.0];

    /// Returns the weights of a new model, before [`fit_weights`](Self::fit_weights) adjusts them.
    pub fn with_initial_weights(has_span_prior: bool) -> Self {
        if has_span_prior {
            Self {
                span_prior_weight: 1.25,
                proposal_weight: 0.35,
                matcher_weight: 1.5,
                should_penalize_unknown_words: false,
            }
        } else {
            Self {
                span_prior_weight: 0.0,
                proposal_weight: 1.0,
                matcher_weight: 2.0,
                should_penalize_unknown_words: false,
            }
        }
    }

    /// Returns the weights fitted to `examples`, whose logits must have been computed with `self`.
    pub fn fit_weights(self, examples: &[RankingExample<3>]) -> Self {
        let weight_updates =
            RankingExample::fit_weight_update(&examples.iter().collect::<Vec<_>>(), Self::L2_STRENGTH);
        let weights = self.to_weight_array();
        let [span_prior_weight, proposal_weight, matcher_weight] = std::array::from_fn(|signal_index| {
            (weights[signal_index] + Self::UPDATE_SCALES[signal_index] * weight_updates[signal_index])
                .max(0.0)
        });
        Self { span_prior_weight, proposal_weight, matcher_weight, ..self }
    }

    /// Returns the weights in the order of `SIGNAL_NAMES`.
    pub(crate) fn to_weight_array(self) -> [f32; 3] {
        [self.span_prior_weight, self.proposal_weight, self.matcher_weight]
    }

    fn compute_logit(self, signals: SpanSignals) -> f32 {
        self.span_prior_weight * signals.log_prior
            + self.proposal_weight * signals.log_density
            + self.matcher_weight * signals.match_logit
    }
}

/// The unweighted signals of one span.
#[derive(Clone, Copy)]
struct SpanSignals {
    log_prior: f32,
    log_density: f32,
    match_logit: f32,
}

impl SpanSignals {
    /// Returns the signals in the order of `Scoring::SIGNAL_NAMES`.
    fn to_array(self) -> [f32; 3] {
        [self.log_prior, self.log_density, self.match_logit]
    }
}

/// The dense head's proposals and the matcher's output for one query.
#[derive(Clone, Copy, Debug)]
pub(crate) struct QueryProposals<'a> {
    /// The span of each proposal, normalized to `[0, 1]`.
    pub spans: &'a [Span],
    /// The log-softmax weight of each proposal.
    pub log_weights: &'a [f32],
    /// The matcher's logit for each segment.
    pub match_logits: &'a [f32],
}

impl QueryProposals<'_> {
    /// Returns one candidate per proposal. `cells` contains the pyramid cell that predicted each proposal.
    pub fn build_proposal_candidates(&self, cells: &[Span]) -> SpanCandidates {
        let match_logit_sums = PrefixSums::new(self.match_logits);
        let build_candidate = |((&span, &log_density), cell): ((&Span, &f32), &Span)| {
            let Span { start, end } = cell.scale_times(self.match_logits.len() as f64);
            let match_logit = match_logit_sums.compute_mean(start.round() as usize..end.round() as usize);
            SpanCandidate { span, signals: SpanSignals { log_prior: 0.0, log_density, match_logit } }
        };
        let candidates = self.spans.iter().zip(self.log_weights).zip(cells).map(build_candidate).collect();
        SpanCandidates { candidates }
    }

    /// Returns one candidate per segment-aligned span, with refined boundaries. `log_priors` contains the span
    /// prior's log-probability of each such span.
    pub fn build_aligned_candidates(&self, log_priors: &[f32]) -> SpanCandidates {
        let log_densities = self.compute_log_densities();
        let match_logit_sums = PrefixSums::new(self.match_logits);
        let start_boundaries = self.refine_boundaries(|span| span.start);
        let end_boundaries = self.refine_boundaries(|span| span.end);
        let build_candidate =
            |((first_segment_index, last_segment_index), &log_prior): ((usize, usize), &f32)| SpanCandidate {
                span: Span::new(
                    start_boundaries[first_segment_index],
                    end_boundaries[last_segment_index + 1],
                ),
                signals: SpanSignals {
                    log_prior,
                    log_density: log_densities[(first_segment_index, last_segment_index)],
                    match_logit: match_logit_sums.compute_mean(first_segment_index..last_segment_index + 1),
                },
            };
        let segment_pairs = enumerate_segment_pairs(self.match_logits.len());
        SpanCandidates { candidates: segment_pairs.zip(log_priors).map(build_candidate).collect() }
    }

    /// Returns the `T + 1` segment boundaries with sub-segment precision, normalized to `[0, 1]`.
    ///
    /// Each boundary moves toward the weighted mean of the proposal endpoints that round to it. `get_endpoint`
    /// selects the proposals' starts or ends.
    fn refine_boundaries(&self, get_endpoint: fn(&Span) -> f64) -> Vec<f64> {
        let segment_count = self.match_logits.len();
        let mut weighted_sums: Vec<f64> =
            (0..=segment_count).map(|boundary_index| BOUNDARY_PSEUDO_COUNT * boundary_index as f64).collect();
        let mut total_weights = vec![BOUNDARY_PSEUDO_COUNT; segment_count + 1];
        for (span, log_weight) in self.spans.iter().zip(self.log_weights) {
            let position = get_endpoint(span) * segment_count as f64;
            let weight = f64::from(log_weight.exp());
            let boundary_index = position.round() as usize;
            weighted_sums[boundary_index] += weight * position;
            total_weights[boundary_index] += weight;
        }
        weighted_sums
            .into_iter()
            .zip(total_weights)
            .map(|(sum, weight)| sum / weight / segment_count as f64)
            .collect()
    }

    /// Returns the log of a kernel density estimate of the proposals, indexed by first and last segment.
    fn compute_log_densities(&self) -> Array2<f32> {
        let start_kernels = self.build_kernels(|span| span.start, f32::exp);
        let end_kernels = self.build_kernels(|span| span.end - 1.0, |_| 1.0);
        let mut densities = start_kernels.t().dot(&end_kernels) + DENSITY_EPSILON;
        Ln {}.map_mut(
            densities
                .as_slice_memory_order_mut()
                .expect("`densities` is a matrix product, so it is contiguous"),
        );
        densities
    }

    /// Returns a `[P, T]` matrix with one Laplace kernel over the segments per proposal.
    ///
    /// `compute_center` maps the proposal's span, in segments, to the kernel's center. `compute_mass` maps the
    /// proposal's log-weight to the kernel's sum.
    fn build_kernels(
        &self,
        compute_center: impl Fn(Span) -> f64,
        compute_mass: impl Fn(f32) -> f32,
    ) -> Array2<f32> {
        let segment_count = self.match_logits.len();
        let mut kernels = vec![0.0f32; self.spans.len() * segment_count];
        for (row, span) in kernels.chunks_exact_mut(segment_count).zip(self.spans) {
            let span = span.scale_times(segment_count as f64);
            let center = compute_center(span) as f32;
            let slope = -(RELATIVE_KERNEL_SCALE * span.length() as f32 + 0.5).recip();
            // An `i32` index allows the compiler to vectorize the conversion to `f32`.
            for (segment_index, value) in (0i32..).zip(row) {
                *value = (segment_index as f32 - center).abs() * slope;
            }
        }
        Exp {}.map_mut(&mut kernels);
        for (row, &log_weight) in kernels.chunks_exact_mut(segment_count).zip(self.log_weights) {
            let normalization_factor = compute_mass(log_weight) / row.iter().sum::<f32>();
            row.iter_mut().for_each(|value| *value *= normalization_factor);
        }
        Array2::from_shape_vec((self.spans.len(), segment_count), kernels)
            .expect("`kernels` has `segment_count` values for each of `spans`")
    }
}

/// Prefix sums, for computing the mean of any range of values in constant time.
struct PrefixSums {
    sums: Vec<f32>,
}

impl PrefixSums {
    fn new(values: &[f32]) -> Self {
        let mut running_sum = 0.0;
        let mut sums = vec![running_sum];
        for &value in values {
            running_sum += value;
            sums.push(running_sum);
        }
        Self { sums }
    }

    fn compute_mean(&self, range: Range<usize>) -> f32 {
        (self.sums[range.end] - self.sums[range.start]) / range.len() as f32
    }
}

struct SpanCandidate {
    span: Span,
    signals: SpanSignals,
}

/// The mutually exclusive candidate spans for one query, each with its signals.
pub(crate) struct SpanCandidates {
    candidates: Vec<SpanCandidate>,
}

impl SpanCandidates {
    /// Returns each span's probability: the softmax of the logits, times the probability that the query occurs.
    ///
    /// The probability that the query occurs is the sigmoid of the softmax-weighted mean of the match logits.
    pub fn compute_probabilities(&self, scoring: Scoring) -> Vec<PredictedSpan> {
        let (mut logits, match_logits): (Vec<_>, Vec<_>) = self
            .candidates
            .iter()
            .map(|candidate| (scoring.compute_logit(candidate.signals), candidate.signals.match_logit))
            .unzip();
        let weights = Softmax::new_mut(&mut logits).dispatch();
        let presence_logit = ArrayView1::from(&*weights).dot(&ArrayView1::from(&match_logits));
        let presence_probability = 1.0 / (1.0 + f64::from(-presence_logit).exp());
        let build_candidate = |(candidate, weight): (&SpanCandidate, &f32)| PredictedSpan {
            span: candidate.span,
            score: presence_probability * f64::from(*weight),
        };
        self.candidates.iter().zip(&*weights).map(build_candidate).collect()
    }

    /// Returns each signal's contribution to the logit margin between the top-ranked span and the highest-scoring
    /// span at a different location.
    pub fn compute_margins(&self, scoring: Scoring) -> [f32; 3] {
        let best_candidate = self.find_best_candidate(scoring, |_| true).expect("`candidates` is not empty");
        let second_ranked_candidate = self
            .find_best_candidate(scoring, |span| span.iou(best_candidate.span) < DISTINCT_IOU_THRESHOLD)
            .unwrap_or(best_candidate);
        let weights = scoring.to_weight_array();
        let best_signals = best_candidate.signals.to_array();
        let second_ranked_signals = second_ranked_candidate.signals.to_array();
        std::array::from_fn(|signal_index| {
            weights[signal_index] * (best_signals[signal_index] - second_ranked_signals[signal_index])
        })
    }

    /// Returns the candidate with the highest logit among those whose span satisfies `is_eligible`.
    fn find_best_candidate(
        &self,
        scoring: Scoring,
        is_eligible: impl Fn(Span) -> bool,
    ) -> Option<&SpanCandidate> {
        self.candidates.iter().filter(|candidate| is_eligible(candidate.span)).max_by(|left, right| {
            scoring.compute_logit(left.signals).total_cmp(&scoring.compute_logit(right.signals))
        })
    }

    /// Returns the ranking example whose ground truth is `target_span`, or `None` if no candidate overlaps
    /// `target_span`.
    pub fn to_ranking_example(&self, scoring: Scoring, target_span: Span) -> Option<RankingExample<3>> {
        let score_candidate = |candidate: &SpanCandidate| ScoredCandidate {
            logit: scoring.compute_logit(candidate.signals),
            features: candidate.signals.to_array(),
            iou: candidate.span.iou(target_span),
        };
        RankingExample::new(self.candidates.iter().map(score_candidate).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::head::span_prior::enumerate_aligned_spans;

    const SEGMENT_COUNT: usize = 16;

    /// Returns the most probable aligned span, given uniformly weighted proposals at `spans`.
    fn predict_span(
        spans: &[Span],
        match_logits: [f32; SEGMENT_COUNT],
        compute_log_prior: impl Fn(&Span) -> f32,
    ) -> Span {
        let log_weights = vec![-(spans.len() as f32).ln(); spans.len()];
        let log_priors: Vec<_> =
            enumerate_aligned_spans(SEGMENT_COUNT).iter().map(compute_log_prior).collect();
        let proposals = QueryProposals { spans, log_weights: &log_weights, match_logits: &match_logits };
        let candidates = proposals
            .build_aligned_candidates(&log_priors)
            .compute_probabilities(Scoring::with_initial_weights(true));
        assert!(candidates.iter().map(|candidate| candidate.score).sum::<f64>() <= 1.0);
        candidates.iter().max_by(|left, right| left.score.total_cmp(&right.score)).unwrap().span
    }

    #[test]
    fn boundary_refinement_achieves_sub_segment_precision() {
        let proposal = Span::new(4.4, 7.6).scale_times(1.0 / SEGMENT_COUNT as f64);
        assert!(predict_span(&[proposal], [0.0; SEGMENT_COUNT], |_| 0.0).iou(proposal) > 0.95);
    }

    #[test]
    fn margins_are_weighted_signal_differences_to_the_second_ranked_span() {
        let build_candidate = |start, end, [log_prior, log_density, match_logit]: [f32; 3]| SpanCandidate {
            span: Span::new(start, end),
            signals: SpanSignals { log_prior, log_density, match_logit },
        };
        let candidates = vec![
            build_candidate(0.0, 0.5, [-2.0, -1.0, 3.0]),
            build_candidate(0.0, 0.4, [-2.0, -1.0, 2.9]),
            build_candidate(0.5, 1.0, [-1.0, -1.0, 0.0]),
        ];
        let margins = SpanCandidates { candidates }.compute_margins(Scoring::with_initial_weights(true));
        assert_eq!(margins, [-1.25, 0.0, 4.5]);
    }

    #[test]
    fn matcher_or_span_prior_breaks_a_tie_between_proposals() {
        let proposals = [Span::new(0.0, 0.25), Span::new(0.5, 0.75)];
        for expected_span in proposals {
            let match_logits = std::array::from_fn(|segment_index| {
                f32::from(segment_index / 4 == (expected_span.start * 4.0) as usize)
            });
            assert_eq!(predict_span(&proposals, match_logits, |_| 0.0), expected_span);
            assert_eq!(
                predict_span(&proposals, [0.0; SEGMENT_COUNT], |span| span.iou(expected_span) as f32),
                expected_span
            );
        }
    }
}
