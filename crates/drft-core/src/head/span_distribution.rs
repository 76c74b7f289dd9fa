//! Ranks spans by their expected IoU under a probability distribution over spans, on the host.

use drft_base::Span;
use fearless_simd::{f32x16, prelude::*};

/// The Gaussian parameter of Soft-NMS: a suppressed score is multiplied by `exp(-iou² / SOFT_NMS_SIGMA)`.
const SOFT_NMS_SIGMA: f64 = 0.2;
/// The IoU thresholds at which a span's utility counts hits. They are the usual thresholds of R@1.
const HIT_THRESHOLDS: [f32; 2] = [0.5, 0.7];
/// The slope of the ramp from a miss to a hit around a threshold.
const HIT_SLOPE: f32 = 5.0;
/// The number of `f32` lanes in the widest SIMD vector.
const SIMD_LANE_COUNT: usize = 16;

/// A measure of the overlap of two spans.
#[derive(Clone, Copy, PartialEq, Eq)]
enum OverlapMetric {
    Intersection,
    Iou,
    Utility,
}

/// A span with a score.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct PredictedSpan {
    pub span: Span,
    pub score: f64,
}

/// `SIMD_LANE_COUNT` spans in struct-of-arrays layout. Unused lanes are zero.
#[derive(Clone, Debug, Default)]
struct SpanBlock {
    start_times: [f32; SIMD_LANE_COUNT],
    end_times: [f32; SIMD_LANE_COUNT],
    probabilities: [f32; SIMD_LANE_COUNT],
}

/// A discrete distribution of the ground-truth span. Its total mass is the probability that the query occurs.
#[derive(Clone, Debug)]
pub struct SpanDistribution {
    blocks: Vec<SpanBlock>,
}

impl SpanDistribution {
    /// Creates a distribution from `candidates` whose scores are probabilities.
    pub fn new(candidates: &[PredictedSpan]) -> Self {
        let build_block = |candidate_chunk: &[PredictedSpan]| {
            let mut block = SpanBlock::default();
            for (lane_index, candidate) in candidate_chunk.iter().enumerate() {
                block.start_times[lane_index] = candidate.span.start as f32;
                block.end_times[lane_index] = candidate.span.end as f32;
                block.probabilities[lane_index] = candidate.score as f32;
            }
            block
        };
        Self { blocks: candidates.chunks(SIMD_LANE_COUNT).map(build_block).collect() }
    }

    /// Returns the expectation of `metric` between `span` and the ground truth.
    #[inline(always)]
    fn compute_expected_overlap(&self, span: Span, metric: OverlapMetric) -> f32 {
        fearless_simd::dispatch!(fearless_simd::Level::new(), simd_token => {
            let start = f32x16::splat(simd_token, span.start as f32);
            let end = f32x16::splat(simd_token, span.end as f32);
            let min_union_length = f32x16::splat(simd_token, f32::MIN_POSITIVE);
            let mut overlap_sum = f32x16::splat(simd_token, 0.0);
            for SpanBlock { start_times, end_times, probabilities } in &self.blocks {
                let start_times = f32x16::from_slice(simd_token, start_times);
                let end_times = f32x16::from_slice(simd_token, end_times);
                let mut overlap = (end.min(end_times) - start.max(start_times)).max(0.0);
                if metric != OverlapMetric::Intersection {
                    overlap /= (end.max(end_times) - start.min(start_times)).max(min_union_length);
                }
                if metric == OverlapMetric::Utility {
                    let [first_hit, second_hit] = HIT_THRESHOLDS.map(#[inline(always)] |threshold| {
                        ((overlap - threshold) * HIT_SLOPE + 0.5).max(0.0).min(1.0)
                    });
                    overlap = overlap * 0.5 + (first_hit + second_hit) * 0.25;
                }
                overlap_sum = overlap.mul_add(f32x16::from_slice(simd_token, probabilities), overlap_sum);
            }
            overlap_sum.reduce_sum()
        })
    }

    /// Returns the expected utility of `span`, in `[0, 1]`: the mean of its IoU with the ground truth and of its
    /// smoothed hit rate at `HIT_THRESHOLDS`.
    pub(crate) fn compute_expected_utility(&self, span: Span) -> f32 {
        self.compute_expected_overlap(span, OverlapMetric::Utility)
    }

    /// Returns the probability that the query occurs.
    pub fn compute_presence_probability(&self) -> f64 {
        self.blocks.iter().flat_map(|block| &block.probabilities).copied().map(f64::from).sum()
    }

    /// Returns the expected fraction of `cell` that the ground truth covers.
    pub fn compute_coverage(&self, cell: Span) -> f32 {
        self.compute_expected_overlap(cell, OverlapMetric::Intersection) / cell.length() as f32
    }

    /// Returns the expected IoU of `span` with the ground truth.
    pub fn compute_expected_iou(&self, span: Span) -> f32 {
        self.compute_expected_overlap(span, OverlapMetric::Iou)
    }

    fn score_span(&self, span: Span) -> PredictedSpan {
        PredictedSpan { span, score: self.compute_expected_iou(span).into() }
    }

    /// Scores each of `spans` by its expected IoU, and refines the highest-scoring span by coordinate ascent.
    ///
    /// The refinement replaces the start, and then the end, with that of any of `spans` if the score increases.
    pub fn score_spans(&self, spans: &[Span]) -> Vec<PredictedSpan> {
        let mut candidates: Vec<_> = spans.iter().map(|&span| self.score_span(span)).collect();
        if let Some(best_candidate) =
            candidates.iter_mut().max_by(|left, right| left.score.total_cmp(&right.score))
        {
            for span in spans {
                self.update_best_candidate(best_candidate, Span::new(span.start, best_candidate.span.end));
            }
            for span in spans {
                self.update_best_candidate(best_candidate, Span::new(best_candidate.span.start, span.end));
            }
        }
        candidates
    }

    fn update_best_candidate(&self, best_candidate: &mut PredictedSpan, span: Span) {
        let candidate = self.score_span(span);
        if candidate.score > best_candidate.score {
            *best_candidate = candidate;
        }
    }
}

/// Returns the `top_k` highest-scoring `candidates` under Gaussian Soft-NMS (Bodla et al., ICCV 2017), in
/// descending order of score.
pub(crate) fn apply_soft_nms(mut candidates: Vec<PredictedSpan>, top_k: usize) -> Vec<PredictedSpan> {
    let mut ranked_candidates = Vec::new();
    while ranked_candidates.len() < top_k
        && let Some(best_index) = (0..candidates.len())
            .max_by(|&left, &right| candidates[left].score.total_cmp(&candidates[right].score))
    {
        let best_candidate = candidates.swap_remove(best_index);
        for candidate in &mut candidates {
            let iou = candidate.span.iou(best_candidate.span);
            if iou > 0.0 {
                candidate.score *= (-iou * iou / SOFT_NMS_SIGMA).exp();
            }
        }
        ranked_candidates.push(best_candidate);
    }
    ranked_candidates
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_candidate(start: f64, end: f64, score: f64) -> PredictedSpan {
        PredictedSpan { span: Span::new(start, end), score }
    }

    #[test]
    fn scores_are_expected_ious_and_the_best_span_is_refined() {
        let distribution =
            SpanDistribution::new(&[build_candidate(0.25, 0.75, 0.5), build_candidate(0.0, 0.5, 0.25)]);
        assert_eq!(distribution.compute_presence_probability(), 0.75);
        assert_eq!(distribution.compute_coverage(Span::new(0.375, 0.625)), 0.625);
        let scored_candidates = distribution.score_spans(&[Span::new(0.25, 0.625), Span::new(0.5, 0.75)]);
        assert_eq!(scored_candidates[1], build_candidate(0.5, 0.75, 0.25));
        assert_eq!(scored_candidates[0].span, Span::new(0.25, 0.75));
        assert!((scored_candidates[0].score - (0.5 + 0.25 / 3.0)).abs() < 1e-6, "{scored_candidates:?}");
    }

    #[test]
    fn soft_nms_decays_the_score_of_an_overlapping_span() {
        let candidates = vec![
            build_candidate(0.0, 1.0, 0.8),
            build_candidate(0.0, 2.0, 0.9),
            build_candidate(3.0, 4.0, 0.5),
        ];
        let ranked_candidates = apply_soft_nms(candidates.clone(), 5);
        assert_eq!(ranked_candidates.len(), 3);
        assert_eq!(ranked_candidates[..2], candidates[1..]);
        assert!((ranked_candidates[2].score - 0.8 * (-1.25f64).exp()).abs() < 1e-12, "{ranked_candidates:?}");
        assert_eq!(apply_soft_nms(candidates, 2).len(), 2);
    }
}
