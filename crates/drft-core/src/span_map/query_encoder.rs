use burn::prelude::*;

use crate::config::ModelConfig;
use crate::input::QueryBatch;
use crate::nn::{ForwardMode, Init, Linear, ResidualLayerNorm, compute_masked_softmax};
use crate::ops;
use crate::text::{WordEmbedding, WordSource};

const LEARNED_EMBEDDING_DROPOUT_RATE: f64 = 0.5;
/// The constant added to the variance of a pretrained word embedding.
const NORM_EPSILON: f32 = 1e-5;

/// Embeds each word independently, and pools the words: pretrained ones by attention, and learned ones by their mean.
#[derive(Module, Debug)]
pub struct QueryEncoder {
    embedding: WordEmbedding,
    norm: ResidualLayerNorm,
    /// Maps a pretrained word embedding to its attention logit. With learned embeddings, attention overfits.
    scorer: Option<Linear>,
    dropout: f64,
}

/// The pooled words of a batch of queries.
#[derive(Clone, Debug)]
pub struct EncodedQueries {
    /// The sentence embeddings, `[B, C]`.
    pub sentence_embedding: Tensor<2>,
    /// The pooling weights of the words, `[B, L]`. Padding is zero.
    pub word_attention: Tensor<2>,
}

impl EncodedQueries {
    /// Gathers the queries at `row_indices` along the batch dimension.
    pub(crate) fn select_batch_rows(self, row_indices: Tensor<1, Int>) -> Self {
        Self {
            sentence_embedding: self.sentence_embedding.select(0, row_indices.clone()),
            word_attention: self.word_attention.select(0, row_indices),
        }
    }
}

impl QueryEncoder {
    pub fn new(config: &ModelConfig, word_source: WordSource, initializer: &mut Init) -> Self {
        Self {
            embedding: WordEmbedding::new_for_mean_pooling(word_source, config.width, initializer),
            norm: ResidualLayerNorm::new(config.width, initializer),
            scorer: matches!(word_source, WordSource::Embeddings(_))
                .then(|| Linear::new_without_bias(config.width, 1, initializer)),
            dropout: config.dropout,
        }
    }

    /// Encodes `queries`, `[B, L]`, each of which must have at least one word.
    pub fn forward(&self, queries: &QueryBatch, mode: &mut ForwardMode) -> EncodedQueries {
        let embeddings = match &queries.word_embeddings {
            Some(word_embeddings) => {
                let word_embeddings =
                    mode.apply_dropout(normalize_rows(word_embeddings.clone()), self.dropout);
                self.embedding
                    .forward(&QueryBatch { word_embeddings: Some(word_embeddings), ..queries.clone() })
            }
            None => mode.apply_dropout(self.embedding.forward(queries), LEARNED_EMBEDDING_DROPOUT_RATE),
        };
        let word_features = self.norm.forward_without_skip(embeddings);
        let attention_logits = match &self.scorer {
            Some(scorer) => scorer.forward(word_features.clone()).squeeze_dim(2),
            None => queries.mask.zeros_like(),
        };
        let word_attention = compute_masked_softmax(attention_logits, queries.mask.clone());
        EncodedQueries {
            sentence_embedding: ops::apply_weighted_pooling(word_features, word_attention.clone()),
            word_attention,
        }
    }
}

/// Scales each row of `embeddings`, `[B, L, dim]`, to zero mean and unit variance, because pretrained encoders differ in
/// scale.
fn normalize_rows(embeddings: Tensor<3>) -> Tensor<3> {
    let [_, _, dim] = embeddings.dims();
    let device = embeddings.device();
    ops::apply_layer_norm(
        embeddings,
        None,
        [Tensor::ones([dim], &device), Tensor::zeros([dim], &device)],
        NORM_EPSILON,
    )
}
