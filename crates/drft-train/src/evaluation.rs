//! Runs a model on a dataset's queries, and passes its predictions to [`PredictionEvaluator`].

use drft_core::base::{Control, Protocol};
use drft_core::head::Scoring;
use drft_core::{Answer, Features, Grounder, Model, QueryInput, VideoFeatures};
use drft_data::{
    Corpus, Dataset, EvaluationReport, PredictionEvaluator, Predictions, Query, RankedSpan, Scores,
    Selection, compute_auc,
};
use rayon::prelude::*;

use crate::batches::load_features;
use crate::{Result, word_input};

/// The maximum number of queries whose features are in memory at the same time.
const MAX_CHUNK_QUERY_COUNT: usize = 128;
/// The maximum total duration of the videos in a chunk, unless it has only one video.
const MAX_CHUNK_DURATION_SECONDS: f64 = 2.0 * 3600.0;
/// The maximum number of queries that are used to fit the three scoring weights.
const MAX_SCORING_QUERY_COUNT: usize = 1000;

/// Opens `split_name` of `dataset`, and checks that it has the features on which `model` was trained.
///
/// If `should_skip_missing` is true, videos with missing or unreadable features are skipped instead of causing an
/// error.
pub fn corpus_for(
    model: &Model,
    dataset: &Dataset,
    split_name: &str,
    should_skip_missing: bool,
) -> Result<Corpus> {
    model.card.check_recipe(dataset.recipe())?;
    let channel_counts_by_stream =
        model.card.streams.iter().map(|stream| (stream.name.clone(), stream.dim)).collect();
    let corpus = dataset.check(&Selection {
        split_names: vec![split_name.into()],
        stream_names: model.card.stream_names(),
        channel_counts_by_stream,
        should_skip_missing,
        training_video_hashes: model.card.training_video_hashes.clone(),
    })?;
    word_input::open_for_model(corpus, dataset, &model.card)
}

/// Evaluates a model on a corpus through [`Grounder`], the public inference API.
pub struct Evaluator<'a> {
    grounder: Grounder,
    corpus: &'a Corpus,
    /// The scoring protocol. Defaults to the model's training protocol.
    pub protocol: Protocol,
    /// The control condition that is applied to the features. Defaults to the model's training condition.
    pub control: Option<Control>,
}

/// A model's answers to a list of queries, and their scores.
pub struct Evaluation<'a> {
    /// The evaluated queries.
    pub queries: &'a [Query],
    /// The answer to each query, in the order of `queries`.
    pub answers: Vec<Answer>,
    /// The scores over all queries.
    pub scores: Scores,
    report: EvaluationReport,
}

impl Evaluation<'_> {
    /// Returns the scored predictions, with the protocol applied to their spans.
    pub fn to_predictions(&self) -> Predictions {
        self.report.predictions.clone()
    }
}

/// A query with its index in the caller's list.
#[derive(Clone, Copy)]
struct IndexedQuery<'a> {
    query_index: usize,
    query: &'a Query,
}

/// A query with its index in the caller's list and the features of its video.
struct LoadedQuery<'a> {
    query_index: usize,
    query: &'a Query,
    video_features: &'a VideoFeatures,
    word_features: Option<Features>,
}

impl LoadedQuery<'_> {
    fn to_query_input(&self) -> QueryInput<'_> {
        QueryInput { sentence: &self.query.sentence, word_features: self.word_features.as_ref() }
    }
}

impl<'a> Evaluator<'a> {
    /// Creates an evaluator for `grounder` on `corpus`, which comes from [`corpus_for`].
    pub fn new(grounder: &Grounder, corpus: &'a Corpus) -> Self {
        let card = &grounder.model().card;
        Self {
            grounder: grounder.clone().with_top(Scores::MAX_RANK),
            corpus,
            protocol: card.protocol,
            control: card.control,
        }
    }

    /// Answers and scores `queries`. After each chunk, `on_progress` receives the number of queries in it.
    pub fn run<'q>(&self, queries: &'q [Query], on_progress: impl FnMut(usize)) -> Result<Evaluation<'q>> {
        let answers = self.answer_queries(queries, on_progress)?;
        let ranked_spans = answers.iter().map(|answer| {
            answer.moments.iter().map(|moment| RankedSpan { span: moment.raw, score: moment.score })
        });
        let report = PredictionEvaluator::new(queries, self.protocol).evaluate_answers(ranked_spans);
        Ok(Evaluation { queries, answers, scores: report.scores, report })
    }

    /// Fits the scoring weights of the dense head to an evenly spaced sample of `queries`.
    pub fn fit_scoring(&self, queries: &[Query]) -> Result<Scoring> {
        let stride = queries.len().div_ceil(MAX_SCORING_QUERY_COUNT).max(1);
        let mut ranking_examples = Vec::new();
        self.process_query_chunks(queries.iter().step_by(stride), |chunk| {
            let labeled_queries: Vec<_> = chunk
                .iter()
                .map(|loaded_query| {
                    let query = loaded_query.query;
                    (
                        loaded_query.video_features,
                        loaded_query.to_query_input(),
                        query.windows[0].clamp_to_duration(query.duration),
                    )
                })
                .collect();
            ranking_examples.extend(self.grounder.collect_ranking_examples(&labeled_queries)?);
            Ok(())
        })?;
        Ok(self.grounder.model().card.resolve_scoring().fit_weights(&ranking_examples))
    }

    /// Returns the AUC with which the top score separates the queries of `evaluation` from queries that are absent
    /// from the same videos. Returns `None` if the model outputs no scores, or if no query is absent.
    pub fn compute_presence_auc(&self, evaluation: &Evaluation<'_>) -> Result<Option<f64>> {
        let sampler = self.corpus.create_absent_query_sampler(evaluation.queries);
        let compute_top_scores = |absent_queries: &[Query]| self.compute_top_scores(absent_queries, |_| {});
        let evaluator = PredictionEvaluator::new(evaluation.queries, self.protocol);
        evaluator.compute_presence_auc(&evaluation.report, &sampler, compute_top_scores)
    }

    /// Returns the AUC with which the top score separates the queries of `evaluation` from `absent_queries`, or `None`
    /// if the model outputs no scores. After each chunk, `on_progress` receives the number of queries in it.
    pub fn compute_auc_against(
        &self,
        evaluation: &Evaluation<'_>,
        absent_queries: &[Query],
        on_progress: impl FnMut(usize),
    ) -> Result<Option<f64>> {
        Ok(compute_auc(&evaluation.report.top_scores, &self.compute_top_scores(absent_queries, on_progress)?))
    }

    fn compute_top_scores(&self, queries: &[Query], on_progress: impl FnMut(usize)) -> Result<Vec<f64>> {
        let answers = self.answer_queries(queries, on_progress)?;
        Ok(answers.iter().filter_map(|answer| answer.moments[0].score).collect())
    }

    /// Returns the answer to each of `queries`, in their order.
    fn answer_queries(&self, queries: &[Query], mut on_progress: impl FnMut(usize)) -> Result<Vec<Answer>> {
        let mut indexed_answers = Vec::with_capacity(queries.len());
        self.process_query_chunks(queries.iter(), |chunk| {
            let video_query_pairs: Vec<_> = chunk
                .iter()
                .map(|loaded_query| (loaded_query.video_features, loaded_query.to_query_input()))
                .collect();
            let answers = self.grounder.find_each_query(&video_query_pairs)?;
            indexed_answers.extend(chunk.iter().map(|loaded_query| loaded_query.query_index).zip(answers));
            on_progress(chunk.len());
            Ok(())
        })?;
        indexed_answers.sort_by_key(|&(query_index, _)| query_index);
        Ok(indexed_answers.into_iter().map(|(_, answer)| answer).collect())
    }

    /// Loads the features of `queries` one chunk at a time, and calls `process_chunk` on each chunk.
    fn process_query_chunks<'q>(
        &self,
        queries: impl Iterator<Item = &'q Query>,
        mut process_chunk: impl FnMut(&[LoadedQuery<'_>]) -> Result<()>,
    ) -> Result<()> {
        // Sorting by duration batches videos of similar length, which minimizes padding.
        let mut sorted_queries: Vec<_> =
            queries.enumerate().map(|(query_index, query)| IndexedQuery { query_index, query }).collect();
        sorted_queries.sort_by(|left, right| {
            left.query
                .duration
                .total_cmp(&right.query.duration)
                .then(left.query.video.cmp(&right.query.video))
        });
        let mut remaining_queries = sorted_queries.as_slice();
        while !remaining_queries.is_empty() {
            let (chunk, later_queries) = remaining_queries.split_at(compute_chunk_length(remaining_queries));
            remaining_queries = later_queries;
            let queries_by_video: Vec<_> = chunk
                .chunk_by(|left, right| {
                    left.query.video == right.query.video && left.query.duration == right.query.duration
                })
                .collect();
            let features_by_video: Vec<_> = queries_by_video
                .par_iter()
                .map(|video_queries| self.load_video_features(video_queries[0].query))
                .collect::<Result<_>>()?;
            let mut loaded_queries = Vec::with_capacity(chunk.len());
            for (video_features, video_queries) in features_by_video.iter().zip(queries_by_video) {
                for &IndexedQuery { query_index, query } in video_queries {
                    let word_features =
                        word_input::read_word_features(self.corpus, &self.grounder.model().card, query)?;
                    loaded_queries.push(LoadedQuery { query_index, query, video_features, word_features });
                }
            }
            process_chunk(&loaded_queries)?;
        }
        Ok(())
    }

    fn load_video_features(&self, query: &Query) -> Result<VideoFeatures> {
        let stream_features = load_features(self.corpus, &query.video, self.control)?;
        let mut video_features = VideoFeatures::new(query.duration);
        for (stream, features) in self.corpus.streams().iter().zip(stream_features) {
            video_features = video_features.with_stream(&stream.name, features);
        }
        Ok(video_features)
    }
}

/// Returns the number of leading `queries` that form the next chunk. Queries of one video must be adjacent.
fn compute_chunk_length(queries: &[IndexedQuery<'_>]) -> usize {
    let candidate_queries = &queries[..queries.len().min(MAX_CHUNK_QUERY_COUNT)];
    let mut query_count = 0;
    let mut total_duration_seconds = 0.0;
    for video_queries in candidate_queries.chunk_by(|left, right| left.query.video == right.query.video) {
        total_duration_seconds += video_queries[0].query.duration;
        if query_count > 0 && total_duration_seconds > MAX_CHUNK_DURATION_SECONDS {
            break;
        }
        query_count += video_queries.len();
    }
    query_count
}
