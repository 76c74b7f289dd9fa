//! Encodes sentences with BERT and its WordPiece tokenizer.

use burn::prelude::*;
use drft_base::{Features, Tokens};
use drft_nn::file::NamedTensor;
use drft_nn::ops::copy_to_host;

use super::bert::{Bert, BertConfig};
use super::check_token_ids;
use super::tokenizer::WordPieceTokenizer;
use crate::Result;

/// BERT with its tokenizer.
pub(super) struct BertEncoder {
    config: BertConfig,
    tokenizer: WordPieceTokenizer,
    bert: Bert,
}

impl BertEncoder {
    /// Builds the encoder from `read_tensor`, and also returns its tensors. See [`Bert::load`].
    pub fn load(
        config: &BertConfig,
        tokenizer_json: &str,
        read_tensor: impl Fn(&str, &[usize]) -> Result<Tensor<1>>,
    ) -> Result<(Self, Vec<NamedTensor>)> {
        let tokenizer = WordPieceTokenizer::from_json(tokenizer_json)?;
        let (bert, tensors) = Bert::load(config, read_tensor)?;
        Ok((Self { config: config.clone(), tokenizer, bert }, tensors))
    }

    /// Returns the contextual embedding of each token of `sentence`, including `[CLS]` and `[SEP]`.
    pub fn compute_token_features(&self, sentence: &str) -> Result<Features> {
        let BertConfig { hidden_size, max_position_embeddings, vocab_size, .. } = self.config;
        let mut token_ids = vec![self.tokenizer.get_token_id("[CLS]")?];
        token_ids.extend(self.tokenizer.tokenize_word(sentence)?);
        token_ids.truncate(max_position_embeddings - 1);
        token_ids.push(self.tokenizer.get_token_id("[SEP]")?);
        check_token_ids(&token_ids, vocab_size)?;
        Ok(Features::new(copy_to_host(self.bert.forward(&token_ids)), hidden_size)?)
    }

    /// Encodes one sentence without batching, so that the result does not depend on other sentences.
    pub fn encode_words(&self, words: &[String]) -> Result<Tokens> {
        let BertConfig { hidden_size, max_position_embeddings, vocab_size, .. } = self.config;
        let unknown_token_id = self.tokenizer.get_token_id("[UNK]")?;
        let mut token_ids = vec![self.tokenizer.get_token_id("[CLS]")?];
        let mut tokens = Tokens::default();
        let mut word_token_ranges = Vec::new();
        for word in words {
            let mut word_token_ids = self.tokenizer.tokenize_word(word)?;
            if word_token_ids.is_empty() {
                word_token_ids.push(unknown_token_id);
            }
            if !tokens.cut_off.is_empty() || token_ids.len() + word_token_ids.len() >= max_position_embeddings
            {
                tokens.cut_off.push(word.clone());
                continue;
            }
            if word_token_ids.contains(&unknown_token_id) {
                tokens.unknown.push(word.clone());
            }
            tokens.words.push(word.clone());
            tokens.ids.push(word_token_ids[0]);
            word_token_ranges.push(token_ids.len()..token_ids.len() + word_token_ids.len());
            token_ids.extend(word_token_ids);
        }
        token_ids.push(self.tokenizer.get_token_id("[SEP]")?);
        check_token_ids(&token_ids, vocab_size)?;

        let embeddings = copy_to_host(self.bert.forward(&token_ids));
        for token_range in word_token_ranges {
            for channel_index in 0..hidden_size {
                let channel_sum: f32 = token_range
                    .clone()
                    .map(|token_index| embeddings[token_index * hidden_size + channel_index])
                    .sum();
                tokens.vectors.push(channel_sum / token_range.len() as f32);
            }
        }
        Ok(tokens)
    }
}
