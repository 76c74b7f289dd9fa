use burn::prelude::*;

use super::EncodedText;
use crate::nn::{Init, Linear, compute_masked_softmax};
use crate::ops;

/// LGI's sequential query attention. It extracts `N` phrase vectors from a sentence by additive attention over
/// the words, conditioning each step on the previous phrase.
#[derive(Module, Debug)]
pub struct PhraseAttention {
    /// The projection of the sentence embedding at each step.
    steps: Vec<Linear>,
    /// Computes LGI's guidance vector from the projected sentence and the previous phrase.
    guide: Linear,
    /// The projection of the guidance vector.
    key: Linear,
    /// The projection of the word features.
    word: Linear,
    /// The output layer, which computes the attention logit of each word.
    score: Linear,
}

/// The output of a [`PhraseAttention`] for a batch of queries.
#[derive(Clone, Debug)]
pub struct PhraseAttentionOutput {
    /// The phrase vectors: `N` tensors of shape `[B, C]`.
    pub phrase_features: Vec<Tensor<2>>,
    /// Each phrase's attention weights over the words, `[B, N, L]`.
    pub word_attention: Tensor<3>,
}

impl PhraseAttention {
    /// Creates a module that extracts `phrase_count` phrase vectors of `width` channels.
    pub fn new(width: usize, phrase_count: usize, initializer: &mut Init) -> Self {
        Self {
            steps: (0..phrase_count).map(|_| Linear::new(width, width, initializer)).collect(),
            guide: Linear::new(2 * width, width, initializer),
            key: Linear::new(width, width / 2, initializer),
            word: Linear::new(width, width / 2, initializer),
            score: Linear::new(width / 2, 1, initializer),
        }
    }

    /// Extracts the phrases of `encoded_text`.
    ///
    /// # Shapes
    ///
    /// - `encoded_text`: words `[B, L, C]`, sentence `[B, C]` and mask `[B, L]`
    /// - output: see [`PhraseAttentionOutput`]
    pub fn forward(&self, encoded_text: &EncodedText) -> PhraseAttentionOutput {
        let projected_words = self.word.forward(encoded_text.word_features.clone());
        let mut phrase_vector = encoded_text.sentence_embedding.zeros_like();
        let mut phrase_features = Vec::new();
        let mut attention_by_phrase = Vec::new();
        for step_projection in &self.steps {
            let guidance_vector = self.guide.relu(Tensor::cat(
                vec![step_projection.forward(encoded_text.sentence_embedding.clone()), phrase_vector],
                1,
            ));
            let logits = self
                .score
                .forward(ops::apply_shifted_tanh(projected_words.clone(), self.key.forward(guidance_vector)));
            let word_weights = compute_masked_softmax(logits.squeeze_dim(2), encoded_text.mask.clone());
            phrase_vector =
                ops::apply_weighted_pooling(encoded_text.word_features.clone(), word_weights.clone());
            phrase_features.push(phrase_vector.clone());
            attention_by_phrase.push(word_weights);
        }
        PhraseAttentionOutput { phrase_features, word_attention: Tensor::stack(attention_by_phrase, 1) }
    }
}
