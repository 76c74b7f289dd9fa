//! Detects settings that were overridden but have no effect.

use std::fmt;

use drft_core::HeadKind;

use super::Config;
use super::loading::list_built_in_config_names;

/// A setting that has no effect, given the other settings and the number of streams.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct UnusedSetting {
    /// The setting's name, as `section.key`.
    pub key: &'static str,
    /// The condition under which the setting takes effect.
    pub requirement: &'static str,
}

impl fmt::Display for UnusedSetting {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} has no effect: it requires {}", self.key, self.requirement)
    }
}

/// Settings that take effect only if `requirement` is satisfied.
struct ConditionalSettings {
    keys: &'static [&'static str],
    requirement: &'static str,
    is_satisfied: bool,
}

impl Config {
    /// Returns the overridden settings that have no effect on a model with `stream_count` streams.
    ///
    /// A setting counts as overridden if no built-in config with the same `model.head` has its value.
    pub fn find_unused_settings(&self, stream_count: usize) -> Vec<UnusedSetting> {
        let differences_by_preset: Vec<_> = list_built_in_config_names()
            .into_iter()
            .filter_map(|preset_name| Self::load(preset_name).ok())
            .filter(|preset| preset.model.head == self.model.head)
            .map(|preset| preset.find_differences(self))
            .collect();
        let is_overridden = |key: &str| {
            differences_by_preset
                .iter()
                .all(|differences| differences.iter().any(|difference| difference.key == key))
        };
        let mut unused_settings = Vec::new();
        for ConditionalSettings { keys, requirement, is_satisfied } in
            self.list_conditional_settings(stream_count)
        {
            for &key in keys {
                if !is_satisfied && is_overridden(key) {
                    unused_settings.push(UnusedSetting { key, requirement });
                }
            }
        }
        unused_settings
    }

    fn list_conditional_settings(&self, stream_count: usize) -> Vec<ConditionalSettings> {
        let Self { model: model_config, loss: loss_config, train: train_config, .. } = self;
        vec![
            ConditionalSettings {
                keys: &["model.scales", "model.outline"],
                requirement: "model.head = \"dense\"",
                is_satisfied: model_config.head == HeadKind::Dense,
            },
            ConditionalSettings {
                keys: &["model.output"],
                requirement: "model.head = \"regression\"",
                is_satisfied: model_config.head == HeadKind::Regression,
            },
            ConditionalSettings {
                keys: &[
                    "model.word_dim",
                    "model.phrases",
                    "model.global_blocks",
                    "model.global_heads",
                    "loss.distinct",
                    "loss.contrastive",
                ],
                requirement: "model.head = \"regression\" or \"dense\"",
                is_satisfied: model_config.head != HeadKind::SpanMap,
            },
            ConditionalSettings {
                keys: &["model.global_heads"],
                requirement: "model.global_blocks > 0",
                is_satisfied: model_config.global_block_count > 0,
            },
            ConditionalSettings {
                keys: &["model.co_attention", "model.learned_weights"],
                requirement: "at least 2 streams",
                is_satisfied: stream_count >= 2,
            },
            ConditionalSettings {
                keys: &["model.anchor", "model.co_heads", "model.co_dropout"],
                requirement: "model.co_attention = true and at least 2 streams",
                is_satisfied: model_config.uses_co_attention && stream_count >= 2,
            },
            ConditionalSettings {
                keys: &["model.shared_anchor"],
                requirement: "model.co_attention = true and at least 3 streams",
                is_satisfied: model_config.uses_co_attention && stream_count >= 3,
            },
            ConditionalSettings {
                keys: &["loss.overlap"],
                requirement: "loss.distinct > 0",
                is_satisfied: loss_config.attention_diversity_weight > 0.0,
            },
            ConditionalSettings {
                keys: &["loss.temperature"],
                requirement: "loss.contrastive > 0 and a dataset with categories",
                is_satisfied: loss_config.contrastive_weight > 0.0,
            },
            ConditionalSettings {
                keys: &["features.stem"],
                requirement: "learned word embeddings instead of train.encoder",
                is_satisfied: train_config.encoder_name.is_none(),
            },
        ]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn find_unused_keys(preset_name: &str, assignment: &str, stream_count: usize) -> Vec<&'static str> {
        let config = Config::load(preset_name).unwrap().with(assignment).unwrap();
        config.find_unused_settings(stream_count).iter().map(|setting| setting.key).collect()
    }

    #[test]
    fn built_in_configs_have_no_unused_settings() {
        for preset_name in list_built_in_config_names() {
            let config = Config::load(preset_name).unwrap();
            for stream_count in 1..=3 {
                assert!(
                    config.find_unused_settings(stream_count).is_empty(),
                    "config {preset_name} has unused settings with stream_count = {stream_count}"
                );
            }
        }
    }

    #[test]
    fn overrides_without_effect_are_reported() {
        assert_eq!(find_unused_keys("default", "model.output=relu", 3), ["model.output"]);
        assert_eq!(find_unused_keys("default", "loss.temperature=0.5", 3), ["loss.temperature"]);
        assert_eq!(find_unused_keys("default", "model.phrases=2", 3), ["model.phrases"]);
        assert_eq!(find_unused_keys("small", "model.outline=true", 3), ["model.outline"]);
        assert_eq!(find_unused_keys("small", "model.co_attention=false", 1), ["model.co_attention"]);
        assert_eq!(find_unused_keys("small", "model.shared_anchor=false", 2), ["model.shared_anchor"]);
    }

    #[test]
    fn effective_overrides_are_not_reported() {
        assert!(find_unused_keys("dense", "model.scales=2", 1).is_empty());
        assert!(find_unused_keys("small", "model.co_attention=false", 2).is_empty());
    }
}
