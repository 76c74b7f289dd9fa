//! Produces a model's predictions for a label file, and scores them with drft-data's evaluator.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use drft_base::Protocol;
use drft_data::{
    AbsentQuerySampler, Annotations, DatasetMetadata, EvaluationReport, PredictionEvaluator, Predictions,
    RankedSpan, Scores,
};

use crate::answer::Answer;
use crate::error::{Error, Result};
use crate::event::Observer;
use crate::indexed_video::IndexedVideo;
use crate::labeled_videos::LabeledVideos;
use crate::library::Library;
use crate::options::{MomentSelection, Options};
use crate::pipeline::QueryBatch;
use crate::query::Query;

/// The result of searching each labeled query in its labeled video.
#[non_exhaustive]
pub struct Evaluation {
    /// The labels, validated against their videos' durations. In a label table, rows with the same video and sentence
    /// have been merged into one query.
    pub labels: Annotations,
    /// One answer for each query of `labels`.
    pub answers: Vec<Answer>,
    /// The scores under [`Protocol::Clamped`].
    pub scores: Scores,
    /// The ranked spans that were scored.
    pub predictions: Predictions,
    /// The number of queries on videos that the model was fine-tuned on. Scores on those queries do not measure
    /// generalization. `None` unless the model is fine-tuned and its file lists its training videos.
    pub training_query_count: Option<usize>,
    report: EvaluationReport,
    library: Library,
    videos_by_name: HashMap<String, Arc<IndexedVideo>>,
}

/// Scores the model of `options` on `labels`, whose videos are under `video_directory` and are indexed if necessary.
pub fn evaluate(
    labels: &Annotations,
    video_directory: &Path,
    options: Options,
    observer: Observer<'_>,
) -> Result<Evaluation> {
    let LabeledVideos { mut labels, videos_by_name, library } = LabeledVideos::open(
        labels,
        video_directory,
        false,
        |observer| Library::empty(options, observer),
        observer,
    )?;
    if labels.is_label_table {
        merge_video_aliases(&mut labels, &videos_by_name);
        labels = labels.merge_repeated_queries();
    }
    let answers = search_labeled_videos(&library, &videos_by_name, &labels.queries)?;
    let ranked_spans = answers.iter().map(|answer| {
        answer.moments.iter().map(|moment| RankedSpan { span: moment.span, score: moment.score })
    });
    let report = PredictionEvaluator::new(&labels.queries, Protocol::Clamped).evaluate_answers(ranked_spans);

    let tuned_card = library.model.as_siglip().ok().and_then(|localizer| localizer.tuned_card());
    let training_query_count =
        tuned_card.and_then(|card| card.training_content_hashes.as_ref()).map(|content_hashes| {
            let is_training_query = |query: &&drft_data::Query| {
                content_hashes.contains(&videos_by_name[&query.video].content_hash)
            };
            labels.queries.iter().filter(is_training_query).count()
        });
    Ok(Evaluation {
        scores: report.scores,
        predictions: report.predictions.clone(),
        labels,
        answers,
        training_query_count,
        report,
        library,
        videos_by_name,
    })
}

/// Replaces all video names in `labels` that resolve to one file with the first such name, so that repeated
/// sentences in that file are merged.
fn merge_video_aliases(labels: &mut Annotations, videos_by_name: &HashMap<String, Arc<IndexedVideo>>) {
    let mut video_names_by_path = HashMap::<&PathBuf, String>::new();
    for query in &mut labels.queries {
        query.video = video_names_by_path
            .entry(&videos_by_name[&query.video].path)
            .or_insert_with(|| query.video.clone())
            .clone();
    }
}

/// Returns the answer to each of `queries` in its labeled video. Each video is read once.
fn search_labeled_videos(
    library: &Library,
    videos_by_name: &HashMap<String, Arc<IndexedVideo>>,
    queries: &[drft_data::Query],
) -> Result<Vec<Answer>> {
    let mut sorted_query_indices: Vec<_> = (0..queries.len()).collect();
    sorted_query_indices
        .sort_by_key(|&query_index| (&queries[query_index].video, &queries[query_index].sentence));
    let batches: Vec<_> = sorted_query_indices
        .chunk_by(|&left_index, &right_index| queries[left_index].video == queries[right_index].video)
        .map(|query_indices| QueryBatch {
            queries: query_indices
                .iter()
                .map(|&query_index| Query::Sentence(&queries[query_index].sentence))
                .collect(),
            videos: std::slice::from_ref(&videos_by_name[&queries[query_indices[0]].video]),
        })
        .collect();
    let answers = library.model.search_batches(&batches, MomentSelection::Top(Scores::MAX_RANK))?;
    if let Some(video_path) = answers.iter().find_map(|answer| answer.stale_video_paths.first()) {
        return Err(Error::MissingIndexEntry { video_path: video_path.clone() });
    }
    let answers_by_index: BTreeMap<_, _> = sorted_query_indices.iter().zip(answers).collect();
    Ok(answers_by_index.into_values().collect())
}

impl Evaluation {
    /// Returns the AUC with which the top score separates each video's queries from other videos' queries that do not
    /// occur in it. Returns `None` if the model has no scores, or if no query is absent from any video.
    pub fn compute_presence_auc(&self) -> Result<Option<f64>> {
        let metadata = DatasetMetadata::default();
        let sampler = AbsentQuerySampler::new(&self.labels.queries, &metadata);
        let evaluator = PredictionEvaluator::new(&self.labels.queries, Protocol::Clamped);
        evaluator.compute_presence_auc(&self.report, &sampler, |absent_queries| {
            let answers = search_labeled_videos(&self.library, &self.videos_by_name, absent_queries)?;
            Ok(answers.iter().filter_map(|answer| answer.moments.first()?.score).collect())
        })
    }
}
