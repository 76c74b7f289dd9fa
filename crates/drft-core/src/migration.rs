//! Migrates the model cards of earlier releases to the current [`ModelCard`] during deserialization.
//!
//! This is the only module that handles legacy formats. The migration applies to every stored card, including a
//! card that is embedded in another type of file.
//!
//! | Key missing from the stored card | Migrated value |
//! |---|---|
//! | `scoring`, with a dense head | `LEGACY_SCORING`, or `LEGACY_SCORING_WITH_SPAN_PRIOR` if `config.outline` is true |
//! | `word_vectors` | `None`: queries are text |
//! | `windows.longer` | Empty: there is one window length |

use std::collections::BTreeSet;

use drft_base::{Control, Preparation, Protocol, Recipe, Stream, Vocabulary};
use serde::{Deserialize, Deserializer};

use crate::card::ModelCard;
use crate::config::{HeadKind, ModelConfig};
use crate::head::Scoring;
use crate::text::EncoderCard;
use crate::windows::SlidingWindowConfig;
use crate::word_features::WordFeatureCard;

// Changing either constant changes the predictions of existing model files.
const LEGACY_SCORING: Scoring = Scoring {
    span_prior_weight: 0.0,
    proposal_weight: 1.0,
    matcher_weight: 2.0,
    should_penalize_unknown_words: false,
};
const LEGACY_SCORING_WITH_SPAN_PRIOR: Scoring = Scoring {
    span_prior_weight: 1.25,
    proposal_weight: 0.35,
    matcher_weight: 1.5,
    should_penalize_unknown_words: false,
};

/// A [`ModelCard`] in the format of any release. A missing `Option` field deserializes to `None`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct StoredCard {
    config: ModelConfig,
    preparation: Preparation,
    streams: Vec<Stream>,
    vocabulary: Vocabulary,
    protocol: Protocol,
    windows: Option<StoredWindowConfig>,
    scoring: Option<Scoring>,
    #[serde(rename = "word_vectors")]
    query_embedding_dim: Option<usize>,
    encoder: Option<EncoderCard>,
    word_features: Option<WordFeatureCard>,
    recipe: Option<Recipe>,
    control: Option<Control>,
    #[serde(rename = "trained_on")]
    training_video_hashes: BTreeSet<u64>,
}

/// [`SlidingWindowConfig`] in the format of any release.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct StoredWindowConfig {
    length: f64,
    #[serde(rename = "from")]
    max_unsplit_duration: f64,
    #[serde(rename = "longer", default)]
    longer_lengths: Vec<f64>,
}

impl<'de> Deserialize<'de> for ModelCard {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        StoredCard::deserialize(deserializer).map(migrate_card)
    }
}

fn migrate_card(stored_card: StoredCard) -> ModelCard {
    let scoring = stored_card.scoring.or(select_legacy_scoring(&stored_card.config));
    ModelCard {
        config: stored_card.config,
        preparation: stored_card.preparation,
        streams: stored_card.streams,
        vocabulary: stored_card.vocabulary,
        protocol: stored_card.protocol,
        windows: stored_card.windows.map(migrate_window_config),
        scoring,
        query_embedding_dim: stored_card.query_embedding_dim,
        encoder: stored_card.encoder,
        word_features: stored_card.word_features,
        recipe: stored_card.recipe,
        control: stored_card.control,
        training_video_hashes: stored_card.training_video_hashes,
    }
}

fn migrate_window_config(stored_config: StoredWindowConfig) -> SlidingWindowConfig {
    let StoredWindowConfig { length, max_unsplit_duration, longer_lengths } = stored_config;
    SlidingWindowConfig { length, max_unsplit_duration, longer_lengths }
}

fn select_legacy_scoring(config: &ModelConfig) -> Option<Scoring> {
    match config.head {
        HeadKind::Regression | HeadKind::SpanMap => None,
        HeadKind::Dense if config.uses_span_prior => Some(LEGACY_SCORING_WITH_SPAN_PRIOR),
        HeadKind::Dense => Some(LEGACY_SCORING),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Deserializes a card that lacks the `scoring`, `word_vectors` and `windows.longer` keys.
    fn parse_legacy_card(head: HeadKind, has_span_prior: bool) -> ModelCard {
        let config = ModelConfig { head, uses_span_prior: has_span_prior, ..ModelConfig::default() };
        let mut stored_card = serde_json::to_value(ModelCard { config, ..ModelCard::default() }).unwrap();
        let card_fields = stored_card.as_object_mut().unwrap();
        card_fields.remove("scoring").unwrap();
        card_fields.remove("word_vectors").unwrap();
        card_fields.insert("windows".into(), json!({"length": 30.0, "from": 45.0}));
        serde_json::from_str(&stored_card.to_string()).unwrap()
    }

    #[test]
    fn missing_scoring_migrates_to_legacy_weights() {
        let migrate_weights = |head, has_span_prior| {
            parse_legacy_card(head, has_span_prior).scoring.map(Scoring::to_weight_array)
        };
        assert_eq!(migrate_weights(HeadKind::Dense, true), Some([1.25, 0.35, 1.5]));
        assert_eq!(migrate_weights(HeadKind::Dense, false), Some([0.0, 1.0, 2.0]));
        assert_eq!(migrate_weights(HeadKind::Regression, true), None);
    }

    #[test]
    fn missing_window_and_embedding_keys_migrate_to_defaults() {
        let card = parse_legacy_card(HeadKind::Dense, false);
        let expected_window_config =
            SlidingWindowConfig { length: 30.0, max_unsplit_duration: 45.0, longer_lengths: vec![] };
        assert_eq!(card.windows, Some(expected_window_config));
        assert_eq!(card.query_embedding_dim, None);
        assert!(!card.resolve_scoring().should_penalize_unknown_words);
    }

    #[test]
    fn current_card_round_trips_with_stable_keys() {
        let card = ModelCard {
            config: ModelConfig { head: HeadKind::Dense, ..ModelConfig::default() },
            windows: Some(SlidingWindowConfig {
                length: 30.0,
                max_unsplit_duration: 45.0,
                longer_lengths: vec![90.0],
            }),
            scoring: Some(Scoring {
                span_prior_weight: 0.5,
                proposal_weight: 0.25,
                matcher_weight: 3.0,
                should_penalize_unknown_words: true,
            }),
            query_embedding_dim: Some(8),
            ..ModelCard::default()
        };
        let stored_card = serde_json::to_value(&card).unwrap();
        assert_eq!(stored_card["windows"], json!({"length": 30.0, "from": 45.0, "longer": [90.0]}));
        assert_eq!(stored_card["scoring"]["doubts_unknown_words"], true);
        assert_eq!(serde_json::from_str::<ModelCard>(&stored_card.to_string()).unwrap(), card);
    }
}
