//! A query as linear functions of frame embeddings.

use drft_index::{QuantizedEmbeddings, QuantizedQuery};

use crate::adapter::{Adapter, QueryAdaptation, center_and_normalize};
use crate::background::Background;
use crate::text_encoder::QueryEmbedding;
use crate::vector_math::compute_dot_product;
use crate::zero_shot::calibration::{QueryFeatures, RowCalibration};
use crate::zero_shot::constants::FITTED_CONSTANTS;

/// The norm of the vector whose dot product with a frame is a sentence's similarity. It defines the unit of similarities.
const QUERY_VECTOR_NORM: f32 = 0.66;
/// The cosine with an example at which a row's logit is 0. Image-image cosines are higher than image-text cosines.
const EXAMPLE_THRESHOLD_COSINE: f32 = 0.82;
/// The change of the cosine with an example that changes a row's logit by 1.
const EXAMPLE_TEMPERATURE: f32 = 0.04;
/// The similarity of a row whose cosine with an example is `EXAMPLE_THRESHOLD_COSINE`, which is that of a typical
/// match of a sentence.
const EXAMPLE_THRESHOLD_SIMILARITY: f32 = 0.1;

/// A sentence and its embedding, with the background of the same text tower.
#[derive(Clone, Copy)]
pub struct EmbeddedSentence<'a> {
    pub sentence: &'a str,
    pub embedding: &'a QueryEmbedding,
    pub background: &'a Background,
}

impl EmbeddedSentence<'_> {
    /// Returns the function that computes a frame's similarity, and the features that calibrate it in a search of
    /// `searched_duration_seconds`.
    pub fn encode_similarity(self, searched_duration_seconds: f64) -> (QuantizedQuery, QueryFeatures) {
        let residual = self.background.compute_residual(&self.embedding.prompt_embedding);
        let residual_norm = compute_dot_product(&residual, &residual).sqrt().max(f32::EPSILON);
        let features = QueryFeatures::new(
            self.sentence,
            self.background.compute_cosine(&self.embedding.prompt_embedding),
            residual_norm,
            searched_duration_seconds,
        );
        (QuantizedQuery::new(&residual).with_affine(QUERY_VECTOR_NORM / residual_norm, 0.0), features)
    }
}

pub struct EncodedQuery {
    /// Computes the similarity of a frame to the query.
    similarity: QuantizedQuery,
    calibration: RowCalibration,
    /// Set if a fine-tuned model has labels similar to the query.
    pub adaptation: Option<QueryAdaptation>,
}

/// The per-row values that a moment's score depends on.
pub struct FrameScores {
    /// For each row, the higher of the similarities of its frame and of its changed region.
    pub similarities: Vec<f32>,
    pub calibration: RowCalibration,
    /// Set if the query has an adaptation.
    pub adapter: Option<AdapterScores>,
}

pub struct AdapterScores {
    /// The query's [`sentence_gate`](crate::adapter::matcher::QueryMatch::sentence_gate).
    pub sentence_gate: f32,
    /// The output of the matcher's classifier for each row.
    pub match_scores: Vec<f32>,
    /// The cosine of each row with the labeled moments of similar sentences.
    pub prototype_cosines: Vec<f32>,
}

impl FrameScores {
    pub fn compute_zero_shot_logits(&self) -> Vec<f32> {
        self.calibration.compute_logits(&self.similarities)
    }

    /// Creates the scores of a typical sentence in a minute of video.
    #[cfg(test)]
    pub fn from_similarities(similarities: &[f32]) -> Self {
        let features = QueryFeatures::new("a person opens the door", 0.8, 0.6, 60.0);
        let calibration = FITTED_CONSTANTS.presence_weights.create_row_calibration(features);
        Self { similarities: similarities.into(), calibration, adapter: None }
    }
}

impl EncodedQuery {
    /// Encodes `sentence` for a search of `searched_duration_seconds` of video.
    pub fn from_sentence(
        sentence: EmbeddedSentence<'_>,
        searched_duration_seconds: f64,
        adapter: Option<&Adapter>,
    ) -> Self {
        let EmbeddedSentence { embedding, background, .. } = sentence;
        let (similarity, features) = sentence.encode_similarity(searched_duration_seconds);
        Self {
            similarity,
            calibration: FITTED_CONSTANTS.presence_weights.create_row_calibration(features),
            adaptation: adapter.and_then(|adapter| {
                adapter.adapt_query(&center_and_normalize(
                    &embedding.sentence_embedding,
                    &background.mean_embedding,
                ))
            }),
        }
    }

    /// Encodes the `embedding` of an image or a moment. Its cosines are mapped to the range of a sentence's similarities.
    pub fn from_example(embedding: &[f32]) -> Self {
        let slope = FITTED_CONSTANTS.presence_weights.compute_slope();
        let cosine_factor = (slope * EXAMPLE_TEMPERATURE).recip();
        Self {
            similarity: QuantizedQuery::new(embedding).with_affine(
                cosine_factor,
                EXAMPLE_THRESHOLD_SIMILARITY - cosine_factor * EXAMPLE_THRESHOLD_COSINE,
            ),
            calibration: RowCalibration {
                slope,
                offset: -slope * EXAMPLE_THRESHOLD_SIMILARITY,
                log_searched_duration: 0.0,
            },
            adaptation: None,
        }
    }

    pub fn score_frames(
        &self,
        embeddings: &QuantizedEmbeddings<'_>,
        region_embeddings: Option<&QuantizedEmbeddings<'_>>,
    ) -> FrameScores {
        let adapter = self.adaptation.as_ref().map(|QueryAdaptation { matcher, .. }| AdapterScores {
            sentence_gate: matcher.sentence_gate,
            match_scores: embeddings.score_all_rows(&matcher.classifier),
            prototype_cosines: embeddings.score_all_rows(&matcher.prototype),
        });
        let mut similarities = embeddings.score_all_rows(&self.similarity);
        if let Some(region_embeddings) = region_embeddings {
            for (similarity, region_similarity) in
                similarities.iter_mut().zip(region_embeddings.score_all_rows(&self.similarity))
            {
                *similarity = similarity.max(region_similarity);
            }
        }
        FrameScores { similarities, calibration: self.calibration, adapter }
    }
}
