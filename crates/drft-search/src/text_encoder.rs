//! SigLIP's text tower, with caches.

use std::sync::OnceLock;

use drft_core::Device;
use drft_index::TrackStore;
use drft_video::siglip::{EmbeddedText, Siglip, TextTower};
use indexmap::IndexSet;
use quick_cache::sync::Cache;
use serde::{Deserialize, Serialize};

use crate::background::Background;
use crate::error::{Error, Result};

/// Generic captions, one per line. Their embeddings estimate the components that sentences share.
const BACKGROUND_CAPTIONS: &str = include_str!("background_captions.txt");
const SENTENCE_CACHE_CAPACITY: usize = 256;

/// The maximum number of words in a query that is embedded as a prompt.
const MAX_PROMPTED_WORD_COUNT: usize = 3;

/// The embeddings of one query.
#[derive(Serialize, Deserialize)]
pub struct QueryEmbedding {
    /// The embedding of the query's [prompt](create_prompt), which is compared with frames.
    pub prompt_embedding: Vec<f32>,
    /// The embedding of the query itself, which a fine-tuned model compares with its labels. Empty if not requested.
    pub sentence_embedding: Vec<f32>,
    /// The words that exceed the model's token limit.
    pub truncated_words: Vec<String>,
}

/// Returns the text that is embedded for `sentence`. SigLIP was trained on captions, so keywords are made into one.
fn create_prompt(sentence: &str) -> String {
    if sentence.is_ascii() && sentence.split_whitespace().count() <= MAX_PROMPTED_WORD_COUNT {
        format!("a photo of {}", sentence.trim())
    } else {
        sentence.into()
    }
}

pub struct TextEncoder {
    text_tower: TextTower,
    /// Whether short queries are embedded as [prompts](create_prompt), whose gain is measured only for the default checkpoint.
    uses_prompts: bool,
    /// Persists the embeddings of the background captions between runs.
    track_store: TrackStore,
    background: OnceLock<Background>,
    /// Embeddings by sentence. The web interface repeats a query to request more moments and each video's timeline.
    sentence_cache: Cache<String, EmbeddedText>,
}

impl TextEncoder {
    pub fn load(siglip: &Siglip, uses_prompts: bool, track_store: TrackStore) -> Result<Self> {
        Ok(Self {
            // A CPU embeds a query in less time than a GPU needs to compile its kernels.
            text_tower: siglip.load_text_tower(&Device::flex())?,
            uses_prompts,
            track_store,
            background: OnceLock::new(),
            sentence_cache: Cache::new(SENTENCE_CACHE_CAPACITY),
        })
    }

    pub fn get_or_compute_background(&self) -> Result<&Background> {
        if let Some(background) = self.background.get() {
            return Ok(background);
        }
        let captions: Vec<_> = BACKGROUND_CAPTIONS.lines().collect();
        let caption_embeddings =
            self.track_store.get_or_compute(&format!("background {captions:?}"), || {
                let embedded_captions = self.text_tower.embed_sentences(&captions)?;
                Ok::<Vec<_>, Error>(embedded_captions.into_iter().map(|caption| caption.vector).collect())
            })?;
        Ok(self.background.get_or_init(|| Background::from_captions(&caption_embeddings)))
    }

    /// Embeds the prompt of each of `sentences`, and also the sentence itself if `should_embed_sentences`.
    pub fn embed_queries(
        &self,
        sentences: &[&str],
        should_embed_sentences: bool,
    ) -> Result<Vec<QueryEmbedding>> {
        let prompts: Vec<_> = sentences
            .iter()
            .map(|&sentence| if self.uses_prompts { create_prompt(sentence) } else { sentence.into() })
            .collect();
        let mut texts: IndexSet<_> = prompts.iter().map(String::as_str).collect();
        texts.extend(sentences.iter().filter(|_| should_embed_sentences));
        // A batch is faster than single texts, but a single query is likely to be repeated.
        let embedded_texts = if sentences.len() == 1 {
            texts.iter().map(|text| self.get_or_embed_text(text)).collect::<Result<_>>()?
        } else {
            self.text_tower.embed_sentences(&Vec::from_iter(texts.iter().copied()))?
        };
        let get_embedded_text = |text: &str| Some(&embedded_texts[texts.get_index_of(text)?]);
        let create_query_embedding = |(sentence, prompt): (&&str, &String)| {
            let embedded_prompt = get_embedded_text(prompt).expect("texts contains every prompt");
            let embedded_sentence = get_embedded_text(sentence).filter(|_| should_embed_sentences);
            QueryEmbedding {
                prompt_embedding: embedded_prompt.vector.clone(),
                sentence_embedding: embedded_sentence.map(|text| text.vector.clone()).unwrap_or_default(),
                truncated_words: embedded_prompt.truncated_words.clone(),
            }
        };
        Ok(sentences.iter().zip(&prompts).map(create_query_embedding).collect())
    }

    fn get_or_embed_text(&self, text: &str) -> Result<EmbeddedText> {
        self.sentence_cache
            .get_or_insert_with(text, || Ok(self.text_tower.embed_sentences(&[text])?.swap_remove(0)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_short_ascii_queries_become_prompts() {
        assert_eq!(create_prompt(" a red car "), "a photo of a red car");
        for sentence in ["a red car drives past", "男性が歌っている"] {
            assert_eq!(create_prompt(sentence), sentence);
        }
    }
}
