//! A frozen, pretrained sentence encoder. It replaces learned word embeddings, so that a model can encode
//! words that were not in its training set.

mod bert;
mod bert_encoder;
mod byte_pair;
mod clip;
mod config;
mod layer_builder;
mod tokenizer;

use std::collections::HashMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use burn::prelude::*;
use drft_base::{Features, Tokens};
use drft_nn::FileError;
use drft_nn::file::{Checkpoint, NamedTensor, TensorFile};
use serde::{Deserialize, Serialize};

pub use self::bert::BertConfig;
use self::bert_encoder::BertEncoder;
use self::byte_pair::BytePairTokenizer;
use self::clip::ClipEncoder;
pub use self::clip::ClipTextConfig;
pub use self::config::EncoderConfig;
use self::tokenizer::WordPieceTokenizer;
use crate::word_features::convert_features_to_tokens;
use crate::{EncoderError, Error, Result};

const CONFIG_FILE_NAME: &str = "config.json";
const TOKENIZER_FILE_NAME: &str = "tokenizer.json";
const WEIGHTS_FILE_NAME: &str = "model.safetensors";
/// The alternative to `WEIGHTS_FILE_NAME`. OpenAI's CLIP repositories have only this file.
const PYTORCH_WEIGHTS_FILE_NAME: &str = "pytorch_model.bin";
/// The capacity of the embedding cache, in f32 values. Training encodes the same sentences in every epoch.
const MAX_CACHED_VALUE_COUNT: usize = 32 << 20;

/// The description of a sentence encoder in a model file, which also stores the encoder's weights.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EncoderCard {
    /// The encoder's `config.json`.
    pub config: EncoderConfig,
    /// The text of the encoder's `tokenizer.json`.
    pub tokenizer: String,
}

/// A BERT model, such as sentence-transformers/all-MiniLM-L6-v2, or the text transformer of a CLIP model, such as
/// openai/clip-vit-base-patch32, with its tokenizer.
pub struct SentenceEncoder {
    pub(crate) card: EncoderCard,
    /// The weights, with the names and in the order of a model file.
    pub(crate) tensors: Vec<NamedTensor>,
    architecture: Architecture,
    cache: Mutex<EmbeddingCache>,
}

enum Architecture {
    Bert(Box<BertEncoder>),
    Clip(Box<ClipEncoder>),
}

#[derive(Default)]
struct EmbeddingCache {
    tokens_by_sentence: HashMap<Vec<String>, Tokens>,
    features_by_sentence: HashMap<String, Features>,
    value_count: usize,
}

impl SentenceEncoder {
    /// The names of the files that [`load`](Self::load) reads.
    pub const FILE_NAMES: [&str; 3] = [CONFIG_FILE_NAME, TOKENIZER_FILE_NAME, WEIGHTS_FILE_NAME];
    /// The names of the files that [`read_card`](Self::read_card) reads.
    pub const CARD_FILE_NAMES: [&str; 2] = [CONFIG_FILE_NAME, TOKENIZER_FILE_NAME];

    /// Reads and validates the configuration and tokenizer in `encoder_directory`. The weights are not required.
    pub fn read_card(encoder_directory: &Path) -> Result<EncoderCard> {
        let read_file =
            |path: &Path| std::fs::read_to_string(path).map_err(|error| FileError::Io(error).with_path(path));
        let config_path = encoder_directory.join(CONFIG_FILE_NAME);
        let config = EncoderConfig::from_hugging_face_json(&read_file(&config_path)?).map_err(|error| {
            FileError::MalformedContent(format!("not a BERT or CLIP model's configuration: {error}"))
                .with_path(&config_path)
        })?;
        config.validate()?;
        let tokenizer_json = read_file(&encoder_directory.join(TOKENIZER_FILE_NAME))?;
        match config {
            EncoderConfig::Bert(_) => {
                let tokenizer = WordPieceTokenizer::from_json(&tokenizer_json)?;
                tokenizer.get_token_id("[CLS]")?;
                tokenizer.get_token_id("[SEP]")?;
            }
            EncoderConfig::Clip(_) => {
                BytePairTokenizer::from_json(&tokenizer_json)?;
            }
        }
        Ok(EncoderCard { config, tokenizer: tokenizer_json })
    }

    /// Loads an encoder from `encoder_directory`, which has the layout of a Hugging Face repository.
    ///
    /// With the `lgi` feature, which includes the PyTorch reader, `pytorch_model.bin` may replace `model.safetensors`.
    pub fn load(encoder_directory: &Path, device: &Device) -> Result<Self> {
        let card = Self::read_card(encoder_directory)?;
        let checkpoint = open_weights(encoder_directory)?;
        let is_clip = matches!(card.config, EncoderConfig::Clip(_));
        Self::new(card, device, |tensor_name, dims, device| {
            if is_clip {
                clip::read_hugging_face_tensor(checkpoint.as_ref(), tensor_name, dims, device)
            } else {
                bert::read_hugging_face_tensor(checkpoint.as_ref(), tensor_name, dims, device)
            }
        })
    }

    /// Loads an encoder from a remote repository. `fetch_files` receives file names, and returns a local directory that
    /// contains those files.
    ///
    /// An unsupported model is rejected before its weights are fetched.
    pub fn fetch<E: From<Error>>(
        mut fetch_files: impl FnMut(&[&str]) -> Result<PathBuf, E>,
        device: &Device,
    ) -> Result<Self, E> {
        const PYTORCH_FILE_NAMES: [&str; 3] =
            [CONFIG_FILE_NAME, TOKENIZER_FILE_NAME, PYTORCH_WEIGHTS_FILE_NAME];
        let card_directory = fetch_files(&Self::CARD_FILE_NAMES)?;
        let encoder_directory = match Self::read_card(&card_directory)?.config {
            EncoderConfig::Bert(_) => fetch_files(&Self::FILE_NAMES)?,
            EncoderConfig::Clip(_) if has_only_pytorch_weights(&card_directory) => {
                fetch_files(&PYTORCH_FILE_NAMES)?
            }
            EncoderConfig::Clip(_) => {
                fetch_files(&Self::FILE_NAMES).or_else(|_| fetch_files(&PYTORCH_FILE_NAMES))?
            }
        };
        Ok(Self::load(&encoder_directory, device)?)
    }

    /// Builds an encoder from `read_tensor`, which receives a tensor's name and shape in a drft model file.
    pub(crate) fn new(
        card: EncoderCard,
        device: &Device,
        read_tensor: impl Fn(&str, &[usize], &Device) -> Result<Tensor<1>>,
    ) -> Result<Self> {
        let device = device.clone().without_autodiff();
        let read_device_tensor = |tensor_name: &str, dims: &[usize]| read_tensor(tensor_name, dims, &device);
        let (architecture, tensors) = match &card.config {
            EncoderConfig::Bert(config) => {
                let (encoder, tensors) = BertEncoder::load(config, &card.tokenizer, read_device_tensor)?;
                (Architecture::Bert(Box::new(encoder)), tensors)
            }
            EncoderConfig::Clip(config) => {
                let (encoder, tensors) = ClipEncoder::load(config, &card.tokenizer, read_device_tensor)?;
                (Architecture::Clip(Box::new(encoder)), tensors)
            }
        };
        Ok(Self { card, tensors, architecture, cache: Mutex::default() })
    }

    /// Encodes `sentence` as at most `max_word_count` vectors.
    ///
    /// With BERT, each of the first words has the mean of the contextual embeddings of its tokens. With CLIP, the
    /// vectors are the [token features](Self::compute_token_features), and truncation retains the last one.
    pub fn encode_sentence(&self, sentence: &str, max_word_count: usize) -> Result<Tokens> {
        let mut words = drft_base::words(sentence);
        let bert_encoder = match &self.architecture {
            Architecture::Bert(bert_encoder) => bert_encoder,
            Architecture::Clip(_) if words.is_empty() => return Ok(Tokens::default()),
            Architecture::Clip(_) => {
                let features = self.compute_token_features(sentence)?;
                return Ok(convert_features_to_tokens(sentence, &features, max_word_count));
            }
        };
        let truncated_words = words.split_off(max_word_count.min(words.len()));
        let cached_tokens = self.lock_cache().tokens_by_sentence.get(&words).cloned();
        let mut tokens = match cached_tokens {
            Some(tokens) => tokens,
            None => bert_encoder.encode_words(&words)?,
        };
        let mut cache = self.lock_cache();
        let has_capacity = cache.value_count + tokens.vectors.len() <= MAX_CACHED_VALUE_COUNT;
        if has_capacity && cache.tokens_by_sentence.insert(words, tokens.clone()).is_none() {
            cache.value_count += tokens.vectors.len();
        }
        tokens.cut_off.extend(truncated_words);
        Ok(tokens)
    }

    /// Returns the contextual embedding of each token of `sentence`, including the start and end tokens. This is the
    /// `last_hidden_state` of published word features. A sentence is truncated to the encoder's context length.
    pub fn compute_token_features(&self, sentence: &str) -> Result<Features> {
        let cached_features = self.lock_cache().features_by_sentence.get(sentence).cloned();
        if let Some(features) = cached_features {
            return Ok(features);
        }
        let features = match &self.architecture {
            Architecture::Bert(encoder) => encoder.compute_token_features(sentence)?,
            Architecture::Clip(encoder) => encoder.compute_token_features(sentence)?,
        };
        let mut cache = self.lock_cache();
        let has_capacity = cache.value_count + features.values().len() <= MAX_CACHED_VALUE_COUNT;
        if has_capacity && cache.features_by_sentence.insert(sentence.into(), features.clone()).is_none() {
            cache.value_count += features.values().len();
        }
        Ok(features)
    }

    fn lock_cache(&self) -> MutexGuard<'_, EmbeddingCache> {
        self.cache.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Debug for SentenceEncoder {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.card.config.fmt(formatter)
    }
}

fn has_only_pytorch_weights(encoder_directory: &Path) -> bool {
    !encoder_directory.join(WEIGHTS_FILE_NAME).exists()
        && encoder_directory.join(PYTORCH_WEIGHTS_FILE_NAME).exists()
}

fn open_weights(encoder_directory: &Path) -> Result<Box<dyn Checkpoint>> {
    #[cfg(feature = "lgi")]
    if has_only_pytorch_weights(encoder_directory) {
        return Ok(drft_nn::file::open_checkpoint(&encoder_directory.join(PYTORCH_WEIGHTS_FILE_NAME))?);
    }
    Ok(Box::new(TensorFile::open_without_header(&encoder_directory.join(WEIGHTS_FILE_NAME))?))
}

/// Returns an error if one of `token_ids` has no row in an embedding table of `vocab_size` rows.
fn check_token_ids(token_ids: &[u32], vocab_size: usize) -> Result<()> {
    match token_ids.iter().find(|&&token_id| token_id as usize >= vocab_size) {
        Some(&token_id) => Err(EncoderError::TokenIdOutOfRange { token_id, vocab_size }.into()),
        None => Ok(()),
    }
}
