//! The features of a span. A span's logit is their dot product with a weight vector of the same type.

use std::collections::BTreeMap;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::signals::{PRETRAINED_COMPONENT, SIGNAL_COUNT, SIGNALS};

/// The name and `decided_by` key of each feature that depends on no signal, in the order of the fields.
const SHARED_FEATURES: [(&str, &str); 5] = [
    ("novelty", PRETRAINED_COMPONENT),
    ("video_start", PRETRAINED_COMPONENT),
    ("video_end", PRETRAINED_COMPONENT),
    ("length_prior", PRETRAINED_COMPONENT),
    ("label_length_prior", "lengths"),
];
/// The number of features of the similarity and of [`SIGNALS`].
const CURVE_FEATURE_COUNT: usize = 2 * (1 + SIGNAL_COUNT);
pub const FEATURE_COUNT: usize = CURVE_FEATURE_COUNT + SHARED_FEATURES.len();

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SignalFeatures {
    /// The signal's mean in the span relative to the video's baseline, scaled by the span's length. Its stored
    /// key is `evidence`.
    pub scaled_mean: f32,
    /// The signal's increase at the span's start plus its decrease at the span's end.
    pub step: f32,
}

impl SignalFeatures {
    pub const ZERO: Self = Self { scaled_mean: 0.0, step: 0.0 };
}

/// The features of a span, or their weights. It is serialized as a map from feature names to values.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SpanFeatures {
    /// The zero-shot terms of the similarity inside the span, and of the similarity next to it.
    pub similarity: SignalFeatures,
    /// The features of each of [`SIGNALS`].
    pub signals: [SignalFeatures; SIGNAL_COUNT],
    /// The zero-shot terms of the visual changes at the boundaries of the span and inside it.
    pub novelty: f32,
    /// Non-zero if the span starts at the start of the video.
    pub video_start: f32,
    /// Non-zero if the span ends at the end of the video.
    pub video_end: f32,
    /// The zero-shot log-prior of the span's length.
    pub length_prior: f32,
    /// The log-prior of the span's length among labels with similar sentences.
    pub label_length_prior: f32,
}

/// The identity of one element of [`SpanFeatures::to_array`].
pub struct FeatureDescriptor {
    pub name: String,
    /// The feature's key in an answer's `decided_by`.
    pub component: &'static str,
}

impl SpanFeatures {
    pub const ZERO: Self = Self {
        similarity: SignalFeatures::ZERO,
        signals: [SignalFeatures::ZERO; SIGNAL_COUNT],
        novelty: 0.0,
        video_start: 0.0,
        video_end: 0.0,
        length_prior: 0.0,
        label_length_prior: 0.0,
    };

    /// Returns the weights that apply without fine-tuning.
    pub fn create_zero_shot_weights() -> Self {
        Self {
            similarity: SignalFeatures { scaled_mean: 1.0, step: 1.0 },
            signals: std::array::from_fn(|index| {
                let weight = SIGNALS[index].zero_shot_weight;
                SignalFeatures { scaled_mean: weight, step: weight }
            }),
            novelty: 1.0,
            video_start: 1.0,
            video_end: 1.0,
            length_prior: 1.0,
            label_length_prior: 0.0,
        }
    }

    /// Returns the descriptors in the order of [`to_array`](Self::to_array).
    pub fn list_descriptors() -> impl Iterator<Item = FeatureDescriptor> {
        let signal_keys = SIGNALS.iter().map(|signal| (signal.name, signal.component));
        let curve_keys = [("similarity", PRETRAINED_COMPONENT)].into_iter().chain(signal_keys);
        let signal_features = curve_keys.flat_map(|(curve_name, component)| {
            ["evidence", "step"]
                .map(|kind| FeatureDescriptor { name: format!("{curve_name}.{kind}"), component })
        });
        signal_features.chain(
            SHARED_FEATURES.map(|(name, component)| FeatureDescriptor { name: name.into(), component }),
        )
    }

    pub fn to_array(self) -> [f32; FEATURE_COUNT] {
        let mut values = [0.0; FEATURE_COUNT];
        let (signal_values, shared_values) = values.split_at_mut(CURVE_FEATURE_COUNT);
        for (pair, signal) in
            signal_values.chunks_exact_mut(2).zip([self.similarity].into_iter().chain(self.signals))
        {
            pair.copy_from_slice(&[signal.scaled_mean, signal.step]);
        }
        shared_values.copy_from_slice(&[
            self.novelty,
            self.video_start,
            self.video_end,
            self.length_prior,
            self.label_length_prior,
        ]);
        values
    }

    pub fn from_array(values: [f32; FEATURE_COUNT]) -> Self {
        let [.., novelty, video_start, video_end, length_prior, label_length_prior] = values;
        let read_curve_features =
            |index: usize| SignalFeatures { scaled_mean: values[2 * index], step: values[2 * index + 1] };
        let signals = std::array::from_fn(|signal_index| read_curve_features(1 + signal_index));
        Self {
            similarity: read_curve_features(0),
            signals,
            novelty,
            video_start,
            video_end,
            length_prior,
            label_length_prior,
        }
    }

    /// Applies `combine_values` to each pair of corresponding features.
    pub fn zip_with(self, other: Self, combine_values: impl Fn(f32, f32) -> f32) -> Self {
        let left = self.to_array();
        let right = other.to_array();
        Self::from_array(std::array::from_fn(|index| combine_values(left[index], right[index])))
    }

    pub fn dot(self, weights: Self) -> f32 {
        self.to_array().iter().zip(weights.to_array()).map(|(feature, weight)| feature * weight).sum()
    }
}

impl Serialize for SpanFeatures {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer
            .collect_map(Self::list_descriptors().map(|descriptor| descriptor.name).zip(self.to_array()))
    }
}

impl<'de> Deserialize<'de> for SpanFeatures {
    /// A missing name has the value 0, so that a stored model stays valid when a signal is added.
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut values_by_name = BTreeMap::<String, f32>::deserialize(deserializer)?;
        let mut values = [0.0; FEATURE_COUNT];
        for (value, descriptor) in values.iter_mut().zip(Self::list_descriptors()) {
            *value = values_by_name.remove(&descriptor.name).unwrap_or(0.0);
        }
        match values_by_name.into_keys().next() {
            Some(name) => Err(D::Error::custom(format!("unknown span feature {name:?}; upgrade drft"))),
            None => Ok(Self::from_array(values)),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn features_are_serialized_by_name() {
        let features = SpanFeatures::from_array(std::array::from_fn(|index| index as f32));
        let json_value = json!(features);
        assert_eq!(json_value["similarity.step"], 1.0);
        assert_eq!(json_value["novelty"], features.novelty);
        assert_eq!(serde_json::from_value::<SpanFeatures>(json_value).unwrap(), features);

        let sparse_features: SpanFeatures = serde_json::from_value(json!({"video_end": 2.0})).unwrap();
        assert_eq!(sparse_features, SpanFeatures { video_end: 2.0, ..SpanFeatures::ZERO });
        assert!(serde_json::from_value::<SpanFeatures>(json!({"unknown.step": 1.0})).is_err());
    }
}
