//! Tests metrics, the evaluator, prediction files and the batch sampler.

use std::collections::HashSet;

use drft_base::{Protocol, Span};
use drft_data::{
    AbsentQuerySampler, Annotations, DatasetMetadata, GroupKey, MatchedScores, PredictionEvaluator,
    Predictions, Query, QueryId, RankedSpan, ScoredSpan, Scores, compute_auc, find_best_constant_span,
    sample_batches,
};

fn create_query(query_id: u64, windows: &[(f64, f64)]) -> Query {
    Query {
        id: QueryId::Number(query_id),
        video: format!("v{query_id}"),
        sentence: "a dog runs".into(),
        windows: windows
            .iter()
            .map(|&(start_seconds, end_seconds)| Span::new(start_seconds, end_seconds))
            .collect(),
        duration: 10.0,
        category: Some((query_id % 25).to_string()),
    }
}

fn score_prediction_lines(queries: &[Query], prediction_lines: &str) -> MatchedScores {
    let predictions_file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(predictions_file.path(), prediction_lines).unwrap();
    Predictions::read(predictions_file.path()).unwrap().compute_matched_scores(queries, Protocol::Clamped)
}

#[test]
fn recall_threshold_is_inclusive_and_applies_to_any_ground_truth_span() {
    let queries = [create_query(0, &[(8.0, 9.0), (0.0, 4.0)]), create_query(1, &[(0.0, 4.0)])];
    let answers = [vec![Span::new(0.0, 2.0)], vec![Span::new(6.0, 9.0), Span::new(0.0, 4.0)]];
    let scores = Scores::new(queries.iter().zip(answers), Protocol::Clamped);
    assert_eq!(
        [scores.r1_05, scores.r1_07, scores.r5_05, scores.r5_07, scores.miou],
        [50.0, 0.0, 100.0, 50.0, 25.0]
    );
}

#[test]
fn protocols_differ_for_spans_exceeding_the_duration() {
    let query = create_query(0, &[(5.0, 15.0)]);
    let prediction = Span::new(5.0, 11.0);
    assert_eq!(
        [Protocol::Clamped, Protocol::AsAnnotated]
            .map(|protocol| query.compute_max_iou(prediction, protocol)),
        [1.0, 0.6]
    );
}

#[test]
fn best_constant_span_maximizes_miou() {
    let queries =
        [create_query(0, &[(2.0, 6.0)]), create_query(1, &[(2.0, 6.0)]), create_query(2, &[(8.0, 9.0)])];
    assert_eq!(find_best_constant_span(&queries, Protocol::Clamped), Span::new(0.2, 0.6));
}

#[test]
fn missing_prediction_scores_zero_and_is_reported() {
    let queries = [create_query(0, &[(0.0, 4.0)]), create_query(1, &[(0.0, 4.0)])];
    let matched_scores = score_prediction_lines(
        &queries,
        "{\"qid\": \"1\", \"pred_relevant_windows\": [[0, 4]]}\n{\"qid\": 7, \"pred_relevant_windows\": []}",
    );
    assert_eq!(matched_scores.scores.miou, 50.0);
    assert_eq!(matched_scores.missing_query_ids, [QueryId::Number(0)]);
    assert_eq!(matched_scores.unmatched_prediction_count, 1);
}

#[test]
fn conflicting_qids_fall_back_to_video_and_sentence() {
    let queries = [create_query(0, &[(0.0, 4.0)]), create_query(1, &[(5.0, 9.0)])];
    let format_prediction_line = |query_id, video_id, window_json| {
        format!(
            "{{\"qid\": {query_id}, \"vid\": \"{video_id}\", \"query\": \"A dog runs.\", \"pred_relevant_windows\": [{window_json}]}}\n"
        )
    };
    assert_eq!(
        score_prediction_lines(
            &queries,
            &(format_prediction_line(1, "v0", "[0, 4, 0.5]")
                + &format_prediction_line(2, "v_v1", "[5, 9, 0.5]"))
        )
        .scores
        .miou,
        100.0
    );
}

#[test]
fn batches_contain_a_positive_for_each_query_and_no_duplicates() {
    let queries: Vec<_> = (0..200).map(|query_id| create_query(query_id, &[(0.0, 1.0)])).collect();
    let batches = sample_batches(&queries, 16, GroupKey::Category, 4, 1);
    assert_eq!(batches.iter().flatten().collect::<HashSet<_>>().len(), 12 * 16);
    for batch in &batches {
        assert!(batch.iter().all(|&query_index| {
            batch.iter().any(|&other_query_index| {
                query_index != other_query_index
                    && queries[query_index].category == queries[other_query_index].category
            })
        }));
    }
    assert!(
        batches == sample_batches(&queries, 16, GroupKey::Category, 4, 1)
            && batches != sample_batches(&queries, 16, GroupKey::Category, 4, 2)
    );
    assert_eq!(sample_batches(&queries[..5], 16, GroupKey::Category, 4, 1).concat().len(), 5);
}

#[test]
fn combined_shard_scores_equal_the_overall_scores() {
    let queries: Vec<_> =
        (0..4).map(|query_id| create_query(query_id, &[(0.0, 2.5 * (query_id + 1) as f64)])).collect();
    let score_shard = |shard: &[Query]| Scores::of_constant(shard, Span::new(0.0, 0.25), Protocol::Clamped);
    let combined_scores = Scores::from_shards(&[score_shard(&queries[..1]), score_shard(&queries[1..])]);
    assert_eq!(combined_scores.to_string(), " 75.00   50.00   25.00   75.00   50.00   25.00   52.08   27.50");
    assert_eq!(combined_scores.to_string(), score_shard(&queries).to_string());
    assert_eq!(combined_scores.query_count, 4);
}

#[test]
fn auc_counts_a_tie_as_half_a_pair() {
    assert_eq!(compute_auc(&[0.9, 0.5, 0.3], &[0.5, 0.1, 0.4, 0.2]), Some(9.5 / 12.0));
    assert_eq!([compute_auc(&[], &[0.5]), compute_auc(&[0.5], &[])], [None; 2]);
}

#[test]
fn predictions_round_trip_and_must_identify_their_query() {
    let queries = [create_query(0, &[(0.0, 4.0)])];
    let predictions_file = tempfile::NamedTempFile::new().unwrap();
    let answer = vec![ScoredSpan { span: Span::new(1.0, 4.0), score: 0.5 }];
    Predictions::new([(&queries[0], answer)]).write(predictions_file.path()).unwrap();
    assert_eq!(
        score_prediction_lines(&queries, &std::fs::read_to_string(predictions_file.path()).unwrap())
            .scores
            .miou,
        75.0
    );
    std::fs::write(predictions_file.path(), r#"{"vid": "v0", "pred_relevant_windows": []}"#).unwrap();
    assert!(Predictions::read(predictions_file.path()).is_err_and(|error| error.to_string().contains("qid")));
}

#[test]
fn average_precision_matches_each_span_once_in_score_order() {
    let query = Query {
        id: QueryId::Number(0),
        video: "a".into(),
        sentence: "waves".into(),
        windows: [0.0, 20.0, 40.0].map(|start_seconds| Span::new(start_seconds, start_seconds + 10.0)).into(),
        duration: 100.0,
        category: None,
    };
    let compute_mean_average_precisions = |answers: &[(f64, f64, f64)]| {
        let answers = answers.iter().map(|&(start_seconds, end_seconds, score)| ScoredSpan {
            span: Span::new(start_seconds, end_seconds),
            score,
        });
        let Scores { map, map_05, map_075, .. } = Scores::new([(&query, answers)], Protocol::AsAnnotated);
        [map_05, map_075, map].map(|percent| (100.0 * percent).round() / 100.0)
    };
    // In score order: a false positive, a true positive, a duplicate, and a true positive with IoU 0.6.
    // Precision is 1/2 at both true positives.
    assert_eq!(
        compute_mean_average_precisions(&[
            (0.0, 10.0, 0.8),
            (20.0, 26.0, 0.1),
            (70.0, 80.0, 0.9),
            (0.0, 9.9, 0.7)
        ]),
        [33.33, 16.67, 21.67]
    );
    // Interpolation raises the precision at rank 2 to the precision at rank 3.
    assert_eq!(
        compute_mean_average_precisions(&[(70.0, 80.0, 1.0), (0.0, 10.0, 1.0), (20.0, 30.0, 1.0)]),
        [44.44; 3]
    );
    assert_eq!(
        compute_mean_average_precisions(&[&[(70.0, 80.0, 0.1); 10][..], &[(0.0, 10.0, 1.0)]].concat()),
        [0.0; 3]
    );
}

#[test]
fn evaluator_and_prediction_file_scores_are_equal_on_merged_labels() {
    let temp_directory = tempfile::tempdir().unwrap();
    let labels_path = temp_directory.path().join("labels.csv");
    std::fs::write(&labels_path, "video,start,end,query\na,2,4,sits\na,8,10,Sits\nb,0,4,waves\n").unwrap();
    let queries = Annotations::read(&labels_path, None, &DatasetMetadata::default())
        .unwrap()
        .merge_repeated_queries()
        .queries;
    let create_ranked_span = |start_seconds, end_seconds, score| RankedSpan {
        span: Span::new(start_seconds, end_seconds),
        score: Some(score),
    };
    let answers = [
        vec![create_ranked_span(8.0, 10.0, 0.9), create_ranked_span(2.0, 4.0, 0.8)],
        vec![create_ranked_span(0.0, 2.0, 0.4)],
    ];
    let report = PredictionEvaluator::new(&queries, Protocol::Clamped).evaluate_answers(answers);
    assert_eq!(report.scores.query_count, 2);
    assert_eq!(report.scores.miou, 75.0);
    assert_eq!(report.scores.map_05, 100.0);
    assert_eq!(report.top_scores, [0.9, 0.4]);

    let predictions_path = temp_directory.path().join("predictions.jsonl");
    report.predictions.write(&predictions_path).unwrap();
    let matched_scores =
        Predictions::read(&predictions_path).unwrap().compute_matched_scores(&queries, Protocol::Clamped);
    assert_eq!(
        matched_scores,
        MatchedScores { scores: report.scores, missing_query_ids: Vec::new(), unmatched_prediction_count: 0 }
    );
}

#[test]
fn presence_auc_compares_top_scores_with_those_of_absent_queries() {
    let queries = [
        Query { sentence: "sits".into(), ..create_query(0, &[(0.0, 4.0)]) },
        Query { sentence: "waves".into(), ..create_query(1, &[(0.0, 4.0)]) },
    ];
    let metadata = DatasetMetadata::default();
    let sampler = AbsentQuerySampler::new(&queries, &metadata);
    let evaluator = PredictionEvaluator::new(&queries, Protocol::Clamped);
    let compute_presence_auc = |scores: [Option<f64>; 2]| {
        let report =
            evaluator.evaluate_answers(scores.map(|score| [RankedSpan { span: Span::new(0.0, 4.0), score }]));
        evaluator.compute_presence_auc::<()>(&report, &sampler, |absent_queries| {
            let actual_queries: Vec<_> =
                absent_queries.iter().map(|query| (&*query.video, &*query.sentence)).collect();
            assert_eq!(actual_queries, [("v0", "waves"), ("v1", "sits")]);
            Ok(vec![0.1, 0.6])
        })
    };
    assert_eq!(compute_presence_auc([Some(0.9), Some(0.5)]), Ok(Some(0.75)));
    assert_eq!(compute_presence_auc([None, None]), Ok(None));
}
