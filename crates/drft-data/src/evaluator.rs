//! Computes metrics from the ranked spans of any model.

use drft_base::{Protocol, Span};

use crate::{
    AbsentQuerySampler, Predictions, Query, ScoredSpan, Scores, compute_auc, find_best_constant_span,
};

/// One span of a model's ranked answer to a query.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RankedSpan {
    /// The span, in seconds.
    pub span: Span,
    /// The confidence, or `None` if the model has no confidence output.
    pub score: Option<f64>,
}

impl From<Span> for RankedSpan {
    fn from(span: Span) -> Self {
        Self { span, score: None }
    }
}

/// The result of [`PredictionEvaluator::evaluate_answers`].
#[derive(Clone, Debug)]
pub struct EvaluationReport {
    /// The metrics over all queries.
    pub scores: Scores,
    /// The spans that were scored. [`Predictions::compute_matched_scores`] computes the same metrics from them.
    pub predictions: Predictions,
    /// The confidence of the top-ranked span of each answer that has one.
    pub top_scores: Vec<f64>,
}

/// Scores ranked spans against the ground truth of a list of queries.
#[derive(Clone, Copy, Debug)]
pub struct PredictionEvaluator<'a> {
    queries: &'a [Query],
    protocol: Protocol,
}

impl<'a> PredictionEvaluator<'a> {
    /// Creates an evaluator for `queries` that applies `protocol` to ground-truth and predicted spans.
    pub fn new(queries: &'a [Query], protocol: Protocol) -> Self {
        Self { queries, protocol }
    }

    /// Scores `answers`, which has one list of spans in rank order for each query, in the order of the
    /// queries. A query without an answer scores 0 in every metric.
    pub fn evaluate_answers<A: IntoIterator<Item = RankedSpan>>(
        &self,
        answers: impl IntoIterator<Item = A>,
    ) -> EvaluationReport {
        let mut answers = answers.into_iter();
        let mut top_scores = Vec::new();
        let mut scored_answers: Vec<Vec<ScoredSpan>> = Vec::with_capacity(self.queries.len());
        for query in self.queries {
            let answer: Vec<RankedSpan> = answers.next().into_iter().flatten().collect();
            top_scores.extend(answer.first().and_then(|top_span| top_span.score));
            let to_scored_span = |ranked_span: RankedSpan| ScoredSpan {
                span: self.protocol.adjust_span(ranked_span.span, query.duration),
                score: ranked_span.score.unwrap_or(1.0),
            };
            scored_answers.push(answer.into_iter().map(to_scored_span).collect());
        }
        let spans = scored_answers.iter().map(|answer| answer.iter().copied());
        let scores = Scores::new(self.queries.iter().zip(spans), self.protocol);
        let predictions = Predictions::new(self.queries.iter().zip(scored_answers));
        EvaluationReport { scores, predictions, top_scores }
    }

    /// Returns the AUC of the top confidence as a classifier of whether a query occurs in its video.
    ///
    /// The positives are the top scores in `report`. For the negatives, the id and sentence of each query are
    /// replaced by those of one from `sampler` that is absent from its video, and `answer_queries` returns the top
    /// scores of those queries. Returns `None` if there are no positives or no negatives.
    pub fn compute_presence_auc<E>(
        &self,
        report: &EvaluationReport,
        sampler: &AbsentQuerySampler<'_>,
        answer_queries: impl FnOnce(&[Query]) -> Result<Vec<f64>, E>,
    ) -> Result<Option<f64>, E> {
        if report.top_scores.is_empty() {
            return Ok(None);
        }
        let mut absent_queries = Vec::new();
        for (seed, query) in (0_u64..).zip(self.queries) {
            if let Some(absent_query) = sampler.sample_dissimilar_query(&query.video, seed) {
                absent_queries.push(Query {
                    id: absent_query.id.clone(),
                    sentence: absent_query.sentence.clone(),
                    ..query.clone()
                });
            }
        }
        if absent_queries.is_empty() {
            return Ok(None);
        }
        Ok(compute_auc(&report.top_scores, &answer_queries(&absent_queries)?))
    }

    /// Returns the constant span that maximizes mIoU on the queries, in fractions of the video's duration.
    pub fn fit_constant_span(&self) -> Span {
        find_best_constant_span(self.queries, self.protocol)
    }

    /// Scores a baseline that predicts `relative_span`, in fractions of the video's duration, for every query.
    pub fn score_constant_span(&self, relative_span: Span) -> Scores {
        Scores::of_constant(self.queries, relative_span, self.protocol)
    }
}
