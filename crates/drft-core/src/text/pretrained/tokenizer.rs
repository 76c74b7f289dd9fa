//! WordPiece tokenization with the `tokenizers` crate, the only dependency of the `pretrained` feature.

use crate::EncoderError;

#[cfg(feature = "pretrained")]
pub(super) struct WordPieceTokenizer(tokenizers::Tokenizer);

#[cfg(feature = "pretrained")]
impl WordPieceTokenizer {
    pub fn from_json(tokenizer_json: &str) -> Result<Self, EncoderError> {
        tokenizers::from_str(tokenizer_json)
            .map(Self)
            .map_err(|error| EncoderError::InvalidTokenizer { cause: error.to_string() })
    }

    pub fn get_token_id(&self, token: &str) -> Result<u32, EncoderError> {
        self.0.token_to_id(token).ok_or_else(|| EncoderError::MissingToken { token: token.into() })
    }

    /// Returns the token ids of `word`, without special tokens.
    pub fn tokenize_word(&self, word: &str) -> Result<Vec<u32>, EncoderError> {
        let encode_options = tokenizers::EncodeOptions::no_specials().without_padding().without_truncation();
        let encodings = self.0.encode(word, &encode_options).wait().map_err(|error| {
            EncoderError::TokenizationFailed { word: word.into(), cause: error.to_string() }
        })?;
        Ok(encodings.iter().flat_map(|encoding| encoding.ids()).copied().collect())
    }
}

/// Without the `pretrained` feature, no tokenizer can be constructed.
#[cfg(not(feature = "pretrained"))]
pub(super) enum WordPieceTokenizer {}

#[cfg(not(feature = "pretrained"))]
impl WordPieceTokenizer {
    pub fn from_json(_: &str) -> Result<Self, EncoderError> {
        Err(EncoderError::FeatureDisabled)
    }

    pub fn get_token_id(&self, _: &str) -> Result<u32, EncoderError> {
        match *self {}
    }

    pub fn tokenize_word(&self, _: &str) -> Result<Vec<u32>, EncoderError> {
        match *self {}
    }
}
