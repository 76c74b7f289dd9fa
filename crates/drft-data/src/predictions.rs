//! Prediction files in lighthouse's JSON Lines format: `qid`, `vid`, `query` and `pred_relevant_windows`.

use std::collections::{HashMap, VecDeque};
use std::path::Path;

use drft_base::{Protocol, words, write_atomically};
use serde_json::{Value, json};

use crate::annotations::json::{get_optional_string, parse_number, parse_objects, parse_span, require_array};
use crate::error::ErrorContext;
use crate::video_ids::normalize_video_id;
use crate::{ErrorCause, Query, QueryId, Result, ScoredSpan, Scores, read_text};

/// One line of a prediction file. It has `id`, or both `video_id` and `sentence`, or all three.
#[derive(Clone, Debug, PartialEq)]
struct Prediction {
    query_id: Option<QueryId>,
    video_id: Option<String>,
    sentence: Option<String>,
    spans: Vec<ScoredSpan>,
}

/// The ranked spans predicted for a set of queries.
#[derive(Clone, Debug, PartialEq)]
pub struct Predictions {
    predictions: Vec<Prediction>,
}

/// The result of [`Predictions::compute_matched_scores`].
#[derive(Clone, Debug, PartialEq)]
pub struct MatchedScores {
    /// The metrics over all queries, including those without a prediction.
    pub scores: Scores,
    /// The ids of the queries without a prediction, which score 0 in every metric.
    pub missing_query_ids: Vec<QueryId>,
    /// The number of predictions that were not matched to a query.
    pub unmatched_prediction_count: usize,
}

/// The normalized fields that identify a query. `None` is a field that a prediction omits.
#[derive(Clone, PartialEq, Eq, Hash)]
struct QueryMatchKey {
    query_id: Option<QueryId>,
    video_id: Option<String>,
    words: Option<Vec<String>>,
}

impl QueryMatchKey {
    fn new(query_id: Option<&QueryId>, video_id: Option<&str>, sentence: Option<&str>) -> Self {
        Self {
            query_id: query_id.cloned(),
            video_id: video_id.map(normalize_video_id),
            words: sentence.map(words),
        }
    }
}

/// The indices of the unmatched predictions with each key, in file order.
type PredictionQueues = HashMap<QueryMatchKey, VecDeque<usize>>;

impl Predictions {
    /// Creates predictions from `ranked_spans`, each of which is a query and its spans in rank order.
    pub fn new<'a>(ranked_spans: impl IntoIterator<Item = (&'a Query, Vec<ScoredSpan>)>) -> Self {
        let to_prediction = |(query, spans): (&Query, _)| Prediction {
            query_id: Some(query.id.clone()),
            video_id: Some(query.video.clone()),
            sentence: Some(query.sentence.clone()),
            spans,
        };
        Self { predictions: ranked_spans.into_iter().map(to_prediction).collect() }
    }

    /// Reads the file at `path`. Spans are ranked in file order, as in lighthouse's evaluator.
    pub fn read(path: &Path) -> Result<Self> {
        let predictions = parse_objects(&read_text(path)?, parse_prediction).with_path(path)?;
        Ok(Self { predictions })
    }

    /// Atomically writes the predictions to `path`.
    pub fn write(&self, path: &Path) -> Result<()> {
        write_atomically(path, |writer| {
            self.predictions.iter().try_for_each(|prediction| writeln!(writer, "{}", prediction.to_json()))
        })
        .with_path(path)
    }

    /// Matches the predictions to `queries`, and scores them under `protocol`.
    ///
    /// Tools assign different ids to the queries of a file that has none, so a `qid` matches only if the
    /// video and sentence also match or are omitted. The remaining predictions are matched by video and
    /// sentence, in file order.
    pub fn compute_matched_scores(&self, queries: &[Query], protocol: Protocol) -> MatchedScores {
        let prediction_indices = self.match_queries(queries);
        let ranked_spans: Vec<&[ScoredSpan]> = prediction_indices
            .iter()
            .map(|prediction_index| {
                prediction_index
                    .map_or(&[][..], |prediction_index| self.predictions[prediction_index].spans.as_slice())
            })
            .collect();
        let unmatched_queries = queries.iter().zip(&ranked_spans).filter(|(_, spans)| spans.is_empty());
        MatchedScores {
            scores: Scores::new(
                queries.iter().zip(ranked_spans.iter().map(|spans| spans.iter().copied())),
                protocol,
            ),
            missing_query_ids: unmatched_queries.map(|(query, _)| query.id.clone()).collect(),
            unmatched_prediction_count: self.predictions.len() - prediction_indices.iter().flatten().count(),
        }
    }

    /// Returns the index of the prediction for each of `queries`. Each prediction is used at most once.
    fn match_queries(&self, queries: &[Query]) -> Vec<Option<usize>> {
        let prediction_keys: Vec<_> = self
            .predictions
            .iter()
            .map(|prediction| {
                QueryMatchKey::new(
                    prediction.query_id.as_ref(),
                    prediction.video_id.as_deref(),
                    prediction.sentence.as_deref(),
                )
            })
            .collect();
        let query_keys: Vec<_> = queries
            .iter()
            .map(|query| {
                QueryMatchKey::new(Some(&query.id), Some(query.video.as_str()), Some(query.sentence.as_str()))
            })
            .collect();

        let mut queues_by_id = PredictionQueues::new();
        for (prediction_index, match_key) in prediction_keys.iter().enumerate() {
            queues_by_id.entry(match_key.clone()).or_default().push_back(prediction_index);
        }
        let mut prediction_indices: Vec<_> =
            query_keys.iter().map(|match_key| pop_match_by_id(&mut queues_by_id, match_key)).collect();

        let mut is_prediction_matched = vec![false; self.predictions.len()];
        for &prediction_index in prediction_indices.iter().flatten() {
            is_prediction_matched[prediction_index] = true;
        }
        let mut queues_by_video_and_sentence = PredictionQueues::new();
        for (prediction_index, match_key) in prediction_keys
            .into_iter()
            .enumerate()
            .filter(|&(prediction_index, _)| !is_prediction_matched[prediction_index])
        {
            queues_by_video_and_sentence
                .entry(QueryMatchKey { query_id: None, ..match_key })
                .or_default()
                .push_back(prediction_index);
        }
        for (match_key, prediction_index) in query_keys.into_iter().zip(&mut prediction_indices) {
            if prediction_index.is_none() {
                *prediction_index = queues_by_video_and_sentence
                    .get_mut(&QueryMatchKey { query_id: None, ..match_key })
                    .and_then(VecDeque::pop_front);
            }
        }
        prediction_indices
    }
}

/// Removes and returns the first prediction that has the id of `query_key`, and whose video and sentence
/// are each either equal to those of `query_key` or omitted.
fn pop_match_by_id(queues: &mut PredictionQueues, query_key: &QueryMatchKey) -> Option<usize> {
    let candidate_keys = [
        query_key.clone(),
        QueryMatchKey { words: None, ..query_key.clone() },
        QueryMatchKey { video_id: None, ..query_key.clone() },
        QueryMatchKey { query_id: query_key.query_id.clone(), video_id: None, words: None },
    ];
    let (_, match_key) = candidate_keys
        .iter()
        .filter_map(|match_key| Some((*queues.get(match_key)?.front()?, match_key)))
        .min_by_key(|&(prediction_index, _)| prediction_index)?;
    queues.get_mut(match_key)?.pop_front()
}

impl Prediction {
    fn to_json(&self) -> Value {
        let windows: Vec<_> = self
            .spans
            .iter()
            .map(|scored_span| [scored_span.span.start, scored_span.span.end, scored_span.score])
            .collect();
        json!({"qid": self.query_id, "vid": self.video_id, "query": self.sentence, "pred_relevant_windows": windows})
    }
}

fn parse_prediction(prediction_json: &Value) -> Result<Prediction> {
    let query_id = get_optional_string(prediction_json, "qid")?.as_deref().map(QueryId::from);
    let video_id = get_optional_string(prediction_json, "vid")?;
    let sentence = get_optional_string(prediction_json, "query")?;
    if query_id.is_none() && (video_id.is_none() || sentence.is_none()) {
        return Err(ErrorCause::UnidentifiedPrediction.into());
    }
    let spans = require_array(prediction_json, "pred_relevant_windows")?
        .iter()
        .map(parse_scored_span)
        .collect::<Result<_>>()?;
    Ok(Prediction { query_id, video_id, sentence, spans })
}

/// Parses `[start, end]` or `[start, end, score]`.
fn parse_scored_span(span_json: &Value) -> Result<ScoredSpan> {
    let span = parse_span(span_json)?;
    let score = span_json.get(2).map(parse_number).transpose()?.unwrap_or(1.0);
    Ok(ScoredSpan { span, score })
}
