//! Fits the matcher by ridge regression. The target is 0.5 for rows inside a query's moments, and -0.5 for the other
//! rows of its clip and for rows of clips without that sentence.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use drft_base::{derive_seed, stable_hash};
use drft_data::Query;
use drft_index::QuantizedEmbeddings;
use drft_nn::solve_conjugate_gradient;
use rayon::prelude::*;

use super::training_set::{LabeledClip, TrainingSet};
use crate::adapter::length_prior::LengthPrior;
use crate::adapter::matcher::{AnchorParameters, Matcher};
use crate::vector_math::{add_scaled_vector, compute_dot_product, find_max, sum_weighted_rows};

/// The maximum number of anchors, which limits the size of the model file.
const MAX_ANCHOR_COUNT: usize = 512;
/// If there are more sentences than anchors, a sentence is skipped if its cosine with an anchor exceeds this value.
const MAX_ANCHOR_COSINE: f32 = 0.9;
/// The maximum number of rows that are sampled inside a query's moments.
const MAX_POSITIVE_SAMPLE_COUNT: usize = 16;
/// The maximum number of rows that are sampled in a query's clip, outside its moments.
const MAX_NEGATIVE_SAMPLE_COUNT: usize = 32;
/// The maximum number of rows that are sampled for a query in clips without its sentence.
const MAX_OTHER_CLIP_SAMPLE_COUNT: usize = 8;
/// The weight of a clip's mean residual, relative to the residuals around that mean.
const CLIP_MEAN_WEIGHT: f32 = 0.3;
const L2_STRENGTH: f32 = 0.1;
const SOLVER_ITERATION_COUNT: usize = 25;
const MIN_VARIANCE: f32 = 0.01;
/// The number of chunks in which the gradient is summed. It is fixed, so that rounding does not depend on the
/// thread count.
const GRADIENT_CHUNK_COUNT: usize = 16;

struct RowSample<'a> {
    embeddings: &'a QuantizedEmbeddings<'static>,
    row_index: usize,
    weight: f32,
    target: f32,
}

/// The regression samples of one query.
struct QuerySamples<'a> {
    /// The `(anchor_index, kernel_weight)` pairs of the query's sentence, nearest first.
    anchor_weights: Vec<(usize, f32)>,
    labeled_clip_samples: Vec<RowSample<'a>>,
    other_clip_samples: Vec<RowSample<'a>>,
}

/// Standardizes embeddings, so that one `L2_STRENGTH` applies to all videos.
struct EmbeddingStandardization {
    mean: Vec<f32>,
    /// The root mean square distance of an embedding from its clip's mean.
    scale: f32,
}

/// A least-squares problem whose parameters are, for each anchor, one weight per channel and a bias.
struct RidgeRegression<'a> {
    samples_by_query: Vec<QuerySamples<'a>>,
    standardization: EmbeddingStandardization,
}

pub fn fit_matcher(training_set: &TrainingSet, clips: &[&LabeledClip]) -> Matcher {
    let channel_count = training_set.background.mean_embedding.len();
    let mut matcher =
        Matcher { anchors: select_anchors(training_set, clips), ..Matcher::create_empty(channel_count) };
    let queries: Vec<_> =
        clips.iter().flat_map(|&clip| clip.queries.iter().map(move |query| (clip, query))).collect();
    let sample_query = |&(clip, query): &(_, &Query)| {
        let neighbors =
            matcher.find_neighbors(&training_set.embeddings_by_sentence[&query.sentence].centered_embedding);
        QuerySamples::new(clip, query, Matcher::compute_kernel_weights(&neighbors), clips)
    };
    let regression = RidgeRegression {
        samples_by_query: queries.par_iter().map(sample_query).collect(),
        standardization: EmbeddingStandardization::from_clips(clips),
    };
    let solution = regression.solve_normal_equations(matcher.count_anchors() * (channel_count + 1));

    // Fold the standardization into the weights, so that the classifiers apply to raw embeddings.
    let EmbeddingStandardization { mean, scale } = &regression.standardization;
    let row_length = AnchorParameters::get_row_length(channel_count);
    matcher.parameters = vec![0.0; matcher.count_anchors() * row_length];
    for (parameter_row, classifier) in
        matcher.parameters.chunks_exact_mut(row_length).zip(solution.chunks_exact(channel_count + 1))
    {
        let parameters = AnchorParameters::from_row(parameter_row, channel_count);
        for (scaled_weight, weight) in parameters.weights.iter_mut().zip(classifier) {
            *scaled_weight = weight / scale;
        }
        *parameters.bias =
            classifier[channel_count] - compute_dot_product(&classifier[..channel_count], mean) / scale;
    }

    for ((clip, query), samples) in queries.iter().zip(&regression.samples_by_query) {
        let Some(&(anchor_index, _)) = samples.anchor_weights.first() else { continue };
        let parameters = AnchorParameters::from_row(
            &mut matcher.parameters[anchor_index * row_length..][..row_length],
            channel_count,
        );
        for &window in &query.windows {
            let total_weight: f32 =
                clip.tracks.find_overlapping_rows(window).map(|(_, fraction)| fraction).sum();
            let embedding_sum =
                clip.tracks.embeddings.compute_weighted_sum(clip.tracks.find_overlapping_rows(window));
            add_scaled_vector(parameters.prototype, total_weight.recip(), &embedding_sum);
            parameters.length_histogram[LengthPrior::get_bin_index(window.length() as f32)] += 1.0;
        }
    }
    matcher
}

/// Returns the centered embeddings of the most frequent sentences, as a row-major matrix.
fn select_anchors(training_set: &TrainingSet, clips: &[&LabeledClip]) -> Vec<f32> {
    let mut query_counts_by_sentence = BTreeMap::<_, usize>::new();
    for query in clips.iter().flat_map(|clip| &clip.queries) {
        *query_counts_by_sentence.entry(&query.sentence).or_default() += 1;
    }
    let should_skip_duplicates = query_counts_by_sentence.len() > MAX_ANCHOR_COUNT;
    let mut sentences: Vec<_> = query_counts_by_sentence.into_iter().collect();
    sentences.sort_by_cached_key(|&(sentence, query_count)| (Reverse(query_count), stable_hash(sentence)));
    let mut anchors = Vec::<&[f32]>::new();
    for (sentence, _) in sentences {
        if anchors.len() == MAX_ANCHOR_COUNT {
            break;
        }
        let embedding = &training_set.embeddings_by_sentence[sentence].centered_embedding;
        if !(should_skip_duplicates
            && anchors.iter().any(|anchor| compute_dot_product(anchor, embedding) > MAX_ANCHOR_COSINE))
        {
            anchors.push(embedding);
        }
    }
    anchors.concat()
}

impl EmbeddingStandardization {
    fn from_clips(clips: &[&LabeledClip]) -> Self {
        let clip_weight = (clips.len() as f32).recip();
        let mut mean = vec![0.0; clips[0].tracks.embeddings.dim()];
        let mut variance = 0.0;
        for LabeledClip { tracks, .. } in clips {
            let row_weight = (tracks.get_row_count() as f32).recip();
            let clip_mean = tracks
                .embeddings
                .compute_weighted_sum((0..tracks.get_row_count()).map(|row_index| (row_index, row_weight)));
            add_scaled_vector(&mut mean, clip_weight, &clip_mean);
            // The embeddings have unit length.
            variance += clip_weight * (1.0 - compute_dot_product(&clip_mean, &clip_mean));
        }
        Self { mean, scale: f32::max(variance, MIN_VARIANCE).sqrt() }
    }
}

impl<'a> QuerySamples<'a> {
    fn new(
        clip: &'a LabeledClip,
        query: &Query,
        anchor_weights: Vec<(usize, f32)>,
        clips: &[&'a LabeledClip],
    ) -> Self {
        let seed = stable_hash(format!("{} {}", query.video, query.sentence));
        let mut overlap_fractions = vec![0.0f32; clip.tracks.get_row_count()];
        for (row_index, fraction) in
            query.windows.iter().flat_map(|&window| clip.tracks.find_overlapping_rows(window))
        {
            overlap_fractions[row_index] = overlap_fractions[row_index].max(fraction);
        }
        let min_positive_overlap = find_max(&overlap_fractions).min(0.5);
        let (positive_row_indices, negative_row_indices): (Vec<_>, Vec<_>) = (0..overlap_fractions.len())
            .partition(|&row_index| overlap_fractions[row_index] >= min_positive_overlap);
        let mut labeled_clip_samples = Vec::new();
        for (row_indices, max_sample_count) in [
            (positive_row_indices, MAX_POSITIVE_SAMPLE_COUNT),
            (negative_row_indices, MAX_NEGATIVE_SAMPLE_COUNT),
        ] {
            let sample_count = row_indices.len().min(max_sample_count);
            labeled_clip_samples.extend((0..sample_count).map(|sample_index| {
                let row_index = row_indices
                    [(sample_index * row_indices.len() + seed as usize % row_indices.len()) / sample_count];
                let weight = (sample_count as f32).recip();
                RowSample {
                    embeddings: &clip.tracks.embeddings,
                    row_index,
                    weight,
                    target: overlap_fractions[row_index] - 0.5,
                }
            }));
        }

        let sample_other_clip = |attempt_index: u64| {
            let random_value = derive_seed(seed, attempt_index) as usize;
            let other_clip = clips[random_value % clips.len()];
            (!other_clip.has_sentence(&query.sentence)).then(|| RowSample {
                embeddings: &other_clip.tracks.embeddings,
                row_index: random_value / clips.len() % other_clip.tracks.get_row_count(),
                weight: CLIP_MEAN_WEIGHT / MAX_OTHER_CLIP_SAMPLE_COUNT as f32,
                target: -0.5,
            })
        };
        let attempt_indices = 0..4 * MAX_OTHER_CLIP_SAMPLE_COUNT as u64;
        let other_clip_samples =
            attempt_indices.filter_map(sample_other_clip).take(MAX_OTHER_CLIP_SAMPLE_COUNT).collect();
        Self { anchor_weights, labeled_clip_samples, other_clip_samples }
    }

    fn iter(&self) -> impl Iterator<Item = &RowSample<'a>> {
        self.labeled_clip_samples.iter().chain(&self.other_clip_samples)
    }
}

impl RidgeRegression<'_> {
    /// Solves the regularized normal equations for `parameter_count` parameters.
    fn solve_normal_equations(&self, parameter_count: usize) -> Vec<f32> {
        let multiply_by_hessian = |parameters: &[f32]| {
            let mut hessian_product = self.compute_gradient(parameters, 0.0);
            add_scaled_vector(&mut hessian_product, L2_STRENGTH, parameters);
            hessian_product
        };
        let right_hand_side = self.compute_gradient(&vec![0.0; parameter_count], -1.0);
        solve_conjugate_gradient(multiply_by_hessian, right_hand_side, SOLVER_ITERATION_COUNT)
    }

    /// Returns the gradient of the weighted squared error at `parameters`. Targets are multiplied by `target_scale`;
    /// a scale of 0 yields the Hessian-vector product.
    fn compute_gradient(&self, parameters: &[f32], target_scale: f32) -> Vec<f32> {
        let classifier_length = self.standardization.mean.len() + 1;
        let compute_chunk_gradient = |query_chunk: &[QuerySamples]| {
            let mut gradient = vec![0.0; parameters.len()];
            let mut input_buffer = Vec::new();
            for samples in query_chunk {
                let classifier = sum_weighted_rows(parameters, classifier_length, &samples.anchor_weights);
                let classifier_gradient =
                    self.compute_classifier_gradient(samples, &classifier, target_scale, &mut input_buffer);
                for &(anchor_index, weight) in &samples.anchor_weights {
                    add_scaled_vector(
                        &mut gradient[anchor_index * classifier_length..],
                        weight,
                        &classifier_gradient,
                    );
                }
            }
            gradient
        };
        let chunk_size = self.samples_by_query.len().div_ceil(GRADIENT_CHUNK_COUNT).max(1);
        let mut chunk_gradients: Vec<_> =
            self.samples_by_query.par_chunks(chunk_size).map(compute_chunk_gradient).collect();
        let mut gradient = chunk_gradients.pop().unwrap_or_default();
        for chunk_gradient in &chunk_gradients {
            add_scaled_vector(&mut gradient, 1.0, chunk_gradient);
        }
        gradient
    }

    /// Returns the gradient of one query's error with respect to its `classifier`. `input_buffer` is a scratch buffer.
    fn compute_classifier_gradient(
        &self,
        samples: &QuerySamples<'_>,
        classifier: &[f32],
        target_scale: f32,
        input_buffer: &mut Vec<f32>,
    ) -> Vec<f32> {
        let EmbeddingStandardization { mean, scale } = &self.standardization;
        input_buffer.clear();
        for sample in samples.iter() {
            input_buffer.extend(
                sample
                    .embeddings
                    .dequantize_row(sample.row_index)
                    .zip(mean)
                    .map(|(value, mean)| (value - mean) / scale),
            );
            input_buffer.push(1.0);
        }
        let residuals: Vec<_> = input_buffer
            .chunks_exact(classifier.len())
            .zip(samples.iter())
            .map(|(input_row, sample)| {
                compute_dot_product(input_row, classifier) - target_scale * sample.target
            })
            .collect();

        // Within the labeled clip, the mean residual has only `CLIP_MEAN_WEIGHT`, so the fit favors contrast over
        // offset.
        let total_weight: f32 = samples.labeled_clip_samples.iter().map(|sample| sample.weight).sum();
        let weighted_residuals = samples
            .labeled_clip_samples
            .iter()
            .zip(&residuals)
            .map(|(sample, residual)| sample.weight * residual);
        let mean_residual = weighted_residuals.sum::<f32>() / total_weight;
        let residual_offset = (1.0 - CLIP_MEAN_WEIGHT / total_weight) * mean_residual;
        let coefficients =
            samples.iter().zip(residuals).enumerate().map(|(sample_index, (sample, residual))| {
                let is_labeled_clip = sample_index < samples.labeled_clip_samples.len();
                (
                    sample_index,
                    sample.weight * if is_labeled_clip { residual - residual_offset } else { residual },
                )
            });
        sum_weighted_rows(input_buffer, classifier.len(), &coefficients.collect::<Vec<_>>())
    }
}
