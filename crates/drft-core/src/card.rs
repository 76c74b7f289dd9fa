//! The model card: the metadata that a model file stores with the weights.

use std::collections::BTreeSet;

use drft_base::{Control, Preparation, Protocol, Recipe, Sampling, Stream, Tokens, Vocabulary};
use drft_nn::check_range;
use serde::Serialize;

use crate::config::{HeadKind, ModelConfig};
use crate::error::{ConfigError, Error, Result};
use crate::head::{Scoring, SpanPrior};
use crate::span_map::SpanMapNetwork;
use crate::text::{EncoderCard, SentenceEncoder, WordSource};
use crate::windows::SlidingWindowConfig;
use crate::word_features::{QueryInput, WordFeatureCard};

/// A model's metadata: architecture, preprocessing, vocabulary and training provenance.
///
/// Deserialization migrates cards written by earlier releases to the current form.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct ModelCard {
    /// The architecture's hyperparameters.
    pub config: ModelConfig,
    /// The preprocessing settings for queries and features.
    pub preparation: Preparation,
    /// The input streams.
    pub streams: Vec<Stream>,
    /// The vocabulary of the word embedding table.
    pub vocabulary: Vocabulary,
    /// The annotation protocol used in training, which is also the default for evaluation.
    pub protocol: Protocol,
    /// The sliding windows for long videos. If `None`, every video is processed as a single window.
    pub windows: Option<SlidingWindowConfig>,
    /// The dense head's score fusion weights; `None` for the regression head. If a card with a dense head has
    /// none, [`Model::new`](crate::Model::new) sets them to [`Scoring::with_initial_weights`].
    pub scoring: Option<Scoring>,
    /// The word embedding dimension, if the caller supplies queries as embeddings instead of text.
    #[serde(rename = "word_vectors")]
    pub query_embedding_dim: Option<usize>,
    /// The pretrained sentence encoder that replaces the word embedding table, if any.
    pub encoder: Option<EncoderCard>,
    /// The precomputed word features that replace the word embedding table, if any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub word_features: Option<WordFeatureCard>,
    /// The feature extraction recipe, if known.
    pub recipe: Option<Recipe>,
    /// The control condition, if the model was trained without the videos' content.
    pub control: Option<Control>,
    /// The hashes of the known training videos, which evaluation uses to detect train/test overlap.
    #[serde(rename = "trained_on")]
    pub training_video_hashes: BTreeSet<u64>,
}

impl ModelCard {
    /// Returns an error if `config`, `preparation`, `streams`, `scoring` or `windows` is invalid.
    pub fn validate(&self) -> Result<()> {
        self.config.validate()?;
        check_range("features.segments", self.preparation.segment_count, 1..=2048)?;
        check_range("features.max_words", self.preparation.max_word_count, 1..=512)?;
        self.validate_streams()?;
        if self.config.head.has_scores() && self.preparation.sampling != Sampling::Linear {
            return Err(ConfigError::UnsupportedSampling { sampling: self.preparation.sampling }.into());
        }
        match self.config.head {
            HeadKind::Regression => {}
            HeadKind::Dense => self.validate_dense_head()?,
            HeadKind::SpanMap => check_range(
                "features.segments with the span map head",
                self.preparation.segment_count,
                1..=SpanMapNetwork::MAX_SEGMENT_COUNT,
            )?,
        }
        check_range("word_vectors", self.query_embedding_dim.unwrap_or(1), 1..=65_536)?;
        if let Some(WordFeatureCard { dim, probe, .. }) = &self.word_features {
            check_range("word_features.dim", *dim, 1..=65_536)?;
            check_range("the length of word_features.probe.mean", probe.mean.len(), *dim..=*dim)?;
        }
        for (signal_name, weight) in
            Scoring::SIGNAL_NAMES.into_iter().zip(self.resolve_scoring().to_weight_array())
        {
            check_range(&format!("scoring.{signal_name}"), weight, 0.0..=1e3)?;
        }
        if let Some(window_config) = &self.windows {
            if !self.config.head.has_scores() {
                return Err(ConfigError::WindowsWithoutScores.into());
            }
            window_config.validate()?;
        }
        if self.streams.len() > 1 && self.config.uses_co_attention && self.find_anchor_index().is_none() {
            let anchor_stream_name = self.config.anchor_stream_name.clone();
            return Err(ConfigError::UnknownAnchor {
                anchor_stream_name,
                available_stream_names: self.stream_names(),
            }
            .into());
        }
        Ok(())
    }

    fn validate_streams(&self) -> Result<()> {
        check_range("the number of streams", self.streams.len(), 1..=16)?;
        for (stream_index, Stream { name: stream_name, dim, scale, mean }) in self.streams.iter().enumerate()
        {
            check_range(&format!("the width of stream {stream_name}"), *dim, 1..=65_536)?;
            if self.streams[..stream_index].iter().any(|stream| stream.name == *stream_name) {
                return Err(ConfigError::DuplicateStream { stream_name: stream_name.clone() }.into());
            }
            if [scale, mean].iter().any(|statistics| !statistics.is_empty() && statistics.len() != *dim) {
                let error = ConfigError::StatisticsLengthMismatch {
                    stream_name: stream_name.clone(),
                    mean_length: mean.len(),
                    scale_length: scale.len(),
                    dim: *dim,
                };
                return Err(error.into());
            }
        }
        Ok(())
    }

    fn validate_dense_head(&self) -> Result<(), ConfigError> {
        let segment_count = self.preparation.segment_count;
        let coarsest_stride: usize = 1 << (self.config.pyramid_level_count - 1);
        if !segment_count.is_multiple_of(coarsest_stride) {
            return Err(ConfigError::IndivisibleSegmentCount { segment_count, stride: coarsest_stride });
        }
        let max_segment_count = SpanPrior::MAX_SEGMENT_COUNT;
        if self.config.has_span_prior() && segment_count > max_segment_count {
            return Err(ConfigError::SegmentCountExceedsLimit { segment_count, max_segment_count });
        }
        Ok(())
    }

    /// Returns the names of the input streams, in order.
    pub fn stream_names(&self) -> Vec<String> {
        self.streams.iter().map(|stream| stream.name.clone()).collect()
    }

    /// Returns the dense head's score fusion weights, or [`Scoring::with_initial_weights`] if they are not set.
    pub fn resolve_scoring(&self) -> Scoring {
        self.scoring.unwrap_or(Scoring::with_initial_weights(self.config.has_span_prior()))
    }

    /// Returns true if scores are multiplied by the fraction of a query's words that are in the vocabulary.
    pub(crate) fn should_penalize_unknown_words(&self) -> bool {
        self.config.head == HeadKind::SpanMap || self.resolve_scoring().should_penalize_unknown_words
    }

    /// Returns an error if `recipe` and the model's recipe are both known and produce different features.
    pub fn check_recipe(&self, recipe: Option<&Recipe>) -> Result<()> {
        let (Some(expected_recipe), Some(actual_recipe)) = (&self.recipe, recipe) else { return Ok(()) };
        match expected_recipe.describe_mismatch(actual_recipe) {
            Some(difference) => Err(Error::RecipeMismatch { difference }),
            None => Ok(()),
        }
    }

    /// Tokenizes `sentence` with `encoder`, or with the card's vocabulary if `encoder` is `None`.
    ///
    /// Training and inference both use this function, so their preprocessing is identical.
    pub fn tokenize_sentence(&self, sentence: &str, encoder: Option<&SentenceEncoder>) -> Result<Tokens> {
        self.tokenize_query(sentence.into(), encoder)
    }

    /// Tokenizes `query` like [`tokenize_sentence`](Self::tokenize_sentence). If the card has
    /// [`word_features`](Self::word_features), they are those of `query`, or else `encoder` computes them.
    pub fn tokenize_query(&self, query: QueryInput<'_>, encoder: Option<&SentenceEncoder>) -> Result<Tokens> {
        let sentence = match &self.word_features {
            Some(card) => return card.tokenize_query(query, encoder, self.preparation.max_word_count),
            None if query.word_features.is_some() => return Err(Error::UnexpectedEmbeddingQuery),
            None => query.sentence,
        };
        if let Some(dim) = self.query_embedding_dim {
            return Err(Error::UnexpectedTextQuery { dim });
        }
        let tokens = match encoder {
            Some(encoder) => encoder.encode_sentence(sentence, self.preparation.max_word_count)?,
            None => self.vocabulary.tokenize_sentence(sentence, &self.preparation),
        };
        if tokens.ids.is_empty() {
            return Err(Error::EmptyQuery(sentence.into()));
        }
        Ok(tokens)
    }

    /// Converts `embeddings`, a row-major matrix with [`query_embedding_dim`](Self::query_embedding_dim)
    /// columns and one row per word, into tokens.
    pub fn tokenize_embeddings(&self, embeddings: &[f32]) -> Result<Tokens> {
        let dim = self.query_embedding_dim.ok_or(Error::UnexpectedEmbeddingQuery)?;
        if embeddings.is_empty() || !embeddings.len().is_multiple_of(dim) {
            return Err(Error::InvalidQueryLength { value_count: embeddings.len(), dim });
        }
        Ok(Tokens { ids: vec![0; embeddings.len() / dim], vectors: embeddings.into(), ..Tokens::default() })
    }

    pub(crate) fn select_word_source(&self) -> WordSource {
        let encoder_dim = self.encoder.as_ref().map(|encoder| encoder.config.hidden_size());
        let word_feature_dim = self.word_features.as_ref().map(|card| card.dim);
        match word_feature_dim.or(encoder_dim).or(self.query_embedding_dim) {
            Some(dim) => WordSource::Embeddings(dim),
            None => WordSource::TokenIds(self.vocabulary.count_token_ids()),
        }
    }

    pub(crate) fn find_anchor_index(&self) -> Option<usize> {
        self.streams.iter().position(|stream| stream.name == self.config.anchor_stream_name)
    }
}
