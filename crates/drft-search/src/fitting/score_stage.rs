//! Fits the presence and rank weights by logistic regression.

use drft_core::head::{RankingExample, ScoredCandidate};
use rayon::prelude::*;

use super::corpus::{FittingCorpus, FittingVideo, LabeledSentence, list_queries};
use crate::localize::decoder::MomentDecoder;
use crate::vector_math::{compute_mean, compute_sigmoid, find_max};
use crate::zero_shot::calibration::{PresenceWeights, RankFeatures};
use crate::zero_shot::constants::LocalizerConstants;

/// The assumed ratio of queries that occur nowhere in the searched videos to queries that occur.
const ABSENT_QUERY_ODDS: f64 = 0.63;
/// Those odds apply separately to sentences below and above this length, so that length says nothing about them.
const MIN_LONG_SENTENCE_BYTE_COUNT: usize = 22;
/// The loss weight of another video's query as a negative. It is low because a generic caption may match both videos.
const OTHER_VIDEO_LOSS_WEIGHT: f64 = 0.3;
/// The loss weight of a search of a library, relative to a search of the query's own video.
const LIBRARY_LOSS_WEIGHT: f64 = 0.5;
/// The simulated library size between one video and all videos.
const MEDIUM_LIBRARY_SECONDS: f64 = 600.0;
/// Scales similarities to about 1, so that the penalty and the conditioning are the same for all weights.
const SIMILARITY_SCALE: f32 = 50.0;
const PRESENCE_L2_STRENGTH: f64 = 0.1;
const RANK_L2_STRENGTH: f64 = 1.0;
/// The minimum IoU with an occurrence at which a moment is correct.
pub const MIN_CORRECT_IOU: f64 = 0.3;
/// The number of moments of each query that are examples for the rank weights, in addition to one for each occurrence.
const EXTRA_MOMENT_COUNT: usize = 4;

fn create_binary_example<const N: usize>(
    features: [f32; N],
    is_positive: bool,
    loss_weight: f64,
) -> RankingExample<N> {
    let positive_candidate = ScoredCandidate { logit: 0.0, features, iou: is_positive.into() };
    let negative_candidate = ScoredCandidate { logit: 0.0, features: [0.0; N], iou: (!is_positive).into() };
    let example = RankingExample::new(vec![positive_candidate, negative_candidate]);
    example.expect("one of the two candidates has an IoU of 1").with_loss_weight(loss_weight)
}

/// A sentence in a video, as examples for the presence weights.
struct PresenceCase<'a> {
    sentence: &'a str,
    video: &'a FittingVideo,
    is_present: bool,
    /// The loss weight of the example for each searched duration in seconds.
    loss_weights_by_duration: Vec<(f64, f64)>,
}

/// Returns the labeled queries in their own videos, and the absent sentences in every video, each in libraries of
/// three sizes. Also returns the queries of each edited video as absent from the next one, searched alone.
fn list_presence_cases(corpus: &FittingCorpus) -> Vec<PresenceCase<'_>> {
    let labeled_queries = list_queries(&corpus.real_videos);
    let library_videos = corpus.list_library_videos();
    let library_seconds = corpus.compute_library_duration();
    let medium_seconds = MEDIUM_LIBRARY_SECONDS.min(library_seconds);
    let mut cases = Vec::new();
    for &(video, query) in &labeled_queries {
        let durations = [video.tracks.get_duration(), medium_seconds, library_seconds];
        let loss_weights_by_duration = durations.map(|seconds| (seconds, 1.0)).into();
        cases.push(PresenceCase {
            sentence: &query.sentence,
            video,
            is_present: true,
            loss_weights_by_duration,
        });
    }

    for sentence in &corpus.absent_sentences {
        let is_long = |sentence: &str| sentence.len() >= MIN_LONG_SENTENCE_BYTE_COUNT;
        let has_same_length = |other_sentence: &str| is_long(other_sentence) == is_long(sentence);
        let labeled_count =
            labeled_queries.iter().filter(|(_, query)| has_same_length(&query.sentence)).count();
        let absent_count =
            corpus.absent_sentences.iter().filter(|sentence| has_same_length(sentence)).count();
        let loss_weight = ABSENT_QUERY_ODDS * labeled_count as f64 / absent_count as f64;
        for &video in &library_videos {
            // Each weight is multiplied by the probability that a library of that size includes `video`.
            let loss_weights_by_duration = vec![
                (video.tracks.get_duration(), loss_weight / library_videos.len() as f64),
                (medium_seconds, loss_weight * medium_seconds / library_seconds),
                (library_seconds, loss_weight),
            ];
            cases.push(PresenceCase { sentence, video, is_present: false, loss_weights_by_duration });
        }
    }

    let edited_videos = Vec::from_iter(library_videos.into_iter().filter(|video| video.is_edited()));
    for (&previous_video, &video) in edited_videos.iter().zip(edited_videos.iter().skip(1)) {
        cases.extend(previous_video.queries.iter().map(|query| PresenceCase {
            sentence: &query.sentence,
            video,
            is_present: false,
            loss_weights_by_duration: vec![(video.tracks.get_duration(), OTHER_VIDEO_LOSS_WEIGHT)],
        }));
    }
    cases
}

/// Fits the probability that a video contains a query.
pub fn fit_presence_weights(corpus: &FittingCorpus, constants: &LocalizerConstants) -> PresenceWeights {
    let create_examples = |case: PresenceCase<'_>| {
        let [max_similarity, mean_similarity] =
            corpus.with_span_scorer(case.sentence, case.video, constants, |scorer, similarities| {
                let similarities = &similarities[MomentDecoder::new(scorer).next().unwrap_or_default()];
                [find_max(similarities), compute_mean(similarities)]
                    .map(|similarity| SIMILARITY_SCALE * similarity)
            });
        let examples = case.loss_weights_by_duration.iter().map(|&(searched_seconds, loss_weight)| {
            let (_, query_features) = corpus.get_sentence(case.sentence).encode_similarity(searched_seconds);
            let features = [
                1.0,
                max_similarity,
                mean_similarity,
                query_features.background_cosine,
                query_features.log_residual_norm,
                query_features.log_byte_count,
                query_features.log_searched_duration,
            ];
            create_binary_example(features, case.is_present, loss_weight)
        });
        examples.collect::<Vec<_>>()
    };
    let examples: Vec<_> =
        list_presence_cases(corpus).into_par_iter().flat_map_iter(create_examples).collect();
    let [
        bias,
        max_similarity,
        mean_similarity,
        background_cosine,
        log_residual_norm,
        log_byte_count,
        log_searched_duration,
    ] = RankingExample::fit_weight_update(&Vec::from_iter(&examples), PRESENCE_L2_STRENGTH);
    PresenceWeights {
        bias,
        max_similarity: SIMILARITY_SCALE * max_similarity,
        mean_similarity: SIMILARITY_SCALE * mean_similarity,
        background_cosine,
        log_residual_norm,
        log_byte_count,
        log_searched_duration,
    }
}

/// A query in a video, as examples for the rank weights.
struct RankCase<'a> {
    query: &'a LabeledSentence,
    video: &'a FittingVideo,
    /// False if `video` is not the one that `query` labels.
    is_own_video: bool,
    searched_seconds: f64,
    loss_weight: f64,
}

/// Returns the cases of `query`: its `own_video` searched alone and, if that is real, in libraries of two sizes with
/// the other videos that match best.
fn list_rank_cases<'a>(
    corpus: &'a FittingCorpus,
    own_video: &'a FittingVideo,
    query: &'a LabeledSentence,
) -> Vec<RankCase<'a>> {
    let create_case = |video: &'a FittingVideo, searched_seconds, loss_weight: f64| RankCase {
        query,
        video,
        is_own_video: std::ptr::eq(video, own_video),
        searched_seconds,
        loss_weight: own_video.loss_weight * loss_weight,
    };
    let mut cases = vec![create_case(own_video, own_video.tracks.get_duration(), 1.0)];
    if own_video.content_hash.is_none() {
        return cases;
    }
    let mut other_videos = corpus.list_library_videos();
    other_videos.retain(|video| video.content_hash != own_video.content_hash);
    let retrieved_videos = corpus.retrieve_videos(&query.sentence, &other_videos);
    let library_seconds = corpus.compute_library_duration();
    for searched_seconds in [MEDIUM_LIBRARY_SECONDS.min(library_seconds), library_seconds] {
        cases.push(create_case(own_video, searched_seconds, LIBRARY_LOSS_WEIGHT));
        let inclusion_probability = searched_seconds / library_seconds;
        let loss_weight = LIBRARY_LOSS_WEIGHT * OTHER_VIDEO_LOSS_WEIGHT * inclusion_probability;
        cases.extend(retrieved_videos.iter().map(|video| create_case(video, searched_seconds, loss_weight)));
    }
    cases
}

/// Fits the probability that a moment is correct, on the top moments of the labeled queries in their own videos, and on
/// the first moments in other videos.
pub fn fit_rank_weights(corpus: &FittingCorpus, constants: &LocalizerConstants) -> RankFeatures {
    let create_examples = |case: RankCase<'_>| {
        let RankCase { query, video, is_own_video, searched_seconds, loss_weight } = case;
        corpus.with_moment_ranker(&query.sentence, video, searched_seconds, constants, |ranker, decoder| {
            let moment_count = if is_own_video { query.occurrences.len() + EXTRA_MOMENT_COUNT } else { 1 };
            let row_ranges: Vec<_> = decoder.take(moment_count).collect();
            let first_moment = ranker.describe_first_moment(&row_ranges[0]);
            let examples = row_ranges.iter().map(|row_range| {
                let features = ranker.compute_rank_features(row_range, &first_moment);
                let is_correct = is_own_video
                    && query.compute_max_iou(video.tracks.get_span(row_range)) >= MIN_CORRECT_IOU;
                // The rank is conditional on presence, which already rejects most other videos.
                let presence = if is_own_video { 1.0 } else { compute_sigmoid(features.presence_logit) };
                create_binary_example(features.to_array(), is_correct, loss_weight * f64::from(presence))
            });
            examples.collect::<Vec<_>>()
        })
    };
    let queries = corpus.list_all_queries().into_par_iter();
    let cases = queries.flat_map_iter(|(video, query)| list_rank_cases(corpus, video, query));
    let examples: Vec<_> = cases.flat_map_iter(create_examples).collect();
    RankFeatures::from_array(RankingExample::fit_weight_update(&Vec::from_iter(&examples), RANK_L2_STRENGTH))
}
