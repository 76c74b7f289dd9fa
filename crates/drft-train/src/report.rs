//! The data of an evaluation report: scores against baselines, scores by category, and example predictions.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use drft_core::base::{Control, Protocol};
use drft_core::{Answer, Grounder, Span};
use drft_data::{Dataset, Query, compute_confidence_interval};
use serde::Serialize;

use crate::{Evaluator, Result, corpus_for};

/// The number of examples in each of [`Report::best_predictions`] and [`Report::worst_predictions`].
const EXAMPLE_PREDICTION_COUNT: usize = 5;

/// A mean in percent, and the bounds of its 95% confidence interval if [`compute_confidence_interval`] returns one.
pub type MetricEstimate = (f64, Option<[f64; 2]>);

/// The evaluation of a model on one split. Scores are in percent.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// A one-line description of the evaluated split.
    #[serde(rename = "split")]
    pub split_description: String,
    /// The model's training protocol, which all scores use.
    pub protocol: Protocol,
    /// The number of queries whose video is in the model's training set.
    #[serde(rename = "trained_on")]
    pub training_query_count: usize,
    /// Whether the split is the validation split, which selected the best epoch.
    #[serde(rename = "is_validation")]
    pub is_validation_split: bool,
    /// Whether the model's mIoU is below that of the best constant span.
    #[serde(rename = "is_below_constant")]
    pub is_below_constant_baseline: bool,
    /// The scores of the model, each comparison model, the model on shuffled features, and the best constant span.
    #[serde(rename = "scores")]
    pub score_rows: Vec<ScoreRow>,
    /// The predictions with the highest IoU, in descending order.
    #[serde(rename = "best")]
    pub best_predictions: Vec<ExamplePrediction>,
    /// The predictions with the lowest IoU, in ascending order.
    #[serde(rename = "worst")]
    pub worst_predictions: Vec<ExamplePrediction>,
    /// The names of the model's fusion branches.
    #[serde(rename = "branches")]
    pub branch_names: Vec<String>,
    /// The scores of each action category, in descending order of query count.
    #[serde(rename = "categories")]
    pub category_scores: Vec<CategoryScores>,
}

/// The scores of one model or baseline.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ScoreRow {
    /// The name of the model or baseline.
    pub name: String,
    /// R@1 at the IoU thresholds 0.3, 0.5 and 0.7, followed by mIoU.
    #[serde(rename = "cells")]
    pub estimates: [MetricEstimate; 4],
}

/// One query with its top prediction. Times are in seconds.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ExamplePrediction {
    /// The query's sentence.
    #[serde(rename = "query")]
    pub sentence: String,
    /// The video's id.
    #[serde(rename = "video")]
    pub video_id: String,
    /// The video's duration.
    #[serde(rename = "duration")]
    pub duration_seconds: f64,
    /// The ground-truth spans, clamped to the video.
    #[serde(rename = "truth")]
    pub ground_truth: Vec<Span>,
    /// The top predicted span.
    #[serde(rename = "found")]
    pub predicted_span: Span,
    /// The highest IoU of `predicted_span` with a ground-truth span.
    pub iou: f64,
    /// The relevance over time, from [`Answer::compute_curve`].
    #[serde(rename = "curve")]
    pub relevance_curve: Vec<f32>,
}

/// The scores on the queries of one action category.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct CategoryScores {
    /// The category's name in the annotations.
    pub name: String,
    /// The number of queries in the category.
    #[serde(rename = "queries")]
    pub query_count: usize,
    /// The sentence of the category's first query.
    #[serde(rename = "example")]
    pub example_sentence: String,
    /// The model's R@1 at the IoU threshold 0.5.
    pub recall: f64,
    /// The mIoU of the model, followed by that of each comparison model.
    pub mious: Vec<f64>,
    /// The mean weight of each fusion branch, from 0 to 1.
    #[serde(rename = "weights")]
    pub fusion_weights: Vec<f64>,
}

/// The IoU of a model's or baseline's top prediction for each query.
struct QueryIous<'a> {
    model_name: &'a str,
    values: Vec<f64>,
}

impl Report {
    /// Evaluates `grounder` and the named `comparison_models` on `split_name`.
    ///
    /// The default split is the first that exists of `test`, `val` and the videos held out of `train` for validation.
    pub fn new(
        grounder: &Grounder,
        comparison_models: &[(String, Grounder)],
        dataset: &Dataset,
        split_name: Option<&str>,
        should_skip_missing: bool,
    ) -> Result<Self> {
        let card = &grounder.model().card;
        let protocol = card.protocol;
        let selected_split_name = split_name.or_else(|| {
            ["test", "val"].into_iter().find(|candidate_name| dataset.split(candidate_name).is_ok())
        });
        let split_name = selected_split_name.unwrap_or("train");
        let corpus = corpus_for(grounder.model(), dataset, split_name, should_skip_missing)?;
        let full_split = corpus.split(split_name)?;
        let is_training_query =
            |query: &Query| card.training_video_hashes.contains(&query.compute_video_hash());
        let (_, held_out_split) =
            full_split.partition_queries("held out of train", |query| !is_training_query(query));
        let is_held_out = selected_split_name.is_none() && !held_out_split.queries.is_empty();
        let split = if is_held_out { &held_out_split } else { full_split };
        let queries = &split.queries;

        let answer_queries = |grounder: &Grounder, control: Option<Control>| -> Result<Vec<Answer>> {
            let corpus = corpus_for(grounder.model(), dataset, split_name, should_skip_missing)?;
            let mut evaluator = Evaluator::new(grounder, &corpus);
            evaluator.control = control.or(evaluator.control);
            Ok(evaluator.run(queries, |_| {})?.answers)
        };
        let compute_ious = |answers: &[Answer]| -> Vec<f64> {
            queries
                .iter()
                .zip(answers)
                .map(|(query, answer)| query.compute_max_iou(answer.moments[0].raw, protocol))
                .collect()
        };
        let answers = answer_queries(grounder, None)?;
        let ious = compute_ious(&answers);
        let mut ious_by_model = vec![QueryIous { model_name: "this model", values: ious.clone() }];
        for (model_name, comparison_grounder) in comparison_models {
            ious_by_model.push(QueryIous {
                model_name,
                values: compute_ious(&answer_queries(comparison_grounder, None)?),
            });
        }
        let (constant_span, _) = dataset.constant_span(split_name, protocol)?;
        let constant_baseline = QueryIous {
            model_name: "the best constant span",
            values: queries
                .iter()
                .map(|query| query.compute_max_iou(constant_span.scale_times(query.duration), protocol))
                .collect(),
        };
        let shuffled_baseline = QueryIous {
            model_name: "this model, on shuffled videos",
            values: compute_ious(&answer_queries(grounder, Some(Control::Shuffle))?),
        };

        let mut ranked_query_indices: Vec<usize> = (0..answers.len()).collect();
        ranked_query_indices
            .sort_by(|&left_index, &right_index| ious[right_index].total_cmp(&ious[left_index]));
        let create_example = |&query_index: &usize| {
            ExamplePrediction::new(&queries[query_index], &answers[query_index], ious[query_index])
        };
        Ok(Self {
            split_description: split.to_string(),
            protocol,
            training_query_count: queries.iter().filter(|query| is_training_query(query)).count(),
            is_validation_split: is_held_out || split_name == "val",
            is_below_constant_baseline: ious.iter().sum::<f64>()
                < constant_baseline.values.iter().sum::<f64>(),
            score_rows: ious_by_model
                .iter()
                .chain([&shuffled_baseline, &constant_baseline])
                .map(|model_ious| ScoreRow::new(model_ious.model_name, queries, &model_ious.values))
                .collect(),
            best_predictions: ranked_query_indices
                .iter()
                .take(EXAMPLE_PREDICTION_COUNT)
                .map(create_example)
                .collect(),
            worst_predictions: ranked_query_indices
                .iter()
                .rev()
                .take(EXAMPLE_PREDICTION_COUNT)
                .map(create_example)
                .collect(),
            branch_names: grounder.model().format_branch_names(),
            category_scores: score_categories(queries, &answers, &ious_by_model),
        })
    }
}

impl ScoreRow {
    fn new(name: &str, queries: &[Query], ious: &[f64]) -> Self {
        // Estimates R@1 if `iou_threshold` is `Some`, and mIoU if it is `None`.
        let estimate_metric = |iou_threshold: Option<f64>| {
            let metric_values = ious
                .iter()
                .map(|&iou| iou_threshold.map_or(iou, |iou_threshold| f64::from(iou >= iou_threshold)));
            let mean = compute_mean_percent(metric_values.clone());
            let confidence_interval = compute_confidence_interval(queries, metric_values);
            (mean, confidence_interval.map(|bounds| bounds.map(|bound| 100.0 * bound)))
        };
        Self { name: name.into(), estimates: [Some(0.3), Some(0.5), Some(0.7), None].map(estimate_metric) }
    }
}

impl ExamplePrediction {
    fn new(query: &Query, answer: &Answer, iou: f64) -> Self {
        Self {
            sentence: query.sentence.clone(),
            video_id: query.video.clone(),
            duration_seconds: query.duration,
            ground_truth: query.get_ground_truth_spans(Protocol::Clamped).collect(),
            predicted_span: answer.span(),
            iou,
            relevance_curve: answer.compute_curve(),
        }
    }
}

/// Scores each category of `queries`. The first of `ious_by_model` belongs to the model that produced `answers`.
fn score_categories(
    queries: &[Query],
    answers: &[Answer],
    ious_by_model: &[QueryIous<'_>],
) -> Vec<CategoryScores> {
    let mut indices_by_category: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
    for (query_index, query) in queries.iter().enumerate() {
        indices_by_category
            .entry(query.category.as_deref().unwrap_or("no category"))
            .or_default()
            .push(query_index);
    }
    let mut category_scores = Vec::new();
    for (category_name, query_indices) in indices_by_category {
        let compute_mean_metric = |get_value: &dyn Fn(usize) -> f64| {
            compute_mean_percent(query_indices.iter().map(|&query_index| get_value(query_index)))
        };
        let compute_mean_weight = |branch_index: usize| {
            let get_weight = |query_index: usize| {
                let (_, weight) = answers[query_index].fusion_weights[branch_index];
                f64::from(weight)
            };
            compute_mean_metric(&get_weight) / 100.0
        };
        category_scores.push(CategoryScores {
            name: category_name.into(),
            query_count: query_indices.len(),
            example_sentence: queries[query_indices[0]].sentence.clone(),
            recall: compute_mean_metric(&|query_index| {
                f64::from(ious_by_model[0].values[query_index] >= 0.5)
            }),
            mious: ious_by_model
                .iter()
                .map(|model_ious| compute_mean_metric(&|query_index| model_ious.values[query_index]))
                .collect(),
            fusion_weights: (0..answers[0].fusion_weights.len()).map(compute_mean_weight).collect(),
        });
    }
    category_scores.sort_by_key(|category| Reverse(category.query_count));
    category_scores
}

fn compute_mean_percent(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    100.0 / values.len() as f64 * values.sum::<f64>()
}
