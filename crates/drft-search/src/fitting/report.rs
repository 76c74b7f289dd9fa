//! Scores fitted constants on the corpus, so that a fit can be judged before the crate is rebuilt with it.

use std::collections::BTreeMap;

use rayon::prelude::*;
use serde_json::{Value, json};

use super::corpus::{FittingCorpus, FittingVideo, LabeledSentence, list_queries};
use super::score_stage::MIN_CORRECT_IOU;
use crate::answer::MIN_FOUND_PROBABILITY;
use crate::zero_shot::constants::LocalizerConstants;

/// The minimum IoU at which a probable moment matches an occurrence.
const MIN_MATCH_IOU: f64 = 0.5;
const SCORE_BIN_COUNT: usize = 5;

/// The best moment of a labeled query in a search of several videos.
struct SearchOutcome {
    is_found: bool,
    score: f32,
    /// The IoU with the closest occurrence, which is 0 in another video.
    iou: f64,
}

/// Searches `videos` together for each of their labeled queries.
fn search_labeled_queries(
    corpus: &FittingCorpus,
    constants: &LocalizerConstants,
    videos: &[&FittingVideo],
) -> Vec<SearchOutcome> {
    let search_query = |(own_video, query): (&FittingVideo, &LabeledSentence)| {
        let (video, ranking) = corpus.search_videos(&query.sentence, videos, constants);
        let moment = &ranking.moments[0];
        let iou = query.compute_max_iou(video.tracks.get_span(&moment.row_range));
        SearchOutcome {
            is_found: ranking.is_found,
            score: moment.score,
            iou: if std::ptr::eq(video, own_video) { iou } else { 0.0 },
        }
    };
    list_queries(videos.iter().copied()).into_par_iter().map(search_query).collect()
}

fn compute_percentage(numerator: f64, denominator: usize) -> f64 {
    (1000.0 * numerator / denominator.max(1) as f64).round() / 10.0
}

fn compute_true_percentage<T>(items: &[T], predicate: impl Fn(&T) -> bool) -> f64 {
    compute_percentage(items.iter().filter(|item| predicate(item)).count() as f64, items.len())
}

/// Returns the mIoU, recall and precision of the queries of `videos`, each in its own video.
fn score_own_videos(
    corpus: &FittingCorpus,
    constants: &LocalizerConstants,
    videos: &[&FittingVideo],
) -> Value {
    let queries = list_queries(videos.iter().copied());
    let mut total_iou = 0.0;
    let mut occurrence_count = 0;
    let mut probable_ious = Vec::new();
    for &(video, query) in &queries {
        let (_, ranking) = corpus.search_videos(&query.sentence, &[video], constants);
        let compute_iou = |row_range| query.compute_max_iou(video.tracks.get_span(row_range));
        let probable_moments =
            ranking.moments.iter().filter(|moment| f64::from(moment.score) >= MIN_FOUND_PROBABILITY);
        total_iou += compute_iou(&ranking.moments[0].row_range);
        occurrence_count += query.occurrences.len();
        probable_ious.extend(probable_moments.map(|moment| compute_iou(&moment.row_range)));
    }
    let match_count = probable_ious.iter().filter(|&&iou| iou >= MIN_MATCH_IOU).count() as f64;
    json!({
        "miou": compute_percentage(total_iou, queries.len()),
        "recall": compute_percentage(match_count, occurrence_count),
        "precision": compute_percentage(match_count, probable_ious.len()),
    })
}

/// Returns the count, the mean score and the precision of the `outcomes` in each score bin, as percentages.
fn compute_reliability(outcomes: &[SearchOutcome]) -> Value {
    let mut outcomes_by_bin = BTreeMap::<_, Vec<_>>::new();
    for outcome in outcomes {
        let bin_index = ((outcome.score * SCORE_BIN_COUNT as f32) as usize).min(SCORE_BIN_COUNT - 1);
        outcomes_by_bin.entry(bin_index).or_default().push(outcome);
    }
    let summarize_bin = |outcomes: &Vec<&SearchOutcome>| {
        let total_score = outcomes.iter().map(|outcome| f64::from(outcome.score)).sum();
        json!({
            "moment_count": outcomes.len(),
            "mean_score": compute_percentage(total_score, outcomes.len()),
            "precision": compute_true_percentage(outcomes, |outcome| outcome.iou >= MIN_CORRECT_IOU),
        })
    };
    outcomes_by_bin.values().map(summarize_bin).collect()
}

/// Returns each set's scores within a query's own video, and each real set's R@1 in all of its videos. For all real
/// videos together, returns the percentages of the labeled and the absent sentences that are found, and the reliability
/// of the labeled sentences' best scores.
pub fn compute_scores(corpus: &FittingCorpus, constants: &LocalizerConstants) -> Value {
    let mut videos_by_set = BTreeMap::<_, Vec<_>>::new();
    for video in corpus.real_videos.iter().chain(&corpus.synthetic_videos) {
        videos_by_set.entry(&video.set_name).or_default().push(video);
    }
    let mut scores = json!({});
    for (set_name, videos) in videos_by_set {
        scores[set_name] = score_own_videos(corpus, constants, &videos);
        if videos[0].content_hash.is_some() {
            let outcomes = search_labeled_queries(corpus, constants, &videos);
            scores[set_name]["all_videos_r1"] =
                compute_true_percentage(&outcomes, |outcome| outcome.iou >= MIN_MATCH_IOU).into();
        }
    }

    let library_videos = corpus.list_library_videos();
    let outcomes = search_labeled_queries(corpus, constants, &library_videos);
    scores["library_r1"] = compute_true_percentage(&outcomes, |outcome| outcome.iou >= MIN_MATCH_IOU).into();
    scores["library_reliability"] = compute_reliability(&outcomes);
    scores["labeled_found"] = compute_true_percentage(&outcomes, |outcome| outcome.is_found).into();
    scores["absent_found"] = compute_true_percentage(&corpus.absent_sentences, |sentence| {
        corpus.search_videos(sentence, &library_videos, constants).1.is_found
    })
    .into();
    scores
}
