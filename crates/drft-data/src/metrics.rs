//! Temporal grounding metrics: recall, mean IoU, mean average precision and AUC.

use std::fmt;

use drft_base::{Protocol, Span, derive_seed};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::Query;

const METRIC_COUNT: usize = 10;
/// The number of metrics in [`Scores::HEADER`].
const DISPLAYED_METRIC_COUNT: usize = 8;
const RECALL_IOU_THRESHOLDS: [f64; 3] = [0.3, 0.5, 0.7];
/// The number of IoU thresholds of mAP: 0.5, 0.55, ..., 0.95.
const MAP_THRESHOLD_COUNT: usize = 10;
/// The number of grid steps per video in the search for the constant-span baseline.
const CONSTANT_SPAN_STEP_COUNT: u32 = 50;
/// The maximum number of queries to which the constant-span baseline is fitted.
const MAX_CONSTANT_SPAN_QUERY_COUNT: usize = 50_000;

/// A predicted span with its confidence score.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ScoredSpan {
    /// The span, in seconds.
    pub span: Span,
    /// The confidence; higher is more confident. It is 1 if the model has no confidence output.
    pub score: f64,
}

impl From<Span> for ScoredSpan {
    fn from(span: Span) -> Self {
        Self { span, score: 1.0 }
    }
}

/// Recall at ranks 1 and 5 for three IoU thresholds, mean IoU, and mean average precision, in percent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Scores {
    /// The number of queries.
    #[serde(rename = "queries")]
    pub query_count: usize,
    #[serde(rename = "r1@0.3")]
    pub r1_03: f64,
    #[serde(rename = "r1@0.5")]
    pub r1_05: f64,
    #[serde(rename = "r1@0.7")]
    pub r1_07: f64,
    #[serde(rename = "r5@0.3")]
    pub r5_03: f64,
    #[serde(rename = "r5@0.5")]
    pub r5_05: f64,
    #[serde(rename = "r5@0.7")]
    pub r5_07: f64,
    pub miou: f64,
    /// The mean average precision, averaged over the IoU thresholds 0.5, 0.55, ..., 0.95.
    #[serde(default)]
    pub map: f64,
    #[serde(default, rename = "map@0.5")]
    pub map_05: f64,
    #[serde(default, rename = "map@0.75")]
    pub map_075: f64,
}

impl Scores {
    /// The maximum number of predictions per query that any metric uses.
    pub const MAX_RANK: usize = 10;
    /// The column titles that correspond to the `Display` output.
    pub const HEADER: &str = "R1@0.3  R1@0.5  R1@0.7  R5@0.3  R5@0.5  R5@0.7    mIoU     mAP";

    /// Scores `answers`, each of which is a query and its predictions in rank order. A query without
    /// predictions scores 0 in every metric.
    pub fn new<'a, A: IntoIterator<Item = impl Into<ScoredSpan>>>(
        answers: impl IntoIterator<Item = (&'a Query, A)>,
        protocol: Protocol,
    ) -> Self {
        let mut query_count = 0_usize;
        let mut metric_sums = [0.0; METRIC_COUNT];
        for (query, predictions) in answers {
            let predictions: Vec<ScoredSpan> =
                predictions.into_iter().take(Self::MAX_RANK).map(Into::into).collect();
            for (metric_sum, metric_value) in
                metric_sums.iter_mut().zip(compute_query_metrics(query, predictions, protocol))
            {
                *metric_sum += metric_value;
            }
            query_count += 1;
        }
        Self::from_array(
            query_count,
            metric_sums.map(|metric_sum| 100.0 * metric_sum / query_count.max(1) as f64),
        )
    }

    /// Combines the scores of disjoint sets of queries, weighting each of `shards` by its query count.
    pub fn from_shards(shards: &[Self]) -> Self {
        let query_count: usize = shards.iter().map(|shard| shard.query_count).sum();
        let compute_shard_weight = |shard: &Self| shard.query_count as f64 / query_count.max(1) as f64;
        let compute_weighted_mean = |metric_index: usize| {
            shards
                .iter()
                .map(|shard| compute_shard_weight(shard) * shard.to_array()[metric_index])
                .sum::<f64>()
        };
        Self::from_array(query_count, std::array::from_fn(compute_weighted_mean))
    }

    /// Scores a baseline that predicts `relative_span`, in fractions of the video's duration, for each of `queries`.
    pub fn of_constant(queries: &[Query], relative_span: Span, protocol: Protocol) -> Self {
        Self::new(queries.iter().map(|query| (query, [relative_span.scale_times(query.duration)])), protocol)
    }

    fn from_array(query_count: usize, metrics: [f64; METRIC_COUNT]) -> Self {
        let [r1_03, r1_05, r1_07, r5_03, r5_05, r5_07, miou, map, map_05, map_075] = metrics;
        Self { query_count, r1_03, r1_05, r1_07, r5_03, r5_05, r5_07, miou, map, map_05, map_075 }
    }

    fn to_array(self) -> [f64; METRIC_COUNT] {
        let Self { r1_03, r1_05, r1_07, r5_03, r5_05, r5_07, miou, map, map_05, map_075, .. } = self;
        [r1_03, r1_05, r1_07, r5_03, r5_05, r5_07, miou, map, map_05, map_075]
    }
}

impl fmt::Display for Scores {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let formatted_metrics = self.to_array().map(|metric_value| format!("{metric_value:6.2}"));
        f.write_str(&formatted_metrics[..DISPLAYED_METRIC_COUNT].join("  "))
    }
}

/// Returns the metrics of one query as fractions, in the order of the fields of [`Scores`].
fn compute_query_metrics(
    query: &Query,
    mut predictions: Vec<ScoredSpan>,
    protocol: Protocol,
) -> [f64; METRIC_COUNT] {
    let [top1_iou, top5_iou] = [1, 5].map(|rank| {
        predictions
            .iter()
            .take(rank)
            .map(|prediction| query.compute_max_iou(prediction.span, protocol))
            .fold(0.0, f64::max)
    });
    let [r1_03, r1_05, r1_07] = RECALL_IOU_THRESHOLDS.map(|threshold| f64::from(top1_iou >= threshold));
    let [r5_03, r5_05, r5_07] = RECALL_IOU_THRESHOLDS.map(|threshold| f64::from(top5_iou >= threshold));

    predictions.sort_by(|left, right| right.score.total_cmp(&left.score));
    let average_precisions: [f64; MAP_THRESHOLD_COUNT] = std::array::from_fn(|threshold_index| {
        compute_average_precision(query, &predictions, (50 + 5 * threshold_index) as f64 / 100.0, protocol)
    });
    let map = average_precisions.iter().sum::<f64>() / MAP_THRESHOLD_COUNT as f64;
    let [map_05, _, _, _, _, map_075, ..] = average_precisions;
    [r1_03, r1_05, r1_07, r5_03, r5_05, r5_07, top1_iou, map, map_05, map_075]
}

/// Returns the interpolated average precision, as QVHighlights defines it. `predictions` are sorted by
/// descending score. Each is matched to the unmatched ground-truth span with the highest IoU, if that
/// IoU is at least `iou_threshold`.
fn compute_average_precision(
    query: &Query,
    predictions: &[ScoredSpan],
    iou_threshold: f64,
    protocol: Protocol,
) -> f64 {
    let mut unmatched_targets: Vec<Span> = query.get_ground_truth_spans(protocol).collect();
    let mut precisions: Vec<f64> = Vec::new();
    for (rank, prediction) in (1_u32..).zip(predictions) {
        let span = protocol.adjust_span(prediction.span, query.duration);
        let best_match = unmatched_targets
            .iter()
            .map(|target| target.iou(span))
            .enumerate()
            .filter(|&(_, iou)| iou >= iou_threshold)
            .max_by(|(_, left), (_, right)| left.total_cmp(right));
        if let Some((target_index, _)) = best_match {
            unmatched_targets.remove(target_index);
            precisions.push((precisions.len() + 1) as f64 / f64::from(rank));
        }
    }
    let interpolate_precision =
        |match_index: usize| precisions[match_index..].iter().copied().fold(0.0, f64::max);
    // `Iterator::sum` would return -0.0 if `precisions` is empty.
    let precision_sum =
        (0..precisions.len()).map(interpolate_precision).fold(0.0, |sum, precision| sum + precision);
    precision_sum / query.windows.len() as f64
}

/// Returns the span, in fractions of the video's duration and in steps of 2%, that maximizes mIoU when it is predicted
/// for each of `queries`.
pub fn find_best_constant_span(queries: &[Query], protocol: Protocol) -> Span {
    let to_fraction = |step_index: u32| f64::from(step_index) / f64::from(CONSTANT_SPAN_STEP_COUNT);
    let candidate_spans: Vec<_> = (1..=CONSTANT_SPAN_STEP_COUNT)
        .flat_map(|end_step_index| {
            (0..end_step_index).map(move |start_step_index| {
                Span::new(to_fraction(start_step_index), to_fraction(end_step_index))
            })
        })
        .collect();
    let mut sampled_queries: Vec<_> =
        (0_u64..).zip(queries).filter(|(_, query)| query.duration.is_finite()).collect();
    if sampled_queries.len() > MAX_CONSTANT_SPAN_QUERY_COUNT {
        sampled_queries.sort_by_cached_key(|&(query_index, _)| derive_seed(0, query_index));
        sampled_queries.truncate(MAX_CONSTANT_SPAN_QUERY_COUNT);
    }
    let targets_by_query: Vec<Vec<Span>> = sampled_queries
        .iter()
        .map(|(_, query)| {
            query
                .get_ground_truth_spans(protocol)
                .map(|target| target.scale_times(query.duration.recip()))
                .collect()
        })
        .collect();
    let sum_ious = |candidate_span: &Span| {
        targets_by_query
            .iter()
            .map(|targets| targets.iter().map(|target| target.iou(*candidate_span)).fold(0.0, f64::max))
            .sum::<f64>()
    };
    let iou_sums: Vec<f64> = candidate_spans.par_iter().map(sum_ious).collect();
    let best_candidate =
        candidate_spans.into_iter().zip(iou_sums).max_by(|(_, left), (_, right)| left.total_cmp(right));
    best_candidate.map(|(span, _)| span).unwrap_or_default()
}

/// Returns the area under the ROC curve: the probability that a score in `positive_scores` exceeds a score in
/// `negative_scores`, with a tie counted as 0.5. Returns `None` if either slice is empty.
pub fn compute_auc(positive_scores: &[f64], negative_scores: &[f64]) -> Option<f64> {
    let mut negative_scores = negative_scores.to_vec();
    negative_scores.sort_by(f64::total_cmp);
    // A correctly ordered pair counts 2, and a tie counts 1.
    let count_pairs = |&positive_score: &f64| {
        negative_scores.partition_point(|&negative_score| negative_score < positive_score)
            + negative_scores.partition_point(|&negative_score| negative_score <= positive_score)
    };
    let pair_count = positive_scores.len() * negative_scores.len();
    (pair_count > 0)
        .then(|| positive_scores.iter().map(count_pairs).sum::<usize>() as f64 / (2 * pair_count) as f64)
}
