use burn::prelude::*;

use super::{BiLstm, WordEmbedding, WordSource};
use crate::config::ModelConfig;
use crate::input::QueryBatch;
use crate::nn::{ForwardMode, Init};
use crate::ops;

/// The query encoder: a word embedding followed by a two-layer bidirectional LSTM.
#[derive(Module, Debug)]
pub struct TextEncoder {
    embedding: WordEmbedding,
    layers: [BiLstm; 2],
    dropout: f64,
}

/// The output of a [`TextEncoder`] for a batch of queries.
#[derive(Clone, Debug)]
pub struct EncodedText {
    /// The contextual word features, `[B, L, C]`. Padding is zero.
    pub word_features: Tensor<3>,
    /// The sentence embeddings, `[B, C]`: the concatenated final hidden states of both LSTM directions.
    pub sentence_embedding: Tensor<2>,
    /// The word mask, `[B, L]`.
    pub mask: Tensor<2>,
}

impl EncodedText {
    /// Gathers the queries at `row_indices` along the batch dimension.
    pub(crate) fn select_batch_rows(self, row_indices: Tensor<1, Int>) -> Self {
        Self {
            word_features: self.word_features.select(0, row_indices.clone()),
            sentence_embedding: self.sentence_embedding.select(0, row_indices.clone()),
            mask: self.mask.select(0, row_indices),
        }
    }
}

impl TextEncoder {
    /// Creates an encoder for words from `word_source`, using the `word_dim`, `width` and `dropout` of `config`.
    pub fn new(config: &ModelConfig, word_source: WordSource, initializer: &mut Init) -> Self {
        Self {
            embedding: WordEmbedding::new(word_source, config.word_dim, initializer),
            layers: [config.word_dim, config.width]
                .map(|input_dim| BiLstm::new(input_dim, config.width / 2, initializer)),
            dropout: config.dropout,
        }
    }

    /// Encodes `queries`, each of which must have at least one word.
    ///
    /// # Shapes
    ///
    /// - `queries`: `[B, L]`
    /// - output: see [`EncodedText`]
    pub fn forward(&self, queries: &QueryBatch, mode: &mut ForwardMode) -> EncodedText {
        let mask = queries.mask.clone();
        let hidden_states = self.layers[0].forward(self.embedding.forward(queries), mask.clone());
        let word_features =
            self.layers[1].forward(mode.apply_dropout(hidden_states, self.dropout), mask.clone());

        let [batch_size, word_count, width] = word_features.dims();
        let padded_mask = Tensor::cat(vec![mask.clone(), Tensor::zeros([batch_size, 1], &mask.device())], 1);
        let last_word_mask = mask.clone() - padded_mask.narrow(1, 1, word_count);
        let forward_state =
            ops::apply_weighted_pooling(word_features.clone(), last_word_mask).narrow(1, 0, width / 2);
        let reverse_state = word_features.clone().slice(s![.., 0..1, width / 2..]).squeeze_dim(1);
        EncodedText {
            word_features,
            sentence_embedding: Tensor::cat(vec![forward_state, reverse_state], 1),
            mask,
        }
    }
}
