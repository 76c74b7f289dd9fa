//! Converts sentences to fixed-length sequences of token ids.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use serde::Deserialize;
use tokenizers::{EncodeOptions, Tokenizer};
use unicode_normalization::UnicodeNormalization;

use super::config::read_json;
use super::pruning::{BpeDefinition, MAX_TOKEN_CHAR_COUNT};
use crate::error::{Error, Result, SiglipError};

/// The maximum length of a character in UTF-8.
const MAX_CHAR_BYTE_COUNT: usize = 4;

/// A checkpoint's tokenizer. It reads and parses `tokenizer.json` once, on first use.
pub(super) struct SiglipTokenizer {
    tokenizer_path: PathBuf,
    special_tokens: SpecialTokens,
    parsed_tokenizer: Mutex<Option<ParsedTokenizer>>,
}

#[derive(Deserialize)]
struct SpecialTokens {
    eos_token: String,
    pad_token: String,
}

/// The cached result of parsing `tokenizer.json`.
#[derive(Clone)]
enum ParsedTokenizer {
    /// SigLIP 2's large BPE model, which is pruned for each batch of sentences.
    Bpe(Arc<BpeDefinition>),
    /// A non-BPE model that is used without pruning, such as the Unigram model of SigLIP 1.
    Unpruned(Arc<Tokenizer>),
}

/// A tokenizer that is valid for one batch of sentences.
struct BatchTokenizer {
    tokenizer: Arc<Tokenizer>,
    /// If `tokenizer` is pruned, the model's id for each of its ids.
    original_ids: Option<Vec<u32>>,
}

pub(super) struct TokenizedSentence {
    /// The sentence's tokens, the end-of-sequence token, and padding.
    pub token_ids: Vec<u32>,
    /// The words that exceed the token limit.
    pub truncated_words: Vec<String>,
}

impl SiglipTokenizer {
    pub fn open(checkpoint_directory: &Path) -> Result<Self> {
        let special_tokens = read_json(&checkpoint_directory.join("tokenizer_config.json"))?;
        let tokenizer_path = checkpoint_directory.join("tokenizer.json");
        // A missing file is reported by `open`, rather than by the first `tokenize_sentences` call.
        File::open(&tokenizer_path).map_err(Error::create_io_mapper(&tokenizer_path))?;
        Ok(Self { tokenizer_path, special_tokens, parsed_tokenizer: Mutex::new(None) })
    }

    /// Normalizes and tokenizes each of `sentences` to exactly `token_count` ids, all below `vocab_size`.
    pub fn tokenize_sentences(
        &self,
        sentences: &[impl AsRef<str>],
        token_count: usize,
        vocab_size: usize,
    ) -> Result<Vec<TokenizedSentence>> {
        let sentences: Vec<String> =
            sentences.iter().map(|sentence| normalize_sentence(sentence.as_ref())).collect();
        let parsed_tokenizer = self.get_or_parse_tokenizer()?;
        self.tokenize_normalized_sentences(&parsed_tokenizer, &sentences, token_count, vocab_size)
            .map_err(|cause| cause.with_path(&self.tokenizer_path))
    }

    fn get_or_parse_tokenizer(&self) -> Result<ParsedTokenizer> {
        let mut cache_guard = self.parsed_tokenizer.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(parsed_tokenizer) = cache_guard.as_ref() {
            return Ok(parsed_tokenizer.clone());
        }
        let tokenizer_json = fs::read_to_string(&self.tokenizer_path)
            .map_err(Error::create_io_mapper(&self.tokenizer_path))?;
        let parsed_tokenizer = match serde_json::from_str::<BpeDefinition>(&tokenizer_json) {
            Ok(definition) => ParsedTokenizer::Bpe(Arc::new(definition)),
            Err(_) => ParsedTokenizer::Unpruned(
                build_tokenizer(&tokenizer_json).map_err(|cause| cause.with_path(&self.tokenizer_path))?,
            ),
        };
        *cache_guard = Some(parsed_tokenizer.clone());
        Ok(parsed_tokenizer)
    }

    fn tokenize_normalized_sentences(
        &self,
        parsed_tokenizer: &ParsedTokenizer,
        sentences: &[String],
        token_count: usize,
        vocab_size: usize,
    ) -> Result<Vec<TokenizedSentence>, SiglipError> {
        // Text beyond `max_byte_count` cannot fit in `token_count` tokens, so it is not tokenized.
        let max_byte_count = MAX_CHAR_BYTE_COUNT * MAX_TOKEN_CHAR_COUNT * token_count;
        let prefixes: Vec<&str> = sentences
            .iter()
            .map(|sentence| &sentence[..sentence.floor_char_boundary(max_byte_count)])
            .collect();
        let tokenizer = BatchTokenizer::new(parsed_tokenizer, &prefixes)?;
        let eos_id = tokenizer.get_token_id(&self.special_tokens.eos_token)?;
        let padding_id = tokenizer.get_token_id(&self.special_tokens.pad_token)?;
        let max_text_token_count = token_count - 1;

        let mut tokenized_sentences = Vec::new();
        for (sentence, prefix) in sentences.iter().zip(prefixes) {
            let mut token_ids = tokenizer.tokenize_text(prefix)?;
            let encoded_byte_count = if token_ids.len() <= max_text_token_count {
                prefix.len()
            } else {
                tokenizer.find_truncation_offset(prefix, max_text_token_count)
            };
            token_ids.truncate(max_text_token_count);
            token_ids.push(eos_id);
            token_ids.resize(token_count, padding_id);
            if let Some(&token_id) = token_ids.iter().find(|&&token_id| token_id as usize >= vocab_size) {
                return Err(SiglipError::TokenIdOutOfRange { token_id, vocab_size });
            }
            let truncated_words =
                sentence[encoded_byte_count..].split_whitespace().map(String::from).collect();
            tokenized_sentences.push(TokenizedSentence { token_ids, truncated_words });
        }
        Ok(tokenized_sentences)
    }
}

/// Converts `sentence` to lowercase NFC, with single spaces between words.
fn normalize_sentence(sentence: &str) -> String {
    sentence.to_lowercase().split_whitespace().collect::<Vec<_>>().join(" ").nfc().collect()
}

fn build_tokenizer(tokenizer_json: &str) -> Result<Arc<Tokenizer>, SiglipError> {
    tokenizers::from_str(tokenizer_json)
        .map(Arc::new)
        .map_err(|error| SiglipError::TokenizerFailed { message: error.to_string() })
}

impl BatchTokenizer {
    fn new(parsed_tokenizer: &ParsedTokenizer, texts: &[&str]) -> Result<Self, SiglipError> {
        match parsed_tokenizer {
            ParsedTokenizer::Bpe(definition) => {
                let pruned_definition = definition.prune_vocabulary(texts);
                Ok(Self {
                    tokenizer: build_tokenizer(&pruned_definition.json)?,
                    original_ids: Some(pruned_definition.original_ids),
                })
            }
            ParsedTokenizer::Unpruned(tokenizer) => {
                Ok(Self { tokenizer: tokenizer.clone(), original_ids: None })
            }
        }
    }

    fn get_original_id(&self, token_id: u32) -> u32 {
        self.original_ids.as_ref().map_or(token_id, |original_ids| original_ids[token_id as usize])
    }

    fn get_token_id(&self, token: &str) -> Result<u32, SiglipError> {
        let token_id = self
            .tokenizer
            .token_to_id(token)
            .ok_or_else(|| SiglipError::MissingToken { token: token.into() })?;
        Ok(self.get_original_id(token_id))
    }

    fn tokenize_text(&self, text: &str) -> Result<Vec<u32>, SiglipError> {
        let options = EncodeOptions::no_specials().without_padding().without_truncation();
        let encodings = self
            .tokenizer
            .encode(text, &options)
            .wait()
            .map_err(|error| SiglipError::TokenizerFailed { message: error.to_string() })?;
        Ok(encodings
            .iter()
            .flat_map(|encoding| encoding.ids())
            .map(|&token_id| self.get_original_id(token_id))
            .collect())
    }

    /// Returns the byte length of the longest prefix of `text` that has at most `max_token_count` tokens. The prefix
    /// ends at a word boundary if it contains a space.
    fn find_truncation_offset(&self, text: &str, max_token_count: usize) -> usize {
        let character_offsets: Vec<usize> = text.char_indices().map(|(offset, _)| offset).collect();
        let valid_prefix_count = character_offsets.partition_point(|&end_offset| {
            self.tokenize_text(&text[..end_offset]).is_ok_and(|token_ids| token_ids.len() <= max_token_count)
        });
        let end_offset = character_offsets[valid_prefix_count.saturating_sub(1)];
        if text[end_offset..].starts_with(' ') {
            end_offset
        } else {
            text[..end_offset].rfind(' ').unwrap_or(end_offset)
        }
    }
}
