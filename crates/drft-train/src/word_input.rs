//! Selects a dataset's precomputed word features as a model's word input, and reads them for its queries.

use drft_core::base::Tokens;
use drft_core::text::SentenceEncoder;
use drft_core::{Features, ModelCard, QueryInput, WordFeatureCard};
use drft_data::{Corpus, Dataset, Query};

use crate::{Config, Error, Result};

/// Adds the word features of `dataset` to `corpus` if training with `config` uses them. `source_card` is the card of
/// the `train.init` model, whose word input takes precedence over `data.word_features`.
pub(crate) fn open_for_training(
    corpus: Corpus,
    dataset: &Dataset,
    config: &Config,
    source_card: Option<&ModelCard>,
    note_messages: &mut Vec<String>,
) -> Result<Corpus> {
    let corpus = match source_card {
        _ if config.train.encoder_name.is_some() => corpus,
        Some(ModelCard { word_features: Some(word_feature_card), .. }) if !dataset.has_word_features() => {
            return Err(Error::MissingInitialWordFeatures { dim: word_feature_card.dim });
        }
        Some(source_card) => open_for_model(corpus, dataset, source_card)?,
        None if config.data.uses_word_features => corpus.with_word_features(dataset, None)?,
        None => corpus,
    };
    if let Some(store) = corpus.word_features() {
        note_messages.push(format!("word features: {} ({})", store.path().display(), store.dim()));
    }
    Ok(corpus)
}

/// Adds the word features of `dataset` to `corpus` if the model that `card` describes was trained on word features.
pub(crate) fn open_for_model(corpus: Corpus, dataset: &Dataset, card: &ModelCard) -> Result<Corpus> {
    let Some(word_feature_card) = &card.word_features else { return Ok(corpus) };
    let corpus = corpus.with_word_features(dataset, Some(word_feature_card.dim))?;
    if let Some(actual) = corpus.word_features().and_then(|store| store.encoder_name())
        && let Some(expected) = word_feature_card.encoder_name.as_deref()
        && actual != expected
    {
        return Err(Error::WordFeatureEncoderMismatch { expected: expected.into(), actual: actual.into() });
    }
    Ok(corpus)
}

/// Describes the word features of `corpus`, if it has any. The probe is the first of `training_queries`.
pub(crate) fn build_word_feature_card(
    corpus: &Corpus,
    training_queries: &[Query],
    source_card: Option<&ModelCard>,
) -> Result<Option<WordFeatureCard>> {
    let Some((store, query)) = corpus.word_features().zip(training_queries.first()) else { return Ok(None) };
    let source_encoder_name = source_card.and_then(|card| card.word_features.as_ref()?.encoder_name.clone());
    let encoder_name = store.encoder_name().map(String::from).or(source_encoder_name);
    Ok(Some(WordFeatureCard::new(encoder_name, &query.sentence, &store.read_query_features(query)?)))
}

/// Reads the word features of `query`, if the model that `card` describes uses them and `corpus` has them.
pub(crate) fn read_word_features(
    corpus: &Corpus,
    card: &ModelCard,
    query: &Query,
) -> Result<Option<Features>> {
    match corpus.word_features() {
        Some(store) if card.word_features.is_some() && store.contains(query) => {
            Ok(Some(store.read_query_features(query)?))
        }
        _ => Ok(None),
    }
}

/// Returns whether the model that `card` describes was trained on word features that `corpus` lacks for one of
/// `queries`. Evaluating them then requires [`Grounder::with_text_encoder`](drft_core::Grounder::with_text_encoder).
pub fn requires_text_encoder(card: &ModelCard, corpus: &Corpus, queries: &[Query]) -> bool {
    let has_word_features = |query: &Query| corpus.word_features().is_some_and(|store| store.contains(query));
    card.word_features.is_some() && !queries.iter().all(has_word_features)
}

/// Tokenizes the training query `query` for the model that has `card` and `encoder`.
pub(crate) fn tokenize_query(
    corpus: &Corpus,
    card: &ModelCard,
    encoder: Option<&SentenceEncoder>,
    query: &Query,
) -> Result<Tokens> {
    let word_features = read_word_features(corpus, card, query)?;
    let query_input = QueryInput { sentence: &query.sentence, word_features: word_features.as_ref() };
    Ok(card.tokenize_query(query_input, encoder)?)
}
