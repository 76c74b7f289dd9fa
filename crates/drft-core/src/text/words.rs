use burn::module::Param;
use burn::prelude::*;
use burn::tensor::module::embedding;

use crate::input::QueryBatch;
use crate::nn::{Init, Linear};

/// The bound of a zero-mean uniform distribution with standard deviation 0.1.
const MEAN_POOLING_INITIALIZATION_BOUND: f32 = 0.173;

/// The representation of a query's words at the network's input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WordSource {
    /// Token ids. The value is the vocabulary size.
    TokenIds(usize),
    /// Pretrained word embeddings. The value is their dimension.
    Embeddings(usize),
}

/// The input layer for words, which maps each word to a vector independently of its neighbors.
#[derive(Module, Debug)]
pub enum WordEmbedding {
    /// A lookup table indexed by token id.
    Table(Param<Tensor<2>>),
    /// A linear projection of pretrained word embeddings.
    Projection(Linear),
}

impl WordEmbedding {
    /// Creates an embedding of `word_source` with `output_dim` output channels.
    pub fn new(word_source: WordSource, output_dim: usize, initializer: &mut Init) -> Self {
        match word_source {
            WordSource::TokenIds(vocabulary_size) => {
                Self::Table(initializer.create_normal_parameter([vocabulary_size, output_dim]))
            }
            WordSource::Embeddings(input_dim) => {
                Self::Projection(Linear::new(input_dim, output_dim, initializer))
            }
        }
    }

    /// Creates an embedding of `word_source` with `output_dim` output channels, for use with mean pooling.
    ///
    /// A lookup table is initialized near zero. Low-frequency words are rarely updated, so unit-variance
    /// initial values would dominate the sentence mean.
    pub fn new_for_mean_pooling(word_source: WordSource, output_dim: usize, initializer: &mut Init) -> Self {
        match word_source {
            WordSource::TokenIds(vocabulary_size) => {
                Self::Table(initializer.create_bounded_uniform_parameter(
                    [vocabulary_size, output_dim],
                    MEAN_POOLING_INITIALIZATION_BOUND,
                ))
            }
            WordSource::Embeddings(_) => Self::new(word_source, output_dim, initializer),
        }
    }

    /// Embeds the words of `queries`.
    ///
    /// # Shapes
    ///
    /// - `queries`: `[B, L]`
    /// - output: `[B, L, output_dim]`
    ///
    /// # Panics
    ///
    /// Panics if the embedding is a projection and `queries.word_embeddings` is `None`.
    pub fn forward(&self, queries: &QueryBatch) -> Tensor<3> {
        match self {
            Self::Table(embedding_table) => embedding(embedding_table.val(), queries.token_ids.clone()),
            Self::Projection(projection_layer) => projection_layer.forward(
                queries
                    .word_embeddings
                    .clone()
                    .expect("a word projection requires `queries.word_embeddings`"),
            ),
        }
    }
}
