//! Prunes a SentencePiece BPE tokenizer to the tokens that can occur in given texts.
//!
//! Building SigLIP 2's complete tokenizer of 256,000 tokens takes longer than running the text tower.
//! A pruned tokenizer avoids that cost, and produces the same tokens for those texts.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value, json};

/// An upper bound on the number of characters in a token.
pub(super) const MAX_TOKEN_CHAR_COUNT: usize = 48;

/// The fields of a `tokenizer.json` that BPE tokenization needs.
#[derive(Deserialize)]
pub(super) struct BpeDefinition {
    added_tokens: Vec<Map<String, Value>>,
    normalizer: Value,
    pre_tokenizer: Value,
    model: BpeModel,
}

#[derive(Deserialize)]
struct BpeModel {
    unk_token: String,
    fuse_unk: bool,
    byte_fallback: bool,
    /// Each token, with its id.
    vocab: StringTable,
    /// The result of each merge in priority order, with the byte length of its left operand.
    merges: StringTable,
}

/// A pruned tokenizer's definition.
pub(super) struct PrunedDefinition {
    /// The content of a `tokenizer.json`.
    pub json: String,
    /// The id in the complete vocabulary of each token of the pruned vocabulary.
    pub original_ids: Vec<u32>,
}

/// A list of strings, each with an integer value. One buffer holds all strings, which avoids an allocation for each.
#[derive(Default)]
struct StringTable {
    buffer: String,
    entries: Vec<StringTableEntry>,
}

struct StringTableEntry {
    end_offset: usize,
    value: u32,
}

impl StringTable {
    /// Appends the concatenation of `substrings`, with `value`.
    fn push_entry(&mut self, substrings: &[&str], value: u32) {
        self.buffer.extend(substrings.iter().copied());
        self.entries.push(StringTableEntry { end_offset: self.buffer.len(), value });
    }

    fn iter(&self) -> impl Iterator<Item = (&str, u32)> {
        let mut start_offset = 0;
        self.entries.iter().map(move |entry| {
            let entry_text = &self.buffer[start_offset..entry.end_offset];
            start_offset = entry.end_offset;
            (entry_text, entry.value)
        })
    }
}

/// A JSON string that is copied only if it contains an escape sequence.
#[derive(Deserialize)]
struct BorrowedString<'a>(#[serde(borrow)] Cow<'a, str>);

struct StringTableVisitor;

impl<'de> Visitor<'de> for StringTableVisitor {
    type Value = StringTable;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a map from tokens to ids, or a list of token pairs")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut vocabulary: A) -> Result<StringTable, A::Error> {
        let mut table = StringTable::default();
        while let Some((BorrowedString(token), token_id)) =
            vocabulary.next_entry::<BorrowedString<'de>, u32>()?
        {
            table.push_entry(&[&*token], token_id);
        }
        Ok(table)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut merges: A) -> Result<StringTable, A::Error> {
        let mut table = StringTable::default();
        while let Some([BorrowedString(left), BorrowedString(right)]) =
            merges.next_element::<[BorrowedString<'de>; 2]>()?
        {
            table.push_entry(&[&*left, &*right], left.len() as u32);
        }
        Ok(table)
    }
}

impl<'de> Deserialize<'de> for StringTable {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(StringTableVisitor)
    }
}

/// The substrings of the input texts, up to `MAX_TOKEN_CHAR_COUNT` characters long.
struct SubstringSet<'a> {
    substrings: HashSet<&'a str>,
    /// Whether each byte value occurs in the texts. It rejects most tokens without hashing them.
    has_byte: [bool; 256],
}

impl<'a> SubstringSet<'a> {
    fn new(texts: &'a [String]) -> Self {
        let mut substrings = HashSet::new();
        let mut has_byte = [false; 256];
        for text in texts {
            for byte in text.bytes() {
                has_byte[usize::from(byte)] = true;
            }
            for (substring_offset, _) in text.char_indices() {
                let suffix = &text[substring_offset..];
                for (character_offset, character) in suffix.char_indices().take(MAX_TOKEN_CHAR_COUNT) {
                    substrings.insert(&suffix[..character_offset + character.len_utf8()]);
                }
            }
        }
        Self { substrings, has_byte }
    }

    fn contains(&self, token: &str) -> bool {
        token.bytes().all(|byte| self.has_byte[usize::from(byte)]) && self.substrings.contains(token)
    }
}

impl BpeDefinition {
    /// Returns a definition with only the special tokens, the byte tokens, and the substrings of `texts`.
    pub fn prune_vocabulary(&self, texts: &[&str]) -> PrunedDefinition {
        let normalized_texts: Vec<String> = texts.iter().map(|text| text.replace(' ', "▁")).collect();
        let substrings = SubstringSet::new(&normalized_texts);

        let mut vocabulary: HashMap<&str, usize> = HashMap::new();
        let mut original_ids = Vec::new();
        for (token, token_id) in self.model.vocab.iter() {
            let is_special = token.starts_with('<') && token.ends_with('>');
            if token.len() == 1 || is_special || substrings.contains(token) {
                vocabulary.insert(token, original_ids.len());
                original_ids.push(token_id);
            }
        }
        let merges: Vec<(&str, &str)> = self
            .model
            .merges
            .iter()
            .filter(|&(merged_token, _)| substrings.contains(merged_token))
            .filter_map(|(merged_token, left_length)| merged_token.split_at_checked(left_length as usize))
            .collect();
        let renumber_token = |token: &Map<String, Value>| {
            let token_id = *vocabulary.get(token.get("content")?.as_str()?)?;
            let mut token = token.clone();
            token.insert("id".into(), json!(token_id));
            Some(token)
        };
        let added_tokens: Vec<_> = self.added_tokens.iter().filter_map(renumber_token).collect();
        let model = json!({
            "type": "BPE",
            "unk_token": self.model.unk_token,
            "fuse_unk": self.model.fuse_unk,
            "byte_fallback": self.model.byte_fallback,
            "vocab": vocabulary,
            "merges": merges,
        });
        let definition = json!({
            "version": "1.0",
            "added_tokens": added_tokens,
            "normalizer": self.normalizer,
            "pre_tokenizer": self.pre_tokenizer,
            "model": model,
        });
        PrunedDefinition { json: definition.to_string(), original_ids }
    }
}
