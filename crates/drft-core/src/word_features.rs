//! Precomputed word features: the output of a text encoder that the model file does not contain.

use drft_base::{Features, Tokens, words};
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::text::SentenceEncoder;

/// The maximum distance between an encoder's output and the probe, relative to the norm of the probe. Published features
/// are computed in f16, whose error is a few thousandths. Different sentences differ by about 0.8.
const MAX_PROBE_RELATIVE_ERROR: f32 = 0.05;

/// The description, in a model card, of the word features on which the model was trained.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WordFeatureCard {
    /// The number of channels.
    pub dim: usize,
    /// The name of the text encoder that computed the features, if it is known.
    #[serde(rename = "encoder")]
    pub encoder_name: Option<String>,
    /// A sample of the features, against which an encoder is verified.
    pub probe: WordFeatureProbe,
}

/// One training sentence and a summary of its word features.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WordFeatureProbe {
    /// The sentence.
    pub sentence: String,
    /// The per-channel mean of all rows of the sentence's features.
    pub mean: Vec<f32>,
}

/// A query: a sentence, and optionally its precomputed word features.
#[derive(Clone, Copy, Debug)]
pub struct QueryInput<'a> {
    /// The text of the query.
    pub sentence: &'a str,
    /// The features of `sentence`, with one row per token. Only a model with a [`WordFeatureCard`] accepts them.
    pub word_features: Option<&'a Features>,
}

impl<'a> From<&'a str> for QueryInput<'a> {
    fn from(sentence: &'a str) -> Self {
        Self { sentence, word_features: None }
    }
}

impl WordFeatureCard {
    /// Describes the output of the encoder `encoder_name`, given the `features` that it computed for `sentence`.
    pub fn new(encoder_name: Option<String>, sentence: &str, features: &Features) -> Self {
        let probe =
            WordFeatureProbe { sentence: sentence.into(), mean: features.compute_mean(0..features.rows()) };
        Self { dim: features.dim(), encoder_name, probe }
    }

    /// Returns an error unless `encoder` reproduces the features of the probe's sentence.
    pub fn verify_encoder(&self, encoder: &SentenceEncoder) -> Result<()> {
        let features = encoder.compute_token_features(&self.probe.sentence)?;
        self.check_dim(&features)?;
        let actual_mean = features.compute_mean(0..features.rows());
        let squared_error: f32 = actual_mean
            .iter()
            .zip(&self.probe.mean)
            .map(|(actual, expected)| (actual - expected).powi(2))
            .sum();
        let squared_norm: f32 = self.probe.mean.iter().map(|expected| expected.powi(2)).sum();
        let relative_error = (squared_error / squared_norm).sqrt();
        if relative_error <= MAX_PROBE_RELATIVE_ERROR {
            return Ok(());
        }
        Err(Error::TextEncoderMismatch { relative_error, max_relative_error: MAX_PROBE_RELATIVE_ERROR })
    }

    /// Converts `query` into at most `max_token_count` tokens. If `query` has no word features, `encoder` computes them.
    pub(crate) fn tokenize_query(
        &self,
        query: QueryInput<'_>,
        encoder: Option<&SentenceEncoder>,
        max_token_count: usize,
    ) -> Result<Tokens> {
        let features = match (query.word_features, encoder) {
            (Some(features), _) => features.clone(),
            (None, _) if words(query.sentence).is_empty() => {
                return Err(Error::EmptyQuery(query.sentence.into()));
            }
            (None, Some(encoder)) => encoder.compute_token_features(query.sentence)?,
            (None, None) => {
                return Err(Error::MissingTextEncoder {
                    dim: self.dim,
                    encoder_name: self.encoder_name.clone(),
                });
            }
        };
        self.check_dim(&features)?;
        Ok(convert_features_to_tokens(query.sentence, &features, max_token_count))
    }

    fn check_dim(&self, features: &Features) -> Result<()> {
        if features.dim() != self.dim {
            return Err(Error::WordFeatureDimMismatch { expected: self.dim, actual: features.dim() });
        }
        Ok(())
    }
}

/// Returns the tokens of `sentence` that have the rows of `features`, truncated to `max_token_count` rows.
///
/// Truncation retains the last row: in a causal encoder, only the end-of-text token depends on the entire sentence. The
/// rows are not aligned with the words, so one trailing word is reported as truncated for each removed row.
pub(crate) fn convert_features_to_tokens(
    sentence: &str,
    features: &Features,
    max_token_count: usize,
) -> Tokens {
    let token_count = features.rows().min(max_token_count.max(1));
    let leading_rows = &features.values()[..(token_count - 1) * features.dim()];
    let last_row = features.get_row(features.rows() - 1);
    let mut retained_words = words(sentence);
    let retained_word_count = retained_words.len().saturating_sub(features.rows() - token_count).max(1);
    let truncated_words = retained_words.split_off(retained_word_count.min(retained_words.len()));
    Tokens {
        words: retained_words,
        ids: vec![0; token_count],
        vectors: [leading_rows, last_row].concat(),
        unknown: Vec::new(),
        cut_off: truncated_words,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn truncation_retains_the_last_row() {
        let features = Features::new(vec![0.0, 1.0, 2.0, 3.0, 4.0], 1).unwrap();
        let tokens = convert_features_to_tokens("open the door", &features, 3);
        assert_eq!(tokens.vectors, [0.0, 1.0, 4.0]);
        assert_eq!(tokens.ids.len(), 3);
        assert_eq!(tokens.cut_off, ["the", "door"]);
        assert_eq!(convert_features_to_tokens("open the door", &features, 1).vectors, [4.0]);

        let untruncated_tokens = convert_features_to_tokens("open the door", &features, 5);
        assert_eq!(untruncated_tokens.vectors, features.values());
        assert!(untruncated_tokens.cut_off.is_empty());
    }
}
