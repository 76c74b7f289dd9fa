//! Decodes span maps into scored spans, on the host.

use drft_base::Span;

use super::network::SpanMapOutput;
use crate::error::Result;
use crate::head::{
    DISTINCT_IOU_THRESHOLD, PredictedSpan, SpanDistribution, enumerate_cells, enumerate_segment_pairs,
};
use crate::prediction::{Prediction, read_finite_values, select_sample_rows};

/// The number of most probable spans that are kept. It bounds the decoding time, which is quadratic in this number.
const MAX_CANDIDATE_COUNT: usize = 600;

/// A segment-aligned span with refined boundaries.
struct Candidate {
    span: Span,
    log_probability: f32,
    mean_match_logit: f32,
}

impl SpanMapOutput {
    /// Returns the prediction for each query, for a model with `stream_count` streams.
    pub(crate) fn decode_predictions(self, stream_count: usize) -> Result<Vec<Prediction>> {
        let [batch_size, _] = self.match_logits.dims();
        let presence_logits = self.compute_presence_logits();
        let matrices = read_finite_values([
            self.span_map.log_probabilities,
            self.span_map.start_offsets,
            self.span_map.end_offsets,
            self.match_logits,
            presence_logits,
            self.word_attention,
            self.fusion_weights,
        ])?;
        let decode_sample = |batch_index: usize| {
            let rows = select_sample_rows(&matrices, batch_index, batch_size);
            let &[
                log_probabilities,
                start_offsets,
                end_offsets,
                match_logits,
                presence_logit,
                word_attention,
                fusion_weights,
            ] = &rows[..]
            else {
                unreachable!("expected one row for each of the 7 tensors, got {}", rows.len())
            };
            let candidates = build_candidates(log_probabilities, [start_offsets, end_offsets], match_logits);
            Prediction {
                word_attention: vec![vec![word_attention.to_vec()]; stream_count],
                fusion_weights: fusion_weights.to_vec(),
                ..decode_candidates(&candidates, presence_logit[0], match_logits.len())
            }
        };
        Ok((0..batch_size).map(decode_sample).collect())
    }
}

/// Returns the `MAX_CANDIDATE_COUNT` most probable spans, in descending order of probability.
fn build_candidates(
    log_probabilities: &[f32],
    [start_offsets, end_offsets]: [&[f32]; 2],
    match_logits: &[f32],
) -> Vec<Candidate> {
    let segment_count = match_logits.len();
    let build_candidate = |((first_index, last_index), &log_probability): ((usize, usize), &f32)| {
        let start = first_index as f64 + f64::from(start_offsets[first_index]);
        let end = (last_index + 1) as f64 + f64::from(end_offsets[last_index]);
        let interior_logits = &match_logits[first_index..=last_index];
        Candidate {
            span: Span::new(start.min(end), start.max(end))
                .scale_times(1.0 / segment_count as f64)
                .clamp_to_duration(1.0),
            log_probability,
            mean_match_logit: interior_logits.iter().sum::<f32>() / interior_logits.len() as f32,
        }
    };
    let mut candidates: Vec<_> =
        enumerate_segment_pairs(segment_count).zip(log_probabilities).map(build_candidate).collect();
    candidates.sort_unstable_by(|left, right| right.log_probability.total_cmp(&left.log_probability));
    candidates.truncate(MAX_CANDIDATE_COUNT);
    candidates
}

/// Scores `candidates`, which are in descending order of probability, by their expected utility.
fn decode_candidates(candidates: &[Candidate], presence_logit: f32, segment_count: usize) -> Prediction {
    let presence_probability = 1.0 / (1.0 + f64::from(-presence_logit).exp());
    let span_probabilities: Vec<_> = candidates
        .iter()
        .map(|candidate| PredictedSpan {
            span: candidate.span,
            score: candidate.log_probability.exp().into(),
        })
        .collect();
    let distribution = SpanDistribution::new(&span_probabilities);
    let score_candidate = |candidate: &Candidate| PredictedSpan {
        span: candidate.span,
        score: presence_probability * f64::from(distribution.compute_expected_utility(candidate.span)),
    };
    let coverages: Vec<_> = enumerate_cells(segment_count, 1)
        .into_iter()
        .map(|segment| distribution.compute_coverage(segment).max(f32::MIN_POSITIVE))
        .collect();
    let total_coverage: f32 = coverages.iter().sum();
    Prediction {
        candidates: candidates.iter().map(score_candidate).collect(),
        attention: coverages.iter().map(|coverage| coverage / total_coverage).collect(),
        relevance: coverages.iter().map(|coverage| presence_probability as f32 * coverage).collect(),
        presence_probability: Some(presence_probability),
        logit_margins: compute_margins(candidates),
        ..Prediction::default()
    }
}

/// Splits the logit margin between the first of `candidates` and the first at a different location into the
/// contribution of the match logits and the remainder.
fn compute_margins(candidates: &[Candidate]) -> Vec<(&'static str, f32)> {
    let best_candidate = &candidates[0];
    let second_ranked_candidate = candidates
        .iter()
        .find(|candidate| candidate.span.iou(best_candidate.span) < DISTINCT_IOU_THRESHOLD)
        .unwrap_or(best_candidate);
    let total_margin = best_candidate.log_probability - second_ranked_candidate.log_probability;
    let match_margin = best_candidate.mean_match_logit - second_ranked_candidate.mean_match_logit;
    vec![("boundaries", total_margin - match_margin), ("matcher", match_margin)]
}
