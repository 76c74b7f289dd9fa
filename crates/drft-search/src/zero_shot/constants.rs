//! The fitted constants of the zero-shot localizer. `benches/search/fit_localizer.rs` writes `constants.json`.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use super::calibration::{PresenceWeights, RankFeatures};
use super::span_terms::{Regime, SpanTerm, SpanTermTable, TERM_COUNT, TermValues};

pub static FITTED_CONSTANTS: LazyLock<LocalizerConstants> = LazyLock::new(|| {
    serde_json::from_str(include_str!("constants.json"))
        .expect("constants.json is a serialized LocalizerConstants")
});

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LocalizerConstants {
    /// The weights of a span's logit. A term that a regime does not list has the weight 0 in it.
    pub span_weights: BTreeMap<Regime, BTreeMap<SpanTerm, f32>>,
    pub presence_weights: PresenceWeights,
    pub rank_weights: RankFeatures,
}

impl LocalizerConstants {
    /// Returns the weight of each term for the video and query of `term_table`.
    pub fn mix_span_weights(&self, term_table: &SpanTermTable<'_>) -> TermValues {
        let mut term_weights = [0.0; TERM_COUNT];
        for (&regime, weights_by_term) in &self.span_weights {
            let membership = term_table.compute_membership(regime);
            for (&term, weight) in weights_by_term {
                term_weights[term as usize] += membership * weight;
            }
        }
        term_weights
    }
}
