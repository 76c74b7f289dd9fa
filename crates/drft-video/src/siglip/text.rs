//! SigLIP's text tower.

use burn::prelude::*;
use drft_nn::file::{MappedTensor, ModuleLoader, TensorFile};
use drft_nn::ops;
use drft_nn::transformer::{Encoder, LayerNorm, Linear};

use super::config::SiglipConfig;
use super::embedding::embed_inputs_in_batches;
use super::tokenizer::{SiglipTokenizer, TokenizedSentence};
use crate::error::Result;

/// A transformer over a fixed number of tokens, whose output is the last token's state. Padding is not masked,
/// as in training.
///
/// The tower parses `tokenizer.json` on first use and caches the result, so reuse one tower for all queries.
pub struct TextTower {
    tokenizer: SiglipTokenizer,
    /// `[vocab_size, C]`, memory-mapped because it is half of the checkpoint and a sentence reads one row per token.
    token_embeddings: MappedTensor,
    vocab_size: usize,
    /// `[1, T, C]`.
    position_embeddings: Tensor<3>,
    encoder: Encoder,
    final_norm: LayerNorm,
    output_projection: Linear,
    device: Device,
}

/// The embedding of a sentence.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct EmbeddedText {
    /// The L2-normalized embedding.
    pub vector: Vec<f32>,
    /// The words that were dropped because they exceed the tower's token limit.
    pub truncated_words: Vec<String>,
}

impl TextTower {
    pub(super) fn load(
        weights_file: &TensorFile,
        config: &SiglipConfig,
        tokenizer: SiglipTokenizer,
        device: &Device,
    ) -> Result<Self> {
        let loader = ModuleLoader::new(weights_file, device).select_child("text_model");
        let encoder_config = config.text_config.to_encoder_config();
        let width = encoder_config.width;
        let vocab_size = config.text_config.vocab_size;
        let token_count = config.text_config.max_position_embeddings;
        Ok(Self {
            tokenizer,
            token_embeddings: weights_file
                .map_tensor("text_model.embeddings.token_embedding.weight", &[vocab_size, width])?,
            vocab_size,
            position_embeddings: loader
                .read_tensor("embeddings.position_embedding.weight", [token_count, width])?
                .unsqueeze(),
            encoder: Encoder::load(&loader.select_child("encoder"), &encoder_config)?,
            final_norm: LayerNorm::load(
                &loader.select_child("final_layer_norm"),
                width,
                encoder_config.epsilon,
            )?,
            output_projection: Linear::load(
                &loader.select_child("head"),
                width,
                config.vision_config.hidden_size,
            )?,
            device: device.clone(),
        })
    }

    /// Returns the embedding of each of `sentences`, after normalizing case, whitespace and Unicode composition.
    pub fn embed_sentences(&self, sentences: &[impl AsRef<str>]) -> Result<Vec<EmbeddedText>> {
        if sentences.is_empty() {
            return Ok(Vec::new());
        }
        let [_, token_count, _] = self.position_embeddings.dims();
        let tokenized_sentences =
            self.tokenizer.tokenize_sentences(sentences, token_count, self.vocab_size)?;
        let vectors =
            embed_inputs_in_batches(&tokenized_sentences, &self.device, |batch| self.forward(batch));
        Ok(vectors
            .into_iter()
            .zip(tokenized_sentences)
            .map(|(vector, sentence)| EmbeddedText { vector, truncated_words: sentence.truncated_words })
            .collect())
    }

    /// Computes unnormalized embeddings of `sentences`.
    ///
    /// # Shapes
    ///
    /// - sentences: `B` sentences of `T` token ids
    /// - output: `[B, C]`
    fn forward(&self, sentences: &[TokenizedSentence]) -> Tensor<2> {
        let [_, token_count, width] = self.position_embeddings.dims();
        let tokens = ops::build_tensor([sentences.len(), token_count, width], &self.device, |values| {
            let token_ids = sentences.iter().flat_map(|sentence| &sentence.token_ids);
            for (row, &token_id) in values.chunks_exact_mut(width).zip(token_ids) {
                self.token_embeddings.decode_values(token_id as usize * width, row);
            }
        });
        let last_token_state =
            self.encoder.forward(tokens + self.position_embeddings.clone(), token_count - 1);
        self.output_projection.forward(self.final_norm.forward(last_token_state)).squeeze_dim(1)
    }
}
