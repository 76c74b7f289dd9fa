//! Proposes spans, and selects non-overlapping moments from them.
//!
//! Each moment is the proposal with the highest expected IoU under the softmax of the proposals' logits. A flat curve
//! therefore yields a span whose length follows the length prior.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BinaryHeap};
use std::ops::Range;

use drft_core::head::{PredictedSpan, SpanDistribution};

use super::span_scorer::SpanScorer;

/// The maximum number of intervals between one scale's boundaries that a proposal covers.
const MAX_PROPOSAL_INTERVAL_COUNT: usize = 32;
/// The number of proposals with the highest logits that approximate the distribution over spans.
const DISTRIBUTION_SIZE: usize = 256;
/// The softmax temperature of that distribution. It is less than 1 because the fitted logits are underconfident.
const DISTRIBUTION_TEMPERATURE: f32 = 0.7;
/// A moment's logit is within this distance of the highest. Otherwise, a span that merges many similar occurrences
/// could have the highest expected IoU, although it is improbable.
const MAX_LOGIT_DEFICIT: f32 = 2.0;

/// Passes spans of all lengths to `emit_span`. Their number is linear in the row count: each scale keeps the higher-scoring
/// of every two boundaries of the previous scale, and proposes spans twice as long.
pub fn propose_spans(scorer: &SpanScorer<'_>, mut emit_span: impl FnMut(Range<usize>)) {
    let row_count = scorer.video.get_row_count();
    let get_priority = |boundary_index: usize| {
        if boundary_index == 0 || boundary_index == row_count {
            f32::MAX
        } else {
            scorer.score_boundary(boundary_index)
        }
    };
    let select_boundary = |pair: &[usize]| match *pair {
        [first, second] if get_priority(second) > get_priority(first) => second,
        _ => pair[0],
    };
    let mut boundaries: Vec<_> = (0..=row_count).collect();
    let mut min_interval_count = 1;
    loop {
        for (index, &start) in boundaries.iter().enumerate() {
            for &end in
                boundaries[index..].iter().take(MAX_PROPOSAL_INTERVAL_COUNT + 1).skip(min_interval_count)
            {
                emit_span(start..end);
            }
        }
        if boundaries.len() <= MAX_PROPOSAL_INTERVAL_COUNT + 1 {
            return;
        }
        boundaries = boundaries.chunks(2).map(select_boundary).collect();
        min_interval_count = MAX_PROPOSAL_INTERVAL_COUNT / 2;
    }
}

/// A span and its logit. Proposals are ordered by logit; of two with equal logits, the earlier span is greater.
#[derive(Clone, Copy)]
struct SpanProposal {
    logit: f32,
    start_row: u32,
    end_row: u32,
}

impl SpanProposal {
    fn rows(&self) -> Range<usize> {
        self.start_row as usize..self.end_row as usize
    }
}

impl Ord for SpanProposal {
    fn cmp(&self, other: &Self) -> Ordering {
        self.logit
            .total_cmp(&other.logit)
            .then((other.start_row, other.end_row).cmp(&(self.start_row, self.end_row)))
    }
}

impl PartialOrd for SpanProposal {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for SpanProposal {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for SpanProposal {}

/// An iterator over a video's moments as ranges of rows, best first.
pub struct MomentDecoder<'a> {
    scorer: &'a SpanScorer<'a>,
    proposals: BinaryHeap<SpanProposal>,
    /// The end row of each moment returned so far, by its start row.
    selected_spans: BTreeMap<u32, u32>,
}

impl<'a> MomentDecoder<'a> {
    pub fn new(scorer: &'a SpanScorer<'a>) -> Self {
        let mut proposals = Vec::new();
        propose_spans(scorer, |rows| {
            let logit = scorer.compute_logit(&rows);
            proposals.push(SpanProposal { logit, start_row: rows.start as u32, end_row: rows.end as u32 });
        });
        Self { scorer, proposals: proposals.into(), selected_spans: BTreeMap::new() }
    }
}

impl Iterator for MomentDecoder<'_> {
    type Item = Range<usize>;

    fn next(&mut self) -> Option<Range<usize>> {
        let is_disjoint = |proposal: &SpanProposal| {
            let previous_span = self.selected_spans.range(..proposal.end_row).next_back();
            previous_span.is_none_or(|(_, &end_row)| end_row <= proposal.start_row)
        };
        let top_proposals: Vec<_> =
            std::iter::from_fn(|| self.proposals.pop()).filter(is_disjoint).take(DISTRIBUTION_SIZE).collect();
        let max_logit = top_proposals.first()?.logit;
        let create_candidate = |proposal: &SpanProposal| PredictedSpan {
            span: self.scorer.video.get_span(&proposal.rows()),
            score: ((proposal.logit - max_logit) / DISTRIBUTION_TEMPERATURE).exp().into(),
        };
        let candidates: Vec<_> = top_proposals.iter().map(create_candidate).collect();
        let distribution = SpanDistribution::new(&candidates);
        let expected_ious =
            candidates.iter().map(|candidate| distribution.compute_expected_iou(candidate.span));
        let (_, &best_proposal) = expected_ious
            .zip(top_proposals.iter().take_while(|proposal| proposal.logit >= max_logit - MAX_LOGIT_DEFICIT))
            .max_by(|(left, _), (right, _)| left.total_cmp(right))?;
        self.selected_spans.insert(best_proposal.start_row, best_proposal.end_row);
        self.proposals.extend(top_proposals);
        Some(best_proposal.rows())
    }
}

#[cfg(test)]
mod tests {
    use std::f32::consts::FRAC_1_SQRT_2;

    use drft_base::{Span, derive_seed};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::localize::span_features::SpanFeatures;
    use crate::signals::FrameSignals;
    use crate::video_tracks::VideoTracks;
    use crate::zero_shot::constants::FITTED_CONSTANTS;

    fn create_video(row_count: usize) -> VideoTracks<'static> {
        VideoTracks::from_embeddings(&vec![[1.0]; row_count])
    }

    /// Returns the best moment in `row_count` seconds of noise, in which the cosine of `moment` is higher by `amplitude`.
    /// If `has_cuts`, a new scene starts at both boundaries of `moment`.
    fn decode_best_moment(
        row_count: usize,
        moment: &Range<usize>,
        amplitude: f32,
        has_cuts: bool,
    ) -> Range<usize> {
        let sample_noise =
            |row_index: usize| 0.01 * derive_seed(7, row_index as u64) as i32 as f32 / i32::MAX as f32;
        let cosines: Vec<_> = (0..row_count)
            .map(|row_index| {
                sample_noise(row_index) + if moment.contains(&row_index) { amplitude } else { 0.0 }
            })
            .collect();
        let create_embedding = |row_index: usize| {
            let scene_index = usize::from(row_index >= moment.start) + usize::from(row_index >= moment.end);
            let is_active =
                |channel_index| channel_index == 3 || channel_index == scene_index * usize::from(has_cuts);
            [0, 1, 2, 3].map(|channel_index| f32::from(is_active(channel_index)) * FRAC_1_SQRT_2)
        };
        let video = VideoTracks::from_embeddings(&Vec::from_iter((0..row_count).map(create_embedding)));
        let signals = FrameSignals::from_named_curves(&cosines, &[]);
        let scorer =
            SpanScorer::new(&video, &signals, SpanFeatures::create_zero_shot_weights(), &FITTED_CONSTANTS);
        MomentDecoder::new(&scorer).next().unwrap()
    }

    #[test]
    fn scene_of_any_length_is_found_with_exact_boundaries() {
        let cases = [
            (60, 31..32),
            (60, 20..33),
            (3600, 1001..1004),
            (3600, 777..1500),
            (700, 51..653),
            (200, 0..75),
            (200, 99..200),
        ];
        for (row_count, moment) in cases {
            assert_eq!(decode_best_moment(row_count, &moment, 0.1, true), moment);
        }
    }

    #[test]
    fn moment_without_cuts_is_localized_by_the_curve() {
        let to_span = |rows: &Range<usize>| Span::new(rows.start as f64, rows.end as f64);
        for (row_count, moment) in [(18, 6..9), (100, 40..52), (3600, 1000..1030), (3600, 777..1100)] {
            let actual = decode_best_moment(row_count, &moment, 0.1, false);
            assert!(
                to_span(&actual).iou(to_span(&moment)) > 0.85,
                "rows are {actual:?}, expected {moment:?}"
            );
        }
    }

    #[test]
    fn low_contrast_curve_yields_a_span_of_typical_length() {
        for amplitude in [0.0, 0.02] {
            let actual = decode_best_moment(120, &(60..61), amplitude, false);
            assert!(actual.len() >= 5, "{actual:?}");
        }
    }

    #[test]
    fn proposal_count_is_linear_in_the_row_count() {
        let video = create_video(20_000);
        let signals = FrameSignals::from_named_curves(&[0.0; 20_000], &[]);
        let scorer =
            SpanScorer::new(&video, &signals, SpanFeatures::create_zero_shot_weights(), &FITTED_CONSTANTS);
        assert!(MomentDecoder::new(&scorer).proposals.len() < 50 * 20_000);
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn moments_partition_the_video(rows in prop::collection::vec((0.04..1.5f64, 0.0..1.0f32, -1.0..1.0f32), 1..90)) {
            let mut video = create_video(rows.len());
            let mut cosines = Vec::new();
            for (row_index, &(length, novelty, cosine)) in rows.iter().enumerate() {
                video.boundary_times[row_index + 1] = video.boundary_times[row_index] + length;
                video.novelty[row_index] = novelty;
                cosines.push(cosine);
            }
            let signals = FrameSignals::from_named_curves(&cosines, &[]);
            let scorer = SpanScorer::new(&video, &signals, SpanFeatures::create_zero_shot_weights(), &FITTED_CONSTANTS);
            let mut moments: Vec<_> = MomentDecoder::new(&scorer).collect();
            moments.sort_by_key(|moment| moment.start);
            prop_assert!(moments.iter().all(|moment| !moment.is_empty()));
            prop_assert_eq!(moments.into_iter().flatten().collect::<Vec<_>>(), (0..rows.len()).collect::<Vec<_>>());
        }
    }
}
