//! CLIP's byte-pair tokenizer.

use std::collections::HashMap;

use drft_base::normalize_unicode;
use serde::Deserialize;

use crate::EncoderError;

const START_TOKEN: &str = "<|startoftext|>";
const END_TOKEN: &str = "<|endoftext|>";
/// The suffix of the last symbol of a word.
const END_OF_WORD_SUFFIX: &str = "</w>";
const CONTRACTIONS: [&str; 7] = ["'s", "'t", "'re", "'ve", "'m", "'ll", "'d"];
/// The number of bytes at which a word is truncated. Merging takes quadratic time.
const MAX_WORD_BYTES: usize = 1024;

/// The parts of a Hugging Face `tokenizer.json` that vary between CLIP models.
#[derive(Deserialize)]
struct TokenizerFile {
    model: BytePairModel,
}

#[derive(Deserialize)]
struct BytePairModel {
    vocab: HashMap<String, u32>,
    merges: Vec<MergeRule>,
}

/// Two symbols to merge. Older files separate them with a space.
#[derive(Deserialize)]
#[serde(untagged)]
enum MergeRule {
    Joined(String),
    Pair(String, String),
}

pub(super) struct BytePairTokenizer {
    ids_by_token: HashMap<String, u32>,
    /// The priority of each merge, keyed by its two symbols joined with a space. The lowest rank is merged first.
    ranks_by_pair: HashMap<String, usize>,
}

impl BytePairTokenizer {
    pub fn from_json(tokenizer_json: &str) -> Result<Self, EncoderError> {
        let TokenizerFile { model } = serde_json::from_str(tokenizer_json)
            .map_err(|error| EncoderError::InvalidTokenizer { cause: error.to_string() })?;
        let pairs = model.merges.into_iter().map(|merge_rule| match merge_rule {
            MergeRule::Joined(pair) => pair,
            MergeRule::Pair(left, right) => format!("{left} {right}"),
        });
        let tokenizer = Self { ids_by_token: model.vocab, ranks_by_pair: pairs.zip(0..).collect() };
        tokenizer.get_token_id(START_TOKEN)?;
        tokenizer.get_token_id(END_TOKEN)?;
        Ok(tokenizer)
    }

    /// Returns the ids of the start token, the tokens of `sentence` and the end token. The sentence is truncated so that
    /// there are at most `max_token_count` ids, which must be at least 2.
    pub fn tokenize_sentence(
        &self,
        sentence: &str,
        max_token_count: usize,
    ) -> Result<Vec<u32>, EncoderError> {
        // OpenAI's tokenizer replaces typographic quotation marks, through the ftfy library.
        let text =
            normalize_unicode(sentence).replace(['‘', '’'], "'").replace(['“', '”'], "\"").to_lowercase();
        let mut token_ids = vec![self.get_token_id(START_TOKEN)?];
        let mut remaining_text = text.trim_start();
        while !remaining_text.is_empty() && token_ids.len() < max_token_count {
            let (word, later_text) = remaining_text.split_at(count_first_word_bytes(remaining_text));
            for symbol in self.merge_symbols(word) {
                token_ids.push(self.get_token_id(&symbol)?);
            }
            remaining_text = later_text.trim_start();
        }
        token_ids.truncate(max_token_count - 1);
        token_ids.push(self.get_token_id(END_TOKEN)?);
        Ok(token_ids)
    }

    fn get_token_id(&self, token: &str) -> Result<u32, EncoderError> {
        self.ids_by_token
            .get(token)
            .copied()
            .ok_or_else(|| EncoderError::MissingToken { token: token.into() })
    }

    /// Splits `word` into one symbol per byte, and repeatedly merges the adjacent pair with the lowest rank.
    fn merge_symbols(&self, word: &str) -> Vec<String> {
        let mut symbols: Vec<String> =
            word.bytes().take(MAX_WORD_BYTES).map(|byte| String::from(map_byte_to_character(byte))).collect();
        if let Some(last_symbol) = symbols.last_mut() {
            last_symbol.push_str(END_OF_WORD_SUFFIX);
        }
        while let Some(left_index) = self.find_best_pair(&symbols) {
            let right_symbol = symbols.remove(left_index + 1);
            symbols[left_index].push_str(&right_symbol);
        }
        symbols
    }

    /// Returns the index of the first of the two adjacent `symbols` whose merge has the lowest rank.
    fn find_best_pair(&self, symbols: &[String]) -> Option<usize> {
        let ranked_indices = symbols.windows(2).enumerate().filter_map(|(left_index, pair)| {
            self.ranks_by_pair.get(&pair.join(" ")).map(|&rank| (rank, left_index))
        });
        ranked_indices.min().map(|(_, left_index)| left_index)
    }
}

/// Returns the length in bytes of the word at the start of `text`, which must not start with whitespace: a contraction,
/// one digit, a run of letters, or a run of other characters.
fn count_first_word_bytes(text: &str) -> usize {
    if let Some(contraction) = CONTRACTIONS.into_iter().find(|&contraction| text.starts_with(contraction)) {
        return contraction.len();
    }
    let Some(first_character) = text.chars().next() else { return 0 };
    if first_character.is_numeric() {
        return first_character.len_utf8();
    }
    let is_word_boundary = |character: char| {
        character.is_whitespace()
            || character.is_numeric()
            || character.is_alphabetic() != first_character.is_alphabetic()
    };
    text.find(is_word_boundary).unwrap_or(text.len())
}

/// Returns the printable character that represents `byte` in the vocabulary. The 68 bytes that are not printable in
/// Latin-1 are numbered consecutively from U+0100.
fn map_byte_to_character(byte: u8) -> char {
    let unprintable_index = match byte {
        0..=32 => byte,
        127..=160 => byte - 94,
        173 => 67,
        _ => return char::from(byte),
    };
    char::from_u32(0x100 + u32::from(unprintable_index)).unwrap_or(char::REPLACEMENT_CHARACTER)
}
