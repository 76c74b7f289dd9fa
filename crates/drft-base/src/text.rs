use std::collections::{BTreeSet, HashMap};

use rust_stemmers::{Algorithm, Stemmer};
use serde::{Deserialize, Serialize};
use unicode_normalization::UnicodeNormalization;
use unicode_segmentation::UnicodeSegmentation;

use crate::Preparation;

/// Returns `text` in Unicode Normalization Form C, so that canonically equivalent strings compare equal.
pub fn normalize_unicode(text: &str) -> String {
    if text.is_ascii() { text.into() } else { text.nfc().collect() }
}

/// Returns the key by which sentences are compared for equality: `sentence` in lowercase and in NFC,
/// trimmed, and with each run of whitespace replaced by one space.
pub fn normalize_query(sentence: &str) -> String {
    let lowercase_sentence = normalize_unicode(sentence).to_lowercase();
    normalize_unicode(&lowercase_sentence.split_whitespace().collect::<Vec<_>>().join(" "))
}

/// Splits `sentence` into words as LGI does: converts it to lowercase, removes punctuation and splits on
/// whitespace. Non-ASCII text is normalized to NFKC, and is also split at Unicode word boundaries.
pub fn words(sentence: &str) -> Vec<String> {
    let mut normalized_sentence = sentence.nfkc().collect::<String>().to_lowercase();
    normalized_sentence.retain(|character| !is_punctuation(character));
    normalized_sentence.split_whitespace().flat_map(str::split_word_bounds).map(str::to_owned).collect()
}

fn is_punctuation(character: char) -> bool {
    character.is_ascii_punctuation() || matches!(character, '¡' | '«' | '»' | '¿' | '‐'..='‧' | '、'..='】')
}

/// Returns the Snowball stem of the English `word`.
pub fn stem_word(word: &str) -> String {
    Stemmer::create(Algorithm::English).stem(word).into()
}

/// Returns the vocabulary key of `word`: its stem if `preparation.should_stem` is set, otherwise `word` itself.
fn to_vocabulary_key(word: &str, preparation: &Preparation) -> String {
    if preparation.should_stem { stem_word(word) } else { word.into() }
}

/// A map from words or stems to token ids. Ids 0 to 3 are the padding, unknown, start and end tokens.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Vec<String>", into = "Vec<String>")]
pub struct Vocabulary {
    words: Vec<String>,
    ids_by_word: HashMap<String, u32>,
}

/// A tokenized sentence.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Tokens {
    /// The words, after truncation to the maximum length.
    pub words: Vec<String>,
    /// The token id of each word.
    pub ids: Vec<u32>,
    /// The row-major word embeddings from a pretrained encoder. Empty if the model has no such encoder.
    pub vectors: Vec<f32>,
    /// The out-of-vocabulary words.
    pub unknown: Vec<String>,
    /// The words that truncation removed.
    pub cut_off: Vec<String>,
}

impl Vocabulary {
    /// The id of every out-of-vocabulary word.
    pub const UNKNOWN_TOKEN_ID: u32 = 1;
    /// The number of special token ids, which precede the word ids.
    pub const RESERVED_ID_COUNT: usize = 4;

    /// Appends the new words of `sentences` in sorted order. The token ids of existing words are unchanged.
    pub fn extended<'a>(
        self,
        sentences: impl IntoIterator<Item = &'a str>,
        preparation: &Preparation,
    ) -> Self {
        let Self { words: mut vocabulary_words, ids_by_word } = self;
        let vocabulary_keys =
            sentences.into_iter().flat_map(words).map(|word| to_vocabulary_key(&word, preparation));
        vocabulary_words
            .extend(vocabulary_keys.filter(|key| !ids_by_word.contains_key(key)).collect::<BTreeSet<_>>());
        vocabulary_words.into()
    }

    /// Returns the words, ordered by id.
    pub fn words(&self) -> &[String] {
        &self.words
    }

    /// Returns the number of ids, including the reserved ids.
    pub fn count_token_ids(&self) -> usize {
        Self::RESERVED_ID_COUNT + self.words.len()
    }

    /// Tokenizes `sentence`, truncating it to `preparation.max_word_count` words.
    pub fn tokenize_sentence(&self, sentence: &str, preparation: &Preparation) -> Tokens {
        let mut words = words(sentence);
        let truncated_words = words.split_off(preparation.max_word_count.min(words.len()));
        let get_token_id = |word: &String| {
            self.ids_by_word
                .get(&to_vocabulary_key(word, preparation))
                .copied()
                .unwrap_or(Self::UNKNOWN_TOKEN_ID)
        };
        let token_ids: Vec<_> = words.iter().map(get_token_id).collect();
        let unknown_entries =
            words.iter().zip(&token_ids).filter(|&(_, &token_id)| token_id == Self::UNKNOWN_TOKEN_ID);
        let unknown_words = unknown_entries.map(|(word, _)| word.clone()).collect();
        Tokens {
            words,
            ids: token_ids,
            unknown: unknown_words,
            cut_off: truncated_words,
            vectors: Vec::new(),
        }
    }
}

impl From<Vec<String>> for Vocabulary {
    fn from(words: Vec<String>) -> Self {
        let ids_by_word = words.iter().cloned().zip(Self::RESERVED_ID_COUNT as u32..).collect();
        Self { words, ids_by_word }
    }
}

impl From<Vocabulary> for Vec<String> {
    fn from(vocabulary: Vocabulary) -> Self {
        vocabulary.words
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn query_key_ignores_case_whitespace_and_unicode_form() {
        assert_eq!(normalize_query("  In the\tCAFE\u{301} "), "in the caf\u{e9}");
        assert_ne!(normalize_query("cafe"), normalize_query("caf\u{e9}"));
    }

    #[test]
    fn punctuation_is_removed_without_splitting_words() {
        assert_eq!(words(" Person's  CAFÉ,\tdoor.\n"), ["persons", "café", "door"]);
    }

    #[test]
    fn unicode_text_is_normalized_and_segmented() {
        assert_eq!(words("¿A person’s “cafe\u{301}” ２nd…"), words("a person's café 2nd"));
        assert_eq!(words("打开门。"), ["打", "开", "门"]);
    }

    #[test]
    fn unknown_and_truncated_words_are_reported() {
        let preparation = Preparation { max_word_count: 3, ..Preparation::default() };
        let vocabulary = Vocabulary::default().extended(["the door", "a door"], &preparation);
        let tokens = vocabulary.tokenize_sentence("A red door, the end", &preparation);
        assert_eq!(tokens.ids, [4, Vocabulary::UNKNOWN_TOKEN_ID, 5]);
        assert_eq!(tokens.unknown, ["red"]);
        assert_eq!(tokens.cut_off, ["the", "end"]);
    }

    #[test]
    fn stemming_matches_inflections_and_reports_unknown_words_unstemmed() {
        let tokenize_inflected_words = |should_stem| {
            let preparation = Preparation { should_stem, ..Preparation::default() };
            let vocabulary = Vocabulary::default().extended(["opens doors 门"], &preparation);
            vocabulary.tokenize_sentence("opening opened door closing 门", &preparation)
        };
        assert_eq!(tokenize_inflected_words(true).ids, [5, 5, 4, Vocabulary::UNKNOWN_TOKEN_ID, 6]);
        assert_eq!(tokenize_inflected_words(true).unknown, ["closing"]);
        assert_eq!(tokenize_inflected_words(false).unknown, ["opening", "opened", "door", "closing"]);
    }

    #[test]
    fn extension_preserves_existing_ids() {
        let preparation = &Preparation::default();
        let vocabulary =
            Vocabulary::default().extended(["m z"], preparation).extended(["z b a"], preparation);
        assert_eq!(vocabulary.words(), ["m", "z", "a", "b"]);
    }
}
